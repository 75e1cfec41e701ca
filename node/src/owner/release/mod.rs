//! `scrutineer release`: what a campaign and its ancestors have won, as patches, an image and a
//! report.
//!
//! [`wins`] reads the winners from the ledger, [`generations`] turns them into a [`series`] of trees,
//! and [`acceptance`] picks the tree for the image. [`review`] makes the copies that the owner
//! reads. [`report`], [`markdown`] and [`folder`] write it all down.

mod acceptance;
mod folder;
mod generations;
mod markdown;
pub(crate) mod report;
mod review;
mod series;
mod wins;

use std::path::PathBuf;

use acceptance::Acceptance;
use anyhow::{Context, anyhow};
use folder::Folder;
use generations::Generations;
use report::Report;
use scrutineer_config::{Campaign, CampaignId, NodeFile, printable};
use scrutineer_evaluator::{BuildContext, Evaluator, Settings, Trees};
use scrutineer_ledger::Reader;
use serde::Serialize;
use series::Series;

use crate::daemon::in_force;
use crate::host::errors::{CommandError, Refusal};
use crate::host::hint;

pub(crate) struct Options {
    /// The file of a node that has the patches. It may be running.
    pub config: PathBuf,
    pub campaign: CampaignId,
    pub out: PathBuf,
    /// The patches that the owner has read, each by its submission or its hash.
    pub accepted: Vec<String>,
    pub tag: Option<String>,
    /// Without it, only the build file is written.
    pub builds: bool,
}

#[derive(Serialize)]
pub(crate) struct Release {
    #[serde(flatten)]
    pub report: Report,
    pub out: String,
    pub next_steps: Vec<String>,
}

pub(crate) async fn release(options: &Options) -> Result<Release, CommandError> {
    let file = NodeFile::load(&options.config).map_err(CommandError::bad_input)?;
    let folder = Folder::at(&options.out)?;
    let ledger = Reader::open(&file.data_dir)?;
    let known = ledger.campaigns()?;
    let campaign = find_campaign(&file, &ledger, &known, options.campaign)?;
    refuse_secrets(&campaign)?;

    let speedup = ledger.speedup(&campaign, &known)?;
    if speedup.winners().next().is_none() && campaign.engine.inherits.is_none() {
        return Err(no_leader());
    }

    let evaluator = Evaluator::new(Settings::from(&file));
    let trees = evaluator.trees(&campaign).await?;
    let generations = Generations {
        ledger: &ledger,
        known: &known,
        campaign: &campaign,
        models: &file.models,
        trees: &trees,
    };
    let series = generations.series(&speedup).await?;
    if series.commits.is_empty() {
        return Err(no_leader());
    }
    let acceptance = Acceptance::of(&series, &options.accepted)?;

    let shipped = acceptance.shipped.map(|place| &series.commits[place]);
    let tree = shipped.map_or_else(|| trees.stock(), |commit| commit.tree.clone());
    let context = BuildContext::of(&campaign.engine, &trees, &tree).await?;

    let reviews = review::copies(&trees, &series).await?;
    let mut report = Report::of(&campaign, speedup, &series, &acceptance, &reviews);
    folder.begin(&report)?;
    write_patches(&folder, &trees, &series).await?;
    for copy in &reviews {
        folder.write(&copy.file, copy.text.as_bytes())?;
    }
    for (name, content) in context.files() {
        folder.write(name, content)?;
    }

    if let Some(commit) = shipped.filter(|_| options.builds) {
        let id = campaign.id.to_string();
        let hash = commit.win.patch_hash.0.hex();
        let usual_tag = format!("scrutineer-release:{id:.8}-{hash:.12}");
        let tag = options.tag.clone().unwrap_or(usual_tag);
        evaluator
            .build_release(&campaign.engine, &context, &tag)
            .await
            .with_context(|| format!("the files are written; try `{}`", build_by_hand(options)))?;
        report.image = Some(tag);
        folder.write_report(&report)?;
    }

    Ok(Release {
        next_steps: next_steps(options, &report),
        out: options.out.to_string_lossy().into_owned(),
        report,
    })
}

fn no_leader() -> CommandError {
    let why = "nobody leads this campaign, and it inherits no patch";
    Refusal::new("no_leader", why).into()
}

/// One that is in force comes first, since only that knows where its files lie.
fn find_campaign(
    file: &NodeFile,
    ledger: &Reader,
    known: &[Campaign],
    id: CampaignId,
) -> Result<Campaign, CommandError> {
    let own = file.load_campaigns().map_err(CommandError::bad_input)?;
    let listed = in_force(file, own, ledger)?;

    let Some(ran) = known.iter().find(|campaign| campaign.id == id) else {
        let mut choices = Vec::new();
        for campaign in known {
            let name = printable(&campaign.name, 100);
            choices.push(format!("{} ({name})", campaign.id));
        }
        return Err(CommandError::bad_input(anyhow!(
            "this node has not run campaign {id}; give --campaign one of: [{}]",
            choices.join(", ")
        )));
    };
    // The winners are of the terms that the node ran, whatever a file says by now.
    let hash = ran.manifest_hash();
    let same = listed.into_iter().find(|it| it.manifest_hash() == hash);
    Ok(same.unwrap_or_else(|| ran.clone()))
}

/// The engine's terms go into the build file, and from there into an image that others get.
fn refuse_secrets(campaign: &Campaign) -> Result<(), CommandError> {
    let secrets = campaign.secrets();
    match secrets.iter().find(|key| key.starts_with("engine.")) {
        None => Ok(()),
        Some(key) => Err(CommandError::bad_input(anyhow!(
            "`{key}` holds a secret, which the image would give away; release a successor \
             without it, from `scrutineer campaign next`"
        ))),
    }
}

async fn write_patches(folder: &Folder, trees: &Trees, series: &Series) -> anyhow::Result<()> {
    let mut before = trees.stock();
    for (place, commit) in series.commits.iter().enumerate() {
        let text = series.commit_text(place);
        let mail = trees.mail(&before, &commit.tree, &text).await?;
        folder.write(&folder::patch_file(place, &commit.win), &mail)?;
        before = commit.tree.clone();
    }
    Ok(())
}

fn build_by_hand(options: &Options) -> String {
    format!("docker build --tag engine {}", hint::word(&options.out))
}

fn next_steps(options: &Options, report: &Report) -> Vec<String> {
    if let Some(tag) = &report.image {
        return vec![report.run_command(tag)];
    }
    if !options.accepted.is_empty() {
        return vec![build_by_hand(options)];
    }

    let mut steps = Vec::new();
    let mut command = format!(
        "scrutineer release{} --campaign {} --out {}",
        hint::config_flag(Some(options.config.as_path())),
        options.campaign,
        hint::word(&options.out)
    );
    for patch in report.patches.iter().filter(|it| !it.is_replaced) {
        let file = options.out.join(&patch.review_file);
        steps.push(format!("Read {}.", hint::word(file)));
        command += &format!(" --accept {}", patch.win.name());
    }
    steps.push(command);
    steps
}
