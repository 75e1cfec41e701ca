//! Verification limits that honest engines pass, and the chance that they still disqualify one.
//!
//! No calibration is long enough to see a tail of 1 in 10,000, so a gamma distribution is fitted to the requests'
//! figures, with its mean and variance raised by their own uncertainty.

use scrutineer_config::Calibration;
use statrs::distribution::{ContinuousCDF, Gamma};

use super::rounded;
use crate::statistics::{mean, sum_of_squares};
use crate::verification::{MARGINAL_FACTOR, request_figures};

/// The chance that one honest start passes one limit.
const RISK: f64 = 1e-4;
/// In standard errors.
const DOUBT: f64 = 2.0;
/// An engine that matched the scorer on every token must still leave room for another's rounding.
const LEAST_MEAN_LIMIT: f64 = 0.002;
const LEAST_REQUEST_LIMIT: f64 = 0.02;
/// Miners' honest changes are not the variant's, so a greedy engine may be this many times as far off on average.
const HEADROOM: f64 = 2.0;

/// The distribution of a figure, as far as its upper tail goes.
#[derive(Clone, Copy)]
struct Tail {
    mean: f64,
    deviation: f64,
    skew: f64,
}

impl Tail {
    fn of(values: &[f64]) -> Self {
        let (count, centre) = (values.len() as f64, mean(values.iter().copied()));
        let deviation = libm::sqrt(sum_of_squares(values) / (count - 1.0).max(1.0)).max(1e-9);
        let seen_skew = mean(
            values
                .iter()
                .map(|value| libm::pow((value - centre) / deviation, 3.0)),
        );
        // A small sample understates skew. What is never negative has at least a gamma's.
        let is_positive = centre > 0.0 && values.iter().all(|value| *value >= 0.0);
        let skew = seen_skew
            .max(if is_positive {
                2.0 * deviation / centre
            } else {
                1.0
            })
            .max(0.1);
        let variance_error = libm::sqrt((2.0 + 1.5 * skew * skew) / count);
        let deviation = deviation * libm::sqrt(1.0 + DOUBT * variance_error);
        Self {
            mean: centre + DOUBT * deviation / libm::sqrt(count),
            deviation,
            skew,
        }
    }

    fn of_the_mean_of(self, count: f64) -> Self {
        Self {
            deviation: self.deviation / libm::sqrt(count),
            skew: self.skew / libm::sqrt(count),
            ..self
        }
    }

    fn chance_above(self, limit: f64) -> f64 {
        let shape = (4.0 / (self.skew * self.skew)).min(10_000.0);
        let place = shape + (limit - self.mean) / self.deviation * libm::sqrt(shape);
        Gamma::new(shape, 1.0).map_or(1.0, |gamma| {
            if place > 100.0 * shape + 1000.0 {
                0.0
            } else {
                gamma.sf(place)
            }
        })
    }

    fn limit(self, risk: f64) -> f64 {
        let (mut low, mut high) = (self.mean, self.mean + 1000.0 * self.deviation);
        for _ in 0..50 {
            let middle = f64::midpoint(low, high);
            *(if self.chance_above(middle) > risk {
                &mut low
            } else {
                &mut high
            }) = middle;
        }
        high
    }
}

/// One limit: the figure's tail for each honest engine, and how many times a start is held to it.
struct Check {
    tails: Vec<Tail>,
    trials: f64,
}

impl Check {
    fn limit(&self, least: f64) -> f64 {
        rounded(
            self.tails
                .iter()
                .map(|tail| tail.limit(RISK / self.trials))
                .fold(least, f64::max),
        )
    }

    fn chance_above(&self, limit: f64) -> f64 {
        self.tails
            .iter()
            .map(|tail| tail.chance_above(limit) * self.trials)
            .fold(0.0, f64::max)
    }
}

/// `honest` is as for [`super::calibrate`]. A submission may be verified on as many as `starts` starts.
pub(super) fn calibrate_limits(
    calibration: &mut Calibration,
    honest: &[Vec<Vec<Vec<f64>>>],
    starts: u32,
) {
    let is_sampled = calibration.mean_gap_floor.is_some();
    let per_start = honest.iter().flatten().map(Vec::len).max().unwrap_or(1) as f64;
    let engines = honest.iter().filter(|starts| !starts.is_empty());
    let engines: Vec<Vec<_>> = engines
        .map(|starts| {
            starts
                .iter()
                .flat_map(|gaps| request_figures(gaps))
                .collect()
        })
        .collect();
    let check = |figure: fn(&[f64; 2]) -> f64, pooled: f64| {
        let tails = engines
            .iter()
            .map(|requests| Tail::of(&Vec::from_iter(requests.iter().map(figure))));
        Check {
            tails: tails.map(|tail| tail.of_the_mean_of(pooled)).collect(),
            trials: per_start / pooled,
        }
    };

    let (pooled, request) = (check(|it| it[0], per_start), check(|it| it[0], 1.0));
    let furthest = pooled
        .tails
        .iter()
        .map(|tail| tail.mean)
        .fold(0.0, f64::max);
    calibration.mean_gap_limit = pooled
        .limit(LEAST_MEAN_LIMIT.max(HEADROOM * furthest))
        .min(10.0);
    calibration.request_gap_limit = request
        .limit(LEAST_REQUEST_LIMIT.max(calibration.mean_gap_limit))
        .min(10.0);
    let mut checks = vec![
        (pooled, calibration.mean_gap_limit),
        (request, calibration.request_gap_limit),
    ];
    if is_sampled {
        let (low, squared) = (check(|it| -it[0], per_start), check(|it| it[1], per_start));
        let (depth, limit) = (
            low.limit(LEAST_MEAN_LIMIT).min(10.0),
            squared.limit(LEAST_MEAN_LIMIT).min(1000.0),
        );
        (calibration.mean_gap_floor, calibration.squared_gap_limit) = (Some(-depth), Some(limit));
        checks.extend([(low, depth), (squared, limit)]);
    }

    // One start far past a limit disqualifies, and so do two that are just past one.
    let chance = |factor: f64| {
        checks
            .iter()
            .map(|(check, limit)| check.chance_above(limit * factor))
            .sum::<f64>()
    };
    let (starts, marginal) = (f64::from(starts), chance(1.0) + crate::repetition::RISK);
    let rate =
        starts * chance(MARGINAL_FACTOR) + starts * (starts - 1.0) / 2.0 * marginal * marginal;
    calibration.false_disqualification_rate = Some(rounded(rate.clamp(1e-9, 1.0)));
}

#[cfg(test)]
mod tests {
    use rand::seq::SliceRandom;
    use rand::{Rng, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;
    use crate::replay::Fault;
    use crate::verification::tests::recorded;
    use crate::verification::verify;

    type Gaps = Vec<Vec<f64>>;

    fn calibrated(is_sampled: bool, starts: Vec<Gaps>) -> Calibration {
        let mut calibration = Calibration::lenient(is_sampled);
        calibrate_limits(&mut calibration, &[starts], 10);
        assert!(calibration.false_disqualification_rate.unwrap() < 0.001);
        calibration
    }

    /// Over 40 calibrations of four starts each, how many of 2,000 submissions of ten starts are put out.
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

    /// 16 requests of 48 tokens, from a model with these log-odds at every place, sampled at `temperature`.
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
        let (mut rng, tokens) = (ChaCha8Rng::seed_from_u64(1), recorded("bf16").concat());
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
