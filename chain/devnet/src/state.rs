//! The runtime's state, and its rules for epochs, transfers and commitments.

use std::collections::BTreeMap;

use scale_value::{Value, ValueDef};
use sp_core::{Pair, sr25519};

use crate::call::Call;
use crate::codec::{Fault, event, misfit, number};
use crate::weights::SealedWeights;
use crate::{DevnetError, NETUID, NEURONS, Options, beacon};

pub(crate) type AccountId = [u8; 32];
/// The events of a call that succeeded.
pub(crate) type Dispatch = Result<Vec<Value>, Fault>;

const ENDOWMENT: u64 = 1_000_000_000_000_000;
const EXISTENTIAL_DEPOSIT: u64 = 500;
const COMMITMENT_SPACE_PER_EPOCH: u64 = 3100;

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Funds {
    pub nonce: u32,
    pub free: u64,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Neuron {
    pub hotkey: AccountId,
    pub coldkey: AccountId,
    pub has_permit: bool,
    pub last_update: u64,
    pub weights: Vec<(u16, u16)>,
    /// Its block and its `info`.
    pub commitment: Option<(u64, Value)>,
    pub space_used: u64,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct State {
    pub block: u64,
    pub unix_ms: u64,
    pub accounts: BTreeMap<AccountId, Funds>,
    /// By uid.
    pub neurons: Vec<Neuron>,
    pub tempo: u16,
    pub commit_reveal: bool,
    pub version_key: u64,
    pub epoch: u64,
    pub epoch_start: u64,
    pub sealed_weights: Vec<SealedWeights>,
}

impl State {
    pub fn genesis(options: &Options, unix_ms: u64) -> Result<Self, DevnetError> {
        let account = |uri: &str| {
            sr25519::Pair::from_string(uri, None)
                .map(|pair| pair.public().0)
                .map_err(|_| misfit(format!("bad key {uri}")))
        };
        let &Options { tempo, commit_reveal, version_key, .. } = options;
        let mut state = Self { unix_ms, tempo, commit_reveal, version_key, ..Self::default() };
        for (uid, uri) in NEURONS.into_iter().enumerate() {
            let (hotkey, coldkey) = (account(uri)?, account(&format!("{uri}//stash"))?);
            state.accounts.extend([hotkey, coldkey].map(|key| (key, Funds { nonce: 0, free: ENDOWMENT })));
            state.neurons.push(Neuron { hotkey, coldkey, has_permit: uid == 0, ..Neuron::default() });
        }
        Ok(state)
    }

    pub fn funds(&self, account: &AccountId) -> Funds {
        self.accounts.get(account).copied().unwrap_or_default()
    }

    pub fn uid_of(&self, netuid: u16, hotkey: &AccountId) -> Option<usize> {
        self.neurons.iter().position(|neuron| netuid == NETUID && neuron.hotkey == *hotkey)
    }

    pub fn drand_round(&self) -> u64 {
        beacon::round_at(self.unix_ms)
    }

    /// Opens the next block, and returns the events of its initialization.
    pub fn begin_block(&mut self, unix_ms: u64) -> Vec<Value> {
        self.block += 1;
        self.unix_ms = unix_ms;
        if self.block - self.epoch_start >= self.tempo.into() {
            self.epoch += 1;
            self.epoch_start = self.block;
            self.neurons.iter_mut().for_each(|neuron| neuron.space_used = 0);
        }
        self.reveal_weights()
    }

    /// Charges for a call and runs it. A call that fails leaves no trace but its fee and nonce.
    pub fn apply(&mut self, signer: AccountId, call: &Call) -> Dispatch {
        let funds = self.accounts.entry(signer).or_default();
        funds.nonce += 1;
        funds.free = funds.free.saturating_sub(call.fee());
        let before = self.clone();
        self.dispatch(signer, call).inspect_err(|_| *self = before)
    }

    fn dispatch(&mut self, signer: AccountId, call: &Call) -> Dispatch {
        match call {
            Call::Transfer { to, amount, keep_alive } => self.transfer(signer, *to, *amount, *keep_alive),
            Call::BatchAll(calls) => {
                let mut events = Vec::new();
                for call in calls {
                    events.extend(self.dispatch(signer, call)?);
                    events.push(event("Utility", "ItemCompleted", []));
                }
                events.push(event("Utility", "BatchCompleted", []));
                Ok(events)
            }
            Call::SetCommitment { netuid, info } => self.set_commitment(signer, *netuid, info),
            Call::SetWeights { netuid, mechanism, weights } => self.set_weights(signer, *netuid, *mechanism, weights),
            Call::CommitWeights { netuid, mechanism, sealed, round, version } => {
                let (block, epoch) = (self.block, self.epoch);
                let commit = SealedWeights { hotkey: signer, block, epoch, sealed: sealed.clone(), round: *round };
                self.commit_weights(*netuid, *mechanism, *version, commit)
            }
        }
    }

    fn transfer(&mut self, from: AccountId, to: AccountId, amount: u64, keep_alive: bool) -> Dispatch {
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
        Ok(vec![event("Balances", "Transfer", [Value::from_bytes(from), Value::from_bytes(to), number(amount)])])
    }

    fn set_commitment(&mut self, hotkey: AccountId, netuid: u16, info: &Value) -> Dispatch {
        let fault = |name| Fault::Module("Commitments", name);
        let uid = self.uid_of(netuid, &hotkey).ok_or(fault("AccountNotAllowedCommit"))?;
        let mut fields = Vec::new();
        collect_fields(info, &mut fields);
        if fields.len() > 3 {
            return Err(fault("TooManyFieldsInCommitmentInfo"));
        }
        let neuron = &mut self.neurons[uid];
        neuron.space_used += fields.iter().flat_map(|field| field.values.values()).map(size).sum::<u64>().max(100);
        if neuron.space_used > COMMITMENT_SPACE_PER_EPOCH {
            return Err(fault("SpaceLimitExceeded"));
        }
        neuron.commitment = Some((self.block, info.clone()));
        let mut who = vec![number(netuid), Value::from_bytes(hotkey)];
        let sealed = fields.iter().find(|field| field.name == "TimelockEncrypted");
        who.extend(sealed.and_then(|field| field.values.values().nth(1).cloned()));
        Ok(vec![event("Commitments", if sealed.is_some() { "TimelockCommitment" } else { "Commitment" }, who)])
    }
}

fn collect_fields<'a>(value: &'a Value, fields: &mut Vec<&'a scale_value::Variant<()>>) {
    match &value.value {
        ValueDef::Composite(parts) => parts.values().for_each(|part| collect_fields(part, fields)),
        ValueDef::Variant(field) => fields.push(field),
        _ => {}
    }
}

fn size(bytes: &Value) -> u64 {
    match &bytes.value {
        ValueDef::Composite(parts) => parts.values().map(size).sum(),
        _ => 1,
    }
}
