//! Signed calls. Each returns once its block is final, with its place there or the runtime's name for its failure.

use std::time::Duration;

use scale_value::Value;
use scrutineer_config::{Account, BlockNumber, Position, Rao};
use subxt::error::{DispatchError, TransactionEventsError};

use crate::client::number;
use crate::error::{describe, request_failed};
use crate::names::{self, Name};
use crate::{ChainError, Client, EpochSchedule, Keypair, timelocked};

/// A transaction is mortal for 32 blocks; the rest is for finality.
const FINALITY_LIMIT_BLOCKS: u64 = 40;
const MECHANISM: u8 = 0;

impl Client {
    pub async fn transfer(&self, from: &Keypair, to: Account, amount: Rao) -> Result<Position, ChainError> {
        let to = Value::unnamed_variant("Id", [Value::from_bytes(to.0)]);
        self.submit(from, names::TRANSFER, vec![to, number(amount.0)]).await
    }

    pub async fn set_commitment(&self, hotkey: &Keypair, payload: &[u8]) -> Result<Position, ChainError> {
        let field = |name: String, piece: &[u8]| Value::unnamed_variant(name, [Value::from_bytes(piece)]);
        // Other readers know only `Raw` fields, so `BigRaw` is kept for what does not fit in three.
        let fields: Vec<_> = match payload.len() {
            0..=384 => payload.chunks(128).map(|piece| field(format!("Raw{}", piece.len()), piece)).collect(),
            385..=1536 => payload.chunks(512).map(|piece| field("BigRaw".into(), piece)).collect(),
            length => return Err(ChainError::PayloadTooLong(length)),
        };
        let info = Value::named_composite([("fields", Value::unnamed_composite([Value::unnamed_composite(fields)]))]);
        self.submit(hotkey, names::SET_COMMITMENT, vec![self.netuid(), info]).await
    }

    /// Sets (uid, value) pairs in the clear, on a subnet without commit-reveal.
    pub async fn set_weights(
        &self,
        hotkey: &Keypair,
        weights: &[(u16, u16)],
        version_key: u64,
    ) -> Result<Position, ChainError> {
        let uids = Value::unnamed_composite(weights.iter().map(|(uid, _)| number(*uid)));
        let values = Value::unnamed_composite(weights.iter().map(|(_, value)| number(*value)));
        let arguments = vec![self.netuid(), number(MECHANISM), uids, values, number(version_key)];
        self.submit(hotkey, names::SET_WEIGHTS, arguments).await
    }

    /// Commits (uid, value) pairs that the chain opens in the reveal epoch. `epoch` must be as of `now_unix_ms`.
    pub async fn commit_weights(
        &self,
        hotkey: &Keypair,
        weights: &[(u16, u16)],
        version_key: u64,
        epoch: &EpochSchedule,
        now_unix_ms: u64,
    ) -> Result<Position, ChainError> {
        let round = epoch.reveal_round(now_unix_ms, self.settings.block_ms, &self.settings.drand);
        let plaintext = timelocked::plaintext(hotkey.hotkey(), weights, version_key);
        let sealed = Value::from_bytes(timelocked::seal(&plaintext, round, &self.settings.drand)?);
        let arguments = vec![self.netuid(), number(MECHANISM), sealed, number(round), number(timelocked::VERSION)];
        self.submit(hotkey, names::COMMIT_WEIGHTS, arguments).await
    }

    async fn submit(&self, signer: &Keypair, call: Name, arguments: Vec<Value>) -> Result<Position, ChainError> {
        let limit = Duration::from_millis(self.settings.block_ms * FINALITY_LIMIT_BLOCKS).max(Duration::from_secs(30));
        let payload = subxt::dynamic::tx(call.0, call.1, arguments);
        self.within(&self.endpoints, limit, ChainError::FinalityTimeout, |connection| async move {
            let mut transactions = connection.tx().await.map_err(request_failed)?;
            let progress = transactions.sign_and_submit_then_watch_default(&payload, signer).await;
            let included = progress.map_err(request_failed)?.wait_for_finalized().await.map_err(request_failed)?;
            let events = included.wait_for_success().await.map_err(|error| match error {
                TransactionEventsError::ExtrinsicFailed(error) => ChainError::Dispatch(error_name(&error)),
                other => request_failed(other),
            })?;
            let block = BlockNumber(included.at().await.map_err(request_failed)?.block_number());
            Ok(Position { block, extrinsic: events.extrinsic_index().try_into().map_err(request_failed)? })
        })
        .await
    }
}

fn error_name(error: &DispatchError) -> String {
    match error {
        DispatchError::Module(module) => {
            module.details().map_or_else(|_| describe(module), |details| describe(&details.variant.name))
        }
        DispatchError::Token(token) => format!("{token:?}"),
        other => describe(other),
    }
}
