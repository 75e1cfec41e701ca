//! The node file: one validator's own settings, none of which decides a verdict.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::validate::{self, require, within};
use crate::{
    AuditSettings, Campaign, Digest, DockerSettings, EvidenceSettings, FileError, FollowSettings,
    Hotkey, NomadSettings, PoolSource, ServerSettings, UploadSettings, document,
};

/// After loading, every path in it is absolute.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct NodeFile {
    pub format: u32,
    /// Holds the ledger and the logs.
    pub data_dir: PathBuf,
    /// Holds what can be made again: models, baseline sources, engine caches.
    #[serde(default)]
    cache_dir: Option<PathBuf>,
    #[serde(default)]
    campaigns: Vec<PathBuf>,
    /// The hotkey whose published list of campaigns the node follows.
    #[serde(default)]
    pub campaigns_from: Option<Hotkey>,
    /// Opens sealed patches. See [`Self::sealing_key_file`] for the default.
    #[serde(default)]
    sealing_key_file: Option<PathBuf>,
    pub chain: ChainSettings,
    pub wallet: WalletSettings,
    #[serde(default)]
    pub weights: WeightSettings,
    #[serde(default)]
    pub alarms: AlarmSettings,
    #[serde(default)]
    pub docker: DockerSettings,
    /// With it, rounds run on other hosts.
    #[serde(default)]
    pub nomad: Option<NomadSettings>,
    #[serde(default)]
    pub models: ModelSettings,
    /// With none, the node takes no uploads, and serves the rest on the usual address if that is free.
    #[serde(default)]
    pub server: Option<ServerSettings>,
    #[serde(default)]
    pub uploads: UploadSettings,
    #[serde(default)]
    pub logs: LogSettings,
    /// Unset, the ledger and the store keep everything.
    #[serde(default)]
    pub retention: Option<RetentionSettings>,
    #[serde(default)]
    pub evidence: EvidenceSettings,
    #[serde(default)]
    pub follow: Option<FollowSettings>,
    #[serde(default)]
    pub audit: Option<AuditSettings>,
    /// The one that holds the file.
    #[serde(skip)]
    pub folder: PathBuf,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct ChainSettings {
    pub endpoint: String,
    #[serde(default)]
    pub fallback_endpoints: Vec<String>,
    /// Asked only for blocks whose state the others have dropped.
    #[serde(default)]
    pub archive_endpoints: Vec<String>,
    /// For each endpoint. See [`Self::budget`] for the default.
    #[serde(default)]
    pub requests_per_second: Option<f64>,
    /// For connecting, and for each request.
    #[serde(default = "one_minute")]
    pub timeout_s: u64,
    /// An endpoint is left when its finalized head has not moved for this long.
    #[serde(default = "two_minutes")]
    pub stall_after_s: u64,
    pub netuid: u16,
    #[serde(default = "twelve_seconds")]
    pub block_ms: u64,
    #[serde(default)]
    pub drand: Drand,
}

impl ChainSettings {
    /// The requests a second that an endpoint gets. Unset, `wss://` is taken for public and `ws://` for one's own.
    pub fn budget(&self, endpoint: &str) -> Option<f64> {
        let is_public = url::Url::parse(endpoint).is_ok_and(|url| url.scheme() == "wss");
        self.requests_per_second.or(is_public.then_some(1.0))
    }
}

fn one_minute() -> u64 {
    60
}

fn two_minutes() -> u64 {
    120
}

fn twelve_seconds() -> u64 {
    12_000
}

/// The beacon that weights are timelocked to. The default is drand's quicknet, which Subtensor follows.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Drand {
    /// A compressed BLS12-381 G2 point, in hex.
    pub public_key: String,
    pub genesis_unix_s: u64,
    pub period_ms: u64,
}

impl Default for Drand {
    fn default() -> Self {
        let public_key = "83cf0f2896adee7eb8b5f01fcad3912212c437e0073e911fb90022d3e760183c\
                          8c4b450b6a0a6c3ac6a5776a2d1064510d1fec758c921cc22b0e17e63aaf4bcb\
                          5ed66304de9cf809bd274ca73bab4af5a6e9c76a4bc09e76eae8991ef5ece45a";
        Self {
            public_key: public_key.into(),
            genesis_unix_s: 1_692_803_367,
            period_ms: 3000,
        }
    }
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct WalletSettings {
    #[serde(default = "btcli_wallets")]
    path: PathBuf,
    name: String,
    #[serde(default = "btcli_hotkey")]
    hotkey: String,
    #[serde(default)]
    pub password_file: Option<PathBuf>,
}

fn btcli_wallets() -> PathBuf {
    "~/.bittensor/wallets".into()
}

fn btcli_hotkey() -> String {
    "default".into()
}

impl WalletSettings {
    pub fn hotkey_file(&self) -> PathBuf {
        self.path
            .join(&self.name)
            .join("hotkeys")
            .join(&self.hotkey)
    }
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
#[non_exhaustive]
pub struct WeightSettings {
    pub version_key: u64,
    /// Takes what miners have not earned, in place of the subnet owner's hotkey.
    pub burn_hotkey: Option<Hotkey>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
#[non_exhaustive]
pub struct AlarmSettings {
    /// A program and its arguments, run whenever an alarm is raised or cleared.
    pub command: Vec<String>,
    /// A URL to which each such change is posted as JSON.
    pub webhook: Option<String>,
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct RetentionSettings {
    /// For the bulk: patches, reports, bundles, uploads, and the files of ended campaigns.
    pub keep_days: u32,
    /// For refusals, weights, and the submissions and rounds of ended campaigns.
    pub keep_records_days: Option<u32>,
}

/// For the logs of builds and starts.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields, default)]
#[non_exhaustive]
pub struct LogSettings {
    pub keep_days: u32,
    /// Past this in all, the oldest go.
    pub keep_mib: u32,
}

impl Default for LogSettings {
    fn default() -> Self {
        Self {
            keep_days: 90,
            keep_mib: 10_240,
        }
    }
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, default)]
#[non_exhaustive]
pub struct ModelSettings {
    pub hub: String,
    /// Models that are already on disk, by repository name. The operator vouches for their revision.
    pub folders: BTreeMap<String, PathBuf>,
    /// By its hash, a private file or URL from which a pool is read, wherever a manifest says that it lies.
    pub pools: BTreeMap<Digest, String>,
}

impl Default for ModelSettings {
    fn default() -> Self {
        Self {
            hub: "https://huggingface.co".into(),
            folders: BTreeMap::new(),
            pools: BTreeMap::new(),
        }
    }
}

impl ModelSettings {
    pub(crate) fn check(&self) -> Result<(), String> {
        for (hash, place) in &self.pools {
            let is_known = match PoolSource::of(place) {
                Some(PoolSource::Path(path)) => !path.is_empty() && !path.contains("://"),
                source => source.is_some(),
            };
            require(
                is_known,
                &format!("models.pools.{hash}"),
                "must be a path, an http(s):// URL or an hf:// address",
            )?;
        }
        validate::url_with_scheme("models.hub", &self.hub, ["https", "http"])
    }

    /// Makes the paths that a file in `folder` names absolute.
    pub(crate) fn anchor(&mut self, folder: &Path) {
        for path in self.folders.values_mut() {
            document::anchor(path, folder);
        }
        for place in self.pools.values_mut() {
            if let Some(PoolSource::Path(path)) = PoolSource::of(place) {
                let mut path = PathBuf::from(path);
                document::anchor(&mut path, folder);
                *place = path.to_string_lossy().into_owned();
            }
        }
    }
}

impl NodeFile {
    pub fn load(path: &Path) -> Result<Self, FileError> {
        Self::parse(&document::read(path)?, path)
    }

    /// Reads `text` as the node file at `path`, which names it in errors and anchors its relative paths.
    pub fn parse(text: &str, path: &Path) -> Result<Self, FileError> {
        let mut file = document::settings(text, path, Self::checked)?;
        let folder = document::folder_of(path);
        let paths = [&mut file.data_dir, &mut file.wallet.path].into_iter();
        let optional = [
            &mut file.cache_dir,
            &mut file.wallet.password_file,
            &mut file.sealing_key_file,
            &mut file.uploads.folder,
        ];
        let optional = optional
            .into_iter()
            .chain([&mut file.evidence.mirror_folder])
            .flatten();
        let optional = optional.chain(
            file.nomad
                .iter_mut()
                .flat_map(|nomad| &mut nomad.store.folder),
        );
        let paths = paths.chain(optional).chain(&mut file.campaigns);
        paths.for_each(|path| document::anchor(path, &folder));
        file.models.anchor(&folder);
        Ok(Self { folder, ..file })
    }

    fn checked(self) -> Result<Self, String> {
        validate::format(self.format, 1)?;
        let has_campaigns = !self.campaigns.is_empty() || self.campaigns_from.is_some();
        require(
            has_campaigns,
            "campaigns",
            "lists no manifest, and there is no `campaigns_from`",
        )?;
        self.server.iter().try_for_each(ServerSettings::check)?;
        self.uploads.check()?;
        if let Some(RetentionSettings {
            keep_days,
            keep_records_days,
        }) = self.retention
        {
            within("retention.keep_days", keep_days, 7..=36_500)?;
            within(
                "retention.keep_records_days",
                keep_records_days.unwrap_or(keep_days),
                keep_days..=36_500,
            )?;
        }
        within("logs.keep_days", self.logs.keep_days, 1..=36_500)?;
        within("logs.keep_mib", self.logs.keep_mib, 128..=u32::MAX)?;
        self.evidence.check()?;
        self.nomad.iter().try_for_each(NomadSettings::check)?;
        require(
            self.nomad.is_none() || self.follow.is_none(),
            "nomad",
            "has no use beside `follow`",
        )?;
        self.follow.iter().try_for_each(FollowSettings::check)?;
        if let Some(audit) = &self.audit {
            require(
                self.follow.is_some(),
                "audit",
                "needs `follow.evaluators`, whose rounds it runs again",
            )?;
            within("audit.sample", audit.sample, 0.0..=1.0)?;
        }
        self.alarms.webhook.iter().try_for_each(|url| {
            validate::url_with_scheme("alarms.webhook", url, ["https", "http"])
        })?;
        validate::url_with_scheme("chain.endpoint", &self.chain.endpoint, ["wss", "ws"])?;
        for (key, endpoints) in [
            ("chain.fallback_endpoints", &self.chain.fallback_endpoints),
            ("chain.archive_endpoints", &self.chain.archive_endpoints),
        ] {
            endpoints
                .iter()
                .try_for_each(|endpoint| validate::url_with_scheme(key, endpoint, ["wss", "ws"]))?;
        }
        within(
            "chain.requests_per_second",
            self.chain.requests_per_second.unwrap_or(1.0),
            0.01..=1_000_000.0,
        )?;
        within("chain.timeout_s", self.chain.timeout_s, 1..=3600)?;
        within("chain.stall_after_s", self.chain.stall_after_s, 1..=86_400)?;
        self.models.check()?;
        within("chain.netuid", self.chain.netuid, 1..=4095)?;
        within("chain.block_ms", self.chain.block_ms, 1..=600_000)?;
        within(
            "chain.drand.period_ms",
            self.chain.drand.period_ms,
            1..=600_000,
        )?;
        let is_key = hex::decode(&self.chain.drand.public_key).is_ok_and(|key| key.len() == 96);
        require(is_key, "chain.drand.public_key", "must be 192 hex digits")?;
        self.docker.check().map(|()| self)
    }

    /// Whether the node needs Docker and, unless Nomad runs its rounds, the campaigns' GPUs.
    pub fn runs_engines(&self) -> bool {
        self.follow.is_none() || self.audit.is_some()
    }

    pub fn cache_dir(&self) -> PathBuf {
        self.cache_dir
            .clone()
            .unwrap_or_else(|| self.data_dir.join("cache"))
    }

    pub fn sealing_key_file(&self) -> PathBuf {
        self.sealing_key_file
            .clone()
            .unwrap_or_else(|| self.data_dir.join("sealing.key"))
    }

    /// Those that the file itself lists.
    pub fn load_campaigns(&self) -> Result<Vec<Campaign>, FileError> {
        let mut campaigns: Vec<Campaign> = Vec::new();
        for path in &self.campaigns {
            let campaign = Campaign::load(path)?;
            if campaigns.iter().any(|earlier| earlier.id == campaign.id) {
                return Err(FileError::new(
                    path,
                    format!("another listed manifest has the id {}", campaign.id),
                ));
            }
            campaigns.push(campaign);
        }
        Ok(campaigns)
    }
}
