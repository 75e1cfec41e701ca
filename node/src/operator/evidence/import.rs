//! `scrutineer evidence import`: a new validator's ledger, made from a peer's evidence in a folder
//! of its own and moved into place whole.

use std::path::PathBuf;

use anyhow::Context;
use scrutineer_chain::Client;
use scrutineer_config::{BlockNumber, Campaign, Hotkey, NodeFile, private};
use scrutineer_ledger::{Ledger, Update};
use scrutineer_protocol::evidence::{
    Bundle, Entry, Fault, FileName, Head, Log, Reading, RoundRecord, bundle_digest,
};
use scrutineer_protocol::home::Home;
use scrutineer_protocol::lists::Admitted;
use scrutineer_protocol::round::Round;
use scrutineer_protocol::submission::{Binding, Submission};
use scrutineer_weights::Next;
use serde::Serialize;

use super::patches::fetch_patches;
use super::refusal_for;
use crate::daemon::{adopt, mirror_ends_with_ledger};
use crate::host::clock::unix_ms;
use crate::host::errors::{CommandError, Refusal};
use crate::host::signals::until_interrupted;
use crate::host::{sealing_key, wallet};
use crate::operator::campaigns::listed_campaigns;
use crate::operator::load_node_file;
use crate::remote::chain::Blocks;
use crate::remote::evidence::{Read, Source, ignored, open_source, read_head, read_next};
use crate::remote::patch_sources::PatchSources;
use crate::remote::store::Store;

const BUNDLES_BETWEEN_PROGRESS_LINES: u64 = 100;

pub(crate) struct Options {
    /// A folder or a URL.
    pub source: String,
    /// With the node's own hotkey, a lost ledger is made again and its log goes on.
    pub signer: Hotkey,
    pub config: PathBuf,
}

#[derive(Serialize)]
pub(crate) struct Imported {
    pub ok: bool,
    pub rounds: u64,
    pub submissions: u64,
    pub patches: usize,
    pub next_block: BlockNumber,
    /// The node may have signed evidence that the copy lacks.
    pub may_fork: bool,
}

pub(crate) async fn import(options: &Options) -> Result<Imported, CommandError> {
    until_interrupted(make_ledger(options)).await
}

async fn make_ledger(options: &Options) -> Result<Imported, CommandError> {
    let file = load_node_file(&options.config)?;
    let source = open_source(&options.source).map_err(CommandError::bad_input)?;
    let hotkey = wallet::open(&file.wallet).map_err(CommandError::bad_input)?;
    ensure_it_can_import(&file).map_err(CommandError::bad_input)?;

    let client = Client::connect(&file.chain).await?;
    let home = Home {
        genesis: hex::encode(client.genesis()),
        netuid: file.chain.netuid,
    };
    let listed = listed_campaigns(&file, Some(&client)).await?;

    private::create_folder(&file.data_dir)?;
    let scratch = private::scratch_in(&file.data_dir)?;
    let ledger = Ledger::open(scratch.path())?;
    let (signer, head) = read_head(&*source, Some(options.signer))
        .await
        .map_err(command_error)?;
    let import = Import {
        ledger: &ledger,
        is_own: signer == hotkey.hotkey(),
        chain_head: client.finalized_head().await?,
    };

    let mut log = ledger.load_log(signer, home.clone())?;
    import.read_log(&mut log, &*source, &head, &client).await?;
    let first_citable = import.record_campaigns(&log, &listed)?;

    // A campaign that the ledger holds is signed at the next start.
    let campaigns = Admitted::of(&[], listed, |campaign| ledger.has_taken_in(campaign))?.campaigns;
    adopt(&ledger, &home, &campaigns, import.chain_head)?;

    let patch_sources = PatchSources::of(&file, hotkey, sealing_key::adopt(&file, &ledger)?)?;
    let patches = fetch_patches(&ledger, &patch_sources, &campaigns).await?;
    // This takes the longest, so all else that can fail comes first. A node's own log is the only
    // one that it can go on with, whatever that lacks.
    if !import.is_own {
        refuse_ignored_commitments(&client, &log, &campaigns).await?;
    }

    let may_fork = import.is_own && !is_the_whole_log(&file, &ledger, signer).await;
    let next_block = import.finish(signer, first_citable, may_fork)?;
    let imported = Imported {
        ok: true,
        rounds: log.summary.rounds(),
        submissions: log.summary.submissions,
        patches,
        next_block,
        may_fork,
    };

    // Each of them keeps the ledger open.
    drop(log);
    drop(ledger);
    Ledger::move_into_place(scratch.path(), &file.data_dir)?;
    if may_fork {
        tracing::warn!(
            "the node will sign no evidence, since its hotkey may have signed more than this copy \
             holds; if this is the newest copy, run `scrutineer evidence resume` before you start \
             the node, and otherwise move the new ledger aside and use the newest"
        );
    }
    Ok(imported)
}

/// The node never takes in the blocks that the log vouches for, so a commitment that the peer left
/// out would get no answer here either. Only `campaigns`, which the node will run, are searched.
async fn refuse_ignored_commitments(
    chain: &dyn Blocks,
    log: &Log,
    campaigns: &[Campaign],
) -> Result<(), CommandError> {
    let openings = campaigns.iter().map(|campaign| campaign.opens_at_block);
    let Some(first_opening) = openings.min() else {
        return Ok(());
    };

    let mut left_out = ignored(chain, log, first_opening)
        .await
        .map_err(command_error)?;
    left_out.retain(|it| campaigns.iter().any(|campaign| campaign.id == it.campaign));
    let Some(first) = left_out.first() else {
        return Ok(());
    };

    let why = format!(
        "the peer's log leaves out {} commitment(s), first {} by {}; import another validator's",
        left_out.len(),
        first.submission,
        first.hotkey
    );
    Err(Refusal::new("ignored", why).into())
}

/// An export may be old, so only the node's mirror can show this.
async fn is_the_whole_log(file: &NodeFile, ledger: &Ledger, signer: Hotkey) -> bool {
    let Ok(Some(mirror)) = Store::for_evidence(&file.evidence) else {
        return false;
    };
    let answer = mirror_ends_with_ledger(&mirror, ledger, signer).await;
    answer.unwrap_or(false)
}

fn ensure_it_can_import(file: &NodeFile) -> anyhow::Result<()> {
    anyhow::ensure!(
        file.follow.is_none(),
        "a follower needs no import: it reads the seats' reports from the chain"
    );
    let place = file.data_dir.join("ledger");
    anyhow::ensure!(
        !place.exists(),
        "{} exists, and an import starts a new ledger",
        place.display()
    );
    Ok(())
}

fn command_error(fault: Fault) -> CommandError {
    match refusal_for(fault) {
        Ok(refusal) => refusal.into(),
        Err(fault) => fault.into(),
    }
}

struct Import<'a> {
    ledger: &'a Ledger,
    /// Whether the evidence is this node's own.
    is_own: bool,
    chain_head: BlockNumber,
}

impl Import<'_> {
    /// Checks each bundle against the chain, and stores what it holds.
    async fn read_log(
        &self,
        log: &mut Log,
        source: &dyn Source,
        head: &Head,
        chain: &dyn Blocks,
    ) -> Result<(), CommandError> {
        loop {
            let has_reached_the_head = log.take_head(head).map_err(command_error)?;
            // A mirror gets a bundle before the head that names it. If one of the node's own were
            // left out, the node would sign another with its number.
            let has_more =
                !has_reached_the_head || (self.is_own && has_next_bundle(source, log).await);
            if !has_more {
                return Ok(());
            }

            let read = read_next(log, source, Some(chain), Reading::Whole)
                .await
                .map_err(command_error)?;
            self.store_bundle(log, &read)?;

            let bundle = read.bundle.number;
            if bundle.is_multiple_of(BUNDLES_BETWEEN_PROGRESS_LINES) {
                tracing::info!("bundle {bundle} of {}", head.bundles);
            }
        }
    }

    fn store_bundle(&self, log: &mut Log, read: &Read) -> anyhow::Result<()> {
        let Read { bundle, file, .. } = read;
        let mut update = self.ledger.update(bundle.unix_ms).quiet();

        for entry in &bundle.entries {
            if let Entry::Binding(intake) = entry {
                update.bind_only(intake);
            }
        }

        // Backwards, so that of two equal fingerprints the earlier one is written last.
        let changed = Vec::from_iter(log.unsaved_submissions().cloned());
        for submission in changed.into_iter().rev() {
            if let Some(known) = log.summary.campaigns.get(&submission.campaign) {
                update.fee(&known.terms, &submission);
            }
            self.store_submission(&mut update, submission)?;
        }

        if let [Entry::Round(record)] = &bundle.entries[..] {
            let known = log.summary.campaigns.get(&record.campaign);
            let known = known.context("a round has no campaign")?;
            let round = store_round(&mut update, &known.terms, record);
            // A credit's history gains a point in each round that changes its winner.
            let before = self.ledger.standing(record.campaign)?;
            update.standing(&round, &before, &known.standing)?;
        }

        self.store_alignments(&mut update, log, bundle)?;
        if self.is_own {
            update.evidence_file(log.summary.signer, FileName::Bundle(bundle.number), file);
        }
        update.save_log(log);
        Ok(update.commit_without_waiting()?)
    }

    fn store_alignments(
        &self,
        update: &mut Update,
        log: &Log,
        bundle: &Bundle,
    ) -> anyhow::Result<()> {
        for entry in &bundle.entries {
            if let Entry::Alignment(alignment) = entry {
                let before = self.ledger.standing(alignment.campaign)?;
                let now = &log.summary.campaign(alignment.campaign)?.standing;
                update.alignment(alignment, &before, now);
            }
        }
        Ok(())
    }

    fn store_submission(
        &self,
        update: &mut Update,
        mut submission: Submission,
    ) -> anyhow::Result<()> {
        let id = submission.id;
        let campaign = submission.campaign;

        // A patch that the peer was still waiting for gets its whole deadline here.
        submission.first_fetch = if submission.was_fetched() {
            Some(id.block)
        } else {
            Some(self.chain_head)
        };

        match submission.patch_hash() {
            Some(patch_hash) if !submission.was_refused() => {
                let binding = Binding {
                    campaign,
                    hotkey: submission.hotkey,
                    patch_hash,
                };
                update.accept_and_bind(&mut submission, binding)?;
            }
            _ => update.advance(&mut submission, [])?,
        }

        if let Some(fingerprint) = submission.fingerprint {
            let owner = self.ledger.fingerprint_owner(campaign, fingerprint)?;
            let earliest = owner.unwrap_or(id).min(id);
            update.fingerprint_owner(campaign, fingerprint, earliest);
        }
        Ok(())
    }

    /// Records the log's campaigns, and how far each has been read. Returns the first block whose
    /// payments a commitment to one of `listed` can still cite.
    fn record_campaigns(
        &self,
        log: &Log,
        listed: &[Campaign],
    ) -> Result<BlockNumber, CommandError> {
        let mut update = self.ledger.update(unix_ms());
        let mut first_citable = self.chain_head;
        for (id, known) in &log.summary.campaigns {
            let head = log.summary.head.as_ref();
            let complete_until = head.and_then(|head| head.complete_until.get(id).copied());
            let seen_until = complete_until.unwrap_or_default();

            if let Some(campaign) = listed.iter().find(|campaign| campaign.id == *id) {
                self.ensure_it_can_go_on(log, campaign, seen_until)?;
                let oldest_age = campaign.intake.max_payment_age_blocks;
                let oldest_payment = BlockNumber(seen_until.0.saturating_sub(oldest_age));
                first_citable = first_citable.min(oldest_payment.max(campaign.opens_at_block));
            }
            update.campaign(&known.terms);
            update.seen_until(*id, seen_until);
            if !self.is_own {
                update.imported(*id);
            }
        }
        update.commit()?;
        Ok(first_citable)
    }

    fn ensure_it_can_go_on(
        &self,
        log: &Log,
        campaign: &Campaign,
        seen_until: BlockNumber,
    ) -> Result<(), Refusal> {
        let has_same_terms = log
            .summary
            .complete_until(campaign, campaign.manifest_hash())
            .is_some();
        if has_same_terms && seen_until <= self.chain_head.next() {
            return Ok(());
        }
        let why = format!(
            "the peer does not run campaign {} on this node's terms, or is ahead of its endpoint",
            campaign.id
        );
        Err(Refusal::new("other_terms", why))
    }

    /// Returns the block from which the node goes on.
    fn finish(
        &self,
        signer: Hotkey,
        first_citable: BlockNumber,
        may_fork: bool,
    ) -> anyhow::Result<BlockNumber> {
        let cursor = self.ledger.cursor()?.unwrap_or(first_citable);
        let next_block = cursor.min(first_citable);

        let mut update = self.ledger.update(unix_ms());
        update.cursor(next_block);
        update.evidence_paused(may_fork);
        if !self.is_own {
            update.forget_log(signer);
        }
        update.commit()?;
        Ok(next_block)
    }
}

async fn has_next_bundle(source: &dyn Source, log: &Log) -> bool {
    let number = log.summary.bundles + 1;
    let name = FileName::Bundle(number);
    match source.read(&name.to_string(), name.size_limit()).await {
        Ok(Some(file)) => bundle_digest(&file, log.summary.signer, number).is_some(),
        Ok(None) | Err(_) => false,
    }
}

fn store_round(update: &mut Update, campaign: &Campaign, record: &RoundRecord) -> Round {
    // A report is filed under the round's newest step, so the steps are added again one by one.
    let mut round = record.round();
    let steps = std::mem::take(&mut round.steps);
    for (step, report) in steps.into_iter().zip(record.trial.reports()) {
        round.steps.push(step);
        // Evidence does not say how long a start took.
        let took_ms = 0;
        update.report(campaign, &round, &report, took_ms);
    }
    update.round(&round);

    // Its verdict does not follow from what is left of it, so this node must carry it over too.
    let is_finished = round.judgement.next == Next::Done;
    if record.carried_over && is_finished && !round.entrants.purpose.is_screen() {
        update.shed_reports(&round);
    }
    round
}

/// The part of an import that needs no node file, endpoint or patch.
#[cfg(test)]
pub(crate) async fn store_peers_log(
    ledger: &Ledger,
    home: Home,
    source: &dyn Source,
    chain: &dyn Blocks,
    chain_head: BlockNumber,
    campaigns: &[Campaign],
) -> Result<(), CommandError> {
    let (signer, head) = read_head(source, None).await.map_err(command_error)?;
    let import = Import {
        ledger,
        is_own: false,
        chain_head,
    };
    let mut log = ledger.load_log(signer, home)?;
    import.read_log(&mut log, source, &head, chain).await?;
    refuse_ignored_commitments(chain, &log, campaigns).await
}

/// An import of a peer's log, with stand-ins for the chain and the patches' hosts. Returns how many
/// patches it has fetched.
#[cfg(test)]
pub(crate) async fn import_with_stand_ins(
    ledger: &Ledger,
    home: Home,
    source: &dyn Source,
    outside: &(impl Blocks + crate::daemon::Fetch),
    chain_head: BlockNumber,
    campaigns: &[Campaign],
) -> Result<usize, CommandError> {
    let (signer, head) = read_head(source, None).await.map_err(command_error)?;
    let import = Import {
        ledger,
        is_own: false,
        chain_head,
    };
    let mut log = ledger.load_log(signer, home.clone())?;
    import.read_log(&mut log, source, &head, outside).await?;
    let first_citable = import.record_campaigns(&log, campaigns)?;
    adopt(ledger, &home, campaigns, chain_head)?;

    let patches = fetch_patches(ledger, outside, campaigns).await?;
    import.finish(signer, first_citable, false)?;
    Ok(patches)
}
