//! The runtime's state, and its rules for epochs, fees and transfers.

use std::collections::{BTreeMap, BTreeSet};

use scale_value::Value;

use crate::call::Call;
use crate::codec::{CallError, Codec, SUBTENSOR, event, number};
use crate::commitments::{Commitments, Slot};
use crate::neurons::Neuron;
use crate::primitives::{AccountId, Hash, dev_account};
use crate::weights::{SealedWeights, WeightRules};
use crate::wrappers::Approvals;
use crate::{DevnetError, NETUID, NEURONS, Options, beacon, shield};

/// The events of a call that succeeded.
pub(crate) type DispatchResult = Result<Vec<Value>, CallError>;

/// Where Subtensor keeps the TAO that is staked or paid for a uid.
pub(crate) const SUBTENSORS_ACCOUNT: AccountId =
    *b"modlsubtensr\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0";
/// What each dev account has at genesis.
const ENDOWMENT: u64 = 1_000_000_000_000_000;
/// The least balance that an account may keep.
const EXISTENTIAL_DEPOSIT: u64 = 500;
/// From this runtime on, an epoch runs once more blocks than the tempo have passed without one.
const FIRST_SPEC_FORCED_AFTER_TEMPO: u32 = 438;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct Funds {
    pub nonce: u32,
    pub free: u64,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct State {
    pub block: u64,
    pub unix_ms: u64,
    /// The runtime that ran the newest block.
    pub spec_version: u32,
    pub accounts: BTreeMap<AccountId, Funds>,
    /// Each is an account, and a delegate that may act for it.
    pub proxies: BTreeSet<(AccountId, AccountId)>,
    /// By multisig account and call hash.
    pub approvals: BTreeMap<(AccountId, Hash), Approvals>,
    /// By uid.
    pub neurons: Vec<Neuron>,
    pub owner_uid: usize,
    /// The block at which the subnet was registered.
    pub registered_at: u64,
    /// Each hotkey's coldkey. It outlasts a deregistration.
    pub owners: BTreeMap<AccountId, AccountId>,
    pub commitments: BTreeMap<(AccountId, Slot), Commitments>,
    /// Whether channel 0 of mechanism 0 has a burn.
    pub burns_commitments: bool,
    /// The last block of safe mode.
    pub safe_mode_until: Option<u64>,
    pub tempo: u16,
    pub epoch: u64,
    /// Where the schedule counts from: the last epoch, or a later change of tempo.
    pub epoch_start: u64,
    /// The block of the last epoch.
    pub last_step: u64,
    pub rules: WeightRules,
    pub sealed_weights: Vec<SealedWeights>,
}

impl State {
    pub fn genesis(options: &Options, unix_ms: u64) -> Result<Self, DevnetError> {
        let mut state = Self {
            unix_ms,
            spec_version: options.spec_version,
            tempo: options.tempo,
            ..Self::default()
        };
        state.rules.commit_reveal = options.commit_reveal;

        let endowment = Funds {
            nonce: 0,
            free: ENDOWMENT,
        };
        let more_neurons = options.more_neurons.iter().map(String::as_str);
        for (uid, uri) in NEURONS.into_iter().chain(more_neurons).enumerate() {
            let hotkey = dev_account(uri)?;
            let coldkey = dev_account(&format!("{uri}//stash"))?;
            state.accounts.insert(hotkey, endowment);
            state.accounts.insert(coldkey, endowment);
            state.owners.insert(hotkey, coldkey);
            state.neurons.push(Neuron {
                hotkey,
                has_permit: uid == 0,
                ..Neuron::default()
            });
        }
        Ok(state)
    }

    pub fn funds(&self, account: &AccountId) -> Funds {
        self.accounts.get(account).copied().unwrap_or_default()
    }

    pub fn drand_round(&self) -> u64 {
        beacon::round_at(self.unix_ms)
    }

    /// Opens the next block, and returns the events of its initialization.
    pub fn begin_block(&mut self, unix_ms: u64, codec: &Codec) -> Vec<Value> {
        self.block += 1;
        self.unix_ms = unix_ms;
        self.spec_version = codec.spec_version;
        self.safe_mode_until = self.safe_mode_until.filter(|until| self.block <= *until);

        self.advance_epoch(codec);

        let mut events = self.reveal_weights();
        events.extend(self.open_plain_commitments(codec));
        events
    }

    fn advance_epoch(&mut self, codec: &Codec) {
        // A runtime that stores no schedule has its epochs at fixed block numbers.
        let epoch = if codec.has_storage(SUBTENSOR, "LastEpochBlock") {
            self.epoch + u64::from(self.is_epoch_due())
        } else {
            (self.block + u64::from(NETUID) + 1) / (u64::from(self.tempo) + 1)
        };
        if epoch != self.epoch {
            self.epoch = epoch;
            self.epoch_start = self.block;
            self.last_step = self.block;
            self.run_consensus();
        }
    }

    fn is_epoch_due(&self) -> bool {
        let tempo = u64::from(self.tempo);
        let is_forced = self.spec_version >= FIRST_SPEC_FORCED_AFTER_TEMPO
            && self.block - self.last_step > tempo;
        is_forced || self.block - self.epoch_start >= tempo
    }

    /// Charges for a call and runs it. A call that fails leaves no trace but its fee and nonce.
    pub fn apply(
        &mut self,
        signer: AccountId,
        call: &Call,
        context: &CallContext,
    ) -> DispatchResult {
        let funds = self.accounts.entry(signer).or_default();
        funds.nonce += 1;
        funds.free = funds.free.saturating_sub(call.fee());
        self.dispatch(signer, call, context)
    }

    /// Runs a call, and undoes all of it if it fails.
    pub fn dispatch(
        &mut self,
        origin: AccountId,
        call: &Call,
        context: &CallContext,
    ) -> DispatchResult {
        if self.safe_mode_until.is_some() && !call.passes_in_safe_mode() {
            return Err(CallError::module("System", "CallFiltered"));
        }

        let before = self.clone();
        let outcome = self.run(origin, call, context);
        if outcome.is_err() {
            *self = before;
        }
        outcome
    }

    fn run(&mut self, origin: AccountId, call: &Call, context: &CallContext) -> DispatchResult {
        match call {
            Call::Transfer {
                to,
                amount,
                keep_alive,
            } => self.transfer(origin, *to, *amount, *keep_alive),
            Call::Wrapper(wrapper) => self.run_wrapper(origin, wrapper, context),
            Call::Shielded { ciphertext } => Ok(vec![shield::submitted_event(origin, ciphertext)]),
            Call::Register { netuid, hotkey } => self.burned_register(origin, *netuid, *hotkey),
            Call::SetCommitment { netuid, info } => self.set_commitment(origin, *netuid, info),
            Call::SetChannelCommitment(commitment) => {
                self.set_channel_commitment(origin, commitment)
            }
            Call::SetWeights {
                netuid,
                mechanism,
                weights,
            } => self.set_weights(origin, *netuid, mechanism.unwrap_or(0), weights),
            Call::CommitWeights {
                netuid,
                mechanism,
                sealed,
                round,
                version,
            } => {
                let commit = SealedWeights {
                    hotkey: origin,
                    mechanism: *mechanism,
                    block: self.block,
                    epoch: self.epoch,
                    sealed: sealed.clone(),
                    round: *round,
                };
                self.commit_weights(*netuid, *version, commit)
            }
        }
    }

    pub fn transfer(
        &mut self,
        from: AccountId,
        to: AccountId,
        amount: u64,
        keep_alive: bool,
    ) -> DispatchResult {
        let Some(left) = self.funds(&from).free.checked_sub(amount) else {
            return Err(CallError::Token("FundsUnavailable"));
        };
        let leaves_dust = left < EXISTENTIAL_DEPOSIT;
        if keep_alive && leaves_dust {
            return Err(CallError::Token("NotExpendable"));
        }
        if self.funds(&to).free + amount < EXISTENTIAL_DEPOSIT {
            return Err(CallError::Token("BelowMinimum"));
        }
        if from == to || amount == 0 {
            return Ok(Vec::new());
        }

        self.accounts.entry(from).or_default().free = if leaves_dust { 0 } else { left };
        self.accounts.entry(to).or_default().free += amount;
        Ok(vec![transfer_event(from, to, amount)])
    }
}

/// The runtime that runs a call, and the index in the block of the extrinsic that holds it.
pub(crate) struct CallContext<'a> {
    pub codec: &'a Codec,
    pub extrinsic: u32,
}

pub(crate) fn transfer_event(from: AccountId, to: AccountId, amount: u64) -> Value {
    let [from, to] = [from, to].map(Value::from_bytes);
    event("Balances", "Transfer", [from, to, number(amount)])
}
