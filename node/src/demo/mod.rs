//! `scrutineer demo`: four miners, a dev chain and the real daemon, from payment to weights.

pub(crate) mod devnet;
mod engine;
mod files;
mod miners;
pub(crate) mod panel;
mod report;
#[cfg(test)]
mod tests;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
pub(crate) use engine::Engine;
use miners::Miner;
pub(crate) use report::Report;
use scrutineer_chain::{Client, Keypair};
use scrutineer_config::{Campaign, Hotkey, NodeFile};
use scrutineer_devnet::{Devnet, NEURONS};
use scrutineer_evaluator::Evaluator;
use scrutineer_ledger::Reader;
use scrutineer_protocol::standing::Leader;
use scrutineer_protocol::weight_journal::{WeightRecord, WeightStatus};
use scrutineer_weights::Weight;
use serde::Serialize;

use crate::daemon::{Daemon, Signing};
use crate::host::errors::CommandError;
use crate::host::files::cache_dir;
use crate::host::signals::interruption;
use crate::server::{Origin, Server};

const BLOCK_MS: u64 = 1000;
/// Several times what it should take. The daemon itself would retry a broken host for ever.
const PATIENCE: Duration = Duration::from_secs(3600);
const INTERRUPTED: &str = "the demo was interrupted";

pub(crate) struct Options {
    pub engine: Engine,
    /// For the node file, the campaign and the ledger. With none, it is in the user's cache.
    pub dir: Option<PathBuf>,
    pub listen: SocketAddr,
    /// Keeps the node running at the end, and timing the winner again, until it is interrupted.
    pub serve: bool,
    pub set_up_only: bool,
}

pub(crate) enum Ending {
    SetUp(SetUp),
    Played(Report),
    /// The report has gone to `before_serving`, and the node has run on until it was interrupted.
    Served,
}

#[derive(Serialize)]
pub(crate) struct SetUp {
    /// The manifest's path.
    pub campaign: String,
}

pub(crate) async fn run(
    options: &Options,
    before_serving: impl FnOnce(&Report),
) -> Result<Ending, CommandError> {
    let cache = cache_dir()?;
    let dir = options.dir.clone().unwrap_or_else(|| cache.join("demo"));
    let dir = std::path::absolute(dir)?;
    files::clear(&dir)?;
    let demo = Demo::set_up(options, &dir, cache).await?;
    if options.set_up_only {
        let campaign = dir.join("campaign.toml").display().to_string();
        return Ok(Ending::SetUp(SetUp { campaign }));
    }

    let evaluator = Evaluator::new((&demo.file).into());
    let daemon = Daemon::open(&demo.file, Signing::On).await?;
    let origin = Origin::Daemon {
        ledger: daemon.ledger(),
        node: daemon.live_node(),
    };
    let server = Server::start(&demo.file, Some(options.listen), origin)?;
    let url = format!("http://{}", server.address);
    tracing::info!("watch it happen at {url}");

    let serving = options.serve.then_some(Serving {
        url,
        announce: before_serving,
    });

    // Docker is tidied however the demo ends, and the demo's own error is the one to show.
    let outcome = demo.run(&daemon, &evaluator, serving).await;
    let containers_removed = evaluator.remove_containers().await;
    let images_removed = evaluator.remove_images(&[]).await;
    let ending = outcome?;
    containers_removed?;
    images_removed?;
    Ok(ending)
}

/// Where the pages stay up, and who gets the report meanwhile.
struct Serving<F> {
    url: String,
    announce: F,
}

/// All that surrounds the validator.
struct Demo {
    /// The chain runs for as long as this is held.
    _devnet: Devnet,
    miners: [Miner; 4],
    /// Where the miners' patches are served.
    url_prefix: String,
    validator: Hotkey,
    /// The path of `file`.
    config: PathBuf,
    file: NodeFile,
}

impl Demo {
    async fn set_up(options: &Options, dir: &Path, cache: PathBuf) -> anyhow::Result<Self> {
        let engine = options.engine;
        let docker_host = engine::docker_host().await?;
        let base_image = engine::base_image(engine).await?;

        let mut chain = scrutineer_devnet::Options::default();
        chain.block_ms = BLOCK_MS;
        let devnet = Devnet::start(chain).await?;
        let miners = miners::miners(engine);
        let url_prefix = miners::serve_patches(&miners).await?;

        let validator = Keypair::from_uri(NEURONS[0])?;
        let blanks = files::Blanks {
            engine,
            cache,
            docker_host,
            base_image,
            url_prefix: url_prefix.clone(),
            endpoint: devnet.endpoint(),
            retimes: options.serve,
        };
        let file = files::write(dir, &blanks, &validator)?;

        Ok(Self {
            _devnet: devnet,
            miners,
            url_prefix,
            validator: validator.hotkey(),
            config: dir.join("node.toml"),
            file,
        })
    }

    /// The daemon does not stop before it serves, since that would void the winner's first retiming.
    async fn run(
        &self,
        daemon: &Daemon,
        evaluator: &Evaluator,
        serving: Option<Serving<impl FnOnce(&Report)>>,
    ) -> anyhow::Result<Ending> {
        let mut interrupted = std::pin::pin!(interruption()?);
        let campaign = self.file.load_campaigns()?.pop();
        let campaign = campaign.context("the demo's node file lists no campaign")?;
        tokio::select! {
            prepared = evaluator.prepare(&campaign) => prepared?,
            () = &mut interrupted => bail!(INTERRUPTED),
        }
        tracing::info!(
            "set-up is done; the rest takes 10 to 20 minutes, most of it seven starts of the engine"
        );

        let ledger = daemon.ledger();
        let until_the_end = async {
            let mut report = tokio::select! {
                report = self.play(&ledger, &campaign) => report?,
                () = &mut interrupted => bail!(INTERRUPTED),
            };
            let Some(Serving { url, announce }) = serving else {
                return anyhow::Ok(Ending::Played(report));
            };
            report.url = Some(url);
            announce(&report);
            interrupted.await;
            Ok(Ending::Served)
        };
        daemon.run(until_the_end).await?
    }

    /// Goes on until the chain shows weights that follow from every miner's verdict.
    async fn play(&self, ledger: &Reader, campaign: &Campaign) -> anyhow::Result<Report> {
        let began = Instant::now();
        let client = Client::connect(&self.file.chain).await?;
        let weights = self
            .submit_and_wait(&client, ledger, campaign, began)
            .await?;
        let seconds = began.elapsed().as_secs();

        let submissions = report::named_submissions(ledger, &self.miners)?;
        let leader = report::leaders_name(ledger.leader(campaign.id)?, &submissions);
        Ok(Report {
            submissions,
            leader,
            weights,
            seconds,
            url: None,
            config: self.config.clone(),
        })
    }

    /// Returns the weights that the chain shows in the end.
    async fn submit_and_wait(
        &self,
        client: &Client,
        ledger: &Reader,
        campaign: &Campaign,
        began: Instant,
    ) -> anyhow::Result<Vec<Weight>> {
        for miner in &self.miners {
            miner.submit(client, campaign, &self.url_prefix).await?;
        }
        while !self.is_over(ledger, campaign)? {
            anyhow::ensure!(
                began.elapsed() < PATIENCE,
                "the demo did not end within an hour; the warnings above say why"
            );
            tokio::time::sleep(Duration::from_millis(BLOCK_MS)).await;
        }
        report::weights_on_chain(client, self.validator).await
    }

    /// Every verdict is in, and the chain shows weights that follow from them.
    fn is_over(&self, ledger: &Reader, campaign: &Campaign) -> anyhow::Result<bool> {
        let submissions = ledger.newest_submissions(self.miners.len())?;
        let settled = submissions
            .iter()
            .filter(|submission| submission.last().is_settled());
        if settled.count() < self.miners.len() {
            return Ok(false);
        }

        // A score is published before its race is over. Retimings may follow for hours.
        let running = ledger.running_rounds(campaign.id)?;
        let mut purposes = running.iter().map(|round| round.entrants.purpose);
        if purposes.any(|purpose| !purpose.is_retiming()) {
            return Ok(false);
        }

        let leader = ledger.leader(campaign.id)?;
        let records = ledger.newest_weights(4)?;
        Ok(records.iter().any(|record| is_set_and_pays(record, leader)))
    }
}

/// With no leader, any weights that the chain shows will do.
fn is_set_and_pays(record: &WeightRecord, leader: Option<Leader>) -> bool {
    let is_set = matches!(record.status, WeightStatus::Set { .. });
    let mut paid = record.weights.iter().map(|weight| weight.hotkey);
    is_set && leader.is_none_or(|leader| paid.any(|hotkey| hotkey == leader.hotkey))
}
