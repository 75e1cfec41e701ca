//! `scrutineer evidence export`: writes the node's signed files into a folder.

use std::path::Path;

use anyhow::{Context, anyhow};
use scrutineer_config::{Hotkey, NodeFile};
use scrutineer_ledger::Reader;
use scrutineer_protocol::evidence::{FileName, Summary};
use serde::Serialize;

use crate::host::errors::CommandError;
use crate::operator::load_node_file;
use crate::remote::evidence::Own;

#[derive(Serialize)]
pub(crate) struct Exported {
    pub out: String,
    pub signer: Hotkey,
    pub bundles: u64,
    pub rounds: u64,
}

/// An earlier export in `out` is brought up to date.
pub(crate) async fn export(config: &Path, out: &Path) -> Result<Exported, CommandError> {
    let file = load_node_file(config)?;
    let ledger = Reader::open(&file.data_dir)?;
    let summary = own_summary(&ledger, &file)?;

    std::fs::create_dir_all(out).with_context(|| format!("cannot make {}", out.display()))?;
    let beyond_the_end = out.join(FileName::Bundle(summary.bundles + 1).to_string());
    if beyond_the_end.exists() {
        return Err(of_another_log(&beyond_the_end));
    }

    let own = Own {
        ledger: &ledger,
        signer: summary.signer,
        settings: &file.evidence,
    };
    // The head comes last, so that the folder verifies at every moment.
    let bundles = (1..=summary.bundles).map(FileName::Bundle);
    for name in bundles.chain([FileName::Head]) {
        let bytes = own.file(name).await?;
        let bytes = bytes.with_context(|| format!("the ledger lacks {name}"))?;
        write_file(out, name, &bytes)?;
    }

    Ok(Exported {
        out: out.display().to_string(),
        signer: summary.signer,
        bundles: summary.bundles,
        rounds: summary.rounds(),
    })
}

fn own_summary(ledger: &Reader, file: &NodeFile) -> anyhow::Result<Summary> {
    if let Some(signer) = ledger.evidence_signer()?
        && let Some(summary) = ledger.log_summary(signer)?
    {
        return Ok(summary);
    }
    let why = if file.runs_engines() {
        "`scrutineer run` signs it, for its past too"
    } else {
        "a follower signs none"
    };
    Err(anyhow!("the ledger holds no evidence: {why}"))
}

/// Only the head may be replaced, since a bundle never changes.
fn write_file(out: &Path, name: FileName, bytes: &[u8]) -> Result<(), CommandError> {
    let path = out.join(name.to_string());
    match std::fs::read(&path) {
        Ok(present) if present == bytes => return Ok(()),
        Ok(_) if name != FileName::Head => return Err(of_another_log(&path)),
        _ => {}
    }

    let draft = out.join(".draft");
    std::fs::write(&draft, bytes)
        .and_then(|()| std::fs::rename(&draft, &path))
        .with_context(|| format!("cannot write {}", path.display()))?;
    Ok(())
}

fn of_another_log(path: &Path) -> CommandError {
    CommandError::bad_input(anyhow!(
        "{} is not this node's; export to an empty folder",
        path.display()
    ))
}
