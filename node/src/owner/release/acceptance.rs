//! Which tree goes into the image: the newest accepted patch's, if all the code in it is accepted.

use std::collections::BTreeSet;

use anyhow::anyhow;
use scrutineer_config::printable;

use super::series::Series;
use super::wins::Win;
use crate::host::errors::CommandError;

/// Both are places in the series.
pub(super) struct Acceptance {
    pub accepted: BTreeSet<usize>,
    /// `None` if nothing is accepted.
    pub shipped: Option<usize>,
}

impl Acceptance {
    pub fn of(series: &Series, names: &[String]) -> Result<Self, CommandError> {
        let mut accepted = BTreeSet::new();
        for name in names {
            let mut commits = series.commits.iter();
            let place = commits.rposition(|commit| is_called(&commit.win, name));
            accepted.insert(place.ok_or_else(|| unknown_name(series, name))?);
        }

        let shipped = accepted.last().copied();
        if let Some(newest) = shipped.map(|place| &series.commits[place]) {
            let under_it = newest.builds_on.iter();
            let unread = under_it.filter(|place| !accepted.contains(*place));
            let unread = Vec::from_iter(unread.map(|place| series.commits[*place].win.name()));
            if !unread.is_empty() {
                let unread = unread.join(",");
                return Err(CommandError::bad_input(anyhow!(
                    "{} is built on code that is not accepted, which an image of it would hold too; \
                     read that, and add --accept {unread}",
                    newest.win.name()
                )));
            }
        }
        Ok(Self { accepted, shipped })
    }
}

fn is_called(win: &Win, name: &str) -> bool {
    win.name() == name || win.patch_hash.to_string() == name
}

fn unknown_name(series: &Series, name: &str) -> CommandError {
    let names = Vec::from_iter(series.commits.iter().map(|commit| commit.win.name()));
    CommandError::bad_input(anyhow!(
        "`{}` is not in the series; give --accept one of: {}",
        printable(name, 100),
        names.join(", ")
    ))
}
