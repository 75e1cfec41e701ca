//! All that is known of one submission that has taken the lead.

use scrutineer_config::{Calibration, Campaign, EmissionRule, SubmissionId};
use serde::{Deserialize, Serialize};

use super::{Credit, Layer};
use crate::emission::from_billionths;
use crate::estimate::{Estimate, MOST_PAIRS, Pairs};
use crate::pair_noise::pair_noise;
use crate::round::Timings;
use crate::strikes::Strikes;

/// No two clock readings differ by more. A stated gain that does is cut to it.
const LARGEST_GAIN: f64 = 50.0;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CreditStatus {
    /// It is being timed again, so its credit may still move either way.
    Settling,
    /// It is timed again only now and then.
    Settled,
    /// It keeps failing, and is neither paid nor timed.
    Failed,
    /// It was given in a round of evidence format 1. It stays as it is, until later rounds have
    /// given it enough pairs to be worked out like any other.
    Stated,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Winner {
    pub credit: Credit,
    /// The 95% interval of its gain over the record before it.
    pub interval: [f64; 2],
    pub status: CreditStatus,
    /// The winner that it beat or, where gains stack, the one that it lies on. `None` is the baseline.
    pub predecessor: Option<SubmissionId>,
    /// Its gain in each pair, oldest first.
    pub over_baseline: Vec<f64>,
    pub over_predecessor: Vec<f64>,
    /// How many pairs it has had with the baseline, of which only the newest are kept.
    pub pairs_ever: u32,
    pub strikes: Strikes,
    /// It has failed or been slow too often for comfort, and too seldom to be blamed.
    pub is_suspect: bool,
    /// The highest that the low end of its speed's interval has been, from its tenth pair on. So a
    /// winner that turns slow lowers the bar for nobody.
    pub proved_speed: f64,
    /// Whether many sound pairs have ever proved its gain. Its speed then stays the one to beat, even
    /// if it loses its pay, or failing on purpose would earn the same gain twice.
    pub has_held_the_record: bool,
    /// Only where gains stack. All its figures are then those of its whole tree.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub layer: Option<Layer>,
}

impl Winner {
    pub(super) fn new(submission: SubmissionId, predecessor: Option<SubmissionId>) -> Self {
        Self {
            credit: Credit {
                submission,
                speed: 0,
                amount: 0,
            },
            interval: [0.0; 2],
            status: CreditStatus::Settling,
            predecessor,
            over_baseline: Vec::new(),
            over_predecessor: Vec::new(),
            pairs_ever: 0,
            strikes: Strikes::default(),
            is_suspect: false,
            proved_speed: 0.0,
            has_held_the_record: false,
            layer: None,
        }
    }

    /// A winner from a round of evidence format 1. One with no credit has been vacated, unless it
    /// leads.
    pub fn stated(credit: Credit, leads: bool, campaign: &Campaign) -> Self {
        let calibration = &campaign.calibration;
        let is_vacated = credit.amount == 0 && !leads;
        let [proved_speed, _] = stated_speed(credit, calibration).interval();
        let amount = from_billionths(credit.amount);
        let (status, strikes) = if is_vacated {
            (CreditStatus::Failed, Strikes::OUT)
        } else {
            (CreditStatus::Stated, Strikes::SEASONED)
        };
        Self {
            credit,
            interval: [amount; 2],
            status,
            strikes,
            proved_speed: proved_speed.max(0.0),
            // Under the `leader` rule, that release held a challenger only to the leader.
            has_held_the_record: leads || campaign.emission.rule != EmissionRule::Leader,
            ..Self::new(credit.submission, None)
        }
    }

    /// A winner that a seat takes over from its panel. The credit stands until the seat has pairs
    /// of its own.
    pub fn adopted(credit: Credit, predecessor: Option<SubmissionId>, campaign: &Campaign) -> Self {
        let [proved_speed, _] = stated_speed(credit, &campaign.calibration).interval();
        Self {
            credit,
            interval: [from_billionths(credit.amount); 2],
            proved_speed: proved_speed.max(0.0),
            ..Self::new(credit.submission, predecessor)
        }
    }

    pub fn id(&self) -> SubmissionId {
        self.credit.submission
    }

    /// Whether it leads, unless a later winner does.
    pub fn may_lead(&self) -> bool {
        match &self.layer {
            // Every seat must race the same tree, whatever it makes of the credits.
            Some(layer) => layer.eviction().is_none(),
            None => self.credit.amount > 0 || self.status == CreditStatus::Stated,
        }
    }

    /// Where gains stack, whether its tree has proved slow or keeps failing. No more starts can
    /// change that, though a winner beneath it may be to blame.
    pub fn has_gone_bad(&self) -> bool {
        let is_slow = self.layer.as_ref().is_some_and(|it| it.lag.is_proved());
        is_slow || self.strikes.is_out()
    }

    /// Whether later patches must beat its speed.
    pub fn sets_the_bar(&self) -> bool {
        let is_paid = self.credit.amount > 0 && self.status != CreditStatus::Stated;
        is_paid || self.has_held_the_record
    }

    /// The standard error of its speed. One that is only stated is taken for that of one pair.
    pub fn speed_error(&self, calibration: &Calibration) -> f64 {
        match Pairs::of(&self.over_baseline, calibration) {
            Some(pairs) if self.status != CreditStatus::Stated => {
                pairs.usual_gain().minus(pairs.slowness().cost).error
            }
            _ => pair_noise(calibration, self.credit.speed_value()),
        }
    }

    pub(super) fn take_in(&mut self, timings: &Timings) {
        self.take_in_the_starts(timings);
        if self.strikes.is_out() {
            self.status = CreditStatus::Failed;
            self.credit.amount = 0;
        }
    }

    pub(super) fn take_in_the_starts(&mut self, timings: &Timings) {
        keep_the_newest(&mut self.over_baseline, &timings.over_baseline);
        keep_the_newest(&mut self.over_predecessor, &timings.over_predecessor);
        let new_pairs = timings.over_baseline.len() as u32;
        self.pairs_ever = self.pairs_ever.saturating_add(new_pairs);
        self.strikes = self.strikes.after(&timings.marks);
    }
}

/// A credit's own speed, taken for that of one pair.
pub(super) fn stated_speed(credit: Credit, calibration: &Calibration) -> Estimate {
    let value = from_billionths(credit.speed);
    Estimate {
        value,
        error: pair_noise(calibration, 0.0),
    }
}

fn keep_the_newest(gains: &mut Vec<f64>, new: &[f64]) {
    gains.extend(new.iter().map(|it| it.clamp(-LARGEST_GAIN, LARGEST_GAIN)));
    gains.drain(..gains.len().saturating_sub(MOST_PAIRS));
}
