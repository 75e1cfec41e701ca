//! Which tree leads, by the answers of servers that may lag or lie.
//!
//! An answer is agreed if more seats give it than may lie. Of agreed answers, the newest counts.

use anyhow::anyhow;
use scrutineer_config::{Campaign, GitCommit, PatchHash, SubmissionId};
use scrutineer_protocol::api::trees::{LeadersTree, TreeWinner};
use scrutineer_weights::{MergeStep, Quorum, Stack, Tree};
use serde::Serialize;

/// Finding a tree by its name takes time that grows with both, and a stranger chooses them. No real
/// campaign comes near either, since each winner must add a gain.
const MOST_WINNERS: usize = 512;
const MOST_EVICTIONS: usize = 64;

/// On whose word a tree is taken for the leader's.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Backing {
    /// That of more seats than may lie, or of the server that the miner has named.
    Agreed,
    /// That of too few seats, so it may be a lie.
    Unconfirmed,
    /// No server answers, so it is the last that was agreed.
    Remembered,
}

impl Backing {
    pub(super) fn doubt(self) -> Option<&'static str> {
        match self {
            Self::Agreed => None,
            Self::Unconfirmed => Some(
                "too few seats' servers agree on the leader's tree to rule out a lie; --api names \
                 one that you trust",
            ),
            Self::Remembered => Some(
                "no validator answers, so the leader's tree is the last that this machine has seen",
            ),
        }
    }
}

/// Whose answers count.
pub(super) struct Witnesses {
    /// For each server, in the order of [`crate::miner::api::Api::all`].
    is_a_seat: Vec<bool>,
    needed: usize,
}

impl Witnesses {
    /// The one server that the miner has chosen to trust.
    pub fn named() -> Self {
        Self {
            is_a_seat: vec![true],
            needed: 1,
        }
    }

    /// Without a panel, any validator that the owner has listed will do.
    pub fn listed_in(campaign: &Campaign) -> Self {
        let panel = campaign.panels.last();
        let with_a_server = campaign.validators.iter().filter(|it| it.url.is_some());
        let is_a_seat =
            with_a_server.map(|it| panel.is_none_or(|panel| panel.seats.contains(&it.hotkey)));
        Self {
            is_a_seat: is_a_seat.collect(),
            needed: usize::from(Quorum::newest_in(campaign).liars) + 1,
        }
    }

    fn seats_behind(&self, answer: &LeadersTree, answers: &[Option<LeadersTree>]) -> usize {
        let servers = answers.iter().zip(&self.is_a_seat);
        servers
            .filter(|(given, is_a_seat)| **is_a_seat && given.as_ref() == Some(answer))
            .count()
    }
}

/// A campaign's winners, and how they lie on each other.
pub(in crate::miner) struct Leading {
    answer: LeadersTree,
    pub stack: Stack,
    pub backing: Backing,
}

/// One merge on the way to a tree, with the patch that it takes.
#[derive(Debug)]
pub(super) struct Ingredient {
    pub step: MergeStep,
    pub patch_hash: PatchHash,
    pub written_on: GitCommit,
}

impl Leading {
    /// `answers` has one entry for each server. `None` if none of them makes sense.
    pub(super) fn among(
        campaign: &Campaign,
        answers: &[Option<LeadersTree>],
        witnesses: &Witnesses,
    ) -> Option<Self> {
        let sound = answers.iter().flatten().filter(|it| is_sound(campaign, it));
        let best = sound.max_by_key(|answer| {
            let seats = witnesses.seats_behind(answer, answers);
            let changes = answer.winners.len() + answer.evicted.len();
            // A validator that has joined late cannot tell how to make the tree.
            let is_complete = answer.winners.iter().all(|it| it.written_on.is_some());
            (seats.min(witnesses.needed), changes, is_complete, seats)
        })?;

        let backing = if witnesses.seats_behind(best, answers) >= witnesses.needed {
            Backing::Agreed
        } else {
            Backing::Unconfirmed
        };
        Some(Self::new(best.clone(), backing))
    }

    pub(super) fn remembered(campaign: &Campaign, answer: LeadersTree) -> Option<Self> {
        is_sound(campaign, &answer).then(|| Self::new(answer, Backing::Remembered))
    }

    fn new(answer: LeadersTree, backing: Backing) -> Self {
        Self {
            stack: answer.stack(),
            answer,
            backing,
        }
    }

    pub(super) fn answer(&self) -> &LeadersTree {
        &self.answer
    }

    /// That of the leader's tree.
    pub fn name(&self) -> GitCommit {
        self.answer.name
    }

    /// Those whose code the leader's tree holds, oldest first.
    pub fn layers(&self) -> Vec<TreeWinner> {
        let ids = self.answer.layers.iter();
        ids.filter_map(|id| self.winner(*id)).cloned().collect()
    }

    fn winner(&self, id: SubmissionId) -> Option<&TreeWinner> {
        self.answer.winners.iter().find(|it| it.submission_id == id)
    }

    pub(super) fn recipe_for(
        &self,
        campaign: &Campaign,
        tree: &Tree,
    ) -> anyhow::Result<Vec<Ingredient>> {
        let named_by = |id| self.winner(id)?.written_on;
        let steps = self.stack.merges_for(campaign, tree, named_by, |_| false);
        let steps = steps.map_err(|id| {
            anyhow!("the validator does not know what winner {id} was written on; see --api")
        })?;

        // Every step's winner has just named its base.
        let ingredients = steps.into_iter().filter_map(|step| {
            let winner = self.winner(step.layer)?;
            Some(Ingredient {
                patch_hash: winner.patch_hash,
                written_on: winner.written_on?,
                step,
            })
        });
        Ok(ingredients.collect())
    }
}

/// Whether its name and its layers follow from its winners, in this campaign.
fn is_sound(campaign: &Campaign, answer: &LeadersTree) -> bool {
    if answer.winners.len() > MOST_WINNERS || answer.evicted.len() > MOST_EVICTIONS {
        return false;
    }
    let tree = answer.stack().leaders_tree();
    tree.name(campaign) == answer.name && tree.layers() == answer.layers
}

#[cfg(test)]
pub(super) mod tests {
    use scrutineer_config::{Account, BlockNumber, Hotkey};

    use super::*;

    pub fn campaign() -> Campaign {
        let sample = include_str!("../../../../config/tests/format-2.toml");
        Campaign::parse(sample, "sample".as_ref()).unwrap()
    }

    /// That of a server which knows of so many winners, each on the one before.
    pub fn answer(count: u64) -> Option<LeadersTree> {
        let campaign = campaign();
        let id = |number| SubmissionId {
            block: BlockNumber(number),
            event: 1,
        };
        let winners = (1..=count).map(|number| TreeWinner {
            submission_id: id(number),
            hotkey: Hotkey(Account([7; 32])),
            patch_hash: PatchHash::of(&number.to_le_bytes()),
            written_on: Some(campaign.engine.baseline_commit),
            on: (number > 1).then(|| id(number - 1)),
        });
        Some(LeadersTree::new(&campaign, winners.collect(), Vec::new()))
    }

    /// The first three servers are seats, of which one may lie.
    fn chosen(answers: &[Option<LeadersTree>]) -> Option<(usize, Backing)> {
        let witnesses = Witnesses {
            is_a_seat: vec![true, true, true, false, false],
            needed: 2,
        };
        let leading = Leading::among(&campaign(), answers, &witnesses)?;
        Some((leading.layers().len(), leading.backing))
    }

    #[test]
    fn one_seat_cannot_add_a_winner_or_hide_one_even_with_followers_behind_it() {
        let adding = [answer(3), answer(2), answer(2), answer(3), answer(3)];
        assert_eq!(chosen(&adding), Some((2, Backing::Agreed)));
        let hiding = [answer(2), answer(2), answer(0)];
        assert_eq!(chosen(&hiding), Some((2, Backing::Agreed)));
    }

    #[test]
    fn with_too_few_seats_a_seats_word_goes_first_and_is_called_unconfirmed() {
        let answers = [None, answer(1), None, answer(4), answer(4)];
        assert_eq!(chosen(&answers), Some((1, Backing::Unconfirmed)));
        assert_eq!(chosen(&[None, None]), None);
    }

    #[test]
    fn an_answer_that_contradicts_itself_or_is_too_long_counts_as_none() {
        let mut misnamed = answer(2).unwrap();
        misnamed.name = answer(1).unwrap().name;
        assert_eq!(chosen(&[Some(misnamed)]), None);
        assert_eq!(chosen(&[answer(MOST_WINNERS as u64 + 1)]), None);
    }
}
