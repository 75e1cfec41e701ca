//! Whether winners are paid, and for how long.

use scrutineer_config::{Campaign, Emission, EmissionRule};
use scrutineer_protocol::BLOCKS_IN_A_DAY;

use super::Findings;
use super::Severity::{Advice, Unfair};

pub(super) fn check(campaign: &Campaign, findings: &mut Findings) {
    if pays_nothing(&campaign.emission) {
        findings.note(Unfair, "emission", "pays nothing to a winner");
    }

    match (campaign.closes_at_block, campaign.pays_until_block) {
        (Some(_), None) => {
            let message = "has no `pays_until_block`, so the winners are paid for good";
            findings.note(Advice, "closes_at_block", message);
        }
        (Some(closing), Some(end)) if end.since(closing) < BLOCKS_IN_A_DAY => {
            let message =
                "is within a day of the closing, so the last to pay could win and earn nothing";
            findings.note(Unfair, "pays_until_block", message);
        }
        _ => {}
    }
}

fn pays_nothing(emission: &Emission) -> bool {
    let pays_for_credits = emission.rule != EmissionRule::Leader;
    let credits_earn_nothing = emission.rate == 0.0 || emission.cap == 0.0;
    emission.start_weight == 0.0 || (pays_for_credits && credits_earn_nothing)
}
