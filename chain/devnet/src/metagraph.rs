//! The runtime API that describes the whole subnet in one reply, worked out from a block's storage.

use parity_scale_codec::{Compact, Decode, Encode};
use scale_info::form::PortableForm;
use scale_info::{Field, PortableRegistry, TypeDef};
use scale_value::Value;
use subxt::Metadata;
use subxt::ext::scale_decode::visitor::{IgnoreVisitor, decode_with_visitor};
use subxt::ext::scale_encode::EncodeAsType;

use crate::codec::{Codec, SUBTENSOR, list, misfit, number};
use crate::neurons::{MOST_UIDS, own_stake};
use crate::state::AccountId;
use crate::storage::Storage;
use crate::{DevnetError, NETUID};

/// The encoded reply of `SubnetInfoRuntimeApi_get_metagraph`. What the dev chain does not model is zero.
pub(crate) fn encode(
    storage: &Storage,
    codec: &Codec,
    block: u64,
    netuid: u16,
) -> Result<Vec<u8>, DevnetError> {
    const NONE: u8 = 0;
    const SOME: u8 = 1;
    if netuid != NETUID {
        return Ok(vec![NONE]);
    }

    let view = View {
        storage,
        codec,
        block,
    };
    let neurons: u16 = view.of_subnet("SubnetworkN");
    let mut known = view.settings(neurons);
    known.extend(view.columns(neurons));

    let types = codec.metadata.types();
    let mut reply = vec![SOME];
    for field in reply_fields(&codec.metadata).ok_or_else(|| misfit("it describes no metagraph"))? {
        let name = field.name.as_deref().unwrap_or_default();
        let bytes = match known.iter().find(|(known_name, _)| *known_name == name) {
            Some((_, value)) => value.encode_as_type(field.ty.id, types).map_err(misfit)?,
            None if name.ends_with("_per_hotkey") => blank(types, field.ty.id)?,
            None => blank_for_each_uid(types, field.ty.id, neurons)?,
        };
        reply.extend(bytes);
    }
    Ok(reply)
}

fn reply_fields(metadata: &Metadata) -> Option<&[Field<PortableForm>]> {
    let reply = metadata
        .runtime_api_trait_by_name("SubnetInfoRuntimeApi")?
        .method_by_name("get_metagraph")?
        .output_ty();
    let TypeDef::Variant(option) = &metadata.types().resolve(reply)?.type_def else {
        return None;
    };
    let inner = option
        .variants
        .iter()
        .find(|variant| variant.name == "Some")?
        .fields
        .first()?
        .ty
        .id;
    let TypeDef::Composite(metagraph) = &metadata.types().resolve(inner)?.type_def else {
        return None;
    };
    Some(metagraph.fields.as_slice())
}

/// Zeros decode as nought, as false, as `None` and as the empty list, so only their number has to be found.
fn blank(types: &PortableRegistry, id: u32) -> Result<Vec<u8>, DevnetError> {
    let zeros = [0u8; 256];
    let mut rest = &zeros[..];
    decode_with_visitor(&mut rest, id, types, IgnoreVisitor::new()).map_err(misfit)?;
    Ok(vec![0; zeros.len() - rest.len()])
}

/// As [`blank`], but a list is a column, which readers index by uid.
fn blank_for_each_uid(
    types: &PortableRegistry,
    id: u32,
    neurons: u16,
) -> Result<Vec<u8>, DevnetError> {
    let Some(TypeDef::Sequence(column)) = types.resolve(id).map(|found| &found.type_def) else {
        return blank(types, id);
    };
    let mut bytes = Compact(u32::from(neurons)).encode();
    bytes.extend(blank(types, column.type_param.id)?.repeat(neurons.into()));
    Ok(bytes)
}

/// The storage of one block.
struct View<'a> {
    storage: &'a Storage,
    codec: &'a Codec,
    block: u64,
}

impl View<'_> {
    fn get<T: Decode + Default>(&self, item: &str, keys: Vec<Value>) -> T {
        let key = self.codec.key(SUBTENSOR, item, keys).unwrap_or_default();
        let mut bytes = self.storage.get(&key, self.block).unwrap_or_default();
        T::decode(&mut bytes).unwrap_or_default()
    }

    fn of_subnet<T: Decode + Default>(&self, item: &str) -> T {
        self.get(item, vec![number(NETUID)])
    }

    fn of_uid<T: Decode + Default>(&self, item: &str, uid: u16) -> T {
        self.get(item, vec![number(NETUID), number(uid)])
    }

    fn owner(&self, hotkey: &AccountId) -> AccountId {
        self.get("Owner", vec![Value::from_bytes(hotkey)])
    }

    fn stake(&self, hotkey: &AccountId, netuid: u16) -> u64 {
        self.get(
            "TotalHotkeyAlpha",
            vec![Value::from_bytes(hotkey), number(netuid)],
        )
    }

    fn settings(&self, neurons: u16) -> Vec<(&'static str, Value)> {
        let since_step: u64 = self.of_subnet("BlocksSinceLastStep");
        vec![
            ("netuid", number(NETUID)),
            ("name", Value::from_bytes("devnet")),
            ("symbol", Value::from_bytes("α")),
            ("block", number(self.block)),
            (
                "network_registered_at",
                number(self.of_subnet::<u64>("NetworkRegisteredAt")),
            ),
            (
                "owner_hotkey",
                Value::from_bytes(self.of_subnet::<AccountId>("SubnetOwnerHotkey")),
            ),
            (
                "owner_coldkey",
                Value::from_bytes(self.of_subnet::<AccountId>("SubnetOwner")),
            ),
            ("tempo", number(self.of_subnet::<u16>("Tempo"))),
            ("last_step", number(self.block.saturating_sub(since_step))),
            ("blocks_since_last_step", number(since_step)),
            (
                "min_allowed_weights",
                number(self.of_subnet::<u16>("MinAllowedWeights")),
            ),
            ("max_weights_limit", number(u16::MAX)),
            (
                "weights_version",
                number(self.of_subnet::<u64>("WeightsVersionKey")),
            ),
            (
                "weights_rate_limit",
                number(self.of_subnet::<u64>("WeightsSetRateLimit")),
            ),
            ("num_uids", number(neurons)),
            ("max_uids", number(MOST_UIDS as u64)),
            ("registration_allowed", Value::bool(true)),
            (
                "commit_reveal_weights_enabled",
                Value::bool(self.of_subnet("CommitRevealWeightsEnabled")),
            ),
            (
                "commit_reveal_period",
                number(self.of_subnet::<u64>("RevealPeriodEpochs")),
            ),
        ]
    }

    fn columns(&self, neurons: u16) -> Vec<(&'static str, Value)> {
        const ROOT: u16 = 0;
        let hotkeys: Vec<AccountId> = (0..neurons).map(|uid| self.of_uid("Keys", uid)).collect();
        let registrations: Vec<u64> = (0..neurons)
            .map(|uid| self.of_uid("BlockAtRegistration", uid))
            .collect();
        let alpha: Vec<u64> = hotkeys
            .iter()
            .map(|hotkey| self.stake(hotkey, NETUID))
            .collect();
        let root_tao: Vec<u64> = hotkeys
            .iter()
            .map(|hotkey| self.stake(hotkey, ROOT))
            .collect();
        let totals = alpha
            .iter()
            .zip(&root_tao)
            .map(|(alpha, tao)| number(own_stake(*alpha, *tao)));
        let permits: Vec<bool> = self.of_subnet("ValidatorPermit");
        let updates: Vec<u64> = self.of_subnet("LastUpdate");

        vec![
            ("hotkeys", list(hotkeys.iter().map(Value::from_bytes))),
            (
                "coldkeys",
                list(
                    hotkeys
                        .iter()
                        .map(|hotkey| Value::from_bytes(self.owner(hotkey))),
                ),
            ),
            ("active", list(hotkeys.iter().map(|_| Value::bool(true)))),
            (
                "validator_permit",
                list(permits.into_iter().map(Value::bool)),
            ),
            ("last_update", list(updates.into_iter().map(number))),
            (
                "block_at_registration",
                list(registrations.into_iter().map(number)),
            ),
            ("alpha_stake", list(alpha.iter().copied().map(number))),
            ("tao_stake", list(root_tao.iter().copied().map(number))),
            ("total_stake", list(totals)),
        ]
    }
}
