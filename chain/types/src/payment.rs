//! The rules that make a transfer the payment for a commitment. They read nothing but their
//! arguments.
//!
//! The payer is held against the hotkey's owner at the commit block. A coldkey can send nothing in
//! the five days before its swap, so no swap comes between a fee and its first commitment while a
//! payment is good for less than that.

use scrutineer_config::{Account, BlockNumber, Campaign, Position, Rao};

use crate::{CommitmentEvent, Transfer};

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum PaymentFault {
    #[error("the fee is {0} TAO")]
    Missing(Rao),
    #[error(
        "it cites extrinsic {} of block {}, which is not before the commitment",
        .0.extrinsic,
        .0.block
    )]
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

/// Whether an earlier commitment has used a transfer. The variants are in order of preference.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Usage {
    /// For this campaign, hotkey and patch hash.
    SamePatch,
    Unused,
    OtherPatch,
}

/// A commitment, and the extrinsic that it cites as its payment.
pub struct CitedPayment<'a> {
    pub campaign: &'a Campaign,
    pub commitment: &'a CommitmentEvent,
    pub cited: Option<Position>,
}

impl CitedPayment<'_> {
    /// The transfer that pays, among those of the cited block, or `None` where no fee is due.
    pub fn prove(&self, transfers: &[(Transfer, Usage)]) -> Result<Option<Transfer>, PaymentFault> {
        let commitment = self.commitment;
        let Some(fee_at_commit) = self.campaign.fee_at(commitment.position.block) else {
            return Ok(None);
        };
        let cited = self
            .cited
            .ok_or(PaymentFault::Missing(fee_at_commit.amount))?;
        self.check_timing(cited)?;

        // Citing a block from a free period must not make a later submission free.
        let fee = self.campaign.fee_at(cited.block).unwrap_or(fee_at_commit);

        let mut candidates = transfers.to_vec();
        candidates.retain(|(transfer, _)| transfer.position == cited);
        if candidates.is_empty() {
            return Err(PaymentFault::NotFound(cited));
        }

        // One batch can hold several transfers. The fault named is the first rule that none of them
        // meets.
        let payers = [commitment.hotkey.0, commitment.coldkey];
        narrow(&mut candidates, |sent| sent.to == fee.recipient)
            .map_err(|_| PaymentFault::WrongRecipient(fee.recipient))?;
        narrow(&mut candidates, |sent| payers.contains(&sent.from))
            .map_err(|sent| PaymentFault::WrongPayer(sent.from))?;
        narrow(&mut candidates, |sent| sent.amount >= fee.amount).map_err(|sent| {
            PaymentFault::BelowFee {
                paid: sent.amount,
                fee: fee.amount,
            }
        })?;

        // A transfer that has paid for this patch already is preferred, so that an unused one stays
        // free.
        let best = candidates.into_iter().min_by_key(|(_, usage)| *usage);
        match best {
            Some((transfer, Usage::SamePatch | Usage::Unused)) => Ok(Some(transfer)),
            _ => Err(PaymentFault::AlreadyUsed),
        }
    }

    fn check_timing(&self, cited: Position) -> Result<(), PaymentFault> {
        let committed = self.commitment.position;
        if cited >= committed {
            return Err(PaymentFault::AfterCommitment(cited));
        }
        if cited.block < self.campaign.opens_at_block {
            return Err(PaymentFault::BeforeCampaign(self.campaign.opens_at_block));
        }

        let age = committed.block.since(cited.block);
        let limit = self.campaign.intake.max_payment_age_blocks;
        if age > limit {
            return Err(PaymentFault::TooOld { age, limit });
        }
        Ok(())
    }
}

/// Keeps the candidates that meet `rule`. If none does, the error is the first that broke it.
fn narrow(
    candidates: &mut Vec<(Transfer, Usage)>,
    rule: impl Fn(&Transfer) -> bool,
) -> Result<(), Transfer> {
    let first = candidates.first().copied();
    candidates.retain(|(transfer, _)| rule(transfer));
    match first {
        Some((transfer, _)) if candidates.is_empty() => Err(transfer),
        _ => Ok(()),
    }
}
