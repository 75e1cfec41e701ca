//! `scrutineer demo --panel`: three seats and a follower, each a process of its own. They crown one
//! patch, lose a seat, crown another, and set the same weights.

mod files;
mod report;
mod tiny;
mod validator;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{anyhow, ensure};
use files::{Blanks, CAMPAIGN_FILE, NAMES, SEATS};
pub(crate) use report::{NamedVerdict, PanelReport};
use report::{StoppedSeat, ValidatorsWeights, agree_on_paying};
use scrutineer_chain::Client;
use scrutineer_config::{Campaign, Hotkey};
use scrutineer_devnet::{Devnet, Switch};
use scrutineer_ledger::{LedgerError, Reader};
use scrutineer_protocol::panel::Ruling;
use tiny::TinyEngine;
use validator::Validator;

use super::miners::{self, Miner};
use super::report::{leaders_name, named_submissions, weights_on_chain};
use super::{INTERRUPTED, engine};
use crate::host::errors::CommandError;
use crate::host::files::cache_dir;
use crate::host::signals::interruption;

const BLOCK_MS: u32 = 500;
const TEMPO: u16 = 24;
/// Within the demo's folder.
const FOLDER: &str = "panel";
const PAUSE_BETWEEN_LOOKS: Duration = Duration::from_secs(1);
/// For any one step, and several times what it should take.
const LONGEST_WAIT: Duration = Duration::from_secs(480);
/// A new leader is paid from the next epoch, so vectors that differ for this long will not agree.
const EPOCHS_TO_AGREE: u64 = 6;

pub(crate) struct Options {
    /// With none, it is in the user's cache.
    pub dir: Option<PathBuf>,
    /// For the first seat's pages.
    pub listen: SocketAddr,
    /// Keeps the nodes running at the end, until it is interrupted.
    pub serve: bool,
}

/// `None` if the report has gone to `before_serving`.
pub(crate) async fn run(
    options: &Options,
    before_serving: impl FnOnce(&PanelReport),
) -> Result<Option<PanelReport>, CommandError> {
    let dir = match &options.dir {
        Some(dir) => std::path::absolute(dir)?,
        None => cache_dir()?.join("demo"),
    };
    let folder = dir.join(FOLDER);
    super::files::clear_these(&dir, &[FOLDER], &folder.join(NAMES[0]))?;
    let mut demo = PanelDemo::set_up(&folder, options.listen).await?;

    // The nodes are stopped however the demo ends, and the demo's own error is the one to show.
    let outcome = demo.run(options.serve, before_serving).await;
    let tidied = futures::future::join_all(demo.validators.iter_mut().map(Validator::tidy)).await;
    let report = outcome?;
    for result in tidied {
        result?;
    }
    Ok(report)
}

struct PanelDemo {
    /// The chain runs for as long as this is held.
    _devnet: Devnet,
    client: Client,
    campaign: Campaign,
    /// Where the miners' patches are served.
    url_prefix: String,
    /// The seats, and then the follower.
    validators: Vec<Validator>,
}

impl PanelDemo {
    async fn set_up(folder: &Path, listen: SocketAddr) -> anyhow::Result<Self> {
        let docker_host = engine::docker_host().await?;
        let engine = TinyEngine::make(folder).await?;
        let devnet = start_the_chain().await?;

        let blanks = Blanks {
            engine,
            docker_host,
            url_prefix: miners::serve_patches(&miners::panel_miners()).await?,
            endpoint: devnet.endpoint(),
            listen,
        };
        let validators = files::write_nodes(folder, &blanks)?;
        let campaign = files::write_campaign(folder, &blanks, &validators[..SEATS])?;
        tracing::info!("set-up is done; the logs go to {}", folder.display());

        Ok(Self {
            _devnet: devnet,
            client: Client::connect(&validators[0].file.chain).await?,
            campaign,
            url_prefix: blanks.url_prefix,
            validators,
        })
    }

    async fn run(
        &mut self,
        serves: bool,
        before_serving: impl FnOnce(&PanelReport),
    ) -> anyhow::Result<Option<PanelReport>> {
        let mut interrupted = std::pin::pin!(interruption()?);
        let mut report = tokio::select! {
            // Ctrl-C ends the nodes too, which is then no failure of theirs.
            biased;
            () = &mut interrupted => return Err(anyhow!(INTERRUPTED)),
            report = self.play() => report?,
        };
        if !serves {
            return Ok(Some(report));
        }

        report.url = Some(self.validators[0].url.clone());
        before_serving(&report);
        interrupted.await;
        ensure!(report.ok, "the validators did not crown and pay alike");
        Ok(None)
    }

    async fn play(&mut self) -> anyhow::Result<PanelReport> {
        let began = Instant::now();
        let [first_miner, last_miner] = miners::panel_miners();

        self.start_the_validators().await?;
        let first_verdict = self.submit_and_wait(&first_miner, 1).await?;
        let stopped = self.stop_the_last_seat().await?;
        let last_verdict = self.submit_and_wait(&last_miner, 2).await?;

        let leader = last_miner.hotkey()?.hotkey();
        let validators = self.weights_once_they_agree(leader).await?;
        let verdicts = vec![first_verdict, last_verdict];
        let are_all_crowned = verdicts.iter().all(|it| it.ruling == Ruling::Crowned);

        let ledger = Reader::open(&self.validators[0].file.data_dir)?;
        let submissions = named_submissions(&ledger, &[first_miner, last_miner])?;
        let standing = ledger.paid_standing(&self.campaign)?;
        Ok(PanelReport {
            ok: are_all_crowned && agree_on_paying(&validators, leader),
            leader: leaders_name(standing.leader, &submissions),
            submissions,
            weights: validators[0].weights.clone(),
            verdicts,
            stopped,
            validators,
            seconds: began.elapsed().as_secs(),
            url: None,
            config: self.validators[0].config.clone(),
        })
    }

    /// The others start once the first seat reports, so they find its list only inside a report.
    async fn start_the_validators(&mut self) -> anyhow::Result<()> {
        self.validators[0].start()?;
        self.publish().await?;
        self.wait_to_hear_of(1, 0).await?;

        for validator in &mut self.validators[1..] {
            validator.start()?;
        }
        self.wait_to_hear_of(SEATS, SEATS).await?;
        tracing::info!("all three seats report, and the follower hears them");
        Ok(())
    }

    /// The campaign is open from genesis and is not calibrated, so it must be forced.
    async fn publish(&mut self) -> anyhow::Result<()> {
        let health = format!("{}/health", self.validators[0].url);
        let client = reqwest::Client::builder().no_proxy().build()?;
        let began = Instant::now();
        while client.get(&health).send().await.is_err() {
            self.pause("the first seat's server", began).await?;
        }

        let mut command = self.validators[0].command(&["campaign", "publish", CAMPAIGN_FILE])?;
        command.args(["--force", "--ignore-findings"]);
        let output = command.output().await?;
        ensure!(
            output.status.success(),
            "cannot publish the campaign: {}{}",
            String::from_utf8_lossy(&output.stdout),
            String::from_utf8_lossy(&output.stderr)
        );
        tracing::info!("{} has published the campaign", NAMES[0]);
        Ok(())
    }

    /// Waits until the validator with `uid` has read reports from this many seats.
    async fn wait_to_hear_of(&mut self, seats: usize, uid: usize) -> anyhow::Result<()> {
        let campaign = self.campaign.id;
        self.wait_for("the seats' first reports", uid, |ledger| {
            let heard = ledger.stored_panel(campaign)?.records.len();
            Ok((heard >= seats).then_some(()))
        })
        .await
    }

    /// `number` counts the verdicts from 1. It is read from the follower, which has only the chain.
    async fn submit_and_wait(
        &mut self,
        miner: &Miner,
        number: usize,
    ) -> anyhow::Result<NamedVerdict> {
        miner
            .submit(&self.client, &self.campaign, &self.url_prefix)
            .await?;

        let campaign = self.campaign.id;
        let verdict = self
            .wait_for("a verdict", SEATS, |ledger| {
                let verdicts = ledger.newest_verdicts(campaign, number)?;
                let has_come = verdicts.len() == number;
                Ok(verdicts.into_iter().next().filter(|_| has_come))
            })
            .await?;
        tracing::info!("the verdict on \"{}\" is: {}", miner.name, verdict.ruling);
        Ok(NamedVerdict::of(miner.name, verdict))
    }

    async fn stop_the_last_seat(&mut self) -> anyhow::Result<StoppedSeat> {
        let seat = &mut self.validators[SEATS - 1];
        seat.stop().await?;
        let name = seat.name;
        tracing::info!("{name} is stopped; after one patience, the others go on without it");

        let block = self.client.finalized_head().await?;
        Ok(StoppedSeat { name, block })
    }

    /// If they never do, it returns what they show in the end.
    async fn weights_once_they_agree(
        &mut self,
        leader: Hotkey,
    ) -> anyhow::Result<Vec<ValidatorsWeights>> {
        let began = Instant::now();
        let first_block = self.client.finalized_head().await?;
        loop {
            let validators = self.read_weights().await?;
            let blocks = self.client.finalized_head().await?.since(first_block);
            let is_too_late = blocks >= EPOCHS_TO_AGREE * u64::from(TEMPO);
            if is_too_late || agree_on_paying(&validators, leader) {
                return Ok(validators);
            }
            self.pause("the weights", began).await?;
        }
    }

    async fn read_weights(&self) -> anyhow::Result<Vec<ValidatorsWeights>> {
        let mut all = Vec::new();
        for validator in &self.validators {
            all.push(ValidatorsWeights {
                name: validator.name,
                hotkey: validator.hotkey,
                running: validator.is_running(),
                weights: weights_on_chain(&self.client, validator.hotkey).await?,
            });
        }
        Ok(all)
    }

    /// Asks the ledger of the validator with `uid` until it has an answer.
    async fn wait_for<T>(
        &mut self,
        what: &str,
        uid: usize,
        ask: impl Fn(&Reader) -> Result<Option<T>, LedgerError>,
    ) -> anyhow::Result<T> {
        let began = Instant::now();
        loop {
            let ledger = Reader::open(&self.validators[uid].file.data_dir);
            match ledger.and_then(|ledger| ask(&ledger)) {
                Ok(Some(answer)) => return Ok(answer),
                Ok(None) => {}
                // A node that has only just started has no ledger yet.
                Err(error) => tracing::debug!(%error, "{}'s ledger is unread", NAMES[uid]),
            }
            self.pause(what, began).await?;
        }
    }

    /// Between two looks for `what`. It fails once there is no point in another.
    async fn pause(&mut self, what: &str, began: Instant) -> anyhow::Result<()> {
        for validator in &mut self.validators {
            validator.ensure_it_has_not_ended()?;
        }
        ensure!(
            began.elapsed() < LONGEST_WAIT,
            "the demo has waited in vain for {what}; the validators' logs say why"
        );
        tokio::time::sleep(PAUSE_BETWEEN_LOOKS).await;
        Ok(())
    }
}

async fn start_the_chain() -> anyhow::Result<Devnet> {
    let mut options = scrutineer_devnet::Options::default();
    options.block_ms = BLOCK_MS.into();
    options.tempo = TEMPO;
    // Timelocked weights would show one epoch later.
    options.commit_reveal = false;
    options.more_neurons = vec![miners::SIXTH_NEURON.into()];
    let devnet = Devnet::start(options).await?;

    for uid in 1..NAMES.len() {
        let permit: Switch = format!("permit {uid} on").parse()?;
        devnet.switch(&permit).await?;
    }
    Ok(devnet)
}
