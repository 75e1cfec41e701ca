//! What an evaluator has loaded for each campaign.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use scrutineer_config::{Campaign, CampaignId, Digest};
use scrutineer_report::Failure;

/// One value for each campaign, loaded on first use.
pub(crate) struct Gathered<T> {
    /// By manifest hash. Its lock is never held for long, so that one campaign's download stalls no
    /// other's round.
    known: Mutex<HashMap<Digest, Entry<T>>>,
    /// Held while anything is being gathered.
    pub turn: tokio::sync::Mutex<()>,
}

struct Entry<T> {
    campaign: CampaignId,
    value: Arc<T>,
}

impl<T> Default for Gathered<T> {
    fn default() -> Self {
        Self {
            known: Mutex::default(),
            turn: tokio::sync::Mutex::default(),
        }
    }
}

impl<T> Gathered<T> {
    pub fn find(&self, campaign: &Campaign) -> Option<Arc<T>> {
        let hash = campaign.manifest_hash();
        self.known().get(&hash).map(|entry| entry.value.clone())
    }

    pub async fn find_or_gather(
        &self,
        campaign: &Campaign,
        gather: impl Future<Output = Result<T, Failure>>,
    ) -> Result<Arc<T>, Failure> {
        if let Some(found) = self.find(campaign) {
            return Ok(found);
        }

        let _turn = self.turn.lock().await;
        // Another task may have gathered it while this one waited.
        if let Some(found) = self.find(campaign) {
            return Ok(found);
        }

        let value = Arc::new(Box::pin(gather).await?);
        let entry = Entry {
            campaign: campaign.id,
            value: value.clone(),
        };
        self.known().insert(campaign.manifest_hash(), entry);
        Ok(value)
    }

    pub fn campaigns(&self) -> Vec<CampaignId> {
        self.known().values().map(|entry| entry.campaign).collect()
    }

    /// Drops the campaign's values. Work that is under way keeps its own `Arc` of them.
    pub fn forget(&self, campaign: CampaignId) {
        self.known().retain(|_, entry| entry.campaign != campaign);
    }

    fn known(&self) -> MutexGuard<'_, HashMap<Digest, Entry<T>>> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
