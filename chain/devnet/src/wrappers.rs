//! Calls that run other calls: batches, proxies and multisigs. Most succeed even when the inner
//! call fails.

use std::collections::BTreeSet;

use parity_scale_codec::{Decode, Encode};
use scale_value::Value;

use crate::call::Call;
use crate::codec::{CallError, event, list, number};
use crate::primitives::{AccountId, Hash, blake2_256};
use crate::state::{CallContext, DispatchResult, State};

#[derive(Debug, Clone)]
pub(crate) enum Wrapper {
    Batch {
        calls: Vec<Call>,
        on_failure: OnFailure,
    },
    /// Every proxy may make every call, with no delay.
    AddProxy {
        delegate: AccountId,
    },
    Proxy {
        real: AccountId,
        call: Box<Call>,
    },
    Multisig(Multisig),
}

/// What a batch does when one of its calls fails.
#[derive(Debug, Clone, Copy)]
pub(crate) enum OnFailure {
    RollBack,
    Stop,
    GoOn,
}

/// One signatory's approval of a call from a shared account.
#[derive(Debug, Clone)]
pub(crate) struct Multisig {
    pub threshold: u16,
    /// The signatories but the sender.
    pub others: Vec<AccountId>,
    /// Where the first approval was made. `None` in that one itself.
    pub since: Option<Timepoint>,
    pub call_hash: Hash,
    /// `None` in an approval by hash alone.
    pub call: Option<Box<Call>>,
}

/// An extrinsic's place on the chain.
#[derive(Debug, Clone, Copy, PartialEq, Decode)]
pub(crate) struct Timepoint {
    block: u32,
    extrinsic: u32,
}

/// The approvals that a multisig call has so far.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Approvals {
    since: Timepoint,
    signers: BTreeSet<AccountId>,
}

/// A call whose failure does not fail its wrapper.
struct Attempt {
    events: Vec<Value>,
    /// `Ok` or `Err`, as a field for the wrapper's event.
    result: Value,
}

impl Multisig {
    /// The shared account, derived as the Multisig pallet does.
    fn account(&self, sender: AccountId) -> Result<AccountId, CallError> {
        let signatories = BTreeSet::from_iter(self.others.iter().copied().chain([sender]));
        if signatories.len() == self.others.len() {
            return Err(CallError::module("Multisig", "SenderInSignatories"));
        }
        if !self.others.is_sorted() {
            return Err(CallError::module("Multisig", "SignatoriesOutOfOrder"));
        }

        let seed = (b"modlpy/utilisuba", signatories, self.threshold);
        Ok(blake2_256(&seed.encode()))
    }
}

impl State {
    pub fn run_wrapper(
        &mut self,
        origin: AccountId,
        wrapper: &Wrapper,
        context: &CallContext,
    ) -> DispatchResult {
        match wrapper {
            Wrapper::Batch { calls, on_failure } => self.batch(origin, calls, *on_failure, context),
            Wrapper::AddProxy { delegate } => self.add_proxy(origin, *delegate),
            Wrapper::Proxy { real, call } => self.proxy(origin, *real, call, context),
            Wrapper::Multisig(multisig) => self.multisig(origin, multisig, context),
        }
    }

    fn batch(
        &mut self,
        origin: AccountId,
        calls: &[Call],
        on_failure: OnFailure,
        context: &CallContext,
    ) -> DispatchResult {
        let mut events = Vec::new();
        let mut ending = "BatchCompleted";
        for (index, call) in (0u32..).zip(calls) {
            let outcome = self.dispatch(origin, call, context);
            match (outcome, on_failure) {
                (Ok(emitted), _) => {
                    events.extend(emitted);
                    events.push(event("Utility", "ItemCompleted", []));
                }
                (Err(error), OnFailure::RollBack) => return Err(error),
                (Err(error), OnFailure::Stop) => {
                    let error = context.codec.dispatch_error(&error);
                    events.push(event("Utility", "BatchInterrupted", [number(index), error]));
                    return Ok(events);
                }
                (Err(error), OnFailure::GoOn) => {
                    let error = context.codec.dispatch_error(&error);
                    events.push(event("Utility", "ItemFailed", [error]));
                    ending = "BatchCompletedWithErrors";
                }
            }
        }

        events.push(event("Utility", ending, []));
        Ok(events)
    }

    fn add_proxy(&mut self, real: AccountId, delegate: AccountId) -> DispatchResult {
        let is_new = self.proxies.insert((real, delegate));
        if !is_new {
            return Err(CallError::module("Proxy", "Duplicate"));
        }

        let [real, delegate] = [real, delegate].map(Value::from_bytes);
        let kind = Value::unnamed_variant("Any", []);
        let delay = number(0u8);
        let fields = [real, delegate, kind, delay];
        Ok(vec![event("Proxy", "ProxyAdded", fields)])
    }

    fn proxy(
        &mut self,
        delegate: AccountId,
        real: AccountId,
        call: &Call,
        context: &CallContext,
    ) -> DispatchResult {
        if !self.proxies.contains(&(real, delegate)) {
            return Err(CallError::module("Proxy", "NotProxy"));
        }

        let Attempt { mut events, result } = self.attempt(real, call, context);
        events.push(event("Proxy", "ProxyExecuted", [result]));
        Ok(events)
    }

    fn multisig(
        &mut self,
        sender: AccountId,
        multisig: &Multisig,
        context: &CallContext,
    ) -> DispatchResult {
        let account = multisig.account(sender)?;
        match &multisig.call {
            Some(call) if multisig.threshold == 1 => self.dispatch(account, call, context),
            _ => self.approve(sender, account, multisig, context),
        }
    }

    /// Records an approval. One that meets the threshold and brings the call runs it.
    fn approve(
        &mut self,
        sender: AccountId,
        account: AccountId,
        multisig: &Multisig,
        context: &CallContext,
    ) -> DispatchResult {
        let operation = (account, multisig.call_hash);
        let [who, shared, hash] = [sender, account, multisig.call_hash].map(Value::from_bytes);

        let approvals = match (self.approvals.get_mut(&operation), multisig.since) {
            (None, None) => {
                let first = Approvals {
                    since: Timepoint {
                        block: self.block as u32,
                        extrinsic: context.extrinsic,
                    },
                    signers: [sender].into(),
                };
                self.approvals.insert(operation, first);
                return Ok(vec![event("Multisig", "NewMultisig", [who, shared, hash])]);
            }
            (None, Some(_)) => return Err(CallError::module("Multisig", "UnexpectedTimepoint")),
            (Some(_), None) => return Err(CallError::module("Multisig", "NoTimepoint")),
            (Some(approvals), Some(since)) if approvals.since == since => approvals,
            (Some(_), Some(_)) => return Err(CallError::module("Multisig", "WrongTimepoint")),
        };
        approvals.signers.insert(sender);

        let Timepoint { block, extrinsic } = approvals.since;
        let fields = [who, list([number(block), number(extrinsic)]), shared, hash];
        let meets_threshold = approvals.signers.len() >= usize::from(multisig.threshold);
        let call = match &multisig.call {
            Some(call) if meets_threshold => call,
            _ => return Ok(vec![event("Multisig", "MultisigApproval", fields)]),
        };

        self.approvals.remove(&operation);
        let Attempt { mut events, result } = self.attempt(account, call, context);
        let fields = fields.into_iter().chain([result]);
        events.push(event("Multisig", "MultisigExecuted", fields));
        Ok(events)
    }

    fn attempt(&mut self, origin: AccountId, call: &Call, context: &CallContext) -> Attempt {
        match self.dispatch(origin, call, context) {
            Ok(events) => Attempt {
                events,
                result: Value::unnamed_variant("Ok", [list([])]),
            },
            Err(error) => Attempt {
                events: Vec::new(),
                result: Value::unnamed_variant("Err", [context.codec.dispatch_error(&error)]),
            },
        }
    }
}
