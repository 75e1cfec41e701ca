//! Merges two edits of one text, line by line.

use std::panic::catch_unwind;

/// `None` if the edits touch the same lines, or may do so.
///
/// Among equal lines, such as blank ones, a comparison can only guess which were added or removed,
/// and the library always guesses the last. A wrong guess would drop or double a line in silence.
/// So the result counts only if it is the same with the texts upside down.
pub(super) fn merge(base: &[u8], one: &[u8], other: &[u8]) -> Option<Vec<u8>> {
    let merged = merge_one_way(base, one, other)?;

    let [base, one, other] = [base, one, other].map(upside_down);
    let from_the_end = merge_one_way(&base, &one, &other)?;
    (from_the_end == upside_down(&merged)).then_some(merged)
}

fn merge_one_way(base: &[u8], one: &[u8], other: &[u8]) -> Option<Vec<u8>> {
    // The library checks itself with assertions. One that failed would pass for a fault of the
    // host, and be tried again for ever.
    let outcome = catch_unwind(|| diffy::merge_bytes(base, one, other));
    outcome.ok()?.ok()
}

/// Every line gets a line feed. The first is empty unless the text had none at its end.
fn upside_down(text: &[u8]) -> Vec<u8> {
    let mut turned = Vec::with_capacity(text.len() + 1);
    for line in text.rsplit(|byte| *byte == b'\n') {
        turned.extend_from_slice(line);
        turned.push(b'\n');
    }
    turned
}
