//! Items of runtimes whose metadata is not published, added to the newest that is.
//!
//! Their names, hashers and shapes follow the declarations in Subtensor's source. A function here
//! returns `None` if the metadata lacks something that it builds on.

use frame_metadata::v15::{
    PalletMetadata, RuntimeMetadataV15, StorageEntryMetadata, StorageEntryModifier,
    StorageEntryType, StorageHasher,
};
use scale_info::form::PortableForm;
use scale_info::{
    Field, Path, PortableType, Type, TypeDef, TypeDefArray, TypeDefComposite, TypeDefPrimitive,
    TypeDefTuple, TypeDefVariant, Variant,
};

use crate::codec::{COMMITMENTS, SUBTENSOR};

/// A type's place in the metadata.
type Id = u32;
type Entry = StorageEntryMetadata<PortableForm>;

pub(crate) fn add_consensus(metadata: &mut RuntimeMetadataV15) -> Option<()> {
    let empty_enum = TypeDef::Variant(TypeDefVariant {
        variants: Vec::new(),
    });
    let consensus = add_type(metadata, &["EpochConsensus"], empty_enum);
    add_variant(metadata, consensus, "Yuma", &[])?;
    add_variant(metadata, consensus, "Null", &[])?;
    add_subnet_setting(metadata, "SubnetEpochConsensus", consensus, 0)
}

pub(crate) fn add_commit_limit(metadata: &mut RuntimeMetadataV15) -> Option<()> {
    let byte = primitive(metadata, TypeDefPrimitive::U8)?;
    add_subnet_setting(metadata, "MaxTimelockedCommitsPerHotkey", byte, 10)
}

pub(crate) fn add_channels(metadata: &mut RuntimeMetadataV15) -> Option<()> {
    add_channel_call_and_events(metadata)?;
    add_channel_storage(metadata)?;
    add_burn_storage(metadata)?;

    let errors = pallet(metadata, COMMITMENTS)?.error.as_ref()?.ty.id;
    for name in [
        "MechanismDoesNotExist",
        "AccountNotAuthorized",
        "BurnPriceLimitExceeded",
        "FreeCommitmentDisabled",
    ] {
        add_variant(metadata, errors, name, &[])?;
    }
    Some(())
}

fn add_channel_call_and_events(metadata: &mut RuntimeMetadataV15) -> Option<()> {
    let byte = primitive(metadata, TypeDefPrimitive::U8)?;
    let account = type_named(metadata, "AccountId32")?;
    let tao = type_named(metadata, "TaoBalance")?;
    let hash_bytes = TypeDef::Array(TypeDefArray {
        len: 32,
        type_param: byte.into(),
    });
    let hash = add_type(metadata, &[], hash_bytes);

    // The call and both events begin with these fields.
    let target = vec![
        ("netuid", type_named(metadata, "NetUid")?),
        ("mecid", type_named(metadata, "MechId")?),
        ("channel", byte),
        ("hotkey", account),
    ];

    let mut arguments = target.clone();
    arguments.extend([
        ("info", type_named(metadata, "CommitmentInfo")?),
        ("max_burn", tao),
    ]);
    let calls = pallet(metadata, COMMITMENTS)?.calls.as_ref()?.ty.id;
    add_variant(metadata, calls, "set_commitment_to", &arguments)?;

    let mut receipt = target.clone();
    receipt.extend([
        ("coldkey", account),
        ("tao", tao),
        ("alpha_recycled", type_named(metadata, "AlphaBalance")?),
        ("new_price", tao),
        ("seq", primitive(metadata, TypeDefPrimitive::U64)?),
        ("content_hash", hash),
    ]);
    let events = pallet(metadata, COMMITMENTS)?.event.as_ref()?.ty.id;
    add_variant(metadata, events, "ChannelCommitmentRevealed", &target)?;
    add_variant(metadata, events, "CommitmentBurned", &receipt)
}

/// Each item holds for a channel what an older one holds for the plain commitment.
fn add_channel_storage(metadata: &mut RuntimeMetadataV15) -> Option<()> {
    let index = type_named(metadata, "NetUidStorageIndex")?;
    let account = type_named(metadata, "AccountId32")?;
    let byte = primitive(metadata, TypeDefPrimitive::U8)?;
    let channel_key = add_tuple(metadata, &[index, account, byte]);

    let entries = entries(metadata, COMMITMENTS)?;
    for plain in [
        "CommitmentOf",
        "RevealedCommitments",
        "UsedSpaceOf",
        "LastCommitment",
    ] {
        let mut entry = entries.iter().find(|entry| entry.name == plain)?.clone();
        let StorageEntryType::Map { hashers, key, .. } = &mut entry.ty else {
            return None;
        };
        hashers.push(StorageHasher::Identity);
        *key = channel_key.into();
        entry.name = format!("Channel{plain}");
        entries.push(entry);
    }
    Some(())
}

fn add_burn_storage(metadata: &mut RuntimeMetadataV15) -> Option<()> {
    let tao = type_named(metadata, "TaoBalance")?;
    let parameters = fields(&[
        ("enabled", primitive(metadata, TypeDefPrimitive::Bool)?),
        ("burn", tao),
        ("min_burn", tao),
        ("max_burn", tao),
        ("half_life", primitive(metadata, TypeDefPrimitive::U16)?),
        ("increase_mult", type_named(metadata, "FixedU128")?),
        (
            "last_update_block",
            primitive(metadata, TypeDefPrimitive::U64)?,
        ),
    ]);
    let shape = TypeDef::Composite(TypeDefComposite::new(parameters));
    let value = add_type(metadata, &["CommitBurnParameters"], shape);

    let index = type_named(metadata, "NetUidStorageIndex")?;
    let byte = primitive(metadata, TypeDefPrimitive::U8)?;
    let key = add_tuple(metadata, &[index, byte]);

    entries(metadata, COMMITMENTS)?.push(storage_map("CommitBurnConfig", key, value, None));
    Some(())
}

/// A map from the netuid to one byte.
fn add_subnet_setting(
    metadata: &mut RuntimeMetadataV15,
    name: &str,
    value: Id,
    default: u8,
) -> Option<()> {
    let netuid = type_named(metadata, "NetUid")?;
    entries(metadata, SUBTENSOR)?.push(storage_map(name, netuid, value, Some(default)));
    Some(())
}

fn storage_map(name: &str, key: Id, value: Id, default: Option<u8>) -> Entry {
    Entry {
        name: name.into(),
        modifier: if default.is_some() {
            StorageEntryModifier::Default
        } else {
            StorageEntryModifier::Optional
        },
        ty: StorageEntryType::Map {
            hashers: vec![StorageHasher::Identity],
            key: key.into(),
            value: value.into(),
        },
        default: vec![default.unwrap_or(0)],
        docs: Vec::new(),
    }
}

fn pallet<'a>(
    metadata: &'a mut RuntimeMetadataV15,
    name: &str,
) -> Option<&'a mut PalletMetadata<PortableForm>> {
    metadata
        .pallets
        .iter_mut()
        .find(|pallet| pallet.name == name)
}

fn entries<'a>(
    metadata: &'a mut RuntimeMetadataV15,
    pallet_name: &str,
) -> Option<&'a mut Vec<Entry>> {
    Some(&mut pallet(metadata, pallet_name)?.storage.as_mut()?.entries)
}

/// The first type of that name, in any module.
fn type_named(metadata: &RuntimeMetadataV15, name: &str) -> Option<Id> {
    let found = metadata.types.types.iter().find(|entry| {
        let segments = &entry.ty.path.segments;
        segments.last().is_some_and(|last| last == name)
    })?;
    Some(found.id)
}

fn primitive(metadata: &RuntimeMetadataV15, kind: TypeDefPrimitive) -> Option<Id> {
    let wanted = TypeDef::<PortableForm>::Primitive(kind);
    let types = &metadata.types.types;
    let found = types.iter().find(|entry| entry.ty.type_def == wanted)?;
    Some(found.id)
}

fn fields(parts: &[(&str, Id)]) -> Vec<Field<PortableForm>> {
    let mut fields = Vec::new();
    for &(name, id) in parts {
        let field = Field::<PortableForm>::new(Some(name.to_owned()), id.into(), None, Vec::new());
        fields.push(field);
    }
    fields
}

fn add_type(metadata: &mut RuntimeMetadataV15, path: &[&str], shape: TypeDef<PortableForm>) -> Id {
    let segments = path.iter().map(|segment| (*segment).to_owned());
    let path = Path::<PortableForm>::from_segments_unchecked(segments);
    let new_type = Type::<PortableForm>::new(path, [], shape, Vec::new());

    let id = metadata.types.types.len() as Id;
    metadata.types.types.push(PortableType::new(id, new_type));
    id
}

fn add_tuple(metadata: &mut RuntimeMetadataV15, parts: &[Id]) -> Id {
    let tuple = TypeDefTuple::<PortableForm> {
        fields: parts.iter().map(|&part| part.into()).collect(),
    };
    add_type(metadata, &[], TypeDef::Tuple(tuple))
}

/// Adds a variant to the enum `to`, with the index after its highest.
fn add_variant(
    metadata: &mut RuntimeMetadataV15,
    to: Id,
    name: &str,
    parts: &[(&str, Id)],
) -> Option<()> {
    let TypeDef::Variant(list) = &mut metadata.types.types.get_mut(to as usize)?.ty.type_def else {
        return None;
    };
    let index = list
        .variants
        .iter()
        .map(|variant| variant.index + 1)
        .max()
        .unwrap_or(0);
    let variant = Variant::<PortableForm>::new(name.to_owned(), fields(parts), index, Vec::new());
    list.variants.push(variant);
    Some(())
}
