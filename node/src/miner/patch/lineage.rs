//! Finds the tree that a checkout was made from. It refuses one of another baseline, whose diff
//! would undo all that the two baselines differ in.

use std::collections::BTreeMap;
use std::path::Path;

use scrutineer_config::{Campaign, GitCommit};
use scrutineer_evaluator::{BaselineSource, Lineage, Settings, Traces, inherited_patch};

use crate::host::errors::{CommandError, Refusal};
use crate::host::hint;

/// Each may cost a download, and any old checkout lacks the newest.
const NEWEST_WINNERS: usize = 8;
const REASON: &str = "checkout_of_another_baseline";

/// The tree of winners in a checkout.
pub(super) struct OwnTree {
    pub name: GitCommit,
    /// Its diffs start from that tree.
    pub source: BaselineSource,
}

/// `None` for a checkout of the baseline, or a folder with no history.
pub(super) async fn tree_of(
    source: &BaselineSource,
    campaign: &Campaign,
    checkout: &Path,
) -> Result<Option<OwnTree>, CommandError> {
    let problem = match source.lineage(checkout).await? {
        Lineage::ThisBaseline { .. } | Lineage::Unknown => return Ok(None),
        Lineage::Winners { name, start } if campaign.emission.stacks => {
            let source = BaselineSource::at_tree(checkout, start).await?;
            return Ok(Some(OwnTree { name, source }));
        }
        Lineage::Winners { .. } => "holds the winners of another campaign".to_owned(),
        Lineage::Another { .. } => format!(
            "does not begin from this campaign's baseline, {}, so its patch would undo what the \
             two differ in",
            campaign.engine.baseline_commit
        ),
    };
    let why = format!(
        "{0} {problem}. To move your work, run `scrutineer rebase {0} --campaign {1}`, with the \
         manifest in place of the id if the campaign is not published",
        hint::word(checkout),
        campaign.id
    );
    Err(Refusal::new(REASON, why).into())
}

/// Refuses a patch that undoes a winner: an inherited one, or one in the tree `base`.
/// History does not show that for a folder that has none, nor for old files that were copied over a
/// new checkout.
pub(super) async fn check_winners(
    campaign: &Campaign,
    settings: &Settings,
    base: &[u8],
    patch: &[u8],
    traces: Traces,
) -> Result<(), Refusal> {
    if let Some(name) = undone_file(base, patch) {
        return Err(undoing(&name, "the winners of its tree"));
    }
    let Some(inherits) = &campaign.engine.inherits else {
        return Ok(());
    };
    for winner in inherits.patches.iter().rev().take(NEWEST_WINNERS) {
        // A checkout that holds the baseline must work with no network.
        let Ok(inherited) = inherited_patch(settings, campaign, winner, traces).await else {
            break;
        };
        if let Some(name) = undone_file(&inherited, patch) {
            let winner = format!("the inherited winner {}", winner.file);
            return Err(undoing(&name, &winner));
        }
    }
    Ok(())
}

fn undoing(file: &str, winner: &str) -> Refusal {
    let why = format!(
        "the checkout's {file} is as it was before {winner}, so its patch would undo that gain. Do \
         not copy whole files from an older checkout: run `scrutineer rebase` in that one. If you \
         mean to undo it, give a patch file that `git diff` has made"
    );
    Refusal::new(REASON, why)
}

/// How often a diff adds each line, less how often it removes it.
type Balance = BTreeMap<String, i64>;

/// A file in which `patch` puts back all that `winner` replaced. Merely dropping an addition is
/// ordinary work, unless that undoes the whole winner.
fn undone_file(winner: &[u8], patch: &[u8]) -> Option<String> {
    let won = balances(winner);
    let patched = balances(patch);

    let mut undone = Vec::new();
    for (name, lines) in &won {
        if patched.get(name).is_some_and(|own| reverses(own, lines)) {
            undone.push((name, lines));
        }
    }
    let is_whole = undone.len() == won.len();
    let found = undone
        .into_iter()
        .find(|(_, lines)| is_whole || lines.values().any(|count| *count < 0));
    found.map(|(name, _)| name.clone())
}

/// Whether `own` removes each line that `won` adds, and adds each that it removes.
fn reverses(own: &Balance, won: &Balance) -> bool {
    won.iter().all(|(line, count)| {
        own.get(line)
            .is_some_and(|own| own.signum() == -count.signum())
    })
}

/// By each file's last name, since tools put different folders before it.
fn balances(diff: &[u8]) -> BTreeMap<String, Balance> {
    let diff = String::from_utf8_lossy(diff);
    let mut files = BTreeMap::<String, Balance>::new();
    let mut name = "";
    for line in diff.lines() {
        if let Some(header) = line.strip_prefix("--- ").or(line.strip_prefix("+++ ")) {
            let path = header.split('\t').next().unwrap_or_default();
            if path != "/dev/null" {
                name = path.rsplit('/').next().unwrap_or_default();
            }
            continue;
        }
        // The first is in a mail's preamble, and the second begins its signature.
        if name.is_empty() || line == "-- " {
            continue;
        }
        let (change, text) = match line.split_at_checked(1) {
            Some(("+", text)) => (1, text.trim()),
            Some(("-", text)) => (-1, text.trim()),
            _ => continue,
        };
        let balance = files.entry(name.to_owned()).or_default();
        *balance.entry(text.to_owned()).or_default() += change;
    }

    for lines in files.values_mut() {
        lines.retain(|text, count| *count != 0 && !text.is_empty());
    }
    files.retain(|_, lines| !lines.is_empty());
    files
}

#[cfg(test)]
mod tests {
    use super::*;

    const WINNER: &str = "--- old/e/model.py\n+++ new/e/model.py\n@@ -1,2 +1,2 @@\n\
                          -A = 1\n-STEP = 3\n+A = 1\n+STEP = 2\n\
                          --- /dev/null\n+++ new/e/extra.py\n@@ -0,0 +1 @@\n+pass\n";

    fn undone(name: &str, lines: &str) -> Option<String> {
        undone_file(
            WINNER.as_bytes(),
            format!("--- a/e/{name}\n+++ b/e/{name}\n@@ @@\n{lines}").as_bytes(),
        )
    }

    #[test]
    fn putting_back_what_a_winner_replaced_is_found_and_building_on_it_is_not() {
        assert_eq!(
            undone("model.py", "-STEP = 2\n+STEP = 3\n+MINE = 1\n").as_deref(),
            Some("model.py")
        );
        assert_eq!(undone("model.py", "-STEP = 2\n+STEP = 1\n"), None);
        assert_eq!(undone("other.py", "-STEP = 2\n+STEP = 3\n"), None);
        assert_eq!(undone("extra.py", "-pass\n"), None);
    }
}
