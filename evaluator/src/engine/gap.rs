//! A token's gap: how much less likely the scorer finds it than the best token at its place.

use scrutineer_config::Sampling;

/// The most that vLLM lists unless it is told otherwise.
const TOP_FOR_SAMPLING: usize = 20;

/// Log-probabilities at temperature 1.
pub(super) struct TokenScore {
    /// Of the token that the engine under test gave.
    own: f64,
    /// Of the likeliest tokens, best first. Never empty.
    top: Vec<f64>,
}

/// How many of the likeliest tokens the scorer must list at each place.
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

    pub fn lists_at_least(&self, tokens: usize) -> bool {
        self.top.len() >= tokens
    }

    /// The best log-probability minus the token's own. Under sampling, the gap that an honest
    /// sampler has there on average is taken off; and since only the listed tokens are known, all
    /// the others count as the last of them.
    pub fn gap(&self, sampling: Option<Sampling>) -> f64 {
        let own_gap = self.best() - self.own;
        match sampling {
            None => own_gap.max(0.0),
            Some(sampling) => own_gap.clamp(0.0, self.widest_gap()) - self.expected_gap(sampling),
        }
    }

    /// The mean gap of an honest sampler at this place.
    fn expected_gap(&self, sampling: Sampling) -> f64 {
        let Sampling {
            temperature,
            top_p,
            top_k,
            ..
        } = sampling;
        let most_tokens = if top_k == 0 {
            usize::MAX
        } else {
            top_k as usize
        };
        let listed = &self.top[..self.top.len().min(most_tokens)];

        let listed_odds: f64 = listed
            .iter()
            .map(|logprob| self.odds(*logprob, temperature))
            .sum();
        let unlisted_odds = self.unlisted_tokens(most_tokens) * self.odds(self.last(), temperature);
        let nucleus_odds = top_p * (listed_odds + unlisted_odds);

        // The nucleus takes tokens, best first, until it holds `top_p` of all the odds.
        let mut held = 0.0_f64;
        let mut weighted_gaps = 0.0;
        for &logprob in listed {
            if held < nucleus_odds {
                let odds = self.odds(logprob, temperature);
                held += odds;
                weighted_gaps += (self.best() - logprob) * odds;
            }
        }

        // Unlisted tokens fill what is left of it.
        let rest = (nucleus_odds - held).max(0.0);
        (weighted_gaps + self.widest_gap() * rest) / (held + rest)
    }

    /// How many tokens as likely as the last listed one would hold the chance that the list leaves
    /// over, as far as a sampler that keeps `most_tokens` can reach them.
    fn unlisted_tokens(&self, most_tokens: usize) -> f64 {
        let listed_chance: f64 = self.top.iter().map(|logprob| libm::exp(*logprob)).sum();
        let count = (1.0 - listed_chance).max(0.0) / libm::exp(self.last());
        count.min(most_tokens.saturating_sub(self.top.len()) as f64)
    }

    /// A token's chance at `temperature`, as a share of the best token's.
    fn odds(&self, logprob: f64, temperature: f64) -> f64 {
        libm::exp((logprob - self.best()) / temperature)
    }

    fn best(&self) -> f64 {
        self.top[0]
    }

    fn last(&self) -> f64 {
        self.top[self.top.len() - 1]
    }

    /// The gap of the last listed token.
    fn widest_gap(&self) -> f64 {
        self.best() - self.last()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// The mean gap of a sampler at `actual` temperature over 200 tokens, when it was asked for
    /// `asked`.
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
