//! `scrutineer doctor`: its result as text.

use std::path::Path;

use super::{Output, table};
use crate::host::errors::CommandError;
use crate::operator::doctor::{self, Check};

pub(super) async fn doctor(config: &Path) -> Result<Output, CommandError> {
    let checkup = doctor::doctor(config).await?;

    let rows = checkup.checks.iter().map(row);
    let mut text = table::render(["CHECK", "RESULT", "DETAIL"], rows);
    for check in &checkup.checks {
        if let Some(mend) = check.mend {
            text += &format!("\n{}: {mend}", check.name);
        }
    }

    Ok(Output {
        is_no: !checkup.ok,
        ..Output::of(&checkup, text)
    })
}

fn row(check: &Check) -> [String; 3] {
    let result = if check.ok { "ok" } else { "FAILED" };
    [check.name.into(), result.into(), check.detail.clone()]
}
