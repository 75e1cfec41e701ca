//! The steps of `submit` that change something: the upload, the payment and the commitment.

use anyhow::{Context, anyhow};
use scrutineer_chain::{Commitment, Keypair, Sent};
use scrutineer_config::{Campaign, Fee, Position};

use super::attempt::Attempt;
use super::journal::Submitted;
use super::receipt::{Receipt, Status};
use super::upload::Upload;
use crate::host::errors::{CommandError, Refusal};

const RUN_AGAIN: &str = "run the same command again: it goes on, and does not pay twice";

impl Attempt<'_> {
    /// `fee` is what was due before the rehearsal. No other sum is paid.
    pub(super) async fn send(&self, fee: Option<Fee>) -> Result<Receipt, CommandError> {
        // Even with `--yes` or no fee, since it is the commitment that grants it.
        if let Some(licence) = &self.campaign.intake.licence {
            eprintln!("By submitting, you offer this patch under the licence: {licence}");
        }
        if self.campaign.emission.stacks {
            eprintln!("If this patch wins, it is published at once, for others to build on.");
        }

        let mut coldkey = None;
        if let Some(fee) = &fee {
            if !self.options.pays_without_asking {
                ask_to_pay(fee).await?;
            }
            coldkey = Some(self.open_coldkey()?);
            self.refuse_a_second_fee().await?;
        }

        // The check and the question may have taken hours, so terms and chain are read again.
        let campaign = self.read_campaign_again().await?;
        if let Some(earlier) = self.earlier().await? {
            return Ok(self.receipt(Status::AlreadySubmitted, earlier));
        }
        self.refuse_anothers_patch().await?;
        self.confirm_the_kept_payment().await?;

        if let Some(fingerprint) = self.fingerprint {
            self.journal
                .note_fingerprint(self.patch_hash, fingerprint)?;
        }
        let url = self.make_fetchable(&campaign).await?;

        let clearance = self.clear(&campaign, &url).await?;
        if clearance.fee != fee {
            let why = "the fee has changed since it was confirmed; run it again";
            return Err(Refusal::new("fee_changing", why).into());
        }

        let mut commitment = clearance.commitment;
        if let Some((fee, coldkey)) = fee.zip(coldkey) {
            commitment.payment = Some(self.pay(&fee, &coldkey).await?);
        }
        let submitted = self
            .commit(&commitment)
            .await
            .with_context(|| how_to_go_on(commitment.payment))?;

        Ok(Receipt {
            retrieval_url: Some(url),
            sealed: Some(self.seals()),
            ..self.receipt(Status::Submitted, submitted)
        })
    }

    /// The checks went by the wallet's public file, so the key that pays must be that one.
    fn open_coldkey(&self) -> Result<Keypair, CommandError> {
        let wallet = &self.options.wallet;
        let coldkey = wallet.coldkey()?;
        if coldkey.account() != wallet.coldkey_address()? {
            return Err(CommandError::bad_input(anyhow!(
                "the wallet's coldkey is not the one in its coldkeypub.txt"
            )));
        }
        Ok(coldkey)
    }

    /// Its schedule may have changed, but not the terms that the patch was checked against.
    async fn read_campaign_again(&self) -> Result<Campaign, CommandError> {
        let campaign = self.options.read_campaign(&self.chain).await?;
        if campaign.manifest_hash() != self.campaign.manifest_hash() {
            let why = "the campaign has changed since the patch was checked";
            return Err(Refusal::new("manifest_mismatch", why).into());
        }
        Ok(campaign)
    }

    /// Uploads the patch, unless the miner hosts it. Returns the URL to commit.
    async fn make_fetchable(&self, campaign: &Campaign) -> Result<String, CommandError> {
        let upload = Upload {
            chain: &self.chain,
            campaign,
            signer: &self.signer,
            patch: &self.patch,
            fingerprint: self.fingerprint,
        };
        if let Some(url) = &self.options.retrieval_url {
            upload.check_hosted(url).await?;
            return Ok(url.clone());
        }

        let seals = self.seals();
        tracing::info!("uploading the patch{}", if seals { ", sealed" } else { "" });
        let url = upload
            .put_on_any(&self.servers, seals)
            .await
            .context("nothing new was paid")?;
        Ok(url)
    }

    /// Returns the position of the transfer, for the commitment to cite.
    async fn pay(&self, fee: &Fee, coldkey: &Keypair) -> anyhow::Result<Position> {
        let client = &self.chain.client;
        tracing::info!("paying {} TAO to {}", fee.amount, fee.recipient);
        let position = client
            .transfer_recorded(coldkey, (fee.recipient, fee.amount), &|sent: &Sent| {
                self.journal.note_paying(sent)
            })
            .await
            .context(RUN_AGAIN)?;

        let paid = self
            .journal
            .note_payment(client, Some(position))
            .await
            .context(RUN_AGAIN)?;
        let transfer = paid.context("the transfer moved no TAO")?;
        tracing::info!(
            "paid in block {}, extrinsic {}",
            position.block,
            position.extrinsic
        );
        Ok(transfer.position)
    }

    async fn commit(&self, commitment: &Commitment) -> anyhow::Result<Submitted> {
        let client = &self.chain.client;
        tracing::info!("committing {}", self.patch_hash);
        let payload = commitment.to_string();
        let position = client
            .set_commitment_recorded(&self.signer, payload.as_bytes(), &|sent: &Sent| {
                self.journal.note_committing(sent)
            })
            .await?;

        let submitted = self.journal.note_commitment(client, Some(position)).await?;
        let submitted = submitted.context("another commitment by the hotkey replaced it")?;
        tracing::info!(
            submission = submitted.id.map(tracing::field::display),
            "committed in block {}",
            submitted.block
        );
        Ok(submitted)
    }
}

/// Anything but a yes is a refusal, and so is the end of the input.
async fn ask_to_pay(fee: &Fee) -> Result<(), CommandError> {
    eprint!(
        "Pay {} TAO to {}? It is not refunded. [y/N] ",
        fee.amount, fee.recipient
    );
    let line = tokio::task::spawn_blocking(|| std::io::stdin().lines().next()).await?;
    let answer = line.transpose()?.unwrap_or_default();

    if !matches!(answer.trim().to_lowercase().as_str(), "y" | "yes") {
        let why = "nothing was paid; --yes pays without asking";
        return Err(Refusal::new("not_confirmed", why).into());
    }
    Ok(())
}

/// For a miner whose commitment has failed.
fn how_to_go_on(payment: Option<Position>) -> String {
    match payment {
        Some(Position { block, extrinsic }) => format!(
            "the payment is still good; {RUN_AGAIN}. From another state folder, add \
             --payment-block {block} --payment-tx {extrinsic}"
        ),
        None => RUN_AGAIN.to_owned(),
    }
}
