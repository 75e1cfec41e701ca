//! The key of an inference server that wants one.

pub(crate) const KEY_VARIABLE: &str = "SCRUTINEER_API_KEY";

/// `None` if the variable is unset or blank.
pub(crate) fn api_key() -> anyhow::Result<Option<String>> {
    let value = std::env::var(KEY_VARIABLE).unwrap_or_default();
    let key = value.trim();
    if key.is_empty() {
        return Ok(None);
    }
    anyhow::ensure!(
        !key.contains(char::is_control),
        "{KEY_VARIABLE} holds a line break"
    );
    Ok(Some(key.to_owned()))
}
