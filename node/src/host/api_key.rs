//! The key of an inference server that wants one.

pub(crate) const KEY_VARIABLE: &str = "SCRUTINEER_API_KEY";

pub(crate) fn api_key() -> anyhow::Result<Option<String>> {
    let key = std::env::var(KEY_VARIABLE)
        .ok()
        .map(|key| key.trim().to_owned())
        .filter(|key| !key.is_empty());
    anyhow::ensure!(
        !key.iter().any(|key| key.contains(char::is_control)),
        "{KEY_VARIABLE} holds a line break"
    );
    Ok(key)
}

