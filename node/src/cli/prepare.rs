//! `scrutineer campaign prepare`.

use std::path::PathBuf;

use clap::Args;

use super::{Output, table};
use crate::host::errors::CommandError;
use crate::owner;
use crate::owner::prepare::{Options, Proof};

#[derive(Args)]
pub(super) struct Arguments {
    /// The campaign's manifest
    file: PathBuf,
    /// The file of a stopped node, which then reuses the result [default: the user's cache folder,
    /// and Docker as it is found]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// A Python file that the engine loads, for the canary to change [default: the topmost
    /// `__init__.py` that a patch may touch]
    #[arg(long, value_name = "PATH")]
    python_canary: Option<String>,
    /// A C, C++, CUDA or Rust file that is compiled into something that the engine loads [default:
    /// a guess for each package]
    ///
    /// Give it once for each package, which is a folder with a `pyproject.toml`, `setup.py`,
    /// `Cargo.toml` or `CMakeLists.txt`.
    #[arg(long, value_name = "PATH")]
    native_canary: Vec<String>,
}

impl Arguments {
    fn options(&self) -> Options {
        Options {
            file: self.file.clone(),
            config: self.config.clone(),
            python_canary: self.python_canary.clone(),
            native_canaries: self.native_canary.clone(),
        }
    }
}

pub(super) async fn prepare(arguments: &Arguments) -> Result<Output, CommandError> {
    let prepared = owner::prepare::prepare(&arguments.options()).await?;

    let rows = prepared.proofs.iter().map(row);
    let table = table::render(["CHECK", "RESULT", "DETAIL"], rows);
    let text = format!("{table}\nThe logs are in {}.", prepared.logs.display());

    let mut output = Output::of(&prepared, text);
    output.is_no = !prepared.ok;
    Ok(output)
}

fn row(proof: &Proof) -> [String; 3] {
    let result = if proof.ok { "ok" } else { "FAILED" };
    [
        proof.subject.to_string(),
        result.into(),
        proof.detail.clone(),
    ]
}
