//! Finds a fee that was paid with another journal, or by hand, and that nothing has cited.
//!
//! Such a fee stops a new payment, but is never taken unasked. A transfer names no hotkey or patch,
//! so a `submit` on another machine may be about to cite it.

use std::collections::HashSet;
use std::hash::Hash;

use futures::future::join_all;
use scrutineer_chain::{ERA_BLOCKS, Transfer};
use scrutineer_config::{BlockNumber, Position};

use super::attempt::Attempt;
use crate::host::errors::{CommandError, Refusal};

/// The time that a validator gets to read the newest commitments.
const READING_BLOCKS: u64 = 3;

impl Attempt<'_> {
    /// It may wait for an era, so it comes before the checks that must be fresh.
    pub(super) async fn refuse_a_second_fee(&self) -> Result<(), CommandError> {
        if self.options.pays_anew {
            return Ok(());
        }
        let payer = self.options.wallet.coldkey_address()?;
        let mut unused = self.unused_fees(BlockNumber(0)).await;
        unused.retain(|fee| fee.from == payer);
        let Some(newest) = unused.iter().map(|fee| fee.position.block).max() else {
            return Ok(());
        };

        // A `submit` that is running commits within an era of its payment.
        tracing::info!("the fee of block {newest} is unused; waiting for a commitment to cite it");
        let client = &self.chain.client;
        let began_at = client.finalized_head().await?;
        let cited_by = newest.min(began_at).0 + ERA_BLOCKS;
        let deadline = BlockNumber(cited_by.max(began_at.0 + READING_BLOCKS));

        let mut head = began_at;
        while head < deadline && !unused.is_empty() {
            head = client.next_head(head.next()).await?;
            if head < deadline {
                let lists = self.lists_of_unused_fees(BlockNumber(0)).await;
                unused.retain(|fee| lists.iter().any(|list| list.contains(fee)));
            } else {
                // In the end, a validator that is behind cannot say that nothing has cited it.
                let lists = self.lists_of_unused_fees(began_at).await;
                unused.retain(|fee| is_on_half_of(&lists, fee));
            }
        }

        let Some(oldest) = unused.iter().min_by_key(|fee| fee.position) else {
            return Ok(());
        };
        let Position { block, extrinsic } = oldest.position;
        let why = format!(
            "your coldkey has paid {} TAO that no submission has used; --payment-block {block} \
             --payment-tx {extrinsic} uses it, and --pay-anew leaves it to another run",
            oldest.amount
        );
        Err(Refusal::new("unused_payment", why).into())
    }

    /// Of all payers, according to any validator that has read past that block.
    pub(super) async fn unused_fees(&self, read_past: BlockNumber) -> Vec<Transfer> {
        let lists = self.lists_of_unused_fees(read_past).await;
        lists.into_iter().flatten().collect()
    }

    /// Those that are good again for the patch that they have paid for, by any validator.
    pub(super) async fn split_fees(&self) -> Vec<Transfer> {
        let questions = self
            .servers
            .iter()
            .map(|api| api.unused_payments(self.campaign.id));
        let answers = join_all(questions).await.into_iter().flatten();
        let payments = answers.flat_map(|answer| answer.split_payments);
        payments.map(|payment| payment.transfer()).collect()
    }

    /// One for each validator that has read past that block. One that does not answer says nothing.
    async fn lists_of_unused_fees(&self, read_past: BlockNumber) -> Vec<HashSet<Transfer>> {
        let questions = self
            .servers
            .iter()
            .map(|api| api.unused_payments(self.campaign.id));
        let answers = join_all(questions).await;

        let mut lists = Vec::new();
        for answer in answers.into_iter().flatten() {
            if answer.next_block > read_past {
                let fees = answer.payments.iter().map(|payment| payment.transfer());
                lists.push(HashSet::from_iter(fees));
            }
        }
        lists
    }
}

/// A lone validator that is wrong can neither stop a payment nor hide a fee, if two others answer.
/// A tie counts, since a refusal costs no money.
pub(super) fn is_on_half_of<T: Eq + Hash>(lists: &[HashSet<T>], fee: &T) -> bool {
    let listings = lists.iter().filter(|list| list.contains(fee)).count();
    listings > 0 && 2 * listings >= lists.len()
}

#[cfg(test)]
mod tests {
    use scrutineer_config::{Account, Rao};

    use super::*;

    #[test]
    fn a_fee_is_unused_only_if_at_least_half_of_the_validators_say_so() {
        let fee = Transfer {
            position: Position {
                block: BlockNumber(100),
                extrinsic: 1,
            },
            event: 1,
            from: Account([1; 32]),
            to: Account([2; 32]),
            amount: Rao(1),
        };

        for (listing, silent, is_unused) in
            [(0, 0, false), (1, 1, true), (1, 2, false), (2, 1, true)]
        {
            let mut lists = vec![HashSet::from([fee]); listing];
            lists.extend(vec![HashSet::<Transfer>::new(); silent]);
            assert_eq!(is_on_half_of(&lists, &fee), is_unused, "{listing} {silent}");
        }
    }
}
