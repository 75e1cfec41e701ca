//! The score that a patch needs to take the lead: the leader's, and on top of it a gain that the
//! campaign can see.

use futures::future::join_all;
use scrutineer_config::{Campaign, SubmissionId};
use scrutineer_weights::sensitivity;
use serde::Serialize;

use crate::miner::api::{Api, Leader};

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(tag = "status", rename_all = "snake_case")]
pub(crate) enum Lead {
    /// No validator answered.
    Unknown,
    Vacant,
    Held {
        submission_id: SubmissionId,
        score: f64,
    },
}

impl Lead {
    /// A server that lags, or only follows, knows of too little, so the best score that any names
    /// counts.
    fn among(answers: &[Option<Leader>]) -> Self {
        let best = answers
            .iter()
            .flatten()
            .max_by(|one, other| one.score().total_cmp(&other.score()));
        match best {
            Some(leader) => Self::Held {
                submission_id: leader.submission_id,
                score: leader.score(),
            },
            None if answers.is_empty() => Self::Unknown,
            None => Self::Vacant,
        }
    }

    /// The score of a patch that saves `gain` of the time to beat.
    fn beaten_by(self, gain: f64) -> f64 {
        let to_beat = match self {
            // A leader that is no faster than the baseline is not the one to beat.
            Self::Held { score, .. } => score.clamp(0.0, 1.0),
            Self::Unknown | Self::Vacant => 0.0,
        };
        1.0 - (1.0 - to_beat) * (1.0 - gain)
    }
}

#[derive(Debug, Clone, Copy, Serialize)]
pub(crate) struct Bar {
    pub lead: Lead,
    pub min_gain: f64,
    /// Below this, a round does not even try a patch against the leader.
    pub least_score: f64,
    /// `None` if the campaign is too noisy to detect any gain reliably.
    pub smallest_detectable_gain: Option<f64>,
    /// It takes the lead 95 times in 100.
    pub safe_score: Option<f64>,
}

impl Bar {
    pub(super) async fn find(campaign: &Campaign, servers: &[Api]) -> Self {
        let replies = join_all(servers.iter().map(|api| api.leader(campaign.id))).await;
        let answers: Vec<Option<Leader>> = replies.into_iter().filter_map(Result::ok).collect();
        Self::new(
            Lead::among(&answers),
            campaign.round.min_gain,
            campaign.calibration.noise,
            sensitivity(campaign).smallest_gain,
        )
    }

    pub fn new(
        lead: Lead,
        min_gain: f64,
        noise: f64,
        smallest_detectable_gain: Option<f64>,
    ) -> Self {
        // A claim to the lead must pass both the minimum gain and the noise of one start.
        let least_gain = min_gain.max(1.0 - (-noise).exp());
        Self {
            lead,
            min_gain,
            least_score: lead.beaten_by(least_gain),
            smallest_detectable_gain,
            safe_score: smallest_detectable_gain.map(|gain| lead.beaten_by(gain.max(least_gain))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn leader(score: f64) -> Option<Leader> {
        Some(Leader {
            submission_id: "7-1".parse().unwrap(),
            last_score: Some(score),
        })
    }

    #[test]
    fn the_bar_is_the_best_leaders_score_and_a_gain_that_can_be_seen() {
        let bar = Bar::new(
            Lead::among(&[None, leader(0.5), leader(0.2)]),
            0.1,
            0.01,
            Some(0.2),
        );
        assert_eq!(
            format!("{:.3} {:.3}", bar.least_score, bar.safe_score.unwrap()),
            "0.550 0.600"
        );
        let best = Lead::Held {
            submission_id: "7-1".parse().unwrap(),
            score: 0.5,
        };
        assert_eq!(bar.lead, best);

        let noisy = Bar::new(Lead::among(&[leader(-0.3)]), 0.01, 0.05, None);
        assert_eq!(format!("{:.3}", noisy.least_score), "0.049");
    }

    #[test]
    fn silence_is_not_taken_for_a_vacant_lead() {
        assert_eq!(Lead::among(&[None]), Lead::Vacant);
        assert_eq!(Lead::among(&[]), Lead::Unknown);
    }
}
