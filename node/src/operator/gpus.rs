//! `scrutineer gpus`: the host's GPUs as a node sees them.

use scrutineer_evaluator::Gpu;
use serde::Serialize;

use crate::host::errors::CommandError;

#[derive(Serialize)]
pub(crate) struct Readings {
    pub gpus: Vec<Reading>,
}

#[derive(Serialize)]
pub(crate) struct Reading {
    #[serde(flatten)]
    pub gpu: Gpu,
    /// Why an engine could not have it now.
    pub fault: Option<String>,
}

pub(crate) async fn gpus() -> Result<Readings, CommandError> {
    let found = scrutineer_evaluator::gpus().await?;
    let readings = found.into_iter().map(|gpu| Reading {
        fault: gpu.fault(),
        gpu,
    });
    Ok(Readings {
        gpus: readings.collect(),
    })
}
