//! The host's GPUs, for the metrics and the count of slots.

use std::time::Duration;

use scrutineer_evaluator::Gpu;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

/// However often the metrics are asked for, the driver is asked no more often than this.
const LOOK_EVERY: Duration = Duration::from_secs(30);
const TIME_LIMIT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct GpuWatch(Mutex<Option<Reading>>);

struct Reading {
    taken_at: Instant,
    gpus: Vec<Gpu>,
}

impl GpuWatch {
    /// Those that answer. A driver that fails or hangs shows none.
    pub async fn gpus(&self) -> Vec<Gpu> {
        // Held while the driver is asked, so that requests which come together share its answer.
        let mut newest = self.0.lock().await;
        if let Some(reading) = newest.as_ref()
            && reading.taken_at.elapsed() < LOOK_EVERY
        {
            return reading.gpus.clone();
        }

        let gpus = ask_the_driver().await;
        *newest = Some(Reading {
            taken_at: Instant::now(),
            gpus: gpus.clone(),
        });
        gpus
    }
}

pub(crate) async fn ask_the_driver() -> Vec<Gpu> {
    let Ok(Ok(mut gpus)) = timeout(TIME_LIMIT, scrutineer_evaluator::gpus()).await else {
        return Vec::new();
    };
    gpus.retain(|gpu| !gpu.uuid.is_empty());
    for gpu in &mut gpus {
        // It becomes a metric's label, which is not escaped.
        gpu.name
            .retain(|letter| letter.is_ascii_alphanumeric() || " -".contains(letter));
    }
    gpus
}
