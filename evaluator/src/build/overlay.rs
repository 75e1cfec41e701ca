//! An image of changed files over another, made without running anything.
//!
//! A commit compares two whole file systems on some storage drivers, which takes many seconds for
//! an engine. Docker's `load` needs no bytes for the layers that it has already, so it is given
//! only the new one.
//!
//! containerd's image store refuses such a bare layer, so there a container copies the files. The
//! tests only imitate that store.

use std::collections::BTreeSet;

use bollard::query_parameters::ImportImageOptions;
use futures::TryStreamExt;
use scrutineer_config::Digest;
use scrutineer_report::Failure;
use serde_json::json;

use super::{Builder, TERMS_LABEL, Target};
use crate::OrHostFault;
use crate::gates::Change;
use crate::sandbox::{OWNER_LABEL, TarEntry, tar_of};

/// Makes `target` from the image `under` and one more layer, which holds `changes`.
pub(super) async fn load(
    builder: &Builder<'_>,
    under: &str,
    changes: &[Change],
    target: &Target,
) -> Result<(), Failure> {
    let docker = &builder.docker;
    let tag = &target.tag();
    let under = docker
        .image(under)
        .await?
        .ok_or_else(|| Failure::host(format!("Docker has no image {under}")))?;

    let layer = layer(&builder.campaign.engine.source_root, changes)?;
    let mut layer_ids = under
        .root_fs
        .and_then(|root| root.layers)
        .unwrap_or_default();
    // Docker has the lower layers, so their files need not be in the archive.
    let mut layer_files = vec!["present-already"; layer_ids.len()];
    layer_ids.push(Digest::of(&layer).to_string());
    layer_files.push("layer.tar");

    // Volumes are left out on purpose: each would give an engine a folder on disk with no limit.
    let labels = json!({OWNER_LABEL: docker.owner, TERMS_LABEL: target.terms});
    let variables = under.config.and_then(|config| config.env);
    let config = json!({
        "architecture": under.architecture,
        "os": under.os,
        "rootfs": {"type": "layers", "diff_ids": layer_ids},
        "config": {"Env": variables, "Labels": labels},
    })
    .to_string();
    let manifest =
        json!([{"Config": "config.json", "RepoTags": [tag], "Layers": layer_files}]).to_string();
    let archive = tar_of([
        TarEntry::file("manifest.json", manifest.as_bytes()),
        TarEntry::file("config.json", config.as_bytes()),
        TarEntry::file("layer.tar", &layer),
    ])?;

    let progress = docker.api.import_image(
        ImportImageOptions::default(),
        bollard::body_full(archive.into()),
        None,
    );
    progress
        .try_for_each(async |_| Ok(()))
        .await
        .or_host_fault("load an image")?;

    // An image from an earlier build may still have the tag.
    let loaded = docker
        .image(tag)
        .await?
        .and_then(|image| image.root_fs?.layers);
    if loaded == Some(layer_ids) {
        Ok(())
    } else {
        Err(Failure::host("Docker loaded no image"))
    }
}

/// The layer's archive: the folders first, then a whiteout for each removed file, then the files.
fn layer(source_root: &str, changes: &[Change]) -> Result<Vec<u8>, Failure> {
    let root = format!("{}/", source_root.trim_start_matches('/'));
    let mut written = Vec::<TarEntry>::new();
    let mut removed = Vec::<String>::new();
    for change in changes {
        let path = format!("{root}{}", change.path);
        match change.content.as_deref() {
            Some(content) => written.push(TarEntry {
                path,
                content,
                is_executable: change.is_executable,
            }),
            None => removed.push(path),
        }
    }

    let files: BTreeSet<String> = written.iter().map(|file| file.path.clone()).collect();
    let mut folders: BTreeSet<String> = files.iter().flat_map(|path| folders_of(path)).collect();
    // So that the baseline's layer hides a link on the way to the source just as a patch's would.
    folders.extend(folders_of(&root));

    // What a new file or folder replaces needs no whiteout.
    removed.retain(|path| !is_replaced(path, &files, &folders));
    folders.extend(removed.iter().flat_map(|path| folders_of(path)));

    let mut entries = Vec::from_iter(folders.into_iter().map(TarEntry::folder));
    entries.extend(removed.iter().filter_map(|path| whiteout(path)));
    entries.extend(written);
    tar_of(entries)
}

/// Each folder on the way to `path`, with its slash.
fn folders_of(path: &str) -> Vec<String> {
    path.match_indices('/')
        .map(|(slash, _)| path[..=slash].to_owned())
        .collect()
}

/// Whether a removed file is now a folder, or one of its folders is now a file.
fn is_replaced(path: &str, files: &BTreeSet<String>, folders: &BTreeSet<String>) -> bool {
    let is_now_a_folder = folders.contains(&format!("{path}/"));
    let lies_under_a_file = folders_of(path)
        .iter()
        .any(|folder| files.contains(folder.trim_end_matches('/')));
    is_now_a_folder || lies_under_a_file
}

/// The empty file by which a layer hides `path` in the layers below it.
fn whiteout(path: &str) -> Option<TarEntry<'static>> {
    let (folder, name) = path.rsplit_once('/')?;
    Some(TarEntry::file(&format!("{folder}/.wh.{name}"), b""))
}
