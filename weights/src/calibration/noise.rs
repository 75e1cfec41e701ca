//! The noise between starts, with a steady drift and the disturbed starts taken out: the crown rule handles both itself.

use scrutineer_config::{Calibration, RoundRules};

use super::rounded;
use crate::crown::{APART, LEAST_DISTURBANCE};
use crate::statistics::{mean, median, robust_deviation, t_quantile};

/// Among fewer starts, neither a drift nor a disturbance can be told from noise.
const FEWEST_STARTS_TO_CLEAN: usize = 8;
/// The chance, on either side, that plain noise voids a round.
const VOID_RISK: f64 = 0.0005;

/// `times` are those of successive starts of the baseline.
pub(crate) fn calibrate_noise(calibration: &mut Calibration, rules: &RoundRules, times: &[f64]) {
    let points: Vec<_> = times
        .iter()
        .enumerate()
        .map(|(place, time)| (place as f64, libm::log(*time)))
        .collect();
    let is_cleaned = points.len() >= FEWEST_STARTS_TO_CLEAN;
    let points = if is_cleaned {
        undisturbed(points)
    } else {
        points
    };

    let (middle, level) = (
        mean(points.iter().map(|point| point.0)),
        mean(points.iter().map(|point| point.1)),
    );
    let centred = || {
        points
            .iter()
            .map(|(place, time)| (place - middle, time - level))
    };
    let fitted = mean(centred().map(|(place, time)| place * time))
        / mean(centred().map(|(place, _)| place * place));
    let slope = if is_cleaned { fitted } else { 0.0 };
    let freedom = points
        .len()
        .saturating_sub(1 + usize::from(is_cleaned))
        .max(2) as f64;
    let noise = libm::sqrt(
        centred()
            .map(|(place, time)| libm::pow(time - slope * place, 2.0))
            .sum::<f64>()
            / freedom,
    );

    let span = f64::from(rules.max_challengers + 2);
    let drift_limit = t_quantile(VOID_RISK, freedom) * libm::sqrt(2.0) * noise + slope.abs() * span;
    calibration.noise = rounded(noise.clamp(0.000_1, 1.0));
    calibration.noise_starts = freedom as u32 + 1;
    // A smaller drift cannot be a disturbed start, and matters little beside a confirmation.
    calibration.drift_limit = rounded(drift_limit.clamp(LEAST_DISTURBANCE, 10.0));
}

/// Those near Theil and Sen's line, which a few slow starts do not move.
fn undisturbed(points: Vec<(f64, f64)>) -> Vec<(f64, f64)> {
    let later = |index: usize| points[index + 1..].iter().map(move |point| (index, point));
    let slopes = (0..points.len())
        .flat_map(later)
        .map(|(index, to)| (to.1 - points[index].1) / (to.0 - points[index].0));
    let slope = median(slopes);
    let levels: Vec<_> = points
        .iter()
        .map(|(place, time)| time - slope * place)
        .collect();
    let highest =
        median(levels.iter().copied()) + LEAST_DISTURBANCE.max(APART * robust_deviation(&levels));
    points
        .into_iter()
        .zip(levels)
        .filter(|(_, level)| *level <= highest)
        .map(|(point, _)| point)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_a_drift_nor_a_disturbed_start_is_taken_for_noise() {
        let noise = |drift: f64, slow: f64| {
            let log =
                |place: u8| [0.005, -0.005][usize::from(place % 2)] + drift * f64::from(place);
            let times =
                (0..12).map(|place| (log(place) + if place == 4 { slow } else { 0.0 }).exp());
            let mut calibration = Calibration::lenient(false);
            calibrate_noise(
                &mut calibration,
                &RoundRules::default(),
                &Vec::from_iter(times),
            );
            (
                format!("{:.3}", calibration.noise),
                calibration.noise_starts,
            )
        };
        assert_eq!(
            [noise(0.0, 0.0), noise(0.004, 0.0)],
            [("0.005".into(), 11), ("0.005".into(), 11)]
        );
        assert_eq!(noise(0.004, 0.2), ("0.005".into(), 10));
    }
}
