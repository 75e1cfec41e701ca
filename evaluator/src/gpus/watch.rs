//! Watches an engine's GPUs while it runs: their use, and the errors that their driver reports.

use std::collections::BTreeSet;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::bitmasks::event::EventTypes;
use nvml_wrapper::enum_wrappers::device::Clock;
use nvml_wrapper::enums::event::XidError;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, EventSet, Nvml};
use scrutineer_report::Failure;
use serde::Serialize;
use tokio::sync::oneshot;

use super::driver;
use crate::OrHostFault;

const LOOK_EVERY: Duration = Duration::from_millis(250);
const LAST_LOOK_LIMIT: Duration = Duration::from_secs(60);
/// A faulting kernel can raise errors without end.
const EVENTS_IN_A_LOOK: usize = 64;

/// Of one GPU, over one start.
#[derive(Debug, Clone, Default, Serialize)]
pub(crate) struct Usage {
    pub uuid: String,
    looks: u32,
    pub most_memory_mib: u64,
    most_watts: u32,
    least_clock_mhz: Option<u32>,
    most_clock_mhz: Option<u32>,
    /// Those in which heat or power held its clock down.
    throttled_looks: u32,
    pub xids: BTreeSet<u64>,
}

/// Dropping it ends the watch.
pub(crate) struct Watch {
    stop: mpsc::Sender<()>,
    outcome: oneshot::Receiver<Result<Vec<Usage>, NvmlError>>,
}

impl Watch {
    pub async fn start(uuids: Vec<String>) -> Result<Self, Failure> {
        let nvml = driver::ask(|nvml| Ok(nvml.clone())).await?;
        let ((stop, stopped), (report, outcome)) = (mpsc::channel(), oneshot::channel());
        let thread = std::thread::Builder::new()
            .spawn(move || _ = report.send(watch(&nvml, &uuids, &stopped)));
        thread
            .or_host_fault("watch the GPUs")
            .map(|_| Self { stop, outcome })
    }

    pub async fn finish(self) -> Result<Vec<Usage>, Failure> {
        let doing = "watch the GPUs";
        drop(self.stop);
        let outcome = tokio::time::timeout(LAST_LOOK_LIMIT, self.outcome)
            .await
            .or_host_fault(doing)?;
        outcome.or_host_fault(doing)?.or_host_fault(doing)
    }
}

fn watch(
    nvml: &Nvml,
    uuids: &[String],
    stopped: &mpsc::Receiver<()>,
) -> Result<Vec<Usage>, NvmlError> {
    let mut watched = Vec::new();
    for uuid in uuids {
        let device = nvml.device_by_uuid(uuid.as_str())?;
        // Not every kind of GPU, nor a virtual one, has events.
        let events = nvml.create_event_set().ok();
        let events = events.and_then(|set| {
            device
                .register_events(EventTypes::CRITICAL_XID_ERROR, set)
                .ok()
        });
        watched.push((
            device,
            events,
            Usage {
                uuid: uuid.clone(),
                ..Usage::default()
            },
        ));
    }
    loop {
        let is_last = stopped.recv_timeout(LOOK_EVERY) != Err(RecvTimeoutError::Timeout);
        watched
            .iter_mut()
            .for_each(|(device, events, usage)| usage.look(device, events.as_ref()));
        if is_last {
            return Ok(watched.into_iter().map(|(.., usage)| usage).collect());
        }
    }
}

impl Usage {
    fn look(&mut self, device: &Device, events: Option<&EventSet>) {
        let throttling = ThrottleReasons::HW_SLOWDOWN
            | ThrottleReasons::SW_THERMAL_SLOWDOWN
            | ThrottleReasons::SW_POWER_CAP;
        let clock = device.clock_info(Clock::SM).ok();
        self.looks += 1;
        self.most_memory_mib = self
            .most_memory_mib
            .max(device.memory_info().map_or(0, |memory| memory.used >> 20));
        self.most_watts = self
            .most_watts
            .max(device.power_usage().unwrap_or(0) / 1000);
        self.least_clock_mhz = self.least_clock_mhz.into_iter().chain(clock).min();
        self.most_clock_mhz = self.most_clock_mhz.max(clock);
        self.throttled_looks += u32::from(
            device
                .current_throttle_reasons()
                .is_ok_and(|it| it.intersects(throttling)),
        );
        for event in std::iter::from_fn(|| events?.wait(0).ok()).take(EVENTS_IN_A_LOOK) {
            self.xids.extend(event.event_data.map(|xid| {
                if let XidError::Value(number) = xid {
                    number
                } else {
                    0
                }
            }));
        }
    }
}
