//! `scrutineer test-alarm`: its result as text.

use std::path::Path;

use super::{Output, table};
use crate::host::errors::CommandError;
use crate::operator::test_alarm::{self, Delivery};

pub(super) async fn test_alarm(config: &Path) -> Result<Output, CommandError> {
    let trial = test_alarm::test_alarm(config).await?;

    let rows = trial.deliveries.iter().map(row);
    let text = table::render(["TO", "ALARM", "RESULT"], rows);
    Ok(Output {
        is_no: !trial.ok,
        ..Output::of(&trial, text)
    })
}

fn row(delivery: &Delivery) -> [String; 3] {
    let result = match &delivery.error {
        Some(error) => format!("FAILED: {error}"),
        None => "delivered".to_owned(),
    };
    [delivery.to.into(), delivery.state.to_string(), result]
}
