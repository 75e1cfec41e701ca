//! What one of the doctor's checks has found.

use scrutineer_config::redacted;
use serde::Serialize;

#[derive(Serialize)]
pub(crate) struct Check {
    pub name: &'static str,
    pub ok: bool,
    pub detail: String,
    /// What to do, if it has failed.
    pub mend: Option<&'static str>,
}

impl Check {
    pub(super) fn new(
        name: &'static str,
        outcome: Result<String, impl ToString>,
        mend: &'static str,
    ) -> Self {
        let ok = outcome.is_ok();
        Self {
            name,
            ok,
            detail: outcome.unwrap_or_else(|error| redacted(&error.to_string())),
            mend: (!ok).then_some(mend),
        }
    }
}
