//! The few statistics that the rules share.

use std::cell::RefCell;
use std::collections::BTreeMap;

use statrs::distribution::{ContinuousCDF, StudentsT};

/// A normal distribution's standard deviation is this many times its median absolute deviation.
const DEVIATION_PER_MEDIAN_DISTANCE: f64 = 1.4826;
const MOST_CACHED_QUANTILES: usize = 10_000;

thread_local! {
    /// By the bits of the tail and of the degrees of freedom. A simulation asks for the same few
    /// quantiles millions of times.
    static QUANTILES: RefCell<BTreeMap<[u64; 2], f64>> = RefCell::default();
}

/// NaN if there are no values.
pub(crate) fn mean(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut sum = 0.0;
    let mut count = 0.0;
    for value in values {
        sum += value;
        count += 1.0;
    }
    sum / count
}

/// NaN if there are no values.
pub(crate) fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut sorted = Vec::from_iter(values);
    sorted.sort_by(f64::total_cmp);

    // With an odd count, these two are the same.
    let lower_middle = sorted.len().saturating_sub(1) / 2;
    let upper_middle = sorted.len() / 2;
    mean(sorted.into_iter().take(upper_middle + 1).skip(lower_middle))
}

/// A standard deviation that a few wild values do not move, from the median distance to the median.
pub(crate) fn robust_deviation(values: &[f64]) -> f64 {
    let centre = median(values.iter().copied());
    let distances = values.iter().map(|value| (value - centre).abs());
    DEVIATION_PER_MEDIAN_DISTANCE * median(distances)
}

/// The sum of the squared distances from the mean.
pub(crate) fn sum_of_squares(values: &[f64]) -> f64 {
    let centre = mean(values.iter().copied());
    values
        .iter()
        .map(|value| (value - centre) * (value - centre))
        .sum()
}

/// The value that Student's t, with `freedom` degrees of freedom, passes with probability `tail`.
pub(crate) fn t_quantile(tail: f64, freedom: f64) -> f64 {
    QUANTILES.with_borrow_mut(|cache| {
        if cache.len() > MOST_CACHED_QUANTILES {
            cache.clear();
        }
        *cache
            .entry([tail, freedom].map(f64::to_bits))
            .or_insert_with(|| compute_t_quantile(tail, freedom))
    })
}

fn compute_t_quantile(tail: f64, freedom: f64) -> f64 {
    let quantile = StudentsT::new(0.0, 1.0, freedom)
        .map_or(f64::MAX, |students_t| students_t.inverse_cdf(1.0 - tail));
    // The last bits may differ between platforms, and validators must agree.
    libm::round(quantile * 1e4) / 1e4
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_match_the_printed_tables() {
        assert_eq!(t_quantile(0.025, 10.0), 2.2281);
        assert_eq!(t_quantile(0.0005, 2.0), 31.5991);
        assert_eq!(t_quantile(0.05, 1.0), 6.3138);
        assert_eq!(t_quantile(0.000_01, 1.0).round(), 31_831.0);
    }

    #[test]
    fn a_median_is_the_middle_value_or_between_the_two() {
        assert_eq!(
            [
                median([9.0, 1.0, 2.0]),
                median([9.0, 1.0, 2.0, 4.0]),
                median([5.0])
            ],
            [2.0, 3.0, 5.0]
        );
    }
}
