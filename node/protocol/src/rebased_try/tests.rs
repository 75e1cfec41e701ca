//! Commitments that all cite one transfer, which miner 1's coldkey has made in block 100.

use scrutineer_chain_types::{Commitment, CommitmentEvent, HotkeySwap, Transfer};
use scrutineer_config::{Account, EmissionRule, Hotkey, PatchHash, Position, Rao};

use super::*;
use crate::admission::{Admission, CitedTransfer, Precedents};
use crate::submission::Binding;
use crate::swaps::Swaps;

const PAID: Position = Position {
    block: BlockNumber(100),
    extrinsic: 0,
};
const COLDKEY: Account = Account([50; 32]);
const PAYMENT_AGE_BLOCKS: u64 = 100;
/// The commitment of the patch `first`.
const FIRST: SubmissionId = place(101);
const VERDICT_BLOCK: u64 = 110;

/// An acceptance has the submission of which it is a rebase.
type Outcome = Result<Option<SubmissionId>, Reason>;
const REBASED: Outcome = Ok(Some(FIRST));
const USED: Outcome = Err(Reason::PaymentAlreadyUsed);
const TOO_OLD: Outcome = Err(Reason::PaymentTooOld);

const fn place(block: u64) -> SubmissionId {
    SubmissionId {
        block: BlockNumber(block),
        event: 1,
    }
}

fn key(number: u8) -> Hotkey {
    Hotkey(Account([number; 32]))
}

struct History {
    campaign: Campaign,
    swaps: Swaps,
    sent: SentToRebase,
    accepted: Vec<Submission>,
    bound: Option<Binding>,
}

impl History {
    fn with_no_verdict() -> Self {
        let sample = include_str!("../../../../config/tests/format-2.toml");
        let mut campaign = Campaign::parse(sample, "sample".as_ref()).unwrap();
        campaign.emission.rule = EmissionRule::Contribution;
        campaign.emission.stacks = true;
        campaign.intake.max_payment_age_blocks = PAYMENT_AGE_BLOCKS;

        let mut history = Self {
            campaign,
            swaps: Swaps::default(),
            sent: SentToRebase::default(),
            accepted: Vec::new(),
            bound: None,
        };
        assert_eq!(history.commit(FIRST.block.0, 1, "first"), Ok(None));
        history
    }

    fn sent_to_rebase() -> Self {
        let mut history = Self::with_no_verdict();
        history.sent.note(FIRST, BlockNumber(VERDICT_BLOCK));
        history
    }

    fn commit(&mut self, block: u64, miner: u8, patch: &str) -> Outcome {
        let hotkey = key(miner);
        let commitment = Commitment {
            campaign_id: self.campaign.id,
            baseline_commit: self.campaign.engine.baseline_commit,
            patch_hash: PatchHash::of(patch.as_bytes()),
            retrieval_url: format!("https://store.example/{hotkey}/{patch}"),
            payment: Some(PAID),
        };
        let event = CommitmentEvent {
            position: Position {
                block: BlockNumber(block),
                extrinsic: 1,
            },
            event: 1,
            hotkey,
            coldkey: COLDKEY,
            payload: Vec::new(),
        };

        let precedents = self.precedents_of(commitment.patch_hash);
        let admission = Admission::of(&self.campaign, &event, Ok(commitment), &precedents, 0);
        let binding = admission.outcome.map_err(|failure| failure.reason)?;
        let submission = admission.submission;
        assert_eq!(submission.payment, Some((PAID.block, 0)));

        let rebase_of = submission.rebase_of;
        if rebase_of.is_none() {
            self.bound = Some(binding);
        }
        self.accepted.push(submission);
        Ok(rebase_of)
    }

    fn precedents_of(&self, hash: PatchHash) -> Precedents {
        let transfer = Transfer {
            position: PAID,
            event: 0,
            from: COLDKEY,
            to: self.campaign.fees[0].recipient,
            amount: Rao(500_000_000),
        };
        let mut of_the_patch = self.accepted.clone();
        of_the_patch.retain(|other| other.patch_hash() == Some(hash));
        Precedents {
            swaps: self.swaps.clone(),
            transfers: vec![CitedTransfer {
                transfer,
                bound: self.bound,
            }],
            of_the_patch,
            of_the_payment: self.accepted.clone(),
            sent_to_rebase: self.sent.clone(),
        }
    }
}

#[test]
fn a_payment_pays_for_one_more_patch_with_any_hash_however_old_it_is() {
    for (block, refusal) in [(120, USED), (5000, TOO_OLD)] {
        for patch in ["rebased", "first"] {
            let mut history = History::sent_to_rebase();
            assert_eq!(history.commit(block, 1, patch), REBASED);

            history.sent.note(place(block), BlockNumber(block + 1));
            assert_eq!(history.commit(block + 2, 1, "third"), refusal);
        }
    }
}

#[test]
fn only_a_verdict_in_an_earlier_block_counts_and_only_where_gains_stack() {
    assert_eq!(History::with_no_verdict().commit(120, 1, "rebased"), USED);

    let mut history = History::sent_to_rebase();
    assert_eq!(history.commit(VERDICT_BLOCK, 1, "rebased"), USED);
    assert_eq!(history.commit(VERDICT_BLOCK + 1, 1, "rebased"), REBASED);

    let mut history = History::sent_to_rebase();
    history.campaign.emission.stacks = false;
    assert_eq!(history.commit(120, 1, "rebased"), USED);
}

#[test]
fn a_refused_commitment_that_is_read_again_after_the_try_is_refused_again() {
    let mut history = History::sent_to_rebase();
    assert_eq!(history.commit(120, 1, "rebased"), REBASED);
    assert_eq!(history.commit(105, 1, "rebased"), USED);
}

#[test]
fn the_try_follows_its_miner_through_a_swap_and_is_no_other_hotkeys() {
    for (block, refusal) in [(120, USED), (5000, TOO_OLD)] {
        let mut history = History::sent_to_rebase();
        history.swaps.insert(HotkeySwap {
            block: BlockNumber(115),
            event: 0,
            old: key(1),
            new: key(2),
        });
        assert_eq!(history.commit(block, 1, "rebased"), refusal);
        assert_eq!(history.commit(block + 1, 3, "rebased"), refusal);
        assert_eq!(history.commit(block + 2, 2, "rebased"), REBASED);
        assert_eq!(history.commit(block + 3, 1, "rebased"), refusal);
    }
}

#[test]
fn the_rebased_patch_has_three_late_retries_whatever_the_first_has_had() {
    let mut history = History::with_no_verdict();
    for block in 300..303 {
        assert_eq!(history.commit(block, 1, "first"), Ok(None));
    }
    history.sent.note(FIRST, BlockNumber(310));

    let outcomes = [320, 321, 322, 323].map(|block| history.commit(block, 1, "rebased"));
    assert_eq!(outcomes, [REBASED, REBASED, REBASED, TOO_OLD]);
}

#[test]
fn the_try_outlasts_the_closing_and_ends_with_the_campaign() {
    for (block, outcome) in [(900, REBASED), (1100, Err(Reason::CampaignNotOpen))] {
        let mut history = History::sent_to_rebase();
        history.campaign.closes_at_block = Some(BlockNumber(150));
        history.campaign.pays_until_block = Some(BlockNumber(1000));
        assert_eq!(history.commit(block, 1, "rebased"), outcome);
    }
}
