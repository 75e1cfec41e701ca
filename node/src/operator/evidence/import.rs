//! `scrutineer evidence import`: a new validator's ledger, made from a peer's evidence in a folder of its own and
//! moved into place whole.

use std::path::PathBuf;

use anyhow::{Context, anyhow};
use scrutineer_chain::Client;
use scrutineer_config::{BlockNumber, Campaign, Hotkey, NodeFile, private};
use scrutineer_ledger::{Ledger, Update};
use scrutineer_protocol::evidence::{Entry, Fault, FileName, Log, RoundRecord, bundle_digest};
use scrutineer_protocol::home::Home;
use scrutineer_protocol::lists::Admitted;
use scrutineer_protocol::standing::Standing;
use scrutineer_protocol::submission::{Binding, Submission};
use serde_json::json;

use super::refusal;
use crate::host::errors::Refusal;
use crate::host::errors::CommandError;
use crate::cli::{Output, doctor};
use crate::daemon::adopt;
use crate::host::clock::unix_ms;
use crate::host::wallet;
use crate::remote::evidence::{Read, Source, open_source, read_head};
use crate::remote::patch_sources::PatchSources;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A folder or URL that holds the peer's head.json
    #[arg(value_name = "DIR")]
    source: String,
    /// The peer. With this node's own hotkey, a lost ledger is made again and its log goes on
    #[arg(long, value_name = "HOTKEY")]
    signer: Hotkey,
    /// The node file; its data folder must hold no ledger yet
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
}

pub(super) async fn import(arguments: &Arguments) -> Result<Output, CommandError> {
    let file = NodeFile::load(&arguments.config).map_err(CommandError::bad_input)?;
    let source = open_source(&arguments.source).map_err(CommandError::bad_input)?;
    let (hotkey, place) = (
        wallet::open(&file.wallet).map_err(CommandError::bad_input)?,
        file.data_dir.join("ledger"),
    );
    if file.follow.is_some() {
        return Err(CommandError::bad_input(anyhow!(
            "a follower needs no import: it reads its evaluators' past as it runs"
        )));
    } else if place.exists() {
        return Err(CommandError::bad_input(anyhow!(
            "{} exists, and an import starts a new ledger",
            place.display()
        )));
    }
    let client = Client::connect(&file.chain).await?;
    let home = Home {
        genesis: hex::encode(client.genesis()),
        netuid: file.chain.netuid,
    };
    let campaigns = doctor::campaigns(&file, Some(&client)).await?;
    private::create_folder(&file.data_dir)?;
    let scratch = private::scratch_in(&file.data_dir)?;
    let ledger = std::sync::Arc::new(Ledger::open(scratch.path())?);

    let verdict = |fault: Fault| refusal(fault).map_or_else(CommandError::from, CommandError::from);
    let (signer, head) = read_head(&*source, Some(arguments.signer))
        .await
        .map_err(verdict)?;
    let import = Import {
        ledger: &ledger,
        is_own: signer == hotkey.hotkey(),
        head: client.finalized_head().await?,
    };
    let mut log = ledger.load_log(signer, home.clone())?;
    while !log.has_reached(&head).map_err(verdict)?
        || (import.is_own && has_next_bundle(&*source, &log).await)
    {
        let read = crate::remote::evidence::read_next(&mut log, &*source, Some(&client))
            .await
            .map_err(verdict)?;
        import.store(&mut log, &read)?;
        if read.bundle.number % 100 == 0 {
            tracing::info!("bundle {} of {}", read.bundle.number, head.bundles);
        }
    }
    let next_block = import.schedule(&log, &campaigns)?;
    // A campaign that the ledger holds is signed at the next start.
    let campaigns =
        Admitted::of(&[], campaigns, |campaign| ledger.has_taken_in(campaign))?.campaigns;
    adopt(&ledger, &home, &campaigns, import.head)?;
    let patches = import
        .fetch_patches(&PatchSources::of(&file, hotkey)?, &campaigns)
        .await?;
    let mut update = ledger.update(unix_ms());
    update.cursor(ledger.cursor()?.unwrap_or(next_block).min(next_block));
    if !import.is_own {
        update.forget_log(signer);
    }
    update.commit()?;

    let (rounds, submissions) = (log.summary.rounds(), log.summary.submissions);
    let next_block = ledger.cursor()?.unwrap_or_default();
    drop((log, ledger));
    Ledger::move_into_place(scratch.path(), &file.data_dir)?;
    Ok(Output::new(
        json!({"ok": true, "rounds": rounds, "submissions": submissions, "patches": patches, "next_block": next_block}),
        format!(
            "Imported {rounds} round(s), {submissions} submission(s) and {patches} patch(es) from {signer}.\n\
             `scrutineer run` goes on from block {next_block}."
        ),
    ))
}

/// A mirror gets a bundle before the head that names it. One that was left out would be signed again.
async fn has_next_bundle(source: &dyn Source, log: &Log) -> bool {
    let number = log.summary.bundles + 1;
    let name = FileName::Bundle(number);
    let file = source
        .read(&name.to_string(), name.size_limit())
        .await
        .ok()
        .flatten();
    file.is_some_and(|file| bundle_digest(&file, log.summary.signer, number).is_some())
}

struct Import<'a> {
    ledger: &'a Ledger,
    is_own: bool,
    head: BlockNumber,
}

impl Import<'_> {
    fn store(&self, log: &mut Log, Read { bundle, file, .. }: &Read) -> anyhow::Result<()> {
        let mut update = self.ledger.update(bundle.unix_ms).quiet();
        // Backwards, so that of two equal fingerprints the earlier one is written last.
        for mut submission in log
            .unsaved_submissions()
            .cloned()
            .collect::<Vec<_>>()
            .into_iter()
            .rev()
        {
            let Submission {
                id,
                campaign,
                hotkey,
                fingerprint,
                ..
            } = submission;
            // A patch that the peer was still waiting for gets its whole deadline here.
            submission.first_fetch = Some(if submission.was_fetched() {
                id.block
            } else {
                self.head
            });
            match submission
                .patch_hash()
                .filter(|_| !submission.was_refused())
            {
                Some(patch_hash) => update.accept_and_bind(
                    &mut submission,
                    Binding {
                        campaign,
                        hotkey,
                        patch_hash,
                    },
                )?,
                None => update.advance(&mut submission, [])?,
            }
            if let Some(fingerprint) = fingerprint {
                let owner = self.ledger.fingerprint_owner(campaign, fingerprint)?;
                update.fingerprint_owner(campaign, fingerprint, owner.unwrap_or(id).min(id));
            }
        }
        if let [Entry::Round(record)] = &bundle.entries[..] {
            let known = log
                .summary
                .campaigns
                .get(&record.campaign)
                .context("a round has no campaign")?;
            store_round(&mut update, &known.terms, record);
            update.standing(record.campaign, &Standing::default(), &known.standing);
        }
        if self.is_own {
            update.evidence_file(log.summary.signer, FileName::Bundle(bundle.number), file);
        }
        update.save_log(&mut log);
        Ok(update.commit_without_waiting()?)
    }

    /// Records how far each campaign has been read, and returns the block from which payments can still be cited.
    fn schedule(&self, log: &Log, own: &[Campaign]) -> Result<BlockNumber, CommandError> {
        let (mut update, mut next_block) = (self.ledger.update(unix_ms()), self.head);
        let complete = log.summary.head.as_ref().map(|head| &head.complete_until);
        for (id, known) in &log.summary.campaigns {
            let until = complete
                .and_then(|complete| complete.get(id))
                .copied()
                .unwrap_or_default();
            if let Some(campaign) = own.iter().find(|campaign| campaign.id == *id) {
                if log
                    .summary
                    .complete_until(campaign, campaign.manifest_hash())
                    .is_none()
                    || until > self.head.next()
                {
                    let why = format!(
                        "the peer does not run campaign {id} on this node's terms, or is ahead of its endpoint"
                    );
                    return Err(Refusal::new("other_terms", why).into());
                }
                let oldest_payment = BlockNumber(
                    until
                        .0
                        .saturating_sub(campaign.intake.max_payment_age_blocks),
                );
                next_block = next_block.min(oldest_payment.max(campaign.opens_at_block));
            }
            update.campaign(&known.terms);
            update.seen_until(*id, until);
        }
        update.commit()?;
        Ok(next_block)
    }

    /// Those of the leaders, and of the submissions that have yet to run.
    async fn fetch_patches(
        &self,
        patch_sources: &PatchSources,
        campaigns: &[Campaign],
    ) -> anyhow::Result<usize> {
        let mut count = 0;
        for campaign in campaigns {
            let mut needed = self.ledger.open_submissions()?;
            needed.retain(|open| open.campaign == campaign.id && open.was_fetched());
            needed.extend(
                self.ledger
                    .leader(campaign.id)?
                    .map(|it| self.ledger.submission(it.submission))
                    .transpose()?,
            );
            for Submission {
                id,
                hotkey,
                commitment,
                ..
            } in needed
            {
                let commitment = commitment.context("an accepted submission has no commitment")?;
                let patch = match patch_sources
                    .ask_peers(campaign, hotkey, commitment.patch_hash)
                    .await
                {
                    Ok(patch) => patch,
                    Err(refusal) => {
                        let fetched = patch_sources.fetch(
                            campaign,
                            hotkey,
                            &commitment.retrieval_url,
                            commitment.patch_hash,
                        );
                        fetched.await.with_context(|| {
                            format!("submission {id}: {}; and at its URL", refusal.detail)
                        })?
                    }
                };
                let mut update = self.ledger.update(unix_ms());
                update.patch(&patch);
                update.commit_without_waiting()?;
                count += 1;
            }
        }
        Ok(count)
    }
}

fn store_round(update: &mut Update, campaign: &Campaign, record: &RoundRecord) {
    let mut round = record.round();
    for (step, report) in std::mem::take(&mut round.steps)
        .into_iter()
        .zip(record.trial.reports())
    {
        round.steps.push(step);
        update.report(campaign, &round, &report);
    }
    update.round(&round);
}
