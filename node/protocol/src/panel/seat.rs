//! What a seat has to report: whatever its own rounds have found that the chain does not show yet.
//!
//! So a report that is lost needs no care. The next one says the same again.

use std::collections::BTreeMap;

use scrutineer_config::{BlockNumber, Campaign, CampaignId, Digest, Hotkey, SubmissionId};
use scrutineer_report::Reason;
use serde::{Deserialize, Serialize};

use super::ballot::PATIENCES_FOR_A_TIE;
use super::own_work::RacePlace;
use super::statements::MOST_BALLOTS_OF_A_SEAT;
use super::{Alignment, Finding, OwnWork, Panel, Price, Salt, Statement, Vote};
use crate::backlog::keeps_failing;
use crate::patch_wait::awaits_bytes;
use crate::submission::{Event, Submission};

/// One seat of one campaign, about to report.
pub struct Seat<'a> {
    pub campaign: &'a Campaign,
    /// As it is seated at `block`.
    pub panel: &'a Panel,
    /// The hotkey under which the seat is listed.
    pub seat: Hotkey,
    /// The first block in which the report can land.
    pub block: BlockNumber,
    pub own: &'a OwnWork,
    /// The findings that it has sealed, or was about to.
    pub journal: &'a BTreeMap<SubmissionId, SealedFinding>,
    /// Its salts follow from this.
    pub secret: Digest,
    /// The block of its oldest commitment that still lacks a final finding, or else of the first
    /// that it has not read. `None` while its own winners cannot be trusted, as in a backlog.
    pub judged_until: Option<BlockNumber>,
}

/// It is journalled before its seal is signed, and the seat then stands by it for the whole term.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SealedFinding {
    pub submission: SubmissionId,
    pub term: u32,
    pub finding: Finding,
    /// It is kept, since the seat's secret changes with a hotkey swap.
    pub salt: Salt,
}

/// A statement that the chain lacks.
#[derive(Debug, Clone, PartialEq)]
pub struct Due {
    pub campaign: CampaignId,
    pub urgency: Urgency,
    pub statement: Statement,
    /// What must be journalled before the statement is signed.
    pub sealed: Option<SealedFinding>,
}

/// Where the quota is short, statements go in this order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// The other seats, or a winner's first pay, wait for it.
    Awaited,
    Raced,
    Price,
    /// These cost a miner least to bring about, so a flood of them must hold up nothing else.
    Unraced,
}

impl Seat<'_> {
    /// Those of one urgency must be reported in this order.
    pub fn statements_due(&self) -> Vec<Due> {
        if self.panel.founding.is_none() {
            return self.founding();
        }

        let mut due = self.seals_to_open();
        let is_in_line = Alignment::due(self.campaign.id, self.panel, self.own).is_none();
        let findings = self.findings(is_in_line);
        if self.panel.seating.quorum().is_lone() {
            due.extend(findings.into_iter().map(|(id, it)| self.tell(id, it)));
        } else {
            due.extend(self.votes(findings));
        }
        if is_in_line {
            due.extend(self.prices());
        }
        due
    }

    pub fn is_a_heartbeat_due(&self) -> bool {
        // A lone seat's first report is its founding, or a publisher would take the seat with nothing
        // to pay by.
        if self.panel.founding.is_none() && self.panel.seating.listed_from.is_none() {
            return false;
        }
        let heard_at = self.panel.record_of(self.seat).heard_at;
        let pause = self.panel.seating.heartbeat_blocks();
        heard_at.is_none_or(|heard_at| self.block.since(heard_at) >= pause)
    }

    fn founding(&self) -> Vec<Due> {
        let Some(judged_until) = self.judged_until else {
            return Vec::new();
        };
        if !self.panel.may_found(self.seat, self.block) {
            return Vec::new();
        }

        let winners = Vec::from_iter(self.own.winners.iter().map(|own| own.winner));
        let pairs = self.panel.carried_by(self.seat).iter().zip(&winners);
        let carried = pairs
            .take_while(|(carried, own)| carried.submission == own.submission)
            .count();

        let mut statements = Vec::new();
        for (place, winner) in (0..).zip(&winners).skip(carried) {
            statements.push(Statement::Carry {
                place,
                submission: winner.submission,
                entry: winner.entry,
                price: winner.price,
            });
        }
        statements.push(Statement::Found {
            winners: winners.len() as u32,
            judged_until,
            evicted: self.own.evicted.clone(),
        });
        let due = statements.into_iter();
        due.map(|it| self.due(Urgency::Awaited, it)).collect()
    }

    /// A seat that has lost its journal opens nothing, and so never says anything else.
    fn seals_to_open(&self) -> Vec<Due> {
        let mut due = Vec::new();
        for (submission, ballot) in &self.panel.ballots {
            let Some(sealed) = self.journal.get(submission).filter(|_| ballot.is_open()) else {
                continue;
            };
            let place = self.panel.seal_place(self.campaign, self.seat, *submission);
            let salt = sealed.salt;
            let seal = place.seal(&sealed.finding, salt);
            if ballot.votes.get(&self.seat) == Some(&Vote::Sealed(seal)) {
                let statement = Statement::Show {
                    submission: *submission,
                    finding: sealed.finding.clone(),
                    salt,
                };
                due.push(self.due(Urgency::Awaited, statement));
            }
        }
        due
    }

    /// Those that hold against the panel's leader, in the order of their races.
    fn findings(&self, is_in_line: bool) -> Vec<(SubmissionId, Finding)> {
        // A lone seat's provisional winners are crowned as soon as it tells of them.
        let first_provisional = self.own.provisional_winners().first();
        let last_sure_race = first_provisional
            .filter(|_| !self.panel.seating.quorum().is_lone())
            .map(|winner| winner.race);

        let mut undecided = Vec::from_iter(&self.own.undecided);
        undecided.sort_by_key(|submission| RacePlace::of(submission));

        let mut findings = Vec::new();
        for submission in undecided {
            let is_sure = last_sure_race.is_none_or(|last| RacePlace::of(submission) <= last);
            let finding = match self.own.finding_on(submission) {
                Some(finding) if finding.score().is_none() || (is_in_line && is_sure) => finding,
                None if self.must_give_up_on(submission) => Finding::Unable,
                _ => continue,
            };
            findings.push((submission.id, finding));
        }
        findings
    }

    /// A patch that one seat cannot fetch or run must not keep another's finding sealed for ever.
    fn must_give_up_on(&self, submission: &Submission) -> bool {
        let Some(ballot) = self.panel.ballots.get(&submission.id) else {
            return false;
        };
        let longest_wait = PATIENCES_FOR_A_TIE * self.panel.seating.patience_blocks;
        // A founding can reopen one that this seat had already given up as decided.
        let is_given_up = matches!(submission.last(), Event::Decided {});
        let is_in_trouble = awaits_bytes(submission)
            || keeps_failing(submission)
            || awaits_a_sound_leader(submission)
            || is_given_up;
        is_in_trouble && self.block.since(ballot.since) >= longest_wait
    }

    fn votes(&self, findings: Vec<(SubmissionId, Finding)>) -> Vec<Due> {
        let mut room = MOST_BALLOTS_OF_A_SEAT.saturating_sub(self.panel.ballots_of(self.seat));
        let mut due = Vec::new();
        for (submission, finding) in findings {
            let sealed = self.as_journalled(submission, finding);
            match self.panel.ballots.get(&submission) {
                Some(ballot) if ballot.votes.contains_key(&self.seat) => {}
                Some(ballot) if ballot.is_tied(&self.panel.seating) => {
                    due.push(self.tell_late(sealed));
                }
                Some(ballot) if ballot.is_open() => {}
                Some(_) => due.push(self.seal(sealed)),
                // Half of the room is kept for those that were raced.
                None if room > MOST_BALLOTS_OF_A_SEAT / 2
                    || (room > 0 && sealed.finding.score().is_some()) =>
                {
                    room -= 1;
                    due.push(self.seal(sealed));
                }
                None => {}
            }
        }
        due
    }

    /// What the journal has for this term, or else a new entry with `finding`.
    fn as_journalled(&self, submission: SubmissionId, finding: Finding) -> SealedFinding {
        let term = self.panel.term;
        if let Some(sealed) = self.journal.get(&submission).filter(|it| it.term == term) {
            return sealed.clone();
        }
        let place = self.panel.seal_place(self.campaign, self.seat, submission);
        SealedFinding {
            submission,
            term,
            finding,
            salt: place.salt(self.secret),
        }
    }

    fn seal(&self, sealed: SealedFinding) -> Due {
        let submission = sealed.submission;
        let place = self.panel.seal_place(self.campaign, self.seat, submission);
        let statement = Statement::Seal {
            term: sealed.term,
            submission,
            seal: place.seal(&sealed.finding, sealed.salt),
        };

        let mut due = self.due(urgency_of(&sealed.finding), statement);
        due.sealed = Some(sealed);
        due
    }

    fn tell(&self, submission: SubmissionId, finding: Finding) -> Due {
        let urgency = match finding {
            Finding::Faster { .. } => Urgency::Awaited,
            _ => urgency_of(&finding),
        };
        let statement = Statement::Tell {
            term: self.panel.term,
            submission,
            finding,
        };
        self.due(urgency, statement)
    }

    /// It is journalled like a sealed one, since a report that seems lost may still land.
    fn tell_late(&self, sealed: SealedFinding) -> Due {
        let mut due = self.tell(sealed.submission, sealed.finding.clone());
        due.sealed = Some(sealed);
        due
    }

    /// A seat prices only what it has timed itself, or knows to be worth nothing.
    fn prices(&self) -> Vec<Due> {
        let stacks = self.campaign.emission.stacks;
        let is_a_vote_to_evict = |price: Price| stacks && !price.may_lead;
        let own_winners = self.own.winners.iter();
        let measured =
            own_winners.filter(|own| own.is_measured || is_a_vote_to_evict(own.winner.price));
        let mut prices =
            Vec::from_iter(measured.map(|own| (own.winner.submission, own.winner.price)));
        let invented = self.own.invented_winners.iter();
        prices.extend(invented.map(|id| (*id, Price::default())));

        let mut due = Vec::new();
        for (submission, price) in prices {
            let crowned = self.panel.winner(submission);
            if crowned.is_some_and(|it| it.prices.get(&self.seat) != Some(&price)) {
                // Races wait for an eviction.
                let urgency = if is_a_vote_to_evict(price) {
                    Urgency::Awaited
                } else {
                    Urgency::Price
                };
                due.push(self.due(urgency, Statement::Price { submission, price }));
            }
        }
        due
    }

    fn due(&self, urgency: Urgency, statement: Statement) -> Due {
        Due {
            campaign: self.campaign.id,
            urgency,
            statement,
            sealed: None,
        }
    }
}

/// The leader's tree may fail on this seat alone, and is then never mended.
fn awaits_a_sound_leader(submission: &Submission) -> bool {
    let last_setback = submission.setbacks().last();
    last_setback.is_some_and(|failure| failure.reason == Reason::LeaderFailing)
}

/// It is the same for a gain and for none, or a seal's place in its report would give it away.
fn urgency_of(finding: &Finding) -> Urgency {
    match finding {
        Finding::Rejected { .. } => Urgency::Unraced,
        _ => Urgency::Raced,
    }
}
