//! Drives a round: runs the start that `weights` asks for, stores its report, and writes down what follows.

use std::collections::BTreeMap;

use anyhow::Context;
use scrutineer_config::{Campaign, CampaignId};
use scrutineer_evaluator::Slot;
use scrutineer_ledger::Update;
use scrutineer_protocol::round::{Provenance, Round};
use scrutineer_protocol::standing::events_due;
use scrutineer_protocol::submission::{Event, Submission};
use scrutineer_report::{Failure, Reason, Report};
use scrutineer_weights::{Challenger, Entrants, Next, Outcome, Step, judge, retrace};

use crate::daemon::{Daemon, stored_patches};
use super::ending;
use crate::runner::comparison::{Comparison, Patch, Stage, is_the_hosts};
use crate::runner::fleet::{Dispatch, Fleet};

pub(super) fn open(
    daemon: &Daemon,
    campaign: CampaignId,
    mut challengers: Vec<Submission>,
) -> anyhow::Result<()> {
    let (seed_block, seed_hash) = daemon
        .tip()
        .taken
        .context("no block has been taken in yet")?;
    // The caller's manifest may be hours old, and a campaign that was added since may have moved the tip back.
    let is_seed_later = challengers.iter().all(|entry| entry.id.block < seed_block);
    let Some(campaign) = &daemon.campaign(campaign).filter(|_| is_seed_later) else {
        return Ok(());
    };
    let entrants = Entrants {
        leader: daemon.ledger.standing(campaign.id)?.defender(
            campaign,
            &daemon.ledger.swaps()?,
            seed_block,
        ),
        challengers: challengers
            .iter()
            .map(|entry| Challenger {
                id: entry.id,
                was_requeued: entry.was_requeued(),
            })
            .collect(),
    };
    let round = Round {
        campaign: campaign.id,
        ordinal: daemon
            .ledger
            .newest_rounds(campaign.id, 1)?
            .first()
            .map_or(1, |last| last.ordinal + 1),
        seed_block,
        seed_block_hash: hex::encode(seed_hash),
        judgement: judge(campaign, &entrants, &[]),
        entrants,
        steps: Vec::new(),
        provenance: Provenance::default(),
        imported_from: None,
        job: None,
        is_held: false,
        overtaken: None,
    };
    let mut update = daemon.update();
    update.round(&round);
    for challenger in &mut challengers {
        update.advance(
            challenger,
            [Event::RoundAssigned {
                ordinal: round.ordinal,
                round_id: round.id(),
            }],
        )?;
    }
    Ok(update.commit()?)
}

/// Where a round's reports come from.
enum Venue<'a> {
    Here(Stage<'a>),
    Away(Dispatch<'a>),
    /// The node stopped during a start, and no worker went on with it.
    Interrupted,
}

impl Venue<'_> {
    async fn report(
        &self,
        round: &mut Round,
        step: &Step,
        reports: &[Report],
    ) -> anyhow::Result<Report> {
        Ok(match self {
            Self::Here(stage) => stage.run(step, reports, &mut round.provenance).await,
            Self::Away(dispatch) => {
                dispatch
                    .report(reports.len() + 1, step, &mut round.provenance)
                    .await?
            }
            Self::Interrupted => Err(Failure::new(
                Reason::Interrupted,
                format!("in round {}", round.ordinal),
            )),
        })
    }
}

/// Runs a round's starts. An error is the host's: the round is then void, or goes on later.
pub(super) async fn drive(
    daemon: &Daemon,
    campaign: &Campaign,
    slot: Slot,
    mut round: Round,
) -> anyhow::Result<()> {
    let mut reports = daemon.ledger.reports(&round)?;
    let (judgement, asked) = retrace(campaign, &round.entrants, &reports);
    if judgement.next != round.judgement.next || !asked.starts_with(&round.steps) {
        return abandon(daemon, campaign, round);
    }
    let (comparison, was_under_way) = (
        comparison(daemon, &round)?,
        round.steps.len() > reports.len(),
    );
    let venue = match &daemon.fleet {
        Some(fleet) if round.job.is_some() || !was_under_way => Venue::Away(
            send_away(daemon, fleet, campaign, &mut round, (&comparison, &reports)).await?,
        ),
        _ if was_under_way => Venue::Interrupted,
        _ => {
            round.provenance.hardware = Some(daemon.evaluator.machine(&slot).await);
            Venue::Here(Stage {
                evaluator: &*daemon.evaluator,
                slot: &slot,
                campaign,
                comparison: &comparison,
            })
        }
    };
    round.steps = asked;
    store(daemon, &round)?;

    let (job, mut host_fault) = (round.job, None);
    while let (Next::Run(step), None) = (round.judgement.next.clone(), &host_fault) {
        let report = venue.report(&mut round, &step, &reports).await?;
        host_fault = report
            .as_ref()
            .err()
            .filter(|failure| is_the_hosts(&step, failure))
            .cloned();

        let mut update = daemon.update();
        update.report(campaign, &round, &report);
        reports.push(report);
        round.judgement = judge(campaign, &round.entrants, &reports);
        match (&round.judgement.next, &host_fault) {
            // Written with the report, so that no stop can fall between two starts that must share a slot.
            (Next::Run(next), None) => round.steps.push(next.clone()),
            (Next::Run(_), Some(_)) => round.job = None,
            (Next::Void(_) | Next::Done, _) => (round.job, round.is_held) = (None, true),
        }
        record_judgement(daemon, &round, &mut update)?;
        update.commit()?;
    }
    for confirmation in round
        .judgement
        .confirmations
        .iter()
        .filter(|_| round.is_held)
    {
        let (gain, pairs, decision) =
            (confirmation.gain, confirmation.pairs, confirmation.decision);
        tracing::info!(
            "submission {}: gain {gain:.3} over {pairs} fresh pair(s): {decision:?}",
            confirmation.challenger
        );
    }
    end_those_that_are_due(daemon, campaign)?;
    if let Some((fleet, job)) = daemon.fleet.as_ref().zip(job) {
        fleet.dismiss(job, host_fault.is_some()).await;
    }
    if let Next::Void(failure) = &round.judgement.next {
        anyhow::bail!("round {} is void: {failure}", round.ordinal);
    }
    Ok(host_fault.map_or(Ok(()), Err)?)
}

/// It leaves out a patch that is lost or damaged, so that only that entry's start fails.
fn comparison(daemon: &Daemon, round: &Round) -> anyhow::Result<Comparison> {
    let mut patches = BTreeMap::new();
    for id in round.entrant_ids() {
        let entrant = daemon.ledger.submission(id)?;
        if let Some(patch) = stored_patches::if_sound(daemon, &entrant) {
            patches.insert(id, Patch(patch));
        }
    }

    let title = format!("round {}", round.ordinal);
    Ok(Comparison {
        name: round.id(),
        title,
        seed: round.seed(),
        entrants: round.entrants.clone(),
        patches,
    })
}

/// Gives the round to a worker, or finds the one that has had it since before a restart.
async fn send_away<'a>(
    daemon: &Daemon,
    fleet: &'a Fleet,
    campaign: &Campaign,
    round: &mut Round,
    (comparison, reports): (&'a Comparison, &[Report]),
) -> anyhow::Result<Dispatch<'a>> {
    let job = match round.job {
        Some(job) => job,
        None => {
            let file = Fleet::job_file(campaign, comparison, reports)?;
            round.job = Some(file.id);
            store(daemon, round)?;
            fleet.submit(campaign, file).await?
        }
    };
    let dispatch = fleet.dispatch(job, campaign, comparison);
    if round.steps.len() == reports.len()
        && let Err(failure) = dispatch.until_ready().await?
    {
        // No start has run, so the round stays as it is for the next worker.
        round.job = None;
        store(daemon, round)?;
        fleet.dismiss(job, true).await;
        anyhow::bail!(
            "no worker began round {}: {}",
            round.ordinal,
            failure.detail
        );
    }
    Ok(dispatch)
}

fn store(daemon: &Daemon, round: &Round) -> anyhow::Result<()> {
    let mut update = daemon.update();
    update.round(round);
    Ok(update.commit()?)
}

fn end_those_that_are_due(daemon: &Daemon, campaign: &Campaign) -> anyhow::Result<()> {
    let _turn = daemon.driven.lock();
    ending::end_in_turn(daemon, campaign).map(drop)
}

/// A round that another release began may have run its starts in another order, so its reports cannot be used.
fn abandon(daemon: &Daemon, campaign: &Campaign, mut round: Round) -> anyhow::Result<()> {
    let failure = Failure::new(
        Reason::Interrupted,
        format!("round {} began under other rules", round.ordinal),
    );
    for outcome in round
        .judgement
        .outcomes
        .values_mut()
        .filter(|outcome| matches!(outcome, Outcome::Scored(_)))
    {
        *outcome = Outcome::Requeued(failure.clone());
    }
    (round.judgement.next, round.job, round.is_held) = (Next::Void(failure), None, true);
    let mut update = daemon.update();
    record_judgement(daemon, &round, &mut update)?;
    update.commit()?;
    end_those_that_are_due(daemon, campaign)
}

/// Brings the round's challengers in line with its judgement, and returns them.
pub(super) fn record_judgement(
    daemon: &Daemon,
    round: &Round,
    update: &mut Update,
) -> anyhow::Result<Vec<Submission>> {
    update.round(round);
    let challengers = round
        .entrants
        .challengers
        .iter()
        .map(|challenger| daemon.ledger.submission(challenger.id));
    let mut challengers = challengers.collect::<Result<Vec<_>, _>>()?;
    for challenger in &mut challengers {
        let events = events_due(challenger, round);
        if !events.is_empty() {
            update.advance(challenger, events)?;
        }
    }
    Ok(challengers)
}
