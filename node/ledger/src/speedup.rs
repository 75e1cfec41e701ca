//! Gathers what [`Speedup`] is worked out from.

use std::borrow::Borrow;
use std::collections::BTreeSet;

use scrutineer_config::{Campaign, SubmissionId};
use scrutineer_protocol::api::speedup::{Serving, Speedup};
use scrutineer_protocol::pay::Lineage;
use scrutineer_protocol::speedup::{Contest, ancestors, best_winner};
use scrutineer_weights::{Contender, Step};

use crate::error::Result;
use crate::reader::Reader;
use crate::records::StartTiming;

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
        own.last_winner = best_winner(campaign, &own.standing, &swaps, head);
        contests.push(Some(own));

        let mut speedup = Speedup::of(campaign, &contests, &swaps, head);
        if speedup.uncounted_patches > 0 {
            return Ok(speedup);
        }

        let won = contests.iter().flatten();
        let won = Vec::from_iter(won.filter_map(|it| Some((it.campaign, it.last_winner?))));
        let Some(&(newest, last_winner)) = won.last() else {
            return Ok(speedup);
        };
        let mut sealed_from = self.sealed_rounds(newest)?.first;
        let patched = Contender::Entry(last_winner);
        speedup.after = self.serving(newest, last_winner, patched, sealed_from)?;

        if let Some(&(oldest, winner)) = won.first().filter(|_| !speedup.mixes_workloads) {
            if oldest.id != newest.id {
                sealed_from = self.sealed_rounds(oldest)?.first;
            }
            speedup.before = self.serving(oldest, winner, Contender::Baseline, sealed_from)?;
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
        Ok(contest)
    }

    /// How `contender` served in the newest rounds that timed `winner`. Those from the ordinal
    /// `sealed_from` on are not public yet.
    fn serving(
        &self,
        campaign: &Campaign,
        winner: SubmissionId,
        contender: Contender,
        sealed_from: Option<u64>,
    ) -> Result<Option<Serving>> {
        let mut ordinals = self.ordinals_that_timed(campaign, winner)?;
        ordinals.retain(|ordinal| sealed_from.is_none_or(|first| *ordinal < first));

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

    fn ordinals_that_timed(
        &self,
        campaign: &Campaign,
        winner: SubmissionId,
    ) -> Result<BTreeSet<u64>> {
        let history = self.credit_history(campaign.id, winner)?;
        let mut ordinals = BTreeSet::from_iter(history.iter().map(|point| point.ordinal));
        // A screen is in no history.
        if let Some(submission) = self.find_submission(winner)? {
            ordinals.extend(submission.ordinals());
        }
        Ok(ordinals)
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
