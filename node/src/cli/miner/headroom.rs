//! The tables of a rehearsal's speeds, and of how near each limit the patch came.

use scrutineer_weights::{Headroom, LimitName, LimitUse, StartSpeed};

use crate::cli::table;

/// Empty for a patch that was not timed.
pub(super) fn text(headroom: &Headroom) -> String {
    let mut text = String::new();
    if let Some((baseline, patch)) = headroom.baseline_speed.zip(headroom.patch_speed) {
        text += &format!("\n{}", speed_table("BASELINE", baseline, patch));
    }
    if let Some((leader, patch)) = headroom.leader_speed.zip(headroom.patch_speed) {
        text += &format!("\n{}", speed_table("LEADER", leader, patch));
    }
    if !headroom.limits.is_empty() {
        let rows = headroom.limits.iter().map(limit_row);
        let limits = table::render(["LIMIT ON", "PATCH", "LIMIT", "USED"], rows);
        text += &format!("\n{limits}");
    }
    if headroom
        .limits
        .iter()
        .any(|it| it.name == LimitName::MeanGap)
    {
        text += "A gap is how much less likely the baseline finds a token than it should be, in \
                 log-probability.\n";
    }
    text
}

fn speed_table(title: &str, other: StartSpeed, patch: StartSpeed) -> String {
    let rows = [
        speed_row("tokens a second", other.tokens_per_s, patch.tokens_per_s),
        speed_row(
            "p99 ms to the first token",
            other.p99_ttft_ms,
            patch.p99_ttft_ms,
        ),
        speed_row("p99 ms between tokens", other.p99_itl_ms, patch.p99_itl_ms),
    ];
    table::render(["FIGURE", title, "PATCH", "CHANGE"], rows)
}

fn speed_row(name: &str, other: f64, patch: f64) -> [String; 4] {
    let change = match percent(patch - other, other) {
        Some(change) => format!("{change:+.1}%"),
        None => "-".to_owned(),
    };
    [
        name.to_owned(),
        format!("{other:.1}"),
        format!("{patch:.1}"),
        change,
    ]
}

fn limit_row(figure: &LimitUse) -> [String; 4] {
    let (name, decimals): (&str, usize) = match figure.name {
        LimitName::MeanGap => ("the mean gap", 5),
        LimitName::RequestGap => ("the worst request's gap", 5),
        LimitName::SquaredGap => ("the mean squared gap", 5),
        LimitName::P99TtftMs => ("p99 ms to the first token", 1),
        LimitName::P99ItlMs => ("p99 ms between tokens", 1),
        LimitName::LongestWaitMs => ("the longest wait, in ms", 1),
    };
    let used = match percent(figure.value, figure.limit) {
        Some(used) => format!("{used:.0}%"),
        None => "-".to_owned(),
    };
    [
        name.to_owned(),
        format!("{:.decimals$}", figure.value),
        format!("{:.decimals$}", figure.limit),
        used,
    ]
}

/// `None` where the whole is zero, or the part has no end.
fn percent(part: f64, whole: f64) -> Option<f64> {
    let percent = 100.0 * part / whole;
    percent.is_finite().then_some(percent)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn speeds_show_their_change_and_limits_how_much_is_used() {
        let speed = |tokens_per_s, p99_ttft_ms| StartSpeed {
            tokens_per_s,
            p99_ttft_ms,
            p99_itl_ms: 0.0,
        };
        let headroom = Headroom {
            baseline_speed: Some(speed(100.0, 40.0)),
            leader_speed: Some(speed(120.0, 30.0)),
            patch_speed: Some(speed(125.0, 30.0)),
            limits: vec![LimitUse {
                name: LimitName::MeanGap,
                value: 0.002,
                limit: 0.008,
            }],
        };

        let words = Vec::from_iter(text(&headroom).split_whitespace().map(String::from));
        let shown = words.join(" ");
        for row in [
            "tokens a second 100.0 125.0 +25.0%",
            "LEADER PATCH CHANGE tokens a second 120.0 125.0 +4.2%",
            "first token 40.0 30.0 -25.0%",
            "between tokens 0.0 0.0 - ",
            "the mean gap 0.00200 0.00800 25%",
        ] {
            assert!(shown.contains(row), "{shown}");
        }
        assert_eq!(text(&Headroom::default()), "");
    }
}
