//! The metadata of a runtime: a real one, changed where later runtimes or a switch ask for it.

use std::io::Read;
use std::path::Path;

use frame_metadata::v15::RuntimeMetadataV15;
use frame_metadata::{RuntimeMetadata, RuntimeMetadataPrefixed};
use parity_scale_codec::{Decode, Encode};
use scale_info::TypeDef;

use crate::codec::metadata_error;
use crate::{DevnetError, later_items};

/// Each with the version of its runtime, newest first.
const BUILT_IN: [(u32, &[u8]); 2] = [
    (461, include_bytes!("../metadata/subtensor-461.scale")),
    (439, include_bytes!("../metadata/subtensor-439.scale")),
];
const FIRST_NULL_CONSENSUS_SPEC: u32 = 474;
pub(crate) const FIRST_CHANNEL_SPEC: u32 = 493;
const FILE_LIMIT_BYTES: u64 = 16 << 20;
const NOT_METADATA: &str = "the file is not SCALE-encoded V15 or V16 metadata";

/// The encoded metadata of runtime `spec`, built in or from `file`. Each `Pallet.Item` in `without`
/// is left out.
pub(crate) fn of_runtime(
    spec: u32,
    file: Option<&Path>,
    without: &[String],
    block_ms: u64,
) -> Result<Vec<u8>, DevnetError> {
    let bytes = match file {
        Some(path) => read_file(path)
            .map_err(|error| metadata_error(format!("cannot read {}: {error}", path.display())))?,
        None => built_in(spec)?.to_vec(),
    };

    let mut prefixed = RuntimeMetadataPrefixed::decode(&mut &bytes[..])
        .map_err(|_| metadata_error(NOT_METADATA))?;
    let metadata = match &mut prefixed.1 {
        RuntimeMetadata::V15(metadata) => metadata,
        RuntimeMetadata::V16(_) if without.is_empty() => return Ok(bytes),
        RuntimeMetadata::V16(_) => {
            return Err(metadata_error("items can be left out of V15 metadata only"));
        }
        _ => return Err(metadata_error(NOT_METADATA)),
    };

    state_the_block_time(metadata, block_ms);
    if file.is_none() {
        add_later_items(metadata, spec)?;
    }
    for item in without {
        remove(metadata, item)
            .ok_or_else(|| metadata_error(format!("it has no storage, call or event {item}")))?;
    }
    Ok(prefixed.encode())
}

fn read_file(path: &Path) -> std::io::Result<Vec<u8>> {
    let file = std::fs::File::open(path)?;
    let mut bytes = Vec::new();
    file.take(FILE_LIMIT_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > FILE_LIMIT_BYTES {
        return Err(std::io::Error::other("it is larger than 16 MiB"));
    }
    Ok(bytes)
}

/// That of the newest runtime that is not newer than `spec`.
fn built_in(spec: u32) -> Result<&'static [u8], DevnetError> {
    let Some(&(_, bytes)) = BUILT_IN.iter().find(|(version, _)| *version <= spec) else {
        let problem = format!("none is built in for runtime {spec}; name a file");
        return Err(metadata_error(problem));
    };
    Ok(bytes)
}

/// Clients turn blocks into times by this constant.
fn state_the_block_time(metadata: &mut RuntimeMetadataV15, block_ms: u64) {
    let aura = metadata.pallets.iter_mut().filter(|it| it.name == "Aura");
    for constant in aura.flat_map(|pallet| &mut pallet.constants) {
        if constant.name == "SlotDuration" {
            constant.value = block_ms.encode();
        }
    }
}

fn add_later_items(metadata: &mut RuntimeMetadataV15, spec: u32) -> Result<(), DevnetError> {
    if spec >= FIRST_NULL_CONSENSUS_SPEC {
        later_items::add_consensus(metadata)
            .ok_or_else(|| metadata_error("it has no place for Null consensus"))?;
    }
    if spec >= FIRST_CHANNEL_SPEC {
        later_items::add_channels(metadata)
            .ok_or_else(|| metadata_error("it has no place for channels"))?;
        later_items::add_commit_limit(metadata)
            .ok_or_else(|| metadata_error("it has no place for a limit on commits"))?;
    }
    Ok(())
}

/// Encoded metadata begins with four magic bytes, and then its version.
pub(crate) fn version_of(encoded: &[u8]) -> u32 {
    encoded.get(4).map_or(0, |version| u32::from(*version))
}

/// Removes the storage item, call or event `Pallet.Item`. `None` if there is none.
fn remove(metadata: &mut RuntimeMetadataV15, item: &str) -> Option<()> {
    let (pallet, name) = item.split_once('.')?;
    let pallet = metadata
        .pallets
        .iter_mut()
        .find(|found| found.name == pallet)?;

    let mut removed: usize = 0;
    if let Some(storage) = &mut pallet.storage {
        let entries = &mut storage.entries;
        removed += entries.extract_if(.., |entry| entry.name == name).count();
    }

    // A pallet's calls are the variants of one enum, and its events those of another.
    let calls = pallet.calls.as_ref().map(|calls| calls.ty.id);
    let events = pallet.event.as_ref().map(|events| events.ty.id);
    for id in calls.into_iter().chain(events) {
        let entry = metadata.types.types.get_mut(id as usize)?;
        if let TypeDef::Variant(list) = &mut entry.ty.type_def {
            let variants = &mut list.variants;
            removed += variants
                .extract_if(.., |variant| variant.name == name)
                .count();
        }
    }
    (removed > 0).then_some(())
}
