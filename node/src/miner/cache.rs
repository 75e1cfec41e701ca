//! The miner's folders in the user's cache, which `checkout`, `check` and `submit` share.

use scrutineer_config::private;
use scrutineer_evaluator::Settings;

use crate::host::errors::CommandError;
use crate::runner::workbench;

/// The settings of an evaluator that works in those folders.
pub(super) fn settings() -> Result<Settings, CommandError> {
    workbench::settings(None, "check")
}

/// The cache holds patched sources, and logs that quote them.
pub(super) fn make_private(settings: &Settings) {
    for folder in [&settings.data_dir, &settings.cache_dir] {
        // The gates can do without a cache, and a step that needs one reports its own error.
        if let Err(error) = private::create_folder(folder) {
            tracing::debug!("cannot make {}: {error}", folder.display());
        }
    }
}
