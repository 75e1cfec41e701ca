//! The rules that make a transfer the payment for a commitment. They read nothing but their arguments.

use scrutineer_config::{Account, BlockNumber, Campaign, Position, Rao};

use crate::{CommitmentEvent, Transfer};

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum PaymentFault {
    #[error("the fee is {0} TAO")]
    Missing(Rao),
    #[error("it cites extrinsic {} of block {}, which is not before the commitment", .0.extrinsic, .0.block)]
    AfterCommitment(Position),
    #[error("the campaign opened at block {0}")]
    BeforeCampaign(BlockNumber),
    #[error("it is {age} blocks old, and the limit is {limit}")]
    TooOld { age: u64, limit: u64 },
    #[error("extrinsic {} of block {} emitted no transfer", .0.extrinsic, .0.block)]
    NotFound(Position),
    #[error("the fee goes to {0}")]
    WrongRecipient(Account),
    #[error("it was sent by {0}")]
    WrongPayer(Account),
    #[error("it is {paid} TAO, and the fee was {fee} TAO")]
    BelowFee { paid: Rao, fee: Rao },
    #[error("an earlier commitment cites it for another campaign, hotkey or patch")]
    AlreadyUsed,
}

/// Whether a transfer has been bound before.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Usage {
    /// To this campaign, hotkey and patch hash.
    SamePatch,
    Unused,
    OtherPatch,
}

/// A commitment's claim to have paid.
pub struct PaymentClaim<'a> {
    pub campaign: &'a Campaign,
    pub commitment: &'a CommitmentEvent,
    pub cited: Option<Position>,
}

impl PaymentClaim<'_> {
    /// The transfer that pays, among those of the cited block, or `None` where no fee is due.
    pub fn prove(&self, transfers: &[(Transfer, Usage)]) -> Result<Option<Transfer>, PaymentFault> {
        let Self {
            campaign,
            commitment,
            cited,
        } = *self;
        let Some(fee_at_commit) = campaign.fee_at(commitment.position.block) else {
            return Ok(None);
        };
        let cited = cited.ok_or(PaymentFault::Missing(fee_at_commit.amount))?;
        let (age, limit) = (
            commitment.position.block.since(cited.block),
            campaign.intake.max_payment_age_blocks,
        );
        if cited >= commitment.position {
            return Err(PaymentFault::AfterCommitment(cited));
        } else if cited.block < campaign.opens_at_block {
            return Err(PaymentFault::BeforeCampaign(campaign.opens_at_block));
        } else if age > limit {
            return Err(PaymentFault::TooOld { age, limit });
        }
        // Citing a block from a free period must not make a later submission free.
        let fee = campaign.fee_at(cited.block).unwrap_or(fee_at_commit);

        // One batch can hold several transfers. The fault named is the first rule that none of them meets.
        let mut left: Vec<_> = transfers
            .iter()
            .filter(|(transfer, _)| transfer.position == cited)
            .collect();
        let mut narrow = |keep: &dyn Fn(&Transfer) -> bool,
                          fault: &dyn Fn(&Transfer) -> PaymentFault| {
            let (first, _) = *left.first().ok_or(PaymentFault::NotFound(cited))?;
            left.retain(|(transfer, _)| keep(transfer));
            if left.is_empty() {
                Err(fault(first))
            } else {
                Ok(())
            }
        };
        let payers = [commitment.hotkey.0, commitment.coldkey];
        narrow(&|sent| sent.to == fee.recipient, &|_| {
            PaymentFault::WrongRecipient(fee.recipient)
        })?;
        narrow(&|sent| payers.contains(&sent.from), &|sent| {
            PaymentFault::WrongPayer(sent.from)
        })?;
        narrow(&|sent| sent.amount >= fee.amount, &|sent| {
            PaymentFault::BelowFee {
                paid: sent.amount,
                fee: fee.amount,
            }
        })?;
        match left.into_iter().min_by_key(|(_, usage)| usage) {
            Some((transfer, Usage::SamePatch | Usage::Unused)) => Ok(Some(*transfer)),
            _ => Err(PaymentFault::AlreadyUsed),
        }
    }
}
