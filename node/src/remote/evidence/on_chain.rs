//! Holds evidence against the chain, with the very rules of intake.

use futures::TryStreamExt;
use scrutineer_chain::{Block, ChainError, Commitment, CommitmentEvent, Transfer};
use scrutineer_config::{BlockNumber, Campaign, CampaignId, Hotkey, SubmissionId};
use scrutineer_protocol::admission::admit_after;
use scrutineer_protocol::evidence::{Committed, Entry, Fault, Identity, Intake, Log, require};
use scrutineer_protocol::submission::Binding;
use scrutineer_report::{Failure, Reason};
use serde::Serialize;

use crate::remote::chain::Blocks;

/// For an intake, returns the commitment as the chain has it, with its URL. The entry must not be applied yet.
pub(super) async fn check(
    chain: &dyn Blocks,
    log: &Log,
    entry: &Entry,
) -> Result<Option<Commitment>, Fault> {
    match entry {
        Entry::Intake(intake) => check_intake(chain, log, intake).await,
        Entry::Swap(swap) => {
            await_block(chain, swap.block).await?;
            let block = read_block(chain, swap.block).await?;
            require(
                block.hotkey_swaps.contains(swap),
                "the chain has no such swap",
            )
            .map(|()| None)
        }
        Entry::Round(record) => {
            await_block(chain, record.seed_block).await?;
            let hash = hex::encode(
                chain
                    .block_hash(record.seed_block)
                    .await
                    .map_err(Fault::chain)?,
            );
            require(
                hash == record.seed_block_hash,
                "its seed is not the hash of its seed block",
            )
            .map(|()| None)
        }
        _ => Ok(None),
    }
}

/// Evidence that names a block far ahead must not make the client leave a healthy endpoint for lagging.
async fn await_block(chain: &dyn Blocks, number: BlockNumber) -> Result<(), Fault> {
    let is_final = chain.next_head(number).await.map_err(Fault::chain)? >= number;
    if is_final {
        Ok(())
    } else {
        Err(Fault::Unavailable(format!(
            "it names block {number}, which is not final yet"
        )))
    }
}

async fn read_block(chain: &dyn Blocks, number: BlockNumber) -> Result<Block, Fault> {
    Ok(chain
        .blocks(number..=number)
        .try_next()
        .await
        .map_err(Fault::chain)?
        .ok_or_else(|| Fault::chain(ChainError::Pruned(number)))?)
}

async fn check_intake(
    chain: &dyn Blocks,
    log: &Log,
    intake: &Intake,
) -> Result<Option<Commitment>, Fault> {
    let Identity {
        submission: id,
        hotkey,
        commitment: stated,
        payment,
    } = intake.identity;
    let campaign = &log.summary.campaign(intake.campaign)?.terms;
    await_block(chain, id.block).await?;
    let block = read_block(chain, id.block).await?;
    let event = block
        .commitments
        .iter()
        .find(|event| (event.event, event.hotkey) == (id.event, hotkey));
    let event = event.ok_or_else(|| Fault::wrong("the chain has no such commitment"))?;
    let commitment = Commitment::decode(&event.payload).ok();
    let is_same = commitment.as_ref().map(Committed::from) == stated;
    let is_of_the_campaign = commitment
        .iter()
        .all(|commitment| commitment.campaign_id == campaign.id);
    require(
        is_same && is_of_the_campaign,
        "its commitment is not the one on chain",
    )?;
    let Some(commitment) = commitment else {
        return Ok(None);
    };
    match (
        judge_intake(chain, log, campaign, (&block, event), &commitment).await?,
        &intake.refusal,
    ) {
        (Err(failure), None) => Err(Fault::wrong(format!(
            "it is accepted, and the chain says {}",
            failure.reason
        ))),
        (Ok(_), Some(refusal)) => Err(Fault::wrong(format!(
            "it is refused as {}, and is good",
            refusal.reason
        ))),
        (Ok(paid), None) if paid.map(|it| (it.position.block, it.event)) != payment => {
            Err(Fault::wrong("it binds another transfer than the rules do"))
        }
        _ => Ok(Some(commitment)),
    }
}

async fn judge_intake(
    chain: &dyn Blocks,
    log: &Log,
    campaign: &Campaign,
    (block, event): (&Block, &CommitmentEvent),
    commitment: &Commitment,
) -> Result<Result<Option<Transfer>, Failure>, Fault> {
    let swaps = log.swaps.before(SubmissionId {
        block: block.number,
        event: event.event,
    });
    // The payment's block is read only if all else is good, so a miner cannot send us to any block it likes.
    let cited = match (
        admit_after(&swaps, campaign, event, commitment, &[]),
        commitment.payment,
    ) {
        (Err(failure), Some(cited)) if failure.reason == Reason::PaymentNotFound => cited.block,
        (outcome, _) => return Ok(outcome),
    };
    let transfers = match log.kept_transfers(cited)? {
        _ if cited == block.number => block.transfers.clone(),
        kept if kept.is_empty() => read_block(chain, cited).await?.transfers,
        kept => kept,
    };
    let binding = Binding {
        campaign: campaign.id,
        hotkey: event.hotkey,
        patch_hash: commitment.patch_hash,
    };
    let mut with_usage = Vec::new();
    for transfer in transfers {
        let payment = (cited, transfer.event);
        with_usage.push((
            transfer,
            swaps.usage(payment, log.binding(payment)?, binding),
        ));
    }
    Ok(admit_after(
        &swaps,
        campaign,
        event,
        commitment,
        &with_usage,
    ))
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

/// Walks the blocks from `first` on that the log's head says are complete. A swap that it lacks is a fault.
pub(crate) async fn ignored(
    chain: &dyn Blocks,
    log: &Log,
    first: BlockNumber,
) -> Result<Vec<Ignored>, Fault> {
    let complete = log
        .summary
        .head
        .iter()
        .flat_map(|head| &head.complete_until);
    let spans =
        complete.filter_map(|(id, until)| Some((&log.summary.campaigns.get(id)?.terms, *until)));
    let spans = Vec::from_iter(
        spans.map(|(campaign, until)| (campaign, campaign.opens_at_block.max(first)..until)),
    );
    let bounds = spans
        .iter()
        .map(|(_, span)| span)
        .filter(|span| !span.is_empty());
    let Some((first, end)) = bounds
        .clone()
        .map(|span| span.start)
        .min()
        .zip(bounds.map(|span| span.end).max())
    else {
        return Ok(Vec::new());
    };
    let (last, mut ignored) = (BlockNumber(end.0 - 1), Vec::new());
    await_block(chain, last).await?;
    let mut blocks = chain.blocks(first..=last);
    while let Some(block) = blocks.try_next().await.map_err(Fault::chain)? {
        check_has_swaps(log, &block)?;
        for event in &block.commitments {
            let submission = SubmissionId {
                block: block.number,
                event: event.event,
            };
            let Ok(commitment) = Commitment::decode(&event.payload) else {
                continue;
            };
            let named = spans
                .iter()
                .find(|(it, span)| it.id == commitment.campaign_id && span.contains(&block.number));
            if let (Some((campaign, _)), false) = (named, log.accounts_for(submission)?) {
                let paid = judge_intake(chain, log, campaign, (&block, event), &commitment)
                    .await?
                    .is_ok();
                ignored.push(Ignored {
                    submission,
                    campaign: campaign.id,
                    hotkey: event.hotkey,
                    paid,
                });
            }
        }
    }
    Ok(ignored)
}

fn check_has_swaps(log: &Log, block: &Block) -> Result<(), Fault> {
    let is_noted = log
        .has_every_swap_from
        .is_some_and(|first| first <= block.number);
    let is_read = log
        .summary
        .head
        .as_ref()
        .is_some_and(|head| block.number < head.next_block);
    match block
        .hotkey_swaps
        .iter()
        .find(|swap| !log.swaps.contains(swap))
    {
        Some(swap) if is_noted && is_read => Err(Fault::wrong(format!(
            "it leaves out the swap of {} in block {}",
            swap.old, swap.block
        ))),
        _ => Ok(()),
    }
}
