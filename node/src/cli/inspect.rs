//! The flags of `scrutineer patch inspect`, and what it prints.

use std::path::PathBuf;

use clap::Args;
use scrutineer_config::printable;

use super::Output;
use crate::host::errors::CommandError;
use crate::miner::inspect::{Inspected, Options, RuleChoice};

#[derive(Args)]
pub(super) struct Arguments {
    /// The patch's file, or `-` for standard input
    patch: PathBuf,
    /// The folder of the unpatched source, which is only read
    #[arg(long, value_name = "DIR")]
    baseline: PathBuf,
    /// Paths that the patch may touch [default: all]
    #[arg(long, value_name = "GLOB", num_args = 1..)]
    allow: Vec<String>,
    /// Paths that the patch may not touch
    #[arg(long, value_name = "GLOB", num_args = 1..)]
    deny: Vec<String>,
    /// Python files that must keep their public names and parameters
    #[arg(long, value_name = "GLOB", num_args = 1..)]
    api: Vec<String>,
    /// A manifest whose rules to use, in place of `--allow`, `--deny` and `--api`
    #[arg(long, value_name = "FILE", conflicts_with_all = ["allow", "deny", "api"])]
    campaign: Option<PathBuf>,
}

impl Arguments {
    fn into_options(self) -> Options {
        let rules = match self.campaign {
            Some(path) => RuleChoice::Manifest(path),
            None => RuleChoice::Globs {
                allow: self.allow,
                deny: self.deny,
                api: self.api,
            },
        };
        Options {
            patch: self.patch,
            baseline: self.baseline,
            rules,
        }
    }
}

pub(super) async fn inspect(arguments: Arguments) -> Result<Output, CommandError> {
    let inspected = crate::miner::inspect::inspect(&arguments.into_options()).await?;

    let mut output = Output::of(&inspected, text(&inspected));
    output.is_no = !inspected.ok;
    Ok(output)
}

fn text(inspected: &Inspected) -> String {
    if let Some((reason, detail)) = inspected.reason.zip(inspected.detail.as_ref()) {
        return format!("Refused ({reason}): {}\n{detail}", reason.sentence());
    }

    let mut text = "The patch passes the gates. It changes:\n".to_owned();
    for file in &inspected.files {
        text += &format!("  {}\n", printable(file, 1024));
    }
    if let Some((hash, fingerprint)) = inspected.patch_hash.zip(inspected.patch_fingerprint) {
        text += &format!("patch_hash: {hash}\npatch_fingerprint: {fingerprint}");
    }
    text
}
