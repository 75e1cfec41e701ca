//! Finds the list in force among a run of lists, by judging each as validators did at the time.

use std::path::Path;

use scrutineer_config::{BlockNumber, Campaign};

use super::{Edition, ListError, NewValidators, check_succession, faults_of};

pub struct History {
    pub in_force: Edition,
    /// The campaigns that ran under earlier lists and have been left out since, as last listed.
    pub ended: Vec<Campaign>,
    pub new_validators: NewValidators,
    /// Why that is not the newest list, or why its past is unknown.
    pub warning: Option<String>,
}

impl History {
    /// Where a newcomer must begin to read, if that is before `first_opening`, the earliest among
    /// the campaigns that it runs.
    ///
    /// A transfer from then on may have been cited in an ended campaign. It is bound there unless
    /// its miner was banned, and a ban follows every swap since that campaign's opening.
    pub fn first_block_for_bans(&self, first_opening: BlockNumber) -> Option<BlockNumber> {
        self.ended
            .iter()
            .filter(|ended| !ended.bans.is_empty() && !ended.is_closed_at(first_opening))
            .map(|ended| ended.opens_at_block)
            .filter(|opening| *opening < first_opening)
            .min()
    }
}

/// `editions` has the latest first. The oldest is taken as it is.
pub fn judge_history(mut editions: Vec<Edition>) -> Result<History, ListError> {
    let oldest = editions
        .pop()
        .ok_or_else(|| ListError::Invalid("there is no list".into()))?;
    let mut campaigns = oldest.campaigns(Path::new(""))?;
    let mut history = History {
        in_force: oldest,
        ended: Vec::new(),
        new_validators: NewValidators::default(),
        warning: None,
    };

    for edition in editions.into_iter().rev() {
        let proposed = edition.campaigns(Path::new(""))?;
        match check_succession(&campaigns, &proposed, edition.block) {
            Ok(()) => {
                history
                    .new_validators
                    .note_list(&campaigns, &proposed, edition.block);
                let ended = ended_and_left_out(campaigns, &proposed, edition.block);
                campaigns = proposed;
                history.ended.extend(ended);
                history.in_force = edition;
                history.warning = None;
            }
            Err(why) => {
                history.warning = Some(format!(
                    "the list of block {} rewrites the past, so it is refused, and that of \
                     block {} stands: {why}",
                    edition.block, history.in_force.block
                ));
            }
        }
    }
    Ok(history)
}

/// `block` is that of the new list.
fn ended_and_left_out(
    mut old: Vec<Campaign>,
    new: &[Campaign],
    block: BlockNumber,
) -> Vec<Campaign> {
    old.retain(|campaign| new.iter().all(|listed| listed.id != campaign.id));
    // No validator ran one that was withdrawn before it opened, or that has a fault.
    old.retain(|campaign| campaign.has_ended_at(block) && faults_of(campaign).is_none());
    old
}
