//! Reads a traffic log for a campaign that is yet to be written, with its model's tokenizer.

use scrutineer_config::{Model, Workload};
use scrutineer_report::Failure;

use crate::assets::model::{self, Part};
use crate::preview::make_cache;
use crate::workload::TrafficLog;
use crate::{NewPool, PreviewError, Settings, blocking};

/// `workload` names the log's columns. The tokenizer is fetched unless it is here.
pub async fn read_traffic_log(
    settings: &Settings,
    log: &NewPool,
    workload: Workload,
    model: Model,
) -> Result<TrafficLog, PreviewError> {
    make_cache(settings)?;
    let fetched = model::folder(settings, &model, Part::Tokenizer).await;
    let folder = fetched.map_err(PreviewError::Download)?;

    let file = log.file();
    let read = blocking(move || {
        TrafficLog::read(file, &workload, &model, &folder)
            .map_err(|problem| Failure::host(format!("cannot use the log: {problem}")))
    });
    read.await.map_err(PreviewError::BadInput)
}
