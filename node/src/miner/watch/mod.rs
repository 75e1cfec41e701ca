//! `scrutineer watch`: a submission's stages as they happen, its verdict, and its private logs.
//!
//! A server's view of a submission stays untyped JSON. It is passed on whole, with any fields that
//! a later release has added.

mod locate;
mod options;
mod own_view;
mod polling;

use std::path::{Path, PathBuf};

use locate::locate;
pub(crate) use options::Options;
use own_view::own_view;
use polling::{POLL, get_patiently};
use scrutineer_chain::Keypair;
use scrutineer_config::{SubmissionId, durable};
use serde::Serialize;
use serde_json::Value;
use tokio::time::sleep;
use tracing::Instrument;

use super::api::Api;
use crate::host::errors::CommandError;

const MOST_LOGS: usize = 200;

#[derive(Serialize)]
#[serde(transparent)]
pub(crate) struct Watched {
    /// The server's last view of the submission. The files of any saved logs are under `logs`.
    pub view: Value,
    /// `None` if they were not asked for. The verdict stands even if they could not be fetched.
    #[serde(skip)]
    pub logs: Option<anyhow::Result<SavedLogs>>,
}

impl Watched {
    /// By the panel's ruling, unless the server is the lone seat. A split asks the miner to act too.
    pub fn has_failed(&self) -> bool {
        let panel = &self.view["panel"];
        if panel["decides"] != true {
            return self.has_failed_on_the_server();
        }
        match panel["verdict"]["ruling"].as_str() {
            Some(ruling) => matches!(ruling, "rejected" | "disqualified" | "split"),
            None => self.view["is_final"] == true && self.has_failed_on_the_server(),
        }
    }

    pub fn has_failed_on_the_server(&self) -> bool {
        let state = &self.view["latest_state"];
        state == "rejected" || state == "disqualified"
    }
}

pub(crate) struct SavedLogs {
    pub folder: PathBuf,
    pub files: Vec<String>,
}

/// `on_view` gets each view that the server gives, whether or not it has changed.
pub(crate) async fn watch(
    options: &Options,
    on_view: impl FnMut(&Value),
) -> Result<Watched, CommandError> {
    // Before the wait, so that nobody comes back to a prompt for a password.
    let signer = if options.logs.is_some() {
        Some(options.wallet.hotkey()?)
    } else {
        None
    };

    let (api, id) = locate(options).await?;
    let watched = follow(&api, id, options, signer.as_ref(), on_view)
        .instrument(tracing::info_span!("submission", submission = %id))
        .await?;
    Ok(watched)
}

async fn follow(
    api: &Api,
    id: SubmissionId,
    options: &Options,
    signer: Option<&Keypair>,
    mut on_view: impl FnMut(&Value),
) -> anyhow::Result<Watched> {
    let path = format!("/v1/submissions/{id}");
    let public = loop {
        let view: Value = get_patiently(api, &path).await?;
        on_view(&view);
        if view["is_final"] == true || options.once {
            break view;
        }
        sleep(POLL).await;
    };

    let own = own_view(api, &path, &public, &options.wallet, signer).await;
    let mut view = own.unwrap_or(public);

    let logs = match options.logs.as_deref().zip(signer) {
        Some((folder, signer)) => Some(save_logs(api, &path, signer, folder).await),
        None => None,
    };
    if let Some(Ok(saved)) = &logs
        && let Some(fields) = view.as_object_mut()
    {
        fields.insert("logs".into(), saved.files.clone().into());
    }
    Ok(Watched { view, logs })
}

/// `path` is the submission's, on the server.
async fn save_logs(
    api: &Api,
    path: &str,
    signer: &Keypair,
    folder: &Path,
) -> anyhow::Result<SavedLogs> {
    let listing = api.get_as(signer, &format!("{path}/logs")).await?;
    let listing: Value = serde_json::from_slice(&listing)?;
    let names = listing["logs"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|log| log["name"].as_str())
        .filter(|name| is_plain(name))
        .take(MOST_LOGS);

    std::fs::create_dir_all(folder)?;
    let mut files = Vec::new();
    for name in names {
        let log = api.get_as(signer, &format!("{path}/logs/{name}")).await?;
        let file = folder.join(format!("{name}.log"));
        durable::write(&file, &log)?;
        files.push(file.to_string_lossy().into_owned());
    }
    Ok(SavedLogs {
        folder: folder.to_owned(),
        files,
    })
}

/// The server chooses a log's name, which must not lead out of the folder.
fn is_plain(name: &str) -> bool {
    name.len() < 100
        && name
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}
