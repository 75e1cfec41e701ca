//! The replies of the runtime APIs that tell what a coldkey has staked, and what that is worth.
//!
//! The dev chain has no delegators, so all of a hotkey's stake belongs to the coldkey that owns it.
//! Each struct has the fields of Subtensor's own, in the order of their encoding.

use std::collections::BTreeMap;

use parity_scale_codec::{Compact, Encode};
use scale_value::Value;

use crate::NETUID;
use crate::codec::number;
use crate::neurons::ROOT_NETUID;
use crate::primitives::AccountId;
use crate::view::View;

/// The subnets on which a hotkey can have stake.
const NETUIDS: [u16; 2] = [ROOT_NETUID, NETUID];
const RAO_PER_UNIT: u64 = 1_000_000_000;

/// One hotkey's stake on one subnet.
#[derive(Encode)]
pub(crate) struct StakeInfo {
    hotkey: AccountId,
    coldkey: AccountId,
    netuid: Compact<u16>,
    stake: Compact<u64>,
    locked: Compact<u64>,
    emission: Compact<u64>,
    tao_emission: Compact<u64>,
    drain: Compact<u64>,
    is_registered: bool,
}

/// How much of a coldkey's stake on one subnet it may take out.
#[derive(Encode)]
pub(crate) struct StakeAvailability {
    total: Compact<u64>,
    locked: Compact<u64>,
    available: Compact<u64>,
}

#[derive(Encode)]
pub(crate) struct SubnetPrice {
    netuid: u16,
    price: u64,
}

impl View<'_> {
    /// A hotkey with no stake is left out. Nothing is locked here, and nobody is paid.
    pub fn stake_infos(&self, coldkey: AccountId) -> Vec<StakeInfo> {
        let hotkeys: Vec<AccountId> = self.get("OwnedHotkeys", vec![Value::from_bytes(coldkey)]);
        let mut infos = Vec::new();
        for netuid in NETUIDS {
            for hotkey in &hotkeys {
                infos.push(StakeInfo {
                    hotkey: *hotkey,
                    coldkey,
                    netuid: Compact(netuid),
                    stake: Compact(self.stake(hotkey, netuid)),
                    locked: Compact(0),
                    emission: Compact(0),
                    tao_emission: Compact(0),
                    drain: Compact(0),
                    is_registered: self.is_registered(hotkey, netuid),
                });
            }
        }
        infos.retain(|info| info.stake.0 > 0);
        infos
    }

    fn is_registered(&self, hotkey: &AccountId, netuid: u16) -> bool {
        let keys = vec![number(netuid), Value::from_bytes(hotkey)];
        self.find::<u16>("Uids", keys).is_some()
    }

    /// By netuid, for the subnets among `netuids` on which the coldkey has stake. `None` means all.
    pub fn stake_availability(
        &self,
        coldkey: AccountId,
        netuids: Option<&[u16]>,
    ) -> BTreeMap<u16, StakeAvailability> {
        let mut totals = BTreeMap::<u16, u64>::new();
        for info in self.stake_infos(coldkey) {
            let total = totals.entry(info.netuid.0).or_default();
            *total = total.saturating_add(info.stake.0);
        }
        totals.retain(|netuid, _| netuids.is_none_or(|asked| asked.contains(netuid)));

        totals
            .into_iter()
            .map(|(netuid, total)| (netuid, StakeAvailability::unlocked(total)))
            .collect()
    }

    pub fn alpha_prices(&self) -> Vec<SubnetPrice> {
        NETUIDS
            .into_iter()
            .map(|netuid| SubnetPrice {
                netuid,
                price: self.alpha_price(netuid),
            })
            .collect()
    }

    /// In rao for one alpha. A subnet with no pool, such as the root, trades one for one.
    pub fn alpha_price(&self, netuid: u16) -> u64 {
        if netuid != NETUID {
            return RAO_PER_UNIT;
        }
        let tao: u64 = self.of_subnet("SubnetTAO");
        let alpha: u64 = self.of_subnet("SubnetAlphaIn");
        let scaled_tao = u128::from(tao) * u128::from(RAO_PER_UNIT);
        let price = scaled_tao.checked_div(u128::from(alpha)).unwrap_or(0);
        u64::try_from(price).unwrap_or(u64::MAX)
    }
}

impl StakeAvailability {
    fn unlocked(total: u64) -> Self {
        Self {
            total: Compact(total),
            locked: Compact(0),
            available: Compact(total),
        }
    }
}
