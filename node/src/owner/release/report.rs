//! What a release says of itself. Its fields are `report.json`.

use scrutineer_config::{Campaign, CampaignId, Digest, GitCommit, Hotkey, Model};
use scrutineer_protocol::api::speedup::Speedup;
use serde::Serialize;

use super::acceptance::Acceptance;
use super::folder;
use super::review::ReviewCopy;
use super::series::{LeftOut, Series};
use super::wins::{Multiple, Win};
use crate::host::hint;

#[derive(Serialize)]
pub(crate) struct Report {
    pub campaign_id: CampaignId,
    pub name: String,
    pub manifest_hash: Digest,
    /// `None` if the stock engine is the base image's own files.
    pub repository: Option<String>,
    /// The stock engine, to which the series applies.
    pub base_commit: GitCommit,
    pub base_image: String,
    pub model: Model,
    pub draft_model: Option<Model>,
    pub gpu_count: u16,
    pub shared_memory_mib: u32,
    /// Of the whole series. The campaign's page shows the same.
    pub speedup: Speedup,
    pub patches: Vec<ReleasedPatch>,
    pub left_out: Vec<LeftOut>,
    /// The tag of the image, once it is built.
    pub image: Option<String>,
    /// Of the patches in the build file, which may be fewer than the series.
    pub image_speedup: Option<Multiple>,
    pub evidence_sources: Vec<EvidenceSource>,
    /// Whole sentences. The speed-up's caveats come first.
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
pub(crate) struct ReleasedPatch {
    #[serde(flatten)]
    pub win: Win,
    /// Its commit.
    pub file: String,
    /// All that it changes in its campaign's baseline or, where gains stack, in the tree beneath it.
    pub review_file: String,
    pub review: Review,
    /// Whether a later winner has taken its place, so that the series ends without its changes.
    #[serde(rename = "replaced")]
    pub is_replaced: bool,
    #[serde(rename = "in_image")]
    pub is_in_image: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Review {
    Unreviewed,
    /// The owner has named it with `--accept`.
    Accepted,
}

/// Where one of the campaign's validators serves its signed evidence.
#[derive(Serialize)]
pub(crate) struct EvidenceSource {
    pub signer: Hotkey,
    pub url: String,
}

impl Report {
    pub(super) fn of(
        campaign: &Campaign,
        speedup: Speedup,
        series: &Series,
        acceptance: &Acceptance,
        reviews: &[ReviewCopy],
    ) -> Self {
        let patches = released_patches(series, acceptance);
        let shipped = acceptance.shipped.map(|place| &series.commits[place]);
        Self {
            campaign_id: campaign.id,
            name: campaign.name.clone(),
            manifest_hash: campaign.manifest_hash(),
            repository: campaign.engine.repository.clone(),
            base_commit: campaign.engine.origin_commit(),
            base_image: campaign.engine.base_image.clone(),
            model: campaign.model.clone(),
            draft_model: campaign.draft_model.clone(),
            gpu_count: campaign.hardware.gpu_count,
            shared_memory_mib: campaign.engine.shared_memory_mib,
            warnings: warnings(&speedup, series, reviews),
            speedup,
            patches,
            left_out: series.left_out.clone(),
            image: None,
            image_speedup: shipped.and_then(|commit| commit.win.speedup),
            evidence_sources: evidence_sources(campaign),
        }
    }

    /// One sentence on the whole series.
    pub fn headline(&self) -> String {
        format!("Speed-up with the whole series: {}.", self.speedup)
    }

    /// What serves the image on this host's port 8000.
    pub(super) fn run_command(&self, tag: &str) -> String {
        let mut command = format!("docker run --shm-size {}m", self.shared_memory_mib);
        if self.gpu_count > 0 {
            command += &format!(" --gpus {}", self.gpu_count);
        }
        command += " --publish 127.0.0.1:8000:8000 --volume \"$MODEL_DIR\":/model:ro";
        if self.draft_model.is_some() {
            command += " --volume \"$DRAFT_DIR\":/draft:ro";
        }
        format!("{command} {}", hint::word(tag))
    }
}

impl ReleasedPatch {
    /// Where it stands, in a few words.
    pub fn state(&self) -> String {
        let mut words = vec![match self.review {
            Review::Unreviewed => "unreviewed",
            Review::Accepted => "accepted",
        }];
        if self.is_replaced {
            words.push("replaced");
        }
        if self.is_in_image {
            words.push("in the image");
        }
        words.join(", ")
    }
}

fn released_patches(series: &Series, acceptance: &Acceptance) -> Vec<ReleasedPatch> {
    let last = series.commits.len().saturating_sub(1);
    let mut patches = Vec::new();
    for (place, commit) in series.commits.iter().enumerate() {
        let review = if acceptance.accepted.contains(&place) {
            Review::Accepted
        } else {
            Review::Unreviewed
        };
        patches.push(ReleasedPatch {
            win: commit.win.clone(),
            file: folder::patch_file(place, &commit.win),
            review_file: folder::review_file(place, &commit.win),
            review,
            is_replaced: !series.holds(last, place),
            is_in_image: acceptance.shipped.is_some_and(|it| series.holds(it, place)),
        });
    }
    patches
}

fn evidence_sources(campaign: &Campaign) -> Vec<EvidenceSource> {
    let mut sources = Vec::new();
    for validator in &campaign.validators {
        if let Some(url) = &validator.url {
            sources.push(EvidenceSource {
                signer: validator.hotkey,
                url: format!("{}/v1/evidence", url.trim_end_matches('/')),
            });
        }
    }
    sources
}

fn warnings(speedup: &Speedup, series: &Series, reviews: &[ReviewCopy]) -> Vec<String> {
    let mut warnings = speedup.caveats();
    warnings.extend(reviews.iter().filter_map(ReviewCopy::warning));
    for left_out in &series.left_out {
        let name = left_out.win.name();
        warnings.push(format!(
            "{name} has won, and has no commit: {}.",
            left_out.why
        ));
    }

    let commits = series.commits.iter();
    let unlicensed = commits.filter(|it| it.win.licence.is_none()).count();
    if unlicensed > 0 {
        warnings.push(format!("No licence is known for {unlicensed} patch(es)."));
    }
    warnings
}
