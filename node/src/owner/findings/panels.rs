//! Whether the panel can outvote a liar, and whether newcomers can reach its seats.

use scrutineer_config::{Campaign, Hotkey};

use super::Findings;
use super::Severity::Advice;

/// At the usual tempo, more heartbeats would leave a seat that carries a list no room for findings.
const LEAST_USEFUL_PATIENCE_BLOCKS: u64 = 180;

/// Only the newest entry is judged, since the earlier ones may be past changing.
pub(super) fn check(campaign: &Campaign, findings: &mut Findings) {
    let Some((index, panel)) = campaign.panels.iter().enumerate().next_back() else {
        return;
    };

    if panel.seats.len() == 2 {
        let message = "has two seats, so either alone can crown a patch; \
                       it takes three to outvote a liar";
        findings.note(Advice, &format!("panels[{index}].seats"), message);
    } else if panel.seats.len() > 2 && panel.liars() == 0 {
        let message = "is 0, so races prove too little if one seat lies";
        findings.note(Advice, &format!("panels[{index}].liars"), message);
    }

    if panel.patience_blocks < LEAST_USEFUL_PATIENCE_BLOCKS {
        let message = "is so short that heartbeats would use up the chain's quota, unless the \
                       subnet's epochs are short too";
        findings.note(Advice, &format!("panels[{index}].patience_blocks"), message);
    }

    for (place, seat) in panel.seats.iter().enumerate() {
        if !has_a_url(campaign, *seat) {
            let message = "has no `url` under `validators`, so newcomers get no checkpoint from it";
            findings.note(Advice, &format!("panels[{index}].seats[{place}]"), message);
        }
    }
}

fn has_a_url(campaign: &Campaign, seat: Hotkey) -> bool {
    let mut validators = campaign.validators.iter();
    validators.any(|validator| validator.hotkey == seat && validator.url.is_some())
}
