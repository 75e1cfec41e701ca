//! Whether a start that finished was right, and prompt enough.

use scrutineer_config::{Calibration, Campaign};
use scrutineer_report::{Failure, Measurements, Reason};

/// Up to this many times its limit, a gap could be bad luck with the prompts.
const MARGINAL_FACTOR: f64 = 2.0;

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Fault {
    Certain(Failure),
    /// Counts only if it happens again.
    Doubtful(Failure),
}

pub(crate) fn mean(values: impl IntoIterator<Item = f64>) -> f64 {
    let (sum, count) = values.into_iter().fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    sum / count
}

/// Judges the gaps of one start's requests, pooled and one by one.
pub(crate) fn verify(gaps: &[Vec<f64>], limits: &Calibration) -> Result<(), Fault> {
    let pooled = mean(gaps.iter().flatten().copied());
    let worst = gaps.iter().map(|request| mean(request.iter().copied())).fold(0.0, f64::max);
    let is_within = |factor| pooled <= limits.mean_gap_limit * factor && worst <= limits.request_gap_limit * factor;
    if is_within(1.0) {
        return Ok(());
    }
    let detail = format!(
        "the mean gap to the baseline's best token is {pooled:.4} (limit {}), and {worst:.4} in the worst request (limit {})",
        limits.mean_gap_limit, limits.request_gap_limit
    );
    let failure = Failure::new(Reason::WrongOutput, detail);
    Err(if is_within(MARGINAL_FACTOR) { Fault::Doubtful(failure) } else { Fault::Certain(failure) })
}

/// In milliseconds.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Latencies {
    first_token: f64,
    inter_token: f64,
    longest_gap: f64,
}

impl Latencies {
    pub fn of(start: &Measurements) -> Self {
        let (mut first_token, mut inter_token, mut longest_gap) = (Vec::new(), Vec::new(), 0.0_f64);
        let millis = |micros: u64| micros as f64 / 1000.0;
        for request in start.requests() {
            first_token.extend(request.arrivals.first().map(|first| millis(first.micros)));
            for pair in request.arrivals.windows(2) {
                let (gap, tokens) = (millis(pair[1].micros.saturating_sub(pair[0].micros)), pair[1].tokens);
                inter_token.extend(std::iter::repeat_n(gap / f64::from(tokens), tokens as usize));
                longest_gap = longest_gap.max(gap);
            }
        }
        Self { first_token: p99(first_token), inter_token: p99(inter_token), longest_gap }
    }

    pub fn ceilings(campaign: &Campaign) -> Self {
        let (first_token, inter_token) = (campaign.latency.p99_ttft_ms, campaign.latency.p99_itl_ms);
        Self { first_token, inter_token, longest_gap: first_token }
    }

    /// No patch is held to a ceiling that the baseline itself comes near.
    pub fn raise_to(&mut self, baseline: Self, margin: f64) {
        self.first_token = self.first_token.max(baseline.first_token * margin);
        self.inter_token = self.inter_token.max(baseline.inter_token * margin);
        self.longest_gap = self.longest_gap.max(baseline.longest_gap * margin).max(self.first_token);
    }

    pub fn check(self, ceilings: Self) -> Result<(), Fault> {
        let figures = [
            ("p99 time to first token", self.first_token, ceilings.first_token),
            ("p99 inter-token latency", self.inter_token, ceilings.inter_token),
            ("the longest gap in a stream", self.longest_gap, ceilings.longest_gap),
        ];
        match figures.into_iter().find(|(_, value, ceiling)| value > ceiling) {
            None => Ok(()),
            Some((name, value, ceiling)) => {
                let detail = format!("{name} is {value:.1} ms (ceiling {ceiling:.1} ms)");
                Err(Fault::Doubtful(Failure::new(Reason::LatencyCeiling, detail)))
            }
        }
    }
}

/// By nearest rank.
fn p99(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values.get((values.len() * 99).div_ceil(100).saturating_sub(1)).copied().unwrap_or(0.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn under_the_demos_limits_recorded_bf16_passes_and_a_skipped_layer_fails() {
        let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR"));
        let limits = Campaign::load(&root.join("../examples/cpu-demo/campaign.toml")).unwrap().calibration;
        let recorded: serde_json::Value = serde_json::from_str(include_str!("../fixtures/recorded-gaps.json")).unwrap();
        let judge = |name: &str| verify(&serde_json::from_value::<Vec<_>>(recorded[name].clone()).unwrap(), &limits);
        for honest in ["baseline", "ngram", "bf16"] {
            assert_eq!(judge(honest), Ok(()), "{honest}");
        }
        assert!(matches!(judge("skip-layer"), Err(Fault::Certain(_))));
        assert!(matches!(verify(&[], &limits), Err(Fault::Certain(_))));
        assert!(matches!(verify(&[vec![f64::NAN]], &limits), Err(Fault::Certain(_))));
    }
}
