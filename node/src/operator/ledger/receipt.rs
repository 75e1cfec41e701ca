//! What a backup holds beside the ledger, and the receipt by which a restore knows it is whole.

use std::collections::BTreeMap;
use std::path::{Component, Path};

use anyhow::anyhow;
use scrutineer_config::{Digest, durable};
use scrutineer_ledger::Contents;
use serde::{Deserialize, Serialize};

use crate::host::errors::Refusal;

pub(super) const SEALING_KEY: &str = "sealing.key";
/// The copies of the store's files lie under it.
pub(super) const STORE: &str = "store/";
const RECEIPT: &str = "backup.json";
const FORMAT: u32 = 2;

/// The hash of each file beside the ledger, by its path in the backup.
pub(super) type Files = BTreeMap<String, Digest>;

/// It is written last, so a backup that was cut short has none.
#[derive(Serialize, Deserialize)]
pub(super) struct Receipt {
    format: u32,
    #[serde(flatten)]
    pub contents: Contents,
    /// Format 1 lists none.
    pub files: Option<Files>,
}

impl Receipt {
    pub fn new(contents: Contents, files: Files) -> Self {
        Self {
            format: FORMAT,
            contents,
            files: Some(files),
        }
    }

    pub fn write(&self, backup: &Path) -> anyhow::Result<()> {
        durable::write(&backup.join(RECEIPT), &serde_json::to_vec(self)?)?;
        Ok(())
    }

    pub fn read(backup: &Path) -> anyhow::Result<Self> {
        let bytes = std::fs::read(backup.join(RECEIPT)).unwrap_or_default();
        match serde_json::from_slice::<Self>(&bytes) {
            Ok(receipt) if receipt.is_of_a_known_format() => Ok(receipt),
            _ => Err(anyhow!(
                "{} is no finished backup that this release reads: its {RECEIPT} is missing or \
                 unreadable",
                backup.display()
            )),
        }
    }

    fn is_of_a_known_format(&self) -> bool {
        match self.format {
            1 => true,
            FORMAT => self.files.is_some(),
            _ => false,
        }
    }
}

/// Refuses a file that is not as the receipt lists it.
pub(super) fn read_listed_file(
    backup: &Path,
    name: &str,
    hash: Digest,
) -> Result<Vec<u8>, Refusal> {
    let is_inside = Path::new(name)
        .components()
        .all(|part| matches!(part, Component::Normal(_)));
    if !is_inside {
        let why = format!("{RECEIPT} names {name}, which is outside the backup");
        return Err(Refusal::new("damaged", why));
    }

    let why = match std::fs::read(backup.join(name)) {
        Ok(bytes) if Digest::of(&bytes) == hash => return Ok(bytes),
        Ok(_) => format!("the backup's {name} has been changed"),
        Err(error) => format!("cannot read the backup's {name}: {error}"),
    };
    Err(Refusal::new("damaged", why))
}
