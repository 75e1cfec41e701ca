//! A manifest's fees, bans and validators, which an owner may change while the campaign runs.

use serde::{Deserialize, Serialize};

use crate::terms::is_default;
use crate::validate::{http_url, require};
use crate::{Account, BlockNumber, Hotkey, Rao};

/// A validator that may read the campaign's patches.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct ListedValidator {
    pub hotkey: Hotkey,
    /// An age recipient, to which miners seal their patches.
    pub sealing_key: String,
    /// Its server, where it has one.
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

/// The fee from one block until the next entry.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Fee {
    pub from_block: BlockNumber,
    #[serde(rename = "amount_tao")]
    pub amount: Rao,
    pub recipient: Account,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Ban {
    pub hotkey: Hotkey,
    pub from_block: BlockNumber,
    pub reason: String,
}
