//! A model's files at a pinned revision, from a Hugging Face hub or a folder of the operator's.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use reqwest::{RequestBuilder, Response};
use scrutineer_config::Model;
use scrutineer_report::Failure;
use serde::Deserialize;
use tokio::io::AsyncWriteExt;

use crate::{OrHostFault, Settings, http};

/// Weights, configuration and tokenizers. Pickles and Python files are code, and stay behind.
const WANTED: [&str; 6] = [".safetensors", ".json", ".txt", ".model", ".jinja", ".tiktoken"];

pub(super) async fn folder(settings: &Settings, model: &Model) -> Result<PathBuf, Failure> {
    if let Some(folder) = settings.models.folders.get(&model.repository) {
        return check_own_folder(folder).map(|()| folder.clone());
    }
    let name = format!("model-{}-{}", model.repository.replace('/', "--"), model.revision);
    let folder = settings.cache_dir.join(&name);
    if !folder.exists() {
        tracing::info!("downloading {} at {}", model.repository, model.revision);
        let partial = settings.cache_dir.join(format!("{name}.partial"));
        download(settings.models.hub.trim_end_matches('/'), model, &partial).await?;
        std::fs::rename(partial, &folder).or_host_fault("store the model")?;
    }
    Ok(folder)
}

/// The hub's own cache holds links, which resolve here and dangle in a container.
fn check_own_folder(folder: &Path) -> Result<(), Failure> {
    let entries = std::fs::read_dir(folder).or_host_fault(&format!("read {}", folder.display()))?;
    match entries.flatten().find(|entry| entry.path().is_symlink()) {
        None => Ok(()),
        Some(link) => Err(Failure::host(format!(
            "{} is a link, which an engine cannot follow; make the folder with `hf download --local-dir`",
            link.path().display()
        ))),
    }
}

/// Files that an interrupted download finished are kept.
async fn download(hub: &str, model: &Model, folder: &Path) -> Result<(), Failure> {
    #[derive(Deserialize)]
    struct Listing {
        siblings: Vec<File>,
    }
    #[derive(Deserialize)]
    struct File {
        rfilename: String,
    }

    let Model { repository, revision, .. } = model;
    let doing = &format!("download {repository}");
    let client = http::client().read_timeout(Duration::from_secs(300)).build().or_host_fault(doing)?;
    let get = |url: String| {
        let request = with_hub_token(client.get(url));
        async { request.send().await.and_then(Response::error_for_status).or_host_fault(doing) }
    };
    let listing = get(format!("{hub}/api/models/{repository}/revision/{revision}")).await?;
    let listing: Listing = listing.json().await.or_host_fault(doing)?;

    // Engines run as another user, whatever the node's umask.
    std::fs::create_dir_all(folder).or_host_fault(doing)?;
    std::fs::set_permissions(folder, Permissions::from_mode(0o755)).or_host_fault(doing)?;
    for File { rfilename: name } in listing.siblings {
        if name.contains('/') || !WANTED.iter().any(|ending| name.ends_with(ending)) || folder.join(&name).exists() {
            continue;
        }
        let mut response = get(format!("{hub}/{repository}/resolve/{revision}/{name}")).await?;
        let unfinished = folder.join("unfinished");
        let mut file = tokio::fs::File::create(&unfinished).await.or_host_fault(doing)?;
        while let Some(chunk) = response.chunk().await.or_host_fault(doing)? {
            file.write_all(&chunk).await.or_host_fault(doing)?;
        }
        file.flush().await.and(file.sync_all().await).or_host_fault(doing)?;
        file.set_permissions(Permissions::from_mode(0o644)).await.or_host_fault(doing)?;
        std::fs::rename(unfinished, folder.join(name)).or_host_fault(doing)?;
    }
    Ok(())
}

pub(super) fn with_hub_token(request: RequestBuilder) -> RequestBuilder {
    std::env::var("HF_TOKEN").into_iter().fold(request, |request, token| request.bearer_auth(token))
}
