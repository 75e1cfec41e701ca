//! What must hold before money moves. The rules of intake are the validator's own.

use scrutineer_chain::{
    CarriedList, Client, Commitment, CommitmentEvent, ERA_BLOCKS, PAYLOAD_LIMIT, Standing,
    Transfer, Usage,
};
use scrutineer_config::{
    Account, BlockNumber, Campaign, Fee, GitCommit, Hotkey, PatchHash, Position, Rao,
};
use scrutineer_protocol::admission::admit;
use scrutineer_protocol::late_retry::check_one_is_left;
use scrutineer_report::{Failure, Reason};

use crate::host::errors::{CommandError, Refusal};

/// Several times the chain's fee for a transfer, and the least that an account must keep.
const CHAIN_FEE: Rao = Rao(1_000_000);
/// Stands in for a payment that is yet to be made, where a commitment's length matters.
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
        .is_some_and(|(block, payload)| CarriedList::in_commitment(*block, payload).is_some());
    if holds_a_list || publisher == Some(hotkey) {
        let why = format!(
            "{hotkey} publishes campaigns, and a submission would erase its list; use another \
             hotkey"
        );
        return Err(Refusal::new("hotkey_publishes_campaigns", why));
    }
    Ok(())
}

/// A commitment that is planned, and its hotkey's standing on the chain.
pub(super) struct Preflight<'a> {
    pub campaign: &'a Campaign,
    pub hotkey: Hotkey,
    pub standing: Standing,
    pub patch_hash: PatchHash,
    pub base: GitCommit,
    pub url: &'a str,
}

impl Preflight<'_> {
    pub fn commitment(&self, payment: Option<Position>) -> Commitment {
        Commitment {
            campaign_id: self.campaign.id,
            baseline_commit: self.base,
            patch_hash: self.patch_hash,
            retrieval_url: self.url.into(),
            payment,
        }
    }

    /// Returns the fee that is still to pay. `paid` are the transfers of a payment that has been
    /// made.
    pub fn check(&self, paid: Option<&[Transfer]>) -> Result<Option<Fee>, Refusal> {
        self.check_payload()?;

        let soonest = self.standing.head.next();
        match paid {
            // With the money gone, there is nothing to lose by trying, so only the next block
            // counts.
            Some(transfers) => {
                self.check_intake(transfers, soonest)?;
                Ok(None)
            }
            None => self.check_new_payment(soonest),
        }
    }

    /// Takes the place of [`Self::check`] for a late retry or a rebased try. No fee is to pay, and
    /// no transfer has to be read.
    pub fn check_bound_payment(
        &self,
        payment: Position,
        late_retries: usize,
    ) -> Result<(), Refusal> {
        self.check_payload()?;

        let soonest = self.standing.head.next();
        let commitment = self.commitment(Some(payment));
        // With no transfers, this is as far as a commitment gets whose other parts are good.
        let is_all_else_good =
            |reason| matches!(reason, Reason::PaymentTooOld | Reason::PaymentNotFound);
        match admit(self.campaign, &self.event_in(soonest), &commitment, &[]) {
            Err(failure) if is_all_else_good(failure.reason) => {
                check_one_is_left(self.campaign, soonest, late_retries)?;
                Ok(())
            }
            Err(failure) => Err(self.refusal_for(failure)),
            Ok(_) => Ok(()),
        }
    }

    fn check_payload(&self) -> Result<(), Refusal> {
        let payload = self.commitment(Some(LONGEST_POSITION)).to_string();
        if payload.len() > PAYLOAD_LIMIT {
            let why = format!(
                "the commitment would be {} bytes, and the chain takes {PAYLOAD_LIMIT}",
                payload.len()
            );
            return Err(Refusal::new("payload_too_long", why));
        }
        if let Err(error) = Commitment::decode(payload.as_bytes()) {
            return Err(Refusal::new("malformed_commitment", error));
        }
        Ok(())
    }

    /// Checks that the fee would be good both if all lands at once, and if all lands as late as it
    /// can. Returns that fee.
    fn check_new_payment(&self, soonest: BlockNumber) -> Result<Option<Fee>, Refusal> {
        // A transaction may land anywhere in its era, and the commitment follows the payment.
        let last_payment = BlockNumber(soonest.0 + ERA_BLOCKS);
        let last_commitment = BlockNumber(soonest.0 + 2 * ERA_BLOCKS);

        let in_flight = soonest.next()..=last_commitment;
        let mut fee_changes = self.campaign.fees.iter().map(|fee| fee.from_block);
        if let Some(block) = fee_changes.rfind(|block| in_flight.contains(block)) {
            let why = format!("the fee changes at block {block}; submit after it");
            return Err(Refusal::new("fee_changing", why));
        }

        let fee = self.campaign.fee_at(soonest);
        let paid_at_once = fee.map(|fee| self.planned_transfer(fee, soonest));
        self.check_intake(paid_at_once.as_slice(), soonest)?;

        let paid_late = fee.map(|fee| self.planned_transfer(fee, last_payment));
        if let Err(mut refusal) = self.check_intake(paid_late.as_slice(), last_commitment) {
            refusal.detail +=
                &format!(" (by block {last_commitment}, before which it may not land)");
            return Err(refusal);
        }
        Ok(fee.cloned())
    }

    fn planned_transfer(&self, fee: &Fee, block: BlockNumber) -> Transfer {
        Transfer {
            position: Position {
                block,
                extrinsic: 0,
            },
            event: 0,
            from: self.standing.coldkey,
            to: fee.recipient,
            amount: fee.amount,
        }
    }

    /// Whether intake would admit the commitment at the end of `block`, if it cited `transfers`.
    fn check_intake(&self, transfers: &[Transfer], block: BlockNumber) -> Result<(), Refusal> {
        let cited = transfers.first().map(|transfer| transfer.position);
        let event = self.event_in(block);

        // Of a batch, the chain's storage does not tell which transfer was used.
        let usage = if transfers.len() == 1 && self.is_cited_for_another_patch(cited) {
            Usage::OtherPatch
        } else {
            Usage::Unused
        };
        let transfers = Vec::from_iter(transfers.iter().map(|transfer| (*transfer, usage)));

        admit(self.campaign, &event, &self.commitment(cited), &transfers)
            .map_err(|failure| self.refusal_for(failure))?;
        Ok(())
    }

    /// Intake names only the URL that it refuses, and a miner must learn which would do.
    fn refusal_for(&self, mut failure: Failure) -> Refusal {
        if failure.reason == Reason::UrlNotAllowed {
            let prefixes = self.campaign.intake.url_prefixes.join(" or ");
            failure.detail = format!(
                "{} is refused. Put the patch at a URL that has your hotkey as a segment of its \
                 path, and give that with --retrieval-url. It must lie under {prefixes}",
                failure.detail
            );
        }
        failure.into()
    }

    /// Of a commitment at the end of `block`.
    fn event_in(&self, block: BlockNumber) -> CommitmentEvent {
        CommitmentEvent {
            position: Position {
                block,
                extrinsic: u32::MAX,
            },
            event: 0,
            hotkey: self.hotkey,
            coldkey: self.standing.coldkey,
            payload: Vec::new(),
        }
    }

    /// It goes by the hotkey's newest commitment, the only one that the chain's storage has.
    fn is_cited_for_another_patch(&self, payment: Option<Position>) -> bool {
        let Some((_, payload)) = &self.standing.commitment else {
            return false;
        };
        Commitment::decode(payload).is_ok_and(|newest| {
            let is_this_patch =
                newest.campaign_id == self.campaign.id && newest.patch_hash == self.patch_hash;
            newest.payment == payment && !is_this_patch
        })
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
                    "the chain is in safe mode until block {block}, and takes no payment before \
                     then"
                );
                return Err(Refusal::new("safe_mode", why).into());
            }
            commitment.payment = Some(LONGEST_POSITION);
        }

        let length = commitment.to_string().len();
        let verdict = client.check_commitment(self.hotkey, length).await?;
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
        }
        if payer == fee.recipient {
            let why = "the fee goes to this very coldkey, so nothing would move";
            return Err(Refusal::new("payment_not_found", why).into());
        }

        let balance = client.balance(payer).await?;
        let needed = Rao(fee.amount.0.saturating_add(CHAIN_FEE.0));
        if balance < needed {
            let why =
                format!("{payer} has {balance} TAO, and needs {needed} with the chain's own fee");
            return Err(Refusal::new("balance_too_low", why).into());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use scrutineer_chain::{Keypair, ListPointer};
    use scrutineer_config::{ChainSettings, Digest};
    use scrutineer_devnet::{Devnet, NETUID, NEURONS, Options};
    use scrutineer_protocol::panel::Report;
    use serde_json::json;

    use super::*;

    /// The chain runs until it is dropped.
    async fn chain() -> (Devnet, Client) {
        let mut options = Options::default();
        options.block_ms = 80;
        let devnet = Devnet::start(options).await.unwrap();
        let settings = json!({"endpoint": devnet.endpoint(), "netuid": NETUID, "block_ms": 80});
        let settings: ChainSettings = serde_json::from_value(settings).unwrap();
        let client = Client::connect(&settings).await.unwrap();
        (devnet, client)
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn a_list_that_a_report_carries_is_spared_too() {
        let (_devnet, client) = chain().await;
        let signer = Keypair::from_uri(NEURONS[1]).unwrap();
        let list = CarriedList {
            pointer: ListPointer {
                hash: Digest::of("list"),
                url: "https://lists.example/a".into(),
            },
            block: BlockNumber(0),
        };

        for carried in [None, Some(&list)] {
            let payload = Report::default().payload(carried);
            let committed = client.set_commitment(&signer, payload.as_bytes()).await;
            committed.unwrap();
            let standing = client.standing(signer.hotkey()).await.unwrap();
            let outcome = spare_the_list(signer.hotkey(), &standing, None);
            assert_eq!(outcome.is_err(), carried.is_some());
        }
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn a_url_that_is_not_allowed_is_refused_with_the_prefixes_and_the_flag() {
        let (_devnet, client) = chain().await;
        let hotkey = Keypair::from_uri(NEURONS[1]).unwrap().hotkey();

        let sample = include_str!("../../../../config/tests/format-2.toml");
        let mut campaign = Campaign::parse(sample, "sample".as_ref()).unwrap();
        campaign.opens_at_block = BlockNumber(0);
        campaign.fees.clear();
        let preflight = Preflight {
            campaign: &campaign,
            hotkey,
            standing: client.standing(hotkey).await.unwrap(),
            patch_hash: PatchHash::of(b"a patch"),
            base: campaign.engine.baseline_commit,
            url: &format!("https://validator.example/{hotkey}/patch"),
        };

        let refusal = preflight.check(None).unwrap_err();
        assert_eq!(refusal.reason, "url_not_allowed");
        for words in ["https://store.example/", "--retrieval-url"] {
            assert!(refusal.detail.contains(words), "{refusal}");
        }
    }
}
