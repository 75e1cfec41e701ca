//! Finds the list in force among a run of lists, by judging each as validators did at the time.

use std::path::Path;

use super::{Edition, ListError, check_succession};

pub struct History {
    pub in_force: Edition,
    /// Why that is not the newest list, or why its past is unknown.
    pub warning: Option<String>,
}

/// `editions` has the latest first. The oldest is taken as it is.
pub fn judge_history(mut editions: Vec<Edition>) -> Result<History, ListError> {
    let oldest = editions
        .pop()
        .ok_or_else(|| ListError::Invalid("there is no list".into()))?;
    let mut campaigns = oldest.campaigns(Path::new(""))?;
    let mut history = History {
        in_force: oldest,
        warning: None,
    };

    for edition in editions.into_iter().rev() {
        let proposed = edition.campaigns(Path::new(""))?;
        match check_succession(&campaigns, &proposed, edition.block) {
            Ok(()) => {
                campaigns = proposed;
                history = History {
                    in_force: edition,
                    warning: None,
                };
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
