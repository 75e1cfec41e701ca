//! `scrutineer status`: its result as text.

use std::fmt::{self, Write};
use std::path::Path;

use scrutineer_config::printable;
use scrutineer_protocol::api::accounts::Accounts;
use scrutineer_protocol::api::speedup::Speedup;
use scrutineer_protocol::api::stacking::Holdup;

use super::schedule::Schedule;
use super::{Output, table};
use crate::host::errors::CommandError;
use crate::operator::stacking::StackingStatus;
use crate::operator::status::{self, CampaignStatus, EvidenceStatus, Health, Status};

/// With `is_check`, red health is a verdict of no.
pub(super) fn status(config: &Path, is_check: bool) -> Result<Output, CommandError> {
    let status = status::status(config)?;
    Ok(Output {
        is_no: is_check && status.health == Health::Red,
        ..Output::of(&status, text(&status)?)
    })
}

fn text(status: &Status) -> Result<String, fmt::Error> {
    let mut text = format!("Health: {}\n", status.health);
    for alarm in &status.alarms {
        writeln!(text, "  {}: {}", alarm.kind, printable(&alarm.detail, 1000))?;
    }
    writeln!(text, "Next block to read: {}", status.next_block)?;
    writeln!(text, "Waiting for a verdict: {}", status.queue_length)?;
    for evidence in &status.evidence {
        write_evidence(&mut text, evidence)?;
    }
    for campaign in &status.campaigns {
        write_campaign(&mut text, campaign, status)?;
    }

    let named: Vec<_> = status
        .submissions
        .iter()
        .map(|submission| (submission.id.to_string(), submission))
        .collect();
    write!(text, "\n{}", table::verdicts(&named))?;

    let read_back = status.last_read_back();
    if read_back.is_empty() {
        write!(text, "\nNo weights have been read back from the chain yet.")?;
    }
    for record in read_back {
        let weights = table::weights(&record.weights);
        write!(text, "\nLast read back, {record}:\n{weights}")?;
    }
    Ok(text)
}

fn write_evidence(text: &mut String, evidence: &EvidenceStatus) -> fmt::Result {
    let whose = if evidence.is_own {
        "Own evidence".into()
    } else {
        format!("Evidence of {}", evidence.signer)
    };
    writeln!(
        text,
        "{whose}: {} bundle(s), before block {}",
        evidence.bundles,
        evidence.next_block.unwrap_or_default()
    )
}

fn write_campaign(text: &mut String, campaign: &CampaignStatus, status: &Status) -> fmt::Result {
    let name = printable(&campaign.name, 100);
    let lead = match campaign.leader {
        Some(leader) if !campaign.is_leader_banned => {
            format!("submission {} leads", leader.submission)
        }
        _ => "nobody leads".into(),
    };
    let round = match campaign.rounds.last() {
        Some(newest) => match newest.retimes {
            Some(id) => format!(
                "round {}, a retiming of submission {id}, is {}",
                newest.ordinal, newest.status
            ),
            None => format!("round {} is {}", newest.ordinal, newest.status),
        },
        None if status.is_follower => "its evaluators run the rounds".into(),
        None => "no round yet".into(),
    };
    writeln!(text, "Campaign \"{name}\": {lead}; {round}")?;
    let schedule = Schedule {
        next_block: status.next_block,
        block_ms: status.block_ms,
        opening: campaign.opens_at_block,
        closing: campaign.closes_at_block,
        end_of_pay: campaign.pays_until_block,
    };
    writeln!(text, "  {schedule}")?;
    write_speedup(text, &campaign.speedup)?;
    write_accounts(text, &campaign.accounts)?;
    if let Some(stacking) = &campaign.stacking {
        write_the_tree(text, stacking)?;
        write_the_challengers(text, campaign, stacking)?;
    }
    if campaign.judges_alone {
        return Ok(());
    }
    write_panel(text, campaign)
}

fn write_speedup(text: &mut String, speedup: &Speedup) -> fmt::Result {
    writeln!(text, "  Speed-up: {speedup}")?;
    for caveat in speedup.caveats() {
        writeln!(text, "    {caveat}")?;
    }
    for change in speedup.changes() {
        writeln!(
            text,
            "    {}: {} before, {} after",
            change.name, change.before, change.after
        )?;
    }
    Ok(())
}

fn write_accounts(text: &mut String, accounts: &Accounts) -> fmt::Result {
    writeln!(
        text,
        "  Accounts: {} TAO from {} payment(s); {:.2} GPU hours",
        accounts.fees_tao, accounts.payments, accounts.gpu_hours
    )?;
    for miner in &accounts.miners {
        writeln!(
            text,
            "    {} last had {:.1}%, and has earned {:.2} epoch(s) of emission",
            miner.hotkey,
            miner.share * 100.0,
            miner.epochs_earned
        )?;
    }
    Ok(())
}

fn write_the_tree(text: &mut String, stacking: &StackingStatus) -> fmt::Result {
    if let Some(view) = &stacking.tree {
        let name = view.tree.name;
        let count = view.tree.layers.len();
        writeln!(
            text,
            "  Gains stack: the leader's tree {name} has {count} winner(s)"
        )?;
        for winner in &view.states {
            writeln!(text, "    {}: {}", winner.submission_id, winner.message)?;
        }
    } else {
        writeln!(text, "  Gains stack, and the panel's tree is not known yet")?;
    }

    for id in &stacking.uncrowned {
        writeln!(
            text,
            "    {id}: It has won here, and is secret until the panel crowns it."
        )?;
    }
    if stacking.holds_races {
        writeln!(text, "    {}", Holdup::LeadersTree.sentence())?;
    }
    Ok(())
}

/// Those of the newest round, and those that wait because of a tree.
fn write_the_challengers(
    text: &mut String,
    campaign: &CampaignStatus,
    stacking: &StackingStatus,
) -> fmt::Result {
    let newest_round = campaign.rounds.last();
    for (id, tree) in newest_round.into_iter().flat_map(|round| &round.trees) {
        writeln!(
            text,
            "    {id}, in round {}: {}",
            tree.ordinal, tree.message
        )?;
    }
    for sent_back in &stacking.sent_back {
        writeln!(text, "    {}: {}", sent_back.submission, sent_back.message)?;
    }
    for id in &stacking.parked {
        writeln!(text, "    {id}: {}", Holdup::Parked.sentence())?;
    }
    Ok(())
}

fn write_panel(text: &mut String, campaign: &CampaignStatus) -> fmt::Result {
    for seat in campaign.panel.iter().flat_map(|panel| &panel.seats) {
        let state = if seat.is_alive { "alive" } else { "silent" };
        writeln!(
            text,
            "  Seat {} is {state}; of {} verdict(s), late for {} and outvoted in {}",
            seat.hotkey, seat.verdicts, seat.late, seat.outvoted
        )?;
    }
    for credit in &campaign.credits {
        let id = credit.submission;
        write!(text, "  Submission {id} has credit {:.3}", credit.credit)?;
        if let Some(own) = credit.own_credit {
            write!(text, "; this node's own price is {own:.3}")?;
        }
        writeln!(text)?;
    }
    Ok(())
}
