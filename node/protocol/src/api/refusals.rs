//! The body of every refusal, in the reference system's form: `{"detail": …}`.

use serde::Serialize;

#[derive(Serialize)]
pub struct RefusalBody {
    pub detail: Detail,
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum Detail {
    Sentence(String),
    Patch(PatchWithheld),
    BuildLog {
        /// The path at which the submission's own hotkey can list its logs.
        logs: String,
        reason: &'static str,
    },
}

#[derive(Serialize)]
#[serde(tag = "reason")]
pub enum PatchWithheld {
    #[serde(rename = "patch_private")]
    Private,
    #[serde(rename = "patch_not_revealed")]
    NotRevealed { reveal_at_unix_ms: Option<u64> },
}
