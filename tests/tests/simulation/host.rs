//! The fake evaluator. A patch is the text of its play, and a miner's store serves whatever its URL ends with.
//!
//! A patch's words are its kind, its share of the time, its number, and any file that it contests. A tree
//! is its patches, parted by `+`.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use rand::Rng;
use rand_chacha::ChaCha8Rng;
use scrutineer::harness::{Evaluate, Fetch, Machine};
use scrutineer_config::{Campaign, CampaignId, Digest, Hotkey, PatchHash};
use scrutineer_evaluator::Slot;
use scrutineer_report::{
    Arrival, Batch, Failure, Image, Inspection, Job, Measurements, Merge, Merged, Pushed, Reason,
    Report, RequestSample, Sequence, TimeSpent,
};

use super::chain::BLOCK;
use super::script::{CONTESTED_FILE, GAIN, Play, Sabotage};

const HOST_FAULTS: f64 = 0.01;
/// By a saboteur. It is more than a gain makes up for, so no challenger wins on such a tree.
const SLOWDOWN: f64 = 3.0;

/// `number` keeps two equal plays apart.
pub fn patch(play: Play, number: usize) -> String {
    match play {
        Play::Honest(time) => format!("honest_{time}_{number}"),
        Play::Favoured => format!("favoured_1.3_{number}"),
        Play::WrongOutput => format!("wrong_0.5_{number}"),
        Play::Crash => format!("crash_1_{number}"),
        Play::DeadUrl => format!("dead_1_{number}"),
        Play::Gain(file, None) => format!("honest_{GAIN}_{number}_{file}"),
        Play::Gain(file, Some(Sabotage::Slows)) => format!("slows_{GAIN}_{number}_{file}"),
        Play::Gain(file, Some(Sabotage::Breaks)) => format!("breaks_{GAIN}_{number}_{file}"),
        Play::Conflict(time) => format!("honest_{time}_{number}_{CONTESTED_FILE}"),
        _ => format!("unpaid_0.1_{number}"),
    }
}

fn layers_of(tree: &[u8]) -> Vec<&str> {
    let tree = str::from_utf8(tree).unwrap();
    tree.split_terminator('+').collect()
}

fn file_of(patch: &str) -> Option<&str> {
    patch.split('_').nth(3)
}

/// A patch conflicts where its file differs between its base and the other tree.
fn merged(merge: Merge<'_>) -> Merged {
    let patch = str::from_utf8(merge.patch).unwrap();
    let base = layers_of(merge.base);
    let mut layers = layers_of(merge.onto);

    let is_in_one_only = |layer: &&&str| base.contains(layer) != layers.contains(layer);
    let differences = base.iter().chain(&layers).filter(is_in_one_only);
    let mut files = differences.filter_map(|layer| file_of(layer));
    if files.any(|file| Some(file) == file_of(patch)) {
        return Merged::Conflict("both change the same lines".into());
    }
    layers.push(patch);
    Merged::Tree(layers.join("+").into())
}

/// Of one start's output. An odd token is not the model's.
fn gaps_of<'a>(sequences: impl Iterator<Item = &'a Sequence>) -> Vec<Vec<f64>> {
    let outputs = sequences.map(|sequence| sequence.output.iter());
    outputs
        .map(|tokens| tokens.map(|token| f64::from(token % 2)).collect())
        .collect()
}

pub struct Host {
    pub noise: f64,
    pub is_a_liar: bool,
    /// Whether saboteurs' patches have begun to do their harm.
    pub is_sabotaged: Arc<AtomicBool>,
    pub rng: Mutex<ChaCha8Rng>,
}

impl Host {
    /// Takes a while, and sometimes fails for the host. Returns a draw that is nearly normal.
    async fn work(&self) -> Result<f64, Failure> {
        tokio::time::sleep(BLOCK / 4).await;
        let rng = &mut *self.rng.lock().unwrap();
        if rng.gen_bool(HOST_FAULTS) {
            return Err(Failure::host("Docker is down"));
        }
        Ok((0..12).map(|_| rng.r#gen::<f64>()).sum::<f64>() - 6.0)
    }

    /// What the patch multiplies the time of any tree by.
    fn share_of(&self, patch: &str) -> Result<f64, Failure> {
        let words = Vec::from_iter(patch.split('_'));
        let share: f64 = words[1].parse().unwrap();
        let is_sabotaged = self.is_sabotaged.load(Ordering::Relaxed);
        let crash = Failure::new(Reason::EngineCrashed, "it exited");
        match words[0] {
            "crash" => Err(crash),
            "breaks" if is_sabotaged => Err(crash),
            "slows" if is_sabotaged => Ok(SLOWDOWN * share),
            "favoured" if self.is_a_liar => Ok(0.3),
            _ => Ok(share),
        }
    }
}

#[async_trait]
impl Fetch for Host {
    async fn ask_peers(&self, _: &Campaign, _: Hotkey, _: PatchHash) -> Result<Vec<u8>, Failure> {
        Err(Failure::host("no peer serves patches"))
    }

    async fn fetch(
        &self,
        _: &Campaign,
        _: Hotkey,
        url: &str,
        _: PatchHash,
    ) -> Result<Vec<u8>, Failure> {
        self.work().await?;
        let patch = url
            .rsplit('/')
            .next()
            .filter(|patch| !patch.starts_with("dead"));
        patch
            .map(Vec::from)
            .ok_or_else(|| Failure::new(Reason::FetchFailed, "404"))
    }
}

#[async_trait]
impl Evaluate for Host {
    async fn machine(&self, _: &Slot) -> Machine {
        Machine::default()
    }

    async fn take_slot(&self, _: &Campaign) -> Result<Slot, Failure> {
        Ok(Slot::default())
    }

    async fn merge(&self, _: &Campaign, merge: Merge<'_>) -> Result<Merged, Failure> {
        Ok(merged(merge))
    }

    async fn gate_on(&self, _: &Campaign, _: &[u8], patch: &[u8]) -> Result<Inspection, Failure> {
        self.work().await.map(|_| Inspection {
            files: Vec::new(),
            fingerprint: Digest::of(patch),
            sketch: Default::default(),
        })
    }

    async fn build(&self, _: &Campaign, patch: Option<&[u8]>) -> Result<Image, Failure> {
        let id = String::from_utf8(patch.unwrap_or(b"baseline_1").into()).unwrap();
        Ok(Image {
            id,
            tag: String::new(),
            build_log: String::new(),
        })
    }

    async fn check_build(&self, _: &Campaign, _: &[u8]) -> Result<(), Failure> {
        self.work().await.map(drop)
    }

    async fn check_imports(&self, _: &Campaign, _: &[u8]) -> Result<(), Failure> {
        self.work().await.map(drop)
    }

    async fn push(&self, _: &Campaign, _: &Image) -> Result<Option<Pushed>, Failure> {
        Ok(None)
    }

    async fn run_in(&self, _: &Slot, campaign: &Campaign, job: &Job, _: Option<&[u8]>) -> Report {
        let luck = self.work().await?;
        let mut time = 1.0;
        for patch in job.image_id.split('+') {
            time *= self.share_of(patch)?;
        }
        let is_wrong = job.image_id.starts_with("wrong");
        let workload = &campaign.workload;
        let rng = &mut *self.rng.lock().unwrap();
        let micros = (1e5 * time * (luck * self.noise).exp()) as u64;
        let tokens = u64::from(workload.output_tokens);
        // The model's own tokens are even.
        let mut text =
            |count, odd| Vec::from_iter((0..count).map(|_| 2 * rng.gen_range(0..75_000) + odd));
        let mut request = |_| RequestSample {
            sequence: Sequence {
                prompt: text(workload.max_input_tokens.unwrap_or(1), 0),
                output: text(workload.output_tokens, u32::from(is_wrong)),
            },
            arrivals: (1..=tokens)
                .map(|token| Arrival {
                    micros: micros * token / tokens,
                    tokens: 1,
                })
                .collect(),
        };
        let batch = |_| Batch {
            micros,
            requests: (0..workload.requests_per_batch).map(&mut request).collect(),
        };
        let batches = Vec::from_iter((0..workload.batches).map(batch));

        let mut gaps = Vec::from_iter(job.verify.iter().map(|start| gaps_of(start.iter())));
        if job.verifies_itself {
            let requests = batches.iter().flat_map(|batch| &batch.requests);
            gaps.push(gaps_of(requests.map(|request| &request.sequence)));
        }
        Ok(Measurements {
            batches,
            gaps,
            totals: None,
            spent: TimeSpent::default(),
        })
    }

    async fn remove_images(&self, _: &[PatchHash]) -> Result<(), Failure> {
        Ok(())
    }

    async fn remove_assets(&self, _: &[Campaign], _: &[Campaign]) -> Result<(), Failure> {
        Ok(())
    }

    fn loaded_campaigns(&self) -> BTreeSet<CampaignId> {
        BTreeSet::new()
    }

    fn unload(&self, _: CampaignId) {}

    async fn remove_containers(&self) -> Result<(), Failure> {
        Ok(())
    }
}
