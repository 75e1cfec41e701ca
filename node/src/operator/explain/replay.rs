//! Keeps in memory what a validator keeps in its ledger: each campaign's panel, and the swaps.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;

use anyhow::Context;
use async_trait::async_trait;
use futures::TryStreamExt;
use scrutineer_chain::{Block, ChainError, Client};
use scrutineer_config::{BlockNumber, Campaign, Hotkey};
use scrutineer_protocol::admission::submission_id;
use scrutineer_protocol::panel::{HISTORY_BLOCKS, LoneSeats, Panel, Report, Terms};
use scrutineer_protocol::pay::{Earners, Lineage};
use scrutineer_protocol::standing::Standing;
use scrutineer_protocol::swaps::Swaps;

use super::Question;
use crate::remote::chain::Blocks;
use crate::remote::checkpoints::{Reach, StartFinder};
use crate::remote::evidence::{Source, open_source};

/// A longer reading is announced.
const LONG_READ_BLOCKS: u64 = 1000;

pub(super) struct Replay {
    mechanism: u8,
    pub campaigns: Vec<Replayed>,
    pub swaps: Swaps,
    /// The next block to take in.
    cursor: BlockNumber,
}

pub(super) struct Replayed {
    pub campaign: Arc<Campaign>,
    /// Its opening, or its checkpoint's block.
    pub from_block: BlockNumber,
    lone: LoneSeats,
    panel: Panel,
}

struct Outside<'a> {
    client: &'a Client,
    sources: &'a [Box<dyn Source>],
}

impl Replay {
    /// Finds each campaign's start, and takes in no block yet.
    pub async fn begin(client: &Client, question: &Question) -> anyhow::Result<Self> {
        let head = client.finalized_head().await?;
        let outside = Outside {
            client,
            sources: &question.sources,
        };
        let mut finder = StartFinder::new(&outside, head);
        let mut replay = Self {
            mechanism: question.mechanism,
            campaigns: Vec::new(),
            swaps: Swaps::default(),
            cursor: head,
        };

        for campaign in campaigns_that_matter(question) {
            let lone = question.lone.of(&campaign);
            let terms = Terms {
                campaign: &campaign,
                lone,
                swaps: &replay.swaps,
            };
            let start = finder.find(terms, replay.cursor).await?;
            // Its seats may have stopped reporting, and its standing decides nothing.
            if start.is_none() && !campaign.pays_at(head) {
                continue;
            }
            let start = start.with_context(|| no_start(&campaign))?;

            for swap in start.swaps.iter() {
                replay.swaps.insert(swap);
            }
            replay.cursor = replay.cursor.min(start.state.block);
            replay.campaigns.push(Replayed {
                campaign,
                from_block: start.state.block,
                lone,
                panel: start.state.panel,
            });
        }
        Ok(replay)
    }

    pub async fn read_until(&mut self, client: &Client, last: BlockNumber) -> anyhow::Result<()> {
        let first = self.cursor;
        if last.since(first) > LONG_READ_BLOCKS {
            tracing::info!("reading blocks {first} to {last}, for want of a recent checkpoint");
        }

        let mut blocks = Blocks::blocks(client, first..=last);
        while let Some(block) = blocks.try_next().await? {
            self.take_in(&block);
        }
        Ok(())
    }

    fn take_in(&mut self, block: &Block) {
        for swap in &block.hotkey_swaps {
            self.swaps.insert(*swap);
        }
        for event in &block.commitments {
            let Some(report) = Report::read(&event.payload) else {
                continue;
            };
            let place = submission_id(event);
            let begun = self.campaigns.iter_mut();
            for replayed in begun.filter(|it| it.from_block <= block.number) {
                let terms = Terms {
                    campaign: &replayed.campaign,
                    lone: replayed.lone,
                    swaps: &self.swaps,
                };
                replayed.panel.take_in(terms, event.hotkey, place, &report);
            }
        }
        self.cursor = block.number.next();
    }

    /// With the seats that it has now.
    pub fn panel(&self, replayed: &Replayed) -> Panel {
        let terms = Terms {
            campaign: &replayed.campaign,
            lone: replayed.lone,
            swaps: &self.swaps,
        };
        replayed.panel.seated_at(terms, self.cursor)
    }

    /// In an epoch that starts at `block`. A panel that was not founded by then has no winners.
    pub fn earners(&self, block: BlockNumber) -> Earners {
        let mut campaigns = Vec::new();
        let mut reported = BTreeMap::new();
        for replayed in &self.campaigns {
            campaigns.push(replayed.campaign.clone());
            if let Some(standing) = self.panel(replayed).standing_at(block) {
                reported.insert(replayed.campaign.id, standing);
            }
        }

        let Ok(earners) = Earners::of_panels::<Infallible>(
            self.mechanism,
            campaigns,
            reported,
            self.swaps.clone(),
            |_| Ok(Standing::default()),
            |_| Ok(None),
        );
        earners
    }

    /// The present key of every winner.
    pub fn hotkeys(&self) -> Vec<Hotkey> {
        self.earners(self.cursor).possible_hotkeys()
    }

    /// Whether the reports alone tell what each campaign paid in an epoch that starts at `block`.
    pub fn knows_the_pay_at(&self, block: BlockNumber) -> bool {
        let earners = self.earners(block);
        let mut paying = earners
            .campaigns()
            .filter(|it| it.opens_at_block < block && it.pays_at(block));
        let is_remembered = self.cursor.since(block) <= HISTORY_BLOCKS;
        is_remembered && paying.all(|it| earners.reported.contains_key(&it.id))
    }
}

/// Those of the mechanism, with their parents and successors.
fn campaigns_that_matter(question: &Question) -> Vec<Arc<Campaign>> {
    let is_asked_for = |campaign: &Campaign| campaign.emission.mechanism == question.mechanism;
    let mut related = Vec::new();
    for lineage in Lineage::among(&question.campaigns) {
        if is_asked_for(lineage.parent) || is_asked_for(lineage.successor) {
            related.extend([lineage.parent.id, lineage.successor.id]);
        }
    }

    let mut campaigns = question.campaigns.clone();
    campaigns.retain(|it| is_asked_for(it) || related.contains(&it.id));
    campaigns
}

fn no_start(campaign: &Campaign) -> String {
    format!(
        "too few seats of campaign {} serve a recent checkpoint, and no endpoint holds block {}; \
         see --evidence, --seat and --archive-endpoints",
        campaign.id, campaign.opens_at_block
    )
}

#[async_trait]
impl Reach for Outside<'_> {
    fn reader(&self) -> &dyn Blocks {
        self.client
    }

    async fn commitment_of(
        &self,
        hotkey: Hotkey,
    ) -> Result<Option<(BlockNumber, Vec<u8>)>, ChainError> {
        Ok(self.client.standing(hotkey).await?.commitment)
    }

    fn open(&self, url: &str) -> anyhow::Result<Box<dyn Source>> {
        open_source(url)
    }

    /// A file is known by its hash, so any place may be asked for any seat's.
    fn named_sources(&self, _: Hotkey) -> &[Box<dyn Source>] {
        self.sources
    }
}
