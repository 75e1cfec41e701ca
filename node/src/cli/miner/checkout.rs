//! The flags of `scrutineer checkout`, and its table of a campaign's terms.

use std::path::PathBuf;

use clap::Args;
use scrutineer_config::Fee;

use super::destination::{self, DestinationFlags};
use crate::cli::{Output, table};
use crate::host::errors::CommandError;
use crate::host::hint;
use crate::miner::checkout::{Checkout, Options};

#[derive(Args)]
pub(in crate::cli) struct Arguments {
    /// The folder for the checkout, which must be new or empty
    dir: PathBuf,
    #[command(flatten)]
    destination: DestinationFlags,
}

pub(in crate::cli) async fn checkout(arguments: &Arguments) -> Result<Output, CommandError> {
    let options = Options {
        dir: arguments.dir.clone(),
        destination: arguments.destination.choice(),
    };
    let made = crate::miner::checkout::checkout(&options).await?;

    Ok(Output::of(&made, text(&made)))
}

fn text(made: &Checkout) -> String {
    let dir = hint::word(&made.dir);
    let mut text = terms_table(made);
    text += &format!("\n{dir} has {}.\n", destination::name(&made.ground));
    if made.ground.may_be_behind {
        text +=
            "No validator answered, so it may lack winners. `scrutineer rebase` adds them later.\n";
    }
    text += &destination::warning(&made.ground);
    text + &format!("Change it, then run: scrutineer check {dir}")
}

fn terms_table(checkout: &Checkout) -> String {
    let campaign = &checkout.manifest;
    let closing = match campaign.closes_at_block {
        Some(block) => block.to_string(),
        None => "-".to_owned(),
    };
    let (stacks, reveal) = match (campaign.emission.stacks, campaign.intake.reveal_after_s) {
        (true, Some(delay)) => (
            "yes",
            format!("as they win, and others {delay} s after the verdict"),
        ),
        (true, None) => ("yes", "as they win, and otherwise never".to_owned()),
        (false, Some(delay)) => ("no", format!("{delay} s after the verdict")),
        (false, None) => ("no", "no".to_owned()),
    };
    let licence = campaign.intake.licence.as_deref().unwrap_or("none stated");
    let model = format!(
        "{} at {}",
        campaign.model.repository, campaign.model.revision
    );
    let hardware = &campaign.hardware;
    let gpus = format!("{} {}", hardware.gpu_count, hardware.gpu_names.join(" or "));

    let terms = [
        ("campaign", format!("{} ({})", campaign.name, campaign.id)),
        ("opens at block", campaign.opens_at_block.to_string()),
        ("closes at block", closing),
        ("fee", fees_text(&campaign.fees)),
        ("gains stack", stacks.to_owned()),
        ("patches are revealed", reveal),
        ("licence of patches", licence.to_owned()),
        ("paths to change", campaign.patch.allowed().join(", ")),
        ("model", model),
        ("GPUs", gpus),
        ("engine", checkout.engine_command.join(" ")),
    ];
    let rows = terms.map(|(term, value)| [term.to_owned(), value]);
    table::render(["TERM", "VALUE"], rows)
}

fn fees_text(fees: &[Fee]) -> String {
    if fees.is_empty() {
        return "none".to_owned();
    }
    let fees: Vec<String> = fees
        .iter()
        .map(|fee| format!("{} TAO from block {}", fee.amount, fee.from_block))
        .collect();
    fees.join(", ")
}
