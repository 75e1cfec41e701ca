//! The node file: one validator's own settings, none of which decides a verdict.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::validate::{http_url, known_format, require, within};
use crate::{
    AuditSettings, Campaign, ChainSettings, DockerSettings, EvidenceSettings, FileError,
    FollowSettings, Hotkey, ModelSettings, NomadSettings, ServerSettings, UploadSettings, document,
};

/// The longest that anything may be set to be kept: a hundred years.
const MOST_DAYS: u32 = 36_500;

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
    /// The paths of manifests.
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
    /// With none, the node takes no uploads, and serves the rest on the usual address if that is
    /// free.
    #[serde(default)]
    pub server: Option<ServerSettings>,
    #[serde(default)]
    pub uploads: UploadSettings,
    #[serde(default)]
    pub logs: LogSettings,
    #[serde(default)]
    pub retiming: RetimingSettings,
    /// Unset, the ledger and the store keep everything.
    #[serde(default)]
    pub retention: Option<RetentionSettings>,
    #[serde(default)]
    pub evidence: EvidenceSettings,
    #[serde(default)]
    pub follow: Option<FollowSettings>,
    #[serde(default)]
    pub audit: Option<AuditSettings>,
    /// The folder that holds the node file.
    #[serde(skip)]
    pub folder: PathBuf,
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

impl RetentionSettings {
    fn check(&self) -> Result<(), String> {
        within("retention.keep_days", self.keep_days, 7..=MOST_DAYS)?;
        // The bulk refers to the records, so they must last at least as long.
        if let Some(days) = self.keep_records_days {
            within(
                "retention.keep_records_days",
                days,
                self.keep_days..=MOST_DAYS,
            )?;
        }
        Ok(())
    }
}

/// How much of this host's time may go to timing winners again.
#[derive(Debug, Clone, Copy, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
#[non_exhaustive]
pub struct RetimingSettings {
    /// For each campaign. Unset, there is no limit but that credits settle.
    pub starts_per_day: Option<u32>,
}

/// How long the logs of builds and starts are kept.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields, default)]
#[non_exhaustive]
pub struct LogSettings {
    pub keep_days: u32,
    /// When all logs together are larger than this, the coldkey with the most loses its oldest.
    pub keep_mib: u32,
}

impl LogSettings {
    fn check(&self) -> Result<(), String> {
        within("logs.keep_days", self.keep_days, 1..=MOST_DAYS)?;
        within("logs.keep_mib", self.keep_mib, 128..=u32::MAX)
    }
}

impl Default for LogSettings {
    fn default() -> Self {
        Self {
            keep_days: 90,
            keep_mib: 10_240,
        }
    }
}

impl NodeFile {
    pub fn load(path: &Path) -> Result<Self, FileError> {
        Self::parse(&document::read(path)?, path)
    }

    /// Reads `text` as the node file at `path`, which names it in errors and anchors its relative
    /// paths.
    pub fn parse(text: &str, path: &Path) -> Result<Self, FileError> {
        let mut file: Self = document::parse_settings(text, path, Self::check)?;
        let folder = document::folder_of(path);
        file.anchor_paths(&folder);
        Ok(Self { folder, ..file })
    }

    fn anchor_paths(&mut self, folder: &Path) {
        let job_store = self.nomad.as_mut().map(|nomad| &mut nomad.store);
        let paths = [
            Some(&mut self.data_dir),
            self.cache_dir.as_mut(),
            self.sealing_key_file.as_mut(),
            Some(&mut self.wallet.path),
            self.wallet.password_file.as_mut(),
            self.uploads.folder.as_mut(),
            self.evidence.mirror_folder.as_mut(),
            job_store.and_then(|store| store.folder.as_mut()),
        ];
        for path in paths.into_iter().flatten().chain(&mut self.campaigns) {
            document::anchor(path, folder);
        }
        self.models.anchor(folder);
    }

    fn check(&self) -> Result<(), String> {
        known_format(self.format, 1)?;
        let has_campaigns = !self.campaigns.is_empty() || self.campaigns_from.is_some();
        require(
            has_campaigns,
            "campaigns",
            "lists no manifest, and there is no `campaigns_from`",
        )?;

        if let Some(server) = &self.server {
            server.check()?;
        }
        self.uploads.check()?;
        if let Some(retention) = &self.retention {
            retention.check()?;
        }
        self.logs.check()?;
        self.evidence.check()?;
        self.check_role()?;
        if let Some(webhook) = &self.alarms.webhook {
            http_url("alarms.webhook", webhook)?;
        }

        self.chain.check_endpoints()?;
        self.models.check()?;
        self.chain.check_network()?;
        self.docker.check()
    }

    /// Checks `[nomad]`, `[follow]` and `[audit]`, and that they fit together.
    fn check_role(&self) -> Result<(), String> {
        if let Some(nomad) = &self.nomad {
            nomad.check()?;
            require(self.follow.is_none(), "nomad", "has no use beside `follow`")?;
        }
        if let Some(follow) = &self.follow {
            follow.check()?;
        }
        if let Some(audit) = &self.audit {
            let follow = self.follow.as_ref();
            require(
                follow.is_some_and(|follow| !follow.evaluators.is_empty()),
                "audit",
                "needs `follow.evaluators`, whose rounds it runs again",
            )?;
            within("audit.sample", audit.sample, 0.0..=1.0)?;
        }
        Ok(())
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

    /// Loads the manifests that the file itself lists, and none from an owner's published list.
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
