//! Each campaign's seats and winners, and what each winner is paid.

use std::collections::BTreeMap;

use scrutineer_chain::Subnet;
use scrutineer_config::{BlockNumber, CampaignId, Hotkey, SubmissionId};
use scrutineer_protocol::api::stacking::WinnerState;
use scrutineer_protocol::panel::{Panel, PricedWinner};
use scrutineer_protocol::pay::{Earners, Factors, Note, Part};
use serde::Serialize;

use super::replay::Replay;

#[derive(Serialize)]
pub(crate) struct CampaignReasons {
    pub id: CampaignId,
    pub name: String,
    /// Its opening, or its checkpoint's block.
    pub read_from: BlockNumber,
    /// At the epoch's start. If not, each validator pays by its own races, which no report tells.
    pub is_founded: bool,
    pub seats: Vec<SeatHealth>,
    /// At the epoch's start.
    pub leader: Option<NamedLeader>,
    /// One for each winner, in the order in which they won.
    pub credits: Vec<PaidWinner>,
    /// What has become of each winner's code by now. `None` where gains do not stack.
    pub tree: Option<Vec<WinnerState>>,
}

#[derive(Clone, Copy, Serialize)]
pub(crate) struct NamedLeader {
    pub submission: SubmissionId,
    /// The key that its miner has now.
    pub hotkey: Hotkey,
}

#[derive(Serialize)]
pub(crate) struct SeatHealth {
    pub hotkey: Hotkey,
    pub is_alive: bool,
    /// The block of its newest report.
    pub heard_at: Option<BlockNumber>,
}

#[derive(Serialize)]
pub(crate) struct PaidWinner {
    pub submission: SubmissionId,
    /// The key that its miner has now.
    pub hotkey: Hotkey,
    pub uid: Option<u16>,
    /// The panel's, at the epoch's start.
    pub credit: f64,
    /// Each seat's newest, which may be from after that.
    pub prices: BTreeMap<Hotkey, f64>,
    /// A fraction of the mechanism's emission.
    pub share: f64,
    /// Why it gets less than its credit would earn, or nothing.
    pub unpaid: Option<&'static str>,
    pub factors: Option<Factors>,
    /// Its share as a product of those.
    pub arithmetic: Option<String>,
}

impl CampaignReasons {
    /// Those that pay in the subnet's mechanism. `earners` and `parts` are the present epoch's.
    pub(super) fn of_all(
        replay: &Replay,
        subnet: &Subnet,
        earners: &Earners,
        parts: &[Part],
    ) -> Vec<Self> {
        let mut all = Vec::new();
        for replayed in &replay.campaigns {
            let campaign = &replayed.campaign;
            if campaign.emission.mechanism != subnet.mechanism {
                continue;
            }
            let panel = replay.panel(replayed);
            let standing = earners.reported.get(&campaign.id);

            let mut winners = Vec::new();
            for winner in standing.into_iter().flat_map(|it| &it.winners) {
                let id = winner.submission;
                let hotkey = replay.swaps.present_key(winner.entry.hotkey, id);
                let mut own_parts = parts.iter().filter(|part| part.campaign == campaign.id);
                let part = own_parts.find(|part| part.submission == Some(id));
                winners.push(PaidWinner {
                    submission: id,
                    hotkey,
                    uid: subnet.uids.get(&hotkey).copied(),
                    credit: winner.credit().value(),
                    prices: prices_of(winner, &panel),
                    share: part.map_or(0.0, |part| part.weight),
                    unpaid: why_unpaid(part, panel.evicted.contains(&id)),
                    factors: part.and_then(|part| part.factors),
                    arithmetic: part.and_then(Part::arithmetic),
                });
            }

            let leader = standing.and_then(|reported| reported.standing().leader);
            let leader = leader.map(|leader| NamedLeader {
                submission: leader.submission,
                hotkey: replay.swaps.present_key(leader.hotkey, leader.submission),
            });
            all.push(Self {
                id: campaign.id,
                name: campaign.name.clone(),
                read_from: replayed.from_block,
                is_founded: standing.is_some(),
                seats: seats_of(&panel, subnet.epoch.head),
                leader,
                credits: winners,
                tree: campaign.emission.stacks.then(|| states_in(&panel)),
            });
        }
        all
    }
}

fn seats_of(panel: &Panel, head: BlockNumber) -> Vec<SeatHealth> {
    let seats = panel.seating.seats.iter().map(|&seat| SeatHealth {
        hotkey: seat,
        is_alive: panel.is_alive(seat, head),
        heard_at: panel.record_of(seat).heard_at,
    });
    seats.collect()
}

/// No report tells of a trial, so the chain shows none.
fn states_in(panel: &Panel) -> Vec<WinnerState> {
    let stack = panel.stack();
    let ids = stack.winners.iter().map(|winner| winner.submission);
    ids.filter_map(|id| WinnerState::of(id, &stack, &[]))
        .collect()
}

fn prices_of(winner: &PricedWinner, panel: &Panel) -> BTreeMap<Hotkey, f64> {
    let mut credits = BTreeMap::new();
    let known = panel.winner(winner.submission);
    for (&seat, &price) in known.into_iter().flat_map(|it| &it.prices) {
        let at_its_price = PricedWinner { price, ..*winner };
        credits.insert(seat, at_its_price.credit().value());
    }
    credits
}

/// Under the `leader` rule, only the leader has a part.
fn why_unpaid(part: Option<&Part>, is_evicted: bool) -> Option<&'static str> {
    let Some(part) = part else {
        return Some("only the leader is paid");
    };
    match part.note {
        Some(Note::Vacant) => Some("the campaign has no leader"),
        Some(Note::Closed) => Some("the campaign pays no longer"),
        Some(Note::Banned) => Some("its miner is banned"),
        Some(Note::Deregistered) => Some("its hotkey has no uid"),
        Some(Note::PaidElsewhere) => Some("a parent or a successor pays for this gain"),
        None if part.weight > 0.0 => None,
        None if is_evicted => Some("the panel has evicted it from the leader's tree"),
        None => Some("its credit is zero, or has decayed"),
    }
}
