//! The file from which a newcomer learns a panel's state, and the choice among the seats' files.
//!
//! A panel changes only at reports, so every validator had the same one at any given block. Seats
//! offer it as it was at the same few blocks, their *boundaries*, so that the offers can be compared.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use scrutineer_chain_types::HotkeySwap;
use scrutineer_config::{
    BlockNumber, Campaign, CampaignId, Digest, Hotkey, SubmissionId, USUAL_PATIENCE_BLOCKS,
};
use serde::{Deserialize, Serialize};

use super::{Panel, PanelWinner, Seating};
use crate::swaps::Swaps;

pub const CHECKPOINT_LIMIT: usize = 16 << 20;
/// A lite endpoint keeps 256 blocks. From an opening as recent as this, a node just reads them.
pub const RECENT_BLOCKS: u64 = 200;

const FORMAT: u32 = 1;
const BOUNDARIES_IN_A_PATIENCE: u64 = 6;
/// Heartbeats come two boundaries apart, and may be a little late. With four, the newest files of
/// any two live seats share one.
const BOUNDARIES_IN_A_FILE: usize = 4;
/// No true count comes near it, and counting on from it cannot overflow.
const HIGHEST_COUNT: u32 = u32::MAX / 2;

/// One seat's file. Its reports carry the hash.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    format: u32,
    /// Those since the first of its campaigns opened.
    pub swaps: Swaps,
    pub campaigns: BTreeMap<CampaignId, Offer>,
}

/// What a file says of one campaign.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Offer {
    /// At each boundary, newest first.
    pub states: Vec<PanelBefore>,
    /// The accepted submissions that had no verdict when the file was made.
    pub undecided: BTreeSet<SubmissionId>,
}

/// A panel as the reports before `block` had left it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PanelBefore {
    pub block: BlockNumber,
    pub panel: Panel,
}

/// The states that a panel had at its last boundaries, and has since left. Oldest first.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct PastPanels(Vec<PanelBefore>);

/// A file whose hash is in a seat's newest report.
#[derive(Debug, Clone)]
pub struct CommittedFile {
    /// That of the report.
    pub block: BlockNumber,
    pub file: Arc<Checkpoint>,
}

/// What a node knows of a campaign before it reads its first block.
#[derive(Debug, Clone, PartialEq)]
pub struct Start {
    pub state: PanelBefore,
    /// From the opening until that block,
    pub swaps: Swaps,
    /// and the submissions of that time which the panel may still await.
    pub undecided: BTreeSet<SubmissionId>,
}

/// The files of a campaign's present seats. Those that have lost their seat have no say.
pub struct Offers<'a> {
    pub campaign: &'a Campaign,
    pub seating: &'a Seating,
    /// By the key that has committed each, so that none counts twice.
    pub files: &'a BTreeMap<Hotkey, CommittedFile>,
}

impl Checkpoint {
    pub fn new(swaps: Swaps, campaigns: BTreeMap<CampaignId, Offer>) -> Self {
        Self {
            format: FORMAT,
            swaps,
            campaigns,
        }
    }

    /// `None` if no reader would take so long a file.
    pub fn to_file(&self) -> Option<Vec<u8>> {
        let file = serde_json::to_vec(self).ok()?;
        (file.len() <= CHECKPOINT_LIMIT).then_some(file)
    }

    /// `None` unless it has this hash, and is a checkpoint that this release can read.
    pub fn read(file: &[u8], hash: Digest) -> Option<Self> {
        if Digest::of(file) != hash {
            return None;
        }
        let checkpoint: Self = serde_json::from_slice(file).ok()?;
        (checkpoint.format == FORMAT).then_some(checkpoint)
    }

    /// It lies beside the seat's `head.json`.
    pub fn file_name(hash: Digest) -> String {
        format!("checkpoint-{}.json", hash.hex())
    }

    pub fn hash_in_name(name: &str) -> Option<Digest> {
        let hex = name.strip_prefix("checkpoint-")?.strip_suffix(".json")?;
        format!("sha256:{hex}").parse().ok()
    }
}

/// The newest ones up to `block`, newest first.
fn boundaries(campaign: &Campaign, block: BlockNumber) -> Vec<BlockNumber> {
    let listed = campaign.panel_at(block);
    let patience = listed.map_or(USUAL_PATIENCE_BLOCKS, |it| it.patience_blocks);
    let spacing = (patience / BOUNDARIES_IN_A_PATIENCE).max(1);

    let numbers = (0..=block.0 / spacing).rev().take(BOUNDARIES_IN_A_FILE);
    let blocks = numbers.map(|number| BlockNumber(number * spacing));
    blocks.filter(|it| *it >= campaign.opens_at_block).collect()
}

fn has_only_reports_before(panel: &Panel, block: BlockNumber) -> bool {
    panel.newest_report.is_none_or(|place| place.block < block)
}

impl PastPanels {
    /// Call it when a report in `block` changes `panel`. Returns whether that state was kept, as it
    /// is if it held at a boundary.
    pub fn keep(&mut self, campaign: &Campaign, panel: Panel, block: BlockNumber) -> bool {
        let newest = boundaries(campaign, block).first().copied();
        if !newest.is_some_and(|boundary| has_only_reports_before(&panel, boundary)) {
            return false;
        }

        self.0.push(PanelBefore { block, panel });
        let too_many = self.0.len().saturating_sub(BOUNDARIES_IN_A_FILE);
        self.0.drain(..too_many);
        true
    }

    /// For an [`Offer`]. `present` must have taken in every block before `cursor`.
    pub fn states(
        &self,
        campaign: &Campaign,
        present: &Panel,
        cursor: BlockNumber,
    ) -> Vec<PanelBefore> {
        let mut states = Vec::new();
        for block in boundaries(campaign, cursor) {
            let left_since = self.0.iter().find(|past| past.block >= block);
            let panel = left_since.map_or(present, |past| &past.panel);
            if has_only_reports_before(panel, block) {
                let panel = panel.clone();
                states.push(PanelBefore { block, panel });
            }
        }
        states
    }
}

impl Start {
    pub fn at_the_opening(campaign: &Campaign) -> Self {
        Self {
            state: PanelBefore {
                block: campaign.opens_at_block,
                panel: Panel::default(),
            },
            swaps: Swaps::default(),
            undecided: BTreeSet::new(),
        }
    }
}

impl Offers<'_> {
    /// The newest state that more seats back than may lie.
    pub fn best_start(&self) -> Option<Start> {
        let mut states = Vec::new();
        for committed in self.files.values() {
            states.extend(self.states_in(committed));
        }
        states.sort_by_key(|state| Reverse(state.block));
        states.dedup();
        states.into_iter().find_map(|state| self.start_from(state))
    }

    /// Those that more seats list than may lie. They show with which keys the other seats sign now.
    pub fn vouched_swaps(&self) -> Swaps {
        let files = Vec::from_iter(self.files.values().map(|it| it.file.as_ref()));
        let counts = count_swaps(&files).into_iter();
        let vouched = counts.filter(|(_, count)| self.has_an_honest_one(*count));
        vouched.map(|(swap, _)| swap).collect()
    }

    fn has_an_honest_one(&self, seats: usize) -> bool {
        seats > usize::from(self.seating.liars)
    }

    /// A file may hold anything, so only its first few states are looked at.
    fn states_in<'f>(&self, committed: &'f CommittedFile) -> Vec<&'f PanelBefore> {
        let Some(offer) = committed.file.campaigns.get(&self.campaign.id) else {
            return Vec::new();
        };
        let possible_blocks = self.campaign.opens_at_block..=committed.block;
        let states = offer.states.iter().take(BOUNDARIES_IN_A_FILE);
        let possible = states.filter(|state| possible_blocks.contains(&state.block));
        possible.collect()
    }

    fn start_from(&self, state: &PanelBefore) -> Option<Start> {
        let mut backers = Vec::new();
        for committed in self.files.values() {
            if self.states_in(committed).contains(&state) {
                backers.push(committed.file.as_ref());
            }
        }
        if !self.has_an_honest_one(backers.len()) || !self.is_sound(state) {
            return None;
        }

        Some(Start {
            swaps: self.settled_swaps(&backers, state.block)?,
            undecided: self.undecided(&backers, state.block),
            state: state.clone(),
        })
    }

    /// `None` if one is in doubt. A liar could otherwise back the true state, and hide a swap.
    fn settled_swaps(&self, backers: &[&Checkpoint], until: BlockNumber) -> Option<Swaps> {
        let mut swaps = Swaps::default();
        for (swap, count) in count_swaps(backers) {
            if !(self.campaign.opens_at_block..until).contains(&swap.block) {
                continue;
            }
            if self.has_an_honest_one(count) {
                swaps.insert(swap);
            } else if !self.has_an_honest_one(backers.len() - count) {
                return None;
            }
        }
        Some(swaps)
    }

    /// Files are made at different blocks, so honest ones differ here. A submission is decided only
    /// if an honest seat says so.
    fn undecided(&self, backers: &[&Checkpoint], until: BlockNumber) -> BTreeSet<SubmissionId> {
        let mut counts = BTreeMap::<SubmissionId, usize>::new();
        for file in backers {
            let offer = file.campaigns.get(&self.campaign.id);
            for id in offer.into_iter().flat_map(|offer| &offer.undecided) {
                *counts.entry(*id).or_default() += 1;
            }
        }
        counts.retain(|id, count| {
            id.block < until && !self.has_an_honest_one(backers.len() - *count)
        });
        counts.into_keys().collect()
    }

    /// Even a seat that is trusted alone must not change the seats, or make the node's sums overflow.
    fn is_sound(&self, state: &PanelBefore) -> bool {
        let panel = &state.panel;
        let highest = u64::from(HIGHEST_COUNT);
        let mut records = panel.records.values();
        self.could_have_sat(&panel.seating, state.block)
            && has_only_reports_before(panel, state.block)
            && panel.term < HIGHEST_COUNT
            && records.all(|it| it.verdicts.max(it.late).max(it.outvoted) < highest)
            && panel.winners.iter().all(PanelWinner::is_well_formed)
    }

    fn could_have_sat(&self, seating: &Seating, before: BlockNumber) -> bool {
        let opening = self.campaign.opens_at_block;
        if let Some(from_block) = seating.listed_from {
            let listed = self.campaign.panel_at(from_block);
            let expected = listed.map(|listed| Seating::listed(listed, opening));
            return from_block < before && expected.as_ref() == Some(seating);
        }

        let lone_seat = match self.seating.listed_from {
            Some(_) => seating.lone_seat(),
            None => self.seating.lone_seat(),
        };
        *seating == Seating::default() || *seating == Seating::lone(lone_seat, opening)
    }
}

/// How many of the files list each.
fn count_swaps(files: &[&Checkpoint]) -> BTreeMap<HotkeySwap, usize> {
    let mut counts = BTreeMap::<HotkeySwap, usize>::new();
    for file in files {
        for swap in file.swaps.iter() {
            *counts.entry(swap).or_default() += 1;
        }
    }
    counts
}

#[cfg(test)]
mod tests {
    use scrutineer_config::{Account, ListedPanel};

    use super::*;

    fn key(number: u8) -> Hotkey {
        Hotkey(Account([number; 32]))
    }

    fn place(block: u64) -> SubmissionId {
        SubmissionId {
            block: BlockNumber(block),
            event: 0,
        }
    }

    /// It opens at block 100, and its boundaries are 60 blocks apart.
    fn campaign(seats: u8) -> Campaign {
        let sample = include_str!("../../../../config/tests/format-2.toml");
        let mut campaign = Campaign::parse(sample, "sample".as_ref()).unwrap();
        let seats = Vec::from_iter((1..=seats).map(key));
        campaign.panels = vec![ListedPanel::new(BlockNumber(100), seats)];
        campaign
    }

    fn seating(campaign: &Campaign) -> Seating {
        Seating::listed(&campaign.panels[0], campaign.opens_at_block)
    }

    /// Each state is a block, and a term that tells it from others.
    fn file(campaign: &Campaign, states: &[(u64, u32)]) -> Checkpoint {
        let states = states.iter().map(|&(block, term)| PanelBefore {
            block: BlockNumber(block),
            panel: Panel {
                seating: seating(campaign),
                term,
                ..Panel::default()
            },
        });
        let offer = Offer {
            states: states.collect(),
            undecided: BTreeSet::new(),
        };
        Checkpoint::new(Swaps::default(), BTreeMap::from([(campaign.id, offer)]))
    }

    fn offer_in(file: &mut Checkpoint) -> &mut Offer {
        file.campaigns.values_mut().next().unwrap()
    }

    /// All are committed at block 1000.
    fn start(campaign: &Campaign, files: &[&Checkpoint]) -> Option<Start> {
        let mut committed = BTreeMap::new();
        for (number, file) in (1..).zip(files) {
            let block = BlockNumber(1000);
            let file = Arc::new(Checkpoint::clone(file));
            committed.insert(key(number), CommittedFile { block, file });
        }
        let offers = Offers {
            campaign,
            seating: &seating(campaign),
            files: &committed,
        };
        offers.best_start()
    }

    fn chosen(campaign: &Campaign, files: &[&Checkpoint]) -> Option<(u64, u32)> {
        let state = start(campaign, files)?.state;
        Some((state.block.0, state.panel.term))
    }

    #[test]
    fn the_newest_state_with_an_honest_backer_is_taken_and_never_a_liars() {
        let campaign = campaign(3);
        let liar = file(&campaign, &[(960, 66), (960, 66), (900, 66), (840, 66)]);
        let ahead = file(&campaign, &[(960, 3), (900, 2), (840, 1)]);
        let behind = file(&campaign, &[(900, 2), (840, 1)]);

        assert_eq!(chosen(&campaign, &[&liar, &ahead, &behind]), Some((900, 2)));
        assert_eq!(chosen(&campaign, &[&liar, &ahead]), None);
        assert_eq!(chosen(&campaign, &[&ahead]), None);
    }

    #[test]
    fn a_liar_that_backs_the_true_state_can_neither_hide_a_swap_nor_add_one() {
        let campaign = campaign(3);
        let swap_to = |new| HotkeySwap {
            block: BlockNumber(500),
            event: 0,
            old: key(7),
            new: key(new),
        };
        let mut honest = file(&campaign, &[(900, 1)]);
        let mut liar = honest.clone();
        honest.swaps.insert(swap_to(8));
        assert_eq!(start(&campaign, &[&liar, &honest]), None);

        liar.swaps.insert(swap_to(9));
        let started = start(&campaign, &[&liar, &honest, &honest]).unwrap();
        assert_eq!(started.swaps, honest.swaps);
    }

    #[test]
    fn a_submission_is_decided_only_if_an_honest_seat_says_so() {
        let campaign = campaign(3);
        let mut honest = file(&campaign, &[(900, 1)]);
        let mut liar = honest.clone();
        offer_in(&mut honest).undecided = [place(800), place(950)].into();
        offer_in(&mut liar).undecided = [place(200)].into();

        let of_three = start(&campaign, &[&liar, &honest, &honest]).unwrap();
        assert_eq!(of_three.undecided, BTreeSet::from([place(800)]));
        let of_two = start(&campaign, &[&liar, &honest]).unwrap();
        assert!(of_two.undecided.contains(&place(800)));
    }

    #[test]
    fn even_a_lone_seats_state_is_refused_if_it_cannot_be_true() {
        let campaign = campaign(1);
        let sound = file(&campaign, &[(900, 1)]);
        assert_eq!(chosen(&campaign, &[&sound]), Some((900, 1)));

        let faults: [fn(&mut PanelBefore); 6] = [
            |state| state.block = BlockNumber(1001),
            |state| state.block = BlockNumber(99),
            |state| state.panel.term = u32::MAX,
            |state| state.panel.newest_report = Some(place(900)),
            |state| state.panel.seating.patience_blocks = 0,
            |state| state.panel.seating.seats = vec![key(9)],
        ];
        for fault in faults {
            let mut hostile = sound.clone();
            fault(&mut offer_in(&mut hostile).states[0]);
            assert_eq!(chosen(&campaign, &[&hostile]), None);
        }
    }

    #[test]
    fn a_file_is_read_only_under_its_own_hash_and_in_a_known_format() {
        let mut checkpoint = file(&campaign(1), &[(900, 1)]);
        let bytes = checkpoint.to_file().unwrap();
        let hash = Digest::of(&bytes);
        assert_eq!(Checkpoint::read(&bytes, hash).as_ref(), Some(&checkpoint));
        assert_eq!(Checkpoint::read(&bytes, Digest::of("another")), None);
        assert_eq!(Checkpoint::read(b"[[[", Digest::of("[[[")), None);

        let name = Checkpoint::file_name(hash);
        assert_eq!(Checkpoint::hash_in_name(&name), Some(hash));

        checkpoint.format += 1;
        let later = checkpoint.to_file().unwrap();
        assert_eq!(Checkpoint::read(&later, Digest::of(&later)), None);
    }

    #[test]
    fn each_boundary_gets_the_state_that_the_reports_before_it_had_left() {
        let campaign = campaign(3);
        let mut past = PastPanels::default();
        let mut panel = Panel::default();
        for block in [110, 130, 170, 250, 299, 300, 310, 430] {
            past.keep(&campaign, panel.clone(), BlockNumber(block));
            panel.newest_report = Some(place(block));
        }

        let states = past.states(&campaign, &panel, BlockNumber(485));
        let found = states.iter().map(|it| (it.block.0, it.panel.newest_report));
        let expected = [(480, 430), (420, 310), (360, 310), (300, 299)];
        let expected = expected.map(|(block, report)| (block, Some(place(report))));
        assert_eq!(Vec::from_iter(found), expected);
    }
}
