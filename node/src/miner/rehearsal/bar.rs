//! The score that a patch needs to take the lead: the leader's, and on top of it a gain that the campaign can see.

use std::fmt::{self, Display, Formatter};

use futures::future::join_all;
use scrutineer_config::{Campaign, SubmissionId};
use scrutineer_weights::sensitivity;
use serde::Serialize;

use super::api::{Api, Leader};

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(tag = "status", rename_all = "snake_case")]
enum Lead {
    /// No validator answered.
    Unknown,
    Vacant,
    Held {
        submission_id: SubmissionId,
        score: f64,
    },
}

impl Lead {
    /// A server that lags, or only follows, knows of too little, so the best score that any names counts.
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
pub(super) struct Bar {
    lead: Lead,
    min_gain: f64,
    /// Below this, a round does not even try a patch against the leader.
    pub least_score: f64,
    smallest_detectable_gain: Option<f64>,
    /// It takes the lead 95 times in 100.
    pub safe_score: Option<f64>,
}

impl Bar {
    pub async fn find(campaign: &Campaign, servers: &[Api]) -> Self {
        let answers = join_all(servers.iter().map(|api| api.leader(campaign.id))).await;
        let lead = Lead::among(&Vec::from_iter(answers.into_iter().flatten()));
        Self::new(
            lead,
            campaign.round.min_gain,
            campaign.calibration.noise,
            sensitivity(campaign).smallest_gain,
        )
    }

    fn new(lead: Lead, min_gain: f64, noise: f64, smallest_detectable_gain: Option<f64>) -> Self {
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

impl Display for Bar {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.lead {
            Lead::Unknown => writeln!(
                f,
                "No validator answered, so this leaves out any leader's score; see --api."
            )?,
            Lead::Vacant => writeln!(f, "Nobody leads.")?,
            Lead::Held {
                submission_id,
                score,
            } => writeln!(f, "Submission {submission_id} leads, with {score:.3}.")?,
        }
        writeln!(
            f,
            "The lead needs a score above {:.3}, for a gain past both the minimum of {:.1}% and the noise.",
            self.least_score,
            self.min_gain * 100.0
        )?;
        match self.safe_score.zip(self.smallest_detectable_gain) {
            Some((score, gain)) => writeln!(
                f,
                "It takes {score:.3} to win 95 times in 100: this campaign can detect a gain of {:.1}%.",
                gain * 100.0
            ),
            None => writeln!(f, "This campaign is too noisy to detect any gain reliably."),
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
        assert!(
            bar.to_string()
                .starts_with("Submission 7-1 leads, with 0.500."),
            "{bar}"
        );

        let noisy = Bar::new(Lead::among(&[leader(-0.3)]), 0.01, 0.05, None);
        assert_eq!(format!("{:.3}", noisy.least_score), "0.049");
    }

    #[test]
    fn silence_is_not_taken_for_a_vacant_lead() {
        assert_eq!(Lead::among(&[None]), Lead::Vacant);
        assert!(
            Bar::new(Lead::among(&[]), 0.01, 0.01, None)
                .to_string()
                .starts_with("No validator answered")
        );
    }
}
