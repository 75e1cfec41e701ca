//! Copies the V15 metadata out of the SDK's `golden.json`, without its doc strings.

use std::error::Error;

use frame_metadata::{RuntimeMetadata, RuntimeMetadataPrefixed};
use parity_scale_codec::{Decode, Encode};
use scale_info::TypeDef;

fn main() -> Result<(), Box<dyn Error>> {
    let [_, golden, out] = <[String; 3]>::try_from(std::env::args().collect::<Vec<_>>())
        .map_err(|_| "usage: strip_metadata GOLDEN_JSON OUT")?;
    let golden: serde_json::Value = serde_json::from_slice(&std::fs::read(golden)?)?;
    let text = golden["metadata"]["v15_hex"]
        .as_str()
        .ok_or("no V15 metadata")?;
    let reply = const_hex::decode(text)?;
    let bytes = Option::<Vec<u8>>::decode(&mut &reply[..])?.ok_or("the metadata is empty")?;
    let mut prefixed = RuntimeMetadataPrefixed::decode(&mut &bytes[..])?;
    let RuntimeMetadata::V15(metadata) = &mut prefixed.1 else {
        return Err("the metadata is not V15".into());
    };

    for entry in &mut metadata.types.types {
        entry.ty.docs.clear();
        match &mut entry.ty.type_def {
            TypeDef::Composite(def) => def.fields.iter_mut().for_each(|field| field.docs.clear()),
            TypeDef::Variant(def) => def.variants.iter_mut().for_each(|variant| {
                variant.docs.clear();
                variant
                    .fields
                    .iter_mut()
                    .for_each(|field| field.docs.clear());
            }),
            _ => {}
        }
    }
    for pallet in &mut metadata.pallets {
        pallet.docs.clear();
        pallet
            .constants
            .iter_mut()
            .for_each(|constant| constant.docs.clear());
        let entries = pallet
            .storage
            .iter_mut()
            .flat_map(|storage| &mut storage.entries);
        entries.for_each(|entry| entry.docs.clear());
    }
    for api in &mut metadata.apis {
        api.docs.clear();
        api.methods
            .iter_mut()
            .for_each(|method| method.docs.clear());
    }
    Ok(std::fs::write(out, prefixed.encode())?)
}
