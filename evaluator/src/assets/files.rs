//! The files that a manifest names by hash: from its folder, from where it is published, a URL or a hub.

use std::time::Duration;

use scrutineer_config::{
    Campaign, Digest, ModelSettings, PoolSource, decode_text, redacted, redacted_to_hosts,
};
use scrutineer_report::Failure;
use tokio::io::AsyncReadExt;

use crate::{OrHostFault, http};

const SIZE_LIMIT: usize = 1 << 30;

/// The bytes that have `hash`. A JSONL file that an editor has saved again is read as it was before.
pub async fn fetch_file(
    campaign: &Campaign,
    models: &ModelSettings,
    location: &str,
    hash: Digest,
) -> Result<Vec<u8>, Failure> {
    let bytes = fetch_as_saved(campaign, models, location, hash).await?;
    Ok(if Digest::of(&bytes) == hash {
        bytes
    } else {
        tidy_lines(bytes)
    })
}

/// As [`fetch_file`], but with the lines where the user sees them.
pub(super) async fn fetch_as_saved(
    campaign: &Campaign,
    models: &ModelSettings,
    location: &str,
    hash: Digest,
) -> Result<Vec<u8>, Failure> {
    let checked = async |place: &str| match read(models, place).await? {
        bytes if has_hash(&bytes, hash) => Ok(bytes),
        bytes => {
            let place = redacted(place);
            Err(Failure::host(format!(
                "{place} hashes to {}, not to its `pool_hash` or `hash`",
                Digest::of(bytes)
            )))
        }
    };
    if let Some(private) = models.pools.get(&hash) {
        return checked(private).await.map_err(|failure| {
            Failure::host(format!(
                "`models.pools` for {hash}: {}",
                redacted_to_hosts(&failure.detail)
            ))
        });
    }
    let Some(PoolSource::Path(path)) = PoolSource::of(location) else {
        return checked(location).await;
    };
    match (
        checked(&campaign.resolve(path).to_string_lossy()).await,
        campaign.published_url(hash),
    ) {
        (Err(here), Some(url)) => checked(&url)
            .await
            .map_err(|there| Failure::host(format!("{}; {}", here.detail, there.detail))),
        (outcome, _) => outcome,
    }
}

pub(super) fn has_hash(bytes: &[u8], hash: Digest) -> bool {
    Digest::of(bytes) == hash || Digest::of(tidy_lines(bytes.into())) == hash
}

/// The `pool_hash` for a new campaign. Every copy of a JSONL file matches it, however its lines end.
pub async fn pool_hash(models: &ModelSettings, location: &str) -> Result<Digest, Failure> {
    let bytes = read(models, location).await?;
    let is_path = matches!(PoolSource::of(location), Some(PoolSource::Path(_)));
    Ok(Digest::of(if is_path { tidy_lines(bytes) } else { bytes }))
}

/// UTF-8 with no byte-order mark, a line feed after each line, no empty line, and no space around one.
fn tidy_lines(bytes: Vec<u8>) -> Vec<u8> {
    let Some(text) = decode_text(&bytes).filter(|_| !bytes.starts_with(b"PAR1")) else {
        return bytes;
    };
    let lines = text
        .split(['\n', '\r'])
        .map(|line| line.trim().trim_start_matches('\u{feff}'));
    String::from_iter(
        lines
            .filter(|line| !line.is_empty())
            .flat_map(|line| [line, "\n"]),
    )
    .into()
}

async fn read(models: &ModelSettings, location: &str) -> Result<Vec<u8>, Failure> {
    let shown = redacted(location);
    let doing = &format!("read {shown}");
    let client = || http::built(http::client().read_timeout(Duration::from_secs(60)));
    let download = async |request: reqwest::RequestBuilder| {
        http::read_body(request.send().await?.error_for_status()?, SIZE_LIMIT).await
    };
    let bytes = match PoolSource::of(location) {
        Some(PoolSource::Url(url)) => download(client()?.get(url)).await.or_host_fault(doing)?,
        Some(PoolSource::Hub {
            dataset,
            revision,
            file,
        }) => {
            let hub = models.hub.trim_end_matches('/');
            let request = client()?.get(format!(
                "{hub}/datasets/{dataset}/resolve/{revision}/{file}"
            ));
            let request = std::env::var("HF_TOKEN")
                .into_iter()
                .fold(request, |it, token| it.bearer_auth(token));
            download(request).await.or_host_fault(doing)?
        }
        _ => {
            let (file, mut bytes) = (
                tokio::fs::File::open(location).await.or_host_fault(doing)?,
                Vec::new(),
            );
            file.take(SIZE_LIMIT as u64 + 1)
                .read_to_end(&mut bytes)
                .await
                .or_host_fault(doing)?;
            Some(bytes).filter(|bytes| bytes.len() <= SIZE_LIMIT)
        }
    };
    bytes.ok_or_else(|| Failure::host(format!("{shown} is larger than 1 GiB")))
}
