//! Puts a server's view of a submission into words. It reads JSON loosely, since the server may be a later release.

use scrutineer_config::printable;
use scrutineer_protocol::submission::STAGES;
use scrutineer_protocol::words;
use scrutineer_protocol::words::{CONTEST_GOES_ON, duration};
use serde_json::Value;

/// What has been shown so far.
#[derive(Default)]
pub(super) struct Timeline {
    events: usize,
    wait: String,
}

fn text(value: &Value) -> String {
    printable(
        &value.as_str().map_or_else(|| value.to_string(), Into::into),
        1000,
    )
}

/// A server leaves a detail empty where it is private.
fn after_if_any(lead_in: &str, detail: &Value) -> String {
    if detail.is_null() || detail == "" {
        String::new()
    } else {
        format!("{lead_in}{}", text(detail))
    }
}

impl Timeline {
    /// A line for each event that is new, and one for the wait if that has changed.
    pub fn news(&mut self, view: &Value) -> Vec<String> {
        let events = view["events"].as_array().map_or(&[][..], Vec::as_slice);
        let time = |event: &Value| event["unix_ms"].as_u64().unwrap_or(0);
        let line = |event: &Value| {
            let (state, after) = (
                text(&event["state"]),
                time(event).saturating_sub(time(&events[0])) / 1000,
            );
            let (number, words) = match STAGES.iter().position(|(stage, _)| *stage == state) {
                Some(index) => (format!("{}/12", index + 1), STAGES[index].1.into()),
                None => (
                    String::new(),
                    text(&event["detail"]["reason"])
                        + &after_if_any(": ", &event["detail"]["detail"]),
                ),
            };
            format!("{number:>5}  {state:<14}  +{:<7} {words}", duration(after))
        };
        let mut lines = Vec::from_iter(events.iter().skip(self.events).map(line));
        self.events = events.len();
        if let Some(wait) = wait(view).filter(|wait| *wait != self.wait) {
            lines.push(format!("       {wait}"));
            self.wait = wait;
        }
        lines
    }
}

fn wait(view: &Value) -> Option<String> {
    let wait = words::wait(
        view["queue"]["position"].as_u64()?,
        view["queue"]["expected_wait_s"].as_u64(),
    );
    Some(if view["latest_state"] == "scored" {
        CONTEST_GOES_ON.into()
    } else {
        wait
    })
}

pub(super) fn verdict(view: &Value) -> String {
    let (submission, confirmation) = (&view["submission"], &view["confirmation"]);
    let heading = format!(
        "Submission {} is {}",
        text(&submission["id"]),
        text(&view["latest_state"])
    );
    if view["is_final"] != true {
        return format!("{heading}. {}", wait(view).unwrap_or_default());
    }
    let Some(score) = submission["score"].as_f64() else {
        let [reason, message, next] =
            ["reason", "message", "next_step"].map(|key| text(&submission[key]));
        let detail = after_if_any("\nDetail: ", &submission["detail"]);
        return format!("{heading} ({reason}): {message}{detail}\nNext: {next}");
    };
    let interval = view["events"]
        .as_array()
        .and_then(|events| events.last())
        .map(|last| &last["detail"]["interval"]);
    let [low, high] = [0, 1].map(|end| {
        interval
            .and_then(|interval| interval[end].as_f64())
            .unwrap_or(score)
    });
    let (lead, next) = words::lead(view["leads"] == true, confirmation["decision"].as_str());
    format!(
        "{heading}: {score:.3} ({low:.3} to {high:.3}), where 0 is baseline speed. {lead}\nNext: {next}"
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_event_and_each_new_wait_is_told_once_and_a_servers_text_stays_text() {
        let mut view = json!({
            "latest_state": "bench_queued", "queue": {"position": 3, "expected_wait_s": 601},
            "events": [{"state": "committed", "unix_ms": 1000}, {"state": "bench_queued", "unix_ms": 8000}],
        });
        let mut timeline = Timeline::default();
        let lines = timeline.news(&view);
        assert_eq!(
            lines[1],
            "10/12  bench_queued    +7 s     It joined the queue for a round."
        );
        assert_eq!(
            lines[2].trim(),
            "It is number 3 in the queue; a score is expected in about 11 min."
        );
        assert_eq!(timeline.news(&view), [""; 0]);

        let hostile =
            json!({"state": "new\u{1b}[2J", "detail": {"reason": "a\nb", "detail": "\u{202e}"}});
        view["events"].as_array_mut().unwrap().push(hostile);
        let [line] = &timeline.news(&view)[..] else {
            panic!()
        };
        assert!(
            line.contains("new") && line.is_ascii() && !line.contains(char::is_control),
            "{line}"
        );
    }

    #[test]
    fn a_withheld_detail_leaves_no_lead_in_behind() {
        for (detail, in_line, in_verdict) in [
            (json!(""), "", ""),
            (json!(null), "", ""),
            (json!("x"), ": x", "\nDetail: x"),
        ] {
            let view = json!({
                "latest_state": "rejected", "is_final": true,
                "events": [{"state": "rejected", "detail": {"reason": "why", "detail": detail}}],
                "submission": {"id": "1-1", "reason": "why", "message": "No.", "detail": detail, "next_step": "Go."},
            });
            assert!(Timeline::default().news(&view)[0].ends_with(&format!(" why{in_line}")));
            assert_eq!(
                verdict(&view),
                format!("Submission 1-1 is rejected (why): No.{in_verdict}\nNext: Go.")
            );
        }
    }
}
