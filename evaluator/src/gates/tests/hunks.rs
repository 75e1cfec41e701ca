//! Hunks land where `git apply` puts them.

use super::*;

const HEADER: &str = "--- a/pkg/a\n+++ b/pkg/a\n";

/// Where its lines come from, the line number that it states, how many lines it removes, and those
/// that it adds.
type Sketched = (usize, usize, usize, Vec<&'static str>);

/// Few kinds of line, so that a hunk fits in many places.
fn any_lines(count: std::ops::Range<usize>) -> impl Strategy<Value = Vec<&'static str>> {
    prop::collection::vec(prop::sample::select(&["a\n", "b\n", "c\n"][..]), count)
}

fn any_hunks() -> impl Strategy<Value = Vec<Sketched>> {
    prop::collection::vec(
        (0..30_usize, 2..45_usize, 0..3_usize, any_lines(0..3)),
        1..7,
    )
}

fn hunk(file: &[&str], context: usize, (from, stated, removed, added): &Sketched) -> String {
    let removed = if added.is_empty() { 1 } else { *removed };
    let (leading, rest) = file[*from..].split_at(context);
    let (gone, rest) = rest.split_at(removed);
    let mut text = format!(
        "@@ -{stated},{} +{stated},{} @@\n",
        2 * context + removed,
        2 * context + added.len()
    );
    for (mark, lines) in [
        (" ", leading),
        ("-", gone),
        ("+", added.as_slice()),
        (" ", &rest[..context]),
    ] {
        text.extend(lines.iter().flat_map(|line| [mark, *line]));
    }
    text
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn hunks_in_any_order_and_with_any_line_numbers_give_what_git_gives(
        file in any_lines(36..40),
        context in 0..2_usize,
        hunks in any_hunks(),
    ) {
        let original = file.concat();
        let workshop = Workshop::new(&files(&[("pkg/a", original.as_str())]));
        let mut patch = HEADER.to_owned();
        patch.extend(hunks.iter().map(|sketched| hunk(&file, context, sketched)));
        std::fs::write(workshop.path("patch"), &patch).unwrap();

        let flag = if context == 0 { "--unidiff-zero" } else { "" };
        let script = format!(
            "cp -r old git; cd git; git init -q; git apply {flag} ../patch 2>/dev/null && cat pkg/a"
        );
        let expected = match workshop.shell(&script) {
            refused if refused.is_empty() => Err(Reason::PatchDoesNotApply),
            unchanged if unchanged == original => Err(Reason::EmptyPatch),
            changed => Ok(vec![format!("pkg/a={changed}")]),
        };
        let outcome = workshop.gate(&patch).map_err(|failure| failure.reason);
        prop_assert_eq!(outcome, expected, "{}", patch);
    }
}

#[test]
fn thousands_of_hunks_with_one_wrong_line_number_each_find_their_place() {
    let before = String::from_iter((0..5000).map(|number| format!("(\n{number}\n)\n")));
    let after = String::from_iter((0..5000).map(|number| format!("(\n{number}\nmore\n)\n")));
    let mut patch = HEADER.to_owned();
    patch.extend((0..5000).map(|number| format!("@@ -2,3 +2,4 @@\n (\n {number}\n+more\n )\n")));

    let workshop = Workshop::new(&files(&[("pkg/a", before.as_str())]));
    assert_eq!(workshop.gate(patch), Ok(vec![format!("pkg/a={after}")]));
}

#[test]
fn a_copy_is_of_the_file_before_its_commit_and_a_removal_must_show_every_line() {
    let workshop = Workshop::new(&files(&[("pkg/a", "one\ntwo\n")]));
    let edit = format!("{HEADER}@@ -2 +2 @@\n-two\n+2\n");
    let copy = "diff --git a/pkg/a b/pkg/b\ncopy from pkg/a\ncopy to pkg/b\n";
    assert_eq!(
        workshop.gate(edit + copy).unwrap(),
        ["pkg/a=one\n2\n", "pkg/b=one\ntwo\n"]
    );

    let partial = "--- a/pkg/a\n+++ /dev/null\n@@ -1 +0,0 @@\n-one\n";
    assert_eq!(
        workshop.gate(partial).unwrap_err().reason,
        Reason::PatchDoesNotApply
    );
}
