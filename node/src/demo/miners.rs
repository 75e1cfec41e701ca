//! The demo's miners: their patches on an HTTP server, and their signed payments and
//! commitments.

use std::time::Duration;

use anyhow::Context;
use scrutineer_chain::{Client, Commitment, Keypair, WalletError};
use scrutineer_config::{BlockNumber, Campaign, Fee, PatchHash, Position};
use scrutineer_devnet::NEURONS;

use super::engine::Engine;

const LATE_BY_BLOCKS: u64 = 15;
/// A transaction lands this many blocks after the finalized head.
const BLOCKS_TO_LAND: u64 = 2;

/// The dev chain's own neurons are one too few for four validators and two miners.
pub(super) const SIXTH_NEURON: &str = "//Ferdie";

pub(super) struct Miner {
    pub name: &'static str,
    /// Of its hotkey. Its coldkey adds `//stash`.
    uri: &'static str,
    patch: &'static [u8],
    pays_first: bool,
}

/// In the order in which they submit.
pub(super) fn miners(engine: Engine) -> [Miner; 4] {
    let [fast, wrong, crash, slow]: [&[u8]; 4] = match engine {
        Engine::Vllm => [
            include_bytes!("../../demo/patches/fast-ngram.diff"),
            include_bytes!("../../demo/patches/wrong-skip-layer.diff"),
            include_bytes!("../../demo/patches/crash-forward.diff"),
            include_bytes!("../../demo/patches/slow-sleep.diff"),
        ],
        Engine::Sglang => [
            include_bytes!("../../demo/patches/sglang/fast-attention.diff"),
            include_bytes!("../../demo/patches/sglang/wrong-skip-layer.diff"),
            include_bytes!("../../demo/patches/sglang/crash-forward.diff"),
            include_bytes!("../../demo/patches/sglang/slow-sleep.diff"),
        ],
    };
    [
        Miner {
            name: "fast",
            uri: NEURONS[1],
            patch: fast,
            pays_first: true,
        },
        Miner {
            name: "wrong",
            uri: NEURONS[2],
            patch: wrong,
            pays_first: true,
        },
        Miner {
            name: "crash",
            uri: NEURONS[3],
            patch: crash,
            pays_first: true,
        },
        Miner {
            name: "late",
            uri: NEURONS[4],
            patch: slow,
            pays_first: false,
        },
    ]
}

/// Those who patch the tiny engine for a panel, in the order in which they submit.
pub(super) fn panel_miners() -> [Miner; 2] {
    [
        Miner {
            name: "fast",
            uri: NEURONS[4],
            patch: include_bytes!("../../demo/patches/tiny/fast.diff"),
            pays_first: true,
        },
        Miner {
            name: "faster",
            uri: SIXTH_NEURON,
            patch: include_bytes!("../../demo/patches/tiny/faster.diff"),
            pays_first: true,
        },
    ]
}

impl Miner {
    pub fn hotkey(&self) -> Result<Keypair, WalletError> {
        Keypair::from_uri(self.uri)
    }

    fn path(&self) -> Result<String, WalletError> {
        Ok(format!("{}/{}.diff", self.hotkey()?.hotkey(), self.name))
    }

    /// Pays the fee and commits, or does so in the wrong order.
    pub async fn submit(
        &self,
        client: &Client,
        campaign: &Campaign,
        url_prefix: &str,
    ) -> anyhow::Result<()> {
        let head = client.finalized_head().await?;
        let fee = campaign
            .fee_at(head)
            .context("the demo campaign has no fee")?;
        if self.pays_first {
            let payment = self.pay(client, fee).await?;
            return self.commit(client, campaign, url_prefix, payment).await;
        }

        // The late miner cites the block in which it means to pay.
        let promised = Position {
            block: BlockNumber(head.0 + LATE_BY_BLOCKS),
            extrinsic: 1,
        };
        self.commit(client, campaign, url_prefix, promised).await?;
        while client.finalized_head().await?.0 + BLOCKS_TO_LAND < promised.block.0 {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        self.pay(client, fee).await?;
        Ok(())
    }

    async fn pay(&self, client: &Client, fee: &Fee) -> anyhow::Result<Position> {
        let coldkey = Keypair::from_uri(&format!("{}//stash", self.uri))?;
        let paid = client.transfer(&coldkey, fee.recipient, fee.amount).await?;
        tracing::info!(
            "miner \"{}\" paid {} TAO in block {}",
            self.name,
            fee.amount,
            paid.block
        );
        Ok(paid)
    }

    async fn commit(
        &self,
        client: &Client,
        campaign: &Campaign,
        url_prefix: &str,
        payment: Position,
    ) -> anyhow::Result<()> {
        let commitment = Commitment {
            campaign_id: campaign.id,
            baseline_commit: campaign.engine.baseline_commit,
            patch_hash: PatchHash::of(self.patch),
            retrieval_url: format!("{url_prefix}{}", self.path()?),
            payment: Some(payment),
        };
        let committed = client
            .set_commitment(&self.hotkey()?, commitment.to_string().as_bytes())
            .await?;
        tracing::info!(
            "miner \"{}\" committed in block {}",
            self.name,
            committed.block
        );
        Ok(())
    }
}

/// Serves until the process ends. Returns the URL prefix.
pub(super) async fn serve_patches(miners: &[Miner]) -> anyhow::Result<String> {
    let mut routes = axum::Router::new();
    for miner in miners {
        let patch = miner.patch;
        routes = routes.route(
            &format!("/patches/{}", miner.path()?),
            axum::routing::get(async move || patch),
        );
    }

    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let prefix = format!("http://{}/patches/", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, routes).into_future());
    Ok(prefix)
}
