//! Holds evidence against the chain, with the very rules of intake.

use std::ops::Range;
use std::time::{Duration, Instant};

use futures::TryStreamExt;
use scrutineer_chain::{
    Block, ChainError, Commitment, CommitmentEvent, HotkeySwap, Transfer, Usage,
};
use scrutineer_config::{BlockNumber, Campaign, CampaignId, Hotkey, SubmissionId};
use scrutineer_protocol::admission::{admit_after, payment_of, put_smallest_first};
use scrutineer_protocol::evidence::{Committed, Entry, Fault, Intake, Log, RoundRecord, require};
use scrutineer_protocol::late_retry::check_one_is_left;
use scrutineer_protocol::rebased_try::may_excuse;
use scrutineer_protocol::submission::Binding;
use scrutineer_report::{Failure, Reason};
use serde::Serialize;

use crate::remote::chain::Blocks;

const REPORT_EVERY: Duration = Duration::from_secs(30);

/// For an intake, returns the commitment as the chain has it, with its URL. The entry must not be
/// applied yet.
pub(super) async fn check(
    chain: &dyn Blocks,
    log: &Log,
    entry: &Entry,
) -> Result<Option<Commitment>, Fault> {
    match entry {
        Entry::Intake(intake) | Entry::Binding(intake) => {
            return check_intake(chain, log, intake).await;
        }
        Entry::Swap(swap) => check_swap(chain, swap).await?,
        Entry::Round(record) => check_seed(chain, record).await?,
        _ => {}
    }
    Ok(None)
}

async fn check_swap(chain: &dyn Blocks, swap: &HotkeySwap) -> Result<(), Fault> {
    await_block(chain, swap.block).await?;
    let block = read_block(chain, swap.block).await?;

    let is_on_chain = block.hotkey_swaps.contains(swap);
    require(is_on_chain, "the chain has no such swap")
}

async fn check_seed(chain: &dyn Blocks, record: &RoundRecord) -> Result<(), Fault> {
    // A round that opened in the future could count bans that have yet to begin.
    let block = record.seed_block;
    await_block(chain, block.max(record.opening())).await?;
    let hash = chain.block_hash(block).await.map_err(Fault::chain)?;

    let is_same = hex::encode(hash) == record.seed_block_hash;
    require(is_same, "its seed is not the hash of its seed block")
}

/// Screens may be seeded up to the upgrade, so a signer that put it in the future could go on
/// passing new rounds off as old ones.
pub(super) async fn check_upgrade(
    chain: &dyn Blocks,
    upgraded_at: BlockNumber,
) -> Result<(), Fault> {
    let last_read = BlockNumber(upgraded_at.0.saturating_sub(1));
    await_block(chain, last_read).await
}

/// Evidence that names a block far ahead must not make the client leave a healthy endpoint for
/// lagging.
async fn await_block(chain: &dyn Blocks, number: BlockNumber) -> Result<(), Fault> {
    let head = chain.next_head(number).await.map_err(Fault::chain)?;
    if head < number {
        let why = format!("it names block {number}, which is not final yet");
        return Err(Fault::Unavailable(why));
    }
    Ok(())
}

async fn read_block(chain: &dyn Blocks, number: BlockNumber) -> Result<Block, Fault> {
    let mut blocks = chain.blocks(number..=number);
    let block = blocks.try_next().await.map_err(Fault::chain)?;
    block.ok_or_else(|| Fault::chain(ChainError::Pruned(number)))
}

async fn check_intake(
    chain: &dyn Blocks,
    log: &Log,
    intake: &Intake,
) -> Result<Option<Commitment>, Fault> {
    let stated = &intake.identity;
    let id = stated.submission;
    let campaign = &log.summary.campaign(intake.campaign)?.terms;

    await_block(chain, id.block).await?;
    let block = read_block(chain, id.block).await?;
    let event = block
        .commitments
        .iter()
        .find(|event| event.event == id.event && event.hotkey == stated.hotkey)
        .ok_or_else(|| Fault::wrong("the chain has no such commitment"))?;

    let commitment = Commitment::decode(&event.payload).ok();
    let is_same = commitment.as_ref().map(Committed::from) == stated.commitment;
    let is_of_the_campaign = commitment
        .as_ref()
        .is_none_or(|commitment| commitment.campaign_id == campaign.id);
    require(
        is_same && is_of_the_campaign,
        "its commitment is not the one on chain",
    )?;
    let Some(commitment) = commitment else {
        return Ok(None);
    };

    let bound = stated.payment;
    let admission = judge_intake(chain, log, campaign, &block, event, &commitment, bound).await?;
    // The log checks a rebased try when it applies this entry. The refusal of one stands, since it
    // may rest on the panel's verdicts.
    if intake.rebase_of.is_some() && admission.as_ref().is_err_and(may_excuse) {
        return Ok(Some(commitment));
    }

    let is_too_old = admission
        .as_ref()
        .is_err_and(|failure| failure.reason == Reason::PaymentTooOld);
    // Only an acceptance is held to be a late retry. A refusal stands, since release 819258e knew of
    // none, and it would take an archive to learn which transfer the refused commitment cites.
    if is_too_old && intake.refusal.is_none() {
        check_late_retry(log, intake)?;
    } else {
        check_same_verdict(intake, admission)?;
    }
    Ok(Some(commitment))
}

/// For an accepted commitment that cites an old payment. The log has checked that transfer when it
/// bound it, and checks that it is in the cited block when it applies this entry.
fn check_late_retry(log: &Log, intake: &Intake) -> Result<(), Fault> {
    let id = intake.identity.submission;
    let Some((payment, wanted)) = intake.identity.payment.zip(intake.binding()) else {
        return Err(Fault::wrong("it is accepted with no payment"));
    };
    let swaps = log.swaps.before(id);
    let usage = swaps.usage(payment, log.binding(payment)?, wanted);
    require(
        usage == Usage::SamePatch,
        "it is accepted, and the chain says payment_too_old",
    )?;

    let known = log.summary.campaign(intake.campaign)?;
    check_one_is_left(&known.terms, id.block, known.late_retries_on(payment)).map_err(|failure| {
        let why = format!("it is accepted, and the chain says {}", failure.reason);
        Fault::wrong(why)
    })
}

/// The rules' verdict on a commitment: the transfer that pays for it, if one is due, or a refusal.
type Admission = Result<Option<Transfer>, Failure>;

fn check_same_verdict(intake: &Intake, admission: Admission) -> Result<(), Fault> {
    match (admission, &intake.refusal) {
        (Ok(transfer), None) => {
            let payment = transfer.map(|transfer| (transfer.position.block, transfer.event));
            let is_same = payment == intake.identity.payment;
            require(is_same, "it binds another transfer than the rules do")
        }
        (Ok(_), Some(refusal)) => {
            let why = format!("it is refused as {}, and is good", refusal.reason);
            Err(Fault::wrong(why))
        }
        (Err(failure), None) => {
            let why = format!("it is accepted, and the chain says {}", failure.reason);
            Err(Fault::wrong(why))
        }
        (Err(_), Some(_)) => Ok(()),
    }
}

/// Judges the commitment of `event`, which is in `block`, as the log's signer should have.
/// `bound` is the transfer that the signer has bound to it.
async fn judge_intake(
    chain: &dyn Blocks,
    log: &Log,
    campaign: &Campaign,
    block: &Block,
    event: &CommitmentEvent,
    commitment: &Commitment,
    bound: Option<(BlockNumber, u32)>,
) -> Result<Admission, Fault> {
    let swaps = log.swaps.before(SubmissionId {
        block: block.number,
        event: event.event,
    });

    // The payment's block is read only if all else is good, so a miner cannot send us to any block
    // it likes.
    let without_transfers = admit_after(&swaps, campaign, event, commitment, &[]);
    let cited = match (without_transfers, commitment.payment) {
        (Err(failure), Some(cited)) if failure.reason == Reason::PaymentNotFound => cited.block,
        (admission, _) => return Ok(admission),
    };

    let kept = log.kept_transfers(cited)?;
    let in_cited_block = if cited == block.number {
        block.transfers.clone()
    } else if kept.is_empty() {
        read_block(chain, cited).await?.transfers
    } else {
        kept
    };

    let binding = Binding {
        campaign: campaign.id,
        hotkey: event.hotkey,
        patch_hash: commitment.patch_hash,
    };
    let mut transfers = Vec::new();
    for transfer in in_cited_block {
        let payment = (cited, transfer.event);
        let usage = swaps.usage(payment, log.binding(payment)?, binding);
        transfers.push((transfer, usage));
    }

    // Release 819258e took a batch's transfers in chain order, and its logs must still verify.
    if let Ok(Some(first)) = admit_after(&swaps, campaign, event, commitment, &transfers)
        && bound == Some(payment_of(&first))
    {
        return Ok(Ok(Some(first)));
    }
    put_smallest_first(&mut transfers);
    Ok(admit_after(&swaps, campaign, event, commitment, &transfers))
}

/// A commitment that the evidence passes over in silence.
#[derive(Debug, Serialize)]
pub(crate) struct Ignored {
    pub submission: SubmissionId,
    pub campaign: CampaignId,
    pub hotkey: Hotkey,
    /// Whether it paid what was due, and intake should have accepted it.
    pub paid: bool,
}

/// The blocks of which a log's head says that it holds all of one campaign's commitments.
struct Promise<'a> {
    campaign: &'a Campaign,
    blocks: Range<BlockNumber>,
}

/// Walks the blocks from `first` on that the log's head says are complete. A swap that it lacks is
/// a fault.
pub(crate) async fn ignored(
    chain: &dyn Blocks,
    log: &Log,
    first: BlockNumber,
) -> Result<Vec<Ignored>, Fault> {
    let promises = promises(log, first);
    let start = promises.iter().map(|promise| promise.blocks.start).min();
    let end = promises.iter().map(|promise| promise.blocks.end).max();
    let (Some(start), Some(end)) = (start, end) else {
        return Ok(Vec::new());
    };
    let last = BlockNumber(end.0 - 1);
    await_block(chain, last).await?;

    let mut ignored = Vec::new();
    let mut reported_at = Instant::now();
    let mut blocks = chain.blocks(start..=last);
    while let Some(block) = blocks.try_next().await.map_err(Fault::chain)? {
        if reported_at.elapsed() > REPORT_EVERY {
            let number = block.number;
            tracing::info!("looking for ignored commitments: block {number} of {last}");
            reported_at = Instant::now();
        }
        check_has_swaps(log, &block)?;
        ignored.extend(ignored_in(chain, log, &promises, &block).await?);
    }
    Ok(ignored)
}

/// Each is cut to begin no earlier than `first`, and none is empty.
fn promises(log: &Log, first: BlockNumber) -> Vec<Promise<'_>> {
    let Some(head) = &log.summary.head else {
        return Vec::new();
    };

    let mut promises = Vec::new();
    for (id, until) in &head.complete_until {
        let Some(known) = log.summary.campaigns.get(id) else {
            continue;
        };
        let campaign = &known.terms;
        let blocks = campaign.opens_at_block.max(first)..*until;
        if !blocks.is_empty() {
            promises.push(Promise { campaign, blocks });
        }
    }
    promises
}

async fn ignored_in(
    chain: &dyn Blocks,
    log: &Log,
    promises: &[Promise<'_>],
    block: &Block,
) -> Result<Vec<Ignored>, Fault> {
    let mut ignored = Vec::new();
    for event in &block.commitments {
        let Ok(commitment) = Commitment::decode(&event.payload) else {
            continue;
        };
        let promise = promises.iter().find(|promise| {
            promise.campaign.id == commitment.campaign_id && promise.blocks.contains(&block.number)
        });
        let Some(campaign) = promise.map(|promise| promise.campaign) else {
            continue;
        };
        let submission = SubmissionId {
            block: block.number,
            event: event.event,
        };
        if log.accounts_for(submission)? {
            continue;
        }

        let admission = judge_intake(chain, log, campaign, block, event, &commitment, None).await?;
        ignored.push(Ignored {
            submission,
            campaign: campaign.id,
            hotkey: event.hotkey,
            paid: admission.is_ok(),
        });
    }
    Ok(ignored)
}

/// The log must hold the block's swaps, if its signer noted swaps by then and has read the block.
fn check_has_swaps(log: &Log, block: &Block) -> Result<(), Fault> {
    let upgraded_at = log.summary.upgraded_at;
    let noted_swaps = upgraded_at.is_some_and(|first| first <= block.number);
    let head = log.summary.head.as_ref();
    let has_read_the_block = head.is_some_and(|head| block.number < head.next_block);
    if !noted_swaps || !has_read_the_block {
        return Ok(());
    }

    for swap in &block.hotkey_swaps {
        if !log.swaps.contains(swap) {
            return Err(Fault::wrong(format!(
                "it leaves out the swap of {} in block {}",
                swap.old, swap.block
            )));
        }
    }
    Ok(())
}
