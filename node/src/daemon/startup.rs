//! Opens a node from its file, and refuses a ledger, chain or manifest that does not belong with
//! the rest.

use std::sync::Arc;
use std::time::Duration;

use scrutineer_chain::{BlockHash, ChainError, Client, Keypair, OnRefusal};
use scrutineer_config::{BlockNumber, Campaign, ChainSettings, Digest, Hotkey, NodeFile, private};
use scrutineer_evaluator::{Evaluator, SealingKey};
use scrutineer_ledger::{Ledger, LedgerError};
use scrutineer_protocol::alarm::AlarmKind;
use scrutineer_protocol::home::Home;

use super::alarms::Alarms;
use super::chain_sync::lists::Subscription;
use super::cleanup::logs::LogCleanup;
use super::cleanup::retention::RetentionPlan;
use super::following::{Following, Sampler};
use super::mirror::refuse_to_fork;
use super::ports::{OpenSource, Ports, Subtensor};
use super::shared::{Campaigns, ChainTip, Records};
use super::start_error::StartError;
use super::{Daemon, Signing, roster};
use crate::host::clock::unix_ms;
use crate::host::run_lock::RunLock;
use crate::host::{cores, data_dir, sealing_key, wallet};
use crate::remote::evidence::open_source;
use crate::remote::patch_sources::PatchSources;
use crate::remote::store::{Store, folder_of_node};
use crate::runner::fleet::Fleet;

/// What a node starts from, besides its file and its ports.
pub(super) struct Start {
    /// Those that the node file lists itself.
    pub own_campaigns: Vec<Campaign>,
    pub hotkey: Keypair,
    pub signing: Signing,
    pub ledger: Arc<Ledger>,
    pub genesis: BlockHash,
    pub head: BlockNumber,
    pub block_time: Duration,
}

impl Daemon {
    pub async fn open(file: &NodeFile, signing: Signing) -> Result<Arc<Self>, StartError> {
        let own_campaigns = file.load_campaigns()?;
        cores::keep_off(file.docker.reserved_cores()).map_err(StartError::Setting)?;
        sweep_temporary_folders();
        let hotkey = wallet::open(&file.wallet)?;

        data_dir::prepare(file, folder_of_node(file)).map_err(StartError::DataDir)?;
        let ledger = Ledger::open(&file.data_dir)?;
        if signing == Signing::On && file.runs_engines() {
            refuse_to_fork(file, &ledger, hotkey.hotkey())
                .await
                .map_err(StartError::Setting)?;
        }
        let sealing_key = sealing_key::adopt(file, &ledger).map_err(StartError::SealingKey)?;
        if let Some(store) = Store::existing(file) {
            tokio::spawn(store.log_damage_to_published_files());
        }
        roster::refuse_placeholders(&own_campaigns, &ledger)?;

        let client = connect(&file.chain, ledger.home()?, OnRefusal::KeepTrying).await?;
        let head = client.finalized_head().await?;
        let start = Start {
            own_campaigns: own_campaigns.clone(),
            hotkey,
            signing,
            ledger: Arc::new(ledger),
            genesis: client.genesis(),
            head,
            block_time: Duration::from_millis(file.chain.block_ms),
        };
        let ports =
            real_ports(file, client, &start.hotkey, sealing_key).map_err(StartError::Setting)?;
        let daemon = Self::assemble(file, start, ports)?;
        daemon.run_lock.hold().map_err(StartError::DataDir)?;
        daemon.pause_evidence_if_the_past_is_missing().await?;
        daemon.pause_evidence_if_rolled_back().await?;

        // From here on, only a new list changes this alarm.
        let admitted = roster::admitted(file, &own_campaigns, &daemon.records.ledger)?;
        daemon
            .alarms
            .set(AlarmKind::CampaignRefused, admitted.alarm())?;
        Ok(Arc::new(daemon))
    }

    pub(super) fn assemble(
        file: &NodeFile,
        start: Start,
        ports: Ports,
    ) -> Result<Self, StartError> {
        let own_hotkey = start.hotkey.hotkey();
        let following = following(file, own_hotkey, ports.sources).map_err(StartError::Setting)?;
        let mirror = Store::for_evidence(&file.evidence).map_err(StartError::Setting)?;
        let fleet = Fleet::of(file, own_hotkey).map_err(StartError::Setting)?;

        record_role(&start.ledger, following.is_some())?;
        let campaigns = adopt_campaigns(file, &start)?;
        start.ledger.attest_as(own_hotkey)?;

        let retention = RetentionPlan::of(file).map_err(StartError::Setting)?;
        let run_lock = RunLock::open(&file.data_dir).map_err(StartError::DataDir)?;
        let records = Records {
            ledger: start.ledger,
            clock: ports.clock,
        };
        let alarms = Alarms::new(
            records.clone(),
            file.alarms.clone(),
            ports.chain.validator(),
            start.block_time,
        );
        let log_cleanup = LogCleanup {
            ledger: records.ledger.clone(),
            folder: file.data_dir.join("logs"),
            settings: file.logs,
        };

        Ok(Self {
            records,
            campaigns,
            tip: ChainTip::default(),
            alarms,
            chain: Arc::from(ports.chain),
            patch_sources: ports.patch_sources,
            evaluator: ports.evaluator,
            hotkey: start.hotkey,
            signing: start.signing,
            block_time: start.block_time,
            stall_after: Duration::from_secs(file.chain.stall_after_s),
            subscription: subscription(file, start.own_campaigns).map(Arc::new),
            weights: file.weights.clone(),
            retiming: file.retiming,
            run_lock: Arc::new(run_lock),
            mirror,
            log_cleanup,
            retention,
            following: following.map(Arc::new),
            slots: file.most_slots(),
            builds_apart: file.builds_apart(),
            fleet: fleet.map(Arc::new),
            driven: Arc::default(),
        })
    }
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
    let decoded = hex::decode_to_slice(&home.genesis, &mut genesis);
    if decoded.is_err() || home.netuid != settings.netuid {
        return Err(StartError::OtherHome(home));
    }

    match Client::connect_to(settings, Some(genesis), on_refusal).await {
        Ok(client) => Ok(client),
        Err(ChainError::OtherChain) => Err(StartError::OtherHome(home)),
        Err(other) => Err(other.into()),
    }
}

/// A killed node leaves patches in its scratch, and the relay's sockets in /tmp whatever TMPDIR
/// says.
fn sweep_temporary_folders() {
    private::sweep(&std::env::temp_dir());
    private::sweep("/tmp".as_ref());
}

fn real_ports(
    file: &NodeFile,
    client: Client,
    hotkey: &Keypair,
    sealing_key: SealingKey,
) -> anyhow::Result<Ports<'static>> {
    let patch_sources = PatchSources::of(file, hotkey.clone(), sealing_key)?;
    Ok(Ports {
        chain: Box::new(Subtensor {
            client,
            hotkey: hotkey.clone(),
        }),
        patch_sources: Arc::new(patch_sources),
        evaluator: Arc::new(Evaluator::new(file.into())),
        clock: Arc::new(unix_ms),
        sources: &open_source,
    })
}

fn record_role(ledger: &Ledger, is_follower: bool) -> Result<(), LedgerError> {
    if ledger.follows()? == is_follower {
        return Ok(());
    }
    let mut update = ledger.update(0);
    update.follows(is_follower);
    update.commit()
}

fn adopt_campaigns(file: &NodeFile, start: &Start) -> Result<Campaigns, StartError> {
    roster::forget_other_publishers(&start.ledger, file.campaigns_from)?;
    let in_force = roster::admitted(file, &start.own_campaigns, &start.ledger)?.campaigns;

    let home = Home {
        genesis: hex::encode(start.genesis),
        netuid: file.chain.netuid,
    };
    roster::adopt(&start.ledger, &home, &in_force, start.head)?;

    let campaigns = Campaigns::default();
    campaigns.replace(in_force);
    Ok(campaigns)
}

fn subscription(file: &NodeFile, own: Vec<Campaign>) -> Option<Subscription> {
    Some(Subscription {
        publisher: file.campaigns_from?,
        netuid: file.chain.netuid,
        own,
        folder: file.folder.clone(),
    })
}

/// `None` for a node that judges for itself.
fn following(
    file: &NodeFile,
    own: Hotkey,
    sources: OpenSource,
) -> anyhow::Result<Option<Following>> {
    let Some(settings) = &file.follow else {
        return Ok(None);
    };

    let mut peers = settings.evaluators.iter().chain(&settings.auditors);
    let is_listed = peers.any(|peer| peer.hotkey == own);
    anyhow::ensure!(!is_listed, "`follow` lists this node's own hotkey, {own}");

    Following::new(settings, sampler(file)?, sources).map(Some)
}

/// `None` unless the node audits.
fn sampler(file: &NodeFile) -> anyhow::Result<Option<Sampler>> {
    let Some(audit) = &file.audit else {
        return Ok(None);
    };

    // The sealing key is a secret that outlives a restart, so the same entries are picked again.
    let secret = wallet::sealing_key(file)?.to_key_file();
    let seed = Digest::of(format!("scrutineer.audit.v1\n{secret}"));
    Ok(Some(Sampler {
        share: audit.sample,
        seed,
    }))
}
