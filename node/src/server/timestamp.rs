//! Times as the API and the pages write them.

use std::time::{Duration, UNIX_EPOCH};

/// The end of the year 9999, past which RFC 3339 has no form.
const LAST_MS: u64 = 253_402_300_799_999;

/// As RFC 3339, in UTC.
pub(super) fn timestamp(unix_ms: u64) -> String {
    let time = UNIX_EPOCH + Duration::from_millis(unix_ms.min(LAST_MS));
    humantime::format_rfc3339_millis(time).to_string()
}
