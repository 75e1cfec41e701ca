//! Writes a list and its files into a store, and checks that they are served.

use std::path::Path;

use anyhow::Context;
use scrutineer_chain::ListPointer;
use scrutineer_config::{BlockNumber, Campaign, Digest, NodeFile, PoolSource, printable};
use scrutineer_evaluator::fetch_file;

use super::{Manifest, Place};
use crate::remote::http;
use crate::remote::lists::ListReader;
use crate::remote::store::{PUBLISHED, Store};

struct Destination {
    store: Store,
    folder: &'static str,
}

impl Destination {
    fn open(out: Option<&Path>, node: Option<&NodeFile>) -> anyhow::Result<Self> {
        if let Some(out) = out {
            return Ok(Self {
                // A web server must be able to read it.
                store: Store::in_folder(out, 0o755)?,
                folder: "",
            });
        }
        Ok(Self {
            store: Store::of_node(node.context("give --config or --out")?)?,
            folder: PUBLISHED,
        })
    }

    async fn put(&self, bytes: Vec<u8>) -> anyhow::Result<()> {
        let path = format!("{}/{}", self.folder, Digest::of(&bytes).hex());
        self.store.put_new(&path, bytes).await?;
        Ok(())
    }
}

/// Writes into the folder `out`, or else into the node's store. Returns the hashes of the files
/// that the manifests name.
pub(super) async fn put(
    out: Option<&Path>,
    node: Option<&NodeFile>,
    manifests: &[Manifest],
    list: &str,
) -> anyhow::Result<Vec<Digest>> {
    let destination = Destination::open(out, node)?;
    let models = node.map(|node| node.models.clone()).unwrap_or_default();

    let mut named = Vec::new();
    for (campaign, text) in manifests {
        for (location, hash) in local_files(campaign) {
            let bytes = fetch_file(campaign, &models, location, hash).await?;
            destination.put(bytes).await?;
            named.push(hash);
        }
        destination.put(text.clone().into_bytes()).await?;
    }
    destination.put(list.as_bytes().to_vec()).await?;
    Ok(named)
}

/// The path and hash of each file that must be published with a manifest, since it has no address
/// of its own. A held-out pool is never among them.
fn local_files(campaign: &Campaign) -> Vec<(&str, Digest)> {
    let patches = campaign
        .engine
        .inherits
        .iter()
        .flat_map(|inherits| &inherits.patches)
        .map(|patch| (patch.file.as_str(), patch.hash));
    let pool = (campaign.workload.pool.as_str(), campaign.workload.pool_hash);
    let trace = campaign.workload.trace.as_ref();
    patches
        .chain([pool])
        .chain(trace.map(|trace| (trace.file.as_str(), trace.hash)))
        .filter(|(location, _)| matches!(PoolSource::of(location), Some(PoolSource::Path(_))))
        .collect()
}

/// Fetches the list and its manifests as a stranger would, and asks whether the `named` files are
/// there.
pub(super) async fn check_served(
    place: &Place,
    pointer: &ListPointer,
    named: &[Digest],
) -> anyhow::Result<()> {
    let mut reader = ListReader::new(None, place.netuid)?;
    reader.edition(pointer.clone(), BlockNumber(0)).await?;

    for file in named {
        let url = place.url_of(*file);
        let (status, _) = http::send(http::client()?.head(&url), 0).await?;
        anyhow::ensure!(
            status.is_success(),
            "{} answers HTTP {status}",
            printable(&url, 500)
        );
    }
    Ok(())
}
