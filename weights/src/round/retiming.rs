//! Times a winner again, beside the baseline and the winner that it beat.

use scrutineer_config::Campaign;

use super::stages::PRIMINGS;
use super::{Retiming, Round};
use crate::estimate::MOST_PAIRS;
use crate::replay::Halt;
use crate::step::Contender;
use crate::strikes::most_failures;

/// One forwards and one backwards, which cancels a steady drift. Any more would keep a new
/// submission waiting.
const STAGES: u32 = 2;
/// A failure may bring a control, a repeat on public prompts, that one's control, and a scorer.
const STARTS_FOR_A_FAILURE: usize = 4;

/// How many timed starts a retiming takes when nothing fails.
pub fn retiming_starts(retiming: &Retiming) -> u32 {
    STAGES * (2 + u32::from(retiming.predecessor.is_some()))
}

/// The most starts that a winner's retimings take on a healthy host until its credit has settled,
/// whatever it does. Each stage gives it a pair or a strike.
pub fn most_retiming_starts(campaign: &Campaign) -> usize {
    let failures = most_failures(MOST_PAIRS);
    let retimings = (MOST_PAIRS + failures).div_ceil(STAGES as usize);

    // The baseline, the predecessor and the winner.
    let timed = 3 * STAGES as usize;
    let for_each = timed + usize::from(campaign.engine.needs_a_scorer());
    retimings * for_each + failures * STARTS_FOR_A_FAILURE
}

/// The most starts that retimings take on a healthy host to give one tree so many `own_starts`.
pub(crate) fn most_starts_to_retime(campaign: &Campaign, own_starts: usize) -> usize {
    // A trial ends only with a retiming, so it may run past its limit.
    let retimings = own_starts.div_ceil(STAGES as usize) + 1;

    // The baseline and the tree.
    let timed = 2 * STAGES as usize;
    let for_each = timed + usize::from(campaign.engine.needs_a_scorer());
    retimings * for_each + most_failures(own_starts) * STARTS_FOR_A_FAILURE
}

impl Round<'_> {
    /// A fault of the host makes it void. It costs nobody anything, so it is simply begun again.
    pub(super) fn retime(&mut self, retiming: Retiming) -> Result<(), Halt> {
        let mut stage = 0;
        while stage < STAGES && self.is_in(retiming.winner) {
            let patches = self.entrants.ids().filter(|id| self.is_in(*id));
            let mut order = vec![Contender::Baseline];
            order.extend(patches.map(Contender::Entry));
            // The baseline ends the last stage, and verifies every start before it.
            if stage % 2 == 1 {
                order.reverse();
            }

            let absent_before = self.absent_winners();
            let priming = retiming.earlier_pairs.wrapping_add(stage) % PRIMINGS;
            match self.run_stage(&order, priming) {
                Ok(()) => stage += 1,
                Err(Halt::Spoilt(_)) if self.absent_winners() > absent_before => {}
                Err(halt) => return Err(halt),
            }
        }

        self.replay.verify_the_rest()?;
        self.put_out_the_failing()?;
        self.score_the_unscored();
        Ok(())
    }
}
