//! What must hold before money moves. The rules of intake are the validator's own.

use scrutineer_chain::{
    Client, Commitment, CommitmentEvent, ERA_BLOCKS, ListPointer, PAYLOAD_LIMIT, Standing,
    Transfer, Usage,
};
use scrutineer_config::{Account, BlockNumber, Campaign, Fee, Hotkey, PatchHash, Position, Rao};
use scrutineer_protocol::admission::admit;

use crate::host::errors::{CommandError, Refusal};

/// Several times the chain's fee for a transfer, and the least that an account must keep.
const CHAIN_FEE: Rao = Rao(1_000_000);
const LONGEST_POSITION: Position = Position {
    block: BlockNumber(i32::MAX as u64),
    extrinsic: 9999,
};

/// A hotkey has one commitment, so a submission would take the place of a list of campaigns.
pub(super) fn spare_the_list(
    hotkey: Hotkey,
    standing: &Standing,
    publisher: Option<Hotkey>,
) -> Result<(), Refusal> {
    let holds_a_list = standing
        .commitment
        .as_ref()
        .is_some_and(|(_, payload)| ListPointer::decode(payload).is_some());
    if holds_a_list || publisher == Some(hotkey) {
        let why = format!(
            "{hotkey} publishes campaigns, and a submission would erase its list; use another hotkey"
        );
        return Err(Refusal::new("hotkey_publishes_campaigns", why));
    }
    Ok(())
}

pub(super) struct Preflight<'a> {
    pub campaign: &'a Campaign,
    pub hotkey: Hotkey,
    pub standing: Standing,
}

impl Preflight<'_> {
    pub fn commitment(
        &self,
        patch_hash: PatchHash,
        url: &str,
        payment: Option<Position>,
    ) -> Commitment {
        let (campaign_id, baseline_commit) =
            (self.campaign.id, self.campaign.engine.baseline_commit);
        Commitment {
            campaign_id,
            baseline_commit,
            patch_hash,
            retrieval_url: url.into(),
            payment,
        }
    }

    /// Returns the fee that is still to pay. `paid` are the transfers of a payment that has been made.
    pub fn check(
        &self,
        patch_hash: PatchHash,
        url: &str,
        paid: Option<&[Transfer]>,
    ) -> Result<Option<Fee>, Refusal> {
        if self.standing.uid.is_none() {
            let why = format!(
                "{} is not registered on the subnet; see `btcli subnets register`",
                self.hotkey
            );
            return Err(Refusal::new("not_registered", why));
        }
        let payload = self
            .commitment(patch_hash, url, Some(LONGEST_POSITION))
            .to_string();
        if payload.len() > PAYLOAD_LIMIT {
            let why = format!(
                "the commitment would be {} bytes, and the chain takes {PAYLOAD_LIMIT}",
                payload.len()
            );
            return Err(Refusal::new("payload_too_long", why));
        } else if let Err(error) = Commitment::decode(payload.as_bytes()) {
            return Err(Refusal::new("malformed_commitment", error));
        }

        // A transaction may land anywhere in its era, and the commitment follows the payment.
        let soonest = self.standing.head.next();
        let [last_payment, last_commitment] =
            [1, 2].map(|eras| BlockNumber(soonest.0 + eras * ERA_BLOCKS));
        let fee = self.campaign.fee_at(soonest);
        let mut changes = self.campaign.fees.iter().map(|fee| fee.from_block);
        let change = changes.rfind(|block| (soonest.next()..=last_commitment).contains(block));
        if let Some(block) = change.filter(|_| paid.is_none()) {
            return Err(Refusal::new(
                "fee_changing",
                format!("the fee changes at block {block}; submit after it"),
            ));
        }
        // With the money gone, there is nothing to lose by trying.
        let cases = if paid.is_some() { 1 } else { 2 };
        for (paid_at, committed_at) in [(soonest, soonest), (last_payment, last_commitment)]
            .into_iter()
            .take(cases)
        {
            let position = Position {
                block: paid_at,
                extrinsic: 0,
            };
            let from = self.standing.coldkey;
            let planned = fee.map(|fee| Transfer {
                position,
                event: 0,
                from,
                to: fee.recipient,
                amount: fee.amount,
            });
            self.admit(
                patch_hash,
                url,
                paid.unwrap_or(planned.as_slice()),
                committed_at,
            )
            .map_err(|refusal| {
                let when = format!(
                    "{} (by block {committed_at}, before which it may not land)",
                    refusal.detail
                );
                if committed_at == soonest {
                    refusal
                } else {
                    Refusal {
                        detail: when,
                        ..refusal
                    }
                }
            })?;
        }
        Ok(fee.filter(|_| paid.is_none()).cloned())
    }

    fn admit(
        &self,
        patch_hash: PatchHash,
        url: &str,
        transfers: &[Transfer],
        block: BlockNumber,
    ) -> Result<(), Refusal> {
        let cited = transfers.first().map(|transfer| transfer.position);
        let position = Position {
            block,
            extrinsic: u32::MAX,
        };
        let (hotkey, coldkey) = (self.hotkey, self.standing.coldkey);
        let event = CommitmentEvent {
            position,
            event: 0,
            hotkey,
            coldkey,
            payload: Vec::new(),
        };
        let newest = self
            .standing
            .commitment
            .as_ref()
            .and_then(|(_, payload)| Commitment::decode(payload).ok());
        let is_used = newest.is_some_and(|it| {
            it.payment == cited && (it.campaign_id, it.patch_hash) != (self.campaign.id, patch_hash)
        });
        // Of a batch, the chain's storage does not tell which transfer was used.
        let usage = if is_used && transfers.len() == 1 {
            Usage::OtherPatch
        } else {
            Usage::Unused
        };
        let transfers = Vec::from_iter(transfers.iter().map(|transfer| (*transfer, usage)));
        admit(
            self.campaign,
            &event,
            &self.commitment(patch_hash, url, cited),
            &transfers,
        )
        .map(drop)
        .map_err(Into::into)
    }

    /// Whether the chain would take the commitment now, and before it the payment, if one is `due`.
    pub async fn check_chain(
        &self,
        client: &Client,
        mut commitment: Commitment,
        due: Option<&Fee>,
    ) -> Result<(), CommandError> {
        if due.is_some() {
            // Safe mode stops transfers, and lets commitments pass.
            if let Some(block) = client.safe_mode_until().await? {
                let why = format!(
                    "the chain is in safe mode until block {block}, and takes no payment before then"
                );
                return Err(Refusal::new("safe_mode", why).into());
            }
            commitment.payment = Some(LONGEST_POSITION);
        }

        let verdict = client
            .check_commitment(self.hotkey, commitment.to_string().len())
            .await?;
        verdict.map_err(|refusal| Refusal::new("cannot_commit", refusal).into())
    }

    pub async fn check_payer(
        &self,
        client: &Client,
        payer: Account,
        fee: &Fee,
    ) -> Result<(), CommandError> {
        if payer != self.standing.coldkey {
            let why = format!(
                "the hotkey belongs to {}, and the wallet's coldkey is {payer}",
                self.standing.coldkey
            );
            return Err(Refusal::new("payment_wrong_payer", why).into());
        } else if payer == fee.recipient {
            return Err(Refusal::new(
                "payment_not_found",
                "the fee goes to this very coldkey, so nothing would move",
            )
            .into());
        }
        let (balance, needed) = (
            client.balance(payer).await?,
            Rao(fee.amount.0.saturating_add(CHAIN_FEE.0)),
        );
        if balance < needed {
            let why =
                format!("{payer} has {balance} TAO, and needs {needed} with the chain's own fee");
            return Err(Refusal::new("balance_too_low", why).into());
        }
        Ok(())
    }
}
