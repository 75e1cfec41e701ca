//! Whether a change to a manifest comes early enough for `campaign publish` to take it.

use std::path::Path;

use scrutineer_chain::{Client, ERA_BLOCKS};
use scrutineer_config::{BlockNumber, Campaign, ChainSettings, Hotkey, NodeFile};
use scrutineer_protocol::lists::{NOTICE_BLOCKS, check_succession, newest_list};
use scrutineer_protocol::words;

use super::overdue;
use super::when::ChainClock;
use crate::host::errors::Refusal;
use crate::remote::lists::ListReader;
use crate::remote::store::Store;

/// Validators' notice, and the time that a commitment may take to land.
const BLOCKS_THAT_PUBLISH_NEEDS: u64 = NOTICE_BLOCKS + ERA_BLOCKS;
/// The owner has yet to run `campaign publish`.
const BLOCKS_TO_PUBLISH_IN: u64 = 18;

/// The chain's time, and what is published on it.
pub(super) struct Present {
    pub clock: ChainClock,
    /// The campaigns of the list in force, or why they could not be read.
    pub published: anyhow::Result<Vec<Campaign>>,
}

impl Present {
    /// The publisher is the one that the node follows, or else the subnet's owner.
    pub async fn connect(
        settings: &ChainSettings,
        node: Option<&NodeFile>,
    ) -> anyhow::Result<Self> {
        let client = Client::connect(settings).await?;
        let publisher = match node.and_then(|node| node.campaigns_from) {
            Some(followed) => followed,
            None => client.owner_hotkey().await?,
        };
        Self::read(&client, settings, node, publisher).await
    }

    pub async fn read(
        client: &Client,
        settings: &ChainSettings,
        node: Option<&NodeFile>,
        publisher: Hotkey,
    ) -> anyhow::Result<Self> {
        // The list comes before the head, since blocks pass while it is fetched.
        let published = published_campaigns(client, settings.netuid, node, publisher).await;
        let clock = ChainClock::read(client, node).await?;
        Ok(Self { clock, published })
    }

    /// The earliest for which a change can still be written.
    pub fn first_open_block(&self) -> BlockNumber {
        BlockNumber(self.clock.head.0 + BLOCKS_THAT_PUBLISH_NEEDS + BLOCKS_TO_PUBLISH_IN)
    }

    /// `changed` is a campaign with a change that takes effect at `block`.
    pub fn check(&self, changed: &Campaign, block: BlockNumber) -> Result<(), Refusal> {
        self.check_block(block)?;
        self.check_against_the_list(changed)
    }

    /// How long the owner has to publish a change for `block`.
    pub fn seconds_to_publish(&self, block: BlockNumber) -> u64 {
        let last_head = block.0.saturating_sub(BLOCKS_THAT_PUBLISH_NEEDS);
        self.clock.seconds_until(BlockNumber(last_head))
    }

    /// Whether its closing is far enough ahead, or is one of which validators have not heard.
    pub fn can_move_closing_of(&self, campaign: &Campaign) -> bool {
        let mut published = self.published.iter().flatten();
        let is_unheard_of = published.any(|listed| {
            listed.id == campaign.id && listed.closes_at_block != campaign.closes_at_block
        });
        is_unheard_of || !campaign.is_closed_at(self.first_open_block())
    }

    fn check_block(&self, block: BlockNumber) -> Result<(), Refusal> {
        let first = self.first_open_block();
        if block >= first {
            return Ok(());
        }
        let head = self.clock.head;
        let blocks = first.since(head);
        let wait = words::duration(self.clock.seconds_until(first));
        let detail = format!(
            "block {block} is too soon, since the chain is at {head} and validators need notice; \
             nothing was written: give a time at least {blocks} blocks ahead, or {wait}"
        );
        Err(Refusal::new("changes_the_past", detail))
    }

    /// Finds, for one, a new opening for a campaign that has opened already.
    fn check_against_the_list(&self, changed: &Campaign) -> Result<(), Refusal> {
        let published = match &self.published {
            Ok(campaigns) => campaigns,
            Err(error) => {
                tracing::warn!("the change is not compared with the published list: {error:#}");
                return Ok(());
            }
        };
        let Some(before) = published.iter().find(|before| before.id == changed.id) else {
            return Ok(());
        };

        let first_open = self.first_open_block();
        let landing = BlockNumber(first_open.0 - NOTICE_BLOCKS);
        let list = std::slice::from_ref(before);
        check_succession(list, std::slice::from_ref(changed), landing).map_err(|why| {
            let advice = overdue::advice(before, changed, first_open);
            let advice = advice.as_deref().unwrap_or(
                "what is published for earlier blocks must stay as it is, and \
                 `scrutineer campaign next` writes a campaign that starts anew",
            );
            let detail = format!("{why}; nothing was written: {advice}");
            Refusal::new("changes_the_past", detail)
        })
    }
}

async fn published_campaigns(
    client: &Client,
    netuid: u16,
    node: Option<&NodeFile>,
    publisher: Hotkey,
) -> anyhow::Result<Vec<Campaign>> {
    let commitment = client.standing(publisher).await?.commitment;
    let Some((pointer, block)) = newest_list(commitment) else {
        return Ok(Vec::new());
    };

    let own_store = node.and_then(Store::existing);
    let mut reader = ListReader::new(own_store.as_ref(), netuid)?;
    let history = reader.history(pointer, block).await?;
    Ok(history.in_force.campaigns(Path::new(""))?)
}
