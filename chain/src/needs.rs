//! What a runtime must have for each of the client's jobs.

use crate::ChainError;
use crate::names::*;
use crate::runtime::Runtime;

#[derive(Clone, Copy)]
pub(crate) enum Need {
    Storage(Name),
    Event(Name),
    Call(Name),
}

use Need::*;

const TO_FOLLOW: &[Need] = &[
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

const TO_FOLLOW_CHANNELS: &[Need] = &[
    Storage(CHANNEL_COMMITMENT_OF),
    Storage(OPENED_CHANNEL_COMMITMENTS),
    Event(COMMITTED_TO_CHANNEL),
    Event(CHANNEL_COMMITMENT_OPENED),
];

/// Once miners can commit to channels, a node that cannot read those would lose their submissions in silence.
pub(crate) fn to_follow(runtime: &Runtime) -> Vec<Need> {
    let mut needs = TO_FOLLOW.to_vec();
    if Call(SET_CHANNEL_COMMITMENT).is_met_by(runtime) {
        needs.extend_from_slice(TO_FOLLOW_CHANNELS);
    }
    needs
}

/// All that a validator needs.
pub(crate) fn to_validate(runtime: &Runtime) -> Vec<Need> {
    let mut needs = to_follow(runtime);
    needs.extend_from_slice(to_set_weights(runtime));
    needs
}

/// The stateful epoch schedule comes last, since runtimes before 425 work without it.
const TO_SET_WEIGHTS: &[Need] = &[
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
    Storage(LAST_EPOCH_BLOCK),
    Storage(PENDING_EPOCH_AT),
    Storage(EPOCH_INDEX),
    Storage(BLOCKS_SINCE_STEP),
];
const STATEFUL_NEEDS: usize = 4;
const FIRST_STATEFUL_SPEC: u32 = 425;

/// A later runtime that lacks the schedule has changed it again, and the old rule would be wrong there.
pub(crate) fn has_stateful_epochs(runtime: &Runtime) -> bool {
    runtime.version.spec_version >= FIRST_STATEFUL_SPEC
        || Storage(LAST_EPOCH_BLOCK).is_met_by(runtime)
}

pub(crate) fn to_set_weights(runtime: &Runtime) -> &'static [Need] {
    &TO_SET_WEIGHTS[..TO_SET_WEIGHTS.len()
        - if has_stateful_epochs(runtime) {
            0
        } else {
            STATEFUL_NEEDS
        }]
}

impl Need {
    pub fn is_met_by(self, runtime: &Runtime) -> bool {
        let (Storage((pallet, name)) | Event((pallet, name)) | Call((pallet, name))) = self;
        runtime
            .metadata()
            .pallet_by_name(pallet)
            .is_some_and(|pallet| match self {
                Storage(_) => pallet
                    .storage()
                    .and_then(|storage| storage.entry_by_name(name))
                    .is_some(),
                Event(_) => pallet
                    .event_variants()
                    .unwrap_or_default()
                    .iter()
                    .any(|event| event.name == name),
                Call(_) => pallet.call_variant_by_name(name).is_some(),
            })
    }
}

pub(crate) fn check(runtime: &Runtime, needs: &[Need]) -> Result<(), ChainError> {
    let name = |(Storage(name) | Event(name) | Call(name)): &Need| format!("{}.{}", name.0, name.1);
    let missing: Vec<_> = needs
        .iter()
        .filter(|need| !need.is_met_by(runtime))
        .map(name)
        .collect();
    let spec_version = runtime.version.spec_version;
    if missing.is_empty() {
        Ok(())
    } else {
        Err(ChainError::Missing {
            spec_version,
            missing,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
        let message = check(&runtime, &needs).unwrap_err().to_string();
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
    use super::*;

    #[test]
    fn real_runtimes_have_all_that_is_needed_and_only_old_ones_may_lack_the_epoch_schedule() {
        let Some(read) = crate::outside_files() else {
            return;
        };
        let outcome = |spec, file: &str| {
            let runtime = Runtime::for_test(spec, &read(format!("subtensor-{file}.scale")));
            check(
                &runtime,
                &[to_validate(&runtime), crate::stake::NEEDS.to_vec()].concat(),
            )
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
