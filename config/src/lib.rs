//! What is agreed: the campaign manifest, the node file, ids, hashes and TAO amounts.
//!
//! [`Campaign`] is the manifest and [`NodeFile`] a validator's own settings. Each section of either
//! is a struct, whose `check` method beside it holds the limits on its keys.
//!
//! The doc comments of those structs and their keys are published: `make reference` turns them into
//! the JSON Schemas and pages in docs/reference/. So write them for owners and operators, in plain
//! text with no links.
//!
//! Repeat a key's limits in `#[schemars(range(…))]`. Where `skip_serializing_if` hides a default
//! that is not `false` or empty, give it in `#[schemars(extend("default" = …))]`. Tests hold both
//! against the parsers.

mod calibration;
mod campaign;
mod chain_settings;
mod column;
mod docker;
mod document;
pub mod durable;
mod emission;
mod engine;
mod fleet;
mod ids;
mod intake;
mod leaks;
mod lines;
mod model_settings;
mod node_file;
mod panel;
mod path_rules;
mod placeholders;
pub mod private;
mod problem;
mod redact;
#[cfg(test)]
mod reference;
mod schedule;
mod schema;
mod secrets;
mod server;
mod strict_json;
mod tao;
mod terms;
mod text;
mod trace;
mod trust;
mod validate;
mod workload;

pub use calibration::Calibration;
pub use campaign::Campaign;
pub use chain_settings::{ChainSettings, Drand};
pub use column::Column;
pub use docker::DockerSettings;
pub use document::{FileError, read as read_document};
pub use emission::{Emission, EmissionRule, Remainder};
pub use engine::{Engine, EngineKind, Inheritance, InheritedPatch};
pub use fleet::{JobStore, NomadSettings, WorkerFile};
pub use ids::{
    Account, BlockNumber, CampaignId, Digest, GitCommit, Hotkey, ParseError, PatchHash, Position,
    SubmissionId,
};
pub use intake::{Intake, UrlFault};
pub use model_settings::ModelSettings;
pub use node_file::{
    AlarmSettings, LogSettings, NodeFile, RetentionSettings, RetimingSettings, WalletSettings,
    WeightSettings,
};
pub use panel::{ListedPanel, USUAL_PATIENCE_BLOCKS};
pub use path_rules::{Globs, PathFault, PathRules};
pub use redact::{redacted, redacted_to_hosts};
pub use schedule::{Ban, Fee, ListedValidator};
pub use secrets::{holds_secret, is_secret_variable};
pub use server::{S3Settings, ServerSettings, UploadSettings};
pub use tao::Rao;
pub use terms::{Api, Hardware, Latency, Model, Probe, RoundRules, TimeLimits};
pub use text::{decode_text, printable, steers_a_terminal};
pub use trace::Trace;
pub use trust::{AuditSettings, EvidenceSettings, FollowSettings, Peer};
pub use workload::{HeldOut, PoolSource, Sampling, SharedPrefix, Tier, Workload};
