//! What a seed decides: the campaign, what miners do and should get, and what goes wrong when.

use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use scrutineer_chain::{Block, Commitment, CommitmentEvent, Transfer};
use scrutineer_config::{
    Account, BlockNumber, Campaign, GitCommit, Hotkey, PatchHash, Position, Rao,
};
use scrutineer_tests::merged;
use serde_json::json;

use super::host::patch;

pub const NOISES: [f64; 3] = [0.005, 0.01, 0.03];
/// Between the two best patches.
pub const GAPS: [f64; 5] = [0.0, 0.01, 0.02, 0.05, 0.2];
/// Nothing goes wrong from this block on.
pub const CALM: u64 = 30;
pub const MINERS: u8 = 6;
/// The miner whose patch the liar favours.
pub const ACCOMPLICE: u8 = 5;
pub const NODES: usize = 5;
/// Each seed has one of these limits on retimings. No run lasts a day, so each is a limit in all.
const RETIMING_STARTS: [u32; 4] = [0, 16, 0, 32];
/// Where gains stack, every play but the sequel is in this block or an earlier one.
pub const LAST_BEFORE_THE_SEQUEL: u64 = 10;
/// What each [`Play::Gain`] multiplies a tree's time by. No noise here can hide it.
pub const GAIN: f64 = 0.6;
/// The file that the first gain changes, and so does the conflict.
pub const CONTESTED_FILE: char = 'a';

pub fn miner(number: u8) -> Hotkey {
    Hotkey(Account([number + 1; 32]))
}

/// Besides inventing its accomplice's timings.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Lie {
    NothingMore,
    /// It never sees the first commitment.
    Omit,
    /// It signs another log from this block on.
    Fork(u64),
    /// Its files are changed on their way.
    Forge,
    /// It serves nothing from this block on.
    Vanish(u64),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Play {
    /// Its time, as a share of the baseline's.
    Honest(f64),
    Favoured,
    WrongOutput,
    Crash,
    /// These two take the first submission's.
    CopyTheHash,
    ReuseThePayment,
    Underpay,
    PayLate,
    DeadUrl,
    /// Where gains stack, it speeds up any tree by changing this file.
    Gain(char, Option<Sabotage>),
    /// It conflicts with the first gain, and takes this share of the baseline's time.
    Conflict(f64),
}

/// What a gain does to every tree that holds it, from the sequel on.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Sabotage {
    Slows,
    Breaks,
}

impl Play {
    /// Whether it must win, where gains stack.
    pub fn is_a_sure_winner(self) -> bool {
        match self {
            Self::Gain(..) => true,
            Self::Conflict(time) => time < GAIN,
            _ => false,
        }
    }

    pub fn is_a_saboteur(self) -> bool {
        matches!(self, Self::Gain(_, Some(_)))
    }

    /// The state or reason that it must end with.
    pub fn verdict(self) -> &'static str {
        match self {
            Self::Conflict(_) if !self.is_a_sure_winner() => "needs_rebase",
            Self::Honest(_) | Self::Favoured | Self::Gain(..) | Self::Conflict(_) => "scored",
            Self::WrongOutput => "wrong_output",
            Self::Crash => "engine_crashed",
            Self::CopyTheHash => "duplicate_patch",
            Self::ReuseThePayment => "payment_already_used",
            Self::Underpay => "payment_below_fee",
            Self::PayLate => "payment_after_commitment",
            Self::DeadUrl => "fetch_failed",
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub enum Mishap {
    Crash(usize),
    Restart(usize),
    Gap(usize),
    Reconnect(usize),
    /// A newcomer takes this miner's uid.
    Deregister(u8),
}

#[derive(Debug)]
pub struct Script {
    pub seed: u64,
    /// Into [`NOISES`] and [`GAPS`].
    pub cell: (usize, usize),
    /// Whether the three evaluators are a panel. Each is otherwise its own lone seat.
    pub has_a_panel: bool,
    pub pays_the_leader_alone: bool,
    /// Whether gains stack. The last play is then the **sequel**, which waits for the others' verdicts.
    pub stacks: bool,
    /// Every node's `retiming.starts_per_day`.
    pub retiming_starts: u32,
    pub lie: Lie,
    /// Block, miner and play, in chain order.
    pub plays: Vec<(u64, u8, Play)>,
    /// In tenths of a block, in order.
    pub mishaps: Vec<(u64, Mishap)>,
}

impl Script {
    pub fn of(seed: u64) -> Self {
        let rng = &mut ChaCha8Rng::seed_from_u64(seed);
        let cell = (
            seed as usize % NOISES.len(),
            seed as usize / NOISES.len() % GAPS.len(),
        );
        let mut plays = vec![
            (3, 0, Play::Honest(0.8)),
            (
                rng.gen_range(4..20),
                1,
                Play::Honest(0.8 * (1.0 - GAPS[cell.1])),
            ),
        ];
        plays.push((rng.gen_range(4..20), ACCOMPLICE, Play::Favoured));
        for miner in 2..ACCOMPLICE {
            use Play::*;
            let others = [
                Honest(rng.gen_range(0.95..1.2)),
                WrongOutput,
                Crash,
                CopyTheHash,
                ReuseThePayment,
                Underpay,
                PayLate,
                DeadUrl,
            ];
            let play = *others.choose(rng).unwrap();
            plays.push((
                rng.gen_range(4..20),
                if play == ReuseThePayment { 0 } else { miner },
                play,
            ));
        }
        plays.sort_by_key(|(block, ..)| *block);

        let mut mishaps = Vec::new();
        for _ in 0..rng.gen_range(3..9) {
            let node = rng.gen_range(0..NODES);
            let from = rng.gen_range(20..10 * CALM - 60);
            let [begin, end] = if rng.gen_bool(0.6) {
                [Mishap::Crash, Mishap::Restart]
            } else {
                [Mishap::Gap, Mishap::Reconnect]
            };
            mishaps.extend([
                (from, begin(node)),
                (from + rng.gen_range(1..60), end(node)),
            ]);
        }
        mishaps.extend(rng.gen_bool(0.4).then(|| {
            (
                rng.gen_range(200..10 * CALM),
                Mishap::Deregister(rng.gen_range(0..2)),
            )
        }));
        mishaps.sort_by_key(|(tick, _)| *tick);
        let turn = rng.gen_range(8..CALM);
        let lie = *[
            Lie::NothingMore,
            Lie::NothingMore,
            Lie::Omit,
            Lie::Fork(turn),
            Lie::Forge,
            Lie::Vanish(turn),
        ]
        .choose(rng)
        .unwrap();
        let pays_the_leader_alone: bool = rng.r#gen();

        let stacks = matches!(seed % 11, 3 | 9);
        if stacks {
            plays = stacking_plays(rng);
        }
        Self {
            seed,
            cell,
            has_a_panel: matches!(seed % 7, 1 | 3 | 5),
            pays_the_leader_alone: pays_the_leader_alone && !stacks,
            stacks,
            retiming_starts: RETIMING_STARTS[seed as usize % RETIMING_STARTS.len()],
            lie,
            plays,
            mishaps,
        }
    }

    /// Adds the plays that are due in this block.
    pub fn fill(&self, campaign: &Campaign, block: &mut Block) {
        for (number, (due, ..)) in self.plays.iter().enumerate() {
            if *due == block.number.0 {
                self.add_a_play(number, campaign, campaign.engine.baseline_commit, block);
            }
        }
    }

    /// Its patch is written on the tree with this name.
    pub fn add_the_sequel(&self, campaign: &Campaign, base: GitCommit, block: &mut Block) {
        self.add_a_play(self.plays.len() - 1, campaign, base, block);
    }

    /// Each play has three places in its block: a payment, its commitment, and a payment that is late.
    fn add_a_play(&self, number: usize, campaign: &Campaign, base: GitCommit, block: &mut Block) {
        let (_, who, play) = self.plays[number];
        let (first_block, _, first_play) = self.plays[0];
        let hotkey = miner(who);
        let this_block = block.number;
        let place = |offset: u32| Position {
            block: this_block,
            extrinsic: 3 * number as u32 + offset,
        };

        let fee = &campaign.fees[0];
        let paid_at = place(if play == Play::PayLate { 2 } else { 0 });
        block.transfers.push(Transfer {
            position: paid_at,
            event: paid_at.extrinsic,
            from: hotkey.0,
            to: fee.recipient,
            amount: Rao(fee.amount.0 - u64::from(play == Play::Underpay)),
        });

        let patch = if play == Play::CopyTheHash {
            patch(first_play, 0)
        } else {
            patch(play, number)
        };
        let payment = if play == Play::ReuseThePayment {
            Position {
                block: BlockNumber(first_block),
                extrinsic: 0,
            }
        } else {
            paid_at
        };
        let commitment = Commitment {
            campaign_id: campaign.id,
            baseline_commit: base,
            patch_hash: PatchHash::of(patch.as_bytes()),
            retrieval_url: format!("https://store.example/{hotkey}/{patch}"),
            payment: Some(payment),
        };
        let position = place(1);
        block.commitments.push(CommitmentEvent {
            position,
            event: position.extrinsic,
            hotkey,
            coldkey: hotkey.0,
            payload: commitment.to_string().into(),
        });
    }

    pub fn has_a_saboteur(&self) -> bool {
        self.plays.iter().any(|(.., play)| play.is_a_saboteur())
    }

    /// Whether it neither crashes nor loses its endpoint.
    pub fn spares(&self, node: usize) -> bool {
        let mut mishaps = self.mishaps.iter().map(|(_, mishap)| *mishap);
        !mishaps.any(|it| matches!(it, Mishap::Crash(hit) | Mishap::Gap(hit) if hit == node))
    }

    pub fn noise(&self) -> f64 {
        NOISES[self.cell.0]
    }

    pub fn campaign(&self) -> Campaign {
        let sample = Campaign::parse(
            include_str!("../../../config/tests/format-2.toml"),
            "sample".as_ref(),
        )
        .unwrap();
        let rule = if self.pays_the_leader_alone {
            "leader"
        } else {
            "contribution"
        };
        let changes = json!({
            "opens_at_block": 1,
            "fees": [{"from_block": 1, "amount_tao": "0.5", "recipient": sample.fees[0].recipient}],
            "intake": {"fetch_deadline_blocks": 4},
            "workload": {"requests_per_batch": 1, "output_tokens": 2},
            "calibration": {"noise": self.noise()},
            "emission": {"rule": rule, "stacks": self.stacks, "decay_blocks": 500},
        });
        Campaign::parse(
            &merged(json!(sample), changes).to_string(),
            "simulated".as_ref(),
        )
        .unwrap()
    }
}

/// Two independent gains, of which one may be a saboteur's, a conflict, the accomplice's patch, and
/// a third gain as the sequel.
fn stacking_plays(rng: &mut ChaCha8Rng) -> Vec<(u64, u8, Play)> {
    let kinds = [None, Some(Sabotage::Slows), Some(Sabotage::Breaks)];
    let mut sabotages = [*kinds.choose(rng).unwrap(), None];
    sabotages.shuffle(rng);
    // The first loses to the gain that it conflicts with, and the second beats both gains together.
    let conflicts_time = if rng.gen_bool(0.7) { 0.75 } else { 0.2 };

    let mut plays = vec![(3, 0, Play::Gain(CONTESTED_FILE, sabotages[0]))];
    for (who, play) in [
        (1, Play::Gain('b', sabotages[1])),
        (2, Play::Conflict(conflicts_time)),
        (ACCOMPLICE, Play::Favoured),
    ] {
        plays.push((rng.gen_range(4..=LAST_BEFORE_THE_SEQUEL), who, play));
    }
    plays.sort_by_key(|(block, ..)| *block);
    plays.push((u64::MAX, 3, Play::Gain('c', None)));
    plays
}
