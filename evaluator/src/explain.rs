//! Adds a log's root cause to a failure, less any line of the patch's source: a verdict is public, and a patch is not.

use std::collections::HashSet;

use scrutineer_config::printable;
use scrutineer_report::{Failure, Reason};

use crate::diagnose;
use crate::gates::Change;

/// A shorter line, such as `return x`, gives nothing away and could stand in any sentence.
const SHORTEST_SECRET: usize = 10;
/// A line is known by its start, since a message may be cut in the middle of it.
const KNOWN_BY: usize = 32;
const WITHHELD: &str = "[a line of the patch]";

pub(crate) fn explained(failure: Failure, log: &[u8], changes: &[Change]) -> Failure {
    let patched = Vec::from_iter(changes.iter().map(|change| change.path.clone()));
    let (mut cause, mut detail) = (diagnose(log, &patched).unwrap_or_default(), failure.detail);
    cause.patched_frame.iter_mut().for_each(|frame| frame.source = None);
    let mut texts: Vec<_> =
        [&mut detail].into_iter().chain(&mut cause.message).chain(&mut cause.last_activity).collect();
    withhold(changes, &mut texts);

    let has_hung = matches!(failure.reason, Reason::StartTimeout | Reason::BuildKilled | Reason::EngineKilled);
    match (&cause.message, &cause.last_activity) {
        (Some(_), _) => detail += &format!("; the log says {cause}"),
        (None, Some(activity)) if has_hung => detail += &format!("; the log ends on: {activity}"),
        (None, _) => return Failure::new(failure.reason, detail),
    }
    Failure::new(failure.reason, detail).with_cause(cause)
}

/// Every line is sought in the texts as they came, so that no mark is ever taken for a line and marked again.
fn withhold(changes: &[Change], texts: &mut [&mut String]) {
    let mut hidden = Vec::from_iter(texts.iter().map(|text| vec![false; text.len()]));
    for change in changes {
        let [before, after] = [&change.before, &change.content]
            .map(|bytes| String::from_utf8_lossy(bytes.as_deref().unwrap_or_default()));
        let mut seen: HashSet<_> = before.lines().map(str::trim).collect();
        for line in after.lines().map(str::trim).filter(|line| line.len() >= SHORTEST_SECRET && seen.insert(line)) {
            let start = printable(&line[..line.floor_char_boundary(KNOWN_BY)], KNOWN_BY);
            for (text, hidden) in texts.iter().zip(&mut hidden).filter(|(text, _)| text.contains(&start)) {
                let line = printable(line, 1000);
                for (at, _) in text.match_indices(&start) {
                    let quoted = text[at..].bytes().zip(line.bytes()).take_while(|(one, other)| one == other).count();
                    hidden[at..at + quoted].fill(true);
                }
            }
        }
    }
    for (text, hidden) in texts.iter_mut().zip(hidden) {
        let mut shown = String::new();
        for (at, character) in text.char_indices() {
            match hidden[at] {
                false => shown.push(character),
                true if shown.ends_with(WITHHELD) => {}
                true => shown += WITHHELD,
            }
        }
        **text = shown;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_verdict_names_the_patched_frame_and_quotes_no_line_of_the_patch() {
        let secret = "scale = tl.load(my_secret_table + offsets * 3, mask=valid)";
        let content = Some(format!("import old_module_name\n    {secret}\n").into());
        let change = Change {
            path: "pkg/k.py".into(),
            before: Some("import old_module_name\n".into()),
            content,
            ..Change::default()
        };
        let log = format!(
            "Traceback (most recent call last):\n  File \"/src/pkg/k.py\", line 2, in f\n    {secret}\n\
             CompilationError: import old_module_name failed at {secret} and {:.40}",
            secret
        );

        let failure = explained(Failure::new(Reason::EngineCrashed, secret), log.as_bytes(), &[change]);

        let message = format!("import old_module_name failed at {WITHHELD} and {WITHHELD}");
        assert_eq!(
            failure.detail,
            format!("{WITHHELD}; the log says CompilationError: {message} (at /src/pkg/k.py:2)")
        );
        assert_eq!(failure.cause.as_ref().unwrap().patched_frame.as_ref().unwrap().line, 2);
        assert!(!serde_json::json!(failure).to_string().contains("tl.load"));
    }

    #[test]
    fn a_patch_that_holds_pieces_of_the_mark_cannot_make_it_grow() {
        let content = Some("the patch]\n[a line of\n".repeat(100).into());
        let mut text = "raised [a line of".to_owned();
        withhold(&[Change { content, ..Change::default() }], &mut [&mut text]);
        assert_eq!(text, format!("raised {WITHHELD}"));
    }
}
