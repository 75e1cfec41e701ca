//! Runtimes by spec version. Each one's metadata is fetched once, and says how to read and write
//! everything.

use std::sync::Arc;

use parity_scale_codec::{DecodeAll, Encode};
use subxt::client::{ClientAtBlock, OfflineClientAtBlockImpl};
use subxt::config::substrate::SpecVersionForRange;
use subxt::{Metadata, OfflineClient, SubstrateConfig};
use tokio::sync::Mutex;

use crate::error::describe;
use crate::events::{Event, Layouts};
use crate::needs::{self, Need};
use crate::socket::Socket;
use crate::{BlockHash, ChainError, names};

/// Catch-up, the head and the transaction pool can each be on a different runtime.
const RUNTIMES_KEPT: usize = 4;
const METADATA_VERSIONS: std::ops::RangeInclusive<u32> = 14..=16;
/// The endpoint chooses how many metadata versions it offers, so an error lists only this many.
const MOST_VERSIONS_SHOWN: usize = 9;
const LONGEST_SLOT_MS: u64 = 600_000;
const FIRST_SPEC_WITH_STORED_EPOCHS: u32 = 425;

/// subxt's offline client, which encodes and signs calls for one runtime.
pub(crate) type Codec = ClientAtBlock<SubstrateConfig, OfflineClientAtBlockImpl<SubstrateConfig>>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Version {
    pub spec_version: u32,
    pub transaction_version: u32,
}

pub(crate) struct Runtime {
    pub version: Version,
    pub codec: Codec,
    event_layouts: Layouts,
    /// Whether its blocks can be read. A renamed event would otherwise read as a quiet chain.
    pub can_be_followed: Result<(), ChainError>,
}

impl Runtime {
    pub fn new(version: Version, metadata: &[u8], genesis: BlockHash) -> Result<Self, ChainError> {
        let metadata = Metadata::decode_from(metadata).map_err(unreadable_metadata)?;

        // The offline client picks a runtime by block number. This one knows a single runtime, so
        // it is put at block 0.
        let Version {
            spec_version,
            transaction_version,
        } = version;
        let config = SubstrateConfig::builder()
            .set_genesis_hash(genesis.into())
            .set_metadata_for_spec_versions([(spec_version, metadata.arc())])
            .set_spec_version_for_block_ranges([SpecVersionForRange {
                block_range: 0..1,
                spec_version,
                transaction_version,
            }]);
        let codec = OfflineClient::new_with_config(config.build())
            .at_block(0u64)
            .map_err(unreadable_metadata)?;

        let mut runtime = Self {
            version,
            event_layouts: Layouts::of(codec.metadata_ref()),
            codec,
            can_be_followed: Ok(()),
        };
        runtime.can_be_followed = runtime.require(&runtime.needs_to_follow());
        Ok(runtime)
    }

    pub fn metadata(&self) -> &Metadata {
        self.codec.metadata_ref()
    }

    /// The time between two blocks. `None` if it states none that a node file could hold.
    pub fn slot_ms(&self) -> Option<u64> {
        let (pallet, name) = names::SLOT_DURATION;
        let pallet = self.metadata().pallet_by_name(pallet)?;
        let slot_ms = u64::decode_all(&mut pallet.constant_by_name(name)?.value()).ok()?;
        (1..=LONGEST_SLOT_MS).contains(&slot_ms).then_some(slot_ms)
    }

    /// Calls `visit` on each of a block's events, in order.
    pub fn walk_events(
        &self,
        bytes: &[u8],
        visit: impl FnMut(&Event) -> Result<(), ChainError>,
    ) -> Result<(), ChainError> {
        self.event_layouts
            .walk(self.metadata().types(), bytes, visit)
    }

    pub fn has(&self, need: Need) -> bool {
        need.is_met_by(self.metadata())
    }

    /// Fails with the name of each of `needs` that the runtime lacks.
    pub fn require(&self, needs: &[Need]) -> Result<(), ChainError> {
        let unmet = needs.iter().filter(|need| !self.has(**need));
        let missing: Vec<_> = unmet.map(Need::to_string).collect();
        if missing.is_empty() {
            return Ok(());
        }
        Err(ChainError::Missing {
            spec_version: self.version.spec_version,
            missing,
        })
    }

    /// Whether the epoch schedule must be read from storage, not worked out from the block number.
    ///
    /// A later runtime that lacks the items has changed the schedule again. It counts too, since
    /// the old rule would be wrong there.
    pub fn stores_epochs(&self) -> bool {
        self.version.spec_version >= FIRST_SPEC_WITH_STORED_EPOCHS
            || self.has(Need::Storage(names::LAST_EPOCH_BLOCK))
    }

    fn needs_to_follow(&self) -> Vec<Need> {
        let mut needed = needs::TO_FOLLOW.to_vec();
        // Once miners can commit to channels, a node that cannot read those would lose their
        // submissions in silence.
        if self.has(Need::Call(names::SET_CHANNEL_COMMITMENT)) {
            needed.extend_from_slice(needs::TO_FOLLOW_CHANNELS);
        }
        needed
    }

    pub fn needs_to_set_weights(&self) -> Vec<Need> {
        let mut needed = needs::TO_SET_WEIGHTS.to_vec();
        if self.stores_epochs() {
            needed.extend_from_slice(needs::STORED_EPOCHS);
        }
        needed
    }

    /// All that a validator needs.
    pub fn needs_to_validate(&self) -> Vec<Need> {
        [self.needs_to_follow(), self.needs_to_set_weights()].concat()
    }
}

fn unreadable_metadata(error: impl std::fmt::Display) -> ChainError {
    ChainError::Incompatible("metadata", describe(error))
}

/// The runtimes that were loaded last, the newest at the end.
#[derive(Default)]
pub(crate) struct Runtimes(Mutex<Vec<Arc<Runtime>>>);

impl Runtimes {
    /// The runtime that wrote the state of `block`, which names it by `spec_version`.
    pub async fn for_reading(
        &self,
        socket: &Socket,
        spec_version: u32,
        mut block: BlockHash,
    ) -> Result<Arc<Runtime>, ChainError> {
        // The lock is held to the end, so that blocks in flight together fetch the metadata once.
        let mut known = self.0.lock().await;
        let cached = known
            .iter()
            .find(|runtime| runtime.version.spec_version == spec_version);
        if let Some(runtime) = cached {
            return Ok(runtime.clone());
        }

        let mut version = version_at(socket, block).await?;
        // A block that brings new code reports that code's version, but its parent's code ran it.
        if version.spec_version != spec_version {
            block = socket.parent_hash(block).await?;
            version = version_at(socket, block).await?;
        }
        load(&mut known, socket, version, block).await
    }

    /// The runtime of the best block, which is the one that the transaction pool asks.
    pub async fn for_signing(&self, socket: &Socket) -> Result<Arc<Runtime>, ChainError> {
        let best = socket.best_hash().await?;
        let version = version_at(socket, best).await?;
        let mut known = self.0.lock().await;
        load(&mut known, socket, version, best).await
    }
}

async fn version_at(socket: &Socket, block: BlockHash) -> Result<Version, ChainError> {
    let reply = socket.runtime_version(block).await?;
    Ok(Version {
        spec_version: reply.spec_version,
        transaction_version: reply.transaction_version,
    })
}

/// Finds the runtime in `known`, or else fetches it at `block` and adds it.
async fn load(
    known: &mut Vec<Arc<Runtime>>,
    socket: &Socket,
    version: Version,
    block: BlockHash,
) -> Result<Arc<Runtime>, ChainError> {
    if let Some(runtime) = known.iter().find(|runtime| runtime.version == version) {
        return Ok(runtime.clone());
    }

    let metadata = fetch_metadata(socket, block).await?;
    let runtime = Arc::new(Runtime::new(version, &metadata, socket.genesis)?);
    if !known.is_empty() {
        tracing::info!(
            "now using runtime {}, transaction version {}",
            version.spec_version,
            version.transaction_version
        );
    }

    known.push(runtime.clone());
    let surplus = known.len().saturating_sub(RUNTIMES_KEPT);
    known.drain(..surplus);
    Ok(runtime)
}

/// The metadata at `block`, in the newest version that both sides know.
async fn fetch_metadata(socket: &Socket, block: BlockHash) -> Result<Vec<u8>, ChainError> {
    let offered: Vec<u32> = socket
        .call_runtime_api("Metadata_metadata_versions", &[], block)
        .await?;
    let newest = offered
        .iter()
        .filter(|version| METADATA_VERSIONS.contains(version))
        .max()
        .ok_or_else(|| no_usable_version(&offered))?;

    let metadata: Option<Vec<u8>> = socket
        .call_runtime_api("Metadata_metadata_at_version", &newest.encode(), block)
        .await?;
    metadata.ok_or_else(|| no_usable_version(&offered))
}

fn no_usable_version(offered: &[u32]) -> ChainError {
    let shown = &offered[..offered.len().min(MOST_VERSIONS_SHOWN)];
    ChainError::Incompatible("metadata", format!("it comes in versions {shown:?}"))
}

#[cfg(test)]
impl Runtime {
    pub fn for_test(spec_version: u32, metadata: &[u8]) -> Self {
        let version = Version {
            spec_version,
            transaction_version: 1,
        };
        Self::new(version, metadata, [0; 32]).unwrap()
    }
}
