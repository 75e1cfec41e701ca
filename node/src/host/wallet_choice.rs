//! The btcli wallet that a user has named. Its keys are opened only when they are needed.

use std::path::PathBuf;

use scrutineer_chain::Keypair;
use scrutineer_config::{Account, Hotkey};

use super::errors::CommandError;
use super::{hint, wallet};

pub(crate) struct WalletChoice {
    /// `None` if the user named none, which means the wallet called `default`.
    pub wallet: Option<String>,
    pub hotkey_name: String,
    /// It holds all wallets, and may begin with `~`.
    pub folder: PathBuf,
    pub password_file: Option<PathBuf>,
}

impl WalletChoice {
    fn name(&self) -> &str {
        self.wallet.as_deref().unwrap_or("default")
    }

    fn expanded_folder(&self) -> PathBuf {
        match (self.folder.strip_prefix("~"), std::env::home_dir()) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => self.folder.clone(),
        }
    }

    /// The path of one of the wallet's files.
    fn file(&self, name: &str) -> PathBuf {
        self.expanded_folder().join(self.name()).join(name)
    }

    /// The flags that lead btcli to the same keys, whatever its own settings say.
    pub fn btcli_flags(&self) -> String {
        format!(
            "--wallet {} --wallet-hotkey {} --wallet-path {}",
            hint::word(self.name()),
            hint::word(&self.hotkey_name),
            hint::word(self.expanded_folder())
        )
    }

    fn open(&self, name: &str, kind: &str) -> Result<Keypair, CommandError> {
        wallet::open_file(&self.file(name), self.password_file.as_deref(), kind)
            .map_err(CommandError::bad_input)
    }

    pub fn hotkey(&self) -> Result<Keypair, CommandError> {
        self.open(&format!("hotkeys/{}", self.hotkey_name), "hotkey")
    }

    pub fn coldkey(&self) -> Result<Keypair, CommandError> {
        self.open("coldkey", "coldkey")
    }

    /// It asks for no password where the wallet has the public file.
    pub fn hotkey_address(&self) -> Result<Hotkey, CommandError> {
        let public_file = self.file(&format!("hotkeys/{}pub.txt", self.hotkey_name));
        match Keypair::load_address(&public_file) {
            Ok(account) => Ok(Hotkey(account)),
            Err(_) => Ok(self.hotkey()?.hotkey()),
        }
    }

    /// It asks for no password where the wallet has the public file.
    pub fn coldkey_address(&self) -> Result<Account, CommandError> {
        match Keypair::load_address(&self.file("coldkeypub.txt")) {
            Ok(account) => Ok(account),
            Err(_) => Ok(self.coldkey()?.account()),
        }
    }
}
