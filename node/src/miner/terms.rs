//! Finds a campaign's terms: in a file, or in the list that the subnet's owner has published.

use std::path::Path;

use anyhow::anyhow;
use scrutineer_config::{BlockNumber, Campaign, CampaignId, Hotkey, printable};
use scrutineer_evaluator::Traces;
use scrutineer_protocol::lists::{ListError, NewValidators, newest_list};
use scrutineer_protocol::pay::close_parents;

use super::list_cache;
use crate::host::chain_choice::ChainChoice;
use crate::host::errors::{CommandError, Refusal};
use crate::remote::chain::Connection;
use crate::remote::lists::ListReader;

/// The campaign that a miner has named, and where to look for it.
pub(crate) struct CampaignChoice {
    /// `None` means the one published campaign that has not closed.
    pub id_or_file: Option<String>,
    /// `None` means the hotkey of the subnet's owner.
    pub publisher: Option<Hotkey>,
    pub chain: ChainChoice,
}

/// What the list in force holds.
pub(super) struct Published {
    pub campaigns: Vec<Campaign>,
    new_validators: NewValidators,
}

/// One published campaign, as it stands at `head`.
struct Chosen {
    campaign: Campaign,
    new_validators: NewValidators,
    head: BlockNumber,
}

impl CampaignChoice {
    fn id(&self) -> Option<CampaignId> {
        self.id_or_file.as_ref()?.trim().parse().ok()
    }

    /// The manifest, if the choice names a file.
    pub(super) fn file(&self) -> Result<Option<Campaign>, CommandError> {
        match &self.id_or_file {
            Some(path) if self.id().is_none() => Campaign::load(Path::new(path))
                .map(Some)
                .map_err(CommandError::bad_input),
            _ => Ok(None),
        }
    }

    /// A file needs no chain.
    pub(super) async fn load(&self) -> Result<Campaign, CommandError> {
        if let Some(campaign) = self.file()? {
            return Ok(campaign);
        }
        let chain = connect(&self.chain).await?;
        Ok(self.as_published(&chain, Traces::Cached).await?.campaign)
    }

    /// As published, less the validators that are too new to be trusted with a patch.
    pub(super) async fn for_a_submission(
        &self,
        chain: &Connection,
        traces: Traces,
    ) -> Result<Campaign, CommandError> {
        let Chosen {
            mut campaign,
            new_validators,
            head,
        } = self.as_published(chain, traces).await?;
        if let Err(end) = new_validators.leave_out_of(&mut campaign, head) {
            let why = format!(
                "the campaign's validators have changed, and the new ones get no patch before \
                 block {end}; run it again then"
            );
            return Err(Refusal::new("validators_changing", why).into());
        }
        Ok(campaign)
    }

    /// The campaign with the chain's own schedule. A file must have the published hash.
    async fn as_published(
        &self,
        chain: &Connection,
        traces: Traces,
    ) -> Result<Chosen, CommandError> {
        let file = self.file()?;
        let Published {
            campaigns: mut listed,
            new_validators,
        } = published(chain, self.publisher, traces).await?;
        let head = chain.client.finalized_head().await?;

        let choices = list_of_choices(&listed);
        match file.as_ref().map(|file| file.id).or(self.id()) {
            Some(wanted) => listed.retain(|campaign| campaign.id == wanted),
            None => listed.retain(|campaign| !campaign.is_closed_at(head)),
        }
        let Ok([campaign]) = <[Campaign; 1]>::try_from(listed) else {
            return Err(CommandError::bad_input(anyhow!(
                "name one campaign with --campaign; the published campaigns are:{choices}"
            )));
        };

        if let Some(file) = &file {
            check_same_terms(file, &campaign)?;
        }
        Ok(Chosen {
            campaign,
            new_validators,
            head,
        })
    }
}

fn list_of_choices(campaigns: &[Campaign]) -> String {
    let lines = campaigns
        .iter()
        .map(|campaign| format!("\n  {}  {}", campaign.id, printable(&campaign.name, 100)));
    String::from_iter(lines)
}

fn check_same_terms(file: &Campaign, published: &Campaign) -> Result<(), Refusal> {
    let in_file = file.manifest_hash();
    let on_chain = published.manifest_hash();
    if in_file != on_chain {
        let why = format!("the manifest has the hash {in_file}, and the chain has {on_chain}");
        return Err(Refusal::new("manifest_mismatch", why));
    }
    Ok(())
}

/// A miner has no node file, so the choice alone names the chain.
pub(super) async fn connect(choice: &ChainChoice) -> Result<Connection, CommandError> {
    let settings = choice.settings(None)?;
    Ok(Connection::open(&settings).await?)
}

/// The campaigns in the list of `publisher`, or else in that of the subnet's owner.
pub(super) async fn published(
    chain: &Connection,
    publisher: Option<Hotkey>,
    traces: Traces,
) -> Result<Published, CommandError> {
    let publisher = match publisher {
        Some(publisher) => publisher,
        None => chain.client.owner_hotkey().await?,
    };

    let commitment = chain.client.standing(publisher).await?.commitment;
    let Some((pointer, block)) = newest_list(commitment) else {
        let why = format!(
            "{publisher} has published no campaigns on subnet {}; see --publisher",
            chain.netuid
        );
        return Err(Refusal::new("campaign_not_published", why).into());
    };

    let cache = list_cache::folder(chain.netuid, publisher);
    let cached = cache.as_deref().map(list_cache::read).unwrap_or_default();
    let mut reader = ListReader::new(None, chain.netuid)
        .map_err(unreadable)?
        .with_files_at_hand(cached);
    let history = reader
        .list_in_force(pointer, block)
        .await
        .map_err(unreadable)?;
    if let Some(folder) = &cache
        && traces == Traces::Cached
        && let Err(error) = list_cache::replace(folder, reader.files())
    {
        tracing::debug!("cannot keep the campaigns in {}: {error}", folder.display());
    }

    let listed = history
        .in_force
        .campaigns(Path::new(""))
        .map_err(unreadable)?;
    Ok(Published {
        campaigns: close_parents(listed),
        new_validators: history.new_validators,
    })
}

fn unreadable(error: ListError) -> anyhow::Error {
    anyhow!("cannot read the published campaigns: {error}")
}
