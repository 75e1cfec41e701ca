//! Finds where a newcomer can begin to read a campaign's reports: at a checkpoint that its seats
//! back, or else at its opening.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use scrutineer_chain::{ChainError, ReportPayload};
use scrutineer_config::{BlockNumber, Campaign, Digest, Hotkey};
use scrutineer_protocol::panel::{
    CHECKPOINT_LIMIT, Checkpoint, CommittedFile, Offers, Panel, RECENT_BLOCKS, Report, Seating,
    Start, Terms,
};
use scrutineer_protocol::swaps::Swaps;

use super::chain::Blocks;
use super::evidence::Source;

/// A node reads no block meanwhile.
const LONGEST_FETCH: Duration = Duration::from_secs(20);

/// How a node, or a command, reaches the chain and the seats.
#[async_trait]
pub(crate) trait Reach: Sync {
    fn reader(&self) -> &dyn Blocks;
    /// The hotkey's newest commitment, and its block.
    async fn commitment_of(
        &self,
        hotkey: Hotkey,
    ) -> Result<Option<(BlockNumber, Vec<u8>)>, ChainError>;
    /// Opens a URL of evidence that follows from a manifest.
    fn open(&self, url: &str) -> anyhow::Result<Box<dyn Source>>;
    /// The places of this hotkey's evidence that the user has named.
    fn named_sources(&self, hotkey: Hotkey) -> &[Box<dyn Source>];
}

/// It serves one try at any number of campaigns, and asks for no file twice.
pub(crate) struct StartFinder<'a> {
    reach: &'a dyn Reach,
    head: BlockNumber,
    fetched: BTreeMap<Signer, Option<CommittedFile>>,
}

/// A seat, and where its file may lie.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Signer {
    seat: Hotkey,
    /// The key with which it signs now.
    key: Hotkey,
    urls: Vec<String>,
}

impl<'a> StartFinder<'a> {
    pub fn new(reach: &'a dyn Reach, head: BlockNumber) -> Self {
        Self {
            reach,
            head,
            fetched: BTreeMap::new(),
        }
    }

    /// The caller reads the blocks from `cursor` on anyway. `None` if the seats back no checkpoint
    /// from which the endpoints can serve the blocks, and those of the opening are gone too.
    pub async fn find(
        &mut self,
        terms: Terms<'_>,
        cursor: BlockNumber,
    ) -> Result<Option<Start>, ChainError> {
        let opening = terms.campaign.opens_at_block;
        let whole = Start::at_the_opening(terms.campaign);
        if opening >= cursor || self.head.since(opening) <= RECENT_BLOCKS {
            return Ok(Some(whole));
        }

        let backed = self.backed_start(terms).await?;
        for start in [backed, Some(whole)].into_iter().flatten() {
            let block = start.state.block;
            if block >= cursor || self.can_read(block).await {
                return Ok(Some(start));
            }
        }
        Ok(None)
    }

    /// An archive that is down counts as none, so that it holds up no other campaign.
    async fn can_read(&self, block: BlockNumber) -> bool {
        let mut blocks = self.reach.reader().blocks(block..=block);
        let first = blocks.next().await;
        first.is_some_and(|read| read.is_ok())
    }

    async fn backed_start(&mut self, terms: Terms<'_>) -> Result<Option<Start>, ChainError> {
        let campaign = terms.campaign;
        let seating = self.present_seating(terms).await?;
        let files = self.files(campaign, &seating, terms.swaps).await?;

        // A seat that has swapped its key is found through the files of those that have not.
        let at_first = Offers {
            campaign,
            seating: &seating,
            files: &files,
        };
        let mut swaps = at_first.vouched_swaps();
        for known in terms.swaps.iter() {
            swaps.insert(known);
        }

        let files = self.files(campaign, &seating, &swaps).await?;
        let offers = Offers {
            campaign,
            seating: &seating,
            files: &files,
        };
        Ok(offers.best_start())
    }

    /// Once the publisher reports, it is the seat of a campaign that lists none.
    async fn present_seating(&self, mut terms: Terms<'_>) -> Result<Seating, ChainError> {
        let is_unlisted = terms.campaign.panel_at(self.head).is_none();
        if is_unlisted && let Some(publisher) = terms.lone.publisher {
            let newest = self.reach.commitment_of(publisher).await?;
            if newest.is_some_and(|(_, payload)| ReportPayload::is_one(&payload)) {
                terms.lone.fallback = Some(publisher);
            }
        }
        Ok(Panel::default().seated_at(terms, self.head).seating)
    }

    /// By the key that has committed each.
    async fn files(
        &mut self,
        campaign: &Campaign,
        seating: &Seating,
        swaps: &Swaps,
    ) -> Result<BTreeMap<Hotkey, CommittedFile>, ChainError> {
        let mut signers = Vec::new();
        for seat in &seating.seats {
            let key = seating.present_key(*seat, swaps);
            signers.push(Signer::new(campaign, *seat, key));
        }

        let mut fetches = FuturesUnordered::new();
        for signer in &signers {
            if !self.fetched.contains_key(signer) {
                fetches.push(signer.clone().with_its_file(self.reach));
            }
        }
        while let Some(outcome) = fetches.next().await {
            let (signer, file) = outcome?;
            self.fetched.insert(signer, file);
        }

        let mut files = BTreeMap::new();
        for signer in &signers {
            if let Some(Some(file)) = self.fetched.get(signer) {
                files.insert(signer.key, file.clone());
            }
        }
        Ok(files)
    }
}

impl Signer {
    fn new(campaign: &Campaign, seat: Hotkey, key: Hotkey) -> Self {
        let validators = campaign.validators.iter();
        let entries = validators.filter(|it| [seat, key].contains(&it.hotkey));
        let servers = entries.filter_map(|it| it.url.as_deref());
        let urls = servers.map(|server| format!("{}/v1/evidence", server.trim_end_matches('/')));
        Self {
            seat,
            key,
            urls: urls.collect(),
        }
    }

    async fn with_its_file(
        self,
        reach: &dyn Reach,
    ) -> Result<(Self, Option<CommittedFile>), ChainError> {
        let Some((block, payload)) = reach.commitment_of(self.key).await? else {
            return Ok((self, None));
        };
        let Some(hash) = Report::read(&payload).and_then(|report| report.checkpoint) else {
            return Ok((self, None));
        };

        let fetch = tokio::time::timeout(LONGEST_FETCH, self.fetch(reach, hash));
        let Ok(Some(checkpoint)) = fetch.await else {
            let seat = self.seat;
            tracing::info!(%seat, "no known URL serves the checkpoint of seat {seat}");
            return Ok((self, None));
        };
        let file = Arc::new(checkpoint);
        Ok((self, Some(CommittedFile { block, file })))
    }

    /// From whichever place first gives the right bytes.
    async fn fetch(&self, reach: &dyn Reach, hash: Digest) -> Option<Checkpoint> {
        let mut opened = Vec::new();
        for url in &self.urls {
            opened.extend(reach.open(url).ok());
        }

        let name = Checkpoint::file_name(hash);
        let mut reads = FuturesUnordered::new();
        let mut places = vec![opened.as_slice(), reach.named_sources(self.seat)];
        if self.key != self.seat {
            places.push(reach.named_sources(self.key));
        }
        for source in places.into_iter().flatten() {
            reads.push(source.read(&name, CHECKPOINT_LIMIT));
        }

        while let Some(read) = reads.next().await {
            if let Ok(Some(file)) = read
                && let Some(checkpoint) = Checkpoint::read(&file, hash)
            {
                return Some(checkpoint);
            }
        }
        None
    }
}
