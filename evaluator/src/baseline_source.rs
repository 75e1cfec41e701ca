//! A campaign's baseline on a miner's or an owner's machine, which may have no Docker.

mod checkout;

use std::path::{Path, PathBuf};

pub use checkout::Lineage;
use scrutineer_config::{Campaign, GitCommit, private};
use scrutineer_report::{Failure, Inspection};
use tempfile::TempDir;

use crate::assets::{Source, source};
use crate::gates;
use crate::gates::git::Git;
use crate::sandbox::Role;
use crate::{Evaluator, OrHostFault};

/// What running an engine from a checkout leaves in it.
const NEVER_SOURCE: &str = "__pycache__/\n*.pyc\n*.orig\n*.rej\n*~\n.*.swp\n.DS_Store\n";

const AS_COMMITTED: &str = "* text=auto -eol -filter -ident -working-tree-encoding\n";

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
    /// From the first of these that has it: `checkout`, the cache, the campaign's repository, and its image.
    pub async fn baseline_source(
        &self,
        campaign: &Campaign,
        checkout: Option<&Path>,
        traces: Traces,
    ) -> Result<BaselineSource, Failure> {
        let scratch = private::scratch().or_host_fault("make a scratch folder")?;
        let (engine, cache) = (&campaign.engine, &self.settings.cache_dir);
        let in_checkout = async |commit| {
            let repository = git_folder(checkout?).await?;
            let found = Git::at(&repository)
                .run(&["cat-file", "-e", &format!("{commit}^{{tree}}")], b"")
                .await;
            found.ok().map(|_| Source { repository, commit })
        };
        if let Some(source) = in_checkout(engine.baseline_commit).await {
            return Ok(BaselineSource { source, scratch });
        }
        let at_hand = match in_checkout(engine.origin_commit()).await {
            Some(origin) => Some(origin),
            None => Source::cached(cache, engine).await?,
        };
        let origin = match at_hand {
            Some(origin) => origin,
            None => {
                self.fetch_origin(
                    campaign,
                    if traces == Traces::Cached {
                        cache
                    } else {
                        scratch.path()
                    },
                    traces,
                )
                .await?
            }
        };
        let (source, _) = origin
            .with_inheritance(
                campaign,
                &self.settings.models,
                &scratch.path().join("inherited"),
            )
            .await?;
        Ok(BaselineSource { source, scratch })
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
        let docker = self.docker().await?.in_role(Role::Assets);
        if traces == Traces::None && docker.image(&engine.base_image).await?.is_none() {
            return Err(Failure::host("the campaign's image has not been pulled"));
        }
        Source::from_image(
            &docker,
            folder,
            engine,
            &docker.pull_if_missing(&engine.base_image).await?,
        )
        .await
    }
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

impl BaselineSource {
    pub async fn gate(&self, campaign: &Campaign, patch: &[u8]) -> Result<Inspection, Failure> {
        self.source.gate(campaign, patch).await
    }

    /// The patch from the baseline to the files in `checkout`, committed or not. The checkout is only read.
    ///
    /// New files count if they lie in the campaign's source paths and git does not ignore them.
    pub async fn diff(&self, campaign: &Campaign, checkout: &Path) -> Result<Vec<u8>, Failure> {
        let folder = self.scratch.path().join("diff");
        let git = Git::scratch(&self.source, &folder).await?;
        let own = git_folder(checkout).await;
        let excluded = own
            .as_ref()
            .and_then(|own| std::fs::read_to_string(own.join("info/exclude")).ok());
        // A checkout made on Windows has other line ends, and no modes.
        let files = [
            (
                "exclude",
                format!("{NEVER_SOURCE}{}", excluded.unwrap_or_default()),
            ),
            ("attributes", AS_COMMITTED.into()),
        ];
        for (name, text) in files {
            std::fs::write(folder.join("info").join(name), text)
                .or_host_fault("make a repository")?;
        }
        let is_set_to = async |key: &str, value: &str| {
            let Some(own) = &own else { return false };
            Git::at(own)
                .run(&["config", "--type=bool", key], b"")
                .await
                .is_ok_and(|it| it.trim_ascii() == value.as_bytes())
        };
        if is_set_to("core.sparseCheckout", "true").await {
            return Err(Failure::host(
                "it is sparse, so its missing files would count as removed",
            ));
        } else if is_set_to("core.fileMode", "false").await {
            git.run(&["config", "core.fileMode", "false"], b"").await?;
        }

        let checkout = std::path::absolute(checkout).or_host_fault("find the checkout")?;
        let add = ["--work-tree", &checkout.to_string_lossy(), "add"];
        git.run(&[&add[..], &["--update"]].concat(), b"").await?;
        let paths = Vec::from_iter(campaign.engine.source_paths.iter().map(String::as_str));
        git.run(&[&add[..], &["--all", "--"], &paths].concat(), b"")
            .await?;
        git.run(
            &[
                "diff-index",
                "--cached",
                "--patch",
                "--full-index",
                &self.source.commit.to_string(),
            ],
            b"",
        )
        .await
    }

    /// Makes `folder` a git checkout of the baseline.
    pub async fn check_out(&self, folder: &Path) -> Result<(), Failure> {
        let folder = std::path::absolute(folder).or_host_fault("find the checkout")?;
        let git = Git::init(&folder.join(".git")).await?;
        git.run(&["config", "core.bare", "false"], b"").await?;
        std::fs::write(folder.join(".git/info/exclude"), NEVER_SOURCE)
            .or_host_fault("make a repository")?;
        source::fetch(
            &git,
            &self.source.repository.to_string_lossy(),
            self.source.commit,
        )
        .await?;
        let (commit, work_tree) = (self.source.commit.to_string(), folder.to_string_lossy());
        git.run(
            &[
                "--work-tree",
                &work_tree,
                "checkout",
                "--quiet",
                "-b",
                "patch",
                &commit,
            ],
            b"",
        )
        .await
        .map(drop)
    }

    /// The baseline commit of a campaign that inherits `patch` as well.
    pub async fn commit_with(&self, patch: &[u8]) -> Result<GitCommit, Failure> {
        Ok(gates::stack(
            &self.source,
            vec![patch.into()],
            &self.scratch.path().join("next"),
        )
        .await?
        .0
        .commit)
    }
}
