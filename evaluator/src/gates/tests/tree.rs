//! The tree that results is what is judged.

use super::*;

const EDIT: &str = "diff --git a/pkg/a.py b/pkg/a.py\n--- a/pkg/a.py\n+++ b/pkg/a.py\n\
                    @@ -1,2 +1,2 @@\n one\n-two\n+2\n";

fn workshop() -> Workshop {
    Workshop::new(&files(&[
        ("pkg/a.py", "one\ntwo\n"),
        ("pkg/lib.bin", "\0"),
        ("setup.py", "x\n"),
    ]))
}

fn new_file(path: &str, mode: &str, line: &str) -> String {
    format!(
        "diff --git a/{path} b/{path}\nnew file mode {mode}\n\
         --- /dev/null\n+++ b/{path}\n@@ -0,0 +1 @@\n+{line}\n"
    )
}

fn moved(verb: &str, from: &str, to: &str) -> String {
    format!(
        "diff --git \"a/{from}\" \"b/{to}\"\nsimilarity index 100%\n\
         {verb} from {from}\n{verb} to {to}\n"
    )
}

#[test]
fn renames_and_new_files_are_listed_with_their_contents() {
    let patch = moved("rename", "pkg/a.py", "pkg/b.py")
        + &new_file("pkg/[c] =,.py", "100755", "# see .gitmodules");
    assert_eq!(
        workshop().gate(patch).unwrap(),
        [
            "pkg/[c] =,.py=# see .gitmodules\n",
            "-pkg/a.py",
            "pkg/b.py=one\ntwo\n"
        ]
    );
}

#[test]
fn each_refusal_has_its_reason() {
    let there_and_back = format!("{EDIT}{}", EDIT.replace("-two\n+2", "-2\n+two"));
    let too_many: String = (0..=2000)
        .map(|number| new_file(&format!("pkg/{number}"), "100644", ""))
        .collect();
    let workshop = workshop();
    for (patch, reason) in [
        (" \n".into(), Reason::EmptyPatch),
        (there_and_back, Reason::EmptyPatch),
        ("hello\n".into(), Reason::PatchDoesNotApply),
        (EDIT.replace("-two", "-three"), Reason::PatchDoesNotApply),
        (
            new_file("pkg/a.py", "100644", ""),
            Reason::PatchDoesNotApply,
        ),
        (
            new_file("pkg/a.py/b.py", "100644", ""),
            Reason::PatchDoesNotApply,
        ),
        (
            new_file("pkg/folder", "040000", ""),
            Reason::PatchDoesNotApply,
        ),
        (new_file("pkg", "100644", ""), Reason::PatchDoesNotApply),
        (
            new_file("pkg/../../escape", "100644", ""),
            Reason::PathTraversal,
        ),
        (
            new_file("pkg/.GIT/config", "100644", ""),
            Reason::PathTraversal,
        ),
        (
            moved("copy", "/etc/hostname", "pkg/name"),
            Reason::PathTraversal,
        ),
        (
            "--- /dev/null\n+++ /tmp/escape\n@@ -0,0 +1 @@\n+x\n".into(),
            Reason::PathTraversal,
        ),
        (new_file("other/a.py", "100644", ""), Reason::PathNotAllowed),
        (
            new_file(&format!("pkg/{}", "n".repeat(256)), "100644", ""),
            Reason::PathNotAllowed,
        ),
        (
            new_file("pkg/.wh.setup.py.d", "100644", ""),
            Reason::PathNotAllowed,
        ),
        (new_file("pkg/setup.py", "100644", ""), Reason::PathDenied),
        (
            moved("rename", "setup.py", "pkg/s.py") + EDIT,
            Reason::PathDenied,
        ),
        (
            "diff --git a/pkg/a.py b/pkg/a.py\n\
             --- a/setup.py\n+++ b/setup.py\n@@ -1 +1 @@\n-x\n+y\n"
                .into(),
            Reason::PathDenied,
        ),
        (
            "diff --git a/setup.py b/setup.py\nold mode 100644\nnew mode 100755\n".into(),
            Reason::PathDenied,
        ),
        (
            new_file("pkg/link", "120000", "/etc"),
            Reason::SymlinkForbidden,
        ),
        (
            new_file(
                "pkg/sub",
                "160000",
                &format!("Subproject commit {}", "1".repeat(40)),
            ),
            Reason::SubmoduleForbidden,
        ),
        (
            moved("copy", "pkg/lib.bin", "pkg/lib.py"),
            Reason::BinaryForbidden,
        ),
        (
            "diff --git a/pkg/x b/pkg/x\nGIT binary patch\nliteral 9999999999\n".into(),
            Reason::BinaryForbidden,
        ),
        (new_file("pkg/nul", "100644", "\0"), Reason::PatchNotText),
        (too_many, Reason::PatchTooLarge),
        ("#".repeat(SIZE_LIMIT + 1), Reason::PatchTooLarge),
    ] {
        assert_eq!(
            workshop.gate(&patch).map_err(|failure| failure.reason),
            Err(reason),
            "{patch:.300}"
        );
    }
}

#[test]
fn a_link_in_a_baseline_folder_is_never_followed_and_the_folder_is_never_written_to() {
    let workshop = workshop();
    workshop.shell(
        "mkdir outside; cp old/pkg/a.py outside; ln -s ../../outside old/pkg/link; cp -a old copy",
    );
    let inspect = |patch: &str| {
        wait(inspect_patch(
            patch.as_bytes(),
            &workshop.path("old"),
            &rules(),
            &Globs::default(),
        ))
    };
    assert_eq!(
        inspect(&EDIT.replace("pkg/", "pkg/link/"))
            .unwrap_err()
            .reason,
        Reason::SymlinkForbidden
    );
    assert_eq!(inspect(EDIT).unwrap().files, ["pkg/a.py"]);
    assert_eq!(
        workshop.shell("diff -r --no-dereference old copy; diff old/pkg/a.py outside"),
        ""
    );
}

#[test]
fn only_python_inside_a_package_is_a_module() {
    let workshop = Workshop::new(&files(&[("pkg/lib/__init__.py", "")]));
    let paths = [
        "pkg/csrc/generate.py",
        "pkg/lib/new/a.py",
        "pkg/lib/tuning.json",
    ];
    let patch = paths.map(|path| new_file(path, "100644", "")).concat();
    let changes = wait(apply(
        Baseline::Commit(workshop.source.stored_commit()),
        &rules(),
        patch.as_bytes(),
    ))
    .unwrap();
    assert_eq!(
        Vec::from_iter(changes.iter().map(|change| change.is_module)),
        [false, true, false]
    );
}
