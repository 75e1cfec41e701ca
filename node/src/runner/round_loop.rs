//! The one loop that runs a round: for the daemon, a fleet's worker, an audit and a rehearsal.

use std::ops::ControlFlow;

use scrutineer_config::Campaign;
use scrutineer_report::Report;
use scrutineer_weights::{Entrants, Judgement, Next, Step, judge};

/// Where a round's starts run, and what becomes of their reports.
pub(crate) trait Venue {
    /// What ends the loop with no judgement. A start that fails is a [`Report`], and not this.
    type Error;

    /// `earlier` are the reports of the starts before this one.
    async fn start(&mut self, step: &Step, earlier: &[Report]) -> Result<Report, Self::Error>;

    /// `report` is that of `step`, and `judgement` counts it. A break stops the round there.
    async fn record(
        &mut self,
        step: &Step,
        report: &Report,
        judgement: &Judgement,
    ) -> Result<ControlFlow<()>, Self::Error>;
}

/// Runs the starts that the rules ask for, until they ask for no more or the venue stops.
///
/// The rules replay a round from its top each time, so `reports` are its whole state. A round that
/// was interrupted goes on from those that it has.
pub(crate) async fn run_round<V: Venue>(
    campaign: &Campaign,
    entrants: &Entrants,
    reports: &mut Vec<Report>,
    venue: &mut V,
) -> Result<Judgement, V::Error> {
    let mut judgement = judge(campaign, entrants, reports);
    while let Next::Run(step) = judgement.next.clone() {
        let report = venue.start(&step, reports).await?;
        reports.push(report);
        judgement = judge(campaign, entrants, reports);

        let report = &reports[reports.len() - 1];
        if venue.record(&step, report, &judgement).await?.is_break() {
            break;
        }
    }
    Ok(judgement)
}
