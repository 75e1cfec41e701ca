//! A release's report for people.

use scrutineer_config::printable;

use super::report::{ReleasedPatch, Report};
use crate::host::hint;

const LONGEST_TEXT: usize = 1000;
const UNKNOWN: &str = "unknown";

pub(super) fn render(report: &Report) -> String {
    let mut blocks = vec![
        format!("# Release of {}", text(&report.name)),
        format!(
            "Campaign `{}`, with manifest `{}`.",
            report.campaign_id, report.manifest_hash
        ),
        report.headline(),
    ];
    blocks.extend(before_and_after(report));
    for warning in &report.warnings {
        blocks.push(format!("Warning: {}", text(warning)));
    }
    blocks.extend(patches(report));
    blocks.extend(applying(report));
    blocks.extend(image(report));
    blocks.extend(evidence(report));
    blocks.join("\n\n") + "\n"
}

/// `None` if this node has timed neither engine.
fn before_and_after(report: &Report) -> Option<String> {
    let changes = report.speedup.changes();
    if changes.is_empty() {
        return None;
    }

    let mut table = vec![
        "| figure | stock | with the series |".to_owned(),
        "|---|---|---|".to_owned(),
    ];
    for change in changes {
        let cells = [change.name.to_owned(), change.before, change.after];
        table.push(format!("| {} |", cells.join(" | ")));
    }
    Some(table.join("\n"))
}

fn patches(report: &Report) -> Vec<String> {
    let mut table = vec![
        "| patch | state | miner | over the stock engine | credit | licence | to read |".to_owned(),
        "|---|---|---|---|---|---|---|".to_owned(),
    ];
    table.extend(report.patches.iter().map(patch_row));
    vec![
        "## Patches".to_owned(),
        "**Validators measured these patches, and read none of them.** A fast patch can still hide \
         a back door. Read a patch's file in `review/`: its commit does not show the lines that it \
         keeps from a winner which it replaces."
            .to_owned(),
        table.join("\n"),
    ]
}

fn patch_row(patch: &ReleasedPatch) -> String {
    let win = &patch.win;
    let cells = [
        format!("[{}]({})", win.name(), patch.file),
        patch.state(),
        or_unknown(win.hotkey),
        or_unknown(win.speedup),
        or_unknown(win.credit.map(|credit| format!("{credit:.4}"))),
        or_unknown(win.licence.as_deref().map(text)),
        format!("[{0}]({0})", patch.review_file),
    ];
    format!("| {} |", cells.join(" | "))
}

fn applying(report: &Report) -> Vec<String> {
    let commit = report.base_commit;
    let base = match &report.repository {
        Some(repository) => format!("commit `{commit}` of {}", text(repository)),
        None => format!(
            "the base image's own files, which `scrutineer checkout` of the first campaign gives \
             as commit `{commit}`"
        ),
    };
    vec![
        "## Applying the series".to_owned(),
        format!("It applies to {base}. In that checkout, with this folder as `$RELEASE`:"),
        "    git am --keep-cr \"$RELEASE\"/patches/*.patch".to_owned(),
    ]
}

fn image(report: &Report) -> Vec<String> {
    let mut blocks = vec!["## The image".to_owned()];
    let held = report.patches.iter().filter(|patch| patch.is_in_image);
    let held = Vec::from_iter(held.map(|patch| patch.win.name()));
    if held.is_empty() {
        blocks.push(
            "No patch is accepted, so `Dockerfile` makes the stock engine. Run `scrutineer \
             release` again, with `--accept` for each patch that you have read."
                .to_owned(),
        );
        return blocks;
    }

    blocks.push(format!(
        "`Dockerfile` makes {} with only these patches: {}. Its speed over the stock engine is {}.",
        text(&report.base_image),
        held.join(", "),
        or_unknown(report.image_speedup)
    ));
    blocks.push(format!(
        "It serves with the campaign's flags. `$MODEL_DIR` must hold {} at revision `{}`.",
        text(&report.model.repository),
        report.model.revision
    ));
    let tag = report.image.as_deref().unwrap_or("engine");
    blocks.push(format!(
        "    docker build --tag {} .\n    {}",
        hint::word(tag),
        report.run_command(tag)
    ));
    blocks
}

fn evidence(report: &Report) -> Vec<String> {
    let mut blocks = vec![
        "## Evidence".to_owned(),
        "Each commit's message names its rounds, the signer of their evidence, and any verdict of \
         the panel. `scrutineer evidence verify` works the findings out again."
            .to_owned(),
    ];
    for source in &report.evidence_sources {
        blocks.push(format!(
            "    scrutineer evidence verify {} --signer {}",
            hint::word(&source.url),
            source.signer
        ));
    }
    blocks
}

fn or_unknown(value: Option<impl ToString>) -> String {
    value.map_or_else(|| UNKNOWN.to_owned(), |value| value.to_string())
}

/// Someone else's words, on one line and with no markup.
fn text(theirs: &str) -> String {
    let mut escaped = String::new();
    for character in printable(theirs, LONGEST_TEXT).chars() {
        if "\\`*_[]<>|&#!~$".contains(character) {
            escaped.push('\\');
        }
        escaped.push(character);
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_become_a_link_a_cell_or_a_new_line() {
        assert_eq!(text("[a](b) | <c>\n# d"), r"\[a\](b) \| \<c\>\\n\# d");
    }
}
