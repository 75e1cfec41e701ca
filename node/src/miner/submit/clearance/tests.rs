//! A fee that is cited after the endpoint has dropped the state of its block: by hand, after a
//! split, or after `needs_rebase`.

use std::path::Path;

use scrutineer_chain::{ChainError, Keypair, Transfer};
use scrutineer_config::{
    Account, BlockNumber, Campaign, ChainSettings, Digest, Hotkey, ListedPanel, PatchHash, Rao,
};
use scrutineer_devnet::{Devnet, NETUID, NEURONS};
use scrutineer_protocol::api::submissions::{KeptPayment, UnusedPayment, UnusedPayments};
use serde_json::{Value, json};
use url::Url;

use crate::host::chain_choice::ChainChoice;
use crate::host::errors::CommandError;
use crate::host::wallet_choice::WalletChoice;
use crate::miner::api::Api;
use crate::miner::patch::PatchChoice;
use crate::miner::rehearsal;
use crate::miner::submit::attempt::Attempt;
use crate::miner::submit::journal::Journal;
use crate::miner::submit::options::Options;
use crate::miner::terms::CampaignChoice;
use crate::remote::chain::Connection;

const BLOCK_MS: u64 = 80;

/// Those of a miner who cites this fee. Nothing that they name is opened.
fn options_citing(fee: &Transfer, folder: &Path) -> Options {
    Options {
        rehearsal: rehearsal::Options {
            patch: PatchChoice {
                path: folder.into(),
                leave_out: Vec::new(),
                baseline: None,
                base: None,
            },
            up_to: rehearsal::Depth::Gates,
            reuse: scrutineer_evaluator::Reuse::SamePatch,
            as_written: false,
            own_servers: None,
            installed: None,
            trusts_winners: false,
            any_gpu: false,
            gpus: Vec::new(),
            model_dir: None,
            api: None,
        },
        dry_run: false,
        pays_without_asking: false,
        max_fee: None,
        no_seal: false,
        retrieval_url: None,
        cited_payment: Some(fee.position),
        pays_anew: false,
        again: None,
        even_if_behind: false,
        unpublished: true,
        state_dir: None,
        campaign: CampaignChoice {
            id_or_file: None,
            publisher: None,
            chain: ChainChoice {
                network: None,
                netuid: None,
                fallback_endpoints: Vec::new(),
                archive_endpoints: Vec::new(),
            },
        },
        wallet: WalletChoice {
            wallet: None,
            hotkey_name: "default".into(),
            folder: folder.into(),
            password_file: None,
        },
    }
}

/// It is open from genesis.
fn campaign() -> Campaign {
    let sample = include_str!("../../../../../config/tests/format-2.toml");
    let mut campaign = Campaign::parse(sample, "sample".as_ref()).unwrap();
    campaign.opens_at_block = BlockNumber(0);
    campaign.fees[0].from_block = BlockNumber(0);
    campaign
}

async fn connect(devnet: &Devnet) -> Connection {
    let settings = json!({
        "endpoint": devnet.endpoint(),
        "netuid": NETUID,
        "block_ms": BLOCK_MS,
        "drand": Devnet::drand(),
    });
    let settings: ChainSettings = serde_json::from_value(settings).unwrap();
    Connection::open(&settings).await.unwrap()
}

fn listed(fee: &Transfer) -> UnusedPayment {
    UnusedPayment {
        payment_block: fee.position.block.0,
        payment_tx: fee.position.extrinsic,
        event: fee.event,
        payer: fee.from.to_string(),
        recipient: fee.to.to_string(),
        amount_tao: fee.amount.to_string(),
    }
}

/// A validator's server, for which only this fee is unused.
async fn server_that_lists(fee: &Transfer) -> Vec<Api> {
    let answer = json!(UnusedPayments {
        next_block: fee.position.block.0 + 1,
        payments: vec![listed(fee)],
        split_payments: Vec::new(),
        kept_payments: Vec::new(),
    });
    server_that_answers(answer).await
}

/// One for which `fee` has paid for the attempt's patch, which has this ruling.
async fn server_that_ruled(ruling: &str, fee: &Transfer, attempt: &Attempt<'_>) -> Vec<Api> {
    let row = json!({
        "id": format!("{}-1", fee.position.block.next()),
        "hotkey": attempt.hotkey(),
        "campaign_id": attempt.campaign.id,
        "patch_hash": attempt.patch_hash,
        "latest_state": "decided",
        "ruling": ruling,
    });
    // It has the fields of every route that is asked.
    let answer = json!({
        "submission": row,
        "submissions": [row],
        "events": [{"state": "committed", "detail": listed(fee)}],
        "next_block": fee.position.block.0 + 2,
        "payments": [],
        "split_payments": [listed(fee)],
    });
    server_that_answers(answer).await
}

/// One for which `fee` has paid for a patch of this hotkey's that needs a rebase.
async fn server_that_keeps(fee: &Transfer, hotkey: Hotkey) -> Vec<Api> {
    let block = fee.position.block.0;
    let kept = KeptPayment {
        submission_id: format!("{}-1", block + 1),
        hotkey: hotkey.to_string(),
        patch_hash: Some(PatchHash::of(b"a patch").to_string()),
        patch_fingerprint: Some(Digest::of("its tokens").to_string()),
        verdict_block: block + 2,
        payment_block: Some(block),
        payment_tx: Some(fee.position.extrinsic),
    };
    let answer = json!(UnusedPayments {
        next_block: block + 3,
        payments: Vec::new(),
        split_payments: Vec::new(),
        kept_payments: vec![kept],
    });
    server_that_answers(answer).await
}

/// One for which the attempt's patch, on the baseline, has the verdict `needs_rebase`.
async fn server_that_sent_back(fee: &Transfer, attempt: &Attempt<'_>) -> Vec<Api> {
    let row = json!({
        "id": format!("{}-1", fee.position.block.next()),
        "hotkey": attempt.hotkey(),
        "campaign_id": attempt.campaign.id,
        "patch_hash": attempt.patch_hash,
        "baseline_commit": attempt.campaign.engine.baseline_commit,
        "latest_state": "rejected",
        "reason": "needs_rebase",
        "ruling": "rejected",
    });
    server_that_answers(json!({"submission": row, "submissions": [row], "events": []})).await
}

async fn server_that_answers(answer: Value) -> Vec<Api> {
    let answer = answer.to_string();
    let router = axum::Router::new().fallback(move || std::future::ready(answer.clone()));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = Url::parse(&format!("http://{}", listener.local_addr().unwrap())).unwrap();
    tokio::spawn(async move { axum::serve(listener, router).await.unwrap() });
    Api::all(Some(&url), None).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_fee_in_a_pruned_block_is_cited_on_a_validators_word_and_is_never_paid_anew() {
    let mut settings = scrutineer_devnet::Options::default();
    settings.block_ms = BLOCK_MS;
    let devnet = Devnet::start(settings).await.unwrap();
    let campaign = campaign();
    let signer = Keypair::from_uri(NEURONS[1]).unwrap();
    let hotkey = signer.hotkey();

    let client = connect(&devnet).await.client;
    let recipient = campaign.fees[0].recipient;
    let paid = client
        .transfer(&signer, recipient, Rao(500_000_000))
        .await
        .unwrap();
    let fee = client.block(paid.block).await.unwrap().transfers[0];
    for switch in ["skip 100", "keep-blocks 50"] {
        devnet.switch(&switch.parse().unwrap()).await.unwrap();
    }
    let later = BlockNumber(paid.block.0 + 100);
    while client.next_head(later).await.unwrap() < later {}

    let folder = tempfile::tempdir().unwrap();
    let options = options_citing(&fee, folder.path());
    let mut plain = options_citing(&fee, folder.path());
    plain.cited_payment = None;
    let chain = connect(&devnet).await;
    let journal = Journal::open(folder.path(), &chain, campaign.id, hotkey).unwrap();
    let mut attempt = Attempt {
        options: &options,
        chain,
        campaign: campaign.clone(),
        signer,
        publisher: None,
        journal,
        servers: Vec::new(),
        patch: Vec::new(),
        patch_hash: PatchHash::of(b"a patch"),
        base: campaign.engine.baseline_commit,
        fingerprint: None,
        repeated: None,
        kept: None,
    };
    let url = format!("https://store.example/{hotkey}/patch");

    let Err(CommandError::Environment(error)) = attempt.clear(&campaign, &url).await else {
        panic!("it went on with nobody's word for the fee");
    };
    let cause = error.downcast_ref::<ChainError>();
    assert_eq!(cause, Some(&ChainError::Pruned(paid.block)), "{error:#}");

    attempt.servers = server_that_lists(&fee).await;
    let clearance = match attempt.clear(&campaign, &url).await {
        Ok(clearance) => clearance,
        Err(CommandError::BadInput(error) | CommandError::Environment(error)) => {
            panic!("{error:#}")
        }
    };
    assert_eq!(clearance.fee, None);
    assert_eq!(clearance.commitment.payment, Some(paid));

    // After a split, the same fee is cited with no flag.
    attempt.options = &plain;
    attempt.campaign.panels = vec![ListedPanel::new(BlockNumber(0), vec![hotkey])];

    attempt.servers = server_that_ruled("no_gain", &fee, &attempt).await;
    assert!(attempt.earlier_to_repeat().await.unwrap().is_none());

    attempt.servers = server_that_ruled("split", &fee, &attempt).await;
    attempt.repeated = attempt.earlier_to_repeat().await.unwrap();
    assert!(attempt.earlier().await.unwrap().is_none());
    let Ok(clearance) = attempt.clear(&campaign, &url).await else {
        panic!("the second try was refused");
    };
    assert_eq!(clearance.fee, None);
    assert_eq!(clearance.commitment.payment, Some(paid));

    // So it is once the fee has grown old, even if no validator answers any more.
    attempt.campaign.intake.max_payment_age_blocks = 50;
    let campaign = attempt.campaign.clone();
    attempt.servers = Vec::new();
    let Ok(clearance) = attempt.clear(&campaign, &url).await else {
        panic!("the late retry was refused");
    };
    assert_eq!(clearance.fee, None);
    assert_eq!(clearance.commitment.payment, Some(paid));

    // By hand, an old fee is cited only for the patch that a validator has bound it to.
    attempt.options = &options;
    attempt.repeated = None;
    attempt.servers = server_that_ruled("rejected", &fee, &attempt).await;
    assert!(attempt.clear(&campaign, &url).await.is_ok());
    attempt.patch_hash = PatchHash::of(b"another patch");
    assert!(attempt.clear(&campaign, &url).await.is_err());

    // After `needs_rebase` it is cited for another patch with no flag, whether it is old or not.
    attempt.options = &plain;
    attempt.campaign.emission.stacks = true;
    attempt.servers = server_that_keeps(&fee, hotkey).await;
    attempt.kept = attempt.choose_a_kept_payment().await.unwrap();
    for age in [50, 5000] {
        attempt.campaign.intake.max_payment_age_blocks = age;
        let Ok(clearance) = attempt.clear(&attempt.campaign, &url).await else {
            panic!("the rebased try was refused");
        };
        assert_eq!(clearance.fee, None);
        assert_eq!(clearance.commitment.payment, Some(paid));
    }
    assert!(attempt.confirm_the_kept_payment().await.is_ok());
    assert!(!attempt.repeats_on_purpose());
    attempt.fingerprint = Some(Digest::of("its tokens"));
    assert!(attempt.repeats_on_purpose());

    // The same code takes that try only once it is on another tree, or the miner insists.
    attempt.servers = server_that_sent_back(&fee, &attempt).await;
    let refusal = attempt.refuse_the_same_try_again().await.unwrap_err();
    assert_eq!(refusal.reason, "needs_rebase");
    attempt.options = &options;
    assert!(attempt.refuse_the_same_try_again().await.is_ok());
    attempt.options = &plain;
    attempt.base = "5".repeat(40).parse().unwrap();
    assert!(attempt.refuse_the_same_try_again().await.is_ok());
    assert!(attempt.earlier().await.unwrap().is_none());

    // With no try left, the same bytes count as submitted only on the same tree.
    let kept = attempt.kept.take();
    let earlier = attempt.earlier().await.unwrap().unwrap();
    let outcome = attempt.refuse_a_rebase_with_no_fee(earlier).await;
    assert!(outcome.unwrap_err().detail.contains("--again"));
    attempt.base = campaign.engine.baseline_commit;
    assert!(attempt.refuse_a_rebase_with_no_fee(earlier).await.is_ok());
    attempt.kept = kept;

    // The fee is not taken on the word of one validator in three.
    attempt.servers = server_that_keeps(&fee, hotkey).await;
    attempt.servers.extend(server_that_lists(&fee).await);
    attempt.servers.extend(server_that_lists(&fee).await);
    assert!(attempt.choose_a_kept_payment().await.unwrap().is_none());
    assert!(attempt.confirm_the_kept_payment().await.is_err());

    // Nor if it is another hotkey's.
    attempt.servers = server_that_keeps(&fee, Hotkey(Account([9; 32]))).await;
    assert!(attempt.choose_a_kept_payment().await.unwrap().is_none());
}
