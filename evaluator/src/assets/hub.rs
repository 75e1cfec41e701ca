//! One revision of a model on a Hugging Face hub: its list of files, their bytes, and what the
//! hub's errors mean.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use futures::TryStreamExt;
use hf_hub::repository::download::HFByteStream;
use hf_hub::repository::{RepoTreeEntry, RepoTypeModel};
use hf_hub::{HFClient, HFError, HFRepository};
use scrutineer_config::{Digest, GitCommit, Model, ModelSettings, printable};
use scrutineer_report::Failure;
use serde::{Deserialize, Serialize};
use sha1::{Digest as _, Sha1};
use tokio::time::timeout;

use crate::{OrHostFault, blocking, http, with_causes};

const SILENCE_LIMIT: Duration = Duration::from_secs(300);
const MOST_FILES: usize = 10_000;
const LONGEST_NAME: usize = 250;

pub(super) struct Hub {
    repository: HFRepository<RepoTypeModel>,
    pub name: String,
    pub revision: GitCommit,
}

/// A file as the revision lists it.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct ListedFile {
    /// It is safe to print, and to join to a folder.
    pub name: String,
    pub size: u64,
    /// Git's id of the file or, for a large one, of the LFS pointer that holds its SHA-256.
    object_id: String,
}

/// A file's bytes, as they arrive.
pub(super) struct Body {
    /// How many the hub says that it will send.
    pub length: Option<u64>,
    chunks: HFByteStream,
}

/// Why an attempt at a file ended early.
pub(super) enum Fault {
    /// Another attempt may do better. It holds the cause.
    Transient(String),
    Permanent(Failure),
}

/// The commit that a branch or a tag names now.
pub async fn resolve_model(
    settings: &ModelSettings,
    repository: &str,
    revision: &str,
) -> Result<GitCommit, Failure> {
    let doing = format!("download {repository}");
    let repository = connect(settings, repository)?;
    let found = repository
        .info()
        .revision(revision)
        .send()
        .await
        .or_host_fault(&doing)?;
    found.sha.unwrap_or_default().parse().or_host_fault(&doing)
}

/// The client finds the token itself: in `HF_TOKEN`, or else where `hf auth login` saved it.
fn connect(
    settings: &ModelSettings,
    repository: &str,
) -> Result<HFRepository<RepoTypeModel>, Failure> {
    let http = http::built(http::client().read_timeout(SILENCE_LIMIT))?;
    let client = HFClient::builder()
        .endpoint(&settings.hub)
        .client(http)
        .retry_max_attempts(2)
        .build()
        .or_host_fault(&format!("download {repository}"))?;
    let (owner, name) = hf_hub::split_id(repository);
    Ok(client.model(owner, name))
}

impl Hub {
    pub fn new(settings: &ModelSettings, model: &Model) -> Result<Self, Failure> {
        let repository = connect(settings, &model.repository)?;
        Ok(Self {
            repository,
            name: model.repository.clone(),
            revision: model.revision,
        })
    }

    /// The files at the revision's top level, in the order of their names.
    pub async fn files(&self) -> Result<Vec<ListedFile>, Failure> {
        let request = self
            .repository
            .list_tree()
            .revision(self.revision.to_string())
            .limit(MOST_FILES);
        let entries = request
            .send()
            .map_err(|error| self.listing_failure(&error))?;
        let entries: Vec<RepoTreeEntry> = entries
            .try_collect()
            .await
            .map_err(|error| self.listing_failure(&error))?;

        // A name that is listed twice must not get two writers.
        let mut files = BTreeMap::new();
        for entry in entries {
            if let RepoTreeEntry::File {
                path, size, oid, ..
            } = entry
                && is_plain_name(&path)
            {
                let file = ListedFile {
                    name: path.clone(),
                    size,
                    object_id: oid,
                };
                files.insert(path, file);
            }
        }
        Ok(files.into_values().collect())
    }

    pub async fn read_whole(&self, file: &ListedFile) -> Result<Body, Fault> {
        let request = self
            .repository
            .download_file_stream()
            .filename(&file.name)
            .revision(self.revision.to_string());
        let answer = timeout(SILENCE_LIMIT, request.send())
            .await
            .map_err(|_| silence())?;
        let (length, chunks) = answer.map_err(|error| self.fault(&error))?;
        Ok(Body { length, chunks })
    }

    /// The file from byte `start` on, or `None` if the hub does not serve that range.
    pub async fn read_rest(&self, file: &ListedFile, start: u64) -> Result<Option<Body>, Fault> {
        let request = self
            .repository
            .download_file_stream()
            .filename(&file.name)
            .revision(self.revision.to_string())
            .range(start..file.size);
        let answer = timeout(SILENCE_LIMIT, request.send())
            .await
            .map_err(|_| silence())?;
        match answer {
            // The client hides the status, so only the length tells a range from a whole file.
            Ok((length, chunks)) if length == file.size.checked_sub(start) => {
                Ok(Some(Body { length, chunks }))
            }
            Ok(_) => Ok(None),
            Err(error) if status(&error) == Some(416) => Ok(None),
            Err(error) => Err(self.fault(&error)),
        }
    }

    pub fn failure(&self, problem: &str) -> Failure {
        Failure::host(format!("cannot download {}: {problem}", self.name))
    }

    fn listing_failure(&self, error: &HFError) -> Failure {
        if status(error) != Some(404) {
            return self.failure(&explain(error));
        }
        self.failure(&format!(
            "the hub has no such repository, or no revision {} of it (HTTP 404); check \
             `model.repository` and `model.revision` in the manifest, or those of `draft_model`",
            self.revision
        ))
    }

    fn fault(&self, error: &HFError) -> Fault {
        match status(error) {
            Some(408 | 429 | 500..) | None => Fault::Transient(explain(error)),
            Some(_) => Fault::Permanent(self.failure(&explain(error))),
        }
    }
}

impl Body {
    pub async fn next_chunk(&mut self) -> Result<Option<Bytes>, Fault> {
        let chunk = timeout(SILENCE_LIMIT, self.chunks.try_next())
            .await
            .map_err(|_| silence())?;
        chunk.map_err(|error| Fault::Transient(with_causes(&error)))
    }
}

impl ListedFile {
    /// Whether `path` holds what the revision lists.
    pub async fn is_at(&self, path: &Path) -> Result<bool, Failure> {
        let path = path.to_owned();
        let file = self.clone();
        blocking(move || file.matches(&path).or_host_fault("check a model's file")).await
    }

    /// As [`Self::is_at`], on this thread.
    pub fn matches(&self, path: &Path) -> std::io::Result<bool> {
        has_object_id(path, &self.object_id)
    }
}

fn is_plain_name(name: &str) -> bool {
    let is_in_the_folder = !name.contains('/') && !matches!(name, "" | "." | "..");
    is_in_the_folder && printable(name, LONGEST_NAME) == name
}

fn silence() -> Fault {
    Fault::Transient(format!(
        "the hub sent nothing for {} s",
        SILENCE_LIMIT.as_secs()
    ))
}

/// The client gives a status as its own variant for a file, but as `Http` for a listing.
fn status(error: &HFError) -> Option<u16> {
    match error {
        HFError::Http { context }
        | HFError::AuthRequired { context }
        | HFError::Forbidden { context }
        | HFError::Conflict { context }
        | HFError::RateLimited { context, .. } => Some(context.status.as_u16()),
        HFError::RepoNotFound { .. }
        | HFError::RevisionNotFound { .. }
        | HFError::EntryNotFound { .. } => Some(404),
        _ => None,
    }
}

fn explain(error: &HFError) -> String {
    match status(error) {
        // To a client with no token, the hub does not admit which repositories exist.
        Some(code @ (401 | 403)) => format!(
            "the hub refuses access (HTTP {code}), so the repository is gated, private or \
             misspelt; accept the model's licence on the hub, and set HF_TOKEN to a token of that \
             account"
        ),
        _ => with_causes(error),
    }
}

/// The id does not say whether the file is kept in LFS, so both kinds of id are tried.
fn has_object_id(path: &Path, id: &str) -> std::io::Result<bool> {
    let size = path.metadata()?.len();
    let hash = Digest::of_reader(std::fs::File::open(path)?)?;
    let pointer = format!("version https://git-lfs.github.com/spec/v1\noid {hash}\nsize {size}\n");
    if blob_id(pointer.len() as u64, pointer.as_bytes())? == id {
        return Ok(true);
    }
    Ok(blob_id(size, std::fs::File::open(path)?)? == id)
}

/// Git's id for a file with this content.
fn blob_id(size: u64, mut content: impl std::io::Read) -> std::io::Result<String> {
    let mut hasher = Sha1::new_with_prefix(format!("blob {size}\0"));
    std::io::copy(&mut content, &mut hasher)?;
    Ok(hex::encode(hasher.finalize()))
}
