//! btcli's flags for choosing a wallet.

use std::path::PathBuf;

use clap::Args;
use scrutineer_chain::Keypair;
use scrutineer_config::{Account, Hotkey};

use super::CommandError;
use crate::host::wallet;

#[derive(Args)]
#[command(next_help_heading = "Wallet")]
pub(super) struct WalletFlags {
    /// The btcli wallet [default: default]
    #[arg(
        long,
        short,
        env = "BT_WALLET",
        value_name = "NAME",
        visible_alias = "wallet-name",
        alias = "wallet.name"
    )]
    pub wallet: Option<String>,
    /// The hotkey's name in it
    #[arg(
        long,
        short = 'H',
        env = "BT_WALLET_HOTKEY",
        value_name = "NAME",
        default_value = "default"
    )]
    #[arg(visible_alias = "hotkey", alias = "wallet.hotkey")]
    wallet_hotkey: String,
    /// btcli's folder of wallets
    #[arg(
        long,
        env = "BT_WALLET_PATH",
        value_name = "DIR",
        default_value = "~/.bittensor/wallets"
    )]
    #[arg(short = 'p', alias = "wallet.path")]
    wallet_path: PathBuf,
    /// Holds the password of an encrypted key [default: $BT_WALLET_PASSWORD, or a prompt]
    #[arg(long, env = "BT_WALLET_PASSWORD_FILE", value_name = "FILE")]
    wallet_password_file: Option<PathBuf>,
}

impl WalletFlags {
    fn file(&self, name: &str) -> PathBuf {
        let in_home = self
            .wallet_path
            .strip_prefix("~")
            .ok()
            .zip(std::env::home_dir());
        let folder =
            in_home.map_or_else(|| self.wallet_path.clone(), |(rest, home)| home.join(rest));
        folder
            .join(self.wallet.as_deref().unwrap_or("default"))
            .join(name)
    }

    fn open(&self, name: &str, kind: &str) -> Result<Keypair, CommandError> {
        wallet::open_file(&self.file(name), self.wallet_password_file.as_deref(), kind)
            .map_err(CommandError::bad_input)
    }

    pub fn hotkey(&self) -> Result<Keypair, CommandError> {
        self.open(&format!("hotkeys/{}", self.wallet_hotkey), "hotkey")
    }

    pub fn coldkey(&self) -> Result<Keypair, CommandError> {
        self.open("coldkey", "coldkey")
    }

    /// It asks for no password where the wallet has the public file.
    pub fn hotkey_address(&self) -> Result<Hotkey, CommandError> {
        let public =
            Keypair::load_address(&self.file(&format!("hotkeys/{}pub.txt", self.wallet_hotkey)));
        public.map(Hotkey).or_else(|_| Ok(self.hotkey()?.hotkey()))
    }

    /// Likewise.
    pub fn coldkey_address(&self) -> Result<Account, CommandError> {
        Keypair::load_address(&self.file("coldkeypub.txt"))
            .or_else(|_| Ok(self.coldkey()?.account()))
    }
}
