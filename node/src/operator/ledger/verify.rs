//! `scrutineer ledger verify`: checks every record, the signed evidence, the sealing key and the
//! store's files.

use std::path::Path;

use scrutineer_config::{Digest, NodeFile};
use scrutineer_ledger::{Integrity, LedgerError, Reader};
use scrutineer_protocol::evidence::Fault;
use serde::Serialize;

use super::refuse_damage;
use crate::host::errors::CommandError;
use crate::host::sealing_key;
use crate::operator::evidence::verify::{Verification, check};
use crate::operator::load_node_file;
use crate::remote::evidence::{Own, read_head};
use crate::remote::store::{PUBLISHED, Store, UPLOADS, published_path};

const MOST_PROBLEMS_IN_THE_STORE: usize = 100;

#[derive(Serialize)]
pub(crate) struct Soundness {
    pub ok: bool,
    /// Its problems include those of the evidence, the sealing key and the store.
    #[serde(flatten)]
    pub found: Integrity,
    pub bundles: u64,
}

pub(crate) async fn verify(config: &Path) -> Result<Soundness, CommandError> {
    let file = load_node_file(config)?;
    let ledger = Reader::open(&file.data_dir).map_err(refuse_damage)?;
    let mut found = ledger.integrity();

    let bundles = match check_evidence(&ledger, &file).await {
        Ok(bundles) => bundles,
        Err(problem) => {
            found.problems.push(format!("the evidence: {problem:#}"));
            0
        }
    };

    if let Err(problem) = sealing_key::check(&file, &ledger) {
        found.problems.push(format!("{problem:#}"));
    }

    let mut in_the_store = problems_in_the_store(&ledger, &file)
        .await
        .unwrap_or_else(|error| vec![format!("the store: {error:#}")]);
    in_the_store.truncate(MOST_PROBLEMS_IN_THE_STORE);
    found.problems.extend(in_the_store);

    Ok(Soundness {
        ok: found.problems.is_empty(),
        found,
        bundles,
    })
}

/// Returns the count of bundles.
async fn check_evidence(ledger: &Reader, file: &NodeFile) -> anyhow::Result<u64> {
    let Some(signer) = ledger.evidence_signer()? else {
        return Ok(0);
    };
    let own = Own {
        ledger,
        signer,
        settings: &file.evidence,
    };
    let (_, head) = match read_head(&own, Some(signer)).await {
        // No head has been signed yet.
        Err(Fault::Incomplete(_)) => return Ok(0),
        outcome => outcome?,
    };

    match check(&own, signer, &head, None).await? {
        Verification::Read(_) => Ok(head.bundles),
        Verification::Refused(refused) => anyhow::bail!("{refused}"),
    }
}

async fn problems_in_the_store(ledger: &Reader, file: &NodeFile) -> anyhow::Result<Vec<String>> {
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
fn listed_files(ledger: &Reader, file: &NodeFile) -> Result<Vec<Digest>, LedgerError> {
    let (Some(edition), Some(server)) = (ledger.edition()?, &file.server) else {
        return Ok(Vec::new());
    };
    let own_prefix = format!("{}/{PUBLISHED}/", server.public_url());
    if !edition.pointer.url.starts_with(&own_prefix) {
        return Ok(Vec::new());
    }
    let manifests = edition.manifests.iter().map(Digest::of);
    Ok(manifests.chain([edition.pointer.hash]).collect())
}
