//! Puts a server's view of a submission into words. It reads JSON loosely, since the server may be
//! a later release.

use scrutineer_config::printable;
use scrutineer_protocol::api::stacking::Holdup;
use scrutineer_protocol::api::submissions::Place;
use scrutineer_protocol::submission::STAGES;
use scrutineer_protocol::words::{self, CONTEST_GOES_ON, duration};
use scrutineer_weights::Decision;
use serde::Deserialize;
use serde_json::Value;

use super::{contest, panel, stacking};

/// What has been shown so far.
#[derive(Default)]
pub(super) struct Timeline {
    events: usize,
    /// The newest round whose tree has been told.
    round: u64,
    wait: String,
}

impl Timeline {
    /// A line for each event that is new, and one for the wait or the race if that has changed.
    pub fn news(&mut self, view: &Value) -> Vec<String> {
        let events = events(view);
        let began_ms = events.first().map_or(0, time_ms);
        let mut lines = Vec::new();
        for event in events.iter().skip(self.events) {
            lines.push(event_line(event, began_ms));
            lines.extend(stacking::sent_back(event).map(|why| format!("       {why}")));
            if let Some(ordinal) = event["detail"]["ordinal"].as_u64() {
                lines.extend(self.trees_up_to(view, ordinal));
            }
        }
        // A round that was withheld shows its tree only later.
        lines.extend(self.trees_up_to(view, u64::MAX));
        // A seat withholds events again if a new leader voids the seals.
        self.events = self.events.max(events.len());

        if let Some(wait) = wait(view)
            && wait != self.wait
        {
            lines.push(format!("       {wait}"));
            self.wait = wait;
        }
        lines
    }

    /// Those that have not been told.
    fn trees_up_to(&mut self, view: &Value, last_round: u64) -> Vec<String> {
        let mut lines = Vec::new();
        for (ordinal, tree) in stacking::trees(view) {
            if self.round < ordinal && ordinal <= last_round {
                lines.push(format!("       Round {ordinal}: {tree}"));
                self.round = ordinal;
            }
        }
        lines
    }
}

fn event_line(event: &Value, began_ms: u64) -> String {
    let state = text(&event["state"]);
    let elapsed = duration(time_ms(event).saturating_sub(began_ms) / 1000);

    let (number, words) = match STAGES.iter().position(|(stage, _)| *stage == state) {
        Some(index) => {
            let (_, sentence) = STAGES[index];
            let number = format!("{}/{}", index + 1, STAGES.len());
            (number, sentence.to_owned())
        }
        None if state == "decided" => (String::new(), words::DECIDED.to_owned()),
        // A failure is no stage, so it has no number.
        None => {
            let failure = &event["detail"];
            let why = text(&failure["reason"]) + &after_if_any(": ", &failure["detail"]);
            (String::new(), why)
        }
    };
    // Nothing has failed on the host.
    let state = stacking::sent_back(event).map_or(state, |_| "sent_back".to_owned());
    format!("{number:>5}  {state:<14}  +{elapsed:<7} {words}")
}

/// `None` for a submission that is neither in the queue, nor in a round, nor before the panel.
fn wait(view: &Value) -> Option<String> {
    if let Some(wait) = panel::wait(view) {
        return Some(wait);
    }
    let queue = &view["queue"];
    let position = queue["position"].as_u64()?;
    if view["latest_state"] == "scored" {
        return Some(contest::race(view).unwrap_or_else(|| CONTEST_GOES_ON.into()));
    }
    let place = Place {
        position,
        expected_wait_s: queue["expected_wait_s"].as_u64(),
        holdup: Holdup::deserialize(&queue["holdup"]).ok(),
    };
    Some(place.in_words())
}

pub(super) fn verdict(view: &Value) -> String {
    if let Some(verdict) = panel::verdict(view) {
        return verdict;
    }
    let submission = &view["submission"];
    let heading = format!(
        "Submission {} is {}",
        text(&submission["id"]),
        text(&view["latest_state"])
    );
    if view["is_final"] != true {
        return format!("{heading}. {}", wait(view).unwrap_or_default());
    }
    if view["latest_state"] == "decided" {
        return format!("{heading}. {}", words::DECIDED);
    }
    match submission["score"].as_f64() {
        Some(score) => score_verdict(&heading, score, view),
        None => failure_verdict(&heading, submission),
    }
}

fn score_verdict(heading: &str, score: f64, view: &Value) -> String {
    let interval = events(view).last().map(|last| &last["detail"]["interval"]);
    let low = interval.and_then(|ends| ends[0].as_f64()).unwrap_or(score);
    let high = interval.and_then(|ends| ends[1].as_f64()).unwrap_or(score);

    let decision = Decision::deserialize(&view["confirmation"]["decision"]).ok();
    let (lead, next) = words::lead(view["leads"] == true, decision);
    // The words on its code say why it has no credit.
    let credit = contest::credit(view).filter(|_| !stacking::is_condemned(view));
    let as_a_winner = stacking::winner(view).into_iter().chain(credit);
    let as_a_winner = String::from_iter(as_a_winner.map(|line| line + "\n"));
    format!(
        "{heading}: {score:.3} ({low:.3} to {high:.3}), where 0 is baseline speed. {lead}\n\
         {as_a_winner}Next: {next}"
    )
}

fn failure_verdict(heading: &str, submission: &Value) -> String {
    let reason = text(&submission["reason"]);
    let message = text(&submission["message"]);
    let detail = after_if_any("\nDetail: ", &submission["detail"]);
    let next = text(&submission["next_step"]);
    format!("{heading} ({reason}): {message}{detail}\nNext: {next}")
}

fn events(view: &Value) -> &[Value] {
    match &view["events"] {
        Value::Array(events) => events,
        _ => &[],
    }
}

fn time_ms(event: &Value) -> u64 {
    event["unix_ms"].as_u64().unwrap_or(0)
}

/// Any value of a server's, made safe for a terminal.
pub(super) fn text(value: &Value) -> String {
    match value {
        Value::String(string) => printable(string, 1000),
        other => printable(&other.to_string(), 1000),
    }
}

/// A server leaves a detail empty where it is private.
fn after_if_any(lead_in: &str, detail: &Value) -> String {
    if detail.is_null() || detail == "" {
        String::new()
    } else {
        format!("{lead_in}{}", text(detail))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_event_and_each_new_wait_is_told_once_and_a_servers_text_stays_text() {
        let mut view = json!({
            "latest_state": "bench_queued", "queue": {"position": 3, "expected_wait_s": 601},
            "events": [
                {"state": "committed", "unix_ms": 1000},
                {"state": "bench_queued", "unix_ms": 8000},
            ],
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

    /// As a server of release 819258e gives it.
    fn scored(is_final: bool) -> Value {
        json!({
            "latest_state": "scored", "is_final": is_final, "leads": false, "events": [],
            "submission": {"id": "9-1", "score": 0.25}, "queue": {"position": 0},
        })
    }

    #[test]
    fn a_race_is_told_once_after_each_pair_where_the_server_gives_it() {
        let mut view = scored(false);
        let mut timeline = Timeline::default();
        assert_eq!(timeline.news(&view)[0].trim(), CONTEST_GOES_ON);

        for (evidence, pairs) in [(json!([1.0]), 1), (json!([1.0, 1.0]), 2)] {
            view["race"] = json!({
                "against": {"entry": "7-1"}, "decision": "open", "evidence": evidence,
                "bounds": {"lower": -4.0, "upper": 6.9, "most_pairs": 13},
            });
            let start = format!("It races submission 7-1. After {pairs} of at most 13 pairs");
            let lines = timeline.news(&view);
            assert!(lines[0].trim().starts_with(&start), "{lines:?}");
            assert_eq!(timeline.news(&view), [""; 0]);
        }
    }

    #[test]
    fn a_verdict_explains_its_race_and_shows_a_credit_where_the_server_gives_one() {
        let mut view = scored(true);
        view["confirmation"] = json!({"decision": "below_record"});
        assert!(verdict(&view).contains("but not the best speed that was ever proved"));

        view["confirmation"] = json!({"decision": "confirmed"});
        view["leads"] = json!(true);
        assert!(verdict(&view).contains("It leads.\nNext: "));

        view["credit"] =
            json!({"value": 0.3, "interval": [0.2, 0.4], "status": "settling", "pairs": 3});
        assert!(verdict(&view).contains("It leads.\nIts credit is 0.300 "));
    }

    #[test]
    fn a_score_that_is_taken_back_is_told_with_its_tree_and_why_it_does_not_count() {
        let mut view = json!({"events": [{"state": "round_assigned", "detail": {"ordinal": 2}}]});
        let mut timeline = Timeline::default();
        assert_eq!(timeline.news(&view).len(), 1);

        // The round is no longer withheld.
        view["stacking"] = json!({"rounds": [{"ordinal": 2, "message": "It races merged."}]});
        view["events"].as_array_mut().unwrap().extend([
            json!({"state": "scored", "detail": {"ordinal": 2}}),
            json!({"state": "infra_failed", "detail": {"reason": "merge_failed"}}),
            json!({"state": "infra_failed", "detail": {"reason": "host_fault"}}),
        ]);
        let lines = timeline.news(&view);

        let beginnings = [
            "12/12  scored",
            "Round 2: It races merged.",
            "sent_back",
            "Merged onto the leader's tree, it failed or was no faster",
            "infra_failed",
        ];
        assert_eq!(lines.len(), beginnings.len(), "{lines:?}");
        for (line, beginning) in lines.iter().zip(beginnings) {
            assert!(line.trim().starts_with(beginning), "{line}");
        }
        assert_eq!(timeline.news(&view), [""; 0]);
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
                "submission": {
                    "id": "1-1", "reason": "why", "message": "No.", "detail": detail,
                    "next_step": "Go.",
                },
            });
            assert!(Timeline::default().news(&view)[0].ends_with(&format!(" why{in_line}")));
            assert_eq!(
                verdict(&view),
                format!("Submission 1-1 is rejected (why): No.{in_verdict}\nNext: Go.")
            );
        }
    }
}
