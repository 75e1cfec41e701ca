//! `scrutineer campaign schedule`: writes an opening, a fee, a ban or a closing into a manifest, for a block to come.

use std::path::PathBuf;

use anyhow::anyhow;
use clap::{ArgGroup, Args};
use scrutineer_config::{Account, BlockNumber, Campaign, Hotkey, Rao};
use serde_json::json;

use super::draft::Draft;
use crate::cli::network::ChainFlags;
use crate::host::files::node_file;
use crate::host::errors::CommandError;
use crate::cli::Output;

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

pub(in crate::cli) async fn schedule(arguments: &Arguments) -> Result<Output, CommandError> {
    let campaign = Campaign::load(&arguments.file).map_err(CommandError::bad_input)?;
    let block = match arguments.at {
        Some(block) => BlockNumber(block.into()),
        None => {
            let chain = arguments
                .chain
                .connect(node_file(arguments.config.as_deref())?.as_ref())
                .await?;
            BlockNumber(chain.client.finalized_head().await?.0 + u64::from(arguments.blocks))
        }
    };
    let mut draft = Draft::load(&arguments.file)?;
    let blocks = [
        ("opens_at_block", arguments.open),
        ("closes_at_block", arguments.close),
        ("pays_until_block", arguments.stop_paying),
    ];
    blocks
        .iter()
        .filter(|(_, is_asked)| *is_asked)
        .try_for_each(|(key, _)| draft.set(key, block))?;
    if let Some(amount) = arguments.fee_tao {
        let last = campaign.fees.last().map(|fee| fee.recipient);
        let recipient = arguments
            .recipient
            .or(last)
            .filter(|it| *it != Account::PLACEHOLDER || amount == Rao(0));
        let recipient = recipient
            .ok_or_else(|| CommandError::bad_input(anyhow!("the fee needs a --recipient")))?;
        draft.push(
            "fees",
            json!({"from_block": block, "amount_tao": amount, "recipient": recipient}),
        )?;
    }
    if let Some(hotkey) = arguments.ban {
        draft.push(
            "bans",
            json!({"hotkey": hotkey, "from_block": block, "reason": arguments.reason.as_deref().map(str::trim)}),
        )?;
    }
    let saved = draft.save(&arguments.file)?;
    let parents = if arguments.open {
        super::next::close_parent_files(&saved, &arguments.file)?
    } else {
        String::new()
    };
    let text = format!(
        "It is set for block {block}. Validators hear of it when you run `scrutineer campaign publish`.{parents}"
    );
    Ok(Output::new(
        json!({"campaign_id": campaign.id, "block": block}),
        text,
    ))
}
