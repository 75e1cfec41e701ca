//! The chance that a patch which a miner has timed at home takes the lead.
//!
//! One timing does not fix a patch's speed. So each trial draws a true speed that the timing
//! allows, and every seat then races that by the real rules. A **speed** is ln(the baseline's time /
//! the patch's).

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use scrutineer_config::Campaign;

use super::{Scenario, standard_normal};
use crate::pair_noise::pair_noise;
use crate::quorum::Quorum;
use crate::score::Score;
use crate::statistics::{mean, sum_of_squares};

/// The chance then has a standard error of about 2 points at most.
const TRIALS: u32 = 500;
const SEED: u64 = 1;
/// A score's 95% interval reaches this many standard errors to either side.
const ERRORS_IN_AN_INTERVAL: f64 = 1.96;
/// A score of 1 or more is no time at all, and a stranger's server may still state one.
const HIGHEST_SCORE: f64 = 0.99;
/// Twice the time to beat. Nothing slower has any other outcome.
const LOWEST_GAIN: f64 = -1.0;

/// The scores that a challenger must beat.
#[derive(Debug, Clone, Copy)]
pub struct Opposition {
    /// `None` if nobody leads.
    pub leader_score: Option<f64>,
    pub record_score: f64,
}

#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct Odds {
    /// The share of the best time so far that the patch saves, as it was timed.
    pub gain: f64,
    pub chance_of_leading: f64,
    /// Its mean true gain in the trials that it won. `None` if it won none.
    pub gain_if_it_leads: Option<f64>,
}

impl Odds {
    /// `scores` are all that the patch got at home, and not only the best. `None` if there are none.
    pub fn of(campaign: &Campaign, scores: &[Score], opposition: Opposition) -> Option<Self> {
        let patch = Measured::pooled(scores)?;
        let record = speed_of(opposition.record_score.max(0.0));
        let leader = opposition.leader_score.map(|score| {
            let speed = speed_of(score.max(0.0));
            let error = pair_noise(&campaign.calibration, speed);
            Measured { speed, error }
        });
        Some(Self::simulate(campaign, patch, leader, record))
    }

    /// As [`Self::of`], for a patch that was timed beside the leader. Each of `gains` is its
    /// [`Score::over`] the leader's, so the leader's published speed adds no doubt.
    pub fn over_the_leader(
        campaign: &Campaign,
        gains: &[Score],
        opposition: Opposition,
    ) -> Option<Self> {
        let record = speed_of(opposition.record_score.max(0.0));
        let leader = Measured {
            speed: speed_of(opposition.leader_score.unwrap_or(0.0)).max(record),
            error: 0.0,
        };
        let mut patch = Measured::pooled(gains)?;
        patch.speed += leader.speed;
        Some(Self::simulate(campaign, patch, Some(leader), record))
    }

    fn simulate(
        campaign: &Campaign,
        patch: Measured,
        leader: Option<Measured>,
        record: f64,
    ) -> Self {
        let mut race = Scenario::of_one_challenger(campaign);
        race.quorum = Quorum::newest_in(campaign);
        race.record = Some(record);

        let mut rng = ChaCha8Rng::seed_from_u64(SEED);
        let mut winning_gains = Vec::new();
        for _ in 0..TRIALS {
            let speed = patch.draw(&mut rng);
            // The record has been proved, and stands even if the leader has turned slower.
            let leaders_speed = leader.map(|leader| leader.draw(&mut rng).max(record));

            race.leader_score = leaders_speed.map(|speed| gain_over(0.0, speed));
            race.gain = gain_over(leaders_speed.unwrap_or(0.0), speed);
            race.seed = rng.r#gen();
            if is_crowned_by_the_panel(&race) {
                winning_gains.push(gain_over(leaders_speed.unwrap_or(record), speed));
            }
        }

        let best_speed = leader.map_or(record, |leader| leader.speed.max(record));
        let wins = winning_gains.len();
        Self {
            gain: -libm::expm1(best_speed - patch.speed),
            chance_of_leading: wins as f64 / f64::from(TRIALS),
            gain_if_it_leads: (wins > 0).then(|| mean(winning_gains)),
        }
    }
}

/// Every seat is honest, and runs a race of its own.
fn is_crowned_by_the_panel(race: &Scenario) -> bool {
    let seats = race.quorum.seats;
    let on_each_seat = Scenario {
        trials: u32::from(seats),
        ..race.clone()
    };
    let backers = on_each_seat.simulate().crowned_rate * f64::from(seats);
    backers.round() as usize >= race.quorum.needed()
}

/// A speed, and its standard error.
#[derive(Clone, Copy)]
struct Measured {
    speed: f64,
    error: f64,
}

impl Measured {
    fn of(score: &Score) -> Self {
        let speed = speed_of(score.value);
        let error = (speed - speed_of(score.low)) / ERRORS_IN_AN_INTERVAL;
        Self { speed, error }
    }

    fn pooled(scores: &[Score]) -> Option<Self> {
        if scores.is_empty() {
            return None;
        }
        let count = scores.len() as f64;
        let each = Vec::from_iter(scores.iter().map(Self::of));
        let speeds = Vec::from_iter(each.iter().map(|one| one.speed));

        // Scores that lie further apart than their intervals allow show a noisier machine.
        let stated_variance = mean(each.iter().map(|one| one.error * one.error));
        let seen_variance = sum_of_squares(&speeds) / (count - 1.0).max(1.0);
        let error = libm::sqrt(stated_variance.max(seen_variance) / count);

        let speed = mean(speeds);
        (speed.is_finite() && error.is_finite()).then_some(Self { speed, error })
    }

    fn draw(self, rng: &mut ChaCha8Rng) -> f64 {
        let [radius, angle]: [f64; 2] = rng.r#gen();
        self.speed + self.error * standard_normal(radius, angle)
    }
}

fn speed_of(score: f64) -> f64 {
    -libm::log(1.0 - score.min(HIGHEST_SCORE))
}

/// The share of the time at `other_speed` that is saved at `speed`.
fn gain_over(other_speed: f64, speed: f64) -> f64 {
    let gain = -libm::expm1(other_speed - speed);
    gain.clamp(LOWEST_GAIN, HIGHEST_SCORE)
}

#[cfg(test)]
mod tests {
    use scrutineer_config::{Account, Hotkey};
    use serde_json::json;

    use super::*;
    use crate::simulation::sensitivity;

    const VACANT: Opposition = Opposition {
        leader_score: None,
        record_score: 0.0,
    };

    /// Its noise is 1%, and so is its minimum gain.
    fn campaign() -> Campaign {
        let sample = include_str!("../../../config/tests/format-2.toml");
        let mut campaign = Campaign::parse(sample, "sample".as_ref()).unwrap();
        campaign.calibration.noise = 0.01;
        campaign.round.min_gain = 0.01;
        campaign
    }

    fn with_five_seats() -> Campaign {
        let seats = [1, 2, 3, 4, 5].map(|byte| Hotkey(Account([byte; 32])));
        let panel = json!({"from_block": 0, "seats": seats});
        let mut campaign = campaign();
        campaign.panels = vec![serde_json::from_value(panel).unwrap()];
        campaign
    }

    fn score(value: f64, margin: f64) -> Score {
        Score {
            value,
            low: value - margin,
            high: value + margin,
        }
    }

    fn odds(scores: &[Score], opposition: Opposition) -> Odds {
        Odds::of(&campaign(), scores, opposition).unwrap()
    }

    #[test]
    fn a_clear_gain_leads_and_a_slower_patch_does_not() {
        let clear = odds(&[score(0.3, 0.02)], VACANT);
        assert!(clear.chance_of_leading > 0.95, "{clear:?}");
        assert!((clear.gain_if_it_leads.unwrap() - 0.3).abs() < 0.01);
        assert_eq!(clear, odds(&[score(0.3, 0.02)], VACANT), "it is seeded");

        let slower = odds(&[score(-0.2, 0.02)], VACANT);
        assert_eq!(slower.chance_of_leading, 0.0);
        assert_eq!(slower.gain_if_it_leads, None);
    }

    #[test]
    fn a_gain_just_above_the_minimum_is_mostly_lost_in_the_noise() {
        let slight = odds(&[score(0.012, 0.0)], VACANT);
        assert!(slight.chance_of_leading < 0.1, "{slight:?}");
    }

    #[test]
    fn a_wide_interval_leaves_the_race_open_either_way() {
        let ahead = odds(&[score(0.1, 0.3)], VACANT);
        assert!((0.5..0.85).contains(&ahead.chance_of_leading), "{ahead:?}");
        let behind = odds(&[score(-0.05, 0.3)], VACANT);
        assert!((0.1..0.5).contains(&behind.chance_of_leading), "{behind:?}");
    }

    #[test]
    fn the_better_of_two_scores_is_not_taken_for_the_truth() {
        let both = odds(&[score(-0.25, 0.02), score(0.2, 0.02)], VACANT);
        assert!(both.gain.abs() < 1e-9, "{both:?}");
        assert!((0.25..0.6).contains(&both.chance_of_leading), "{both:?}");
    }

    #[test]
    fn the_leader_must_be_beaten_and_so_must_a_record_that_outlasts_it() {
        let patch = [score(0.4, 0.01)];
        let against = |leader_score, record_score| Opposition {
            leader_score,
            record_score,
        };

        let ahead = odds(&patch, against(Some(0.2), 0.19));
        assert!((ahead.gain - 0.25).abs() < 1e-9, "{ahead:?}");
        assert!(ahead.chance_of_leading > 0.95, "{ahead:?}");

        for opposition in [
            against(Some(0.5), 0.3),
            against(Some(0.1), 0.5),
            against(None, 0.5),
            against(Some(7.0), 1e300),
        ] {
            let behind = odds(&patch, opposition);
            assert_eq!(behind.chance_of_leading, 0.0, "{opposition:?}");
        }
    }

    #[test]
    fn a_gain_over_the_leader_counts_whatever_both_scored_on_this_machine() {
        let opposition = Opposition {
            leader_score: Some(0.6),
            record_score: 0.58,
        };
        let beside = |own: f64| {
            let gains = [score(own, 0.01).over(score(0.2, 0.01))];
            Odds::over_the_leader(&campaign(), &gains, opposition).unwrap()
        };

        let ahead = beside(0.4);
        assert!((ahead.gain - 0.25).abs() < 1e-9, "{ahead:?}");
        assert!(ahead.chance_of_leading > 0.95, "{ahead:?}");
        assert!((ahead.gain_if_it_leads.unwrap() - 0.25).abs() < 0.01);
        assert_eq!(beside(0.1).chance_of_leading, 0.0);
    }

    #[test]
    fn five_seats_see_a_gain_that_one_would_often_miss() {
        let for_one = sensitivity(&campaign()).smallest_gain.unwrap();
        let for_five = sensitivity(&with_five_seats()).smallest_gain.unwrap();
        assert!(for_five < for_one, "{for_five} {for_one}");

        let patch = [score(for_five, 0.0)];
        let alone = odds(&patch, VACANT);
        let together = Odds::of(&with_five_seats(), &patch, VACANT).unwrap();
        assert!(
            together.chance_of_leading > alone.chance_of_leading,
            "{together:?} {alone:?}"
        );
    }

    #[test]
    fn there_are_no_odds_without_a_usable_score() {
        assert_eq!(Odds::of(&campaign(), &[], VACANT), None);
        let boundless = [score(0.1, f64::INFINITY)];
        assert_eq!(Odds::of(&campaign(), &boundless, VACANT), None);
    }
}
