//! Puts the findings of a rehearsal into words, for `check` and `submit`.

use scrutineer_protocol::words;
use scrutineer_report::Reason;

use super::headroom;
use crate::cli::table;
use crate::miner::rehearsal::{Bar, Findings, Footing, GainOverTheLeader, Lead, Prospect};

pub(super) fn text(findings: &Findings) -> String {
    let rows = findings.steps.iter().map(|step| {
        [
            step.name.as_str().to_owned(),
            step.status.as_str().to_owned(),
            step.detail.clone(),
        ]
    });
    let mut text = table::render(["STEP", "RESULT", "DETAIL"], rows);
    text += &headroom::text(&findings.headroom);

    text += &match findings.message {
        Some(message) => format!("\nA validator would refuse it: {message}\n"),
        None => format!("\n{}\n", prospect_text(findings.prospect())),
    };
    text += &leader_text(findings);
    if let Some(notice) = &findings.left_out_notice {
        text += &format!("`submit` would refuse it: {notice}.\n");
    }
    if let Some(logs) = &findings.logs {
        text += &format!("The logs are in {logs}.\n");
    }
    if let Some(bar) = &findings.bar {
        text += &bar_text(bar);
    }
    text
}

/// Empty if no winner's code has played a part.
fn leader_text(findings: &Findings) -> String {
    let mut text = String::new();
    if findings.leaders_tree.is_some() {
        text += &format!("It is written on the tree {}.\n", findings.base);
    }
    if let Some(over) = findings.over_the_leader {
        text += &gain_text(over);
    }
    if let Some(why) = &findings.leader_left_out {
        text += &format!("{why}\n");
    }

    let has_lost = matches!(findings.prospect(), Some(Prospect::CannotLead));
    let has_failed = !findings.ok && findings.reason != Some(Reason::DuplicatePatch);
    if findings.footing == Some(Footing::Merged) && (has_lost || has_failed) {
        text += "It ran merged with the winners' code, which may be the cause. A validator would \
                 then try it as it was written, as --as-written does. `scrutineer rebase` gives \
                 you the merged code to work on.\n";
    }
    text
}

fn gain_text(over: GainOverTheLeader) -> String {
    let [low, high] = over.interval.map(|end| end * 100.0);
    format!(
        "It saved {:.1}% ({low:.1}% to {high:.1}%) of the time of the leader, submission {}, which \
         ran here too. That gain decides, and not its score on this machine.\n",
        over.gain * 100.0,
        over.submission_id
    )
}

fn prospect_text(prospect: Option<Prospect>) -> &'static str {
    match prospect {
        Some(Prospect::CannotLead) => "It would be scored, but that score cannot take the lead.",
        Some(Prospect::WithinTheNoise) => {
            "No step that ran would refuse it, but its gain is small enough to be lost in the \
             noise."
        }
        Some(Prospect::LikelyToLead) | None => "No step that ran would refuse it.",
    }
}

fn bar_text(bar: &Bar) -> String {
    let lead = match bar.rivals.lead {
        Lead::Unknown => {
            "No validator answered, so this leaves out any leader's score; see --api.".to_owned()
        }
        Lead::Vacant => "Nobody leads.".to_owned(),
        Lead::Held {
            submission_id,
            score,
        } => format!("Submission {submission_id} leads, with {score:.3}."),
    };
    let record = match bar.rivals.record_score {
        Some(score) if score > 0.0 => format!(" The best score ever proved is {score:.3}."),
        _ => String::new(),
    };
    let least = format!(
        "The lead needs a score above {:.3}, for the minimum gain of {:.1}%.",
        bar.least_score,
        bar.min_gain * 100.0
    );
    let safe = match bar.safe_score.zip(bar.smallest_detectable_gain) {
        Some((score, gain)) => format!(
            "It takes {score:.3} to win 95 times in 100: this campaign can detect a gain of \
             {:.1}%.",
            gain * 100.0
        ),
        None => "This campaign is too noisy to detect any gain reliably.".to_owned(),
    };
    let queue = match bar.queue.waiting {
        Some(waiting) => {
            let queue = words::queue(waiting, bar.queue.expected_wait_s);
            format!("The queue has {queue}.\n")
        }
        None => String::new(),
    };
    format!("{lead}{record}\n{least}\n{safe}\n{queue}")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::miner::rehearsal::Rivals;

    fn first_lines(lead: Lead, record_score: Option<f64>) -> Vec<String> {
        let bar = Bar::new(Rivals { lead, record_score }, 0.1, Some(0.2));
        bar_text(&bar).lines().take(2).map(String::from).collect()
    }

    #[test]
    fn the_bar_names_the_leader_and_the_record_or_says_that_no_validator_answered() {
        let held = Lead::Held {
            submission_id: "7-1".parse().unwrap(),
            score: 0.52,
        };
        assert_eq!(
            first_lines(held, Some(0.5)),
            [
                "Submission 7-1 leads, with 0.520. The best score ever proved is 0.500.",
                "The lead needs a score above 0.550, for the minimum gain of 10.0%."
            ]
        );
        assert_eq!(first_lines(Lead::Vacant, Some(0.0))[0], "Nobody leads.");
        assert!(first_lines(Lead::Unknown, None)[0].starts_with("No validator answered"));
    }

    #[test]
    fn the_bar_ends_with_the_queue_and_the_wait_if_a_validator_gives_them() {
        let rivals = Rivals {
            lead: Lead::Vacant,
            record_score: None,
        };
        let mut bar = Bar::new(rivals, 0.1, Some(0.2));
        assert!(!bar_text(&bar).contains("queue"));

        bar.queue.waiting = Some(3);
        assert!(bar_text(&bar).ends_with("\nThe queue has 3 waiting.\n"));
        bar.queue.expected_wait_s = Some(600);
        assert!(bar_text(&bar).ends_with("3 waiting; a new patch is scored in about 10 min.\n"));
    }
}
