//! Runtimes by spec version. Each one's metadata is fetched once, and says how to read and write everything.

use std::sync::Arc;

use parity_scale_codec::{Decode, Encode};
use serde::Deserialize;
use serde_json::json;
use subxt::client::{ClientAtBlock, OfflineClientAtBlockImpl};
use subxt::config::substrate::SpecVersionForRange;
use subxt::{Metadata, OfflineClient, SubstrateConfig};
use tokio::sync::Mutex;

use crate::error::{describe, request_failed};
use crate::events::Layouts;
use crate::socket::{Header, Hex, Socket};
use crate::{BlockHash, ChainError, needs};

/// Catch-up, the head and the transaction pool can each be on another.
const RUNTIMES_KEPT: usize = 4;
const METADATA_VERSIONS: std::ops::RangeInclusive<u32> = 14..=16;

pub(crate) type Codec = ClientAtBlock<SubstrateConfig, OfflineClientAtBlockImpl<SubstrateConfig>>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Version {
    pub spec_version: u32,
    pub transaction_version: u32,
}

pub(crate) struct Runtime {
    pub version: Version,
    pub codec: Codec,
    pub events: Layouts,
    /// Whether its blocks can be read. A renamed event would otherwise read as a quiet chain.
    pub can_be_followed: Result<(), ChainError>,
}

impl Runtime {
    pub fn new(version: Version, metadata: &[u8], genesis: BlockHash) -> Result<Self, ChainError> {
        let unreadable =
            |error: &dyn std::fmt::Display| ChainError::Incompatible("metadata", describe(error));
        let metadata = Metadata::decode_from(metadata).map_err(|error| unreadable(&error))?;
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
            .map_err(|error| unreadable(&error))?;
        let mut runtime = Self {
            version,
            events: Layouts::of(codec.metadata_ref()),
            codec,
            can_be_followed: Ok(()),
        };
        runtime.can_be_followed = needs::check(&runtime, &needs::to_follow(&runtime));
        Ok(runtime)
    }

    pub fn metadata(&self) -> &Metadata {
        self.codec.metadata_ref()
    }
}

/// The most recently loaded come last.
#[derive(Default)]
pub(crate) struct Runtimes(Mutex<Vec<Arc<Runtime>>>);

impl Runtimes {
    /// The runtime that wrote a block's state. In the block that brings new code, that is still the parent's.
    pub async fn that_ran(
        &self,
        socket: &Socket,
        spec: u32,
        block: BlockHash,
    ) -> Result<Arc<Runtime>, ChainError> {
        let mut known = self.0.lock().await;
        if let Some(runtime) = known
            .iter()
            .find(|runtime| runtime.version.spec_version == spec)
        {
            return Ok(runtime.clone());
        }
        let mut block = Hex::of(&block);
        let mut version = version_at(socket, &block).await?;
        if version.spec_version != spec {
            block = socket
                .request::<Header>("chain_getHeader", json!([block]))
                .await?
                .parent_hash;
            version = version_at(socket, &block).await?;
        }
        load(&mut known, socket, version, &block).await
    }

    /// The runtime of the best block, which is the one that the transaction pool asks.
    pub async fn for_signing(&self, socket: &Socket) -> Result<Arc<Runtime>, ChainError> {
        let best = socket.request("chain_getBlockHash", json!([])).await?;
        let version = version_at(socket, &best).await?;
        load(&mut *self.0.lock().await, socket, version, &best).await
    }
}

async fn version_at(socket: &Socket, block: &Hex) -> Result<Version, ChainError> {
    socket
        .request("state_getRuntimeVersion", json!([block]))
        .await
}

async fn load(
    known: &mut Vec<Arc<Runtime>>,
    socket: &Socket,
    version: Version,
    block: &Hex,
) -> Result<Arc<Runtime>, ChainError> {
    if let Some(runtime) = known.iter().find(|runtime| runtime.version == version) {
        return Ok(runtime.clone());
    }
    let offered: Vec<u32> = call(socket, "Metadata_metadata_versions", Vec::new(), block).await?;
    let missing = || {
        ChainError::Incompatible(
            "metadata",
            format!(
                "it comes in versions {:?}",
                &offered[..offered.len().min(9)]
            ),
        )
    };
    let newest = offered
        .iter()
        .filter(|offered| METADATA_VERSIONS.contains(offered))
        .max()
        .ok_or_else(missing)?;
    let metadata: Option<Vec<u8>> = call(
        socket,
        "Metadata_metadata_at_version",
        newest.encode(),
        block,
    )
    .await?;
    let runtime = Arc::new(Runtime::new(
        version,
        &metadata.ok_or_else(missing)?,
        socket.genesis,
    )?);
    if !known.is_empty() {
        tracing::info!(
            "now using runtime {}, transaction version {}",
            version.spec_version,
            version.transaction_version
        );
    }
    known.push(runtime.clone());
    known.drain(..known.len().saturating_sub(RUNTIMES_KEPT));
    Ok(runtime)
}

async fn call<T: Decode>(
    socket: &Socket,
    api: &str,
    input: Vec<u8>,
    block: &Hex,
) -> Result<T, ChainError> {
    let Hex(reply) = socket
        .request("state_call", json!([api, Hex(input), block]))
        .await?;
    T::decode(&mut &reply[..]).map_err(request_failed)
}

#[cfg(test)]
impl Runtime {
    pub fn for_test(spec_version: u32, metadata: &[u8]) -> Self {
        Self::new(
            Version {
                spec_version,
                transaction_version: 1,
            },
            metadata,
            [0; 32],
        )
        .unwrap()
    }
}
