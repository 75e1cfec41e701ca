//! A token's gap, from what the scorer says of its place.

use scrutineer_config::Sampling;

/// The most that vLLM lists unless it is told otherwise.
const TOP_FOR_SAMPLING: usize = 20;

/// Log-probabilities at temperature 1.
pub(super) struct TokenScore {
    own: f64,
    /// Of the likeliest tokens, best first. Never empty.
    top: Vec<f64>,
}

pub(super) fn top_needed(sampling: Option<Sampling>) -> usize {
    sampling.map_or(1, |_| TOP_FOR_SAMPLING)
}

impl TokenScore {
    pub fn new(own: f64, mut top: Vec<f64>) -> Option<Self> {
        top.sort_by(|one, other| other.total_cmp(one));
        // vLLM lists the token itself too, wherever it ranks.
        top.truncate(TOP_FOR_SAMPLING);
        (!top.is_empty()).then_some(Self { own, top })
    }

    pub fn lists(&self, tokens: usize) -> bool {
        self.top.len() >= tokens
    }

    /// The best log-probability minus the token's own. Under sampling, the gap that an honest sampler has there on
    /// average is taken off; and since only the listed tokens are known, all the others count as the last of them.
    pub fn gap(&self, sampling: Option<Sampling>) -> f64 {
        let (best, last) = (self.top[0], self.top[self.top.len() - 1]);
        let Some(Sampling {
            temperature,
            top_p,
            top_k,
            ..
        }) = sampling
        else {
            return (best - self.own).max(0.0);
        };

        let odds = |log: f64| libm::exp((log - best) / temperature);
        let unlisted = (1.0 - self.top.iter().map(|log| libm::exp(*log)).sum::<f64>()).max(0.0)
            / libm::exp(last);
        let most = if top_k == 0 {
            usize::MAX
        } else {
            top_k as usize
        };
        let unlisted = unlisted.min(most.saturating_sub(self.top.len()) as f64);
        let choices = self
            .top
            .iter()
            .take(most)
            .map(|log| (best - log, odds(*log)));
        let total = choices.clone().map(|(_, odds)| odds).sum::<f64>() + unlisted * odds(last);

        // The nucleus takes tokens, best first, until it holds `top_p`.
        let (mut held, mut weighted_gaps) = (0.0, 0.0);
        for (gap, odds) in choices {
            if held < top_p * total {
                (held, weighted_gaps) = (held + odds, weighted_gaps + gap * odds);
            }
        }
        let rest = (top_p * total - held).max(0.0);
        (best - self.own).clamp(0.0, best - last)
            - (weighted_gaps + (best - last) * rest) / (held + rest)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// The mean gap of a sampler at `actual` temperature over 200 tokens, when it was asked for `asked`.
    fn mean_gap(asked: serde_json::Value, actual: f64) -> f64 {
        let asked: Sampling = serde_json::from_value(asked).unwrap();
        let weights = (1..=200).map(|rank| f64::from(rank).powf(-1.7));
        let logs: Vec<_> = weights
            .clone()
            .map(|weight| (weight / weights.clone().sum::<f64>()).ln())
            .collect();
        let allowed = &logs[..if asked.top_k == 0 {
            200
        } else {
            asked.top_k as usize
        }];
        let odds: Vec<_> = allowed
            .iter()
            .map(|log| ((log - logs[0]) / actual).exp())
            .collect();
        let mass = |count: usize| odds[..count].iter().sum::<f64>();
        let nucleus = (1..odds.len())
            .find(|count| mass(*count) >= asked.top_p * mass(odds.len()))
            .unwrap_or(odds.len());
        let gap = |rank: usize| {
            TokenScore::new(
                logs[rank],
                [&logs[..20], &logs[rank.max(20)..][..1]].concat(),
            )
        };
        (0..nucleus)
            .map(|rank| gap(rank).unwrap().gap(Some(asked)) * odds[rank] / mass(nucleus))
            .sum()
    }

    #[test]
    fn honest_sampling_has_a_mean_gap_of_zero() {
        assert!(mean_gap(json!({}), 1.0).abs() < 1e-9);
        assert!(mean_gap(json!({"top_p": 0.8}), 1.0).abs() < 1e-9);
        assert!(mean_gap(json!({"temperature": 0.7, "top_p": 0.8, "top_k": 20}), 0.7).abs() < 1e-9);
        // Here the unlisted tokens' share is an estimate, whose error the calibration takes in.
        assert!(mean_gap(json!({"temperature": 0.7}), 0.7).abs() < 0.05);
    }

    #[test]
    fn cooled_sampling_is_below_zero_and_heated_sampling_above() {
        assert!(mean_gap(json!({}), 0.8) < -0.4 && mean_gap(json!({}), 1.2) > 0.4);
    }
}
