//! `scrutineer campaign check`: whether a manifest is valid and fair, what it can detect, and what
//! it costs and burns.

use std::path::Path;

use anyhow::anyhow;
use scrutineer_config::{
    Campaign, CampaignId, Digest, Emission, ListedPanel, read_document, redacted,
};
use scrutineer_evaluator::check_pool;
use serde::Serialize;

use super::burn::Burn;
use super::findings::{Finding, Severity, findings};
use super::reach::Reach;
use crate::host::errors::CommandError;

#[derive(Serialize)]
pub(crate) struct Review {
    pub campaign_id: CampaignId,
    pub manifest_hash: Digest,
    /// Whether it may be published: no finding is worse than advice.
    pub ready: bool,
    /// The worst first.
    pub findings: Vec<Finding>,
    pub warnings: Vec<String>,
    pub pool_rows: Option<usize>,
    /// Whether gains stack, so that a winner's patch is published.
    pub stacks: bool,
    #[serde(flatten)]
    pub reach: Reach,
    pub burn: [Burn; 3],
    #[serde(skip)]
    pub panels: Vec<ListedPanel>,
    /// The campaign's, with any secret in it redacted.
    #[serde(skip)]
    pub name: String,
    #[serde(skip)]
    pub emission: Emission,
}

impl Review {
    pub fn has_secret(&self) -> bool {
        self.findings
            .iter()
            .any(|finding| finding.severity == Severity::Secret)
    }
}

pub(crate) async fn check(file: &Path) -> Result<Review, CommandError> {
    let text = read_document(file).map_err(CommandError::bad_input)?;
    let campaign = Campaign::parse(&text, file).map_err(CommandError::bad_input)?;
    review(&campaign, &text, file).await
}

/// `text` is that of the manifest at `file`, from which `campaign` was read.
pub(super) async fn review(
    campaign: &Campaign,
    text: &str,
    file: &Path,
) -> Result<Review, CommandError> {
    let (pool_rows, pool_warning) = match check_pool(campaign).await {
        Ok(pool) => (pool.rows, pool.warning),
        Err(failure) if campaign.format == 1 => (None, Some(failure.detail)),
        Err(failure) => {
            let error = anyhow!("{}: {}", file.display(), failure.detail);
            return Err(CommandError::bad_input(error));
        }
    };

    let mut warnings = Vec::from_iter(pool_warning.as_deref().map(redacted));
    if campaign.round.max_confirmation_starts < 4 {
        let warning = "a race of two pairs cannot tell a gain from a disturbed start, \
                       or from grown noise; raise `round.max_confirmation_starts`";
        warnings.push(warning.into());
    }

    let reach = Reach::of(campaign);
    let findings = findings(campaign, text, &reach);
    Ok(Review {
        campaign_id: campaign.id,
        manifest_hash: campaign.manifest_hash(),
        ready: !findings.iter().any(Finding::is_a_fault),
        findings,
        warnings,
        pool_rows,
        stacks: campaign.emission.stacks,
        reach,
        burn: Burn::examples(&campaign.emission),
        panels: campaign.panels.clone(),
        name: redacted(&campaign.name),
        emission: campaign.emission.clone(),
    })
}
