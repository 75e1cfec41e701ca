//! Where uploads, published campaigns, jobs and mirrored evidence lie: a folder, or an S3 bucket.

mod checksums;

use std::env;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
pub(crate) use checksums::is_damage;
use futures::TryStreamExt;
use futures::stream::BoxStream;
use object_store::aws::AmazonS3Builder;
use object_store::local::LocalFileSystem;
use object_store::{
    ClientOptions, Error, GetResult, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, PutPayload,
    RetryConfig,
};
use scrutineer_config::{
    CampaignId, Digest, EvidenceSettings, Hotkey, JobStore, NodeFile, S3Settings,
};
use uuid::Uuid;

pub(crate) const UPLOADS: &str = "stage0/private/campaigns";
pub(crate) const PUBLISHED: &str = "campaigns";
/// Anyone can ask for a published file, so a request must not cost the hash of a large one.
const LARGEST_CHECKED_IN_PASSING: u64 = 8 << 20;
const KEY_ID_VARIABLE: &str = "AWS_ACCESS_KEY_ID";
const SECRET_VARIABLE: &str = "AWS_SECRET_ACCESS_KEY";
const TOKEN_VARIABLE: &str = "AWS_SESSION_TOKEN";

const PRIVATE_MODE: u32 = 0o700;
const PUBLIC_MODE: u32 = 0o755;

/// Names one upload in a store.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct UploadKey {
    pub campaign: CampaignId,
    pub hotkey: Hotkey,
    pub upload: Uuid,
}

impl UploadKey {
    /// Only the very text that [`Self::path`] gives is read, so that no upload has two names.
    pub fn parse(text: &str) -> Option<Self> {
        let parts: Vec<_> = text
            .strip_prefix(UPLOADS)?
            .strip_suffix(".diff")?
            .splitn(5, '/')
            .collect();
        let ["", campaign, "patches", hotkey, upload] = parts[..] else {
            return None;
        };
        let key = Self {
            campaign: campaign.parse().ok()?,
            hotkey: hotkey.parse().ok()?,
            upload: upload.parse().ok()?,
        };
        (key.path() == text).then_some(key)
    }

    pub fn folder(&self) -> String {
        format!("{UPLOADS}/{}/patches/{}", self.campaign, self.hotkey)
    }

    pub fn path(&self) -> String {
        format!("{}/{}.diff", self.folder(), self.upload)
    }
}

pub(crate) fn published_path(file: Digest) -> String {
    format!("{PUBLISHED}/{}", file.hex())
}

fn uploads_folder(file: &NodeFile) -> PathBuf {
    file.uploads
        .folder
        .clone()
        .unwrap_or_else(|| file.data_dir.join("store"))
}

/// `None` if the node's store is a bucket.
pub(crate) fn folder_of_node(file: &NodeFile) -> Option<PathBuf> {
    file.uploads.s3.is_none().then(|| uploads_folder(file))
}

#[derive(Clone)]
pub(crate) struct Store(Arc<dyn ObjectStore>);

impl Store {
    pub fn of_node(file: &NodeFile) -> anyhow::Result<Self> {
        let Some(s3) = &file.uploads.s3 else {
            return Self::in_folder(&uploads_folder(file), PRIVATE_MODE);
        };
        Self::on_s3(s3, "uploads.s3")
    }

    /// The node's store, if it has one that opens. It makes no folder, which the node's user might
    /// not own.
    pub fn existing(file: &NodeFile) -> Option<Self> {
        let exists =
            file.server.is_some() && (file.uploads.s3.is_some() || uploads_folder(file).is_dir());
        if !exists {
            return None;
        }
        Self::of_node(file).ok()
    }

    /// The mirror, if the settings name one.
    pub fn for_evidence(settings: &EvidenceSettings) -> anyhow::Result<Option<Self>> {
        match (&settings.mirror_folder, &settings.mirror_s3) {
            (Some(folder), _) => Self::in_folder(folder, PUBLIC_MODE).map(Some),
            (None, Some(s3)) => Self::on_s3(s3, "evidence.mirror_s3").map(Some),
            (None, None) => Ok(None),
        }
    }

    /// `key` names the settings in an error.
    pub fn for_jobs(settings: &JobStore, key: &str) -> anyhow::Result<Self> {
        match (&settings.folder, &settings.s3) {
            (Some(folder), _) => Self::in_folder(folder, PRIVATE_MODE),
            (None, Some(s3)) => Self::on_s3(s3, &format!("{key}.s3")),
            (None, None) => anyhow::bail!("it names no store"),
        }
    }

    /// The folder is made with `mode` if it is not there.
    pub fn in_folder(folder: &Path, mode: u32) -> anyhow::Result<Self> {
        std::fs::DirBuilder::new()
            .recursive(true)
            .mode(mode)
            .create(folder)
            .with_context(|| format!("cannot make {}", folder.display()))?;

        let files = LocalFileSystem::new_with_prefix(folder)?
            .with_fsync(true)
            .with_automatic_cleanup(true);
        Ok(Self(Arc::new(files)))
    }

    /// The keys must be given: without them, the library would ask a cloud's metadata address.
    fn on_s3(settings: &S3Settings, key: &str) -> anyhow::Result<Self> {
        let (Ok(key_id), Ok(secret)) = (env::var(KEY_ID_VARIABLE), env::var(SECRET_VARIABLE))
        else {
            anyhow::bail!(
                "`{key}` needs {KEY_ID_VARIABLE} and {SECRET_VARIABLE} in the environment"
            );
        };
        let retry = RetryConfig {
            max_retries: 2,
            retry_timeout: Duration::from_secs(20),
            ..RetryConfig::default()
        };
        // A prompt pool is passed on at its reader's pace, so only silence has a limit.
        let http = ClientOptions::new()
            .with_timeout_disabled()
            .with_read_timeout(Duration::from_secs(60));

        let mut s3 = AmazonS3Builder::new()
            .with_client_options(http)
            .with_bucket_name(&settings.bucket)
            .with_region(&settings.region)
            .with_access_key_id(key_id)
            .with_secret_access_key(secret)
            .with_retry(retry);
        if let Ok(token) = env::var(TOKEN_VARIABLE) {
            s3 = s3.with_token(token);
        }
        if let Some(url) = &settings.endpoint {
            s3 = s3.with_endpoint(url).with_allow_http(true);
        }
        Ok(Self(Arc::new(s3.build()?)))
    }

    /// False if something lies there already. A damaged file is mended by the very bytes that it
    /// should hold.
    pub async fn put_new(&self, path: &str, bytes: Vec<u8>) -> Result<bool, Error> {
        let digest = Digest::of(&bytes);
        let payload = PutPayload::from(bytes);
        let location = object_store::path::Path::from(path);

        let only_if_new = PutMode::Create.into();
        let created = self
            .0
            .put_opts(&location, payload.clone(), only_if_new)
            .await;
        match created {
            Ok(_) => {}
            Err(Error::AlreadyExists { .. }) => {
                if !self.is_mended_by(path, digest).await? {
                    return Ok(false);
                }
                self.0.put(&location, payload).await?;
            }
            Err(error) => return Err(error),
        }
        self.keep_checksum(path, digest).await?;
        Ok(true)
    }

    pub async fn replace(&self, path: &str, bytes: Vec<u8>) -> Result<(), Error> {
        self.0.put(&path.into(), bytes.into()).await.map(drop)
    }

    /// A damaged upload or published file is an error, but for a large pool, whose readers check
    /// its hash themselves.
    pub async fn open(&self, path: &str) -> Result<Option<GetResult>, Error> {
        let Some(object) = self.open_unchecked(path).await? else {
            return Ok(None);
        };
        if !checksums::is_checked(path) || object.meta.size > LARGEST_CHECKED_IN_PASSING {
            return Ok(Some(object));
        }
        self.check(path, &object.bytes().await?).await?;
        // The check has used up the stream.
        self.open_unchecked(path).await
    }

    /// A damaged upload or published file is an error.
    pub async fn read(&self, path: &str) -> Result<Option<Vec<u8>>, Error> {
        let Some(bytes) = self.read_unchecked(path).await? else {
            return Ok(None);
        };
        self.check(path, &bytes).await?;
        Ok(Some(bytes))
    }

    async fn open_unchecked(&self, path: &str) -> Result<Option<GetResult>, Error> {
        match self.0.get(&path.into()).await {
            Err(Error::NotFound { .. }) => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    async fn read_unchecked(&self, path: &str) -> Result<Option<Vec<u8>>, Error> {
        let Some(object) = self.open_unchecked(path).await? else {
            return Ok(None);
        };
        Ok(Some(object.bytes().await?.into()))
    }

    /// Every object under a folder, however deep.
    pub fn list(&self, folder: &str) -> BoxStream<'static, Result<ObjectMeta, Error>> {
        self.0.list(Some(&folder.into()))
    }

    pub async fn remove(&self, object: &ObjectMeta) -> Result<(), Error> {
        // First, or the file would count as lost.
        self.drop_checksum(object.location.as_ref()).await?;
        self.delete(&object.location).await
    }

    pub async fn delete(&self, path: &object_store::path::Path) -> Result<(), Error> {
        match self.0.delete(path).await {
            Err(Error::NotFound { .. }) => Ok(()),
            outcome => outcome,
        }
    }

    /// The size of each object in a folder.
    pub async fn sizes(&self, folder: &str) -> Result<Vec<u64>, Error> {
        self.list(folder)
            .map_ok(|object| object.size)
            .try_collect()
            .await
    }
}
