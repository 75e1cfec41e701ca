//! Turns wins into a line of trees, from the stock engine to the leader's.
//!
//! A commit is the difference between two neighbouring trees. So it takes out what a beaten winner
//! had changed, and nothing after [`Series::of`] depends on what a patch was written against.

use std::fmt::{self, Display, Formatter};

use scrutineer_evaluator::{CommitText, Tree, Trees};
use scrutineer_report::Blame;
use serde::Serialize;

use super::wins::{Multiple, StoredWin, Win, missing_patch};
use crate::host::errors::CommandError;

#[derive(Default)]
pub(super) struct Series {
    pub commits: Vec<Commit>,
    pub left_out: Vec<LeftOut>,
}

pub(super) struct Commit {
    pub win: Win,
    /// The whole engine while this winner led.
    pub tree: Tree,
    /// What its patch was applied to.
    pub baseline: Tree,
    /// The places of the commits whose code is in that baseline.
    pub builds_on: Vec<usize>,
}

/// A beaten winner that has no commit.
#[derive(Clone, Serialize)]
pub(crate) struct LeftOut {
    #[serde(flatten)]
    pub win: Win,
    pub why: String,
}

impl Series {
    pub async fn of(trees: &Trees, generations: Vec<Vec<StoredWin>>) -> Result<Self, CommandError> {
        let mut series = Self::default();
        let mut baseline = trees.stock();
        let mut inherited = Vec::new();
        for wins in generations.into_iter().filter(|wins| !wins.is_empty()) {
            series
                .add_generation(trees, &baseline, &inherited, wins)
                .await?;
            if let Some(last) = series.commits.last() {
                baseline = last.tree.clone();
                inherited.push(series.commits.len() - 1);
            }
        }
        Ok(series)
    }

    /// The engine has only the last of these wins, so any other may be left out.
    async fn add_generation(
        &mut self,
        trees: &Trees,
        baseline: &Tree,
        inherited: &[usize],
        wins: Vec<StoredWin>,
    ) -> Result<(), CommandError> {
        let first_place = self.commits.len();
        let count = wins.len();
        for (index, StoredWin { win, patch }) in wins.into_iter().enumerate() {
            let is_beaten = index + 1 < count;
            let Some(patch) = patch else {
                if !is_beaten {
                    return Err(missing_patch(&win.name()).into());
                }
                self.leave_out(win, "this node does not have its patch");
                continue;
            };

            let tree = match trees.patched(baseline, patch).await {
                Ok(tree) => tree,
                // The gates of a later release may be stricter than those that it passed.
                Err(failure) if is_beaten && failure.reason.blame() == Blame::Miner => {
                    self.leave_out(win, &failure.to_string());
                    continue;
                }
                Err(failure) => return Err(failure.into()),
            };

            // `git am` stops at a commit that changes nothing.
            let has_a_rival = self.commits.len() > first_place;
            if let Some(same) = self.commits.pop_if(|it| has_a_rival && it.tree == tree) {
                self.leave_out(same.win, "the next winner has the same files");
            }
            self.commits.push(Commit {
                win,
                tree,
                baseline: baseline.clone(),
                builds_on: inherited.to_vec(),
            });
        }
        Ok(())
    }

    fn leave_out(&mut self, win: Win, why: &str) {
        let why = why.to_owned();
        self.left_out.push(LeftOut { win, why });
    }

    /// Whether the tree at `place` has the code of the commit at `other`.
    pub fn holds(&self, place: usize, other: usize) -> bool {
        place == other || self.commits[place].builds_on.contains(&other)
    }

    pub fn commit_text(&self, place: usize) -> CommitText {
        let win = &self.commits[place].win;
        let mut message = match win.submission {
            Some(id) => format!("Speed up the engine with submission {id}\n\n"),
            None => "Apply a patch that the campaign inherits\n\n".to_owned(),
        };
        if let Some(before) = place.checked_sub(1)
            && !self.holds(place, before)
        {
            let beaten = self.commits[before].win.name();
            message += &format!("It replaces {beaten}, whose changes this commit takes out.\n");
        }
        message += "It was measured and not reviewed. Read it before you run it.\n\n";
        message += &trailers(win);

        let author = match win.hotkey {
            Some(hotkey) => hotkey.to_string(),
            None => "unknown".to_owned(),
        };
        CommitText {
            author: format!("{author} <{author}@miner.invalid>"),
            unix_s: win.unix_s,
            message,
        }
    }
}

/// Each is on one line: the only free text is a licence, which a manifest keeps to one.
fn trailers(win: &Win) -> String {
    let mut lines = vec![format!("Patch-Hash: {}", win.patch_hash)];
    lines.extend(win.campaign_id.map(|id| format!("Campaign: {id}")));
    lines.extend(win.submission.map(|id| format!("Submission: {id}")));
    lines.extend(win.hotkey.map(|hotkey| format!("Hotkey: {hotkey}")));
    lines.extend(win.speedup.map(|it| format!("Speedup-Over-Stock: {it}")));
    lines.extend(win.credit.map(|credit| format!("Credit: {credit:.4}")));
    lines.extend(win.licence.as_ref().map(|it| format!("Licence: {it}")));

    if let Some(evidence) = &win.evidence {
        lines.push(format!("Manifest-Hash: {}", evidence.manifest_hash));
        lines.extend(evidence.signer.map(|it| format!("Evidence-Signer: {it}")));
        for round in &evidence.rounds {
            lines.push(format!("Evidence-Round: {round}"));
        }
        let block = evidence.verdict_block;
        lines.extend(block.map(|block| format!("Verdict-Block: {block}")));
        for seat in &evidence.seats {
            lines.push(format!("Found-Faster-By: {seat}"));
        }
    }
    lines.join("\n") + "\n"
}

impl Display for Multiple {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { value, low, high } = self;
        write!(f, "{value:.3}x (95% interval {low:.3} to {high:.3})")
    }
}
