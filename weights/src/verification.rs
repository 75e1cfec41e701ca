//! Whether the gaps of a start's tokens are those of the model's own output.

use scrutineer_config::Calibration;
use scrutineer_report::{Failure, Reason};

use crate::replay::Fault;
use crate::statistics::mean;

/// Up to this many times its limit, a figure could be bad luck with the prompts.
pub(crate) const MARGINAL_FACTOR: f64 = 2.0;

/// Each request's mean gap and mean squared gap.
pub(crate) fn request_figures(gaps: &[Vec<f64>]) -> Vec<[f64; 2]> {
    gaps.iter()
        .map(|request| {
            [
                mean(request.iter().copied()),
                mean(request.iter().map(|gap| gap * gap)),
            ]
        })
        .collect()
}

/// An honest GPU engine was seen to emit one wild token among 4,097, so the wildest of a greedy start counts as right.
fn with_one_pardon(gaps: &[Vec<f64>]) -> Vec<Vec<f64>> {
    let mut gaps = gaps.to_vec();
    let wildest = gaps
        .iter_mut()
        .flatten()
        .filter(|gap| gap.is_finite())
        .max_by(|one, other| one.total_cmp(other));
    wildest.into_iter().for_each(|gap| *gap = 0.0);
    gaps
}

/// The mean gap, the mean squared gap, and the mean gap of the worst request.
fn start_figures(requests: &[[f64; 2]]) -> [f64; 3] {
    let [pooled, squared] =
        [0, 1].map(|figure| mean(requests.iter().map(|request| request[figure])));
    [
        pooled,
        squared,
        requests
            .iter()
            .map(|request| request[0])
            .fold(0.0, f64::max),
    ]
}

/// The mean gap, the mean squared gap and the worst request's mean gap of one start, as they meet the limits.
pub fn gap_figures(gaps: &[Vec<f64>], limits: &Calibration) -> [f64; 3] {
    let requests = if limits.mean_gap_floor.is_some() {
        request_figures(gaps)
    } else {
        request_figures(&with_one_pardon(gaps))
    };
    start_figures(&requests)
}

/// Judges one start's requests, pooled and one by one. All have the same length.
pub(crate) fn verify(gaps: &[Vec<f64>], limits: &Calibration) -> Result<(), Fault> {
    let [pooled, squared, worst] = gap_figures(gaps, limits);
    let is_within = |factor: f64| {
        pooled <= limits.mean_gap_limit * factor
            && worst <= limits.request_gap_limit * factor
            && limits
                .mean_gap_floor
                .is_none_or(|floor| pooled >= floor * factor)
            && limits
                .squared_gap_limit
                .is_none_or(|limit| squared <= limit * factor)
    };
    if is_within(1.0) {
        return Ok(());
    }
    // The miner is shown the figures of all the tokens.
    let [pooled, squared, worst] = start_figures(&request_figures(gaps));
    let (mean_limit, request_limit) = (limits.mean_gap_limit, limits.request_gap_limit);
    let pooled = match limits.mean_gap_floor.zip(limits.squared_gap_limit) {
        None => {
            format!("the mean gap to the baseline's best token is {pooled:.4} (limit {mean_limit})")
        }
        Some((floor, limit)) => format!(
            "the mean squared gap is {squared:.4} (limit {limit}); the mean gap, less what honest sampling gives, \
             is {pooled:.4} (limits {floor} and {mean_limit}; lower is too greedy)"
        ),
    };
    let detail = format!("{pooled}, and {worst:.4} in the worst request (limit {request_limit})");
    let failure = Failure::new(Reason::WrongOutput, detail);
    Err(if is_within(MARGINAL_FACTOR) {
        Fault::Doubtful(failure)
    } else {
        Fault::Certain(failure)
    })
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
    fn sampled_output_fails_when_it_is_too_greedy_too_wild_or_a_mix_of_both() {
        let mut limits = Calibration::lenient(true);
        (
            limits.mean_gap_floor,
            limits.mean_gap_limit,
            limits.squared_gap_limit,
        ) = (Some(-0.1), 0.1, Some(2.0));
        let passes = |gaps: [f64; 4]| verify(&[gaps.to_vec()], &limits).is_ok();
        assert!(passes([-0.5, -0.5, -0.5, 1.5]));
        assert!(
            !passes([-0.5; 4])
                && !passes([-0.5, -0.5, 1.5, 1.5])
                && !passes([-1.0, -1.0, -1.0, 3.0])
        );
    }
}
