//! The JSON Schemas of the values that have a parser of their own.
//!
//! Each `title` is the name that the reference pages give the type.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use crate::{
    Account, BlockNumber, CampaignId, Column, Digest, GitCommit, Globs, Hotkey, Rao, SubmissionId,
};

/// Every Bittensor address has 48 digits of base 58. Only the parser tests the checksum.
const SS58_PATTERN: &str = "^5[1-9A-HJ-NP-Za-km-z]{47}$";

macro_rules! written_as {
    ($name:ident, $schema:tt) => {
        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                Cow::Borrowed(stringify!($name))
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    };
}

written_as!(Account, {
    "title": "SS58 address",
    "type": "string",
    "pattern": SS58_PATTERN
});

written_as!(Hotkey, {
    "title": "hotkey",
    "type": "string",
    "pattern": SS58_PATTERN
});

written_as!(CampaignId, {
    "title": "UUID",
    "type": "string",
    "pattern": "^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$"
});

written_as!(Digest, {
    "title": "hash",
    "type": "string",
    "pattern": "^sha256:[0-9a-fA-F]{64}$"
});

written_as!(GitCommit, {
    "title": "commit id",
    "type": "string",
    "pattern": "^[0-9a-fA-F]{40}$"
});

written_as!(SubmissionId, {
    "title": "submission id",
    "type": "string",
    "pattern": "^[0-9]+-[0-9]+$"
});

written_as!(BlockNumber, {
    "title": "block number",
    "type": "integer",
    "minimum": 0
});

written_as!(Rao, {
    "title": "amount of TAO",
    "type": ["string", "number"],
    "pattern": "^[0-9]+([.][0-9]{1,9}0*)?$",
    "minimum": 0
});

written_as!(Globs, {
    "title": "list of globs",
    "type": "array",
    "items": { "type": "string" }
});

written_as!(Column, {
    "title": "string or list of strings",
    "type": ["string", "array"],
    "items": { "type": "string" },
    "minItems": 1
});
