//! Chooses the GPUs for each engine, and says what their state during it means for its report.

mod driver;
mod memory;
mod placement;
pub(crate) mod resets;
mod sickness;
mod slots;
mod watch;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

pub use driver::{Gpu, Recovery, gpus};
pub(crate) use memory::check_memory;
pub(crate) use placement::Placement;
use scrutineer_config::{Campaign, CampaignId, Hardware};
use scrutineer_report::{Failure, Reason};
use sickness::SickList;
pub use slots::Slot;
pub(crate) use slots::{count_slots, on_offer};
pub(crate) use watch::{Usage, Watch};

use crate::Settings;

/// Memory that fails, a broken NVLink, and a GPU that has left the bus. A bad kernel can cause most others, such as
/// 13, 31, 43 and 45, and those must not let a patch bench a host.
const HARDWARE_XIDS: [u64; 5] = [48, 64, 74, 79, 95];
/// Memory errors that the GPU has mended, or will. They harm no start, and are no patch's doing.
const HARMLESS_XIDS: [u64; 2] = [63, 92];
/// For the driver to take back what the last engine held, and for the GPU to cool.
const SETTLING_TIME: Duration = Duration::from_secs(30);
/// The driver's own, and a desktop's.
const MOST_IDLE_MEMORY_MIB: u64 = 2048;

#[derive(Default)]
pub(crate) struct Rack {
    state: Mutex<State>,
    /// The cores of each slot that is in use, by its number.
    slots: tokio::sync::watch::Sender<BTreeMap<usize, Vec<u16>>>,
    queue: tokio::sync::Mutex<()>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Holder {
    Slot(usize),
    /// On a host that runs one engine at a time.
    Campaign(CampaignId),
}

#[derive(Default)]
struct State {
    /// By UUID. Timings from two GPUs cannot be compared, so a holder keeps its own while they are fit.
    chosen: HashMap<Holder, Vec<String>>,
    sick_list: SickList,
    last_engine_ended: Option<Instant>,
}

impl Rack {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The UUIDs of those that the next engine gets. When it must change them, it fails once, which spoils any
    /// comparison that is under way.
    pub async fn choose(
        &self,
        slot: &Slot,
        campaign: &Campaign,
        settings: &Settings,
    ) -> Result<Vec<String>, Failure> {
        if campaign.hardware.gpu_count == 0 {
            return Ok(Vec::new());
        }
        let (holder, began) = (slot.holder(campaign), Instant::now());
        loop {
            let found = listed(gpus().await?, &settings.docker.gpus)?;
            if let Some(outcome) =
                self.state()
                    .choose((holder, began), &campaign.hardware, &found, settings)
            {
                return outcome;
            }
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
    }

    /// The failure that the driver's errors make of a start, whatever the engine answered.
    pub fn judge(&self, usages: &[Usage], settings: &Settings) -> Option<Failure> {
        let (mut state, mut failure) = (self.state(), None);
        state.last_engine_ended = Some(Instant::now());
        for Usage { uuid, xids, .. } in usages {
            if let Some(xid) = xids.iter().find(|xid| HARDWARE_XIDS.contains(xid)) {
                state.set_aside(uuid, &format!("Xid {xid}"), settings);
                failure = Some(Failure::host(format!(
                    "GPU {uuid} has a hardware fault, Xid {xid}, and is set aside"
                )));
            } else if let Some(xid) = xids.iter().find(|xid| !HARMLESS_XIDS.contains(xid)) {
                failure.get_or_insert_with(|| {
                    Failure::new(Reason::GpuError, format!("the driver reported Xid {xid}"))
                });
            }
        }
        failure
    }

    /// Not every sick GPU says so, and one that fails at once is always free for the next round.
    pub fn note_baseline(
        &self,
        campaign: CampaignId,
        gpus: &[String],
        has_passed: bool,
        settings: &Settings,
    ) {
        let mut state = self.state();
        for uuid in state.sick_list.note_baseline(campaign, gpus, has_passed) {
            state.set_aside(
                &uuid,
                "the baseline failed on it twice, and passed on another",
                settings,
            );
        }
    }
}

impl State {
    fn set_aside(&mut self, uuid: &String, after: &str, settings: &Settings) {
        self.sick_list.add(uuid, after, settings);
        self.chosen.retain(|_, chosen| !chosen.contains(uuid));
    }

    /// What no other slot's end will mend.
    fn lasting_fault(&self, gpu: &Gpu, hardware: &Hardware, settings: &Settings) -> Option<String> {
        let set_aside = self
            .sick_list
            .find(&gpu.uuid, settings)
            .map(|after| format!("is set aside after {after}"));
        set_aside.or_else(|| defect(gpu, hardware))
    }

    fn is_taken(&self, gpu: &Gpu, but_by: Option<Holder>) -> bool {
        let mut others = self
            .chosen
            .iter()
            .filter(|(by, _)| matches!(by, Holder::Slot(_)) && Some(**by) != but_by);
        others.any(|(_, theirs)| theirs.contains(&gpu.uuid))
    }

    /// `None` while the last engine's GPUs may still be settling.
    fn choose(
        &mut self,
        (holder, began): (Holder, Instant),
        hardware: &Hardware,
        found: &[Gpu],
        settings: &Settings,
    ) -> Option<Result<Vec<String>, Failure>> {
        let (
            Hardware {
                gpu_count,
                gpu_names,
                ..
            },
            mut fit,
            mut faults,
        ) = (hardware, Vec::new(), Vec::new());
        for gpu in found.iter().filter(|gpu| !self.is_taken(gpu, Some(holder))) {
            match self
                .fault(gpu, hardware, settings)
                .filter(|_| !settings.any_gpu)
            {
                Some(fault) => faults.push(format!("GPU {} {fault}", gpu.index)),
                None => fit.push(gpu),
            }
        }
        let (chosen, faults) = (self.chosen.get(&holder), faults.join("; "));
        let outcome = match chosen {
            Some(chosen)
                if chosen
                    .iter()
                    .all(|uuid| fit.iter().any(|gpu| gpu.uuid == *uuid)) =>
            {
                Ok(chosen.clone())
            }
            Some(_) => Err(format!("the campaign's GPUs are no longer fit: {faults}")),
            None => match placement::close_together(&fit, usize::from(*gpu_count)) {
                Some(group) => Ok(group.into_iter().map(|gpu| gpu.uuid.clone()).collect()),
                None => {
                    let fit = fit.len();
                    Err(format!(
                        "the campaign needs {gpu_count} GPU(s) of {gpu_names:?}, and {fit} are fit. {faults}"
                    ))
                }
            },
        };
        match &outcome {
            Ok(chosen) => self.chosen.insert(holder, chosen.clone()),
            Err(_)
                if self
                    .last_engine_ended
                    .is_some_and(|ended| ended.min(began).elapsed() < SETTLING_TIME) =>
            {
                return None;
            }
            Err(_) => self.chosen.remove(&holder),
        };
        Some(outcome.map_err(Failure::host))
    }

    fn fault(&self, gpu: &Gpu, hardware: &Hardware, settings: &Settings) -> Option<String> {
        self.lasting_fault(gpu, hardware, settings)
            .or_else(|| gpu.passing_fault())
    }
}

/// What waiting will not mend.
fn defect(gpu: &Gpu, hardware: &Hardware) -> Option<String> {
    if !gpu.uuid.is_empty() && !hardware.accepts(&gpu.name) {
        return Some(format!("is of the model {}", gpu.name));
    }
    gpu.damage()
}

impl Gpu {
    /// Why no campaign's engine would get it now, as the end of a sentence that begins with its name.
    pub fn fault(&self) -> Option<String> {
        self.damage().or_else(|| self.passing_fault())
    }

    pub(crate) fn damage(&self) -> Option<String> {
        let damage = match self.recovery {
            _ if self.uuid.is_empty() => "does not answer",
            Some(Recovery::Reboot) => "needs the host to be rebooted, says its driver",
            Some(Recovery::Reset | Recovery::Drain) => {
                "needs a reset, says its driver: run `nvidia-smi --gpu-reset`"
            }
            None if self.uncorrected_errors > Some(0) => {
                "has uncorrected memory errors, and needs a reset"
            }
            None => return None,
        };
        Some(damage.into())
    }

    fn passing_fault(&self) -> Option<String> {
        let used_mib = self.memory_used_bytes.unwrap_or(0) >> 20;
        if self.processes > 0 {
            Some("is in use by another process".into())
        } else if used_mib > MOST_IDLE_MEMORY_MIB {
            Some(format!("has {used_mib} MiB of its memory in use"))
        } else {
            self.is_slowed.then(|| "is slowed by heat or power".into())
        }
    }
}

/// Those that the operator lists, in that order; with no list, all.
fn listed(all: Vec<Gpu>, names: &[String]) -> Result<Vec<Gpu>, Failure> {
    let mut listed = Vec::new();
    for name in names {
        let gpu = all
            .iter()
            .find(|gpu| *name == gpu.index.to_string() || name.eq_ignore_ascii_case(&gpu.uuid));
        // One that does not answer has no UUID to be found by.
        let gpu = gpu.or_else(|| all.iter().find(|gpu| gpu.uuid.is_empty()));
        let gpu = gpu.ok_or_else(|| {
            Failure::host(format!("the host has no GPU with the index or UUID {name}"))
        })?;
        if !listed.contains(gpu) {
            listed.push(gpu.clone());
        }
    }
    Ok(if names.is_empty() { all } else { listed })
}
