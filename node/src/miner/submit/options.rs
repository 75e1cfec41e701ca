//! What a miner chooses about `scrutineer submit`.

use std::path::PathBuf;

use anyhow::{Context, anyhow};
use scrutineer_config::{Campaign, Hotkey, Position, Rao, SubmissionId};
use scrutineer_evaluator::Traces;

use crate::host::errors::{CommandError, Refusal};
use crate::host::wallet_choice::WalletChoice;
use crate::miner::rehearsal;
use crate::miner::terms::CampaignChoice;
use crate::remote::chain::Connection;

pub(crate) struct Options {
    pub rehearsal: rehearsal::Options,
    /// Run the gates and the checks against the chain, and change nothing.
    pub dry_run: bool,
    pub pays_without_asking: bool,
    pub max_fee: Option<Rao>,
    pub no_seal: bool,
    /// Where the patch or its envelope lies already, so that nothing is uploaded.
    pub retrieval_url: Option<String>,
    /// A payment that has been made, to cite in place of a new one.
    pub cited_payment: Option<Position>,
    /// Pay even though an earlier fee is unused.
    pub pays_anew: bool,
    /// The miner's submission whose patch is to be measured again.
    pub again: Option<SubmissionId>,
    pub even_if_behind: bool,
    /// Take the manifest's word for its terms and its fee.
    pub unpublished: bool,
    /// The journal's folder. `None` means the usual one.
    pub state_dir: Option<PathBuf>,
    pub campaign: CampaignChoice,
    pub wallet: WalletChoice,
}

impl Options {
    /// The campaign as it stands now.
    pub(super) async fn read_campaign(&self, chain: &Connection) -> Result<Campaign, CommandError> {
        let campaign = if self.unpublished {
            self.campaign.file()?.ok_or_else(|| {
                CommandError::bad_input(anyhow!("--unpublished needs --campaign FILE"))
            })?
        } else {
            self.campaign.for_a_submission(chain, self.traces()).await?
        };

        let placeholders = campaign.placeholders();
        if !placeholders.is_empty() {
            let why = format!(
                "the campaign's owner has yet to fill in {}",
                placeholders.join(", ")
            );
            return Err(Refusal::new("campaign_has_placeholders", why).into());
        }
        Ok(campaign)
    }

    /// The hotkey whose list the terms come from. An unpublished campaign has none, unless it is
    /// named.
    pub(super) async fn publisher(&self, chain: &Connection) -> anyhow::Result<Option<Hotkey>> {
        if self.unpublished || self.campaign.publisher.is_some() {
            return Ok(self.campaign.publisher);
        }
        Ok(Some(chain.client.owner_hotkey().await?))
    }

    /// A dry run leaves nothing behind.
    pub(super) fn traces(&self) -> Traces {
        if self.dry_run {
            Traces::None
        } else {
            Traces::Cached
        }
    }

    pub(super) fn repeats_on_purpose(&self) -> bool {
        self.again.is_some() || self.cited_payment.is_some()
    }

    /// Whether a patch that cannot take the lead is submitted all the same.
    pub(super) fn allows_a_slow_patch(&self) -> bool {
        // A cited payment may be bound to this patch already, and is then good for nothing else.
        self.even_if_behind || self.cited_payment.is_some()
    }

    pub(super) fn journal_folder(&self) -> anyhow::Result<PathBuf> {
        self.state_dir
            .clone()
            .or_else(usual_state_dir)
            .context("name a folder for the record of payments with --state-dir")
    }
}

fn usual_state_dir() -> Option<PathBuf> {
    let user_state = match std::env::var_os("XDG_STATE_HOME") {
        Some(folder) if !folder.is_empty() => PathBuf::from(folder),
        _ => std::env::home_dir()?.join(".local/state"),
    };
    Some(user_state.join("scrutineer"))
}
