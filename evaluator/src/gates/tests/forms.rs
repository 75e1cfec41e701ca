//! A patch gives the same files however it was made and saved, or a message that names the cause.

use yore::code_pages::{CP437, CP850, CP852, CP866, CP1252};

use super::*;

const MAKERS: [&str; 13] = [
    "cd work; git diff old",
    "cd work; git diff --no-renames --no-prefix old",
    "cd work; git -c diff.mnemonicPrefix=true -c core.quotePath=false diff old",
    "cd work; git diff --unified=0 old",
    "cd work; git diff --unified=50 --color=always old",
    "cd work; git diff --stat --patch -R HEAD old",
    "cd work; git show",
    "cd work; git format-patch --stdout old",
    "cd work; echo 'My patch:'; echo '```diff'; git diff old; echo '```'",
    "diff -ruN old new",
    "git diff --no-index old/pkg new/pkg",
    "diff -ruN \"$PWD/old\" \"$PWD/new\"",
    "cd old; diff -ruN pkg ../new/pkg",
];

const SAVERS: [fn(&str) -> Vec<u8>; 8] = [
    |text| text.into(),
    |text| text.replace('\n', "\r\n").into(),
    |text| format!("\u{feff}{text}").into(),
    |text| utf16_le(&text.replace('\n', "\r\n")),
    |text| {
        format!("\u{feff}{text}")
            .encode_utf16()
            .flat_map(u16::to_be_bytes)
            .collect()
    },
    utf16_le,
    |text| text.trim_end_matches('\n').into(),
    |text| {
        text.replace("\n \n", "\n\n")
            .replace("\n \n", "\n\n")
            .trim_end_matches('\n')
            .into()
    },
];

/// With a byte-order mark, as Windows PowerShell saves it.
fn utf16_le(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect()
}

fn difference(before: &Files, after: &Files) -> Vec<String> {
    let paths: std::collections::BTreeSet<_> = before.keys().chain(after.keys()).collect();
    let changed = paths
        .into_iter()
        .filter(|path| before.get(*path) != after.get(*path));
    changed
        .map(|path| {
            after
                .get(path)
                .map_or(format!("-{path}"), |content| format!("{path}={content}"))
        })
        .collect()
}

#[test]
fn every_way_of_making_and_saving_a_patch_gives_the_same_files() {
    let before = files(&[
        ("pkg/a=b,[c].json", "{}\n"),
        ("pkg/dos.py", "one\r\ntwo\r\n"),
        ("pkg/gone.py", "gone\n"),
        ("pkg/moved.py", "the same\nwherever it lies\n"),
        ("pkg/open ended é.py", "one\ntwo"),
        ("pkg/z.py", "one\n\n-- two\nthree\n\n\n"),
    ]);
    let after = files(&[
        ("pkg/a=b,[c].json", "[]\n"),
        ("pkg/dos.py", "one\r\n2\r\n"),
        ("pkg/deep/made.py", "made ▁—\n"),
        ("pkg/deep/moved.py", "the same\nwherever it lies\n"),
        ("pkg/open ended é.py", "one\n2"),
        ("pkg/z.py", "one\n\n++ 2\nthree\n\n\n"),
    ]);
    let workshop = Workshop::new(&before);
    workshop.change_to(&after);
    for (place, maker) in MAKERS.iter().enumerate() {
        let patch = workshop.shell(maker);
        // Each maker meets every saver in the property below.
        for save in [SAVERS[0], SAVERS[1], SAVERS[2 + place % 6]] {
            assert_eq!(
                workshop.gate(save(&patch)),
                Ok(difference(&before, &after)),
                "{maker}:\n{patch}"
            );
        }
    }
}

#[test]
fn a_series_is_applied_in_turn_and_one_file_can_be_compared_with_its_copy() {
    let workshop = Workshop::new(&files(&[("pkg/a.py", "one\n"), ("pkg/b.py", "b\n")]));
    workshop.change_to(&files(&[
        ("pkg/a.py", "two\n"),
        ("pkg/b.py", "b\n"),
        ("pkg/brief.py", "brief\n"),
    ]));
    workshop.shell(
        "cd work; git mv pkg/a.py pkg/c.py; git rm -q pkg/brief.py; git commit -qm 2; \
         echo 3 >>pkg/c.py; git commit -qam 3",
    );
    for maker in [
        "git format-patch --stdout old",
        "git format-patch -q --cover-letter -o ../mail old; cat ../mail/*",
    ] {
        let series = workshop.shell(&format!("cd work; {maker}"));
        SAVERS.iter().for_each(|save| {
            assert_eq!(
                workshop.gate(save(&series)).unwrap(),
                ["-pkg/a.py", "pkg/c.py=two\n3\n"]
            )
        });
    }
    let beside =
        workshop.shell("cd new; cp ../old/pkg/a.py pkg/a.py.orig; diff -u pkg/a.py.orig pkg/a.py");
    assert_eq!(workshop.gate(beside).unwrap(), ["pkg/a.py=two\n"]);
}

#[test]
fn what_cannot_be_read_for_certain_is_refused_with_its_cause() {
    let workshop = Workshop::new(&files(&[
        ("pkg/a.py", "one\n\ttwo\nthree\n"),
        ("pkg/b.py", "b\n"),
    ]));
    workshop.change_to(&files(&[
        ("pkg/a.py", "1\n\ttwo\nthree\n"),
        ("pkg/b.py", "b\n"),
        ("pkg/c.py", "c\n"),
    ]));
    for (maker, cause) in [
        ("diff -ru old new", "use `diff -ruN`"),
        ("diff -rcN old new", "context diff"),
        ("diff old/pkg/a.py new/pkg/a.py", "no unified diff"),
        ("diff -u new/pkg/a.py old/pkg/a.py", "it is reversed"),
        ("cd old; diff -u pkg/a.py pkg/b.py", "it could mean"),
        ("diff -ruN old new | sed 's/^/    /'", "indented or quoted"),
        (
            "diff -ruN old new | sed '/^+1/a+1.5'",
            "do not match the counts",
        ),
        ("diff -ruN old new | head -5", "cut short"),
        (
            "diff -ruN old new | sed 's/^ \t/     /'",
            "spacing or line ends",
        ),
        ("diff -ruN old new | sed 's/$/  /'", "spacing or line ends"),
        ("echo '<!DOCTYPE html>'", "web page"),
    ] {
        let failure = workshop.gate(workshop.shell(maker)).unwrap_err();
        assert!(
            failure.reason == Reason::PatchDoesNotApply && failure.detail.contains(cause),
            "{maker}: {failure}"
        );
    }
    for (bytes, cause) in [
        (&b"a\n\xe9\n"[..], "line 2 is in another encoding"),
        (b"\x1f\x8b\x08", "archive"),
        (b"d\0i\0", "UTF-16"),
    ] {
        let failure = workshop.gate(bytes).unwrap_err();
        assert!(
            failure.reason == Reason::PatchNotText && failure.detail.contains(cause),
            "{failure}"
        );
    }
}

#[test]
fn a_patch_that_powershell_has_garbled_is_refused_with_the_cause_and_the_mend() {
    let workshop = Workshop::new(&files(&[("pkg/a.py", "one\n")]));
    for line in ["café", "made ▁—", "привет", "模型"] {
        let patch = format!("--- a/pkg/a.py\n+++ b/pkg/a.py\n@@ -1 +1 @@\n-one\n+{line}\n");
        let patch = patch.replace('\n', "\r\n");
        assert_eq!(
            workshop.gate(utf16_le(&patch)),
            Ok(vec![format!("pkg/a.py={line}\n")])
        );

        let bytes = patch.as_bytes();
        for garbled in [
            CP437.decode(bytes),
            CP850.decode(bytes),
            CP852.decode(bytes),
            CP866.decode(bytes),
            CP1252.decode(bytes),
        ] {
            let failure = workshop.gate(utf16_le(&garbled)).unwrap_err();
            assert_eq!(failure.reason, Reason::PatchNotText, "{garbled}");
            for words in [
                "Windows PowerShell",
                "code page",
                "`git diff --output=FILE`",
            ] {
                assert!(failure.detail.contains(words), "{failure}");
            }
        }
    }
}

fn any_files() -> impl Strategy<Value = Files> {
    let line = prop::sample::select(
        &[
            "",
            "x",
            "\ty",
            "-- a",
            "++ b",
            "@@ -1 +1 @@",
            "diff --git a/x b/x",
            "\\ é",
            "From x",
        ][..],
    );
    let content = (
        prop::collection::vec(line, 0..9),
        prop::sample::select(&["end\n", "end", "end\n\n"][..]),
    );
    let path = prop::sample::select(&["pkg/a", "pkg/b c", "pkg/d/e=[f],g", "pkg/\"h\""][..])
        .prop_map(String::from);
    let content = content.prop_map(|(lines, end)| [&lines[..], &[end]].concat().join("\n"));
    prop::collection::btree_map(path, content, 1..4)
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn any_change_survives_any_maker_and_saver(
        before in any_files(),
        after in any_files(),
        maker in 0..MAKERS.len(),
        saver in 0..SAVERS.len(),
    ) {
        // Only a changed file shows which two folders git has compared.
        let changes_a_file = before
            .iter()
            .any(|(path, old)| after.get(path).is_some_and(|new| new != old));
        prop_assume!(changes_a_file || before != after && !MAKERS[maker].contains("--no-index"));
        let workshop = Workshop::new(&before);
        workshop.change_to(&after);
        let patch = workshop.shell(MAKERS[maker]);
        let outcome = workshop.gate(SAVERS[saver](&patch));
        prop_assert_eq!(outcome, Ok(difference(&before, &after)), "{}", patch);
    }
}

#[test]
fn a_damaged_patch_is_never_the_hosts_fault() {
    let workshop = Workshop::new(&files(&[("pkg/a.py", "one\ntwo\n"), ("pkg/b.py", "b\n")]));
    workshop.change_to(&files(&[
        ("pkg/a.py", "one\n2"),
        ("pkg/c.py", "b\n"),
        ("pkg/é.py", "d\n"),
    ]));
    let patches = MAKERS.map(|maker| workshop.shell(maker));
    let damage = prop::collection::vec(
        (
            any::<prop::sample::Index>(),
            prop::sample::select(&b"\n\r\t \"\\/.-+@,09a"[..]),
        ),
        1..5,
    );
    proptest!(seeded(200), |(patch in prop::sample::select(patches.to_vec()), damage in damage)| {
        let mut bytes = patch.into_bytes();
        damage.iter().for_each(|(place, byte)| *place.get_mut(&mut bytes) = *byte);
        let outcome = wait(apply(Baseline::Folder(&workshop.path("old")), &rules(), &bytes));
        let blame = outcome.err().map(|failure| failure.reason.blame());
        prop_assert!(blame.is_none_or(|blame| blame == scrutineer_report::Blame::Miner));
    });
}
