//! Whether a miner can get a patch to the validators, and what keeps the queue from being flooded.

use scrutineer_chain::ERA_BLOCKS;
use scrutineer_config::{Account, Campaign, Hotkey, Intake};
use scrutineer_evaluator::seal_patch;
use uuid::Uuid;

use super::Findings;
use super::Severity::{Advice, Unfair, Unrunnable};
use crate::owner::publish::is_loopback;
use crate::remote::store::{UPLOADS, UploadKey};

const MADE_UP_MINER: Hotkey = Hotkey(Account([0; 32]));

pub(super) fn check(campaign: &Campaign, findings: &mut Findings) {
    check_deadlines(&campaign.intake, findings);
    check_privacy(campaign, findings);
    check_reachability(campaign, findings);
    check_uploads(campaign, findings);
    check_fees(campaign, findings);
}

fn check_deadlines(intake: &Intake, findings: &mut Findings) {
    let least = 4 * ERA_BLOCKS;
    if intake.max_payment_age_blocks < least {
        let message = format!(
            "is under {least}, so a payment can expire before its commitment is in a block"
        );
        findings.note(Unfair, "intake.max_payment_age_blocks", &message);
    }
    if intake.fetch_deadline_blocks < 5 {
        let message = "leaves no time to try a URL again";
        findings.note(Unfair, "intake.fetch_deadline_blocks", message);
    }
}

fn check_privacy(campaign: &Campaign, findings: &mut Findings) {
    let has_plain_http = campaign
        .intake
        .url_prefixes
        .iter()
        .any(|prefix| is_in_the_clear(prefix));
    if has_plain_http {
        let message =
            "has http://, over which anyone on the way can read a patch that is not sealed";
        findings.note(Advice, "intake.url_prefixes", message);
    }

    for (index, validator) in campaign.validators.iter().enumerate() {
        if validator.url.as_deref().is_some_and(is_in_the_clear) {
            let message = "is http://, over which anyone on the way can read a miner's logs; \
                           put a proxy with TLS before that server";
            findings.note(Advice, &format!("validators[{index}].url"), message);
        }
    }

    if campaign.validators.is_empty() {
        let message = "is empty, so patches cannot be sealed, and miners find no server";
        findings.note(Advice, "validators", message);
        return;
    }
    // Sealing an empty patch for a made-up miner tries every validator's key.
    if let Err(failure) = seal_patch(campaign, MADE_UP_MINER, b"") {
        let message = format!("cannot be sealed to: {}", failure.detail);
        findings.note(Unrunnable, "validators", &message);
    }
}

fn is_in_the_clear(url: &str) -> bool {
    url.starts_with("http://") && !is_loopback(url)
}

fn check_reachability(campaign: &Campaign, findings: &mut Findings) {
    let prefixes = &campaign.intake.url_prefixes;
    let are_all_loopback = prefixes
        .iter()
        .all(|prefix| prefix.contains("://127.") || prefix.contains("://localhost"));
    if are_all_loopback {
        let message = "can be reached from this machine alone";
        findings.note(Advice, "intake.url_prefixes", message);
    }

    let has_unlisted_store = prefixes
        .iter()
        .any(|prefix| prefix.contains(UPLOADS) && !is_at_a_validator(campaign, prefix));
    if has_unlisted_store {
        let message = "has a node's store that is no validator's `url`, so others cannot read it";
        findings.note(Unfair, "intake.url_prefixes", message);
    }
}

fn is_at_a_validator(campaign: &Campaign, prefix: &str) -> bool {
    campaign
        .validators
        .iter()
        .flat_map(|validator| &validator.url)
        .any(|url| prefix.starts_with(url))
}

/// `submit` uploads to a listed validator's server, unless the miner hosts the patch itself.
fn check_uploads(campaign: &Campaign, findings: &mut Findings) {
    let urls = campaign.validators.iter().flat_map(|it| &it.url);
    let servers = Vec::from_iter(urls.map(|url| url.trim_end_matches('/')));
    let Some(first) = servers.first() else {
        return;
    };
    if servers.iter().any(|it| allows_uploads_to(campaign, it)) {
        return;
    }

    let message = format!(
        "allows uploads to no listed validator, so `scrutineer submit` would fail; add \
         \"{first}/{UPLOADS}/\" before the campaign opens, unless every miner is meant to host \
         its own patch"
    );
    findings.note(Advice, "intake.url_prefixes", &message);
}

fn allows_uploads_to(campaign: &Campaign, server: &str) -> bool {
    let key = UploadKey {
        campaign: campaign.id,
        hotkey: MADE_UP_MINER,
        upload: Uuid::nil(),
    };
    let url = format!("{server}/{}", key.path());
    campaign.intake.check_url(&url, MADE_UP_MINER).is_ok()
}

fn check_fees(campaign: &Campaign, findings: &mut Findings) {
    let covers_the_opening = campaign
        .fees
        .first()
        .is_some_and(|first| first.from_block <= campaign.opens_at_block);
    if !covers_the_opening {
        let message = "has no entry for the opening, so anyone could fill the queue for nothing; \
                       if that is meant, add one with `amount_tao = 0`";
        findings.note(Unfair, "fees", message);
    } else if is_ever_free(campaign) {
        let message = "leaves submitting free at some time, so anyone can fill the queue";
        findings.note(Advice, "fees", message);
    }
}

/// Whether there is no fee at the opening, or after any change while the campaign is open.
fn is_ever_free(campaign: &Campaign) -> bool {
    let opening = campaign.opens_at_block;
    let last_open_block = campaign
        .closes_at_block
        .map_or(u64::MAX, |closing| closing.0.saturating_sub(1));
    let changes = campaign
        .fees
        .iter()
        .map(|fee| fee.from_block)
        .filter(|block| (opening.0..=last_open_block).contains(&block.0));
    changes
        .chain([opening])
        .any(|block| campaign.fee_at(block).is_none())
}
