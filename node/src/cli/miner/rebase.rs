//! The flags of `scrutineer rebase`, and what it tells a miner to type next.

use std::path::PathBuf;

use clap::Args;
use scrutineer_config::printable;

use super::destination::{self, DestinationFlags};
use crate::cli::Output;
use crate::host::errors::CommandError;
use crate::host::hint;
use crate::miner::origin::current_checkout;
use crate::miner::rebase::{Options, Rebased, Status};

#[derive(Args)]
pub(in crate::cli) struct Arguments {
    /// The checkout that has your work [default: the one that holds the current folder]
    #[arg(value_name = "CHECKOUT")]
    dir: Option<PathBuf>,
    /// The last commit that is not your own work [default: the one that was checked out]
    ///
    /// Only a repository that `scrutineer checkout` did not make may need it.
    #[arg(long, value_name = "COMMIT")]
    from: Option<String>,
    #[command(flatten)]
    destination: DestinationFlags,
}

pub(in crate::cli) async fn rebase(arguments: &Arguments) -> Result<Output, CommandError> {
    let dir = arguments.dir.clone().map_or_else(current_checkout, Ok)?;
    let mut destination = arguments.destination.choice();
    destination.campaign = destination.campaign.or_that_of(&dir)?;
    let options = Options {
        dir,
        from: arguments.from.clone(),
        destination,
    };
    let rebased = crate::miner::rebase::rebase(&options).await?;

    let mut output = Output::of(&rebased, text(&rebased));
    output.is_no = !rebased.ok;
    Ok(output)
}

fn text(rebased: &Rebased) -> String {
    let ground = destination::name(&rebased.ground);
    let dir = hint::word(&rebased.dir);
    let moved = &rebased.moved;

    let mut text = String::new();
    if rebased.has_switched {
        text += &format!("{dir} now belongs to campaign {}.\n", rebased.campaign_id);
    }
    text += &match rebased.status {
        Status::UpToDate => return format!("{text}{dir} is on {ground} already."),
        Status::Moved => format!("Your work is now on {ground}.\n"),
        Status::Conflicts => format!("Your work is being moved onto {ground}.\n"),
    };
    text += &destination::warning(&rebased.ground);
    if moved.is_squashed {
        text += "It is one commit now, since its history had a merge or an amended start.\n";
    }
    if let Some(branch) = &moved.backup {
        text += &format!("The branch {branch} keeps it as it was, uncommitted changes included.\n");
    }

    if rebased.status == Status::Conflicts {
        text += &conflicts_text(&moved.conflicts, &dir);
    }
    text + &format!("Then run: scrutineer check {dir}")
}

fn conflicts_text(files: &[String], dir: &str) -> String {
    let mut text = "\nBoth you and the new code have changed these:\n".to_owned();
    for file in files {
        text += &format!("  {}\n", printable(file, 300));
    }
    text + &format!(
        "\nEdit each. Between its conflict markers, the new code comes first, and yours second.\n\
         Add each with `git -C {dir} add FILE`, and go on with `git -C {dir} rebase --continue`,\n\
         or go back with `git -C {dir} rebase --abort`. Either way, your uncommitted work is kept,\n\
         as a commit.\n"
    )
}
