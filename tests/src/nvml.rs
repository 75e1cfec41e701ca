//! A stand-in for NVIDIA's management library, which the real nvml-wrapper loads.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::output_of;

#[derive(Clone, Copy)]
pub struct FakeGpu {
    pub name: &'static str,
    pub idle_mib: u64,
    /// While an engine is watched.
    pub busy_mib: u64,
    pub processes: u32,
    pub memory_errors: u64,
    pub is_slowed: bool,
    /// It is reported once in each start, unless it is 0.
    pub xid: u64,
    pub is_lost: bool,
    /// What the driver asks for: 0 nothing, 1 a reset, 2 a reboot, 3 to drain P2P traffic, 4 to drain and reset.
    pub recovery_action: u32,
    /// A bit for each core. With none, the driver does not support the question.
    pub near_cores: u64,
}

pub const WELL: FakeGpu = FakeGpu {
    name: "NVIDIA H200",
    idle_mib: 2,
    busy_mib: 100_000,
    processes: 0,
    memory_errors: 0,
    is_slowed: false,
    xid: 0,
    is_lost: false,
    recovery_action: 0,
    near_cores: 0,
};

/// Among NVML's throttle reasons.
const HARDWARE_SLOWDOWN: u64 = 8;

impl FakeGpu {
    /// As `nvml/stand_in.c` reads it.
    fn state_line(&self) -> String {
        let figures: [u64; 9] = [
            self.idle_mib,
            self.busy_mib,
            self.processes.into(),
            self.memory_errors,
            if self.is_slowed { HARDWARE_SLOWDOWN } else { 0 },
            self.xid,
            self.is_lost.into(),
            self.recovery_action.into(),
            self.near_cores,
        ];
        let figures = figures.map(|figure| figure.to_string()).join(" ");
        format!("{figures} {}\n", self.name)
    }
}

pub struct Driver {
    /// For `LD_LIBRARY_PATH`.
    pub folder: PathBuf,
}

impl Driver {
    pub fn new(parent: &Path, gpus: &[FakeGpu]) -> Self {
        let driver = Self {
            folder: parent.join("driver"),
        };
        std::fs::create_dir(&driver.folder).unwrap();
        driver.compile(
            "stand_in.c",
            &["-shared", "-fPIC", "-Wl,-soname,libnvidia-ml.so.1"],
            &driver.library(),
        );
        driver.show(gpus);
        driver
    }

    /// Puts an `nvidia-smi` that shows this driver's GPUs into `programs`.
    pub fn install_smi(&self, programs: &Path) {
        self.compile("smi.c", &[], &programs.join("nvidia-smi"));
    }

    fn compile(&self, source: &str, flags: &[&str], output: &Path) {
        let mut compiler = Command::new("cc");
        compiler.args(["-std=c2x", "-Wall", "-Werror"]).args(flags);
        compiler
            .arg(format!("-DSTATE={:?}", self.folder.join("state")))
            .arg("-o")
            .arg(output);
        output_of(
            compiler.arg(
                Path::new(env!("CARGO_MANIFEST_DIR"))
                    .join("nvml")
                    .join(source),
            ),
        );
    }

    pub fn library(&self) -> PathBuf {
        self.folder.join("libnvidia-ml.so.1")
    }

    /// Their UUIDs are `GPU-0` and on.
    pub fn show(&self, gpus: &[FakeGpu]) {
        let state: String = gpus.iter().map(FakeGpu::state_line).collect();
        std::fs::write(self.folder.join("state"), state).unwrap();
    }
}
