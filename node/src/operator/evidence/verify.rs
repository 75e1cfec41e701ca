//! `scrutineer evidence verify`: reads a signer's whole log, and says what it establishes.

use std::fmt::{self, Display, Formatter};

use anyhow::anyhow;
use scrutineer_chain::{ChainError, Client};
use scrutineer_config::{BlockNumber, CampaignId, Digest, Hotkey, SubmissionId, printable};
use scrutineer_protocol::evidence::{
    Dispute, Fault, FileName, Head, Log, Reading, Summary, Vector,
};
use scrutineer_protocol::home::Home;
use scrutineer_protocol::standing::Leader;
use scrutineer_protocol::submission::Submission;
use scrutineer_report::Reason;
use scrutineer_weights::Weight;
use serde::Serialize;
use serde_json::json;
use url::Url;

use super::refusal_for;
use crate::host::errors::{CommandError, Refusal};
use crate::remote::chain::Blocks;
use crate::remote::evidence::{Ignored, Source, ignored, open_source, read_head, read_next};

pub(crate) struct Options {
    /// A folder or a URL.
    pub source: String,
    /// With none, anyone's signature will do.
    pub signer: Option<Hotkey>,
    /// With none, the chain is not asked.
    pub endpoint: Option<Url>,
    /// The first block in which to look for ignored submissions.
    pub from_block: BlockNumber,
    pub requests_per_second: Option<u32>,
}

#[derive(Serialize)]
#[serde(untagged)]
pub(crate) enum Verification {
    /// Every entry holds. The log may still have ignored a submission.
    Read(Box<Report>),
    Refused(Refused),
}

impl Verification {
    fn refused(refusal: Refusal, rounds: u64) -> Self {
        Self::Refused(Refused {
            ok: false,
            reason: refusal.reason,
            detail: refusal.detail,
            rounds,
            weights: Vec::new(),
        })
    }
}

/// A refusal, with the fields that a script finds in every answer of this command.
#[derive(Serialize)]
pub(crate) struct Refused {
    ok: bool,
    reason: &'static str,
    detail: String,
    /// Those that were read before the fault.
    rounds: u64,
    weights: Vec<Weight>,
}

impl Display for Refused {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "Refused ({}): {}", self.reason, self.detail)
    }
}

#[derive(Serialize)]
pub(crate) struct Report {
    pub ok: bool,
    pub reason: Option<&'static str>,
    /// `None` if the chain was not asked.
    pub ignored: Option<Vec<Ignored>>,

    pub signer: Hotkey,
    pub chain: Home,
    pub bundles: u64,
    pub newest_bundle: Option<Digest>,
    pub next_block: BlockNumber,
    /// Where its bundles of format 2 begin. Each of its screens was seeded before this block.
    pub upgraded_at: Option<BlockNumber>,

    pub campaigns: Vec<CampaignReport>,
    pub rounds: u64,
    /// The rounds whose verdicts are taken as stated.
    pub carried_over: u64,
    #[serde(skip)]
    pub submission_count: u64,
    pub submissions: Vec<Verdict>,
    /// Those with no verdict yet, oldest first.
    pub waiting: Vec<SubmissionId>,
    pub audits: u64,
    /// The audits whose findings are taken as stated.
    pub audits_carried_over: u64,
    pub disputes: Vec<Dispute>,

    /// For each mechanism, the vector that others can compare with the chain.
    pub vectors: Vec<Vector>,
    /// Those of the first of `vectors`.
    pub weights: Vec<Weight>,
    pub newest_vectors: Vec<Vector>,
}

#[derive(Serialize)]
pub(crate) struct CampaignReport {
    pub id: CampaignId,
    #[serde(skip)]
    pub name: String,
    pub manifest_hash: Digest,
    pub rounds: u64,
    /// The winners that it has taken over from the panel, at credits that are taken as stated.
    pub adopted: u64,
    pub leader: Option<Leader>,
    /// The log vouches for every commitment before this block.
    pub complete_until: Option<BlockNumber>,
}

#[derive(Serialize)]
pub(crate) struct Verdict {
    id: SubmissionId,
    hotkey: Hotkey,
    state: String,
    score: Option<f64>,
    reason: Option<Reason>,
}

impl Verdict {
    fn of(submission: &Submission) -> Self {
        let last = submission.last();
        Self {
            id: submission.id,
            hotkey: submission.hotkey,
            state: last.state(),
            score: last.score(),
            reason: last.failure().map(|failure| failure.reason),
        }
    }
}

/// A chain to hold the evidence against.
#[derive(Clone, Copy)]
pub(crate) struct ChainCheck<'a> {
    pub chain: &'a dyn Blocks,
    /// The first block in which to look for ignored submissions.
    pub from_block: BlockNumber,
}

pub(crate) async fn verify(options: &Options) -> Result<Verification, CommandError> {
    let source = open_source(&options.source).map_err(CommandError::bad_input)?;
    if let Some(endpoint) = &options.endpoint
        && !matches!(endpoint.scheme(), "ws" | "wss")
    {
        let why = anyhow!("--endpoint must start with ws:// or wss://");
        return Err(CommandError::bad_input(why));
    }

    let (signer, head) = match read_head(&*source, options.signer).await {
        Ok(found) => found,
        // With no bundle either, it is the wrong place and not a log that has lost its head.
        Err(Fault::Incomplete(name)) if !has_first_bundle(&*source).await? => {
            let place = printable(&options.source, 300);
            let why = anyhow!("{place} holds no evidence: it has no {name}");
            return Err(CommandError::bad_input(why));
        }
        Err(fault) => {
            let mut refusal = refusal_for(fault)?;
            if is_signed_by_another(&*source, options.signer).await {
                refusal.detail += "; that other hotkey did sign it, so check that --signer is the \
                                   hotkey of the validator whose evidence you meant to read";
            }
            return Ok(Verification::refused(refusal, 0));
        }
    };
    let Some(endpoint) = &options.endpoint else {
        return Ok(check(&*source, signer, &head, None).await?);
    };

    let client = connect(endpoint, head.chain.netuid, options.requests_per_second).await?;
    if hex::encode(client.genesis()) != head.chain.genesis {
        let refusal = Refusal::new("other_chain", ChainError::OtherChain);
        return Ok(Verification::refused(refusal, 0));
    }
    let chain_check = ChainCheck {
        chain: &client,
        from_block: options.from_block,
    };
    Ok(check(&*source, signer, &head, Some(chain_check)).await?)
}

/// Whether the head is sound, but for its signer.
async fn is_signed_by_another(source: &dyn Source, expected: Option<Hotkey>) -> bool {
    let Some(expected) = expected else {
        return false;
    };
    let found = read_head(source, None).await;
    found.is_ok_and(|(signer, _)| signer != expected)
}

async fn has_first_bundle(source: &dyn Source) -> anyhow::Result<bool> {
    let first = FileName::Bundle(1);
    let file = source.read(&first.to_string(), first.size_limit()).await?;
    Ok(file.is_some())
}

async fn connect(
    endpoint: &Url,
    netuid: u16,
    requests_per_second: Option<u32>,
) -> anyhow::Result<Client> {
    // Through serde, so that the other settings get the defaults of a node file.
    let settings = serde_json::from_value(json!({
        "endpoint": endpoint.as_str(),
        "netuid": netuid,
        "requests_per_second": requests_per_second,
    }))?;
    Ok(Client::connect(&settings).await?)
}

/// Reads the log from its first bundle up to `head`.
pub(crate) async fn check(
    source: &dyn Source,
    signer: Hotkey,
    head: &Head,
    chain_check: Option<ChainCheck<'_>>,
) -> anyhow::Result<Verification> {
    let mut log = Log::new(signer, head.chain.clone());
    let outcome = read_whole(&mut log, source, head, chain_check).await;
    Ok(match outcome {
        Ok(ignored) => Verification::Read(Box::new(report(&log, head, ignored))),
        Err(fault) => Verification::refused(refusal_for(fault)?, log.summary.rounds()),
    })
}

/// Returns the commitments that the log ignores, if there is a chain to ask.
async fn read_whole(
    log: &mut Log,
    source: &dyn Source,
    head: &Head,
    chain_check: Option<ChainCheck<'_>>,
) -> Result<Option<Vec<Ignored>>, Fault> {
    let chain = chain_check.map(|check| check.chain);
    while !log.take_head(head)? {
        read_next(log, source, chain, Reading::Whole).await?;
    }

    let Some(ChainCheck { chain, from_block }) = chain_check else {
        return Ok(None);
    };
    ignored(chain, log, from_block).await.map(Some)
}

/// The log has never been saved, so its unsaved submissions are all of them.
fn report(log: &Log, head: &Head, ignored: Option<Vec<Ignored>>) -> Report {
    let summary = &log.summary;
    let ok = ignored.as_ref().is_none_or(Vec::is_empty);
    let waiting = log
        .unsaved_submissions()
        .filter(|submission| !submission.last().is_settled())
        .map(|submission| submission.id);
    let vectors = comparable_vectors(summary);
    let weights = vectors.first().map(|vector| vector.weights.clone());

    Report {
        ok,
        reason: (!ok).then_some("ignored"),
        ignored,
        signer: summary.signer,
        chain: head.chain.clone(),
        bundles: summary.bundles,
        newest_bundle: summary.newest,
        next_block: head.next_block,
        upgraded_at: summary.upgraded_at,
        campaigns: campaign_reports(log, head),
        rounds: summary.rounds(),
        carried_over: summary.carried_over,
        submission_count: summary.submissions,
        submissions: log.unsaved_submissions().map(Verdict::of).collect(),
        waiting: waiting.collect(),
        audits: summary.audits,
        audits_carried_over: summary.audits_carried_over,
        disputes: summary.disputes.clone(),
        vectors,
        weights: weights.unwrap_or_default(),
        newest_vectors: summary.vectors.values().cloned().collect(),
    }
}

/// For each mechanism the newest that the chain has shown or, failing that, the newest signed.
fn comparable_vectors(summary: &Summary) -> Vec<Vector> {
    summary
        .vectors
        .iter()
        .map(|(mechanism, newest)| summary.read_back.get(mechanism).unwrap_or(newest))
        .cloned()
        .collect()
}

fn campaign_reports(log: &Log, head: &Head) -> Vec<CampaignReport> {
    let campaigns = log.summary.campaigns.iter();
    campaigns
        .map(|(id, known)| CampaignReport {
            id: *id,
            name: known.terms.name.clone(),
            manifest_hash: known.manifest_hash,
            rounds: known.rounds,
            adopted: known.adopted,
            leader: known.standing.clone().under_present_keys(&log.swaps).leader,
            complete_until: head.complete_until.get(id).copied(),
        })
        .collect()
}
