//! Reads a source into a log: signatures, links, entries and, where there is one, the chain.

use scrutineer_config::{Digest, Hotkey, printable};
use scrutineer_protocol::evidence::{Bundle, Entry, Fault, FileName, Head, Log, Reading, open};

use super::{Source, on_chain};
use crate::remote::chain::Blocks;

/// A bundle that has been read into a log.
pub(crate) struct Read {
    pub bundle: Bundle,
    pub digest: Digest,
    pub file: Vec<u8>,
}

async fn fetch(source: &dyn Source, name: FileName, limit: usize) -> Result<Vec<u8>, Fault> {
    let path = name.to_string();
    match source.read(&path, limit).await {
        Ok(Some(file)) => Ok(file),
        Ok(None) => Err(Fault::Incomplete(path)),
        Err(error) => {
            let why = format!("cannot read {name}: {error:#}");
            Err(Fault::Unavailable(printable(&why, 300)))
        }
    }
}

/// Returns the head with its signer. With no `signer`, anyone's will do.
pub(crate) async fn read_head(
    source: &dyn Source,
    signer: Option<Hotkey>,
) -> Result<(Hotkey, Head), Fault> {
    let file = fetch(source, FileName::Head, FileName::Head.size_limit()).await?;
    let opened = open(&file, signer).map_err(|fault| fault.within(FileName::Head))?;
    Ok((opened.signer, opened.body))
}

/// Reads the log's next bundle. After an error, part of the bundle may have been applied.
pub(crate) async fn read_next(
    log: &mut Log,
    source: &dyn Source,
    chain: Option<&dyn Blocks>,
    reading: Reading,
) -> Result<Read, Fault> {
    let name = log.next_file();
    let file = fetch(source, name, log.next_size_limit(reading)).await?;
    let had_upgraded = log.summary.has_upgraded();
    let signed = log.open_next(&file, reading)?;

    if let Some(chain) = chain
        && let Some(upgraded_at) = log.summary.upgraded_at
        && !had_upgraded
    {
        on_chain::check_upgrade(chain, upgraded_at).await?;
    }

    for entry in &signed.body.entries {
        let applied = apply(log, &signed.body, entry, chain).await;
        applied.map_err(|fault| fault.within(name))?;
    }
    log.close_bundle(signed.digest);
    Ok(Read {
        bundle: signed.body,
        digest: signed.digest,
        file,
    })
}

async fn apply(
    log: &mut Log,
    bundle: &Bundle,
    entry: &Entry,
    chain: Option<&dyn Blocks>,
) -> Result<(), Fault> {
    let mut on_chain = None;
    if let Some(chain) = chain {
        let checked = on_chain::check(chain, log, entry).await;
        on_chain = checked.map_err(|fault| fault.within(entry))?;
    }

    log.apply(entry, bundle.next_block, bundle.unix_ms)?;
    if let (Entry::Intake(intake), Some(commitment)) = (entry, on_chain) {
        log.complete_commitment(intake.identity.submission, commitment)?;
    }
    Ok(())
}
