//! How much work this validator does side by side, for the waits that it tells miners.

use std::sync::OnceLock;
use std::time::Duration;

use scrutineer_config::{Campaign, DockerSettings, NodeFile};
use scrutineer_protocol::forecast::Host;

use crate::host::gpus::ask_the_driver;

pub(super) struct Capacity {
    /// With the most slots that any campaign could have.
    host: Host,
    /// `None` where rounds go to a fleet.
    docker: Option<DockerSettings>,
    gpus_found: OnceLock<usize>,
}

impl Capacity {
    pub fn of(file: &NodeFile) -> Self {
        let host = Host {
            slots: file.most_slots(),
            builds_apart: file.builds_apart(),
            block_time: Duration::from_millis(file.chain.block_ms),
            retiming_starts_per_day: file.retiming.starts_per_day,
        };
        Self {
            host,
            docker: file.nomad.is_none().then(|| file.docker.clone()),
            gpus_found: OnceLock::new(),
        }
    }

    /// The driver is asked only where its answer could change the number of slots.
    pub async fn count_the_gpus(&self) {
        let lists_no_gpus = self.docker.as_ref().is_some_and(|it| it.gpus.is_empty());
        if self.host.slots > 1 && lists_no_gpus {
            let found = ask_the_driver().await.len();
            self.gpus_found.get_or_init(|| found);
        }
    }

    pub fn host_for(&self, campaign: &Campaign) -> Host {
        let Some(docker) = &self.docker else {
            return self.host;
        };
        let gpus = match docker.gpus.len() {
            0 => self.gpus_found.get().copied().unwrap_or(usize::MAX),
            listed => listed,
        };
        Host {
            slots: docker.slots_for(campaign.hardware.gpu_count, gpus),
            ..self.host
        }
    }
}
