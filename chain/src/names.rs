//! Every pallet, storage item, event and call that the client uses, as (pallet, name).

pub(crate) type Name = (&'static str, &'static str);

const SUBTENSOR: &str = "SubtensorModule";

// Storage items.
pub(crate) const NUMBER: Name = ("System", "Number");
pub(crate) const EVENTS: Name = ("System", "Events");
pub(crate) const LAST_UPGRADE: Name = ("System", "LastRuntimeUpgrade");
pub(crate) const ACCOUNT: Name = ("System", "Account");
pub(crate) const NOW: Name = ("Timestamp", "Now");
pub(crate) const COMMITMENT_OF: Name = ("Commitments", "CommitmentOf");
pub(crate) const OPENED_COMMITMENTS: Name = ("Commitments", "RevealedCommitments");
pub(crate) const CHANNEL_COMMITMENT_OF: Name = ("Commitments", "ChannelCommitmentOf");
pub(crate) const OPENED_CHANNEL_COMMITMENTS: Name = ("Commitments", "ChannelRevealedCommitments");
pub(crate) const COMMITMENT_BURN: Name = ("Commitments", "CommitBurnConfig");
pub(crate) const SPACE_USED: Name = ("Commitments", "UsedSpaceOf");
pub(crate) const SPACE_LIMIT: Name = ("Commitments", "MaxSpace");
pub(crate) const SAFE_MODE_UNTIL: Name = ("SafeMode", "EnteredUntil");
pub(crate) const ALPHA_EMISSION: Name = (SUBTENSOR, "SubnetAlphaOutEmission");
pub(crate) const OWNER_CUT: Name = (SUBTENSOR, "SubnetOwnerCut");
pub(crate) const OWNER_CUT_ENABLED: Name = (SUBTENSOR, "OwnerCutEnabled");
pub(crate) const MECHANISM_SPLIT: Name = (SUBTENSOR, "MechanismEmissionSplit");
pub(crate) const POOL_TAO: Name = (SUBTENSOR, "SubnetTAO");
pub(crate) const POOL_ALPHA: Name = (SUBTENSOR, "SubnetAlphaIn");
pub(crate) const POOL_TAO_WEIGHT: Name = ("Swap", "SwapBalancer");
pub(crate) const OWNED_HOTKEYS: Name = (SUBTENSOR, "OwnedHotkeys");
pub(crate) const OWNER: Name = (SUBTENSOR, "Owner");
pub(crate) const UIDS: Name = (SUBTENSOR, "Uids");
pub(crate) const KEYS: Name = (SUBTENSOR, "Keys");
pub(crate) const REGISTERED_AT: Name = (SUBTENSOR, "BlockAtRegistration");
pub(crate) const NEURON_COUNT: Name = (SUBTENSOR, "SubnetworkN");
pub(crate) const MECHANISM_COUNT: Name = (SUBTENSOR, "MechanismCountCurrent");
pub(crate) const CONSENSUS: Name = (SUBTENSOR, "SubnetEpochConsensus");
pub(crate) const OWNER_HOTKEY: Name = (SUBTENSOR, "SubnetOwnerHotkey");
pub(crate) const OWNER_COLDKEY: Name = (SUBTENSOR, "SubnetOwner");
pub(crate) const SUBNET_REGISTERED_AT: Name = (SUBTENSOR, "NetworkRegisteredAt");
pub(crate) const WEIGHTS: Name = (SUBTENSOR, "Weights");
pub(crate) const WEIGHT_COMMITS: Name = (SUBTENSOR, "TimelockedWeightCommits");
pub(crate) const COMMIT_LIMIT: Name = (SUBTENSOR, "MaxTimelockedCommitsPerHotkey");
pub(crate) const LAST_UPDATE: Name = (SUBTENSOR, "LastUpdate");
pub(crate) const PERMITS: Name = (SUBTENSOR, "ValidatorPermit");
pub(crate) const CONSENSUS_WEIGHTS: Name = (SUBTENSOR, "Consensus");
pub(crate) const VALIDATOR_TRUST: Name = (SUBTENSOR, "ValidatorTrust");
pub(crate) const RATE_LIMIT: Name = (SUBTENSOR, "WeightsSetRateLimit");
pub(crate) const VERSION_KEY: Name = (SUBTENSOR, "WeightsVersionKey");
pub(crate) const MIN_WEIGHTS: Name = (SUBTENSOR, "MinAllowedWeights");
pub(crate) const COMMIT_REVEAL: Name = (SUBTENSOR, "CommitRevealWeightsEnabled");
pub(crate) const REVEAL_PERIOD: Name = (SUBTENSOR, "RevealPeriodEpochs");
pub(crate) const TEMPO: Name = (SUBTENSOR, "Tempo");
pub(crate) const LAST_EPOCH_BLOCK: Name = (SUBTENSOR, "LastEpochBlock");
pub(crate) const PENDING_EPOCH_AT: Name = (SUBTENSOR, "PendingEpochAt");
pub(crate) const EPOCH_INDEX: Name = (SUBTENSOR, "SubnetEpochIndex");
pub(crate) const BLOCKS_SINCE_STEP: Name = (SUBTENSOR, "BlocksSinceLastStep");
pub(crate) const STAKE: Name = (SUBTENSOR, "TotalHotkeyAlpha");
pub(crate) const STAKE_THRESHOLD: Name = (SUBTENSOR, "StakeThreshold");
pub(crate) const ROOT_STAKE_WEIGHT: Name = (SUBTENSOR, "TaoWeight");
pub(crate) const PARENTS: Name = (SUBTENSOR, "ParentKeys");
pub(crate) const CHILDREN: Name = (SUBTENSOR, "ChildKeys");

// Events.
pub(crate) const SUCCEEDED: Name = ("System", "ExtrinsicSuccess");
pub(crate) const FAILED: Name = ("System", "ExtrinsicFailed");
pub(crate) const TRANSFERRED: Name = ("Balances", "Transfer");
pub(crate) const COMMITTED: Name = ("Commitments", "Commitment");
pub(crate) const COMMITTED_SEALED: Name = ("Commitments", "TimelockCommitment");
pub(crate) const COMMITMENT_OPENED: Name = ("Commitments", "CommitmentRevealed");
/// Every commitment to a channel emits it, whether or not the channel has a burn.
pub(crate) const COMMITTED_TO_CHANNEL: Name = ("Commitments", "CommitmentBurned");
pub(crate) const CHANNEL_COMMITMENT_OPENED: Name = ("Commitments", "ChannelCommitmentRevealed");
pub(crate) const HOTKEY_SWAPPED: Name = (SUBTENSOR, "HotkeySwapped");
pub(crate) const HOTKEY_SWAPPED_ON_SUBNET: Name = (SUBTENSOR, "HotkeySwappedOnSubnet");
pub(crate) const WEIGHTS_REVEALED: Name = (SUBTENSOR, "TimelockedWeightsRevealed");

// Constants.
pub(crate) const SLOT_DURATION: Name = ("Aura", "SlotDuration");

// Calls.
pub(crate) const TRANSFER: Name = ("Balances", "transfer_keep_alive");
pub(crate) const SET_COMMITMENT: Name = ("Commitments", "set_commitment");
pub(crate) const SET_CHANNEL_COMMITMENT: Name = ("Commitments", "set_commitment_to");
pub(crate) const SET_WEIGHTS: Name = (SUBTENSOR, "set_mechanism_weights");
pub(crate) const COMMIT_WEIGHTS: Name = (SUBTENSOR, "commit_timelocked_mechanism_weights");

/// How far apart the indices of a subnet's mechanisms lie.
pub(crate) const MECHANISM_STRIDE: u16 = 4096;

/// The key under which a mechanism's weights and channels are stored.
pub(crate) fn mechanism_index(netuid: u16, mechanism: u8) -> u32 {
    u32::from(mechanism) * u32::from(MECHANISM_STRIDE) + u32::from(netuid)
}
