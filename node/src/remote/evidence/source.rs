//! Where evidence is read from. Nothing that a source says is believed.

use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use async_trait::async_trait;
use object_store::GetResult;
use reqwest::{Client, StatusCode};
use scrutineer_config::{EvidenceSettings, Hotkey};
use scrutineer_ledger::Reader;
use scrutineer_protocol::evidence::{FileName, mirrored_path};

use crate::remote::http;
use crate::remote::store::Store;

/// Time for the largest bundle on a slow line.
const LONGEST_READ: Duration = Duration::from_secs(1800);
const LONGEST_SILENCE: Duration = Duration::from_secs(60);
const TRIES_WHEN_LIMITED: u32 = 10;

#[async_trait]
pub trait Source: Send + Sync {
    /// `None` if it has no such file. One of more than `limit` bytes is an error.
    async fn read(&self, name: &str, limit: usize) -> anyhow::Result<Option<Vec<u8>>>;
}

/// `place` is a URL or a folder.
pub(crate) fn open_source(place: &str) -> anyhow::Result<Box<dyn Source>> {
    let url = url::Url::parse(place.trim()).ok();
    let Some(url) = url.filter(|url| url.scheme().starts_with("http")) else {
        let is_a_folder = Path::new(place).is_dir();
        anyhow::ensure!(is_a_folder, "{place} is neither a folder nor a URL");
        return Ok(Box::new(Folder(place.into())));
    };

    let client = http::builder()
        .timeout(LONGEST_READ)
        .read_timeout(LONGEST_SILENCE)
        .build()?;
    Ok(Box::new(Web { url, client }))
}

struct Folder(PathBuf);

#[async_trait]
impl Source for Folder {
    async fn read(&self, name: &str, limit: usize) -> anyhow::Result<Option<Vec<u8>>> {
        let path = self.0.join(name);
        let metadata = match path.metadata() {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            found => found?,
        };
        anyhow::ensure!(metadata.is_file(), "it is not a plain file");
        anyhow::ensure!(
            metadata.len() <= limit as u64,
            "it is longer than {limit} bytes"
        );

        // It may grow while it is read.
        let mut bytes = Vec::new();
        std::fs::File::open(path)?
            .take(limit as u64 + 1)
            .read_to_end(&mut bytes)?;
        anyhow::ensure!(bytes.len() <= limit, "it is longer than {limit} bytes");
        Ok(Some(bytes))
    }
}

struct Web {
    url: url::Url,
    client: Client,
}

#[async_trait]
impl Source for Web {
    async fn read(&self, name: &str, limit: usize) -> anyhow::Result<Option<Vec<u8>>> {
        // The URL may be that of the folder, or of the head in it.
        let path = self.url.path();
        let folder = path.trim_end_matches("head.json").trim_end_matches('/');
        let mut url = self.url.clone();
        url.set_path(&format!("{folder}/{name}"));

        for _ in 0..TRIES_WHEN_LIMITED {
            match http::download(self.client.get(url.clone()), limit).await? {
                (StatusCode::OK, bytes) => return Ok(Some(bytes)),
                (StatusCode::NOT_FOUND, _) => return Ok(None),
                (StatusCode::TOO_MANY_REQUESTS, _) => {
                    tokio::time::sleep(Duration::from_secs(1)).await
                }
                (status, _) => anyhow::bail!("its server answers HTTP {status}"),
            }
        }
        anyhow::bail!("its server keeps limiting our requests")
    }
}

/// What a node has signed itself, with this hotkey: in its ledger, or in its mirror once the
/// ledger has shed it.
pub(crate) struct Own<'a> {
    pub ledger: &'a Reader,
    pub signer: Hotkey,
    pub settings: &'a EvidenceSettings,
}

impl Own<'_> {
    pub async fn file(&self, name: FileName) -> anyhow::Result<Option<Vec<u8>>> {
        if let Some(file) = self.ledger.evidence_file(self.signer, name)? {
            return Ok(Some(file));
        }
        let Some(shed) = self.shed(name).await? else {
            return Ok(None);
        };
        Ok(Some(shed.bytes().await?.into()))
    }

    /// From the mirror. `None` unless it is a bundle that the ledger has shed.
    pub async fn shed(&self, name: FileName) -> anyhow::Result<Option<GetResult>> {
        let FileName::Bundle(number) = name else {
            return Ok(None);
        };
        let shed_bundles = 1..=self.ledger.bundles_shed(self.signer)?;
        if !shed_bundles.contains(&number) {
            return Ok(None);
        }

        let Some(mirror) = Store::for_evidence(self.settings)? else {
            anyhow::bail!("{name} is only in the mirror, and the node file names none");
        };
        let Some(file) = mirror.open(&mirrored_path(self.signer, name)).await? else {
            anyhow::bail!("{name} has left the ledger, and the mirror lacks it");
        };
        Ok(Some(file))
    }
}

#[async_trait]
impl Source for Own<'_> {
    async fn read(&self, name: &str, _: usize) -> anyhow::Result<Option<Vec<u8>>> {
        let name: FileName = name.parse().map_err(anyhow::Error::msg)?;
        self.file(name).await
    }
}
