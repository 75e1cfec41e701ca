//! Finds a campaign's terms: in a file, or in the list that the subnet's owner has published.

use std::path::Path;

use anyhow::anyhow;
use scrutineer_chain::ChainError;
use scrutineer_config::{BlockNumber, Campaign, CampaignId, Hotkey, printable};
use scrutineer_evaluator::Traces;
use scrutineer_protocol::lists::{ListError, NewValidators, newest_list};
use scrutineer_protocol::pay::close_parents;

use super::list_cache::{self, ListOnChain};
use crate::host::chain_choice::ChainChoice;
use crate::host::errors::{CommandError, Refusal};
use crate::remote::chain::Connection;
use crate::remote::lists::ListReader;

/// A shorter start of an id could be a slip that names another campaign.
const SHORTEST_PREFIX: usize = 4;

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

/// Where a chain stands, and how fast it goes.
#[derive(Clone, Copy)]
pub(crate) struct ChainTime {
    pub head: BlockNumber,
    pub block_ms: u64,
}

/// One published campaign, as it stands at `head`.
struct Chosen {
    campaign: Campaign,
    new_validators: NewValidators,
    head: BlockNumber,
}

impl CampaignChoice {
    /// An id or the start of one, in lower case. A file of that name goes before a mere start.
    fn id_prefix(&self) -> Option<String> {
        let given = self.id_or_file.as_ref()?;
        let prefix = given.trim().to_lowercase();
        let is_whole = prefix.parse::<CampaignId>().is_ok();
        let is_a_start = prefix.len() >= SHORTEST_PREFIX
            && prefix.chars().all(|it| it.is_ascii_hexdigit() || it == '-')
            && !Path::new(given).is_file();
        (is_whole || is_a_start).then_some(prefix)
    }

    /// `None` unless the choice names a file.
    pub(super) fn path(&self) -> Option<&Path> {
        let given = self.id_or_file.as_ref()?;
        self.id_prefix().is_none().then_some(Path::new(given))
    }

    /// The manifest, if the choice names a file.
    pub(super) fn file(&self) -> Result<Option<Campaign>, CommandError> {
        let Some(path) = self.path() else {
            return Ok(None);
        };
        match Campaign::load(path) {
            Ok(campaign) => Ok(Some(campaign)),
            Err(error) if path.exists() => Err(CommandError::bad_input(error)),
            Err(error) => Err(CommandError::bad_input(anyhow!(
                "{error}; --campaign takes a manifest, or at least the first {SHORTEST_PREFIX} \
                 characters of an id that `scrutineer campaigns` lists"
            ))),
        }
    }

    /// A file needs no chain.
    pub(super) async fn load(&self) -> Result<Campaign, CommandError> {
        if let Some(campaign) = self.file()? {
            return Ok(campaign);
        }
        self.load_from(&connect(&self.chain).await?).await
    }

    /// As [`Self::load`], with the chain's time unless the choice names a file.
    pub(super) async fn load_with_time(
        &self,
    ) -> Result<(Campaign, Option<ChainTime>), CommandError> {
        if let Some(campaign) = self.file()? {
            return Ok((campaign, None));
        }
        let chain = connect(&self.chain).await?;
        let campaign = self.load_from(&chain).await?;
        let time = ChainTime {
            head: chain.client.finalized_head().await?,
            block_ms: chain.client.stated_block_time().await?.as_millis() as u64,
        };
        Ok((campaign, Some(time)))
    }

    /// As [`Self::load`], but if the chain is down, the campaign as it was last published. Its fee
    /// and its validators may have changed since, so it is not for a payment.
    pub(super) async fn load_or_recall(&self) -> Result<Campaign, CommandError> {
        if let Some(campaign) = self.file()? {
            return Ok(campaign);
        }
        match connect(&self.chain).await {
            Ok(chain) => self.load_from(&chain).await,
            Err(error) => self.recall().await.ok_or(error),
        }
    }

    /// Only for a campaign that is named, since it takes the chain to tell which is open.
    async fn recall(&self) -> Option<Campaign> {
        let prefix = self.id_prefix()?;
        let list = ListOnChain::last_seen(&self.chain, self.publisher)?;
        let listed = read_list(&list, Traces::None).await.ok()?;
        let campaign = choose(listed.campaigns, Some(prefix.as_str()), list.block).ok()?;
        tracing::warn!(
            "the chain does not answer, so this goes by the campaign as it was last read, which \
             may have closed since"
        );
        Some(campaign)
    }

    async fn load_from(&self, chain: &Connection) -> Result<Campaign, CommandError> {
        let Chosen { campaign, head, .. } = self.as_published(chain, Traces::Cached).await?;
        if campaign.is_closed_at(head) {
            tracing::warn!(
                "campaign {} has closed; `scrutineer campaigns` lists those that are open",
                campaign.id
            );
        }
        Ok(campaign)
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
            campaigns: listed,
            new_validators,
        } = published(chain, &self.chain, self.publisher, traces).await?;
        let head = chain.client.finalized_head().await?;

        let id_in_file = file.as_ref().map(|file| file.id.to_string());
        let prefix = id_in_file.or(self.id_prefix());
        let campaign = choose(listed, prefix.as_deref(), head).map_err(CommandError::bad_input)?;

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

/// The one campaign whose id starts with `prefix` or, with none, the one that has not closed.
fn choose(
    mut listed: Vec<Campaign>,
    prefix: Option<&str>,
    head: BlockNumber,
) -> anyhow::Result<Campaign> {
    let choices = list_of_choices(&listed);
    match prefix {
        Some(prefix) => listed.retain(|campaign| campaign.id.to_string().starts_with(prefix)),
        None => listed.retain(|campaign| !campaign.is_closed_at(head)),
    }

    let count = listed.len();
    let Ok([campaign]) = <[Campaign; 1]>::try_from(listed) else {
        let problem = match prefix {
            Some(prefix) => format!("{count} campaigns have an id that starts with {prefix}"),
            None => format!("{count} campaigns are open"),
        };
        anyhow::bail!(
            "{problem}, so name one campaign with --campaign; the published campaigns are:{choices}"
        );
    };
    Ok(campaign)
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
    match Connection::open(&settings).await {
        Err(error @ ChainError::Unreachable(_)) => {
            Err(anyhow!("{error}; check --network, or add --fallback-endpoints").into())
        }
        outcome => Ok(outcome?),
    }
}

/// The campaigns in the list of `named_publisher`, or else in that of the subnet's owner. `choice`
/// is the one that has led to `chain`.
pub(super) async fn published(
    chain: &Connection,
    choice: &ChainChoice,
    named_publisher: Option<Hotkey>,
    traces: Traces,
) -> Result<Published, CommandError> {
    let publisher = match named_publisher {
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

    let list = ListOnChain {
        netuid: chain.netuid,
        publisher,
        pointer,
        block,
    };
    let listed = read_list(&list, traces).await?;
    if traces == Traces::Cached
        && let Err(error) = list.keep(choice, named_publisher)
    {
        tracing::debug!("cannot note which list is on chain: {error}");
    }
    Ok(listed)
}

/// From the cache, as far as that has its files.
async fn read_list(list: &ListOnChain, traces: Traces) -> anyhow::Result<Published> {
    let cache = list_cache::folder(list.netuid, list.publisher);
    let cached = cache.as_deref().map(list_cache::read).unwrap_or_default();
    let mut reader = ListReader::new(None, list.netuid)
        .map_err(unreadable)?
        .with_files_at_hand(cached);
    let history = reader
        .list_in_force(list.pointer.clone(), list.block)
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

#[cfg(test)]
mod tests {
    use super::*;

    fn campaign(id_start: &str, closes_at_block: Option<BlockNumber>) -> Campaign {
        let sample = include_str!("../../../config/tests/format-2.toml");
        let mut campaign = Campaign::parse(sample, "sample".as_ref()).unwrap();
        campaign.id = format!("{id_start}-0000-4000-8000-000000000000")
            .parse()
            .unwrap();
        campaign.closes_at_block = closes_at_block;
        campaign
    }

    /// The chosen campaign's id, or the error.
    fn chosen(prefix: Option<&str>) -> String {
        let closed = campaign("abcd1111", Some(BlockNumber(400)));
        let open = campaign("abcd2222", None);
        match choose(vec![closed, open], prefix, BlockNumber(500)) {
            Ok(campaign) => campaign.id.to_string(),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn the_start_of_an_id_names_a_campaign_only_if_no_other_shares_it() {
        assert!(chosen(Some("abcd1")).starts_with("abcd1111"));
        assert!(chosen(None).starts_with("abcd2222"));
        assert!(chosen(Some("abcd")).starts_with("2 campaigns have"));
        assert!(chosen(Some("ffff")).starts_with("0 campaigns have"));
    }
}
