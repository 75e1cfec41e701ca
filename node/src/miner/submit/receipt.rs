//! The ways in which `scrutineer submit` ends, apart from an error or a plain refusal.

use scrutineer_config::{
    Account, BlockNumber, CampaignId, Fee, Hotkey, PatchHash, Rao, SubmissionId,
};
use serde::Serialize;

use super::attempt::Attempt;
use super::journal::Submitted;
use crate::host::errors::Refusal;
use crate::miner::rehearsal::Findings;

#[derive(Serialize)]
#[serde(untagged)]
pub(crate) enum Ending {
    /// A step of the rehearsal has refused the patch.
    Failed(Box<Findings>),
    TooSlow(Box<TooSlow>),
    /// It was a dry run.
    Planned(Box<Plan>),
    /// The patch is committed, by this run or by an earlier one.
    OnChain(Box<Receipt>),
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Status {
    DryRun,
    Submitted,
    AlreadySubmitted,
}

/// The refusal of a patch that cannot take the lead, with the timing that shows it.
#[derive(Serialize)]
pub(crate) struct TooSlow {
    ok: bool,
    reason: &'static str,
    detail: String,
    check: Findings,
}

impl TooSlow {
    pub(super) fn new(refusal: Refusal, check: Findings) -> Self {
        Self {
            ok: false,
            reason: refusal.reason,
            detail: refusal.detail,
            check,
        }
    }

    pub fn refusal(&self) -> Refusal {
        Refusal {
            reason: self.reason,
            detail: self.detail.clone(),
        }
    }
}

/// What a run would do.
#[derive(Serialize)]
pub(crate) struct Plan {
    pub ok: bool,
    pub status: Status,
    pub campaign_id: CampaignId,
    pub patch_hash: PatchHash,
    /// `None`, as is the recipient, if nothing is due.
    pub fee_tao: Option<Rao>,
    pub recipient: Option<Account>,
    pub sealed: bool,
    /// The campaign's, under which the patch would be offered.
    pub licence: Option<String>,
    /// It is true where gains stack.
    pub published_if_it_wins: bool,
    pub check: Findings,
    /// An earlier run has sent a transaction whose fate is not known.
    #[serde(skip)]
    pub is_in_doubt: bool,
}

#[derive(Serialize)]
pub(crate) struct Receipt {
    pub ok: bool,
    pub status: Status,
    /// `None` for an earlier submission whose block the endpoint no longer has.
    pub submission_id: Option<SubmissionId>,
    pub campaign_id: CampaignId,
    pub hotkey: Hotkey,
    pub patch_hash: PatchHash,
    pub commit_block: BlockNumber,
    pub payment_block: Option<BlockNumber>,
    pub payment_tx: Option<u32>,
    /// This and `sealed` are known only of what this run has committed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retrieval_url: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sealed: Option<bool>,
    /// `None` if an earlier submission was found before the patch was rehearsed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub check: Option<Findings>,
    /// The URL of a server on which to watch the submission.
    #[serde(skip)]
    pub server: Option<String>,
}

impl Attempt<'_> {
    pub(super) fn plan(&self, check: Findings, fee: Option<&Fee>) -> Plan {
        let entries = self.journal.entries();
        Plan {
            ok: true,
            status: Status::DryRun,
            campaign_id: self.campaign.id,
            patch_hash: self.patch_hash,
            fee_tao: fee.map(|fee| fee.amount),
            recipient: fee.map(|fee| fee.recipient),
            sealed: self.seals(),
            licence: self.campaign.intake.licence.clone(),
            published_if_it_wins: self.campaign.emission.stacks,
            check,
            is_in_doubt: entries.paying.is_some() || entries.committing.is_some(),
        }
    }

    pub(super) fn receipt(&self, status: Status, submitted: Submitted) -> Receipt {
        Receipt {
            ok: true,
            status,
            submission_id: submitted.id,
            campaign_id: self.campaign.id,
            hotkey: self.hotkey(),
            patch_hash: self.patch_hash,
            commit_block: submitted.block,
            payment_block: submitted.payment.map(|payment| payment.block),
            payment_tx: submitted.payment.map(|payment| payment.extrinsic),
            retrieval_url: None,
            sealed: None,
            check: None,
            server: self.servers.first().map(|api| api.url.clone()),
        }
    }
}
