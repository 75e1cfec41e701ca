//! Substrate's legacy JSON-RPC methods.

use std::sync::Arc;

use jsonrpsee::core::{RegisterMethodError, SubscriptionResult};
use jsonrpsee::server::{PendingSubscriptionSink, RpcModule, SubscriptionSink};
use jsonrpsee::types::{ErrorObjectOwned, Params};
use parity_scale_codec::{Decode, Encode};
use scrutineer_config::Account;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::chain::{Chain, Hash, Progress, blake2_256};
use crate::codec::SPEC_NAME;
use crate::endpoint::{Faults, Front};
use crate::transaction::Invalid;
use crate::{metadata, metagraph};

type Reply<T = Value> = Result<T, ErrorObjectOwned>;
type Method = fn(&mut Chain, &Arguments) -> Reply;

const METHODS: &[(&[&str], Method)] = &[
    (&["chain_getBlockHash", "chain_getHead"], block_hash),
    (&["chain_getFinalizedHead"], |chain, args| {
        Ok(to_hex(chain.hashes[args.faults.finalized(chain) as usize]))
    }),
    (&["chain_getHeader"], |chain, args| {
        Ok(args
            .block(0, chain)
            .map_or(Value::Null, |block| header(chain, block)))
    }),
    (&["chain_getBlock"], block_body),
    (
        &["state_getStorage", "state_getStorageAt"],
        |chain, args| {
            Ok(chain
                .storage
                .get(&args.bytes(0)?, args.state(1, chain)?)
                .map(to_hex)
                .into())
        },
    ),
    (&["state_getKeysPaged"], keys_paged),
    (&["state_queryStorageAt"], query_storage),
    (&["state_getMetadata"], |chain, args| {
        Ok(to_hex(
            &chain.code_at(args.state(0, chain)?).encoded_metadata,
        ))
    }),
    (
        &["state_getRuntimeVersion", "chain_getRuntimeVersion"],
        runtime_version,
    ),
    (&["state_call"], runtime_call),
    (
        &["system_accountNextIndex", "account_nextIndex"],
        |chain, args| {
            let account: Account = args
                .get(0)
                .as_str()
                .unwrap_or_default()
                .parse()
                .map_err(bad_argument)?;
            Ok(chain.next_nonce(&account.0).into())
        },
    ),
    (&["system_chain"], |_, _| Ok("Scrutineer dev chain".into())),
    (&["system_properties"], |_, _| {
        Ok(json!({"ss58Format": 42, "tokenDecimals": 9, "tokenSymbol": "TAO"}))
    }),
    (&["author_submitExtrinsic"], |chain, args| {
        submit(chain, args).and(Ok(to_hex(blake2_256(&args.bytes(0)?))))
    }),
];

pub(crate) fn methods(front: Arc<Front>) -> Result<RpcModule<Front>, RegisterMethodError> {
    let mut module = RpcModule::from_arc(front);
    for &(names, method) in METHODS {
        for name in names {
            module.register_async_method(name, move |params, front, _| async move {
                let arguments = Arguments::new(&params, &front)?;
                method(&mut *front.chain.lock().await, &arguments)
            })?;
        }
    }
    module.register_subscription(
        "author_submitAndWatchExtrinsic",
        "author_extrinsicUpdate",
        "author_unwatchExtrinsic",
        |params, pending, front, _| submit_and_watch(params, pending, front),
    )?;
    module.register_subscription(
        "chain_subscribeNewHeads",
        "chain_newHead",
        "chain_unsubscribeNewHeads",
        |params, pending, front, _| follow(params, pending, front, |_, chain| chain.best()),
    )?;
    module.register_subscription(
        "chain_subscribeFinalizedHeads",
        "chain_finalizedHead",
        "chain_unsubscribeFinalizedHeads",
        |params, pending, front, _| follow(params, pending, front, Faults::finalized),
    )?;
    let names = json!({"methods": module.method_names().collect::<Vec<_>>()});
    module.register_method("rpc_methods", move |_, _, _| names.clone())?;
    Ok(module)
}

/// A request's parameters, as one endpoint sees them.
struct Arguments<'a> {
    values: Vec<Value>,
    front: &'a Front,
    faults: Faults,
}

impl<'a> Arguments<'a> {
    fn new(params: &Params, front: &'a Front) -> Reply<Self> {
        if !front.admit() {
            return Err(front.faults().refusal());
        }
        Ok(Self {
            values: params.parse::<Option<_>>()?.unwrap_or_default(),
            front,
            faults: front.faults(),
        })
    }

    /// As [`Self::block`], for a block whose state is to be read.
    fn state(&self, index: usize, chain: &Chain) -> Reply<u64> {
        let block = self.block(index, chain)?;
        if self
            .faults
            .keeps_blocks
            .is_some_and(|kept| chain.finalized().saturating_sub(block) >= kept)
        {
            let message = format!(
                "Client error: UnknownBlock: State already discarded for {}",
                self.get(index)
            );
            return Err(ErrorObjectOwned::owned(4003, message, None::<()>));
        }
        Ok(block)
    }

    fn get(&self, index: usize) -> &Value {
        self.values.get(index).unwrap_or(&Value::Null)
    }

    /// An absent argument is empty.
    fn bytes(&self, index: usize) -> Reply<Vec<u8>> {
        from_hex(self.get(index))
    }

    /// An absent hash means the best block.
    fn block(&self, index: usize, chain: &Chain) -> Reply<u64> {
        if self.get(index).is_null() {
            return Ok(chain.best());
        }
        let number = Hash::try_from(self.bytes(index)?)
            .ok()
            .and_then(|hash| chain.numbers.get(&hash).copied());
        number
            .ok_or_else(|| ErrorObjectOwned::owned(4003, "Client error: UnknownBlock", None::<()>))
    }
}

fn bad_argument(problem: impl std::fmt::Display) -> ErrorObjectOwned {
    ErrorObjectOwned::owned(-32602, "Invalid params", Some(problem.to_string()))
}

fn refusal(invalid: Invalid) -> ErrorObjectOwned {
    match invalid {
        Invalid::AlreadyImported => ErrorObjectOwned::owned(1013, invalid.to_string(), None::<()>),
        Invalid::NonceInPool => ErrorObjectOwned::owned(1014, invalid.to_string(), None::<()>),
        Invalid::PoolFull => ErrorObjectOwned::owned(1016, invalid.to_string(), None::<()>),
        _ => ErrorObjectOwned::owned(1010, "Invalid Transaction", Some(invalid.to_string())),
    }
}

fn to_hex(bytes: impl AsRef<[u8]>) -> Value {
    const_hex::encode_prefixed(bytes).into()
}

fn from_hex(value: &Value) -> Reply<Vec<u8>> {
    const_hex::decode(value.as_str().unwrap_or_default()).map_err(bad_argument)
}

fn block_hash(chain: &mut Chain, args: &Arguments) -> Reply {
    let hash = |number: &Value| {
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
    };
    args.get(0).as_array().map_or_else(
        || hash(args.get(0)),
        |numbers| numbers.iter().map(hash).collect(),
    )
}

fn header(chain: &Chain, number: u64) -> Value {
    let block = &chain.blocks[number as usize];
    json!({
        "parentHash": to_hex(block.parent), "number": format!("{number:#x}"), "stateRoot": to_hex(block.state_root),
        "extrinsicsRoot": to_hex(block.extrinsics_root), "digest": {"logs": []},
    })
}

fn block_body(chain: &mut Chain, args: &Arguments) -> Reply {
    Ok(args.block(0, chain).map_or(Value::Null, |number| {
        let extrinsics: Value = chain.blocks[number as usize].extrinsics.iter().map(to_hex).collect();
        json!({"block": {"header": header(chain, number), "extrinsics": extrinsics}, "justifications": null})
    }))
}

fn keys_paged(chain: &mut Chain, args: &Arguments) -> Reply {
    let (prefix, count, after) = (
        args.bytes(0)?,
        args.get(1).as_u64().unwrap_or(0),
        args.bytes(2)?,
    );
    let keys = chain
        .storage
        .keys(&prefix, args.state(3, chain)?)
        .filter(|key| *key > after.as_slice());
    Ok(keys.take(count as usize).map(to_hex).collect())
}

fn query_storage(chain: &mut Chain, args: &Arguments) -> Reply {
    let block = args.state(1, chain)?;
    let keys = args
        .get(0)
        .as_array()
        .ok_or_else(|| bad_argument("not a list of keys"))?;
    let change = |key| {
        Ok(json!([
            key,
            chain.storage.get(&from_hex(key)?, block).map(to_hex)
        ]))
    };
    let changes = keys.iter().map(change).collect::<Reply<Value>>()?;
    Ok(json!([{"block": to_hex(chain.hashes[block as usize]), "changes": changes}]))
}

fn runtime_version(chain: &mut Chain, args: &Arguments) -> Reply {
    let code = chain.code_at(args.state(0, chain)?);
    Ok(json!({
        "specName": SPEC_NAME, "implName": SPEC_NAME, "authoringVersion": 1, "specVersion": code.spec_version,
        "implVersion": 1, "apis": [], "transactionVersion": code.transaction_version, "stateVersion": 1,
    }))
}

fn runtime_call(chain: &mut Chain, args: &Arguments) -> Reply {
    let (input, block) = (args.bytes(1)?, args.state(2, chain)?);
    let (code, no_apis): (_, &[()]) = (chain.code_at(block), &[]);
    let metadata_version = metadata::version_of(&code.encoded_metadata);
    Ok(to_hex(match args.get(0).as_str().unwrap_or_default() {
        "Core_version" => (
            SPEC_NAME,
            SPEC_NAME,
            1u32,
            code.spec_version,
            1u32,
            no_apis,
            code.transaction_version,
            1u8,
        )
            .encode(),
        "Metadata_metadata_versions" => vec![metadata_version].encode(),
        "Metadata_metadata_at_version" => (input == metadata_version.encode())
            .then_some(&code.encoded_metadata)
            .encode(),
        "AccountNonceApi_account_nonce" => chain
            .nonce_at(
                &input
                    .try_into()
                    .map_err(|_| bad_argument("not an account"))?,
                block,
            )
            .encode(),
        "SubnetInfoRuntimeApi_get_metagraph" => {
            let netuid = u16::decode(&mut &input[..]).map_err(bad_argument)?;
            metagraph::encode(&chain.storage, &code, block, netuid).map_err(bad_argument)?
        }
        other => {
            return Err(ErrorObjectOwned::owned(
                4003,
                format!("Exported method {other} is not found"),
                None::<()>,
            ));
        }
    }))
}

async fn send(sink: &SubscriptionSink, message: Value) -> SubscriptionResult {
    Ok(sink
        .send(serde_json::value::to_raw_value(&message)?)
        .await?)
}

fn submit(chain: &mut Chain, args: &Arguments) -> Reply<mpsc::UnboundedReceiver<Progress>> {
    if args.faults.loses_transactions {
        return Ok(mpsc::unbounded_channel().1);
    }
    let progress = chain.submit(args.bytes(0)?).map_err(refusal)?;
    if args.faults.drops_after_submit {
        args.front
            .faults
            .send_modify(|faults| faults.drops_after_submit = false);
        args.front.cut.send_replace(());
    }
    Ok(progress)
}

async fn submit_and_watch(
    params: Params<'_>,
    pending: PendingSubscriptionSink,
    front: Arc<Front>,
) -> SubscriptionResult {
    let submitted = async {
        submit(
            &mut *front.chain.lock().await,
            &Arguments::new(&params, &front)?,
        )
    };
    let mut progress = match submitted.await {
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

async fn follow(
    params: Params<'_>,
    pending: PendingSubscriptionSink,
    front: Arc<Front>,
    head: fn(&Faults, &Chain) -> u64,
) -> SubscriptionResult {
    if let Err(error) = Arguments::new(&params, &front) {
        pending.reject(error).await;
        return Ok(());
    }
    let (sink, mut announced) = (pending.accept().await?, None);
    let mut new_block = front.chain.lock().await.new_block.subscribe();
    while !sink.is_closed() {
        let (number, message) = {
            let chain = front.chain.lock().await;
            let number = head(&front.faults(), &chain);
            (number, header(&chain, number))
        };
        if announced.replace(number) != Some(number) {
            send(&sink, message).await?;
        }
        new_block.changed().await?;
    }
    Ok(())
}
