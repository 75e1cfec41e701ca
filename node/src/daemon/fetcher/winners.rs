//! Where gains stack: fetches the patches of winners that the panel has crowned without this node.
//! They are public, and miners ask any seat for them.

use std::collections::BTreeSet;
use std::sync::Arc;

use scrutineer_config::{Campaign, PatchHash};
use scrutineer_ledger::LedgerError;
use scrutineer_protocol::panel::{Authorship, PanelWinner};

use crate::daemon::ports::Fetch;
use crate::daemon::shared::{Campaigns, Records};
use crate::daemon::worker::{Activity, Wake, Worker};

const BLOCKS_BETWEEN_LOOKS: u32 = 5;

pub(in crate::daemon) struct WinnerFetcher {
    pub records: Records,
    pub campaigns: Campaigns,
    pub patch_sources: Arc<dyn Fetch>,
    /// Those that the ledger has been seen to hold whole.
    pub stored: BTreeSet<PatchHash>,
    /// Those whose absence has been logged.
    pub missed: BTreeSet<PatchHash>,
}

impl Worker for WinnerFetcher {
    const JOB: &str = "fetch the winners' patches";

    async fn step(&mut self) -> anyhow::Result<Activity> {
        for campaign in self.campaigns.all() {
            if !campaign.emission.stacks {
                continue;
            }
            for winner in self.records.ledger.stored_panel(campaign.id)?.winners {
                let hash = winner.entry.patch_hash;
                if self.stored.contains(&hash) {
                    continue;
                }
                if self.records.ledger.sound_patch(hash)?.is_some() {
                    self.stored.insert(hash);
                } else {
                    self.fetch_and_store(&campaign, &winner).await?;
                }
            }
        }
        Ok(Activity::Idle)
    }

    fn wake(&self) -> Wake {
        Wake::AfterBlocks(BLOCKS_BETWEEN_LOOKS)
    }
}

impl WinnerFetcher {
    /// A patch that cannot be had is no error, since a lying founder can make a winner up.
    async fn fetch_and_store(
        &mut self,
        campaign: &Campaign,
        winner: &PanelWinner,
    ) -> Result<(), LedgerError> {
        let id = winner.submission;
        let Authorship {
            hotkey, patch_hash, ..
        } = winner.entry;
        let submission = self.records.ledger.find_submission(id)?;
        let accepted = submission.filter(|it| !it.was_refused());
        let commitment = accepted.and_then(|it| it.commitment);

        let sources = &self.patch_sources;
        let fetched = match commitment.filter(|it| it.patch_hash == patch_hash) {
            Some(commitment) => {
                let url = &commitment.retrieval_url;
                sources.fetch(campaign, hotkey, url, patch_hash).await
            }
            None => sources.ask_peers(campaign, hotkey, patch_hash).await,
        };

        match fetched {
            Ok(patch) => {
                let mut update = self.records.update();
                update.patch(&patch);
                update.commit()?;
                tracing::info!(submission = %id, "submission {id}: its winning patch is fetched");
            }
            Err(failure) => {
                if self.missed.insert(patch_hash) {
                    tracing::warn!(
                        submission = %id,
                        "submission {id}: its winning patch cannot be had yet: {failure}"
                    );
                }
            }
        }
        Ok(())
    }
}
