//! The rules for a weight vector in the evidence: it must follow from the rounds before it, or from
//! the panel's standing that it states.

use std::collections::BTreeSet;
use std::sync::Arc;

use scrutineer_config::CampaignId;
use scrutineer_weights::weight_vector;

use super::{Fault, Log, Vector, require};
use crate::panel::PanelStanding;
use crate::pay::{Earners, Lineage, Succession};

impl Log {
    pub(super) fn apply_vector(&mut self, vector: &Vector) -> Result<(), Fault> {
        self.check_campaigns_of(vector)?;
        for succession in &vector.successions {
            self.check_succession(succession, vector)?;
        }
        for (campaign, reported) in &vector.reported {
            self.check_reported(*campaign, reported)?;
        }

        let earners = self.earners_of(vector)?;
        let shares = earners.shares(vector.epoch_start, &vector.uids);
        let weights = weight_vector(&shares, &vector.uids, vector.burn);
        require(
            weights == vector.weights,
            "it does not follow from the rounds before it",
        )?;

        self.summary
            .vectors
            .insert(vector.mechanism, vector.clone());
        self.unsaved.vectors.insert(vector.number, vector.clone());
        Ok(())
    }

    pub(super) fn apply_read_back(&mut self, number: u64) -> Result<(), Fault> {
        let vector = self
            .vector(number)?
            .ok_or_else(|| Fault::wrong("it is not in the log"))?;
        self.summary.read_back.insert(vector.mechanism, vector);
        Ok(())
    }

    fn check_campaigns_of(&self, vector: &Vector) -> Result<(), Fault> {
        let campaigns = vector
            .campaigns
            .iter()
            .map(|id| self.summary.campaign(*id))
            .collect::<Result<Vec<_>, _>>()?;

        let is_each_once = BTreeSet::from_iter(&vector.campaigns).len() == campaigns.len();
        let are_of_its_mechanism = campaigns
            .iter()
            .all(|known| known.terms.emission.mechanism == vector.mechanism);
        require(
            is_each_once && are_of_its_mechanism,
            "it counts a campaign twice, or one of another mechanism",
        )
    }

    /// Only the chain shows what other seats have reported. But a signer that is the only seat can
    /// have reported no more than its rounds gave.
    fn check_reported(&self, id: CampaignId, reported: &PanelStanding) -> Result<(), Fault> {
        let known = self.summary.campaign(id)?;
        let are_well_formed = reported.winners.iter().all(|it| it.price.is_well_formed());
        require(are_well_formed, "it states a credit that is out of range")?;
        if reported.lone_seat != Some(self.summary.signer) {
            return Ok(());
        }

        for winner in &reported.winners {
            let highest = known.highest_credit(winner.submission);
            require(
                highest >= Some(winner.price.amount),
                "it states a credit that no round has given",
            )?;
            self.check_authorship(id, winner)?;
        }
        Ok(())
    }

    fn check_succession(&self, stated: &Succession, vector: &Vector) -> Result<(), Fault> {
        let parent = self.summary.campaign(stated.parent)?;
        let successor = self.summary.campaign(stated.successor)?;
        let Some(lineage) = Lineage::between(&parent.terms, &successor.terms) else {
            return Err(Fault::wrong(
                "it names a successor that inherits nothing of its parent",
            ));
        };

        let winner = match vector.reported.get(&stated.parent) {
            Some(reported) => reported.winner_with(lineage.patch),
            None => lineage.winner(&parent.standing, |id| self.submission(id))?,
        };
        require(
            lineage.succession(winner) == *stated,
            "it misstates which wins a successor inherits",
        )
    }

    fn earners_of(&self, vector: &Vector) -> Result<Earners, Fault> {
        // A parent or a successor counts even if it pays in another mechanism.
        let mut ids = BTreeSet::from_iter(vector.campaigns.iter().copied());
        for succession in &vector.successions {
            ids.extend([succession.parent, succession.successor]);
        }
        let mut standings = Vec::new();
        for id in ids {
            let known = self.summary.campaign(id)?;
            let standing = match vector.reported.get(&id) {
                Some(reported) => reported.standing(),
                None => known.standing.clone(),
            };
            standings.push((Arc::new(known.terms.clone()), standing));
        }

        // The log may have swaps that came after the vector was made, but none from before its
        // epoch can be left out.
        let swaps_until = vector
            .swaps_until
            .unwrap_or_default()
            .max(vector.epoch_start);
        let swaps = self.swaps.until(swaps_until);

        let successions = vector.successions.clone();
        Ok(Earners::of(vector.mechanism, standings, successions, swaps))
    }
}
