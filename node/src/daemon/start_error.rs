//! Why a node does not start.

use scrutineer_chain::ChainError;
use scrutineer_config::{BlockNumber, CampaignId, FileError};
use scrutineer_ledger::LedgerError;
use scrutineer_protocol::adoption::Conflict;
use scrutineer_protocol::home::Home;
use scrutineer_protocol::lists::ListError;

use crate::host::wallet;

#[derive(Debug, thiserror::Error)]
pub(crate) enum StartError {
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Wallet(#[from] wallet::OpenError),
    #[error(
        "the ledger is of subnet {} on the chain with genesis {}; give this one its own `data_dir`",
        .0.netuid,
        .0.genesis
    )]
    OtherHome(Home),
    #[error(
        "the terms of campaign {0} have changed since it opened; new terms need a new campaign id"
    )]
    TermsChanged(CampaignId),
    #[error(
        "campaign {0} changes its opening, closing, pay, fees or bans before block {1}, which has \
         passed"
    )]
    PastChanged(CampaignId, BlockNumber),
    #[error(
        "campaign {0} needs payments from before block {1}, which `retention.keep_records_days` \
         has removed; run `scrutineer evidence import` into a new `data_dir`"
    )]
    PaymentsForgotten(CampaignId, BlockNumber),
    #[error("cannot make the data folder: {0}")]
    DataDir(std::io::Error),
    #[error("{0:#}")]
    Setting(anyhow::Error),
    #[error("{0:#}")]
    SealingKey(anyhow::Error),
    #[error("the stored list of campaigns: {0}")]
    List(#[from] ListError),
    #[error(transparent)]
    Ledger(#[from] LedgerError),
    #[error(transparent)]
    Chain(#[from] ChainError),
}

impl StartError {
    pub(super) fn of_conflict(campaign: CampaignId, conflict: Conflict) -> Self {
        match conflict {
            Conflict::TermsChanged => Self::TermsChanged(campaign),
            Conflict::PastChanged { before } => Self::PastChanged(campaign, before),
            Conflict::PaymentsForgotten { before } => Self::PaymentsForgotten(campaign, before),
        }
    }

    pub fn is_bad_input(&self) -> bool {
        !matches!(
            self,
            Self::DataDir(_) | Self::SealingKey(_) | Self::Ledger(_) | Self::Chain(_)
        )
    }
}
