//! A campaign's queue, with the wait for a score that [`forecast`] gives each place in it.

use std::collections::BTreeMap;
use std::sync::Arc;

use scrutineer_config::{Account, Campaign, Hotkey, SubmissionId};
use scrutineer_ledger::{LedgerError, Reader};
use scrutineer_protocol::api::stacking::Holdup;
use scrutineer_protocol::api::submissions::Place;
use scrutineer_protocol::forecast::{self, Host, Now, Settling, UnfinishedRound, Work};
use scrutineer_protocol::round::{Phase, Round};
use scrutineer_protocol::standing::Standing;
use scrutineer_protocol::submission::Submission;
use scrutineer_weights::{CreditStatus, Purpose};

use super::holdups::Holdups;
use super::recent_pace;

/// Further back than this, a place is given as the queue's end.
pub(super) const MOST_COUNTED: usize = 10_000;
/// Further back than this, a wait is taken to grow with the place.
const MOST_FORESEEN: usize = 500;

pub(crate) struct Queue {
    pub waiting: u64,
    pub holdups: Holdups,
    /// That of a patch which a coldkey with no earlier one commits now.
    pub newcomers_wait_s: Option<u64>,
    /// The first that wait, in chain order.
    line: Vec<SubmissionId>,
    waits_s: BTreeMap<SubmissionId, u64>,
}

impl Queue {
    /// The campaigns `in_force` share the host.
    pub fn read(
        ledger: &Reader,
        campaign: &Campaign,
        holdups: Holdups,
        in_force: &[Arc<Campaign>],
        host: Host,
        now_ms: u64,
    ) -> Result<Self, LedgerError> {
        let line = holdups.in_line(ledger, campaign.id).take(MOST_COUNTED);
        let line = line.collect::<Result<_, _>>()?;
        let mut queue = Self {
            waiting: holdups.count_in_line(ledger.tallies()?.waiting(campaign.id)),
            holdups,
            newcomers_wait_s: None,
            line,
            waits_s: BTreeMap::new(),
        };
        if ledger.follows()? {
            return Ok(queue);
        }

        let now = Now {
            head: ledger.head()?,
            unix_ms: now_ms,
        };
        let mut works = Vec::new();
        for other in in_force {
            if other.id == campaign.id {
                works.extend(read_work(ledger, other, &queue.line, host, now)?);
            } else if is_busy(ledger, other)? {
                let line = ledger.waiting(other.id).take(MOST_FORESEEN);
                let line = line.collect::<Result<Vec<_>, _>>()?;
                works.extend(read_work(ledger, other, &line, host, now)?);
            }
        }
        queue.foresee(campaign, works, host, now);
        Ok(queue)
    }

    /// It foresees nothing unless the campaign is among `works`.
    fn foresee(&mut self, campaign: &Campaign, mut works: Vec<Work<'_>>, host: Host, now: Now) {
        let Some(own) = works.iter().position(|it| it.campaign.id == campaign.id) else {
            return;
        };
        self.waits_s = forecast::waits_s(host, now, &works);
        if self.awaits_a_trial() {
            return;
        }

        let id = SubmissionId {
            block: now.head,
            event: u32::MAX,
        };
        let stranger = Hotkey(Account([0; 32]));
        let newcomer = Submission::new(id, campaign.id, stranger, None, now.unix_ms);
        works[own].waiting.push(newcomer);

        let wait_s = forecast::waits_s(host, now, &works).remove(&id);
        self.newcomers_wait_s = wait_s.map(|wait_s| stretched(wait_s, self.waiting));
    }

    /// No race opens while the leader's tree is on trial, and there is no telling how long that takes.
    fn awaits_a_trial(&self) -> bool {
        self.holdups.of_the_line == Some(Holdup::LeadersTree)
    }

    /// `position` is that of the submission among those that wait, from 1.
    pub fn place(&self, position: u64, id: SubmissionId) -> Place {
        let expected_wait_s = if self.awaits_a_trial() {
            None
        } else if position <= MOST_FORESEEN as u64 {
            self.waits_s.get(&id).copied()
        } else {
            let foreseen = self.line.iter().take(MOST_FORESEEN);
            let longest_s = foreseen.filter_map(|id| self.waits_s.get(id)).max();
            longest_s.map(|wait_s| stretched(*wait_s, position))
        };
        Place {
            position,
            expected_wait_s,
            holdup: self.holdups.of_the_line,
        }
    }

    pub fn place_of(&self, submission: &Submission) -> Place {
        let id = submission.id;
        if !submission.is_waiting() {
            // A round whose starts are over is in no forecast.
            let none_left = self.newcomers_wait_s.map(|_| 0);
            return Place {
                position: 0,
                expected_wait_s: self.waits_s.get(&id).copied().or(none_left),
                holdup: None,
            };
        }
        if self.holdups.parked.contains(&id) {
            return Place {
                position: 0,
                expected_wait_s: None,
                holdup: Some(Holdup::Parked),
            };
        }

        match self.line.partition_point(|earlier| *earlier < id) {
            MOST_COUNTED => self.place(self.waiting, id),
            ahead => self.place(ahead as u64 + 1, id),
        }
    }
}

/// The wait at `position`, from that at the last place that was foreseen.
fn stretched(wait_s: u64, position: u64) -> u64 {
    let foreseen = MOST_FORESEEN as u64;
    wait_s.saturating_mul(position.max(foreseen)) / foreseen
}

fn is_busy(ledger: &Reader, campaign: &Campaign) -> Result<bool, LedgerError> {
    let newest = ledger.briefs(campaign.id, 0..1)?.rows.pop();
    let has_a_round = newest.is_some_and(|round| round.ended_ms.is_none());
    Ok(has_a_round || ledger.waiting(campaign.id).next().is_some())
}

/// `line` are those that wait, in chain order. It is `None` if the campaign's pace is not known.
fn read_work<'a>(
    ledger: &Reader,
    campaign: &'a Campaign,
    line: &[SubmissionId],
    host: Host,
    now: Now,
) -> Result<Option<Work<'a>>, LedgerError> {
    let mut waiting = Vec::new();
    for id in line.iter().take(MOST_FORESEEN) {
        waiting.extend(ledger.find_submission(*id)?);
    }
    let Some(pace) = recent_pace::measure(ledger, campaign, &waiting, host.block_time)? else {
        return Ok(None);
    };

    // A seat's own leader may be a sealed finding, which no wait may give away.
    let shown = ledger.shown_standing(campaign)?;
    let own = ledger.standing(campaign.id)?;
    let mut winners = own.grounds.winners.iter();
    let is_settling =
        winners.any(|it| it.status == CreditStatus::Settling && has_won(&shown, it.id()));
    let settling = if is_settling {
        Settling::of(campaign, &own, &ledger.swaps()?, host, now.head)
    } else {
        None
    };

    Ok(Some(Work {
        campaign,
        pace,
        waiting,
        last_turns: ledger.last_turns(campaign.id)?,
        rounds: read_rounds(ledger, campaign, &shown)?,
        has_a_leader: shown.leader.is_some(),
        seals_scores: !ledger.judges_alone(campaign)?,
        settling,
    }))
}

fn read_rounds(
    ledger: &Reader,
    campaign: &Campaign,
    shown: &Standing,
) -> Result<Vec<UnfinishedRound>, LedgerError> {
    let mut rounds = Vec::new();
    for round in ledger.running_rounds(campaign.id)? {
        if round.phase == Phase::AwaitingItsTurn || retimes_a_sealed_winner(&round, shown) {
            continue;
        }
        let starts = ledger.starts(&round)?;
        let brief = ledger.brief(campaign.id, round.ordinal)?;
        let last_ended_ms = starts.last().and_then(|start| start.ended_ms);
        rounds.push(UnfinishedRound {
            round,
            starts_done: starts.len(),
            start_began_ms: last_ended_ms.or(brief.and_then(|brief| brief.begun_ms)),
        });
    }
    Ok(rounds)
}

fn retimes_a_sealed_winner(round: &Round, shown: &Standing) -> bool {
    matches!(round.entrants.purpose, Purpose::Retiming(it) if !has_won(shown, it.winner))
}

fn has_won(standing: &Standing, id: SubmissionId) -> bool {
    let mut credits = standing.credits.iter();
    credits.any(|(_, credit)| credit.submission == id)
}
