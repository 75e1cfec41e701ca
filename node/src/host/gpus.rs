//! The host's GPUs, for the metrics.

use std::time::Duration;

use scrutineer_evaluator::Gpu;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

/// However often the metrics are asked for, the driver is asked no more often than this.
const LOOK_EVERY: Duration = Duration::from_secs(30);
const TIME_LIMIT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct GpuWatch(Mutex<Option<(Instant, Vec<Gpu>)>>);

impl GpuWatch {
    /// Those that answer. A driver that fails or hangs shows none.
    pub async fn gpus(&self) -> Vec<Gpu> {
        let mut known = self.0.lock().await;
        if let Some((_, gpus)) = known.as_ref().filter(|(at, _)| at.elapsed() < LOOK_EVERY) {
            return gpus.clone();
        }
        let mut gpus = timeout(TIME_LIMIT, scrutineer_evaluator::gpus())
            .await
            .ok()
            .and_then(Result::ok)
            .unwrap_or_default();
        gpus.retain(|gpu| !gpu.uuid.is_empty());
        // It becomes a metric's label, which is not escaped.
        gpus.iter_mut().for_each(|gpu| {
            gpu.name
                .retain(|letter| letter.is_ascii_alphanumeric() || " -".contains(letter))
        });
        known.insert((Instant::now(), gpus)).1.clone()
    }
}
