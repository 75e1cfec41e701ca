//! Puts the panel's part of a server's view into words. Nothing is said where the server is the lone
//! seat, or of a release that knows no panels.

use scrutineer_protocol::panel::{Ruling, Stage};
use scrutineer_protocol::words;
use serde::Deserialize;
use serde_json::Value;

use super::stacking;
use super::timeline::text;

/// `None` unless the submission waits for the other seats, and no longer for this server.
pub(super) fn wait(view: &Value) -> Option<String> {
    let panel = &view["panel"];
    let ballot = &panel["ballot"];
    let waits_here = ballot.is_null() && !view["queue"].is_null();
    if panel["decides"] != true || view["is_final"] == true || waits_here {
        return None;
    }

    let stage = words::ballot(Stage::deserialize(&ballot["stage"]).ok());
    let Some(sealed) = ballot["sealed_by"].as_array() else {
        return Some(stage.to_owned());
    };
    let seats = text(&panel["seats"]);
    Some(format!(
        "{stage} Findings so far: {} of {seats}.",
        sealed.len()
    ))
}

/// The ruling, what each seat found, and the next step.
pub(super) fn verdict(view: &Value) -> Option<String> {
    let panel = &view["panel"];
    let verdict = &panel["verdict"];
    if panel["decides"] != true || verdict.is_null() {
        return None;
    }
    let submission = &view["submission"];
    let ruling = Ruling::deserialize(&verdict["ruling"]).ok();

    let mut lines = vec![format!(
        "The panel's verdict on submission {} is {}, in block {}.",
        text(&submission["id"]),
        text(&verdict["ruling"]),
        text(&verdict["block"])
    )];
    let findings = verdict["findings"].as_array().into_iter().flatten();
    lines.extend(findings.map(finding_line));

    let Some(ruling) = ruling else {
        return Some(lines.join("\n"));
    };
    let (sentence, advice) = words::ruling(ruling, view["leads"] == true);
    lines.push(sentence.to_owned());
    lines.extend(stacking::winner(view));
    if let Some(credit) = view["credit"]["value"].as_f64() {
        lines.push(format!("Its credit is {credit:.3}."));
    }

    // The server's own failure explains the ruling only if that is a failure too.
    let has_failed = matches!(ruling, Ruling::Disqualified | Ruling::Rejected);
    if has_failed && submission["message"].is_string() {
        lines.push(text(&submission["message"]));
        let detail = &submission["detail"];
        if detail.as_str().is_some_and(|it| !it.is_empty()) {
            lines.push(format!("Detail: {}", text(detail)));
        }
        lines.push(format!("Next: {}", text(&submission["next_step"])));
    } else {
        lines.push(format!("Next: {advice}"));
    }
    Some(lines.join("\n"))
}

fn finding_line(found: &Value) -> String {
    let mut line = format!("  {}  ", text(&found["seat"]));
    match &found["finding"] {
        Value::Null => line += "no finding",
        finding => line += &text(finding),
    }
    if let Some(score) = found["score"].as_f64() {
        line += &format!(" {score:.3}");
    }
    if !found["reason"].is_null() {
        line += &format!(" ({})", text(&found["reason"]));
    }
    if found["is_late"] == true {
        line += ", late";
    }
    if found["is_outvoted"] == true {
        line += ", outvoted";
    }
    line
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn ruled(ruling: &str) -> Value {
        let findings = json!([
            {"seat": "A", "finding": "faster", "score": 0.25, "is_outvoted": true},
            {"seat": "B", "finding": "rejected", "reason": "new\u{1b}[2J"},
            {"seat": "C", "finding": null, "is_late": true},
        ]);
        json!({
            "is_final": true, "submission": {"id": "9-1"},
            "panel": {
                "decides": true,
                "verdict": {"ruling": ruling, "block": 12, "findings": findings},
            },
        })
    }

    #[test]
    fn a_verdict_tells_each_seats_finding_as_text_and_a_split_that_the_payment_is_good() {
        let told = verdict(&ruled("split")).unwrap();
        for part in [
            "submission 9-1 is split, in block 12",
            "  A  faster 0.250, outvoted\n",
            "  B  rejected (new",
            "  C  no finding, late\n",
            "pays nothing",
        ] {
            assert!(told.contains(part), "{told}");
        }
        assert!(!told.contains('\u{1b}'));

        let of_a_later_release = verdict(&ruled("postponed")).unwrap();
        assert!(of_a_later_release.contains("is postponed"));
    }

    #[test]
    fn a_server_that_is_the_lone_seat_speaks_for_itself() {
        let mut view = ruled("crowned");
        view["panel"]["decides"] = json!(false);
        assert_eq!(verdict(&view), None);
        view["is_final"] = json!(false);
        assert_eq!(wait(&view), None);
    }

    #[test]
    fn the_wait_is_for_the_panel_once_a_seat_has_sealed_or_the_server_has_no_queue() {
        let mut view = json!({"queue": {"position": 2}, "panel": {"decides": true, "seats": 3}});
        assert_eq!(wait(&view), None);

        view["panel"]["ballot"] = json!({"stage": "gathering", "sealed_by": ["A"]});
        assert!(wait(&view).unwrap().ends_with("1 of 3."));

        let of_a_follower = json!({"panel": {"decides": true}});
        assert_eq!(wait(&of_a_follower).unwrap(), words::ballot(None));
    }
}
