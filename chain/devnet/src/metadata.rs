//! The metadata of a runtime: a real one, changed where later runtimes or a switch ask for it.

use std::io::Read;
use std::path::Path;

use frame_metadata::v15::RuntimeMetadataV15;
use frame_metadata::{RuntimeMetadata, RuntimeMetadataPrefixed};
use parity_scale_codec::{Decode, Encode};
use scale_info::TypeDef;

use crate::codec::misfit;
use crate::{DevnetError, later_items};

/// Newest first.
const BUILT_IN: [(u32, &[u8]); 2] = [
    (461, include_bytes!("../metadata/subtensor-461.scale")),
    (439, include_bytes!("../metadata/subtensor-439.scale")),
];
const FIRST_NULL_CONSENSUS_SPEC: u32 = 474;
pub(crate) const FIRST_CHANNEL_SPEC: u32 = 493;
const FILE_LIMIT_BYTES: u64 = 16 << 20;

pub(crate) fn of_runtime(
    spec: u32,
    file: Option<&Path>,
    without: &[String],
) -> Result<Vec<u8>, DevnetError> {
    let mut bytes = Vec::new();
    if let Some(path) = file {
        let read = std::fs::File::open(path)
            .and_then(|file| file.take(FILE_LIMIT_BYTES).read_to_end(&mut bytes));
        read.map_err(|error| misfit(format!("cannot read {}: {error}", path.display())))?;
    } else {
        let built_in = BUILT_IN.iter().find(|(version, _)| *version <= spec);
        bytes = built_in
            .ok_or_else(|| misfit(format!("none is built in for runtime {spec}; name a file")))?
            .1
            .into();
    }

    let unknown = "the file is not SCALE-encoded V15 or V16 metadata";
    let mut prefixed =
        RuntimeMetadataPrefixed::decode(&mut &bytes[..]).map_err(|_| misfit(unknown))?;
    let metadata = match &mut prefixed.1 {
        RuntimeMetadata::V15(metadata) => metadata,
        RuntimeMetadata::V16(_) if without.is_empty() => return Ok(bytes),
        RuntimeMetadata::V16(_) => {
            return Err(misfit("items can be left out of V15 metadata only"));
        }
        _ => return Err(misfit(unknown)),
    };

    if spec >= FIRST_NULL_CONSENSUS_SPEC && file.is_none() {
        later_items::add_consensus(metadata)
            .ok_or_else(|| misfit("it has no place for Null consensus"))?;
    }
    if spec >= FIRST_CHANNEL_SPEC && file.is_none() {
        later_items::add_channels(metadata)
            .ok_or_else(|| misfit("it has no place for channels"))?;
        later_items::add_commit_limit(metadata)
            .ok_or_else(|| misfit("it has no place for a limit on commits"))?;
    }
    for item in without {
        remove(metadata, item)
            .ok_or_else(|| misfit(format!("it has no storage, call or event {item}")))?;
    }
    Ok(prefixed.encode())
}

/// Encoded metadata begins with four magic bytes, and then its version.
pub(crate) fn version_of(encoded: &[u8]) -> u32 {
    encoded.get(4).map_or(0, |version| u32::from(*version))
}

fn remove(metadata: &mut RuntimeMetadataV15, item: &str) -> Option<()> {
    let (pallet, name) = item.split_once('.')?;
    let pallet = metadata
        .pallets
        .iter_mut()
        .find(|found| found.name == pallet)?;
    let entries = pallet
        .storage
        .iter_mut()
        .map(|storage| &mut storage.entries);
    let mut removed: usize = entries
        .map(|entries| entries.extract_if(.., |entry| entry.name == name).count())
        .sum();
    for list in pallet
        .calls
        .iter()
        .map(|calls| calls.ty)
        .chain(pallet.event.iter().map(|events| events.ty))
    {
        if let TypeDef::Variant(list) =
            &mut metadata.types.types.get_mut(list.id as usize)?.ty.type_def
        {
            removed += list
                .variants
                .extract_if(.., |variant| variant.name == name)
                .count();
        }
    }
    (removed > 0).then_some(())
}
