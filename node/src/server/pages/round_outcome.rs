//! What a round has decided, in words: who leads, and why each entry stands where it does.

use maud::{Markup, html};
use scrutineer_config::SubmissionId;
use scrutineer_protocol::api::rounds::{EntryState, Role};
use scrutineer_protocol::api::stacking::RacedOn;
use scrutineer_protocol::round::Phase;
use scrutineer_protocol::words;
use scrutineer_report::Failure;
use scrutineer_weights::{Next, Purpose, Race, Retiming};

use super::parts::{badge, miner_link, submission_link, table, text, with_code};
use super::race;
use crate::server::round_view::{Entry, RoundView};

/// The box that sums the round up: how far it has got, or who leads after it and why.
pub(super) fn outcome(view: &RoundView) -> Markup {
    let brief = &view.brief;
    let is_a_retiming = brief.purpose.is_retiming();
    let has_published_scores = brief.scored_ms.is_some();
    match &view.round.judgement.next {
        _ if view.round.phase == Phase::AwaitingItsTurn => {
            callout("Its starts are over. It ends once every earlier round has.")
        }
        Next::Run(_) if has_published_scores => callout(words::CONTEST_GOES_ON),
        Next::Run(_) => callout("The entries are being timed."),
        Next::Void(failure) => void(failure, is_a_retiming),
        Next::Done if view.is_overtaken() && !brief.changes_the_lead() => overtaken(),
        Next::Done => html! {
            section.callout.good[win_of_the_leader(view).is_some()] {
                h2 { (who_leads(view)) }
                p { (why_it_leads(view)) }
            }
        },
    }
}

fn callout(sentence: &str) -> Markup {
    html! { p.callout { (sentence) } }
}

fn void(failure: &Failure, is_a_retiming: bool) -> Markup {
    let consequence = if is_a_retiming {
        "That costs nobody anything, and the winner is timed again later."
    } else {
        "Entries without a verdict were queued again, at no cost."
    };
    html! {
        section.callout.warn {
            h2 { "The round is void, so the lead did not change." }
            p { (with_code(failure.reason.sentence())) " " (consequence) }
            @if !failure.detail.is_empty() { p.cause { (text(&failure.detail)) } }
        }
    }
}

fn overtaken() -> Markup {
    html! {
        section.callout {
            h2 { "A round that ran beside this one came first, so this one did not change the lead." }
            p { "Its scores stand. Entries that might take the lead were queued again, at no cost." }
        }
    }
}

/// The race by which whoever leads after the round took the lead in it.
fn win_of_the_leader(view: &RoundView) -> Option<&Race> {
    let mut wins = view.round.judgement.wins();
    wins.find(|win| Some(win.challenger) == view.brief.leader)
}

fn who_leads(view: &RoundView) -> Markup {
    let before = view.brief.leader_before().map(submission_link);
    let after = view.brief.leader.map(submission_link);
    let has_won = win_of_the_leader(view).is_some();
    match (before, after) {
        (None, None) => html! { "The lead stays vacant." },
        (Some(former), None) => html! { (former) " loses the lead, which is now vacant." },
        (_, Some(leader)) if !view.brief.changes_the_lead() => {
            html! { (leader) " keeps the lead." }
        }
        (None, Some(leader)) if has_won => html! { (leader) " takes the lead." },
        (Some(former), Some(leader)) if has_won => {
            html! { (leader) " takes the lead from " (former) "." }
        }
        (None, Some(leader)) => html! { "The lead goes back to " (leader) "." },
        (Some(former), Some(leader)) => {
            html! { "The lead goes from " (former) " back to " (leader) "." }
        }
    }
}

fn why_it_leads(view: &RoundView) -> Markup {
    if let Some(win) = win_of_the_leader(view) {
        return race::in_words(win, view.bounds());
    }
    let has_a_win = view.round.judgement.wins().next().is_some();
    let sentence = match view.brief.purpose {
        Purpose::Screen if has_a_win => {
            "A challenger was confirmed, but failed later in the round."
        }
        Purpose::Screen => "No challenger's gain was confirmed.",
        Purpose::Race(_) if has_a_win => {
            "A challenger won its race, but its pairs with the baseline earn it no credit so far."
        }
        Purpose::Race(_) if !view.brief.changes_the_lead() => "No challenger won its race.",
        Purpose::Race(_) | Purpose::Retiming(_) if view.campaign.terms.emission.stacks => {
            "The newest winner that the panel has not evicted leads."
        }
        Purpose::Race(_) | Purpose::Retiming(_) => {
            "The newest winner that has credit, and is not banned, leads."
        }
    };
    html! { (sentence) }
}

/// Each patch's verdict, and the reason for it.
pub(super) fn entries(view: &RoundView) -> Markup {
    let rows = view
        .entries
        .iter()
        .filter_map(|entry| entry_row(view, entry));
    table(["Entry", "Miner", "Verdict", "Why"], rows, "")
}

/// `None` for the baseline.
fn entry_row(view: &RoundView, entry: &Entry) -> Option<[Markup; 4]> {
    let submission = entry.submission.as_ref()?;
    let leads = view.brief.leader == Some(submission.id);
    let verdict = if leads && view.round.decides_the_lead() {
        badge("leads")
    } else if entry.why_sent_back().is_some() {
        badge("sent_back")
    } else {
        badge(entry.status)
    };
    let explanation = html! {
        (why(view, entry, submission.id))
        @if let Some(tree) = RacedOn::of(&view.round, submission.id) { span.detail { (tree.message) } }
    };
    Some([
        submission_link(submission.id),
        miner_link(submission.hotkey),
        verdict,
        explanation,
    ])
}

fn why(view: &RoundView, entry: &Entry, id: SubmissionId) -> Markup {
    if let Some(failure) = &entry.failure {
        let sentence = entry.why_sent_back().unwrap_or(failure.reason.sentence());
        return html! {
            (with_code(sentence)) span.detail { (text(&failure.detail)) }
        };
    }
    if let Some(its_race) = view.round.judgement.race_of(id) {
        return race::in_words(its_race, view.bounds());
    }
    if entry.status == EntryState::InfraFailed && view.round.judgement.next == Next::Done {
        return html! { "It has no score here, since none of its starts gave a sound pair." };
    }
    if let Purpose::Retiming(retiming) = view.brief.purpose {
        return part_in_a_retiming(view, retiming, id);
    }
    html! { (why_without_a_race(view, entry, id)) }
}

fn part_in_a_retiming(view: &RoundView, retiming: Retiming, id: SubmissionId) -> Markup {
    if id == retiming.winner {
        html! { "It is the winner that is timed again." }
    } else if view.campaign.terms.emission.stacks {
        html! { "Its tree is the one that " (submission_link(retiming.winner)) " lies on." }
    } else {
        html! { "It is the winner that " (submission_link(retiming.winner)) " beat." }
    }
}

fn why_without_a_race(view: &RoundView, entry: &Entry, id: SubmissionId) -> &'static str {
    if view.round.is_running() {
        return "The round is not over.";
    }
    if view.is_overtaken() {
        return "The round did not decide the lead.";
    }
    if !view.round.decides_the_lead() {
        return "The round is void.";
    }

    // Only a screen leaves a challenger with a score and no race.
    if entry.role == Role::Challenger {
        return "Its first timing was too slow for the lead, so it was not timed again.";
    }
    if view.brief.leader != Some(id) {
        "It led until this round."
    } else if entry.status == EntryState::Pending {
        "It led, and did not have to run, since every challenger failed first."
    } else {
        "It led, and no challenger took its place."
    }
}
