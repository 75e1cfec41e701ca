//! Opens a node from its file, and refuses a ledger, chain or manifest that does not belong with the rest.

use std::sync::Arc;
use std::time::Duration;

use scrutineer_chain::{BlockHash, ChainError, Client, Keypair, OnRefusal};
use scrutineer_config::{
    AuditSettings, BlockNumber, Campaign, CampaignId, ChainSettings, Digest, FileError, Hotkey,
    NodeFile,
};
use scrutineer_evaluator::Evaluator;
use scrutineer_ledger::{Ledger, LedgerError, Update};
use scrutineer_protocol::admission::first_citable;
use scrutineer_protocol::home::Home;
use scrutineer_protocol::lists::{ListError, Roster};

use super::alarms::Alarms;
use super::following::auditor::Sampler;
use super::chain_sync::lists::{Subscription, forget_other_publishers, in_force, refuse_placeholders, report_refusals};
use super::cleanup::logs::LogCleanup;
use super::following::Following;
use super::ports::{Chain, Clock, Fetch, Subtensor};
use super::cleanup::retention::Retention;
use super::{Daemon, Signing};
use crate::host::clock::unix_ms;
use crate::host::run_lock::RunLock;
use crate::host::wallet;
use crate::remote::evidence::{Source, open_source};
use crate::remote::patch_sources::PatchSources;
use crate::remote::store::Store;
use crate::runner::Evaluate;
use crate::runner::fleet::Fleet;

#[derive(Debug, thiserror::Error)]
pub(crate) enum StartError {
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Wallet(#[from] wallet::OpenError),
    #[error("the ledger is of subnet {} on the chain with genesis {}; give this one its own `data_dir`", .0.netuid, .0.genesis)]
    OtherHome(Home),
    #[error(
        "the terms of campaign {0} have changed since it opened; new terms need a new campaign id"
    )]
    TermsChanged(CampaignId),
    #[error(
        "campaign {0} changes its opening, closing, pay, fees or bans before block {1}, which has passed"
    )]
    PastChanged(CampaignId, BlockNumber),
    #[error(
        "campaign {0} needs payments from before block {1}, which `retention.keep_records_days` has removed; \
         run `scrutineer evidence import` into a new `data_dir`"
    )]
    PaymentsForgotten(CampaignId, BlockNumber),
    #[error("cannot make the data folder: {0}")]
    DataDir(std::io::Error),
    #[error("{0:#}")]
    Setting(anyhow::Error),
    #[error("the stored list of campaigns: {0}")]
    List(#[from] ListError),
    #[error(transparent)]
    Ledger(#[from] LedgerError),
    #[error(transparent)]
    Chain(#[from] ChainError),
}

impl StartError {
    pub fn is_bad_input(&self) -> bool {
        !matches!(self, Self::DataDir(_) | Self::Ledger(_) | Self::Chain(_))
    }
}

/// All that the daemon reaches outside its process.
pub struct Ports<'a> {
    pub chain: Box<dyn Chain>,
    pub patch_sources: Arc<dyn Fetch>,
    pub evaluator: Arc<dyn Evaluate>,
    pub clock: Clock,
    /// Opens a peer's URL.
    pub sources: &'a dyn Fn(&str) -> anyhow::Result<Box<dyn Source>>,
}

impl Daemon {
    pub async fn open(file: &NodeFile, signing: Signing) -> Result<Arc<Self>, StartError> {
        let own = file.load_campaigns()?;
        crate::host::cores::keep_off(file.docker.reserved_cores()).map_err(StartError::Setting)?;
        // A killed node leaves patches in its scratch, and the relay's sockets in /tmp whatever TMPDIR says.
        scrutineer_config::private::sweep(&std::env::temp_dir());
        scrutineer_config::private::sweep("/tmp".as_ref());
        let hotkey = wallet::open(&file.wallet)?;
        crate::host::data_dir::prepare(file).map_err(StartError::DataDir)?;
        let ledger = Ledger::open(&file.data_dir)?;
        if signing == Signing::On && file.runs_engines() {
            super::mirror::refuse_to_fork(file, &ledger, hotkey.hotkey())
                .await
                .map_err(StartError::Setting)?;
        }
        if let Some(store) = Store::existing(file) {
            tokio::spawn(store.log_damage_to_published_files());
        }
        refuse_placeholders(&own, &ledger)?;
        let client = connect(&file.chain, ledger.home()?, OnRefusal::KeepTrying).await?;
        let (genesis, head) = (client.genesis(), client.finalized_head().await?);
        let patch_sources = PatchSources::of(file, hotkey.clone()).map_err(StartError::Setting)?;
        let ports = Ports {
            chain: Box::new(Subtensor {
                client,
                hotkey: hotkey.clone(),
            }),
            patch_sources: Arc::new(patch_sources),
            evaluator: Arc::new(Evaluator::new(file.into())),
            clock: Box::new(unix_ms),
            sources: &open_source,
        };
        let daemon = Self {
            signing,
            ..Self::assemble(
                file,
                own.clone(),
                hotkey,
                ledger.into(),
                (genesis, head),
                ports,
            )?
        };
        daemon.run_lock.hold().map_err(StartError::DataDir)?;
        report_refusals(&daemon, file, &own)?;
        Ok(daemon.into())
    }

    /// `own` are the campaigns that the node file lists itself.
    pub(super) fn assemble(
        file: &NodeFile,
        own: Vec<Campaign>,
        hotkey: Keypair,
        ledger: Arc<Ledger>,
        (genesis, head): (BlockHash, BlockNumber),
        Ports {
            chain,
            patch_sources,
            evaluator,
            clock,
            sources,
        }: Ports,
    ) -> Result<Self, StartError> {
        let following = following(file, hotkey.hotkey(), sources).map_err(StartError::Setting)?;
        let mirror = Store::for_evidence(&file.evidence).map_err(StartError::Setting)?;
        let fleet = Fleet::of(file, hotkey.hotkey()).map_err(StartError::Setting)?;
        if ledger.follows()? != following.is_some() {
            let mut update = ledger.update(0);
            update.follows(following.is_some());
            update.commit()?;
        }
        let home = Home {
            genesis: hex::encode(genesis),
            netuid: file.chain.netuid,
        };
        forget_other_publishers(&ledger, file.campaigns_from)?;
        let campaigns = in_force(file, own.clone(), &ledger)?;
        adopt(&ledger, &home, &campaigns, head)?;
        ledger.attest_as(hotkey.hotkey())?;

        let slots = file
            .nomad
            .as_ref()
            .map_or_else(|| file.docker.most_slots(), |nomad| nomad.slots.into());
        let subscription = |publisher| Subscription {
            publisher,
            netuid: home.netuid,
            own,
            folder: file.folder.clone(),
        };
        Ok(Self {
            ledger,
            campaigns: Vec::from_iter(campaigns.into_iter().map(Arc::new)).into(),
            subscription: file.campaigns_from.map(subscription),
            signing: Signing::On,
            hotkey,
            mirror,
            log_cleanup: LogCleanup {
                folder: file.data_dir.join("logs"),
                settings: file.logs,
            },
            retention: Retention::of(file).map_err(StartError::Setting)?,
            following: following.map(Arc::new),
            builds_apart: file.docker.build_cpus.is_some() || slots > 1 || fleet.is_some(),
            slots,
            fleet: fleet.map(Arc::new),
            driven: Default::default(),
            weights: file.weights.clone(),
            alarms: Alarms::new(file.alarms.clone()),
            run_lock: RunLock::open(&file.data_dir).map_err(StartError::DataDir)?,
            stall_after: Duration::from_secs(file.chain.stall_after_s),
            block_time: Duration::from_millis(file.chain.block_ms),
            chain,
            patch_sources,
            evaluator,
            clock,
            tip: Default::default(),
        })
    }
}

fn following(
    file: &NodeFile,
    own: Hotkey,
    sources: &dyn Fn(&str) -> anyhow::Result<Box<dyn Source>>,
) -> anyhow::Result<Option<Following>> {
    let Some(settings) = &file.follow else {
        return Ok(None);
    };
    let is_listed = settings
        .evaluators
        .iter()
        .chain(&settings.auditors)
        .any(|peer| peer.hotkey == own);
    anyhow::ensure!(!is_listed, "`follow` lists this node's own hotkey, {own}");
    let sampler = |audit: &AuditSettings| {
        let seed = Digest::of(format!(
            "scrutineer.audit.v1\n{}",
            wallet::sealing_key(file)?.to_key_file()
        ));
        anyhow::Ok(Sampler {
            share: audit.sample,
            seed,
        })
    };
    Following::new(
        settings,
        file.audit.as_ref().map(sampler).transpose()?,
        sources,
    )
    .map(Some)
}

/// Once there is a ledger, only endpoints of its chain count.
pub(crate) async fn connect(
    settings: &ChainSettings,
    home: Option<Home>,
    on_refusal: OnRefusal,
) -> Result<Client, StartError> {
    let Some(home) = home else {
        return Ok(Client::connect_to(settings, None, on_refusal).await?);
    };
    let mut genesis = [0; 32];
    if hex::decode_to_slice(&home.genesis, &mut genesis).is_err() || home.netuid != settings.netuid
    {
        return Err(StartError::OtherHome(home));
    }
    Client::connect_to(settings, Some(genesis), on_refusal)
        .await
        .map_err(|error| match error {
            ChainError::OtherChain => StartError::OtherHome(home),
            other => other.into(),
        })
}

pub(crate) fn adopt(
    ledger: &Ledger,
    home: &Home,
    campaigns: &[Campaign],
    head: BlockNumber,
) -> Result<(), StartError> {
    if let Some(other) = ledger.home()?.filter(|stored| stored != home) {
        return Err(StartError::OtherHome(other));
    }
    let mut update = ledger.update(unix_ms());
    record_campaigns(ledger, &mut update, campaigns, head)?;
    update.home(home);
    Ok(update.commit()?)
}

/// Records the campaigns, and moves the cursor back to the first block that any of them has not seen.
pub(super) fn record_campaigns(
    ledger: &Ledger,
    update: &mut Update,
    campaigns: &[Campaign],
    head: BlockNumber,
) -> Result<(), StartError> {
    let cursor = ledger.cursor()?.unwrap_or(head);
    let (mut resume_at, mut roster) = (cursor, ledger.roster()?.unwrap_or_default());
    for campaign in campaigns {
        let mut seen_until = ledger.seen_until(campaign.id)?.unwrap_or_default();
        match ledger
            .campaign(campaign.id)?
            .filter(|stored| stored.opens_at_block < seen_until)
        {
            Some(stored) if stored.manifest_hash() != campaign.manifest_hash() => {
                return Err(StartError::TermsChanged(campaign.id));
            }
            Some(stored) if !stored.has_same_past(campaign, seen_until) => {
                return Err(StartError::PastChanged(campaign.id, seen_until));
            }
            // It was off the list for a while, so transfers that it still needs may have been forgotten.
            Some(_) if seen_until < cursor => {
                let oldest_payment = BlockNumber(
                    seen_until
                        .0
                        .saturating_sub(campaign.intake.max_payment_age_blocks),
                );
                resume_at = resume_at.min(oldest_payment.max(campaign.opens_at_block));
            }
            Some(_) => {}
            None => {
                (resume_at, seen_until) = (resume_at.min(campaign.opens_at_block), BlockNumber(0));
                update.seen_until(campaign.id, seen_until);
            }
        }
        let known_from = ledger.payments_known_from()?;
        if first_citable(campaign, seen_until).is_some_and(|first| first < known_from)
            && !ledger.follows()?
        {
            return Err(StartError::PaymentsForgotten(campaign.id, known_from));
        }
        update.campaign(campaign);
        roster
            .since_unix_ms
            .entry(campaign.id)
            .or_insert(update.unix_ms);
    }
    let in_force = campaigns.iter().map(|campaign| campaign.id).collect();
    update.roster(&Roster {
        revision: roster.revision + 1,
        in_force,
        ..roster
    });
    // A follower learns the past from evidence.
    update.cursor(if ledger.follows()? { cursor } else { resume_at });
    Ok(())
}
