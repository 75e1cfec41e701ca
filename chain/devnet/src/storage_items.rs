//! The state as Subtensor's storage items, by their names in the metadata.

use std::collections::BTreeMap;

use scale_value::{Value, value};

use crate::NETUID;
use crate::codec::{COMMITMENTS, SPEC_NAME, SUBTENSOR, list, number};
use crate::commitments::{self, BURN_RAO, Commitments, Slot};
use crate::neurons::{LENT_SHARE, REGISTRATION_RAO, ROOT_NETUID, ROOT_WEIGHT};
use crate::primitives::AccountId;
use crate::shield::{self, MEV_SHIELD};
use crate::state::{Funds, State};
use crate::weights::{REVEAL_PERIOD_EPOCHS, storage_index};

/// One alpha, as on mainnet before a halving. It is only shown, and paid to nobody.
const EMITTED_RAO_PER_BLOCK: u64 = 1_000_000_000;
// The pool's reserves, which put an alpha at 0.01 TAO.
const POOL_TAO_RAO: u64 = 10_000 * 1_000_000_000;
const POOL_ALPHA_RAO: u64 = 1_000_000 * 1_000_000_000;

/// One value in storage, not yet encoded.
pub(crate) struct Item {
    pub pallet: &'static str,
    pub name: &'static str,
    pub keys: Vec<Value>,
    pub value: Value,
}

impl Item {
    fn new(pallet: &'static str, name: &'static str, keys: Vec<Value>, value: Value) -> Self {
        Self {
            pallet,
            name,
            keys,
            value,
        }
    }

    /// An item that has one value, under no key.
    fn single(pallet: &'static str, name: &'static str, value: Value) -> Self {
        Self::new(pallet, name, Vec::new(), value)
    }

    fn subtensor(name: &'static str, keys: Vec<Value>, value: Value) -> Self {
        Self::new(SUBTENSOR, name, keys, value)
    }

    fn of_subnet(name: &'static str, value: Value) -> Self {
        Self::subtensor(name, vec![number(NETUID)], value)
    }

    fn of_uid(name: &'static str, uid: u16, value: Value) -> Self {
        Self::subtensor(name, vec![number(NETUID), number(uid)], value)
    }

    fn of_hotkey(name: &'static str, hotkey: AccountId, netuid: u16, value: Value) -> Self {
        Self::subtensor(name, vec![Value::from_bytes(hotkey), number(netuid)], value)
    }
}

/// What changes in every block.
pub(crate) fn per_block(state: &State) -> Vec<Item> {
    vec![
        Item::single("System", "Number", number(state.block)),
        Item::single("Timestamp", "Now", number(state.unix_ms)),
        Item::single("Drand", "LastStoredRound", number(state.drand_round())),
        Item::of_subnet("BlocksSinceLastStep", number(state.block - state.last_step)),
    ]
}

/// Everything else.
pub(crate) fn lasting(state: &State) -> Vec<Item> {
    let mut items = accounts(state);
    items.extend(owners(state));
    for ((hotkey, slot), commitments) in &state.commitments {
        items.extend(commitments_in_slot(*hotkey, *slot, commitments));
    }
    items.push(commitment_burn(state));
    items.extend(chain_settings(state));
    items.extend(subnet_settings(state));
    items.extend(safe_mode(state));
    items.extend(neurons(state));
    items.extend(last_updates(state));
    items.extend(weights(state));
    items.extend(sealed_weights(state));
    items.extend(yuma_results(state));
    items
}

fn accounts(state: &State) -> Vec<Item> {
    let mut items = Vec::new();
    for (account, funds) in &state.accounts {
        let keys = vec![Value::from_bytes(account)];
        items.push(Item::new("System", "Account", keys, account_info(funds)));
    }
    items
}

fn account_info(funds: &Funds) -> Value {
    let consumers = number(0u8);
    let providers = number(1u8);
    let sufficients = number(0u8);
    let data = value!({ free: (funds.free), reserved: 0u8, frozen: 0u8, flags: (1u128 << 127) });
    list([number(funds.nonce), consumers, providers, sufficients, data])
}

fn owners(state: &State) -> Vec<Item> {
    let mut items = Vec::new();
    let mut owned = BTreeMap::<_, Vec<_>>::new();
    for (hotkey, coldkey) in &state.owners {
        let keys = vec![Value::from_bytes(hotkey)];
        items.push(Item::subtensor("Owner", keys, Value::from_bytes(coldkey)));
        owned
            .entry(coldkey)
            .or_default()
            .push(Value::from_bytes(hotkey));
    }

    for (coldkey, hotkeys) in owned {
        let keys = vec![Value::from_bytes(coldkey)];
        items.push(Item::subtensor("OwnedHotkeys", keys, list(hotkeys)));
    }
    items
}

/// The items that hold one kind of slot.
struct SlotNames {
    newest: &'static str,
    newest_block: &'static str,
    opened: &'static str,
    space_used: &'static str,
}

const PLAIN_NAMES: SlotNames = SlotNames {
    newest: "CommitmentOf",
    newest_block: "LastCommitment",
    opened: "RevealedCommitments",
    space_used: "UsedSpaceOf",
};
const CHANNEL_NAMES: SlotNames = SlotNames {
    newest: "ChannelCommitmentOf",
    newest_block: "ChannelLastCommitment",
    opened: "ChannelRevealedCommitments",
    space_used: "ChannelUsedSpaceOf",
};

fn commitments_in_slot(hotkey: AccountId, slot: Slot, kept: &Commitments) -> Vec<Item> {
    let hotkey = Value::from_bytes(hotkey);
    let (names, keys) = match slot {
        Slot::Plain => (PLAIN_NAMES, vec![number(NETUID), hotkey]),
        Slot::Channel { mechanism, channel } => (
            CHANNEL_NAMES,
            vec![storage_index(mechanism), hotkey, number(channel)],
        ),
    };

    let mut values = Vec::new();
    if let Some(newest) = &kept.newest {
        let deposit = number(0u8);
        let info = commitments::info(&newest.fields);
        values.push((names.newest, list([deposit, number(newest.block), info])));
        values.push((names.newest_block, number(newest.block)));
    }
    if !kept.opened.is_empty() {
        let opened = kept
            .opened
            .iter()
            .map(|opened| list([Value::from_bytes(&opened.plaintext), number(opened.block)]));
        values.push((names.opened, list(opened)));
    }
    let usage = list([number(kept.quota_epoch), number(kept.space_used)]);
    values.push((names.space_used, usage));

    values
        .into_iter()
        .map(|(name, value)| Item::new(COMMITMENTS, name, keys.clone(), value))
        .collect()
}

/// The burn on channel 0 of mechanism 0.
fn commitment_burn(state: &State) -> Item {
    // A burn that the owner has turned off keeps its record, so a reader must look at `enabled`.
    let burn = Value::named_composite([
        ("enabled", Value::bool(state.burns_commitments)),
        ("burn", number(BURN_RAO)),
        ("min_burn", number(BURN_RAO)),
        ("max_burn", number(BURN_RAO)),
        ("half_life", number(1u8)),
        ("increase_mult", number(1u128 << 64)),
        ("last_update_block", number(0u8)),
    ]);
    let channel = list([storage_index(0), number(0u8)]);
    Item::new(COMMITMENTS, "CommitBurnConfig", vec![channel], burn)
}

fn chain_settings(state: &State) -> Vec<Item> {
    let runtime = list([number(state.spec_version), Value::string(SPEC_NAME)]);
    let stake_threshold = number(state.rules.stake_threshold);
    let shield_key = Value::from_bytes(shield::public_key());
    vec![
        Item::single("System", "LastRuntimeUpgrade", runtime),
        Item::single(MEV_SHIELD, "NextKey", shield_key),
        Item::single(SUBTENSOR, "StakeThreshold", stake_threshold),
        Item::single(SUBTENSOR, "TaoWeight", number(ROOT_WEIGHT)),
    ]
}

fn subnet_settings(state: &State) -> Vec<Item> {
    let rules = &state.rules;
    let consensus = if rules.is_null { "Null" } else { "Yuma" };
    let consensus = Value::unnamed_variant(consensus, []);
    let owner_coldkey = state.coldkey_of(state.owner_uid);
    let owner_hotkey = state.neurons[state.owner_uid].hotkey;
    let commit_reveal = Value::bool(rules.commit_reveal);
    let permits = state
        .neurons
        .iter()
        .map(|neuron| Value::bool(neuron.has_permit));

    vec![
        Item::of_subnet("NetworksAdded", Value::bool(true)),
        Item::of_subnet("SubnetworkN", number(state.neurons.len() as u64)),
        Item::of_subnet("MechanismCountCurrent", number(rules.mechanisms)),
        Item::of_subnet("SubnetEpochConsensus", consensus),
        Item::of_subnet("SubnetOwner", Value::from_bytes(owner_coldkey)),
        Item::of_subnet("SubnetOwnerHotkey", Value::from_bytes(owner_hotkey)),
        Item::of_subnet("NetworkRegisteredAt", number(state.registered_at)),
        Item::of_subnet("TokenSymbol", Value::from_bytes("α")),
        Item::of_subnet("Burn", number(REGISTRATION_RAO)),
        Item::of_subnet("SubnetAlphaOutEmission", number(EMITTED_RAO_PER_BLOCK)),
        Item::of_subnet("SubnetTAO", number(POOL_TAO_RAO)),
        Item::of_subnet("SubnetAlphaIn", number(POOL_ALPHA_RAO)),
        Item::of_subnet("Tempo", number(state.tempo)),
        Item::of_subnet("LastEpochBlock", number(state.epoch_start)),
        Item::of_subnet("SubnetEpochIndex", number(state.epoch)),
        Item::of_subnet("CommitRevealWeightsEnabled", commit_reveal),
        Item::of_subnet("RevealPeriodEpochs", number(REVEAL_PERIOD_EPOCHS)),
        Item::of_subnet("WeightsSetRateLimit", number(rules.rate_limit)),
        Item::of_subnet("MaxTimelockedCommitsPerHotkey", number(rules.commit_limit)),
        Item::of_subnet("WeightsVersionKey", number(rules.version_key)),
        Item::of_subnet("MinAllowedWeights", number(rules.min_weights)),
        Item::of_subnet("ValidatorPermit", list(permits)),
    ]
}

fn safe_mode(state: &State) -> Option<Item> {
    let until = state.safe_mode_until?;
    Some(Item::single("SafeMode", "EnteredUntil", number(until)))
}

fn neurons(state: &State) -> Vec<Item> {
    let mut items = Vec::new();
    for (uid, neuron) in (0u16..).zip(&state.neurons) {
        let hotkey = neuron.hotkey;
        let uid_keys = vec![number(NETUID), Value::from_bytes(hotkey)];
        let root_tao = number(neuron.root_tao);
        let children = neuron.child.map(stake_link);
        let parents = state
            .parents_of(hotkey)
            .map(|parent| stake_link(parent.hotkey));

        items.extend([
            Item::subtensor("Uids", uid_keys, number(uid)),
            Item::of_uid("Keys", uid, Value::from_bytes(hotkey)),
            Item::of_uid("BlockAtRegistration", uid, number(neuron.registered_at)),
            Item::of_hotkey("TotalHotkeyAlpha", hotkey, NETUID, number(neuron.alpha)),
            Item::of_hotkey("TotalHotkeyAlpha", hotkey, ROOT_NETUID, root_tao),
            Item::of_hotkey("ChildKeys", hotkey, NETUID, list(children)),
            Item::of_hotkey("ParentKeys", hotkey, NETUID, list(parents)),
        ]);
    }
    items
}

/// A parent or a child, with the share of stake that passes between the two.
fn stake_link(hotkey: AccountId) -> Value {
    list([number(LENT_SHARE), Value::from_bytes(hotkey)])
}

fn last_updates(state: &State) -> Vec<Item> {
    let mut items = Vec::new();
    for mechanism in 0..state.rules.mechanisms {
        let keys = vec![storage_index(mechanism)];
        let blocks = state
            .neurons
            .iter()
            .map(|neuron| number(neuron.last_update(mechanism)));
        items.push(Item::subtensor("LastUpdate", keys, list(blocks)));
    }
    items
}

fn weights(state: &State) -> Vec<Item> {
    let mut items = Vec::new();
    for (uid, neuron) in (0u16..).zip(&state.neurons) {
        for (mechanism, weights) in &neuron.weights {
            let keys = vec![storage_index(*mechanism), number(uid)];
            let weights = weights
                .iter()
                .map(|(target, weight)| list([number(*target), number(*weight)]));
            items.push(Item::subtensor("Weights", keys, list(weights)));
        }
    }
    items
}

fn yuma_results(state: &State) -> [Item; 2] {
    let consensus = state.neurons.iter().map(|neuron| number(neuron.consensus));
    let trust = state.neurons.iter().map(|neuron| number(neuron.trust));
    [
        Item::of_subnet("Consensus", list(consensus)),
        Item::of_subnet("ValidatorTrust", list(trust)),
    ]
}

/// Subtensor keeps one queue for each mechanism and epoch.
fn sealed_weights(state: &State) -> Vec<Item> {
    let mut queues = BTreeMap::<_, Vec<_>>::new();
    for commit in &state.sealed_weights {
        let queue = queues.entry((commit.mechanism, commit.epoch)).or_default();
        queue.push(list([
            Value::from_bytes(commit.hotkey),
            number(commit.block),
            Value::from_bytes(&commit.sealed),
            number(commit.round),
        ]));
    }

    let mut items = Vec::new();
    for ((mechanism, epoch), queue) in queues {
        let keys = vec![storage_index(mechanism), number(epoch)];
        let commits = list(queue);
        items.push(Item::subtensor("TimelockedWeightCommits", keys, commits));
    }
    items
}
