//! An example of each of the panel's rules in docs/rules.md. `tests/panel/` plays whole histories.

mod ballots;
mod founding;
mod prices;
mod quota;
mod reports;
mod seats;

use scrutineer_chain_types::HotkeySwap;
use scrutineer_config::Account;
use serde_json::json;

use super::*;
use crate::swaps::Swaps;

const OPENING: u64 = 10;
const PATIENCE: u64 = 60;
const SALT: Salt = Salt([9; 16]);
/// Two submissions, in chain order.
const FIRST: SubmissionId = id(11);
const SECOND: SubmissionId = id(12);
const NO_GAIN: Finding = Finding::NoGain {
    score: Millionths(0),
};

const fn id(block: u64) -> SubmissionId {
    SubmissionId {
        block: BlockNumber(block),
        event: 0,
    }
}

fn key(number: u8) -> Hotkey {
    Hotkey(Account([number; 32]))
}

fn entry() -> Authorship {
    Authorship {
        on: None,
        hotkey: key(99),
        patch_hash: scrutineer_config::PatchHash::of(b"patch"),
    }
}

fn price(amount: u64) -> Price {
    Price::new(amount, amount, amount > 0)
}

fn faster(amount: u64) -> Finding {
    Finding::Faster {
        score: Millionths(50_000),
        entry: entry(),
        price: price(amount),
    }
}

fn disqualified() -> Finding {
    let reason = "wrong_output".into();
    Finding::Disqualified { reason }
}

fn rejected() -> Finding {
    let reason = "syntax_error".into();
    Finding::Rejected { reason }
}

/// A campaign and its panel, on a chain that has a block for each report.
struct Table {
    campaign: Campaign,
    lone: LoneSeats,
    swaps: Swaps,
    panel: Panel,
    /// The next one.
    block: u64,
    /// The block of each hotkey's newest commitment.
    newest: BTreeMap<Hotkey, BlockNumber>,
    verdicts: Vec<Verdict>,
}

impl Table {
    fn with_no_panel() -> Self {
        let manifest = include_str!("../play/campaign.toml");
        let mut campaign = Campaign::parse(manifest, "play".as_ref()).unwrap();
        campaign.opens_at_block = BlockNumber(OPENING);
        Self {
            campaign,
            lone: LoneSeats::default(),
            swaps: Swaps::default(),
            panel: Panel::default(),
            block: 20,
            newest: BTreeMap::new(),
            verdicts: Vec::new(),
        }
    }

    /// Seats 1 to `seats` sit from the opening, with as many liars as they can bear.
    fn of(seats: u8) -> Self {
        let mut table = Self::with_no_panel();
        table.list(OPENING, 1..=seats);
        table.hear_from(1..=seats);
        table
    }

    fn list(&mut self, from_block: u64, seats: impl IntoIterator<Item = u8>) {
        let seats = Vec::from_iter(seats.into_iter().map(key));
        let listed = json!({
            "from_block": from_block,
            "liars": (seats.len() - 1) / 2,
            "seats": seats,
            "patience_blocks": PATIENCE,
        });
        let listed = serde_json::from_value(listed).unwrap();
        self.campaign.panels.push(listed);
    }

    fn swap(&mut self, block: u64, old: u8, new: u8) {
        self.swaps.insert(HotkeySwap {
            block: BlockNumber(block),
            event: 0,
            old: key(old),
            new: key(new),
        });
    }

    fn report_of(&self, seat: u8, statements: impl IntoIterator<Item = Statement>) -> Report {
        let mut report = Report {
            previous: self.newest.get(&key(seat)).copied().unwrap_or_default(),
            ..Report::default()
        };
        for statement in statements {
            report.add(self.campaign.id, statement);
        }
        report
    }

    /// Returns whether it counts.
    fn commit(&mut self, seat: u8, report: &Report) -> bool {
        let terms = Terms {
            campaign: &self.campaign,
            lone: self.lone,
            swaps: &self.swaps,
        };
        let place = id(self.block);
        self.block += 1;
        self.newest.insert(key(seat), place.block);

        let report = Report::read(report.payload(None).as_bytes()).unwrap();
        let Some(effects) = self.panel.take_in(terms, key(seat), place, &report) else {
            return false;
        };
        self.verdicts.extend(effects.verdicts);
        true
    }

    fn say(&mut self, seat: u8, statements: impl IntoIterator<Item = Statement>) -> bool {
        let report = self.report_of(seat, statements);
        self.commit(seat, &report)
    }

    fn hear_from(&mut self, seats: impl IntoIterator<Item = u8>) {
        for seat in seats {
            self.say(seat, []);
        }
    }

    /// At least this many patiences pass, in which only `alive` send their heartbeats.
    fn wait(&mut self, patiences: u64, alive: &[u8]) {
        let end = self.block + patiences * PATIENCE;
        while self.block <= end {
            self.block += 5;
            self.hear_from(alive.iter().copied());
        }
    }

    fn seal_of(&self, seat: u8, submission: SubmissionId, finding: &Finding) -> Statement {
        let place = self.panel.seal_place(&self.campaign, key(seat), submission);
        Statement::Seal {
            term: place.term,
            submission,
            seal: place.seal(finding, SALT),
        }
    }

    fn seal(&mut self, seat: u8, submission: SubmissionId, finding: &Finding) {
        self.say(seat, [self.seal_of(seat, submission, finding)]);
    }

    fn show(&mut self, seat: u8, submission: SubmissionId, finding: &Finding) {
        let statement = Statement::Show {
            submission,
            finding: finding.clone(),
            salt: SALT,
        };
        self.say(seat, [statement]);
    }

    fn tell(&mut self, seat: u8, submission: SubmissionId, finding: &Finding) {
        let statement = Statement::Tell {
            term: self.panel.term,
            submission,
            finding: finding.clone(),
        };
        self.say(seat, [statement]);
    }

    /// The first seats seal these findings, and show them once the `alive` others' time is up.
    fn vote(&mut self, submission: SubmissionId, findings: &[Finding], alive: &[u8]) {
        for (seat, finding) in (1..).zip(findings) {
            self.seal(seat, submission, finding);
        }
        if !self.panel.ballots[&submission].is_open() {
            self.wait(1, alive);
        }
        for (seat, finding) in (1..).zip(findings) {
            self.show(seat, submission, finding);
        }
    }

    fn ruling(&self, submission: SubmissionId) -> Option<Ruling> {
        let verdict = self.verdicts.iter().find(|it| it.submission == submission);
        verdict.map(|verdict| verdict.ruling)
    }

    fn leader(&self) -> Option<SubmissionId> {
        let standing = self.panel.standing_at(BlockNumber(self.block))?.standing();
        standing.leader.map(|leader| leader.submission)
    }
}
