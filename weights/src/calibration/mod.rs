//! Turns starts of the baseline, and of a variant that must be tolerated, into a campaign's calibration.

mod blind_spots;
mod limits;
mod noise;

use scrutineer_config::{Calibration, Campaign};
use scrutineer_report::Measurements;

use crate::statistics::{sum_of_squares, t_quantile};
use crate::timing::Timing;
pub use blind_spots::{BlindSpot, WIDEST_USEFUL_GAP_LIMIT, output_blind_spot, timing_blind_spot};
pub(crate) use noise::calibrate_noise;

const LEAST_LATENCY_MARGIN: f64 = 1.25;
/// The chance that one honest start passes the baseline's latency times the margin.
const LATENCY_RISK: f64 = 0.002;

/// `baselines` are at least three starts on the same prompts, in order. Each of `honest` is one honest engine's gaps,
/// by start, request and token.
pub fn calibrate(
    campaign: &Campaign,
    baselines: &[Measurements],
    honest: &[Vec<Vec<Vec<f64>>>],
) -> Calibration {
    let mut calibration = output_limits(campaign, honest);
    let timings: Vec<_> = baselines
        .iter()
        .map(|start| Timing::of(start, &campaign.workload))
        .collect();
    calibrate_noise(
        &mut calibration,
        &campaign.round,
        &Vec::from_iter(timings.iter().map(Timing::total)),
    );

    let margins = [0, 1].map(|figure| {
        let logs = timings
            .iter()
            .map(|timing| libm::log(timing.latencies.percentiles()[figure].max(0.001)));
        let (logs, freedom) = (Vec::from_iter(logs), timings.len() as f64 - 1.0);
        libm::exp(
            t_quantile(LATENCY_RISK, freedom) * libm::sqrt(2.0 * sum_of_squares(&logs) / freedom),
        )
    });
    calibration.latency_margin = rounded(
        margins
            .into_iter()
            .fold(LEAST_LATENCY_MARGIN, f64::max)
            .min(100.0),
    );
    calibration
}

/// The limits on output alone, which are known before the baseline is timed. The others stay at their widest.
pub fn output_limits(campaign: &Campaign, honest: &[Vec<Vec<Vec<f64>>>]) -> Calibration {
    let mut calibration = Calibration::lenient(campaign.workload.sampling.is_some());
    // A screen, a second one, and a whole confirmation.
    let starts = 2 + campaign.round.max_confirmation_starts / 2;
    limits::calibrate_limits(&mut calibration, honest, starts);
    calibration
}

/// To three significant digits, away from zero, as a person would write it.
fn rounded(value: f64) -> f64 {
    let scale = libm::pow(10.0, 2.0 - libm::floor(libm::log10(value.abs().max(1e-12))));
    (libm::ceil(value.abs() * scale - 1e-9) / scale).copysign(value)
}
