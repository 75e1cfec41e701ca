//! Reads a whole ledger, and finds what is damaged or at odds with the rest.

use rocksdb::IteratorMode;
use scrutineer_config::{Campaign, PatchHash, SubmissionId};
use scrutineer_protocol::evidence::without_details;
use scrutineer_protocol::round::Round;
use scrutineer_protocol::submission::{Binding, Submission};
use scrutineer_protocol::weight_journal::WeightRecord;
use scrutineer_weights::{Next, retrace};
use serde::Serialize;
use serde::de::IgnoredAny;

use crate::{Ledger, LedgerError, Result, decode, keys};

const MOST_PROBLEMS: usize = 100;

#[derive(Default, Serialize)]
pub struct Integrity {
    pub rows: u64,
    pub submissions: u64,
    pub rounds: u64,
    /// The first hundred.
    pub problems: Vec<String>,
}

impl Integrity {
    fn note(&mut self, outcome: Result<()>) {
        let is_wanted = self.problems.len() < MOST_PROBLEMS;
        self.problems.extend(
            outcome
                .err()
                .filter(|_| is_wanted)
                .map(|problem| problem.to_string()),
        );
    }
}

fn require(holds: bool, record: &str, otherwise: &str) -> Result<()> {
    if holds {
        Ok(())
    } else {
        Err(LedgerError::Damaged(record.into(), otherwise.into()))
    }
}

impl Ledger {
    /// The store checks each block's checksum as it is read.
    pub fn integrity(&self) -> Integrity {
        let mut found = Integrity::default();
        for row in self.db.iterator(IteratorMode::Start) {
            let outcome = row
                .map_err(LedgerError::from)
                .and_then(|(key, value)| self.check_row(&key, &value, &mut found));
            found.rows += 1;
            found.note(outcome);
        }
        found
    }

    fn check_row(&self, raw_key: &[u8], value: &[u8], found: &mut Integrity) -> Result<()> {
        let key = &String::from_utf8_lossy(raw_key);
        match key.split('/').next().unwrap_or_default() {
            "patch" => require(
                *key == keys::patch(PatchHash::of(value)),
                key,
                "its bytes have another hash",
            ),
            // Pieces of signed files, which are checked whole.
            "evidence" => Ok(()),
            "submission" => {
                found.submissions += 1;
                self.check_submission(key, &decode(raw_key, value)?)
            }
            "round" => {
                found.rounds += 1;
                self.check_round(key, &decode(raw_key, value)?)
            }
            "open" => require(
                !self
                    .submission(decode(raw_key, value)?)?
                    .last()
                    .is_settled(),
                key,
                "it has a verdict",
            ),
            "claim" | "fingerprint" => self.submission(decode(raw_key, value)?).map(drop),
            "campaign" => self.check_campaign(key, &decode(raw_key, value)?),
            "weights" => decode::<WeightRecord>(raw_key, value).map(drop),
            _ => decode::<IgnoredAny>(raw_key, value).map(drop),
        }
    }

    fn check_submission(&self, key: &str, submission: &Submission) -> Result<()> {
        let Submission {
            id,
            campaign,
            hotkey,
            payment,
            ..
        } = *submission;
        let mut steps = submission.log().zip(submission.log().skip(1));
        require(
            steps.all(|(last, next)| next.event.may_follow(&last.event)),
            key,
            "its events are out of order",
        )?;
        let is_queued = self
            .get::<SubmissionId>(&keys::submission(keys::OPEN, id))?
            .is_some();
        require(
            is_queued || submission.last().is_settled(),
            key,
            "it has no verdict, and is in no queue",
        )?;
        if self.is_forgotten(campaign)? {
            return Ok(());
        }
        let own = submission.patch_hash().map(|patch_hash| Binding {
            campaign,
            hotkey,
            patch_hash,
        });
        let bound = payment.map(|payment| self.binding(payment)).transpose()?;
        // After a hotkey swap, both of a miner's keys may have cited it.
        let bound = bound.map(|bound| bound.map(|bound| Binding { hotkey, ..bound }));
        require(
            bound.is_none_or(|bound| bound == own),
            key,
            "its payment is not bound to its patch",
        )?;
        if is_queued && submission.was_fetched() {
            self.patch(submission)?;
        }
        self.rounds_of(submission).map(drop)
    }

    fn check_round(&self, key: &str, round: &Round) -> Result<()> {
        let reports = self.reports(round)?;
        round
            .entrant_ids()
            .try_for_each(|id| self.submission(id).map(drop))?;
        if round.ordinal <= self.rounds_shed(round.campaign)? {
            return Ok(());
        }
        require(
            round.judgement.next != Next::Done || reports.len() == round.steps.len(),
            key,
            "it lacks reports",
        )?;
        // One with no hardware on record may have run under an earlier release's rules.
        let Some(campaign) = self
            .campaign(round.campaign)?
            .filter(|_| round.provenance.hardware.is_some())
        else {
            return Ok(());
        };
        let judgement = round.in_its_turn(retrace(&campaign, &round.entrants, &reports).0);
        let is_same = without_details(&judgement) == without_details(&round.judgement);
        require(
            is_same || round.judgement.next != Next::Done,
            key,
            "its verdict does not follow from its reports",
        )
    }

    fn check_campaign(&self, key: &str, campaign: &Campaign) -> Result<()> {
        let leader = self.standing(campaign.id)?.leader;
        let mut rounds = self.scan::<Round>(&keys::rounds(campaign.id), IteratorMode::End);
        let newest = rounds
            .find(|round| !round.as_ref().is_ok_and(|it| !it.decides_the_lead()))
            .transpose()?;
        let crowned = newest.and_then(|round| round.judgement.leader);
        let is_right =
            leader.map(|it| it.submission) == crowned || self.is_forgotten(campaign.id)?;
        require(
            is_right,
            key,
            "its leader is not that of its last complete round",
        )?;
        leader.map_or(Ok(()), |leader| {
            self.patch(&self.submission(leader.submission)?).map(drop)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::copy_fixture;

    #[test]
    fn a_sound_ledger_has_no_problem_and_each_kind_of_damage_is_named() {
        for (table, value, words) in [
            ("nothing", None, ""),
            ("patch/", Some("other bytes"), "another hash"),
            ("binding/", None, "not bound to its patch"),
            ("report/", None, "lacks reports"),
            ("leader/", None, "not that of its last complete round"),
            ("round/", None, "it is missing"),
            ("weights/", Some("{"), "EOF"),
        ] {
            let folder = tempfile::tempdir().unwrap();
            copy_fixture("ledger-1", folder.path());
            let ledger = Ledger::open(folder.path()).unwrap();
            let (first, _) = ledger.db.prefix_iterator(table).next().unwrap().unwrap();
            if first.starts_with(table.as_bytes()) {
                value
                    .map_or_else(
                        || ledger.db.delete(&first),
                        |value| ledger.db.put(&first, value),
                    )
                    .unwrap();
            }
            let Integrity {
                problems,
                submissions,
                ..
            } = ledger.integrity();
            assert!(
                problems.is_empty() == words.is_empty() && problems.concat().contains(words),
                "{table}: {problems:?}"
            );
            assert_eq!(submissions, 4);
        }
    }
}
