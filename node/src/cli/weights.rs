//! `scrutineer weights explain`.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use scrutineer_config::{Hotkey, printable};
use scrutineer_protocol::consensus::{Agreement, Comparison, ConsensusShare};

use super::network::ChainFlags;
use super::{Output, table};
use crate::host::errors::CommandError;
use crate::operator::explain::{self, CampaignReasons, Explanation, Options};

const LONGEST_NAME: usize = 200;

#[derive(Subcommand)]
pub(super) enum Command {
    /// Work out this epoch's weights from the chain, and show whose differ
    #[command(long_about = include_str!("help/weights-explain.md"))]
    Explain(Arguments),
}

#[derive(Args)]
pub(super) struct Arguments {
    /// A node file, which gives the chain, the campaigns, the followed validators and the burn
    /// hotkey
    #[arg(long, value_name = "FILE", conflicts_with_all = ["publisher", "campaign"])]
    config: Option<PathBuf>,
    /// The hotkey that publishes the campaigns [default: the subnet owner's, unless `--campaign` is
    /// given]
    #[arg(long = "campaigns-from", alias = "publisher", value_name = "HOTKEY")]
    publisher: Option<Hotkey>,
    /// The manifest of a campaign that is not published; repeat it for several
    #[arg(long, value_name = "FILE")]
    campaign: Vec<PathBuf>,
    /// Which of the subnet's mechanisms to show. Each has weights of its own
    #[arg(long, value_name = "NUMBER", default_value_t = 0)]
    mechanism: u8,
    /// The validator that judges a campaign which lists no panel, if that is not its publisher
    #[arg(long, value_name = "HOTKEY")]
    seat: Option<Hotkey>,
    /// A URL or folder with a seat's evidence, where the manifest names none; repeat it for several
    #[arg(long, value_name = "URL|DIR")]
    evidence: Vec<String>,
    /// The hotkey to which validators give what nobody has earned, as in `weights.burn_hotkey`
    /// [default: the subnet owner's]
    #[arg(long, value_name = "HOTKEY")]
    burn_hotkey: Option<Hotkey>,
    #[command(flatten)]
    chain: ChainFlags,
}

pub(super) async fn dispatch(command: Command) -> Result<Output, CommandError> {
    let Command::Explain(arguments) = command;
    let options = Options {
        config: arguments.config,
        chain: arguments.chain.choice(),
        publisher: arguments.publisher,
        manifests: arguments.campaign,
        mechanism: arguments.mechanism,
        seat: arguments.seat,
        evidence: arguments.evidence,
        burn_hotkey: arguments.burn_hotkey,
    };
    let explanation = explain::explain(&options).await?;
    Ok(Output::of(&explanation, describe(&explanation)))
}

fn describe(explanation: &Explanation) -> String {
    let mut text = format!(
        "Epoch {} of mechanism {} pays by the standing at block {}. The chain is at block {}.\n",
        explanation.epoch, explanation.mechanism, explanation.epoch_start, explanation.head
    );
    for campaign in &explanation.campaigns {
        text += &describe_campaign(campaign);
    }

    text += &format!(
        "\nThe vector, in which uid {} takes what no miner has earned:\n",
        explanation.burn_uid
    );
    text += &table::weights(&explanation.weights);
    for miner in &explanation.ranking.miners {
        if let Some(arithmetic) = explanation.ranking.arithmetic(miner) {
            text += &format!("Uid {}: {arithmetic}\n", miner.uid);
        }
    }

    text += &describe_consensus(&explanation.consensus);

    if explanation.validators.is_empty() {
        return text + "\nNo validator has weights on chain.";
    }
    let rows = explanation.validators.iter().map(|validator| {
        [
            validator.uid.to_string(),
            validator.hotkey.to_string(),
            or_a_dash(validator.trust.map(percent)),
            describe_agreement(validator),
        ]
    });
    let validators = table::render(["UID", "VALIDATOR", "TRUST", "ITS WEIGHTS ON CHAIN"], rows);
    format!("{}\n\n{validators}", text.trim_end())
}

fn describe_consensus(consensus: &[ConsensusShare]) -> String {
    if consensus.is_empty() {
        return String::new();
    }
    let rows = consensus
        .iter()
        .map(|it| [it.uid.to_string(), it.hotkey.to_string(), percent(it.share)]);
    let shares = table::render(["UID", "HOTKEY", "SHARE"], rows);
    format!("\nThe chain's consensus when the last epoch ran, over all mechanisms:\n{shares}")
}

fn percent(fraction: f64) -> String {
    format!("{:.1}%", fraction * 100.0)
}

fn describe_campaign(campaign: &CampaignReasons) -> String {
    let name = printable(&campaign.name, LONGEST_NAME);
    let mut text = format!(
        "\nCampaign {} ({name}), read from block {}\n",
        campaign.id, campaign.read_from
    );
    if campaign.seats.is_empty() {
        return text + "It lists no panel, and its publisher does not report. Name its --seat.\n";
    }

    let seats = (1..).zip(&campaign.seats).map(|(number, seat): (u32, _)| {
        let state = if seat.is_alive { "alive" } else { "silent" };
        [
            number.to_string(),
            seat.hotkey.to_string(),
            state.to_owned(),
            or_a_dash(seat.heard_at),
        ]
    });
    text += &table::render(["SEAT", "HOTKEY", "STATE", "LAST REPORT"], seats);

    if !campaign.is_founded {
        return text
            + "Its panel was not founded when the epoch began, so each validator pays by its own \
               races. The vector below leaves those out.\n";
    }
    if campaign.credits.is_empty() {
        return text + "It had no winner when the epoch began.\n";
    }
    text += &describe_winners(campaign);
    if let Some(states) = &campaign.tree {
        text += "Gains stack, and this has become of each winner's code by now:\n";
        for winner in states {
            text += &format!("  {}: {}\n", winner.submission_id, winner.message);
        }
    }
    let leader = campaign.leader.map(|leader| leader.submission);
    text + &format!("Leader: {}\n", or_a_dash(leader))
}

fn describe_winners(campaign: &CampaignReasons) -> String {
    let mut rows = Vec::new();
    for winner in &campaign.credits {
        let mut prices = Vec::new();
        for seat in &campaign.seats {
            let price = winner.prices.get(&seat.hotkey);
            prices.push(or_a_dash(price.map(|price| format!("{price:.4}"))));
        }
        rows.push([
            winner.submission.to_string(),
            winner.hotkey.to_string(),
            or_a_dash(winner.uid),
            format!("{:.4}", winner.credit),
            prices.join(" "),
            format!("{:.2}%", winner.share * 100.0),
            winner.unpaid.unwrap_or_default().to_owned(),
        ]);
    }
    let header = [
        "WINNER",
        "HOTKEY",
        "UID",
        "CREDIT",
        "SEATS' PRICES NOW",
        "SHARE",
        "UNPAID",
    ];
    let mut text = table::render(header, rows);
    for winner in &campaign.credits {
        if let Some(arithmetic) = &winner.arithmetic {
            text += &format!("Winner {}: {arithmetic}\n", winner.submission);
        }
    }
    text
}

fn describe_agreement(validator: &Comparison) -> String {
    let epoch = or_a_dash(validator.epoch);
    match validator.agreement {
        Agreement::Equal => format!("equal the vector of epoch {epoch}"),
        Agreement::Differs => format!("DIFFER from the vector of epoch {epoch}"),
        Agreement::ProbablyDiffers => format!(
            "differ from the vector of epoch {epoch}, but a sealed commit hides whether they were \
             sent in that one"
        ),
        Agreement::Unknown => {
            "cannot be checked: they are over a day old, or from before a panel's founding"
                .to_owned()
        }
    }
}

fn or_a_dash(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}
