//! Reads the manifests of a list, and refuses those that should not be published.

use std::path::{Path, PathBuf};

use anyhow::anyhow;
use scrutineer_config::{Campaign, read_document};
use scrutineer_evaluator::public_pool_has_held_out_file;
use scrutineer_protocol::lists::{describe_faults, new_placeholders};

use super::Manifest;
use crate::host::errors::{CommandError, Refusal};
use crate::owner::check;

pub(super) async fn read(
    paths: &[PathBuf],
    ignore_findings: bool,
) -> Result<Vec<Manifest>, CommandError> {
    let mut manifests: Vec<Manifest> = Vec::new();
    for path in paths {
        let text = read_document(path).map_err(CommandError::bad_input)?;
        let campaign = Campaign::parse(&text, path).map_err(CommandError::bad_input)?;

        let id = campaign.id;
        if manifests.iter().any(|(earlier, _)| earlier.id == id) {
            let error = anyhow!("{}: another manifest has the id {id}", path.display());
            return Err(CommandError::bad_input(error));
        }
        if !ignore_findings {
            refuse_faults(path, &campaign, &text).await?;
        }
        manifests.push((campaign, text));
    }
    Ok(manifests)
}

async fn refuse_faults(path: &Path, campaign: &Campaign, text: &str) -> Result<(), CommandError> {
    let review = check::review(campaign, text, path).await?;
    if let Some(worst) = review.findings.first()
        && worst.is_a_fault()
    {
        let file = path.display();
        let detail = format!("{file}: {worst} See `scrutineer campaign check`");
        return Err(Refusal::new("campaign_has_faults", detail).into());
    }
    Ok(())
}

/// No flag overrides this. It spares only what is `in_force`, which is public already and must stay
/// listed until it ends.
pub(super) fn refuse_secrets_and_placeholders(
    path: &Path,
    (campaign, text): &Manifest,
    in_force: &[Campaign],
) -> Result<(), Refusal> {
    let before = in_force.iter().find(|before| before.id == campaign.id);
    let secrets = new_secrets(campaign, before);
    let placeholders = new_placeholders(campaign, before);

    let faults = describe_faults(&secrets, &placeholders).or_else(|| {
        let line = *Campaign::secret_comments(text).first()?;
        Some(format!("a secret in the comment on line {line}"))
    });
    let Some(faults) = faults else {
        return Ok(());
    };
    let file = path.display();
    let detail = format!("{file} has {faults}. See `scrutineer campaign check`");
    Err(Refusal::new("campaign_has_faults", detail))
}

/// The keys that hold secrets, unless every one of those was published `before`.
fn new_secrets(campaign: &Campaign, before: Option<&Campaign>) -> Vec<String> {
    let has_same_terms =
        before.is_some_and(|before| before.manifest_hash() == campaign.manifest_hash());
    let has_nothing_new =
        has_same_terms && campaign.clone().without_secrets_outside_the_hash() == *campaign;
    if has_nothing_new {
        Vec::new()
    } else {
        campaign.secrets()
    }
}

/// No flag overrides this either. A public pool that is `in_force` has been published already.
pub(super) fn refuse_held_out_shard(
    path: &Path,
    campaign: &Campaign,
    in_force: &[Campaign],
) -> Result<(), Refusal> {
    let is_public_already = in_force.iter().any(|before| {
        before.id == campaign.id && before.workload.pool_hash == campaign.workload.pool_hash
    });
    if is_public_already || !public_pool_has_held_out_file(campaign) {
        return Ok(());
    }

    let file = path.display();
    let detail = format!(
        "{file}: the public pool holds a file of the held-out one. See `scrutineer campaign check`"
    );
    Err(Refusal::new("campaign_has_faults", detail))
}

/// The folder `out` is served whole, so a held-out pool that lies in it would be public.
pub(super) fn refuse_served_held_out_pool(campaign: &Campaign, out: &Path) -> Result<(), Refusal> {
    let Some(held_out) = &campaign.workload.held_out else {
        return Ok(());
    };
    let pool = campaign.resolve(&held_out.pool);
    if !lies_in(&pool, out) {
        return Ok(());
    }

    let detail = format!(
        "the held-out pool {} lies in the folder of --out, from where every miner could fetch it; \
         give --out a folder of its own",
        pool.display()
    );
    Err(Refusal::new("campaign_has_faults", detail))
}

/// False if either of the two does not exist.
fn lies_in(file: &Path, folder: &Path) -> bool {
    match (file.canonicalize(), folder.canonicalize()) {
        (Ok(file), Ok(folder)) => file.starts_with(folder),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use scrutineer_config::Digest;
    use serde_json::json;

    use super::*;

    /// Its manifest lies in `folder`, beside `held-out.jsonl`.
    fn with_a_held_out_pool(folder: &Path) -> Campaign {
        std::fs::write(folder.join("held-out.jsonl"), "private").unwrap();
        let path = folder.join("campaign.toml");
        let sample = include_str!("../../../../config/tests/format-2.toml");
        let mut terms = json!(Campaign::parse(sample, &path).unwrap());
        terms["workload"]["held_out"] =
            json!({"pool": "held-out.jsonl", "pool_hash": Digest::of("private")});
        Campaign::parse(&terms.to_string(), &path).unwrap()
    }

    #[test]
    fn a_public_pool_with_a_held_out_shard_is_not_published_unless_it_has_been_already() {
        let folder = tempfile::tempdir().unwrap();
        let path = Path::new("campaign.toml");
        let mut campaign = with_a_held_out_pool(folder.path());
        assert!(refuse_held_out_shard(path, &campaign, &[]).is_ok());

        campaign.workload.pool = "*.jsonl".into();
        assert!(refuse_held_out_shard(path, &campaign, &[]).is_err());
        let in_force = std::slice::from_ref(&campaign);
        assert!(refuse_held_out_shard(path, &campaign, in_force).is_ok());
    }

    #[test]
    fn a_folder_that_holds_the_held_out_pool_is_not_published_into() {
        let folder = tempfile::tempdir().unwrap();
        let campaign = with_a_held_out_pool(folder.path());
        let site = folder.path().join("site");
        std::fs::create_dir(&site).unwrap();

        assert!(refuse_served_held_out_pool(&campaign, folder.path()).is_err());
        assert!(refuse_served_held_out_pool(&campaign, &site).is_ok());
    }
}
