//! A model's files at a pinned revision, from a Hugging Face hub or a folder of the operator's.

use std::collections::BTreeMap;
use std::fs::{File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use indicatif::HumanBytes;
use scrutineer_config::Model;
use scrutineer_report::Failure;

use super::download::{self, cannot_store};
use super::hub::{Hub, Listed};
use crate::{OrHostFault, Settings, blocking};

/// Configuration and tokenizers. Pickles run code when they are loaded, so no part has them.
const SMALL_FILES: [&str; 5] = [".json", ".txt", ".model", ".jinja", ".tiktoken"];
const WEIGHTS: &str = ".safetensors";
const TOKENIZER: &str = "tokenizer.json";
/// Tells a tokenizer's folder from one that an earlier release made, which left the Python files out.
const HAS_CODE_MARK: &str = ".has-code";
/// Left free beside the models, for the file system's own records and the cache's small files.
const SPARE_BYTES: u64 = 64 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Part {
    /// Enough to make prompts and read answers. Its Python files are read as text, and never mounted or run.
    Tokenizer,
    Whole,
    /// With the Python files too, for the engine to run.
    WholeWithCode,
}

impl Part {
    pub fn for_engine(model: &Model) -> Self {
        if model.remote_code { Self::WholeWithCode } else { Self::Whole }
    }

    fn includes(self, name: &str) -> bool {
        if name.ends_with(WEIGHTS) {
            return self != Self::Tokenizer;
        }
        if name.ends_with(".py") {
            return self != Self::Whole;
        }
        SMALL_FILES.iter().any(|ending| name.ends_with(ending))
    }
}

/// Where the cache keeps one part of a model.
struct Place {
    finished: PathBuf,
    partial: PathBuf,
    lock: PathBuf,
}

impl Place {
    fn of(settings: &Settings, model: &Model, part: Part) -> Self {
        let kind = match part {
            Part::Tokenizer => "tokenizer",
            Part::Whole => "model",
            Part::WholeWithCode => "model_with_code",
        };
        let name = format!("{kind}-{}-{}", model.repository.replace('/', "--"), model.revision);
        Self {
            finished: settings.cache_dir.join(&name),
            partial: settings.cache_dir.join(format!("{name}.partial")),
            lock: settings.cache_dir.join(format!("{name}.lock")),
        }
    }
}

/// Every folder in which the cache may hold files of the model.
pub(super) fn cache_folders(settings: &Settings, model: &Model) -> Vec<PathBuf> {
    let places = [Part::Tokenizer, Part::Whole, Part::WholeWithCode].map(|part| Place::of(settings, model, part));
    places.into_iter().flat_map(|place| [place.partial, place.finished]).collect()
}

/// A folder that holds the part, which is fetched first if need be.
pub(crate) async fn folder(settings: &Settings, model: &Model, part: Part) -> Result<PathBuf, Failure> {
    if let Some(folder) = settings.models.folders.get(&model.repository) {
        if part != Part::Tokenizer {
            check_own_folder(folder)?;
        }
        return Ok(folder.clone());
    }
    if let Some(folder) = find_cached(settings, model, part) {
        return Ok(folder);
    }

    // Nodes and commands may share a cache, and another may finish while this one waits.
    let place = Place::of(settings, model, part);
    let _lock = lock(place.lock.clone()).await?;
    if let Some(folder) = find_cached(settings, model, part) {
        return Ok(folder);
    }

    tracing::info!("downloading {} at {}", model.repository, model.revision);
    fetch(settings, model, part, &place.partial).await?;
    finish(&place, part).map_err(|error| cannot_store(&place.finished, error))?;
    Ok(place.finished)
}

/// Refuses models that an engine could not load, or that the cache has no room for. It fetches only lists of files,
/// and nothing for a model that is here already.
pub(crate) async fn check_fit(settings: &Settings, models: &[&Model]) -> Result<(), Failure> {
    // By file, as a draft model may be the model itself.
    let mut lacking = BTreeMap::new();
    for &model in models {
        if let Some(folder) = settings.models.folders.get(&model.repository) {
            check_own_folder(folder)?;
            continue;
        }
        let part = Part::for_engine(model);
        if find_cached(settings, model, part).is_some() {
            continue;
        }

        let hub = Hub::new(&settings.models, model)?;
        let files = list(&hub, part).await?;
        check_has_weights(model, &files)?;

        let folders = cache_folders(settings, model);
        let partial = Place::of(settings, model, part).partial;
        for file in files {
            if find_copy(&folders, &file).is_none() {
                let bytes = file.size - download::bytes_held(&partial, &file);
                lacking.insert(format!("{}/{}/{}", model.repository, model.revision, file.name), bytes);
            }
        }
    }

    if lacking.is_empty() {
        return Ok(());
    }
    check_room(&settings.cache_dir, lacking.into_values().fold(SPARE_BYTES, u64::saturating_add))
}

fn check_has_weights(model: &Model, files: &[Listed]) -> Result<(), Failure> {
    if files.iter().any(|file| file.name.ends_with(WEIGHTS)) {
        return Ok(());
    }
    Err(Failure::host(format!(
        "{} has no {WEIGHTS} file at the top of revision {}, and weights in other formats are not fetched, as \
         pickles can run code; name a repository and revision with safetensors weights in the manifest",
        model.repository, model.revision
    )))
}

fn check_room(cache_dir: &Path, needed: u64) -> Result<(), Failure> {
    let doing = format!("find the free space of {}", cache_dir.display());
    std::fs::create_dir_all(cache_dir).or_host_fault(&doing)?;
    let stats = rustix::fs::statvfs(cache_dir).map_err(std::io::Error::from).or_host_fault(&doing)?;
    let free = stats.f_bavail.saturating_mul(stats.f_frsize);
    if needed <= free {
        return Ok(());
    }
    Err(Failure::host(format!(
        "the campaign's models need {} more, but {} has only {} free; \
         free some space, or move `cache_dir` to a larger disk",
        HumanBytes(needed),
        cache_dir.display(),
        HumanBytes(free)
    )))
}

/// The hub's own cache holds links, which resolve here and dangle in a container.
fn check_own_folder(folder: &Path) -> Result<(), Failure> {
    let entries = std::fs::read_dir(folder).or_host_fault(&format!("read {}", folder.display()))?;
    match entries.flatten().find(|entry| entry.path().is_symlink()) {
        None => Ok(()),
        Some(link) => Err(Failure::host(format!(
            "{} is a link, which an engine cannot follow; make the folder with `hf download --local-dir`",
            link.path().display()
        ))),
    }
}

fn find_cached(settings: &Settings, model: &Model, part: Part) -> Option<PathBuf> {
    let folder = Place::of(settings, model, part).finished;
    if part != Part::Tokenizer {
        return folder.exists().then_some(folder);
    }

    // A node that has only ever fetched the whole model must not need the hub for its tokenizer.
    for whole in [Part::Whole, Part::WholeWithCode] {
        let whole = Place::of(settings, model, whole).finished;
        if whole.join(TOKENIZER).exists() {
            return Some(whole);
        }
    }
    let is_enough = folder.join(TOKENIZER).exists() || folder.join(HAS_CODE_MARK).exists();
    is_enough.then_some(folder)
}

/// A file has its own name only once it has been checked, so any that is found is right.
fn find_copy(folders: &[PathBuf], file: &Listed) -> Option<PathBuf> {
    folders.iter().map(|folder| folder.join(&file.name)).find(|path| path.is_file())
}

async fn lock(path: PathBuf) -> Result<File, Failure> {
    blocking(move || {
        let file = File::create(&path).map_err(|error| cannot_store(&path, error))?;
        file.lock().or_host_fault("lock a model")?;
        Ok(file)
    })
    .await
}

async fn list(hub: &Hub, part: Part) -> Result<Vec<Listed>, Failure> {
    let mut files = hub.files().await?;
    files.retain(|file| part.includes(&file.name));
    Ok(files)
}

/// Gives `partial` every file of the part. Only what no folder of the model holds comes from the hub.
async fn fetch(settings: &Settings, model: &Model, part: Part, partial: &Path) -> Result<(), Failure> {
    let hub = Hub::new(&settings.models, model)?;
    let files = list(&hub, part).await?;
    make_partial(partial).map_err(|error| cannot_store(partial, error))?;

    let folders = cache_folders(settings, model);
    let mut lacking = Vec::new();
    for file in files {
        let path = partial.join(&file.name);
        if let Some(copy) = find_copy(&folders, &file) {
            // Where the file system has no links, the file is fetched after all.
            let _ = std::fs::hard_link(copy, &path);
        }
        if path.exists() {
            // It may have been begun here before another part got it.
            let _ = std::fs::remove_file(download::part_path(partial, &file));
        } else {
            lacking.push(file);
        }
    }
    download::fetch_all(&hub, &lacking, partial).await
}

fn make_partial(partial: &Path) -> std::io::Result<()> {
    std::fs::create_dir_all(partial)?;
    // Earlier releases fetched every file under this name, so nothing says which one it is.
    let _ = std::fs::remove_file(partial.join("unfinished"));
    // Engines run as another user, whatever the node's umask.
    std::fs::set_permissions(partial, Permissions::from_mode(0o755))
}

fn finish(place: &Place, part: Part) -> std::io::Result<()> {
    if part == Part::Tokenizer {
        File::create(place.partial.join(HAS_CODE_MARK))?;
        // One without the mark may be in the way.
        let _ = std::fs::remove_dir_all(&place.finished);
    }
    std::fs::rename(&place.partial, &place.finished)
}
