//! The flags of `scrutineer checkout`, and its table of a campaign's terms.

use std::path::PathBuf;

use clap::Args;
use scrutineer_config::{BlockNumber, Campaign, Fee};

use super::destination::{self, DestinationFlags};
use crate::cli::schedule::Schedule;
use crate::cli::{Output, table};
use crate::host::errors::CommandError;
use crate::host::hint;
use crate::miner::checkout::{Checkout, Options};
use crate::miner::terms::ChainTime;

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
    let schedule = schedule_of(campaign, checkout.time);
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
        ("schedule", schedule.to_string()),
        ("fee", fees_text(&campaign.fees, &schedule)),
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

fn schedule_of(campaign: &Campaign, time: Option<ChainTime>) -> Schedule {
    Schedule {
        next_block: time.map_or(BlockNumber(0), |time| time.head.next()),
        block_ms: time.map_or(0, |time| time.block_ms),
        opening: campaign.opens_at_block,
        closing: campaign.closes_at_block,
        end_of_pay: campaign.pays_until_block,
    }
}

fn fees_text(fees: &[Fee], schedule: &Schedule) -> String {
    if fees.is_empty() {
        return "none".to_owned();
    }
    let fees = fees.iter().map(|fee| {
        let start = schedule.block_text(fee.from_block);
        format!("{} TAO from {start}", fee.amount)
    });
    Vec::from_iter(fees).join("; ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fee_that_is_still_to_come_has_its_wait_if_a_chain_was_read() {
        let sample = include_str!("../../../../config/tests/format-2.toml");
        let campaign = Campaign::parse(sample, "sample".as_ref()).unwrap();
        let time = ChainTime {
            head: BlockNumber(149),
            block_ms: 12_000,
        };

        let fees = "0.15 TAO from block 100; 0.5 TAO from block 200";
        for (time, wait) in [(Some(time), ", in about 10 min"), (None, "")] {
            let text = fees_text(&campaign.fees, &schedule_of(&campaign, time));
            assert_eq!(text, format!("{fees}{wait}"));
        }
    }
}
