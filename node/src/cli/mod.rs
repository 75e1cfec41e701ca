//! The command line: flags in, text or JSON out. Results go to standard output, and progress and
//! errors to standard error. The work itself is done in `miner`, `owner`, `operator` and `demo`.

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
struct Arguments {
    /// Print one JSON object on standard output
    #[arg(long, global = true)]
    json: bool,
    /// The form of the log on standard error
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
    /// Write a node file
    Init(init::Arguments),
    /// Run the validator until it is interrupted
    Run {
        /// The node file
        #[arg(long, value_name = "FILE", default_value = "node.toml")]
        config: PathBuf,
        /// Judge as usual, but log each epoch's weights and sign nothing
        #[arg(long)]
        dry_run: bool,
        /// Where to serve the pages and the API [default: `server.listen`, or 127.0.0.1:8640]
        #[arg(long, value_name = "ADDR")]
        listen: Option<SocketAddr>,
    },
    /// Serve the pages and the API alone, read-only; it works beside a running node
    Serve {
        /// The node file
        #[arg(long, value_name = "FILE", default_value = "node.toml")]
        config: PathBuf,
        /// Port 0 picks a free one [default: `server.listen`, or 127.0.0.1:8640]
        #[arg(long, value_name = "ADDR")]
        listen: Option<SocketAddr>,
    },
    /// Run one round's starts on this host, for a node that has given it to Nomad; it needs no
    /// wallet
    Evaluate(evaluate::Arguments),
    /// Check the campaigns, wallet, endpoints, permit, Docker, GPUs and disk
    Doctor {
        /// The node file
        #[arg(long, value_name = "FILE", default_value = "node.toml")]
        config: PathBuf,
    },
    /// List the host's GPUs, and say of each whether an engine could have it now
    Gpus,
    /// Show health, the queue, leaders, submissions and the last weights; it works beside a running
    /// node
    Status {
        /// The node file
        #[arg(long, value_name = "FILE", default_value = "node.toml")]
        config: PathBuf,
        /// Exit with 1 unless the node's health is green, for a monitor
        #[arg(long)]
        check: bool,
    },
    /// Raise and clear an alarm called `test`, through the node file's command and webhook
    TestAlarm {
        /// The node file
        #[arg(long, value_name = "FILE", default_value = "node.toml")]
        config: PathBuf,
    },
    /// Print this validator's entry for a campaign's manifest: its hotkey, sealing key and URL
    Identity {
        /// The node file
        #[arg(long, value_name = "FILE", default_value = "node.toml")]
        config: PathBuf,
        /// Give up a stopped node's sealing key for the one in its key file, or else for a new one
        #[arg(long)]
        accept_new_key: bool,
    },
    /// List the campaigns that a miner can enter, each with its fee, leader, queue and pay
    Campaigns(miner::campaigns::Arguments),
    /// Make a git checkout of a campaign's baseline, and show its terms
    Checkout(miner::checkout::Arguments),
    /// Try a patch with the validator's own code: gates, build, verification and timing
    Check(Box<miner::check::Arguments>),
    /// Check a patch, upload it, pay the fee and commit. After an interruption, run it again: it
    /// never pays twice
    Submit(Box<miner::submit::Arguments>),
    /// Follow a submission to its verdict
    Watch(miner::watch::Arguments),
    /// Write a campaign's winners as a `git am` series, an image of those that you accept, and a
    /// report
    Release(owner::release::Arguments),
    /// Run the whole job on a dev chain, with real vLLM or SGLang on the CPU
    Demo(demo::Arguments),
    /// Run a dev chain with netuid 1: //Alice owns and validates; //Bob, //Charlie, //Dave and
    /// //Eve mine
    Devnet(devnet::Arguments),
    /// Stream completions from a server, and measure its throughput and latency
    Bench(Box<bench::Arguments>),
    /// Name the root cause in an engine's or a build's log
    Diagnose(diagnose::Arguments),
    /// Work with patches
    #[command(subcommand)]
    Patch(PatchCommand),
    /// Work with commitment payloads
    #[command(subcommand)]
    Commitment(CommitmentCommand),
    /// Work with campaign manifests
    #[command(subcommand)]
    Campaign(CampaignCommand),
    /// Work with signed evidence
    #[command(subcommand)]
    Evidence(evidence::Command),
    /// Work with weights
    #[command(subcommand)]
    Weights(weights::Command),
    /// Check, back up and restore the ledger
    #[command(subcommand)]
    Ledger(ledger::Command),
    /// Print a script that completes commands and flags in a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Subcommand)]
enum CommitmentCommand {
    /// Parse a payload
    Decode { payload: String },
}

#[derive(Subcommand)]
enum CampaignCommand {
    /// Write a commented manifest for vLLM or SGLang, with its image and model pinned
    Init(Box<owner::init::Arguments>),
    /// Convert the reference system's campaign JSON, print it as TOML, and list what cannot be
    /// honoured
    Import { file: PathBuf },
    /// Find what would make a campaign unfair or unrunnable; print its hash, what it can detect,
    /// what a verdict costs, and what it burns
    Check {
        file: PathBuf,
        /// Exit with 1 if it is not ready to publish
        #[arg(long)]
        strict: bool,
    },
    /// Write an opening, a fee, a ban or a closing into a manifest
    Schedule(owner::schedule::Arguments),
    /// List a validator in manifests, and perhaps give it a seat on their panels
    AddValidator(Box<owner::validators::AddArguments>),
    /// Take a validator out of manifests, and off their panels
    RemoveValidator(owner::validators::Arguments),
    /// Commit a list of campaigns on chain, for validators and miners to follow
    Publish(owner::publish::Arguments),
    /// Write a campaign's successor, whose baseline includes the winner's patch
    Next(owner::next::Arguments),
    /// Show the first requests of the workload as an engine gets them, and their lengths
    Prompts(owner::prompts::Arguments),
    /// Fetch and build the baseline, and prove with canary patches that changes reach the running
    /// engine
    Prepare(prepare::Arguments),
    /// Measure noise and verification limits on this host, and write them into the manifest
    Calibrate(calibrate::Arguments),
    /// Show how often the race gives the lead to a patch with a known gain
    Simulate(simulate::Arguments),
    /// Play the contest's rules against a program that stands for miners and hosts, in JSON lines
    Play,
}

#[derive(Subcommand)]
enum PatchCommand {
    /// Run the gates on a patch, against any folder; it needs git, and no Docker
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
    output.print(as_json);
    if output.is_no {
        EXIT_NO.into()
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
        Command::Check(arguments) => miner::check::check(&arguments).await?,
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
