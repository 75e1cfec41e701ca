//! The node file's settings for its HTTP server, and for the uploads that it takes.

use std::net::SocketAddr;
use std::path::PathBuf;

use serde::Deserialize;

use crate::validate::{http_url, require, within};

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, default)]
#[non_exhaustive]
pub struct ServerSettings {
    pub listen: SocketAddr,
    /// The URL at which miners reach the server. See [`Self::public_url`] for the default.
    pub url: Option<String>,
    /// The limit for each address that connects.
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

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, default)]
#[non_exhaustive]
pub struct UploadSettings {
    /// Unset, and with no `s3`, it is `store` in the data folder.
    pub folder: Option<PathBuf>,
    pub s3: Option<S3Settings>,
    /// How many uploads each hotkey may make in an hour.
    pub per_hour: u32,
    /// How much each hotkey may store in each campaign.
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
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct S3Settings {
    pub bucket: String,
    pub region: String,
    /// For a service other than Amazon's.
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
