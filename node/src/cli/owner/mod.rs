//! The flags and the text of the `scrutineer campaign` commands that write, show or publish a
//! manifest, and of `scrutineer release`.

pub(super) mod import;
pub(super) mod init;
pub(super) mod next;
pub(super) mod prompts;
pub(super) mod publish;
pub(super) mod release;
pub(super) mod schedule;
pub(super) mod validators;

use std::path::Path;

use scrutineer_config::{CampaignId, Hotkey, ListedPanel};

use crate::host::hint;

fn describe_new_manifest(file: &Path, id: CampaignId, next_steps: &[String]) -> String {
    let file = hint::word(file);
    let steps = next_steps.join("\n- ");
    format!("Wrote {file}, campaign {id}. Next:\n- {steps}")
}

pub(super) fn describe_panel(panel: &ListedPanel) -> String {
    let seats = Vec::from_iter(panel.seats.iter().map(Hotkey::to_string));
    format!(
        "From block {}, the panel has {} seat(s), of which {} may lie: {}.",
        panel.from_block,
        seats.len(),
        panel.liars(),
        seats.join(", ")
    )
}
