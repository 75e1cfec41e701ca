//! What a validator stores, and what a block does to it. It mirrors the daemon's chain sync.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use scrutineer_chain_types::Commitment as PatchCommitment;
use scrutineer_config::{Account, BlockNumber, Hotkey, SubmissionId};
use scrutineer_protocol::panel::{
    Effects, LoneSeats, OwnCommitments, Panel, Report, SealedFinding, Terms,
};
use scrutineer_protocol::pay::Earners;
use scrutineer_protocol::submission::{Event, Submission};
use scrutineer_protocol::swaps::Swaps;
use scrutineer_weights::weight_vector;
use serde::{Deserialize, Serialize};

use crate::chain::{Chain, Commitment};
use crate::racing::Races;
use crate::script::{OPENING, Patch, Script, miner_key};

const BURN: (u16, Hotkey) = (0, Hotkey(Account([0; 32])));

/// Each uid with its weight, as the chain takes them.
pub type Vector = Vec<(u16, u16)>;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Ledger {
    /// The next block to take in.
    pub cursor: u64,
    pub lone: LoneSeats,
    pub swaps: Swaps,
    /// As the newest report left it.
    pub stored_panel: Panel,
    pub submissions: BTreeMap<SubmissionId, Submission>,
    /// Those on which the panel has no verdict.
    pub undecided: BTreeSet<SubmissionId>,
    pub journal: BTreeMap<SubmissionId, SealedFinding>,
    pub own_commitments: BTreeMap<Hotkey, OwnCommitments>,
    pub races: Races,
}

impl Ledger {
    pub fn new(script: &Script, fallback: Option<Hotkey>) -> Self {
        Self {
            cursor: OPENING,
            lone: LoneSeats {
                publisher: script.publisher(),
                fallback,
            },
            ..Self::default()
        }
    }

    /// As after it was written to a disk and read back.
    pub fn reopened(&self) -> Self {
        serde_json::from_str(&serde_json::to_string(self).unwrap()).unwrap()
    }

    /// With the seats that it has at the cursor.
    pub fn panel(&self, script: &Script) -> Panel {
        let terms = Terms {
            campaign: &script.campaign,
            lone: self.lone,
            swaps: &self.swaps,
        };
        self.stored_panel.seated_at(terms, BlockNumber(self.cursor))
    }

    /// Returns whether it held anything that a seat may have to act on.
    pub fn take_in_a_block(&mut self, script: &Script, chain: &Chain, own_key: Hotkey) -> bool {
        let mut is_news = self.begin_a_block(script, chain);
        for commitment in &chain.blocks[self.cursor as usize].commitments {
            if let Some((report, effects)) = self.take_in_a_report(script, commitment) {
                is_news |= !report.sections.is_empty() || !effects.verdicts.is_empty();
            }
            if commitment.hotkey == own_key {
                let own = self.own_commitments.entry(own_key).or_default();
                own.note(commitment.place, &commitment.payload);
            }
        }
        self.cursor += 1;
        is_news
    }

    /// Takes in the patches and swaps of the block at the cursor. Returns whether it has patches, or
    /// the seats change after it.
    pub fn begin_a_block(&mut self, script: &Script, chain: &Chain) -> bool {
        let block = BlockNumber(self.cursor);
        for swap in &chain.blocks[self.cursor as usize].swaps {
            self.swaps.insert(*swap);
        }

        let mut entries = script.campaign.panels.iter();
        let mut is_news = entries.any(|it| it.from_block == block.next());
        for patch in script.patches.iter().filter(|it| it.id.block == block) {
            if let Entry::Vacant(place) = self.submissions.entry(patch.id) {
                place.insert(picked_up(script, patch));
                self.undecided.insert(patch.id);
                is_news = true;
            }
        }
        is_news
    }

    /// `None` if it does not count.
    pub fn take_in_a_report(
        &mut self,
        script: &Script,
        commitment: &Commitment,
    ) -> Option<(Report, Effects)> {
        let report = Report::read(&commitment.payload)?;
        let terms = Terms {
            campaign: &script.campaign,
            lone: self.lone,
            swaps: &self.swaps,
        };
        let panel = &mut self.stored_panel;
        let effects = panel.take_in(terms, commitment.hotkey, commitment.place, &report)?;

        if let Some(founding) = panel.founding.filter(|_| effects.is_founded) {
            let known = self.submissions.keys().copied();
            self.undecided = known
                .filter(|id| id.block >= founding.judged_until)
                .collect();
        }
        for verdict in &effects.verdicts {
            self.undecided.remove(&verdict.submission);
            self.journal.remove(&verdict.submission);
        }
        Some((report, effects))
    }

    pub fn is_decided(&self, panel: &Panel, id: SubmissionId) -> bool {
        panel.founding.is_some() && (panel.is_closed(id) || !self.undecided.contains(&id))
    }

    /// `None` if the panel was not founded when the epoch began.
    pub fn vector(&self, script: &Script, epoch_start: u64) -> Option<Vector> {
        let block = BlockNumber(epoch_start);
        let standing = self.panel(script).standing_at(block)?.standing();
        let standings = vec![(script.campaign.clone(), standing)];
        let earners = Earners::of(0, standings, Vec::new(), self.swaps.clone());

        // A swap keeps the miner's uid.
        let mut uids = BTreeMap::new();
        for number in 0..script.miners_swap_at.len() as u8 {
            let first_key = miner_key(number, false);
            let key = self.swaps.present_key_after(first_key, BlockNumber(0));
            uids.insert(key, u16::from(number) + 1);
        }
        let weights = weight_vector(&earners.shares(block, &uids), &uids, BURN);
        Some(weights.iter().map(|it| (it.uid, it.value)).collect())
    }
}

fn picked_up(script: &Script, patch: &Patch) -> Submission {
    let campaign = &script.campaign;
    let entry = script.authorship(patch);
    let commitment = PatchCommitment {
        campaign_id: campaign.id,
        baseline_commit: campaign.engine.baseline_commit,
        patch_hash: entry.patch_hash,
        retrieval_url: String::new(),
        payment: None,
    };
    let mut submission = Submission::new(patch.id, campaign.id, entry.hotkey, Some(commitment), 0);
    let event = Event::PickedUp { job_id: patch.id };
    submission.append(event, 0).unwrap();
    submission
}
