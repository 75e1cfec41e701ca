//! `scrutineer evidence verify`.

use std::fmt::Write;

use anyhow::anyhow;
use scrutineer_chain::{ChainError, Client};
use scrutineer_config::{BlockNumber, Hotkey, printable};
use scrutineer_protocol::evidence::{Fault, FileName, Head, Log};
use serde_json::{Value, json};

use super::refusal;
use crate::host::errors::Refusal;
use crate::host::errors::CommandError;
use crate::cli::{Output, table};
use crate::remote::chain::Blocks;
use crate::remote::evidence::{Ignored, Source, ignored, open_source, read_head};

/// Of each list in the text. The JSON has them all.
const ROWS: usize = 20;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A folder or URL that holds head.json, such as https://validator.example/v1/evidence
    #[arg(value_name = "DIR")]
    source: String,
    /// Fail unless this hotkey signed it
    #[arg(long, value_name = "HOTKEY")]
    signer: Option<Hotkey>,
    /// A ws:// or wss:// URL with old blocks' state: check commitments, payments, swaps and seeds, and look for ignored submissions
    #[arg(long, value_name = "URL")]
    endpoint: Option<url::Url>,
    /// Look for ignored submissions only from this block on [default: each campaign's opening]
    #[arg(long, value_name = "BLOCK", requires = "endpoint")]
    from_block: Option<u64>,
    /// For the endpoint [default: 1 for wss://, and no limit for ws://]
    #[arg(long, value_name = "N", requires = "endpoint", value_parser = clap::value_parser!(u32).range(1..))]
    requests_per_second: Option<u32>,
}

pub(super) async fn verify(arguments: &Arguments) -> Result<Output, CommandError> {
    let source = open_source(&arguments.source).map_err(CommandError::bad_input)?;
    if arguments
        .endpoint
        .as_ref()
        .is_some_and(|url| !["ws", "wss"].contains(&url.scheme()))
    {
        return Err(CommandError::bad_input(anyhow!(
            "--endpoint must start with ws:// or wss://"
        )));
    }
    let first = FileName::Bundle(1);
    let (signer, head) = match read_head(&*source, arguments.signer).await {
        Ok(found) => found,
        Err(Fault::Incomplete(name))
            if source
                .read(&first.to_string(), first.size_limit())
                .await?
                .is_none() =>
        {
            let place = printable(&arguments.source, 300);
            return Err(CommandError::bad_input(anyhow!(
                "{place} holds no evidence: it has no {name}"
            )));
        }
        Err(fault) => return Ok(refused(&refusal(fault)?, 0)),
    };
    let mut client = None;
    if let Some(endpoint) = &arguments.endpoint {
        let rate = arguments.requests_per_second;
        let settings = json!({"endpoint": endpoint.as_str(), "netuid": head.chain.netuid, "requests_per_second": rate});
        let found = Client::connect(&serde_json::from_value(settings)?).await?;
        if hex::encode(found.genesis()) != head.chain.genesis {
            return Ok(refused(
                &Refusal::new("other_chain", ChainError::OtherChain),
                0,
            ));
        }
        client = Some(found);
    }
    let chain = client
        .as_ref()
        .map(|client| (client as _, BlockNumber(arguments.from_block.unwrap_or(0))));
    Ok(check(&*source, signer, &head, chain).await?)
}

/// The chain comes with the first block in which to look for ignored submissions.
pub(crate) async fn check(
    source: &dyn Source,
    signer: Hotkey,
    head: &Head,
    chain: Option<(&dyn Blocks, BlockNumber)>,
) -> anyhow::Result<Output> {
    let mut log = Log::new(signer, head.chain.clone());
    let outcome = async {
        while !log.has_reached(head)? {
            crate::remote::evidence::read_next(&mut log, source, chain.map(|(chain, _)| chain))
                .await?;
        }
        let Some((chain, first)) = chain else {
            return Ok(None);
        };
        ignored(chain, &log, first).await.map(Some)
    };
    match outcome.await {
        Ok(ignored) => report(&log, head, ignored),
        Err(fault) => Ok(refused(&refusal(fault)?, log.summary.rounds())),
    }
}

fn refused(refusal: &Refusal, rounds: u64) -> Output {
    let mut output = refusal.output();
    (output.json["rounds"], output.json["weights"]) = (rounds.into(), json!([]));
    output
}

fn report(log: &Log, head: &Head, ignored: Option<Vec<Ignored>>) -> anyhow::Result<Output> {
    let summary = &log.summary;
    let (signer, rounds, submissions, bundles) = (
        summary.signer,
        summary.rounds(),
        summary.submissions,
        summary.bundles,
    );
    let ok = ignored.as_ref().is_none_or(Vec::is_empty);
    let mut text = format!(
        "{}: {rounds} round(s) and {submissions} submission(s) in {bundles} bundle(s), up to block {}.\nSigned by {signer}.\n",
        if ok { "Verified" } else { "Not complete" },
        head.next_block.0.saturating_sub(1),
    );
    text += if ignored.is_some() {
        "It was checked against the chain.\n"
    } else {
        "The chain was not asked; --endpoint checks it too.\n"
    };
    for Ignored {
        submission,
        hotkey,
        paid,
        ..
    } in ignored.iter().flatten().take(ROWS)
    {
        writeln!(
            text,
            "It ignores {} {submission} by {hotkey}.",
            if *paid {
                "the paid submission"
            } else {
                "the commitment"
            }
        )?;
    }
    let waiting = Vec::from_iter(
        log.unsaved_submissions()
            .filter(|it| !it.last().is_settled())
            .map(|it| it.id),
    );
    waiting.first().iter().try_for_each(|oldest| {
        writeln!(
            text,
            "{} await a verdict; the oldest is {oldest}.",
            waiting.len()
        )
    })?;
    if summary.carried_over > 0 {
        writeln!(
            text,
            "{} round(s) ran under an earlier release's rules, and are taken as stated.",
            summary.carried_over
        )?;
    }
    if summary.audits > 0 {
        writeln!(
            text,
            "It has {} audit(s), of which {} are disputes.",
            summary.audits,
            summary.disputes.len()
        )?;
    }
    let mut campaigns = Vec::new();
    for (id, known) in &summary.campaigns {
        let name = printable(&known.terms.name, 100);
        let leader = known.standing.clone().under_present_keys(&log.swaps).leader;
        let lead = leader.map_or("nobody leads".into(), |it| {
            format!("submission {} by {} leads", it.submission, it.hotkey)
        });
        let complete_until = head.complete_until.get(id);
        let complete = complete_until.map_or(
            "does not vouch that it has every commitment".into(),
            |until| format!("vouches for every commitment before block {until}"),
        );
        writeln!(text, "Campaign \"{name}\": {lead}. The log {complete}.")?;
        campaigns
            .push(json!({"id": id, "manifest_hash": known.manifest_hash, "rounds": known.rounds, "leader": leader,
"complete_until": complete_until}));
    }
    // The newest that the chain has shown is the one that others can compare.
    let shown = Vec::from_iter(
        summary
            .vectors
            .iter()
            .map(|(mechanism, newest)| summary.read_back.get(mechanism).unwrap_or(newest)),
    );
    for vector in &shown {
        write!(
            text,
            "\nThe weights of epoch {} in mechanism {}, for the campaigns and uids that the signer names:\n{}",
            vector.epoch,
            vector.mechanism,
            table::weights(&vector.weights)
        )?;
    }
    let verdict = |it: &scrutineer_protocol::submission::Submission| {
        let last = it.last();
        json!({"id": it.id, "hotkey": it.hotkey, "state": last.state(), "score": last.score(), "reason": last.failure().map(|it| it.reason)})
    };
    let json = json!({
        "ok": ok, "reason": (!ok).then_some("ignored"), "rounds": rounds,
        "weights": shown.first().map_or(&[][..], |vector| &vector.weights), "vectors": shown,
        "newest_vectors": Vec::from_iter(summary.vectors.values()), "signer": signer, "chain": head.chain, "bundles": bundles,
        "newest_bundle": summary.newest, "next_block": head.next_block, "campaigns": campaigns,
        "submissions": Value::from_iter(log.unsaved_submissions().map(verdict)), "waiting": waiting, "ignored": ignored,
        "carried_over": summary.carried_over, "audits": summary.audits, "disputes": summary.disputes,
    });
    Ok(Output {
        json,
        text,
        is_no: !ok,
    })
}
