//! Compiles the relay as a static program, so that it runs in an image that holds nothing else.

use std::env::var;
use std::error::Error;
use std::process::Command;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=relay/main.rs");
    let status = Command::new(var("RUSTC")?)
        .args([
            "--edition=2024",
            "-Copt-level=3",
            "-Cpanic=abort",
            "-Cstrip=symbols",
            "-Ctarget-feature=+crt-static",
        ])
        .args([
            "--target",
            &var("TARGET")?,
            "relay/main.rs",
            "-o",
            &format!("{}/relay", var("OUT_DIR")?),
        ])
        .status()?;
    if status.success() {
        Ok(())
    } else {
        Err("cannot link the relay; it needs a static C library (libc6-dev)".into())
    }
}
