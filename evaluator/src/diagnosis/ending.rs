//! Reads a log's last lines: what the program was doing, and whether it says again and again that it waits.

use std::sync::LazyLock;

use regex::Regex;
use scrutineer_config::printable;

use super::{pattern, prefix};

/// A single such line may be only a slow start.
const REPEATS_OF_A_STALL: usize = 3;

/// Lines that go on whether or not anything else does.
static IS_CHATTER: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r#""GET /\S* HTTP|Avg (?:prompt|generation) throughput|^[^[:alpha:]]*$"#)
});
static IS_WAITING: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?i)wait|\bhang|stuck|deadlock|timed? ?out|no available|retry|health check failed|no response|unresponsive",
    )
});
static PROGRESS: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^(.*?):? +(\d+%)(?: Completed | ?\|)"));

#[derive(Default)]
pub(super) struct Ending {
    pub activity: Option<String>,
    pub stall: Option<String>,
}

pub(super) fn read(last_lines: &[String]) -> Ending {
    let lines = last_lines
        .iter()
        .rev()
        .map(|line| prefix::bare(line).trim())
        .filter(|line| !IS_CHATTER.is_match(line));
    let Some(last) = lines.clone().next() else {
        return Ending::default();
    };
    let letters = |line: &str| {
        line.chars()
            .filter(|character| character.is_alphabetic())
            .collect::<String>()
    };
    let is_a_repeat = |line: &&str| letters(line) == letters(last);
    let is_stalled = IS_WAITING.is_match(last)
        && !PROGRESS.is_match(last)
        && lines.clone().take_while(is_a_repeat).count() >= REPEATS_OF_A_STALL;

    let activity = lines
        .clone()
        .find(|line| !is_stalled || !is_a_repeat(line))
        .map(|line| match PROGRESS.captures(line) {
            Some(bar) => printable(format!("{} ({})", &bar[1], &bar[2]).trim(), 200),
            None => printable(line, 200),
        });
    Ending {
        activity,
        stall: is_stalled.then(|| last.into()),
    }
}
