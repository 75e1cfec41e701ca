//! btcli's flags for choosing a wallet.

use std::path::PathBuf;

use clap::Args;

use crate::host::wallet_choice::WalletChoice;

#[derive(Args)]
#[command(next_help_heading = "Wallet")]
pub(super) struct WalletFlags {
    /// The name of the btcli wallet [default: `default`]
    #[arg(
        long,
        short,
        env = "BT_WALLET",
        value_name = "NAME",
        visible_alias = "wallet-name",
        alias = "wallet.name"
    )]
    pub wallet: Option<String>,
    /// The hotkey's name in that wallet
    #[arg(
        long,
        short = 'H',
        env = "BT_WALLET_HOTKEY",
        value_name = "NAME",
        default_value = "default"
    )]
    #[arg(visible_alias = "hotkey", alias = "wallet.hotkey")]
    wallet_hotkey: String,
    /// The folder that holds btcli's wallets
    #[arg(
        long,
        env = "BT_WALLET_PATH",
        value_name = "DIR",
        default_value = "~/.bittensor/wallets"
    )]
    #[arg(short = 'p', alias = "wallet.path")]
    wallet_path: PathBuf,
    /// A file with the password of an encrypted key [default: `$SCRUTINEER_WALLET_PASSWORD`,
    /// `$BT_WALLET_PASSWORD`, or a prompt]
    #[arg(long, env = "BT_WALLET_PASSWORD_FILE", value_name = "FILE")]
    wallet_password_file: Option<PathBuf>,
}

impl WalletFlags {
    pub fn choice(&self) -> WalletChoice {
        WalletChoice {
            wallet: self.wallet.clone(),
            hotkey_name: self.wallet_hotkey.clone(),
            folder: self.wallet_path.clone(),
            password_file: self.wallet_password_file.clone(),
        }
    }
}
