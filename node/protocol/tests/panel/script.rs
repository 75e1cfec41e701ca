//! What a seed decides: the seats, the patches and their true speeds, and what goes wrong when.

use std::sync::{Arc, LazyLock};

use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use scrutineer_config::{
    Account, BlockNumber, Campaign, EmissionRule, Hotkey, ListedPanel, PatchHash, SubmissionId,
};
use scrutineer_protocol::panel::Authorship;
use serde_json::json;

use crate::liar::Lie;

/// A sixth of the usual, so a start of two blocks stands for one of two and a half minutes.
pub const PATIENCE: u64 = 60;
pub const TEMPO: u64 = 60;
pub const OPENING: u64 = 10;
/// No patch is committed, and nothing new goes wrong, from this block on.
pub const CALM: u64 = 10 * PATIENCE;
pub const NEVER: u64 = u64::MAX;
/// The least gain that no honest seat can miss, at a noise of 0.5%.
pub const CLEAR_GAIN: f64 = 0.05;

/// It runs the campaign before any panel, and then has the first seat.
pub const FOUNDER: usize = 0;
/// It has a seat in every panel, is honest, and gets every patch in the end.
const ANCHOR: usize = 1;
const MINERS: u8 = 4;

static CAMPAIGN: LazyLock<Campaign> = LazyLock::new(|| {
    let manifest = include_str!("../../src/play/campaign.toml");
    Campaign::parse(manifest, "play".as_ref()).unwrap()
});

/// Who judges at the opening.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Start {
    Panel,
    LonePublisher,
    /// Each node with GPUs is its own lone seat.
    LoneNodes,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Play {
    /// Its true ln(baseline's time / its time).
    Speed(f64),
    Crashes,
    Unbuildable,
}

#[derive(Debug)]
pub struct Patch {
    pub id: SubmissionId,
    pub miner: u8,
    pub play: Play,
    /// By validator: the block from which it can be fetched, or [`NEVER`].
    pub reaches_at: Vec<u64>,
}

#[derive(Debug, Clone, Default)]
pub struct Role {
    pub has_gpus: bool,
    pub lie: Option<Lie>,
    pub is_slow: bool,
    /// It reads the chain at least this often.
    pub blocks_between_reads: u64,
    pub joins_at: u64,
    pub swaps_at: Option<u64>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Mishap {
    /// For this many blocks, or [`NEVER`] to return.
    Crash(u64),
    Backup,
    /// It stops for this many blocks, and goes on from its newest backup.
    Restore(u64),
    /// Its cursor goes back this many blocks.
    Rewind(u64),
}

#[derive(Debug)]
pub struct Script {
    pub seed: u64,
    pub start: Start,
    /// Whether honest seats are quick, stay alive, keep their journals and get every patch soon.
    pub is_sound: bool,
    pub campaign: Arc<Campaign>,
    pub roles: Vec<Role>,
    /// In chain order.
    pub patches: Vec<Patch>,
    /// Each has its block and its validator.
    pub mishaps: Vec<(u64, usize, Mishap)>,
    /// By miner.
    pub miners_swap_at: Vec<Option<u64>>,
}

/// `number` is a validator's. `has_swapped` gives its second key.
pub fn validator_key(number: usize, has_swapped: bool) -> Hotkey {
    key(1, number as u8, has_swapped)
}

pub fn miner_key(number: u8, has_swapped: bool) -> Hotkey {
    key(2, number, has_swapped)
}

fn key(kind: u8, number: u8, has_swapped: bool) -> Hotkey {
    let mut bytes = [kind; 32];
    // So that the keys' order is not that of the seats.
    bytes[0] = number.wrapping_mul(151);
    bytes[1] = has_swapped.into();
    Hotkey(Account(bytes))
}

/// Each entry of `[[panels]]`, with validators' numbers.
struct Entry {
    from_block: u64,
    seats: Vec<usize>,
    liars: usize,
}

impl Script {
    pub fn of(seed: u64) -> Self {
        let rng = &mut ChaCha8Rng::seed_from_u64(seed);
        let starts = [
            Start::Panel,
            Start::Panel,
            Start::LonePublisher,
            Start::LoneNodes,
        ];
        let start = starts[seed as usize % starts.len()];
        let is_sound = rng.gen_bool(0.4);
        let entries = draw_entries(rng, start);

        let mut script = Self {
            seed,
            start,
            is_sound,
            campaign: Arc::new(CAMPAIGN.clone()),
            roles: Vec::new(),
            patches: Vec::new(),
            mishaps: Vec::new(),
            miners_swap_at: Vec::new(),
        };
        script.draw_roles(rng, &entries);
        script.draw_patches(rng);
        script.draw_mishaps(rng, &entries);
        script.write_the_manifest(rng, &entries);
        script
    }

    fn draw_roles(&mut self, rng: &mut ChaCha8Rng, entries: &[Entry]) {
        let seats = entries.iter().flat_map(|entry| &entry.seats);
        for number in 0..=*seats.max().unwrap() {
            let first = entries.iter().find(|it| it.seats.contains(&number));
            let is_added = first.is_some_and(|it| it.from_block > entries[0].from_block);
            let seated_at = first.map_or(0, |it| it.from_block);
            self.roles.push(Role {
                has_gpus: true,
                lie: None,
                is_slow: !self.is_sound && rng.gen_bool(0.15),
                blocks_between_reads: *[1, 1, 2, 5].choose(rng).unwrap(),
                joins_at: if is_added { seated_at - 20 } else { 0 },
                swaps_at: rng
                    .gen_bool(0.15)
                    .then(|| rng.gen_range(entries[0].from_block.max(OPENING) + 1..CALM)),
            });
        }
        for joins_at in [0, rng.gen_range(PATIENCE..CALM)] {
            self.roles.push(Role {
                blocks_between_reads: rng.gen_range(1..2 * TEMPO),
                joins_at,
                ..Role::default()
            });
        }

        // Liars mostly act together.
        let shared_lie = Lie::ALL.choose(rng).copied();
        for number in ANCHOR + 1..self.roles.len() {
            let mut its_panels = entries.iter().filter(|it| it.seats.contains(&number));
            let has_room = its_panels.all(|entry| self.liars_in(entry) < entry.liars);
            if self.roles[number].has_gpus && has_room && rng.gen_bool(0.7) {
                let own_lie = rng.gen_bool(0.3).then(|| *Lie::ALL.choose(rng).unwrap());
                self.roles[number].lie = own_lie.or(shared_lie);
            }
        }
    }

    fn liars_in(&self, entry: &Entry) -> usize {
        let seats = entry.seats.iter();
        seats.filter(|it| self.roles[**it].lie.is_some()).count()
    }

    fn draw_patches(&mut self, rng: &mut ChaCha8Rng) {
        let mut block = OPENING + rng.gen_range(1..40);
        let mut best = 0.0_f64;
        for place in 0..rng.gen_range(4..8) {
            // The first is a clear gain, so that most campaigns pay somebody.
            let kind = if place == 0 { 0 } else { rng.gen_range(0..12) };
            let play = match kind {
                0..3 => Play::Speed(best + rng.gen_range(0.06..0.12)),
                3..6 => Play::Speed(best + rng.gen_range(0.008..0.025)),
                6..9 => Play::Speed(best),
                9 => Play::Speed(best - 0.05),
                10 => Play::Crashes,
                _ => Play::Unbuildable,
            };
            if let Play::Speed(speed) = play {
                best = best.max(speed);
            }
            self.commit(rng, block, play);

            // A flood that one epoch's quota cannot hold.
            if rng.gen_bool(0.01) {
                (0..40).for_each(|_| self.commit(rng, block, Play::Unbuildable));
            }
            let longest_pause = if rng.gen_bool(0.4) { 5 } else { 3 * PATIENCE };
            block = (block + rng.gen_range(0..longest_pause)).min(CALM - 1);
        }

        let swap = |_| rng.gen_bool(0.2).then(|| rng.gen_range(OPENING..CALM));
        self.miners_swap_at = (0..MINERS).map(swap).collect();
    }

    fn commit(&mut self, rng: &mut ChaCha8Rng, block: u64, play: Play) {
        let is_hard_to_reach = !self.is_sound && play != Play::Unbuildable && rng.gen_bool(0.25);
        let mut reaches_at = Vec::new();
        for number in 0..self.roles.len() {
            reaches_at.push(match rng.gen_range(0..4) {
                0 if is_hard_to_reach && number != ANCHOR => NEVER,
                1 | 2 if is_hard_to_reach => block + rng.gen_range(2..3 * PATIENCE),
                _ => block + rng.gen_range(2..5),
            });
        }
        self.patches.push(Patch {
            id: SubmissionId {
                block: BlockNumber(block),
                event: self.patches.len() as u32,
            },
            miner: rng.gen_range(0..MINERS),
            play,
            reaches_at,
        });
    }

    fn draw_mishaps(&mut self, rng: &mut ChaCha8Rng, entries: &[Entry]) {
        for _ in 0..rng.gen_range(2..8) {
            let number = rng.gen_range(0..self.roles.len());
            let block = rng.gen_range(OPENING..CALM - PATIENCE);
            let is_spared = self.is_sound && self.roles[number].has_gpus;
            let blocks = rng.gen_range(1..if is_spared { 5 } else { 3 * PATIENCE });
            match rng.gen_range(0..3) {
                0 => self.mishaps.push((block, number, Mishap::Rewind(blocks))),
                1 if !is_spared => {
                    let earlier = rng.gen_range(0..block);
                    self.mishaps.push((earlier, number, Mishap::Backup));
                    self.mishaps.push((block, number, Mishap::Restore(blocks)));
                }
                _ => self.mishaps.push((block, number, Mishap::Crash(blocks))),
            }
        }

        // Enough honest seats must be left in the last panel.
        let last = entries.last().unwrap();
        let needed = last.seats.len().div_ceil(2).max(last.liars + 1);
        let honest = last.seats.len() - self.liars_in(last);
        let silent = *last.seats.choose(rng).unwrap();
        if !self.is_sound && honest > needed && silent != ANCHOR && rng.gen_bool(0.6) {
            let block = rng.gen_range(OPENING..CALM);
            self.mishaps.push((block, silent, Mishap::Crash(NEVER)));
        }
    }

    fn write_the_manifest(&mut self, rng: &mut ChaCha8Rng, entries: &[Entry]) {
        let panels = entries.iter().map(|entry| self.listed(entry)).collect();
        let campaign = Arc::make_mut(&mut self.campaign);
        campaign.opens_at_block = BlockNumber(OPENING);
        campaign.panels = panels;
        if rng.gen_bool(0.3) {
            campaign.emission.rule = EmissionRule::Leader;
        }
    }

    /// The owner lists the keys that the seats have as the entry begins.
    fn listed(&self, entry: &Entry) -> ListedPanel {
        let seats = entry.seats.iter();
        let seats = seats.map(|seat| self.key_at(*seat, entry.from_block - 1));
        let listed = json!({
            "from_block": entry.from_block,
            "seats": Vec::from_iter(seats),
            "liars": entry.liars,
            "patience_blocks": PATIENCE,
        });
        serde_json::from_value(listed).unwrap()
    }

    /// A validator's key at the end of `block`.
    pub fn key_at(&self, number: usize, block: u64) -> Hotkey {
        let swaps_at = self.roles[number].swaps_at;
        validator_key(number, swaps_at.is_some_and(|at| at <= block))
    }

    pub fn role_of(&self, key: Hotkey) -> &Role {
        let has_it = |number: &usize| {
            [false, true]
                .map(|it| validator_key(*number, it))
                .contains(&key)
        };
        &self.roles[(0..self.roles.len()).find(has_it).unwrap()]
    }

    pub fn publisher(&self) -> Option<Hotkey> {
        (self.start == Start::LonePublisher).then(|| validator_key(FOUNDER, false))
    }

    /// `None` for an invented id.
    pub fn patch(&self, id: SubmissionId) -> Option<&Patch> {
        self.patches.get(id.event as usize).filter(|it| it.id == id)
    }

    pub fn speed_of(&self, id: SubmissionId) -> Option<f64> {
        match self.patch(id)?.play {
            Play::Speed(speed) => Some(speed),
            Play::Crashes | Play::Unbuildable => None,
        }
    }

    /// In a block, commitments of patches come before swaps.
    pub fn authorship(&self, patch: &Patch) -> Authorship {
        let swaps_at = self.miners_swap_at[usize::from(patch.miner)];
        let has_swapped = swaps_at.is_some_and(|at| at < patch.id.block.0);
        Authorship {
            on: None,
            hotkey: miner_key(patch.miner, has_swapped),
            patch_hash: PatchHash::of(&patch.id.event.to_le_bytes()[..]),
        }
    }
}

fn draw_entries(rng: &mut ChaCha8Rng, start: Start) -> Vec<Entry> {
    let mut from_block = match start {
        Start::Panel => 1,
        Start::LonePublisher | Start::LoneNodes => rng.gen_range(2 * PATIENCE..5 * PATIENCE),
    };
    let size = *[2, 3, 3, 3, 3, 4, 5, 5].choose(rng).unwrap();
    let mut seats = Vec::from_iter(0..size);
    let mut newcomers = size..;

    let mut entries = Vec::new();
    for _ in 0..*[1, 1, 2, 3].choose(rng).unwrap() {
        let most_liars = (seats.len() - 1) / 2;
        entries.push(Entry {
            from_block,
            seats: seats.clone(),
            liars: most_liars.min(rng.gen_range(1..=2)),
        });

        from_block += rng.gen_range(PATIENCE / 2..5 * PATIENCE / 2);
        let leaver = *seats.choose(rng).unwrap();
        let does_one_leave = leaver != ANCHOR && rng.gen_bool(0.7);
        seats.retain(|seat| !does_one_leave || *seat != leaver);
        if !does_one_leave || rng.gen_bool(0.5) {
            seats.extend(newcomers.next());
        }
    }
    entries
}
