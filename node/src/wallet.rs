//! Key files on disk. The hotkey's password comes from a file, the environment or a prompt.

use std::io::{IsTerminal, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::Context;
use scrutineer_chain::{Keypair, WalletError};
use scrutineer_config::{WalletSettings, decode_text};

pub(crate) const PASSWORD_VARIABLE: &str = "SCRUTINEER_WALLET_PASSWORD";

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

/// Never replaces another key.
pub(crate) fn write_key_file(path: &Path, text: &str) -> anyhow::Result<()> {
    if std::fs::read(path).is_ok_and(|present| present == text.as_bytes()) {
        return Ok(());
    }
    let write = || {
        path.parent().map(std::fs::create_dir_all).transpose()?;
        std::fs::File::options().write(true).create_new(true).mode(0o600).open(path)?.write_all(text.as_bytes())
    };
    write().with_context(|| format!("cannot write the key file {}", path.display()))
}
