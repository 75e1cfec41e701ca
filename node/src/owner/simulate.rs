//! `scrutineer campaign simulate`: the real crown rule, and the reference system's, on a simulated host.

use std::path::PathBuf;

use clap::{Args, value_parser};
use scrutineer_config::Campaign;
use scrutineer_weights::{Rates, Scenario};
use serde_json::json;

use super::numbers::within;
use crate::host::errors::CommandError;
use super::{Output, table};

#[derive(Args)]
#[command(allow_negative_numbers = true)]
pub(super) struct Arguments {
    /// A manifest whose round rules to use [default: the default rules]
    file: Option<PathBuf>,
    /// The relative noise of one engine start: 0.005 is 0.5%
    #[arg(long, value_parser = within(0.0..=1.0))]
    noise: f64,
    /// The share of the time that one challenger saves: 0.03 is 3%. The others change nothing
    #[arg(long, value_parser = within(-1.0..=0.99))]
    gain: f64,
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
    /// Seat a leader with this score; the challengers are then copies of it, and the gain is over it
    #[arg(long, value_parser = within(0.0..=0.99))]
    leader_score: Option<f64>,
    /// [default: the most that the rules allow]
    #[arg(long, value_parser = value_parser!(u32).range(1..=32))]
    challengers: Option<u32>,
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

pub(super) fn simulate(arguments: &Arguments) -> Result<Output, CommandError> {
    let mut scenario = Scenario::new(arguments.noise, arguments.gain, arguments.trials);
    if let Some(file) = &arguments.file {
        scenario = scenario
            .with_rules_of(&Campaign::load_uncalibrated(file).map_err(CommandError::bad_input)?);
    }
    (scenario.drift, scenario.slow_starts, scenario.staleness) =
        (arguments.drift, arguments.slow_starts, arguments.staleness);
    (scenario.leader_score, scenario.seed) = (arguments.leader_score, arguments.seed);
    scenario.challengers = arguments.challengers.unwrap_or(scenario.challengers);

    let (ours, theirs) = (scenario.simulate(), scenario.simulate_the_reference());
    let row = |(name, rates): (&str, Rates)| {
        let [starts, voids] =
            [rates.mean_engine_starts, rates.mean_void_rounds].map(|mean| format!("{mean:.2}"));
        [
            name.into(),
            format!("{:.3}%", rates.crowned_rate * 100.0),
            starts,
            voids,
        ]
    };
    let text = format!(
        "{}\n{} trials of {} challenger(s). A void round is played again, and its starts count.",
        table::render(
            ["RULE", "CROWNED", "STARTS", "VOID ROUNDS"],
            [("ours", ours), ("reference", theirs)].map(row)
        ),
        scenario.trials,
        scenario.challengers,
    );
    let mut json = json!(ours);
    (json["reference"], json["scenario"]) = (json!(theirs), json!(scenario));
    Ok(Output::new(json, text))
}
