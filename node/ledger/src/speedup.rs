//! Gathers what [`Speedup`] is worked out from.

use std::borrow::Borrow;
use std::collections::BTreeSet;

use scrutineer_config::{Campaign, SubmissionId};
use scrutineer_protocol::api::speedup::{Serving, Speedup};
use scrutineer_protocol::pay::Lineage;
use scrutineer_protocol::speedup::{Contest, ancestors, best_winner};
use scrutineer_weights::{Contender, Step, Tree};

use crate::error::Result;
use crate::reader::Reader;
use crate::records::StartTiming;
use crate::tables::ALIGNMENTS;

/// Tokens a second and latencies are of so many of a winner's newest rounds.
const ROUNDS_READ: usize = 5;

impl Reader {
    /// How much faster than the stock engine the campaign's leader is. Its ancestors are looked for
    /// among `campaigns`, such as those of [`Self::campaigns`]. It shows no sealed finding.
    pub fn speedup<C: Borrow<Campaign>>(
        &self,
        campaign: &Campaign,
        campaigns: &[C],
    ) -> Result<Speedup> {
        let swaps = self.swaps()?;
        let head = self.head()?;

        let mut contests = Vec::new();
        for lineage in ancestors(campaign, campaigns) {
            contests.push(lineage.map(|it| self.contest_of_parent(it)).transpose()?);
        }
        let mut own = self.contest_of(campaign)?;
        if campaign.emission.stacks {
            own.count(own.stack.leaders_tree());
        } else {
            own.last_winner = best_winner(campaign, &own.standing, &swaps, head);
        }
        contests.push(Some(own));

        let mut speedup = Speedup::of(campaign, &contests, &swaps, head);
        if speedup.uncounted_patches > 0 {
            return Ok(speedup);
        }

        let won = contests.iter().flatten();
        let won = Vec::from_iter(won.filter_map(|it| Some((it, it.last_winner?))));
        let Some(&(newest, last_winner)) = won.last() else {
            return Ok(speedup);
        };
        let mut sealed_from = self.sealed_rounds(newest.campaign)?.first;
        let mut ordinals = self.ordinals_that_timed(newest.campaign, last_winner, sealed_from)?;
        self.keep_those_of_its_tree(newest, &mut ordinals)?;
        speedup.after = self.serving(newest.campaign, Contender::Entry(last_winner), ordinals)?;

        if let Some(&(oldest, winner)) = won.first().filter(|_| !speedup.mixes_workloads) {
            if oldest.campaign.id != newest.campaign.id {
                sealed_from = self.sealed_rounds(oldest.campaign)?.first;
            }
            let ordinals = self.ordinals_that_timed(oldest.campaign, winner, sealed_from)?;
            speedup.before = self.serving(oldest.campaign, Contender::Baseline, ordinals)?;
        }
        Ok(speedup)
    }

    fn contest_of<'a>(&self, campaign: &'a Campaign) -> Result<Contest<'a>> {
        let panel = if self.judges_alone(campaign)? {
            None
        } else {
            self.panel(campaign)?
        };
        Ok(Contest {
            campaign,
            standing: self.shown_standing(campaign)?,
            panel,
            last_winner: None,
            stack: self.shown_stack(campaign)?,
            tree: Tree::default(),
        })
    }

    fn contest_of_parent<'a>(&self, lineage: Lineage<'a>) -> Result<Contest<'a>> {
        let mut contest = self.contest_of(lineage.parent)?;
        // A follower may lack the submission, and the panel knows its patch all the same.
        let reported = self.panel_standing(lineage.parent, self.head()?)?;
        contest.last_winner = match reported.filter(|_| contest.panel.is_some()) {
            Some(reported) => reported.winner_with(lineage.patch),
            None => lineage.winner(&contest.standing, |id| self.find_submission(id))?,
        };
        if lineage.parent.emission.stacks {
            let tree = lineage.tree(&contest.stack, contest.last_winner);
            contest.count(tree.unwrap_or_default());
        }
        Ok(contest)
    }

    /// How `contender` served in the newest of these rounds.
    fn serving(
        &self,
        campaign: &Campaign,
        contender: Contender,
        ordinals: BTreeSet<u64>,
    ) -> Result<Option<Serving>> {
        let mut starts = Vec::new();
        for ordinal in ordinals.into_iter().rev().take(ROUNDS_READ) {
            let Some(round) = self.round(campaign.id, ordinal)? else {
                continue;
            };
            for (step, summary) in round.steps.iter().zip(self.starts(&round)?) {
                if let Some(timing) = summary.timing.filter(|_| step.contender == contender) {
                    starts.extend(public_figures(campaign, step, &timing));
                }
            }
        }
        Ok(Serving::median_of(&starts))
    }

    /// Those from the ordinal `sealed_from` on are not public yet, and are left out.
    fn ordinals_that_timed(
        &self,
        campaign: &Campaign,
        winner: SubmissionId,
        sealed_from: Option<u64>,
    ) -> Result<BTreeSet<u64>> {
        let history = self.credit_history(campaign.id, winner)?;
        let mut ordinals = BTreeSet::from_iter(history.iter().map(|point| point.ordinal));
        // A screen is in no history.
        if let Some(submission) = self.find_submission(winner)? {
            ordinals.extend(submission.ordinals());
        }
        ordinals.retain(|ordinal| sealed_from.is_none_or(|first| *ordinal < first));
        Ok(ordinals)
    }

    /// An eviction changes what runs under a winner's name. It reaches a seat's rounds through an
    /// alignment.
    fn keep_those_of_its_tree(
        &self,
        contest: &Contest,
        ordinals: &mut BTreeSet<u64>,
    ) -> Result<()> {
        if contest.stack.evicted.is_empty() {
            return Ok(());
        }
        let table = ALIGNMENTS.of(contest.campaign.id);
        let alignments = self.store.scan(&table).collect::<Result<Vec<_>>>()?;

        ordinals.retain(|ordinal| {
            let in_force = alignments.iter().rfind(|it| it.after_round < *ordinal);
            let evictions = in_force.map_or(0, |alignment| alignment.evicted.len());
            let stack = contest.stack.after_evictions(evictions);
            stack.tree_of(contest.last_winner) == contest.tree
        });
        Ok(())
    }
}

/// A patch could spell out held-out prompts in its latencies, so such a start shows only what its
/// published time does. Under pacing, that time is not how long the start took.
fn public_figures(campaign: &Campaign, step: &Step, timing: &StartTiming) -> Option<Serving> {
    let is_public = !step.sees_secrets();
    if timing.seconds <= 0.0 || (!is_public && campaign.workload.is_paced()) {
        return None;
    }
    let [_, _, first_token_ms, ..] = timing.ttft_ms;
    let [_, _, inter_token_ms, ..] = timing.itl_ms;
    Some(Serving {
        tokens_per_second: timing.tokens as f64 / timing.seconds,
        first_token_ms: is_public.then_some(first_token_ms),
        inter_token_ms: is_public.then_some(inter_token_ms),
    })
}
