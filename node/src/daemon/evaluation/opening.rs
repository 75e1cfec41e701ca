//! Opens a round: stores it, and gives each challenger its seat, in one write.

use scrutineer_chain::BlockHash;
use scrutineer_config::{BlockNumber, Campaign, Hotkey};
use scrutineer_ledger::{LedgerError, Reader};
use scrutineer_protocol::round_progress;
use scrutineer_protocol::schedule::Task;
use scrutineer_protocol::standing::quorum_at;
use scrutineer_weights::Entrants;

use super::spans::round_span;
use crate::daemon::shared::Records;

/// A round that lacks only its seed.
pub(in crate::daemon) struct Opening {
    pub entrants: Entrants,
    opened_at: BlockNumber,
}

impl Opening {
    /// `tip` is the newest block that has been taken in. `None` if the task opens no round, or if
    /// the round's seed lies past the tip, which a campaign that is added late can move back.
    pub fn of(
        ledger: &Reader,
        campaign: &Campaign,
        tip: BlockNumber,
        task: Task,
    ) -> Result<Option<Self>, LedgerError> {
        let entrants = match task {
            Task::OpenRace(challengers) => {
                let standing = ledger.standing(campaign.id)?;
                standing.entrants_of_a_race(campaign, &ledger.swaps()?, tip, challengers)
            }
            Task::OpenRetiming(retiming) => {
                let standing = ledger.standing(campaign.id)?;
                standing.entrants_of_a_retiming(retiming)
            }
            _ => return Ok(None),
        };

        let opening = Self {
            entrants,
            opened_at: tip,
        };
        Ok((opening.seed_block() <= tip).then_some(opening))
    }

    pub fn seed_block(&self) -> BlockNumber {
        round_progress::seed_block(&self.entrants)
    }
}

/// `seed_hash` is that of the opening's seed block. The caller has held the lock of
/// [`super::Driven`] since it made `opening`.
pub(in crate::daemon) fn open(
    records: &Records,
    campaign: &Campaign,
    opening: Opening,
    seed_hash: BlockHash,
    validator: Hotkey,
) -> Result<(), LedgerError> {
    let ledger = &records.ledger;
    let previous = ledger.newest_rounds(campaign.id, 1)?.pop();
    let has_several_seats = !quorum_at(campaign, opening.opened_at).is_lone();
    let mut round = round_progress::open(
        campaign,
        previous.as_ref(),
        opening.entrants,
        opening.opened_at,
        seed_hash,
    );

    round.seat = has_several_seats.then_some(validator);
    let _span = round_span(&round).entered();
    let mut update = records.update();
    update.round(&round);
    for challenger in &round.entrants.challengers {
        let mut submission = ledger.submission(challenger.id)?;
        update.advance(&mut submission, [round_progress::assignment(&round)])?;
    }
    update.commit()
}
