//! Turns wins into a line of trees, from the stock engine to the leader's.
//!
//! A commit is the difference between two neighbouring trees. So it takes out what a beaten winner
//! had changed or, where gains stack, adds just its winner's own change. What a patch was written
//! against no longer matters.

use std::fmt::{self, Display, Formatter};

use scrutineer_evaluator::{CommitText, Tree, Trees};
use scrutineer_report::Blame;
use serde::Serialize;

use super::wins::{Multiple, StoredWin, Win};
use crate::host::errors::CommandError;
use crate::owner::stored_tree::missing_patch;

pub(super) struct Series {
    pub commits: Vec<Commit>,
    pub left_out: Vec<LeftOut>,
    stock: Tree,
}

pub(super) struct Commit {
    pub win: Win,
    /// The whole engine while this winner led.
    pub tree: Tree,
    /// What it lies on: its campaign's baseline or, where gains stack, the winner's tree beneath it.
    pub beneath: Tree,
    /// The places of the commits whose code is in that tree.
    pub builds_on: Vec<usize>,
}

/// A winner that has no commit.
#[derive(Clone, Serialize)]
pub(crate) struct LeftOut {
    #[serde(flatten)]
    pub win: Win,
    pub why: String,
}

impl Series {
    pub fn on(stock: Tree) -> Self {
        Self {
            commits: Vec::new(),
            left_out: Vec::new(),
            stock,
        }
    }

    /// The engine after all the commits so far.
    pub fn end(&self) -> &Tree {
        self.commits.last().map_or(&self.stock, |last| &last.tree)
    }

    /// The places of the commits whose code that engine has.
    fn held_at_the_end(&self) -> Vec<usize> {
        let Some(last) = self.commits.last() else {
            return Vec::new();
        };
        let mut held = last.builds_on.clone();
        held.push(self.commits.len() - 1);
        held
    }

    /// A winner whose `tree` holds all that the series ends with.
    pub fn add_layer(&mut self, win: Win, tree: Tree) {
        // `git am` stops at a commit that changes nothing.
        if tree == *self.end() {
            self.leave_out(
                win,
                "since an eviction, it no longer merges, or adds nothing",
            );
            return;
        }
        let commit = Commit {
            win,
            tree,
            beneath: self.end().clone(),
            builds_on: self.held_at_the_end(),
        };
        self.commits.push(commit);
    }

    /// The wins of a generation whose gains do not stack. The engine has only the last of them, so
    /// any other may be left out.
    pub async fn add_rivals(
        &mut self,
        trees: &Trees,
        wins: Vec<StoredWin>,
    ) -> Result<(), CommandError> {
        let baseline = self.end().clone();
        let inherited = self.held_at_the_end();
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

            let tree = match trees.patched(&baseline, patch).await {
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
                beneath: baseline.clone(),
                builds_on: inherited.clone(),
            });
        }
        Ok(())
    }

    pub fn leave_out(&mut self, win: Win, why: &str) {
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
