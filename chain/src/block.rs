//! What a finalized block holds for a validator, read from its events and storage alone.

use scale_value::{At, Value, ValueDef};
use scrutineer_config::{Account, BlockNumber, Hotkey, Position, Rao};
use serde::{Deserialize, Serialize};
use subxt::events::Phase;

use crate::client::{AtBlock, fetch, incompatible, try_fetch};
use crate::error::request_failed;
use crate::pool::Pool;
use crate::{BlockHash, ChainError, Client, names, runtime};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Block {
    pub number: BlockNumber,
    pub hash: BlockHash,
    /// Transfers that extrinsics made, however they were wrapped. The runtime's own bookkeeping is left out.
    pub transfers: Vec<Transfer>,
    /// The subnet's commitments in chain order. Of two by one hotkey, storage shows only the second.
    pub commitments: Vec<CommitmentEvent>,
    /// Validators whose timelocked weights the chain opened and applied.
    pub weights_revealed: Vec<Hotkey>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Transfer {
    pub position: Position,
    /// The index of the event in its block.
    pub event: u32,
    pub from: Account,
    pub to: Account,
    pub amount: Rao,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CommitmentEvent {
    pub position: Position,
    pub event: u32,
    pub hotkey: Hotkey,
    /// The hotkey's owner at this block.
    pub coldkey: Account,
    /// The `Raw` and `BigRaw` fields, joined.
    pub payload: Vec<u8>,
}

impl Client {
    /// `number` must be finalized. An error never reads as an empty block.
    pub async fn block(&self, number: BlockNumber) -> Result<Block, ChainError> {
        match self.block_from(&self.endpoints, number).await {
            Err(ChainError::Pruned(_)) if !self.archives.is_empty() => self.block_from(&self.archives, number).await,
            outcome => outcome,
        }
    }

    async fn block_from(&self, pool: &Pool, number: BlockNumber) -> Result<Block, ChainError> {
        self.read(pool, |connection| async move {
            let outcome =
                async { self.read_block(&connection.at_block(number.0).await.map_err(request_failed)?).await };
            outcome.await.map_err(|error| match error {
                ChainError::Request(text) if text.contains("State already discarded") => ChainError::Pruned(number),
                other => other,
            })
        })
        .await
    }

    async fn read_block(&self, at: &AtBlock) -> Result<Block, ChainError> {
        runtime::TO_FOLLOW.check(at.metadata_ref(), at.spec_version())?;
        let events = at.events().fetch().await.map_err(request_failed)?;
        let mut block = digest(&events, BlockNumber(at.block_number()), self.settings.netuid)?;
        block.hash = at.block_hash().0;
        for mut commitment in std::mem::take(&mut block.commitments) {
            let hotkey = Value::from_bytes(commitment.hotkey.0.0);
            // A hotkey that is evicted later in the same block takes its commitment with it.
            let Some(stored) =
                try_fetch::<Value>(at, names::COMMITMENT_OF, vec![self.netuid(), hotkey.clone()]).await?
            else {
                tracing::info!("the commitment by {} is gone by the end of block {}", commitment.hotkey, block.number);
                continue;
            };
            let info = stored.at("info").ok_or_else(|| incompatible(names::COMMITMENT_OF, "it has no `info`"))?;
            collect_raw(info, false, &mut commitment.payload);
            commitment.coldkey = Account(fetch(at, names::OWNER, vec![hotkey]).await?);
            block.commitments.push(commitment);
        }
        Ok(block)
    }
}

/// The block as far as its events tell; commitments still lack what storage holds.
fn digest(
    events: &subxt::events::Events<subxt::PolkadotConfig>,
    number: BlockNumber,
    netuid: u16,
) -> Result<Block, ChainError> {
    let mut block = Block { number, ..Block::default() };
    for event in events.iter() {
        let event = event.map_err(|error| incompatible(("System", "Events"), error))?;
        let position = |extrinsic| Position { block: number, extrinsic };
        match ((event.pallet_name(), event.event_name()), event.phase()) {
            (names::TRANSFERRED, Phase::ApplyExtrinsic(extrinsic)) => {
                let (from, to, amount) =
                    event.decode_fields_unchecked_as().map_err(|error| incompatible(names::TRANSFERRED, error))?;
                let (from, to, amount) = (Account(from), Account(to), Rao(amount));
                block.transfers.push(Transfer {
                    position: position(extrinsic),
                    event: event.index(),
                    from,
                    to,
                    amount,
                });
            }
            (names::COMMITTED, Phase::ApplyExtrinsic(extrinsic)) => {
                let (subnet, who): (u16, _) =
                    event.decode_fields_unchecked_as().map_err(|error| incompatible(names::COMMITTED, error))?;
                if subnet == netuid {
                    let hotkey = Hotkey(Account(who));
                    block.commitments.retain(|earlier| earlier.hotkey != hotkey);
                    block.commitments.push(CommitmentEvent {
                        position: position(extrinsic),
                        event: event.index(),
                        hotkey,
                        coldkey: hotkey.0,
                        payload: Vec::new(),
                    });
                }
            }
            (names::WEIGHTS_REVEALED, _) => {
                let (subnet, who): (u16, _) =
                    event.decode_fields_unchecked_as().map_err(|error| incompatible(names::WEIGHTS_REVEALED, error))?;
                if subnet == netuid {
                    block.weights_revealed.push(Hotkey(Account(who)));
                }
            }
            _ => {}
        }
    }
    Ok(block)
}

/// Walks by shape, so that new wrappers and new kinds of field change nothing.
fn collect_raw(value: &Value, inside_raw: bool, payload: &mut Vec<u8>) {
    match &value.value {
        ValueDef::Composite(parts) => parts.values().for_each(|part| collect_raw(part, inside_raw, payload)),
        ValueDef::Variant(field) if field.name.starts_with("Raw") || field.name == "BigRaw" => {
            field.values.values().for_each(|part| collect_raw(part, true, payload));
        }
        ValueDef::Primitive(_) if inside_raw => {
            payload.extend(value.as_u128().and_then(|byte| u8::try_from(byte).ok()))
        }
        _ => {}
    }
}

#[cfg(test)]
mod outside_data {
    use subxt::config::polkadot::SpecVersionForRange;
    use subxt::{Metadata, OfflineClient, PolkadotConfig};

    use super::*;

    #[test]
    fn a_block_from_a_real_node_yields_its_one_payment_and_none_of_the_bookkeeping() {
        let Some(read) = crate::outside_files() else { return };
        for spec_version in [439, 461] {
            let scale = read(format!("subtensor-{spec_version}-v14.scale"));
            let golden = read(format!("golden-{spec_version}.json"));
            let golden: serde_json::Value = serde_json::from_slice(&golden).unwrap();
            let config = PolkadotConfig::builder()
                .set_metadata_for_spec_versions([(spec_version, Metadata::decode_from(&scale).unwrap().arc())])
                .set_spec_version_for_block_ranges([SpecVersionForRange {
                    block_range: 0..2,
                    spec_version,
                    transaction_version: 1,
                }])
                .build();
            let at = OfflineClient::new_with_config(config).at_block(1u64).unwrap();
            let bytes = hex::decode(&golden["events"]["raw_hex"].as_str().unwrap()[2..]).unwrap();

            let block = digest(&at.events().from_bytes(bytes), BlockNumber(1), 1).unwrap();

            assert_eq!(block.transfers.len(), 1);
            assert_eq!(block.transfers[0].position.extrinsic, golden["receipt"]["extrinsic_idx"]);
        }
    }
}
