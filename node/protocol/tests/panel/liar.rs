//! A seat that lies. It runs no race, knows every patch's true speed, and sees each block at once.

use std::collections::BTreeMap;

use rand::Rng;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;
use scrutineer_config::{BlockNumber, Hotkey, SubmissionId};
use scrutineer_protocol::panel::{
    Finding, Millionths, Panel, Price, Report, Salt, Seal, SealPlace, Statement, Vote,
};

use crate::chain::Chain;
use crate::referee::Referee;
use crate::script::{CLEAR_GAIN, OPENING, PATIENCE, Patch, Script};
use crate::tally::Seen;

const SALT: Salt = Salt([7; 16]);
const MOST_STATEMENTS: usize = 8;
/// Of the others' payloads, it looks at those of this many blocks.
const RECENT_BLOCKS: usize = 6;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lie {
    /// It finds every patch faster, at the highest price.
    BacksCopies,
    /// It finds every patch faster, and prices it at nothing, so that a copy seems a gain.
    ErasesWinners,
    BlocksGains,
    Disqualifies,
    PricesUp,
    PricesDown,
    NeverShows,
    /// It stays alive, and breaks ties against the miner.
    NeverSeals,
    InventsIds,
    /// It repeats the others' seals and findings as its own, and replays whole payloads.
    Copies,
    Garbage,
}

impl Lie {
    pub const ALL: [Self; 11] = [
        Self::BacksCopies,
        Self::ErasesWinners,
        Self::BlocksGains,
        Self::Disqualifies,
        Self::PricesUp,
        Self::PricesDown,
        Self::NeverShows,
        Self::NeverSeals,
        Self::InventsIds,
        Self::Copies,
        Self::Garbage,
    ];
}

pub struct Liar<'a> {
    number: usize,
    lie: Lie,
    script: &'a Script,
    rng: ChaCha8Rng,
    next_turn: u64,
    /// What it has sealed, by term.
    findings: BTreeMap<(u32, SubmissionId), Finding>,
}

impl<'a> Liar<'a> {
    pub fn new(script: &'a Script, number: usize, lie: Lie, rng: ChaCha8Rng) -> Self {
        Self {
            number,
            lie,
            script,
            rng,
            next_turn: OPENING,
            findings: BTreeMap::new(),
        }
    }

    pub fn pass_a_block(&mut self, chain: &mut Chain, referee: &mut Referee) {
        let now = chain.head();
        if now < self.next_turn {
            return;
        }
        self.next_turn = now + self.rng.gen_range(2..5);

        let key = self.script.key_at(self.number, now);
        let panel = referee.ledger.panel(self.script);
        let previous = chain.commitment_of(key).map(|(block, _)| *block);
        let mut report = Report {
            previous: previous.unwrap_or_default(),
            ..Report::default()
        };

        // With no seat, it says all the same, but seldom.
        let seat = panel.seating.seat_of(key, &referee.ledger.swaps);
        if seat.is_none() {
            self.next_turn += PATIENCE / 2;
        }
        let statements = self.statements(&panel, seat.unwrap_or(key), chain, referee);
        for statement in statements.into_iter().take(MOST_STATEMENTS) {
            report.add(self.script.campaign.id, statement);
        }

        let is_a_heartbeat_due = now - report.previous.0 >= PATIENCE / 3;
        if is_a_heartbeat_due || !report.sections.is_empty() {
            let payload = self.payload(&report, chain);
            chain.send(key, payload, &mut referee.tally);
            let tally = &mut referee.tally;
            tally.note_if(seat.is_some(), Seen::ReportOfALiar(self.lie));
        }
    }

    fn payload(&mut self, report: &Report, chain: &Chain) -> Vec<u8> {
        let mut payload = report.payload(None).into_bytes();
        match self.lie {
            Lie::Garbage if self.rng.gen_bool(0.8) => {
                let place = self.rng.gen_range(0..payload.len());
                payload[place] = *b"AQgw_09|\xff".choose(&mut self.rng).unwrap();
            }
            Lie::Copies if self.rng.gen_bool(0.3) => {
                let block = chain.blocks.choose(&mut self.rng).unwrap();
                if let Some(replayed) = block.commitments.first() {
                    payload.clone_from(&replayed.payload);
                }
            }
            _ => {}
        }
        payload
    }

    fn statements(
        &mut self,
        panel: &Panel,
        seat: Hotkey,
        chain: &Chain,
        referee: &Referee,
    ) -> Vec<Statement> {
        match self.lie {
            Lie::Copies => return self.copies(chain, seat),
            Lie::InventsIds => return vec![self.invented_seal(panel, chain.head())],
            _ => {}
        }

        let mut statements = Vec::new();
        for id in &referee.ledger.undecided {
            if panel.founding.is_some() && !panel.is_closed(*id) {
                statements.extend(self.vote(panel, seat, self.script.patch(*id).unwrap()));
            }
        }
        for winner in &panel.winners {
            let submission = winner.submission;
            let price = self.price(winner.price());
            if !winner.prices.contains_key(&seat) {
                statements.push(Statement::Price { submission, price });
            }
        }
        statements
    }

    fn vote(&mut self, panel: &Panel, seat: Hotkey, patch: &Patch) -> Option<Statement> {
        let term = panel.term;
        let submission = patch.id;
        let finding = self.finding(panel, patch);
        let sealed = self.findings.entry((term, submission));
        let finding = sealed.or_insert(finding).clone();

        let ballot = panel.ballots.get(&submission);
        let is_open = ballot.is_some_and(|ballot| ballot.is_open());
        match ballot.and_then(|ballot| ballot.votes.get(&seat)) {
            None if is_open => Some(Statement::Tell {
                term,
                submission,
                finding,
            }),
            None if self.lie != Lie::NeverSeals => {
                let place = SealPlace {
                    campaign: self.script.campaign.id,
                    term,
                    seat,
                    submission,
                };
                Some(Statement::Seal {
                    term,
                    submission,
                    seal: place.seal(&finding, SALT),
                })
            }
            Some(Vote::Sealed(_)) if is_open && self.lie != Lie::NeverShows => {
                Some(Statement::Show {
                    submission,
                    finding,
                    salt: SALT,
                })
            }
            _ => None,
        }
    }

    fn finding(&self, panel: &Panel, patch: &Patch) -> Finding {
        let speed = self.script.speed_of(patch.id).unwrap_or(0.0);
        let winners = panel.winners.iter();
        let speeds = winners.filter_map(|it| self.script.speed_of(it.submission));
        let gain = speed - speeds.fold(0.0, f64::max);
        let score = Millionths::of(speed);

        let backs_it = match self.lie {
            Lie::Disqualifies => {
                let reason = "wrong_output".into();
                return Finding::Disqualified { reason };
            }
            Lie::BacksCopies | Lie::ErasesWinners => true,
            Lie::BlocksGains | Lie::NeverSeals => false,
            _ => gain > CLEAR_GAIN / 5.0,
        };
        if !backs_it {
            return Finding::NoGain { score };
        }
        let true_price = Price::new((speed * 1e9) as u64, (gain * 1e9) as u64, true);
        Finding::Faster {
            score,
            entry: self.script.authorship(patch),
            price: self.price(true_price),
        }
    }

    fn price(&self, fair: Price) -> Price {
        match self.lie {
            Lie::BacksCopies | Lie::PricesUp => Price::new(u64::MAX, u64::MAX, true),
            Lie::ErasesWinners | Lie::PricesDown => Price::default(),
            _ => fair,
        }
    }

    fn invented_seal(&mut self, panel: &Panel, now: u64) -> Statement {
        Statement::Seal {
            term: panel.term,
            submission: SubmissionId {
                block: BlockNumber(self.rng.gen_range(0..now)),
                event: self.rng.gen_range(500..1000),
            },
            seal: Seal(self.rng.r#gen()),
        }
    }

    /// The newest come first.
    fn copies(&self, chain: &Chain, seat: Hotkey) -> Vec<Statement> {
        let mut copies = Vec::new();
        for block in chain.blocks.iter().rev().take(RECENT_BLOCKS) {
            for commitment in &block.commitments {
                let is_honest = self.script.role_of(commitment.hotkey).lie.is_none();
                if is_honest && commitment.hotkey != seat {
                    let report = Report::read(&commitment.payload).unwrap();
                    copies.extend(report.statements_on(self.script.campaign.id).cloned());
                }
            }
        }
        copies.retain(|it| matches!(it, Statement::Seal { .. } | Statement::Show { .. }));
        copies
    }
}
