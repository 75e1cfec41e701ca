//! Whether a start's tokens are the model's own output, judged by their gaps.
//!
//! A token's gap is the baseline's best log-probability at its place, less the token's own. The
//! gaps of a start come as one list for each request.

use scrutineer_config::Calibration;
use scrutineer_report::{Failure, Reason};

use crate::fault::Fault;
use crate::statistics::mean;

/// Up to this many times its limit, a figure could be bad luck with the prompts.
pub(crate) const MARGINAL_FACTOR: f64 = 2.0;

/// What the gaps of one request come to.
pub(crate) struct RequestFigures {
    pub mean_gap: f64,
    pub mean_squared_gap: f64,
}

impl RequestFigures {
    pub fn of(gaps: &[f64]) -> Self {
        Self {
            mean_gap: mean(gaps.iter().copied()),
            mean_squared_gap: mean(gaps.iter().map(|gap| gap * gap)),
        }
    }
}

/// What the gaps of one start come to.
pub(crate) struct StartFigures {
    pub mean_gap: f64,
    /// Of the means by request and by token, `mean_gap` is the farther from 0, and this the nearer.
    /// It can still break the limit on the other side.
    nearer_mean_gap: f64,
    mean_squared_gap: f64,
    /// The largest mean gap of any one request.
    worst_request_gap: f64,
}

impl StartFigures {
    /// Where requests differ in length, many short ones could hide a few long ones that hold most
    /// of the tokens, or the reverse. So each mean is taken both ways, and both must pass.
    fn of(gaps: &[Vec<f64>]) -> Self {
        let mut figures = Self::by_request(gaps);
        let is_one_length = gaps.windows(2).all(|pair| pair[0].len() == pair[1].len());
        if is_one_length {
            return figures;
        }

        let by_token = RequestFigures::of(&gaps.concat());
        if by_token.mean_gap.abs() > figures.mean_gap.abs() {
            figures.mean_gap = by_token.mean_gap;
        } else {
            figures.nearer_mean_gap = by_token.mean_gap;
        }
        if by_token.mean_squared_gap > figures.mean_squared_gap {
            figures.mean_squared_gap = by_token.mean_squared_gap;
        }
        figures
    }

    /// Each request counts alike, as in a calibration.
    fn by_request(gaps: &[Vec<f64>]) -> Self {
        let requests: Vec<_> = gaps.iter().map(|gaps| RequestFigures::of(gaps)).collect();
        let mean_gaps = requests.iter().map(|request| request.mean_gap);
        let mean_gap = mean(mean_gaps.clone());
        Self {
            mean_gap,
            nearer_mean_gap: mean_gap,
            mean_squared_gap: mean(requests.iter().map(|request| request.mean_squared_gap)),
            worst_request_gap: mean_gaps.fold(0.0, f64::max),
        }
    }

    /// The figures that are held to `limits`. Only a greedy start has a token pardoned.
    pub fn judged(gaps: &[Vec<f64>], limits: &Calibration) -> Self {
        let is_sampled = limits.mean_gap_floor.is_some();
        if is_sampled {
            Self::of(gaps)
        } else {
            Self::of(&with_one_pardon(gaps))
        }
    }

    /// Whether they keep to every limit, once it is widened `factor` times.
    fn are_within(&self, limits: &Calibration, factor: f64) -> bool {
        let floor = limits.mean_gap_floor.unwrap_or(f64::NEG_INFINITY);
        let allowed_means = floor * factor..=limits.mean_gap_limit * factor;
        allowed_means.contains(&self.mean_gap)
            && allowed_means.contains(&self.nearer_mean_gap)
            && self.worst_request_gap <= limits.request_gap_limit * factor
            && limits
                .squared_gap_limit
                .is_none_or(|limit| self.mean_squared_gap <= limit * factor)
    }

    /// Each figure beside its limit, in words for the miner.
    fn describe(&self, limits: &Calibration) -> String {
        let Self {
            mean_gap,
            mean_squared_gap,
            worst_request_gap,
            ..
        } = self;
        let mean_limit = limits.mean_gap_limit;
        let request_limit = limits.request_gap_limit;

        let whole_start = match limits.mean_gap_floor.zip(limits.squared_gap_limit) {
            None => format!(
                "the mean gap to the baseline's best token is {mean_gap:.4} (limit {mean_limit})"
            ),
            Some((floor, squared_limit)) => format!(
                "the mean squared gap is {mean_squared_gap:.4} (limit {squared_limit}); \
                 the mean gap, less what honest sampling gives, is {mean_gap:.4} \
                 (limits {floor} and {mean_limit}; lower is too greedy)"
            ),
        };
        format!(
            "{whole_start}, and {worst_request_gap:.4} in the worst request (limit {request_limit})"
        )
    }
}

/// The gaps with the largest finite one set to 0, because an honest GPU engine was seen to emit
/// one wild token among 4,097.
fn with_one_pardon(gaps: &[Vec<f64>]) -> Vec<Vec<f64>> {
    let mut gaps = gaps.to_vec();
    let largest = gaps
        .iter_mut()
        .flatten()
        .filter(|gap| gap.is_finite())
        .max_by(|one, other| one.total_cmp(other));
    if let Some(gap) = largest {
        *gap = 0.0;
    }
    gaps
}

/// The mean gap, the mean squared gap and the worst request's mean gap of one start, as they are
/// held to the limits.
pub fn gap_figures(gaps: &[Vec<f64>], limits: &Calibration) -> [f64; 3] {
    let figures = StartFigures::judged(gaps, limits);
    [
        figures.mean_gap,
        figures.mean_squared_gap,
        figures.worst_request_gap,
    ]
}

/// Judges one start's requests, together and one by one.
pub(crate) fn verify(gaps: &[Vec<f64>], limits: &Calibration) -> Result<(), Fault> {
    let figures = StartFigures::judged(gaps, limits);
    if figures.are_within(limits, 1.0) {
        return Ok(());
    }

    // The miner is shown the figures of all the tokens, with none pardoned.
    let detail = StartFigures::of(gaps).describe(limits);
    let failure = Failure::new(Reason::WrongOutput, detail);
    if figures.are_within(limits, MARGINAL_FACTOR) {
        Err(Fault::Marginal(failure))
    } else {
        Err(Fault::Certain(failure))
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use scrutineer_config::Campaign;

    use super::*;

    pub fn recorded(name: &str) -> Vec<Vec<f64>> {
        let recorded: serde_json::Value =
            serde_json::from_str(include_str!("../fixtures/recorded-gaps.json")).unwrap();
        serde_json::from_value(recorded[name].clone()).unwrap()
    }

    fn demo_limits() -> Calibration {
        Campaign::parse(
            include_str!("../../examples/cpu-demo/campaign.toml"),
            "demo".as_ref(),
        )
        .unwrap()
        .calibration
    }

    #[test]
    fn under_the_demos_limits_recorded_bf16_passes_and_a_skipped_layer_fails() {
        for honest in ["baseline", "ngram", "bf16"] {
            assert_eq!(
                verify(&recorded(honest), &demo_limits()),
                Ok(()),
                "{honest}"
            );
        }
        for wrong in [
            recorded("skip-layer"),
            vec![],
            vec![vec![f64::NAN]],
            vec![vec![f64::INFINITY]],
        ] {
            assert!(matches!(
                verify(&wrong, &demo_limits()),
                Err(Fault::Certain(_))
            ));
        }
    }

    #[test]
    fn one_wild_token_passes_and_one_wrong_request_in_a_thousand_does_not() {
        let mut gaps = vec![vec![0.0; 32]; 1000];
        gaps[7][3] = 15.0;
        assert_eq!(verify(&gaps, &demo_limits()), Ok(()));
        gaps[7] = vec![0.2; 32];
        assert!(matches!(
            verify(&gaps, &demo_limits()),
            Err(Fault::Certain(_))
        ));
    }

    #[test]
    fn neither_short_requests_nor_long_ones_hide_the_errors_of_the_others() {
        let mut one_long = vec![vec![0.0; 4]; 20];
        one_long.push(vec![0.04; 1000]);
        let mut many_short = vec![vec![0.04; 4]; 20];
        many_short.push(vec![0.0; 1000]);

        for gaps in [one_long, many_short] {
            let verdict = verify(&gaps, &demo_limits());
            assert!(matches!(verdict, Err(Fault::Certain(_))));
        }
    }

    #[test]
    fn sampled_output_fails_when_it_is_too_greedy_too_wild_or_a_mix_of_both() {
        let mut limits = Calibration::lenient(true);
        limits.mean_gap_floor = Some(-0.1);
        limits.mean_gap_limit = 0.1;
        limits.squared_gap_limit = Some(2.0);
        let passes = |gaps: [f64; 4]| verify(&[gaps.to_vec()], &limits).is_ok();
        assert!(passes([-0.5, -0.5, -0.5, 1.5]));
        assert!(
            !passes([-0.5; 4])
                && !passes([-0.5, -0.5, 1.5, 1.5])
                && !passes([-1.0, -1.0, -1.0, 3.0])
        );
    }
}
