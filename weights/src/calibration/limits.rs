//! Verification limits that honest engines pass, and the chance that they still disqualify one.
//!
//! No calibration is long enough to see a tail of 1 in 10,000, so a gamma distribution is fitted to
//! the requests' figures, with its mean and variance raised by their own uncertainty.

use scrutineer_config::Calibration;
use statrs::distribution::{ContinuousCDF, Gamma};

use super::rounded;
use crate::repetition;
use crate::statistics::{mean, sum_of_squares};
use crate::verification::{MARGINAL_FACTOR, RequestFigures};

/// The chance that one honest start breaks one limit.
const RISK: f64 = 1e-4;
/// A fitted mean and variance are raised by this many of their standard errors.
const DOUBT: f64 = 2.0;
/// An engine that matched the scorer on every token must still leave room for another's rounding.
const LEAST_MEAN_LIMIT: f64 = 0.002;
const LEAST_REQUEST_LIMIT: f64 = 0.02;
/// The widest limits that a manifest may have.
const MOST_GAP_LIMIT: f64 = 10.0;
const MOST_SQUARED_GAP_LIMIT: f64 = 1000.0;
/// Miners' honest changes are not the variant's, so a greedy engine may be this many times as far
/// off on average.
const HEADROOM: f64 = 2.0;

/// The distribution of a figure, as far as its upper tail goes.
#[derive(Clone, Copy)]
struct Tail {
    mean: f64,
    deviation: f64,
    skew: f64,
}

impl Tail {
    fn fit(values: &[f64]) -> Self {
        let count = values.len() as f64;
        let centre = mean(values.iter().copied());
        let deviation = libm::sqrt(sum_of_squares(values) / (count - 1.0).max(1.0)).max(1e-9);
        let skew = cautious_skew(values, centre, deviation);

        // The standard error of a gamma's sample variance, as a share of that variance.
        let variance_error = libm::sqrt((2.0 + 1.5 * skew * skew) / count);
        let deviation = deviation * libm::sqrt(1.0 + DOUBT * variance_error);
        Self {
            mean: centre + DOUBT * deviation / libm::sqrt(count),
            deviation,
            skew,
        }
    }

    /// The distribution of the mean of `count` such figures.
    fn averaged_over(self, count: f64) -> Self {
        Self {
            deviation: self.deviation / libm::sqrt(count),
            skew: self.skew / libm::sqrt(count),
            ..self
        }
    }

    fn chance_above(self, limit: f64) -> f64 {
        // A gamma of rate 1 has a mean of `shape`, a deviation of √shape and a skew of 2 / √shape.
        // `place` is as many deviations from its mean as the limit is from the figure's.
        let shape = (4.0 / (self.skew * self.skew)).min(10_000.0);
        let place = shape + (limit - self.mean) / self.deviation * libm::sqrt(shape);
        let Ok(gamma) = Gamma::new(shape, 1.0) else {
            return 1.0;
        };
        let is_out_of_reach = place > 100.0 * shape + 1000.0;
        if is_out_of_reach {
            0.0
        } else {
            gamma.sf(place)
        }
    }

    /// The value that the figure exceeds with a chance of `risk`, by bisection.
    fn limit(self, risk: f64) -> f64 {
        let mut low = self.mean;
        let mut high = self.mean + 1000.0 * self.deviation;
        for _ in 0..50 {
            let middle = f64::midpoint(low, high);
            if self.chance_above(middle) > risk {
                low = middle;
            } else {
                high = middle;
            }
        }
        high
    }
}

/// A small sample understates skew, so its own is raised to a floor.
fn cautious_skew(values: &[f64], centre: f64, deviation: f64) -> f64 {
    let cubes = values
        .iter()
        .map(|value| libm::pow((value - centre) / deviation, 3.0));
    // A figure that is never negative is given at least the skew of a gamma that starts at 0.
    let is_positive = centre > 0.0 && values.iter().all(|value| *value >= 0.0);
    let least = if is_positive {
        2.0 * deviation / centre
    } else {
        1.0
    };
    mean(cubes).max(least).max(0.1)
}

/// The requests of the engines that must pass.
struct HonestRequests {
    by_engine: Vec<Vec<RequestFigures>>,
    per_start: f64,
}

impl HonestRequests {
    fn new(honest: &[Vec<Vec<Vec<f64>>>]) -> Self {
        let by_engine = honest
            .iter()
            .filter(|starts| !starts.is_empty())
            .map(|starts| {
                let requests = starts.iter().flatten();
                requests.map(|gaps| RequestFigures::of(gaps)).collect()
            })
            .collect();
        Self {
            by_engine,
            per_start: honest.iter().flatten().map(Vec::len).max().unwrap_or(1) as f64,
        }
    }

    /// A check of the mean of `figure` over a whole start.
    fn start_check(&self, figure: fn(&RequestFigures) -> f64) -> Check {
        self.check(figure, self.per_start)
    }

    /// A check of `figure` in each request of a start.
    fn request_check(&self, figure: fn(&RequestFigures) -> f64) -> Check {
        self.check(figure, 1.0)
    }

    fn check(&self, figure: fn(&RequestFigures) -> f64, requests_averaged: f64) -> Check {
        let tails = self.by_engine.iter().map(|requests| {
            let values: Vec<_> = requests.iter().map(figure).collect();
            Tail::fit(&values).averaged_over(requests_averaged)
        });
        Check {
            tails: tails.collect(),
            trials: self.per_start / requests_averaged,
        }
    }
}

/// A figure that is held to a limit.
struct Check {
    /// One for each honest engine.
    tails: Vec<Tail>,
    /// How many times one start is held to the limit.
    trials: f64,
}

impl Check {
    /// The lowest limit from `least` up that a start of any honest engine breaks with a chance of
    /// at most [`RISK`].
    fn limit(&self, least: f64) -> f64 {
        let limits = self.tails.iter().map(|tail| tail.limit(RISK / self.trials));
        rounded(limits.fold(least, f64::max))
    }

    /// The chance that a start breaks `limit`, for the honest engine most likely to.
    fn chance_above(&self, limit: f64) -> f64 {
        self.tails
            .iter()
            .map(|tail| tail.chance_above(limit) * self.trials)
            .fold(0.0, f64::max)
    }

    fn largest_mean(&self) -> f64 {
        self.tails.iter().map(|tail| tail.mean).fold(0.0, f64::max)
    }
}

/// Sets the limits on gaps, and their `false_disqualification_rate`.
///
/// `honest` is as for [`super::calibrate`]. A submission may be verified on as many as `starts`
/// starts.
pub(super) fn calibrate_limits(
    calibration: &mut Calibration,
    honest: &[Vec<Vec<Vec<f64>>>],
    starts: u32,
) {
    let is_sampled = calibration.mean_gap_floor.is_some();
    let requests = HonestRequests::new(honest);

    let mean_check = requests.start_check(|request| request.mean_gap);
    let least_mean_limit = LEAST_MEAN_LIMIT.max(HEADROOM * mean_check.largest_mean());
    let mean_limit = mean_check.limit(least_mean_limit).min(MOST_GAP_LIMIT);
    calibration.mean_gap_limit = mean_limit;

    let request_check = requests.request_check(|request| request.mean_gap);
    let least_request_limit = LEAST_REQUEST_LIMIT.max(mean_limit);
    let request_limit = request_check.limit(least_request_limit).min(MOST_GAP_LIMIT);
    calibration.request_gap_limit = request_limit;

    let mut checks = vec![(mean_check, mean_limit), (request_check, request_limit)];
    if is_sampled {
        // A floor on the mean gap is a limit on its negative.
        let floor_check = requests.start_check(|request| -request.mean_gap);
        let depth = floor_check.limit(LEAST_MEAN_LIMIT).min(MOST_GAP_LIMIT);
        calibration.mean_gap_floor = Some(-depth);
        checks.push((floor_check, depth));

        let squared_check = requests.start_check(|request| request.mean_squared_gap);
        let squared_limit = squared_check
            .limit(LEAST_MEAN_LIMIT)
            .min(MOST_SQUARED_GAP_LIMIT);
        calibration.squared_gap_limit = Some(squared_limit);
        checks.push((squared_check, squared_limit));
    }

    calibration.false_disqualification_rate = Some(false_disqualification_rate(&checks, starts));
}

/// The chance that an honest submission is put out within `starts` starts. Each check comes with
/// its limit.
fn false_disqualification_rate(checks: &[(Check, f64)], starts: u32) -> f64 {
    let starts = f64::from(starts);
    let far_past = chance_past_any_limit(checks, MARGINAL_FACTOR);
    let marginal = chance_past_any_limit(checks, 1.0) + repetition::RISK;

    // One start far past a limit disqualifies, and so do two that are just past one.
    let pairs_of_starts = starts * (starts - 1.0) / 2.0;
    let rate = starts * far_past + pairs_of_starts * marginal * marginal;
    rounded(rate.clamp(1e-9, 1.0))
}

/// An upper bound on the chance that one honest start exceeds `factor` times any of the limits.
fn chance_past_any_limit(checks: &[(Check, f64)], factor: f64) -> f64 {
    checks
        .iter()
        .map(|(check, limit)| check.chance_above(limit * factor))
        .sum()
}

#[cfg(test)]
mod tests {
    use rand::seq::SliceRandom;
    use rand::{Rng, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;
    use crate::fault::Fault;
    use crate::verification::tests::recorded;
    use crate::verification::verify;

    type Gaps = Vec<Vec<f64>>;

    fn calibrated(is_sampled: bool, starts: Vec<Gaps>) -> Calibration {
        let mut calibration = Calibration::lenient(is_sampled);
        calibrate_limits(&mut calibration, &[starts], 10);
        assert!(calibration.false_disqualification_rate.unwrap() < 0.001);
        calibration
    }

    /// Over 40 calibrations of four starts each, how many of 2,000 submissions of ten starts are
    /// put out.
    fn disqualified(is_sampled: bool, mut start: impl FnMut() -> Gaps) -> usize {
        let mut count = 0;
        for _ in 0..40 {
            let limits = calibrated(is_sampled, (0..4).map(|_| start()).collect());
            for _ in 0..50 {
                let faults = (0..10).filter_map(|_| verify(&start(), &limits).err());
                count += usize::from(
                    faults
                        .map(|it| 1 + u8::from(matches!(it, Fault::Certain(_))))
                        .sum::<u8>()
                        > 1,
                );
            }
        }
        count
    }

    /// 16 requests of 48 tokens, from a model with these log-odds at every place, sampled at
    /// `temperature`.
    fn sampled(rng: &mut ChaCha8Rng, temperature: f64) -> Gaps {
        const GAPS: [f64; 6] = [0.0, 1.0, 2.0, 3.0, 4.5, 7.0];
        let honest = GAPS.map(|gap| libm::exp(-gap));
        let expected = GAPS
            .iter()
            .zip(honest)
            .map(|(gap, odds)| gap * odds)
            .sum::<f64>()
            / honest.iter().sum::<f64>();
        let choice =
            rand::distributions::WeightedIndex::new(GAPS.map(|gap| libm::exp(-gap / temperature)))
                .unwrap();
        (0..16)
            .map(|_| {
                (0..48)
                    .map(|_| GAPS[rng.sample(&choice)] - expected)
                    .collect()
            })
            .collect()
    }

    #[test]
    fn limits_from_recorded_bf16_pass_it_and_fail_a_skipped_layer() {
        let limits = calibrated(false, vec![recorded("bf16")]);
        assert_eq!(verify(&recorded("bf16"), &limits), Ok(()));
        assert!(matches!(
            verify(&recorded("skip-layer"), &limits),
            Err(Fault::Certain(_))
        ));
    }

    #[test]
    fn honest_engines_are_disqualified_less_than_once_in_a_thousand() {
        let mut rng = ChaCha8Rng::seed_from_u64(1);
        let tokens = recorded("bf16").concat();
        let mut request = || (0..48).map(|_| *tokens.choose(&mut rng).unwrap()).collect();
        assert!(disqualified(false, || (0..16).map(|_| request()).collect()) <= 1);
        assert!(disqualified(true, || sampled(&mut rng, 1.0)) <= 1);
    }

    #[test]
    fn greedy_cooled_and_heated_sampling_fail_limits_made_from_honest_samples() {
        let mut rng = ChaCha8Rng::seed_from_u64(2);
        let limits = calibrated(true, (0..12).map(|_| sampled(&mut rng, 1.0)).collect());
        for temperature in [0.01, 0.6, 1.5] {
            assert!(
                (0..20).all(|_| verify(&sampled(&mut rng, temperature), &limits).is_err()),
                "{temperature}"
            );
        }
    }
}
