//! Asks a server again and again, and waits for one that is down.

use std::time::Duration;

use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep};

use crate::miner::api::Api;

pub(super) const POLL: Duration = Duration::from_secs(1);
/// A validator that restarts is waited for this long.
const PATIENCE: Duration = Duration::from_secs(600);

pub(super) async fn get_patiently<T: DeserializeOwned>(api: &Api, path: &str) -> anyhow::Result<T> {
    let began = Instant::now();
    let mut has_warned = false;
    loop {
        match api.get(path).await {
            Err(error) if began.elapsed() < PATIENCE => {
                if !has_warned {
                    tracing::warn!("{error:#}; trying again for ten minutes");
                    has_warned = true;
                }
                sleep(2 * POLL).await;
            }
            outcome => return outcome,
        }
    }
}
