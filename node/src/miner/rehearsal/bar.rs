//! The score that a patch needs to take the lead: the record, and on top of it a gain that the
//! campaign can see.

use futures::future::{join, join_all};
use scrutineer_config::{Campaign, CampaignId, SubmissionId};
use scrutineer_weights::{Opposition, sensitivity};
use serde::Serialize;

use crate::miner::api::{Api, Leader};
use crate::miner::queue::QueueAhead;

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

    /// The baseline's time over the leader's. `None` if there is no leader, or its score is no time.
    pub(in crate::miner) fn speedup(self) -> Option<f64> {
        match self {
            Self::Held { score, .. } if score < 1.0 => Some(1.0 / (1.0 - score)),
            Self::Held { .. } | Self::Unknown | Self::Vacant => None,
        }
    }

    fn score(self) -> f64 {
        match self {
            Self::Held { score, .. } => score,
            Self::Unknown | Self::Vacant => 0.0,
        }
    }
}

/// What the validators say that a patch must beat.
#[derive(Debug, Clone, Copy, Serialize)]
pub(crate) struct Rivals {
    pub lead: Lead,
    /// The best score that a winner has proved. `None` if no validator gives it.
    pub record_score: Option<f64>,
}

impl Rivals {
    pub(in crate::miner) async fn find(campaign: CampaignId, servers: &[Api]) -> Self {
        let leaders = join_all(servers.iter().map(|api| api.leader(campaign)));
        let records = join_all(servers.iter().map(|api| api.record_score(campaign)));
        let (leaders, records) = join(leaders, records).await;

        let leaders = Vec::from_iter(leaders.into_iter().filter_map(Result::ok));
        let records = records.into_iter().filter_map(Result::ok).flatten();
        Self {
            lead: Lead::among(&leaders),
            record_score: records.reduce(f64::max),
        }
    }

    /// The leader's last score is one noisy pair, so it counts only where there is no record.
    pub(in crate::miner) fn least_score(self, min_gain: f64) -> f64 {
        on_top_of(self.record_score.unwrap_or(self.lead.score()), min_gain)
    }

    /// `None` if no validator has said who leads.
    pub(in crate::miner) fn opposition(self) -> Option<Opposition> {
        let leader_score = match self.lead {
            Lead::Unknown => return None,
            Lead::Vacant => None,
            Lead::Held { score, .. } => Some(score),
        };
        Some(Opposition {
            leader_score,
            record_score: self.record_score.unwrap_or(0.0),
        })
    }

    /// The record is only what has been proved, and the leader may well be faster.
    fn safe_score(self, gain: f64) -> f64 {
        let likely_best = self.lead.score().max(self.record_score.unwrap_or(0.0));
        on_top_of(likely_best, gain)
    }
}

/// The score of a patch that saves `gain` of the time of one with `score`.
fn on_top_of(score: f64, gain: f64) -> f64 {
    // A patch that is no faster than the baseline is not the one to beat.
    1.0 - (1.0 - score.clamp(0.0, 1.0)) * (1.0 - gain)
}

#[derive(Debug, Clone, Copy, Serialize)]
pub(crate) struct Bar {
    #[serde(flatten)]
    pub rivals: Rivals,
    pub min_gain: f64,
    /// A patch that is no faster than this cannot win a race.
    pub least_score: f64,
    /// `None` if the campaign is too noisy to detect any gain reliably.
    pub smallest_detectable_gain: Option<f64>,
    /// It takes the lead 95 times in 100.
    pub safe_score: Option<f64>,
    #[serde(flatten)]
    pub queue: QueueAhead,
}

impl Bar {
    pub(super) async fn find(campaign: &Campaign, servers: &[Api]) -> Self {
        let (rivals, queue) = join(
            Rivals::find(campaign.id, servers),
            QueueAhead::find(campaign.id, servers),
        )
        .await;
        let smallest_gain = sensitivity(campaign).smallest_gain;
        Self {
            queue,
            ..Self::new(rivals, campaign.round.min_gain, smallest_gain)
        }
    }

    pub fn new(rivals: Rivals, min_gain: f64, smallest_detectable_gain: Option<f64>) -> Self {
        Self {
            rivals,
            min_gain,
            least_score: rivals.least_score(min_gain),
            smallest_detectable_gain,
            safe_score: smallest_detectable_gain.map(|gain| rivals.safe_score(gain.max(min_gain))),
            queue: QueueAhead::default(),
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
            patch_hash: None,
        })
    }

    /// The least and the safe score, where 10% is the minimum gain and 20% can be detected.
    fn scores(leaders: &[Option<Leader>], record_score: Option<f64>) -> String {
        let rivals = Rivals {
            lead: Lead::among(leaders),
            record_score,
        };
        let bar = Bar::new(rivals, 0.1, Some(0.2));
        format!("{:.3} {:.3}", bar.least_score, bar.safe_score.unwrap())
    }

    #[test]
    fn a_leaders_lucky_pair_does_not_raise_the_least_score() {
        assert_eq!(scores(&[leader(0.6)], Some(0.5)), "0.550 0.680");
    }

    #[test]
    fn the_record_stands_though_the_leader_is_slow_or_gone() {
        assert_eq!(scores(&[leader(0.1)], Some(0.5)), "0.550 0.600");
        assert_eq!(scores(&[None], Some(0.5)), "0.550 0.600");
    }

    #[test]
    fn with_no_record_the_best_leaders_score_is_the_one_to_beat() {
        let leaders = [None, leader(0.5), leader(0.2)];
        assert_eq!(scores(&leaders, None), "0.550 0.600");
        assert_eq!(scores(&[leader(-0.3)], None), "0.100 0.200");
    }

    #[test]
    fn silence_is_not_taken_for_a_vacant_lead() {
        assert_eq!(Lead::among(&[None]), Lead::Vacant);
        assert_eq!(Lead::among(&[]), Lead::Unknown);
    }
}
