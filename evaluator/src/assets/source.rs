//! The baseline commit, proved to be the source that the base image really holds.

use std::path::{Path, PathBuf};

use scrutineer_config::{Campaign, Digest, Engine, GitCommit, ModelSettings, private};
use scrutineer_report::{Failure, Inspection};

use super::files::fetch_file;
use super::spent::discard;
use crate::gates::git::Git;
use crate::gates::{self, Baseline, Change};
use crate::sandbox::Docker;
use crate::{OrHostFault, blocking, pause};

#[derive(Clone)]
pub(crate) struct Source {
    /// A git folder that holds the commit.
    pub repository: PathBuf,
    pub commit: GitCommit,
}

impl Source {
    /// Where the base image's commit is cached, if it has been read.
    pub fn of_image(cache_dir: &Path, engine: &Engine) -> Self {
        let commit = engine.origin_commit();
        let terms = (
            &engine.base_image,
            &engine.source_root,
            &engine.source_paths,
            commit,
        );
        let name = format!(
            "source-{}",
            Digest::of(serde_json::json!(terms).to_string()).hex()
        );
        Self {
            repository: cache_dir.join(name),
            commit,
        }
    }

    /// The base image's commit, if the cache has it whole, from the image or from the campaign's repository.
    pub async fn cached(cache_dir: &Path, engine: &Engine) -> Result<Option<Self>, Failure> {
        for source in [
            Self::of_image(cache_dir, engine),
            Self::of_remote(cache_dir, engine.origin_commit()),
        ] {
            if source.keep_if_sound().await? {
                return Ok(Some(source));
            }
        }
        Ok(None)
    }

    /// Whether the commit has all its objects, each with the right hash. Those that it borrows count too.
    pub async fn is_sound(&self) -> Result<bool, Failure> {
        if !self.repository.is_dir() {
            return Ok(false);
        }
        let commit = self.commit.to_string();
        let arguments = ["fsck", "--full", "--no-dangling", "--no-progress", &commit];
        let git = Git::at(&self.repository);
        let checked = git
            .attempt(&arguments, b"")
            .await
            .or_host_fault("check the baseline's source")?;
        if let Err(damage) = &checked {
            tracing::warn!(folder = %self.repository.display(), %damage, "the baseline's source is damaged");
        }
        Ok(checked.is_ok())
    }

    /// For a source in the cache. A damaged one is removed, to make room for a new one.
    async fn keep_if_sound(&self) -> Result<bool, Failure> {
        if !self.repository.exists() {
            return Ok(false);
        }
        let is_sound = self.is_sound().await?;
        if !is_sound {
            discard(&self.repository)?;
        }
        Ok(is_sound)
    }

    /// Applies the patch and judges the result.
    pub async fn gate(&self, campaign: &Campaign, patch: &[u8]) -> Result<Inspection, Failure> {
        let inspect = gates::inspect(
            Baseline::Commit(self),
            &campaign.patch,
            &campaign.api.modules,
            patch,
        );
        pause::excusing(Box::pin(inspect)).await
    }

    pub async fn apply(&self, campaign: &Campaign, patch: &[u8]) -> Result<Vec<Change>, Failure> {
        pause::excusing(Box::pin(gates::apply(
            Baseline::Commit(self),
            &campaign.patch,
            patch,
        )))
        .await
    }

    pub async fn from_image(
        docker: &Docker,
        cache_dir: &Path,
        engine: &Engine,
        image: &str,
    ) -> Result<Self, Failure> {
        let source = Self::of_image(cache_dir, engine);
        if source.keep_if_sound().await? {
            return Ok(source);
        }
        tracing::info!("reading the baseline's source from {}", engine.base_image);
        let work = private::scratch_in(cache_dir).or_host_fault("make a scratch folder")?;
        let in_image = Self::export(
            docker,
            image,
            (&engine.source_root, &engine.source_paths),
            work.path(),
        )
        .await?;
        match &engine.repository {
            Some(remote) => {
                compare_with_remote(
                    &Git::at(&in_image.repository),
                    remote,
                    engine,
                    in_image.commit,
                )
                .await?
            }
            None if in_image.commit == source.commit => {}
            None => {
                let key = if engine.inherits.is_some() {
                    "inherits.origin_commit"
                } else {
                    "baseline_commit"
                };
                return Err(Failure::host(format!(
                    "the image's files make commit {}, not `engine.{key}`",
                    in_image.commit
                )));
            }
        }
        source.taken_from(&in_image.repository)
    }

    /// For a host with no Docker. Nothing proves that the image holds this commit, so no node uses it.
    pub async fn from_remote(
        cache_dir: &Path,
        remote: &str,
        commit: GitCommit,
    ) -> Result<Self, Failure> {
        let source = Self::of_remote(cache_dir, commit);
        tracing::info!(
            "fetching commit {commit} from {}",
            scrutineer_config::printable(remote, 300)
        );
        let work = private::scratch_in(cache_dir).or_host_fault("make a scratch folder")?;
        let repository = work.path().join("repository");
        fetch(&Git::init(&repository).await?, remote, commit).await?;
        source.taken_from(&repository)
    }

    fn of_remote(cache_dir: &Path, commit: GitCommit) -> Self {
        Self {
            repository: cache_dir.join(format!("upstream-{commit}")),
            commit,
        }
    }

    /// The commit that an image's files make, in a repository under `work`.
    pub async fn export(
        docker: &Docker,
        image: &str,
        (root, paths): (&str, &[String]),
        work: &Path,
    ) -> Result<Self, Failure> {
        let (files, repository) = (work.join("files"), work.join("repository"));
        for path in paths {
            let (archive, target) = (work.join("source.tar"), files.join(path));
            docker
                .export_path(image, &format!("{root}/{path}"), &archive)
                .await?;
            blocking(move || {
                unpack(&archive, &target).or_host_fault("unpack the baseline's source")
            })
            .await?;
        }
        Ok(Self {
            commit: commit_files(&Git::init(&repository).await?, &files).await?,
            repository,
        })
    }

    pub fn taken_from(self, finished: &Path) -> Result<Self, Failure> {
        match std::fs::rename(finished, &self.repository) {
            // Another node that shares the cache got there first.
            Err(_) if self.repository.exists() => Ok(self),
            outcome => outcome
                .map(|()| self)
                .or_host_fault("store the baseline's source"),
        }
    }

    /// From the base image's commit to the campaign's baseline, which goes into `folder`; and what that changes.
    pub async fn with_inheritance(
        self,
        campaign: &Campaign,
        models: &ModelSettings,
        folder: &Path,
    ) -> Result<(Self, Vec<Change>), Failure> {
        let Some(inherits) = &campaign.engine.inherits else {
            return Ok((self, Vec::new()));
        };
        let mut patches = Vec::new();
        for patch in &inherits.patches {
            patches.push(fetch_file(campaign, models, &patch.file, patch.hash).await?);
        }
        private::create_folder(folder).or_host_fault("make a folder for the inherited patches")?;
        let stacked = gates::stack(&self, patches, folder).await;
        let (source, changes) = stacked.or_host_fault("apply `engine.inherits.patches`")?;
        if source.commit != campaign.engine.baseline_commit {
            let commit = source.commit;
            return Err(Failure::host(format!(
                "the inherited patches make commit {commit}, not `engine.baseline_commit`"
            )));
        }
        Ok((source, changes))
    }
}

/// Docker's archive holds `target`'s last component. Byte code and nested repositories are not source.
fn unpack(archive: &Path, target: &Path) -> std::io::Result<()> {
    let parent = target.parent().unwrap_or(target);
    std::fs::create_dir_all(parent)?;
    for entry in tar::Archive::new(std::fs::File::open(archive)?).entries()? {
        let mut entry = entry?;
        if !entry
            .path()?
            .iter()
            .any(|part| part == "__pycache__" || part == ".git")
        {
            entry.unpack_in(parent)?;
        }
    }
    Ok(())
}

pub(crate) async fn commit_files(git: &Git, files: &Path) -> Result<GitCommit, Failure> {
    git.run(
        &[
            "--work-tree",
            &files.to_string_lossy(),
            "add",
            "--all",
            "--force",
        ],
        b"",
    )
    .await?;
    git.commit_index().await
}

pub(crate) async fn fetch(git: &Git, remote: &str, commit: GitCommit) -> Result<(), Failure> {
    let give_up_on_a_stall = ["-c", "http.lowSpeedLimit=1", "-c", "http.lowSpeedTime=120"];
    let fetch = [
        "fetch",
        "--quiet",
        "--depth=1",
        "--",
        remote,
        &commit.to_string(),
    ];
    git.run(&[&give_up_on_a_stall[..], &fetch].concat(), b"")
        .await
        .map(drop)
}

/// The image may hold more than the commit, such as what its build made, but nothing else may differ.
async fn compare_with_remote(
    git: &Git,
    remote: &str,
    engine: &Engine,
    in_image: GitCommit,
) -> Result<(), Failure> {
    fetch(git, remote, engine.origin_commit()).await?;
    let (commit, in_image) = (engine.origin_commit().to_string(), in_image.to_string());
    let mut diff = vec![
        "diff-tree",
        "-r",
        "--name-only",
        "--diff-filter=a",
        &commit,
        &in_image,
        "--",
    ];
    diff.extend(engine.source_paths.iter().map(String::as_str));
    match String::from_utf8_lossy(&git.run(&diff, b"").await?)
        .lines()
        .next()
    {
        None => Ok(()),
        Some(path) => Err(Failure::host(format!(
            "the image does not hold commit {commit}: {path} differs"
        ))),
    }
}
