//! `scrutineer campaign simulate`.

use std::path::PathBuf;

use clap::{Args, value_parser};
use scrutineer_weights::Rates;

use super::numbers::within;
use super::{Output, table};
use crate::host::errors::CommandError;
use crate::owner;
use crate::owner::simulate::Options;

#[derive(Args)]
#[command(allow_negative_numbers = true)]
pub(super) struct Arguments {
    /// A manifest whose rules for a round to use [default: those of a new campaign]
    file: Option<PathBuf>,
    /// How much one start's time varies by chance: 0.005 is 0.5%
    #[arg(long, value_parser = within(0.0..=1.0))]
    noise: f64,
    /// The share of the time that one challenger saves: 0.03 is 3%
    ///
    /// The other challengers change nothing.
    #[arg(long, value_parser = within(-1.0..=0.99))]
    gain: f64,
    /// How many rounds to simulate
    #[arg(long, default_value_t = 10_000, value_parser = value_parser!(u32).range(1..=10_000_000))]
    trials: u32,
    /// How much slower each start is than the one before: 0.002 is 0.2%
    #[arg(long, default_value_t = 0.0, value_parser = within(-0.05..=0.05))]
    drift: f64,
    /// The share of starts that run 5 to 30% slow
    #[arg(long, default_value_t = 0.0, value_parser = within(0.0..=1.0))]
    slow_starts: f64,
    /// How many times the noise has grown since the calibration
    #[arg(long, default_value_t = 1.0, value_parser = within(0.01..=100.0))]
    staleness: f64,
    /// Start with a leader that has this score [default: no leader]
    ///
    /// The challengers are then copies of it, and the gain is over it.
    #[arg(long, value_parser = within(0.0..=0.99))]
    leader_score: Option<f64>,
    /// How many challengers a round has [default: the most that the rules allow]
    #[arg(long, value_parser = value_parser!(u32).range(1..=32))]
    challengers: Option<u32>,
    /// The seed of the random numbers
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

impl Arguments {
    fn options(&self) -> Options {
        Options {
            file: self.file.clone(),
            noise: self.noise,
            gain: self.gain,
            trials: self.trials,
            drift: self.drift,
            slow_starts: self.slow_starts,
            staleness: self.staleness,
            leader_score: self.leader_score,
            challengers: self.challengers,
            seed: self.seed,
        }
    }
}

pub(super) fn simulate(arguments: &Arguments) -> Result<Output, CommandError> {
    let simulation = owner::simulate::simulate(&arguments.options())?;

    let rows = [
        row("ours", simulation.ours),
        row("reference", simulation.reference),
    ];
    let table = table::render(["RULE", "CROWNED", "STARTS", "VOID ROUNDS"], rows);
    let text = format!(
        "{table}\n{} trials of {} challenger(s). \
         A void round is played again, and its starts count.",
        simulation.scenario.trials, simulation.scenario.challengers,
    );
    Ok(Output::of(&simulation, text))
}

fn row(rule: &str, rates: Rates) -> [String; 4] {
    [
        rule.into(),
        format!("{:.3}%", rates.crowned_rate * 100.0),
        format!("{:.2}", rates.mean_engine_starts),
        format!("{:.2}", rates.mean_void_rounds),
    ]
}
