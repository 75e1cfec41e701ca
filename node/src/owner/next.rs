//! `scrutineer campaign next`: a campaign's successor, whose baseline includes its winner's patch.
//! Where gains stack, that patch is the leader's whole tree.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use scrutineer_config::{BlockNumber, Campaign, CampaignId, Digest, GitCommit, SubmissionId};
use scrutineer_evaluator::{BaselineSource, Evaluator, Traces};
use scrutineer_ledger::Reader;
use serde::Serialize;
use serde_json::json;

use super::draft::{Draft, refuse_to_replace};
use super::stored_tree::StoredTree;
use super::template;
use crate::host::errors::{CommandError, Refusal};
use crate::host::files::{node_file, read_patch};
use crate::host::hint;
use crate::runner::workbench;

/// A ban that is only scheduled counts too: the patch would outlast it.
const LAST_BLOCK: BlockNumber = BlockNumber(u64::MAX);

pub(crate) struct Options {
    /// The manifest of the campaign that is to be succeeded.
    pub file: PathBuf,
    /// The new manifest.
    pub out: PathBuf,
    /// The file of a node that ran the campaign.
    pub config: Option<PathBuf>,
    /// It takes the place of the leader's.
    pub patch: Option<PathBuf>,
    pub name: Option<String>,
    /// Whether an existing `out` may be replaced.
    pub force: bool,
}

#[derive(Serialize)]
pub(crate) struct Successor {
    pub file: String,
    pub campaign_id: CampaignId,
    pub baseline_commit: GitCommit,
    pub patch_hash: Digest,
    pub patch_file: String,
    /// Those in the tree that is inherited. It is empty unless the patch is one.
    pub winners: Vec<SubmissionId>,
    pub warnings: Vec<&'static str>,
    pub next_steps: Vec<String>,
}

pub(crate) struct Winner {
    pub code: Code,
    /// Why the lead may yet change.
    warnings: Vec<&'static str>,
}

/// What the successor is to inherit.
pub(crate) enum Code {
    Patch(Vec<u8>),
    Tree(StoredTree),
}

/// The old baseline with the winner's patch on top.
struct NewBaseline {
    commit: GitCommit,
    patch_hash: Digest,
    /// The name of the patch's file, beside the manifests.
    patch_file: String,
    winners: Vec<SubmissionId>,
}

pub(crate) async fn next(options: &Options) -> Result<Successor, CommandError> {
    let old = Campaign::load(&options.file).map_err(CommandError::bad_input)?;
    let file = std::path::absolute(&options.file).unwrap_or_default();
    let out = std::path::absolute(&options.out).unwrap_or_default();
    if folder_of(&file) != folder_of(&out) || file.file_name() == out.file_name() {
        return Err(CommandError::bad_input(anyhow!(
            "--out must be another file in the manifest's folder, whose files it shares"
        )));
    }
    refuse_to_replace(&out, options.force)?;

    let winner = winner(options, &old)?;
    let baseline = extend_baseline(options, &old, winner.code).await?;

    let mut draft = Draft::load(&file)?;
    let name = options.name.clone().unwrap_or_else(|| next_name(&old));
    turn_into_successor(&mut draft, &old, &name, &baseline)?;
    let new = draft.save(&out)?;

    Ok(Successor {
        file: options.out.to_string_lossy().into_owned(),
        campaign_id: new.id,
        warnings: winner.warnings,
        next_steps: next_steps(options, &baseline.patch_file),
        baseline_commit: baseline.commit,
        patch_hash: baseline.patch_hash,
        patch_file: baseline.patch_file,
        winners: baseline.winners,
    })
}

fn folder_of(file: &Path) -> Option<PathBuf> {
    file.parent()?.canonicalize().ok()
}

fn winner(options: &Options, campaign: &Campaign) -> Result<Winner, CommandError> {
    let node = node_file(options.config.as_deref())?;
    let Some(path) = &options.patch else {
        let node = node.context("give --config or --patch")?;
        return leader_in_ledger(&Reader::open(&node.data_dir)?, campaign);
    };

    let (patch, _) = read_patch(path)
        .with_context(|| format!("cannot read {}", path.display()))
        .map_err(CommandError::bad_input)?;
    Ok(Winner {
        code: Code::Patch(patch),
        warnings: Vec::new(),
    })
}

pub(crate) fn leader_in_ledger(
    ledger: &Reader,
    campaign: &Campaign,
) -> Result<Winner, CommandError> {
    let has_run_it = ledger
        .campaign(campaign.id)?
        .is_some_and(|ran| ran.manifest_hash() == campaign.manifest_hash());
    if !has_run_it {
        return Err(CommandError::bad_input(anyhow!(
            "this node has not run a campaign with that manifest's id and terms"
        )));
    }

    let mut winner = if campaign.emission.stacks {
        leaders_tree(ledger, campaign)?
    } else {
        leaders_patch(ledger, campaign)?
    };
    if !is_over(ledger, campaign)? {
        winner.warnings.push(
            "the campaign is open or still has patches to time, so its leader may still change",
        );
    }
    Ok(winner)
}

fn leaders_patch(ledger: &Reader, campaign: &Campaign) -> Result<Winner, CommandError> {
    let swaps = ledger.swaps()?;
    // A seat's own leader may be one that the panel has not crowned.
    let standing = ledger.paid_standing(campaign)?;
    let leader = standing.leader.filter(|leader| {
        let ban = swaps.ban_on_author(campaign, leader.hotkey, leader.submission, LAST_BLOCK);
        ban.is_none()
    });
    let Some(leader) = leader else {
        return Err(no_leader("nobody leads, or the leader is banned"));
    };

    let submission = ledger.submission(leader.submission)?;
    Ok(Winner {
        code: Code::Patch(ledger.patch(&submission)?),
        warnings: Vec::new(),
    })
}

fn leaders_tree(ledger: &Reader, campaign: &Campaign) -> Result<Winner, CommandError> {
    let stack = ledger.paid_stack(campaign)?;
    let tree = stack.leaders_tree();
    if tree.top().is_none() {
        return Err(no_leader("nobody leads"));
    }

    let standing = ledger.paid_standing(campaign)?;
    let banned = standing.banned(campaign, &ledger.swaps()?, LAST_BLOCK);
    if let Some(id) = banned.iter().find(|id| tree.holds(**id)) {
        return Err(no_leader(&format!(
            "the leader's tree holds submission {id}, whose miner is banned; wait for the panel to \
             evict it"
        )));
    }

    let mut warnings = Vec::new();
    let mut credits = standing.credits.iter().map(|(_, credit)| credit);
    if credits.any(|credit| tree.holds(credit.submission) && credit.amount == 0) {
        warnings.push("a winner in the leader's tree has lost its credit, and may yet be evicted");
    }

    let stored = StoredTree::read(ledger, stack, tree)?;
    stored.require_its_patches(campaign)?;
    Ok(Winner {
        code: Code::Tree(stored),
        warnings,
    })
}

fn no_leader(why: &str) -> CommandError {
    let detail = format!("{why}; to build on a patch that you choose yourself, add --patch FILE");
    Refusal::new("no_leader", detail).into()
}

/// Whether it has closed, and all that was submitted to it has been judged.
fn is_over(ledger: &Reader, campaign: &Campaign) -> Result<bool, CommandError> {
    if !campaign.is_closed_at(ledger.cursor()?.unwrap_or_default()) {
        return Ok(false);
    }
    let waiting = ledger.open_submissions()?;
    if waiting.iter().any(|open| open.campaign == campaign.id) {
        return Ok(false);
    }
    if let Some(panel) = ledger.panel(campaign)?
        && !ledger.undecided(campaign.id, &panel)?.is_empty()
    {
        return Ok(false);
    }
    let newest = ledger.newest_rounds(campaign.id, 1)?;
    Ok(!newest.iter().any(|round| round.is_running()))
}

/// Gates the patch, and saves it beside the manifest.
async fn extend_baseline(
    options: &Options,
    old: &Campaign,
    code: Code,
) -> Result<NewBaseline, CommandError> {
    let evaluator = Evaluator::new(workbench::settings(options.config.as_deref(), "prepare")?);
    let source = evaluator.baseline_source(old, None, Traces::Cached).await?;
    let (patch, winners) = match code {
        Code::Patch(patch) => (patch, Vec::new()),
        Code::Tree(stored) => {
            let patch = as_one_patch(&stored, old, &source).await?;
            (patch, stored.tree.layers().to_vec())
        }
    };
    source.gate(old, &patch).await.map_err(Refusal::from)?;
    let commit = source.commit_with(&patch).await?;

    let patch_hash = Digest::of(&patch);
    let patch_file = format!("winner-{:.12}.diff", patch_hash.hex());
    scrutineer_config::durable::write(&old.resolve(&patch_file), &patch)
        .context("cannot write the winner's patch")?;
    Ok(NewBaseline {
        commit,
        patch_hash,
        patch_file,
        winners,
    })
}

async fn as_one_patch(
    stored: &StoredTree,
    campaign: &Campaign,
    source: &BaselineSource,
) -> Result<Vec<u8>, CommandError> {
    let whole = stored.files_by_layer(campaign, source).await?.pop();
    let patch = whole.filter(|patch| !patch.is_empty());
    patch.ok_or_else(|| no_leader("since an eviction, no winner in the leader's tree merges"))
}

/// "Name" is followed by "Name, part 2", and that by "Name, part 3".
fn next_name(old: &Campaign) -> String {
    let inherits = old.engine.inherits.as_ref();
    let old_part = 1 + inherits.map_or(0, |inherits| inherits.patches.len());
    let stem = old
        .name
        .strip_suffix(&format!(", part {old_part}"))
        .unwrap_or(&old.name);
    format!("{stem}, part {}", old_part + 1)
}

/// `draft` is the manifest of `old`.
fn turn_into_successor(
    draft: &mut Draft,
    old: &Campaign,
    name: &str,
    baseline: &NewBaseline,
) -> anyhow::Result<()> {
    draft.set_all(json!({
        "id": template::new_id(),
        "name": name,
        "opens_at_block": old.closes_at_block.unwrap_or(old.opens_at_block),
        "closes_at_block": null,
        "pays_until_block": null,
        "fees": null,
        "panels": null,
        "engine.baseline_commit": baseline.commit,
        "engine.inherits.origin_commit": old.engine.origin_commit(),
        // A calibration is of one baseline, so what marks it as measured goes.
        "calibration.seconds_per_start": null,
        "calibration.false_disqualification_rate": null,
    }))?;

    let winners = Some(&baseline.winners).filter(|winners| !winners.is_empty());
    let inherited = json!({
        "file": baseline.patch_file,
        "hash": baseline.patch_hash,
        "campaign": old.id,
        "winners": winners,
    });
    draft.push("engine.inherits.patches", inherited)?;

    if let Some(fee) = old.fees.last() {
        draft.push_fee(0, fee.amount, fee.recipient)?;
    }
    // From block 0, so that the seats sit from the opening wherever that is scheduled.
    if let Some(mut panel) = old.panels.last().cloned() {
        panel.from_block = BlockNumber(0);
        draft.push("panels", panel)?;
    }
    Ok(())
}

fn next_steps(options: &Options, patch_file: &str) -> Vec<String> {
    let out = hint::word(&options.out);
    let config = hint::config_flag(options.config.as_deref());
    vec![
        format!(
            "Read {patch_file}. Every later patch is timed against it, \
             and publishing the campaign publishes it."
        ),
        format!("scrutineer campaign calibrate {out}"),
        format!("scrutineer campaign schedule {out}{config} --open"),
    ]
}

#[cfg(test)]
mod tests {
    use scrutineer_config::{Account, Hotkey};

    use super::*;

    #[test]
    fn a_successor_has_the_newest_seats_from_its_opening() {
        let seats = [1, 2, 3].map(|number| Hotkey(Account([number; 32])));
        let mut draft = Draft::parse(include_str!("../../../config/tests/format-2.toml")).unwrap();
        let first = json!({"from_block": 100, "seats": [seats[0]]});
        let newest = json!({"from_block": 9000, "seats": seats, "patience_blocks": 90});
        draft.push("panels", first).unwrap();
        draft.push("panels", newest).unwrap();
        let old = Campaign::parse(&draft.text().unwrap(), "old".as_ref()).unwrap();
        let baseline = NewBaseline {
            commit: "3".repeat(40).parse().unwrap(),
            patch_hash: Digest::of("winner"),
            patch_file: "winner.diff".into(),
            winners: Vec::new(),
        };

        turn_into_successor(&mut draft, &old, "Next", &baseline).unwrap();

        let new = Campaign::parse(&draft.text().unwrap(), "new".as_ref()).unwrap();
        let panel = new.panel_at(new.opens_at_block).unwrap();
        assert_eq!(new.panels.len(), 1);
        assert_eq!(panel.seats, seats);
        assert_eq!(panel.patience_blocks, 90);
    }
}
