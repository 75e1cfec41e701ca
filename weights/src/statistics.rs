//! The few statistics that the rules share.

use std::cell::RefCell;
use std::collections::BTreeMap;

use statrs::distribution::{ContinuousCDF, StudentsT};

const MOST_KNOWN_QUANTILES: usize = 10_000;

pub(crate) fn mean(values: impl IntoIterator<Item = f64>) -> f64 {
    let (sum, count) = values
        .into_iter()
        .fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    sum / count
}

pub(crate) fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut sorted = Vec::from_iter(values);
    sorted.sort_by(f64::total_cmp);
    mean(
        sorted
            .iter()
            .copied()
            .take(sorted.len() / 2 + 1)
            .skip(sorted.len().saturating_sub(1) / 2),
    )
}

/// A standard deviation that a few wild values do not move, from the median distance to the median.
pub(crate) fn robust_deviation(values: &[f64]) -> f64 {
    let centre = median(values.iter().copied());
    1.4826 * median(values.iter().map(|value| (value - centre).abs()))
}

pub(crate) fn sum_of_squares(values: &[f64]) -> f64 {
    let centre = mean(values.iter().copied());
    values
        .iter()
        .map(|value| (value - centre) * (value - centre))
        .sum()
}

/// The value that Student's t passes with probability `tail`, rounded to hide the platform's last bits.
pub(crate) fn t_quantile(tail: f64, freedom: f64) -> f64 {
    thread_local!(static KNOWN: RefCell<BTreeMap<[u64; 2], f64>> = RefCell::default());
    let work_out = || {
        let quantile =
            StudentsT::new(0.0, 1.0, freedom).map_or(f64::MAX, |t| t.inverse_cdf(1.0 - tail));
        libm::round(quantile * 1e4) / 1e4
    };
    // A simulation asks for the same few, millions of times.
    KNOWN.with_borrow_mut(|known| {
        if known.len() > MOST_KNOWN_QUANTILES {
            known.clear();
        }
        *known
            .entry([tail, freedom].map(f64::to_bits))
            .or_insert_with(work_out)
    })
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
