//! The btcli wallet that a user has named. Its keys are opened only when they are needed.

use std::path::PathBuf;

use scrutineer_chain::Keypair;
use scrutineer_config::{Account, Hotkey};

use super::errors::CommandError;
use super::wallet;

pub(crate) struct WalletChoice {
    /// `None` if the user named none, which means the wallet called `default`.
    pub wallet: Option<String>,
    pub hotkey_name: String,
    /// It holds all wallets, and may begin with `~`.
    pub folder: PathBuf,
    pub password_file: Option<PathBuf>,
}

impl WalletChoice {
    fn file(&self, name: &str) -> PathBuf {
        let in_home = self
            .folder
            .strip_prefix("~")
            .ok()
            .zip(std::env::home_dir());
        let folder =
            in_home.map_or_else(|| self.folder.clone(), |(rest, home)| home.join(rest));
        folder
            .join(self.wallet.as_deref().unwrap_or("default"))
            .join(name)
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
        let public =
            Keypair::load_address(&self.file(&format!("hotkeys/{}pub.txt", self.hotkey_name)));
        public.map(Hotkey).or_else(|_| Ok(self.hotkey()?.hotkey()))
    }

    /// Likewise.
    pub fn coldkey_address(&self) -> Result<Account, CommandError> {
        Keypair::load_address(&self.file("coldkeypub.txt"))
            .or_else(|_| Ok(self.coldkey()?.account()))
    }
}
