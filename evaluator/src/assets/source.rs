//! The baseline commit, proved to be the source that the base image really holds.

use std::path::{Path, PathBuf};

use scrutineer_config::{Campaign, Digest, Engine, GitCommit, private};
use scrutineer_report::{Failure, Inspection, Merge, Merged};

use super::inherited::inherited_patch;
use super::spent::discard;
use crate::gates::git::{Git, StoredCommit};
use crate::gates::{self, Baseline, Change};
use crate::sandbox::Docker;
use crate::{OrHostFault, Settings, Traces, blocking, pause};

#[derive(Clone)]
pub(crate) struct Source {
    /// A git folder that holds the commit.
    pub repository: PathBuf,
    pub commit: GitCommit,
}

impl Source {
    pub fn stored_commit(&self) -> StoredCommit<'_> {
        StoredCommit {
            repository: &self.repository,
            id: self.commit,
        }
    }

    /// Where the base image's commit is cached, if it has been read.
    pub fn of_image(cache_dir: &Path, engine: &Engine) -> Self {
        let commit = engine.origin_commit();
        // The cached folder is named for the hash of these, as a JSON array.
        let terms = (
            &engine.base_image,
            &engine.source_root,
            &engine.source_paths,
            commit,
        );
        let key = Digest::of(serde_json::json!(terms).to_string());
        Self {
            repository: cache_dir.join(format!("source-{}", key.hex())),
            commit,
        }
    }

    /// The base image's commit, if the cache has it whole, from the image or from the campaign's
    /// repository.
    pub async fn cached(cache_dir: &Path, engine: &Engine) -> Result<Option<Self>, Failure> {
        let from_image = Self::of_image(cache_dir, engine);
        let from_remote = Self::of_remote(cache_dir, engine.origin_commit());
        for source in [from_image, from_remote] {
            let is_kept = source.keep_if_sound().await?;
            if is_kept {
                return Ok(Some(source));
            }
        }
        Ok(None)
    }

    /// Whether the commit has all its objects, each with the right hash. Those that it borrows
    /// count too.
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
            let folder = self.repository.display();
            tracing::warn!(%folder, %damage, "the baseline's source is damaged");
        }
        Ok(checked.is_ok())
    }

    /// Whether the cache has this source whole. A damaged one is removed, to make room for a new
    /// one.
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
            Baseline::Commit(self.stored_commit()),
            &campaign.patch,
            &campaign.api.modules,
            patch,
        );
        let inspection = pause::excusing(Box::pin(inspect)).await?;

        if campaign.emission.stacks {
            let check = gates::check_plain_form(self.stored_commit(), patch);
            pause::excusing(Box::pin(check)).await?;
        }
        Ok(inspection)
    }

    /// As [`Self::gate`], for a patch that was written on a tree of winners. Only what it changes
    /// in that tree is judged.
    pub async fn gate_on(
        &self,
        campaign: &Campaign,
        base: &[u8],
        patch: &[u8],
    ) -> Result<Inspection, Failure> {
        let scratch = private::scratch().or_host_fault("make a scratch folder")?;
        let base = self.with_tree(base, scratch.path()).await?;
        base.gate(campaign, patch).await
    }

    /// The commit of a tree of winners, in `folder`, which must exist.
    pub async fn with_tree(&self, files: &[u8], folder: &Path) -> Result<Self, Failure> {
        if files.is_empty() {
            return Ok(self.clone());
        }
        let stacked = gates::stack(self.stored_commit(), vec![files.to_vec()], folder).await;
        let (commit, _) = stacked.or_host_fault("apply the winners' patches")?;
        let repository = folder.to_owned();
        Ok(Self { repository, commit })
    }

    pub async fn merge(&self, merge: Merge<'_>) -> Result<Merged, Failure> {
        pause::excusing(Box::pin(gates::merge(self.stored_commit(), merge))).await
    }

    /// What the patch changes in this commit.
    pub async fn apply(&self, campaign: &Campaign, patch: &[u8]) -> Result<Vec<Change>, Failure> {
        let apply = gates::apply(
            Baseline::Commit(self.stored_commit()),
            &campaign.patch,
            patch,
        );
        pause::excusing(Box::pin(apply)).await
    }

    /// The base image's commit: from the cache, or else read from the image, checked and cached.
    pub async fn from_image(
        docker: &Docker,
        cache_dir: &Path,
        engine: &Engine,
        image: &str,
    ) -> Result<Self, Failure> {
        let source = Self::of_image(cache_dir, engine);
        let is_kept = source.keep_if_sound().await?;
        if is_kept {
            return Ok(source);
        }

        tracing::info!("reading the baseline's source from {}", engine.base_image);
        let work = private::scratch_in(cache_dir).or_host_fault("make a scratch folder")?;
        let in_image = Self::export(
            docker,
            image,
            &engine.source_root,
            &engine.source_paths,
            work.path(),
        )
        .await?;

        match &engine.repository {
            Some(remote) => compare_with_remote(&in_image, remote, engine).await?,
            None => compare_with_manifest(in_image.commit, engine)?,
        }
        source.store_from(&in_image.repository)
    }

    /// Fetches the commit into the cache, for a host with no Docker. Nothing proves that the image
    /// holds this commit, so no node uses it.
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
        source.store_from(&repository)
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
        root: &str,
        paths: &[String],
        work: &Path,
    ) -> Result<Self, Failure> {
        let files = work.join("files");
        for path in paths {
            let archive = work.join("source.tar");
            let target = files.join(path);
            docker
                .export_path(image, &format!("{root}/{path}"), &archive)
                .await?;
            blocking(move || {
                unpack(&archive, &target).or_host_fault("unpack the baseline's source")
            })
            .await?;
        }

        let repository = work.join("repository");
        let git = Git::init(&repository).await?;
        let commit = commit_files(&git, &files).await?;
        Ok(Self { repository, commit })
    }

    /// Moves a finished repository to this source's place in the cache.
    pub fn store_from(self, finished: &Path) -> Result<Self, Failure> {
        match std::fs::rename(finished, &self.repository) {
            // Another node that shares the cache got there first.
            Err(_) if self.repository.exists() => Ok(self),
            outcome => outcome
                .map(|()| self)
                .or_host_fault("store the baseline's source"),
        }
    }

    /// Applies the campaign's inherited patches to the base image's commit, in `folder`. Returns
    /// the campaign's baseline, and what the patches change.
    pub async fn with_inheritance(
        self,
        campaign: &Campaign,
        settings: &Settings,
        folder: &Path,
        traces: Traces,
    ) -> Result<(Self, Vec<Change>), Failure> {
        let Some(inherits) = &campaign.engine.inherits else {
            return Ok((self, Vec::new()));
        };

        let mut patches = Vec::new();
        for patch in &inherits.patches {
            patches.push(inherited_patch(settings, campaign, patch, traces).await?);
        }

        private::create_folder(folder).or_host_fault("make a folder for the inherited patches")?;
        let stacked = gates::stack(self.stored_commit(), patches, folder).await;
        let (commit, changes) = stacked.or_host_fault("apply `engine.inherits.patches`")?;
        if commit != campaign.engine.baseline_commit {
            return Err(Failure::host(format!(
                "the inherited patches make commit {commit}, not `engine.baseline_commit`"
            )));
        }
        let repository = folder.to_owned();
        Ok((Self { repository, commit }, changes))
    }
}

/// Docker's archive holds `target`'s last component. Byte code and nested repositories are not
/// source.
fn unpack(archive: &Path, target: &Path) -> std::io::Result<()> {
    let parent = target.parent().unwrap_or(target);
    std::fs::create_dir_all(parent)?;
    for entry in tar::Archive::new(std::fs::File::open(archive)?).entries()? {
        let mut entry = entry?;
        let is_left_out = entry
            .path()?
            .iter()
            .any(|part| part == "__pycache__" || part == ".git");
        if !is_left_out {
            entry.unpack_in(parent)?;
        }
    }
    Ok(())
}

pub(crate) async fn commit_files(git: &Git, files: &Path) -> Result<GitCommit, Failure> {
    let work_tree = files.to_string_lossy();
    let add_all = ["--work-tree", &work_tree, "add", "--all", "--force"];
    git.run(&add_all, b"").await?;
    git.commit_index().await
}

pub(crate) async fn fetch(git: &Git, remote: &str, commit: GitCommit) -> Result<(), Failure> {
    let give_up_on_a_stall = ["-c", "http.lowSpeedLimit=1", "-c", "http.lowSpeedTime=120"];
    let commit = commit.to_string();
    let fetch = ["fetch", "--quiet", "--depth=1", "--", remote, &commit];
    let arguments = [&give_up_on_a_stall[..], &fetch].concat();
    git.run(&arguments, b"").await.map(drop)
}

/// With no repository to compare with, the image's files must make the very commit that the
/// manifest names.
fn compare_with_manifest(in_image: GitCommit, engine: &Engine) -> Result<(), Failure> {
    if in_image == engine.origin_commit() {
        return Ok(());
    }
    let key = if engine.inherits.is_some() {
        "inherits.origin_commit"
    } else {
        "baseline_commit"
    };
    Err(Failure::host(format!(
        "the image's files make commit {in_image}, not `engine.{key}`"
    )))
}

/// The image may hold more than the commit, such as what its build made, but nothing else may
/// differ.
async fn compare_with_remote(
    in_image: &Source,
    remote: &str,
    engine: &Engine,
) -> Result<(), Failure> {
    let git = Git::at(&in_image.repository);
    fetch(&git, remote, engine.origin_commit()).await?;

    let commit = engine.origin_commit().to_string();
    let image_commit = in_image.commit.to_string();
    let mut diff = vec![
        "diff-tree",
        "-r",
        "--name-only",
        // In lower case, this leaves added files out.
        "--diff-filter=a",
        &commit,
        &image_commit,
        "--",
    ];
    diff.extend(engine.source_paths.iter().map(String::as_str));
    let differing = git.run(&diff, b"").await?;

    match String::from_utf8_lossy(&differing).lines().next() {
        None => Ok(()),
        Some(path) => Err(Failure::host(format!(
            "the image does not hold commit {commit}: {path} differs"
        ))),
    }
}
