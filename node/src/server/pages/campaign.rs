//! One campaign: who leads, who waits, what has happened, and its rules.

use maud::{Markup, html};
use scrutineer_config::{BlockNumber, Campaign, CampaignId, EmissionRule, Workload};
use scrutineer_ledger::{List, RoundBrief};
use scrutineer_protocol::api::rounds::RoundKind;
use scrutineer_protocol::round::RoundStatus;
use scrutineer_protocol::words::duration;
use scrutineer_weights::{Bounds, Quorum};

use super::charts::{self, Point};
use super::layout::{Page, Rendered};
use super::parts::*;
use super::{accounts, panel, speedup, tree};
use crate::host::clock::unix_ms;
use crate::server::error::Result;
use crate::server::progress::Queue;
use crate::server::site::{Listed, Shared, Site};

/// A longer history is sampled evenly.
const MOST_POINTS: u64 = 100;

pub(super) async fn page(site: Shared, id: Path<CampaignId>, offsets: Query<Offsets>) -> Rendered {
    let listed = site.campaign(id?.0)?;
    let offsets = offsets?.0;
    let ledger = &site.ledger;
    let campaign = &*listed.terms;
    let id = campaign.id;

    let head = ledger.head()?;
    let queue = site.queue(&listed)?;
    let rounds = site.briefs(id, rows_from(offsets.rounds))?;
    let accepted = site.list(List::Campaign(id), rows_from(offsets.submissions))?;
    let refused = site.list(List::Refused(Some(id)), rows_from(offsets.refused))?;
    let gain = site.speedup(&listed)?;
    let body = html! {
        p.crumbs { a href="/" { "Campaigns" } }
        h1 { (text(&campaign.name)) " " (badge(listed.status(head))) }
        p.lede { (text(&campaign.model.repository)) " on " (hardware(campaign)) (speedup::parent(&gain)) }
        @if ledger.is_forgotten(id)? {
            p.callout { "It ended long ago, and this validator keeps only its winners. The signed evidence has the rest." }
        }
        (tiles(&site, campaign, &queue)?)
        (record_and_costs(&site, campaign)?)
        (speedup::card(&site, &gain)?)
        (tree::of_a_campaign(&site, campaign)?)
        (panel::of_a_campaign(&site, campaign)?)
        section.card { h2 { "Best score over time" } (progress(&site, &listed, rounds.total)?) }
        section.card { h2 { "Queue" } (waiting(&site, id, &queue)?) }
        section.card #rounds {
            h2 { "Rounds" }
            (table(["Round", "Kind", "Status", "Entries", "Leader after it", "Opened"], rounds.rows.iter().map(|it| round_row(id, it)), "None has run yet."))
            (pager("rounds", offsets.rounds, rounds.total))
        }
        section.card #submissions {
            h2 { "Submissions" }
            (submissions(&site, &accepted.rows, "Miner", |it| miner_link(it.hotkey))?)
            (pager("submissions", offsets.submissions, accepted.total))
        }
        @if refused.total > 0 {
            section.card #refused {
                h2 { "Refused commitments" }
                (submissions(&site, &refused.rows, "Miner", |it| miner_link(it.hotkey))?)
                (pager("refused", offsets.refused, refused.total))
            }
        }
        (accounts::card(&site, &listed)?)
        section.card { h2 { "Rules" } (rules(&site, &listed, head)) }
    };
    Ok(Page::new(text(&campaign.name), body))
}

fn hardware(campaign: &Campaign) -> String {
    match (
        campaign.hardware.gpu_count,
        &campaign.hardware.gpu_names[..],
    ) {
        (0, _) => "CPUs".into(),
        (count, []) => counted(count.into(), "GPU"),
        (count, names) => text(&format!("{count} × {}", names.join(" or "))),
    }
}

fn tiles(site: &Site, campaign: &Campaign, queue: &Queue) -> Result<Markup> {
    let lead = site.lead(campaign)?;
    let head = site.ledger.head()?;
    let score = lead.as_ref().and_then(|lead| lead.score);
    let wait = queue.newcomers_wait_s;
    let next_fee = campaign
        .fees
        .iter()
        .find(|fee| fee.from_block > head.max(campaign.opens_at_block));
    Ok(html! {
        dl.tiles {
            @match &lead {
                Some(lead) => (tile("Leader", miner_link(lead.leader.hotkey), html! {
                    "with " (site.link_if_known(lead.leader.submission)?)
                    @if let Some(ordinal) = lead.won_at { ", since " (round_link(campaign.id, ordinal)) }
                })),
                None => (tile("Leader", "Vacant", "The next proved gain takes the lead.")),
            }
            (tile("Leader's score", score.map_or("–".into(), |score| format!("{score:.3}")), "0 is baseline speed"))
            (tile("Fee", fee(campaign, head), next_fee.map_or("for each submission".into(), |fee| format!("{} TAO from block {}", fee.amount, fee.from_block))))
            (tile("Queue", queue.waiting, wait.map_or("waiting for a round".into(), |wait| format!("a new patch is scored in about {}", duration(wait)))))
        }
    })
}

fn record_and_costs(site: &Site, campaign: &Campaign) -> Result<Markup> {
    let record = format!("{:.3}", site.record_score(campaign)?);
    let costs = site.costs(campaign.id)?;
    let unit = cost_unit(campaign);
    let in_all = cost(campaign, Some(costs.total_ms()));
    let of_retimings = cost(campaign, Some(costs.retimings.total_ms()));
    let per_verdict = cost(campaign, costs.ms_per_verdict());
    Ok(html! {
        dl.tiles {
            (tile("Record", record, "the best score that a winner has proved"))
            (tile(unit, in_all, format!("in all, and {of_retimings} for timing winners again")))
            (tile("Verdicts", costs.verdicts, "from races whose time is on record"))
            (tile(&format!("{unit} per verdict"), per_verdict, "of those races"))
        }
    })
}

/// Complete rounds from all through the campaign's history of so many, oldest first.
fn sample_rounds(site: &Site, campaign: CampaignId, rounds: u64) -> Result<Vec<RoundBrief>> {
    let samples = rounds.min(MOST_POINTS);
    let mut complete = Vec::new();
    for sample in 0..samples {
        let ordinal = 1 + sample * (rounds - 1) / (samples - 1).max(1);
        let round = site.ledger.brief(campaign, ordinal)?;
        complete.extend(round.filter(|round| round.status == RoundStatus::Complete));
    }
    Ok(complete)
}

fn progress(site: &Site, listed: &Listed, rounds: u64) -> Result<Markup> {
    let rounds = sample_rounds(site, listed.terms.id, rounds)?;
    let Some(first_ms) = rounds.first().map(|round| round.opened_ms) else {
        return Ok(html! { p.empty { "No round is complete yet." } });
    };

    // The line is a staircase: a score holds until the next round ends.
    let mut last_ms = first_ms;
    let mut score = 0.0;
    let mut points = vec![Point::new(first_ms, score)];
    for round in &rounds {
        last_ms = round.ended_ms.unwrap_or(round.opened_ms);
        points.push(Point::new(last_ms, score));
        // A leader does not run in every round.
        score = match round.leader {
            Some(_) => round.leader_score().map_or(score, |newer| newer.value),
            None => 0.0,
        };
        points.push(Point::new(last_ms, score));
    }
    let end_ms = if listed.is_in_force {
        last_ms.max(unix_ms())
    } else {
        last_ms
    };
    points.push(Point::new(end_ms, score));

    Ok(html! {
        p.muted { "The leader's score as each round measured it. A score is the share of the baseline's time that a patch saves." }
        (charts::line("The leader's score after each round", &points, [when(first_ms), when(end_ms)], figure))
    })
}

fn waiting(site: &Site, campaign: CampaignId, queue: &Queue) -> Result<Markup> {
    let mut rows = Vec::new();
    let holdups = &queue.holdups;
    for (position, id) in (1..=ROWS).zip(holdups.in_line(&site.ledger, campaign)) {
        let submission = site.submission(id?)?;
        let wait_s = queue.place(position, submission.id).expected_wait_s;
        rows.push([
            submission_link(submission.id),
            miner_link(submission.hotkey),
            badge(submission.last().state()),
            cell(position),
            cell(wait_s.map_or("not known".into(), duration)),
        ]);
    }
    Ok(html! {
        @if let Some(holdup) = holdups.of_the_line { p.muted { (holdup.sentence()) } }
        (table(["Submission", "Miner", "State", "Place", "Score expected in"], rows, "Nobody is waiting."))
        @if queue.waiting > ROWS { p.muted { (queue.waiting - ROWS) " more are behind these." } }
        @if !holdups.parked.is_empty() {
            p.muted {
                "These cannot race on this validator's newest tree, and wait for the panel:"
                @for id in holdups.parked.iter().take(ROWS as usize) { " " (submission_link(*id)) }
            }
        }
    })
}

fn round_row(campaign: CampaignId, round: &RoundBrief) -> [Markup; 6] {
    let leader = html! {
        @if let Some(leader) = round.leader { (submission_link(leader)) } @else { "nobody" }
        @if round.changes_the_lead() { " " span.badge.plain { "changed" } }
    };
    [
        round_link(campaign, round.ordinal),
        cell(RoundKind::of(round.purpose).to_string()),
        badge(round.status),
        cell(round.entries.len()),
        leader,
        when(round.opened_ms),
    ]
}

pub(super) fn emission_rule(site: &Site, campaign: &Campaign) -> String {
    let emission = &campaign.emission;
    let span = site.time_of(emission.decay_blocks);
    let start = percent(emission.start_weight);
    let floor = percent(emission.floor_weight);
    let cap = percent(emission.cap);
    match emission.rule {
        EmissionRule::Leader if start == floor => {
            format!("The leader gets {start} of the emission.")
        }
        EmissionRule::Leader => format!(
            "The leader gets {start} of the emission, which falls to {floor} in the {span} after \
             its commitment."
        ),
        _ => format!(
            "Each proved gain earns a share in proportion to its size, which decays over \
             {span}. All together get at most {cap}."
        ),
    }
}

fn path_list(paths: &[String]) -> Markup {
    html! {
        @for path in paths { code { (text(path)) } " " }
        @if paths.is_empty() { "none" }
    }
}

fn output_lengths(workload: &Workload) -> String {
    let (shortest, longest) = workload.output_lengths().into_inner();
    if shortest == longest {
        longest.to_string()
    } else {
        format!("{shortest} to {longest}")
    }
}

/// It goes before the minimum gain, which is only what a race must prove and is seldom enough.
fn gain_to_aim_for(detectable_gain: Option<f64>) -> String {
    match detectable_gain {
        Some(gain) => format!(
            "Save {} of the leader's time to lead 95 times in 100. A smaller gain may be lost in \
             this campaign's noise.",
            percent(gain)
        ),
        None => "At this campaign's noise, no gain leads reliably.".to_owned(),
    }
}

fn privacy(campaign: &Campaign) -> String {
    let usual = match campaign.intake.reveal_after_s {
        Some(delay) => format!(
            "become public {} after their verdict",
            duration(delay.into())
        ),
        None => "stay private".to_owned(),
    };
    if campaign.emission.stacks {
        format!("A winner's is published as it takes the lead. All others {usual}.")
    } else {
        usual
    }
}

fn rules(site: &Site, listed: &Listed, head: BlockNumber) -> Markup {
    let campaign @ Campaign {
        engine,
        workload,
        latency,
        round,
        ..
    } = &*listed.terms;
    let decoding = workload.sampling.map_or("greedy".into(), |sampling| {
        format!("sampled at temperature {}", sampling.temperature)
    });
    let most_pairs = Bounds::of_a_seat(round, Quorum::newest_in(campaign)).most_pairs;
    html! {
        dl.facts {
            (fact("To take the lead", html! {
                (gain_to_aim_for(listed.detectable_gain()))
                " A race must prove a gain of more than " (percent(round.min_gain)) " over the leader and the record, with "
                (percent(round.confidence)) " confidence, in at most " (most_pairs) " pairs of fresh starts."
            }))
            (tree::rule(campaign))
            (fact("Reward", emission_rule(site, campaign)))
            (fact("Output", html! { "Every timed token is checked against the baseline. The mean gap may be " (campaign.calibration.mean_gap_limit) " nats." }))
            (fact("Latency ceilings", html! { "p99 of " (latency.p99_ttft_ms) " ms to the first token, and " (latency.p99_itl_ms) " ms between tokens" }))
            (fact("Workload", html! {
                (u64::from(workload.batches) * u64::from(workload.requests_per_batch)) " requests of " (output_lengths(workload)) " output tokens, "
                (workload.concurrency) " at once, " (decoding)
                @if let Some(turns) = workload.max_turns { ", in conversations of up to " (turns) " turns" }
                @if workload.trace.is_some() { ", replayed from a trace" }
            }))
            (fact("Allowed paths", path_list(campaign.patch.allowed())))
            (fact("Denied paths", path_list(campaign.patch.denied())))
            (fact("Patches", privacy(campaign)))
            @if let Some(licence) = &campaign.intake.licence { (fact("Licence of patches", text(licence))) }
            (fact("Schedule", html! {
                "Opens at block " (campaign.opens_at_block.0) "."
                @if let Some(block) = campaign.closes_at_block { " Closes at block " (block.0) "." }
                @if let Some(block) = campaign.pays_until_block { " Pays until block " (block.0) "." }
                " The chain is at block " (head.0) "."
            }))
            @if let Some(fee) = campaign.fee_at(head) { (fact("Fees go to", html! { code { (fee.recipient.to_string()) } })) }
            @for ban in &campaign.bans { (fact("Banned", html! { (miner_link(ban.hotkey)) " from block " (ban.from_block.0) ": " (text(&ban.reason)) })) }
            (fact("Model revision", html! { code { (campaign.model.revision.to_string()) } }))
            (fact("Baseline commit", html! { code { (engine.baseline_commit.to_string()) } }))
            (fact("Base image", html! { code { (text(&engine.base_image)) } }))
            (fact("Manifest hash", html! { code { (listed.manifest_hash.to_string()) } }))
            (fact("Campaign id", html! { code { (campaign.id.to_string()) } " " a href={ "/v1/campaigns/" (campaign.id.to_string()) } { "JSON" } }))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_page_promises_the_lead_only_for_a_gain_that_can_be_detected() {
        assert!(gain_to_aim_for(Some(0.097)).starts_with("Save 9.7% of the leader's time"));
        assert!(gain_to_aim_for(None).ends_with("no gain leads reliably."));
    }
}
