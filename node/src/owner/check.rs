//! `scrutineer campaign check`: whether a manifest is valid and fair, what it can detect, and what it costs and burns.

use std::path::Path;

use scrutineer_config::{Campaign, printable, read_document, redacted};
use scrutineer_evaluator::check_pool;
use scrutineer_weights::sensitivity;
use serde_json::{Value, json};

use super::owner::burn::burn;
use super::owner::findings::{Finding, Severity, findings};
use crate::host::errors::CommandError;
use super::Output;

pub(super) struct Examined {
    pub findings: Vec<Finding>,
    rows: Option<usize>,
    warnings: Vec<String>,
    reach: (Value, String),
}

pub(super) async fn examine(
    campaign: &Campaign,
    text: &str,
    file: &Path,
) -> Result<Examined, CommandError> {
    let (rows, pool_warning) = match check_pool(campaign).await {
        Ok(pool) => (pool.rows, pool.warning),
        Err(failure) if campaign.format == 1 => (None, Some(failure.detail)),
        Err(failure) => {
            return Err(CommandError::bad_input(anyhow::anyhow!(
                "{}: {}",
                file.display(),
                failure.detail
            )));
        }
    };
    let mut warnings = Vec::from_iter(pool_warning.as_deref().map(redacted));
    if campaign.round.max_confirmation_starts < 4 {
        warnings
            .push("a confirmation of one pair cannot tell a gain from a disturbed start, or from grown noise".into());
    }
    let reach = reach(campaign);
    let findings = findings(
        campaign,
        text,
        !reach.0["smallest_detectable_gain"].is_null(),
    );
    Ok(Examined {
        findings,
        rows,
        warnings,
        reach,
    })
}

pub(super) async fn check(file: &Path, is_strict: bool) -> Result<Output, CommandError> {
    let manifest = read_document(file).map_err(CommandError::bad_input)?;
    let campaign = Campaign::parse(&manifest, file).map_err(CommandError::bad_input)?;
    let Examined {
        findings,
        rows,
        warnings,
        reach: (mut json, reach),
    } = examine(&campaign, &manifest, file).await?;
    let (hash, (burn, burn_text)) = (campaign.manifest_hash(), burn(&campaign.emission));
    let is_ready = findings
        .iter()
        .all(|finding| finding.severity == Severity::Advice);
    let has_secret = findings
        .iter()
        .any(|finding| finding.severity == Severity::Secret);

    let name = printable(&redacted(&campaign.name), 100);
    let state = if has_secret {
        "is refused, since it holds a secret"
    } else if is_ready {
        "is a valid campaign"
    } else {
        "is a valid campaign, but not ready to publish"
    };
    let mut text = format!("\"{name}\" {state}.\nmanifest_hash: {hash}\n{reach}\n{burn_text}\n");
    text.extend(findings.iter().map(|finding| format!("\n{finding}")));
    text.extend(
        warnings
            .iter()
            .map(|warning| format!("\nWarning: {}.", printable(warning, 1000))),
    );
    (json["campaign_id"], json["manifest_hash"]) = (json!(campaign.id), json!(hash));
    (json["pool_rows"], json["warnings"]) = (json!(rows), json!(warnings));
    (json["ready"], json["findings"], json["burn"]) = (is_ready.into(), json!(findings), burn);
    Ok(Output {
        json,
        text,
        is_no: has_secret || (is_strict && !is_ready),
    })
}

/// The smallest gain that the campaign can detect and the hours per verdict, as JSON and as text.
pub(super) fn reach(campaign: &Campaign) -> (Value, String) {
    let (found, measured) = (
        sensitivity(campaign),
        campaign.calibration.seconds_per_start,
    );
    let seconds = measured.unwrap_or(campaign.time_limits.start_s.into());
    let starts = [found.starts_with_no_gain, found.starts_with_a_gain];
    let hours = starts.map(|starts| starts * seconds / 3600.0);
    let json = json!({
        "smallest_detectable_gain": found.smallest_gain,
        "starts_with_no_gain": starts[0], "hours_with_no_gain": hours[0],
        "starts_per_verdict": starts[1], "hours_per_verdict": hours[1],
    });
    let gain = found.smallest_gain.map_or(
        "none, since the noise is too great for these rules".into(),
        |gain| format!("{:.1}%, which takes the lead 95 times in 100", gain * 100.0),
    );
    let source = if measured.is_some() {
        "as calibrated"
    } else {
        "the start limit, since none is calibrated"
    };
    let text = format!(
        "Smallest detectable gain: {gain}.\n\
         Hours per verdict in a full round: {:.2} with that gain ({:.0} starts), {:.2} with none ({:.0} starts), \
         at {seconds:.0} s a start ({source}).",
        hours[1], starts[1], hours[0], starts[0]
    );
    (json, text)
}
