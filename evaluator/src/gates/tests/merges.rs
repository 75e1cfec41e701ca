//! Merges of patches that real git has made, held against the trees that git makes of both edits.

use scrutineer_config::Campaign;
use scrutineer_report::{Merge, Merged};

use super::*;
use crate::gates::three_way;

/// A script that edits nothing.
const NOTHING: &str = ":";
const ADDS_NOTHING: &str = "it adds nothing";

const EDIT_THE_TOP: &str = "sed -i s/one/1/ a.txt";
const EDIT_THE_MIDDLE: &str = "sed -i s/three/3/ a.txt";
const EDIT_THE_END: &str = "sed -i s/five/5/ a.txt";
const EDIT_ANOTHER_FILE: &str = "echo more >>b.txt";

/// A baseline, with a checkout in which scripts edit the folder `pkg`.
struct Checkout(Workshop);

impl Checkout {
    fn new() -> Self {
        Self::after(NOTHING)
    }

    /// `script` adds to the usual baseline.
    fn after(script: &str) -> Self {
        let mut workshop = Workshop::new(&files(&[
            ("pkg/a.txt", "one\ntwo\nthree\nfour\nfive\n"),
            ("pkg/b.txt", "another file\n"),
            ("pkg/folder/c.txt", "in a folder\n"),
        ]));
        workshop.shell(&format!(
            "set -e; (cd old/pkg; {script})
             cp -a old work; cd work; git init -q; git add -A; git commit -qm old"
        ));
        let git = Git::at(&workshop.source.repository);
        workshop.source.commit = wait(commit_files(&git, &workshop.path("old"))).unwrap();
        Self(workshop)
    }

    /// What `script` changes after `base`, in the form that these flags of `git diff` ask for.
    fn diff(&self, base: &str, script: &str, flags: &str) -> String {
        self.0.shell(&format!(
            "set -e; cd work; git reset -q --hard
             (cd pkg; {base}); git add -A; base=$(git write-tree)
             (cd pkg; {script}); git add -A; git diff --cached {flags} $base"
        ))
    }

    /// As a miner makes it, on the tree that `base` leaves.
    fn patch_on(&self, base: &str, script: &str) -> String {
        self.diff(base, script, "-M")
    }

    /// The tree that these scripts leave, in the form that a merge gives.
    fn tree(&self, scripts: &[&str]) -> String {
        self.diff(NOTHING, &scripts.join("; "), "--no-renames --full-index")
    }

    /// The tree, [`ADDS_NOTHING`], or the words of a conflict.
    fn merge(&self, patch: &[u8], base: &[u8], onto: &[u8]) -> String {
        match wait(self.0.source.merge(Merge { patch, base, onto })).unwrap() {
            Merged::Tree(files) => String::from_utf8(files).unwrap(),
            Merged::AddsNothing => ADDS_NOTHING.into(),
            Merged::Conflict(why) => why,
        }
    }

    /// Both scripts edit the baseline, and the leader's has won first.
    fn merge_edits(&self, leaders: &str, own: &str) -> String {
        let onto = self.patch_on(NOTHING, leaders);
        let patch = self.patch_on(NOTHING, own);
        self.merge(patch.as_bytes(), b"", onto.as_bytes())
    }

    fn gate_on(&self, campaign: &Campaign, base: &str, patch: &str) -> Result<Inspection, Failure> {
        let source = &self.0.source;
        wait(source.gate_on(campaign, base.as_bytes(), patch.as_bytes()))
    }
}

fn campaign(stacks: bool) -> Campaign {
    let sample = include_str!("../../../../config/tests/format-2.toml");
    let mut campaign = Campaign::parse(sample, "sample".as_ref()).unwrap();
    campaign.patch = rules();
    campaign.api.modules = Globs::try_from(vec!["pkg/api.py".to_owned()]).unwrap();
    campaign.emission.stacks = stacks;
    campaign
}

#[test]
fn edits_of_different_files_give_one_tree_in_either_order() {
    let checkout = Checkout::new();
    let one = "sed -i s/one/1/ a.txt; echo new >made.txt";
    let other = "rm b.txt; mkdir deep; touch deep/empty.txt";
    let both = checkout.tree(&[one, other]);
    assert_eq!(checkout.merge_edits(one, other), both);
    assert_eq!(checkout.merge_edits(other, one), both);
}

#[test]
fn edits_of_different_lines_merge_though_each_lies_in_the_others_context() {
    let checkout = Checkout::new();
    let longer = "sed -i 's/one/zero\\n1/' a.txt";
    assert_eq!(
        checkout.merge_edits(longer, EDIT_THE_MIDDLE),
        checkout.tree(&[longer, EDIT_THE_MIDDLE])
    );
}

#[test]
fn edits_of_the_same_line_or_of_its_neighbour_conflict() {
    let checkout = Checkout::new();
    for own in ["sed -i s/one/first/ a.txt", "sed -i s/two/2/ a.txt"] {
        assert_eq!(
            checkout.merge_edits(EDIT_THE_TOP, own),
            "both change the same lines of pkg/a.txt"
        );
    }
}

#[test]
fn what_the_leader_has_already_is_taken_once() {
    let checkout = Checkout::new();
    let shared = "sed -i 's/one/zero\\n1/' a.txt; echo new >made.txt; rm b.txt";
    let more = format!("{shared}; {EDIT_THE_END}");
    assert_eq!(checkout.merge_edits(shared, shared), ADDS_NOTHING);
    assert_eq!(checkout.merge_edits(&more, shared), ADDS_NOTHING);
    assert_eq!(checkout.merge_edits(shared, &more), checkout.tree(&[&more]));
}

#[test]
fn a_file_that_both_make_or_that_one_removes_conflicts() {
    let checkout = Checkout::new();
    for (leaders, own, path) in [
        ("echo one >made.txt", "echo two >made.txt", "pkg/made.txt"),
        ("rm a.txt", EDIT_THE_TOP, "pkg/a.txt"),
        (EDIT_THE_TOP, "rm a.txt", "pkg/a.txt"),
    ] {
        assert_eq!(
            checkout.merge_edits(leaders, own),
            format!("both make {path}, or one of them removes it")
        );
    }
}

#[test]
fn a_file_and_a_folder_of_one_name_conflict() {
    let checkout = Checkout::new();
    let file = "echo file >name";
    // Its neighbour comes between the file and the folder's files, in the order of paths.
    let folder = "mkdir -p name/deep; echo inside >name/deep/in.txt; echo beside >name.txt";
    assert_eq!(
        checkout.merge_edits(file, folder),
        "pkg/name/deep/in.txt and pkg/name cannot both be files"
    );
    assert_eq!(
        checkout.merge_edits(folder, file),
        "pkg/name and pkg/name/deep/in.txt cannot both be files"
    );
}

#[test]
fn one_side_alone_may_turn_a_file_into_a_folder_and_a_folder_into_a_file() {
    let checkout = Checkout::new();
    let swap = "rm -r b.txt folder; echo file >folder; mkdir b.txt; echo inside >b.txt/in.txt";
    let both = checkout.tree(&[swap, EDIT_THE_TOP]);
    assert_eq!(checkout.merge_edits(EDIT_THE_TOP, swap), both);
    assert_eq!(checkout.merge_edits(swap, EDIT_THE_TOP), both);
}

#[test]
fn a_new_mode_on_one_side_and_an_edit_on_the_other_are_both_kept() {
    let checkout = Checkout::after("chmod +x b.txt");
    let modes = "chmod +x a.txt; chmod -x b.txt";
    let edits = format!("{EDIT_THE_TOP}; {EDIT_ANOTHER_FILE}");
    let both = checkout.tree(&[modes, &edits]);
    assert_eq!(checkout.merge_edits(modes, &edits), both);
    assert_eq!(checkout.merge_edits(&edits, modes), both);
}

#[test]
fn a_moved_file_merges_unless_the_other_side_has_edited_it() {
    let checkout = Checkout::new();
    let rename = "mv a.txt folder/moved.txt";
    assert!(checkout.patch_on(NOTHING, rename).contains("rename from"));

    assert_eq!(
        checkout.merge_edits(EDIT_ANOTHER_FILE, rename),
        checkout.tree(&[EDIT_ANOTHER_FILE, rename])
    );
    assert_eq!(
        checkout.merge_edits(rename, EDIT_THE_TOP),
        "both make pkg/a.txt, or one of them removes it"
    );
}

#[test]
fn line_ends_are_kept_byte_for_byte() {
    let checkout = Checkout::after(
        "sed 's/$/\\r/' a.txt >dos.txt; head -c -1 a.txt >open.txt; cp open.txt closed.txt",
    );
    let top = "sed -i s/one/1/ a.txt dos.txt open.txt closed.txt";
    let end = "sed -i s/five/5/ dos.txt open.txt; echo >>closed.txt; truncate -s -1 a.txt";
    let both = checkout.tree(&[top, end]);
    assert!(both.contains("+5\r\n") && both.contains("+5\n\\ No newline"));
    assert_eq!(checkout.merge_edits(top, end), both);
    assert_eq!(checkout.merge_edits(end, top), both);
}

#[test]
fn the_first_winners_patch_is_its_tree_in_whatever_form_it_was_saved() {
    let checkout = Checkout::new();
    let by_diff = checkout.0.shell(&format!(
        "cp -a old new; (cd new/pkg; {EDIT_THE_TOP}); diff -ru old new"
    ));
    assert_eq!(checkout.merge(by_diff.as_bytes(), b"", b""), by_diff);

    let for_windows = format!("\u{feff}{}", by_diff.replace('\n', "\r\n"));
    let in_utf16 = Vec::from_iter(for_windows.encode_utf16().flat_map(u16::to_le_bytes));
    let on_the_winner = checkout.patch_on(EDIT_THE_TOP, EDIT_THE_MIDDLE);
    let both = checkout.tree(&[EDIT_THE_TOP, EDIT_THE_MIDDLE]);

    let patch = on_the_winner.as_bytes();
    assert_eq!(checkout.merge(patch, by_diff.as_bytes(), &in_utf16), both);
    assert_eq!(checkout.merge(patch, &in_utf16, by_diff.as_bytes()), both);
}

#[test]
fn a_winner_that_has_left_the_tree_does_not_come_back_with_a_patch_that_was_written_on_it() {
    let checkout = Checkout::new();
    let evicted = "sed -i s/one/1/ a.txt; echo new >made.txt; rm folder/c.txt";
    let base = checkout.tree(&[evicted]);
    let merge_onto = |onto: &str, own: &str| {
        let patch = checkout.patch_on(evicted, own);
        checkout.merge(patch.as_bytes(), base.as_bytes(), onto.as_bytes())
    };

    assert_eq!(merge_onto("", EDIT_THE_END), checkout.tree(&[EDIT_THE_END]));
    assert_eq!(
        merge_onto(&checkout.tree(&[EDIT_THE_MIDDLE]), EDIT_THE_END),
        checkout.tree(&[EDIT_THE_MIDDLE, EDIT_THE_END])
    );

    assert_eq!(
        merge_onto("", "sed -i s/1/first/ a.txt"),
        "both change the same lines of pkg/a.txt"
    );
    assert_eq!(
        merge_onto("", "echo more >>made.txt"),
        "both make pkg/made.txt, or one of them removes it"
    );
}

#[test]
fn a_patch_that_only_undoes_the_winners_adds_nothing() {
    let checkout = Checkout::new();
    let leaders = checkout.tree(&[EDIT_THE_TOP]);
    let undoing = checkout.patch_on(EDIT_THE_TOP, "sed -i s/1/one/ a.txt");
    assert_eq!(
        checkout.merge(undoing.as_bytes(), leaders.as_bytes(), leaders.as_bytes()),
        ADDS_NOTHING
    );
}

/// A script that makes a file of 3 MB.
fn make_large(name: &str) -> String {
    format!("printf '%03000000d\\n' 0 >{name}")
}

#[test]
fn two_patches_that_pass_a_limit_only_together_conflict() {
    let checkout = Checkout::new();
    assert_eq!(
        checkout.merge_edits(&make_large("one.txt"), &make_large("other.txt")),
        "patch_too_large: it is larger than the limit of 5 MiB"
    );
    assert_eq!(
        checkout.merge_edits("touch $(seq 1001)", "touch $(seq 1002 2001)"),
        "patch_too_large: it touches more than 2000 files"
    );
}

#[test]
fn a_very_long_file_conflicts_only_where_it_would_have_to_be_compared() {
    let checkout = Checkout::after("seq 23000 >long.txt");
    let top = "sed -i 1s/1/one/ long.txt";
    assert_eq!(
        checkout.merge_edits(top, "echo end >>long.txt"),
        "the files that both change are too long to merge"
    );
    assert_eq!(
        checkout.merge_edits(top, &format!("{top}; {EDIT_THE_TOP}")),
        checkout.tree(&[top, EDIT_THE_TOP])
    );
}

#[test]
fn where_gains_stack_a_short_patch_may_not_make_a_tree_that_nothing_can_be_merged_onto() {
    let large = make_large("large.txt");
    let checkout = Checkout::after(&format!("{large}; printf 'caf\\351\\nend\\n' >latin.txt"));
    let moves_a_large_file = checkout.patch_on(NOTHING, "mv large.txt moved.txt");
    let hides_its_context = "--- a/pkg/latin.txt\n+++ b/pkg/latin.txt\n@@ -2 +2 @@\n-end\n+fin\n";

    for (patch, reason) in [
        (moves_a_large_file.as_str(), Reason::PatchTooLarge),
        (hides_its_context, Reason::PatchNotText),
    ] {
        checkout.gate_on(&campaign(false), "", patch).unwrap();
        let refusal = checkout.gate_on(&campaign(true), "", patch).unwrap_err();
        assert_eq!(refusal.reason, reason);
        assert!(refusal.detail.contains("--no-renames"), "{refusal}");
    }
}

#[test]
fn the_gates_judge_only_what_a_patch_changes_in_its_base() {
    let checkout = Checkout::after("echo 'def old(): pass' >api.py");
    let campaign = campaign(true);
    // These rules would refuse the winner.
    let winner = "echo 'x = 1' >setup.py; echo 'def new(): pass' >>api.py; sed -i s/one/1/ a.txt";
    let base = checkout.tree(&[winner]);
    let gate = |own: &str| checkout.gate_on(&campaign, &base, &checkout.patch_on(winner, own));

    let inspection = gate(EDIT_ANOTHER_FILE).unwrap();
    assert_eq!(inspection.files, ["pkg/b.txt"]);
    let on_the_baseline = checkout.patch_on(NOTHING, EDIT_ANOTHER_FILE);
    assert_eq!(
        checkout.gate_on(&campaign, "", &on_the_baseline),
        Ok(inspection)
    );

    for (own, reason) in [
        ("echo 'y = 2' >>setup.py", Reason::PathDenied),
        ("echo 'def (' >>api.py", Reason::SyntaxError),
        ("sed -i /new/d api.py", Reason::ApiRemoved),
    ] {
        assert_eq!(gate(own).unwrap_err().reason, reason, "{own}");
    }

    let for_another_tree = checkout.patch_on(NOTHING, EDIT_THE_MIDDLE);
    let refusal = checkout.gate_on(&campaign, &base, &for_another_tree);
    assert_eq!(refusal.unwrap_err().reason, Reason::PatchDoesNotApply);
}

/// Each letter becomes a line.
fn as_lines(letters: &str) -> Vec<u8> {
    Vec::from_iter(letters.bytes().flat_map(|letter| [letter, b'\n']))
}

#[test]
fn edits_among_equal_lines_conflict_where_the_library_alone_would_guess() {
    // `git merge-file` refuses the first two, and gives other lines for the rest.
    for texts in [
        ["bbb", "ab", "b"],
        ["da", "ad", "ada"],
        ["bba", "bbaa", "aa"],
        ["bc", "bcc", "abbcc"],
    ] {
        let [base, one, other] = texts.map(as_lines);
        assert!(diffy::merge_bytes(&base, &one, &other).is_ok(), "{texts:?}");
        assert_eq!(three_way::merge(&base, &one, &other), None, "{texts:?}");
    }
}

/// Few kinds of line, so that many are equal. The last may lack its line feed.
fn any_text() -> impl Strategy<Value = String> {
    "([abc]?\n){0,12}[ab]?"
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn edits_on_either_side_of_a_line_that_occurs_once_are_both_kept(
        top in "([abc]\n){0,6}",
        new_top in "([abc]\n){0,6}",
        end in "([xyz]\n){0,6}x?",
        new_end in "([xyz]\n){0,6}x?",
    ) {
        let text = |top: &str, end: &str| format!("{top}once\n{end}").into_bytes();
        let base = text(&top, &end);
        let merged = three_way::merge(&base, &text(&new_top, &end), &text(&top, &new_end));
        prop_assert_eq!(merged, Some(text(&new_top, &new_end)));
    }

    #[test]
    fn any_edit_merges_with_none_and_with_itself(base in any_text(), edited in any_text()) {
        let [base, edited] = [base.as_bytes(), edited.as_bytes()];
        for (one, other) in [(base, edited), (edited, base), (edited, edited)] {
            prop_assert_eq!(three_way::merge(base, one, other), Some(edited.to_vec()));
        }
    }
}
