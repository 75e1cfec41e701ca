//! Opens the validator's hotkey, with a password from a file, the environment or a prompt.

use std::io::IsTerminal;

use scrutineer_chain::{Keypair, WalletError};
use scrutineer_config::{WalletSettings, decode_text};

const PASSWORD_VARIABLE: &str = "SCRUTINEER_WALLET_PASSWORD";

#[derive(Debug, thiserror::Error)]
pub(crate) enum OpenError {
    #[error(transparent)]
    KeyFile(#[from] WalletError),
    #[error("cannot read `wallet.password_file` as text")]
    PasswordFile,
    #[error("the key file is encrypted; set `wallet.password_file` or {PASSWORD_VARIABLE}, or run in a terminal")]
    NoPassword,
}

pub(crate) fn open(wallet: &WalletSettings) -> Result<Keypair, OpenError> {
    match Keypair::load(&wallet.hotkey_file(), None) {
        Err(WalletError::PasswordNeeded) => Ok(Keypair::load(&wallet.hotkey_file(), Some(&password(wallet)?))?),
        outcome => Ok(outcome?),
    }
}

fn password(wallet: &WalletSettings) -> Result<String, OpenError> {
    if let Some(path) = &wallet.password_file {
        let text = std::fs::read(path).ok().and_then(|bytes| decode_text(&bytes)).ok_or(OpenError::PasswordFile)?;
        return Ok(text.trim_end_matches(['\r', '\n']).into());
    }
    let prompt =
        || std::io::stdin().is_terminal().then(|| rpassword::prompt_password("Password of the hotkey: ").ok())?;
    std::env::var(PASSWORD_VARIABLE).ok().or_else(prompt).ok_or(OpenError::NoPassword)
}
