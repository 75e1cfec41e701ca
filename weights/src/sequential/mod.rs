//! The race's test: Wald's sequential probability ratio test (1945), with a mixture of hypotheses
//! on each side, as in Robbins (1970). docs/rules.md works through an example.
//!
//! After each pair, the **evidence** is ln(how likely the gains so far are if the patch is really
//! faster / how likely they are under the best account in which it is not). The test ends when that
//! crosses one of two bounds.

mod mixture;

use mixture::{Mixture, hosts, with_an_erratic_leader};
use scrutineer_config::{Calibration, Campaign, RoundRules};
use serde::{Deserialize, Serialize};

use crate::pair_noise::{least_gain, pair_noise};
use crate::quorum::Quorum;

/// A race is given up when the gains are this many times likelier without a real gain. It then
/// wrongs about one true gain in a hundred.
const HOPELESS_ODDS: f64 = 55.0;
/// The gains that are tried rise in steps of this factor, about as far as prompts move a gain.
const GAIN_STEP: f64 = 1.1;
/// Each step is about as likely as the last up to this gain, and beyond it less so.
const LARGE_GAIN: f64 = 0.2;
/// One of several seats needs little evidence, which a large gain gives anyway. So it favours the
/// small ones more.
const LARGE_GAIN_FOR_A_SEAT: f64 = 0.05;
/// They end here, at 150 times the speed.
const LARGEST_GAIN: f64 = 5.0;

/// Where the evidence ends a race.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Bounds {
    /// At or below this, a gain is out of reach.
    pub lower: f64,
    /// At or above this, the gain is shown.
    pub upper: f64,
    /// The race is undecided after this many pairs.
    pub most_pairs: usize,
}

impl Bounds {
    /// With no real gain, the evidence ever reaches ln(1 / risk) with a chance of at most `risk`,
    /// however often it is looked at. That is Ville's inequality.
    pub fn of(rules: &RoundRules) -> Self {
        Self::of_a_seat(rules, Quorum::LONE)
    }

    /// The same, for one of a panel's seats.
    pub fn of_a_seat(rules: &RoundRules, quorum: Quorum) -> Self {
        let risk = quorum.risk_of_a_seat(1.0 - rules.confidence);
        // The first pair gives the score, and the rest confirm it.
        let mut most_pairs = 1 + rules.max_confirmation_starts as usize / 2;

        // A gain is lost if any one of these seats gives up, so each must try harder.
        let must_not_miss = quorum.seats_that_must_not_miss();
        if must_not_miss > 1 {
            most_pairs += most_pairs / 2;
        }
        Self {
            lower: -libm::log(HOPELESS_ODDS * must_not_miss as f64),
            upper: -libm::log(risk),
            most_pairs,
        }
    }

    /// Those with the most pairs, under any of the campaign's panels.
    pub fn longest_in(campaign: &Campaign) -> Self {
        let of_panels = campaign
            .panels
            .iter()
            .map(|panel| Self::of_a_seat(&campaign.round, Quorum::of(panel)));
        let longest = of_panels.max_by_key(|bounds| bounds.most_pairs);
        longest.unwrap_or(Self::of(&campaign.round))
    }

    /// The same, for a race that need only show that it is worth running in full.
    pub(crate) fn until_likelier_than_not(self) -> Self {
        Self { upper: 0.0, ..self }
    }

    /// Looks after each pair, and gives the number of the first that ends the test. The upper bound
    /// counts only from the `fewest_pairs`-th on.
    pub(crate) fn ending(self, evidence: &[f64], fewest_pairs: usize) -> Option<(usize, Ending)> {
        (1..).zip(evidence).find_map(|(pairs, evidence)| {
            let may_be_shown = pairs >= fewest_pairs.min(self.most_pairs);
            if may_be_shown && *evidence >= self.upper {
                Some((pairs, Ending::Shown))
            } else if *evidence <= self.lower {
                Some((pairs, Ending::OutOfReach))
            } else {
                (pairs >= self.most_pairs).then_some((pairs, Ending::OutOfPairs))
            }
        })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ending {
    Shown,
    OutOfReach,
    OutOfPairs,
}

/// The test of one challenger against one opponent, as far as it has gone.
pub(crate) struct Test {
    /// What a pair must gain before the rest counts. It is 0 against the best patch itself.
    handicap: f64,
    real_gain: Mixture,
    /// It gains just the minimum, it is a copy, or it is slower.
    no_gain: [Mixture; 3],
    gains: Vec<f64>,
    /// After each of those.
    evidence: Vec<f64>,
}

impl Test {
    pub fn new(
        rules: &RoundRules,
        calibration: &Calibration,
        handicap: f64,
        quorum: Quorum,
    ) -> Self {
        let least = handicap + least_gain(rules);
        let large_gain = if quorum.is_lone() {
            LARGE_GAIN
        } else {
            LARGE_GAIN_FOR_A_SEAT
        };
        let distances = distances(
            Bounds::of(rules),
            pair_noise(calibration, handicap),
            large_gain,
        );
        let faster = distances.iter().map(|(far, weight)| (least + far, *weight));
        let slower = distances
            .iter()
            .map(|(far, weight)| (handicap - far, *weight));

        let hosts = hosts(calibration);
        Self {
            handicap,
            real_gain: Mixture::new(faster, &with_an_erratic_leader(&hosts), calibration),
            no_gain: [
                Mixture::new([(least, 1.0)], &hosts, calibration),
                Mixture::new([(handicap, 1.0)], &hosts, calibration),
                Mixture::new(slower, &hosts, calibration),
            ],
            gains: Vec::new(),
            evidence: Vec::new(),
        }
    }

    /// Whether these only add to what it has seen. Verification can take a pair back.
    pub fn can_go_on_with(&self, gains: &[f64], handicap: f64) -> bool {
        self.handicap == handicap && gains.starts_with(&self.gains)
    }

    /// The evidence after each of `gains`, which must begin with those that it has seen.
    pub fn evidence(&mut self, gains: &[f64]) -> &[f64] {
        for gain in gains.iter().skip(self.gains.len()) {
            let support = self.real_gain.take_in(*gain);
            let doubts = self.no_gain.iter_mut().map(|it| it.take_in(*gain));
            let evidence = support - doubts.fold(f64::NEG_INFINITY, f64::max);
            self.gains.push(*gain);
            self.evidence.push(libm::round(evidence * 1e3) / 1e3);
        }
        &self.evidence
    }
}

/// How far beyond the minimum a real gain may lie, each with its weight. They begin with the
/// smallest that the most pairs would mostly show.
fn distances(bounds: Bounds, noise: f64, large_gain: f64) -> Vec<(f64, f64)> {
    let smallest = 2.0 * libm::sqrt(bounds.upper / bounds.most_pairs as f64) * noise;
    let next = |distance: &f64| Some(distance * GAIN_STEP).filter(|it| *it < LARGEST_GAIN);
    let distances = Vec::from_iter(std::iter::successors(Some(smallest), next));

    let weights = distances.iter().map(|it| 1.0 / (1.0 + it / large_gain));
    let total: f64 = weights.clone().sum();
    let shares = weights.map(|weight| weight / total);
    distances.iter().copied().zip(shares).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn evidence(gains: &[f64]) -> (Vec<String>, Option<(usize, Ending)>) {
        let rules = RoundRules::usual();
        let mut calibration = Calibration::lenient(false);
        calibration.noise = 0.005;
        calibration.noise_starts = 12;

        let mut test = Test::new(&rules, &calibration, 0.0, Quorum::LONE);
        let evidence = test.evidence(gains);
        let shown = evidence.iter().map(|it| format!("{it:.1}"));
        (shown.collect(), Bounds::of(&rules).ending(evidence, 1))
    }

    #[test]
    fn the_manuals_examples_are_right() {
        let manual = include_str!("../../../docs/rules.md");
        for (gains, ending) in [
            (&[0.050, 0.044, -0.120, 0.053, 0.047][..], Ending::Shown),
            (&[0.008, -0.003], Ending::OutOfReach),
        ] {
            let (evidence, found) = evidence(gains);
            assert_eq!(found, Some((gains.len(), ending)));
            for (gain, evidence) in gains.iter().zip(evidence) {
                let cells = format!("| {gain:.3} | {evidence} |").replace('-', "−");
                assert!(manual.contains(&cells), "docs/rules.md lacks {cells}");
            }
        }
    }

    #[test]
    fn no_single_pair_wins_however_wild() {
        for gain in [0.1, 0.5, 1.0, 3.0, 40.0, -40.0] {
            assert_eq!(evidence(&[gain]).1, None, "{gain}");
        }
    }
}
