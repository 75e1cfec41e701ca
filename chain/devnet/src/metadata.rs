//! The metadata of a runtime: a real one, changed where later runtimes or a switch ask for it.

use std::io::Read;
use std::path::Path;

use frame_metadata::v15::{RuntimeMetadataV15, StorageEntryType};
use frame_metadata::{RuntimeMetadata, RuntimeMetadataPrefixed};
use parity_scale_codec::{Decode, Encode};
use scale_info::form::PortableForm;
use scale_info::{PortableType, Type, TypeDef, TypeDefVariant, Variant};

use crate::DevnetError;
use crate::codec::{SUBTENSOR, misfit};

/// Newest first.
const BUILT_IN: [(u32, &[u8]); 2] = [
    (461, include_bytes!("../metadata/subtensor-461.scale")),
    (439, include_bytes!("../metadata/subtensor-439.scale")),
];
const FIRST_NULL_CONSENSUS_SPEC: u32 = 474;
const FILE_LIMIT_BYTES: u64 = 16 << 20;

pub(crate) fn of_runtime(spec: u32, file: Option<&Path>, without: &[String]) -> Result<Vec<u8>, DevnetError> {
    let mut bytes = Vec::new();
    if let Some(path) = file {
        let read = std::fs::File::open(path).and_then(|file| file.take(FILE_LIMIT_BYTES).read_to_end(&mut bytes));
        read.map_err(|error| misfit(format!("cannot read {}: {error}", path.display())))?;
    } else {
        let built_in = BUILT_IN.iter().find(|(version, _)| *version <= spec);
        bytes = built_in.ok_or_else(|| misfit(format!("none is built in for runtime {spec}; name a file")))?.1.into();
    }
    let not_v15 = || misfit("the file is not SCALE-encoded V15 metadata");
    let mut prefixed = RuntimeMetadataPrefixed::decode(&mut &bytes[..]).map_err(|_| not_v15())?;
    let RuntimeMetadata::V15(metadata) = &mut prefixed.1 else { return Err(not_v15()) };
    if spec >= FIRST_NULL_CONSENSUS_SPEC && file.is_none() {
        add_consensus(metadata).ok_or_else(|| misfit("it has no Tempo"))?;
    }
    for item in without {
        remove(metadata, item).ok_or_else(|| misfit(format!("it has no storage, call or event {item}")))?;
    }
    Ok(prefixed.encode())
}

/// No metadata that holds this item is at hand. Like `Tempo`, it is a map from the netuid.
fn add_consensus(metadata: &mut RuntimeMetadataV15) -> Option<()> {
    let id = metadata.types.types.len() as u32;
    let variants = (0..).zip(["Yuma", "Null"]).map(|(index, name)| Variant::new(name.into(), vec![], index, vec![]));
    let path = scale_info::Path::from_segments_unchecked(["EpochConsensus".into()]);
    let consensus = Type::<PortableForm>::new(path, [], TypeDefVariant::new(variants), Vec::new());
    metadata.types.types.push(PortableType::new(id, consensus));

    let entries = &mut metadata.pallets.iter_mut().find(|pallet| pallet.name == SUBTENSOR)?.storage.as_mut()?.entries;
    let mut entry = entries.iter().find(|entry| entry.name == "Tempo")?.clone();
    let StorageEntryType::Map { value, .. } = &mut entry.ty else { return None };
    (*value, entry.name, entry.default) = (id.into(), "SubnetEpochConsensus".into(), vec![0]);
    entries.push(entry);
    Some(())
}

fn remove(metadata: &mut RuntimeMetadataV15, item: &str) -> Option<()> {
    let (pallet, name) = item.split_once('.')?;
    let pallet = metadata.pallets.iter_mut().find(|found| found.name == pallet)?;
    let entries = pallet.storage.iter_mut().map(|storage| &mut storage.entries);
    let mut removed: usize = entries.map(|entries| entries.extract_if(.., |entry| entry.name == name).count()).sum();
    for list in pallet.calls.iter().map(|calls| calls.ty).chain(pallet.event.iter().map(|events| events.ty)) {
        if let TypeDef::Variant(list) = &mut metadata.types.types.get_mut(list.id as usize)?.ty.type_def {
            removed += list.variants.extract_if(.., |variant| variant.name == name).count();
        }
    }
    (removed > 0).then_some(())
}
