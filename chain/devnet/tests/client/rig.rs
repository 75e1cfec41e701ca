//! A dev chain with a client, and plain subxt for the transactions that our client would never
//! make.

use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use scale_value::{Value, value};
use scrutineer_chain::{Block, ChainError, Client, Keypair, Subnet};
use scrutineer_config::{Account, BlockNumber, ChainSettings, Position};
use scrutineer_devnet::{Devnet, Endpoint, NETUID, Options};
use serde_json::json;
use subxt::{OnlineClient, SubstrateConfig};

pub const BLOCK_MS: u64 = 60;
pub const STRANGER: Account = Account([7; 32]);

pub fn key(uri: &str) -> Keypair {
    Keypair::from_uri(uri).unwrap()
}

pub fn refusal<T>(name: &str) -> Result<T, ChainError> {
    Err(ChainError::Dispatch(name.into()))
}

pub fn settings(mut given: serde_json::Value) -> ChainSettings {
    given["netuid"] = NETUID.into();
    given["block_ms"] = BLOCK_MS.into();
    given["drand"] = json!(Devnet::drand());
    serde_json::from_value(given).unwrap()
}

pub async fn connect(given: serde_json::Value) -> Client {
    Client::connect(&settings(given)).await.unwrap()
}

pub async fn throw(endpoint: &Endpoint, switch: &str) {
    endpoint.switch(&switch.parse().unwrap()).await.unwrap();
}

pub struct Rig {
    pub devnet: Devnet,
    pub client: Client,
}

impl Rig {
    pub async fn new() -> Self {
        Self::with(|_| {}).await
    }

    pub async fn with(change: impl FnOnce(&mut Options)) -> Self {
        let mut options = Options::default();
        options.block_ms = BLOCK_MS;
        options.tempo = 60;
        change(&mut options);
        let devnet = Devnet::start(options).await.unwrap();
        Self {
            client: connect(json!({"endpoint": devnet.endpoint()})).await,
            devnet,
        }
    }

    pub async fn switch(&self, switch: &str) {
        self.devnet.switch(&switch.parse().unwrap()).await.unwrap();
    }

    /// Another endpoint, with these switches thrown.
    pub async fn endpoint(&self, switches: &[&str]) -> Endpoint {
        let endpoint = self
            .devnet
            .add_endpoint(Options::default().listen)
            .await
            .unwrap();
        for switch in switches {
            throw(&endpoint, switch).await;
        }
        endpoint
    }

    pub async fn raw(&self) -> Raw {
        Raw::connect(&self.devnet.endpoint()).await
    }

    pub async fn head(&self) -> BlockNumber {
        self.subnet("//Alice").await.epoch.head
    }

    pub async fn pass(&self, blocks: u64) {
        let until = BlockNumber(self.head().await.0 + blocks);
        while self.client.next_head(until).await.unwrap() < until {}
    }

    pub async fn history(&self) -> Vec<Block> {
        self.client
            .blocks(BlockNumber(0)..=self.head().await)
            .try_collect()
            .await
            .unwrap()
    }

    /// The amounts of all the transfers so far.
    pub async fn amounts(&self) -> Vec<u64> {
        self.history()
            .await
            .iter()
            .flat_map(|block| &block.transfers)
            .map(|sent| sent.amount.0)
            .collect()
    }

    pub async fn subnet(&self, validator: &str) -> Subnet {
        self.client
            .subnet(0, key(validator).hotkey(), &[])
            .await
            .unwrap()
    }

    pub async fn subnet_when(&self, holds: impl Fn(&Subnet) -> bool) -> Subnet {
        loop {
            match self.subnet("//Alice").await {
                subnet if holds(&subnet) => return subnet,
                _ => tokio::time::sleep(Duration::from_millis(BLOCK_MS)).await,
            }
        }
    }

    /// Sends them with no check first.
    pub async fn send_weights(
        &self,
        validator: &str,
        weights: &[(u16, u16)],
        version_key: u64,
    ) -> Result<Position, ChainError> {
        let subnet = self.subnet(validator).await;
        let hotkey = key(validator);
        self.client
            .send_weights(&hotkey, &subnet, weights, version_key)
            .await?
            .included()
            .await
    }
}

pub struct Raw(pub OnlineClient<SubstrateConfig>);

impl Raw {
    pub async fn connect(url: &str) -> Self {
        let rpc = subxt::rpcs::RpcClient::from_url(url).await.unwrap();
        let raw = OnlineClient::from_backend(Arc::new(
            subxt::backend::LegacyBackend::builder().build(rpc),
        ))
        .await
        .unwrap();
        // Fetches the metadata, which takes long enough to age a transaction.
        raw.at_current_block().await.unwrap();
        Self(raw)
    }

    /// Whether the pool takes the call.
    pub async fn is_taken(
        &self,
        signer: &Keypair,
        pallet: &str,
        call: &str,
        arguments: impl Into<Vec<Value>>,
    ) -> bool {
        let call = subxt::dynamic::tx(pallet, call, arguments.into());
        let sent = self
            .0
            .tx()
            .await
            .unwrap()
            .sign_and_submit_then_watch_default(&call, signer)
            .await;
        match sent {
            Ok(progress) => progress.wait_for_finalized().await.is_ok(),
            Err(_) => false,
        }
    }

    /// Its place once it is final, whether it succeeded or not.
    pub async fn send(
        &self,
        signer: &Keypair,
        pallet: &str,
        call: &str,
        arguments: impl Into<Vec<Value>>,
    ) -> Position {
        let call = subxt::dynamic::tx(pallet, call, arguments.into());
        let progress = self
            .0
            .tx()
            .await
            .unwrap()
            .sign_and_submit_then_watch_default(&call, signer)
            .await
            .unwrap();
        let included = progress.wait_for_finalized().await.unwrap();
        let block = BlockNumber(included.at().await.unwrap().block_number());
        Position {
            block,
            extrinsic: included.fetch_events().await.unwrap().extrinsic_index() as u32,
        }
    }
}

pub fn id(account: Account) -> Value {
    value!(Id((Value::from_bytes(account.0))))
}

/// The call that pays a stranger, to be wrapped in another.
pub fn payment(amount: u64) -> Value {
    let dest = id(STRANGER);
    value!(Balances(transfer_keep_alive {
        dest: dest,
        value: amount
    }))
}
