//! The speed-up in the words that the terminal and the pages share.

use std::fmt::{self, Display, Formatter};

use crate::api::speedup::{Serving, Speedup, WinnerDoubt, WinnerStep};
use crate::words::multiple;

/// One figure of the stock engine and of the faster one. A dash stands for one that is not known.
#[derive(Debug, PartialEq, Eq)]
pub struct Change {
    pub name: &'static str,
    pub before: String,
    pub after: String,
}

impl Display for Speedup {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.winners().next().is_none() {
            return f.write_str("no gain is counted yet");
        }
        let [value, low, high] = [self.value, self.low, self.high].map(multiple);
        write!(
            f,
            "{value} the speed of the stock engine, with a 95% interval of {low} to {high}"
        )
    }
}

impl Speedup {
    /// Sentences that must stand beside the figure.
    pub fn caveats(&self) -> Vec<String> {
        let mut caveats = Vec::from_iter(self.winners().filter_map(caveat_about));
        if self.uncounted_patches > 0 {
            caveats.push(format!(
                "The figure leaves out {} of the inherited patches, for which this validator knows \
                 no win.",
                self.uncounted_patches
            ));
        }
        if self.mixes_workloads {
            let caveat = "Its generations were timed on different models, GPUs or workloads, so \
                          their product is only a guide.";
            caveats.push(caveat.into());
        }
        caveats
    }

    /// Those of which at least one side is known.
    pub fn changes(&self) -> Vec<Change> {
        let all = [
            self.change("Tokens a second", "", |it| Some(it.tokens_per_second)),
            self.change("First token", " ms", |it| it.first_token_ms),
            self.change("Between tokens", " ms", |it| it.inter_token_ms),
        ];
        all.into_iter().flatten().collect()
    }

    fn change(
        &self,
        name: &'static str,
        unit: &str,
        figure: fn(Serving) -> Option<f64>,
    ) -> Option<Change> {
        let before = self.before.and_then(figure);
        let after = self.after.and_then(figure);
        if before.is_none() && after.is_none() {
            return None;
        }
        Some(Change {
            name,
            before: with_unit(before, unit),
            after: with_unit(after, unit),
        })
    }
}

fn caveat_about(winner: &WinnerStep) -> Option<String> {
    let rest = match winner.doubt? {
        WinnerDoubt::Banned => "the figure counts it, but its miner is banned",
        WinnerDoubt::NoCredit => {
            "the figure counts it, but it has failed since its win, or its gain was not borne out"
        }
        WinnerDoubt::Evicted => {
            "the figure leaves it out, since it was evicted after it was inherited. It may slow the \
             engine down"
        }
    };
    Some(format!(
        "The engine has submission {} and {rest}.",
        winner.submission_id
    ))
}

fn with_unit(figure: Option<f64>, unit: &str) -> String {
    match figure {
        Some(figure) => format!("{figure}{unit}"),
        None => "–".into(),
    }
}
