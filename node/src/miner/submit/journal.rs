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

use crate::cli::network::Chain;

const FORMAT: u32 = 1;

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
    lock: Option<File>,
}

impl Journal {
    /// It can only be read until it is locked.
    pub fn open(
        folder: &Path,
        chain: &Chain,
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
            lock: None,
        })
    }

    pub fn lock(&mut self) -> anyhow::Result<()> {
        let made = self.path.parent().map(private::create_folder).transpose();
        let file = made.and_then(|_| File::create(self.path.with_extension("lock")));
        let file = file.with_context(|| format!("cannot write beside {}", self.path.display()))?;
        file.try_lock()
            .context("another `scrutineer submit` is running for this hotkey and campaign")?;
        (self.lock, self.entries) = (Some(file), read(&self.path)?.into());
        Ok(())
    }

    pub fn entries(&self) -> Entries {
        self.entries
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }

    /// Returns once the change is on disk.
    pub fn change(&self, change: impl FnOnce(&mut Entries)) -> std::io::Result<()> {
        let mut entries = self.entries.lock().unwrap_or_else(PoisonError::into_inner);
        change(&mut entries);
        durable::write(&self.path, &serde_json::to_vec_pretty(&*entries)?)
    }

    /// Learns what came of any transaction that an earlier run left in flight.
    pub async fn settle(&self, client: &Client) -> anyhow::Result<()> {
        let Entries {
            paying, committing, ..
        } = self.entries();
        if let Some(sent) = paying {
            tracing::info!("looking for the payment that an earlier run sent");
            self.note_payment(client, client.fate(&sent).await?).await?;
        }
        if let Some(sent) = committing {
            tracing::info!("looking for the commitment that an earlier run sent");
            self.note_commitment(client, client.fate(&sent).await?)
                .await?;
        }
        Ok(())
    }

    /// `position` is that of the transfer's extrinsic, if a block has it.
    pub async fn note_payment(
        &self,
        client: &Client,
        position: Option<Position>,
    ) -> anyhow::Result<Option<Transfer>> {
        let mut paid = None;
        if let Some(position) = position {
            paid = client
                .block(position.block)
                .await?
                .transfers
                .into_iter()
                .find(|it| it.position == position);
        }
        self.change(|entries| (entries.paying, entries.paid) = (None, paid))?;
        Ok(paid)
    }

    pub async fn note_commitment(
        &self,
        client: &Client,
        position: Option<Position>,
    ) -> anyhow::Result<Option<Submitted>> {
        let mut submitted = None;
        if let Some(position) = position {
            let events = client.block(position.block).await?.commitments;
            let event = events
                .into_iter()
                .find(|event| (event.hotkey, event.position) == (self.hotkey, position));
            submitted = event.and_then(|event| {
                let Commitment {
                    patch_hash,
                    payment,
                    ..
                } = Commitment::decode(&event.payload).ok()?;
                let id = SubmissionId {
                    block: position.block,
                    event: event.event,
                };
                Some(Submitted {
                    patch_hash,
                    block: id.block,
                    id: Some(id),
                    payment,
                })
            });
        }
        self.change(|entries| {
            entries.committing = None;
            entries
                .paid
                .take_if(|paid| submitted.is_some_and(|it| it.payment == Some(paid.position)));
            entries.submitted.extend(submitted);
        })?;
        Ok(submitted)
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
            "{} is damaged, or from a later release; it may hold a payment, so look at your coldkey's transfers before you remove it",
            path.display()
        ),
    }
}
