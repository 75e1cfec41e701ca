//! Calls that run other calls: batches, proxies and multisigs. Most succeed even when the inner call fails.

use std::collections::BTreeSet;

use parity_scale_codec::Encode;
use scale_value::Value;

use crate::call::Call;
use crate::chain::blake2_256;
use crate::codec::{Fault, event, list, number};
use crate::state::{AccountId, Dispatch, Place, State};

/// A block, and an extrinsic's index in it.
pub(crate) type Timepoint = (u32, u32);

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
    /// An approval by hash alone has no call.
    Multisig {
        threshold: u16,
        others: Vec<AccountId>,
        since: Option<Timepoint>,
        hash: [u8; 32],
        call: Option<Box<Call>>,
    },
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum OnFailure {
    RollBack,
    Stop,
    GoOn,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Approvals {
    since: Timepoint,
    signers: BTreeSet<AccountId>,
}

impl State {
    pub fn unwrap_call(&mut self, origin: AccountId, wrapper: &Wrapper, place: &Place) -> Dispatch {
        match wrapper {
            Wrapper::Batch { calls, on_failure } => self.batch(origin, calls, *on_failure, place),
            Wrapper::AddProxy { delegate } if self.proxies.insert((origin, *delegate)) => {
                let parties = [origin, *delegate].map(Value::from_bytes).into_iter();
                Ok(vec![event(
                    "Proxy",
                    "ProxyAdded",
                    parties.chain([Value::unnamed_variant("Any", []), number(0u8)]),
                )])
            }
            Wrapper::AddProxy { .. } => Err(Fault::of("Proxy", "Duplicate")),
            Wrapper::Proxy { real, .. } if !self.proxies.contains(&(*real, origin)) => {
                Err(Fault::of("Proxy", "NotProxy"))
            }
            Wrapper::Proxy { real, call } => {
                let (mut events, result) = self.attempt(*real, call, place);
                events.push(event("Proxy", "ProxyExecuted", [result]));
                Ok(events)
            }
            Wrapper::Multisig {
                threshold,
                others,
                since,
                hash,
                call,
            } => {
                let signatories = BTreeSet::from_iter(others.iter().copied().chain([origin]));
                if signatories.len() == others.len() {
                    return Err(Fault::of("Multisig", "SenderInSignatories"));
                } else if !others.is_sorted() {
                    return Err(Fault::of("Multisig", "SignatoriesOutOfOrder"));
                }
                let account = blake2_256(&(b"modlpy/utilisuba", signatories, threshold).encode());
                match call {
                    Some(call) if *threshold == 1 => self.dispatch(account, call, place),
                    _ => self.approve(
                        origin,
                        (account, *hash),
                        *since,
                        call.as_deref().map(|call| (*threshold, call)),
                        place,
                    ),
                }
            }
        }
    }

    fn batch(
        &mut self,
        origin: AccountId,
        calls: &[Call],
        on_failure: OnFailure,
        place: &Place,
    ) -> Dispatch {
        let (mut events, mut ending) = (Vec::new(), "BatchCompleted");
        for (index, call) in (0u32..).zip(calls) {
            match (self.dispatch(origin, call, place), on_failure) {
                (Ok(emitted), _) => events.extend(emitted.into_iter().chain([event(
                    "Utility",
                    "ItemCompleted",
                    [],
                )])),
                (Err(fault), OnFailure::RollBack) => return Err(fault),
                (Err(fault), OnFailure::Stop) => {
                    events.push(event(
                        "Utility",
                        "BatchInterrupted",
                        [number(index), place.codec.dispatch_error(&fault)],
                    ));
                    return Ok(events);
                }
                (Err(fault), OnFailure::GoOn) => {
                    events.push(event(
                        "Utility",
                        "ItemFailed",
                        [place.codec.dispatch_error(&fault)],
                    ));
                    ending = "BatchCompletedWithErrors";
                }
            }
        }
        events.push(event("Utility", ending, []));
        Ok(events)
    }

    fn approve(
        &mut self,
        signer: AccountId,
        operation: (AccountId, [u8; 32]),
        since: Option<Timepoint>,
        to_run: Option<(u16, &Call)>,
        place: &Place,
    ) -> Dispatch {
        let [who, account, hash] = [signer, operation.0, operation.1].map(Value::from_bytes);
        let approvals = match (self.approvals.get_mut(&operation), since) {
            (None, None) => {
                let since = (self.block as u32, place.extrinsic);
                self.approvals.insert(
                    operation,
                    Approvals {
                        since,
                        signers: [signer].into(),
                    },
                );
                return Ok(vec![event("Multisig", "NewMultisig", [who, account, hash])]);
            }
            (None, Some(_)) => return Err(Fault::of("Multisig", "UnexpectedTimepoint")),
            (Some(_), None) => return Err(Fault::of("Multisig", "NoTimepoint")),
            (Some(approvals), Some(since)) if approvals.since == since => approvals,
            (Some(_), Some(_)) => return Err(Fault::of("Multisig", "WrongTimepoint")),
        };
        approvals.signers.insert(signer);
        let fields = [
            who,
            list([number(approvals.since.0), number(approvals.since.1)]),
            account,
            hash,
        ];
        let Some((_, call)) =
            to_run.filter(|(threshold, _)| approvals.signers.len() >= (*threshold).into())
        else {
            return Ok(vec![event("Multisig", "MultisigApproval", fields)]);
        };
        self.approvals.remove(&operation);
        let (mut events, result) = self.attempt(operation.0, call, place);
        events.push(event(
            "Multisig",
            "MultisigExecuted",
            fields.into_iter().chain([result]),
        ));
        Ok(events)
    }

    /// The call's events, and its result as a value for the wrapper's event.
    fn attempt(&mut self, origin: AccountId, call: &Call, place: &Place) -> (Vec<Value>, Value) {
        match self.dispatch(origin, call, place) {
            Ok(events) => (events, Value::unnamed_variant("Ok", [list([])])),
            Err(fault) => (
                Vec::new(),
                Value::unnamed_variant("Err", [place.codec.dispatch_error(&fault)]),
            ),
        }
    }
}
