//! The one answer to "how much faster?": the speeds that winners are paid by, multiplied along a
//! campaign's ancestors.
//!
//! A leader at 1.2 times, on an inherited winner at 1.5 times, gives 1.8 times. The generations'
//! errors add in squares. Reports carry no pairs, so a panel's price counts as one pair, and its
//! interval is then widened to hold the seats' prices.

#[cfg(test)]
mod tests;
mod words;

use std::borrow::Borrow;
use std::collections::BTreeSet;

use scrutineer_config::{BlockNumber, Campaign, PatchHash, SubmissionId};
use scrutineer_report::percentile;
use scrutineer_weights::{Credit, Stack, Tree, Winner};
pub use words::Change;

use crate::api::speedup::{Generation, Serving, Speedup, WinnerDoubt, WinnerStep};
use crate::panel::Panel;
use crate::pay::Lineage;
use crate::standing::Standing;
use crate::swaps::Swaps;

/// A 95% interval reaches this many standard errors to either side, as a credit's does.
const ERRORS_IN_AN_INTERVAL: f64 = 2.0;

/// What a validator knows of one generation.
pub struct Contest<'a> {
    pub campaign: &'a Campaign,
    pub standing: Standing,
    /// `None` where the standing is the validator's own.
    pub panel: Option<Panel>,
    /// The winner that is inherited, or leads.
    pub last_winner: Option<SubmissionId>,
    /// That of `standing`. It is empty where gains do not stack.
    pub stack: Stack,
    /// Where gains stack, the tree that is inherited, or leads. Its top is `last_winner`.
    pub tree: Tree,
}

/// ln(reference's time / an engine's time), with its standard error.
#[derive(Clone, Copy, Default)]
struct Speed {
    value: f64,
    error: f64,
}

impl Speed {
    fn on_top_of(self, baseline: Self) -> Self {
        Self {
            value: self.value + baseline.value,
            error: self.error.hypot(baseline.error),
        }
    }

    /// The multiple, and the ends of its interval.
    fn multiples(self) -> [f64; 3] {
        let reach = ERRORS_IN_AN_INTERVAL * self.error;
        [self.value, self.value - reach, self.value + reach].map(f64::exp)
    }
}

/// For each patch that `campaign` inherits, the campaign that it came from, if that is among `known`.
pub fn ancestors<'a, C: Borrow<Campaign>>(
    campaign: &'a Campaign,
    known: &'a [C],
) -> Vec<Option<Lineage<'a>>> {
    let mut ancestors = vec![None; inherited_count(campaign)];
    for other in known {
        let other: &Campaign = other.borrow();
        if let Some(lineage) = Lineage::between(other, campaign) {
            ancestors[inherited_count(other)] = Some(lineage);
        }
    }
    ancestors
}

fn inherited_count(campaign: &Campaign) -> usize {
    let inherits = campaign.engine.inherits.as_ref();
    inherits.map_or(0, |inherits| inherits.patches.len())
}

/// Where gains do not stack: the leader. While that is banned, it is the newest earlier winner that
/// is still paid.
pub fn best_winner(
    campaign: &Campaign,
    standing: &Standing,
    swaps: &Swaps,
    block: BlockNumber,
) -> Option<SubmissionId> {
    let leader = standing.leader?.submission;
    let banned = standing.banned(campaign, swaps, block);
    if !banned.contains(&leader) {
        return Some(leader);
    }

    let credits = standing.credits.iter().map(|(_, credit)| credit);
    let earlier = credits.take_while(|it| it.submission != leader);
    let paid = earlier.filter(|it| it.amount > 0 && !banned.contains(&it.submission));
    paid.last().map(|it| it.submission)
}

impl Speedup {
    /// `contests` has one for each patch that `campaign` inherits, and then its own. `before` and
    /// `after` are left empty.
    pub fn of(
        campaign: &Campaign,
        contests: &[Option<Contest>],
        swaps: &Swaps,
        block: BlockNumber,
    ) -> Self {
        let inherits = campaign.engine.inherits.as_ref();
        let mut speed = Speed::default();
        let mut generations = Vec::new();
        for (place, contest) in contests.iter().enumerate() {
            let patch = inherits.and_then(|inherits| inherits.patches.get(place));
            let mut generation = Generation {
                campaign_id: patch.and_then(|patch| patch.campaign),
                name: None,
                inherited_patch_hash: patch.map(|patch| PatchHash(patch.hash)),
                winners: Vec::new(),
            };
            if let Some(contest) = contest {
                generation.campaign_id = Some(contest.campaign.id);
                generation.name = Some(contest.campaign.name.clone());
                (generation.winners, speed) = contest.steps_from(speed, swaps, block);
            }
            generations.push(generation);
        }

        let uncounted = generations
            .iter()
            .filter(|it| it.inherited_patch_hash.is_some() && it.winners.is_empty());
        let mut known = contests.iter().flatten();
        let [value, low, high] = speed.multiples();
        Self {
            value,
            low,
            high,
            uncounted_patches: uncounted.count(),
            mixes_workloads: known.any(|it| !is_timed_alike(it.campaign, campaign)),
            before: None,
            after: None,
            generations,
        }
    }
}

fn is_timed_alike(one: &Campaign, other: &Campaign) -> bool {
    one.model == other.model && one.hardware == other.hardware && one.workload == other.workload
}

impl Contest<'_> {
    /// Where gains stack, it counts the winners in this tree, and no other.
    pub fn count(&mut self, tree: Tree) {
        self.last_winner = tree.top();
        self.tree = tree;
    }

    /// Its winners' steps over a baseline of this speed, and the speed that the last one reaches.
    fn steps_from(
        &self,
        baseline: Speed,
        swaps: &Swaps,
        block: BlockNumber,
    ) -> (Vec<WinnerStep>, Speed) {
        let banned = self.standing.banned(self.campaign, swaps, block);
        let winners = self.standing.all_winners(self.campaign);

        let mut steps = Vec::new();
        let mut reached = baseline;
        for (winner, (hotkey, _)) in winners.iter().zip(&self.standing.credits) {
            let id = winner.id();
            let doubt = self.doubt_about(winner.credit, &banned);
            if !self.has_a_step(id, doubt) {
                continue;
            }

            // The speeds of the winners above an evicted one are those of trees without it.
            let speed = match doubt {
                Some(WinnerDoubt::Evicted) => reached,
                _ => self.speed_of(winner).on_top_of(baseline),
            };
            let [value, low, high] = speed.multiples();
            steps.push(WinnerStep {
                submission_id: id,
                hotkey: swaps.present_key(*hotkey, id),
                value,
                low,
                high,
                step: (speed.value - reached.value).exp(),
                pairs: Some(winner.over_baseline.len()).filter(|pairs| *pairs > 0),
                doubt,
            });
            reached = speed;
            if Some(id) == self.last_winner {
                return (steps, reached);
            }
        }
        // The engine has none of these winners.
        (Vec::new(), baseline)
    }

    /// One whose code the engine has does, whatever has been learnt of it since.
    fn has_a_step(&self, id: SubmissionId, doubt: Option<WinnerDoubt>) -> bool {
        if self.campaign.emission.stacks {
            return self.tree.holds(id);
        }
        doubt.is_none() || Some(id) == self.last_winner
    }

    /// `None` for a winner that is paid. A failure shows only as no credit, as in a panel's price.
    fn doubt_about(&self, credit: Credit, banned: &BTreeSet<SubmissionId>) -> Option<WinnerDoubt> {
        if self.stack.evicted.contains(&credit.submission) {
            Some(WinnerDoubt::Evicted)
        } else if banned.contains(&credit.submission) {
            Some(WinnerDoubt::Banned)
        } else if credit.amount == 0 {
            Some(WinnerDoubt::NoCredit)
        } else {
            None
        }
    }

    fn speed_of(&self, winner: &Winner) -> Speed {
        let error = winner.speed_error(&self.campaign.calibration);
        let between_seats = self.disagreement_on(winner.credit) / ERRORS_IN_AN_INTERVAL;
        Speed {
            value: winner.credit.speed_value(),
            error: error.max(between_seats),
        }
    }

    /// How far the seats' speeds lie from the panel's, leaving out as many of the farthest as may lie.
    fn disagreement_on(&self, credit: Credit) -> f64 {
        let Some(panel) = &self.panel else {
            return 0.0;
        };
        let Some(winner) = panel.winner(credit.submission) else {
            return 0.0;
        };

        let prices = winner.prices.values();
        let mut distances = Vec::from_iter(prices.map(|it| it.speed.abs_diff(credit.speed)));
        distances.sort_unstable();
        let farthest = distances.iter().rev().nth(panel.seating.liars.into());
        // A speed is in billionths.
        farthest.map_or(0.0, |distance| *distance as f64 / 1e9)
    }
}

impl Serving {
    /// `None` if there are no starts.
    pub fn median_of(starts: &[Self]) -> Option<Self> {
        Some(Self {
            tokens_per_second: median(starts.iter().map(|it| it.tokens_per_second))?,
            first_token_ms: median(starts.iter().filter_map(|it| it.first_token_ms)),
            inter_token_ms: median(starts.iter().filter_map(|it| it.inter_token_ms)),
        })
    }
}

/// To three digits. `None` if there are no figures.
fn median(figures: impl Iterator<Item = f64>) -> Option<f64> {
    let mut figures = Vec::from_iter(figures);
    if figures.is_empty() {
        return None;
    }
    format!("{:.2e}", percentile(&mut figures, 50)).parse().ok()
}
