//! Makes docs/reference/alarms.md from the alarms' doc comments.

use expect_test::expect_file;

use super::AlarmKind;

const INTRODUCTION: &str = "\
# Alarms

<!-- `make reference` writes this page from node/protocol/src/alarm.rs. -->

An alarm stands for something that costs the validator or its miners money for as long as it lasts.
A node is healthy while none stands. `scrutineer status` prints each alarm with its detail, which
names the cause. `/health` and [`/metrics`](metrics.md) are public, so they show no detail. A node
cannot announce its own death, so watch one of those from outside too.

The node logs a raised alarm as an error. It also tells each raising and clearing to a command, a
webhook or both, if the node file names them under `[alarms]`.
[`scrutineer test-alarm`](commands.md#scrutineer-test-alarm) tries them.

- The command has 60 seconds to run. It gets the variables `SCRUTINEER_ALARM`,
  `SCRUTINEER_ALARM_DETAIL` and `SCRUTINEER_ALARM_STATE`, which is `raised` or `cleared`.
- The webhook gets a `POST` of JSON with `alarm`, `state`, `detail`, `validator` (the hotkey),
  `unix_ms` and `text`. The last is a line for chat services, and holds none of the detail. Posts
  are sent in order. Each is tried five times, with pauses of one to four blocks, until the answer
  is 2xx. The log never shows the URL.

Below, a name such as `chain.endpoint` is a key of [the node file](node-file.md), and 7,200 blocks
are a day.
";

fn section(kind: AlarmKind) -> String {
    let lines = Vec::from_iter(kind.explanation().iter().map(|line| line.trim()));
    let explanation = lines.join("\n");

    let paragraphs = Vec::from_iter(explanation.split("\n\n"));
    let [meaning, advice, clearing] = paragraphs[..] else {
        panic!("`{kind}` must say what it means, what to do and when it clears, a paragraph each");
    };
    format!("\n## `{kind}`\n\n{meaning}\n\n**What to do.** {advice}\n\n{clearing}\n")
}

#[test]
fn the_page_of_alarms_is_up_to_date() {
    let mut kinds = AlarmKind::ALL.to_vec();
    kinds.sort_by_key(AlarmKind::to_string);

    let mut page = INTRODUCTION.to_owned();
    page.extend(kinds.into_iter().map(section));
    expect_file!["../../../../docs/reference/alarms.md"].assert_eq(&page);
}
