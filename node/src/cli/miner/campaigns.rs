//! The flags of `scrutineer campaigns`, and its table of each campaign.

use clap::Args;
use scrutineer_config::{BlockNumber, EmissionRule, EngineKind, Hotkey};
use scrutineer_protocol::{BLOCKS_IN_A_DAY, words};
use url::Url;

use super::flags::http_url;
use crate::cli::network::ChainFlags;
use crate::cli::{Output, numbers, table};
use crate::host::errors::CommandError;
use crate::miner::campaigns::{Listing, Offer, Options, Pay};
use crate::miner::rehearsal::Lead;

const SECONDS_IN_A_DAY: u64 = 24 * 60 * 60;
const UNANSWERED: &str = "not known, since no validator answers; see --api";

#[derive(Args)]
pub(in crate::cli) struct Arguments {
    /// Show the pay for a patch that saves this share of the best time so far: 0.05 is 5%
    #[arg(long, default_value = "0.05", value_parser = numbers::within(0.001..=0.9))]
    gain: f64,
    /// The validator's server to ask [default: those that each campaign lists]
    #[arg(long, value_name = "URL", env = "SCRUTINEER_API")]
    #[arg(hide_env_values = true, value_parser = http_url)]
    api: Option<Url>,
    /// The hotkey that publishes the campaigns [default: the subnet owner's]
    #[arg(long, value_name = "HOTKEY")]
    publisher: Option<Hotkey>,
    #[command(flatten)]
    chain: ChainFlags,
}

pub(in crate::cli) async fn campaigns(arguments: &Arguments) -> Result<Output, CommandError> {
    let options = Options {
        gain: arguments.gain,
        api: arguments.api.clone(),
        publisher: arguments.publisher,
        chain: arguments.chain.choice(),
    };
    let listing = crate::miner::campaigns::campaigns(&options).await?;
    Ok(Output::of(&listing, text(&listing, arguments)))
}

fn text(listing: &Listing, arguments: &Arguments) -> String {
    let Some(first) = listing.campaigns.first() else {
        return "Every published campaign has closed.".to_owned();
    };

    let mut text = String::new();
    for offer in &listing.campaigns {
        text += &offer_table(offer, listing);
        text.push('\n');
    }
    text +=
        "Pay is at today's emission and price, if the gain is proved and nobody wins after it.\n";
    let day_s = seconds_of(BLOCKS_IN_A_DAY, listing);
    if day_s != SECONDS_IN_A_DAY {
        let day = words::duration(day_s);
        text += &format!("A day of pay is {BLOCKS_IN_A_DAY} blocks, which take {day} here.\n");
    }
    text += &format!(
        "To begin: scrutineer checkout engine --campaign {}{}",
        first.id,
        arguments.chain.choice().for_a_hint()
    );
    if let Some(publisher) = arguments.publisher {
        text += &format!(" --publisher {publisher}");
    }
    text
}

fn offer_table(offer: &Offer, listing: &Listing) -> String {
    let engine = match offer.engine {
        EngineKind::Vllm => "vLLM",
        EngineKind::Sglang => "SGLang",
    };
    let fee = match offer.fee_tao {
        Some(fee) => format!("{fee} TAO"),
        None => "none".to_owned(),
    };
    let queue = match offer.queue.waiting {
        Some(waiting) => words::queue(waiting, offer.queue.expected_wait_s),
        None => UNANSWERED.to_owned(),
    };
    let gain = format!("a {:.1}% gain", listing.gain * 100.0);

    let terms = [
        ("name", offer.name.clone()),
        ("schedule", schedule_text(offer, listing)),
        ("engine", engine.to_owned()),
        ("model", offer.model.clone()),
        ("GPUs", gpus_text(offer)),
        ("fee", fee),
        ("gains stack", stacking_text(offer).to_owned()),
        ("leader", leader_text(offer)),
        ("queue", queue),
        (gain.as_str(), prize_text(offer, listing)),
    ];
    let rows = terms.map(|(term, value)| [term.to_owned(), value]);
    let id = offer.id.to_string();
    table::render(["CAMPAIGN", id.as_str()], rows)
}

fn schedule_text(offer: &Offer, listing: &Listing) -> String {
    let mut text = if listing.block < offer.opens_at_block {
        format!("opens at {}", block_text(offer.opens_at_block, listing))
    } else {
        "open".to_owned()
    };
    if let Some(closing) = offer.closes_at_block {
        text += &format!("; closes at {}", block_text(closing, listing));
    }
    if let Some(end) = offer.pays_until_block {
        text += &format!("; pays until {}", block_text(end, listing));
    }
    text
}

fn block_text(block: BlockNumber, listing: &Listing) -> String {
    let wait_s = seconds_of(block.since(listing.block), listing);
    format!("block {block}, in about {}", words::duration(wait_s))
}

fn seconds_of(blocks: u64, listing: &Listing) -> u64 {
    blocks.saturating_mul(listing.block_ms) / 1000
}

fn gpus_text(offer: &Offer) -> String {
    match offer.gpu_count {
        0 => "none".to_owned(),
        count => format!("{count} {}", offer.gpu_names.join(" or ")),
    }
}

fn stacking_text(offer: &Offer) -> &'static str {
    if offer.stacks {
        "yes: your patch is merged onto the leader's code, and is published if it wins"
    } else {
        "no: your patch must beat the leader's alone"
    }
}

fn leader_text(offer: &Offer) -> String {
    let leader = match (offer.rivals.lead, offer.leader_speedup) {
        (Lead::Unknown, _) => return UNANSWERED.to_owned(),
        (Lead::Vacant, _) => "nobody".to_owned(),
        (Lead::Held { submission_id, .. }, None) => format!("submission {submission_id}"),
        (Lead::Held { submission_id, .. }, Some(speedup)) => {
            format!("submission {submission_id}, at {speedup:.2} times the baseline's speed")
        }
    };
    if offer.stacks {
        let least = offer.min_gain * 100.0;
        return format!("{leader}; the lead needs a gain of more than {least:.1}% on top");
    }
    format!(
        "{leader}; the lead needs a score above {:.3}",
        offer.least_score
    )
}

fn prize_text(offer: &Offer, listing: &Listing) -> String {
    if listing.gain <= offer.min_gain {
        let least = offer.min_gain * 100.0;
        return format!("earns nothing, since the lead needs more than {least:.1}%; see --gain");
    }
    let Some(prize) = &offer.prize else {
        return "not known, since the chain does not show its emission".to_owned();
    };

    let verb = if prize.counts_other_winners && prize.paying_parent.is_none() {
        "earns"
    } else {
        "earns at most"
    };
    let condition = if offer.rule == EmissionRule::Leader {
        ", while it leads"
    } else {
        ""
    };
    let mut text = format!(
        "{verb} {} a day at first, and {} after {}{condition}",
        pay_text(&prize.at_first),
        pay_text(&prize.at_the_floor),
        words::duration(seconds_of(prize.decay_blocks, listing))
    );
    if let Some(parent) = prize.paying_parent {
        text +=
            &format!("; its parent {parent} still pays, and a gain won there is not paid again");
    }
    text
}

fn pay_text(pay: &Pay) -> String {
    let alpha = format!("{:.1} alpha", pay.alpha_per_day);
    match pay.tao_per_day {
        Some(tao) => format!("{alpha} ({tao:.3} TAO)"),
        None => alpha,
    }
}
