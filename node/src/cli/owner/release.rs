//! `scrutineer release`.

use std::path::PathBuf;

use clap::Args;
use scrutineer_config::CampaignId;

use crate::cli::{Output, table};
use crate::host::errors::CommandError;
use crate::host::hint;
use crate::owner;
use crate::owner::release::report::ReleasedPatch;
use crate::owner::release::{Options, Release};

#[derive(Args)]
pub(in crate::cli) struct Arguments {
    /// The file of a node that has the patches. It may be running
    #[arg(long, value_name = "FILE", default_value = "node.toml")]
    config: PathBuf,
    /// The campaign's id, as `scrutineer status` lists it
    ///
    /// The winners of the campaigns that it succeeds are released too.
    #[arg(long, value_name = "ID")]
    campaign: CampaignId,
    /// A new or empty folder, or an earlier release to replace
    ///
    /// Only you can enter it, since the patches may still be private.
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// A patch that you have read, by its submission or its hash; repeat it for several
    ///
    /// The image gets the newest accepted patch, and all that it builds on, which must be accepted
    /// too: the inherited patches and, where gains stack, the winners beneath it.
    #[arg(long, value_name = "PATCH", value_delimiter = ',')]
    accept: Vec<String>,
    /// The image's name [default: `scrutineer-release:CAMPAIGN-PATCH`]
    #[arg(long, value_name = "NAME", requires = "accept")]
    tag: Option<String>,
    /// Write the Dockerfile, but build no image
    #[arg(long, conflicts_with = "tag")]
    no_build: bool,
}

impl Arguments {
    fn options(&self) -> Options {
        Options {
            config: self.config.clone(),
            campaign: self.campaign,
            out: self.out.clone(),
            accepted: self.accept.clone(),
            tag: self.tag.clone(),
            builds: !self.no_build,
        }
    }
}

pub(in crate::cli) async fn release(arguments: &Arguments) -> Result<Output, CommandError> {
    let release = owner::release::release(&arguments.options()).await?;
    Ok(Output::of(&release, text(&release)))
}

fn text(release: &Release) -> String {
    let report = &release.report;
    let rows = report.patches.iter().map(row);
    let mut text = table::render(["PATCH", "HOTKEY", "SPEED-UP", "STATE"], rows);

    text += &format!("\n{}\n", report.headline());
    for warning in &report.warnings {
        text += &format!("Warning: {warning}\n");
    }
    text += &format!("Wrote {}. ", hint::word(&release.out));
    text += &match &report.image {
        Some(tag) => format!("Built the image {}.", hint::word(tag)),
        None => "Built no image.".to_owned(),
    };
    format!("{text} Next:\n- {}", release.next_steps.join("\n- "))
}

fn row(patch: &ReleasedPatch) -> [String; 4] {
    let win = &patch.win;
    [
        win.name(),
        win.hotkey.map_or("-".to_owned(), |it| it.to_string()),
        win.speedup.map_or("-".to_owned(), |it| it.to_string()),
        patch.state(),
    ]
}
