use scrutineer_config::{Digest, Hotkey, PatchHash};
use scrutineer_report::{Image, Inspection, Sketch};
use scrutineer_weights::Entrants;
use serde_json::json;

use super::*;
use crate::{builds, round_progress};

const TIP: BlockNumber = BlockNumber(110);

/// A round waits for 2 challengers, or for 300 blocks, and seats 3.
fn campaign() -> Campaign {
    let sample = include_str!("../../../../config/tests/format-2.toml");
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
        last_turns: BTreeMap::new(),
        retiming: None,
        is_host_idle: false,
        decided: BTreeSet::new(),
        may_begin_work: true,
        stacking: None,
    }
}

fn race_of(numbers: &[u8]) -> Task {
    let challengers = numbers.iter().map(|it| Challenger::new(committed(*it).id));
    Task::OpenRace(challengers.collect())
}

fn owned_by(owner: u8, mut submission: Submission) -> Submission {
    submission.coldkey = Some(Account([200 + owner; 32]));
    submission
}

fn sent_back(submission: Submission, reason: Reason) -> Submission {
    let assigned = Event::RoundAssigned {
        ordinal: 1,
        round_id: String::new(),
    };
    let setback = Event::InfraFailed(Failure::new(reason, ""));
    after(submission, [assigned, setback, Event::BenchQueued {}])
}

/// Each challenger's number, and that of the one that it waits for.
fn seats(queue: &Queue) -> Vec<(u64, Option<u64>)> {
    let Task::OpenRace(challengers) = queue.next_task() else {
        panic!("no race opens");
    };
    let number = |id: SubmissionId| id.block.0 - 100;
    let seats = challengers.iter();
    seats
        .map(|it| (number(it.id), it.waits_for.map(number)))
        .collect()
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
    assert_eq!(queue.next_task(), race_of(&[1]));
}

#[test]
fn builds_go_first_until_the_round_is_full() {
    let campaign = campaign();
    let mut queue = queue(&campaign, vec![built(1), built(2), verified(4)]);
    assert_eq!(queue.next_task(), build_of(verified(4)));

    queue.open.insert(2, built(3));
    assert_eq!(queue.next_task(), race_of(&[1, 2, 3]));

    queue.duty = Duty::Builds;
    assert_eq!(queue.next_task(), build_of(verified(4)));
}

#[test]
fn a_commitment_in_the_seeds_own_block_gets_no_seat() {
    let campaign = campaign();
    let queue = queue(&campaign, vec![built(1), built(2), built(10)]);
    assert_eq!(queue.next_task(), race_of(&[1, 2]));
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
    let entrants = Entrants::outside_a_contest(None, built(1).id);
    let round = round_progress::open(&campaign, None, entrants, TIP, [0; 32]);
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
    let banned = Dismissal {
        submission: built(2),
        event: Event::Rejected(Failure::new(Reason::HotkeyBanned, "it cheated")),
    };
    assert_eq!(queue.next_task(), Task::Dismiss(vec![banned]));
}

#[test]
fn a_node_with_no_seat_begins_nothing_and_ends_what_the_panel_has_decided() {
    let campaign = campaign();
    let mut queue = queue(&campaign, vec![verified(1), built(2)]);
    queue.may_begin_work = false;
    assert_eq!(queue.next_task(), Task::Nothing);

    queue.decided.insert(built(2).id);
    let decided = Dismissal {
        submission: built(2),
        event: Event::Decided {},
    };
    assert_eq!(queue.next_task(), Task::Dismiss(vec![decided]));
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

#[test]
fn owners_take_turns_and_one_that_jumps_the_queue_cannot_win_yet() {
    let campaign = campaign();
    let mut open = Vec::from_iter((1..=5).map(|number| owned_by(0, built(number))));
    open.push(owned_by(1, built(6)));
    assert_eq!(
        seats(&queue(&campaign, open)),
        [(1, None), (2, None), (6, Some(3))]
    );
}

#[test]
fn the_owner_that_has_waited_longest_for_a_turn_goes_first() {
    let campaign = campaign();
    let open = (1..=4).map(|number| owned_by(number, built(number)));
    let mut queue = queue(&campaign, open.collect());
    queue.last_turns = [(queue.open[0].owner(), 9), (queue.open[1].owner(), 8)].into();
    assert_eq!(seats(&queue), [(2, Some(1)), (3, Some(1)), (4, Some(1))]);
}

#[test]
fn builds_take_turns_too() {
    let campaign = campaign();
    let open = [built(1), verified(2), verified(3)].map(|it| owned_by(0, it));
    let mut queue = queue(&campaign, open.into());
    queue.open.push(owned_by(1, verified(4)));
    assert_eq!(queue.next_task(), build_of(queue.open[3].clone()));
}

#[test]
fn one_that_a_void_round_sent_back_keeps_its_place() {
    let campaign = campaign();
    let mut open = Vec::from_iter((1..=3).map(built));
    open.push(sent_back(built(4), Reason::HostFault));
    assert_eq!(
        seats(&queue(&campaign, open)),
        [(1, None), (2, None), (4, Some(3))]
    );
}

#[test]
fn one_that_was_deferred_races_again_once_all_before_it_have_raced() {
    let campaign = campaign();
    let deferred = sent_back(built(3), Reason::Deferred);
    let mut queue = queue(&campaign, vec![built(1), built(2), deferred]);
    assert_eq!(queue.next_task(), race_of(&[1, 2]));

    queue.open.drain(..2);
    assert_eq!(queue.next_task(), race_of(&[3]));
}

#[test]
fn a_retiming_runs_on_an_idle_host_and_before_a_race_only_if_it_is_owed() {
    let retiming = Retiming {
        winner: committed(0).id,
        predecessor: None,
        earlier_pairs: 2,
        is_an_inquiry: false,
    };
    let mut next = NextRetiming {
        retiming,
        due_at: TIP,
        overdue_at: Some(TIP.next()),
        is_owed: false,
    };
    let campaign = campaign();
    let mut queue = queue(&campaign, Vec::new());
    queue.retiming = Some(next);
    assert_eq!(queue.next_task(), Task::Nothing);

    queue.tip = next.overdue_at;
    assert_eq!(queue.next_task(), Task::OpenRetiming(retiming));

    queue.tip = Some(TIP);
    queue.is_host_idle = true;
    assert_eq!(queue.next_task(), Task::OpenRetiming(retiming));

    queue.open = vec![built(1), built(2)];
    assert_eq!(queue.next_task(), race_of(&[1, 2]));

    next.is_owed = true;
    queue.retiming = Some(next);
    assert_eq!(queue.next_task(), Task::OpenRetiming(retiming));
}

#[test]
fn one_that_passes_a_deferred_commitment_cannot_win_before_it() {
    let campaign = campaign();
    let deferred = sent_back(built(2), Reason::Deferred);
    let queue = queue(&campaign, vec![built(1), deferred, built(3)]);
    assert_eq!(seats(&queue), [(1, None), (3, Some(2))]);
}

#[test]
fn builds_that_never_end_keep_no_overdue_retiming_waiting() {
    let retiming = Retiming {
        winner: committed(0).id,
        predecessor: None,
        earlier_pairs: 2,
        is_an_inquiry: false,
    };
    let campaign = campaign();
    let mut queue = queue(&campaign, vec![verified(1)]);
    queue.retiming = Some(NextRetiming {
        retiming,
        due_at: TIP,
        overdue_at: Some(TIP.next()),
        is_owed: true,
    });
    assert_eq!(queue.next_task(), build_of(verified(1)));

    queue.tip = Some(TIP.next());
    assert_eq!(queue.next_task(), Task::OpenRetiming(retiming));
}
