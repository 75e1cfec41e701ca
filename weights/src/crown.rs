//! The sequential test that decides whether fresh pairs of starts show a real gain. docs/scoring.md
//! explains it.
//!
//! Every gain here is ln(reference time / challenger time).

use scrutineer_config::{Calibration, RoundRules};
use serde::{Deserialize, Serialize};

use crate::statistics::{mean, median, robust_deviation, sum_of_squares, t_quantile};

/// A disturbed start is one that something outside the engine slowed by about 5 to 30%.
pub(crate) const LEAST_DISTURBANCE: f64 = 0.03;
const MOST_DISTURBANCE: f64 = 0.35;
/// In standard deviations: nearer than this, a value may be plain noise.
pub(crate) const APART: f64 = 4.0;
/// The same, by the pairs' own scatter, which the disturbed ones among them widen.
const APART_FROM_THE_REST: f64 = 3.0;
/// Live noise may be this many times the calibrated.
const STALENESS: f64 = 3.0;
/// Fewer pairs than this can all have had a disturbed reference.
const FEWEST_PAIRS: usize = 3;
/// In standard errors: a challenger that would fall short at the last look even with this much luck
/// gets no more starts.
const HOPE: f64 = 1.25;
/// A pair that is set aside divides the risk by this, if grown noise could have put it where it is.
const PRICE_OF_SETTING_ASIDE: f64 = 10.0;

/// How a confirmation ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Decision {
    Confirmed,
    NoGain,
    Undecided,
}

pub(crate) struct CrownRule {
    /// The campaign's minimum gain.
    least_gain: f64,
    most_pairs: usize,
    /// The chance of a false crown that one challenger may take.
    risk: f64,
    /// Of one pair's gain, and its degrees of freedom.
    variance: f64,
    freedom: f64,
}

impl CrownRule {
    pub fn new(rules: &RoundRules, calibration: &Calibration, challengers: usize) -> Self {
        Self {
            least_gain: -libm::log(1.0 - rules.min_gain),
            most_pairs: rules.max_confirmation_starts as usize / 2,
            risk: (1.0 - rules.confidence) / challengers.max(1) as f64,
            variance: 2.0 * calibration.noise * calibration.noise,
            freedom: f64::from(calibration.noise_starts - 1),
        }
    }

    /// The screen's two baselines are a pair with no true gain, and so one more sample of today's
    /// noise.
    pub fn with_control(self, drift: f64) -> Self {
        let variance = (self.variance * self.freedom + drift * drift) / (self.freedom + 1.0);
        Self {
            variance,
            freedom: self.freedom + 1.0,
            ..self
        }
    }

    /// Whether a screen's gain is worth a confirmation.
    pub fn is_claim(&self, gain: f64) -> bool {
        gain > self.least_gain.max(libm::sqrt(self.variance / 2.0))
    }

    /// Whether a screen's difference is more than noise.
    pub fn is_apparent(&self, gain: f64) -> bool {
        gain.abs() > self.least_gain.max(APART * libm::sqrt(self.variance / 2.0))
    }

    /// Whether a screen's loss could be a disturbed start of a patch that has a gain to show.
    pub fn may_be_disturbed(&self, gain: f64) -> bool {
        gain < 0.0
            && self.is_apparent(gain)
            && APART * libm::sqrt(self.variance / 2.0) - gain < MOST_DISTURBANCE
    }

    /// `None` while another pair is wanted.
    pub fn decide(&self, gains: &[f64]) -> Option<Decision> {
        let is_last = gains.len() >= self.most_pairs;
        if gains.len() < 2 && !is_last {
            return None;
        }
        let kept = self.undisturbed(gains);
        let (centre, reach) = (
            median(kept.iter().copied()),
            APART_FROM_THE_REST * STALENESS * libm::sqrt(self.variance),
        );
        let doubtful = gains
            .iter()
            .filter(|gain| !kept.contains(gain) && (*gain - centre).abs() < reach)
            .count();
        let risk = self.risk_at(gains.len()) / libm::pow(PRICE_OF_SETTING_ASIDE, doubtful as f64);
        if self.proves(&kept, risk) || (is_last && self.worst_pair_proves(gains)) {
            return Some(Decision::Confirmed);
        }
        // Before the last look, the challenger has the benefit of any doubt over which pairs are
        // disturbed.
        let readings = if is_last {
            vec![kept]
        } else {
            vec![kept, self.without_its_slow_starts(gains)]
        };
        if readings
            .iter()
            .all(|gains| mean(gains.iter().copied()) <= self.least_gain)
        {
            return Some(Decision::NoGain);
        }
        (is_last || !readings.iter().any(|gains| self.has_hope(gains)))
            .then_some(Decision::Undecided)
    }

    /// The best estimate of the gain.
    pub fn estimate(&self, gains: &[f64]) -> f64 {
        mean(self.undisturbed(gains))
    }

    /// Half of the risk is kept for the last look, and the earlier ones share the rest, the later
    /// the more.
    fn risk_at(&self, pairs: usize) -> f64 {
        let earlier: usize = (2..self.most_pairs).sum();
        match (earlier, pairs >= self.most_pairs) {
            (0, _) => self.risk,
            (_, true) => self.risk / 2.0,
            (_, false) => self.risk / 2.0 * pairs as f64 / earlier as f64,
        }
    }

    fn least_distance_apart(&self) -> f64 {
        LEAST_DISTURBANCE.max(APART * libm::sqrt(self.variance))
    }

    /// The pairs less those that stand far from the rest, if two thirds remain.
    fn undisturbed(&self, gains: &[f64]) -> Vec<f64> {
        let centre = median(gains.iter().copied());
        let apart = self
            .least_distance_apart()
            .max(APART_FROM_THE_REST * robust_deviation(gains));
        let is_kept =
            |gain: &f64| (gain - centre).abs() <= apart || centre - gain > MOST_DISTURBANCE;
        let kept: Vec<_> = gains.iter().copied().filter(is_kept).collect();
        if kept.len() > FEWEST_PAIRS && 3 * kept.len() >= 2 * gains.len() {
            kept
        } else {
            gains.to_vec()
        }
    }

    /// The pairs near the upper middle one.
    fn without_its_slow_starts(&self, gains: &[f64]) -> Vec<f64> {
        let mut sorted = gains.to_vec();
        sorted.sort_by(f64::total_cmp);
        let centre = sorted
            [(sorted.len() / 2 + usize::from(sorted.len() == FEWEST_PAIRS)).min(sorted.len() - 1)];
        sorted.retain(|gain| (gain - centre).abs() <= self.least_distance_apart());
        sorted
    }

    /// Whether both parts of [`Self::proves`] could still hold at the last look.
    fn has_hope(&self, gains: &[f64]) -> bool {
        let (pairs, most, gain) = (
            gains.len() as f64,
            self.most_pairs as f64,
            mean(gains.iter().copied()),
        );
        let could_clear = |excess: f64, variance: f64, freedom: f64| {
            let needed = t_quantile(self.risk_at(self.most_pairs), freedom) / libm::sqrt(most);
            excess > (needed - HOPE / libm::sqrt(pairs)) * libm::sqrt(variance)
        };
        let live = sum_of_squares(gains) / pairs;
        self.worst_pair_proves(gains)
            || (could_clear(
                gain - self.least_gain,
                self.pooled(gains).0,
                self.freedom + most,
            ) && could_clear(gain, live, most - 1.0))
    }

    /// The variance of a pair from the calibration and `gains` together, and its degrees of
    /// freedom.
    fn pooled(&self, gains: &[f64]) -> (f64, f64) {
        let freedom = self.freedom + gains.len() as f64 - 1.0;
        (
            (self.variance * self.freedom + sum_of_squares(gains)) / freedom,
            freedom,
        )
    }

    /// The minimum gain must show at the calibrated noise, and some gain must show even if the
    /// calibration is stale.
    fn proves(&self, gains: &[f64], risk: f64) -> bool {
        let (pairs, gain) = (gains.len() as f64, mean(gains.iter().copied()));
        let clears = |excess: f64, (variance, freedom): (f64, f64)| {
            excess > 0.0 && excess > t_quantile(risk, freedom) * libm::sqrt(variance / pairs)
        };
        if !clears(gain - self.least_gain, self.pooled(gains)) {
            return false;
        }
        let worst = worst(gains);
        let is_no_accident =
            gains.len() >= FEWEST_PAIRS.min(self.most_pairs) || worst > MOST_DISTURBANCE;
        // A single pair has no scatter, so a campaign that allows only one trusts its calibration.
        self.most_pairs == 1
            || clears(gain, (sum_of_squares(gains) / (pairs - 1.0), pairs - 1.0))
            || (is_no_accident
                && clears(worst, (STALENESS * STALENESS * self.variance, self.freedom)))
    }

    /// A leader could swell the scatter by being slow on some starts. That cannot lower the worst
    /// pair.
    fn worst_pair_proves(&self, gains: &[f64]) -> bool {
        let worst = worst(gains);
        let each_pairs_risk = libm::pow(self.risk / 100.0, 1.0 / self.most_pairs as f64).min(0.4);
        let margin = t_quantile(each_pairs_risk, self.freedom) * libm::sqrt(self.variance);
        worst > (self.least_gain + margin).max(STALENESS * margin)
    }
}

fn worst(gains: &[f64]) -> f64 {
    gains.iter().copied().fold(f64::INFINITY, f64::min)
}
