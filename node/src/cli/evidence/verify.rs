//! `scrutineer evidence verify`: its flags, and its result as text.

use std::fmt::{self, Write};

use scrutineer_config::{BlockNumber, Hotkey, printable};

use crate::cli::{Output, table};
use crate::host::errors::CommandError;
use crate::operator::evidence::verify::{self, CampaignReport, Options, Report, Verification};

/// In the text. The JSON has them all.
const MOST_IGNORED_SHOWN: usize = 20;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// A folder or URL that holds the evidence's `head.json`, such as
    /// https://validator.example/v1/evidence
    #[arg(value_name = "DIR")]
    source: String,
    /// Fail unless this hotkey signed it [default: any signer passes]
    #[arg(long, value_name = "HOTKEY")]
    signer: Option<Hotkey>,
    /// Check it against the chain too, at a ws:// or wss:// URL that keeps old blocks
    #[arg(long, value_name = "URL")]
    endpoint: Option<url::Url>,
    /// Look for missing commitments only from this block on [default: each campaign's opening]
    ///
    /// The search reads every block, so this can save much time.
    #[arg(long, value_name = "BLOCK", requires = "endpoint")]
    from_block: Option<u64>,
    /// The most requests that the endpoint gets in a second [default: 1 for wss://, and no limit
    /// for ws://]
    #[arg(long, value_name = "N", requires = "endpoint")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    requests_per_second: Option<u32>,
}

pub(super) async fn verify(arguments: Arguments) -> Result<Output, CommandError> {
    let options = Options {
        source: arguments.source,
        signer: arguments.signer,
        endpoint: arguments.endpoint,
        from_block: BlockNumber(arguments.from_block.unwrap_or(0)),
        requests_per_second: arguments.requests_per_second,
    };
    let verification = verify::verify(&options).await?;
    Ok(match &verification {
        Verification::Read(report) => Output {
            is_no: !report.ok,
            ..Output::of(&verification, text(report)?)
        },
        Verification::Refused(refused) => Output {
            is_no: true,
            ..Output::of(&verification, refused.to_string())
        },
    })
}

fn text(report: &Report) -> Result<String, fmt::Error> {
    let verdict = if report.ok {
        "Verified"
    } else {
        "Not complete"
    };
    let last_block = report.next_block.0.saturating_sub(1);
    let mut text = format!(
        "{verdict}: {} round(s) and {} submission(s) in {} bundle(s), up to block {last_block}.\n\
         Signed by {}.\n",
        report.rounds, report.submission_count, report.bundles, report.signer,
    );

    write_chain_check(&mut text, report)?;
    write_caveats(&mut text, report)?;
    for campaign in &report.campaigns {
        write_campaign(&mut text, campaign)?;
    }
    for vector in &report.vectors {
        write!(
            text,
            "\nThe weights of epoch {} in mechanism {}, for the campaigns and uids that the \
             signer names:\n{}",
            vector.epoch,
            vector.mechanism,
            table::weights(&vector.weights)
        )?;
    }
    Ok(text)
}

fn write_chain_check(text: &mut String, report: &Report) -> fmt::Result {
    let Some(all_ignored) = &report.ignored else {
        return writeln!(text, "The chain was not asked; --endpoint checks it too.");
    };
    writeln!(text, "It was checked against the chain.")?;
    for ignored in all_ignored.iter().take(MOST_IGNORED_SHOWN) {
        let what = if ignored.paid {
            "the paid submission"
        } else {
            "the commitment"
        };
        writeln!(
            text,
            "It ignores {what} {} by {}.",
            ignored.submission, ignored.hotkey
        )?;
    }
    Ok(())
}

/// What the signer's log leaves open, or states without proof, and the audits that it holds.
fn write_caveats(text: &mut String, report: &Report) -> fmt::Result {
    if let Some(oldest) = report.waiting.first() {
        let count = report.waiting.len();
        writeln!(text, "{count} await a verdict; the oldest is {oldest}.")?;
    }
    if report.carried_over > 0 {
        writeln!(
            text,
            "The verdicts of {} round(s) are taken as stated: an earlier release ran them under \
             other rules, or their reports are gone.",
            report.carried_over
        )?;
    }
    let adopted: u64 = report.campaigns.iter().map(|it| it.adopted).sum();
    if adopted > 0 {
        writeln!(
            text,
            "It has adopted {adopted} winner(s) from a panel, at credits that are taken as stated."
        )?;
    }
    if report.audits > 0 {
        writeln!(
            text,
            "It has {} audit(s), of which {} are disputes.",
            report.audits,
            report.disputes.len()
        )?;
    }
    if report.audits_carried_over > 0 {
        writeln!(
            text,
            "The findings of {} audit(s) are taken as stated: an earlier release ran them under \
             other rules.",
            report.audits_carried_over
        )?;
    }
    Ok(())
}

fn write_campaign(text: &mut String, campaign: &CampaignReport) -> fmt::Result {
    let name = printable(&campaign.name, 100);
    let lead = match campaign.leader {
        Some(leader) => format!(
            "submission {} by {} leads",
            leader.submission, leader.hotkey
        ),
        None => "nobody leads".into(),
    };
    let vouches = match campaign.complete_until {
        Some(until) => format!("vouches for every commitment before block {until}"),
        None => "does not vouch that it has every commitment".into(),
    };
    writeln!(text, "Campaign \"{name}\": {lead}. The log {vouches}.")
}
