//! Finds the first bad winner in a tree that has turned slow or keeps failing, and takes it out.
//!
//! Each winner's own tree is a prefix of the leader's. The tree beneath a bad one goes **on trial**.
//! If that goes bad too, the trial moves down. If it stays sound, the winner above it is to blame.

use scrutineer_config::{BlockNumber, Campaign, SubmissionId};

use super::layer::{Layer, LayerState, least_sound_gain};
use super::stacked::{PAIRS_FOR_A_NEW_TREE, floor_under};
use super::winner::{CreditStatus, Winner};
use crate::emission::billionths;
use crate::pair_noise::{least_gain, pair_noise};
use crate::round::most_starts_to_retime;
use crate::stack::{Stack, Tree};
use crate::statistics::median;
use crate::strikes::Strikes;

/// A tree that fails one start in three gets through so many less than once in a hundred.
const FEWEST_STARTS_OF_A_TRIAL: usize = 20;
/// Races wait for a trial, so a winner must not be able to draw it out.
const MOST_STARTS_OF_A_TRIAL: usize = 60;
/// Those of a trial, and those that give the leader's tree its record after an eviction.
const MOST_AWAITED_STARTS: usize = MOST_STARTS_OF_A_TRIAL + PAIRS_FOR_A_NEW_TREE;
/// How many of its newest pairs show what a tree that has turned slow still gains.
const PAIRS_SINCE_THE_FALL: usize = 12;
/// Disturbed starts of the baseline can make so many of them look sound, though it is always slow.
const SOUND_BY_CHANCE: usize = 2;
/// How many of its oldest pairs show how fast it was.
const PAIRS_BEFORE_THE_FALL: usize = 20;

/// The most starts that it takes on a healthy host to try the tree beneath a leader that has gone
/// bad, and then to time the tree that is left. Each further tree that goes on trial may take as many.
pub fn most_inquiry_starts(campaign: &Campaign) -> usize {
    most_starts_to_retime(campaign, MOST_AWAITED_STARTS)
}

/// The winner that must be timed before any race can be fair: one that is on trial, or a leader
/// whose tree has changed, and so has no record.
pub fn awaited_winner(winners: &[Winner]) -> Option<&Winner> {
    let tree = Stack::of(winners).leaders_tree();
    let mut layers = winners.iter().filter(|winner| tree.holds(winner.id()));
    let leader = layers.clone().next_back()?;

    let on_trial = layers.find(|winner| is_on_trial(winner));
    let is_untimed = leader.layer.as_ref().is_some_and(|layer| layer.is_untimed);
    let lacks_a_record = is_untimed
        && leader.over_baseline.len() < PAIRS_FOR_A_NEW_TREE
        && !leader.has_gone_bad()
        && leader.status != CreditStatus::Failed;
    on_trial.or(lacks_a_record.then_some(leader))
}

/// Moves the inquiry on, after a round that opened at `block`. `tree` is the leader's.
pub(super) fn place_the_blame(
    campaign: &Campaign,
    winners: &mut [Winner],
    tree: &Tree,
    block: BlockNumber,
) {
    let places = (0..winners.len()).filter(|place| tree.holds(winners[*place].id()));
    let places = Vec::from_iter(places);
    // Nothing above a bad winner can be judged while that is in the tree.
    let is_condemned = |winner: &Winner| winner.layer.as_ref().is_some_and(Layer::is_condemned);
    let sound = places.iter().take_while(|it| !is_condemned(&winners[**it]));
    let sound = Vec::from_iter(sound.copied());

    let depth = sound.iter().position(|it| winners[*it].has_gone_bad());
    let beneath = depth.and_then(|it| it.checked_sub(1)).map(|it| sound[it]);
    end_all_trials_but(winners, beneath);

    let Some(depth) = depth else {
        if sound == places && has_no_gain(winners, &places) {
            blame(&mut winners[places[places.len() - 1]], block);
        }
        return;
    };
    let first_bad = sound[depth];
    if beneath.is_some_and(|place| !try_the_tree_beneath(&mut winners[place])) {
        return;
    }

    let floor = beneath.map_or(0.0, |place| floor_under(winners, winners[place].id()));
    let is_unclear =
        beneath.is_some_and(|place| are_both_erratic(campaign, winners, place, first_bad));
    if is_unclear || was_only_overrated(campaign, &winners[first_bad], floor) {
        for place in &places[depth..] {
            time_afresh(&mut winners[*place], 0.0);
        }
    } else {
        blame(&mut winners[first_bad], block);
    }
}

/// The panel has not evicted them in time, and the tree is still bad. Races then wait again, or they
/// would be sent back without a pause.
pub(super) fn renew_the_blame(winners: &mut [Winner], block: BlockNumber) {
    for layer in winners.iter_mut().filter_map(|it| it.layer.as_mut()) {
        if let LayerState::Blamed { at } = &mut layer.state {
            *at = block.max(*at);
        }
    }
}

fn is_on_trial(winner: &Winner) -> bool {
    let state = winner.layer.as_ref().map(|layer| layer.state);
    matches!(state, Some(LayerState::OnTrial { .. }))
}

/// `spared` is a place among the winners.
fn end_all_trials_but(winners: &mut [Winner], spared: Option<usize>) {
    for (place, winner) in winners.iter_mut().enumerate() {
        if is_on_trial(winner) && spared != Some(place) {
            set_state(winner, LayerState::Sound);
        }
    }
}

fn set_state(winner: &mut Winner, state: LayerState) {
    if let Some(layer) = &mut winner.layer {
        layer.state = state;
    }
}

/// Whether the leader has proved no faster than the sound tree beneath it. Nobody lies on it, so
/// nobody loses by its going.
fn has_no_gain(winners: &[Winner], places: &[usize]) -> bool {
    let Some(leader) = places.last().map(|place| &winners[*place]) else {
        return false;
    };
    let have_settled = places
        .iter()
        .all(|place| winners[*place].status == CreditStatus::Settled);
    have_settled && leader.credit.amount == 0
}

/// Begins its trial, or ends it. Returns whether it has been cleared.
fn try_the_tree_beneath(winner: &mut Winner) -> bool {
    let Some(layer) = &mut winner.layer else {
        return true;
    };
    let LayerState::OnTrial { starts } = layer.state else {
        layer.state = LayerState::OnTrial { starts: 0 };
        return false;
    };

    let is_spotless = winner.strikes == Strikes::SEASONED && !layer.lag.is_doubtful();
    let is_cleared =
        (starts >= FEWEST_STARTS_OF_A_TRIAL && is_spotless) || starts >= MOST_STARTS_OF_A_TRIAL;
    if is_cleared {
        layer.state = LayerState::Sound;
    }
    is_cleared
}

/// Whether the slow starts of the tree at the place `bad` may be the doing of the one `beneath` it,
/// since a winner that slows only some starts can get through its trial.
fn are_both_erratic(campaign: &Campaign, winners: &[Winner], beneath: usize, bad: usize) -> bool {
    let floor_of = |place: usize| floor_under(winners, winners[place].id());
    !winners[bad].strikes.is_out()
        && !is_always_slow(campaign, &winners[bad], floor_of(bad))
        && has_slow_starts_of_its_own(campaign, &winners[beneath], floor_of(beneath))
}

fn is_always_slow(campaign: &Campaign, winner: &Winner, floor: f64) -> bool {
    let least = least_sound_gain(campaign, floor);
    let newest = winner.over_baseline.iter().rev().take(PAIRS_SINCE_THE_FALL);
    newest.filter(|gain| **gain >= least).count() <= SOUND_BY_CHANCE
}

/// A host slows the baseline as often as the tree, so it puts as many pairs far above the floor as
/// below it. Without that comparison, a rough host would excuse a saboteur time after time.
fn has_slow_starts_of_its_own(campaign: &Campaign, winner: &Winner, floor: f64) -> bool {
    let reach = floor - least_sound_gain(campaign, floor);
    let gains = &winner.over_baseline;
    let below = gains.iter().filter(|gain| **gain < floor - reach).count();
    let above = gains.iter().filter(|gain| **gain > floor + reach).count();

    // The sign test, at two standard deviations.
    below.saturating_sub(above).pow(2) > 4 * (below + above)
}

/// Whether it may have been as slow all along: its first few pairs flattered it, and it still gains
/// on the tree beneath it, whose floor this is.
fn was_only_overrated(campaign: &Campaign, winner: &Winner, floor: f64) -> bool {
    let has_been_faster = winner.has_held_the_record && has_ever_kept_its_floor(campaign, winner);
    if winner.strikes.is_out() || has_been_faster {
        return false;
    }
    let newest = winner.over_baseline.iter().rev().take(PAIRS_SINCE_THE_FALL);
    median(newest.copied()) > floor + least_gain(&campaign.round)
}

/// A floor may rest on two disturbed starts of the baseline, and stays once another winner lies on it.
fn has_ever_kept_its_floor(campaign: &Campaign, winner: &Winner) -> bool {
    let floor = winner.layer.as_ref().map_or(0.0, |layer| layer.floor);
    let leeway = least_gain(&campaign.round) + pair_noise(&campaign.calibration, floor);
    let oldest = winner.over_baseline.iter().take(PAIRS_BEFORE_THE_FALL);
    median(oldest.copied()) >= floor - leeway
}

fn blame(winner: &mut Winner, block: BlockNumber) {
    set_state(winner, LayerState::Blamed { at: block });
    winner.status = CreditStatus::Failed;
    winner.credit.amount = 0;
    // Its code is still in the tree, so its speed must not become a later winner's gain.
    winner.has_held_the_record = true;
}

/// Drops all that is known of a tree that is about `loss` slower than it was. Its credit stands.
fn time_afresh(winner: &mut Winner, loss: f64) {
    winner.credit.speed = winner.credit.speed.saturating_sub(billionths(loss));
    winner.over_baseline.clear();
    winner.over_predecessor.clear();
    winner.proved_speed = 0.0;
    winner.has_held_the_record = false;
    winner.strikes = Strikes::SEASONED;
    winner.is_suspect = false;

    if let Some(layer) = winner.layer.as_mut().filter(|it| !it.is_condemned()) {
        *layer = Layer::new(layer.on);
        layer.is_untimed = true;
        winner.status = CreditStatus::Settling;
    }
}

/// Takes out the winners that the panel has `evicted`, which are all of them, in its order.
pub fn evict(winners: &mut [Winner], evicted: &[SubmissionId]) {
    // A panel that is founded anew may not have carried an eviction over.
    for id in Stack::of(winners).evicted {
        if !evicted.contains(&id) {
            readmit(winners, id);
        }
    }

    for (number, id) in evicted.iter().enumerate() {
        let before = Stack::of(winners);
        let Some(place) = winners.iter().position(|winner| winner.id() == *id) else {
            continue;
        };
        let floor = floor_under(winners, *id);

        let winner = &mut winners[place];
        set_state(winner, LayerState::Evicted { number });
        winner.status = CreditStatus::Failed;
        winner.credit.amount = 0;
        winner.has_held_the_record = false;

        if !before.evicted.contains(id) {
            close_the_gap(winners, &before, *id, floor);
        }
    }
}

/// It is back in its trees, and this seat still votes to evict it.
fn readmit(winners: &mut [Winner], id: SubmissionId) {
    if let Some(winner) = winners.iter_mut().find(|winner| winner.id() == id) {
        blame(winner, BlockNumber(0));
    }
    let stack = Stack::of(winners);
    for winner in winners.iter_mut().filter(|winner| winner.id() != id) {
        if !stack.evicted.contains(&winner.id()) && stack.tree_of(Some(winner.id())).holds(id) {
            time_afresh(winner, 0.0);
            winner.predecessor = stack.beneath(winner.id());
        }
    }
}

/// Every tree that held the winner `gone`, whose tree had this floor, is now another.
fn close_the_gap(winners: &mut [Winner], before: &Stack, gone: SubmissionId, floor: f64) {
    let now = Stack::of(winners);
    let in_its_place = now.tree_of(Some(gone)).top();
    let loss = floor - in_its_place.map_or(0.0, |id| floor_under(winners, id));

    end_all_trials_but(winners, None);
    for winner in winners {
        let id = winner.id();
        if !now.evicted.contains(&id) && before.tree_of(Some(id)).holds(gone) {
            time_afresh(winner, loss.max(0.0));
            winner.predecessor = now.beneath(id);
        }
    }
}
