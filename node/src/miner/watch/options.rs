//! What a miner chooses about `scrutineer watch`.

use std::path::PathBuf;

use scrutineer_config::{Hotkey, SubmissionId};
use url::Url;

use crate::host::chain_choice::ChainChoice;
use crate::host::wallet_choice::WalletChoice;

pub(crate) struct Options {
    /// `None` means the newest that the wallet's hotkey has on chain.
    pub submission: Option<SubmissionId>,
    /// `None` means the first that answers, of those that the published campaigns list.
    pub api: Option<Url>,
    /// A folder for the submission's private logs.
    pub logs: Option<PathBuf>,
    /// Whether to look once, and not wait for the verdict.
    pub once: bool,
    /// `None` means the hotkey of the subnet's owner.
    pub publisher: Option<Hotkey>,
    pub chain: ChainChoice,
    pub wallet: WalletChoice,
}
