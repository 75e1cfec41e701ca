//! Patches that real `git` and `diff` made, through the whole of the gates.

mod copies;
mod forms;
mod hunks;
mod links;
mod merges;
mod source;
mod tree;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::git::Git;
use super::*;
use crate::assets::Source;
use crate::assets::source::commit_files;

type Files = BTreeMap<String, String>;

fn files(entries: &[(&str, &str)]) -> Files {
    entries
        .iter()
        .map(|(path, content)| (path.to_string(), content.to_string()))
        .collect()
}

fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(4),
        ..ProptestConfig::default()
    }
}

fn wait<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap()
        .block_on(work)
}

fn rules() -> PathRules {
    serde_json::from_value(
        serde_json::json!({"allowed_paths": ["pkg/**"], "denied_paths": ["**/setup.py"]}),
    )
    .unwrap()
}

/// A folder that holds the baseline as `old/`, and a commit of it.
struct Workshop {
    dir: tempfile::TempDir,
    source: Source,
}

impl Workshop {
    fn new(baseline: &Files) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let old = dir.path().join("old");
        let repository = dir.path().join("repository");
        write(&old, baseline);
        let commit = wait(async {
            commit_files(&Git::init(&repository).await.unwrap(), &old)
                .await
                .unwrap()
        });
        Self {
            dir,
            source: Source { repository, commit },
        }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// Makes `new/`, and a checkout `work/` with one commit of the baseline and one of `changed`.
    fn change_to(&self, changed: &Files) {
        write(&self.path("new"), changed);
        self.shell(
            "cp -r old work; cd work; git init -q; git add -A; git commit -qm old; git tag old
             rm -r pkg; cp -r ../new/pkg .; git add -A; git commit -q --allow-empty \
             -m 'Faster' -m '- a point' -m 'Only in decode: no mask'",
        );
    }

    fn shell(&self, script: &str) -> String {
        let mut shell = Command::new("sh");
        shell
            .args(["-c", script])
            .current_dir(&self.dir)
            .env("GIT_CONFIG_GLOBAL", "/dev/null");
        // Or each `git init` copies sample hooks, and each commit starts another git to tidy up.
        shell.envs([
            ("GIT_TEMPLATE_DIR", ""),
            ("GIT_CONFIG_COUNT", "1"),
            ("GIT_CONFIG_KEY_0", "maintenance.auto"),
            ("GIT_CONFIG_VALUE_0", "false"),
        ]);
        for name in [
            "AUTHOR_NAME",
            "AUTHOR_EMAIL",
            "COMMITTER_NAME",
            "COMMITTER_EMAIL",
        ] {
            shell.env(format!("GIT_{name}"), "miner");
        }
        let output = shell.output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stderr), "", "{script}");
        String::from_utf8(output.stdout).unwrap()
    }

    /// Each change as `path=content`, or `-path`. The commit and the folder must give the same.
    fn gate(&self, patch: impl AsRef<[u8]>) -> Result<Vec<String>, Failure> {
        let describe = |change: Change| match change.content {
            Some(content) => format!("{}={}", change.path, String::from_utf8(content).unwrap()),
            None => format!("-{}", change.path),
        };
        let [on_commit, on_folder] = [
            Baseline::Commit(self.source.stored_commit()),
            Baseline::Folder(&self.path("old")),
        ]
        .map(|baseline| {
            Ok(wait(apply(baseline, &rules(), patch.as_ref()))?
                .into_iter()
                .map(describe)
                .collect())
        });
        let reason = |outcome: &Result<Vec<String>, Failure>| {
            outcome.clone().map_err(|failure| failure.reason)
        };
        assert_eq!(
            reason(&on_commit),
            reason(&on_folder),
            "{:.300}",
            String::from_utf8_lossy(patch.as_ref())
        );
        on_commit
    }
}

fn write(folder: &Path, files: &Files) {
    std::fs::create_dir_all(folder.join("pkg")).unwrap();
    for (path, content) in files {
        std::fs::create_dir_all(folder.join(path).parent().unwrap()).unwrap();
        std::fs::write(folder.join(path), content).unwrap();
    }
}

/// Reads one file's change as source. Every file is part of the API.
fn inspect_file(path: &str, before: &str, after: &str) -> Result<Inspection, Failure> {
    let change = Change {
        path: path.into(),
        before: Some(before.into()),
        content: Some(after.into()),
        ..Change::default()
    };
    super::source::inspect(&[change], &Globs::try_from(vec!["*".into()]).unwrap())
}
