//! `scrutineer gpus`: its result as text.

use super::{Output, table};
use crate::host::errors::CommandError;
use crate::operator::gpus::{self, Reading};

pub(super) async fn gpus() -> Result<Output, CommandError> {
    let readings = gpus::gpus().await?;
    let header = ["GPU", "UUID", "MODEL", "CELSIUS", "USED MIB", "STATE"];
    let text = table::render(header, readings.gpus.iter().map(row));
    Ok(Output::of(&readings, text))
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
