//! `scrutineer campaign schedule`.

use std::path::PathBuf;

use clap::{ArgGroup, Args};
use scrutineer_config::{Account, BlockNumber, Hotkey, Rao};

use crate::cli::Output;
use crate::cli::network::ChainFlags;
use crate::host::errors::CommandError;
use crate::host::hint;
use crate::owner;
use crate::owner::schedule::{NewBan, NewFee, Options, When};

#[derive(Args)]
#[command(group = ArgGroup::new("change").required(true).multiple(true))]
pub(in crate::cli) struct Arguments {
    /// The manifest
    file: PathBuf,
    /// Open the campaign
    #[arg(long, group = "change")]
    open: bool,
    /// Change the fee
    #[arg(long, value_name = "TAO", group = "change")]
    fee_tao: Option<Rao>,
    /// The account that gets that fee [default: the one that gets the last]
    #[arg(long, value_name = "ADDRESS", requires = "fee_tao")]
    recipient: Option<Account>,
    /// Ban a hotkey
    #[arg(long, value_name = "HOTKEY", group = "change", requires = "reason")]
    ban: Option<Hotkey>,
    /// Why it is banned. Everyone can read it
    #[arg(long, requires = "ban")]
    reason: Option<String>,
    /// Close the campaign
    #[arg(long, group = "change")]
    close: bool,
    /// Stop paying the winners of a closed campaign
    #[arg(long, group = "change")]
    stop_paying: bool,
    /// When, in blocks from now. Validators need 100 blocks' notice, and `publish` keeps 32 in hand
    #[arg(long = "in", value_name = "BLOCKS", default_value_t = 300)]
    blocks: u32,
    /// When, as a block's number. It needs no chain
    #[arg(long, value_name = "BLOCK", conflicts_with = "blocks")]
    at: Option<u32>,
    /// A node file, in place of the chain's flags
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
        let when = match self.at {
            Some(block) => When::At(BlockNumber(block.into())),
            None => When::InBlocks(self.blocks.into()),
        };
        Options {
            file: self.file.clone(),
            open: self.open,
            close: self.close,
            stop_paying: self.stop_paying,
            fee,
            ban,
            when,
            config: self.config.clone(),
            chain: self.chain.choice(),
        }
    }
}

pub(in crate::cli) async fn schedule(arguments: &Arguments) -> Result<Output, CommandError> {
    let scheduled = owner::schedule::schedule(&arguments.options()).await?;

    let mut text = format!(
        "It is set for block {}. Validators hear of it when you run `scrutineer campaign publish`.",
        scheduled.block
    );
    for parent in &scheduled.closed_parents {
        let name = hint::word(parent);
        text += &format!("\nIts parent, {name}, now closes at that block. Publish both.");
    }
    Ok(Output::of(&scheduled, text))
}
