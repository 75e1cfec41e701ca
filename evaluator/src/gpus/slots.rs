//! Shares a host out among the rounds that run side by side.

use std::sync::Arc;
use std::time::Duration;

use scrutineer_config::{Campaign, DockerSettings, Hardware};
use scrutineer_report::Failure;

use super::fitness::defect;
use super::placement::{Placement, Topology, nearest_cores};
use super::{Gpu, GpuPool, Holder, gpus, listed};
use crate::Settings;

/// A GPU can become fit again while no slot is given back.
const LOOK_AGAIN_AFTER: Duration = Duration::from_secs(30);

/// GPUs and cores that no other slot has, until it is dropped. The default one is the whole host.
#[derive(Default)]
pub struct Slot {
    gpu_pool: Option<Arc<GpuPool>>,
    /// From 1; it marks the slot's containers.
    pub(crate) number: usize,
    cores: Vec<u16>,
    gpu_names: Vec<String>,
}

impl Slot {
    pub fn gpu_names(&self) -> &[String] {
        &self.gpu_names
    }

    /// Where an engine on these GPUs runs.
    pub(crate) async fn placement(
        &self,
        uuids: &[String],
        campaign: &Campaign,
        settings: &DockerSettings,
    ) -> Result<Placement, Failure> {
        let mut found = if uuids.is_empty() {
            Vec::new()
        } else {
            gpus().await?
        };
        let slots = settings.slots_for(campaign.hardware.gpu_count, found.len());
        found.retain(|gpu| uuids.contains(&gpu.uuid));

        let allowed = if self.cores.is_empty() {
            settings.engine_cores().collect()
        } else {
            self.cores.clone()
        };
        let memory_mib = u64::from(campaign.engine.memory_mib) * slots as u64;
        Ok(Topology::of_this_host().place(&allowed, &found, memory_mib))
    }

    pub(super) fn holder(&self, campaign: &Campaign) -> Holder {
        if self.gpu_pool.is_some() {
            Holder::Slot(self.number)
        } else {
            Holder::Campaign(campaign.id)
        }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        if let Some(gpu_pool) = &self.gpu_pool {
            gpu_pool.state().chosen.remove(&Holder::Slot(self.number));
            gpu_pool
                .slots
                .send_modify(|slots| _ = slots.remove(&self.number));
        }
    }
}

impl GpuPool {
    /// Callers are served in order, so a campaign that needs many GPUs is not starved by those that
    /// need few.
    pub async fn take_slot(
        self: &Arc<Self>,
        campaign: &Campaign,
        settings: &Settings,
    ) -> Result<Slot, Failure> {
        let _turn = self.queue.lock().await;
        let mut slots = self.slots.subscribe();
        let hardware = &campaign.hardware;
        let needed = usize::from(hardware.gpu_count);
        loop {
            let mut found = offered_gpus(campaign, settings).await?;
            // One that does not answer counts, so that the others' share of cores stays the same.
            found.retain(|gpu| settings.any_gpu || !gpu.answers() || hardware.accepts(&gpu.name));

            if self.count_sound(&found, hardware, settings) < needed {
                // This fails, and names each GPU's fault. To wait would only drain the other
                // campaigns' slots.
                self.choose(&Slot::default(), campaign, settings).await?;
            }

            let slots_in_use = slots.borrow().len();
            let slot_count = settings.docker.slots_for(hardware.gpu_count, found.len());
            let core_share = settings.docker.engine_cores().count() / slot_count;
            let has_gpus = slots_in_use == 0 || self.count_untaken(&found) >= needed;
            let has_cores = self.free_cores(&settings.docker).len() >= core_share;

            let reserved = if has_gpus && has_cores {
                self.reserve(&settings.docker)
            } else {
                None
            };
            if let Some(mut slot) = reserved {
                match self.choose(&slot, campaign, settings).await {
                    Ok(uuids) => {
                        found.retain(|gpu| uuids.contains(&gpu.uuid));
                        let free = self.free_cores(&settings.docker);
                        self.give_cores(&mut slot, nearest_cores(free, core_share, &found));
                        slot.gpu_names = found.into_iter().map(|gpu| gpu.name).collect();
                        return Ok(slot);
                    }
                    Err(failure) if slots_in_use == 0 => return Err(failure),
                    // Another slot may give back GPUs that are fit.
                    Err(_) => {}
                }
            }

            let one_is_given_back = slots.wait_for(|slots| slots.len() < slots_in_use);
            let _ = tokio::time::timeout(LOOK_AGAIN_AFTER, one_is_given_back).await;
        }
    }

    /// How many have no lasting fault.
    fn count_sound(&self, gpus: &[Gpu], hardware: &Hardware, settings: &Settings) -> usize {
        if settings.any_gpu {
            return gpus.len();
        }
        gpus.iter()
            .filter(|gpu| {
                self.state()
                    .lasting_fault(gpu, hardware, settings)
                    .is_none()
            })
            .count()
    }

    fn count_untaken(&self, gpus: &[Gpu]) -> usize {
        gpus.iter()
            .filter(|gpu| !self.state().is_taken(gpu, None))
            .count()
    }

    /// A slot with no cores yet, if a number is free. Its cores depend on which GPUs it gets.
    fn reserve(self: &Arc<Self>, settings: &DockerSettings) -> Option<Slot> {
        let number = (1..=settings.most_slots()).find(|number| !self.is_in_use(*number))?;
        self.slots
            .send_modify(|slots| _ = slots.insert(number, Vec::new()));
        Some(Slot {
            gpu_pool: Some(self.clone()),
            number,
            cores: Vec::new(),
            gpu_names: Vec::new(),
        })
    }

    fn free_cores(&self, settings: &DockerSettings) -> Vec<u16> {
        let taken = self.slots.borrow();
        settings
            .engine_cores()
            .filter(|core| !taken.values().any(|theirs| theirs.contains(core)))
            .collect()
    }

    fn give_cores(&self, slot: &mut Slot, cores: Vec<u16>) {
        self.slots
            .send_modify(|slots| _ = slots.insert(slot.number, cores.clone()));
        slot.cores = cores;
    }

    pub fn is_in_use(&self, slot: usize) -> bool {
        self.slots.borrow().contains_key(&slot)
    }
}

/// How many of the campaign's rounds the host can run side by side. It fails if that is none.
pub(crate) async fn count_slots(
    campaign: &Campaign,
    settings: &Settings,
) -> Result<usize, Failure> {
    let hardware = &campaign.hardware;
    let found = offered_gpus(campaign, settings).await?;
    let defects: Vec<String> = found
        .iter()
        .filter_map(|gpu| Some(format!("GPU {} {}", gpu.index, defect(gpu, hardware)?)))
        .collect();

    let sound = found.len() - defects.len();
    if sound < usize::from(hardware.gpu_count) {
        return Err(Failure::host(format!(
            "campaign {} needs {} of {:?}, and the host has {sound}. {}",
            campaign.id,
            hardware.gpu_count,
            hardware.gpu_names,
            defects.join("; ")
        )));
    }
    Ok(settings.docker.slots_for(hardware.gpu_count, sound))
}

/// The GPUs that the operator offers. The driver is loaded only for a campaign that needs it.
pub(crate) async fn offered_gpus(
    campaign: &Campaign,
    settings: &Settings,
) -> Result<Vec<Gpu>, Failure> {
    if campaign.hardware.gpu_count == 0 {
        Ok(Vec::new())
    } else {
        listed(gpus().await?, &settings.docker.gpus)
    }
}
