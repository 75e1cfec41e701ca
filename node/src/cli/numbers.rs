//! Parsers for fractional arguments, which clap does not bound by itself.

use std::ops::RangeInclusive;

pub(super) fn within(range: RangeInclusive<f64>) -> impl Fn(&str) -> Result<f64, String> + Clone {
    move |text| {
        let number = text
            .trim()
            .parse()
            .ok()
            .filter(|number| range.contains(number));
        number.ok_or_else(|| {
            format!(
                "it must be a number from {} to {}",
                range.start(),
                range.end()
            )
        })
    }
}
