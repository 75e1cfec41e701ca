//! Shares a host out among the rounds that run side by side.

use std::sync::Arc;
use std::time::Duration;

use scrutineer_config::{Campaign, DockerSettings, Hardware};
use scrutineer_report::Failure;

use super::placement::{Placement, Topology, nearest};
use super::{Gpu, Holder, Rack, defect, gpus, listed};
use crate::Settings;

/// A GPU can become fit again while no slot is given back.
const LOOK_AGAIN_AFTER: Duration = Duration::from_secs(30);

/// GPUs and cores that no other slot has, until it is dropped. The default one is the whole host.
#[derive(Default)]
pub struct Slot {
    rack: Option<Arc<Rack>>,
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
        let mut own = if uuids.is_empty() {
            Vec::new()
        } else {
            gpus().await?
        };
        let slots = settings.slots_for(campaign.hardware.gpu_count, own.len());
        own.retain(|gpu| uuids.contains(&gpu.uuid));
        let allowed = if self.cores.is_empty() {
            settings.engine_cores().collect()
        } else {
            self.cores.clone()
        };
        let memory_mib = u64::from(campaign.engine.memory_mib) * slots as u64;
        Ok(Topology::of_this_host().place(&allowed, &own, memory_mib))
    }

    pub(super) fn holder(&self, campaign: &Campaign) -> Holder {
        if self.rack.is_some() {
            Holder::Slot(self.number)
        } else {
            Holder::Campaign(campaign.id)
        }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        if let Some(rack) = &self.rack {
            rack.state().chosen.remove(&Holder::Slot(self.number));
            rack.slots
                .send_modify(|slots| _ = slots.remove(&self.number));
        }
    }
}

impl Rack {
    /// Callers are served in order, so a campaign that needs many GPUs is not starved by those that need few.
    pub async fn take_slot(
        self: &Arc<Self>,
        campaign: &Campaign,
        settings: &Settings,
    ) -> Result<Slot, Failure> {
        let (_turn, mut slots) = (self.queue.lock().await, self.slots.subscribe());
        let (hardware, needed) = (&campaign.hardware, usize::from(campaign.hardware.gpu_count));
        loop {
            let mut found = on_offer(campaign, settings).await?;
            // One that does not answer counts, so that the others' share of the cores stays the same.
            found.retain(|gpu| {
                settings.any_gpu || gpu.uuid.is_empty() || hardware.accepts(&gpu.name)
            });
            let is_sound = |gpu: &&Gpu| {
                settings.any_gpu
                    || self
                        .state()
                        .lasting_fault(gpu, hardware, settings)
                        .is_none()
            };
            // It fails, with each GPU's fault. To wait would only drain the other campaigns' slots.
            if found.iter().filter(is_sound).count() < needed {
                self.choose(&Slot::default(), campaign, settings).await?;
            }
            let (others, count) = (
                slots.borrow().len(),
                settings.docker.slots_for(hardware.gpu_count, found.len()),
            );
            let has_gpus = others == 0
                || found
                    .iter()
                    .filter(|gpu| !self.state().is_taken(gpu, None))
                    .count()
                    >= needed;
            let share = settings.docker.engine_cores().count() / count;
            let has_cores = self.free_cores(&settings.docker).len() >= share;
            if has_gpus
                && has_cores
                && let Some(mut slot) = self.reserve(&settings.docker)
            {
                match self.choose(&slot, campaign, settings).await {
                    Ok(uuids) => {
                        found.retain(|gpu| uuids.contains(&gpu.uuid));
                        self.give_cores(
                            &mut slot,
                            nearest(self.free_cores(&settings.docker), share, &found),
                        );
                        slot.gpu_names = found.into_iter().map(|gpu| gpu.name).collect();
                        return Ok(slot);
                    }
                    Err(failure) if others == 0 => return Err(failure),
                    Err(_) => {}
                }
            }
            let _ = tokio::time::timeout(
                LOOK_AGAIN_AFTER,
                slots.wait_for(|slots| slots.len() < others),
            )
            .await;
        }
    }

    /// A slot with no cores yet, if a number is free. Its cores depend on which GPUs it gets.
    fn reserve(self: &Arc<Self>, settings: &DockerSettings) -> Option<Slot> {
        let number = (1..=settings.most_slots()).find(|number| !self.is_in_use(*number))?;
        self.slots
            .send_modify(|slots| _ = slots.insert(number, Vec::new()));
        Some(Slot {
            rack: Some(self.clone()),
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

pub(crate) async fn count_slots(
    campaign: &Campaign,
    settings: &Settings,
) -> Result<usize, Failure> {
    let (
        hardware @ Hardware {
            gpu_count,
            gpu_names,
            ..
        },
        found,
    ) = (&campaign.hardware, on_offer(campaign, settings).await?);
    let defects = Vec::from_iter(
        found
            .iter()
            .filter_map(|gpu| Some(format!("GPU {} {}", gpu.index, defect(gpu, hardware)?))),
    );
    match found.len() - defects.len() {
        sound if sound >= usize::from(*gpu_count) => {
            Ok(settings.docker.slots_for(*gpu_count, sound))
        }
        sound => Err(Failure::host(format!(
            "campaign {} needs {gpu_count} of {gpu_names:?}, and the host has {sound}. {}",
            campaign.id,
            defects.join("; ")
        ))),
    }
}

/// The driver is loaded only for a campaign that needs it.
pub(crate) async fn on_offer(
    campaign: &Campaign,
    settings: &Settings,
) -> Result<Vec<Gpu>, Failure> {
    if campaign.hardware.gpu_count == 0 {
        Ok(Vec::new())
    } else {
        listed(gpus().await?, &settings.docker.gpus)
    }
}
