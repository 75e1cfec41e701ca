//! The calls that the dev chain runs, decoded by their names in the metadata.

use parity_scale_codec::{Compact, Decode};
use scale_value::Value;
use subxt::Metadata;
use subxt::ext::scale_decode::{DecodeAsFields, Field};
use subxt::utils::{AccountId32, MultiAddress};

use crate::codec::{COMMITMENTS, SUBTENSOR};
use crate::commitments::{ChannelCommitment, fits_the_bounds};
use crate::primitives::{AccountId, Hash, blake2_256};
use crate::shield::{LONGEST_CIPHERTEXT, MEV_SHIELD};
use crate::weights::WeightList;
use crate::wrappers::{Multisig, OnFailure, Timepoint, Wrapper};

const DEEPEST_NESTING: usize = 4;
/// The price of every call that is not free.
const FEE_RAO: u64 = 166_247;

#[derive(Debug, Clone)]
pub(crate) enum Call {
    Transfer {
        to: AccountId,
        amount: u64,
        keep_alive: bool,
    },
    Wrapper(Wrapper),
    /// The carrier of an encrypted transaction.
    Shielded {
        ciphertext: Vec<u8>,
    },
    Register {
        netuid: u16,
        hotkey: AccountId,
    },
    SetCommitment {
        netuid: u16,
        info: Value,
    },
    SetChannelCommitment(ChannelCommitment),
    SetWeights {
        netuid: u16,
        /// The oldest of the weight calls names no mechanism.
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

/// Decodes the next value by its Rust type, with no help from the metadata.
fn read<T: Decode>(input: &mut &[u8]) -> Option<T> {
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
    /// `None` for a call that is malformed, or that the dev chain does not run. `depth` is the
    /// number of wrappers around it.
    pub fn decode(input: &mut &[u8], metadata: &Metadata, depth: usize) -> Option<Self> {
        if depth > DEEPEST_NESTING {
            return None;
        }
        let [pallet_index, call_index] = read::<[u8; 2]>(input)?;
        let pallet = metadata.pallet_by_call_index(pallet_index)?;
        let call = pallet.call_variant_by_index(call_index)?;

        let mut fields = call
            .fields
            .iter()
            .map(|field| Field::new(field.ty.id, None));
        // Decodes the arguments by their types in the metadata, into the tuple that receives them.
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
            (COMMITMENTS, "set_commitment") => {
                let (netuid, info) = arguments!();
                let info = Some(info).filter(fits_the_bounds)?;
                Self::SetCommitment { netuid, info }
            }
            (COMMITMENTS, "set_commitment_to") => {
                let (netuid, mechanism, channel, hotkey, info, max_burn) = arguments!();
                let info = Some(info).filter(fits_the_bounds)?;
                Self::SetChannelCommitment(ChannelCommitment {
                    netuid,
                    mechanism,
                    channel,
                    hotkey,
                    info,
                    max_burn,
                })
            }
            (MEV_SHIELD, "submit_encrypted") => {
                let ciphertext = read::<Vec<u8>>(input)?;
                if ciphertext.len() > LONGEST_CIPHERTEXT {
                    return None;
                }
                Self::Shielded { ciphertext }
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
            name => Self::Wrapper(decode_wrapper(name, input, metadata, depth + 1)?),
        })
    }

    pub fn passes_in_safe_mode(&self) -> bool {
        match self {
            Self::SetCommitment { .. } | Self::Wrapper(Wrapper::Multisig(_)) => true,
            Self::SetWeights { mechanism, .. } => mechanism.is_none(),
            _ => false,
        }
    }

    /// Plain commitments and weights are free of charge.
    pub fn fee(&self) -> u64 {
        match self {
            Self::Transfer { .. }
            | Self::Wrapper(_)
            | Self::Shielded { .. }
            | Self::Register { .. }
            | Self::SetChannelCommitment(_) => FEE_RAO,
            _ => 0,
        }
    }
}

/// `name` is the pallet's and the call's, and `depth` is that of the calls inside.
fn decode_wrapper(
    name: (&str, &str),
    input: &mut &[u8],
    metadata: &Metadata,
    depth: usize,
) -> Option<Wrapper> {
    let inner = InnerCalls { metadata, depth };
    match name {
        ("Utility", "batch_all") => inner.batch(input, OnFailure::RollBack),
        ("Utility", "batch") => inner.batch(input, OnFailure::Stop),
        ("Utility", "force_batch") => inner.batch(input, OnFailure::GoOn),
        ("Proxy", "add_proxy") => {
            let delegate = account(read(input)?)?;
            let _kind: u8 = read(input)?;
            let _delay: u32 = read(input)?;
            Some(Wrapper::AddProxy { delegate })
        }
        ("Proxy", "proxy") => {
            let real = account(read(input)?)?;
            let _kind: Option<u8> = read(input)?;
            let call = Box::new(inner.call(input)?);
            Some(Wrapper::Proxy { real, call })
        }
        ("Multisig", "as_multi_threshold_1") => {
            let others: Vec<AccountId> = read(input)?;
            let (call, call_hash) = inner.call_and_hash(input)?;
            Some(Wrapper::Multisig(Multisig {
                threshold: 1,
                others,
                since: None,
                call_hash,
                call: Some(Box::new(call)),
            }))
        }
        ("Multisig", name @ ("as_multi" | "approve_as_multi")) => {
            let threshold = read::<u16>(input).filter(|threshold| *threshold > 1)?;
            let others: Vec<AccountId> = read(input)?;
            let since: Option<Timepoint> = read(input)?;
            let (call, call_hash) = if name == "as_multi" {
                let (call, call_hash) = inner.call_and_hash(input)?;
                (Some(Box::new(call)), call_hash)
            } else {
                (None, read::<Hash>(input)?)
            };
            let _max_weight: (Compact<u64>, Compact<u64>) = read(input)?;
            Some(Wrapper::Multisig(Multisig {
                threshold,
                others,
                since,
                call_hash,
                call,
            }))
        }
        _ => None,
    }
}

/// Decodes the calls inside a wrapper.
struct InnerCalls<'a> {
    metadata: &'a Metadata,
    depth: usize,
}

impl InnerCalls<'_> {
    fn call(&self, input: &mut &[u8]) -> Option<Call> {
        Call::decode(input, self.metadata, self.depth)
    }

    /// The hash is of the call's own bytes.
    fn call_and_hash(&self, input: &mut &[u8]) -> Option<(Call, Hash)> {
        let start = *input;
        let call = self.call(input)?;
        let length = start.len() - input.len();
        Some((call, blake2_256(&start[..length])))
    }

    /// `None` for a batch that directly holds another.
    fn batch(&self, input: &mut &[u8], on_failure: OnFailure) -> Option<Wrapper> {
        let Compact(count) = read::<Compact<u32>>(input)?;
        let mut calls = Vec::new();
        for _ in 0..count {
            let call = self.call(input)?;
            if matches!(call, Call::Wrapper(Wrapper::Batch { .. })) {
                return None;
            }
            calls.push(call);
        }
        Some(Wrapper::Batch { calls, on_failure })
    }
}
