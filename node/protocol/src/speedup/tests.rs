//! Speed-ups of campaigns whose winners have stated speeds.

use scrutineer_config::{Account, Digest, Hotkey};
use serde_json::json;

use super::*;
use crate::standing::Leader;

const NOW: BlockNumber = BlockNumber(1000);
const SUCCESSOR: &str = "00000000-0000-4000-8000-000000000002";

fn id(number: u8) -> SubmissionId {
    SubmissionId {
        block: BlockNumber(number.into()),
        event: 0,
    }
}

fn key(number: u8) -> Hotkey {
    Hotkey(Account([number; 32]))
}

fn first_campaign() -> Campaign {
    let manifest = include_str!("../play/campaign.toml");
    Campaign::parse(manifest, "play".as_ref()).unwrap()
}

fn successor_of(parent: &Campaign) -> Campaign {
    let inherits = json!({
        "origin_commit": parent.engine.baseline_commit,
        "patches": [{"file": "won.diff", "hash": Digest::of("won"), "campaign": parent.id}],
    });
    let mut successor = parent.clone();
    successor.id = SUCCESSOR.parse().unwrap();
    successor.engine.inherits = serde_json::from_value(inherits).unwrap();
    successor
}

/// Winner 1 has the first of these multiples over the baseline, and so on. The last one leads.
fn standing(multiples: &[f64]) -> Standing {
    let mut standing = Standing::default();
    let mut best = 0;
    for (number, multiple) in (1_u8..).zip(multiples) {
        let speed = (multiple.ln() * 1e9) as u64;
        let credit = Credit::new(id(number), speed, speed - best);
        standing.credits.push((key(number), credit));
        standing.leader = Some(Leader {
            submission: id(number),
            hotkey: key(number),
            patch_hash: PatchHash::of(b"patch"),
            won_at_ordinal: 1,
        });
        best = speed;
    }
    standing
}

fn contest<'a>(campaign: &'a Campaign, multiples: &[f64], last_winner: Option<u8>) -> Contest<'a> {
    Contest {
        campaign,
        standing: standing(multiples),
        panel: None,
        last_winner: last_winner.map(id),
        stack: Stack::default(),
        tree: Tree::default(),
    }
}

fn speedup_of(campaign: &Campaign, contests: &[Option<Contest>]) -> Speedup {
    Speedup::of(campaign, contests, &Swaps::default(), NOW)
}

fn steps(speedup: &Speedup) -> Vec<String> {
    let steps = speedup.winners().map(|it| format!("{:.2}", it.step));
    steps.collect()
}

#[test]
fn a_campaign_with_no_winner_is_as_fast_as_the_stock_engine() {
    let campaign = first_campaign();

    let speedup = speedup_of(&campaign, &[Some(contest(&campaign, &[], None))]);

    assert_eq!([speedup.value, speedup.low, speedup.high], [1.0; 3]);
    assert_eq!(speedup.to_string(), "no gain is counted yet");
    assert_eq!(speedup.parent(), None);
}

#[test]
fn a_successor_multiplies_its_gain_by_the_inherited_winners_and_by_no_later_one() {
    let parent = first_campaign();
    let successor = successor_of(&parent);
    let of_the_parent = Some(contest(&parent, &[1.25, 1.5, 3.0], Some(2)));
    let contests = [of_the_parent, Some(contest(&successor, &[2.0], Some(1)))];

    let both = speedup_of(&successor, &contests);
    let inherited = speedup_of(&parent, &contests[..1]);

    assert!(both.to_string().starts_with("3.000× the speed"), "{both}");
    assert_eq!(steps(&both), ["1.25", "1.20", "2.00"]);
    assert_eq!(both.parent().unwrap().campaign_id, Some(parent.id));
    assert!(both.caveats().is_empty());
    assert!(both.low < both.value && both.value < both.high);
    assert!(both.high / both.low > inherited.high / inherited.low);
}

#[test]
fn an_unknown_ancestor_is_left_out_and_another_workload_is_named() {
    let parent = first_campaign();
    let mut successor = successor_of(&parent);
    successor.workload.concurrency += 1;
    assert!(ancestors(&successor, std::slice::from_ref(&parent))[0].is_some());
    assert!(ancestors(&successor, std::slice::from_ref(&successor))[0].is_none());

    let contests = [None, Some(contest(&successor, &[2.0], Some(1)))];
    let alone = speedup_of(&successor, &contests);
    assert!(alone.to_string().starts_with("2.000×"), "{alone}");
    assert!(alone.caveats().concat().contains("leaves out 1 of"));
    assert_eq!(alone.parent().unwrap().campaign_id, Some(parent.id));

    let of_the_parent = Some(contest(&parent, &[1.5], Some(1)));
    let contests = [of_the_parent, Some(contest(&successor, &[], None))];
    let mixed = speedup_of(&successor, &contests);
    assert!(mixed.to_string().starts_with("1.500×"), "{mixed}");
    assert!(mixed.caveats().concat().contains("only a guide"));
}

#[test]
fn a_banned_leader_gives_way_to_the_winner_before_it() {
    let mut campaign = first_campaign();
    let standing = standing(&[1.25, 4.0]);
    let swaps = Swaps::default();
    assert_eq!(best_winner(&campaign, &standing, &swaps, NOW), Some(id(2)));

    let ban = json!({"hotkey": key(2), "from_block": 5, "reason": "It cheats."});
    campaign.bans.push(serde_json::from_value(ban).unwrap());

    assert_eq!(best_winner(&campaign, &standing, &swaps, NOW), Some(id(1)));
}

#[test]
fn an_inherited_winner_that_is_banned_or_has_lost_its_credit_is_counted_with_a_caveat() {
    let parent = first_campaign();
    let successor = successor_of(&parent);

    let mut with_a_ban = parent.clone();
    let ban = json!({"hotkey": key(2), "from_block": 5, "reason": "It cheats."});
    with_a_ban.bans.push(serde_json::from_value(ban).unwrap());
    let banned = contest(&with_a_ban, &[1.25, 1.5], Some(2));

    let mut failed = contest(&parent, &[1.25, 1.5], Some(2));
    failed.standing.credits[1].1.amount = 0;
    failed.standing.leader = None;

    for (of_the_parent, doubt, words) in [
        (banned, WinnerDoubt::Banned, "is banned"),
        (failed, WinnerDoubt::NoCredit, "has failed"),
    ] {
        let contests = [
            Some(of_the_parent),
            Some(contest(&successor, &[2.0], Some(1))),
        ];

        let speedup = speedup_of(&successor, &contests);

        assert!(speedup.to_string().starts_with("3.000×"), "{speedup}");
        let doubts = Vec::from_iter(speedup.winners().map(|it| it.doubt));
        assert_eq!(doubts, [None, Some(doubt), None]);
        let caveats = speedup.caveats().concat();
        assert!(caveats.contains(&id(2).to_string()), "{caveats}");
        assert!(caveats.contains(words), "{caveats}");
    }
}

#[test]
fn an_engines_figures_are_medians_to_three_digits_and_an_unknown_one_is_a_dash() {
    let starts = [10.0, 1234.5, 9000.0].map(|tokens_per_second| Serving {
        tokens_per_second,
        first_token_ms: None,
        inter_token_ms: None,
    });
    let campaign = first_campaign();
    let mut speedup = speedup_of(&campaign, &[]);
    speedup.after = Serving::median_of(&starts);

    let expected = Change {
        name: "Tokens a second",
        before: "–".into(),
        after: "1230".into(),
    };
    assert_eq!(speedup.changes(), [expected]);
    assert_eq!(Serving::median_of(&[]), None);
}
