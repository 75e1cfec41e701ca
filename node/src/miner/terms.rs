//! Finds a campaign's terms: in a file, or in the list that the subnet's owner has published.

use std::path::Path;

use anyhow::anyhow;
use clap::Args;
use scrutineer_config::{Campaign, CampaignId, Hotkey, printable};
use scrutineer_protocol::lists::{Edition, newest_list};

use crate::cli::network::{Chain, ChainFlags};
use crate::host::errors::{CommandError, Refusal};

#[derive(Args)]
pub(super) struct CampaignFlags {
    /// A published campaign's id, or a manifest [default: the one published campaign that has not closed]
    #[arg(
        long,
        value_name = "ID|FILE",
        alias = "campaign-id",
        env = "SCRUTINEER_CAMPAIGN"
    )]
    campaign: Option<String>,
    /// The hotkey that publishes the campaigns [default: the subnet owner's]
    #[arg(long, value_name = "HOTKEY")]
    pub publisher: Option<Hotkey>,
    #[command(flatten)]
    pub chain: ChainFlags,
}

impl CampaignFlags {
    fn id(&self) -> Option<CampaignId> {
        self.campaign.as_ref()?.trim().parse().ok()
    }

    /// The manifest, if the flag names a file.
    pub fn file(&self) -> Result<Option<Campaign>, CommandError> {
        let path = self.campaign.as_ref().filter(|_| self.id().is_none());
        path.map(|path| Campaign::load(Path::new(path)))
            .transpose()
            .map_err(CommandError::bad_input)
    }

    /// A file needs no chain.
    pub async fn load(&self) -> Result<Campaign, CommandError> {
        match self.file()? {
            Some(campaign) => Ok(campaign),
            None => self.as_published(&self.chain.connect(None).await?).await,
        }
    }

    /// The campaign with the chain's own schedule. A file must have the published hash.
    pub async fn as_published(&self, chain: &Chain) -> Result<Campaign, CommandError> {
        let (file, mut listed) = (self.file()?, published(chain, self.publisher).await?);
        let head = chain.client.finalized_head().await?;
        let wanted = file.as_ref().map(|file| file.id).or(self.id());
        let choices = listed
            .iter()
            .map(|it| format!("\n  {}  {}", it.id, printable(&it.name, 100)));
        let choices = format!("the published campaigns are:{}", String::from_iter(choices));
        listed
            .retain(|campaign| wanted.map_or(!campaign.is_closed_at(head), |id| campaign.id == id));
        let Ok([campaign]) = <[_; 1]>::try_from(listed) else {
            return Err(CommandError::bad_input(anyhow!(
                "name one campaign with --campaign; {choices}"
            )));
        };
        if let Some(own) = file
            .map(|file| file.manifest_hash())
            .filter(|own| *own != campaign.manifest_hash())
        {
            let why = format!(
                "the manifest has the hash {own}, and the chain has {}",
                campaign.manifest_hash()
            );
            return Err(Refusal::new("manifest_mismatch", why).into());
        }
        Ok(campaign)
    }
}

pub(super) async fn published(
    chain: &Chain,
    publisher: Option<Hotkey>,
) -> Result<Vec<Campaign>, CommandError> {
    let publisher = match publisher {
        Some(publisher) => publisher,
        None => chain.client.owner_hotkey().await?,
    };
    let newest = chain.client.standing(publisher).await?.commitment;
    let Some((pointer, block)) = newest_list(newest) else {
        let why = format!(
            "{publisher} has published no campaigns on subnet {}; see --publisher",
            chain.netuid
        );
        return Err(Refusal::new("campaign_not_published", why).into());
    };
    let fetched = crate::remote::lists::fetch_list_in_force(pointer, block, chain.netuid)
        .await
        .and_then(|it| it.campaigns(Path::new("")));
    let listed =
        fetched.map_err(|error| anyhow!("cannot read the published campaigns: {error}"))?;
    Ok(scrutineer_protocol::pay::close_parents(listed))
}
