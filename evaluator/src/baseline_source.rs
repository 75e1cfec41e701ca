//! A campaign's baseline on a miner's or an owner's machine, which may have no Docker.

mod checkout;
mod winners;

use std::path::{Path, PathBuf};

pub use checkout::Lineage;
use scrutineer_config::{Campaign, GitCommit, private};
use scrutineer_report::{Failure, Inspection, Merge, Merged};
use tempfile::TempDir;
pub use winners::WinnersTree;

use crate::assets::Source;
use crate::gates::git::Git;
use crate::sandbox::Role;
use crate::{Evaluator, OrHostFault, Trees, gates};

/// What running an engine from a checkout leaves in it.
const NEVER_SOURCE: &str = "__pycache__/\n*.pyc\n*.orig\n*.rej\n*~\n.*.swp\n.DS_Store\n";

/// Attributes under which git reads a file as it would commit it, with its line ends made LF.
const AS_COMMITTED: &str = "* text=auto -eol -filter -ident -working-tree-encoding\n";

/// The baseline's files in git, to make patches against and to gate them on.
pub struct BaselineSource {
    source: Source,
    scratch: TempDir,
}

/// Whether what is fetched stays on the machine.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Traces {
    Cached,
    None,
}

impl Evaluator {
    /// From the first of these that has it: `checkout`, the cache, the campaign's repository, and
    /// its image.
    pub async fn baseline_source(
        &self,
        campaign: &Campaign,
        checkout: Option<&Path>,
        traces: Traces,
    ) -> Result<BaselineSource, Failure> {
        let scratch = private::scratch().or_host_fault("make a scratch folder")?;
        let engine = &campaign.engine;
        if let Some(source) = source_in(checkout, engine.baseline_commit).await {
            return Ok(BaselineSource { source, scratch });
        }

        // The baseline is made from the origin: the engine before any inherited patch.
        let at_hand = match source_in(checkout, engine.origin_commit()).await {
            Some(origin) => Some(origin),
            None => Source::cached(&self.settings.cache_dir, engine).await?,
        };
        let download_folder = match traces {
            Traces::Cached => self.settings.cache_dir.as_path(),
            Traces::None => scratch.path(),
        };
        let origin = match at_hand {
            Some(origin) => origin,
            None => self.fetch_origin(campaign, download_folder, traces).await?,
        };

        let folder = scratch.path().join("inherited");
        let (source, _) = origin
            .with_inheritance(campaign, &self.settings, &folder, traces)
            .await?;
        Ok(BaselineSource { source, scratch })
    }

    /// They start from the campaign's engine before any inherited patch.
    pub async fn trees(&self, campaign: &Campaign) -> Result<Trees, Failure> {
        let cache = self.settings.cache_dir.as_path();
        let origin = match Source::cached(cache, &campaign.engine).await? {
            Some(origin) => origin,
            None => self.fetch_origin(campaign, cache, Traces::Cached).await?,
        };
        let scratch = private::scratch().or_host_fault("make a scratch folder")?;
        Trees::new(origin.stored_commit(), scratch).await
    }

    async fn fetch_origin(
        &self,
        campaign: &Campaign,
        folder: &Path,
        traces: Traces,
    ) -> Result<Source, Failure> {
        private::create_folder(folder).or_host_fault(&format!("make {}", folder.display()))?;
        let engine = &campaign.engine;
        if let Some(remote) = &engine.repository {
            return Source::from_remote(folder, remote, engine.origin_commit()).await;
        }

        let docker = self.docker_for(Role::Assets).await?;
        // A pull would leave the image on the machine.
        if traces == Traces::None && docker.image(&engine.base_image).await?.is_none() {
            return Err(Failure::host("the campaign's image has not been pulled"));
        }
        let image = docker.pull_if_missing(&engine.base_image).await?;
        Source::from_image(&docker, folder, engine, &image).await
    }
}

/// The checkout's own repository, if it holds the files of `commit`.
async fn source_in(checkout: Option<&Path>, commit: GitCommit) -> Option<Source> {
    let repository = git_folder(checkout?).await?;
    let tree = format!("{commit}^{{tree}}");
    let git = Git::at(&repository);
    git.run(&["cat-file", "-e", &tree], b"").await.ok()?;
    Some(Source { repository, commit })
}

/// The folder that holds a checkout's objects. For a linked work tree, it is the main one's.
async fn git_folder(checkout: &Path) -> Option<PathBuf> {
    let dot_git = std::path::absolute(checkout.join(".git")).ok()?;
    let arguments = [
        "--git-dir",
        dot_git.to_str()?,
        "rev-parse",
        "--path-format=absolute",
        "--git-common-dir",
    ];
    let found = Git::at(checkout).run(&arguments, b"").await.ok()?;
    Some(String::from_utf8(found).ok()?.trim_end_matches('\n').into())
}

/// A boolean from the configuration in a checkout's git folder, if it is set.
async fn git_setting(repository: Option<&Path>, key: &str) -> Option<bool> {
    let git = Git::at(repository?);
    let printed = git.run(&["config", "--type=bool", key], b"").await.ok()?;
    String::from_utf8_lossy(&printed).trim().parse().ok()
}

impl BaselineSource {
    pub async fn gate(&self, campaign: &Campaign, patch: &[u8]) -> Result<Inspection, Failure> {
        self.source.gate(campaign, patch).await
    }

    pub async fn merge(&self, merge: Merge<'_>) -> Result<Merged, Failure> {
        self.source.merge(merge).await
    }

    /// The patch from the baseline to the files in `checkout`, committed or not. The checkout is
    /// only read.
    ///
    /// New files count if they lie in the campaign's source paths and git does not ignore them.
    pub async fn diff(&self, campaign: &Campaign, checkout: &Path) -> Result<Vec<u8>, Failure> {
        let git = self.repository_for_diff(checkout).await?;
        let checkout = std::path::absolute(checkout).or_host_fault("find the checkout")?;

        // The baseline's files first, wherever they lie, and then the new ones.
        let add = ["--work-tree", &checkout.to_string_lossy(), "add"];
        git.run(&[&add[..], &["--update"]].concat(), b"").await?;
        let paths = Vec::from_iter(campaign.engine.source_paths.iter().map(String::as_str));
        git.run(&[&add[..], &["--all", "--"], &paths].concat(), b"")
            .await?;

        let commit = self.source.commit.to_string();
        let diff = ["diff-index", "--cached", "--patch", "--full-index", &commit];
        git.run(&diff, b"").await
    }

    /// A scratch repository whose index holds the baseline, set up to read the checkout's files.
    async fn repository_for_diff(&self, checkout: &Path) -> Result<Git, Failure> {
        let doing = "make a repository";
        let folder = self.diff_folder();
        let git = Git::scratch(self.source.stored_commit(), &folder).await?;
        let own = git_folder(checkout).await;

        let excluded = own
            .as_ref()
            .and_then(|own| std::fs::read_to_string(own.join("info/exclude")).ok())
            .unwrap_or_default();
        let excluded = format!("{NEVER_SOURCE}{excluded}");
        std::fs::write(folder.join("info/exclude"), excluded).or_host_fault(doing)?;
        // A checkout made on Windows has other line ends, and no modes.
        std::fs::write(folder.join("info/attributes"), AS_COMMITTED).or_host_fault(doing)?;

        if git_setting(own.as_deref(), "core.sparseCheckout").await == Some(true) {
            return Err(Failure::host(
                "it is sparse, so its missing files would count as removed",
            ));
        }
        if git_setting(own.as_deref(), "core.fileMode").await == Some(false) {
            git.run(&["config", "core.fileMode", "false"], b"").await?;
        }
        Ok(git)
    }

    fn diff_folder(&self) -> PathBuf {
        self.scratch.path().join("diff")
    }

    /// Makes `folder` a git checkout of `tree`, or else of the baseline.
    pub async fn check_out(
        &self,
        folder: &Path,
        tree: Option<&WinnersTree>,
    ) -> Result<(), Failure> {
        let folder = std::path::absolute(folder).or_host_fault("find the checkout")?;
        let git = Git::init(&folder.join(".git")).await?;
        git.run(&["config", "core.bare", "false"], b"").await?;
        std::fs::write(folder.join(".git/info/exclude"), NEVER_SOURCE)
            .or_host_fault("make a repository")?;

        let commit = self.store_in(&folder, tree).await?.to_string();
        let work_tree = folder.to_string_lossy();
        let arguments = [
            "--work-tree",
            &work_tree,
            "checkout",
            "--quiet",
            "-b",
            "patch",
            &commit,
        ];
        git.run(&arguments, b"").await.map(drop)
    }

    /// The baseline commit of a campaign that inherits `patch` as well.
    pub async fn commit_with(&self, patch: &[u8]) -> Result<GitCommit, Failure> {
        let folder = self.scratch.path().join("next");
        let origin = self.source.stored_commit();
        let (commit, _) = gates::stack(origin, vec![patch.into()], &folder).await?;
        Ok(commit)
    }
}
