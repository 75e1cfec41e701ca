//! What a runtime must have for each of the client's jobs.

use std::fmt::{self, Display, Formatter};

use subxt::Metadata;

use crate::names::*;

#[derive(Clone, Copy)]
pub(crate) enum Need {
    Storage(Name),
    Event(Name),
    Call(Name),
}

use Need::*;

pub(crate) const TO_FOLLOW: &[Need] = &[
    Storage(COMMITMENT_OF),
    Storage(OPENED_COMMITMENTS),
    Storage(OWNER),
    Event(TRANSFERRED),
    Event(COMMITTED),
    Event(COMMITTED_SEALED),
    Event(COMMITMENT_OPENED),
    Event(WEIGHTS_REVEALED),
    Event(HOTKEY_SWAPPED),
    Event(HOTKEY_SWAPPED_ON_SUBNET),
];

pub(crate) const TO_FOLLOW_CHANNELS: &[Need] = &[
    Storage(CHANNEL_COMMITMENT_OF),
    Storage(OPENED_CHANNEL_COMMITMENTS),
    Event(COMMITTED_TO_CHANNEL),
    Event(CHANNEL_COMMITMENT_OPENED),
];

pub(crate) const TO_SET_WEIGHTS: &[Need] = &[
    Storage(NOW),
    Storage(ACCOUNT),
    Storage(UIDS),
    Storage(KEYS),
    Storage(REGISTERED_AT),
    Storage(NEURON_COUNT),
    Storage(MECHANISM_COUNT),
    Storage(OWNER_HOTKEY),
    Storage(OWNER_COLDKEY),
    Storage(OWNED_HOTKEYS),
    Storage(SUBNET_REGISTERED_AT),
    Storage(WEIGHTS),
    Storage(WEIGHT_COMMITS),
    Storage(LAST_UPDATE),
    Storage(PERMITS),
    Storage(RATE_LIMIT),
    Storage(VERSION_KEY),
    Storage(MIN_WEIGHTS),
    Storage(COMMIT_REVEAL),
    Storage(REVEAL_PERIOD),
    Storage(TEMPO),
    Event(SUCCEEDED),
    Event(FAILED),
    Call(SET_WEIGHTS),
    Call(COMMIT_WEIGHTS),
];

/// Setting weights needs these too, on a runtime that stores its epoch schedule.
pub(crate) const STORED_EPOCHS: &[Need] = &[
    Storage(LAST_EPOCH_BLOCK),
    Storage(PENDING_EPOCH_AT),
    Storage(EPOCH_INDEX),
    Storage(BLOCKS_SINCE_STEP),
];

impl Need {
    fn name(self) -> Name {
        match self {
            Storage(name) | Event(name) | Call(name) => name,
        }
    }

    pub fn is_met_by(self, metadata: &Metadata) -> bool {
        let (pallet, name) = self.name();
        let Some(pallet) = metadata.pallet_by_name(pallet) else {
            return false;
        };
        match self {
            Storage(_) => pallet
                .storage()
                .is_some_and(|storage| storage.entry_by_name(name).is_some()),
            Event(_) => {
                let events = pallet.event_variants().unwrap_or_default();
                events.iter().any(|event| event.name == name)
            }
            Call(_) => pallet.call_variant_by_name(name).is_some(),
        }
    }
}

impl Display for Need {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (pallet, name) = self.name();
        write!(f, "{pallet}.{name}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runtime::Runtime;

    #[test]
    fn each_missing_item_is_named() {
        let runtime = Runtime::for_test(
            461,
            include_bytes!("../devnet/metadata/subtensor-461.scale"),
        );
        let needs = [
            Storage(UIDS),
            Storage((UIDS.0, "Gone")),
            Event(("Balances", "Moved")),
            Call(("Nowhere", "call")),
        ];
        let message = runtime.require(&needs).unwrap_err().to_string();
        assert!(
            message.starts_with(
                "runtime 461 lacks SubtensorModule.Gone, Balances.Moved, Nowhere.call;"
            ),
            "{message}"
        );
    }
}

#[cfg(test)]
mod outside_data {
    use crate::outside_file;
    use crate::runtime::Runtime;

    #[test]
    fn real_runtimes_have_all_that_is_needed_and_only_old_ones_may_lack_the_epoch_schedule() {
        let outcome = |spec, file: &str| {
            let runtime =
                Runtime::for_test(spec, &outside_file(&format!("subtensor-{file}.scale")));
            runtime.require(&[runtime.needs_to_validate(), crate::stake::NEEDS.to_vec()].concat())
        };
        for file in [
            "393-v15", "393-v16", "439-v14", "439-v15", "461-v14", "461-v15",
        ] {
            assert_eq!(outcome(file[..3].parse().unwrap(), file), Ok(()), "{file}");
        }
        assert!(
            outcome(500, "393-v15")
                .unwrap_err()
                .to_string()
                .contains("LastEpochBlock")
        );
    }
}
