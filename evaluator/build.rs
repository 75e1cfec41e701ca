//! Compiles the relay as a static program, so that it runs in an image that holds nothing else.

use std::env;
use std::error::Error;
use std::process::Command;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=relay/main.rs");

    let rustc = env::var("RUSTC")?;
    let target = env::var("TARGET")?;
    let output = format!("{}/relay", env::var("OUT_DIR")?);
    let status = Command::new(rustc)
        .args([
            "--edition=2024",
            "-Copt-level=3",
            "-Cpanic=abort",
            "-Cstrip=symbols",
            "-Ctarget-feature=+crt-static",
        ])
        .args(["--target", &target])
        .args(["relay/main.rs", "-o", &output])
        .status()?;

    if status.success() {
        Ok(())
    } else {
        Err("cannot link the relay; it needs a static C library (libc6-dev)".into())
    }
}
