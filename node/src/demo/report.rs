//! How the demo has ended: each miner's verdict, and the weights on chain.

use std::path::PathBuf;

use anyhow::Context;
use scrutineer_chain::Client;
use scrutineer_config::Hotkey;
use scrutineer_ledger::Reader;
use scrutineer_protocol::standing::Leader;
use scrutineer_weights::Weight;
use serde::Serialize;

use super::miners::Miner;
use crate::operator::submission_view::SubmissionView;

#[derive(Serialize)]
pub(crate) struct Report {
    pub submissions: Vec<NamedSubmission>,
    /// The miner's name.
    pub leader: Option<&'static str>,
    pub weights: Vec<Weight>,
    /// Not counting the set-up.
    pub seconds: u64,
    /// Of the pages, if they stay up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// The node file, with which to look again.
    #[serde(skip)]
    pub config: PathBuf,
}

#[derive(Serialize)]
pub(crate) struct NamedSubmission {
    /// The miner's.
    pub name: &'static str,
    #[serde(flatten)]
    pub submission: SubmissionView,
}

/// In the order of `miners`.
pub(super) fn named_submissions(
    ledger: &Reader,
    miners: &[Miner],
) -> anyhow::Result<Vec<NamedSubmission>> {
    let submissions = ledger.newest_submissions(miners.len())?;
    let mut named = Vec::new();
    for miner in miners {
        let hotkey = miner.hotkey()?.hotkey();
        if let Some(submission) = submissions.iter().find(|found| found.hotkey == hotkey) {
            named.push(NamedSubmission {
                name: miner.name,
                submission: SubmissionView::of(submission),
            });
        }
    }
    Ok(named)
}

pub(super) fn leaders_name(
    leader: Option<Leader>,
    submissions: &[NamedSubmission],
) -> Option<&'static str> {
    let leading = leader?.submission;
    submissions
        .iter()
        .find(|named| named.submission.id == leading)
        .map(|named| named.name)
}

pub(super) async fn weights_on_chain(
    client: &Client,
    validator: Hotkey,
) -> anyhow::Result<Vec<Weight>> {
    let subnet = client.subnet(0, validator, &[]).await?;
    let stored = subnet
        .validator
        .context("the validator has no uid")?
        .weights;
    let uids = Vec::from_iter(stored.iter().map(|(uid, _)| *uid));
    let neurons = client.neurons(&uids).await?;

    let mut weights = Vec::new();
    for (uid, value) in stored {
        let hotkey = neurons.get(&uid).context("a weight's uid has no hotkey")?.0;
        weights.push(Weight { uid, hotkey, value });
    }
    Ok(weights)
}
