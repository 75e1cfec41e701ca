//! Plain aligned columns. Every cell is escaped, since miners write some of them.

use scrutineer_config::printable;
use scrutineer_protocol::submission::{Likeness, Submission};
use scrutineer_weights::Weight;

pub(crate) fn render<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let rows = std::iter::once(header.map(String::from)).chain(rows);
    let rows: Vec<_> = rows
        .map(|row| row.map(|cell| printable(&cell, 2000)))
        .collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter()
            .map(|row| row[column].chars().count())
            .max()
            .unwrap_or(0)
    });
    let line = |row: &[String; N]| {
        let padded: String = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}  "))
            .collect();
        format!("{}\n", padded.trim_end())
    };
    rows.iter().map(line).collect()
}

/// A row for each named submission, then a few lines on each that failed or is like an earlier one.
pub(crate) fn verdicts(submissions: &[(String, &Submission)]) -> String {
    let rows = submissions.iter().map(|(name, submission)| {
        let last = submission.last();
        let score = last
            .score()
            .map_or("-".into(), |score| format!("{score:.3}"));
        let reason = last.failure().map_or("-", |failure| failure.reason.code());
        [
            name.clone(),
            submission.hotkey.to_string(),
            last.state(),
            score,
            reason.into(),
        ]
    });
    let notes = submissions.iter().filter_map(|(name, submission)| {
        let failure = submission.last().failure()?;
        Some(format!(
            "\n{name}: {}\n  Detail: {}\n  Next: {}\n",
            failure.reason.sentence(),
            failure.detail,
            failure.reason.advice()
        ))
    });
    let likenesses = submissions.iter().filter_map(|(name, submission)| {
        let Likeness {
            submission,
            similarity,
        } = submission.similar_to?;
        Some(format!(
            "\n{name}: {:.0}% like submission {submission}.\n",
            100.0 * similarity
        ))
    });
    render(["SUBMISSION", "HOTKEY", "STATE", "SCORE", "REASON"], rows)
        + &notes.chain(likenesses).collect::<String>()
}

pub(crate) fn weights(weights: &[Weight]) -> String {
    let total: f64 = weights.iter().map(|weight| f64::from(weight.value)).sum();
    let rows = weights.iter().map(|Weight { uid, hotkey, value }| {
        [
            uid.to_string(),
            hotkey.to_string(),
            value.to_string(),
            format!("{:.1}%", 100.0 * f64::from(*value) / total),
        ]
    });
    render(["UID", "HOTKEY", "VALUE", "SHARE"], rows)
}
