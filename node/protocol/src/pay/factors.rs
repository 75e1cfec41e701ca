//! The arithmetic of one claim's share, for people to read. Pay is worked out in integers, by
//! `scrutineer_weights`.

use scrutineer_config::{BlockNumber, Emission, EmissionRule, SubmissionId};
use scrutineer_weights::decay_factor;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Part;

/// A scale this close to 1 comes from rounding.
const UNSEEN: f64 = 1e-6;

#[doc = "A claim's weight is its credit × `rate` × `decay` × `cap_factor` × `scale`. Under the \
         `leader` rule there is no credit to multiply by."]
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Factors {
    /// The campaign's `rate`, or under the `leader` rule its `start_weight`.
    pub rate: f64,
    /// It falls from 1 with the age of the commitment.
    pub decay: f64,
    /// The most that the campaign's claims earn together.
    pub cap: f64,
    /// It is below 1 where they would pass `cap`.
    pub cap_factor: f64,
    #[doc = "It is above 1 where the remainder goes to the earners, and below 1 where all \
             campaigns' shares pass the whole."]
    pub scale: f64,
}

impl Factors {
    /// With no cap in the way, and no other campaign beside it.
    pub(super) fn of(rule: &Emission, submission: SubmissionId, epoch_start: BlockNumber) -> Self {
        let rate = if rule.rule == EmissionRule::Leader {
            rule.start_weight
        } else {
            rule.rate
        };
        Self {
            rate,
            decay: decay_factor(rule, submission.block, epoch_start),
            cap: rule.cap,
            cap_factor: 1.0,
            scale: 1.0,
        }
    }
}

impl Part {
    /// Its weight as a product. `None` if it has no factors.
    pub fn arithmetic(&self) -> Option<String> {
        let factors = self.factors?;
        let mut terms = Vec::new();
        match self.credit {
            Some(credit) => {
                terms.push(format!("credit {credit:.4}"));
                terms.push(format!("rate {}", factors.rate));
            }
            None => terms.push(format!("start weight {}", factors.rate)),
        }
        terms.push(format!("decay {:.4}", factors.decay));

        if factors.cap_factor < 1.0 {
            let Factors {
                cap, cap_factor, ..
            } = factors;
            terms.push(format!("{cap_factor:.4} for the cap of {cap}"));
        }
        let scale = factors.scale;
        if scale > 1.0 + UNSEEN {
            terms.push(format!("{scale:.4} for its part of the remainder"));
        } else if scale < 1.0 - UNSEEN {
            terms.push(format!("{scale:.4} to fit the whole"));
        }

        let percent = self.weight * 100.0;
        Some(format!("{} = {percent:.2}%", terms.join(" × ")))
    }
}
