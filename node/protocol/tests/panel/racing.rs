//! A seat's own judging: the real schedule and races, on a host that draws noisy times.

use std::collections::{BTreeMap, BTreeSet};

use rand::Rng;
use rand_chacha::ChaCha8Rng;
use scrutineer_config::{Account, BlockNumber, Campaign, Digest, SubmissionId};
use scrutineer_protocol::panel::{Alignment, OwnWork, Panel};
use scrutineer_protocol::round::Round;
use scrutineer_protocol::schedule::{Duty, Queue, Task};
use scrutineer_protocol::standing::{Standing, events_due};
use scrutineer_protocol::submission::{Event, Submission};
use scrutineer_protocol::{builds, retimings, round_progress, turns};
use scrutineer_report::{
    Failure, Grade, Image, Inspection, Measurements, Reason, Report, Sketch, Totals,
};
use scrutineer_weights::{Entrants, Next, Purpose, Quorum, Step, judge};
use serde::{Deserialize, Serialize};

use crate::ledger::Ledger;
use crate::script::{Play, Script};

/// The operator's limit. No history lasts a day, so it is a limit in all.
const RETIMING_STARTS: u32 = 60;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Races {
    standing: Standing,
    newest_round: Option<Round>,
    /// Those of the newest round's starts.
    reports: Vec<Report>,
    last_turns: BTreeMap<Account, u64>,
    /// That of each challenger's newest race.
    quorums: BTreeMap<SubmissionId, Quorum>,
}

impl Ledger {
    pub fn running_round(&self) -> Option<&Round> {
        let newest = self.races.newest_round.as_ref();
        newest.filter(|round| round.is_running())
    }

    pub fn own_work(&self, panel: &Panel) -> OwnWork {
        let mut quorums = self.races.quorums.clone();
        quorums.retain(|id, _| !self.is_decided(panel, *id));
        let standing = &self.races.standing;
        let mut own = OwnWork::new(standing, panel, &self.submissions, &quorums, |_| false);

        if panel.founding.is_some() {
            let undecided = self.undecided.iter().filter(|id| !panel.is_closed(**id));
            own.undecided = undecided.map(|id| self.submissions[id].clone()).collect();
        }
        own.first_running = self.running_round().map(|round| round.ordinal);
        own
    }

    /// The seat has had its last word on every commitment before this block.
    pub fn own_judging_until(&self) -> BlockNumber {
        let open = self.open_submissions().map(|it| it.id.block);
        open.min().unwrap_or(BlockNumber(self.cursor))
    }

    fn open_submissions(&self) -> impl Iterator<Item = &Submission> {
        let all = self.submissions.values();
        all.filter(|it| !it.last().is_settled())
    }

    /// Fetches, gates and builds each patch that has reached this validator. Returns whether any had.
    pub fn build(&mut self, script: &Script, validator: usize, now: u64) -> bool {
        let mut has_built = false;
        for submission in self.submissions.values_mut() {
            let patch = script.patch(submission.id).unwrap();
            let is_awaited = matches!(submission.last(), Event::PickedUp { .. });
            if is_awaited && patch.reaches_at[validator] <= now {
                let events = events_of_a_build(submission, patch.play);
                advance(submission, events);
                has_built = true;
            }
        }
        has_built
    }

    /// No round may run. Returns whether the seat was out of line.
    pub fn come_in_line(&mut self, campaign: &Campaign, panel: &Panel) -> bool {
        let Some(alignment) = Alignment::due(campaign.id, panel, &self.own_work(panel)) else {
            return false;
        };
        self.races.standing = self.races.standing.aligned(campaign, &alignment);
        for id in &alignment.sent_back {
            let submission = self.submissions.get_mut(id).unwrap();
            advance(submission, Alignment::sending_back());
        }
        true
    }

    /// Opens the round that the schedule asks for, if any.
    pub fn open_a_round(&mut self, campaign: &Campaign, panel: &Panel) {
        let tip = BlockNumber(self.cursor - 1);
        let standing = &self.races.standing;
        let limit = Some(RETIMING_STARTS);
        let open = Vec::from_iter(self.open_submissions().cloned());
        let ids = open.iter().map(|it| it.id);
        let queue = Queue {
            stacking: None,
            campaign,
            duty: Duty::Rounds,
            decided: ids.filter(|id| self.is_decided(panel, *id)).collect(),
            open,
            running: Vec::new(),
            driven: BTreeSet::new(),
            swaps: self.swaps.clone(),
            tip: Some(tip),
            is_turn_of_the_troubled: false,
            last_turns: self.races.last_turns.clone(),
            retiming: retimings::next(campaign, standing, &self.swaps, tip, limit),
            is_host_idle: true,
            may_begin_work: true,
        };

        match queue.next_task() {
            Task::OpenRace(challengers) => {
                let entrants = standing.entrants_of_a_race(campaign, &self.swaps, tip, challengers);
                self.open(campaign, entrants, tip);
            }
            Task::OpenRetiming(retiming) => {
                self.open(campaign, standing.entrants_of_a_retiming(retiming), tip);
            }
            Task::Dismiss(dismissals) => {
                for dismissal in dismissals {
                    let submission = self.submissions.get_mut(&dismissal.submission.id);
                    advance(submission.unwrap(), [dismissal.event]);
                }
                self.open_a_round(campaign, panel);
            }
            Task::DriveRound(_) | Task::Build(_) | Task::Nothing => {}
        }
    }

    fn open(&mut self, campaign: &Campaign, entrants: Entrants, tip: BlockNumber) {
        let races = &mut self.races;
        let previous = races.newest_round.as_ref();
        let round = round_progress::open(campaign, previous, entrants, tip, [0; 32]);

        for challenger in &round.entrants.challengers {
            let submission = self.submissions.get_mut(&challenger.id).unwrap();
            advance(submission, [round_progress::assignment(&round)]);
            races.last_turns.insert(submission.owner(), round.ordinal);
            if let Purpose::Race(bar) = round.entrants.purpose {
                races.quorums.insert(challenger.id, bar.quorum);
            }
        }
        races.newest_round = Some(round);
        races.reports.clear();
    }

    /// Runs the running round's next start. Returns whether the round has ended.
    pub fn run_a_start(&mut self, script: &Script, rng: &mut ChaCha8Rng) -> bool {
        let campaign = &*script.campaign;
        let reports = &mut self.races.reports;
        let mut round = self.races.newest_round.take().unwrap();

        if let Next::Run(step) = round.judgement.next.clone() {
            round.steps.truncate(reports.len());
            reports.push(time(script, &step, reports.len(), rng));
            round.steps.push(step);
            let judgement = judge(campaign, &round.entrants, reports);
            round_progress::after_a_start(&mut round, judgement, false);
        }

        let has_ended = !matches!(round.judgement.next, Next::Run(_));
        if has_ended {
            round = self.end(campaign, round);
        }
        self.races.newest_round = Some(round);
        has_ended
    }

    fn end(&mut self, campaign: &Campaign, round: Round) -> Round {
        let standing = &mut self.races.standing;
        let round = turns::end(round, campaign, standing, &self.swaps, false);

        let mut challengers = Vec::new();
        for challenger in &round.entrants.challengers {
            let submission = self.submissions.get_mut(&challenger.id).unwrap();
            advance(submission, events_due(submission, &round));
            challengers.push(submission.clone());
        }
        *standing = standing.after(campaign, &self.swaps, &round, &challengers);
        round
    }
}

fn time(script: &Script, step: &Step, place: usize, rng: &mut ChaCha8Rng) -> Report {
    let speed = match step.contender.entry() {
        Some(id) => script.speed_of(id),
        None => Some(0.0),
    };
    let speed = speed.ok_or_else(|| Failure::new(Reason::EngineCrashed, ""))?;

    // Nearly normal.
    let luck = (0..12).map(|_| rng.r#gen::<f64>()).sum::<f64>() - 6.0;
    let totals = Totals {
        start: place,
        micros: 1e8 * (luck * script.campaign.calibration.noise - speed).exp(),
        latencies_ms: None,
        repeats_more_than: Vec::new(),
        grades: vec![Grade::Within; step.verify.len()],
    };
    Ok(Measurements {
        totals: Some(Box::new(totals)),
        ..Measurements::default()
    })
}

fn events_of_a_build(submission: &Submission, play: Play) -> Vec<Event> {
    if play == Play::Unbuildable {
        return vec![Event::Rejected(Failure::new(Reason::SyntaxError, ""))];
    }
    let patch_hash = submission.patch_hash().unwrap();
    let inspection = Inspection {
        files: Vec::new(),
        fingerprint: Digest([0; 32]),
        sketch: Sketch::default(),
    };
    let image = Image {
        id: String::new(),
        tag: String::new(),
        build_log: String::new(),
    };

    let mut events = vec![
        Event::Fetched {
            size: 1,
            patch_hash,
        },
        Event::Verified {
            identity: String::new(),
            patch_hash,
        },
    ];
    events.extend(builds::gates_passed(&inspection, None));
    events.extend(builds::built(image, None));
    events
}

fn advance(submission: &mut Submission, events: impl IntoIterator<Item = Event>) {
    for event in events {
        submission.append(event, 0).unwrap();
    }
}
