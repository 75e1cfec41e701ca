//! The rules for who runs in a round of the evidence, and on which seed.

use scrutineer_config::{Campaign, SubmissionId};
use scrutineer_weights::{CreditStatus, Entrants, Footing, Purpose, Retiming};

use super::{Fault, Identity, KnownCampaign, Log, RoundRecord, require};
use crate::round::Round;
use crate::round_progress::seed_block;
use crate::standing::{Standing, quorum_at};
use crate::submission::Submission;
use crate::turns::ran_against_the_present_bar;

impl Log {
    /// Checks the entrants against the log's standing and its own submissions, and returns the
    /// challengers'.
    pub(super) fn checked_challengers(
        &self,
        record: &RoundRecord,
        round: &Round,
        known: &KnownCampaign,
    ) -> Result<Vec<Submission>, Fault> {
        match record.entrants.purpose {
            Purpose::Retiming(retiming) => check_retiming(record, retiming, &known.standing)?,
            Purpose::Race(_) | Purpose::Screen => check_seats(&record.entrants, &known.terms)?,
        }
        check_panel(record, &known.terms)?;
        self.check_leader(record, round, known)?;
        check_footings(&record.entrants, known)?;

        let challengers = self.known_challengers(record)?;
        check_seed(record)?;
        Ok(challengers)
    }

    fn check_leader(
        &self,
        record: &RoundRecord,
        round: &Round,
        known: &KnownCampaign,
    ) -> Result<(), Fault> {
        let standing = &known.standing;

        // A round that ran beside this one may have replaced its leader, which stays a winner.
        let has_ever_led = |id: SubmissionId| standing.winners().any(|winner| winner == id);
        let is_up_to_date = ran_against_the_present_bar(round, &known.terms, standing, &self.swaps);
        require(
            record.entrants.leader.is_none_or(has_ever_led),
            "its leader has never led",
        )?;
        require(
            is_up_to_date || !round.decides_the_lead(),
            "its leader is not the campaign's, or it misstates the record",
        )?;

        let speed_to_beat = standing.speed_to_beat(&known.terms, &self.swaps, round.opened_at);
        require(
            record.overtaken.is_none_or(|speed| speed == speed_to_beat),
            "it misstates the speed to beat",
        )
    }

    fn known_challengers(&self, record: &RoundRecord) -> Result<Vec<Submission>, Fault> {
        let ids = record.entrants.ids();
        let mut entrants = ids
            .map(|id| self.known_submission(id))
            .collect::<Result<Vec<_>, _>>()?;

        let identities: Vec<Identity> = entrants.iter().map(Identity::of).collect();
        require(
            record.entries == identities,
            "an entry differs from its intake",
        )?;
        require(
            entrants.iter().all(|it| it.campaign == record.campaign),
            "an entrant is of another campaign",
        )?;

        let first_challenger = record.entrants.winners().len();
        Ok(entrants.split_off(first_challenger))
    }
}

fn check_panel(record: &RoundRecord, campaign: &Campaign) -> Result<(), Fault> {
    let quorum = quorum_at(campaign, record.opening());
    if let Purpose::Race(bar) = record.entrants.purpose {
        require(
            bar.quorum == quorum,
            "it is run for another panel than the campaign's",
        )?;
    }
    require(
        record.seat == (!quorum.is_lone()).then_some(record.measured_by),
        "its prompts are not drawn for the seat that ran it",
    )
}

/// No winner is evicted while a round runs, so a race's trees are those of the log's standing.
fn check_footings(entrants: &Entrants, known: &KnownCampaign) -> Result<(), Fault> {
    let Purpose::Race(bar) = entrants.purpose else {
        return Ok(());
    };
    let stack = known.standing.stack();
    require(
        bar.evictions == stack.evicted.len(),
        "it misstates how many winners are evicted",
    )?;

    let mut footings = entrants.challengers.iter().map(|it| it.footing);
    let stand = footings.all(|footing| match footing {
        Some(Footing::AsWritten { on, .. }) if stack.tree_of(on).top() != on => false,
        footing => footing.is_some() == known.terms.emission.stacks,
    });
    require(stand, "a challenger races on no tree of the campaign's")
}

fn check_seats(entrants: &Entrants, campaign: &Campaign) -> Result<(), Fault> {
    let challengers = &entrants.challengers;
    let seats = 1..=campaign.round.max_challengers as usize;
    require(
        seats.contains(&challengers.len()),
        "it has too many challengers, or none",
    )?;
    require(
        challengers.is_sorted_by(|one, next| one.id < next.id),
        "its challengers are not in chain order",
    )?;

    let wait_for_earlier_ones = challengers
        .iter()
        .all(|it| it.waits_for.is_none_or(|awaited| awaited < it.id));
    require(
        wait_for_earlier_ones,
        "a challenger waits for a commitment that is not earlier",
    )
}

/// Races that opened before it may have ended while it ran. They can have given its winner more
/// pairs, or put it out, so only what they cannot change is held against it.
fn check_retiming(
    record: &RoundRecord,
    retiming: Retiming,
    standing: &Standing,
) -> Result<(), Fault> {
    require(
        record.entrants.challengers.is_empty() && record.overtaken.is_none(),
        "it is a retiming, and has challengers or is overtaken",
    )?;

    let winner = standing
        .grounds
        .winners
        .iter()
        .find(|it| it.id() == retiming.winner && it.status != CreditStatus::Stated)
        .ok_or_else(|| Fault::wrong("it retimes a submission that has won no race"))?;
    require(
        retiming.predecessor.is_none() || retiming.predecessor == winner.predecessor,
        "it names a predecessor that its winner did not beat",
    )?;
    require(
        retiming.earlier_pairs <= winner.pairs_ever,
        "it overstates its winner's earlier pairs",
    )
}

fn check_seed(record: &RoundRecord) -> Result<(), Fault> {
    // A miner who knew the seed could work out the prompts before committing.
    let mut challengers = record.entrants.challengers.iter();
    require(
        challengers.all(|it| it.id.block < record.seed_block),
        "its seed is no later than a challenger's commitment",
    )?;
    if record.entrants.purpose.is_screen() {
        return Ok(());
    }

    // A validator that could choose among blocks could choose the prompts.
    require(
        record.seed_block == seed_block(&record.entrants),
        "its seed is not the block after its newest entrant's commitment",
    )?;
    require(
        record.opened_at.is_some_and(|it| record.seed_block <= it),
        "it does not open at or after its seed block",
    )
}
