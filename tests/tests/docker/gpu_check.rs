//! Runs the bundle of `make gpu-check` as a bare host would, but on the CPU and the stand-in driver.

use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use scrutineer_tests::nvml::{Driver, FakeGpu, WELL};
use scrutineer_tests::{output_of, scrutineer};
use serde_json::Value;

struct Report(Value);

impl Report {
    fn is_ok(&self) -> bool {
        self.0["ok"] == true
    }

    fn check(&self, name: &str) -> &Value {
        self.0["checks"]
            .as_array()
            .unwrap()
            .iter()
            .find(|check| check["name"] == name)
            .unwrap()
    }

    fn evidence(&self, name: &str) -> &Value {
        &self.check(name)["evidence"]
    }

    fn assert_failed(&self, name: &str, words: &str) {
        let check = self.check(name);
        assert!(!self.is_ok());
        assert_eq!(check["status"], "failed");
        assert!(
            check["summary"].as_str().unwrap().contains(words),
            "{check}"
        );
    }
}

/// Its `PATH` has only `sh` and `nvidia-smi`.
struct BareHost {
    dir: tempfile::TempDir,
    python: PathBuf,
    driver: Driver,
}

/// The one that set-up installed, or else the user's own.
fn python_with_pytorch() -> Option<PathBuf> {
    let installed = std::env::var("SCRUTINEER_TORCH_PYTHON").ok();
    installed
        .into_iter()
        .chain(["python3".to_owned()])
        .find_map(|python| {
            let output = Command::new(python)
                .args(["-c", "import sys, torch; print(sys.executable)"])
                .output()
                .ok()?;
            output
                .status
                .success()
                .then(|| PathBuf::from(String::from_utf8_lossy(&output.stdout).trim()))
        })
}

impl BareHost {
    fn new(gpus: &[FakeGpu]) -> Self {
        let python = python_with_pytorch().expect("PyTorch is not installed");

        let dir = tempfile::tempdir().unwrap();
        let driver = Driver::new(dir.path(), gpus);
        let host = Self {
            dir,
            python,
            driver,
        };
        std::fs::create_dir(host.path("bin")).unwrap();
        std::os::unix::fs::symlink("/bin/sh", host.path("bin/sh")).unwrap();
        host.driver.install_smi(&host.path("bin"));

        let mut bundler =
            Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("../scripts/gpu-bundle.sh"));
        bundler
            .arg(host.path("gpu-check.pyz"))
            .arg(scrutineer().get_program())
            .env_remove("LD_LIBRARY_PATH");
        println!("{}", output_of(&mut bundler));
        host
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    fn run(&self, flags: &[&str]) -> Report {
        let mut command = Command::new(&self.python);
        command
            .args(["gpu-check.pyz", "--device", "cpu", "--out", "report"])
            .args(flags)
            .current_dir(self.dir.path());
        command
            .env_clear()
            .env("PATH", self.path("bin"))
            .env("LD_LIBRARY_PATH", &self.driver.folder);
        let Output {
            status,
            stdout,
            stderr,
        } = command.output().unwrap();
        println!(
            "{}{}",
            String::from_utf8_lossy(&stdout),
            String::from_utf8_lossy(&stderr)
        );

        let written = std::fs::read(self.path("report/report.json")).unwrap();
        let report = Report(serde_json::from_slice(&written).unwrap());
        assert_eq!(status.code(), Some(if report.is_ok() { 0 } else { 1 }));
        report
    }

    /// From now on, `nvidia-smi` shows these, whatever the driver does.
    fn mislead_smi(&self, gpus: &[FakeGpu]) {
        let parent = tempfile::tempdir_in(self.dir.path()).unwrap().keep();
        Driver::new(&parent, gpus).install_smi(&self.path("bin"));
    }
}

#[test]
fn a_sound_host_passes_every_check_on_its_first_free_gpu() {
    let host = BareHost::new(&[
        FakeGpu {
            processes: 1,
            ..WELL
        },
        WELL,
    ]);
    let report = host.run(&["--starts", "3"]);

    for name in [
        "host", "readings", "busy", "honest", "wrong", "leftover", "noise", "watch",
    ] {
        assert_eq!(
            report.check(name)["status"],
            "passed",
            "{}",
            report.check(name)
        );
    }
    assert!(report.is_ok());

    assert_eq!(report.evidence("host")["gpu"]["uuid"], "GPU-1");
    assert_eq!(
        report.evidence("busy")["nvidia_smi_after"]["GPU-1"]["memory_used_mib"],
        3074.0
    );
    assert_eq!(report.evidence("leftover")["node"][1]["processes"], 1);
    assert_eq!(report.evidence("wrong")["wrong"]["reason"], "wrong_output");
    assert!(report.evidence("noise")["noise"].as_f64().unwrap() > 0.0);
    assert!(host.path("report/report.txt").exists() && host.path("report/logs.tar.gz").exists());
}

#[test]
fn a_disagreement_a_gpu_in_use_and_a_lack_of_time_each_fail_the_report() {
    let host = BareHost::new(&[WELL]);

    host.mislead_smi(&[FakeGpu {
        idle_mib: 900,
        memory_errors: 2,
        ..WELL
    }]);
    let report = host.run(&["--only", "readings"]);
    report.assert_failed("readings", "memory_used_mib 2, and nvidia-smi says 900");
    report.assert_failed("readings", "uncorrected_errors 0, and nvidia-smi says 2");

    // It agrees while the GPU is idle, and then misses the process that takes it.
    host.mislead_smi(&[WELL]);
    let report = host.run(&["--only", "readings", "busy"]);
    assert_eq!(report.check("readings")["status"], "passed");
    report.assert_failed("busy", "processes 1, and nvidia-smi says 0");

    host.run(&["--seconds", "1"])
        .assert_failed("host", "no time was left");

    host.driver.show(&[FakeGpu {
        processes: 1,
        ..WELL
    }]);
    let report = host.run(&[]);
    report.assert_failed("host", "is in use by another process");
    assert_eq!(report.check("honest")["status"], "not run");
}
