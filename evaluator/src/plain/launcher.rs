//! Gives a plain process what an engine has in a container: its command, its variables and its
//! folders.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use scrutineer_config::{Campaign, Engine, is_secret_variable, private};
use scrutineer_report::Failure;
use tokio::process::Command;
use walkdir::WalkDir;

use super::installed::{Installed, make_empty_folder};
use super::path_map::PathMap;
use super::process::Process;
use crate::build::imports;
use crate::engine::EngineClient;
use crate::engine::profile::{self, Serving};
use crate::engine::profiler::TRACE_FOLDER;
use crate::exit::Exit;
use crate::launch::{Cache, Launch, Launcher, RunningEngine};
use crate::{OrHostFault, blocking, checksum, tools};

/// These name the image's own folders, which mean nothing here.
const IMAGE_VARIABLES: [&str; 3] = ["PATH", "PYTHONPATH", "LD_LIBRARY_PATH"];

pub(super) struct PlainLauncher {
    pub installed: Installed,
    /// Holds the copies, and the scratch folder.
    pub folder: PathBuf,
    pub own_tree: OnceLock<OwnTree>,
}

/// The copy for the miner's own patch, whose folder is not named for its id.
pub(super) struct OwnTree {
    pub id: String,
    pub name: String,
}

pub(super) struct PlainEngine {
    process: Process,
    port: u16,
    caches: PathBuf,
    traces: PathBuf,
    kills_itself: bool,
}

impl Launcher for PlainLauncher {
    type Engine = PlainEngine;

    async fn launch(&self, launch: Launch<'_>) -> Result<PlainEngine, Failure> {
        let engine = &launch.campaign.engine;
        let tree = self.tree(launch.image);
        let mut paths = self.fresh_folders(engine, &tree)?;
        paths.insert(profile::MODEL_PATH, launch.assets.model.clone());
        if let Some(draft) = &launch.assets.draft_model {
            paths.insert(profile::DRAFT_PATH, draft.clone());
        }
        if let Cache::CopyOf(archive) = launch.cache {
            unpack(archive.into(), self.caches()).await?;
        }

        let port = free_port().or_host_fault("find a free port")?;
        // The model's path is translated below, with every other path in the command.
        let serving = Serving {
            port,
            ..Serving::IN_A_SANDBOX
        };
        let words = launch.command(serving);
        let mut command = Command::new(self.program(&words[0], &paths));
        command.args(words[1..].iter().map(|word| paths.translate(word)));

        self.set_environment(&mut command, launch.variables(), &tree, &paths)?;
        command.env("CUDA_VISIBLE_DEVICES", launch.gpus.join(","));

        let process = Process::spawn(command)?;
        Ok(PlainEngine {
            process,
            port,
            caches: self.caches(),
            traces: paths.translate(TRACE_FOLDER).into(),
            kills_itself: profile::kills_itself(engine.kind),
        })
    }
}

impl PlainLauncher {
    /// The copy of the engine that stands for the image with this id.
    pub fn tree(&self, id: &str) -> PathBuf {
        match self.own_tree.get() {
            Some(own) if own.id == id => self.folder.join(&own.name),
            _ => self.folder.join(id),
        }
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
        let paths = self.fresh_folders(&campaign.engine, &tree)?;
        let mut command = Command::new(&self.installed.python);
        command
            .args(["-c", imports::SCRIPT])
            .arg(&tree)
            .args(arguments);

        let variables = profile::environment(&campaign.engine);
        self.set_environment(&mut command, variables, &tree, &paths)?;
        command.env("CUDA_VISIBLE_DEVICES", "");
        Ok(command)
    }

    /// Empties the scratch folders, so that nothing that one start writes reaches the next, as in a
    /// container.
    fn fresh_folders(&self, engine: &Engine, tree: &Path) -> Result<PathMap, Failure> {
        make_empty_folder(&self.home())?;
        make_empty_folder(&self.caches())?;

        let mut paths = PathMap::default();
        paths.insert("/tmp", self.home());
        paths.insert(&engine.source_root, tree.to_owned());
        for (number, path) in engine.cache_paths.iter().enumerate() {
            let folder = self.caches().join(number.to_string());
            make_empty_folder(&folder)?;
            paths.insert(path, folder);
        }
        Ok(paths)
    }

    /// The image's Python, and its program for the engine, give way to this machine's.
    fn program(&self, in_image: &str, paths: &PathMap) -> String {
        let name = in_image.rsplit('/').next().unwrap_or(in_image);
        match &self.installed.program {
            _ if name.starts_with("python") => self.installed.python.clone(),
            Some(program) if name == self.installed.name => program.clone(),
            _ => paths.translate(in_image),
        }
    }

    /// Gives the command its variables and its working folder, so that it imports the copy in
    /// `tree`.
    fn set_environment(
        &self,
        command: &mut Command,
        mut variables: BTreeMap<String, String>,
        tree: &Path,
        paths: &PathMap,
    ) -> Result<(), Failure> {
        // A plain process inherits the shell's variables, and an engine holds other people's code.
        for (name, value) in std::env::vars_os() {
            if is_secret_variable(&name.to_string_lossy(), &value.to_string_lossy()) {
                command.env_remove(name);
            }
        }

        variables.retain(|name, _| !IMAGE_VARIABLES.contains(&name.as_str()));
        for (name, value) in &variables {
            command.env(name, paths.translate(value));
        }
        command.current_dir(self.home());

        // Packages from `pip install --user` lie under the real home.
        let user_base = std::env::var_os("PYTHONUSERBASE").map(PathBuf::from);
        let user_base = user_base.or_else(|| Some(std::env::home_dir()?.join(".local")));
        if let Some(folder) = user_base {
            command.env("PYTHONUSERBASE", folder);
        }

        command.env("PYTHONPATH", self.python_path(tree)?);
        Ok(())
    }

    /// The copy in `tree` comes first, and then the shell's own folders. Those are made absolute,
    /// as the process works in another folder.
    fn python_path(&self, tree: &Path) -> Result<OsString, Failure> {
        let inherited = std::env::var_os("PYTHONPATH").unwrap_or_default();
        let inherited =
            std::env::split_paths(&inherited).filter_map(|path| std::path::absolute(path).ok());

        let mut folders = vec![self.installed.import_path(tree)];
        folders.extend(inherited);
        std::env::join_paths(folders).or_host_fault("put the engine's copy on PYTHONPATH")
    }
}

fn free_port() -> std::io::Result<u16> {
    let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
    Ok(listener.local_addr()?.port())
}

async fn unpack(archive: PathBuf, folder: PathBuf) -> Result<(), Failure> {
    let doing = "unpack an engine's cache";
    blocking(move || {
        let file = File::open(archive).or_host_fault(doing)?;
        tar::Archive::new(file).unpack(folder).or_host_fault(doing)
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

fn pack_traces(folder: &Path, archive: &Path) -> Result<(), Failure> {
    let doing = "copy the engine's traces";
    let mut bytes: u64 = 0;
    for entry in WalkDir::new(folder).into_iter().flatten() {
        bytes = bytes.saturating_add(entry.metadata().or_host_fault(doing)?.len());
    }
    if bytes > tools::MOST_ARCHIVE_BYTES {
        return Err(tools::too_large());
    }

    let mut builder = tar::Builder::new(File::create(archive).or_host_fault(doing)?);
    builder.follow_symlinks(false);
    builder.sparse(false);
    if folder.is_dir() {
        builder.append_dir_all(".", folder).or_host_fault(doing)?;
    }
    builder.finish().or_host_fault(doing)
}

impl PlainEngine {
    /// A sandbox keeps such an engine from killing itself, so there it is seen to crash.
    fn as_in_a_sandbox(&self, exit: Exit) -> Exit {
        if self.kills_itself && exit.code == Exit::SIGKILL_CODE {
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

    async fn save_traces(&self, archive: &Path) -> Result<(), Failure> {
        let folder = self.traces.clone();
        let archive = archive.to_owned();
        blocking(move || pack_traces(&folder, &archive)).await
    }

    async fn remove(self) -> Result<Vec<u8>, Failure> {
        Ok(self.process.remove().await)
    }
}
