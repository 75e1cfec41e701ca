//! Keeps two workers from driving one round.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

use scrutineer_config::CampaignId;
use scrutineer_protocol::round::Round;

use super::outlook::Outlooks;

/// The rounds that a worker has in hand. Rounds open and end only under its lock.
#[derive(Default)]
pub(in crate::daemon) struct Driven(Mutex<Rounds>);

#[derive(Default)]
struct Rounds {
    in_hand: BTreeSet<RoundKey>,
    /// They share the lock, so that no slot can remember what another has just made untrue.
    outlooks: Outlooks,
    /// The campaigns in which no round may open, until the node has come in line with the panel.
    out_of_line: BTreeSet<CampaignId>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct RoundKey {
    campaign: CampaignId,
    ordinal: u64,
}

impl Driven {
    pub fn lock(&self) -> DrivenLock<'_> {
        DrivenLock {
            driven: self,
            rounds: self.0.lock().unwrap_or_else(PoisonError::into_inner),
        }
    }

    pub(super) fn has_a_round_of(&self, campaign: CampaignId) -> bool {
        !self.lock().ordinals(campaign).is_empty()
    }
}

/// While it lives, no other worker opens, takes or ends a round.
pub(in crate::daemon) struct DrivenLock<'a> {
    driven: &'a Driven,
    rounds: MutexGuard<'a, Rounds>,
}

impl<'a> DrivenLock<'a> {
    pub(super) fn ordinals(&self, campaign: CampaignId) -> BTreeSet<u64> {
        let in_hand = self.rounds.in_hand.iter();
        let its_own = in_hand.filter(|key| key.campaign == campaign);
        its_own.map(|key| key.ordinal).collect()
    }

    /// Whoever opens or ends a round must forget its campaign's.
    pub(super) fn outlooks(&mut self) -> &mut Outlooks {
        &mut self.rounds.outlooks
    }

    pub fn forget_the_outlook(&mut self, campaign: CampaignId) {
        self.rounds.outlooks.forget(campaign);
    }

    pub fn set_out_of_line(&mut self, campaign: CampaignId, is_out_of_line: bool) {
        if is_out_of_line {
            self.rounds.out_of_line.insert(campaign);
        } else {
            self.rounds.out_of_line.remove(&campaign);
        }
    }

    pub(super) fn is_out_of_line(&self, campaign: CampaignId) -> bool {
        self.rounds.out_of_line.contains(&campaign)
    }

    /// It gives up the lock, which the [`InHand`] needs when it is dropped.
    pub(super) fn take_in_hand(mut self, round: &Round) -> InHand<'a> {
        let key = RoundKey {
            campaign: round.campaign,
            ordinal: round.ordinal,
        };
        self.rounds.in_hand.insert(key);
        InHand {
            driven: self.driven,
            key,
        }
    }
}

/// While it lives, no other worker takes its round.
pub(super) struct InHand<'a> {
    driven: &'a Driven,
    key: RoundKey,
}

impl Drop for InHand<'_> {
    fn drop(&mut self) {
        self.driven.lock().rounds.in_hand.remove(&self.key);
    }
}
