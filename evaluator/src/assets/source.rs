//! The baseline commit, proved to be the source that the base image really holds.

use std::path::{Path, PathBuf};

use scrutineer_config::{Digest, Engine, GitCommit};
use scrutineer_report::Failure;

use crate::gates::git::Git;
use crate::sandbox::Docker;
use crate::{OrHostFault, blocking};

pub(crate) struct Source {
    /// A bare repository that holds the commit.
    pub repository: PathBuf,
    pub commit: GitCommit,
}

impl Source {
    pub async fn prepare(
        docker: &Docker,
        cache_dir: &Path,
        engine: &Engine,
        base_image: &str,
    ) -> Result<Self, Failure> {
        let terms = (base_image, &engine.source_root, &engine.source_paths, engine.baseline_commit);
        let name = format!("source-{}", Digest::of(serde_json::json!(terms).to_string()).hex());
        let source = Self { repository: cache_dir.join(name), commit: engine.baseline_commit };
        if source.repository.exists() {
            return Ok(source);
        }
        tracing::info!("reading the baseline's source from {}", engine.base_image);
        let work = tempfile::tempdir_in(cache_dir).or_host_fault("make a scratch folder")?;
        let (files, repository) = (work.path().join("files"), work.path().join("repository"));
        for path in &engine.source_paths {
            let (archive, target) = (work.path().join("source.tar"), files.join(path));
            docker.export_path(base_image, &format!("{}/{path}", engine.source_root), &archive).await?;
            blocking(move || unpack(&archive, &target).or_host_fault("unpack the baseline's source")).await?;
        }

        let git = Git::init(&repository).await?;
        let in_image = commit_files(&git, &files).await?;
        match &engine.repository {
            Some(remote) => compare_with_remote(&git, remote, engine, in_image).await?,
            None if in_image == source.commit => {}
            None => {
                return Err(Failure::host(format!(
                    "the image's files make commit {in_image}, not `engine.baseline_commit`"
                )));
            }
        }
        match std::fs::rename(repository, &source.repository) {
            // Another node that shares the cache got there first.
            Err(_) if source.repository.exists() => Ok(source),
            outcome => outcome.map(|()| source).or_host_fault("store the baseline's source"),
        }
    }
}

/// Docker's archive holds `target`'s last component. Byte code and nested repositories are not source.
fn unpack(archive: &Path, target: &Path) -> std::io::Result<()> {
    let parent = target.parent().unwrap_or(target);
    std::fs::create_dir_all(parent)?;
    for entry in tar::Archive::new(std::fs::File::open(archive)?).entries()? {
        let mut entry = entry?;
        if !entry.path()?.iter().any(|part| part == "__pycache__" || part == ".git") {
            entry.unpack_in(parent)?;
        }
    }
    Ok(())
}

pub(crate) async fn commit_files(git: &Git, files: &Path) -> Result<GitCommit, Failure> {
    let line = |output: Vec<u8>| String::from_utf8_lossy(&output).trim().to_owned();
    git.run(&["--work-tree", &files.to_string_lossy(), "add", "--all", "--force"], b"").await?;
    let tree = line(git.run(&["write-tree"], b"").await?);
    line(git.run(&["commit-tree", &tree, "-m", "baseline"], b"").await?).parse().or_host_fault("read a commit id")
}

/// The image may hold more than the commit, such as what its build made, but nothing else may differ.
async fn compare_with_remote(git: &Git, remote: &str, engine: &Engine, in_image: GitCommit) -> Result<(), Failure> {
    let (commit, in_image) = (engine.baseline_commit.to_string(), in_image.to_string());
    let give_up_on_a_stall = ["-c", "http.lowSpeedLimit=1", "-c", "http.lowSpeedTime=120"];
    git.run(&[&give_up_on_a_stall[..], &["fetch", "--quiet", "--depth=1", "--", remote, &commit]].concat(), b"")
        .await?;
    let mut diff = vec!["diff-tree", "-r", "--name-only", "--diff-filter=a", &commit, &in_image, "--"];
    diff.extend(engine.source_paths.iter().map(String::as_str));
    match String::from_utf8_lossy(&git.run(&diff, b"").await?).lines().next() {
        None => Ok(()),
        Some(path) => Err(Failure::host(format!("the image does not hold commit {commit}: {path} differs"))),
    }
}
