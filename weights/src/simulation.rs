//! Plays the real rules against a simulated host. The rules are never told its noise: each trial calibrates anew.

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use scrutineer_config::{BlockNumber, Calibration, Campaign, Latency, RoundRules, SubmissionId};
use serde::Serialize;

use crate::calibration::calibrate_noise;
use crate::reading::Reading;
use crate::replay::{Contender, Step, Terms};
use crate::round::play;
use crate::timing::Timing;
use crate::{Challenger, Entrants, Next};

const CALIBRATION_STARTS: usize = 12;
/// A void round is played again, and its starts count, up to this many times.
const MOST_ROUNDS: usize = 20;
const LEADER: u32 = u32::MAX;
/// The reference system voids a round past this drift, and asks for 1% more than the leader's score.
const REFERENCE_DRIFT_LIMIT: f64 = 0.05;
const REFERENCE_MARGIN: f64 = 1.01;

#[derive(Debug, Clone, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Scenario {
    /// The standard deviation of ln(time) between starts.
    pub noise: f64,
    /// The share of the time to beat that one challenger saves. The others change nothing.
    pub gain: f64,
    /// Added to ln(time) with each start.
    pub drift: f64,
    /// The share of starts that run 5 to 30% slow.
    pub slow_starts: f64,
    /// How many times the noise has grown since the calibration.
    pub staleness: f64,
    /// The score of a seated leader, which every challenger then starts from.
    pub leader_score: Option<f64>,
    pub challengers: u32,
    pub rules: RoundRules,
    pub trials: u32,
    pub seed: u64,
    #[serde(skip)]
    needs_a_scorer: bool,
    /// Otherwise each trial makes its own.
    #[serde(skip)]
    calibration: Option<Calibration>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Rates {
    /// How often the challenger with the gain takes the lead; with no gain, how often anyone does.
    pub crowned_rate: f64,
    pub mean_engine_starts: f64,
    pub mean_void_rounds: f64,
}

impl Scenario {
    /// With the default rules, on a host that neither drifts nor stalls.
    pub fn new(noise: f64, gain: f64, trials: u32) -> Self {
        let rules = RoundRules::usual();
        Self {
            noise,
            gain,
            drift: 0.0,
            slow_starts: 0.0,
            staleness: 1.0,
            leader_score: None,
            challengers: rules.max_challengers,
            rules,
            trials,
            seed: 1,
            needs_a_scorer: false,
            calibration: None,
        }
    }

    pub fn with_rules_of(self, campaign: &Campaign) -> Self {
        let (rules, needs_a_scorer) =
            (campaign.round.clone(), Terms::from(campaign).needs_a_scorer);
        Self {
            challengers: rules.max_challengers,
            rules,
            needs_a_scorer,
            ..self
        }
    }

    pub fn simulate(&self) -> Rates {
        self.rates(Self::our_round)
    }

    /// The reference system's rule: one start each, and the best score wins.
    pub fn simulate_the_reference(&self) -> Rates {
        self.rates(Self::reference_round)
    }

    /// `round` gives the number of the challenger that leads after it, if any; or `None` if it is void.
    fn rates(&self, round: fn(&Self, &mut Host, &Calibration) -> Option<Option<u32>>) -> Rates {
        let (mut rng, mut crowned, mut starts, mut voids) =
            (ChaCha8Rng::seed_from_u64(self.seed), 0_u32, 0, 0_u32);
        for _ in 0..self.trials {
            let faster = rng.gen_range(0..self.challengers.max(1));
            let mut host = Host {
                scenario: self,
                rng: &mut rng,
                noise: self.noise / self.staleness,
                starts: 0,
                faster,
            };
            let calibration = self.calibration.clone().unwrap_or_else(|| host.calibrate());
            (host.noise, host.starts) = (self.noise, 0);
            let rounds = (0..MOST_ROUNDS).map(|_| round(self, &mut host, &calibration));
            let winner = rounds
                .inspect(|result| voids += u32::from(result.is_none()))
                .flatten()
                .next()
                .flatten();
            crowned += u32::from(winner.is_some_and(|winner| winner == faster || self.gain == 0.0));
            starts += u64::from(host.starts);
        }
        let per_trial = |count: f64| count / f64::from(self.trials.max(1));
        Rates {
            crowned_rate: per_trial(crowned.into()),
            mean_engine_starts: per_trial(starts as f64),
            mean_void_rounds: per_trial(voids.into()),
        }
    }

    fn our_round(&self, host: &mut Host, calibration: &Calibration) -> Option<Option<u32>> {
        let id = |event| SubmissionId {
            block: BlockNumber(u64::from(event != LEADER)),
            event,
        };
        let challengers = (0..self.challengers).map(|number| Challenger {
            id: id(number),
            was_requeued: false,
        });
        let entrants = Entrants {
            leader: self.leader_score.map(|_| id(LEADER)),
            challengers: challengers.collect(),
        };
        let (round, latency, needs_a_scorer) =
            (&self.rules, &Latency::default(), self.needs_a_scorer);
        let terms = Terms {
            round,
            calibration,
            latency,
            needs_a_scorer,
            has_held_out_pool: false,
        };
        let judgement = play(terms, &entrants, &mut |step: &Step| {
            let time = host.start(if let Contender::Entry(id) = step.contender {
                Some(id.event)
            } else {
                None
            });
            let timing = Timing {
                batches: vec![time * 1e6; 2],
                ..Timing::default()
            };
            Some(Ok(Reading {
                timing,
                verdicts: vec![Ok(()); step.verify.len()],
                ..Reading::default()
            }))
        });
        (judgement.next == Next::Done).then(|| {
            judgement
                .leader
                .map(|id| id.event)
                .filter(|number| *number != LEADER)
        })
    }

    fn reference_round(&self, host: &mut Host, _: &Calibration) -> Option<Option<u32>> {
        let opening = host.start(None);
        let mut score = |entry| 1.0 - host.start(Some(entry)) / opening;
        let to_beat = self
            .leader_score
            .map_or(0.0, |_| (score(LEADER) * REFERENCE_MARGIN).max(0.0));
        let scores = (0..self.challengers).map(|number| (score(number), number));
        let best = scores
            .max_by(|one, other| one.0.total_cmp(&other.0))
            .filter(|(score, _)| *score > to_beat);
        ((host.start(None) / opening - 1.0).abs() <= REFERENCE_DRIFT_LIMIT)
            .then_some(best.map(|(_, number)| number))
    }
}

struct Host<'a> {
    scenario: &'a Scenario,
    rng: &'a mut ChaCha8Rng,
    noise: f64,
    starts: u32,
    /// The challenger that has the gain.
    faster: u32,
}

impl Host<'_> {
    /// The time of one start of an entry, or of the baseline.
    fn start(&mut self, entry: Option<u32>) -> f64 {
        let Scenario {
            gain,
            drift,
            slow_starts,
            leader_score,
            ..
        } = *self.scenario;
        self.starts += 1;
        let own = entry.map_or(1.0, |entry| {
            (1.0 - leader_score.unwrap_or(0.0))
                * if entry == self.faster {
                    1.0 - gain
                } else {
                    1.0
                }
        });
        // Box and Muller's method, through libm, so that a seed gives the same figures everywhere.
        let [radius, angle, luck, delay]: [f64; 4] = self.rng.r#gen();
        let normal =
            libm::sqrt(-2.0 * libm::log(1.0 - radius)) * libm::cos(std::f64::consts::TAU * angle);
        let disturbance = if luck < slow_starts {
            0.05 + 0.25 * delay
        } else {
            0.0
        };
        own * libm::exp(drift * f64::from(self.starts) + self.noise * normal + disturbance)
    }

    fn calibrate(&mut self) -> Calibration {
        let (mut calibration, times) = (
            Calibration::lenient(false),
            [(); CALIBRATION_STARTS].map(|()| self.start(None)),
        );
        calibrate_noise(&mut calibration, &self.scenario.rules, &times);
        calibration
    }
}

/// What a campaign's rules can do at its calibrated noise, with a full field of challengers.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Sensitivity {
    /// The smallest gain that takes the lead 95 times in 100; `None` if even 90% does not.
    pub smallest_gain: Option<f64>,
    pub starts_with_no_gain: f64,
    /// With a challenger of the smallest gain.
    pub starts_with_a_gain: f64,
}

pub fn sensitivity(campaign: &Campaign) -> Sensitivity {
    let calibration = Some(campaign.calibration.clone());
    let scenario = Scenario {
        calibration,
        ..Scenario::new(campaign.calibration.noise, 0.0, 400).with_rules_of(campaign)
    };
    let rates = |thousandths: u32| {
        Scenario {
            gain: f64::from(thousandths) / 1000.0,
            ..scenario.clone()
        }
        .simulate()
    };
    let gains = Vec::from_iter(1..=900);
    let smallest = gains
        .get(gains.partition_point(|gain| rates(*gain).crowned_rate < 0.95))
        .copied();
    Sensitivity {
        smallest_gain: smallest.map(|thousandths| f64::from(thousandths) / 1000.0),
        starts_with_no_gain: rates(0).mean_engine_starts,
        starts_with_a_gain: rates(smallest.unwrap_or(900)).mean_engine_starts,
    }
}
