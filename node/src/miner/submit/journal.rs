//! What one hotkey has sent to one campaign. Every transaction is in it before any endpoint has it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, bail};
use scrutineer_chain::{Client, Commitment, Sent, Transfer};
use scrutineer_config::{
    BlockNumber, CampaignId, Digest, Hotkey, PatchHash, Position, SubmissionId, durable, private,
};
use serde::{Deserialize, Serialize};

use crate::remote::chain::Connection;

const FORMAT: u32 = 1;

/// The journal's file. It is stored under these field names.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Entries {
    format: u32,
    /// A payment whose fate is not known.
    pub paying: Option<Sent>,
    /// A payment that no commitment has cited. It is good for any patch.
    pub paid: Option<Transfer>,
    /// A commitment whose fate is not known.
    pub committing: Option<Sent>,
    /// Oldest first.
    pub submitted: Vec<Submitted>,
    /// Of the patches that were about to be committed.
    #[serde(default)]
    pub fingerprints: BTreeMap<PatchHash, Digest>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct Submitted {
    pub patch_hash: PatchHash,
    pub block: BlockNumber,
    /// `None` where it is known only from the chain's storage.
    pub id: Option<SubmissionId>,
    pub payment: Option<Position>,
}

pub(super) struct Journal {
    pub path: PathBuf,
    hotkey: Hotkey,
    entries: Mutex<Entries>,
    /// Held for as long as the journal is open, to keep a second run out.
    _lock: Option<File>,
}

impl Journal {
    /// It can only be read until it is locked.
    pub fn open(
        folder: &Path,
        chain: &Connection,
        campaign: CampaignId,
        hotkey: Hotkey,
    ) -> anyhow::Result<Self> {
        let name = format!(
            "{:.8}-{}-{campaign}-{hotkey}.json",
            hex::encode(chain.client.genesis()),
            chain.netuid
        );
        let path = folder.join(name);
        Ok(Self {
            entries: read(&path)?.into(),
            path,
            hotkey,
            _lock: None,
        })
    }

    pub fn lock(&mut self) -> anyhow::Result<()> {
        let file = self
            .create_lock_file()
            .with_context(|| format!("cannot write beside {}", self.path.display()))?;
        file.try_lock()
            .context("another `scrutineer submit` is running for this hotkey and campaign")?;

        // Another run may have written since this one opened the journal.
        self.entries = read(&self.path)?.into();
        self._lock = Some(file);
        Ok(())
    }

    fn create_lock_file(&self) -> std::io::Result<File> {
        if let Some(folder) = self.path.parent() {
            private::create_folder(folder)?;
        }
        File::create(self.path.with_extension("lock"))
    }

    pub fn entries(&self) -> Entries {
        self.entries
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }

    /// Returns once the change is on disk.
    fn change(&self, change: impl FnOnce(&mut Entries)) -> std::io::Result<()> {
        let mut entries = self.entries.lock().unwrap_or_else(PoisonError::into_inner);
        change(&mut entries);
        durable::write(&self.path, &serde_json::to_vec_pretty(&*entries)?)
    }

    pub fn note_fingerprint(&self, patch: PatchHash, fingerprint: Digest) -> std::io::Result<()> {
        self.change(|entries| {
            entries.fingerprints.insert(patch, fingerprint);
        })
    }

    /// For a payment that is signed, and about to go to an endpoint.
    pub fn note_paying(&self, sent: &Sent) -> std::io::Result<()> {
        self.change(|entries| entries.paying = Some(sent.clone()))
    }

    /// For a commitment that is signed, and about to go to an endpoint.
    pub fn note_committing(&self, sent: &Sent) -> std::io::Result<()> {
        self.change(|entries| entries.committing = Some(sent.clone()))
    }

    /// Learns what came of any transaction that an earlier run left in flight.
    pub async fn settle(&self, client: &Client) -> anyhow::Result<()> {
        let Entries {
            paying, committing, ..
        } = self.entries();
        if let Some(sent) = paying {
            tracing::info!("looking for the payment that an earlier run sent");
            let position = client.fate(&sent).await?;
            self.note_payment(client, position).await?;
        }
        if let Some(sent) = committing {
            tracing::info!("looking for the commitment that an earlier run sent");
            let position = client.fate(&sent).await?;
            self.note_commitment(client, position).await?;
        }
        Ok(())
    }

    /// `position` is that of the transfer's extrinsic, if a block has it.
    pub async fn note_payment(
        &self,
        client: &Client,
        position: Option<Position>,
    ) -> anyhow::Result<Option<Transfer>> {
        let paid = match position {
            Some(position) => {
                let transfers = client.block(position.block).await?.transfers;
                transfers
                    .into_iter()
                    .find(|transfer| transfer.position == position)
            }
            None => None,
        };

        self.change(|entries| {
            entries.paying = None;
            entries.paid = paid;
        })?;
        Ok(paid)
    }

    /// `position` is that of the commitment's extrinsic, if a block has it.
    pub async fn note_commitment(
        &self,
        client: &Client,
        position: Option<Position>,
    ) -> anyhow::Result<Option<Submitted>> {
        let submitted = match position {
            Some(position) => self.submitted_at(client, position).await?,
            None => None,
        };

        let cited = submitted.and_then(|submitted| submitted.payment);
        self.change(|entries| {
            entries.committing = None;
            entries.paid.take_if(|paid| cited == Some(paid.position));
            entries.submitted.extend(submitted);
        })?;
        Ok(submitted)
    }

    /// The submission that the hotkey's extrinsic at `position` made, if it made one.
    async fn submitted_at(
        &self,
        client: &Client,
        position: Position,
    ) -> anyhow::Result<Option<Submitted>> {
        let events = client.block(position.block).await?.commitments;
        let own = events
            .into_iter()
            .find(|event| event.hotkey == self.hotkey && event.position == position);
        let Some(event) = own else {
            return Ok(None);
        };
        let Ok(commitment) = Commitment::decode(&event.payload) else {
            return Ok(None);
        };

        let id = SubmissionId {
            block: position.block,
            event: event.event,
        };
        Ok(Some(Submitted {
            patch_hash: commitment.patch_hash,
            block: id.block,
            id: Some(id),
            payment: commitment.payment,
        }))
    }
}

fn read(path: &Path) -> anyhow::Result<Entries> {
    let bytes = match std::fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            return Ok(Entries {
                format: FORMAT,
                ..Entries::default()
            });
        }
        outcome => outcome.with_context(|| format!("cannot read {}", path.display()))?,
    };
    match serde_json::from_slice::<Entries>(&bytes) {
        Ok(entries) if entries.format == FORMAT => Ok(entries),
        _ => bail!(
            "{} is damaged, or from a later release; it may hold a payment, so look at your \
             coldkey's transfers before you remove it",
            path.display()
        ),
    }
}
