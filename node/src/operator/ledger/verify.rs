//! `scrutineer ledger`: checks the ledger, copies it, and puts a copy back.

mod backup;

use std::path::{Path, PathBuf};

use scrutineer_config::{Digest, NodeFile, printable};
use scrutineer_ledger::{Ledger, LedgerError};
use scrutineer_protocol::evidence::Fault;
use serde_json::json;

use crate::host::errors::Refusal;
use crate::host::errors::CommandError;
use super::Output;
use crate::remote::evidence::{Own, read_head};
use crate::remote::store::{PUBLISHED, Store, UPLOADS, published_path};

const MOST_PROBLEMS_IN_THE_STORE: usize = 100;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Check every record, the signed evidence and the store's files; it works beside a running node
    Verify {
        /// The node file
        #[arg(long, value_name = "FILE")]
        config: PathBuf,
    },
    /// Copy the ledger, the sealing key and a folder store; it works beside a running node
    Backup {
        /// The node file
        #[arg(long, value_name = "FILE")]
        config: PathBuf,
        /// A folder that is new or empty. It will hold private patches and a secret key
        #[arg(long, value_name = "DIR")]
        out: PathBuf,
    },
    /// Put a backup into a data folder that has no ledger
    Restore {
        /// The node file
        #[arg(long, value_name = "FILE")]
        config: PathBuf,
        /// The backup
        #[arg(long, value_name = "DIR")]
        from: PathBuf,
        /// Restore it even though the mirror has later evidence, which forks the log
        #[arg(long)]
        force: bool,
    },
}

pub(super) async fn dispatch(command: Command) -> Result<Output, CommandError> {
    let load = |config: &Path| NodeFile::load(config).map_err(CommandError::bad_input);
    match command {
        Command::Verify { config } => verify(&load(&config)?).await,
        Command::Backup { config, out } => backup::backup(&load(&config)?, &out).await,
        Command::Restore {
            config,
            from,
            force,
        } => backup::restore(&load(&config)?, &from, force).await,
    }
}

/// A damaged ledger is a verdict of no.
fn judge(error: LedgerError) -> CommandError {
    match error {
        LedgerError::Unsound(..) => Refusal::new("damaged", error).into(),
        _ => error.into(),
    }
}

async fn verify(file: &NodeFile) -> Result<Output, CommandError> {
    let ledger = Ledger::open_read_only(&file.data_dir).map_err(judge)?;
    let mut found = ledger.integrity();
    let evidence = check_evidence(&ledger, file).await;
    found.problems.extend(
        evidence
            .as_ref()
            .err()
            .map(|problem| format!("the evidence: {problem:#}")),
    );
    let in_the_store = check_store(&ledger, file)
        .await
        .unwrap_or_else(|error| vec![format!("the store: {error:#}")]);
    found
        .problems
        .extend(in_the_store.into_iter().take(MOST_PROBLEMS_IN_THE_STORE));

    let ok = found.problems.is_empty();
    let bundles = evidence.unwrap_or(0);
    let problems: String = found
        .problems
        .iter()
        .map(|problem| format!("\n- {}", printable(problem, 500)))
        .collect();
    let text = format!(
        "The ledger is {}: {} submission(s), {} round(s) and {bundles} signed bundle(s).{problems}",
        if ok { "sound" } else { "damaged" },
        found.submissions,
        found.rounds,
    );
    let mut json = json!(found);
    (json["ok"], json["bundles"]) = (ok.into(), bundles.into());
    Ok(Output {
        json,
        text,
        is_no: !ok,
    })
}

/// Returns the count of bundles.
async fn check_evidence(ledger: &Ledger, file: &NodeFile) -> anyhow::Result<u64> {
    let Some(signer) = ledger.evidence_signer()? else {
        return Ok(0);
    };
    let own = Own {
        ledger,
        signer,
        settings: &file.evidence,
    };
    let head = match read_head(&own, Some(signer)).await {
        Err(Fault::Incomplete(_)) => return Ok(0),
        outcome => outcome?.1,
    };
    let verdict = super::evidence::verify::check(&own, signer, &head, None).await?;
    anyhow::ensure!(!verdict.is_no, "{}", verdict.text);
    Ok(head.bundles)
}

/// Returns the problems.
async fn check_store(ledger: &Ledger, file: &NodeFile) -> anyhow::Result<Vec<String>> {
    let store = Store::existing(file);
    let mut problems = Vec::new();
    if let Some(store) = &store {
        problems.extend(store.damage_in(PUBLISHED).await?);
        problems.extend(store.damage_in(UPLOADS).await?);
    }

    // A bucket does not open without its keys, and is not gone for that.
    if store.is_none() && file.uploads.s3.is_some() {
        return Ok(problems);
    }

    // The ledger knows these files even if the store is gone with its checksums.
    for hash in listed_files(ledger, file)? {
        let path = published_path(hash);
        let is_missing = match &store {
            Some(store) => matches!(store.read(&path).await, Ok(None)),
            None => true,
        };
        if is_missing {
            problems.push(format!(
                "the store lacks {path}, a file of the list in force; publish the list again"
            ));
        }
    }
    Ok(problems)
}

/// The list in force and its manifests, if they were published on this node's own server.
fn listed_files(ledger: &Ledger, file: &NodeFile) -> Result<Vec<Digest>, LedgerError> {
    let Some((edition, server)) = ledger.edition()?.zip(file.server.as_ref()) else {
        return Ok(Vec::new());
    };
    if !edition
        .pointer
        .url
        .starts_with(&format!("{}/{PUBLISHED}/", server.public_url()))
    {
        return Ok(Vec::new());
    }
    Ok(edition
        .manifests
        .iter()
        .map(Digest::of)
        .chain([edition.pointer.hash])
        .collect())
}
