//! Words and figures that the terminal and the pages share.

use scrutineer_report::Reason;
use scrutineer_weights::{Bounds, Decision};

use crate::panel::{Ruling, Stage};

/// A time in the unit that suits it, such as `45 s` or `2.5 h`.
pub fn duration(seconds: u64) -> String {
    match seconds {
        0..60 => format!("{seconds} s"),
        60..5400 => format!("{} min", seconds.div_ceil(60)),
        5400..172_800 => format!("{:.1} h", seconds as f64 / 3600.0),
        _ => format!("{:.0} days", seconds as f64 / 86_400.0),
    }
}

/// How many times as fast one engine is as another, such as `1.250×`.
pub fn multiple(value: f64) -> String {
    format!("{value:.3}×")
}

/// Tells a miner how long a score will take. `position` is the place in the queue, or 0 in a round.
pub fn wait(position: u64, expected_s: Option<u64>) -> String {
    let expected = match expected_s {
        None => "the wait is not known until the validator has timed a race".into(),
        Some(0..60) => "a score is expected within a minute".into(),
        Some(seconds) => format!("a score is expected in about {}", duration(seconds)),
    };
    match position {
        0 => format!("Its round is running; {expected}."),
        _ => format!("It is number {position} in the queue; {expected}."),
    }
}

/// Tells a miner who has yet to pay how long the queue is, and how long a score would take.
pub fn queue(waiting: u64, expected_s: Option<u64>) -> String {
    match expected_s.map(duration) {
        Some(wait) => format!("{waiting} waiting; a new patch is scored in about {wait}"),
        None => format!("{waiting} waiting"),
    }
}

/// Why a round has sent a challenger back, and what comes next. `None` unless a tree is the cause.
pub fn sent_back(reason: Reason) -> Option<&'static str> {
    match reason {
        Reason::MergeFailed => Some(
            "Merged onto the leader's tree, it failed or was no faster, so that race does not count. \
             It races again as it was written, at no cost.",
        ),
        Reason::NeedsRebase => Some(
            "As it was written, it cannot replace the leader's tree, so that race does not count. \
             Unless that tree changes first, it is rejected, and its payment stays good.",
        ),
        Reason::LeaderFailing => Some(
            "The leader's tree was slow or failed, so that race does not count. It races again, at \
             no cost.",
        ),
        _ => None,
    }
}

pub const CONTEST_GOES_ON: &str = "The round goes on, to settle who leads.";

/// How an open race stands, in one sentence. `evidence` has a figure for each pair so far.
pub fn race(evidence: &[f64], bounds: Bounds) -> String {
    let to_win = odds(bounds.upper);
    let to_lose = odds(bounds.lower);
    let Some(&newest) = evidence.last() else {
        return format!("It has had no pair yet; it wins at odds of {to_win} that it is faster.");
    };

    let pairs = evidence.len();
    let most = bounds.most_pairs;
    let now = odds(newest);
    let side = if newest < 0.0 { "not faster" } else { "faster" };

    // A race stays open until its round ends, though it may have reached a bound.
    let standing = if newest >= bounds.upper {
        format!("past {to_win} that it is faster; it wins if the round's other checks agree")
    } else if newest <= bounds.lower {
        format!("past {to_lose} that it is not faster, so the lead is out of its reach")
    } else if pairs >= most {
        format!("{now} that it is {side}, which decides nothing")
    } else if newest < 0.0 {
        format!("{now} that it is {side}; it loses at {to_lose}")
    } else {
        format!("{now} that it is {side}; it wins at {to_win}")
    };
    format!("After {pairs} of at most {most} pairs, the odds are {standing}.")
}

/// The odds that evidence gives the side which it favours, such as `2.5 to 1` or `1,000 to 1`.
pub fn odds(evidence: f64) -> String {
    let ratio = evidence.abs().exp();
    if ratio < 10.0 {
        let to_a_tenth = (ratio * 10.0).round() / 10.0;
        return format!("{to_a_tenth} to 1");
    }
    format!("{} to 1", with_commas(ratio.round() as u64))
}

fn with_commas(number: u64) -> String {
    match number {
        0..1000 => number.to_string(),
        _ => format!("{},{:03}", with_commas(number / 1000), number % 1000),
    }
}

/// Whether a scored submission leads and why, and the next step. `decision` is that of its race, if
/// it has had one.
pub fn lead(leads: bool, decision: Option<Decision>) -> (&'static str, &'static str) {
    let improve = "Make it faster, and submit it with a new payment.";
    match decision {
        _ if leads => (
            "It leads.",
            "Nothing. While the campaign pays, weights follow the lead within an epoch or two.",
        ),
        Some(Decision::Open) => (CONTEST_GOES_ON, "Wait for the round to end."),
        Some(Decision::Won) => ("It took the lead, and has lost it since.", improve),
        Some(Decision::Undecided) => (
            "Its gain was too near the minimum to prove, so it does not lead.",
            "Make it faster, or pay for another measurement with `scrutineer submit --again`.",
        ),
        Some(Decision::NoGain) => (
            "Its race showed that this is not enough for the lead.",
            improve,
        ),
        Some(Decision::BelowRecord) => (
            "It beat the leader, but not the best speed that was ever proved, so it does not lead.",
            improve,
        ),
        None => ("That is not enough for the lead.", improve),
    }
}

/// What the state `decided` means.
pub const DECIDED: &str = "The panel decided it, and this validator did not judge it.";

/// What a ballot waits for. `stage` is `None` until a seat has sealed a finding.
pub fn ballot(stage: Option<Stage>) -> &'static str {
    match stage {
        None => "It waits for the panel, whose seats have reported no finding yet.",
        Some(Stage::Gathering) => "Too few seats have sealed a finding for a verdict.",
        Some(Stage::Sealing) => "Enough seats have sealed a finding, and wait for the rest.",
        Some(Stage::Showing) => "The seats are showing their findings.",
        Some(Stage::Counting) => "The verdict waits for an earlier one, or for a tie to be broken.",
    }
}

/// What the panel's verdict means, and the next step.
pub fn ruling(ruling: Ruling, leads: bool) -> (&'static str, &'static str) {
    let (_, after_a_race) = lead(leads, None);
    let mend = "Look up the seats' reasons, mend the patch, and submit it with a new payment.";
    match ruling {
        Ruling::Crowned if leads => ("The panel crowned it, and it leads.", after_a_race),
        Ruling::Crowned => (
            "The panel crowned it, and it leads no longer.",
            after_a_race,
        ),
        Ruling::NoGain => (
            "The panel found too little gain for the lead.",
            after_a_race,
        ),
        Ruling::Disqualified => ("The panel disqualified it.", mend),
        Ruling::Rejected => ("The panel rejected it.", mend),
        Ruling::Split => (
            "The seats have split: no finding has enough of them.",
            "Run the same `scrutineer submit` again. It pays nothing: it cites the same payment, \
             which is good for three more tries once it has grown old.",
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bounds() -> Bounds {
        Bounds {
            lower: -(55.0_f64.ln()),
            upper: 1000.0_f64.ln(),
            most_pairs: 13,
        }
    }

    #[test]
    fn an_open_race_is_told_as_odds_beside_the_bound_that_it_heads_for() {
        assert_eq!(
            race(&[], bounds()),
            "It has had no pair yet; it wins at odds of 1,000 to 1 that it is faster."
        );
        assert_eq!(
            race(&[1.2, 3.689], bounds()),
            "After 2 of at most 13 pairs, the odds are 40 to 1 that it is faster; it wins at \
             1,000 to 1."
        );
        assert_eq!(
            race(&[-0.916], bounds()),
            "After 1 of at most 13 pairs, the odds are 2.5 to 1 that it is not faster; it loses \
             at 55 to 1."
        );
    }

    #[test]
    fn a_race_that_has_reached_a_bound_or_its_last_pair_says_so() {
        for (evidence, ending) in [
            (&[9.0][..], "it wins if the round's other checks agree."),
            (&[-5.0][..], "so the lead is out of its reach."),
            (
                &[0.0; 13][..],
                "1 to 1 that it is faster, which decides nothing.",
            ),
        ] {
            let sentence = race(evidence, bounds());
            assert!(sentence.ends_with(ending), "{sentence}");
        }
    }

    #[test]
    fn any_evidence_has_odds() {
        assert_eq!(odds(1_002_003.0_f64.ln()), "1,002,003 to 1");
        assert_eq!(odds(f64::INFINITY), "18,446,744,073,709,551,615 to 1");
    }
}
