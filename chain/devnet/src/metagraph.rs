//! The runtime API that describes the whole subnet in one reply, worked out from a block's storage.

use parity_scale_codec::{Compact, Encode};
use scale_info::form::PortableForm;
use scale_info::{Field, PortableRegistry, TypeDef};
use scale_value::Value;
use subxt::Metadata;
use subxt::ext::scale_decode::visitor::{IgnoreVisitor, decode_with_visitor};
use subxt::ext::scale_encode::EncodeAsType;

use crate::codec::{list, metadata_error, number};
use crate::neurons::{MAX_UIDS, ROOT_NETUID, own_stake};
use crate::primitives::AccountId;
use crate::view::View;
use crate::{DevnetError, NETUID};

/// The encoded reply of `SubnetInfoRuntimeApi_get_metagraph`. What the dev chain does not model is
/// zero.
pub(crate) fn encode(view: &View, netuid: u16) -> Result<Vec<u8>, DevnetError> {
    // The reply is an `Option`, and these are its tags.
    const NONE: u8 = 0;
    const SOME: u8 = 1;
    if netuid != NETUID {
        return Ok(vec![NONE]);
    }

    let uid_count: u16 = view.of_subnet("SubnetworkN");
    let mut known = view.settings(uid_count);
    known.extend(view.amounts());
    known.extend(view.columns(uid_count));

    let metadata = &view.codec.metadata;
    let types = metadata.types();
    let fields =
        reply_fields(metadata).ok_or_else(|| metadata_error("it describes no metagraph"))?;
    let mut reply = vec![SOME];
    for field in fields {
        let name = field.name.as_deref().unwrap_or_default();
        let bytes = match known.iter().find(|(known_name, _)| *known_name == name) {
            Some((_, value)) => value
                .encode_as_type(field.ty.id, types)
                .map_err(metadata_error)?,
            // A list by hotkey is no column, so it can stay empty.
            None if name.ends_with("_per_hotkey") => blank(types, field.ty.id)?,
            None => blank_for_each_uid(types, field.ty.id, uid_count)?,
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
    let some = option
        .variants
        .iter()
        .find(|variant| variant.name == "Some")?;
    let inner = some.fields.first()?.ty.id;
    let TypeDef::Composite(metagraph) = &metadata.types().resolve(inner)?.type_def else {
        return None;
    };
    Some(metagraph.fields.as_slice())
}

/// The encoding of a type's empty value. Zero bytes decode as 0, false, `None` and the empty list,
/// so this only has to find how many of them the type takes.
fn blank(types: &PortableRegistry, id: u32) -> Result<Vec<u8>, DevnetError> {
    let zeros = [0u8; 256];
    let mut rest = &zeros[..];
    decode_with_visitor(&mut rest, id, types, IgnoreVisitor::new()).map_err(metadata_error)?;
    Ok(vec![0; zeros.len() - rest.len()])
}

/// As [`blank`], but a list is a column, which readers index by uid.
fn blank_for_each_uid(
    types: &PortableRegistry,
    id: u32,
    uid_count: u16,
) -> Result<Vec<u8>, DevnetError> {
    let Some(TypeDef::Sequence(column)) = types.resolve(id).map(|found| &found.type_def) else {
        return blank(types, id);
    };
    let mut bytes = Compact(u32::from(uid_count)).encode();
    bytes.extend(blank(types, column.type_param.id)?.repeat(uid_count.into()));
    Ok(bytes)
}

impl View<'_> {
    fn stakes(&self, hotkeys: &[AccountId], netuid: u16) -> Vec<u64> {
        hotkeys
            .iter()
            .map(|hotkey| self.stake(hotkey, netuid))
            .collect()
    }

    /// The reply's fields that describe the subnet, by name.
    fn settings(&self, uid_count: u16) -> Vec<(&'static str, Value)> {
        let symbol: Vec<u8> = self.of_subnet("TokenSymbol");
        let registered_at: u64 = self.of_subnet("NetworkRegisteredAt");
        let owner_hotkey: AccountId = self.of_subnet("SubnetOwnerHotkey");
        let owner_coldkey: AccountId = self.of_subnet("SubnetOwner");
        let tempo: u16 = self.of_subnet("Tempo");
        let since_step: u64 = self.of_subnet("BlocksSinceLastStep");
        let min_weights: u16 = self.of_subnet("MinAllowedWeights");
        let version_key: u64 = self.of_subnet("WeightsVersionKey");
        let rate_limit: u64 = self.of_subnet("WeightsSetRateLimit");
        let commit_reveal: bool = self.of_subnet("CommitRevealWeightsEnabled");
        let reveal_period: u64 = self.of_subnet("RevealPeriodEpochs");

        vec![
            ("netuid", number(NETUID)),
            ("name", Value::from_bytes("devnet")),
            ("symbol", Value::from_bytes(symbol)),
            ("block", number(self.block)),
            ("network_registered_at", number(registered_at)),
            ("owner_hotkey", Value::from_bytes(owner_hotkey)),
            ("owner_coldkey", Value::from_bytes(owner_coldkey)),
            ("tempo", number(tempo)),
            ("last_step", number(self.block.saturating_sub(since_step))),
            ("blocks_since_last_step", number(since_step)),
            ("min_allowed_weights", number(min_weights)),
            ("max_weights_limit", number(u16::MAX)),
            ("weights_version", number(version_key)),
            ("weights_rate_limit", number(rate_limit)),
            ("num_uids", number(uid_count)),
            ("max_uids", number(MAX_UIDS as u64)),
            ("registration_allowed", Value::bool(true)),
            ("commit_reveal_weights_enabled", Value::bool(commit_reveal)),
            ("commit_reveal_period", number(reveal_period)),
        ]
    }

    /// The reply's fields that give the pool, the emission and the price of a uid, by name.
    fn amounts(&self) -> [(&'static str, Value); 4] {
        let items = [
            ("tao_in", "SubnetTAO"),
            ("alpha_in", "SubnetAlphaIn"),
            ("alpha_out_emission", "SubnetAlphaOutEmission"),
            ("burn", "Burn"),
        ];
        items.map(|(field, item)| (field, number(self.of_subnet::<u64>(item))))
    }

    /// The reply's fields that hold one value for each uid, by name.
    fn columns(&self, uid_count: u16) -> Vec<(&'static str, Value)> {
        let hotkeys: Vec<AccountId> = (0..uid_count).map(|uid| self.of_uid("Keys", uid)).collect();
        let coldkeys = hotkeys.iter().map(|hotkey| self.owner(hotkey));
        let registrations =
            (0..uid_count).map(|uid| number(self.of_uid::<u64>("BlockAtRegistration", uid)));
        let permits: Vec<bool> = self.of_subnet("ValidatorPermit");
        let permits = permits.into_iter().map(Value::bool);
        let updates: Vec<u64> = self.of_subnet("LastUpdate");
        let consensus: Vec<u16> = self.of_subnet("Consensus");

        let alpha = self.stakes(&hotkeys, NETUID);
        let root_tao = self.stakes(&hotkeys, ROOT_NETUID);
        let totals = alpha
            .iter()
            .zip(&root_tao)
            .map(|(alpha, tao)| number(own_stake(*alpha, *tao)));

        vec![
            ("hotkeys", list(hotkeys.iter().map(Value::from_bytes))),
            ("coldkeys", list(coldkeys.map(Value::from_bytes))),
            ("active", list(hotkeys.iter().map(|_| Value::bool(true)))),
            ("validator_permit", list(permits)),
            ("last_update", list(updates.into_iter().map(number))),
            ("consensus", list(consensus.into_iter().map(number))),
            ("block_at_registration", list(registrations)),
            ("alpha_stake", list(alpha.iter().copied().map(number))),
            ("tao_stake", list(root_tao.iter().copied().map(number))),
            ("total_stake", list(totals)),
        ]
    }
}
