//! The demo's four miners: their patches on an HTTP server, and their signed payments and commitments.

use anyhow::Context;
use scrutineer_chain::{Client, Commitment, Keypair, WalletError};
use scrutineer_config::{BlockNumber, Campaign, PatchHash, Position};
use scrutineer_devnet::NEURONS;

use super::Engine;

const LATE_BY_BLOCKS: u64 = 15;

pub(super) struct Miner {
    pub name: &'static str,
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

impl Miner {
    pub fn hotkey(&self) -> Result<Keypair, WalletError> {
        Keypair::from_uri(self.uri)
    }

    fn path(&self) -> Result<String, WalletError> {
        Ok(format!("{}/{}.diff", self.hotkey()?.hotkey(), self.name))
    }

    async fn submit(
        &self,
        client: &Client,
        campaign: &Campaign,
        store: &str,
    ) -> anyhow::Result<()> {
        let head = client.finalized_head().await?;
        let fee = campaign
            .fee_at(head)
            .context("the demo campaign has no fee")?;
        let pay = async || {
            let paid = client
                .transfer(
                    &Keypair::from_uri(&format!("{}//stash", self.uri))?,
                    fee.recipient,
                    fee.amount,
                )
                .await?;
            tracing::info!(
                "miner \"{}\" paid {} TAO in block {}",
                self.name,
                fee.amount,
                paid.block
            );
            anyhow::Ok(paid)
        };
        // The late miner cites the block in which it means to pay.
        let promised = Position {
            block: BlockNumber(head.0 + LATE_BY_BLOCKS),
            extrinsic: 1,
        };
        let payment = if self.pays_first {
            pay().await?
        } else {
            promised
        };
        let commitment = Commitment {
            campaign_id: campaign.id,
            baseline_commit: campaign.engine.baseline_commit,
            patch_hash: PatchHash::of(self.patch),
            retrieval_url: format!("{store}{}", self.path()?),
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
        if !self.pays_first {
            // A transaction lands two blocks after the finalized head.
            while client.finalized_head().await?.0 + 2 < promised.block.0 {
                tokio::time::sleep(std::time::Duration::from_millis(200)).await;
            }
            pay().await?;
        }
        Ok(())
    }
}

pub(super) async fn submit_all(
    miners: &[Miner],
    client: &Client,
    campaign: &Campaign,
    store: &str,
) -> anyhow::Result<()> {
    for miner in miners {
        miner.submit(client, campaign, store).await?;
    }
    Ok(())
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
