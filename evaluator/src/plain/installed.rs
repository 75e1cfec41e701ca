//! The engine's package as it is installed on this machine, and copies of it. The package itself is
//! only read.

use std::fs::File;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use scrutineer_config::{Engine, printable, private};
use scrutineer_report::Failure;
use tokio::process::Command;
use walkdir::WalkDir;

use crate::assets::Source;
use crate::assets::survey::{self, PackageLocation};
use crate::disk::unless_missing;
use crate::gates::Change;
use crate::gates::git::Git;
use crate::{OrHostFault, blocking};

/// The date of a patched file that is no module. Build tools go by dates, and with a new one in each
/// check they would compile again what the primed caches hold.
const UNCHANGING_DATE: Duration = Duration::from_secs(1_000_000_000);

pub(super) struct Installed {
    pub python: String,
    /// The program that has the package's name.
    pub program: Option<String>,
    pub name: String,
    folder: PathBuf,
    /// Where the package lies in the campaign's tree, such as `python/sglang`.
    path_in_tree: String,
}

impl Installed {
    /// The package is the campaign's first source path.
    pub async fn find(python: &str, engine: &Engine) -> Result<Self, Failure> {
        let path_in_tree = engine.source_paths.first().cloned().unwrap_or_default();
        let name = path_in_tree
            .rsplit('/')
            .next()
            .unwrap_or_default()
            .to_owned();

        let found = find_package(python, &name).await?;
        let folder = Path::new(&found.source_root).join(found.source_path);
        Ok(Self {
            python: found.python,
            program: found.launcher,
            name,
            folder,
            path_in_tree,
        })
    }

    /// The folder from which Python imports the copy in `tree`.
    pub fn import_path(&self, tree: &Path) -> PathBuf {
        let mut path = tree.join(&self.path_in_tree);
        path.pop();
        path
    }

    pub async fn copy_to(&self, tree: &Path) -> Result<(), Failure> {
        let doing = "copy the engine";
        let import_path = self.import_path(tree);
        std::fs::create_dir_all(&import_path).or_host_fault(doing)?;

        let from = self.folder.clone();
        let to = import_path.join(&self.name);
        blocking(move || {
            copy_folder(&from, &to).or_host_fault(&format!("{doing} to {}", to.display()))
        })
        .await?;

        // A wheel's extensions look for their own libraries beside the package.
        let libraries = self.folder.with_added_extension("libs");
        if libraries.exists() {
            let link = import_path.join(format!("{}.libs", self.name));
            std::os::unix::fs::symlink(libraries, link).or_host_fault(doing)?;
        }
        Ok(())
    }

    /// The source of the campaign's image, if the copy in `tree` has the same files.
    pub async fn verified_source(
        &self,
        tree: &Path,
        engine: &Engine,
        cache_dir: &Path,
    ) -> Result<Source, Failure> {
        let cached = Source::cached(cache_dir, engine).await?;
        let source = match (cached, &engine.repository) {
            (Some(source), _) => source,
            (None, Some(remote)) => {
                Source::from_remote(cache_dir, remote, engine.origin_commit()).await?
            }
            (None, None) => return self.source_from_copy(tree, engine, cache_dir).await,
        };

        // A wheel leaves out some of its repository's files, so only those that it has are
        // compared.
        let work = private::scratch().or_host_fault("make a scratch folder")?;
        let git = Git::scratch(source.stored_commit(), work.path()).await?;
        let in_tree = [
            "-c",
            "core.fileMode=false",
            "--work-tree",
            &tree.to_string_lossy(),
        ];
        let diff = [
            "diff",
            "--name-only",
            "--diff-filter=M",
            "--",
            &self.path_in_tree,
        ];
        let changed = git.run(&[&in_tree[..], &diff].concat(), b"").await?;
        match String::from_utf8_lossy(&changed).lines().next() {
            None => Ok(source),
            Some(path) => Err(self.not_the_baseline(&format!("{path} differs"))),
        }
    }

    /// For a campaign with no repository, whose baseline is the commit that its image's files make.
    /// The copy's files must make the same commit.
    async fn source_from_copy(
        &self,
        tree: &Path,
        engine: &Engine,
        cache_dir: &Path,
    ) -> Result<Source, Failure> {
        let work = private::scratch_in(cache_dir).or_host_fault("make a scratch folder")?;
        let repository = work.path().join("repository");
        let git = Git::init(&repository).await?;
        let add = [
            "--work-tree",
            &tree.to_string_lossy(),
            "add",
            "--all",
            "--force",
            "--",
            &self.path_in_tree,
        ];
        git.run(
            &[&add[..], &[":(exclude,glob)**/__pycache__/**"]].concat(),
            b"",
        )
        .await?;

        let commit = git.commit_index().await?;
        if commit != engine.origin_commit() {
            return Err(self.not_the_baseline(&format!("its files make commit {commit}")));
        }
        Source::of_image(cache_dir, engine).store_from(&repository)
    }

    fn not_the_baseline(&self, why: &str) -> Failure {
        Failure::host(format!(
            "{} is not the campaign's baseline: {why}; \
             install the version that its image has, with no changes",
            self.folder.display()
        ))
    }
}

/// Asks `python` where it has the package.
async fn find_package(python: &str, name: &str) -> Result<PackageLocation, Failure> {
    // Python looks in its working folder first, which may be the miner's checkout.
    let script = format!(
        "import sys\nsys.path = [path for path in sys.path if path]\n{}",
        survey::SCRIPT
    );
    let mut command = Command::new(python);
    command.args(["-c", &script, name]).kill_on_drop(true);
    let output = command
        .output()
        .await
        .or_host_fault(&format!("run {python} (see --python)"))?;

    serde_json::from_str(&last_line(&output.stdout)).map_err(|_| {
        let why = printable(&last_line(&output.stderr), 300);
        Failure::host(format!(
            "{why}; install the campaign's engine, or name its Python with --python"
        ))
    })
}

fn last_line(printed: &[u8]) -> String {
    let text = String::from_utf8_lossy(printed);
    text.lines().next_back().unwrap_or_default().to_owned()
}

fn copy_folder(from: &Path, to: &Path) -> std::io::Result<()> {
    for entry in WalkDir::new(from) {
        let entry = entry?;
        let relative = entry
            .path()
            .strip_prefix(from)
            .map_err(std::io::Error::other)?;
        let copy = to.join(relative);

        if entry.file_type().is_dir() {
            std::fs::create_dir(copy)?;
        } else if entry.file_type().is_symlink() {
            std::os::unix::fs::symlink(entry.path().read_link()?, copy)?;
        } else {
            std::fs::copy(entry.path(), &copy)?;
            // Byte code is valid only for a source with the same time.
            File::open(copy)?.set_modified(entry.metadata()?.modified()?)?;
        }
    }
    Ok(())
}

pub(super) fn write_changes(tree: &Path, changes: &[Change]) -> std::io::Result<()> {
    for change in changes {
        let path = tree.join(&change.path);
        // A link would lead the write out of the copy.
        unless_missing(std::fs::remove_file(&path))?;
        let Some(content) = &change.content else {
            continue;
        };
        std::fs::create_dir_all(path.parent().unwrap_or(tree))?;
        std::fs::write(&path, content)?;
        let mode = if change.is_executable { 0o755 } else { 0o644 };
        std::fs::set_permissions(&path, PermissionsExt::from_mode(mode))?;
        if !change.is_module {
            File::open(&path)?.set_modified(UNIX_EPOCH + UNCHANGING_DATE)?;
        }
    }
    Ok(())
}

/// Whatever the folder held is removed.
pub(super) fn make_empty_folder(folder: &Path) -> Result<(), Failure> {
    let doing = &format!("clear {}", folder.display());
    unless_missing(std::fs::remove_dir_all(folder)).or_host_fault(doing)?;
    private::create_folder(folder).or_host_fault(doing)
}
