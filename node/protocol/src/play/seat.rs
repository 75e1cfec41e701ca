//! One seat of a played contest: its queue, its rounds and its own standing.

use std::collections::{BTreeMap, BTreeSet};

use scrutineer_config::{Account, BlockNumber, Campaign, Digest, Hotkey, SubmissionId};
use scrutineer_weights::{Entrants, Next, judge};

use super::engines::{self, Engines};
use super::{Host, PlayError, advance};
use crate::panel::{Alignment, OwnWork, Panel, Report, SealedFinding, Seat, Verdict};
use crate::round::{Phase, Round};
use crate::schedule::{Duty, Queue, Task};
use crate::standing::{Standing, events_due};
use crate::submission::Submission;
use crate::swaps::Swaps;
use crate::{retimings, round_progress, turns};

/// Two minutes pass with each start.
const BLOCKS_PER_START: u64 = 10;

/// What all seats see.
#[derive(Clone, Copy)]
pub(super) struct Table<'a> {
    pub campaign: &'a Campaign,
    pub panel: &'a Panel,
    /// The name of each submission's patch.
    pub names: &'a BTreeMap<SubmissionId, String>,
}

pub(super) struct PlayedSeat {
    pub hotkey: Hotkey,
    pub engines: Engines,
    pub tip: BlockNumber,
    submissions: BTreeMap<SubmissionId, Submission>,
    /// Those on which the panel has no verdict.
    undecided: BTreeSet<SubmissionId>,
    standing: Standing,
    journal: BTreeMap<SubmissionId, SealedFinding>,
    last_turns: BTreeMap<Account, u64>,
    /// It is still running if spare starts ran out in the middle of it.
    newest_round: Option<Round>,
    reports: Vec<scrutineer_report::Report>,
}

impl PlayedSeat {
    pub fn new(number: u8, has_caches: bool) -> Self {
        Self {
            hotkey: Hotkey(Account([number; 32])),
            engines: Engines::new(number.into(), has_caches),
            tip: BlockNumber(0),
            submissions: BTreeMap::new(),
            undecided: BTreeSet::new(),
            standing: Standing::default(),
            journal: BTreeMap::new(),
            last_turns: BTreeMap::new(),
            newest_round: None,
            reports: Vec::new(),
        }
    }

    pub fn take_in(&mut self, submission: Submission) {
        self.undecided.insert(submission.id);
        self.submissions.insert(submission.id, submission);
    }

    pub fn hear_of(&mut self, verdict: &Verdict) {
        self.undecided.remove(&verdict.submission);
        self.journal.remove(&verdict.submission);
    }

    /// Does what the schedule asks, and returns whether it asked for anything. With `spare` starts,
    /// the host is idle until those have run.
    pub fn work<H: Host>(
        &mut self,
        table: Table,
        host: &mut H,
        spare: Option<u32>,
    ) -> Result<bool, H::Error> {
        let last_start = spare.map(|starts| self.engines.starts + u64::from(starts));
        let mut has_worked = false;
        loop {
            if let Some(round) = self.newest_round.take_if(|round| round.is_running()) {
                let round = self.run(table, round, host, last_start)?;
                if round.phase == Phase::Running {
                    self.newest_round = Some(round);
                    return Ok(true);
                }
                self.end(table.campaign, round)?;
                has_worked = true;
            }

            has_worked |= self.come_in_line(table)?;
            let Some(entrants) = self.next_entrants(table.campaign, spare.is_some()) else {
                return Ok(has_worked);
            };
            let previous = self.newest_round.as_ref();
            let round = round_progress::open(table.campaign, previous, entrants, self.tip, [0; 32]);
            self.newest_round = Some(round);
            self.reports.clear();
        }
    }

    /// All that it has to say, with no regard to any quota.
    pub fn report(&mut self, campaign: &Campaign, panel: &Panel, block: BlockNumber) -> Report {
        let seat = Seat {
            campaign,
            panel,
            seat: self.hotkey,
            block,
            own: &self.own_work(panel),
            journal: &self.journal,
            secret: Digest(self.hotkey.0.0),
            judged_until: None,
        };

        let mut report = Report::default();
        for due in seat.statements_due() {
            report.add(campaign.id, due.statement);
            if let Some(sealed) = due.sealed {
                self.journal.insert(sealed.submission, sealed);
            }
        }
        report
    }

    fn own_work(&self, panel: &Panel) -> OwnWork {
        // The seats never change, so every race is run for them.
        let quorum = panel.seating.quorum();
        let quorums = BTreeMap::from_iter(self.undecided.iter().map(|id| (*id, quorum)));
        let standing = &self.standing;
        let mut own = OwnWork::new(standing, panel, &self.submissions, &quorums, |_| false);

        own.undecided = self.undecided_submissions().cloned().collect();
        let running = self.newest_round.as_ref().filter(|it| it.is_running());
        own.first_running = running.map(|round| round.ordinal);
        own
    }

    fn undecided_submissions(&self) -> impl Iterator<Item = &Submission> {
        self.undecided
            .iter()
            .filter_map(|id| self.submissions.get(id))
    }

    /// Returns whether it was out of line.
    fn come_in_line(&mut self, table: Table) -> Result<bool, PlayError> {
        let own = self.own_work(table.panel);
        let Some(alignment) = Alignment::due(table.campaign.id, table.panel, &own) else {
            return Ok(false);
        };

        self.standing = self.standing.aligned(table.campaign, &alignment);
        for id in &alignment.sent_back {
            if let Some(submission) = self.submissions.get_mut(id) {
                advance(submission, Alignment::sending_back())?;
            }
        }
        Ok(true)
    }

    fn next_entrants(&self, campaign: &Campaign, is_host_idle: bool) -> Option<Entrants> {
        let standing = &self.standing;
        let swaps = Swaps::default();
        let open = self.undecided_submissions();
        let queue = Queue {
            campaign,
            duty: Duty::Rounds,
            open: open.filter(|it| !it.last().is_settled()).cloned().collect(),
            running: Vec::new(),
            driven: BTreeSet::new(),
            swaps: Swaps::default(),
            tip: Some(self.tip),
            is_turn_of_the_troubled: false,
            last_turns: self.last_turns.clone(),
            retiming: retimings::next(campaign, standing, &swaps, self.tip, None),
            is_host_idle,
            decided: BTreeSet::new(),
            may_begin_work: true,
            stacking: None,
        };
        match queue.next_task() {
            Task::OpenRace(challengers) => {
                Some(standing.entrants_of_a_race(campaign, &swaps, self.tip, challengers))
            }
            Task::OpenRetiming(retiming) => Some(standing.entrants_of_a_retiming(retiming)),
            _ => None,
        }
    }

    /// Runs the round's starts, as far as they are allowed.
    fn run<H: Host>(
        &mut self,
        table: Table,
        mut round: Round,
        host: &mut H,
        last_start: Option<u64>,
    ) -> Result<Round, H::Error> {
        while let Next::Run(step) = round.judgement.next.clone() {
            let entry = step.contender.entry();
            let patch = entry
                .and_then(|id| table.names.get(&id))
                .map(String::as_str);
            let starts = self.engines.starts_for(patch, step.priming);
            if last_start.is_some_and(|last| self.engines.starts + starts > last) {
                break;
            }

            let prompts = step
                .prompt_set
                .map(|set| (round.ordinal << 32) | u64::from(set));
            let seconds = self.engines.time(host, patch, step.priming, prompts)?;
            self.tip.0 += BLOCKS_PER_START * starts;

            let report = engines::report(&step, self.reports.len(), seconds);
            self.reports.push(report);
            round.steps.truncate(self.reports.len() - 1);
            round.steps.push(step);
            let judgement = judge(table.campaign, &round.entrants, &self.reports);
            round_progress::after_a_start(&mut round, judgement, false);
        }
        Ok(round)
    }

    fn end(&mut self, campaign: &Campaign, round: Round) -> Result<(), PlayError> {
        let swaps = Swaps::default();
        let round = turns::end(round, campaign, &self.standing, &swaps, false);

        let mut challengers = Vec::new();
        for challenger in &round.entrants.challengers {
            let Some(submission) = self.submissions.get_mut(&challenger.id) else {
                continue;
            };
            advance(submission, [round_progress::assignment(&round)])?;
            advance(submission, events_due(submission, &round))?;
            self.last_turns.insert(submission.owner(), round.ordinal);
            challengers.push(submission.clone());
        }

        self.standing = self.standing.after(campaign, &swaps, &round, &challengers);
        self.newest_round = Some(round);
        Ok(())
    }
}
