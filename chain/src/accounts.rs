//! What the newest finalized block says of hotkeys and their money.

use std::collections::BTreeSet;

use scale_value::{At, Value};
use scrutineer_config::{Account, BlockNumber, Hotkey, Rao};

use crate::announced::{Part, Slot, clear_fields};
use crate::error::incompatible;
use crate::{ChainError, Client, Commitment, names};

#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Standing {
    pub head: BlockNumber,
    /// `None` if the hotkey is not registered on the subnet.
    pub uid: Option<u16>,
    pub coldkey: Account,
    /// The hotkey's plain commitment, and its block. This is where a campaign list is, and no channel replaces it.
    pub commitment: Option<(BlockNumber, Vec<u8>)>,
    /// The same, on the channel that btcli uses by default.
    on_default_channel: Option<(BlockNumber, Vec<u8>)>,
}

impl Standing {
    /// The newest submission that the hotkey has made with this program or with btcli's defaults, and its block.
    pub fn newest_submission(&self) -> Option<(BlockNumber, Commitment)> {
        let stored = self.commitment.iter().chain(&self.on_default_channel);
        let submissions =
            stored.filter_map(|(block, payload)| Some((*block, Commitment::decode(payload).ok()?)));
        submissions.max_by_key(|(block, _)| *block)
    }
}

impl Client {
    pub async fn standing(&self, hotkey: Hotkey) -> Result<Standing, ChainError> {
        let uid = (
            names::UIDS,
            vec![self.netuid(), Value::from_bytes(hotkey.0.0)],
        );
        let owner = (names::OWNER, vec![Value::from_bytes(hotkey.0.0)]);
        let plain = Slot::Plain.query(Part::Clear, self.settings.netuid, hotkey);
        let channel = Slot::DEFAULT_CHANNEL.query(Part::Clear, self.settings.netuid, hotkey);

        self.read_head(|mut state| async move {
            state
                .prefetch([uid.clone(), owner.clone(), plain.clone(), channel.clone()])
                .await?;
            Ok(Standing {
                head: state.number,
                uid: state.try_get(uid).await?,
                coldkey: Account(state.get(owner).await?),
                commitment: state.try_get(plain).await?.map(clear_fields).transpose()?,
                on_default_channel: state
                    .get_if_known(channel)
                    .await?
                    .map(clear_fields)
                    .transpose()?,
            })
        })
        .await
    }

    pub async fn owner_hotkey(&self) -> Result<Hotkey, ChainError> {
        let query = (names::OWNER_HOTKEY, vec![self.netuid()]);
        self.read_head(|mut state| async move { Ok(Hotkey(Account(state.get(query).await?))) })
            .await
    }

    /// What the account can send, before the chain's own fee.
    pub async fn balance(&self, account: Account) -> Result<Rao, ChainError> {
        let query = (names::ACCOUNT, vec![Value::from_bytes(account.0)]);
        let stored: Value = self
            .read_head(|mut state| async move { state.get(query).await })
            .await?;
        let part = |name: &str| {
            stored
                .at("data")
                .at(name)
                .map(innermost)
                .and_then(Value::as_u128)
        };
        let free =
            part("free").ok_or_else(|| incompatible(names::ACCOUNT, "it has no free balance"))?;
        let locked = part("frozen")
            .unwrap_or(0)
            .saturating_sub(part("reserved").unwrap_or(0));
        Ok(Rao(free
            .saturating_sub(locked)
            .try_into()
            .unwrap_or(u64::MAX)))
    }

    /// Every hotkey that is registered on the subnet.
    pub async fn hotkeys(&self) -> Result<BTreeSet<Hotkey>, ChainError> {
        let query = (names::NEURON_COUNT, vec![self.netuid()]);
        let count: u16 = self
            .read_head(|mut state| async move { state.get(query).await })
            .await?;
        Ok(self
            .neurons(&Vec::from_iter(0..count))
            .await?
            .into_values()
            .map(|(hotkey, _)| hotkey)
            .collect())
    }
}

/// Some runtimes wrap a balance in a type of its own.
fn innermost(value: &Value) -> &Value {
    value.at(0).map_or(value, innermost)
}
