//! `scrutineer submit`: checks, uploads, pays and commits. Run again after any interruption, it goes on and pays once.

mod arguments;
mod earlier;
mod journal;
mod preflight;
mod receipt;
mod upload;

use anyhow::{Context, anyhow};
pub(in crate::cli) use arguments::Arguments;
use journal::{Journal, Submitted};
use preflight::{Preflight, spare_the_list};
use scrutineer_chain::{Commitment, Keypair, Sent, Transfer};
use scrutineer_config::{BlockNumber, Campaign, Digest, Fee, Hotkey, PatchHash, Position};
use scrutineer_evaluator::Traces;
use upload::{Upload, likely_url};

use super::api::Api;
use super::rehearsal::Rehearsal;
use crate::cli::network::Chain;
use crate::host::errors::{CommandError, Refusal};
use crate::cli::Output;
use crate::host::signals::until_interrupted;

pub(in crate::cli) async fn submit(arguments: &Arguments) -> Result<Output, CommandError> {
    let (hotkey, chain) = (
        arguments.wallet.hotkey()?,
        arguments.campaign.chain.connect(None).await?,
    );
    let publisher = arguments.publisher(&chain).await?;
    // Before the journal, which may send an earlier run's commitment again.
    spare_the_list(
        hotkey.hotkey(),
        &chain.client.standing(hotkey.hotkey()).await?,
        publisher,
    )?;

    let campaign = arguments.campaign(&chain).await?;
    let mut journal = Journal::open(
        &arguments.state_dir()?,
        &chain,
        campaign.id,
        hotkey.hotkey(),
    )?;
    if !arguments.dry_run {
        journal.lock()?;
        journal.settle(&chain.client).await?;
    }
    let traces = if arguments.dry_run {
        Traces::None
    } else {
        Traces::Cached
    };
    let mut rehearsal = Rehearsal::gate(&arguments.patch, &campaign, traces).await?;
    if rehearsal.is_refused() {
        return Ok(rehearsal.report());
    }

    let mut servers = Api::all(arguments.patch.api.as_ref(), Some(&campaign))?;
    servers.sort_by_key(|api| {
        campaign
            .intake
            .check_url(
                &likely_url(api, &campaign, hotkey.hotkey()),
                hotkey.hotkey(),
            )
            .is_err()
    });
    let submit = Submit {
        arguments,
        chain,
        campaign,
        hotkey,
        publisher,
        journal,
        servers,
        patch: rehearsal.patch.clone(),
        patch_hash: rehearsal.patch_hash(),
        fingerprint: rehearsal.fingerprint(),
    };
    if let Some(earlier) = submit.earlier().await? {
        return Ok(submit.receipt("already_submitted", earlier));
    }
    if let Some(refusal) = rehearsal.incomplete() {
        return Err(refusal.into());
    }
    match rehearsal
        .find_original()
        .await?
        .or_else(|| submit.original_in_journal())
    {
        Some(original) if original.hotkey != submit.hotkey.hotkey() => {
            rehearsal.fail_as_a_copy_of(original);
            return Ok(rehearsal.report());
        }
        Some(own) if !arguments.repeats_on_purpose() => {
            let why = format!(
                "it has the tokens of your submission {0}; --again {0} pays to measure them again",
                own.id
            );
            return Err(Refusal::new("duplicate_patch", why).into());
        }
        _ => submit.refuse_anothers_patch().await?,
    }
    let url = submit.likely_url()?;
    let fee = submit.preflight(&submit.campaign, &url).await?.fee;

    if arguments.dry_run {
        rehearsal.skip_the_rest("a dry run builds nothing; `scrutineer check` does");
        rehearsal.find_bar().await?;
        return Ok(submit.plan(rehearsal.report(), fee));
    }
    rehearsal.run().await?;
    rehearsal.find_bar().await?;
    let checked = rehearsal.report();
    if checked.is_no {
        return Ok(checked);
    }
    eprintln!("{}", checked.text);
    // A cited payment may be bound to this patch already, and is then good for nothing else.
    let is_set_on_it = arguments.even_if_behind || arguments.cited().is_some();
    let mut output = match rehearsal.too_slow() {
        Some(refusal) if !is_set_on_it => refusal.output(),
        _ => until_interrupted(submit.send(fee)).await?,
    };
    output.json["check"] = checked.json;
    Ok(output)
}

struct Submit<'a> {
    arguments: &'a Arguments,
    chain: Chain,
    campaign: Campaign,
    hotkey: Keypair,
    publisher: Option<Hotkey>,
    journal: Journal,
    servers: Vec<Api>,
    patch: Vec<u8>,
    patch_hash: PatchHash,
    fingerprint: Option<Digest>,
}

/// What the chain allows now.
struct Clearance {
    /// `None` if none is due, or it has been paid.
    fee: Option<Fee>,
    commitment: Commitment,
}

impl Submit<'_> {
    fn likely_url(&self) -> Result<String, CommandError> {
        let upload = self
            .servers
            .first()
            .map(|api| likely_url(api, &self.campaign, self.hotkey.hotkey()));
        let url = self.arguments.retrieval_url.clone().or(upload);
        url.ok_or_else(|| {
            CommandError::bad_input(anyhow!(
                "the campaign lists no server; give --api or --retrieval-url"
            ))
        })
    }

    fn seals(&self) -> bool {
        !self.campaign.validators.is_empty()
            && !self.arguments.no_seal
            && self.arguments.retrieval_url.is_none()
    }

    async fn preflight(&self, campaign: &Campaign, url: &str) -> Result<Clearance, CommandError> {
        let (client, hotkey) = (&self.chain.client, self.hotkey.hotkey());
        let preflight = Preflight {
            campaign,
            hotkey,
            standing: client.standing(hotkey).await?,
        };
        spare_the_list(hotkey, &preflight.standing, self.publisher)?;
        let paid = match self.arguments.cited() {
            Some(cited) => Some(self.transfers_at(cited, preflight.standing.head).await?),
            None => self.journal.entries().paid.map(|paid| vec![paid]),
        };
        let fee = preflight
            .check(self.patch_hash, url, paid.as_deref())
            .map_err(|mut refusal| {
                if refusal.reason.starts_with("payment_")
                    && self.arguments.cited().is_none()
                    && paid.is_some()
                {
                    refusal.detail += &format!(
                        ". To give that payment up and pay anew, remove {}",
                        self.journal.path.display()
                    );
                }
                refusal
            })?;
        if let Some(fee) = &fee {
            if let Some(most) = self.arguments.max_fee_tao.filter(|most| fee.amount > *most) {
                return Err(Refusal::new(
                    "fee_too_high",
                    format!("the fee is {} TAO, above {most}", fee.amount),
                )
                .into());
            }
            for api in &self.servers {
                // One that does not answer says nothing, and an upload to it will fail by itself.
                if api
                    .agrees_with(campaign, preflight.standing.head.next())
                    .await
                    .is_ok_and(|agrees| !agrees)
                {
                    let why = format!(
                        "the validator at {} has other terms, or another fee, for this campaign",
                        api.url
                    );
                    return Err(Refusal::new("validator_disagrees", why).into());
                }
            }
            preflight
                .check_payer(client, self.arguments.wallet.coldkey_address()?, fee)
                .await?;
        }
        let payment = paid.and_then(|paid| Some(paid.first()?.position));
        let commitment = preflight.commitment(self.patch_hash, url, payment);
        // Last, so that the answer is as fresh as can be when the money moves.
        preflight
            .check_chain(client, commitment.clone(), fee.as_ref())
            .await?;
        Ok(Clearance { fee, commitment })
    }

    async fn transfers_at(
        &self,
        cited: Position,
        head: BlockNumber,
    ) -> Result<Vec<Transfer>, CommandError> {
        let mut transfers = if cited.block <= head {
            self.chain.client.block(cited.block).await?.transfers
        } else {
            Vec::new()
        };
        transfers.retain(|transfer| transfer.position == cited);
        let why = format!(
            "extrinsic {} of block {} is not final, or moved no TAO",
            cited.extrinsic, cited.block
        );
        if transfers.is_empty() {
            Err(Refusal::new("payment_not_found", why).into())
        } else {
            Ok(transfers)
        }
    }

    async fn send(&self, fee: Option<Fee>) -> Result<Output, CommandError> {
        let (client, journal) = (&self.chain.client, &self.journal);
        let mut coldkey = None;
        if let Some(fee) = &fee {
            self.confirm(fee).await?;
            coldkey = Some(self.arguments.wallet.coldkey()?);
            if coldkey.as_ref().map(Keypair::account)
                != Some(self.arguments.wallet.coldkey_address()?)
            {
                return Err(CommandError::bad_input(anyhow!(
                    "the wallet's coldkey is not the one in its coldkeypub.txt"
                )));
            }
        }
        // The check and the question may have taken hours, so terms and chain are read again.
        let campaign = self.arguments.campaign(&self.chain).await?;
        if campaign.manifest_hash() != self.campaign.manifest_hash() {
            return Err(Refusal::new(
                "manifest_mismatch",
                "the campaign has changed since the patch was checked",
            )
            .into());
        }
        if let Some(earlier) = self.earlier().await? {
            return Ok(self.receipt("already_submitted", earlier));
        }
        self.refuse_anothers_patch().await?;
        if let Some(fingerprint) = self.fingerprint {
            journal
                .change(|entries| _ = entries.fingerprints.insert(self.patch_hash, fingerprint))?;
        }

        let upload = Upload {
            chain: &self.chain,
            campaign: &campaign,
            hotkey: &self.hotkey,
            patch: &self.patch,
        };
        let url = match &self.arguments.retrieval_url {
            Some(url) => upload.check_hosted(url).await.map(|()| url.clone())?,
            None => {
                tracing::info!(
                    "uploading the patch{}",
                    if self.seals() { ", sealed" } else { "" }
                );
                upload
                    .to(&self.servers, self.seals())
                    .await
                    .context("nothing new was paid")?
            }
        };
        let Clearance {
            fee: due,
            mut commitment,
        } = self.preflight(&campaign, &url).await?;
        if due != fee {
            return Err(Refusal::new(
                "fee_changing",
                "the fee has changed since it was confirmed; run it again",
            )
            .into());
        }

        let unfinished = "run the same command again: it goes on, and does not pay twice";
        if let Some((fee, coldkey)) = fee.zip(coldkey) {
            tracing::info!("paying {} TAO to {}", fee.amount, fee.recipient);
            let record =
                |sent: &Sent| journal.change(|entries| entries.paying = Some(sent.clone()));
            let position = client
                .transfer_recorded(&coldkey, (fee.recipient, fee.amount), &record)
                .await
                .context(unfinished)?;
            let paid = journal
                .note_payment(client, Some(position))
                .await
                .context(unfinished)?;
            commitment.payment = Some(paid.context("the transfer moved no TAO")?.position);
            tracing::info!(
                "paid in block {}, extrinsic {}",
                position.block,
                position.extrinsic
            );
        }
        let submitted =
            self.commit(&commitment)
                .await
                .with_context(|| match commitment.payment {
                    Some(Position { block, extrinsic }) => format!(
                        "the payment is still good; {unfinished}. From another state folder, add \
                 --payment-block {block} --payment-tx {extrinsic}"
                    ),
                    None => unfinished.to_owned(),
                })?;
        let mut output = self.receipt("submitted", submitted);
        (output.json["retrieval_url"], output.json["sealed"]) = (url.into(), self.seals().into());
        Ok(output)
    }

    async fn commit(&self, commitment: &Commitment) -> anyhow::Result<Submitted> {
        let client = &self.chain.client;
        tracing::info!("committing {}", self.patch_hash);
        let record = |sent: &Sent| {
            self.journal
                .change(|entries| entries.committing = Some(sent.clone()))
        };
        let position = client
            .set_commitment_recorded(&self.hotkey, commitment.to_string().as_bytes(), &record)
            .await?;

        let submitted = self.journal.note_commitment(client, Some(position)).await?;
        let submitted = submitted.context("another commitment by the hotkey replaced it")?;
        tracing::info!("committed in block {}", submitted.block);
        Ok(submitted)
    }

    async fn confirm(&self, fee: &Fee) -> Result<(), CommandError> {
        if self.arguments.yes {
            return Ok(());
        }
        eprint!(
            "Pay {} TAO to {}? It is not refunded. [y/N] ",
            fee.amount, fee.recipient
        );
        let answer = tokio::task::spawn_blocking(|| std::io::stdin().lines().next())
            .await?
            .transpose()?;
        let is_yes =
            answer.is_some_and(|answer| ["y", "yes"].contains(&&*answer.trim().to_lowercase()));
        if is_yes {
            Ok(())
        } else {
            Err(Refusal::new(
                "not_confirmed",
                "nothing was paid; --yes pays without asking",
            )
            .into())
        }
    }
}
