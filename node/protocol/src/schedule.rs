//! Decides what a campaign needs next: a slot for a round that is open, a new round, or a build.
//!
//! The daemon reads a [`Queue`] from its ledger, asks it for the next [`Task`], and does that.

use std::collections::BTreeSet;

use scrutineer_config::{BlockNumber, Campaign, SubmissionId};
use scrutineer_report::{Failure, Reason};

use crate::round::{Phase, Round};
use crate::submission::{Event, Submission};
use crate::swaps::Swaps;

/// After this many setbacks a submission is **troubled**. It then runs alone, taking turns with
/// ordinary work, so that it stalls nobody.
const SETBACKS_BEFORE_RUNNING_ALONE: usize = 3;

/// Which of a campaign's work a worker does.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Duty {
    Both,
    Builds,
    Rounds,
}

impl Duty {
    pub fn has_builds(self) -> bool {
        self != Self::Rounds
    }

    pub fn has_rounds(self) -> bool {
        self != Self::Builds
    }
}

#[derive(Debug, PartialEq)]
pub enum Task {
    /// Run the starts that this round has left.
    DriveRound(Box<Round>),
    /// Their turn has come, and their miners are banned. Reject them, and ask again without them.
    RejectAsBanned(Vec<Banned>),
    Build(Box<Submission>),
    /// With these challengers.
    OpenRound(Vec<Submission>),
    Nothing,
}

#[derive(Debug, PartialEq)]
pub struct Banned {
    pub submission: Submission,
    pub rejection: Failure,
}

/// All that decides what one worker does next for one campaign.
pub struct Queue<'a> {
    pub campaign: &'a Campaign,
    pub duty: Duty,
    /// The campaign's submissions that are not settled, in chain order.
    pub open: Vec<Submission>,
    /// Its rounds that have not ended, oldest first.
    pub running: Vec<Round>,
    /// The ordinals of those that a worker is driving.
    pub driven: BTreeSet<u64>,
    pub swaps: Swaps,
    /// The newest block that has been taken in. It would seed a round that opened now.
    pub tip: Option<BlockNumber>,
    /// Whether a troubled submission goes before ordinary work.
    pub is_turn_of_the_troubled: bool,
}

/// The submissions that could go on now, each line in chain order.
#[derive(Default)]
struct Lines<'a> {
    banned: Vec<Banned>,
    troubled: Vec<&'a Submission>,
    for_a_round: Vec<&'a Submission>,
    for_a_build: Vec<&'a Submission>,
}

impl Queue<'_> {
    pub fn has_work(&self) -> bool {
        !matches!(self.next_task(), Task::Nothing)
    }

    pub fn next_task(&self) -> Task {
        if let Some(round) = self.round_without_a_driver() {
            return Task::DriveRound(Box::new(round.clone()));
        }
        let Some(tip) = self.tip else {
            return Task::Nothing;
        };

        let lines = self.line_up(tip);
        if !lines.banned.is_empty() {
            return Task::RejectAsBanned(lines.banned);
        }

        let ordinary = self.ordinary_task(&lines, tip);
        let alone = task_of_the_troubled(&lines.troubled);
        let task = if self.is_turn_of_the_troubled {
            alone.or(ordinary)
        } else {
            ordinary.or(alone)
        };
        task.unwrap_or(Task::Nothing)
    }

    fn round_without_a_driver(&self) -> Option<&Round> {
        if !self.duty.has_rounds() {
            return None;
        }
        self.running.iter().find(|round| {
            round.phase != Phase::AwaitingItsTurn && !self.driven.contains(&round.ordinal)
        })
    }

    fn line_up(&self, tip: BlockNumber) -> Lines<'_> {
        let mut lines = Lines::default();
        for submission in self.ready_to_go_on(tip) {
            if let Some(banned) = self.as_banned(submission, tip) {
                lines.banned.push(banned);
            } else if setbacks(submission) >= SETBACKS_BEFORE_RUNNING_ALONE {
                lines.troubled.push(submission);
            } else if is_built(submission) {
                lines.for_a_round.push(submission);
            } else {
                lines.for_a_build.push(submission);
            }
        }
        lines
    }

    /// Those whose next step is this worker's, and waits for nothing else.
    fn ready_to_go_on(&self, tip: BlockNumber) -> Vec<&Submission> {
        let seated: BTreeSet<SubmissionId> =
            self.running.iter().flat_map(Round::entrant_ids).collect();

        let mut ready = Vec::new();
        let mut awaits_earlier_bytes = false;
        for submission in &self.open {
            let is_ready = match submission.last() {
                // Until its bytes arrive, any later patch could be a copy of it. Those wait, but
                // only for so long.
                Event::Committed { .. } | Event::PickedUp { .. } | Event::Fetched { .. } => {
                    let has_given_way = submission.fetch_wait.has_given_way(&self.campaign.intake);
                    awaits_earlier_bytes |= !has_given_way;
                    false
                }
                Event::Verified { .. } => self.duty.has_builds() && !awaits_earlier_bytes,
                Event::Building {} | Event::InfraFailed(_) => self.duty.has_builds(),
                Event::BenchQueued {} => {
                    // A round that has sent it back keeps it until that round ends.
                    let is_free = !seated.contains(&submission.id);
                    // A round's seed must come after every entry's commitment.
                    let is_before_the_seed = submission.id.block < tip;
                    self.duty.has_rounds() && is_free && is_before_the_seed
                }
                _ => false,
            };
            if is_ready {
                ready.push(submission);
            }
        }
        ready
    }

    fn as_banned(&self, submission: &Submission, tip: BlockNumber) -> Option<Banned> {
        let Submission { hotkey, id, .. } = *submission;
        let ban = self.swaps.ban_on_author(self.campaign, hotkey, id, tip)?;
        Some(Banned {
            submission: submission.clone(),
            rejection: Failure::new(Reason::HotkeyBanned, &ban.reason),
        })
    }

    fn ordinary_task(&self, lines: &Lines<'_>, tip: BlockNumber) -> Option<Task> {
        let rules = &self.campaign.round;
        let seats = rules.max_challengers as usize;
        let challengers = &lines.for_a_round[..lines.for_a_round.len().min(seats)];

        let is_full = challengers.len() == seats;
        let is_overdue = challengers
            .first()
            .is_some_and(|oldest| tip.since(oldest.id.block) >= rules.longest_wait_blocks);

        // Building first fills the round, but only until it is full or overdue.
        if !is_full
            && !is_overdue
            && let Some(&submission) = lines.for_a_build.first()
        {
            return Some(Task::Build(Box::new(submission.clone())));
        }

        let has_its_cohort = challengers.len() >= rules.cohort as usize;
        // One that is sent back has waited for its cohort already.
        let has_one_sent_back = challengers.iter().any(|entry| last_round(entry).is_some());
        let is_due = is_overdue || has_its_cohort || has_one_sent_back;
        is_due.then(|| Task::OpenRound(challengers.iter().copied().cloned().collect()))
    }
}

/// The one with the fewest setbacks decides whether that is a build or a round.
fn task_of_the_troubled(troubled: &[&Submission]) -> Option<Task> {
    let troubled = troubled.iter().copied();
    let least_troubled = troubled.clone().min_by_key(|entry| setbacks(entry))?;
    if !is_built(least_troubled) {
        return Some(Task::Build(Box::new(least_troubled.clone())));
    }

    // Rounds go in rotation. A winner that is deferred gains no setback, and would otherwise keep
    // out the one that it waits for.
    let longest_waiting = troubled
        .filter(|entry| is_built(entry))
        .min_by_key(|entry| last_round(entry))?;
    Some(Task::OpenRound(vec![longest_waiting.clone()]))
}

fn is_built(submission: &Submission) -> bool {
    matches!(submission.last(), Event::BenchQueued {})
}

/// The ordinal of the newest round that it was assigned to.
fn last_round(submission: &Submission) -> Option<u64> {
    submission.ordinals().last()
}

/// How often a fault has sent it back. A stop of the node and a wait for its turn are no faults.
pub fn setbacks(submission: &Submission) -> usize {
    submission
        .setbacks()
        .filter(|failure| !matches!(failure.reason, Reason::Interrupted | Reason::Deferred))
        .count()
}

#[cfg(test)]
mod tests {
    use scrutineer_config::{Account, Digest, Hotkey, PatchHash};
    use scrutineer_report::{Image, Inspection, Sketch};
    use serde_json::json;

    use super::*;
    use crate::{builds, round_progress};

    const TIP: BlockNumber = BlockNumber(110);

    /// A round waits for 2 challengers, or for 300 blocks, and seats 3.
    fn campaign() -> Campaign {
        let sample = include_str!("../../../config/tests/format-2.toml");
        let mut campaign = Campaign::parse(sample, "sample".as_ref()).unwrap();
        campaign.round.cohort = 2;
        campaign.round.max_challengers = 3;
        campaign
    }

    fn miner(number: u8) -> Hotkey {
        Hotkey(Account([number; 32]))
    }

    fn after(mut submission: Submission, events: impl IntoIterator<Item = Event>) -> Submission {
        for event in events {
            submission.append(event, 0).unwrap();
        }
        submission
    }

    /// By the miner with this number, in block 100 + `number`.
    fn committed(number: u8) -> Submission {
        let id = SubmissionId {
            block: BlockNumber(100 + u64::from(number)),
            event: 0,
        };
        Submission::new(id, campaign().id, miner(number), None, 0)
    }

    fn verified(number: u8) -> Submission {
        let submission = committed(number);
        let job_id = submission.id;
        let patch_hash = PatchHash::of(&[number]);
        let events = [
            Event::PickedUp { job_id },
            Event::Fetched {
                size: 1,
                patch_hash,
            },
            Event::Verified {
                identity: String::new(),
                patch_hash,
            },
        ];
        after(submission, events)
    }

    fn built(number: u8) -> Submission {
        let inspection = Inspection {
            files: Vec::new(),
            fingerprint: Digest::of([number]),
            sketch: Sketch::default(),
        };
        let image = Image {
            id: String::new(),
            tag: String::new(),
            build_log: String::new(),
        };
        let gated = after(verified(number), builds::gates_passed(&inspection, None));
        after(gated, builds::built(image, None))
    }

    fn queue(campaign: &Campaign, open: Vec<Submission>) -> Queue<'_> {
        Queue {
            campaign,
            duty: Duty::Both,
            open,
            running: Vec::new(),
            driven: BTreeSet::new(),
            swaps: Swaps::default(),
            tip: Some(TIP),
            is_turn_of_the_troubled: false,
        }
    }

    fn build_of(submission: Submission) -> Task {
        Task::Build(Box::new(submission))
    }

    #[test]
    fn a_round_waits_for_its_cohort_but_only_so_long() {
        let campaign = campaign();
        let mut queue = queue(&campaign, vec![built(1)]);
        assert_eq!(queue.next_task(), Task::Nothing);

        queue.tip = Some(BlockNumber(401));
        assert_eq!(queue.next_task(), Task::OpenRound(vec![built(1)]));
    }

    #[test]
    fn builds_go_first_until_the_round_is_full() {
        let campaign = campaign();
        let mut queue = queue(&campaign, vec![built(1), built(2), verified(4)]);
        assert_eq!(queue.next_task(), build_of(verified(4)));

        queue.open.insert(2, built(3));
        let challengers = vec![built(1), built(2), built(3)];
        assert_eq!(queue.next_task(), Task::OpenRound(challengers));

        queue.duty = Duty::Builds;
        assert_eq!(queue.next_task(), build_of(verified(4)));
    }

    #[test]
    fn a_commitment_in_the_seeds_own_block_gets_no_seat() {
        let campaign = campaign();
        let queue = queue(&campaign, vec![built(1), built(2), built(10)]);
        assert_eq!(queue.next_task(), Task::OpenRound(vec![built(1), built(2)]));
    }

    #[test]
    fn a_build_waits_for_earlier_bytes_until_they_give_way() {
        let campaign = campaign();
        let mut queue = queue(&campaign, vec![committed(1), verified(2)]);
        assert_eq!(queue.next_task(), Task::Nothing);

        queue.open[0].fetch_wait.blocks_in_the_way = u64::MAX;
        assert_eq!(queue.next_task(), build_of(verified(2)));
    }

    #[test]
    fn a_round_that_has_starts_left_and_no_driver_comes_before_all_else() {
        let campaign = campaign();
        let round = round_progress::open(&campaign, None, TIP, [0; 32], None, &[built(1)]);
        let mut queue = queue(&campaign, vec![verified(2)]);
        queue.running.push(round.clone());
        assert_eq!(queue.next_task(), Task::DriveRound(Box::new(round)));

        queue.driven.insert(1);
        assert_eq!(queue.next_task(), build_of(verified(2)));

        queue.driven.clear();
        queue.running[0].phase = Phase::AwaitingItsTurn;
        assert_eq!(queue.next_task(), build_of(verified(2)));
    }

    #[test]
    fn a_banned_miner_is_rejected_before_anything_is_built() {
        let mut campaign = campaign();
        let bans = json!([{"hotkey": miner(2), "from_block": TIP, "reason": "it cheated"}]);
        campaign.bans = serde_json::from_value(bans).unwrap();

        let queue = queue(&campaign, vec![verified(1), built(2)]);
        let banned = Banned {
            submission: built(2),
            rejection: Failure::new(Reason::HotkeyBanned, "it cheated"),
        };
        assert_eq!(queue.next_task(), Task::RejectAsBanned(vec![banned]));
    }

    #[test]
    fn a_troubled_submission_takes_turns_with_the_others() {
        let fault = Event::InfraFailed(Failure::host("the disk is full"));
        let troubled = after(verified(1), vec![fault; SETBACKS_BEFORE_RUNNING_ALONE]);

        let campaign = campaign();
        let mut queue = queue(&campaign, vec![troubled.clone(), verified(2)]);
        assert_eq!(queue.next_task(), build_of(verified(2)));

        queue.is_turn_of_the_troubled = true;
        assert_eq!(queue.next_task(), build_of(troubled));
    }
}
