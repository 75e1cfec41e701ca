//! The Commitments pallet: quotas, and the opening of timelocked fields.

use scale_value::{Value, ValueDef, Variant};

use crate::codec::{Codec, Fault, event, list, number};
use crate::state::{AccountId, Dispatch, State};
use crate::{NETUID, beacon};

const PALLET: &str = "Commitments";
const SEALED: &str = "TimelockEncrypted";
const SPACE_PER_EPOCH: u64 = 3100;
const OPENED_KEPT: usize = 10;

/// Of one hotkey.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Commitments {
    /// The newest: its block and its fields.
    pub newest: Option<(u64, Vec<Variant<()>>)>,
    /// Plaintexts, and the blocks that opened them.
    pub opened: Vec<(Vec<u8>, u64)>,
    pub space_used: u64,
}

pub(crate) fn info(fields: &[Variant<()>]) -> Value {
    let fields = fields.iter().map(|field| Value::variant(&field.name, field.values.clone()));
    Value::named_composite([("fields", list([list(fields)]))])
}

impl State {
    pub fn set_commitment(&mut self, hotkey: AccountId, netuid: u16, info: &Value) -> Dispatch {
        let fault = |name| Fault::of(PALLET, name);
        self.uid_of(netuid, &hotkey).ok_or(fault("AccountNotAllowedCommit"))?;
        let mut fields = Vec::new();
        collect_fields(info, &mut fields);
        if fields.len() > 3 {
            return Err(fault("TooManyFieldsInCommitmentInfo"));
        } else if fields.iter().any(|field| field.name == "TimelockRevealFailed") {
            return Err(fault("TimelockRevealFailedNotAllowed"));
        }
        let commitments = self.commitments.entry(hotkey).or_default();
        commitments.space_used += fields.iter().map(|field| bytes(field).len() as u64).sum::<u64>().max(100);
        if commitments.space_used > SPACE_PER_EPOCH {
            return Err(fault("SpaceLimitExceeded"));
        }
        let round = fields.iter().find_map(reveal_round);
        commitments.newest = Some((self.block, fields));
        let who = [number(netuid), Value::from_bytes(hotkey)].into_iter().chain(round.map(number));
        Ok(vec![event(PALLET, if round.is_some() { "TimelockCommitment" } else { "Commitment" }, who)])
    }

    /// A field that fails to open is marked where the runtime has a mark for it, and vanishes where it has not.
    pub fn open_commitments(&mut self, codec: &Codec) -> Vec<Value> {
        let (newest_round, mut events) = (self.drand_round(), Vec::new());
        for (hotkey, Commitments { newest, opened, .. }) in &mut self.commitments {
            let Some((_, fields)) = newest else { continue };
            let (before, mut has_opened) = (fields.len(), false);
            fields.retain_mut(|field| {
                let Some(round) = reveal_round(field).filter(|round| *round <= newest_round) else { return true };
                let plaintext = beacon::open(&bytes(field), round);
                let is_marked = plaintext.is_none() && codec.has_event(PALLET, "CommitmentRevealFailed");
                has_opened |= plaintext.is_some();
                opened.extend(plaintext.map(|plaintext| (plaintext, self.block)));
                field.name = "TimelockRevealFailed".into();
                is_marked
            });
            opened.drain(..opened.len().saturating_sub(OPENED_KEPT));
            let who = [number(NETUID), Value::from_bytes(hotkey)];
            events.extend(has_opened.then(|| event(PALLET, "CommitmentRevealed", who)));
            if fields.is_empty() && before > 0 {
                *newest = None;
            }
        }
        events
    }
}

fn collect_fields(value: &Value, fields: &mut Vec<Variant<()>>) {
    match &value.value {
        ValueDef::Composite(parts) => parts.values().for_each(|part| collect_fields(part, fields)),
        ValueDef::Variant(field) => fields.push(field.clone()),
        _ => {}
    }
}

fn reveal_round(field: &Variant<()>) -> Option<u64> {
    field.values.values().nth(1).filter(|_| field.name == SEALED)?.as_u128()?.try_into().ok()
}

fn bytes(field: &Variant<()>) -> Vec<u8> {
    fn flatten(value: &Value) -> Vec<u8> {
        match &value.value {
            ValueDef::Composite(parts) => parts.values().flat_map(flatten).collect(),
            _ => value.as_u128().map(|byte| byte as u8).into_iter().collect(),
        }
    }
    field.values.values().next().map(flatten).unwrap_or_default()
}
