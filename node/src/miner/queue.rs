//! The queue that a patch would join, as the campaign's validators tell it.

use futures::future::join_all;
use scrutineer_config::CampaignId;
use serde::Serialize;

use super::api::Api;

/// A verdict waits for the panel's slower seats, so each figure is the largest that any gives.
#[derive(Debug, Clone, Copy, Default, Serialize)]
pub(crate) struct QueueAhead {
    /// The submissions that wait for a round. `None` if no validator answers.
    #[serde(rename = "queue")]
    pub waiting: Option<u64>,
    /// From a commitment now to its score. `None` if no validator knows.
    pub expected_wait_s: Option<u64>,
}

impl QueueAhead {
    pub(super) async fn find(campaign: CampaignId, servers: &[Api]) -> Self {
        let answers = join_all(servers.iter().map(|api| api.queue(campaign))).await;
        let queues = Vec::from_iter(answers.into_iter().filter_map(Result::ok));
        Self {
            waiting: queues.iter().map(|queue| queue.total).max(),
            expected_wait_s: queues.iter().filter_map(|it| it.newcomers_wait_s).max(),
        }
    }
}
