//! The vector to send: what the ledger says has been earned, or while it is behind, what is on chain already.

use scrutineer_chain::{Subnet, Validator};
use scrutineer_config::{BlockNumber, Hotkey};
use scrutineer_protocol::evidence::Vector;
use scrutineer_protocol::pay::Earners;
use scrutineer_protocol::weight_journal::{WeightReasons, WeightRecord};
use scrutineer_weights::{Share, Weight, weight_vector};

use crate::daemon::Daemon;

#[derive(Debug, thiserror::Error)]
#[error(
    "the subnet's owner has no uid, and `weights.burn_hotkey` names no registered hotkey whose pay is burnt"
)]
pub(crate) struct NoBurn;

pub(super) fn earned(
    daemon: &Daemon,
    subnet: &Subnet,
    claims: &Earners,
) -> anyhow::Result<Vec<Weight>> {
    let shares = claims.shares(subnet.epoch.started_at, &subnet.uids);
    Ok(weight_vector(&shares, &subnet.uids, burn(daemon, subnet)?))
}

/// Without `claims`, the vector repeats an earlier one.
pub(super) fn reasons(
    daemon: &Daemon,
    subnet: &Subnet,
    claims: Option<&Earners>,
) -> anyhow::Result<WeightReasons> {
    let epoch_start = subnet.epoch.started_at;
    let parts =
        claims.map(|claims| claims.parts(epoch_start, |hotkey| subnet.uids.get(&hotkey).copied()));
    Ok(WeightReasons {
        version_key: daemon.weights.version_key,
        burn_uid: burn(daemon, subnet)?.0,
        epoch_start,
        parts,
    })
}

/// The same vector, as evidence. The journal numbers it.
pub(super) fn attested(
    daemon: &Daemon,
    subnet: &Subnet,
    claims: &Earners,
) -> anyhow::Result<Vector> {
    Ok(Vector {
        number: 0,
        mechanism: subnet.mechanism,
        epoch: subnet.epoch.index,
        epoch_start: subnet.epoch.started_at,
        campaigns: claims.campaigns().map(|campaign| campaign.id).collect(),
        successions: claims.successions.clone(),
        swaps_until: claims.swaps.newest_block(),
        uids: claims
            .hotkeys()
            .filter_map(|hotkey| Some((hotkey, *subnet.uids.get(&hotkey)?)))
            .collect(),
        burn: burn(daemon, subnet)?,
        weights: earned(daemon, subnet, claims)?,
    })
}

/// An earlier vector of the journal. What it burnt goes to the hotkey that burns now.
pub(super) async fn repeated(
    daemon: &Daemon,
    subnet: &Subnet,
    record: &WeightRecord,
) -> anyhow::Result<Vec<Weight>> {
    let burn_uid = daemon
        .ledger
        .weight_reasons(record)?
        .map(|reasons| reasons.burn_uid);
    let mut shares = shares_by_uid(&record.pairs());
    shares.retain(|(uid, _)| Some(*uid) != burn_uid);
    for_the_same_miners(daemon, subnet, &shares, record.computed_at_block).await
}

/// A vector that the journal does not hold.
pub(super) async fn on_chain(
    daemon: &Daemon,
    subnet: &Subnet,
    validator: &Validator,
) -> anyhow::Result<Vec<Weight>> {
    let shares = shares_by_uid(&validator.weights);
    for_the_same_miners(
        daemon,
        subnet,
        &shares,
        validator.last_sent.unwrap_or_default(),
    )
    .await
}

fn shares_by_uid(pairs: &[(u16, u16)]) -> Vec<(u16, Share)> {
    let values = Vec::from_iter(pairs.iter().map(|(_, value)| *value));
    pairs
        .iter()
        .map(|(uid, _)| *uid)
        .zip(Share::proportions(&values))
        .collect()
}

/// A ledger that is behind may not know of a swap, so this goes by uids: a swap keeps the uid and its registration.
/// The share of a uid that was registered anew is burnt.
async fn for_the_same_miners(
    daemon: &Daemon,
    subnet: &Subnet,
    shares: &[(u16, Share)],
    chosen_at: BlockNumber,
) -> anyhow::Result<Vec<Weight>> {
    let asked = Vec::from_iter(shares.iter().map(|(uid, _)| *uid));
    let mut neurons = daemon.chain.neurons(&asked).await?;
    neurons.retain(|_, (_, registered_at)| *registered_at <= chosen_at);

    let shares = Vec::from_iter(
        shares
            .iter()
            .filter_map(|(uid, share)| Some((neurons.get(uid)?.0, *share))),
    );
    let uids = neurons
        .iter()
        .map(|(uid, (hotkey, _))| (*hotkey, *uid))
        .collect();
    Ok(weight_vector(&shares, &uids, burn(daemon, subnet)?))
}

/// What is wrong with `weights.burn_hotkey`, if the chain would pay it.
pub(super) fn paid_burn(daemon: &Daemon, subnet: &Subnet) -> Option<String> {
    let hotkey = daemon.weights.burn_hotkey?;
    let is_paid = subnet.uids.contains_key(&hotkey) && !subnet.burning.contains(&hotkey);
    is_paid.then(|| {
        format!(
            "`weights.burn_hotkey` is {hotkey}, which the subnet's owner does not own, so the chain would pay it; \
             the owner's hotkey takes its place"
        )
    })
}

fn burn(daemon: &Daemon, subnet: &Subnet) -> anyhow::Result<(u16, Hotkey)> {
    let chosen = daemon
        .weights
        .burn_hotkey
        .filter(|hotkey| subnet.burning.contains(hotkey));
    let mut candidates = chosen.into_iter().chain([subnet.owner]);
    let burn = candidates.find_map(|hotkey| Some((*subnet.uids.get(&hotkey)?, hotkey)));
    Ok(burn.ok_or(NoBurn)?)
}
