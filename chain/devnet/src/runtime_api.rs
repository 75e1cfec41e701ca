//! The runtime's APIs, whose inputs and outputs are SCALE-encoded.

use std::collections::BTreeMap;

use parity_scale_codec::{Compact, Decode, DecodeAll, Encode};
use subxt::ext::frame_decode::extrinsics::decode_extrinsic;

use crate::call::Call;
use crate::chain::Chain;
use crate::codec::{Codec, SPEC_NAME};
use crate::primitives::AccountId;
use crate::view::View;
use crate::{DevnetError, metadata, metagraph};

#[derive(Debug, thiserror::Error)]
pub(crate) enum ApiError {
    #[error("Exported method {0} is not found")]
    NoMethod(String),
    #[error("the input does not decode")]
    Input,
    #[error("the dev chain does not run this call, so it has no fee")]
    NoFee,
    #[error(transparent)]
    Metadata(#[from] DevnetError),
}

/// Answers from the state of `block`.
pub(crate) fn call(
    chain: &Chain,
    block: u64,
    method: &str,
    input: &[u8],
) -> Result<Vec<u8>, ApiError> {
    let codec = chain.codec_at(block);
    let metadata_version = metadata::version_of(&codec.encoded_metadata);
    let view = View {
        storage: &chain.storage,
        codec: &codec,
        block,
    };

    Ok(match method {
        "Core_version" => RuntimeVersion::of(&codec).encode(),
        "Metadata_metadata_versions" => vec![metadata_version].encode(),
        "Metadata_metadata_at_version" => {
            let is_served = decode::<u32>(input)? == metadata_version;
            is_served.then_some(&codec.encoded_metadata).encode()
        }
        "AccountNonceApi_account_nonce" => {
            let account: AccountId = decode(input)?;
            chain.nonce_at(&account, block).encode()
        }
        "TransactionPaymentApi_query_info" => DispatchInfo::of(input, &codec)?.encode(),
        "SubnetInfoRuntimeApi_get_metagraph" => metagraph::encode(&view, decode(input)?)?,
        "SwapRuntimeApi_current_alpha_price" => view.alpha_price(decode(input)?).encode(),
        "SwapRuntimeApi_current_alpha_price_all" => view.alpha_prices().encode(),
        "StakeInfoRuntimeApi_get_stake_info_for_coldkey" => {
            view.stake_infos(decode(input)?).encode()
        }
        "StakeInfoRuntimeApi_get_stake_info_for_coldkeys" => {
            let coldkeys: Vec<AccountId> = decode(input)?;
            let infos = coldkeys.into_iter().map(|key| (key, view.stake_infos(key)));
            Vec::from_iter(infos).encode()
        }
        "StakeInfoRuntimeApi_get_stake_availability_for_coldkeys" => {
            let (coldkeys, netuids): (Vec<AccountId>, Option<Vec<u16>>) = decode(input)?;
            let by_coldkey = coldkeys
                .into_iter()
                .map(|key| (key, view.stake_availability(key, netuids.as_deref())));
            BTreeMap::from_iter(by_coldkey).encode()
        }
        // A basket holds root dividends, and the dev chain pays none.
        "BetaBasketRuntimeApi_get_root_basket_owed" => 0u64.encode(),
        "BetaBasketRuntimeApi_get_root_basket_positions" => {
            Vec::<(AccountId, u64, u64)>::new().encode()
        }
        other => return Err(ApiError::NoMethod(other.into())),
    })
}

fn decode<T: Decode>(mut input: &[u8]) -> Result<T, ApiError> {
    T::decode_all(&mut input).map_err(|_| ApiError::Input)
}

/// Substrate's `RuntimeVersion`, with the fields in the order of their encoding.
#[derive(Encode)]
pub(crate) struct RuntimeVersion {
    pub spec_name: String,
    pub impl_name: String,
    pub authoring_version: u32,
    pub spec_version: u32,
    pub impl_version: u32,
    /// Always empty.
    pub apis: Vec<u8>,
    pub transaction_version: u32,
    pub state_version: u8,
}

impl RuntimeVersion {
    pub fn of(codec: &Codec) -> Self {
        Self {
            spec_name: SPEC_NAME.into(),
            impl_name: SPEC_NAME.into(),
            authoring_version: 1,
            spec_version: codec.spec_version,
            impl_version: 1,
            apis: Vec::new(),
            transaction_version: codec.transaction_version,
            state_version: 1,
        }
    }
}

/// Substrate's `RuntimeDispatchInfo`, with the fields in the order of their encoding.
#[derive(Encode)]
struct DispatchInfo {
    /// Time and proof size. The dev chain weighs no call.
    weight: (Compact<u64>, Compact<u64>),
    class: u8,
    partial_fee: u64,
}

impl DispatchInfo {
    /// `input` is an extrinsic, whose signature need not be valid, and then its length.
    fn of(input: &[u8], codec: &Codec) -> Result<Self, ApiError> {
        const NORMAL_CLASS: u8 = 0;
        let (extrinsic, _length) = input.split_last_chunk::<4>().ok_or(ApiError::Input)?;
        let metadata = &codec.metadata;
        let mut cursor = extrinsic;
        let parts = decode_extrinsic(&mut cursor, metadata, metadata.types())
            .map_err(|_| ApiError::Input)?;

        let mut call_bytes = &extrinsic[parts.call_data_range()];
        let call = Call::decode(&mut call_bytes, metadata, 0).ok_or(ApiError::NoFee)?;
        Ok(Self {
            weight: (Compact(0), Compact(0)),
            class: NORMAL_CLASS,
            partial_fee: call.fee(),
        })
    }
}
