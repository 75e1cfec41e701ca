//! Says why a GPU is unfit for an engine. Each answer ends a sentence that begins with its name.

use scrutineer_config::Hardware;

use super::{Gpu, Recovery};

/// The driver's own, and a desktop's.
const MOST_IDLE_MEMORY_MIB: u64 = 2048;

/// A fault that waiting will not mend: the wrong model, or damage.
pub(super) fn defect(gpu: &Gpu, hardware: &Hardware) -> Option<String> {
    if gpu.answers() && !hardware.accepts(&gpu.name) {
        return Some(format!("is of the model {}", gpu.name));
    }
    gpu.damage()
}

impl Gpu {
    /// Why no campaign's engine would get it now, as the end of a sentence that begins with its
    /// name.
    pub fn fault(&self) -> Option<String> {
        self.damage().or_else(|| self.transient_fault())
    }

    pub(crate) fn damage(&self) -> Option<String> {
        let damage = match self.recovery {
            _ if !self.answers() => "does not answer",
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

    pub(super) fn answers(&self) -> bool {
        !self.uuid.is_empty()
    }

    /// A fault that may go away by itself.
    pub(super) fn transient_fault(&self) -> Option<String> {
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
