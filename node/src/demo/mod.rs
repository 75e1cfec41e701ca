//! `scrutineer demo`: four miners, a dev chain and the real daemon, from payment to weights.

mod engine;
pub(crate) mod files;
mod miners;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use miners::Miner;
use scrutineer_chain::{Client, Keypair};
use scrutineer_config::{Campaign, NodeFile};
use scrutineer_devnet::{Devnet, NEURONS, Options};
use scrutineer_evaluator::Evaluator;
use scrutineer_ledger::Ledger;
use scrutineer_protocol::submission::Submission;
use scrutineer_protocol::weight_journal::WeightStatus;
use scrutineer_weights::Weight;
use serde_json::{Value, json};

use crate::host::errors::CommandError;
use crate::cli::{Output, table};
use crate::host::hint;
use crate::host::signals::interruption;
use crate::daemon::{Daemon, Signing};
use crate::operator::submission_view::submission_json;
use crate::server::{Origin, Server};

const BLOCK_MS: u64 = 1000;
/// Several times what it should take. The daemon itself would retry a broken host for ever.
const PATIENCE: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Engine {
    Vllm,
    Sglang,
}

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The engine that the miners patch
    #[arg(long, default_value = "vllm")]
    engine: Engine,
    /// Where to leave the node file, the campaign and the ledger [default: in the user's cache folder]
    #[arg(long)]
    dir: Option<PathBuf>,
    /// Where to serve the pages
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0")]
    listen: SocketAddr,
    /// Keep the node running and serving at the end, until it is interrupted
    #[arg(long)]
    serve: bool,
    /// Make the image and write the campaign, but run nothing
    #[arg(long, conflicts_with = "serve")]
    set_up_only: bool,
}

/// With `--serve`, the result is printed as soon as it is known, and none is returned.
pub(crate) async fn run(
    Arguments {
        engine,
        dir,
        listen,
        serve,
        set_up_only,
    }: Arguments,
    as_json: bool,
) -> Result<Option<Output>, CommandError> {
    let cache = files::cache_dir()?;
    let dir = std::path::absolute(dir.unwrap_or_else(|| cache.join("demo")))?;
    files::clear(&dir)?;
    let docker_host = engine::docker_host().await?;
    let base_image = engine::base_image(engine).await?;

    let mut options = Options::default();
    options.block_ms = BLOCK_MS;
    let devnet = Devnet::start(options).await?;
    let miners = miners::miners(engine);
    let store = miners::serve_patches(&miners).await?;
    let validator = Keypair::from_uri(NEURONS[0])?;
    let file = files::write(
        &dir,
        &files::Blanks {
            engine,
            cache,
            docker_host,
            base_image,
            store: store.clone(),
            endpoint: devnet.endpoint(),
        },
        &validator,
    )?;
    if set_up_only {
        let campaign = dir.join("campaign.toml");
        let text = format!("The campaign is in {}.", campaign.display());
        return Ok(Some(Output::new(
            json!({"campaign": campaign.to_string_lossy()}),
            text,
        )));
    }

    let evaluator = Evaluator::new((&file).into());
    let daemon = Daemon::open(&file, Signing::On).await?;
    let server = Server::start(&file, Some(listen), Origin::Daemon(daemon.clone()))?;
    let url = format!("http://{}", server.address);
    tracing::info!("watch it happen at {url}");

    let interrupted = interruption()?;
    let outcome = play(
        &file,
        (&daemon, &evaluator),
        &miners,
        &store,
        &validator,
        interrupted,
    )
    .await;
    let tidied = evaluator
        .remove_containers()
        .await
        .and(evaluator.remove_images(&[]).await);
    let mut output = outcome?;
    tidied?;
    let config = dir.join("node.toml");
    if !serve {
        output.text += &format!(
            "\nTo look again: scrutineer serve --config {0}, or scrutineer status --config {0}",
            hint::word(&config)
        );
        return Ok(Some(output));
    }
    output.text += &format!("\nThe pages stay at {url} until you press Ctrl-C.");
    output.json["url"] = url.into();
    output.print(as_json);
    daemon.run(interruption()?).await?;
    Ok(None)
}

async fn play(
    file: &NodeFile,
    (daemon, evaluator): (&Arc<Daemon>, &Evaluator),
    miners: &[Miner],
    store: &str,
    validator: &Keypair,
    interrupted: impl Future<Output = ()>,
) -> anyhow::Result<Output> {
    let mut interrupted = std::pin::pin!(async {
        interrupted.await;
        anyhow::anyhow!("the demo was interrupted")
    });
    let campaign = file
        .load_campaigns()?
        .pop()
        .context("the demo's node file lists no campaign")?;
    tokio::select! {
        prepared = evaluator.prepare(&campaign) => prepared?,
        error = &mut interrupted => return Err(error),
    }
    tracing::info!(
        "set-up is done; the rest takes 10 to 20 minutes, most of it seven starts of the engine"
    );

    let began = Instant::now();
    let client = Client::connect(&file.chain).await?;
    let story = async {
        miners::submit_all(miners, &client, &campaign, store).await?;
        while !is_over(&daemon.ledger, &campaign, miners)? {
            anyhow::ensure!(
                began.elapsed() < PATIENCE,
                "the demo did not end within an hour; the warnings above say why"
            );
            tokio::time::sleep(Duration::from_millis(BLOCK_MS)).await;
        }
        weights_on_chain(&client, validator).await
    };
    let until = async {
        tokio::select! { weights = story => weights, error = interrupted => Err(error) }
    };
    let weights = daemon.run(until).await??;
    report(&daemon.ledger, &campaign, miners, &weights, began.elapsed())
}

/// Every verdict is in, and the chain shows weights that follow from them.
fn is_over(ledger: &Ledger, campaign: &Campaign, miners: &[Miner]) -> anyhow::Result<bool> {
    let is_judged = ledger
        .newest_submissions(miners.len())?
        .iter()
        .filter(|found| found.last().is_settled())
        .count()
        == miners.len()
        && !ledger
            .newest_rounds(campaign.id, 1)?
            .iter()
            .any(|round| round.is_running());
    let leader = ledger.leader(campaign.id)?;
    let is_paid = ledger.newest_weights(4)?.iter().any(|record| {
        matches!(record.status, WeightStatus::Set { .. })
            && leader.is_none_or(|leader| {
                record
                    .weights
                    .iter()
                    .any(|weight| weight.hotkey == leader.hotkey)
            })
    });
    Ok(is_judged && is_paid)
}

async fn weights_on_chain(client: &Client, validator: &Keypair) -> anyhow::Result<Vec<Weight>> {
    let stored = client
        .subnet(0, validator.hotkey(), &[])
        .await?
        .validator
        .context("the validator has no uid")?
        .weights;
    let neurons = client
        .neurons(&Vec::from_iter(stored.iter().map(|(uid, _)| *uid)))
        .await?;
    let weight = |(uid, value)| {
        Some(Weight {
            uid,
            hotkey: neurons.get(&uid)?.0,
            value,
        })
    };
    stored
        .into_iter()
        .map(weight)
        .collect::<Option<_>>()
        .context("a weight's uid has no hotkey")
}

fn report(
    ledger: &Ledger,
    campaign: &Campaign,
    miners: &[Miner],
    weights: &[Weight],
    elapsed: Duration,
) -> anyhow::Result<Output> {
    let submissions = ledger.newest_submissions(miners.len())?;
    let mut named = Vec::new();
    for miner in miners {
        let hotkey = miner.hotkey()?.hotkey();
        named.extend(
            submissions
                .iter()
                .find(|found| found.hotkey == hotkey)
                .map(|found| (miner.name.to_owned(), found)),
        );
    }
    let leader = ledger.leader(campaign.id)?;
    let leader = named
        .iter()
        .find(|(_, found)| leader.is_some_and(|leader| leader.submission == found.id))
        .map(|(name, _)| name);

    let with_name = |(name, submission): &(String, &Submission)| {
        let mut json = submission_json(submission);
        json["name"] = name.as_str().into();
        json
    };
    let submissions: Value = named.iter().map(with_name).collect();
    let json = json!({"submissions": submissions, "leader": leader, "weights": weights, "seconds": elapsed.as_secs()});
    let text = format!(
        "\nVerdicts (a score of 0 is baseline speed; 0.5 is half the time)\n\n{}\nLeader: {}\n\n\
         Weights read back from the chain (uid 0 is the owner, whose share is burnt)\n\n{}\nIt took {} s after set-up.",
        table::verdicts(&named),
        leader.map_or("none", String::as_str),
        table::weights(weights),
        elapsed.as_secs(),
    );
    Ok(Output {
        json,
        text,
        is_no: leader.is_none(),
    })
}
