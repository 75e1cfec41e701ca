//! Refuses a checkout of another baseline, whose diff would undo all that the two baselines differ
//! in.

use std::collections::BTreeMap;
use std::path::Path;

use scrutineer_config::{Campaign, GitCommit};
use scrutineer_evaluator::{BaselineSource, Lineage, Settings, Traces, inherited_patch};

use crate::host::errors::{CommandError, Refusal};
use crate::host::hint;

/// Each may cost a download, and any old checkout lacks the newest.
const NEWEST_WINNERS: usize = 8;

pub(super) async fn check_history(
    source: &BaselineSource,
    campaign: &Campaign,
    checkout: &Path,
) -> Result<(), CommandError> {
    let Lineage::Another { start } = source.lineage(checkout).await? else {
        return Ok(());
    };
    let why = format!(
        "{} does not begin from this campaign's baseline, {}, so its patch would undo what the two \
         differ in. {}",
        hint::word(checkout),
        campaign.engine.baseline_commit,
        how_to_move(&std::path::absolute(checkout)?, start)
    );
    Err(Refusal::new("checkout_of_another_baseline", why).into())
}

fn how_to_move(checkout: &Path, start: Option<GitCommit>) -> String {
    let (start, legend) = match start {
        Some(commit) => (commit.to_string(), ""),
        None => (
            "START".to_owned(),
            ", where START is the commit that your work began from",
        ),
    };
    format!(
        "To move your work, commit it there, make a new checkout with `scrutineer checkout NEW` \
         and this campaign, and run `git -C NEW fetch --update-shallow {} HEAD && git -C NEW \
         cherry-pick --no-commit {start}..FETCH_HEAD`{legend}",
        hint::word(checkout)
    )
}

/// Refuses a patch that undoes an inherited winner. History does not show that for a folder that
/// has none, nor for old files that were copied over a new checkout.
pub(super) async fn check_winners(
    campaign: &Campaign,
    settings: &Settings,
    patch: &[u8],
    traces: Traces,
) -> Result<(), Refusal> {
    let Some(inherits) = &campaign.engine.inherits else {
        return Ok(());
    };
    for winner in inherits.patches.iter().rev().take(NEWEST_WINNERS) {
        // A checkout that holds the baseline must work with no network.
        let Ok(inherited) = inherited_patch(settings, campaign, winner, traces).await else {
            break;
        };
        if let Some(name) = undone_file(&inherited, patch) {
            let why = format!(
                "the checkout's {name} is as it was before the inherited winner {}, so its patch \
                 would undo that gain. Make a new checkout with `scrutineer checkout`, and apply \
                 only your own changes to it, not whole files. If you mean to undo it, give a \
                 patch file that `git diff` has made",
                winner.file
            );
            return Err(Refusal::new("checkout_of_another_baseline", why));
        }
    }
    Ok(())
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
