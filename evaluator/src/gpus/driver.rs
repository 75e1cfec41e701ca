//! The host's GPUs, as NVIDIA's driver shows them through NVML.

use std::sync::Arc;
use std::time::Duration;

use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::enum_wrappers::device::{EccCounter, MemoryError, TemperatureSensor};
use nvml_wrapper::enums::device::SampleValue;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::structs::device::FieldId;
use nvml_wrapper::sys_exports::field_id::NVML_FI_DEV_GET_GPU_RECOVERY_ACTION;
use nvml_wrapper::{Device, Nvml};
use scrutineer_report::Failure;
use serde::Serialize;
use tokio::sync::Mutex;

use crate::{OrHostFault, blocking};

/// With no persistence daemon, the driver takes seconds to wake a large host's GPUs.
const TIME_LIMIT: Duration = Duration::from_secs(60);
const MOST_CORES: u16 = 1024;

/// It is held for a whole question, so a driver that hangs keeps one thread and no more.
static DRIVER: Mutex<Option<Arc<Nvml>>> = Mutex::const_new(None);

/// A figure that a GPU does not have is `None`.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Gpu {
    pub index: u32,
    /// This and `name` are empty for a GPU that does not answer.
    pub uuid: String,
    pub name: String,
    pub celsius: Option<u32>,
    pub memory_used_bytes: Option<u64>,
    /// How many processes compute on it.
    pub processes: u32,
    /// ECC errors since the driver loaded.
    pub uncorrected_errors: Option<u64>,
    /// Whether its hardware has lowered its clock, for heat or power.
    pub is_slowed: bool,
    /// What the driver says must be done before it can work again.
    pub recovery: Option<Recovery>,
    /// The cores on its own NUMA node. It is empty where the driver does not say.
    pub near_cores: Vec<u16>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Recovery {
    Reset,
    Reboot,
    /// Its peer-to-peer traffic must stop, after which it may ask for more.
    Drain,
}

/// All of the host's GPUs. It fails where there is no driver.
pub async fn gpus() -> Result<Vec<Gpu>, Failure> {
    ask(|nvml| {
        let count = nvml.device_count()?;
        Ok((0..count).map(|index| gpu_at(nvml, index)).collect())
    })
    .await
}

/// A GPU that does not answer is still listed, with only its index.
fn gpu_at(nvml: &Nvml, index: u32) -> Gpu {
    let gpu = nvml.device_by_index(index).and_then(|device| read(&device));
    Gpu {
        index,
        ..gpu.unwrap_or_default()
    }
}

pub(super) async fn ask<T: Send + 'static>(
    question: impl FnOnce(&Arc<Nvml>) -> Result<T, NvmlError> + Send + 'static,
) -> Result<T, Failure> {
    let answer = async {
        let mut driver = DRIVER.lock().await;
        blocking(move || {
            let nvml = match driver.take() {
                Some(nvml) => nvml,
                None => Arc::new(Nvml::init().or_host_fault("load the GPU driver")?),
            };
            let answer = question(&nvml).or_host_fault("ask the GPU driver")?;
            // It is put back only on success. After an error it is loaded afresh, since it may have
            // been upgraded.
            *driver = Some(nvml);
            Ok(answer)
        })
        .await
    };
    tokio::time::timeout(TIME_LIMIT, answer)
        .await
        .or_host_fault("get an answer from the GPU driver")?
}

fn read(device: &Device) -> Result<Gpu, NvmlError> {
    Ok(Gpu {
        index: 0,
        uuid: device.uuid()?,
        name: device.name()?,
        celsius: if_supported(device.temperature(TemperatureSensor::Gpu))?,
        memory_used_bytes: if_supported(device.memory_info())?.map(|memory| memory.used),
        processes: if_supported(device.running_compute_processes_count())?.unwrap_or(0),
        uncorrected_errors: if_supported(
            device.total_ecc_errors(MemoryError::Uncorrected, EccCounter::Volatile),
        )?,
        is_slowed: if_supported(device.current_throttle_reasons())?
            .is_some_and(|reasons| reasons.contains(ThrottleReasons::HW_SLOWDOWN)),
        recovery: recovery(device),
        near_cores: near_cores(device),
    })
}

/// Older drivers do not know the field.
fn recovery(device: &Device) -> Option<Recovery> {
    let samples = device
        .field_values_for(&[FieldId(NVML_FI_DEV_GET_GPU_RECOVERY_ACTION)])
        .ok()?;
    let SampleValue::U32(action) = samples.into_iter().next()?.ok()?.value.ok()? else {
        return None;
    };
    // The values of NVML's `nvmlDeviceGpuRecoveryAction_t`.
    match action {
        0 => None,
        2 => Some(Recovery::Reboot),
        3 => Some(Recovery::Drain),
        _ => Some(Recovery::Reset),
    }
}

fn near_cores(device: &Device) -> Vec<u16> {
    let mask = device
        .cpu_affinity(usize::from(MOST_CORES / 64))
        .unwrap_or_default();
    (0..MOST_CORES)
        .filter(|core| {
            let word = mask.get(usize::from(core / 64)).copied().unwrap_or(0);
            (word >> (core % 64)) & 1 == 1
        })
        .collect()
}

/// `None` for a figure that this GPU or driver does not offer, or that this user may not read.
fn if_supported<T>(figure: Result<T, NvmlError>) -> Result<Option<T>, NvmlError> {
    match figure {
        Err(
            NvmlError::NotSupported | NvmlError::NoPermission | NvmlError::FailedToLoadSymbol(_),
        ) => Ok(None),
        other => other.map(Some),
    }
}
