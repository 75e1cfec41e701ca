//! A lone seat on a simulated host, in a campaign whose gains stack. Its panel evicts at once
//! whomever it blames.

use std::collections::BTreeMap;

use scrutineer_chain_types::Commitment;
use scrutineer_config::{Account, BlockNumber, Campaign, Hotkey, PatchHash, SubmissionId};
use scrutineer_protocol::panel::Alignment;
use scrutineer_protocol::play::Answer;
use scrutineer_protocol::round::{Phase, Round};
use scrutineer_protocol::standing::Standing;
use scrutineer_protocol::submission::Submission;
use scrutineer_protocol::swaps::Swaps;
use scrutineer_protocol::{retimings, round_progress};
use scrutineer_report::{Failure, Grade, Measurements, Report, Totals};
use scrutineer_weights::{Challenger, Entrants, Footing, Layer, Next, Step, judge};

use crate::world::{LEAD, Patch, World, gaining};

/// Two minutes pass with each start.
const BLOCKS_PER_START: u64 = 10;

pub struct StackedSeat {
    world: World,
    campaign: Campaign,
    standing: Standing,
    newest_round: Option<Round>,
    pub tip: BlockNumber,
    /// What each patch adds to any tree that holds it.
    pub layers: BTreeMap<SubmissionId, Patch>,
    pub starts: u32,
    /// Those of them for which races would have waited.
    pub awaited_starts: u32,
}

impl StackedSeat {
    pub fn on(world: World) -> Self {
        let mut campaign = world.campaign().clone();
        campaign.emission.stacks = true;
        Self {
            world,
            campaign,
            standing: Standing::default(),
            newest_round: None,
            tip: BlockNumber(1),
            layers: BTreeMap::new(),
            starts: 0,
            awaited_starts: 0,
        }
    }

    /// Races a patch that is written on the leader's tree, once. Returns it if it has won.
    pub fn race(&mut self, gain: f64) -> Option<SubmissionId> {
        let submission = self.submission();
        let id = submission.id;
        self.layers.insert(id, gaining(gain - LEAD));
        let mut challenger = Challenger::new(id);
        challenger.footing = Some(Footing::OnTheLeader);

        let swaps = Swaps::default();
        let standing = &self.standing;
        let entrants =
            standing.entrants_of_a_race(&self.campaign, &swaps, self.tip, vec![challenger]);
        self.run(entrants, &[submission]);
        self.standing.stack().has_won(id).then_some(id)
    }

    /// Runs the next retiming, if that begins before `end`. Returns whether it did.
    pub fn retime_before(&mut self, end: BlockNumber) -> bool {
        let swaps = Swaps::default();
        let next = retimings::next(&self.campaign, &self.standing, &swaps, self.tip, None);
        let Some(next) = next.filter(|next| next.due_at.max(self.tip) < end) else {
            return false;
        };

        self.tip = self.tip.max(next.due_at);
        let entrants = self.standing.entrants_of_a_retiming(next.retiming);
        self.run(entrants, &[]);
        true
    }

    pub fn evicted(&self) -> Vec<SubmissionId> {
        self.standing.stack().evicted
    }

    pub fn holds_races(&self) -> bool {
        let swaps = Swaps::default();
        self.standing.holds_races(&self.campaign, &swaps, self.tip)
    }

    fn submission(&self) -> Submission {
        let id = SubmissionId {
            block: self.tip,
            event: 0,
        };
        let commitment = Commitment {
            campaign_id: self.campaign.id,
            baseline_commit: self.standing.stack().leaders_tree().name(&self.campaign),
            patch_hash: PatchHash::of(id.to_string().as_bytes()),
            retrieval_url: String::new(),
            payment: None,
        };
        let miner = Hotkey(Account([1; 32]));
        Submission::new(id, self.campaign.id, miner, Some(commitment), 0)
    }

    fn run(&mut self, entrants: Entrants, challengers: &[Submission]) {
        let previous = self.newest_round.as_ref();
        let mut round = round_progress::open(&self.campaign, previous, entrants, self.tip, [0; 32]);

        let mut reports = Vec::new();
        while let Next::Run(step) = round.judgement.next.clone() {
            let entry = step.contender.entry();
            let tree = entry.map(|id| self.tree_of(&round.entrants, id));
            let prompt_set = step.prompt_set.map(u64::from);
            let prompts = prompt_set.map(|set| (round.ordinal << 32) | set);
            let answer = self.world.start(tree, prompts);

            reports.push(report(&step, round.steps.len(), answer));
            round.steps.push(step);
            round.judgement = judge(&self.campaign, &round.entrants, &reports);
        }
        round.phase = Phase::Ended;

        let starts = round.steps.len() as u32;
        self.starts += starts;
        if round.entrants.purpose.is_an_inquiry() {
            self.awaited_starts += starts;
        }
        self.tip.0 += BLOCKS_PER_START * u64::from(starts);

        let swaps = Swaps::default();
        self.standing = self
            .standing
            .after(&self.campaign, &swaps, &round, challengers);
        self.newest_round = Some(round);
        self.evict_the_blamed();
    }

    /// How the entrant's whole tree behaves. No two of its layers may have slow starts.
    fn tree_of(&self, entrants: &Entrants, id: SubmissionId) -> Patch {
        let stack = self.standing.stack();
        let tree = match entrants.footing_of(id) {
            Some(_) => stack.leaders_tree().with(id),
            None => stack.tree_of(Some(id)),
        };

        let mut whole = gaining(-LEAD);
        for layer in tree.layers().iter().map(|id| self.layers[id]) {
            whole.speed += layer.speed;
            whole.crashes += layer.crashes;
            whole.slow_share += layer.slow_share;
            whole.slowdown += layer.slowdown;
        }
        whole
    }

    fn evict_the_blamed(&mut self) {
        let mut evicted = self.evicted();
        let evictions_before = evicted.len();
        for winner in &self.standing.grounds.winners {
            let is_condemned = winner.layer.as_ref().is_some_and(Layer::is_condemned);
            if is_condemned && !evicted.contains(&winner.id()) {
                evicted.push(winner.id());
            }
        }
        if evicted.len() == evictions_before {
            return;
        }

        let alignment = Alignment {
            campaign: self.campaign.id,
            number: 0,
            after_round: 0,
            kept: self.standing.credits.len(),
            adopted: Vec::new(),
            evicted,
            sent_back: Vec::new(),
        };
        self.standing = self.standing.aligned(&self.campaign, &alignment);
    }
}

/// That of the round's start at this `place`. Every output passes its verification.
fn report(step: &Step, place: usize, answer: Answer) -> Report {
    let seconds = match answer {
        Answer::Seconds(seconds) => seconds,
        Answer::Failure(reason) => return Err(Failure::new(reason, "")),
    };
    let totals = Totals {
        start: place,
        micros: seconds * 1e6,
        latencies_ms: None,
        repeats_more_than: Vec::new(),
        grades: vec![Grade::Within; step.verify.len()],
    };
    Ok(Measurements {
        totals: Some(Box::new(totals)),
        ..Measurements::default()
    })
}
