//! The ledger's keys. Numbers are zero-padded, so that keys sort as their numbers do.

use scrutineer_config::{BlockNumber, CampaignId, Digest, PatchHash, SubmissionId};

pub(super) const FORMAT: &str = "meta/format";
pub(super) const HOME: &str = "meta/home";
pub(super) const CURSOR: &str = "meta/cursor";
pub(super) const READ_AT: &str = "meta/read-at";
pub(super) const HEAD: &str = "meta/head";
pub(super) const ROSTER: &str = "meta/roster";
pub(super) const LIST_WATCH: &str = "meta/list-watch";
pub(super) const EDITION: &str = "meta/edition";
pub(super) const LAST_REVEAL: &str = "meta/last-reveal";

pub(super) const SUBMISSIONS: &str = "submission/";
/// An index of the submissions that are not settled.
pub(super) const OPEN: &str = "open/";
pub(super) const WEIGHTS: &str = "weights/";
pub(super) const WEIGHT_REASONS: &str = "weight-reasons/";
pub(super) const CAMPAIGNS: &str = "campaign/";
pub(super) const PATCHES: &str = "patch/";
pub(super) const ALARMS: &str = "alarm/";

pub(super) fn submission(table: &str, id: SubmissionId) -> String {
    format!("{}{:010}", in_block(table, id.block), id.event)
}

pub(super) fn in_block(table: &str, block: BlockNumber) -> String {
    format!("{table}{block:020}-")
}

/// An index of the submissions that intake accepted for one patch.
pub(super) fn claims(campaign: CampaignId, hash: PatchHash) -> String {
    format!("claim/{campaign}/{hash}/")
}

pub(super) fn fingerprint(campaign: CampaignId, fingerprint: Digest) -> String {
    format!("{}{fingerprint}", fingerprints(campaign))
}

pub(super) fn fingerprints(campaign: CampaignId) -> String {
    format!("fingerprint/{campaign}/")
}

pub(super) fn sketches(campaign: CampaignId) -> String {
    format!("sketch/{campaign}/")
}

pub(super) fn campaign(id: CampaignId) -> String {
    format!("{CAMPAIGNS}{id}")
}

pub(super) fn seen_until(id: CampaignId) -> String {
    format!("seen-until/{id}")
}

pub(super) fn transfers(block: BlockNumber) -> String {
    format!("transfers/{block:020}")
}

pub(super) fn binding((block, event): (BlockNumber, u32)) -> String {
    format!("binding/{block:020}-{event:010}")
}

pub(super) fn patch(hash: PatchHash) -> String {
    format!("{PATCHES}{hash}")
}

pub(super) fn rounds(campaign: CampaignId) -> String {
    format!("round/{campaign}/")
}

pub(super) fn reports(campaign: CampaignId, ordinal: u64) -> String {
    format!("report/{campaign}/{ordinal:020}/")
}

pub(super) fn leader(campaign: CampaignId) -> String {
    format!("leader/{campaign}")
}

pub(super) fn credits(campaign: CampaignId) -> String {
    format!("credits/{campaign}")
}

pub(super) fn reveals(mechanism: u8) -> String {
    format!("reveal/{mechanism}/")
}

pub(super) fn last_sent(mechanism: u8) -> String {
    format!("last-sent/{mechanism}")
}

pub(super) fn alarm(kind: scrutineer_protocol::alarm::AlarmKind) -> String {
    format!("{ALARMS}{kind}")
}

pub(super) fn numbered(table: &str, number: u64) -> String {
    format!("{table}{number:020}")
}
