//! Checks a runtime for what the client needs. A renamed event would otherwise read as a quiet chain.

use subxt::Metadata;

use crate::ChainError;
use crate::names::*;

pub(crate) struct Needs {
    storage: &'static [Name],
    events: &'static [Name],
    calls: &'static [Name],
}

pub(crate) const TO_FOLLOW: Needs =
    Needs { storage: &[COMMITMENT_OF, OWNER], events: &[TRANSFERRED, COMMITTED, WEIGHTS_REVEALED], calls: &[] };

pub(crate) const TO_SET_WEIGHTS: Needs = Needs {
    storage: &[
        UIDS,
        KEYS,
        NEURON_COUNT,
        OWNER_HOTKEY,
        WEIGHTS,
        LAST_UPDATE,
        PERMITS,
        RATE_LIMIT,
        VERSION_KEY,
        MIN_WEIGHTS,
        COMMIT_REVEAL,
        REVEAL_PERIOD,
        TEMPO,
        LAST_EPOCH_BLOCK,
        PENDING_EPOCH_AT,
        EPOCH_INDEX,
        BLOCKS_SINCE_STEP,
    ],
    events: &[],
    calls: &[SET_WEIGHTS, COMMIT_WEIGHTS],
};

impl Needs {
    /// It is a few look-ups by name, so it is made at every use, and no upgrade can slip past it.
    pub fn check(&self, metadata: &Metadata, spec_version: u32) -> Result<(), ChainError> {
        let pallet = |name: &Name| metadata.pallet_by_name(name.0);
        let storage = self
            .storage
            .iter()
            .filter(|name| pallet(name).and_then(|pallet| pallet.storage()?.entry_by_name(name.1)).is_none());
        let events = self.events.iter().filter(|name| {
            !pallet(name)
                .and_then(|pallet| pallet.event_variants())
                .unwrap_or_default()
                .iter()
                .any(|event| event.name == name.1)
        });
        let calls = self
            .calls
            .iter()
            .filter(|name| pallet(name).and_then(|pallet| pallet.call_variant_by_name(name.1)).is_none());
        let missing: Vec<_> =
            storage.chain(events).chain(calls).map(|(pallet, name)| format!("{pallet}.{name}")).collect();
        if missing.is_empty() { Ok(()) } else { Err(ChainError::Missing { spec_version, missing }) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_missing_item_is_named() {
        let metadata = Metadata::decode_from(include_bytes!("../devnet/metadata/subtensor-461.scale")).unwrap();
        let needs = Needs {
            storage: &[UIDS, (UIDS.0, "Gone")],
            events: &[("Balances", "Moved")],
            calls: &[("Nowhere", "call")],
        };
        let message = needs.check(&metadata, 461).unwrap_err().to_string();
        assert!(
            message.starts_with("runtime 461 lacks SubtensorModule.Gone, Balances.Moved, Nowhere.call;"),
            "{message}"
        );
    }
}

#[cfg(test)]
mod outside_data {
    use super::*;

    #[test]
    fn real_runtimes_can_be_followed_and_those_before_stateful_epochs_are_named_as_such() {
        let Some(read) = crate::outside_files() else { return };
        for spec_version in [393, 439, 461] {
            let metadata = Metadata::decode_from(&read(format!("subtensor-{spec_version}-v15.scale"))).unwrap();
            assert_eq!(TO_FOLLOW.check(&metadata, spec_version), Ok(()));
            let lacks_epochs = TO_SET_WEIGHTS
                .check(&metadata, spec_version)
                .err()
                .map(|error| error.to_string().contains("LastEpochBlock"));
            assert_eq!(lacks_epochs, (spec_version == 393).then_some(true));
        }
    }
}
