use super::*;
use crate::assets::source::commit_files;

const EDIT: &str =
    "diff --git a/pkg/a.py b/pkg/a.py\n--- a/pkg/a.py\n+++ b/pkg/a.py\n@@ -1,2 +1,2 @@\n one\n-two\n+2\n";

/// Each change as `path=content`, or `-path`.
async fn gate(patch: impl AsRef<[u8]>) -> Result<Vec<String>, Failure> {
    let dir = tempfile::tempdir().unwrap();
    let (files, repository) = (dir.path().join("files"), dir.path().join("repository"));
    std::fs::create_dir_all(files.join("pkg")).unwrap();
    for (path, content) in
        [("pkg/a.py", "one\ntwo\n"), ("pkg/dos.py", "one\r\n"), ("pkg/lib.bin", "\0"), ("setup.py", "x\n")]
    {
        std::fs::write(files.join(path), content).unwrap();
    }
    let commit = commit_files(&Git::init(&repository).await.unwrap(), &files).await.unwrap();
    let rules = serde_json::json!({"allowed_paths": ["pkg/**"], "denied_paths": ["**/setup.py"]});

    let changes =
        apply(&Source { repository, commit }, &serde_json::from_value(rules).unwrap(), patch.as_ref()).await?;
    let describe = |change: Change| match change.content {
        Some(content) => format!("{}={}", change.path, String::from_utf8(content).unwrap()),
        None => format!("-{}", change.path),
    };
    Ok(changes.into_iter().map(describe).collect())
}

fn new_file(path: &str, mode: &str, line: &str) -> String {
    format!("diff --git a/{path} b/{path}\nnew file mode {mode}\n--- /dev/null\n+++ b/{path}\n@@ -0,0 +1 @@\n+{line}\n")
}

fn moved(verb: &str, from: &str, to: &str) -> String {
    format!("diff --git \"a/{from}\" \"b/{to}\"\nsimilarity index 100%\n{verb} from {from}\n{verb} to {to}\n")
}

#[tokio::test]
async fn a_patch_gives_the_same_files_however_it_was_saved() {
    let utf16: Vec<u8> =
        format!("\u{feff}{EDIT}").replace('\n', "\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let mail = format!("From: someone\nSubject: [PATCH] faster\n\n---\n{EDIT}-- \n2.47.0\n");
    for patch in [
        EDIT.into(),
        EDIT.trim_end().into(),
        EDIT.replace('\n', "\r\n").into(),
        format!("\u{feff}{EDIT}").into(),
        mail.into(),
        utf16,
    ] {
        assert_eq!(gate(patch).await.unwrap(), ["pkg/a.py=one\n2\n"]);
    }
    let keeps_its_line_ends = "--- a/pkg/dos.py\n+++ b/pkg/dos.py\n@@ -1 +1 @@\n-one\r\n+1\r\n";
    assert_eq!(gate(keeps_its_line_ends).await.unwrap(), ["pkg/dos.py=1\r\n"]);
}

#[tokio::test]
async fn renames_and_new_files_are_listed_with_their_contents() {
    let patch = moved("rename", "pkg/a.py", "pkg/b.py") + &new_file("pkg/[c] =,.py", "100755", "# see .gitmodules");
    assert_eq!(gate(patch).await.unwrap(), ["pkg/[c] =,.py=# see .gitmodules\n", "-pkg/a.py", "pkg/b.py=one\ntwo\n"]);
}

#[tokio::test]
async fn the_resulting_tree_is_judged_and_each_refusal_has_its_reason() {
    let there_and_back = format!("{EDIT}{}", EDIT.replace("-two\n+2", "-2\n+two"));
    let too_many: String = (0..=FILE_LIMIT).map(|number| new_file(&format!("pkg/{number}"), "100644", "")).collect();
    for (patch, reason) in [
        (" \n".into(), Reason::EmptyPatch),
        (there_and_back, Reason::EmptyPatch),
        ("hello\n".into(), Reason::PatchDoesNotApply),
        (EDIT.replace("-two", "-three"), Reason::PatchDoesNotApply),
        (new_file("pkg/../../escape", "100644", ""), Reason::PatchDoesNotApply),
        (new_file("pkg/.git/config", "100644", ""), Reason::PatchDoesNotApply),
        (new_file("other/a.py", "100644", ""), Reason::PathNotAllowed),
        (new_file(&format!("pkg/{}", "n".repeat(256)), "100644", ""), Reason::PathNotAllowed),
        (new_file("pkg/.wh.setup.py.d", "100644", ""), Reason::PathNotAllowed),
        (new_file("pkg/setup.py", "100644", ""), Reason::PathDenied),
        (moved("rename", "setup.py", "pkg/s.py") + EDIT, Reason::PathDenied),
        (new_file("pkg/link", "120000", "/etc"), Reason::SymlinkForbidden),
        (new_file("pkg/sub", "160000", &format!("Subproject commit {}", "1".repeat(40))), Reason::SubmoduleForbidden),
        (moved("copy", "pkg/lib.bin", "pkg/lib.py"), Reason::BinaryForbidden),
        ("diff --git a/pkg/x b/pkg/x\nGIT binary patch\nliteral 9999999999\n".into(), Reason::BinaryForbidden),
        (new_file("pkg/nul", "100644", "\0"), Reason::PatchNotText),
        (too_many, Reason::PatchTooLarge),
        ("#".repeat(SIZE_LIMIT + 1), Reason::PatchTooLarge),
    ] {
        assert_eq!(gate(&patch).await.map_err(|failure| failure.reason), Err(reason), "{patch:.300}");
    }
}

/// Gits differ over such an entry, but none of them may turn it into a fault of the host, which is retried for ever.
#[tokio::test]
async fn a_file_with_a_folders_mode_is_the_miners_fault() {
    for path in ["pkg/folder", "pkg/folder/", "pkg"] {
        let failure = gate(new_file(path, "040000", "")).await.unwrap_err();
        assert_eq!(failure.reason.blame(), scrutineer_report::Blame::Miner, "{failure}");
    }
}
