//! Whether a patch is public, and where.

use serde::Serialize;
use utoipa::ToSchema;

use super::submissions::SubmissionRow;

#[derive(Serialize, ToSchema)]
pub struct Availability {
    pub submission: AvailableSubmission,
}

/// A submission, and if its patch is or will be public, when and where.
#[derive(Serialize, ToSchema)]
pub struct AvailableSubmission {
    #[serde(flatten)]
    pub row: SubmissionRow,
    /// These three are absent where patches are private.
    #[serde(flatten)]
    pub reveal: Option<Reveal>,
}

#[derive(Serialize, ToSchema)]
pub struct Reveal {
    /// When the patch becomes public. It is null while that is not known, and for a winner that its
    /// crown has published.
    pub patch_reveal_at: Option<String>,
    /// Where the patch can be read. It is null until the patch is public.
    pub patch_download_url: Option<String>,
    /// The same URL. It is never the one that the miner committed.
    pub retrieval_url: Option<String>,
}
