//! A failed submission as its own miner sees it, with the words that a server keeps from the
//! public.

use scrutineer_chain::Keypair;
use serde_json::Value;

use crate::host::wallet_choice::WalletChoice;
use crate::miner::api::Api;

/// `None` where there is nothing more to see, or the wallet is not the miner's. `signer` is the
/// hotkey, if it is open.
pub(super) async fn own_view(
    api: &Api,
    path: &str,
    public: &Value,
    wallet: &WalletChoice,
    signer: Option<&Keypair>,
) -> Option<Value> {
    // The hotkey may need a password, which is asked for only if it can show something.
    let submission = &public["submission"];
    let is_withheld = submission["detail"] == "";
    if !is_withheld {
        return None;
    }
    let Some(hotkey) = key_of_miner(submission, wallet, signer) else {
        eprintln!(
            "Only its miner may read the cause. To sign for it, give that hotkey's --wallet and \
             --hotkey."
        );
        return None;
    };

    match api.get_as(&hotkey, path).await {
        Ok(body) => serde_json::from_slice(&body).ok(),
        Err(error) => {
            tracing::warn!("cannot read the cause: {error:#}");
            None
        }
    }
}

/// The wallet's hotkey, if it made `submission` and can be opened.
fn key_of_miner(
    submission: &Value,
    wallet: &WalletChoice,
    signer: Option<&Keypair>,
) -> Option<Keypair> {
    let address = match signer {
        Some(signer) => signer.hotkey(),
        None => wallet.hotkey_address().ok()?,
    };
    if submission["hotkey"] != address.to_string().as_str() {
        return None;
    }
    signer.cloned().or_else(|| wallet.hotkey().ok())
}
