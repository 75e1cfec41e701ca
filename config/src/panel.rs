//! The manifest's `[[panels]]`: which validators measure the campaign together, and from when.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::validate::{require, within};
use crate::{BlockNumber, Hotkey, ListedValidator};

/// One usual epoch.
pub const USUAL_PATIENCE_BLOCKS: u64 = 360;
const MOST_SEATS: usize = 15;

/// The seats from one block until the next entry.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct ListedPanel {
    pub from_block: BlockNumber,
    /// The first one carries over the winners from before the campaign had a panel.
    pub seats: Vec<Hotkey>,
    /// See [`Self::liars`] for the default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    liars: Option<u8>,
    /// How long the others wait for a seat.
    #[serde(default = "usual_patience")]
    pub patience_blocks: u64,
}

fn usual_patience() -> u64 {
    USUAL_PATIENCE_BLOCKS
}

impl ListedPanel {
    pub fn new(from_block: BlockNumber, seats: Vec<Hotkey>) -> Self {
        Self {
            from_block,
            seats,
            liars: None,
            patience_blocks: USUAL_PATIENCE_BLOCKS,
        }
    }

    /// How many seats may lie. Unset, it is none of one or two, and one of three or more.
    pub fn liars(&self) -> u8 {
        self.liars.unwrap_or(u8::from(self.seats.len() >= 3))
    }

    fn check(&self, key: &str) -> Result<(), String> {
        let seats = format!("{key}.seats");
        require(
            (1..=MOST_SEATS).contains(&self.seats.len()),
            &seats,
            format!("must list 1 to {MOST_SEATS} hotkeys"),
        )?;
        let are_distinct = BTreeSet::from_iter(&self.seats).len() == self.seats.len();
        require(are_distinct, &seats, "lists a hotkey twice")?;

        require(
            2 * usize::from(self.liars()) < self.seats.len(),
            &format!("{key}.liars"),
            "must be fewer than half of the seats",
        )?;
        within(
            &format!("{key}.patience_blocks"),
            self.patience_blocks,
            30..=7200,
        )
    }
}

pub(crate) fn check_panels(
    panels: &[ListedPanel],
    validators: &[ListedValidator],
) -> Result<(), String> {
    for (index, panel) in panels.iter().enumerate() {
        panel.check(&format!("panels[{index}]"))?;
    }
    require(
        panels.is_sorted_by(|earlier, later| earlier.from_block < later.from_block),
        "panels",
        "must be in rising order of `from_block`",
    )?;

    // With no validators listed, patches are not sealed, and any seat can read them.
    let Some(newest) = panels.last().filter(|_| !validators.is_empty()) else {
        return Ok(());
    };
    for (index, seat) in newest.seats.iter().enumerate() {
        require(
            validators.iter().any(|listed| listed.hotkey == *seat),
            &format!("panels[{}].seats[{index}]", panels.len() - 1),
            "is not among `validators`, so it could read no patch",
        )?;
    }
    Ok(())
}
