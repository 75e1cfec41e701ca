//! What the layers of a tree earn, and which of them is blamed once the tree goes bad.

use std::collections::{BTreeMap, BTreeSet};

use scrutineer_config::{BlockNumber, Campaign, SubmissionId};
use scrutineer_report::Reason;
use scrutineer_weights::{
    Bar, Challenger, Entrants, Footing, Layer, Purpose, Retiming, Stack, Tree, Winner,
    after_a_stacked_round, awaited_winner, evict, leaders_least_gain, record,
};

use crate::engines::Run::*;
use crate::engines::*;

/// Far more retimings than any inquiry takes.
const MOST_RETIMINGS: usize = 100;
/// Each gives two pairs, and twenty settle a credit.
const RETIMINGS_TO_SETTLE: usize = 10;

/// One seat's winners, on a host with no noise.
struct Contest {
    campaign: Campaign,
    winners: Vec<Winner>,
    /// By patch: what it multiplies the time of any tree by.
    shares: BTreeMap<u32, f64>,
    /// The patches that crash every tree that holds them.
    broken: BTreeSet<u32>,
}

impl Contest {
    /// They are numbered from 1, and each has won on the one before it.
    fn won_by(shares: &[f64]) -> Self {
        let mut contest = Self {
            campaign: campaign(),
            winners: Vec::new(),
            shares: BTreeMap::new(),
            broken: BTreeSet::new(),
        };
        for (number, share) in (1..).zip(shares) {
            contest.win(number, *share, Footing::OnTheLeader);
        }
        contest
    }

    fn win(&mut self, number: u32, share: f64, footing: Footing) {
        self.shares.insert(number, share);
        let mut challenger = Challenger::new(id(number));
        challenger.footing = Some(footing);
        let bar = Bar {
            record: self.record(),
            leaders_least_gain: leaders_least_gain(&self.campaign, &self.winners),
            ..Bar::default()
        };

        self.run_a_round(vec![challenger], Purpose::Race(bar));
        assert_eq!(self.tree().last(), Some(&number));
    }

    fn retime(&mut self, number: u32, predecessor: Option<u32>, times: usize) {
        let retiming = Retiming {
            winner: id(number),
            predecessor: predecessor.map(id),
            earlier_pairs: 0,
            is_an_inquiry: false,
        };
        for _ in 0..times {
            self.run_a_round(Vec::new(), Purpose::Retiming(retiming));
        }
    }

    fn run_a_round(&mut self, challengers: Vec<Challenger>, purpose: Purpose) {
        let stack = Stack::of(&self.winners);
        let entrants = Entrants {
            leader: stack.leaders_tree().top(),
            challengers,
            purpose,
        };
        let played = play(&self.campaign, &entrants, |who, _| {
            let entrant = id(who);
            let tree = match entrants.footing_of(entrant) {
                _ if who == BASELINE => Tree::default(),
                Some(_) => stack.tree_of(entrants.beneath(entrant)).with(entrant),
                None => stack.tree_of(Some(entrant)),
            };
            self.run_of(&tree)
        });

        let winners = &mut self.winners;
        let block = BlockNumber(1);
        after_a_stacked_round(&self.campaign, winners, &entrants, &played.judgement, block);
    }

    fn run_of(&self, tree: &Tree) -> Run {
        let layers = numbers(tree.layers());
        if layers.iter().any(|layer| self.broken.contains(layer)) {
            return Fails(Reason::EngineCrashed);
        }
        Takes(layers.iter().map(|layer| self.shares[layer]).product())
    }

    fn retime_the_leader_until_it_has_gone_bad(&mut self) {
        for _ in 0..MOST_RETIMINGS {
            let leader = self.winners.last().unwrap();
            if leader.has_gone_bad() {
                return;
            }
            let number = leader.id().event;
            self.retime(number, None, 1);
        }
        panic!("the leader's tree stays sound");
    }

    /// Times all that races would wait for. Returns those winners, in their order.
    fn inquire(&mut self) -> Vec<u32> {
        let mut timed = Vec::new();
        while let Some(number) = self.awaited() {
            assert!(timed.len() < MOST_RETIMINGS, "it does not end: {timed:?}");
            timed.push(number);
            self.retime(number, None, 1);
        }
        timed.dedup();
        timed
    }

    fn awaited(&self) -> Option<u32> {
        awaited_winner(&self.winners).map(|winner| winner.id().event)
    }

    fn condemned(&self) -> Vec<u32> {
        let mut winners = Vec::from_iter(&self.winners);
        winners.retain(|it| it.layer.as_ref().is_some_and(Layer::is_condemned));
        winners.iter().map(|winner| winner.id().event).collect()
    }

    fn tree(&self) -> Vec<u32> {
        numbers(Stack::of(&self.winners).leaders_tree().layers())
    }

    fn record(&self) -> f64 {
        record(&self.winners, |_| false)
    }

    /// In thousandths.
    fn credits(&self) -> Vec<u64> {
        let amounts = self.winners.iter().map(|winner| winner.credit.amount);
        amounts.map(|it| (it + 500_000) / 1_000_000).collect()
    }
}

fn numbers(ids: &[SubmissionId]) -> Vec<u32> {
    ids.iter().map(|id| id.event).collect()
}

fn as_written_on(winner: Option<u32>) -> Footing {
    Footing::AsWritten {
        on: winner.map(id),
        speed: 0,
        is_under_the_leader: winner.is_some(),
    }
}

#[test]
fn each_layer_is_paid_its_own_gain_and_one_that_replaces_the_tree_only_what_it_adds() {
    let mut contest = Contest::won_by(&[0.8, 0.5, 0.6]);
    assert_eq!(contest.credits(), [223, 693, 511]);

    contest.win(4, 0.12, as_written_on(None));
    assert_eq!(contest.tree(), [4]);
    assert_eq!(contest.credits(), [223, 693, 511, 693]);
}

#[test]
fn the_trial_moves_down_to_the_first_bad_winner_and_only_that_one_loses_its_credit() {
    let credits = [223, 693, 511];
    for (saboteur, tried) in [(1, &[2, 1][..]), (2, &[2, 1]), (3, &[2])] {
        for does_it_crash in [false, true] {
            let case = format!("winner {saboteur}, crashing: {does_it_crash}");
            let mut contest = Contest::won_by(&[0.8, 0.5, 0.6]);
            let record_before = contest.record();
            if does_it_crash {
                contest.broken.insert(saboteur);
            } else {
                contest.shares.insert(saboteur, 1.5);
            }

            contest.retime_the_leader_until_it_has_gone_bad();
            assert_eq!(contest.credits(), credits, "{case}");
            assert_eq!(contest.inquire(), tried, "{case}");
            assert_eq!(contest.condemned(), [saboteur], "{case}");
            assert_eq!(contest.tree(), [1, 2, 3], "only the panel evicts");

            evict(&mut contest.winners, &[id(saboteur)]);
            contest.inquire();

            let mut left = credits;
            let lost = std::mem::take(&mut left[saboteur as usize - 1]);
            assert_eq!(contest.credits(), left, "{case}");
            let fall = record_before - contest.record();
            assert!((fall - lost as f64 / 1e3).abs() < 0.07, "{case}: {fall}");
        }
    }
}

#[test]
fn a_winner_that_falls_from_a_proved_speed_is_blamed_though_it_still_gains() {
    let mut contest = Contest::won_by(&[0.5, 0.8]);
    contest.retime(2, Some(1), RETIMINGS_TO_SETTLE);
    contest.shares.insert(1, 0.7);

    contest.retime_the_leader_until_it_has_gone_bad();
    contest.inquire();

    assert_eq!(contest.condemned(), [1]);
    assert_eq!(contest.credits(), [0, 223]);
}

#[test]
fn a_winner_that_its_first_pairs_flattered_stays_at_its_true_credit() {
    let mut contest = Contest::won_by(&[0.5, 0.8]);
    contest.shares.insert(1, 0.7);

    contest.retime_the_leader_until_it_has_gone_bad();
    assert_eq!(contest.inquire(), [1, 2]);
    contest.retime(2, Some(1), 2);

    assert!(contest.condemned().is_empty());
    assert_eq!(contest.credits(), [357, 223]);
}

#[test]
fn so_does_one_that_misses_its_floor_so_narrowly_that_its_credit_settles_first() {
    let mut contest = Contest::won_by(&[0.74, 0.5]);
    // Only the first of these is short.
    for share in [0.81, 0.78].repeat(15) {
        contest.shares.insert(1, share);
        contest.retime(1, None, 1);
    }

    assert!(contest.condemned().is_empty());
    assert_eq!(contest.awaited(), Some(2), "the trees are timed afresh");
}

/// The leader's tree goes bad, and the one beneath it has its trial. In one retiming after another,
/// each tree takes these multiples of its usual time.
fn after_a_trial(leader: &[f64], beneath: &[f64]) -> Contest {
    let mut contest = Contest::won_by(&[0.8, 0.5]);
    contest.retime(2, Some(1), RETIMINGS_TO_SETTLE);

    for (number, multiples, awaited) in [(2, leader, None), (1, beneath, Some(1))] {
        assert_eq!(contest.awaited(), awaited);
        let usual = contest.shares[&number];
        for multiple in multiples.iter().cycle().take(MOST_RETIMINGS) {
            contest.shares.insert(number, usual * multiple);
            contest.retime(number, None, 1);
            if contest.awaited() != awaited {
                break;
            }
        }
        contest.shares.insert(number, usual);
    }
    contest
}

const MOSTLY_SLOW: &[f64] = &[1.5, 1.5, 1.0];
const SOMETIMES_SLOW: &[f64] = &[1.5, 1.0, 1.0, 1.0];

#[test]
fn an_erratic_tree_is_timed_afresh_if_the_one_beneath_it_is_erratic_too() {
    let mut contest = after_a_trial(MOSTLY_SLOW, SOMETIMES_SLOW);

    assert!(contest.condemned().is_empty());
    assert_eq!(contest.inquire(), [2]);
    let credits = contest.credits();
    assert!((680..=705).contains(&credits[1]), "{credits:?}");
}

#[test]
fn neither_a_rough_host_nor_an_erratic_tree_beneath_one_that_is_always_slow_is_an_excuse() {
    // A slow start of the baseline makes the tree look fast.
    let on_a_rough_host: &[f64] = &[1.5, 0.7, 1.0, 1.0];
    let cases: [(&[f64], &[f64]); 3] = [
        (MOSTLY_SLOW, &[1.0]),
        (MOSTLY_SLOW, on_a_rough_host),
        (&[1.5], SOMETIMES_SLOW),
    ];
    for (leader, beneath) in cases {
        let contest = after_a_trial(leader, beneath);
        assert_eq!(contest.condemned(), [2], "{leader:?} on {beneath:?}");
    }
}

#[test]
fn a_fall_that_is_too_small_for_an_inquiry_costs_only_the_winner_that_caused_it() {
    let mut contest = Contest::won_by(&[0.8, 0.5]);
    contest.retime(2, Some(1), RETIMINGS_TO_SETTLE);
    contest.shares.insert(1, 0.8 * 1.04);

    // Until no older pair is kept.
    contest.retime(2, Some(1), 64);

    let credits = contest.credits();
    assert_eq!(credits[0], 184);
    assert!((685..=693).contains(&credits[1]), "{credits:?}");
    assert!(contest.condemned().is_empty());
}

#[test]
fn an_eviction_from_beneath_a_replaced_winner_pays_its_gain_to_nobody_else() {
    let mut contest = Contest::won_by(&[0.9, 0.5]);
    contest.win(3, 0.4, as_written_on(Some(1)));
    assert_eq!(contest.credits(), [105, 693, 223]);

    evict(&mut contest.winners, &[id(1)]);
    assert_eq!(contest.inquire(), [3]);

    let credits = contest.credits();
    assert_eq!(credits[..2], [0, 693]);
    assert!((205..=223).contains(&credits[2]), "{credits:?}");
}

#[test]
fn a_leader_that_proves_no_faster_is_blamed_and_the_tree_that_it_replaced_comes_back() {
    let mut contest = Contest::won_by(&[0.8]);
    contest.win(2, 0.6, as_written_on(None));
    contest.shares.insert(2, 0.8);

    contest.retime(2, None, RETIMINGS_TO_SETTLE);
    assert_eq!(contest.condemned(), [2]);
    evict(&mut contest.winners, &[id(2)]);

    assert_eq!(contest.tree(), [1]);
    assert_eq!(contest.credits(), [223, 0]);
    assert_eq!(contest.awaited(), None);
}

#[test]
fn an_eviction_that_a_new_panel_does_not_carry_over_is_undone_and_stays_this_seats_vote() {
    let mut contest = Contest::won_by(&[0.8, 0.5]);
    evict(&mut contest.winners, &[id(1)]);
    let once = contest.winners.clone();
    evict(&mut contest.winners, &[id(1)]);
    assert_eq!(contest.winners, once);

    evict(&mut contest.winners, &[]);

    assert_eq!(contest.tree(), [1, 2]);
    assert_eq!(contest.condemned(), [1]);
    assert_eq!(contest.credits(), [0, 693]);
}
