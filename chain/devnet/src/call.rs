//! The calls that the dev chain runs, decoded by their names in the metadata.

use parity_scale_codec::{Compact, Decode};
use scale_value::Value;
use subxt::Metadata;
use subxt::ext::scale_decode::{DecodeAsFields, Field};
use subxt::utils::{AccountId32, MultiAddress};

use crate::codec::SUBTENSOR;
use crate::state::AccountId;
use crate::weights::WeightList;

#[derive(Debug, Clone)]
pub(crate) enum Call {
    Transfer { to: AccountId, amount: u64, keep_alive: bool },
    BatchAll(Vec<Call>),
    SetCommitment { netuid: u16, info: Value },
    SetWeights { netuid: u16, mechanism: u8, weights: WeightList },
    CommitWeights { netuid: u16, mechanism: u8, sealed: Vec<u8>, round: u64, version: u16 },
}

impl Call {
    /// `None` for a call that is malformed, or that the dev chain does not run.
    pub fn decode(input: &mut &[u8], metadata: &Metadata, in_batch: bool) -> Option<Self> {
        let [pallet, call] = <[u8; 2]>::decode(input).ok()?;
        let pallet = metadata.pallet_by_call_index(pallet)?;
        let call = pallet.call_variant_by_index(call)?;
        let mut fields = call.fields.iter().map(|field| Field::new(field.ty.id, None));
        macro_rules! arguments {
            () => {
                DecodeAsFields::decode_as_fields(input, &mut fields, metadata.types()).ok()?
            };
        }
        Some(match (pallet.name(), call.name.as_str()) {
            ("Balances", name @ ("transfer_keep_alive" | "transfer_allow_death")) => {
                let (to, amount): (MultiAddress<AccountId32, ()>, u64) = arguments!();
                let MultiAddress::Id(AccountId32(to)) = to else { return None };
                Self::Transfer { to, amount, keep_alive: name == "transfer_keep_alive" }
            }
            ("Utility", "batch_all") if !in_batch => {
                let Compact(count) = Compact::<u32>::decode(input).ok()?;
                Self::BatchAll((0..count).map(|_| Self::decode(input, metadata, true)).collect::<Option<_>>()?)
            }
            ("Commitments", "set_commitment") => {
                let (netuid, info) = arguments!();
                Self::SetCommitment { netuid, info }
            }
            (SUBTENSOR, "set_weights") => {
                let (netuid, uids, values, version_key) = arguments!();
                Self::SetWeights { netuid, mechanism: 0, weights: WeightList { uids, values, version_key } }
            }
            (SUBTENSOR, "set_mechanism_weights") => {
                let (netuid, mechanism, uids, values, version_key) = arguments!();
                Self::SetWeights { netuid, mechanism, weights: WeightList { uids, values, version_key } }
            }
            (SUBTENSOR, "commit_timelocked_weights") => {
                let (netuid, sealed, round, version) = arguments!();
                Self::CommitWeights { netuid, mechanism: 0, sealed, round, version }
            }
            (SUBTENSOR, "commit_timelocked_mechanism_weights") => {
                let (netuid, mechanism, sealed, round, version) = arguments!();
                Self::CommitWeights { netuid, mechanism, sealed, round, version }
            }
            _ => return None,
        })
    }

    /// Commitments and weights are free of charge.
    pub fn fee(&self) -> u64 {
        match self {
            Self::Transfer { .. } | Self::BatchAll(_) => 166_247,
            _ => 0,
        }
    }
}
