//! A failed submission as its own miner sees it, with the words that a server keeps from the public.

use scrutineer_chain::Keypair;
use serde_json::Value;

use super::api::Api;
use crate::cli::keys::WalletFlags;

/// `None` where there is nothing more to see, or the wallet is not the miner's. `signer` is the hotkey, if it is open.
pub(super) async fn own_view(
    api: &Api,
    path: &str,
    public: &Value,
    wallet: &WalletFlags,
    signer: Option<&Keypair>,
) -> Option<Value> {
    // The hotkey may need a password, which is asked for only if it can show something.
    if public["submission"]["detail"] != "" {
        return None;
    }
    let address = match signer {
        Some(signer) => Some(signer.hotkey()),
        None => wallet.hotkey_address().ok(),
    };
    let is_the_miner = address
        .is_some_and(|address| public["submission"]["hotkey"] == address.to_string().as_str());
    let hotkey = if is_the_miner {
        signer.cloned().or_else(|| wallet.hotkey().ok())
    } else {
        None
    };
    let Some(hotkey) = hotkey else {
        eprintln!(
            "Only its miner may read the cause. To sign for it, give that hotkey's --wallet and --hotkey."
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
