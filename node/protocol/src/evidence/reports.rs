//! Holds what a seat has reported on chain against its own log.
//!
//! A seat may race a submission again after it has reported on it, and may drop a winner. So a
//! finding is held against all that the log has ever told of the submission, and not its last word.

use scrutineer_config::{BlockNumber, CampaignId, Hotkey, SubmissionId, USUAL_PATIENCE_BLOCKS};

use super::{Fault, Log, Summary, require};
use crate::panel::{Finding, PricedWinner, SeatRecord, Verdict};
use crate::submission::Event;

/// A seat keeps a sealed round out of its evidence for no longer than this. A submission that the
/// other seats never get to must not hold up all that comes later.
pub const MOST_SEALED_PATIENCES: u64 = 10;

impl Summary {
    /// By then an honest signer has told of a round, whatever was sealed ahead of it in any of its
    /// campaigns.
    pub fn blocks_to_tell_of_a_round(&self) -> u64 {
        let campaigns = self.campaigns.values();
        let panels = campaigns.flat_map(|known| &known.terms.panels);
        let longest = panels.map(|panel| panel.patience_blocks).max();
        (MOST_SEALED_PATIENCES + 1) * longest.unwrap_or(USUAL_PATIENCE_BLOCKS)
    }

    /// Whether the log must have all that its signer did before it read `block`.
    fn is_due_to_cover(&self, campaign: CampaignId, block: BlockNumber) -> bool {
        let Some(head) = &self.head else {
            return false;
        };
        // A signer moves this on only while it holds nothing back.
        let complete_until = head.complete_until.get(&campaign);
        let is_complete = complete_until.is_some_and(|until| block < *until);
        is_complete || head.next_block.since(block) > self.blocks_to_tell_of_a_round()
    }
}

/// Ask these of a log that [is at its head](Summary::is_at_its_head).
impl Log {
    /// Checks the bundle that the newest report in `record` names.
    pub fn check_evidence_link(&self, record: SeatRecord) -> Result<(), Fault> {
        let (Some(link), Some(heard_at)) = (record.evidence, record.heard_at) else {
            return Ok(());
        };

        let holds = if link.bundle > self.summary.bundles {
            // Only a head from before the report may lack it.
            let head = self.summary.head.as_ref();
            head.is_none_or(|head| head.next_block <= heard_at)
        } else {
            // The digests of old bundles are forgotten.
            let digest = self.digest(link.bundle)?;
            digest.is_none_or(|digest| digest == link.digest)
        };
        if holds {
            return Ok(());
        }
        Err(Fault::wrong(format!(
            "its report in block {heard_at} names a bundle {} that its log does not have",
            link.bundle
        )))
    }

    /// Checks what `seat`, for which the log's signer reports, has shown in `verdict`.
    pub fn check_shown_finding(
        &self,
        campaign: CampaignId,
        verdict: &Verdict,
        seat: Hotkey,
    ) -> Result<(), Fault> {
        let shown = verdict.seats.iter().find(|it| it.seat == seat);
        let Some(finding) = shown.and_then(|it| it.finding.as_ref()) else {
            return Ok(());
        };
        if *finding == Finding::Unable || !self.summary.is_due_to_cover(campaign, verdict.block) {
            return Ok(());
        }

        let id = verdict.submission;
        let checked = self.check_grounds(campaign, id, finding);
        checked.map_err(|fault| fault.within(format!("its finding on submission {id}")))
    }

    fn check_grounds(
        &self,
        campaign: CampaignId,
        id: SubmissionId,
        finding: &Finding,
    ) -> Result<(), Fault> {
        let known = self.summary.campaign(campaign)?;
        let submission = self.known_submission(id)?;
        let has_won_a_race = known.measured_by.contains_key(&id);

        match *finding {
            Finding::Faster { entry, price, .. } => {
                require(has_won_a_race, "it has won no race in the log")?;
                require(
                    known.highest_credit(id) >= Some(price.amount),
                    "it states a credit that no round has given",
                )?;
                let winner = PricedWinner {
                    submission: id,
                    entry,
                    price,
                };
                self.check_authorship(campaign, &winner)
            }
            Finding::NoGain { .. } => {
                let scores = submission.log().filter(|it| it.event.score().is_some());
                require(
                    scores.count() > usize::from(has_won_a_race),
                    "it has lost no race in the log",
                )
            }
            Finding::Disqualified { .. } => require(
                submission.has_reached(|event| matches!(event, Event::Disqualified(_))),
                "it is not disqualified in the log",
            ),
            Finding::Rejected { .. } => require(
                submission.has_reached(|event| matches!(event, Event::Rejected(_))),
                "it is not rejected in the log",
            ),
            Finding::Unable => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use scrutineer_chain_types::Commitment;
    use scrutineer_config::{Account, Campaign, Digest, PatchHash};
    use scrutineer_report::Failure;
    use scrutineer_weights::Credit;
    use serde_json::json;

    use super::*;
    use crate::evidence::Head;
    use crate::home::Home;
    use crate::panel::{Authorship, EvidenceLink, Millionths, Price, Ruling, SeatFinding};
    use crate::standing::Standing;
    use crate::submission::{Logged, Submission};

    const SEAT: Hotkey = Hotkey(Account([1; 32]));
    const MINER: Hotkey = Hotkey(Account([2; 32]));
    const ID: SubmissionId = SubmissionId {
        block: BlockNumber(100),
        event: 0,
    };
    const VERDICT_BLOCK: u64 = 200;
    const NO_GAIN: Finding = Finding::NoGain {
        score: Millionths(0),
    };

    fn campaign() -> Campaign {
        let sample = include_str!("../../../../config/tests/format-2.toml");
        Campaign::parse(sample, "sample".as_ref()).unwrap()
    }

    fn submission_with(events: Vec<Event>) -> Submission {
        let commitment = Commitment {
            campaign_id: campaign().id,
            baseline_commit: campaign().engine.baseline_commit,
            patch_hash: PatchHash::of(b"patch"),
            retrieval_url: String::new(),
            payment: None,
        };
        let submission = Submission::new(ID, campaign().id, MINER, Some(commitment), 0);

        // Through JSON, so that the stages between these events can be left out.
        let later = events.into_iter().map(|event| Logged { unix_ms: 0, event });
        let mut stored = json!(submission);
        stored["later"] = json!(Vec::from_iter(later));
        serde_json::from_value(stored).unwrap()
    }

    /// It has one bundle, and is complete to just past the verdict.
    fn log_with(events: Vec<Event>) -> Log {
        let chain = Home {
            genesis: "00".into(),
            netuid: 1,
        };
        let mut log = Log::new(SEAT, chain);
        log.summary.apply_campaign(&campaign()).unwrap();
        log.keep(submission_with(events));
        log.close_bundle(Digest::of("first"));
        set_head(&mut log, VERDICT_BLOCK + 1, VERDICT_BLOCK + 1);
        log
    }

    fn set_head(log: &mut Log, next_block: u64, complete_until: u64) {
        log.summary.head = Some(Head {
            chain: log.summary.chain.clone(),
            bundles: log.summary.bundles,
            newest: log.summary.newest,
            next_block: BlockNumber(next_block),
            complete_until: BTreeMap::from([(campaign().id, BlockNumber(complete_until))]),
            unix_ms: 0,
        });
    }

    fn scored() -> Event {
        let score = json!({"value": 0.2, "low": 0.1, "high": 0.3});
        Event::scored(serde_json::from_value(score).unwrap(), 1, String::new())
    }

    /// With a credit of 50.
    fn adopt(log: &mut Log) {
        let known = log.summary.campaign_mut(campaign().id).unwrap();
        known.set_standing(Standing {
            credits: vec![(MINER, Credit::new(ID, 50, 50))],
            ..Standing::default()
        });
    }

    /// It wins a race, and an alignment then drops it.
    fn win_and_drop(log: &mut Log) {
        adopt(log);
        let known = log.summary.campaign_mut(campaign().id).unwrap();
        known.measured_by.insert(ID, SEAT);
        known.set_standing(Standing::default());
    }

    fn faster(hotkey: Hotkey, amount: u64) -> Finding {
        Finding::Faster {
            score: Millionths(0),
            entry: Authorship {
                on: None,
                hotkey,
                patch_hash: PatchHash::of(b"patch"),
            },
            price: Price::new(amount, amount, true),
        }
    }

    fn bears_out(log: &Log, finding: Finding) -> bool {
        let verdict = Verdict {
            submission: ID,
            block: BlockNumber(VERDICT_BLOCK),
            ruling: Ruling::Split,
            seats: vec![SeatFinding {
                seat: SEAT,
                finding: Some(finding),
                is_late: false,
            }],
        };
        let checked = log.check_shown_finding(campaign().id, &verdict, SEAT);
        checked.is_ok()
    }

    #[test]
    fn a_gain_needs_a_race_that_the_log_has_won_even_if_it_was_dropped_later() {
        let mut log = log_with(vec![scored()]);
        assert!(!bears_out(&log, faster(MINER, 50)));
        adopt(&mut log);
        assert!(!bears_out(&log, faster(MINER, 50)));

        win_and_drop(&mut log);
        assert!(bears_out(&log, faster(MINER, 50)));
        assert!(!bears_out(&log, faster(MINER, 51)));
        assert!(!bears_out(&log, faster(SEAT, 50)));
    }

    #[test]
    fn no_gain_needs_a_race_that_was_not_won() {
        assert!(!bears_out(&log_with(Vec::new()), NO_GAIN));

        let mut raced_once = log_with(vec![scored()]);
        adopt(&mut raced_once);
        assert!(bears_out(&raced_once, NO_GAIN));
        win_and_drop(&mut raced_once);
        assert!(!bears_out(&raced_once, NO_GAIN));

        let mut raced_twice = log_with(vec![scored(), scored()]);
        win_and_drop(&mut raced_twice);
        assert!(bears_out(&raced_twice, NO_GAIN));
    }

    #[test]
    fn a_failure_needs_its_event_and_being_unable_needs_nothing() {
        let findings = [
            Finding::Rejected { reason: "a".into() },
            Finding::Disqualified { reason: "a".into() },
            Finding::Unable,
        ];
        for (event, expected) in [
            (Event::Rejected(Failure::host("")), [true, false, true]),
            (Event::Disqualified(Failure::host("")), [false, true, true]),
            (scored(), [false, false, true]),
        ] {
            let log = log_with(vec![event]);
            let found = findings.clone().map(|finding| bears_out(&log, finding));
            assert_eq!(found, expected);
        }
    }

    #[test]
    fn a_log_that_holds_rounds_back_has_its_time_and_no_more() {
        let mut log = log_with(Vec::new());
        let last_block = VERDICT_BLOCK + log.summary.blocks_to_tell_of_a_round();

        set_head(&mut log, last_block, VERDICT_BLOCK);
        assert!(bears_out(&log, NO_GAIN));
        set_head(&mut log, last_block + 1, VERDICT_BLOCK);
        assert!(!bears_out(&log, NO_GAIN));
    }

    #[test]
    fn a_link_must_name_a_bundle_of_the_log_unless_the_head_is_older_than_the_report() {
        let log = log_with(Vec::new());
        for (bundle, text, heard_at, holds) in [
            (1, "first", VERDICT_BLOCK, true),
            (1, "other", VERDICT_BLOCK + 1, false),
            (2, "second", VERDICT_BLOCK + 1, true),
            (2, "second", VERDICT_BLOCK, false),
        ] {
            let record = SeatRecord {
                heard_at: Some(BlockNumber(heard_at)),
                evidence: Some(EvidenceLink {
                    bundle,
                    digest: Digest::of(text),
                }),
                ..SeatRecord::default()
            };
            let checked = log.check_evidence_link(record);
            assert_eq!(checked.is_ok(), holds, "{record:?}");
        }
    }
}
