//! Whether a manifest may replace the stored one, and which blocks must then be read again.

use scrutineer_config::{BlockNumber, Campaign};

use crate::admission::first_citable;

/// What a node has on record when it is given a manifest.
pub struct OnRecord {
    /// The manifest as the node last ran it.
    pub manifest: Option<Campaign>,
    /// The first block that has not been taken in for this campaign.
    pub seen_until: BlockNumber,
    /// The next block that the node takes in.
    pub cursor: BlockNumber,
    /// The node has forgotten what earlier transfers paid for.
    pub payments_known_from: BlockNumber,
    pub is_follower: bool,
}

/// Why a manifest cannot be run on this record.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Conflict {
    TermsChanged,
    PastChanged { before: BlockNumber },
    PaymentsForgotten { before: BlockNumber },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Adoption {
    /// The cursor must be no further on than this.
    pub read_from: BlockNumber,
    /// No block has been taken in for the campaign since it opened, so all of it is still to read.
    pub starts_afresh: bool,
}

impl Adoption {
    pub fn of(campaign: &Campaign, record: &OnRecord) -> Result<Self, Conflict> {
        // Until a campaign has opened nobody can have paid, so any of it may change.
        let opened = record
            .manifest
            .as_ref()
            .filter(|stored| stored.opens_at_block < record.seen_until);
        let Some(stored) = opened else {
            check_payments_are_known(campaign, BlockNumber(0), record)?;
            return Ok(Self {
                read_from: campaign.opens_at_block,
                starts_afresh: true,
            });
        };

        if stored.manifest_hash() != campaign.manifest_hash() {
            return Err(Conflict::TermsChanged);
        }
        if !stored.has_same_past(campaign, record.seen_until) {
            return Err(Conflict::PastChanged {
                before: record.seen_until,
            });
        }
        check_payments_are_known(campaign, record.seen_until, record)?;

        Ok(Self {
            read_from: resume_at(campaign, record),
            starts_afresh: false,
        })
    }
}

fn resume_at(campaign: &Campaign, record: &OnRecord) -> BlockNumber {
    if record.seen_until >= record.cursor {
        return record.cursor;
    }

    // It was off the list for a while, so transfers that it still needs may have been forgotten.
    let oldest_payment = record
        .seen_until
        .0
        .saturating_sub(campaign.intake.max_payment_age_blocks);
    BlockNumber(oldest_payment).max(campaign.opens_at_block)
}

/// Without the bindings of old transfers, one of them could pay a second time.
fn check_payments_are_known(
    campaign: &Campaign,
    seen_until: BlockNumber,
    record: &OnRecord,
) -> Result<(), Conflict> {
    let known_from = record.payments_known_from;
    let needs_forgotten_ones =
        first_citable(campaign, seen_until).is_some_and(|first| first < known_from);

    // A follower takes in no commitments.
    if needs_forgotten_ones && !record.is_follower {
        return Err(Conflict::PaymentsForgotten { before: known_from });
    }
    Ok(())
}
