//! A model's files at a pinned revision, from a Hugging Face hub or a folder of the operator's.

use std::collections::BTreeMap;
use std::fs::{File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use indicatif::HumanBytes;
use scrutineer_config::{Model, private};
use scrutineer_report::Failure;

use super::download::{self, cannot_store};
use super::hub::{Hub, ListedFile};
use super::inventory;
use crate::disk::{free_bytes, unless_missing};
use crate::{OrHostFault, Settings, blocking};

/// Configuration and tokenizers. Pickles run code when they are loaded, so no part has them.
const SMALL_FILES: [&str; 5] = [".json", ".txt", ".model", ".jinja", ".tiktoken"];
const WEIGHTS: &str = ".safetensors";
const TOKENIZER: &str = "tokenizer.json";
/// Left free beside the models, for the file system's own records and the cache's small files.
const SPARE_BYTES: u64 = 64 << 20;

/// Which of a model's files are wanted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Part {
    /// Enough to make prompts and read answers. Its Python files are read as text, and never
    /// mounted or run.
    Tokenizer,
    /// Configuration, tokenizers and weights.
    Whole,
    /// With the Python files too, for the engine to run.
    WholeWithCode,
}

impl Part {
    pub fn for_engine(model: &Model) -> Self {
        if model.remote_code {
            Self::WholeWithCode
        } else {
            Self::Whole
        }
    }

    pub(super) fn includes(self, name: &str) -> bool {
        if is_weights(name) {
            return self != Self::Tokenizer;
        }
        if name.ends_with(".py") {
            return self != Self::Whole;
        }
        SMALL_FILES.iter().any(|ending| name.ends_with(ending))
    }
}

pub(super) fn is_weights(name: &str) -> bool {
    name.ends_with(WEIGHTS)
}

/// Where the cache keeps one part of a model.
struct CachePaths {
    finished: PathBuf,
    /// Files gather here until all have been checked. It is then renamed to `finished`.
    partial: PathBuf,
    lock: PathBuf,
}

impl CachePaths {
    fn of(settings: &Settings, model: &Model, part: Part) -> Self {
        let kind = match part {
            Part::Tokenizer => "tokenizer",
            Part::Whole => "model",
            Part::WholeWithCode => "model_with_code",
        };
        let name = format!(
            "{kind}-{}-{}",
            model.repository.replace('/', "--"),
            model.revision
        );
        Self {
            finished: settings.cache_dir.join(&name),
            partial: settings.cache_dir.join(format!("{name}.partial")),
            lock: settings.cache_dir.join(format!("{name}.lock")),
        }
    }
}

/// Every folder in which the cache may hold files of the model.
pub(super) fn cache_folders(settings: &Settings, model: &Model) -> Vec<PathBuf> {
    [Part::Tokenizer, Part::Whole, Part::WholeWithCode]
        .into_iter()
        .map(|part| CachePaths::of(settings, model, part))
        .flat_map(|paths| [paths.partial, paths.finished])
        .collect()
}

/// A folder that holds the part, which is fetched or mended first if need be.
pub(crate) async fn folder(
    settings: &Settings,
    model: &Model,
    part: Part,
) -> Result<PathBuf, Failure> {
    if let Some(folder) = settings.models.folders.get(&model.repository) {
        if part != Part::Tokenizer {
            check_own_folder(folder)?;
        }
        return Ok(folder.clone());
    }
    if let Some(folder) = find_sound(settings, model, part).await? {
        return Ok(folder);
    }

    // Nodes and commands may share a cache, and another may finish while this one waits.
    let paths = CachePaths::of(settings, model, part);
    let _lock = lock(paths.lock.clone()).await?;
    if let Some(folder) = find_sound(settings, model, part).await? {
        return Ok(folder);
    }

    tracing::info!("downloading {} at {}", model.repository, model.revision);
    let files = fetch(settings, model, part, &paths.partial).await?;
    finish(&paths, files).map_err(|error| cannot_store(&paths.finished, error))?;
    Ok(paths.finished)
}

/// Refuses models that an engine could not load, or that the cache has no room for. It fetches only
/// lists of files, and nothing for a model that is here already.
pub(crate) async fn check_fit(settings: &Settings, models: &[&Model]) -> Result<(), Failure> {
    // By file, as a draft model may be the model itself.
    let mut lacking = BTreeMap::new();
    for &model in models {
        if let Some(folder) = settings.models.folders.get(&model.repository) {
            check_own_folder(folder)?;
            continue;
        }
        let part = Part::for_engine(model);
        if CachePaths::of(settings, model, part).finished.exists() {
            continue;
        }

        let hub = Hub::new(&settings.models, model)?;
        let files = list(&hub, part).await?;
        check_has_weights(model, &files)?;

        lacking.extend(bytes_lacking(settings, model, &files));
    }

    if lacking.is_empty() {
        return Ok(());
    }
    let needed = lacking.into_values().fold(SPARE_BYTES, u64::saturating_add);
    check_room(&settings.cache_dir, needed)
}

/// The size of the model's weights. It fetches only a list of files.
pub async fn weight_bytes(settings: &Settings, model: &Model) -> Result<u64, Failure> {
    let mut total: u64 = 0;
    if let Some(folder) = settings.models.folders.get(&model.repository) {
        let doing = format!("read {}", folder.display());
        for entry in std::fs::read_dir(folder).or_host_fault(&doing)?.flatten() {
            if is_weights(&entry.file_name().to_string_lossy()) {
                total += std::fs::metadata(entry.path()).or_host_fault(&doing)?.len();
            }
        }
        return Ok(total);
    }

    let files = Hub::new(&settings.models, model)?.files().await?;
    check_has_weights(model, &files)?;
    for file in files.iter().filter(|file| is_weights(&file.name)) {
        total = total.saturating_add(file.size);
    }
    Ok(total)
}

/// How much is still to be fetched of each file that the cache does not have, by the file's full
/// name.
fn bytes_lacking(
    settings: &Settings,
    model: &Model,
    files: &[ListedFile],
) -> BTreeMap<String, u64> {
    let folders = cache_folders(settings, model);
    let partial = CachePaths::of(settings, model, Part::for_engine(model)).partial;

    let mut lacking = BTreeMap::new();
    for file in files {
        let is_cached = folders
            .iter()
            .any(|folder| folder.join(&file.name).is_file());
        if !is_cached {
            let full_name = format!("{}/{}/{}", model.repository, model.revision, file.name);
            lacking.insert(full_name, file.size - download::bytes_held(&partial, file));
        }
    }
    lacking
}

fn check_has_weights(model: &Model, files: &[ListedFile]) -> Result<(), Failure> {
    if files.iter().any(|file| is_weights(&file.name)) {
        return Ok(());
    }
    Err(Failure::host(format!(
        "{} has no {WEIGHTS} file at the top of revision {}, and weights in other formats are not \
         fetched, as pickles can run code; name a repository and revision with safetensors \
         weights in the manifest",
        model.repository, model.revision
    )))
}

fn check_room(cache_dir: &Path, needed: u64) -> Result<(), Failure> {
    let doing = format!("find the free space of {}", cache_dir.display());
    private::create_folder(cache_dir).or_host_fault(&doing)?;
    let free = free_bytes(cache_dir).or_host_fault(&doing)?;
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

/// Refuses an operator's folder that holds links. The hub's own cache is made of links, which
/// resolve here and dangle in a container.
fn check_own_folder(folder: &Path) -> Result<(), Failure> {
    let entries = std::fs::read_dir(folder).or_host_fault(&format!("read {}", folder.display()))?;
    match entries.flatten().find(|entry| entry.path().is_symlink()) {
        None => Ok(()),
        Some(link) => Err(Failure::host(format!(
            "{} is a link, which an engine cannot follow; make the folder with `hf download \
             --local-dir`",
            link.path().display()
        ))),
    }
}

/// A finished folder of the cache that holds the part and agrees with its inventory.
async fn find_sound(
    settings: &Settings,
    model: &Model,
    part: Part,
) -> Result<Option<PathBuf>, Failure> {
    let mut folders = Vec::new();
    if part == Part::Tokenizer {
        // A node that has only ever fetched the whole model must not need the hub for its
        // tokenizer.
        for whole in [Part::Whole, Part::WholeWithCode] {
            let folder = CachePaths::of(settings, model, whole).finished;
            if folder.join(TOKENIZER).exists() {
                folders.push(folder);
            }
        }
    }
    folders.push(CachePaths::of(settings, model, part).finished);

    blocking(move || {
        Ok(folders
            .into_iter()
            .find(|folder| inventory::is_sound(folder, part)))
    })
    .await
}

/// Waits for the lock, which is held until the file is dropped.
async fn lock(path: PathBuf) -> Result<File, Failure> {
    blocking(move || {
        let file = File::create(&path).map_err(|error| cannot_store(&path, error))?;
        file.lock().or_host_fault("lock a model")?;
        Ok(file)
    })
    .await
}

async fn list(hub: &Hub, part: Part) -> Result<Vec<ListedFile>, Failure> {
    let mut files = hub.files().await?;
    files.retain(|file| part.includes(&file.name));
    Ok(files)
}

/// Gives `partial` every file of the part, and returns them. Only what no folder of the model holds
/// whole comes from the hub.
async fn fetch(
    settings: &Settings,
    model: &Model,
    part: Part,
    partial: &Path,
) -> Result<Vec<ListedFile>, Failure> {
    let hub = Hub::new(&settings.models, model)?;
    let files = list(&hub, part).await?;
    make_partial(partial).map_err(|error| cannot_store(partial, error))?;

    let folders = cache_folders(settings, model);
    let mut lacking = Vec::new();
    for file in &files {
        let is_adopted = adopt_copy(&folders, partial, file).await?;
        if is_adopted {
            // It may have been begun here before another part got it.
            let _ = std::fs::remove_file(download::part_path(partial, file));
        } else {
            lacking.push(file.clone());
        }
    }
    download::fetch_all(&hub, &lacking, partial).await?;
    Ok(files)
}

/// Links the file into `partial` from any folder that has it, and returns whether `partial` now has
/// it with the right hash. A copy that cannot be read is as good as none.
async fn adopt_copy(
    folders: &[PathBuf],
    partial: &Path,
    file: &ListedFile,
) -> Result<bool, Failure> {
    let path = partial.join(&file.name);
    if file.is_at(&path).await.unwrap_or(false) {
        return Ok(true);
    }
    unless_missing(std::fs::remove_file(&path)).map_err(|error| cannot_store(&path, error))?;

    for folder in folders {
        let copy = folder.join(&file.name);
        if !file.is_at(&copy).await.unwrap_or(false) {
            continue;
        }
        // Where the file system has no links, the file is fetched after all.
        let linked = std::fs::hard_link(&copy, &path);
        if linked.is_ok() {
            return Ok(true);
        }
    }
    Ok(false)
}

fn make_partial(partial: &Path) -> std::io::Result<()> {
    std::fs::create_dir_all(partial)?;
    // Earlier releases fetched every file under this name, so nothing says which one it is.
    let _ = std::fs::remove_file(partial.join("unfinished"));
    // Engines run as another user, whatever the node's umask.
    std::fs::set_permissions(partial, Permissions::from_mode(0o755))
}

fn finish(paths: &CachePaths, files: Vec<ListedFile>) -> std::io::Result<()> {
    // A damaged folder may be in the way. Removing a link changes a file's times, so this comes
    // before the inventory.
    unless_missing(std::fs::remove_dir_all(&paths.finished))?;
    inventory::record(&paths.partial, files)?;
    std::fs::rename(&paths.partial, &paths.finished)
}
