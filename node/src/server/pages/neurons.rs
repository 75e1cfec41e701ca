//! Finds registered hotkeys by their uid, or by a part of their address.

use std::collections::BTreeMap;

use scrutineer_config::Hotkey;
use scrutineer_protocol::pay::mechanisms;

use crate::server::error::Result;
use crate::server::site::Site;

/// Every address begins with a 5, and the second letter is one of a few.
pub(super) const SHORTEST_PREFIX: usize = 4;

/// By uid. `name` is a uid, the start of an address, or an address as the pages shorten it.
pub(super) fn named(site: &Site, name: &str) -> Result<BTreeMap<u16, Hotkey>> {
    let uid = name.parse::<u16>().ok();
    let (start, end) = name.split_once('…').unwrap_or((name, ""));
    let is_a_prefix = start.starts_with('5') && start.len() >= SHORTEST_PREFIX;
    if uid.is_none() && !is_a_prefix {
        return Ok(BTreeMap::new());
    }

    let mut found = by_uid(site)?;
    match uid {
        Some(uid) => found.retain(|its_uid, _| *its_uid == uid),
        None => found.retain(|_, hotkey| {
            let address = hotkey.to_string();
            address.starts_with(start) && address.ends_with(end)
        }),
    }
    Ok(found)
}

/// Until the node has read them all from the chain, it knows those that it pays.
fn by_uid(site: &Site) -> Result<BTreeMap<u16, Hotkey>> {
    let registered = site.ledger.registered_hotkeys()?;
    if !registered.is_empty() {
        return Ok((0..=u16::MAX).zip(registered).collect());
    }

    let mut paid = BTreeMap::new();
    for mechanism in mechanisms(&site.in_force()?) {
        if let Some(record) = site.newest_weights(mechanism)? {
            paid.extend(record.weights.iter().map(|it| (it.uid, it.hotkey)));
        }
    }
    Ok(paid)
}
