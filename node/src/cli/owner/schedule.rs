//! `scrutineer campaign schedule`.

use std::path::PathBuf;

use clap::{ArgGroup, Args};
use scrutineer_config::{Account, Hotkey, Rao};
use scrutineer_protocol::words;

use crate::cli::Output;
use crate::cli::network::ChainFlags;
use crate::host::errors::CommandError;
use crate::host::hint;
use crate::owner;
use crate::owner::schedule::{NewBan, NewFee, Options, Scheduled};
use crate::owner::when::When;

#[derive(Args)]
#[command(group = ArgGroup::new("change").required(true).multiple(true))]
pub(in crate::cli) struct Arguments {
    /// The campaign's manifest
    file: PathBuf,
    /// Open the campaign
    #[arg(long, group = "change")]
    open: bool,
    /// Change the fee to this amount
    #[arg(long, value_name = "TAO", group = "change")]
    fee_tao: Option<Rao>,
    /// The account that gets that fee [default: the one that gets the last fee]
    #[arg(long, value_name = "ADDRESS", requires = "fee_tao")]
    recipient: Option<Account>,
    /// Ban this hotkey
    #[arg(long, value_name = "HOTKEY", group = "change", requires = "reason")]
    ban: Option<Hotkey>,
    /// Why it is banned. Everyone can read this
    #[arg(long, requires = "ban")]
    reason: Option<String>,
    /// Close the campaign
    #[arg(long, group = "change")]
    close: bool,
    /// Stop paying the winners of a closed campaign
    #[arg(long, group = "change")]
    stop_paying: bool,
    /// Make the change after this many blocks, or after a duration such as `6h` or `7d` [default:
    /// 300]
    ///
    /// Validators need notice, so it must be at least 150 blocks.
    #[arg(long = "in", value_name = "WAIT", value_parser = When::parse_wait)]
    wait: Option<When>,
    /// Make the change at a date in UTC, such as `2027-03-01T14:30`, or in the block with this
    /// number
    ///
    /// A number needs no chain, and is not checked without one.
    #[arg(long, value_name = "TIME", value_parser = When::parse_moment, conflicts_with = "wait")]
    at: Option<When>,
    /// Write the change even if `publish` would refuse it
    ///
    /// Use it for a campaign that is only in node files, and is not published.
    #[arg(long)]
    force: bool,
    /// A node file that gives the chain, in place of `--network` and `--netuid`
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    chain: ChainFlags,
}

impl Arguments {
    fn options(&self) -> Options {
        let fee = self.fee_tao.map(|amount| NewFee {
            amount,
            recipient: self.recipient,
        });
        let ban = self
            .ban
            .zip(self.reason.clone())
            .map(|(hotkey, reason)| NewBan { hotkey, reason });
        Options {
            file: self.file.clone(),
            open: self.open,
            close: self.close,
            stop_paying: self.stop_paying,
            fee,
            ban,
            when: self.at.or(self.wait).unwrap_or(When::USUAL),
            force: self.force,
            config: self.config.clone(),
            chain: self.chain.choice(),
        }
    }
}

pub(in crate::cli) async fn schedule(arguments: &Arguments) -> Result<Output, CommandError> {
    let scheduled = owner::schedule::schedule(&arguments.options()).await?;

    let mut text = describe_time(&scheduled);
    for parent in &scheduled.closed_parents {
        let name = hint::word(parent);
        text += &format!("\nIts parent, {name}, now closes at that block. Publish both.");
    }
    Ok(Output::of(&scheduled, text))
}

fn describe_time(scheduled: &Scheduled) -> String {
    let block = scheduled.block;
    let publish = "Validators hear of it when you run `scrutineer campaign publish`";
    match scheduled.takes_effect_in_s.zip(scheduled.publish_within_s) {
        Some((until_effect_s, to_publish_s)) => format!(
            "It is set for block {block}, in about {}. {publish}. Do that within {}.",
            words::duration(until_effect_s),
            words::duration(to_publish_s)
        ),
        None => format!(
            "It is set for block {block}. {publish}.\n\
             No chain was reached, so that block may be too soon; --config or --network checks it."
        ),
    }
}
