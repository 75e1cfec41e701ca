//! Plays the real rules against a simulated host. The rules are never told its noise: each trial
//! calibrates anew.
//!
//! A seed must give the same figures everywhere, so the order of the random draws matters.

mod odds;

pub use odds::{Odds, Opposition};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use scrutineer_config::{BlockNumber, Calibration, Campaign, Latency, RoundRules, SubmissionId};
use serde::Serialize;

use crate::calibration::{USUAL_CALIBRATION_STARTS, calibrate_noise};
use crate::quorum::Quorum;
use crate::reading::Reading;
use crate::replay::Terms;
use crate::round::{Bar, Challenger, Entrants, Next, Purpose, play};
use crate::step::{Contender, Step};
use crate::timing::Timing;

/// A void round is played again, and its starts count, up to this many times.
const MOST_ROUNDS: usize = 20;
/// The seated leader's number among the entries. Challengers count from 0.
const LEADER: u32 = u32::MAX;
/// The reference system voids a round past this drift.
const REFERENCE_DRIFT_LIMIT: f64 = 0.05;
/// The reference system asks for 1% more than the leader's score.
const REFERENCE_MARGIN: f64 = 1.01;

const SENSITIVITY_TRIALS: u32 = 200;
/// The score of the leader that [`sensitivity`] seats.
const USUAL_LEADER_SCORE: f64 = 0.2;
/// The largest gain that [`sensitivity`] tries, in thousandths.
const LARGEST_GAIN: u32 = 900;
/// A gain counts as found if it takes the lead this often.
const RELIABLE_RATE: f64 = 0.95;

/// A host, a field of entries and the rules that they are played under.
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
    /// `None` has each trial make its own.
    #[serde(skip)]
    calibration: Option<Calibration>,
    /// The panel in which the host has a seat.
    #[serde(skip)]
    quorum: Quorum,
    /// As in a [`Bar`]. `None` for the leader's own speed.
    #[serde(skip)]
    record: Option<f64>,
}

/// What a scenario's trials come to.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Rates {
    /// How often the challenger with the gain takes the lead; with no gain, how often anyone does.
    pub crowned_rate: f64,
    pub mean_engine_starts: f64,
    pub mean_void_rounds: f64,
}

enum RoundEnd {
    Void,
    NoNewLeader,
    /// The challenger with this number took the lead.
    Crowned(u32),
}

/// Plays one round under one system's rules.
type PlayRound = fn(&Scenario, &mut Host, &Calibration) -> RoundEnd;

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
            quorum: Quorum::LONE,
            record: None,
        }
    }

    /// On a host that is just as the campaign's calibration says.
    fn of_one_challenger(campaign: &Campaign) -> Self {
        let noise = campaign.calibration.noise;
        Self {
            challengers: 1,
            calibration: Some(campaign.calibration.clone()),
            ..Self::new(noise, 0.0, SENSITIVITY_TRIALS).with_rules_of(campaign)
        }
    }

    pub fn with_rules_of(self, campaign: &Campaign) -> Self {
        Self {
            challengers: campaign.round.max_challengers,
            rules: campaign.round.clone(),
            needs_a_scorer: campaign.engine.needs_a_scorer(),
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

    fn rates(&self, play_round: PlayRound) -> Rates {
        let mut rng = ChaCha8Rng::seed_from_u64(self.seed);
        let mut crowned = 0_u32;
        let mut starts = 0_u64;
        let mut void_rounds = 0_u32;

        for _ in 0..self.trials {
            let mut host = Host::new(self, &mut rng);
            let calibration = self.calibration.clone().unwrap_or_else(|| host.calibrate());
            host.begin_rounds();

            for _ in 0..MOST_ROUNDS {
                let end = play_round(self, &mut host, &calibration);
                match end {
                    RoundEnd::Void => void_rounds += 1,
                    RoundEnd::NoNewLeader => break,
                    RoundEnd::Crowned(winner) => {
                        crowned += u32::from(winner == host.faster || self.gain == 0.0);
                        break;
                    }
                }
            }
            starts += u64::from(host.starts);
        }

        let trials = f64::from(self.trials.max(1));
        Rates {
            crowned_rate: f64::from(crowned) / trials,
            mean_engine_starts: starts as f64 / trials,
            mean_void_rounds: f64::from(void_rounds) / trials,
        }
    }

    fn entrants(&self) -> Entrants {
        let challengers = (0..self.challengers).map(submission_id);
        let leaders_speed = -libm::log(1.0 - self.leader_score.unwrap_or(0.0));
        let bar = Bar {
            record: self.record.unwrap_or(leaders_speed),
            quorum: self.quorum,
            ..Bar::default()
        };
        Entrants {
            leader: self.leader_score.map(|_| submission_id(LEADER)),
            challengers: challengers.map(Challenger::new).collect(),
            purpose: Purpose::Race(bar),
        }
    }

    fn our_round(&self, host: &mut Host, calibration: &Calibration) -> RoundEnd {
        let entrants = self.entrants();
        let latency = Latency::default();
        let terms = Terms {
            round: &self.rules,
            calibration,
            latency: &latency,
            needs_a_scorer: self.needs_a_scorer,
            has_held_out_pool: false,
        };

        let judgement = play(terms, &entrants, &mut |step: &Step| {
            Some(Ok(host.run(step)))
        });
        if judgement.next != Next::Done {
            return RoundEnd::Void;
        }
        match judgement.leader {
            Some(id) if id.event != LEADER => RoundEnd::Crowned(id.event),
            _ => RoundEnd::NoNewLeader,
        }
    }

    fn reference_round(&self, host: &mut Host, _: &Calibration) -> RoundEnd {
        let opening = host.start(None);
        let score_to_beat = match self.leader_score {
            Some(_) => (host.score(LEADER, opening) * REFERENCE_MARGIN).max(0.0),
            None => 0.0,
        };
        let best = (0..self.challengers)
            .map(|number| (number, host.score(number, opening)))
            .max_by(|(_, one), (_, other)| one.total_cmp(other));
        let closing = host.start(None);

        let is_steady = (closing / opening - 1.0).abs() <= REFERENCE_DRIFT_LIMIT;
        if !is_steady {
            return RoundEnd::Void;
        }
        match best {
            Some((number, score)) if score > score_to_beat => RoundEnd::Crowned(number),
            _ => RoundEnd::NoNewLeader,
        }
    }
}

/// The entry's number is its event. The leader was committed a block before the challengers.
fn submission_id(number: u32) -> SubmissionId {
    SubmissionId {
        block: BlockNumber(u64::from(number != LEADER)),
        event: number,
    }
}

/// The machine of one trial.
struct Host<'a> {
    scenario: &'a Scenario,
    rng: &'a mut ChaCha8Rng,
    noise: f64,
    starts: u32,
    /// The challenger that has the gain.
    faster: u32,
}

impl<'a> Host<'a> {
    /// The host as it is when it is calibrated, before its noise has grown.
    fn new(scenario: &'a Scenario, rng: &'a mut ChaCha8Rng) -> Self {
        let faster = rng.gen_range(0..scenario.challengers.max(1));
        Self {
            scenario,
            rng,
            noise: scenario.noise / scenario.staleness,
            starts: 0,
            faster,
        }
    }

    fn calibrate(&mut self) -> Calibration {
        let times = [(); USUAL_CALIBRATION_STARTS as usize].map(|()| self.start(None));
        let mut calibration = Calibration::lenient(false);
        calibrate_noise(&mut calibration, &times);
        calibration
    }

    /// From here on the noise is the scenario's, and the calibration's starts do not count.
    fn begin_rounds(&mut self) {
        self.noise = self.scenario.noise;
        self.starts = 0;
    }

    /// Runs a step of the real rules. Only its time varies: every output passes.
    fn run(&mut self, step: &Step) -> Reading {
        let entry = match step.contender {
            Contender::Baseline => None,
            Contender::Entry(id) => Some(id.event),
        };
        let time = self.start(entry);
        Reading {
            timing: Timing {
                batches: vec![time * 1e6; 2],
                ..Timing::default()
            },
            verdicts: vec![Ok(()); step.verify.len()],
            ..Reading::default()
        }
    }

    /// Starts an entry, and scores it as the reference system does.
    fn score(&mut self, entry: u32, baseline_time: f64) -> f64 {
        1.0 - self.start(Some(entry)) / baseline_time
    }

    /// Starts an entry, or the baseline for `None`, and gives its time. The baseline's is about 1.
    fn start(&mut self, entry: Option<u32>) -> f64 {
        self.starts += 1;
        let [radius, angle, luck, delay]: [f64; 4] = self.rng.r#gen();

        let normal = standard_normal(radius, angle);
        let disturbance = if luck < self.scenario.slow_starts {
            0.05 + 0.25 * delay
        } else {
            0.0
        };
        let drift = self.scenario.drift * f64::from(self.starts);

        self.true_time(entry) * libm::exp(drift + self.noise * normal + disturbance)
    }

    /// The time on a perfect host, as a share of the baseline's.
    fn true_time(&self, entry: Option<u32>) -> f64 {
        let leaders_time = 1.0 - self.scenario.leader_score.unwrap_or(0.0);
        match entry {
            None => 1.0,
            Some(entry) if entry == self.faster => leaders_time * (1.0 - self.scenario.gain),
            Some(_) => leaders_time,
        }
    }
}

/// From two uniform draws, by Box and Muller's method. It goes through libm, so that a seed gives
/// the same figures everywhere.
fn standard_normal(radius: f64, angle: f64) -> f64 {
    libm::sqrt(-2.0 * libm::log(1.0 - radius)) * libm::cos(std::f64::consts::TAU * angle)
}

/// What a campaign's rules can do at its calibrated noise, against a leader.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Sensitivity {
    /// The smallest gain that takes the lead 95 times in 100, before the campaign's newest panel;
    /// `None` if even 90% does not.
    pub smallest_gain: Option<f64>,
    /// Of a round with a full field of challengers.
    pub starts_with_no_gain: f64,
    /// The same, where one of them has the smallest gain.
    pub starts_with_a_gain: f64,
    /// Of a round with one challenger.
    pub starts_alone_with_no_gain: f64,
    pub starts_alone_with_a_gain: f64,
}

pub fn sensitivity(campaign: &Campaign) -> Sensitivity {
    let mut alone = Scenario::of_one_challenger(campaign);
    alone.leader_score = Some(USUAL_LEADER_SCORE);
    let on_a_seat = Scenario {
        quorum: Quorum::newest_in(campaign),
        ..alone.clone()
    };
    let mut field = alone.clone().with_rules_of(campaign);
    // Its mean is over all its challengers, so it needs fewer trials.
    field.trials = SENSITIVITY_TRIALS.div_ceil(field.challengers.max(1));

    // A binary search, which takes it that a larger gain leads at least as often.
    let gains = Vec::from_iter(1..=LARGEST_GAIN);
    let first_reliable = gains.partition_point(|gain| {
        let rate = rates_at(&on_a_seat, *gain).crowned_rate;
        on_a_seat.quorum.chance_of_a_win(rate) < RELIABLE_RATE
    });
    let smallest = gains.get(first_reliable).copied();

    let starts = |scenario, gain| rates_at(scenario, gain).mean_engine_starts;
    let gain = smallest.unwrap_or(LARGEST_GAIN);
    Sensitivity {
        smallest_gain: smallest.map(from_thousandths),
        starts_with_no_gain: starts(&field, 0),
        starts_with_a_gain: starts(&field, gain),
        starts_alone_with_no_gain: starts(&alone, 0),
        starts_alone_with_a_gain: starts(&alone, gain),
    }
}

fn rates_at(scenario: &Scenario, gain_in_thousandths: u32) -> Rates {
    let scenario = Scenario {
        gain: from_thousandths(gain_in_thousandths),
        ..scenario.clone()
    };
    scenario.simulate()
}

fn from_thousandths(thousandths: u32) -> f64 {
    f64::from(thousandths) / 1000.0
}
