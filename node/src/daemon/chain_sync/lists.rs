//! Follows the lists of campaigns that one hotkey publishes. It is part of the chain sync's step.
//!
//! Lists are taken in chain order. While one cannot be fetched, the node reads no block that it
//! could change.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use scrutineer_chain::{ChainError, ListPointer};
use scrutineer_config::{BlockNumber, Campaign, Hotkey};
use scrutineer_ledger::LedgerError;
use scrutineer_protocol::alarm::AlarmKind;
use scrutineer_protocol::lists::{
    Admitted, Edition, History, Link, ListError, ListWatch, NOTICE_BLOCKS, NewValidators,
    check_succession, newest_list,
};

use crate::daemon::alarms::Alarms;
use crate::daemon::ports::Chain;
use crate::daemon::roster::record_campaigns;
use crate::daemon::shared::{Campaigns, Records};
use crate::daemon::start_error::StartError;
use crate::remote::lists::ListReader;

const LONGEST_LOOK_AT_A_BLOCK: Duration = Duration::from_secs(60);

pub(in crate::daemon) struct Subscription {
    pub publisher: Hotkey,
    pub netuid: u16,
    /// The campaigns that the node file lists itself.
    pub own: Vec<Campaign>,
    /// The node file's.
    pub folder: PathBuf,
}

pub(in crate::daemon) struct ListSync {
    pub records: Records,
    pub campaigns: Campaigns,
    pub alarms: Alarms,
    pub chain: Arc<dyn Chain>,
    pub subscription: Arc<Subscription>,
}

/// A list that the chain points to.
struct Candidate {
    pointer: ListPointer,
    /// That of its commitment.
    block: BlockNumber,
    /// That of the first list after the one in force. Notice is counted from it.
    notice_from: BlockNumber,
}

/// The list's own faults, apart from the node's, which end the step.
type Verdict = Result<(), ListError>;

impl ListSync {
    /// Adopts or refuses the lists that wait. If one cannot be taken, returns the first block that
    /// must not be read yet.
    pub async fn settle(&self) -> anyhow::Result<Option<BlockNumber>> {
        let mut watch = match self.records.ledger.list_watch()? {
            Some(watch) => watch,
            None => self.begin_watching().await?,
        };

        while let Some((pointer, block)) = watch.pending.pop_front() {
            let candidate = Candidate {
                pointer,
                block,
                notice_from: block,
            };
            match self.adopt(candidate, &watch).await? {
                Ok(()) => {}
                Err(ListError::Invalid(why)) => self.refuse(block, &why, &watch)?,
                Err(ListError::Unavailable(why)) => return self.replace_or_hold(block, &why).await,
            }
        }
        Ok(None)
    }

    async fn begin_watching(&self) -> anyhow::Result<ListWatch> {
        let publisher = self.subscription.publisher;
        let mut watch = self.watch_at(BlockNumber(0));
        match self.newest_on_chain().await? {
            Some((pointer, block)) => {
                watch.hear_of(pointer, block);
            }
            None => tracing::info!(%publisher, "{publisher} has published no campaigns yet"),
        }
        self.store(&watch)?;
        Ok(watch)
    }

    /// With no list pending.
    fn watch_at(&self, block: BlockNumber) -> ListWatch {
        ListWatch {
            publisher: self.subscription.publisher,
            block,
            pending: VecDeque::new(),
        }
    }

    /// A node that is new, or that reads no blocks, can hear of a list only from the chain's
    /// storage.
    async fn newest_on_chain(&self) -> Result<Option<(ListPointer, BlockNumber)>, ChainError> {
        let commitment = self
            .chain
            .commitment_of(self.subscription.publisher)
            .await?;
        Ok(newest_list(commitment))
    }

    fn store(&self, watch: &ListWatch) -> Result<(), LedgerError> {
        let mut update = self.records.update();
        update.list_watch(Some(watch));
        update.commit()
    }

    fn refuse(&self, block: BlockNumber, why: &str, watch: &ListWatch) -> Result<(), LedgerError> {
        let detail =
            format!("the list of block {block} is refused, and the one before it stands: {why}");
        self.alarms.set(AlarmKind::CampaignList, Some(detail))?;
        self.store(watch)
    }

    /// For the list of `block`, which cannot be taken. Returns as [`Self::settle`] does.
    async fn replace_or_hold(
        &self,
        block: BlockNumber,
        why: &str,
    ) -> anyhow::Result<Option<BlockNumber>> {
        let barrier = BlockNumber(block.0 + NOTICE_BLOCKS);
        let is_held_up = self
            .records
            .ledger
            .cursor()?
            .is_some_and(|cursor| cursor >= barrier);
        if is_held_up {
            let is_replaced = self.adopt_in_place_of(block).await?;
            if is_replaced {
                return Ok(None);
            }
        }

        let detail = format!(
            "the list of block {block} is not taken, and intake waits at block {barrier}: {why}"
        );
        self.alarms.set(AlarmKind::CampaignList, Some(detail))?;
        Ok(Some(barrier))
    }

    /// A later list can take the place of a missing one, but is never refused for want of it.
    /// Returns whether one has.
    async fn adopt_in_place_of(&self, missing: BlockNumber) -> anyhow::Result<bool> {
        let newest = self.newest_on_chain().await?;
        let Some((pointer, block)) = newest.filter(|(_, block)| *block > missing) else {
            return Ok(false);
        };

        let candidate = Candidate {
            pointer,
            block,
            notice_from: missing,
        };
        let verdict = self.adopt(candidate, &self.watch_at(block)).await?;
        Ok(verdict.is_ok())
    }

    /// `watch` is stored if the list is adopted.
    async fn adopt(&self, candidate: Candidate, watch: &ListWatch) -> Result<Verdict, StartError> {
        let Candidate {
            pointer,
            block,
            notice_from,
        } = candidate;
        let before = self.records.ledger.edition()?;
        let mut history = match self.fetch(pointer, block, before.is_none()).await {
            Ok(history) => history,
            Err(error) => return Ok(Err(error)),
        };

        if let Some(before) = before {
            let edition = &mut history.in_force;
            if let Err(why) = self.check_link(&before, edition).await {
                return Ok(Err(ListError::Invalid(why)));
            }
            let old = before.campaigns(&self.subscription.folder)?;
            let new = edition.campaigns(&self.subscription.folder)?;
            if let Err(why) = check_succession(&old, &new, notice_from) {
                return Ok(Err(ListError::Invalid(why)));
            }

            history.new_validators = self.records.ledger.new_validators()?;
            history.new_validators.note_list(&old, &new, edition.block);

            // A campaign that leaves the list stays here until its last submission has a verdict.
            let open = self.records.ledger.open_submissions()?;
            for (campaign, manifest) in old.iter().zip(before.manifests) {
                let has_left = new.iter().all(|listed| listed.id != campaign.id);
                let has_work = open
                    .iter()
                    .any(|submission| submission.campaign == campaign.id);
                if has_left && has_work {
                    edition.manifests.push(manifest);
                }
            }
        }

        self.put_in_force(history, block, watch)
    }

    fn put_in_force(
        &self,
        mut history: History,
        block: BlockNumber,
        watch: &ListWatch,
    ) -> Result<Verdict, StartError> {
        let ledger = &self.records.ledger;
        let edition = &history.in_force;
        let published = edition.campaigns(&self.subscription.folder)?;
        history
            .new_validators
            .spare_those_in(&self.subscription.own, &published);
        let admitted = Admitted::of(&self.subscription.own, published, |campaign| {
            ledger.has_taken_in(campaign)
        })?;

        let mut update = self.records.update();
        let cursor = match record_campaigns(ledger, &mut update, &admitted.campaigns, block) {
            Ok(cursor) => cursor,
            // Only this node's own manifests can be at odds with it, and other nodes take the list.
            Err(error) if error.is_bad_input() => {
                let why = format!("{error}; see `campaigns` in the node file");
                return Ok(Err(ListError::Unavailable(why)));
            }
            Err(error) => return Err(error),
        };
        if let Some(first) = self.first_block_for_bans(&history, &admitted.campaigns)? {
            update.cursor(first.min(cursor));
        }
        for campaign in &history.ended {
            update.ended_campaign(campaign);
        }
        update.edition(Some(edition));
        update.new_validators(&history.new_validators);
        update.list_watch(Some(watch));
        update.commit()?;
        tracing::info!(
            block = %edition.block,
            "the list of block {} is in force: {} campaign(s)",
            edition.block,
            admitted.campaigns.len()
        );

        let refusals = admitted.alarm();
        self.campaigns.replace(admitted.campaigns);
        self.alarms.set(AlarmKind::CampaignRefused, refusals)?;
        self.alarms.set(AlarmKind::CampaignList, history.warning)?;
        Ok(Ok(()))
    }

    /// The first block that an ended campaign's bans need, if that is before those of `campaigns`.
    fn first_block_for_bans(
        &self,
        history: &History,
        campaigns: &[Campaign],
    ) -> Result<Option<BlockNumber>, LedgerError> {
        let ledger = &self.records.ledger;
        // A follower binds no payments.
        if ledger.follows()? {
            return Ok(None);
        }

        // A past that is on record, as after an import, is not judged again.
        let mut openings = Vec::new();
        for campaign in campaigns {
            let seen_until = ledger.seen_until(campaign.id)?.unwrap_or_default();
            if seen_until <= campaign.opens_at_block {
                openings.push(campaign.opens_at_block);
            }
        }
        let first_opening = openings.into_iter().min();
        Ok(first_opening.and_then(|opening| history.first_block_for_bans(opening)))
    }

    /// A node that has a list in force knows the past, and only a newcomer must look it up.
    async fn fetch(
        &self,
        pointer: ListPointer,
        block: BlockNumber,
        is_newcomer: bool,
    ) -> Result<History, ListError> {
        let mut reader = ListReader::new(None, self.subscription.netuid)?;
        if is_newcomer {
            return reader.history(pointer, block).await;
        }
        let in_force = reader.edition(pointer, block).await?;
        Ok(History {
            in_force,
            ended: Vec::new(),
            new_validators: NewValidators::default(),
            warning: None,
        })
    }

    /// A list must name the one in force, or one committed since that this node has refused or
    /// could not fetch.
    async fn check_link(&self, before: &Edition, edition: &Edition) -> Result<(), String> {
        let Some(link) = &edition.previous else {
            return Ok(());
        };
        if link.hash == before.pointer.hash && link.block == before.block {
            return Ok(());
        }
        let lies_between = before.block < link.block && link.block < edition.block;
        if lies_between && !self.is_made_up(link).await {
            return Ok(());
        }
        Err(format!(
            "it names {} of block {} as the list before it, and that is {} of block {}",
            link.hash, link.block, before.pointer.hash, before.block
        ))
    }

    /// A block that the endpoint has dropped proves nothing, and the succession is checked in any
    /// case.
    async fn is_made_up(&self, link: &Link) -> bool {
        let mut blocks = self.chain.reader().blocks(link.block..=link.block);
        let read = tokio::time::timeout(LONGEST_LOOK_AT_A_BLOCK, blocks.try_next()).await;
        let Ok(Ok(Some(block))) = read else {
            return false;
        };

        let was_committed = block
            .commitments
            .iter()
            .filter(|event| event.hotkey == self.subscription.publisher)
            .filter_map(|event| ListPointer::decode(&event.payload))
            .any(|pointer| pointer.hash == link.hash);
        !was_committed
    }
}
