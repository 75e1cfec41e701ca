//! The calls that the dev chain runs, decoded by their names in the metadata.

use parity_scale_codec::{Compact, Decode};
use scale_value::Value;
use subxt::Metadata;
use subxt::ext::scale_decode::{DecodeAsFields, Field};
use subxt::utils::{AccountId32, MultiAddress};

use crate::chain::blake2_256;
use crate::codec::SUBTENSOR;
use crate::commitments::ChannelCommitment;
use crate::state::AccountId;
use crate::weights::WeightList;
use crate::wrappers::{OnFailure, Wrapper};

const DEEPEST_NESTING: usize = 4;

#[derive(Debug, Clone)]
pub(crate) enum Call {
    Transfer {
        to: AccountId,
        amount: u64,
        keep_alive: bool,
    },
    Wrapper(Wrapper),
    Register {
        netuid: u16,
        hotkey: AccountId,
    },
    SetCommitment {
        netuid: u16,
        info: Value,
    },
    SetChannelCommitment(ChannelCommitment),
    // The oldest of the weight calls names no mechanism.
    SetWeights {
        netuid: u16,
        mechanism: Option<u8>,
        weights: WeightList,
    },
    CommitWeights {
        netuid: u16,
        mechanism: u8,
        sealed: Vec<u8>,
        round: u64,
        version: u16,
    },
}

fn plain<T: Decode>(input: &mut &[u8]) -> Option<T> {
    T::decode(input).ok()
}

fn account(address: MultiAddress<AccountId32, ()>) -> Option<AccountId> {
    if let MultiAddress::Id(AccountId32(id)) = address {
        Some(id)
    } else {
        None
    }
}

impl Call {
    /// `None` for a call that is malformed, or that the dev chain does not run.
    pub fn decode(input: &mut &[u8], metadata: &Metadata, depth: usize) -> Option<Self> {
        let [pallet, call] = plain::<[u8; 2]>(input).filter(|_| depth <= DEEPEST_NESTING)?;
        let pallet = metadata.pallet_by_call_index(pallet)?;
        let call = pallet.call_variant_by_index(call)?;
        let mut fields = call
            .fields
            .iter()
            .map(|field| Field::new(field.ty.id, None));
        macro_rules! arguments {
            () => {
                DecodeAsFields::decode_as_fields(input, &mut fields, metadata.types()).ok()?
            };
        }
        Some(match (pallet.name(), call.name.as_str()) {
            ("Balances", name @ ("transfer_keep_alive" | "transfer_allow_death")) => {
                let (to, amount) = arguments!();
                Self::Transfer {
                    to: account(to)?,
                    amount,
                    keep_alive: name == "transfer_keep_alive",
                }
            }
            ("Commitments", "set_commitment") => {
                let (netuid, info) = arguments!();
                Self::SetCommitment { netuid, info }
            }
            ("Commitments", "set_commitment_to") => {
                let (netuid, mechanism, channel, hotkey, info, most_burn) = arguments!();
                Self::SetChannelCommitment(ChannelCommitment {
                    netuid,
                    mechanism,
                    channel,
                    hotkey,
                    info,
                    most_burn,
                })
            }
            (SUBTENSOR, "burned_register") => {
                let (netuid, hotkey) = arguments!();
                Self::Register { netuid, hotkey }
            }
            (SUBTENSOR, "set_weights") => {
                let (netuid, uids, values, version_key) = arguments!();
                Self::SetWeights {
                    netuid,
                    mechanism: None,
                    weights: WeightList {
                        uids,
                        values,
                        version_key,
                    },
                }
            }
            (SUBTENSOR, "set_mechanism_weights") => {
                let (netuid, mechanism, uids, values, version_key) = arguments!();
                let weights = WeightList {
                    uids,
                    values,
                    version_key,
                };
                Self::SetWeights {
                    netuid,
                    mechanism: Some(mechanism),
                    weights,
                }
            }
            (SUBTENSOR, "commit_timelocked_weights") => {
                let (netuid, sealed, round, version) = arguments!();
                Self::CommitWeights {
                    netuid,
                    mechanism: 0,
                    sealed,
                    round,
                    version,
                }
            }
            (SUBTENSOR, "commit_timelocked_mechanism_weights") => {
                let (netuid, mechanism, sealed, round, version) = arguments!();
                Self::CommitWeights {
                    netuid,
                    mechanism,
                    sealed,
                    round,
                    version,
                }
            }
            name => Self::Wrapper(wrapper(name, input, |input| {
                Self::decode(input, metadata, depth + 1)
            })?),
        })
    }

    pub fn passes_in_safe_mode(&self) -> bool {
        matches!(
            self,
            Self::SetCommitment { .. }
                | Self::SetWeights {
                    mechanism: None,
                    ..
                }
                | Self::Wrapper(Wrapper::Multisig { .. })
        )
    }

    /// Plain commitments and weights are free of charge.
    pub fn fee(&self) -> u64 {
        match self {
            Self::Transfer { .. }
            | Self::Wrapper(_)
            | Self::Register { .. }
            | Self::SetChannelCommitment(_) => 166_247,
            _ => 0,
        }
    }
}

fn wrapper(
    name: (&str, &str),
    input: &mut &[u8],
    inner: impl Fn(&mut &[u8]) -> Option<Call>,
) -> Option<Wrapper> {
    let batch = |input: &mut &[u8], on_failure| {
        let is_batch = |call: &Call| matches!(call, Call::Wrapper(Wrapper::Batch { .. }));
        let calls = (0..plain::<Compact<u32>>(input)?.0)
            .map(|_| inner(input).filter(|call| !is_batch(call)));
        Some(Wrapper::Batch {
            calls: calls.collect::<Option<_>>()?,
            on_failure,
        })
    };
    let with_hash = |input: &mut &[u8]| {
        let (start, call) = (*input, inner(input)?);
        Some((
            blake2_256(&start[..start.len() - input.len()]),
            Some(call.into()),
        ))
    };
    match name {
        ("Utility", "batch_all") => batch(input, OnFailure::RollBack),
        ("Utility", "batch") => batch(input, OnFailure::Stop),
        ("Utility", "force_batch") => batch(input, OnFailure::GoOn),
        ("Proxy", "add_proxy") => {
            let (delegate, _kind, _delay): (_, u8, u32) = plain(input)?;
            Some(Wrapper::AddProxy {
                delegate: account(delegate)?,
            })
        }
        ("Proxy", "proxy") => {
            let (real, _kind): (_, Option<u8>) = plain(input)?;
            Some(Wrapper::Proxy {
                real: account(real)?,
                call: inner(input)?.into(),
            })
        }
        ("Multisig", "as_multi_threshold_1") => {
            let (others, (hash, call)) = (plain(input)?, with_hash(input)?);
            Some(Wrapper::Multisig {
                threshold: 1,
                others,
                since: None,
                hash,
                call,
            })
        }
        ("Multisig", name @ ("as_multi" | "approve_as_multi")) => {
            let (threshold, others, since) =
                plain(input).filter(|(threshold, _, _): &(u16, _, _)| *threshold > 1)?;
            let (hash, call) = if name == "as_multi" {
                with_hash(input)?
            } else {
                (plain(input)?, None)
            };
            let _most_weight: (Compact<u64>, Compact<u64>) = plain(input)?;
            Some(Wrapper::Multisig {
                threshold,
                others,
                since,
                hash,
                call,
            })
        }
        _ => None,
    }
}
