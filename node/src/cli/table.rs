//! Plain aligned columns. Every cell is escaped, since miners write some of them.

use scrutineer_config::printable;
use scrutineer_weights::Weight;

use crate::operator::submission_view::SubmissionView;

const LONGEST_CELL: usize = 2000;

pub(crate) fn render<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let rows: Vec<_> = std::iter::once(header.map(String::from))
        .chain(rows)
        .map(|row| row.map(|cell| printable(&cell, LONGEST_CELL)))
        .collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        let lengths = rows.iter().map(|row| row[column].chars().count());
        lengths.max().unwrap_or(0)
    });

    let mut table = String::new();
    for row in &rows {
        let mut line = String::new();
        for (cell, width) in row.iter().zip(widths) {
            line += &format!("{cell:width$}  ");
        }
        table += line.trim_end();
        table.push('\n');
    }
    table
}

/// A row for each named submission, then a few lines on each that failed or is like an earlier one.
pub(super) fn verdicts(named: &[(String, &SubmissionView)]) -> String {
    let rows = named
        .iter()
        .map(|(name, submission)| verdict_row(name, submission));
    let mut text = render(["SUBMISSION", "HOTKEY", "STATE", "SCORE", "REASON"], rows);

    for (name, submission) in named {
        if let (Some(reason), Some(detail)) = (submission.reason, &submission.detail) {
            text += &format!(
                "\n{name}: {}\n  Detail: {detail}\n  Next: {}\n",
                reason.sentence(),
                reason.advice()
            );
        }
    }
    for (name, submission) in named {
        if let Some(likeness) = submission.similar_to {
            text += &format!(
                "\n{name}: {:.0}% like submission {}.\n",
                100.0 * likeness.similarity,
                likeness.submission
            );
        }
    }
    text
}

fn verdict_row(name: &str, submission: &SubmissionView) -> [String; 5] {
    let score = match submission.score {
        Some(score) => format!("{score:.3}"),
        None => "-".into(),
    };
    let reason = submission.reason.map_or("-", |reason| reason.code());
    [
        name.into(),
        submission.hotkey.to_string(),
        submission.state.clone(),
        score,
        reason.into(),
    ]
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
