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
    changes.iter().for_each(|change| withhold(change, &mut texts));

    let has_hung = matches!(failure.reason, Reason::StartTimeout | Reason::BuildKilled | Reason::EngineKilled);
    match (&cause.message, &cause.last_activity) {
        (Some(_), _) => detail += &format!("; the log says {cause}"),
        (None, Some(activity)) if has_hung => detail += &format!("; the log ends on: {activity}"),
        (None, _) => return Failure::new(failure.reason, detail),
    }
    Failure::new(failure.reason, detail).with_cause(cause)
}

fn withhold(change: &Change, texts: &mut [&mut String]) {
    let [before, after] =
        [&change.before, &change.content].map(|bytes| String::from_utf8_lossy(bytes.as_deref().unwrap_or_default()));
    let public: HashSet<_> = before.lines().map(str::trim).collect();
    for line in after.lines().map(str::trim).filter(|line| line.len() >= SHORTEST_SECRET && !public.contains(line)) {
        let start = printable(&line[..line.floor_char_boundary(KNOWN_BY)], KNOWN_BY);
        for text in texts.iter_mut().filter(|text| text.contains(&start)) {
            let (line, mut parts) = (printable(line, 1000), Vec::new());
            let mut rest = &text[..];
            while let Some(at) = rest.find(&start) {
                let quoted = rest[at..].chars().zip(line.chars()).take_while(|(one, other)| one == other);
                parts.extend([&rest[..at], WITHHELD]);
                rest = &rest[at + quoted.map(|(character, _)| character.len_utf8()).sum::<usize>()..];
            }
            **text = parts.concat() + rest;
        }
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
}
