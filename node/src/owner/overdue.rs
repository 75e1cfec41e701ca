//! Finds what was written into a manifest and not published in time, and says how to mend it.

use scrutineer_config::{BlockNumber, Campaign};

/// What to do about the entries of `written` that `published` lacks, and that begin before
/// `first_open`. `None` if there are none.
pub(super) fn advice(
    published: &Campaign,
    written: &Campaign,
    first_open: BlockNumber,
) -> Option<String> {
    // Until a campaign opens, every entry may change.
    if published.opens_at_block >= first_open {
        return None;
    }

    let mut entries = unpublished_entries(published, written);
    entries.retain(|entry| entry.block < first_open);
    if entries.is_empty() {
        return None;
    }
    let names = entries
        .iter()
        .map(|it| format!("{} for block {}", it.name, it.block));
    Some(format!(
        "it is too late to publish {}: delete that from the manifest, or move it to well after \
         block {first_open}, and run this again",
        Vec::from_iter(names).join(" and ")
    ))
}

struct Entry {
    name: &'static str,
    block: BlockNumber,
}

fn unpublished_entries(published: &Campaign, written: &Campaign) -> Vec<Entry> {
    let mut entries = Vec::new();
    let mut note = |name: &'static str, block: BlockNumber| entries.push(Entry { name, block });

    for fee in written
        .fees
        .iter()
        .filter(|fee| !published.fees.contains(fee))
    {
        note("the [[fees]] entry", fee.from_block);
    }
    for ban in written
        .bans
        .iter()
        .filter(|ban| !published.bans.contains(ban))
    {
        note("the [[bans]] entry", ban.from_block);
    }
    for panel in written
        .panels
        .iter()
        .filter(|it| !published.panels.contains(it))
    {
        note("the [[panels]] entry", panel.from_block);
    }
    if let Some(block) = written.closes_at_block
        && published.closes_at_block != Some(block)
    {
        note("`closes_at_block`", block);
    }
    if let Some(block) = written.pays_until_block
        && published.pays_until_block != Some(block)
    {
        note("`pays_until_block`", block);
    }
    entries
}
