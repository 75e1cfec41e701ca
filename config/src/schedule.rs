//! A manifest's fees, bans and validators, which an owner may change while the campaign runs.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::terms::is_default;
use crate::validate::{http_url, require};
use crate::{Account, BlockNumber, Hotkey, Rao};

/// The validators that may read the campaign's patches. Miners encrypt each patch for all of them.
/// `scrutineer identity` prints a validator's entry.
///
/// The list may change at any time. In a published campaign, a validator that is added, or that
/// gets another key, receives no patch for the first 100 blocks. That gives operators time to stop
/// following an owner whose hotkey was stolen.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct ListedValidator {
    /// The validator's hotkey.
    pub hotkey: Hotkey,
    /// The public key to which miners encrypt their patches for this validator. It is an age key of
    /// 62 characters, which begins with `age1`.
    pub sealing_key: String,
    /// The `https://` or `http://` address of the validator's server, if it has one. Other
    /// validators ask there for patches that they could not fetch, and a new validator asks there
    /// for the panel's latest state.
    #[serde(default, skip_serializing_if = "is_default")]
    pub url: Option<String>,
}

impl ListedValidator {
    pub(crate) fn check(&self, key: &str) -> Result<(), String> {
        let is_age_key = self.sealing_key.starts_with("age1") && self.sealing_key.len() == 62;
        require(
            is_age_key,
            &format!("{key}.sealing_key"),
            "must be an age1… key, as `scrutineer identity` prints it",
        )?;
        if let Some(url) = &self.url {
            http_url(&format!("{key}.url"), url)?;
        }
        Ok(())
    }
}

/// What a miner must pay for each submission. Judging a patch takes GPU time, and without a fee
/// anyone could fill the queue with junk.
///
/// Each entry holds from its block until the next entry, so list them in rising order of
/// `from_block`. Give one for the opening block, even if the campaign is free.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Fee {
    /// The first block at which this fee is due.
    pub from_block: BlockNumber,
    /// The fee, such as `0.15` or `"0.15"`, with at most nine decimals. An amount of 0 makes
    /// submitting free.
    #[serde(rename = "amount_tao")]
    pub amount: Rao,
    /// The account to which miners transfer the fee.
    pub recipient: Account,
}

/// The miners that are shut out of the campaign. A banned miner can neither submit nor lead, and
/// its wins pay nothing from the first epoch that begins at or after the ban.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Ban {
    /// The miner's hotkey. The ban binds every miner that has had this key between the campaign's
    /// opening and `from_block`, and follows each to any key that it swaps to. To keep a miner out
    /// of a new campaign, ban the key that it has at the opening.
    pub hotkey: Hotkey,
    /// The block from which the ban holds.
    pub from_block: BlockNumber,
    /// Why the miner is banned. Everyone can read it.
    pub reason: String,
}
