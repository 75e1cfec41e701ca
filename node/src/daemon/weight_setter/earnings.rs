//! The vector to send: what the ledger says has been earned, or while the ledger is behind, what
//! was sent last.

use std::collections::BTreeMap;

use scrutineer_chain::{Subnet, Validator};
use scrutineer_config::{BlockNumber, Hotkey, WeightSettings};
use scrutineer_protocol::evidence::Vector;
use scrutineer_protocol::pay::Earners;
use scrutineer_protocol::weight_journal::{WeightReasons, WeightRecord};
use scrutineer_weights::{Share, Weight, weight_vector};

use crate::daemon::ports::Chain;

#[derive(Debug, thiserror::Error)]
#[error(
    "the subnet's owner has no uid, and `weights.burn_hotkey` names no registered hotkey whose pay \
     is burnt"
)]
pub(crate) struct NoBurn;

/// Makes vectors for the subnet as one look has read it.
pub(super) struct Earnings<'a> {
    pub chain: &'a dyn Chain,
    pub settings: &'a WeightSettings,
    pub subnet: &'a Subnet,
}

impl Earnings<'_> {
    pub fn earned(&self, earners: &Earners) -> Result<Vec<Weight>, NoBurn> {
        let uids = &self.subnet.uids;
        let shares = earners.shares(self.subnet.epoch.started_at, uids);
        Ok(weight_vector(&shares, uids, self.burn()?))
    }

    /// Without `earners`, the vector repeats an earlier one.
    pub fn reasons(&self, earners: Option<&Earners>) -> Result<WeightReasons, NoBurn> {
        let epoch_start = self.subnet.epoch.started_at;
        let parts = earners.map(|earners| earners.parts(epoch_start, |hotkey| self.uid(hotkey)));
        let (burn_uid, _) = self.burn()?;
        Ok(WeightReasons {
            version_key: self.settings.version_key,
            burn_uid,
            epoch_start,
            parts,
        })
    }

    /// The earned vector, as evidence. The journal numbers it.
    pub fn attested(&self, earners: &Earners) -> Result<Vector, NoBurn> {
        let uids = earners
            .hotkeys()
            .filter_map(|hotkey| Some((hotkey, self.uid(hotkey)?)))
            .collect();
        Ok(Vector {
            number: 0,
            mechanism: self.subnet.mechanism,
            epoch: self.subnet.epoch.index,
            epoch_start: self.subnet.epoch.started_at,
            campaigns: earners.campaigns().map(|campaign| campaign.id).collect(),
            successions: earners.successions.clone(),
            swaps_until: earners.swaps.newest_block(),
            reported: earners.reported_in_use(),
            uids,
            burn: self.burn()?,
            weights: self.earned(earners)?,
        })
    }

    /// An earlier vector of the journal. What it burnt goes to the hotkey that burns now.
    pub async fn repeated(
        &self,
        record: &WeightRecord,
        old_burn_uid: Option<u16>,
    ) -> anyhow::Result<Vec<Weight>> {
        let mut shares = shares_by_uid(&record.pairs());
        shares.retain(|(uid, _)| Some(*uid) != old_burn_uid);
        self.for_the_same_miners(&shares, record.computed_at_block)
            .await
    }

    /// The vector that the chain shows, for when the journal does not hold it.
    pub async fn on_chain(&self, validator: &Validator) -> anyhow::Result<Vec<Weight>> {
        let shares = shares_by_uid(&validator.weights);
        let chosen_at = validator.last_sent.unwrap_or_default();
        self.for_the_same_miners(&shares, chosen_at).await
    }

    /// A ledger that is behind may not know of a swap, so this goes by uids: a swap keeps the uid
    /// and its registration. The share of a uid that was registered anew is burnt.
    async fn for_the_same_miners(
        &self,
        shares: &[(u16, Share)],
        chosen_at: BlockNumber,
    ) -> anyhow::Result<Vec<Weight>> {
        let asked: Vec<u16> = shares.iter().map(|(uid, _)| *uid).collect();
        let mut neurons = self.chain.neurons(&asked).await?;
        neurons.retain(|_, (_, registered_at)| *registered_at <= chosen_at);

        let mut shares_by_hotkey = Vec::new();
        for (uid, share) in shares {
            if let Some((hotkey, _)) = neurons.get(uid) {
                shares_by_hotkey.push((*hotkey, *share));
            }
        }
        let uids: BTreeMap<Hotkey, u16> = neurons
            .iter()
            .map(|(uid, (hotkey, _))| (*hotkey, *uid))
            .collect();
        Ok(weight_vector(&shares_by_hotkey, &uids, self.burn()?))
    }

    /// What is wrong with `weights.burn_hotkey`, if the chain would pay it.
    pub fn paid_burn(&self) -> Option<String> {
        let hotkey = self.settings.burn_hotkey?;
        let is_paid = self.uid(hotkey).is_some() && !self.subnet.burning.contains(&hotkey);
        is_paid.then(|| {
            format!(
                "`weights.burn_hotkey` is {hotkey}, which the subnet's owner does not own, so the \
                 chain would pay it; the owner's hotkey takes its place"
            )
        })
    }

    /// The uid and hotkey that take what miners have not earned.
    fn burn(&self) -> Result<(u16, Hotkey), NoBurn> {
        self.subnet.burn(self.settings.burn_hotkey).ok_or(NoBurn)
    }

    fn uid(&self, hotkey: Hotkey) -> Option<u16> {
        self.subnet.uids.get(&hotkey).copied()
    }
}

fn shares_by_uid(pairs: &[(u16, u16)]) -> Vec<(u16, Share)> {
    let (uids, values): (Vec<u16>, Vec<u16>) = pairs.iter().copied().unzip();
    uids.into_iter().zip(Share::proportions(&values)).collect()
}
