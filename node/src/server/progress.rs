//! A campaign's queue, with the wait for a score that [`forecast`] gives each place in it.

use std::collections::BTreeMap;
use std::sync::Arc;

use scrutineer_config::{Account, Campaign, Hotkey, SubmissionId};
use scrutineer_ledger::{LedgerError, Reader};
use scrutineer_protocol::api::submissions::Place;
use scrutineer_protocol::forecast::{self, Host, Now, Settling, UnfinishedRound, Work};
use scrutineer_protocol::placement::Placed;
use scrutineer_protocol::round::{Phase, Round};
use scrutineer_protocol::standing::Standing;
use scrutineer_protocol::submission::Submission;
use scrutineer_weights::{CreditStatus, Purpose};

use super::recent_pace;

/// Further back than this, a place is given as the queue's end.
pub(super) const MOST_COUNTED: usize = 10_000;
/// Further back than this, a wait is taken to grow with the place.
const MOST_FORESEEN: usize = 500;

pub(crate) struct Queue {
    pub waiting: u64,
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
        in_force: &[Arc<Campaign>],
        host: Host,
        now_ms: u64,
    ) -> Result<Self, LedgerError> {
        let line = ledger.waiting(campaign.id).take(MOST_COUNTED);
        let mut queue = Self {
            waiting: ledger.tallies()?.waiting(campaign.id),
            newcomers_wait_s: None,
            line: line.collect::<Result<_, _>>()?,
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
            if other.id == campaign.id || is_busy(ledger, other)? {
                works.extend(read_work(ledger, other, host, now)?);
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

    /// `position` is that of the submission among those that wait, from 1.
    pub fn place(&self, position: u64, id: SubmissionId) -> Place {
        let expected_wait_s = if position <= MOST_FORESEEN as u64 {
            self.waits_s.get(&id).copied()
        } else {
            let foreseen = self.line.iter().take(MOST_FORESEEN);
            let longest_s = foreseen.filter_map(|id| self.waits_s.get(id)).max();
            longest_s.map(|wait_s| stretched(*wait_s, position))
        };
        Place {
            position,
            expected_wait_s,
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

/// `None` if its pace is not known.
fn read_work<'a>(
    ledger: &Reader,
    campaign: &'a Campaign,
    host: Host,
    now: Now,
) -> Result<Option<Work<'a>>, LedgerError> {
    let waiting = read_waiting(ledger, campaign)?;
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

/// Less those that have no tree to race on, and only wait to be rejected.
fn read_waiting(ledger: &Reader, campaign: &Campaign) -> Result<Vec<Submission>, LedgerError> {
    let mut waiting = Vec::new();
    for id in ledger.waiting(campaign.id).take(MOST_FORESEEN) {
        waiting.extend(ledger.find_submission(id?)?);
    }
    let placed = ledger.placed(campaign, &waiting)?;
    waiting.retain(|it| !matches!(placed.get(&it.id), Some(Placed::Refused(_))));
    Ok(waiting)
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
