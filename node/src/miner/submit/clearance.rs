//! Asks the chain and the validators whether a patch may be paid for and committed now.

use scrutineer_chain::{ChainError, Commitment, Transfer};
use scrutineer_config::{BlockNumber, Campaign, Fee, Position};

use super::attempt::Attempt;
use super::preflight::{Preflight, spare_the_list};
use crate::host::errors::{CommandError, Refusal};
use crate::host::hint;

/// What the chain allows now.
pub(super) struct Clearance {
    /// `None` if none is due, or it has been paid.
    pub fee: Option<Fee>,
    /// It cites no payment while the fee is due.
    pub commitment: Commitment,
}

impl Attempt<'_> {
    /// Runs every check that comes before a payment, for a commitment with this `url`.
    pub(super) async fn clear(
        &self,
        campaign: &Campaign,
        url: &str,
    ) -> Result<Clearance, CommandError> {
        let client = &self.chain.client;
        let hotkey = self.hotkey();
        let standing = client.standing(hotkey).await?;
        spare_the_list(hotkey, &standing, self.publisher)?;
        if standing.uid.is_none() {
            return Err(self.not_registered()?.into());
        }

        let head = standing.head;
        let preflight = Preflight {
            campaign,
            hotkey,
            standing,
            patch_hash: self.patch_hash,
            base: self.base,
            url,
        };

        if let Some((payment, late_retries)) = self.bound_payment(head.next()).await {
            preflight
                .check_bound_payment(payment, late_retries)
                .map_err(|refusal| self.with_how_to_pay_anew(refusal))?;
            let commitment = preflight.commitment(Some(payment));
            preflight
                .check_chain(client, commitment.clone(), None)
                .await?;
            return Ok(Clearance {
                fee: None,
                commitment,
            });
        }

        let paid = match self.cited_payment() {
            Some(cited) => Some(self.transfers_at(cited, head).await?),
            None => self.journal.entries().paid.map(|paid| vec![paid]),
        };
        let fee = preflight
            .check(paid.as_deref())
            .map_err(|refusal| self.with_how_to_pay_anew(refusal))?;

        if let Some(fee) = &fee {
            self.check_fee_limit(fee)?;
            self.check_validators_agree(campaign, head.next()).await?;
            let payer = self.options.wallet.coldkey_address()?;
            preflight.check_payer(client, payer, fee).await?;
        }

        let payment = paid.and_then(|transfers| Some(transfers.first()?.position));
        let commitment = preflight.commitment(payment);
        // Last, so that the answer is as fresh as can be when the money moves.
        preflight
            .check_chain(client, commitment.clone(), fee.as_ref())
            .await?;
        Ok(Clearance { fee, commitment })
    }

    /// Its command names the chain, or btcli would pay for a uid on mainnet.
    fn not_registered(&self) -> Result<Refusal, CommandError> {
        let chain = self.options.campaign.chain.settings(None)?;
        let why = format!(
            "{} is not registered on the subnet. Register it, which costs TAO, with: btcli subnets \
             register --netuid {} --network {} {}",
            self.hotkey(),
            chain.netuid,
            hint::endpoint(&chain.endpoint),
            self.options.wallet.btcli_flags()
        );
        Ok(Refusal::new("not_registered", why))
    }

    /// The payment to cite in `block`, with the late retries that it has had, if it is good only
    /// because it has paid for an earlier submission.
    async fn bound_payment(&self, block: BlockNumber) -> Option<(Position, usize)> {
        // A rebased try has late retries of its own.
        if let Some(payment) = self.kept.and_then(|kept| kept.payment()) {
            return Some((payment, 0));
        }
        let retry = self.late_retry(block).await?;
        Some((retry.payment, retry.earlier_retries))
    }

    /// Adds that to the refusal of a payment which `submit` has chosen by itself.
    fn with_how_to_pay_anew(&self, mut refusal: Refusal) -> Refusal {
        if !refusal.reason.starts_with("payment_") {
            return refusal;
        }
        let is_paid_in_journal =
            self.cited_payment().is_none() && self.journal.entries().paid.is_some();
        if is_paid_in_journal {
            refusal.detail += &format!(
                ". To give that payment up and pay anew, remove {}",
                self.journal.path.display()
            );
        } else if let Some(id) = self.repeated.and_then(|repeated| repeated.id) {
            refusal.detail += &format!(". To pay anew, add --again {id}");
        }
        refusal
    }

    /// The transfers that a cited extrinsic made. A batch may have made several.
    async fn transfers_at(
        &self,
        cited: Position,
        head: BlockNumber,
    ) -> Result<Vec<Transfer>, CommandError> {
        let mut transfers = if cited.block <= head {
            self.transfers_in_block_of(cited).await?
        } else {
            Vec::new()
        };
        transfers.retain(|transfer| transfer.position == cited);

        if transfers.is_empty() {
            let why = format!(
                "extrinsic {} of block {} is not final, or moved no TAO",
                cited.extrinsic, cited.block
            );
            return Err(Refusal::new("payment_not_found", why).into());
        }
        Ok(transfers)
    }

    /// A fee can be cited for longer than an endpoint keeps its block. A validator's word will do
    /// then, since a wrong one costs no money.
    async fn transfers_in_block_of(&self, cited: Position) -> Result<Vec<Transfer>, ChainError> {
        let dropped = match self.chain.client.block(cited.block).await {
            Err(error @ (ChainError::Pruned(_) | ChainError::NoArchive(_))) => error,
            outcome => return Ok(outcome?.transfers),
        };

        let mut fees = self.unused_fees(cited.block).await;
        fees.extend(self.split_fees().await);
        fees.retain(|fee| fee.position == cited);
        if fees.is_empty() {
            return Err(dropped);
        }
        Ok(fees)
    }

    fn check_fee_limit(&self, fee: &Fee) -> Result<(), Refusal> {
        match self.options.max_fee {
            Some(most) if fee.amount > most => {
                let why = format!("the fee is {} TAO, above {most}", fee.amount);
                Err(Refusal::new("fee_too_high", why))
            }
            _ => Ok(()),
        }
    }

    async fn check_validators_agree(
        &self,
        campaign: &Campaign,
        block: BlockNumber,
    ) -> Result<(), Refusal> {
        for api in &self.servers {
            // One that does not answer says nothing, and an upload to it will fail by itself.
            let agrees = api.agrees_with(campaign, block).await.unwrap_or(true);
            if !agrees {
                let why = format!(
                    "the validator at {} has other terms, or another fee, for this campaign",
                    api.url
                );
                return Err(Refusal::new("validator_disagrees", why));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests;
