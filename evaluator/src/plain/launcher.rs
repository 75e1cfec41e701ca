//! Gives a plain process what an engine has in a container: its command, its variables and its folders.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use regex::Captures;
use scrutineer_config::{Campaign, Engine, is_secret_variable, private};
use scrutineer_report::Failure;
use tokio::process::Command;

use super::installed::{self, Installed};
use super::process::Process;
use crate::build::imports;
use crate::engine::EngineClient;
use crate::engine::profile::{self, Serving};
use crate::launch::{Cache, Exit, Launch, Launcher, RunningEngine};
use crate::{OrHostFault, blocking, checksum, pattern};

/// These name the image's own folders, which mean nothing here.
const IMAGE_VARIABLES: [&str; 3] = ["PATH", "PYTHONPATH", "LD_LIBRARY_PATH"];

pub(super) struct PlainLauncher {
    pub installed: Installed,
    /// Holds the copies, and the scratch folder.
    pub folder: PathBuf,
}

pub(super) struct PlainEngine {
    process: Process,
    port: u16,
    caches: PathBuf,
    kills_itself: bool,
}

impl Launcher for PlainLauncher {
    type Engine = PlainEngine;

    async fn launch(&self, launch: Launch<'_>) -> Result<PlainEngine, Failure> {
        let engine = &launch.campaign.engine;
        let tree = self.tree(launch.image);
        let mut places = self.fresh_places(engine, &tree)?;
        places
            .0
            .insert(profile::MODEL_PATH.into(), launch.assets.model.clone());
        places.0.extend(
            launch
                .assets
                .draft_model
                .clone()
                .map(|draft| (profile::DRAFT_PATH.into(), draft)),
        );
        if let Cache::CopyOf(archive) = launch.cache {
            unpack(archive.into(), self.caches()).await?;
        }

        let port = free_port().or_host_fault("find a free port")?;
        let words = profile::command(
            engine,
            Serving {
                port,
                ..Serving::IN_A_SANDBOX
            },
            launch.as_scorer,
        );
        let mut command = Command::new(self.program(&words[0], &places));
        command.args(words[1..].iter().map(|word| places.moved(word)));
        self.surround(
            &mut command,
            profile::primed_environment(engine),
            &tree,
            &places,
        )?;
        command.env("CUDA_VISIBLE_DEVICES", launch.gpus.join(","));

        let process = Process::spawn(command)?;
        Ok(PlainEngine {
            process,
            port,
            caches: self.caches(),
            kills_itself: profile::kills_itself(engine.kind),
        })
    }
}

impl PlainLauncher {
    pub fn tree(&self, id: &str) -> PathBuf {
        self.folder.join(id)
    }

    fn home(&self) -> PathBuf {
        self.folder.join("scratch/home")
    }

    fn caches(&self) -> PathBuf {
        self.folder.join("scratch/caches")
    }

    pub fn import_command(
        &self,
        campaign: &Campaign,
        id: &str,
        arguments: Vec<String>,
    ) -> Result<Command, Failure> {
        let tree = self.tree(id);
        let places = self.fresh_places(&campaign.engine, &tree)?;
        let mut command = Command::new(&self.installed.python);
        command
            .args(["-c", imports::SCRIPT])
            .arg(&tree)
            .args(arguments);
        self.surround(
            &mut command,
            profile::environment(&campaign.engine),
            &tree,
            &places,
        )?;
        command.env("CUDA_VISIBLE_DEVICES", "");
        Ok(command)
    }

    /// As in a container, nothing that one start writes reaches the next.
    fn fresh_places(&self, engine: &Engine, tree: &Path) -> Result<Places, Failure> {
        installed::empty(&self.home())?;
        installed::empty(&self.caches())?;
        let mut places = BTreeMap::from([
            ("/tmp".into(), self.home()),
            (engine.source_root.clone(), tree.into()),
        ]);
        for (number, path) in engine.cache_paths.iter().enumerate() {
            let folder = self.caches().join(number.to_string());
            installed::empty(&folder)?;
            places.insert(path.clone(), folder);
        }
        Ok(Places(places))
    }

    /// The image's Python, and its program for the engine, give way to this machine's.
    fn program(&self, in_image: &str, places: &Places) -> String {
        let name = in_image.rsplit('/').next().unwrap_or(in_image);
        match &self.installed.program {
            _ if name.starts_with("python") => self.installed.python.clone(),
            Some(program) if name == self.installed.name => program.clone(),
            _ => places.moved(in_image),
        }
    }

    fn surround(
        &self,
        command: &mut Command,
        mut variables: BTreeMap<String, String>,
        tree: &Path,
        places: &Places,
    ) -> Result<(), Failure> {
        // A plain process inherits the shell's variables, and an engine holds other people's code.
        for (name, value) in std::env::vars_os() {
            if is_secret_variable(&name.to_string_lossy(), &value.to_string_lossy()) {
                command.env_remove(name);
            }
        }

        variables.retain(|name, _| !IMAGE_VARIABLES.contains(&name.as_str()));
        command
            .envs(
                variables
                    .iter()
                    .map(|(name, value)| (name, places.moved(value))),
            )
            .current_dir(self.home());

        // Packages from `pip install --user` lie under the real home.
        let user_base = std::env::var_os("PYTHONUSERBASE").map(PathBuf::from);
        let user_base = user_base.or_else(|| Some(std::env::home_dir()?.join(".local")));
        command.envs(user_base.map(|folder| ("PYTHONUSERBASE", folder)));

        let inherited = std::env::var_os("PYTHONPATH").unwrap_or_default();
        let inherited =
            std::env::split_paths(&inherited).filter_map(|path| std::path::absolute(path).ok());
        let paths = [self.installed.import_path(tree)]
            .into_iter()
            .chain(inherited);
        command.env(
            "PYTHONPATH",
            std::env::join_paths(paths).or_host_fault("put the engine's copy on PYTHONPATH")?,
        );
        Ok(())
    }
}

/// For each folder that a manifest may name inside a container, the one that stands for it here.
struct Places(BTreeMap<String, PathBuf>);

impl Places {
    /// A path may be part of a word, as in `--speculative-config={"model":"/draft"}`.
    fn moved(&self, word: &str) -> String {
        let paths = pattern(r#"(^|[=:,"'\s])(/[^=:,"'\s]*)"#);
        paths
            .replace_all(word, |found: &Captures| {
                format!("{}{}", &found[1], self.moved_path(&found[2]))
            })
            .into_owned()
    }

    fn moved_path(&self, path: &str) -> String {
        // A folder sorts after the one that it lies in, so the innermost is found first.
        let moved = self.0.iter().rev().find_map(|(inside, here)| {
            let rest = path
                .strip_prefix(inside.as_str())
                .filter(|rest| rest.is_empty() || rest.starts_with('/'))?;
            Some(format!("{}{rest}", here.display()))
        });
        moved.unwrap_or_else(|| path.into())
    }
}

fn free_port() -> std::io::Result<u16> {
    Ok(std::net::TcpListener::bind("127.0.0.1:0")?
        .local_addr()?
        .port())
}

async fn unpack(archive: PathBuf, folder: PathBuf) -> Result<(), Failure> {
    let doing = "unpack an engine's cache";
    blocking(move || {
        tar::Archive::new(File::open(archive).or_host_fault(doing)?)
            .unpack(folder)
            .or_host_fault(doing)
    })
    .await
}

fn pack(folder: &Path, archive: &Path) -> std::io::Result<()> {
    let work = private::scratch_in(archive.parent().unwrap_or(folder))?;
    let unfinished = work.path().join("cache.tar");
    let mut builder = tar::Builder::new(File::create(&unfinished)?);
    builder.follow_symlinks(false);
    builder.append_dir_all(".", folder)?;
    builder.finish()?;

    checksum::append(&unfinished)?;
    std::fs::rename(&unfinished, archive)
}

impl PlainEngine {
    /// A sandbox keeps such an engine from killing itself, so there it is seen to crash.
    fn as_in_a_sandbox(&self, exit: Exit) -> Exit {
        if self.kills_itself && exit.code == 137 {
            Exit { code: 1, ..exit }
        } else {
            exit
        }
    }
}

impl RunningEngine for PlainEngine {
    fn client<'a>(&self, campaign: &'a Campaign) -> Result<EngineClient<'a>, Failure> {
        EngineClient::on_loopback(self.port, campaign)
    }

    async fn exit(&self) -> Result<Exit, Failure> {
        Ok(self.as_in_a_sandbox(self.process.exit().await?))
    }

    async fn ended(&self) -> Result<Option<Exit>, Failure> {
        Ok(self.process.ended().map(|exit| self.as_in_a_sandbox(exit)))
    }

    async fn save_cache(&self, _: &Campaign, archive: &Path) -> Result<(), Failure> {
        let folder = self.caches.clone();
        let archive = archive.to_owned();
        blocking(move || pack(&folder, &archive).or_host_fault("save an engine's cache")).await
    }

    async fn remove(self) -> Result<Vec<u8>, Failure> {
        Ok(self.process.remove().await)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_folders_of_the_container_are_moved_and_each_just_once() {
        let places = [
            ("/tmp", "/tmp/x/home"),
            ("/tmp/cache", "/tmp/x/0"),
            ("/draft", "/tmp/x/draft"),
        ];
        let places = Places(
            places
                .map(|(inside, here)| (inside.into(), here.into()))
                .into(),
        );
        for (word, moved) in [
            ("/tmp", "/tmp/x/home"),
            ("/tmp/cache/triton:/tmp/a", "/tmp/x/0/triton:/tmp/x/home/a"),
            (
                r#"--config={"model":"/draft","k":3}"#,
                r#"--config={"model":"/tmp/x/draft","k":3}"#,
            ),
            ("/drafts", "/drafts"),
            ("owner/draft", "owner/draft"),
        ] {
            assert_eq!(places.moved(word), moved);
        }
    }
}
