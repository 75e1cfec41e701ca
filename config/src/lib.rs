//! What is agreed: the campaign manifest, the node file, ids, hashes and TAO amounts.

mod campaign;
mod docker;
mod document;
mod fleet;
mod ids;
mod intake;
mod lines;
mod node_file;
mod path_rules;
mod placeholders;
pub mod private;
mod problem;
mod redact;
mod secrets;
mod server;
mod tao;
mod terms;
mod text;
mod trust;
mod validate;
mod workload;

pub use campaign::{Ban, Campaign, Fee, ListedValidator};
pub use docker::DockerSettings;
pub use document::{FileError, read as read_document};
pub use fleet::{JobStore, NomadSettings, WorkerFile};
pub use ids::{
    Account, BlockNumber, CampaignId, Digest, GitCommit, Hotkey, ParseError, PatchHash, Position,
    SubmissionId,
};
pub use intake::{Intake, UrlFault};
pub use node_file::{
    AlarmSettings, ChainSettings, Drand, LogSettings, ModelSettings, NodeFile, RetentionSettings,
    WalletSettings, WeightSettings,
};
pub use path_rules::{Globs, PathFault, PathRules};
pub use redact::{redacted, redacted_to_hosts};
pub use secrets::{holds_secret, is_secret_variable};
pub use server::{S3Settings, ServerSettings, UploadSettings};
pub use tao::Rao;
pub use terms::{
    Api, Calibration, Emission, EmissionRule, Engine, EngineKind, Hardware, Inheritance,
    InheritedPatch, Latency, Model, Probe, Remainder, RoundRules, TimeLimits,
};
pub use text::{decode_text, printable};
pub use trust::{AuditSettings, EvidenceSettings, FollowSettings, Peer};
pub use workload::{HeldOut, PoolSource, Sampling, SharedPrefix, Tier, Workload};
