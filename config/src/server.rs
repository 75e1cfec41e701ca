//! The node file's settings for its HTTP server, and for the uploads that it takes.

use std::net::SocketAddr;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::validate::{http_url, require, within};

/// The node's web server, which shows its pages, its API, its evidence and its metrics. It has no
/// TLS, so put a proxy in front of it.
///
/// With this table, even an empty one, the server also takes miners' uploads and serves published
/// campaigns. Without it, the node serves the rest at the default address, and only warns if that
/// is taken.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
#[non_exhaustive]
pub struct ServerSettings {
    /// The IP address and the port on which the server listens. The flag `--listen` takes its
    /// place.
    pub listen: SocketAddr,
    /// The `https://` or `http://` address at which miners and other validators reach the server,
    /// with no query. By default it is `http://` and `listen`, so it is required if `listen` is
    /// every address, such as `0.0.0.0:8640`. The pages work only at the root of a host, and not
    /// under a path.
    pub url: Option<String>,
    /// The most requests that one client address may make in a second. An IPv6 /64 counts as one
    /// address.
    ///
    /// A proxy that connects over loopback is believed, so have it set `X-Forwarded-For`. Behind
    /// any other proxy, all clients share one address. Raise this limit then, and limit each client
    /// in the proxy.
    #[schemars(range(min = 1, max = 1_000_000))]
    pub requests_per_second: u32,
}

impl Default for ServerSettings {
    fn default() -> Self {
        Self {
            listen: ([127, 0, 0, 1], 8640).into(),
            url: None,
            requests_per_second: 50,
        }
    }
}

impl ServerSettings {
    /// `url`, or else the address that the server listens on. It has no slash at its end.
    pub fn public_url(&self) -> String {
        match &self.url {
            Some(url) => url.trim_end_matches('/').into(),
            None => format!("http://{}", self.listen),
        }
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        let public_url = self.public_url();
        http_url("server.url", &public_url)?;

        let is_reachable = self.url.is_some() || !self.listen.ip().is_unspecified();
        require(
            is_reachable,
            "server.listen",
            "is every address, so `server.url` must say where miners find it",
        )?;
        require(self.listen.port() != 0, "server.listen", "needs a port")?;
        require(
            !public_url.contains(['?', '#', '|', ' ']),
            "server.url",
            "must be a host and a plain path",
        )?;
        within(
            "server.requests_per_second",
            self.requests_per_second,
            1..=1_000_000,
        )
    }
}

/// Where the server stores miners' uploads and published campaigns, and how much each miner may
/// upload. Uploads are taken only if the file has `[server]`.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
#[non_exhaustive]
pub struct UploadSettings {
    /// The folder of that store. By default it is `store` in `data_dir`. It cannot go with
    /// `[uploads.s3]`.
    pub folder: Option<PathBuf>,
    /// An S3 bucket for that store, in place of a folder. All bytes pass through the node, so keep
    /// the bucket private.
    pub s3: Option<S3Settings>,
    /// How many uploads each hotkey may make in an hour. Requests for permission to upload are
    /// counted apart, against the same limit.
    #[schemars(range(min = 1, max = 1_000_000))]
    pub per_hour: u32,
    /// How much each hotkey may store in each campaign, in MiB. It may also have no more than 1,000
    /// uploads there.
    #[schemars(range(min = 1, max = 1_000_000))]
    pub stored_mib: u32,
}

impl Default for UploadSettings {
    fn default() -> Self {
        Self {
            folder: None,
            s3: None,
            per_hour: 20,
            stored_mib: 100,
        }
    }
}

impl UploadSettings {
    pub(crate) fn check(&self) -> Result<(), String> {
        require(
            self.folder.is_none() || self.s3.is_none(),
            "uploads.folder",
            "has no use beside `uploads.s3`",
        )?;
        if let Some(s3) = &self.s3 {
            s3.check("uploads.s3")?;
        }
        within("uploads.per_hour", self.per_hour, 1..=1_000_000)?;
        within("uploads.stored_mib", self.stored_mib, 1..=1_000_000)
    }
}

/// A bucket. Its access keys come from the environment.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct S3Settings {
    /// The bucket's name. Its access keys come only from the environment: `AWS_ACCESS_KEY_ID`,
    /// `AWS_SECRET_ACCESS_KEY` and, if it is set, `AWS_SESSION_TOKEN`.
    pub bucket: String,
    /// The bucket's region, such as `eu-west-1`.
    pub region: String,
    /// The `https://` or `http://` address of a service other than Amazon's, which must honour
    /// `If-None-Match` on a write. Only MinIO has been tested, and Amazon's own S3 has not.
    #[serde(default)]
    pub endpoint: Option<String>,
}

impl S3Settings {
    /// `table` is where these settings stand in the file, such as `uploads.s3`.
    pub(crate) fn check(&self, table: &str) -> Result<(), String> {
        match &self.endpoint {
            Some(url) => http_url(&format!("{table}.endpoint"), url),
            None => Ok(()),
        }
    }
}
