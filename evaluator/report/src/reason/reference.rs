//! Makes docs/reference/reasons.md from the list of reasons.

use expect_test::expect_file;

use super::{Blame, Reason};

const INTRODUCTION: &str = "\
# Reasons

<!-- `make reference` writes this page from evaluator/report/src/reason.rs. -->

A submission that gets no score gets one of these codes, with a `detail` that gives the particulars
and with a next step. `scrutineer watch` and `scrutineer status` print all three. Before it pays,
`scrutineer submit` has [refusals of its own](commands.md#scrutineer-submit).

A failed build or start also gets a `cause`, which is what
[`scrutineer diagnose`](commands.md#scrutineer-diagnose) finds in its log. The detail and the cause
can quote the patch, so only its miner and the validator's operator see them until the patch is
revealed. A patch that fails on held-out prompts gets neither, since it could spell those prompts
out in them. The operator then finds the words in the node's log.

## Blame

Each code says whom the failure points to. That rests on what the host saw, such as an exit code, a
time limit or a reply. The log never decides it, because a patch can forge its log.

- **miner**: the patch or its commitment is the likely cause. Before a round, the failure is final,
  provided that the baseline passes the same step on the same host.
- **unclear**: the patch or the host could be the cause. In the gates and the build, it is forgiven
  once.
- **host**: the validator had a setback, and tries again after a pause, at no cost to the miner.
  After three setbacks a submission runs alone in its round, in turn with ordinary rounds, so that
  it neither stalls the campaign nor waits for ever.

In a round, the first two are treated alike, since chance can fail any start. The baseline is run to
show whether the host is sound, and the failed start is repeated on fresh prompts. A patch is out
only if its failures recur.
";

/// The heading of the group that begins with this reason.
fn heading_before(reason: Reason) -> Option<&'static str> {
    match reason {
        Reason::MalformedCommitment => Some("The commitment"),
        Reason::PaymentMissing => Some("The payment"),
        Reason::FetchFailed => Some("Fetching, the gates and the build"),
        Reason::AddsNothing => Some("Stacked gains"),
        Reason::EngineCrashed => Some("The round"),
        Reason::HostFault => Some("The validator's own trouble"),
        _ => None,
    }
}

fn section(reason: Reason) -> String {
    let sentence = reason.sentence();
    let particulars = reason.particulars();
    let advice = reason.advice();
    let blame = match reason.blame() {
        Blame::Miner => "miner",
        Blame::Unclear => "unclear",
        Blame::Host => "host",
    };
    format!(
        "\n### `{reason}`\n\n{sentence}{particulars}\n\n- Blame: {blame}.\n- What to do: {advice}\n"
    )
}

#[test]
fn the_page_of_reasons_is_up_to_date() {
    let mut page = INTRODUCTION.to_owned();
    for &reason in Reason::ALL {
        if let Some(heading) = heading_before(reason) {
            page += &format!("\n## {heading}\n");
        }
        page += &section(reason);
    }
    expect_file!["../../../../docs/reference/reasons.md"].assert_eq(&page);
}
