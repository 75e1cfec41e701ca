//! Key files on disk. A password comes from a file, the environment or a prompt.

use std::io::{ErrorKind, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::Context;
use scrutineer_chain::{Keypair, WalletError};
use scrutineer_config::{NodeFile, WalletSettings, decode_text, durable, read_document};
use scrutineer_evaluator::SealingKey;

use super::wallet_names;

/// The second is btcli's.
pub(crate) const PASSWORD_VARIABLES: [&str; 2] =
    ["SCRUTINEER_WALLET_PASSWORD", "BT_WALLET_PASSWORD"];

#[derive(Debug, thiserror::Error)]
pub(crate) enum OpenError {
    #[error(transparent)]
    KeyFile(#[from] WalletError),
    #[error("cannot read the key file {}: it does not exist; {advice}", .path.display())]
    Missing { path: PathBuf, advice: String },
    #[error("cannot read the password file as text")]
    PasswordFile,
    #[error(
        "the key file is encrypted; set `wallet.password_file`, --wallet-password-file or {}, or \
         run in a terminal",
        PASSWORD_VARIABLES[0]
    )]
    NoPassword,
}

pub(crate) fn open(wallet: &WalletSettings) -> Result<Keypair, OpenError> {
    open_file(
        &wallet.hotkey_file(),
        wallet.password_file.as_deref(),
        "hotkey",
    )
}

/// `kind` names the key in a prompt.
pub(crate) fn open_file(
    path: &Path,
    password_file: Option<&Path>,
    kind: &str,
) -> Result<Keypair, OpenError> {
    match Keypair::load(path, None) {
        Err(WalletError::PasswordNeeded) => {
            let password = password(password_file, kind)?;
            Ok(Keypair::load(path, Some(&password))?)
        }
        Err(WalletError::Unreadable(path, error)) if error.kind() == ErrorKind::NotFound => {
            let advice = wallet_names::advice(&path);
            Err(OpenError::Missing { path, advice })
        }
        outcome => Ok(outcome?),
    }
}

fn password(file: Option<&Path>, kind: &str) -> Result<String, OpenError> {
    if let Some(path) = file {
        let text = std::fs::read(path)
            .ok()
            .and_then(|bytes| decode_text(&bytes))
            .ok_or(OpenError::PasswordFile)?;
        return Ok(text.trim_end_matches(['\r', '\n']).into());
    }

    for name in PASSWORD_VARIABLES {
        if let Ok(password) = std::env::var(name) {
            return Ok(password);
        }
    }

    if !std::io::stdin().is_terminal() {
        return Err(OpenError::NoPassword);
    }
    rpassword::prompt_password(format!("Password of the {kind}: "))
        .map_err(|_| OpenError::NoPassword)
}

/// It is made on first use. Where there may be a ledger, [`super::sealing_key`] must come first.
pub(crate) fn sealing_key(file: &NodeFile) -> anyhow::Result<SealingKey> {
    let path = file.sealing_key_file();
    if !path.exists() {
        write_key_file(&path, &SealingKey::generate().to_key_file())?;
    }
    read_sealing_key(&path)
}

pub(crate) fn read_sealing_key(path: &Path) -> anyhow::Result<SealingKey> {
    SealingKey::parse(&read_document(path)?)
        .with_context(|| format!("{} holds no age key", path.display()))
}

/// Never replaces another key.
pub(crate) fn write_key_file(path: &Path, text: &str) -> anyhow::Result<()> {
    if std::fs::read(path).is_ok_and(|present| present == text.as_bytes()) {
        return Ok(());
    }
    write_new_file(path, text)
        .with_context(|| format!("cannot write the key file {}", path.display()))
}

fn write_new_file(path: &Path, text: &str) -> std::io::Result<()> {
    if let Some(folder) = path.parent() {
        std::fs::create_dir_all(folder)?;
    }
    let draft = durable::draft(path, text.as_bytes())?;
    draft.persist_noclobber(path)?;
    durable::sync_folder_of(path)
}
