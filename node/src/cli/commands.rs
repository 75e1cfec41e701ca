//! The commands that are short enough to share a file.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use scrutineer_chain::Commitment;
use scrutineer_config::{BlockNumber, CampaignId, GitCommit, PatchHash};
use serde::Serialize;
use serde_json::json;

use super::{Output, table};
use crate::host::errors::CommandError;
use crate::host::identity::validator_entry;
use crate::host::{hint, sealing_key};
use crate::operator::{load_node_file, run, serve};

pub(super) async fn run(
    config: PathBuf,
    listen: Option<SocketAddr>,
    dry_run: bool,
) -> Result<Output, CommandError> {
    let options = run::Options {
        config,
        listen,
        dry_run,
    };
    let stopped = run::run(&options).await?;
    let text = format!(
        "Stopped. The next start goes on from block {}.",
        stopped.next_block
    );
    Ok(Output::of(&stopped, text))
}

/// Prints the address as soon as it listens.
pub(super) async fn serve(
    config: &Path,
    listen: Option<SocketAddr>,
    as_json: bool,
) -> Result<(), CommandError> {
    serve::serve(config, listen, |serving| {
        Output::of(serving, format!("Serving {}", serving.url)).print(as_json);
    })
    .await
}

pub(super) fn identity(config: &Path, accept_new_key: bool) -> Result<Output, CommandError> {
    let file = load_node_file(config)?;
    if accept_new_key {
        sealing_key::accept_new(&file)?;
    }

    let entry = validator_entry(&file)?;
    let toml = toml::to_string(&json!({"validators": [entry]}))?;
    let mut command = "scrutineer campaign add-validator campaign.toml".to_owned();
    for key in ["hotkey", "sealing_key", "url"] {
        if let Some(value) = entry[key].as_str() {
            command += &format!(" --{} {}", key.replace('_', "-"), hint::word(value));
        }
    }
    let text =
        format!("# For the campaign's manifest:\n{toml}\n# Its owner adds that with:\n# {command}");
    Ok(Output::of(&entry, text))
}

#[derive(Serialize)]
struct Completions<'a> {
    script: &'a str,
}

pub(super) fn completions(shell: clap_complete::Shell, mut command: clap::Command) -> Output {
    let mut bytes = Vec::new();
    clap_complete::generate(shell, &mut command, "scrutineer", &mut bytes);
    let script = String::from_utf8_lossy(&bytes);
    Output::of(&Completions { script: &script }, script.to_string())
}

#[derive(Serialize)]
struct DecodedCommitment {
    campaign_id: CampaignId,
    baseline_commit: GitCommit,
    patch_hash: PatchHash,
    retrieval_url: String,
    payment_block: Option<BlockNumber>,
    payment_tx: Option<u32>,
}

pub(super) fn decode_commitment(payload: &str) -> Result<Output, CommandError> {
    let commitment = Commitment::decode(payload.as_bytes()).map_err(CommandError::bad_input)?;

    let mut fields = vec![
        ("campaign_id", commitment.campaign_id.to_string()),
        ("baseline_commit", commitment.baseline_commit.to_string()),
        ("patch_hash", commitment.patch_hash.to_string()),
        ("retrieval_url", commitment.retrieval_url.clone()),
    ];
    if let Some(payment) = commitment.payment {
        fields.push(("payment_block", payment.block.to_string()));
        fields.push(("payment_tx", payment.extrinsic.to_string()));
    }
    let rows = fields
        .into_iter()
        .map(|(name, value)| [name.to_owned(), value]);
    let text = table::render(["FIELD", "VALUE"], rows);

    let decoded = DecodedCommitment {
        campaign_id: commitment.campaign_id,
        baseline_commit: commitment.baseline_commit,
        patch_hash: commitment.patch_hash,
        retrieval_url: commitment.retrieval_url,
        payment_block: commitment.payment.map(|payment| payment.block),
        payment_tx: commitment.payment.map(|payment| payment.extrinsic),
    };
    Ok(Output::of(&decoded, text))
}
