//! Reads what a ledger knows of a campaign's winners.

use scrutineer_config::{
    BlockNumber, Campaign, CampaignId, Digest, Hotkey, PatchHash, SubmissionId,
};
use scrutineer_ledger::{LedgerError, Reader};
use scrutineer_protocol::api::speedup::{Generation, WinnerStep};
use scrutineer_protocol::panel::{Finding, Panel};
use scrutineer_protocol::round::Round;
use scrutineer_protocol::standing::Standing;
use scrutineer_protocol::submission::Submission;
use serde::Serialize;

use crate::host::errors::CommandError;
use crate::owner::stored_tree::missing_patch;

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
    /// The patch that a successor inherits from `generation`, where no winner is known to have sent it.
    pub(super) fn inherited(generation: &Generation, patch_hash: PatchHash) -> Self {
        Self {
            campaign_id: generation.campaign_id,
            patch_hash,
            licence: None,
            submission: None,
            hotkey: None,
            credit: None,
            speedup: None,
            evidence: None,
            unix_s: 0,
        }
    }

    /// What `--accept` calls it.
    pub fn name(&self) -> String {
        match self.submission {
            Some(id) => id.to_string(),
            None => self.patch_hash.to_string(),
        }
    }
}

/// Reads the wins of one campaign.
pub(super) struct Wins<'a> {
    ledger: &'a Reader,
    campaign: &'a Campaign,
    standing: Standing,
    panel: Panel,
}

impl<'a> Wins<'a> {
    pub fn of(ledger: &'a Reader, campaign: &'a Campaign) -> Result<Self, LedgerError> {
        let standing = ledger.shown_standing(campaign)?;
        Ok(Self {
            ledger,
            campaign,
            standing: standing.under_present_keys(&ledger.swaps()?),
            panel: ledger.stored_panel(campaign.id)?,
        })
    }

    /// Of a winner that the speed-up counts.
    pub fn counted(&self, step: &WinnerStep) -> Result<Win, CommandError> {
        let mut win = self.read(step.submission_id)?;
        win.speedup = Some(Multiple {
            value: step.value,
            low: step.low,
            high: step.high,
        });
        Ok(win)
    }

    /// It has no speed-up.
    pub fn read(&self, id: SubmissionId) -> Result<Win, CommandError> {
        // A node that joined late knows a winner only from the panel.
        let submission = self.ledger.find_submission(id)?;
        let committed = submission.as_ref().and_then(Submission::patch_hash);
        let reported = self.panel.winner(id).map(|winner| winner.entry.patch_hash);
        let Some(patch_hash) = committed.or(reported) else {
            return Err(missing_patch(&id.to_string()).into());
        };

        let mut credits = self.standing.credits.iter();
        let credited = credits.find(|(_, credit)| credit.submission == id);
        let evidence = evidence(self.ledger, self.campaign, id, submission.as_ref())?;
        Ok(Win {
            campaign_id: Some(self.campaign.id),
            patch_hash,
            licence: self.campaign.intake.licence.clone(),
            submission: Some(id),
            hotkey: credited.map(|(hotkey, _)| *hotkey),
            credit: credited.map(|(_, credit)| credit.value()),
            speedup: None,
            evidence: Some(evidence),
            unix_s: submission.map_or(0, |it| it.committed_at_ms() / 1000),
        })
    }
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
