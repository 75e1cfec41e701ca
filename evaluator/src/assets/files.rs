//! The files that a manifest names by hash: from its folder, from where it is published, a URL or a
//! hub.

use std::time::Duration;

use reqwest::{Client, RequestBuilder};
use scrutineer_config::{
    Campaign, Digest, ModelSettings, PoolSource, decode_text, redacted, redacted_to_hosts,
};
use scrutineer_report::Failure;
use tokio::io::AsyncReadExt;

use crate::{OrHostFault, http};

const SIZE_LIMIT: usize = 1 << 30;
const SILENCE_LIMIT: Duration = Duration::from_secs(60);

/// The bytes that have `hash`. A JSONL file that an editor has saved again is read as it was
/// before.
pub async fn fetch_file(
    campaign: &Campaign,
    models: &ModelSettings,
    location: &str,
    hash: Digest,
) -> Result<Vec<u8>, Failure> {
    let bytes = fetch_as_saved(campaign, models, location, hash).await?;
    if Digest::of(&bytes) == hash {
        return Ok(bytes);
    }
    Ok(tidy_lines(bytes))
}

/// As [`fetch_file`], but not tidied, so that a line's number is the one that the user sees.
pub(super) async fn fetch_as_saved(
    campaign: &Campaign,
    models: &ModelSettings,
    location: &str,
    hash: Digest,
) -> Result<Vec<u8>, Failure> {
    if let Some(private) = models.pools.get(&hash) {
        return read_checked(models, private, hash)
            .await
            .map_err(|failure| {
                let detail = redacted_to_hosts(&failure.detail);
                Failure::host(format!("`models.pools` for {hash}: {detail}"))
            });
    }
    let Some(PoolSource::Path(path)) = PoolSource::of(location) else {
        return read_checked(models, location, hash).await;
    };

    // A file that is missing or wrong in the manifest's folder may be where it was published.
    let path = campaign.resolve(path);
    let local = read_checked(models, &path.to_string_lossy(), hash).await;
    match (local, campaign.published_url(hash)) {
        (Err(here), Some(url)) => read_checked(models, &url, hash)
            .await
            .map_err(|there| Failure::host(format!("{}; {}", here.detail, there.detail))),
        (outcome, _) => outcome,
    }
}

async fn read_checked(
    models: &ModelSettings,
    location: &str,
    hash: Digest,
) -> Result<Vec<u8>, Failure> {
    let bytes = read(models, location).await?;
    if has_hash(&bytes, hash) {
        return Ok(bytes);
    }
    Err(Failure::host(format!(
        "{} hashes to {}, not to its `pool_hash` or `hash`",
        redacted(location),
        Digest::of(bytes)
    )))
}

/// Whether the bytes have the hash, either as they are or with their lines tidied.
pub(super) fn has_hash(bytes: &[u8], hash: Digest) -> bool {
    Digest::of(bytes) == hash || Digest::of(tidy_lines(bytes.into())) == hash
}

/// The `pool_hash` for a new campaign. Every copy of a JSONL file matches it, however its lines
/// end.
pub async fn pool_hash(models: &ModelSettings, location: &str) -> Result<Digest, Failure> {
    let bytes = read(models, location).await?;
    let is_path = matches!(PoolSource::of(location), Some(PoolSource::Path(_)));
    Ok(Digest::of(if is_path { tidy_lines(bytes) } else { bytes }))
}

/// UTF-8 with no byte-order mark, a line feed after each line, no empty line, and no space around
/// one.
fn tidy_lines(bytes: Vec<u8>) -> Vec<u8> {
    let is_parquet = bytes.starts_with(b"PAR1");
    let Some(text) = decode_text(&bytes).filter(|_| !is_parquet) else {
        return bytes;
    };

    let tidy: String = text
        .split(['\n', '\r'])
        .map(|line| line.trim().trim_start_matches('\u{feff}'))
        .filter(|line| !line.is_empty())
        .flat_map(|line| [line, "\n"])
        .collect();
    tidy.into_bytes()
}

async fn read(models: &ModelSettings, location: &str) -> Result<Vec<u8>, Failure> {
    let shown = redacted(location);
    let doing = &format!("read {shown}");
    let bytes = match PoolSource::of(location) {
        Some(PoolSource::Url(url)) => download(client()?.get(url)).await.or_host_fault(doing)?,
        Some(PoolSource::Hub {
            dataset,
            revision,
            file,
        }) => {
            let hub = models.hub.trim_end_matches('/');
            let url = format!("{hub}/datasets/{dataset}/resolve/{revision}/{file}");
            let mut request = client()?.get(url);
            if let Ok(token) = std::env::var("HF_TOKEN") {
                request = request.bearer_auth(token);
            }
            download(request).await.or_host_fault(doing)?
        }
        _ => read_from_disk(location).await.or_host_fault(doing)?,
    };
    bytes.ok_or_else(|| Failure::host(format!("{shown} is larger than 1 GiB")))
}

fn client() -> Result<Client, Failure> {
    http::built(http::client().read_timeout(SILENCE_LIMIT))
}

/// `None` if the body is larger than [`SIZE_LIMIT`].
async fn download(request: RequestBuilder) -> reqwest::Result<Option<Vec<u8>>> {
    let response = request.send().await?.error_for_status()?;
    http::read_body(response, SIZE_LIMIT).await
}

/// `None` if the file is larger than [`SIZE_LIMIT`].
async fn read_from_disk(path: &str) -> std::io::Result<Option<Vec<u8>>> {
    let file = tokio::fs::File::open(path).await?;
    let mut bytes = Vec::new();
    file.take(SIZE_LIMIT as u64 + 1)
        .read_to_end(&mut bytes)
        .await?;
    Ok((bytes.len() <= SIZE_LIMIT).then_some(bytes))
}
