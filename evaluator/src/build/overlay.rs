//! An image of changed files over another, made without running anything.
//!
//! A commit compares two whole file systems on some storage drivers, which takes many seconds for an engine. Docker's
//! `load` needs no bytes for the layers that it has already, so it is given only the new one.

use std::collections::BTreeSet;

use bollard::query_parameters::ImportImageOptions;
use futures::TryStreamExt;
use scrutineer_config::Digest;
use scrutineer_report::Failure;
use serde_json::json;

use super::{Builder, TERMS_LABEL, Target};
use crate::OrHostFault;
use crate::gates::Change;
use crate::sandbox::{OWNER_LABEL, tar_of};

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
    let layer = layer(builder, changes)?;
    let mut layer_ids = under
        .root_fs
        .and_then(|root| root.layers)
        .unwrap_or_default();
    let mut layer_files = vec!["present-already"; layer_ids.len()];
    layer_ids.push(Digest::of(&layer).to_string());
    layer_files.push("layer.tar");

    // Volumes are left out on purpose: each would give an engine a folder on disk with no limit.
    let labels = json!({OWNER_LABEL: docker.owner, TERMS_LABEL: target.terms});
    let config = json!({
        "architecture": under.architecture, "os": under.os, "rootfs": {"type": "layers", "diff_ids": layer_ids},
        "config": {"Env": under.config.and_then(|config| config.env), "Labels": labels},
    });
    let manifest = json!([{"Config": "config.json", "RepoTags": [tag], "Layers": layer_files}]);
    let (manifest, config) = (manifest.to_string(), config.to_string());
    let files = [
        ("manifest.json", manifest.as_bytes()),
        ("config.json", config.as_bytes()),
        ("layer.tar", &layer),
    ];
    let archive = tar_of(files.map(|(name, bytes)| (name.into(), bytes, false)))?;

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

fn layer(builder: &Builder, changes: &[Change]) -> Result<Vec<u8>, Failure> {
    let (engine, nothing) = (&builder.campaign.engine, &b""[..]);
    let full = |path: &str| format!("{}/{path}", engine.source_root.trim_start_matches('/'));
    let folders_of = |path: &str| {
        Vec::from_iter(
            path.match_indices('/')
                .map(|(slash, _)| path[..=slash].to_owned()),
        )
    };
    let written = changes.iter().filter_map(|change| {
        Some((
            full(&change.path),
            change.content.as_deref()?,
            change.is_executable,
        ))
    });
    let files: BTreeSet<_> = written.clone().map(|(path, ..)| path).collect();
    let mut folders: BTreeSet<_> = files.iter().flat_map(|path| folders_of(path)).collect();
    // So that the baseline's layer hides a link on the way to the source just as a patch's would.
    folders.extend(folders_of(&full("")));

    // What a new file or folder replaces needs no mark of its own.
    let is_replaced = |path: &String| {
        folders.contains(&format!("{path}/"))
            || folders_of(path)
                .iter()
                .any(|folder| files.contains(folder.trim_end_matches('/')))
    };
    let removed = changes
        .iter()
        .filter(|change| change.content.is_none())
        .map(|change| full(&change.path));
    let removed: Vec<_> = removed.filter(|path| !is_replaced(path)).collect();
    folders.extend(removed.iter().flat_map(|path| folders_of(path)));
    let marks = removed
        .iter()
        .filter_map(|path| path.rsplit_once('/'))
        .map(|(folder, name)| (format!("{folder}/.wh.{name}"), nothing, false));
    tar_of(
        folders
            .into_iter()
            .map(|folder| (folder, nothing, true))
            .chain(marks)
            .chain(written),
    )
}
