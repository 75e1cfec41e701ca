//! Every pallet, storage item, event and call that the client uses, as (pallet, name).

pub(crate) type Name = (&'static str, &'static str);

const SUBTENSOR: &str = "SubtensorModule";

pub(crate) const NUMBER: Name = ("System", "Number");
pub(crate) const EVENTS: Name = ("System", "Events");
pub(crate) const LAST_UPGRADE: Name = ("System", "LastRuntimeUpgrade");
pub(crate) const ACCOUNT: Name = ("System", "Account");
pub(crate) const NOW: Name = ("Timestamp", "Now");
pub(crate) const COMMITMENT_OF: Name = ("Commitments", "CommitmentOf");
pub(crate) const OPENED_COMMITMENTS: Name = ("Commitments", "RevealedCommitments");
pub(crate) const OWNER: Name = (SUBTENSOR, "Owner");
pub(crate) const UIDS: Name = (SUBTENSOR, "Uids");
pub(crate) const KEYS: Name = (SUBTENSOR, "Keys");
pub(crate) const REGISTERED_AT: Name = (SUBTENSOR, "BlockAtRegistration");
pub(crate) const NEURON_COUNT: Name = (SUBTENSOR, "SubnetworkN");
pub(crate) const MECHANISM_COUNT: Name = (SUBTENSOR, "MechanismCountCurrent");
pub(crate) const CONSENSUS: Name = (SUBTENSOR, "SubnetEpochConsensus");
pub(crate) const OWNER_HOTKEY: Name = (SUBTENSOR, "SubnetOwnerHotkey");
pub(crate) const WEIGHTS: Name = (SUBTENSOR, "Weights");
pub(crate) const WEIGHT_COMMITS: Name = (SUBTENSOR, "TimelockedWeightCommits");
pub(crate) const LAST_UPDATE: Name = (SUBTENSOR, "LastUpdate");
pub(crate) const PERMITS: Name = (SUBTENSOR, "ValidatorPermit");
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

pub(crate) const SUCCEEDED: Name = ("System", "ExtrinsicSuccess");
pub(crate) const FAILED: Name = ("System", "ExtrinsicFailed");
pub(crate) const TRANSFERRED: Name = ("Balances", "Transfer");
pub(crate) const COMMITTED: Name = ("Commitments", "Commitment");
pub(crate) const COMMITTED_SEALED: Name = ("Commitments", "TimelockCommitment");
pub(crate) const COMMITMENT_OPENED: Name = ("Commitments", "CommitmentRevealed");
pub(crate) const WEIGHTS_REVEALED: Name = (SUBTENSOR, "TimelockedWeightsRevealed");

pub(crate) const TRANSFER: Name = ("Balances", "transfer_keep_alive");
pub(crate) const SET_COMMITMENT: Name = ("Commitments", "set_commitment");
pub(crate) const SET_WEIGHTS: Name = (SUBTENSOR, "set_mechanism_weights");
pub(crate) const COMMIT_WEIGHTS: Name = (SUBTENSOR, "commit_timelocked_mechanism_weights");

/// Weights are stored under `mechanism × this + netuid`.
pub(crate) const MECHANISM_STRIDE: u16 = 4096;
