//! The flags of `scrutineer submit`.

use std::path::PathBuf;

use anyhow::{Context, anyhow};
use clap::Args;
use scrutineer_config::{BlockNumber, Campaign, Hotkey, Position, Rao, SubmissionId};

use crate::cli::keys::WalletFlags;
use crate::cli::miner::patch_flags::PatchFlags;
use crate::cli::miner::terms::CampaignFlags;
use crate::cli::network::Chain;
use crate::host::errors::{CommandError, Refusal};

#[derive(Args)]
pub(in crate::cli) struct Arguments {
    #[command(flatten)]
    pub(super) patch: PatchFlags,
    /// Run the gates and the checks against the chain, and change nothing, here or anywhere
    #[arg(long)]
    pub(super) dry_run: bool,
    /// Pay without asking
    #[arg(long, short, visible_alias = "no-prompt")]
    pub(super) yes: bool,
    /// Refuse a fee above this
    #[arg(long, value_name = "TAO")]
    pub(super) max_fee_tao: Option<Rao>,
    /// Upload the patch as it is, not sealed to the campaign's validators
    #[arg(long)]
    pub(super) no_seal: bool,
    /// Upload nothing: the patch, or its envelope, lies at this URL
    #[arg(long, value_name = "URL")]
    pub(super) retrieval_url: Option<String>,
    /// Pay nothing, and cite the transfer in this block
    #[arg(long, value_name = "BLOCK", requires = "payment_tx")]
    pub(super) payment_block: Option<u64>,
    /// That transfer's extrinsic index
    #[arg(long, value_name = "INDEX", requires = "payment_block")]
    pub(super) payment_tx: Option<u32>,
    /// Pay to have the patch of this submission of yours measured again
    #[arg(long, value_name = "SUBMISSION", conflicts_with = "payment_block")]
    pub(super) again: Option<SubmissionId>,
    /// Submit a patch even though its timing here shows that it cannot take the lead
    #[arg(long)]
    pub(super) even_if_behind: bool,
    /// Take the manifest's word for its terms and its fee, on a subnet that publishes no campaigns
    #[arg(long)]
    pub(super) unpublished: bool,
    /// Where payments are written down [default: ~/.local/state/scrutineer]
    #[arg(long, value_name = "DIR", env = "SCRUTINEER_STATE")]
    pub(super) state_dir: Option<PathBuf>,
    #[command(flatten)]
    pub(super) campaign: CampaignFlags,
    #[command(flatten)]
    pub(super) wallet: WalletFlags,
}

impl Arguments {
    pub(super) async fn campaign(&self, chain: &Chain) -> Result<Campaign, CommandError> {
        let campaign = match (self.unpublished, self.campaign.file()?) {
            (true, Some(file)) => file,
            (true, None) => {
                return Err(CommandError::bad_input(anyhow!(
                    "--unpublished needs --campaign FILE"
                )));
            }
            (false, _) => self.campaign.as_published(chain).await?,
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

    /// The hotkey whose list the terms come from. With `--unpublished` there is none, unless it is named.
    pub(super) async fn publisher(&self, chain: &Chain) -> anyhow::Result<Option<Hotkey>> {
        if self.unpublished || self.campaign.publisher.is_some() {
            return Ok(self.campaign.publisher);
        }
        Ok(Some(chain.client.owner_hotkey().await?))
    }

    pub(super) fn repeats_on_purpose(&self) -> bool {
        self.again.is_some() || self.cited().is_some()
    }

    pub(super) fn state_dir(&self) -> anyhow::Result<PathBuf> {
        let usual = std::env::var_os("XDG_STATE_HOME")
            .filter(|folder| !folder.is_empty())
            .map(PathBuf::from);
        let usual = usual
            .or_else(|| Some(std::env::home_dir()?.join(".local/state")))
            .map(|it| it.join("scrutineer"));
        self.state_dir
            .clone()
            .or(usual)
            .context("name a folder for the record of payments with --state-dir")
    }

    pub(super) fn cited(&self) -> Option<Position> {
        self.payment_block
            .zip(self.payment_tx)
            .map(|(block, extrinsic)| Position {
                block: BlockNumber(block),
                extrinsic,
            })
    }
}
