//! From a pasted hotkey, uid, hash or id to its page.

use std::collections::BTreeMap;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect, Response};
use maud::html;
use scrutineer_config::{CampaignId, Digest, Hotkey, PatchHash, SubmissionId, printable};
use scrutineer_ledger::List;
use scrutineer_protocol::submission::Submission;
use serde::Deserialize;

use super::layout::{Page, Refusal};
use super::neurons::{self, SHORTEST_PREFIX};
use super::parts::{Query, cell, miner_link, submissions, table};
use crate::server::error::Result;
use crate::server::site::{Shared, Site};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Words {
    #[serde(rename = "q")]
    text: String,
}

pub(super) async fn page(
    site: Shared,
    words: Query<Words>,
) -> std::result::Result<Response, Refusal> {
    let words = words?.0.text;
    // What is pasted often brings spaces, quotes or invisible marks with it.
    let name = words.trim_matches(|letter: char| !letter.is_alphanumeric());
    if let Some(path) = path_of(&site, name)? {
        return Ok(Redirect::to(&path).into_response());
    }
    let neurons = neurons::named(&site, name)?;
    if !neurons.is_empty() {
        return Ok(to_one_or_a_list(&site, &neurons)?);
    }
    let found = with_hash(&site, name)?;
    if let [only] = &found[..] {
        return Ok(Redirect::to(&format!("/submission/{}", only.id)).into_response());
    }
    let body = html! {
        h1 { "Search" }
        p.lede { @if found.is_empty() { "Nothing was found for " } @else { "Several campaigns have " } code { (printable(&words, 200)) } }
        section.card {
            @if found.is_empty() {
                p { "Search for a whole hotkey, patch hash, fingerprint or manifest hash, or the id of a submission, a round or a campaign." }
                p { "A registered hotkey is also found by its uid, or by its first " (SHORTEST_PREFIX) " or more characters." }
                p.muted { "A new commitment shows once its block is final." }
            } @else {
                (submissions(&site, &found, "Miner", |submission| miner_link(submission.hotkey))?)
            }
        }
    };
    let status = if found.is_empty() {
        StatusCode::NOT_FOUND
    } else {
        StatusCode::OK
    };
    Ok((status, Page::new("Search", body)).into_response())
}

fn to_one_or_a_list(site: &Site, neurons: &BTreeMap<u16, Hotkey>) -> Result<Response> {
    let hotkeys = Vec::from_iter(neurons.values().copied());
    if let [only] = hotkeys[..] {
        return Ok(Redirect::to(&path_of_hotkey(site, only)?).into_response());
    }

    let mut rows = Vec::new();
    for (&uid, &hotkey) in neurons {
        let link = html! { a href=(path_of_hotkey(site, hotkey)?) { (hotkey.to_string()) } };
        rows.push([cell(uid), link]);
    }
    let body = html! {
        h1 { "Search" }
        p.lede { "Several hotkeys begin so." }
        section.card { (table(["Uid", "Hotkey"], rows, "")) }
    };
    Ok(Page::new("Search", body).into_response())
}

/// A validator that has submitted nothing is looked up for its seat.
fn path_of_hotkey(site: &Site, hotkey: Hotkey) -> Result<String> {
    let has_submitted = site.ledger.list(List::Hotkey(hotkey), 0..0)?.total > 0;
    if !has_submitted && site.seats_of(hotkey).is_ok() {
        return Ok(format!("/seat/{hotkey}"));
    }
    Ok(format!("/miner/{hotkey}"))
}

/// In either case, and with or without a prefix.
fn digest(name: &str) -> Option<Digest> {
    let name = name.to_lowercase();
    let hex = name.trim_start_matches("sha256:").trim_start_matches("0x");
    format!("sha256:{hex}").parse().ok()
}

/// The page of the miner, seat, submission, campaign or round that has this name.
fn path_of(site: &Site, name: &str) -> Result<Option<String>> {
    if let Ok(hotkey) = name.parse::<Hotkey>() {
        return path_of_hotkey(site, hotkey).map(Some);
    }
    if let Ok(id) = name.parse::<SubmissionId>() {
        let found = site.ledger.find_submission(id)?;
        return Ok(found.map(|_| format!("/submission/{id}")));
    }

    let name = name.to_lowercase();
    let id = name.parse::<CampaignId>().ok();
    let hash = digest(&name);
    for campaign in site.campaigns()? {
        if Some(campaign.terms.id) == id || Some(campaign.manifest_hash) == hash {
            return Ok(Some(format!("/campaign/{}", campaign.terms.id)));
        }
    }

    let round = site.round(&name).ok();
    Ok(round.map(|view| format!("/round/{}", view.round.id())))
}

/// The submissions whose patch has this hash or fingerprint.
fn with_hash(site: &Site, name: &str) -> Result<Vec<Submission>> {
    let Some(hash) = digest(name) else {
        return Ok(Vec::new());
    };
    let mut found = Vec::from_iter(
        site.ledger
            .shown(PatchHash(hash))?
            .into_iter()
            .map(|(_, submission)| submission),
    );
    for campaign in site.campaigns()? {
        let owner = site.ledger.fingerprint_owner(campaign.terms.id, hash)?;
        found.extend(owner.map(|id| site.submission(id)).transpose()?);
    }
    site.public(found)
}
