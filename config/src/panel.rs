//! The manifest's `[[panels]]`: which validators measure the campaign together, and from when.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::validate::{require, within};
use crate::{BlockNumber, Hotkey, ListedValidator};

/// One usual epoch.
pub const USUAL_PATIENCE_BLOCKS: u64 = 360;
const MOST_SEATS: usize = 15;

/// The validators that judge the campaign together. Each has a seat, times every patch on its own
/// GPUs, and reports on chain. All validators set their weights by those reports.
///
/// Each entry holds from its block until the next entry, so list them in rising order of
/// `from_block`. A campaign with no panel has one seat, which is the hotkey that publishes it. If
/// it is not published, each node with GPUs is its own lone seat.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct ListedPanel {
    /// The first block with these seats.
    pub from_block: BlockNumber,
    /// The validators that have a seat, each listed once. If the campaign lists `[[validators]]`,
    /// the newest panel's seats must be among those, or they could read no patch.
    ///
    /// The first seat carries over the winners from before the campaign had a panel. So put the
    /// validator that has run the campaign first.
    #[schemars(length(min = 1, max = MOST_SEATS))]
    pub seats: Vec<Hotkey>,
    /// How many seats may lie without deciding a verdict. It must be fewer than half of the seats.
    /// By default it is 0 for one or two seats, and 1 for three or more.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = (MOST_SEATS - 1) / 2))]
    liars: Option<u8>,
    /// How many blocks the others wait for a seat. The default is 72 minutes. A seat that is not
    /// heard for this long is left out until it returns.
    ///
    /// Keep it above half an epoch. A seat reports at least three times in this span, and the chain
    /// limits how much a hotkey may write in an epoch. If it is well above the default, a new
    /// validator needs an archive endpoint to join.
    #[serde(default = "usual_patience")]
    #[schemars(range(min = 30, max = 7200))]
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
