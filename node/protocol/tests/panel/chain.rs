//! The simulated chain: the real quota and sizes, and a pool that loses, delays and reorders.

use std::collections::BTreeMap;

use rand::Rng;
use rand_chacha::ChaCha8Rng;
use scrutineer_chain_types::{HotkeySwap, ListPointer};
use scrutineer_config::{BlockNumber, Digest, Hotkey, SubmissionId};
use scrutineer_protocol::panel::Report;

use crate::script::{Script, TEMPO, miner_key, validator_key};
use crate::tally::{Seen, Tally};

/// The chain's own figures, which the node's constants must match.
const MAX_SPACE: usize = 3100;
const LEAST_SPACE: usize = 100;
const LARGEST_PAYLOAD: usize = 1536;

/// A block's events are its patches, then its swaps, then its other commitments.
const FIRST_SWAP_EVENT: u32 = 1000;
const FIRST_COMMITMENT_EVENT: u32 = 2000;
/// No commitment stays in the pool for longer.
pub const LONGEST_DELAY: u64 = 12;

#[derive(Default)]
pub struct Block {
    pub swaps: Vec<HotkeySwap>,
    pub commitments: Vec<Commitment>,
}

pub struct Commitment {
    pub place: SubmissionId,
    pub hotkey: Hotkey,
    pub payload: Vec<u8>,
}

struct Pooled {
    lands_at: u64,
    hotkey: Hotkey,
    payload: Vec<u8>,
}

pub struct Chain {
    pub blocks: Vec<Block>,
    pool: Vec<Pooled>,
    /// By hotkey: the block and the payload of its newest commitment.
    newest: BTreeMap<Hotkey, (BlockNumber, Vec<u8>)>,
    spent_in_the_epoch: BTreeMap<Hotkey, usize>,
    /// The part of that which went to reports that were made before the last one had landed.
    wasted_in_the_epoch: BTreeMap<Hotkey, usize>,
    rng: ChaCha8Rng,
}

impl Chain {
    pub fn new(script: &Script, rng: ChaCha8Rng) -> Self {
        let list = ListPointer {
            hash: Digest::of("list"),
            url: "https://store.example/campaigns/list.json".into(),
        };
        let published = (BlockNumber(0), list.to_string().into_bytes());
        Self {
            blocks: vec![Block::default()],
            pool: Vec::new(),
            newest: BTreeMap::from_iter(script.publisher().map(|key| (key, published))),
            spent_in_the_epoch: BTreeMap::new(),
            wasted_in_the_epoch: BTreeMap::new(),
            rng,
        }
    }

    pub fn head(&self) -> u64 {
        self.blocks.len() as u64 - 1
    }

    pub fn epoch_start(&self) -> u64 {
        self.head() - self.head() % TEMPO
    }

    pub fn commitment_of(&self, hotkey: Hotkey) -> Option<&(BlockNumber, Vec<u8>)> {
        self.newest.get(&hotkey)
    }

    pub fn has_room_for(&self, hotkey: Hotkey, payload: &[u8]) -> bool {
        fits(payload, bytes_of(&self.spent_in_the_epoch, hotkey))
    }

    /// Whether it would have, had no report landed that its seat had taken for lost and made anew.
    pub fn had_room_for(&self, hotkey: Hotkey, payload: &[u8]) -> bool {
        let wasted = bytes_of(&self.wasted_in_the_epoch, hotkey);
        fits(payload, bytes_of(&self.spent_in_the_epoch, hotkey) - wasted)
    }

    fn charge(&mut self, hotkey: Hotkey, payload: &[u8]) {
        let bytes = payload.len().max(LEAST_SPACE);
        *self.spent_in_the_epoch.entry(hotkey).or_default() += bytes;

        let newest = self.newest.get(&hotkey).map(|(block, _)| *block);
        if Report::read(payload).is_some_and(|report| Some(report.previous) < newest) {
            *self.wasted_in_the_epoch.entry(hotkey).or_default() += bytes;
        }
    }

    pub fn send(&mut self, hotkey: Hotkey, payload: Vec<u8>, tally: &mut Tally) {
        let delay = match self.rng.gen_range(0..100) {
            0..3 => return tally.note(Seen::LostCommitment),
            3..8 => self.rng.gen_range(3..=LONGEST_DELAY),
            _ => self.rng.gen_range(1..=2),
        };
        let lands_at = self.head() + delay;
        let overtakes = |it: &Pooled| it.hotkey == hotkey && it.lands_at > lands_at;
        tally.note_if(self.pool.iter().any(overtakes), Seen::OvertakenCommitment);
        self.pool.push(Pooled {
            lands_at,
            hotkey,
            payload,
        });
    }

    pub fn author(&mut self, script: &Script) {
        let number = self.head() + 1;
        if number.is_multiple_of(TEMPO) {
            self.spent_in_the_epoch.clear();
            self.wasted_in_the_epoch.clear();
        }
        let mut block = Block {
            swaps: swaps_in(script, number),
            commitments: Vec::new(),
        };

        let due = Vec::from_iter(self.pool.extract_if(.., |it| it.lands_at <= number));
        for (event, pooled) in (FIRST_COMMITMENT_EVENT..).zip(due) {
            let Pooled {
                hotkey, payload, ..
            } = pooled;
            if !self.has_room_for(hotkey, &payload) {
                continue;
            }
            let place = SubmissionId {
                block: BlockNumber(number),
                event,
            };
            self.charge(hotkey, &payload);
            self.newest.insert(hotkey, (place.block, payload.clone()));
            block.commitments.push(Commitment {
                place,
                hotkey,
                payload,
            });
        }
        self.blocks.push(block);
    }
}

fn bytes_of(by_hotkey: &BTreeMap<Hotkey, usize>, hotkey: Hotkey) -> usize {
    by_hotkey.get(&hotkey).copied().unwrap_or(0)
}

fn fits(payload: &[u8], spent: usize) -> bool {
    payload.len() <= LARGEST_PAYLOAD && spent + payload.len().max(LEAST_SPACE) <= MAX_SPACE
}

fn swaps_in(script: &Script, block: u64) -> Vec<HotkeySwap> {
    let mut keys = Vec::new();
    for (number, role) in script.roles.iter().enumerate() {
        if role.swaps_at == Some(block) {
            keys.push([false, true].map(|it| validator_key(number, it)));
        }
    }
    for (number, swaps_at) in (0..).zip(&script.miners_swap_at) {
        if *swaps_at == Some(block) {
            keys.push([false, true].map(|it| miner_key(number, it)));
        }
    }

    let events = (FIRST_SWAP_EVENT..).zip(keys);
    let swaps = events.map(|(event, [old, new])| HotkeySwap {
        block: BlockNumber(block),
        event,
        old,
        new,
    });
    swaps.collect()
}
