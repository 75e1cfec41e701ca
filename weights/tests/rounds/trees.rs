//! Which winners are in which tree, what a tree is called, and how its files are made.

use scrutineer_config::{GitCommit, SubmissionId};
use scrutineer_weights::{MergeStep, Stack, StackedWinner, Tree};

use crate::engines::{campaign, id};

/// Three winners, each on the one before it.
const TOWER: [(u32, Option<u32>); 3] = [(1, None), (2, Some(1)), (3, Some(2))];

/// Each winner comes with the one that it won on.
fn stack(winners: &[(u32, Option<u32>)], evicted: &[u32]) -> Stack {
    let winners = winners.iter().map(|(number, on)| StackedWinner {
        submission: id(*number),
        on: on.map(id),
    });
    Stack {
        winners: winners.collect(),
        evicted: evicted.iter().copied().map(id).collect(),
    }
}

fn tree(numbers: &[u32]) -> Tree {
    let layers = numbers.iter().copied().map(id);
    layers.fold(Tree::default(), |tree, layer| tree.with(layer))
}

fn name(numbers: &[u32]) -> GitCommit {
    tree(numbers).name(&campaign())
}

#[test]
fn an_evicted_winner_comes_out_of_every_tree_and_the_others_stay() {
    for (evicted, left) in [
        (&[][..], &[1, 2, 3][..]),
        (&[1], &[2, 3]),
        (&[2], &[1, 3]),
        (&[3], &[1, 2]),
        (&[2, 1], &[3]),
        (&[3, 1, 2], &[]),
    ] {
        let leaders_tree = stack(&TOWER, evicted).leaders_tree();
        assert_eq!(leaders_tree, tree(left), "without {evicted:?}");
    }

    let without_the_middle = stack(&TOWER, &[2]);
    assert_eq!(without_the_middle.beneath(id(3)), Some(id(1)));
    assert_eq!(without_the_middle.tree_of(Some(id(2))), tree(&[1]));
    assert!(without_the_middle.stands(&tree(&[1])));
    assert!(!without_the_middle.stands(&tree(&[1, 2])));
    assert!(!without_the_middle.stands(&tree(&[1, 2, 3])));
}

#[test]
fn a_tree_that_was_replaced_comes_back_once_its_replacement_is_evicted() {
    let winners = [(1, None), (2, Some(1)), (3, None), (4, Some(3))];

    let replaced = stack(&winners, &[]);
    assert_eq!(replaced.leaders_tree(), tree(&[3, 4]));
    assert!(replaced.stands(&tree(&[1, 2])));

    assert_eq!(stack(&winners, &[1]).leaders_tree(), tree(&[3, 4]));
    assert_eq!(stack(&winners, &[3]).leaders_tree(), tree(&[1, 2, 4]));
    assert_eq!(stack(&winners, &[3, 2]).leaders_tree(), tree(&[1, 4]));
}

#[test]
fn a_founder_that_lays_winners_on_nothing_or_in_a_circle_gives_short_trees() {
    let on_a_stranger = stack(&[(1, None), (2, Some(9))], &[]);
    assert_eq!(on_a_stranger.leaders_tree(), tree(&[2]));

    let circle = stack(&[(1, Some(2)), (2, Some(1))], &[]);
    assert_eq!(circle.leaders_tree(), tree(&[1, 2]));
    assert_eq!(circle.tree_of(Some(id(9))), Tree::default());
}

#[test]
fn a_name_follows_from_the_baseline_and_the_layers_in_their_order() {
    assert_eq!(name(&[]), campaign().engine.baseline_commit);
    // Commitments on chain hold these names, so they must never change.
    assert_eq!(
        name(&[1, 2]).to_string(),
        "db07152b812ca046cf1c3bc79e2bda6573a5399c"
    );
    assert_ne!(name(&[1, 2]), name(&[2, 1]));

    let mut on_another_baseline = campaign();
    on_another_baseline.engine.baseline_commit = GitCommit::PLACEHOLDER;
    assert_ne!(tree(&[1, 2]).name(&on_another_baseline), name(&[1, 2]));
}

#[test]
fn a_patch_may_be_written_on_any_tree_that_a_winner_ever_had() {
    let stack = stack(&TOWER, &[2, 1]);
    let base_of = |numbers: &[u32]| stack.base_of(&campaign(), id(9), name(numbers));

    for known in [&[][..], &[1], &[1, 2], &[1, 2, 3], &[1, 3], &[3]] {
        assert_eq!(base_of(known), Some(tree(known)));
    }
    // The first was evicted only after the second, so the second never lay on the baseline.
    for unknown in [&[2][..], &[2, 3], &[2, 1], &[4]] {
        assert_eq!(base_of(unknown), None, "{unknown:?}");
    }
}

#[test]
fn a_patch_cannot_be_written_on_itself_or_on_a_later_commitment() {
    let stack = stack(&TOWER, &[]);
    let base_of_the_second = |numbers: &[u32]| stack.base_of(&campaign(), id(2), name(numbers));

    assert_eq!(base_of_the_second(&[1]), Some(tree(&[1])));
    assert_eq!(base_of_the_second(&[1, 2]), None);
    assert_eq!(base_of_the_second(&[1, 2, 3]), None);
}

/// The third winner was written on the first, and the others on the baseline.
fn base_named_by(winner: SubmissionId) -> Option<GitCommit> {
    let base = if winner == id(3) { &[1][..] } else { &[] };
    Some(name(base))
}

fn merge(layer: u32, base: &[u32], onto: &[u32]) -> MergeStep {
    MergeStep {
        layer: id(layer),
        base: tree(base),
        onto: tree(onto),
    }
}

#[test]
fn a_tree_is_merged_from_the_bottom_up_and_no_merge_is_made_twice() {
    let stack = stack(&TOWER, &[]);
    let merges_beside = |known: Tree| {
        let wanted = stack.leaders_tree();
        let steps = stack.merges_for(&campaign(), &wanted, base_named_by, |it| *it == known);
        steps.unwrap()
    };

    let all = [
        merge(1, &[], &[]),
        merge(2, &[], &[1]),
        merge(3, &[1], &[1, 2]),
    ];
    assert_eq!(merges_beside(tree(&[])), all);
    assert_eq!(merges_beside(tree(&[1])), all[1..]);
    assert!(merges_beside(tree(&[1, 2, 3])).is_empty());
}

#[test]
fn a_winner_is_still_merged_from_its_base_once_that_is_evicted() {
    let stack = stack(&TOWER, &[1]);
    let steps = stack.merges_for(&campaign(), &stack.leaders_tree(), base_named_by, |_| false);

    let expected = [merge(2, &[], &[]), merge(1, &[], &[]), merge(3, &[1], &[2])];
    assert_eq!(steps.unwrap(), expected);
}

#[test]
fn a_winner_with_no_known_base_is_named_as_the_error() {
    let stack = stack(&TOWER, &[]);
    for named in [None, Some(name(&[7])), Some(name(&[1, 2, 3]))] {
        let steps = stack.merges_for(&campaign(), &stack.leaders_tree(), |_| named, |_| false);
        assert_eq!(steps, Err(id(3)));
    }
}
