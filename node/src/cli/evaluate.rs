//! `scrutineer evaluate`: its flags, and its result as text.

use std::path::PathBuf;

use clap::Args;

use super::Output;
use crate::host::errors::CommandError;
use crate::operator::evaluate::{self, Options};

#[derive(Args)]
pub(super) struct Arguments {
    /// The job's path in the store, such as `jobs/NODE/HASH/job.json`
    job: String,
    /// The worker file, which holds this host's settings
    #[arg(
        long,
        value_name = "FILE",
        default_value = "/etc/scrutineer/worker.toml"
    )]
    config: PathBuf,
    /// The GPUs that this job may use, by index or UUID [default: `docker.gpus`]
    #[arg(
        long,
        value_name = "LIST",
        env = "NVIDIA_VISIBLE_DEVICES",
        value_delimiter = ','
    )]
    gpus: Vec<String>,
    /// The cores that this job may use, such as 8-15 [default: `docker.engine_cpus`]
    ///
    /// The first is kept for the clock, and the engine gets the rest.
    #[arg(long, value_name = "LIST", env = "NOMAD_CPU_CORES")]
    cores: Option<String>,
}

pub(super) async fn evaluate(arguments: Arguments) -> Result<Output, CommandError> {
    let options = Options {
        job: arguments.job,
        config: arguments.config,
        gpus: arguments.gpus,
        cores: arguments.cores,
    };
    let evaluated = evaluate::evaluate(&options).await?;
    let text = format!(
        "The reports of {} start(s) lie beside {}.",
        evaluated.starts, options.job
    );
    Ok(Output::of(&evaluated, text))
}
