//! Parsers for fractional arguments, which clap does not bound by itself.

use std::ops::RangeInclusive;

pub(super) fn within(range: RangeInclusive<f64>) -> impl Fn(&str) -> Result<f64, String> + Clone {
    move |text| match text.trim().parse::<f64>() {
        Ok(number) if range.contains(&number) => Ok(number),
        _ => Err(format!(
            "it must be a number from {} to {}",
            range.start(),
            range.end()
        )),
    }
}
