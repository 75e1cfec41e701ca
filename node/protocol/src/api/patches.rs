//! Whether a patch is public, and where.

use serde::Serialize;
use utoipa::ToSchema;

use super::submissions::SubmissionRow;

#[derive(Serialize, ToSchema)]
pub struct Availability {
    pub submission: AvailableSubmission,
}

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
    pub patch_reveal_at: Option<String>,
    pub patch_download_url: Option<String>,
    pub retrieval_url: Option<String>,
}
