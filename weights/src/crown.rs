//! The sequential test that decides whether fresh pairs of starts show a real gain.

use scrutineer_config::Campaign;

use crate::checks::mean;
use crate::round::Decision;
use crate::score::{sum_of_squares, t_quantile};

pub(crate) struct CrownRule<'a> {
    campaign: &'a Campaign,
    /// The numbers of pairs after which the test is made.
    pub looks: Vec<usize>,
    /// The chance of a false crown that one look at one challenger may take.
    risk: f64,
}

impl<'a> CrownRule<'a> {
    pub fn new(campaign: &'a Campaign, challengers: usize) -> Self {
        let most = campaign.round.max_confirmation_starts as usize / 2;
        let looks: Vec<_> =
            (1..usize::BITS).map(|power| 1 << power).take_while(|pairs| *pairs < most).chain([most]).collect();
        let risk = (1.0 - campaign.round.confidence) / (challengers.max(1) * looks.len()) as f64;
        Self { campaign, looks, risk }
    }

    /// The campaign's minimum gain as ln(reference time / challenger time).
    pub fn least_gain(&self) -> f64 {
        -libm::log(1.0 - self.campaign.round.min_gain)
    }

    /// `gains` holds ln(reference time / challenger time) for each pair so far.
    pub fn decide(&self, gains: &[f64]) -> Decision {
        let excess = mean(gains.iter().copied()) - self.least_gain();
        if excess <= 0.0 {
            return Decision::NoGain;
        }
        let calibration = &self.campaign.calibration;
        let (pairs, scatter) = (gains.len() as f64, sum_of_squares(gains));
        let calibrated_freedom = f64::from(calibration.noise_starts - 1);
        let freedom = calibrated_freedom + pairs - 1.0;
        let calibrated = 2.0 * calibration.noise * calibration.noise;
        let pooled = (calibrated * calibrated_freedom + scatter) / freedom;
        // The larger of the two, so that a calibration from a quieter day cannot hand out the lead.
        let variance = pooled.max(scatter / (pairs - 1.0).max(1.0));
        let clears = |excess: f64, variance: f64, freedom| {
            excess > t_quantile(self.risk, freedom) * libm::sqrt(variance / pairs)
        };
        // A leader could swell the scatter by being slow on some starts. That cannot lower the worst pair.
        let worst = gains.iter().copied().fold(f64::INFINITY, f64::min) - self.least_gain();
        let is_last_look = self.looks.last() == Some(&gains.len());
        if clears(excess, variance, freedom) || (is_last_look && clears(worst, calibrated, calibrated_freedom)) {
            Decision::Confirmed
        } else {
            Decision::Undecided
        }
    }
}
