//! Finds damage to the files that the node keeps for others. A published file is named by its hash.
//! An upload is not, so each file also gets a small second file with its hash. That one also shows
//! when the first is gone.

use futures::TryStreamExt;
use object_store::Error;
use scrutineer_config::{Digest, durable};

use super::{PUBLISHED, Store, UPLOADS};

const CHECKSUMS: &str = "stage0/private/checksums";

#[derive(Debug, thiserror::Error)]
#[error(
    "the store's file {0} is damaged; put it back from a backup, or publish or upload it again"
)]
struct Damaged(String);

pub(crate) fn is_damage(error: &Error) -> bool {
    matches!(error, Error::Generic { source, .. } if source.is::<Damaged>())
}

/// Whether the store itself checks the file. Jobs and evidence are checked by their readers.
pub(super) fn is_checked(path: &str) -> bool {
    [UPLOADS, PUBLISHED].iter().any(|folder| {
        path.strip_prefix(*folder)
            .is_some_and(|rest| rest.starts_with('/'))
    })
}

fn checksum_path(path: &str) -> String {
    format!("{CHECKSUMS}/{path}")
}

impl Store {
    /// Whether damage to the file would show.
    pub async fn has_checksum(&self, path: &str) -> Result<bool, Error> {
        Ok(self.expected_hash(path).await?.is_some())
    }

    pub(super) async fn keep_checksum(&self, path: &str, digest: Digest) -> Result<(), Error> {
        if is_checked(path) {
            let file = durable::with_checksum(&digest.0);
            self.replace(&checksum_path(path), file).await?;
        }
        Ok(())
    }

    pub(super) async fn drop_checksum(&self, path: &str) -> Result<(), Error> {
        if is_checked(path) {
            self.delete(&checksum_path(path).into()).await?;
        }
        Ok(())
    }

    /// `None` for an upload that an earlier release took, or whose checksum is itself damaged.
    async fn expected_hash(&self, path: &str) -> Result<Option<Digest>, Error> {
        if !is_checked(path) {
            return Ok(None);
        }
        if let Some(name) = path.strip_prefix(PUBLISHED) {
            let hex = name.trim_start_matches('/');
            return Ok(format!("sha256:{hex}").parse().ok());
        }
        let Some(file) = self.read_unchecked(&checksum_path(path)).await? else {
            return Ok(None);
        };
        Ok(durable::without_checksum(&file).map(Digest))
    }

    pub(super) async fn check(&self, path: &str, bytes: &[u8]) -> Result<(), Error> {
        match self.expected_hash(path).await? {
            Some(hash) if hash != Digest::of(bytes) => Err(Error::Generic {
                store: "checksum",
                source: Box::new(Damaged(path.into())),
            }),
            _ => Ok(()),
        }
    }

    /// Whether the file is damaged, and should have this hash.
    pub(super) async fn is_mended_by(&self, path: &str, digest: Digest) -> Result<bool, Error> {
        if self.expected_hash(path).await? != Some(digest) {
            return Ok(false);
        }
        Ok(self.read_unchecked(path).await?.map(Digest::of) != Some(digest))
    }

    /// Reads every file under a folder, and names each that is damaged or gone.
    pub async fn damage_in(&self, folder: &str) -> Result<Vec<String>, Error> {
        let mut problems = Vec::new();
        let mut files = self.list(folder);
        while let Some(file) = files.try_next().await? {
            if let Err(error) = self.read(file.location.as_ref()).await {
                problems.push(error.to_string());
            }
        }

        let mut checksums = self.list(&checksum_path(folder));
        while let Some(checksum) = checksums.try_next().await? {
            let checksum = checksum.location.to_string();
            let path = checksum
                .trim_start_matches(CHECKSUMS)
                .trim_start_matches('/');
            // Retention may have removed both since they were listed.
            let is_lost = self.open_unchecked(path).await?.is_none()
                && self.open_unchecked(&checksum).await?.is_some();
            if is_lost {
                problems.push(format!(
                    "the store has lost {path}; put it back from a backup, or delete {checksum}"
                ));
            }
        }
        Ok(problems)
    }

    /// Others depend on these files, and may never tell the operator that one fails.
    pub async fn log_damage_to_published_files(self) {
        match self.damage_in(PUBLISHED).await {
            Ok(problems) => {
                for problem in problems {
                    tracing::error!("{problem}");
                }
            }
            Err(error) => tracing::warn!("cannot check the published files: {error}"),
        }
    }
}
