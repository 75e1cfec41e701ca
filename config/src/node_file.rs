//! The node file: one validator's own settings, none of which decides a verdict.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;

use crate::validate::{http_url, known_format, require, within};
use crate::{
    AuditSettings, Campaign, ChainSettings, DockerSettings, EvidenceSettings, FileError,
    FollowSettings, Hotkey, ModelSettings, NomadSettings, ServerSettings, UploadSettings, document,
};

/// The longest that anything may be set to be kept: a hundred years.
const MOST_DAYS: u32 = 36_500;

/// A validator's own settings: its chain, its wallet, its campaigns, and how it uses its host.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct NodeFile {
    /// The version of the file's format.
    #[schemars(range(min = 1, max = 1))]
    pub format: u32,
    /// The folder for the node's database, called the ledger, and for the logs of builds and
    /// starts. They hold miners' private patches, so `scrutineer run` closes the folder to other
    /// users. Keep anything that a web server must read outside it.
    pub data_dir: PathBuf,
    /// The folder for all that can be made again: models, the baselines' sources, pools of prompts,
    /// and the caches of compilers and engines. Models are large, so put it on a big disk. By
    /// default it is `cache` in `data_dir`.
    #[serde(default)]
    cache_dir: Option<PathBuf>,
    /// The paths of the manifests that the node runs. They are read when it starts, and a campaign
    /// that has already opened is read from its opening block. The file needs this key or
    /// `campaigns_from`.
    ///
    /// Do not list a copy of a published manifest in place of `campaigns_from`. The node would not
    /// know the publisher, who may be the campaign's only seat.
    #[serde(default)]
    campaigns: Vec<PathBuf>,
    /// The hotkey whose published list of campaigns the node follows, which is usually the subnet
    /// owner's. The node takes each new list with no restart, and runs those campaigns beside its
    /// own. A published campaign takes the place of an own one with the same id.
    ///
    /// This trusts that hotkey with your host. The node fetches any URL that it publishes, and runs
    /// its images and their `engine.fetch`, which has a network. Remove this key as soon as you
    /// hear that the hotkey was stolen.
    #[serde(default)]
    pub campaigns_from: Option<Hotkey>,
    /// The secret key that opens the patches which miners encrypt for this validator. The node
    /// makes it on first use, in `age-keygen`'s format. By default it is `sealing.key` in
    /// `data_dir`.
    ///
    /// Back it up. The node does not start if the file is later missing or holds another key, until
    /// you run `scrutineer identity --accept-new-key`.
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
    #[serde(default)]
    pub nomad: Option<NomadSettings>,
    #[serde(default)]
    pub models: ModelSettings,
    #[serde(default)]
    pub server: Option<ServerSettings>,
    #[serde(default)]
    pub uploads: UploadSettings,
    #[serde(default)]
    pub logs: LogSettings,
    #[serde(default)]
    pub retiming: RetimingSettings,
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

/// The validator's hotkey, as btcli stores it. The node reads only `PATH/NAME/hotkeys/HOTKEY`, and
/// never needs the coldkey. The key may be sr25519 or ed25519.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct WalletSettings {
    /// The folder that holds btcli's wallets.
    #[serde(default = "btcli_wallets")]
    path: PathBuf,
    /// The wallet's name.
    name: String,
    /// The hotkey's name within that wallet.
    #[serde(default = "btcli_hotkey")]
    hotkey: String,
    /// A file that holds the password of an encrypted hotkey. Without this key, the password comes
    /// from `SCRUTINEER_WALLET_PASSWORD` or `BT_WALLET_PASSWORD` in the environment, or the node
    /// asks for it.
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

/// What the node sends with its weights, and where unearned pay goes.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
#[non_exhaustive]
pub struct WeightSettings {
    /// A number that is sent with the weights. The chain refuses them if it is below the one that
    /// the subnet's owner has set, and `scrutineer doctor` says when to raise it.
    pub version_key: u64,
    /// The hotkey that gets the weight which miners have not earned. By default it is that of the
    /// subnet's owner. Validators that name different hotkeys set different weights, so change it
    /// only together with the others.
    ///
    /// The chain burns only what goes to the owner's hotkeys. The node falls back on the default
    /// while this hotkey has no uid. It also does so if the chain would pay this hotkey, and then
    /// raises `burn_is_paid`.
    pub burn_hotkey: Option<Hotkey>,
}

/// How the node tells you that an alarm has been raised or cleared. `scrutineer test-alarm` tries
/// both ways.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
#[non_exhaustive]
pub struct AlarmSettings {
    /// A program and its arguments, which are run at each change, for up to 60 seconds. The program
    /// gets the alarm's name in `SCRUTINEER_ALARM`, `raised` or `cleared` in
    /// `SCRUTINEER_ALARM_STATE`, and the cause in `SCRUTINEER_ALARM_DETAIL`.
    pub command: Vec<String>,
    /// An `https://` or `http://` URL to which each change is posted as JSON. The fields are
    /// `alarm`, `state`, `detail`, `validator` (the hotkey), `unix_ms` and `text`. The last is a
    /// line for chat services, and holds none of the detail.
    ///
    /// Posts are sent in order. Each is tried up to five times, with pauses of 1 to 4 blocks, until
    /// the answer is a success. The node's log never shows the URL.
    pub webhook: Option<String>,
}

/// Makes the node remove old data, as it starts and every 1,800 blocks. Without this table, all but
/// logs and patches' images stays for ever. With both keys and a mirror under `[evidence]`, the
/// data folder stops growing while campaigns follow one another. A dry run removes nothing.
#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct RetentionSettings {
    /// For how many days bulky data is kept. After that, these are removed:
    ///
    /// - A patch, unless it has ever led or can still run. Its days count from when it is revealed,
    ///   if it is. It is then no longer shown, or handed to other validators.
    /// - An upload, unless a submission that has no verdict names it.
    /// - A round's raw measurements, once they are in the signed evidence. The pages keep their
    ///   figures.
    /// - A file of the evidence, once the mirror has held the same bytes for this long. The mirror
    ///   then has the only copy, which no backup holds, so copy its files first if you move it.
    /// - An ended campaign's model, pool, source, compiler cache and built images, unless another
    ///   of this node's campaigns uses them. So give the node a `cache_dir` that it shares with
    ///   nothing else. Base images, and the caches of Nomad's workers, are yours to remove.
    #[schemars(range(min = 7, max = MOST_DAYS))]
    pub keep_days: u32,
    /// For how many days records are kept. It may not be less than `keep_days`, and without this
    /// key they stay for ever. A record goes only once it is in the signed evidence, which keeps
    /// it. Pages and routes then answer 404 for it. These are removed:
    ///
    /// - An ended campaign's rounds and submissions, unless a running campaign could still be
    ///   offered their payments. Its manifest, its counts, and its winners with their patches stay.
    /// - A refused commitment.
    /// - A past vector of weights, unless it is among the newest 2,048.
    /// - What a follower has noted of such records in other validators' evidence, unless it still
    ///   needs that for an audit or a check.
    ///
    /// The node then refuses to add a campaign that opened before a forgotten one closed, since one
    /// payment could serve both. To run it, import the evidence into a new data folder.
    #[schemars(range(min = 7, max = MOST_DAYS))]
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

/// Limits the GPU time that goes to timing winners again. A winner is paid at once, and is then
/// retimed until its credit is precise, so a node with an empty queue may still run engines.
#[derive(Debug, Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
#[non_exhaustive]
pub struct RetimingSettings {
    /// The most engine starts that each campaign may spend on retimings in 7,200 blocks, which is a
    /// day. Without this key, there is no limit.
    ///
    /// A retiming takes six starts, or four without the winner that this one beat, which is left
    /// out under a limit of 6. Starts that only fill a cache are not counted. Those that verify
    /// answers or test the host count once they have run, so the day's last retiming can pass the
    /// limit.
    ///
    /// With 0, a credit moves only as its winner runs in races. The node may then go on backing a
    /// gain that other validators have found to be false.
    ///
    /// Where gains stack, races wait while the node finds out which winner has broken the leader's
    /// tree, so the limit does not hold those retimings back.
    pub starts_per_day: Option<u32>,
}

/// How long the logs of builds and starts are kept. The node removes old ones every ten minutes.
#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
#[non_exhaustive]
pub struct LogSettings {
    /// For how many days a log is kept.
    #[schemars(range(min = 1, max = MOST_DAYS))]
    pub keep_days: u32,
    /// How large all logs may be together, in MiB. Beyond that, the coldkey whose logs take the
    /// most room loses its oldest, so one miner cannot push out the others' logs. The baseline's
    /// logs count as those of one more coldkey.
    #[schemars(range(min = 128))]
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
    /// paths. Every path in the result is absolute.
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

    /// The most rounds that it runs side by side, here or on a fleet.
    pub fn most_slots(&self) -> usize {
        match &self.nomad {
            Some(nomad) => nomad.slots.into(),
            None => self.docker.most_slots(),
        }
    }

    /// Whether builds have a worker of their own, and run beside rounds.
    pub fn builds_apart(&self) -> bool {
        self.docker.build_cpus.is_some() || self.most_slots() > 1 || self.nomad.is_some()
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
