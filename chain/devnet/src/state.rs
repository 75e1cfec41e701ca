//! The runtime's state, and its rules for epochs, fees and transfers.

use std::collections::{BTreeMap, BTreeSet};

use scale_value::Value;

use crate::call::Call;
use crate::codec::{Codec, Fault, SUBTENSOR, event, number};
use crate::commitments::Commitments;
use crate::neurons::{Neuron, dev_account};
use crate::weights::{SealedWeights, WeightRules};
use crate::wrappers::Approvals;
use crate::{DevnetError, NETUID, NEURONS, Options, beacon};

pub(crate) type AccountId = [u8; 32];
/// The events of a call that succeeded.
pub(crate) type Dispatch = Result<Vec<Value>, Fault>;

/// Where Subtensor keeps the TAO that is staked or paid for a uid.
pub(crate) const SUBTENSORS_ACCOUNT: AccountId = *b"modlsubtensr\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0";
const ENDOWMENT: u64 = 1_000_000_000_000_000;
const EXISTENTIAL_DEPOSIT: u64 = 500;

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
    /// (the account, its delegate).
    pub proxies: BTreeSet<(AccountId, AccountId)>,
    /// By multisig account and call hash.
    pub approvals: BTreeMap<(AccountId, [u8; 32]), Approvals>,
    /// By uid.
    pub neurons: Vec<Neuron>,
    /// Each hotkey's coldkey. It outlasts a deregistration, as commitments do.
    pub owners: BTreeMap<AccountId, AccountId>,
    pub commitments: BTreeMap<AccountId, Commitments>,
    pub tempo: u16,
    pub epoch: u64,
    pub epoch_start: u64,
    pub rules: WeightRules,
    pub sealed_weights: Vec<SealedWeights>,
}

impl State {
    pub fn genesis(options: &Options, unix_ms: u64) -> Result<Self, DevnetError> {
        let &Options { tempo, commit_reveal, spec_version, .. } = options;
        let mut state = Self { unix_ms, spec_version, tempo, ..Self::default() };
        state.rules.commit_reveal = commit_reveal;
        for (uid, uri) in NEURONS.into_iter().enumerate() {
            let (hotkey, coldkey) = (dev_account(uri)?, dev_account(&format!("{uri}//stash"))?);
            state.accounts.extend([hotkey, coldkey].map(|key| (key, Funds { nonce: 0, free: ENDOWMENT })));
            state.owners.insert(hotkey, coldkey);
            state.neurons.push(Neuron { hotkey, has_permit: uid == 0, ..Neuron::default() });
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
        (self.block, self.unix_ms, self.spec_version) = (self.block + 1, unix_ms, codec.spec_version);
        let epoch = if codec.has_storage(SUBTENSOR, "LastEpochBlock") {
            self.epoch + u64::from(self.block - self.epoch_start >= self.tempo.into())
        } else {
            (self.block + u64::from(NETUID) + 1) / (u64::from(self.tempo) + 1)
        };
        if epoch != self.epoch {
            (self.epoch, self.epoch_start) = (epoch, self.block);
            self.commitments.values_mut().for_each(|commitments| commitments.space_used = 0);
        }
        [self.reveal_weights(), self.open_commitments(codec)].concat()
    }

    /// Charges for a call and runs it. A call that fails leaves no trace but its fee and nonce.
    pub fn apply(&mut self, signer: AccountId, call: &Call, place: &Place) -> Dispatch {
        let funds = self.accounts.entry(signer).or_default();
        funds.nonce += 1;
        funds.free = funds.free.saturating_sub(call.fee());
        self.dispatch(signer, call, place)
    }

    /// All of a call, or nothing of it.
    pub fn dispatch(&mut self, origin: AccountId, call: &Call, place: &Place) -> Dispatch {
        let before = self.clone();
        let outcome = match call {
            Call::Transfer { to, amount, keep_alive } => self.transfer(origin, *to, *amount, *keep_alive),
            Call::Wrapper(wrapper) => self.unwrap_call(origin, wrapper, place),
            Call::Register { netuid, hotkey } => self.burned_register(origin, *netuid, *hotkey),
            Call::SetCommitment { netuid, info } => self.set_commitment(origin, *netuid, info),
            Call::SetWeights { netuid, mechanism, weights } => self.set_weights(origin, *netuid, *mechanism, weights),
            Call::CommitWeights { netuid, mechanism, sealed, round, version } => {
                let (hotkey, mechanism, sealed, round) = (origin, *mechanism, sealed.clone(), *round);
                let commit = SealedWeights { hotkey, mechanism, block: self.block, epoch: self.epoch, sealed, round };
                self.commit_weights(*netuid, *version, commit)
            }
        };
        outcome.inspect_err(|_| *self = before)
    }

    pub fn transfer(&mut self, from: AccountId, to: AccountId, amount: u64, keep_alive: bool) -> Dispatch {
        let left = self.funds(&from).free.checked_sub(amount).ok_or(Fault::Token("FundsUnavailable"))?;
        if keep_alive && left < EXISTENTIAL_DEPOSIT {
            return Err(Fault::Token("NotExpendable"));
        } else if self.funds(&to).free + amount < EXISTENTIAL_DEPOSIT {
            return Err(Fault::Token("BelowMinimum"));
        } else if from == to || amount == 0 {
            return Ok(Vec::new());
        }
        self.accounts.entry(from).or_default().free = if left < EXISTENTIAL_DEPOSIT { 0 } else { left };
        self.accounts.entry(to).or_default().free += amount;
        Ok(vec![transfer_event(from, to, amount)])
    }
}

/// Where a call runs.
pub(crate) struct Place<'a> {
    pub codec: &'a Codec,
    pub extrinsic: u32,
}

pub(crate) fn transfer_event(from: AccountId, to: AccountId, amount: u64) -> Value {
    event("Balances", "Transfer", [Value::from_bytes(from), Value::from_bytes(to), number(amount)])
}
