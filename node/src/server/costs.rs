//! What rounds and verdicts have cost, in the time of a campaign's GPUs, and its accounts.

use std::sync::Arc;

use scrutineer_protocol::api::accounts::Accounts;
use scrutineer_protocol::submission::Submission;

use super::error::Result;
use super::site::{Listed, Site};

impl Site {
    /// Withheld rounds are not among its GPU hours.
    pub fn accounts(&self, listed: &Listed) -> Result<Accounts> {
        let id = listed.terms.id;
        let read = || self.ledger.days(id).map(Arc::new);
        let days = listed.days.get_or_read(&self.ledger, read)?;
        let slot_ms = self.costs(id)?.total_ms();
        Ok(Accounts::of(&listed.terms, &days, slot_ms))
    }

    /// The submission's share of each round that it was a challenger in. `None` if the time of one
    /// of them was not recorded, or is forgotten or withheld.
    pub fn slot_ms_of(&self, submission: &Submission) -> Result<Option<u64>> {
        let embargo = self.embargo(submission.campaign)?;
        let mut total_ms: u64 = 0;
        for ordinal in submission.ordinals() {
            if embargo.hides_round(ordinal) {
                return Ok(None);
            }
            let Some(round) = self.ledger.brief(submission.campaign, ordinal)? else {
                return Ok(None);
            };
            match round.ms_per_challenger() {
                Some(share_ms) => total_ms = total_ms.saturating_add(share_ms),
                // The node stopped in its first start, which must not hide the cost of the rest.
                None if round.void_reason.is_some() => {}
                None => return Ok(None),
            }
        }
        Ok(Some(total_ms))
    }
}
