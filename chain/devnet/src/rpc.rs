//! Substrate's legacy JSON-RPC methods.

use std::sync::Arc;

use jsonrpsee::core::{RegisterMethodError, SubscriptionResult};
use jsonrpsee::server::{PendingSubscriptionSink, RpcModule, SubscriptionSink};
use jsonrpsee::types::{ErrorObjectOwned, Params};
use scrutineer_config::Account;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::chain::{Chain, Progress};
use crate::endpoint_state::{EndpointState, Faults};
use crate::primitives::{Hash, blake2_256};
use crate::runtime_api::{self, ApiError, RuntimeVersion};
use crate::transaction::Invalid;

type Reply<T = Value> = Result<T, ErrorObjectOwned>;
type Method = fn(&mut Chain, &Arguments) -> Reply;

/// Each method, under all of its names.
const METHODS: &[(&[&str], Method)] = &[
    (&["chain_getBlockHash", "chain_getHead"], block_hash),
    (&["chain_getFinalizedHead"], finalized_head),
    (&["chain_getHeader"], block_header),
    (&["chain_getBlock"], block_body),
    (&["state_getStorage", "state_getStorageAt"], storage_value),
    (&["state_getKeysPaged"], keys_paged),
    (&["state_queryStorageAt"], query_storage),
    (&["state_getMetadata"], runtime_metadata),
    (
        &["state_getRuntimeVersion", "chain_getRuntimeVersion"],
        runtime_version,
    ),
    (&["state_call"], runtime_call),
    (
        &["system_accountNextIndex", "account_nextIndex"],
        next_nonce,
    ),
    (&["system_chain"], chain_name),
    (&["system_properties"], chain_properties),
    (&["author_submitExtrinsic"], submit_extrinsic),
];

pub(crate) fn methods(
    endpoint: Arc<EndpointState>,
) -> Result<RpcModule<EndpointState>, RegisterMethodError> {
    let mut module = RpcModule::from_arc(endpoint);
    for &(names, method) in METHODS {
        for name in names {
            module.register_async_method(name, move |params, endpoint, _| async move {
                let arguments = Arguments::admit(&params, &endpoint)?;
                method(&mut *endpoint.chain.lock().await, &arguments)
            })?;
        }
    }

    module.register_subscription(
        "author_submitAndWatchExtrinsic",
        "author_extrinsicUpdate",
        "author_unwatchExtrinsic",
        |params, pending, endpoint, _| submit_and_watch(params, pending, endpoint),
    )?;
    module.register_subscription(
        "chain_subscribeNewHeads",
        "chain_newHead",
        "chain_unsubscribeNewHeads",
        |params, pending, endpoint, _| send_heads(params, pending, endpoint, best_head),
    )?;
    module.register_subscription(
        "chain_subscribeFinalizedHeads",
        "chain_finalizedHead",
        "chain_unsubscribeFinalizedHeads",
        |params, pending, endpoint, _| send_heads(params, pending, endpoint, Faults::finalized),
    )?;

    let names = json!({"methods": module.method_names().collect::<Vec<_>>()});
    module.register_method("rpc_methods", move |_, _, _| names.clone())?;
    Ok(module)
}

/// A request's parameters, as one endpoint sees them.
struct Arguments<'a> {
    values: Vec<Value>,
    endpoint: &'a EndpointState,
    /// As they were when the request arrived.
    faults: Faults,
}

impl<'a> Arguments<'a> {
    /// Counts the request against the rate limit, and reads its parameters.
    fn admit(params: &Params, endpoint: &'a EndpointState) -> Reply<Self> {
        let is_admitted = endpoint.count_and_admit();
        if !is_admitted {
            return Err(rate_limited(endpoint.faults().retry_after_s));
        }
        Ok(Self {
            values: params.parse::<Option<_>>()?.unwrap_or_default(),
            endpoint,
            faults: endpoint.faults(),
        })
    }

    fn get(&self, index: usize) -> &Value {
        self.values.get(index).unwrap_or(&Value::Null)
    }

    /// An absent argument is empty.
    fn text(&self, index: usize) -> &str {
        self.get(index).as_str().unwrap_or_default()
    }

    /// An absent argument is empty.
    fn bytes(&self, index: usize) -> Reply<Vec<u8>> {
        from_hex(self.get(index))
    }

    /// The number of the block whose hash is given. An absent hash means the best block.
    fn block(&self, index: usize, chain: &Chain) -> Reply<u64> {
        if self.get(index).is_null() {
            return Ok(chain.best());
        }
        let hash = Hash::try_from(self.bytes(index)?).ok();
        let number = hash.and_then(|hash| chain.numbers.get(&hash).copied());
        number.ok_or_else(|| client_error("Client error: UnknownBlock".into()))
    }

    /// As [`Self::block`], for a block whose state is to be read.
    fn unpruned_block(&self, index: usize, chain: &Chain) -> Reply<u64> {
        let block = self.block(index, chain)?;
        if self.faults.has_pruned(block, chain) {
            let hash = self.get(index);
            let message = format!("Client error: UnknownBlock: State already discarded for {hash}");
            return Err(client_error(message));
        }
        Ok(block)
    }
}

fn bad_argument(problem: impl std::fmt::Display) -> ErrorObjectOwned {
    ErrorObjectOwned::owned(-32602, "Invalid params", Some(problem.to_string()))
}

fn client_error(message: String) -> ErrorObjectOwned {
    ErrorObjectOwned::owned(4003, message, None::<()>)
}

/// The answer to a request past the rate limit: a plain node's, or with a wait the public
/// gateway's.
fn rate_limited(retry_after_s: Option<u64>) -> ErrorObjectOwned {
    match retry_after_s {
        None => ErrorObjectOwned::owned(-32999, "RPC rate limit exceeded", None::<()>),
        Some(seconds) => {
            let data = json!({"policy": "requests", "retry_after": seconds});
            ErrorObjectOwned::owned(-32005, "Request denied", Some(data))
        }
    }
}

fn pool_refusal(invalid: Invalid) -> ErrorObjectOwned {
    let reason = invalid.to_string();
    match invalid {
        Invalid::AlreadyImported => ErrorObjectOwned::owned(1013, reason, None::<()>),
        Invalid::NonceInPool => ErrorObjectOwned::owned(1014, reason, None::<()>),
        Invalid::PoolFull => ErrorObjectOwned::owned(1016, reason, None::<()>),
        _ => ErrorObjectOwned::owned(1010, "Invalid Transaction", Some(reason)),
    }
}

fn to_hex(bytes: impl AsRef<[u8]>) -> Value {
    const_hex::encode_prefixed(bytes).into()
}

fn from_hex(value: &Value) -> Reply<Vec<u8>> {
    const_hex::decode(value.as_str().unwrap_or_default()).map_err(bad_argument)
}

/// Takes one block number, or a list of them.
fn block_hash(chain: &mut Chain, args: &Arguments) -> Reply {
    match args.get(0) {
        Value::Array(numbers) => numbers
            .iter()
            .map(|number| hash_of(chain, number))
            .collect(),
        number => hash_of(chain, number),
    }
}

fn hash_of(chain: &Chain, number: &Value) -> Reply {
    let number = match number {
        Value::Null => chain.best(),
        Value::String(text) => {
            u64::from_str_radix(text.trim_start_matches("0x"), 16).map_err(bad_argument)?
        }
        other => other
            .as_u64()
            .ok_or_else(|| bad_argument("not a block number"))?,
    };
    Ok(chain.hashes.get(number as usize).map(to_hex).into())
}

fn finalized_head(chain: &mut Chain, args: &Arguments) -> Reply {
    let number = args.faults.finalized(chain);
    Ok(to_hex(chain.hashes[number as usize]))
}

fn header(chain: &Chain, number: u64) -> Value {
    let block = &chain.blocks[number as usize];
    json!({
        "parentHash": to_hex(block.parent),
        "number": format!("{number:#x}"),
        "stateRoot": to_hex(block.state_root),
        "extrinsicsRoot": to_hex(block.extrinsics_root),
        "digest": {"logs": []},
    })
}

fn block_header(chain: &mut Chain, args: &Arguments) -> Reply {
    let Ok(number) = args.block(0, chain) else {
        return Ok(Value::Null);
    };
    Ok(header(chain, number))
}

fn block_body(chain: &mut Chain, args: &Arguments) -> Reply {
    if args.faults.refuses_bodies {
        return Err(ErrorObjectOwned::owned(
            -32008,
            "Response is too big",
            None::<()>,
        ));
    }
    let Ok(number) = args.block(0, chain) else {
        return Ok(Value::Null);
    };
    let block = &chain.blocks[number as usize];
    let extrinsics: Value = block.extrinsics.iter().map(to_hex).collect();
    Ok(json!({
        "block": {"header": header(chain, number), "extrinsics": extrinsics},
        "justifications": null,
    }))
}

fn storage_value(chain: &mut Chain, args: &Arguments) -> Reply {
    let key = args.bytes(0)?;
    let block = args.unpruned_block(1, chain)?;
    Ok(chain.storage.get(&key, block).map(to_hex).into())
}

fn keys_paged(chain: &mut Chain, args: &Arguments) -> Reply {
    let prefix = args.bytes(0)?;
    let count = args.get(1).as_u64().unwrap_or(0);
    let after = args.bytes(2)?;
    let block = args.unpruned_block(3, chain)?;

    let keys = chain.storage.keys(&prefix, block);
    let page = keys
        .filter(|key| *key > after.as_slice())
        .take(count as usize);
    Ok(page.map(to_hex).collect())
}

fn query_storage(chain: &mut Chain, args: &Arguments) -> Reply {
    let block = args.unpruned_block(1, chain)?;
    let Value::Array(keys) = args.get(0) else {
        return Err(bad_argument("not a list of keys"));
    };

    let mut changes = Vec::new();
    for key in keys {
        let value = chain.storage.get(&from_hex(key)?, block).map(to_hex);
        changes.push(json!([key, value]));
    }
    Ok(json!([{"block": to_hex(chain.hashes[block as usize]), "changes": changes}]))
}

fn runtime_metadata(chain: &mut Chain, args: &Arguments) -> Reply {
    let codec = chain.codec_at(args.unpruned_block(0, chain)?);
    Ok(to_hex(&codec.encoded_metadata))
}

fn runtime_version(chain: &mut Chain, args: &Arguments) -> Reply {
    let codec = chain.codec_at(args.unpruned_block(0, chain)?);
    let version = RuntimeVersion::of(&codec);
    Ok(json!({
        "specName": version.spec_name,
        "implName": version.impl_name,
        "authoringVersion": version.authoring_version,
        "specVersion": version.spec_version,
        "implVersion": version.impl_version,
        "apis": version.apis,
        "transactionVersion": version.transaction_version,
        "stateVersion": version.state_version,
    }))
}

fn runtime_call(chain: &mut Chain, args: &Arguments) -> Reply {
    let input = args.bytes(1)?;
    let block = args.unpruned_block(2, chain)?;
    match runtime_api::call(chain, block, args.text(0), &input) {
        Ok(output) => Ok(to_hex(output)),
        Err(error @ ApiError::NoMethod(_)) => Err(client_error(error.to_string())),
        Err(error) => Err(bad_argument(error)),
    }
}

fn next_nonce(chain: &mut Chain, args: &Arguments) -> Reply {
    let account: Account = args.text(0).parse().map_err(bad_argument)?;
    Ok(chain.next_nonce(&account.0).into())
}

fn chain_name(_: &mut Chain, _: &Arguments) -> Reply {
    Ok("Scrutineer dev chain".into())
}

fn chain_properties(_: &mut Chain, _: &Arguments) -> Reply {
    Ok(json!({"ss58Format": 42, "tokenDecimals": 9, "tokenSymbol": "TAO"}))
}

/// Replies with the transaction's hash.
fn submit_extrinsic(chain: &mut Chain, args: &Arguments) -> Reply {
    submit(chain, args)?;
    Ok(to_hex(blake2_256(&args.bytes(0)?)))
}

fn submit(chain: &mut Chain, args: &Arguments) -> Reply<mpsc::UnboundedReceiver<Progress>> {
    if args.faults.loses_transactions {
        let (_, no_progress) = mpsc::unbounded_channel();
        return Ok(no_progress);
    }

    let progress = chain.submit(args.bytes(0)?).map_err(pool_refusal)?;
    if args.faults.drops_after_submit {
        // This fault strikes only once.
        let endpoint = args.endpoint;
        endpoint
            .faults
            .send_modify(|faults| faults.drops_after_submit = false);
        endpoint.drop_sockets.send_replace(());
    }
    Ok(progress)
}

async fn submit_and_watch(
    params: Params<'_>,
    pending: PendingSubscriptionSink,
    endpoint: Arc<EndpointState>,
) -> SubscriptionResult {
    let submitted = {
        let mut chain = endpoint.chain.lock().await;
        Arguments::admit(&params, &endpoint).and_then(|args| submit(&mut chain, &args))
    };
    let mut progress = match submitted {
        Ok(progress) => progress,
        Err(error) => {
            pending.reject(error).await;
            return Ok(());
        }
    };

    let sink = pending.accept().await?;
    send(&sink, "ready".into()).await?;
    while let Some(step) = progress.recv().await {
        let message = match step {
            Progress::InBlock(hash) => json!({"inBlock": to_hex(hash)}),
            Progress::Finalized(hash) => json!({"finalized": to_hex(hash)}),
            Progress::Invalid => "invalid".into(),
        };
        send(&sink, message).await?;
    }
    Ok(())
}

/// No fault of an endpoint holds the best block back.
fn best_head(_: &Faults, chain: &Chain) -> u64 {
    chain.best()
}

/// Sends the header of the block that `head` picks, now and whenever it picks another.
async fn send_heads(
    params: Params<'_>,
    pending: PendingSubscriptionSink,
    endpoint: Arc<EndpointState>,
    head: fn(&Faults, &Chain) -> u64,
) -> SubscriptionResult {
    if let Err(error) = Arguments::admit(&params, &endpoint) {
        pending.reject(error).await;
        return Ok(());
    }
    let sink = pending.accept().await?;

    let mut announced = None;
    let mut new_block = endpoint.chain.lock().await.new_block.subscribe();
    while !sink.is_closed() {
        // The chain is unlocked before the send, which a slow client can hold up.
        let (number, message) = {
            let chain = endpoint.chain.lock().await;
            let number = head(&endpoint.faults(), &chain);
            (number, header(&chain, number))
        };
        if announced != Some(number) {
            announced = Some(number);
            send(&sink, message).await?;
        }
        new_block.changed().await?;
    }
    Ok(())
}

async fn send(sink: &SubscriptionSink, message: Value) -> SubscriptionResult {
    let message = serde_json::value::to_raw_value(&message)?;
    Ok(sink.send(message).await?)
}
