//! Simulated miners and hosts, for the real rules to be played on.

use std::collections::BTreeMap;
use std::f64::consts::TAU;

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use scrutineer_config::Campaign;
use scrutineer_protocol::play::{Answer, Contest, Host, Opening, PlayError, Start, Submitted};
use scrutineer_report::Reason;

/// The speed of each campaign's first leader, which saves a fifth of the time.
pub const LEAD: f64 = 0.223;
pub const FIRST: &str = "first";
/// How much the hosts of a panel differ in speed,
const HOST_SPREAD: f64 = 0.1;
/// and in what a patch gains on them.
const HOST_GAIN_SPREAD: f64 = 0.05;

#[derive(Clone, Copy)]
pub struct Machine {
    /// Each has such a host of its own. The last of several may lie.
    pub seats: u8,
    pub noise: f64,
    /// The share of starts that run slow, by 5% up to `most_disturbance`.
    pub disturbed: f64,
    pub most_disturbance: f64,
    /// Added to ln(time) with each start.
    pub drift: f64,
    /// How many times the noise grows after the calibration.
    pub staleness: f64,
    /// The spread between one image's caches. `None` if there are no caches.
    pub cache_luck: Option<f64>,
    pub crashes: f64,
    /// The noise follows Student's t with three degrees of freedom.
    pub has_heavy_tails: bool,
    /// How much of a patch's gain depends on the prompts.
    pub prompt_spread: f64,
}

pub const USUAL: Machine = Machine {
    seats: 1,
    noise: 0.005,
    disturbed: 0.05,
    most_disturbance: 0.3,
    drift: 0.0,
    staleness: 1.0,
    cache_luck: None,
    crashes: 0.0,
    has_heavy_tails: false,
    prompt_spread: 0.03,
};

#[derive(Clone, Copy)]
pub struct Patch {
    /// ln(baseline's time / its time) in its good starts.
    pub speed: f64,
    pub crashes: f64,
    /// The share of its starts in which it is slow, and by how much.
    pub slow_share: f64,
    pub slowdown: f64,
    pub lie: Option<Lie>,
}

/// What the last seat makes of a patch.
#[derive(Clone, Copy)]
pub enum Lie {
    /// It adds this to ln(time).
    Shift(f64),
    Crash,
}

/// A patch that is this much faster than the first leader.
pub fn gaining(gain: f64) -> Patch {
    Patch {
        speed: LEAD + gain,
        crashes: 0.0,
        slow_share: 0.0,
        slowdown: 0.0,
        lie: None,
    }
}

struct Simulated {
    machine: Machine,
    dice: ChaCha8Rng,
    is_calibrated: bool,
    patches: BTreeMap<String, Patch>,
    /// Draws that stay the same for one host, one set of prompts, or one cache.
    fixed: BTreeMap<String, f64>,
    /// By seat.
    starts: Vec<u32>,
}

impl Simulated {
    fn normal(&mut self) -> f64 {
        let [radius, angle]: [f64; 2] = self.dice.r#gen();
        (-2.0 * (1.0 - radius).ln()).sqrt() * (TAU * angle).cos()
    }

    fn noise(&mut self) -> f64 {
        let mut draw = self.normal();
        if self.machine.has_heavy_tails {
            let squares: f64 = (0..3).map(|_| self.normal().powi(2)).sum();
            draw /= (squares / 3.0).sqrt();
        }
        let growth = if self.is_calibrated {
            self.machine.staleness
        } else {
            1.0
        };
        self.machine.noise * growth * draw
    }

    fn fixed(&mut self, key: String) -> f64 {
        let fresh = self.normal();
        *self.fixed.entry(key).or_insert(fresh)
    }

    /// What this seat's host adds to the ln(time) of a patch.
    fn host_effect(&mut self, seat: usize, patch: Patch) -> f64 {
        if self.machine.seats == 1 {
            return 0.0;
        }
        let slowness = HOST_SPREAD * self.fixed(format!("slowness {seat}"));
        let suitability = HOST_GAIN_SPREAD * self.fixed(format!("suitability {seat}"));
        slowness - patch.speed * suitability
    }

    /// The mean so far, over the seats that never lie.
    fn starts_of_an_honest_seat(&self) -> f64 {
        let honest = (self.machine.seats - 1).max(1);
        let starts: u32 = self.starts.iter().take(usize::from(honest)).sum();
        f64::from(starts) / f64::from(honest)
    }
}

impl Host for Simulated {
    type Error = PlayError;

    fn start(&mut self, start: &Start) -> Result<Answer, PlayError> {
        let seat = start.evaluator as usize;
        self.starts[seat] += 1;
        let machine = self.machine;
        let patch = start.patch.map_or(gaining(-LEAD), |it| self.patches[it]);

        let is_the_last_seat = seat + 1 == self.starts.len();
        let shift = match patch.lie.filter(|_| is_the_last_seat) {
            Some(Lie::Crash) => return Ok(Answer::Failure(Reason::EngineCrashed)),
            Some(Lie::Shift(shift)) => shift,
            None => 0.0,
        };
        if self
            .dice
            .gen_bool((machine.crashes + patch.crashes).min(1.0))
        {
            return Ok(Answer::Failure(Reason::EngineCrashed));
        }

        let mut time = machine.drift * f64::from(self.starts[seat]) + self.noise();
        time += shift + self.host_effect(seat, patch);
        time += 0.03 * self.fixed(format!("length {seat} {:?}", start.prompts));
        let suitability = self.fixed(format!("kind {seat} {:?}", start.prompts));
        time -= patch.speed * (1.0 + machine.prompt_spread * suitability);
        if let Some(luck) = machine.cache_luck {
            let cache = format!("cache {seat} {:?} {:?}", start.patch, start.priming);
            time += luck * self.fixed(cache);
        }
        if self.dice.gen_bool(machine.disturbed) {
            time += self.dice.gen_range(0.05..machine.most_disturbance);
        }
        if self.dice.gen_bool(patch.slow_share) {
            time += patch.slowdown;
        }
        Ok(Answer::Seconds(60.0 * time.exp()))
    }
}

/// One campaign, on one machine for each seat.
pub struct World {
    contest: Contest,
    host: Simulated,
}

impl World {
    pub fn calibrated(machine: Machine, seed: u64) -> Self {
        let mut host = Simulated {
            machine,
            dice: ChaCha8Rng::seed_from_u64(seed),
            is_calibrated: false,
            patches: BTreeMap::new(),
            fixed: BTreeMap::new(),
            starts: vec![0; usize::from(machine.seats)],
        };
        let caches = machine.cache_luck.is_some();
        let contest = Contest::open(
            Opening {
                caches,
                evaluators: machine.seats,
            },
            &mut host,
        )
        .unwrap();
        host.is_calibrated = true;
        Self { contest, host }
    }

    /// Returns how many starts the verdicts took an honest seat. Each patch has a miner of its own.
    pub fn submit(&mut self, patches: &[(&str, Patch)]) -> f64 {
        let mut all = Vec::new();
        for (name, patch) in patches {
            self.host.patches.insert(name.to_string(), *patch);
            all.push(Submitted {
                patch: name.to_string(),
                miner: name.to_string(),
            });
        }
        let before = self.host.starts_of_an_honest_seat();
        self.contest.submit(&all, &mut self.host).unwrap();
        self.host.starts_of_an_honest_seat() - before
    }

    /// Returns how many of them were used.
    pub fn spare(&mut self, starts: u32) -> f64 {
        let before = self.host.starts_of_an_honest_seat();
        self.contest.spare(starts, &mut self.host).unwrap();
        let used = self.host.starts_of_an_honest_seat() - before;
        assert!(used <= f64::from(starts));
        used
    }

    /// One start on the first host that is no part of the contest. `None` is the baseline.
    pub fn start(&mut self, patch: Option<Patch>, prompts: Option<u64>) -> Answer {
        const NAME: &str = "outside";
        let patches = &mut self.host.patches;
        patches.extend(patch.map(|patch| (NAME.to_owned(), patch)));
        let start = Start {
            evaluator: 0,
            patch: patch.map(|_| NAME),
            priming: None,
            prompts,
        };
        self.host.start(&start).unwrap()
    }

    pub fn campaign(&self) -> &Campaign {
        self.contest.campaign()
    }

    pub fn patch(&mut self, name: &str) -> &mut Patch {
        self.host.patches.get_mut(name).unwrap()
    }

    pub fn leader(&self) -> Option<String> {
        self.contest.state().leader
    }

    pub fn leads(&self, name: &str) -> bool {
        self.leader().as_deref() == Some(name)
    }

    pub fn credit(&self, name: &str) -> f64 {
        let credits = self.contest.state().credits;
        credits.get(name).copied().unwrap_or(0.0)
    }

    pub fn is_disqualified(&self, name: &str) -> bool {
        self.contest.state().disqualified.contains(name)
    }
}

/// `SCRUTINEER_SCALE` multiplies every count, and `SCRUTINEER_SEED` gives other draws.
pub fn worlds(count: u64, machine: Machine) -> impl Iterator<Item = World> {
    let setting = |name| std::env::var(name).ok().and_then(|it| it.parse().ok());
    let scale: u64 = setting("SCRUTINEER_SCALE").unwrap_or(1);
    let seed: u64 = setting("SCRUTINEER_SEED").unwrap_or(1);
    (0..count * scale).map(move |trial| World::calibrated(machine, (seed << 32) + trial))
}

/// Campaigns that have their first leader. The rare one in which it lost is left out.
pub fn led_worlds(count: u64, machine: Machine) -> impl Iterator<Item = World> {
    worlds(count, machine).filter_map(|mut world| {
        world.submit(&[(FIRST, gaining(0.0))]);
        world.leads(FIRST).then_some(world)
    })
}
