//! The command line: flags in, text or JSON out. Results go to standard output, and progress and
//! errors to standard error. The work itself is done in `miner`, `owner`, `operator` and `demo`.
//!
//! A command's doc comment is its summary for `-h`, and its file in `help/` is its text for
//! `--help`, in Markdown. A flag's first paragraph is for `-h`, and any others are for `--help`.
//! docs/reference/commands.md is made from all of these.

mod bench;
mod calibrate;
mod check;
mod commands;
mod demo;
mod devnet;
mod diagnose;
mod doctor;
mod evaluate;
mod evidence;
mod gpus;
mod init;
mod inspect;
mod keys;
mod ledger;
mod log;
#[cfg(test)]
mod manual_tests;
mod miner;
mod network;
mod numbers;
mod output;
mod owner;
mod panel_demo;
mod prepare;
#[cfg(test)]
mod reference;
mod schedule;
mod simulate;
mod status;
mod table;
mod test_alarm;
mod weights;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::{CommandFactory, Parser, Subcommand};
use log::LogFormat;
use output::Output;
use scrutineer_config::{holds_secret, redacted};

use crate::host::errors::{CommandError, Refusal};

const EXIT_NO: u8 = 1;
const EXIT_BAD_INPUT: u8 = 2;
const EXIT_ENVIRONMENT: u8 = 3;
/// How long blocking work may hold up the exit, once the command has ended.
const SHUTDOWN_LIMIT: Duration = Duration::from_secs(5);

/// A validator for Bittensor subnets that pay for faster LLM inference.
#[derive(Parser)]
#[command(name = "scrutineer", version)]
#[command(long_about = include_str!("help/scrutineer.md"))]
struct Arguments {
    /// Print the result as one JSON object, for scripts
    #[arg(long, global = true)]
    json: bool,
    /// How to write the log on standard error
    #[arg(
        long,
        global = true,
        value_name = "FORM",
        env = "SCRUTINEER_LOG_FORMAT",
        default_value = "text"
    )]
    log_format: LogFormat,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Write a node file, which holds a validator's settings
    #[command(long_about = include_str!("help/init.md"))]
    Init(init::Arguments),
    /// Run the validator until it is interrupted
    #[command(long_about = include_str!("help/run.md"))]
    Run {
        /// The node file, which holds the validator's settings
        #[arg(long, value_name = "FILE", default_value = "node.toml")]
        config: PathBuf,
        /// Judge as usual, but only log each epoch's weights, and sign nothing
        #[arg(long)]
        dry_run: bool,
        /// Where to serve the pages and the API [default: `server.listen`, or 127.0.0.1:8640]
        ///
        /// Port 0 picks a free port.
        #[arg(long, value_name = "ADDR")]
        listen: Option<SocketAddr>,
    },
    /// Serve a node's pages and API, without running the validator
    #[command(long_about = include_str!("help/serve.md"))]
    Serve {
        /// The node file, which holds the validator's settings
        #[arg(long, value_name = "FILE", default_value = "node.toml")]
        config: PathBuf,
        /// Where to serve the pages and the API [default: `server.listen`, or 127.0.0.1:8640]
        ///
        /// Port 0 picks a free port.
        #[arg(long, value_name = "ADDR")]
        listen: Option<SocketAddr>,
    },
    /// Run one round on this host, as a Nomad job
    #[command(long_about = include_str!("help/evaluate.md"))]
    Evaluate(evaluate::Arguments),
    /// Check that a node has all that it needs, and say how to mend what it lacks
    #[command(long_about = include_str!("help/doctor.md"))]
    Doctor {
        /// The node file, which holds the validator's settings
        #[arg(long, value_name = "FILE", default_value = "node.toml")]
        config: PathBuf,
    },
    /// List this host's GPUs, and say whether an engine could have each now
    #[command(long_about = include_str!("help/gpus.md"))]
    Gpus,
    /// Show a node's health, queue, leaders, submissions and weights
    #[command(long_about = include_str!("help/status.md"))]
    Status {
        /// The node file, which holds the validator's settings
        #[arg(long, value_name = "FILE", default_value = "node.toml")]
        config: PathBuf,
        /// Exit with 1 while any alarm stands, for a monitor
        #[arg(long)]
        check: bool,
    },
    /// Send a test alarm to the node file's command and webhook
    #[command(long_about = include_str!("help/test-alarm.md"))]
    TestAlarm {
        /// The node file, which holds the validator's settings
        #[arg(long, value_name = "FILE", default_value = "node.toml")]
        config: PathBuf,
    },
    /// Print what a campaign's owner needs in order to list this validator
    #[command(long_about = include_str!("help/identity.md"))]
    Identity {
        /// The node file, which holds the validator's settings
        #[arg(long, value_name = "FILE", default_value = "node.toml")]
        config: PathBuf,
        /// Change a stopped node's sealing key
        ///
        /// First move the old key's file aside, or put the new key in its place. With no file, a
        /// key is made. A new key opens only patches that are sealed after the owner has listed it.
        #[arg(long)]
        accept_new_key: bool,
    },
    /// List the campaigns that a miner can enter, each with its fee, leader, queue and pay
    #[command(long_about = include_str!("help/campaigns.md"))]
    Campaigns(miner::campaigns::Arguments),
    /// Make a git checkout of a campaign's engine, to write a patch in
    #[command(long_about = include_str!("help/checkout.md"))]
    Checkout(miner::checkout::Arguments),
    /// Move a checkout's work onto a newer leader, or onto another campaign
    #[command(long_about = include_str!("help/rebase.md"))]
    Rebase(miner::rebase::Arguments),
    /// Try a patch with the validator's own code, before you pay for it
    #[command(long_about = include_str!("help/check.md"))]
    Check(Box<miner::check::Arguments>),
    /// Check a patch, upload it, pay the fee and enter it in a campaign
    #[command(long_about = include_str!("help/submit.md"))]
    Submit(Box<miner::submit::Arguments>),
    /// Follow a submission to its verdict
    #[command(long_about = include_str!("help/watch.md"))]
    Watch(miner::watch::Arguments),
    /// Turn a campaign's winners into commits, an image and a report
    #[command(long_about = include_str!("help/release.md"))]
    Release(owner::release::Arguments),
    /// Run a whole contest on this machine, with real vLLM or SGLang on the CPU
    #[command(long_about = include_str!("help/demo.md"))]
    Demo(demo::Arguments),
    /// Run a small local chain, for trying a subnet
    #[command(long_about = include_str!("help/devnet.md"))]
    Devnet(devnet::Arguments),
    /// Measure a server's throughput and latency
    #[command(long_about = include_str!("help/bench.md"))]
    Bench(Box<bench::Arguments>),
    /// Name the root cause in the log of an engine or a build
    #[command(long_about = include_str!("help/diagnose.md"))]
    Diagnose(diagnose::Arguments),
    /// Inspect a patch, with no campaign or Docker
    #[command(subcommand)]
    Patch(PatchCommand),
    /// Read what a miner has put on chain
    #[command(subcommand)]
    Commitment(CommitmentCommand),
    /// Write, test and publish campaigns, as a subnet's owner
    #[command(subcommand)]
    Campaign(CampaignCommand),
    /// Export, check and import a validator's signed log
    #[command(subcommand)]
    Evidence(evidence::Command),
    /// Work out the weights from the chain, and explain them
    #[command(subcommand)]
    Weights(weights::Command),
    /// Check, back up and restore a node's database
    #[command(subcommand)]
    Ledger(ledger::Command),
    /// Print a script that completes commands and flags in a shell
    #[command(long_about = include_str!("help/completions.md"))]
    Completions {
        /// The shell to print it for
        shell: clap_complete::Shell,
    },
}

#[derive(Subcommand)]
enum CommitmentCommand {
    /// Show the fields of a miner's commitment
    #[command(long_about = include_str!("help/commitment-decode.md"))]
    Decode {
        /// The commitment's text. Put it in quotes, since it holds `|`
        payload: String,
    },
}

#[derive(Subcommand)]
enum CampaignCommand {
    /// Write a campaign's manifest for vLLM or SGLang
    #[command(long_about = include_str!("help/campaign-init.md"))]
    Init(Box<owner::init::Arguments>),
    /// Convert a campaign of Pareton, the reference system, into a manifest
    #[command(long_about = include_str!("help/campaign-import.md"))]
    Import {
        /// The campaign's JSON file
        file: PathBuf,
    },
    /// Find what would make a campaign unfair or impossible to run, and show its costs
    #[command(long_about = include_str!("help/campaign-check.md"))]
    Check {
        /// The campaign's manifest
        file: PathBuf,
        /// Exit with 1 if the campaign is not ready to publish
        #[arg(long)]
        strict: bool,
    },
    /// Write an opening, a fee, a ban or a closing into a manifest
    #[command(long_about = include_str!("help/campaign-schedule.md"))]
    Schedule(owner::schedule::Arguments),
    /// List a validator in manifests, and perhaps give it a seat on their panels
    #[command(long_about = include_str!("help/campaign-add-validator.md"))]
    AddValidator(Box<owner::validators::AddArguments>),
    /// Take a validator out of manifests, and off their panels
    #[command(long_about = include_str!("help/campaign-remove-validator.md"))]
    RemoveValidator(owner::validators::Arguments),
    /// Put a list of campaigns on chain, for validators and miners to follow
    #[command(long_about = include_str!("help/campaign-publish.md"))]
    Publish(owner::publish::Arguments),
    /// Write a campaign's successor, whose baseline includes the leader's patch
    #[command(long_about = include_str!("help/campaign-next.md"))]
    Next(owner::next::Arguments),
    /// Show a campaign's first requests as an engine gets them
    #[command(long_about = include_str!("help/campaign-prompts.md"))]
    Prompts(owner::prompts::Arguments),
    /// Build a campaign's baseline, and prove that patches reach the running engine
    #[command(long_about = include_str!("help/campaign-prepare.md"))]
    Prepare(prepare::Arguments),
    /// Measure a campaign's noise and its limits on output, and write them into its manifest
    #[command(long_about = include_str!("help/campaign-calibrate.md"))]
    Calibrate(calibrate::Arguments),
    /// Show how often a patch with a known gain takes the lead
    #[command(long_about = include_str!("help/campaign-simulate.md"))]
    Simulate(simulate::Arguments),
    /// Play the contest's rules against a program that stands for miners and hosts
    #[command(long_about = include_str!("help/campaign-play.md"))]
    Play,
}

#[derive(Subcommand)]
enum PatchCommand {
    /// Run a validator's first checks on a patch, against any folder
    #[command(long_about = include_str!("help/patch-inspect.md"))]
    Inspect(inspect::Arguments),
}

/// Runs the `scrutineer` command line on the process's arguments.
pub fn main() -> ExitCode {
    let Arguments {
        json: as_json,
        log_format,
        command,
    } = parse_arguments();
    log_format.start();

    let (error, code) = match run_to_its_end(command, as_json) {
        Ok(None) => return ExitCode::SUCCESS,
        Ok(Some(output)) => return finish(&output, as_json),
        Err(CommandError::BadInput(error)) => (error, EXIT_BAD_INPUT),
        Err(CommandError::Environment(error)) => match error.downcast::<Refusal>() {
            Ok(refusal) => return finish(&Output::of_refusal(&refusal), as_json),
            Err(error) => (error, EXIT_ENVIRONMENT),
        },
    };
    log_format.report(&error);
    if as_json {
        Output::of_error(&error).print(as_json);
    }
    code.into()
}

fn parse_arguments() -> Arguments {
    Arguments::try_parse().unwrap_or_else(|error| {
        // clap repeats a value that it refuses, and that may be a secret.
        let message = error.to_string();
        if error.use_stderr() && holds_secret(&message) {
            eprint!("{}", redacted(&message));
            std::process::exit(error.exit_code());
        }
        error.exit()
    })
}

fn run_to_its_end(command: Command, as_json: bool) -> Result<Option<Output>, CommandError> {
    let runtime = tokio::runtime::Runtime::new()?;
    let outcome = runtime.block_on(Box::pin(dispatch(command, as_json)));
    runtime.shutdown_timeout(SHUTDOWN_LIMIT);
    outcome
}

fn finish(output: &Output, as_json: bool) -> ExitCode {
    if !output.is_printed {
        output.print(as_json);
    }
    if output.is_no {
        EXIT_NO.into()
    } else if output.has_error {
        EXIT_ENVIRONMENT.into()
    } else {
        ExitCode::SUCCESS
    }
}

/// `None` if the command has printed its result itself, because it goes on running after that.
async fn dispatch(command: Command, as_json: bool) -> Result<Option<Output>, CommandError> {
    let output = match command {
        Command::Init(arguments) => init::init(arguments)?,
        Command::Run {
            config,
            dry_run,
            listen,
        } => commands::run(config, listen, dry_run).await?,
        Command::Serve { config, listen } => {
            commands::serve(&config, listen, as_json).await?;
            return Ok(None);
        }
        Command::Evaluate(arguments) => evaluate::evaluate(arguments).await?,
        Command::Doctor { config } => doctor::doctor(&config).await?,
        Command::Gpus => gpus::gpus().await?,
        Command::Status { config, check } => status::status(&config, check)?,
        Command::TestAlarm { config } => test_alarm::test_alarm(&config).await?,
        Command::Identity {
            config,
            accept_new_key,
        } => commands::identity(&config, accept_new_key)?,
        Command::Campaigns(arguments) => miner::campaigns::campaigns(&arguments).await?,
        Command::Checkout(arguments) => miner::checkout::checkout(&arguments).await?,
        Command::Rebase(arguments) => miner::rebase::rebase(&arguments).await?,
        Command::Check(arguments) => miner::check::check(&arguments, as_json).await?,
        Command::Submit(arguments) => miner::submit::submit(&arguments).await?,
        Command::Watch(arguments) => miner::watch::watch(&arguments).await?,
        Command::Release(arguments) => owner::release::release(&arguments).await?,
        Command::Demo(arguments) => return demo::demo(arguments, as_json).await,
        Command::Devnet(arguments) => return devnet::devnet(arguments, as_json).await,
        Command::Bench(arguments) => bench::bench(&arguments).await?,
        Command::Diagnose(arguments) => diagnose::diagnose(&arguments)?,
        Command::Patch(PatchCommand::Inspect(arguments)) => inspect::inspect(arguments).await?,
        Command::Commitment(CommitmentCommand::Decode { payload }) => {
            commands::decode_commitment(&payload)?
        }
        Command::Campaign(command) => return dispatch_campaign(command).await,
        Command::Evidence(command) => evidence::dispatch(command).await?,
        Command::Weights(command) => weights::dispatch(command).await?,
        Command::Ledger(command) => ledger::dispatch(command).await?,
        Command::Completions { shell } => commands::completions(shell, Arguments::command()),
    };
    Ok(Some(output))
}

async fn dispatch_campaign(command: CampaignCommand) -> Result<Option<Output>, CommandError> {
    let output = match command {
        CampaignCommand::Init(arguments) => owner::init::init(&arguments).await?,
        CampaignCommand::Import { file } => owner::import::import(&file)?,
        CampaignCommand::Check { file, strict } => check::check(&file, strict).await?,
        CampaignCommand::Schedule(arguments) => owner::schedule::schedule(&arguments).await?,
        CampaignCommand::AddValidator(arguments) => owner::validators::add(&arguments).await?,
        CampaignCommand::RemoveValidator(arguments) => {
            owner::validators::remove(&arguments).await?
        }
        CampaignCommand::Publish(arguments) => owner::publish::publish(&arguments).await?,
        CampaignCommand::Next(arguments) => owner::next::next(&arguments).await?,
        CampaignCommand::Prompts(arguments) => owner::prompts::prompts(&arguments).await?,
        CampaignCommand::Prepare(arguments) => prepare::prepare(&arguments).await?,
        CampaignCommand::Calibrate(arguments) => calibrate::calibrate(&arguments).await?,
        CampaignCommand::Simulate(arguments) => simulate::simulate(&arguments)?,
        CampaignCommand::Play => {
            crate::owner::play::play(std::io::stdin().lock(), std::io::stdout().lock())?;
            return Ok(None);
        }
    };
    Ok(Some(output))
}
