//! A signed call that may be in a transaction pool, and what finalized blocks show of it.

use scale_value::{At, Value};
use scrutineer_config::{Account, BlockNumber, Position};
use serde::{Deserialize, Serialize};

use crate::error::{incompatible, request_failed};
use crate::socket::{Hex, Socket};
use crate::state::{Query, State};
use crate::{BlockHash, ChainError, Client, names};

/// A transaction can be included for this many blocks after the finalized one at which it was
/// signed.
pub const ERA_BLOCKS: u64 = 32;

/// A signed call that may be in a pool or in a block. It holds no secret.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Sent {
    pub(crate) signer: Account,
    #[serde(rename = "out")]
    pub(crate) pending: Pending,
}

/// Writes a [`Sent`] down, and must return only once it is on disk.
///
/// Each record replaces the one before, whose call either can no longer land or is in the new one.
pub type Recorder<'a> = &'a (dyn Fn(&Sent) -> std::io::Result<()> + Sync);

/// One call, signed with one nonce. It is stored as part of [`Sent`], under these field names.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Pending {
    pub nonce: u64,
    /// The signed extrinsic, once for each runtime that it was signed for, the newest last.
    pub forms: Vec<Hex>,
    /// The runtime that the newest form is for.
    pub spec_version: u32,
    /// The finalized block at which its era begins.
    pub born: (BlockNumber, BlockHash),
    /// No block up to this one includes it.
    pub absent_until: BlockNumber,
    /// The finalized head when it was last sent.
    pub sent_at: BlockNumber,
}

/// How a call stands at the finalized block `head`.
#[derive(Clone, Copy)]
pub(crate) struct Progress {
    pub head: BlockNumber,
    /// The runtime at `head`.
    pub spec_version: u32,
    pub status: Status,
}

#[derive(Clone, Copy)]
pub(crate) enum Status {
    /// It is in no block yet, and can still land.
    Waiting,
    Included {
        position: Position,
        block_hash: BlockHash,
    },
    /// Another transaction has used its nonce.
    NonceTaken,
    /// Its era has ended.
    Lapsed,
}

impl Pending {
    pub fn born_at(&self) -> BlockNumber {
        self.born.0
    }

    /// Gives the newest form to the endpoint in use.
    pub async fn send(&self, client: &Client) -> Result<(), ChainError> {
        let Some(Hex(form)) = self.forms.last() else {
            return Ok(());
        };
        client
            .with_endpoint(|socket| async move { socket.submit_extrinsic(form).await })
            .await
    }

    /// How the call stands at the block of `state`.
    pub async fn progress(
        &self,
        mut state: State,
        signer: Account,
    ) -> Result<Progress, ChainError> {
        let head = state.number;
        let is_nonce_spent = stored_nonce(&mut state, signer).await? > u128::from(self.nonce);
        let is_era_over = head.since(self.born_at()) >= ERA_BLOCKS;

        let status = if is_nonce_spent {
            let included = self.find_in_blocks(&state.socket, head).await?;
            included.unwrap_or(Status::NonceTaken)
        } else if is_era_over {
            // An account that is emptied loses its nonce, so the blocks are searched before a lapse
            // is believed.
            let included = self.find_in_blocks(&state.socket, head).await?;
            included.unwrap_or(Status::Lapsed)
        } else {
            Status::Waiting
        };
        Ok(Progress {
            head,
            spec_version: state.runtime.version.spec_version,
            status,
        })
    }

    /// [`Status::Included`], if a block of the era up to `head` holds one of the forms.
    ///
    /// It compares bytes, so that no other signer's extrinsic has to decode.
    async fn find_in_blocks(
        &self,
        socket: &Socket,
        head: BlockNumber,
    ) -> Result<Option<Status>, ChainError> {
        let first = self.born_at().next();
        let count = head.since(self.born_at()).min(ERA_BLOCKS);
        let hashes = socket.block_hashes(first, count).await?;

        // The newest block is the likeliest.
        for (offset, hash) in hashes.into_iter().enumerate().rev() {
            let block_hash = hash.ok_or_else(|| request_failed("a block has no hash"))?;
            let extrinsics = socket.extrinsics(block_hash).await?;
            let index = extrinsics
                .iter()
                .position(|extrinsic| self.forms.contains(extrinsic));
            if let Some(index) = index {
                let position = Position {
                    block: BlockNumber(first.0 + offset as u64),
                    extrinsic: index as u32,
                };
                return Ok(Some(Status::Included {
                    position,
                    block_hash,
                }));
            }
        }
        Ok(None)
    }
}

async fn stored_nonce(state: &mut State, account: Account) -> Result<u128, ChainError> {
    let query = Query::new(names::ACCOUNT).with_account(account);
    let stored: Value = state.get(query).await?;
    let nonce = stored.at("nonce").and_then(Value::as_u128);
    nonce.ok_or_else(|| incompatible(names::ACCOUNT, "it has no nonce"))
}
