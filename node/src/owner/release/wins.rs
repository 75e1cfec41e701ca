//! Reads the winners of a campaign and of its ancestors from a ledger, with their patches.

use anyhow::Context;
use scrutineer_config::{
    BlockNumber, Campaign, CampaignId, Digest, Hotkey, ModelSettings, PatchHash, SubmissionId,
};
use scrutineer_evaluator::fetch_file;
use scrutineer_ledger::{LedgerError, Reader};
use scrutineer_protocol::api::speedup::{Generation, Speedup, WinnerStep};
use scrutineer_protocol::panel::Finding;
use scrutineer_protocol::round::Round;
use scrutineer_protocol::submission::Submission;
use serde::Serialize;

use crate::host::errors::{CommandError, Refusal};

/// A patch that has led. Only its hash is sure to be known: a baseline may inherit a patch that no
/// miner sent, or that won in a campaign which this node never ran.
#[derive(Clone, Serialize)]
pub(crate) struct Win {
    pub campaign_id: Option<CampaignId>,
    pub patch_hash: PatchHash,
    pub licence: Option<String>,
    pub submission: Option<SubmissionId>,
    /// The key that its miner has now.
    pub hotkey: Option<Hotkey>,
    /// The gain that it is paid for.
    pub credit: Option<f64>,
    /// Of the engine with this patch, over the stock engine.
    pub speedup: Option<Multiple>,
    pub evidence: Option<Evidence>,
    /// When the node read its commitment.
    #[serde(skip)]
    pub unix_s: u64,
}

/// How many times as fast, with a 95% interval.
#[derive(Clone, Copy, Serialize)]
pub(crate) struct Multiple {
    pub value: f64,
    pub low: f64,
    pub high: f64,
}

/// Where a win can be checked.
#[derive(Clone, Serialize)]
pub(crate) struct Evidence {
    pub manifest_hash: Digest,
    /// The hotkey of this node, whose signed evidence has the `rounds`.
    pub signer: Option<Hotkey>,
    /// Those in which this node raced it.
    pub rounds: Vec<String>,
    /// Where the chain has the panel's verdict.
    pub verdict_block: Option<BlockNumber>,
    /// Those that found it faster.
    pub seats: Vec<Hotkey>,
}

pub(super) struct StoredWin {
    pub win: Win,
    /// `None` if the node does not have it.
    pub patch: Option<Vec<u8>>,
}

impl Win {
    /// What `--accept` calls it.
    pub fn name(&self) -> String {
        match self.submission {
            Some(id) => id.to_string(),
            None => self.patch_hash.to_string(),
        }
    }
}

/// The wins of each generation, oldest first. Each ends with the patch that is inherited, or leads.
/// They are those that `speedup` counts.
pub(super) fn read(
    ledger: &Reader,
    known: &[Campaign],
    speedup: &Speedup,
) -> Result<Vec<Vec<StoredWin>>, CommandError> {
    let mut generations = Vec::new();
    for generation in &speedup.generations {
        let campaign = known
            .iter()
            .find(|it| Some(it.id) == generation.campaign_id);
        let mut wins = match campaign {
            Some(campaign) => wins_in(ledger, campaign, &generation.winners)?,
            None => Vec::new(),
        };

        let last_hash = wins.last().map(|last| last.win.patch_hash);
        if let Some(hash) = generation.inherited_patch_hash
            && last_hash != Some(hash)
        {
            wins.push(unknown_win(ledger, generation, hash)?);
        }
        generations.push(wins);
    }

    if generations.iter().all(Vec::is_empty) {
        let why = "nobody leads this campaign, and it inherits no patch";
        return Err(Refusal::new("no_leader", why).into());
    }
    Ok(generations)
}

fn wins_in(
    ledger: &Reader,
    campaign: &Campaign,
    steps: &[WinnerStep],
) -> Result<Vec<StoredWin>, CommandError> {
    let standing = ledger.shown_standing(campaign)?;
    let panel = ledger.stored_panel(campaign.id)?;

    let mut wins = Vec::new();
    for step in steps {
        let id = step.submission_id;
        // A node that joined late knows a winner only from the panel.
        let submission = ledger.find_submission(id)?;
        let committed = submission.as_ref().and_then(Submission::patch_hash);
        let reported = panel.winner(id).map(|winner| winner.entry.patch_hash);
        let Some(patch_hash) = committed.or(reported) else {
            return Err(missing_patch(&id.to_string()).into());
        };

        let mut credits = standing.credits.iter().map(|(_, credit)| credit);
        let credit = credits.find(|credit| credit.submission == id);
        let win = Win {
            campaign_id: Some(campaign.id),
            patch_hash,
            licence: campaign.intake.licence.clone(),
            submission: Some(id),
            hotkey: Some(step.hotkey),
            credit: credit.map(|credit| credit.value()),
            speedup: Some(Multiple {
                value: step.value,
                low: step.low,
                high: step.high,
            }),
            evidence: Some(evidence(ledger, campaign, id, submission.as_ref())?),
            unix_s: submission.map_or(0, |it| it.committed_at_ms() / 1000),
        };
        let patch = ledger.sound_patch(patch_hash)?;
        wins.push(StoredWin { win, patch });
    }
    Ok(wins)
}

fn unknown_win(
    ledger: &Reader,
    generation: &Generation,
    patch_hash: PatchHash,
) -> Result<StoredWin, LedgerError> {
    let win = Win {
        campaign_id: generation.campaign_id,
        patch_hash,
        licence: None,
        submission: None,
        hotkey: None,
        credit: None,
        speedup: None,
        evidence: None,
        unix_s: 0,
    };
    let patch = ledger.sound_patch(patch_hash)?;
    Ok(StoredWin { win, patch })
}

fn evidence(
    ledger: &Reader,
    campaign: &Campaign,
    id: SubmissionId,
    submission: Option<&Submission>,
) -> Result<Evidence, LedgerError> {
    let rounds = match submission {
        Some(submission) => ledger.rounds_of(submission)?,
        None => Vec::new(),
    };

    let verdict = ledger.verdict(campaign.id, id)?;
    let mut seats = Vec::new();
    for seat in verdict.iter().flat_map(|verdict| &verdict.seats) {
        if matches!(seat.finding, Some(Finding::Faster { .. })) {
            seats.push(seat.seat);
        }
    }

    Ok(Evidence {
        manifest_hash: campaign.manifest_hash(),
        signer: ledger.evidence_signer()?,
        rounds: rounds.iter().map(Round::id).collect(),
        verdict_block: verdict.map(|verdict| verdict.block),
        seats,
    })
}

/// An inherited patch that the ledger lacks lies with the manifest.
pub(super) async fn fetch_inherited(
    generations: &mut [Vec<StoredWin>],
    campaign: &Campaign,
    models: &ModelSettings,
) -> anyhow::Result<()> {
    let Some(inherits) = &campaign.engine.inherits else {
        return Ok(());
    };
    for (wins, inherited) in generations.iter_mut().zip(&inherits.patches) {
        let Some(last) = wins.last_mut().filter(|last| last.patch.is_none()) else {
            continue;
        };
        let patch = fetch_file(campaign, models, &inherited.file, inherited.hash)
            .await
            .context(
                "the ledger lacks an inherited patch; run this in a folder that has its file",
            )?;
        last.patch = Some(patch);
    }
    Ok(())
}

pub(super) fn missing_patch(name: &str) -> Refusal {
    let why = format!("this node does not have the patch of {name}; run it on a seat that has");
    Refusal::new("patch_missing", why)
}
