//! Copies the V15 metadata out of the SDK's `golden.json`, without its doc strings.

use std::error::Error;

use frame_metadata::v15::RuntimeMetadataV15;
use frame_metadata::{RuntimeMetadata, RuntimeMetadataPrefixed};
use parity_scale_codec::{Decode, Encode};
use scale_info::form::PortableForm;
use scale_info::{Field, Type, TypeDef};

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().collect();
    let [_, golden, out] = arguments.as_slice() else {
        return Err("usage: strip_metadata GOLDEN_JSON OUT".into());
    };

    let mut prefixed = read_metadata(golden)?;
    let RuntimeMetadata::V15(metadata) = &mut prefixed.1 else {
        return Err("the metadata is not V15".into());
    };
    strip_docs(metadata);
    Ok(std::fs::write(out, prefixed.encode())?)
}

fn read_metadata(golden: &str) -> Result<RuntimeMetadataPrefixed, Box<dyn Error>> {
    let golden: serde_json::Value = serde_json::from_slice(&std::fs::read(golden)?)?;
    let text = golden["metadata"]["v15_hex"]
        .as_str()
        .ok_or("no V15 metadata")?;
    let reply = const_hex::decode(text)?;
    let bytes = Option::<Vec<u8>>::decode(&mut &reply[..])?.ok_or("the metadata is empty")?;
    Ok(RuntimeMetadataPrefixed::decode(&mut &bytes[..])?)
}

fn strip_docs(metadata: &mut RuntimeMetadataV15) {
    for entry in &mut metadata.types.types {
        strip_type_docs(&mut entry.ty);
    }

    for pallet in &mut metadata.pallets {
        pallet.docs.clear();
        for constant in &mut pallet.constants {
            constant.docs.clear();
        }
        if let Some(storage) = &mut pallet.storage {
            for entry in &mut storage.entries {
                entry.docs.clear();
            }
        }
    }

    for api in &mut metadata.apis {
        api.docs.clear();
        for method in &mut api.methods {
            method.docs.clear();
        }
    }
}

fn strip_type_docs(described: &mut Type<PortableForm>) {
    described.docs.clear();
    match &mut described.type_def {
        TypeDef::Composite(composite) => strip_field_docs(&mut composite.fields),
        TypeDef::Variant(list) => {
            for variant in &mut list.variants {
                variant.docs.clear();
                strip_field_docs(&mut variant.fields);
            }
        }
        _ => {}
    }
}

fn strip_field_docs(fields: &mut [Field<PortableForm>]) {
    for field in fields {
        field.docs.clear();
    }
}
