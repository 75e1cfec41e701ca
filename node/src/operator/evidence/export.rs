//! `scrutineer evidence export`.

use std::path::Path;

use anyhow::{Context, anyhow};
use scrutineer_config::NodeFile;
use scrutineer_ledger::{Ledger, LogKey};
use scrutineer_protocol::evidence::{FileName, Summary};
use serde_json::json;

use crate::host::errors::CommandError;
use crate::cli::Output;
use crate::host::hint;
use crate::remote::evidence::Own;

pub(super) async fn export(config: &Path, out: &Path) -> Result<Output, CommandError> {
    let file = NodeFile::load(config).map_err(CommandError::bad_input)?;
    let ledger = Ledger::open_read_only(&file.data_dir)?;
    let summary = ledger
        .evidence_signer()?
        .map(|signer| ledger.of_log::<Summary>(signer, LogKey::Summary));
    let Some(summary) = summary.transpose()?.flatten() else {
        let why = if file.runs_engines() {
            "`scrutineer run` signs it, for its past too"
        } else {
            "a follower signs none"
        };
        return Err(anyhow!("the ledger holds no evidence: {why}").into());
    };
    std::fs::create_dir_all(out).with_context(|| format!("cannot make {}", out.display()))?;
    let is_of_another_log = |name: FileName| {
        let why = anyhow!(
            "{} is not this node's; export to an empty folder",
            out.join(name.to_string()).display()
        );
        Err(CommandError::bad_input(why))
    };
    let beyond = FileName::Bundle(summary.bundles + 1);
    if out.join(beyond.to_string()).exists() {
        return is_of_another_log(beyond);
    }
    let own = Own {
        ledger: &ledger,
        signer: summary.signer,
        settings: &file.evidence,
    };
    // The head comes last, so that the folder verifies at every moment.
    for name in (1..=summary.bundles)
        .map(FileName::Bundle)
        .chain([FileName::Head])
    {
        let (path, draft) = (out.join(name.to_string()), out.join(".draft"));
        let bytes = own
            .file(name)
            .await?
            .with_context(|| format!("the ledger lacks {name}"))?;
        match std::fs::read(&path) {
            Ok(present) if present == bytes => {}
            Ok(_) if name != FileName::Head => return is_of_another_log(name),
            _ => {
                let written =
                    std::fs::write(&draft, bytes).and_then(|()| std::fs::rename(&draft, &path));
                written.with_context(|| format!("cannot write {}", path.display()))?;
            }
        }
    }
    let (bundles, rounds, signer, folder) = (
        summary.bundles,
        summary.rounds(),
        summary.signer,
        hint::word(out),
    );
    Ok(Output::new(
        json!({"out": out.to_string_lossy(), "signer": signer, "bundles": bundles, "rounds": rounds}),
        format!(
            "Wrote {bundles} bundle(s) with {rounds} round(s), signed by {signer}.\nCheck them: scrutineer evidence verify {folder}"
        ),
    ))
}
