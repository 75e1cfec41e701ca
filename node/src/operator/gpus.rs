//! `scrutineer gpus`: the host's GPUs as a node sees them.

use scrutineer_evaluator::Gpu;
use serde::Serialize;
use serde_json::json;

use crate::host::errors::CommandError;
use super::{Output, table};

#[derive(Serialize)]
struct Reading {
    #[serde(flatten)]
    gpu: Gpu,
    fault: Option<String>,
}

pub(super) async fn gpus() -> Result<Output, CommandError> {
    let found = scrutineer_evaluator::gpus().await?;
    let readings = Vec::from_iter(found.into_iter().map(|gpu| Reading {
        fault: gpu.fault(),
        gpu,
    }));
    let text = table::render(
        ["GPU", "UUID", "MODEL", "CELSIUS", "USED MIB", "STATE"],
        readings.iter().map(row),
    );
    Ok(Output::new(json!({"gpus": readings}), text))
}

fn row(Reading { gpu, fault }: &Reading) -> [String; 6] {
    [
        gpu.index.to_string(),
        gpu.uuid.clone(),
        gpu.name.clone(),
        gpu.celsius
            .map_or("-".into(), |celsius| celsius.to_string()),
        gpu.memory_used_bytes
            .map_or("-".into(), |bytes| (bytes >> 20).to_string()),
        fault.clone().unwrap_or("is free".into()),
    ]
}
