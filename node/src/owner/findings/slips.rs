//! Slips of the hand: secrets, placeholders, this host's paths, stray spaces and missing files.

use std::fs::File;

use scrutineer_config::{Campaign, Digest};
use scrutineer_evaluator::public_pool_has_held_out_file;

use super::Severity::{Secret, Unrunnable};
use super::{Finding, Findings};

/// Of one kind, the first few show the slip, and each costs a search for its line.
const MOST_OF_A_KIND: usize = 20;

pub(super) fn check(campaign: &Campaign, findings: &mut Findings) {
    check_secret_values(campaign, findings);
    check_secret_comments(findings);
    check_held_out_pool(campaign, findings);
    check_placeholders(campaign, findings);
    check_host_paths(campaign, findings);
    check_stray_spaces(campaign, findings);
    check_inherited_patches(campaign, findings);
}

fn check_secret_values(campaign: &Campaign, findings: &mut Findings) {
    for key in campaign.secrets().iter().take(MOST_OF_A_KIND) {
        findings.note(Secret, key, describe_secret(key));
    }
}

/// What the key gives away, and what to write instead.
fn describe_secret(key: &str) -> &'static str {
    match key {
        "workload.held_out.pool" => {
            "tells every miner how to get the held-out prompts, since a manifest is public: \
             write a file's name, such as `held-out.jsonl`, and give its URL under \
             `models.pools` in the node file"
        }
        "workload.pool" => {
            "holds a token or a signed URL, and a manifest is public: name the pool by a file's \
             name, and give its URL under `models.pools` in the node file"
        }
        "workload.trace.file" => {
            "holds a token or a signed URL, and a manifest is public: name the trace by a file's \
             name, and give its URL under `models.pools` in the node file"
        }
        _ => {
            "holds a token or a signed URL, and a manifest is public: the hub's token belongs in \
             the node's HF_TOKEN, and a registry's login in `docker login`"
        }
    }
}

fn check_secret_comments(findings: &mut Findings) {
    let message = "begins a comment with a token or a signed URL, and comments are published too";
    let lines = Campaign::secret_comments(findings.text);
    for line in lines.into_iter().take(MOST_OF_A_KIND) {
        // A comment has no key by which `note` could find its line.
        findings.found.push(Finding {
            severity: Secret,
            key: "#".into(),
            line: Some(line),
            message: message.into(),
        });
    }
}

fn check_held_out_pool(campaign: &Campaign, findings: &mut Findings) {
    if public_pool_has_held_out_file(campaign) {
        let message = "holds a file of the held-out pool, which every miner would then get: move \
                       that file out of the public pool's folder, and pin the public pool again";
        findings.note(Secret, "workload.pool", message);
    }
}

fn check_placeholders(campaign: &Campaign, findings: &mut Findings) {
    for key in campaign.placeholders().iter().take(MOST_OF_A_KIND) {
        let message = if key.starts_with("fees") {
            "is a placeholder, and fees sent to it are lost"
        } else {
            "is a placeholder"
        };
        findings.note(Unrunnable, key, message);
    }
}

fn check_host_paths(campaign: &Campaign, findings: &mut Findings) {
    let message = "is an absolute path, and a manifest is public: give the file's name alone, and \
                   put the file beside the manifest, or a pool's path under `models.pools`";
    for key in campaign.host_paths().iter().take(MOST_OF_A_KIND) {
        findings.note(Unrunnable, key, message);
    }
}

fn check_stray_spaces(campaign: &Campaign, findings: &mut Findings) {
    let message = "begins or ends with a space, which counts as part of it";
    for key in campaign.stray_spaces().iter().take(MOST_OF_A_KIND) {
        findings.note(Unrunnable, key, message);
    }
}

/// Only the first that is wrong is named.
fn check_inherited_patches(campaign: &Campaign, findings: &mut Findings) {
    let Some(inherits) = &campaign.engine.inherits else {
        return;
    };
    let first_wrong = inherits.patches.iter().position(|patch| {
        let hash = File::open(campaign.resolve(&patch.file)).and_then(Digest::of_reader);
        hash.ok() != Some(patch.hash)
    });
    if let Some(index) = first_wrong {
        let key = format!("engine.inherits.patches[{index}].file");
        findings.note(Unrunnable, &key, "is missing, or does not have its hash");
    }
}
