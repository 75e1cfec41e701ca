//! Faults and changes that can be thrown on a running dev chain, written as short commands.

#[cfg(test)]
mod reference;

use std::path::PathBuf;
use std::str::FromStr;

use clap::builder::BoolishValueParser;
use clap::{ArgAction, CommandFactory, Parser, Subcommand, ValueEnum};
use scrutineer_config::{Account, Rao};

use crate::DevnetError;
use crate::primitives::{AccountId, dev_account};

/// `[BLOCK] NAME [VALUE…]`, such as `keep-blocks 256` or `100 upgrade 493 --transaction-version 2`.
#[derive(Debug, Clone)]
pub struct Switch {
    pub(crate) at_block: u64,
    pub(crate) action: Action,
    /// Its words on one line, from which it parses again.
    pub(crate) line: String,
}

#[derive(Debug, Clone, Parser)]
#[command(
    name = "switch",
    no_binary_name = true,
    disable_help_subcommand = true,
    disable_help_flag = true
)]
pub(crate) enum Action {
    #[command(flatten)]
    Endpoint(EndpointFault),
    #[command(flatten)]
    Chain(ChainFault),
    #[command(flatten)]
    Subnet(Change),
    /// End these FAULTS, each named as its switch is; with no name, end every fault of the
    /// endpoint and the chain
    Mend { faults: Vec<LastingFault> },
    /// Make BLOCKS blocks at once
    Skip { blocks: u32 },
}

/// The faults that last until they are mended.
#[derive(Debug, Clone, Copy, ValueEnum)]
pub(crate) enum LastingFault {
    KeepBlocks,
    Stall,
    Lag,
    FinalityEvery,
    Silent,
    RateLimit,
    RetryAfter,
    Forbid,
    DropAfterSubmit,
    LoseTransactions,
    RefuseBodies,
    HoldPool,
    LoseReveals,
    FailWeights,
    Bookkeeping,
}

#[derive(Debug, Clone, Copy, Subcommand)]
pub(crate) enum EndpointFault {
    /// The endpoint forgets the state of all but the newest BLOCKS, as a lite node does
    KeepBlocks { blocks: u64 },
    /// The endpoint answers, but its finalized head stays where it is, or at BLOCK
    Stall { block: Option<u64> },
    /// The endpoint's finalized head moves, but BLOCKS behind the chain's
    Lag { blocks: u64 },
    /// The endpoint announces finalized blocks only once in BLOCKS
    FinalityEvery { blocks: std::num::NonZeroU64 },
    /// The endpoint accepts connections and answers nothing
    Silent,
    /// The endpoint takes PER_SECOND requests, and then refuses more, and new connections with HTTP
    /// 429
    RateLimit { per_second: u64 },
    /// The endpoint refuses in the public gateway's words, and asks for a wait of SECONDS
    RetryAfter { seconds: u64 },
    /// The endpoint refuses new connections with HTTP 403
    Forbid,
    /// The endpoint closes its sockets now, with code 1008
    CloseSockets,
    /// The endpoint drops its sockets now
    DropSockets,
    /// The endpoint takes the next transaction, and drops its sockets before it answers
    DropAfterSubmit,
    /// The endpoint accepts transactions and passes none on
    LoseTransactions,
    /// The endpoint sends no block's extrinsics, as if each block were too large
    RefuseBodies,
}

#[derive(Debug, Clone, Subcommand)]
pub(crate) enum ChainFault {
    /// Transactions wait in the pool, and no block includes them
    HoldPool,
    /// Timelocked weights are dropped at their reveal, with no event
    LoseReveals,
    /// Weight calls get into a block, and fail there with the ERROR of that name
    FailWeights { error: String },
    /// Every block begins with this many TRANSFERS that the chain makes itself
    Bookkeeping { transfers: u16 },
    /// The chain upgrades its runtime to version SPEC; it also takes --transaction-version N,
    /// --metadata FILE and --without Pallet.Item
    Upgrade {
        spec: u32,
        /// The new runtime's transaction version
        #[arg(long, value_name = "N", default_value_t = 1)]
        transaction_version: u32,
        /// A file with the new runtime's metadata, in place of the built-in one
        #[arg(long, value_name = "FILE")]
        metadata: Option<PathBuf>,
        /// An item that the new runtime lacks, as Pallet.Item; repeat it for several
        #[arg(long, value_name = "ITEM")]
        without: Vec<String>,
    },
}

/// What owners, stakers and the runtime do to a subnet.
#[derive(Debug, Clone, Subcommand)]
pub(crate) enum Change {
    /// HOTKEY takes UID, and its holder is deregistered; a key is an SS58 address or a URI such as
    /// //Ferdie
    Register {
        uid: u16,
        #[arg(value_parser = account)]
        hotkey: AccountId,
    },
    /// The holder of UID swaps to HOTKEY: on all subnets, which leaves the old key to anyone, or
    /// only on NETUID
    SwapHotkey {
        uid: u16,
        #[arg(value_parser = account)]
        hotkey: AccountId,
        netuid: Option<u16>,
    },
    /// The owner of UID swaps to COLDKEY
    SwapColdkey {
        uid: u16,
        #[arg(value_parser = account)]
        coldkey: AccountId,
    },
    /// UID gains or loses its validator permit
    Permit {
        uid: u16,
        #[arg(action = ArgAction::Set, value_parser = BoolishValueParser::new())]
        on_or_off: bool,
    },
    /// UID has this much ALPHA staked on this subnet, and ROOT_TAO on the root subnet
    Stake {
        uid: u16,
        alpha: Rao,
        root_tao: Option<Rao>,
    },
    /// UID lends half of its stake to CHILD_UID
    Child { uid: u16, child_uid: u16 },
    /// A validator needs a stake weight of AMOUNT to set weights
    StakeThreshold { amount: Rao },
    /// Weights must carry this version KEY
    VersionKey { key: u64 },
    /// Weights must have at least COUNT entries
    MinWeights { count: u16 },
    /// A validator may send weights once in BLOCKS
    WeightsRateLimit { blocks: u64 },
    /// The subnet has COUNT mechanisms
    Mechanisms {
        #[arg(value_parser = clap::value_parser!(u8).range(1..=16))]
        count: u8,
    },
    /// The subnet turns to Null consensus, which runtimes from 474 on show in storage
    NullConsensus,
    /// The holder of UID becomes the subnet's owner
    SubnetOwner { uid: u16 },
    /// The subnet is removed, and HOTKEY registers a new one under its netuid
    ReuseNetuid {
        #[arg(value_parser = account)]
        hotkey: AccountId,
    },
    /// The owner sets the tempo to BLOCKS, which starts the schedule afresh
    Tempo {
        #[arg(value_parser = clap::value_parser!(u16).range(1..))]
        blocks: u16,
    },
    /// The chain is in safe mode for BLOCKS, and 0 ends it
    ///
    /// Only `set_commitment`, `set_weights` and multisig calls pass meanwhile.
    SafeMode { blocks: u16 },
    /// Turns free commitments on or off; it needs runtime 493
    ///
    /// Off puts a burn of 0.1 TAO on channel 0 of mechanism 0, which stops `set_commitment`.
    FreeCommitments {
        #[arg(action = ArgAction::Set, value_parser = BoolishValueParser::new())]
        on_or_off: bool,
    },
    /// A hotkey may make COUNT timelocked weight commits in an epoch; it needs runtime 493
    CommitLimit { count: u8 },
}

fn account(text: &str) -> Result<AccountId, String> {
    if text.starts_with("//") {
        dev_account(text).map_err(|error| error.to_string())
    } else {
        text.parse()
            .map(|Account(id)| id)
            .map_err(|error| error.to_string())
    }
}

impl Switch {
    /// Every switch with its values, and what it does.
    pub fn list() -> Vec<(String, String)> {
        Action::command()
            .get_subcommands()
            .map(|switch| (usage(switch), effect(switch)))
            .collect()
    }
}

/// Such as `stake UID ALPHA [ROOT_TAO]`.
fn usage(switch: &clap::Command) -> String {
    let mut words = vec![switch.get_name().to_owned()];
    for value in switch.get_positionals() {
        let name = value.get_id().as_str().to_uppercase();
        if value.is_required_set() {
            words.push(name);
        } else {
            words.push(format!("[{name}]"));
        }
    }
    words.join(" ")
}

fn effect(switch: &clap::Command) -> String {
    switch
        .get_about()
        .map(ToString::to_string)
        .unwrap_or_default()
}

impl FromStr for Switch {
    type Err = DevnetError;

    fn from_str(text: &str) -> Result<Self, DevnetError> {
        let mut words = text.split_whitespace().peekable();
        let at_block: Option<u64> = words.peek().and_then(|word| word.parse().ok());
        if at_block.is_some() {
            words.next();
        }
        if words.peek().is_none() {
            return Err(DevnetError::Switch("it names no switch".into()));
        }

        let action = Action::try_parse_from(words)
            .map_err(|error| DevnetError::Switch(cause_in_one_line(&error)))?;
        Ok(Self {
            at_block: at_block.unwrap_or(0),
            action,
            line: Vec::from_iter(text.split_whitespace()).join(" "),
        })
    }
}

/// Clap's message, without its heading and its usage text.
fn cause_in_one_line(error: &clap::Error) -> String {
    let message = error.to_string().replace("subcommand", "switch");
    let before_usage = message.split("Usage:").next().unwrap_or_default();
    let cause = before_usage.trim_start_matches("error:");
    cause.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_fault_is_mended_under_the_name_of_its_switch() {
        let switches = Action::command();
        for fault in LastingFault::value_variants() {
            let name = fault.to_possible_value().unwrap();
            assert!(
                switches.find_subcommand(name.get_name()).is_some(),
                "{fault:?}"
            );
        }
    }

    #[test]
    fn a_bad_switch_is_refused_in_one_line_that_names_the_cause() {
        for (text, cause) in [
            ("9 stal", "stall"),
            ("lag", "BLOCKS"),
            ("register 1 nobody", "nobody"),
            ("mend permit", "hold-pool"),
            ("", "switch"),
        ] {
            let message = text.parse::<Switch>().unwrap_err().to_string();
            assert!(
                message.contains(cause) && !message.contains('\n'),
                "{message}"
            );
        }
    }
}
