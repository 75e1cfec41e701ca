//! Commitments as a block's events announce them, and the storage that holds their payloads.
//!
//! A hotkey has one plain commitment, which `set_commitment` writes, and one on each channel, which
//! `set_commitment_to` writes. Both calls emit the same event, and no event holds a payload.

use std::collections::BTreeMap;

use parity_scale_codec::{Compact, Decode};
use scale_value::{At, Value, ValueDef};
use scrutineer_config::{Account, BlockNumber, Hotkey, Position};

use crate::client::number;
use crate::error::incompatible;
use crate::events::Event;
use crate::state::{Query, State};
use crate::{ChainError, CommitmentEvent, ListPointer, names};

/// Which of a hotkey's commitments.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Slot {
    Plain,
    Channel { mechanism: u8, channel: u8 },
}

/// Which of a commitment's fields.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Part {
    Clear,
    /// The timelocked ones, which move to another item when they open.
    Opened,
}

impl Slot {
    /// Where btcli commits unless it is told otherwise.
    pub const DEFAULT_CHANNEL: Self = Self::Channel {
        mechanism: 0,
        channel: 0,
    };

    pub fn query(self, part: Part, netuid: u16, hotkey: Hotkey) -> Query {
        let hotkey = Value::from_bytes(hotkey.0.0);
        let item = match (self, part) {
            (Self::Plain, Part::Clear) => names::COMMITMENT_OF,
            (Self::Plain, Part::Opened) => names::OPENED_COMMITMENTS,
            (Self::Channel { .. }, Part::Clear) => names::CHANNEL_COMMITMENT_OF,
            (Self::Channel { .. }, Part::Opened) => names::OPENED_CHANNEL_COMMITMENTS,
        };
        let keys = match self {
            Self::Plain => vec![number(netuid), hotkey],
            Self::Channel { mechanism, channel } => {
                vec![
                    number(names::mechanism_index(netuid, mechanism)),
                    hotkey,
                    number(channel),
                ]
            }
        };
        (item, keys)
    }
}

/// A commitment as far as events tell.
struct Announced {
    position: Position,
    event: u32,
    hotkey: Hotkey,
    slot: Slot,
    part: Part,
    /// Where an event names it. Storage shows only who owns the hotkey at the end of the block.
    coldkey: Option<Account>,
}

impl Announced {
    fn payload_query(&self, netuid: u16) -> Query {
        self.slot.query(self.part, netuid, self.hotkey)
    }

    fn owner_query(&self) -> Query {
        (names::OWNER, vec![Value::from_bytes(self.hotkey.0.0)])
    }

    /// Empty unless this very block wrote one, so that an old commitment never counts again.
    async fn payload(&self, state: &mut State, netuid: u16) -> Result<Vec<u8>, ChainError> {
        let block = self.position.block;
        let query = self.payload_query(netuid);
        let payload = match self.part {
            Part::Clear => {
                let stored = state.try_get(query).await?.map(clear_fields).transpose()?;
                stored
                    .filter(|(written_at, _)| *written_at == block)
                    .map(|(_, payload)| payload)
            }
            Part::Opened => state
                .try_get(query)
                .await?
                .map(|opened| opened_in(block, opened)),
        };

        // A hotkey that is evicted later in the same block takes its commitment with it.
        if payload.is_none() {
            tracing::info!(hotkey = %self.hotkey, %block, "a commitment is not in storage at the end of its block");
        }
        Ok(payload.unwrap_or_default())
    }
}

/// What one block announces for one subnet, in chain order.
pub(crate) struct Announcements {
    netuid: u16,
    heard: Vec<Announced>,
}

impl Announcements {
    pub fn new(netuid: u16) -> Self {
        Self {
            netuid,
            heard: Vec::new(),
        }
    }

    /// Events that tell of no commitment on this subnet are passed over.
    pub fn hear(&mut self, event: &Event, position: Position) -> Result<(), ChainError> {
        let (netuid, hotkey, slot, part, coldkey): (u16, [u8; 32], _, _, _) = match event.name() {
            names::COMMITTED | names::COMMITTED_SEALED => {
                let (netuid, hotkey) = event.first_fields(names::COMMITTED, 2)?;
                (netuid, hotkey, Slot::Plain, Part::Clear, None)
            }
            names::COMMITMENT_OPENED => {
                let (netuid, hotkey) = event.first_fields(names::COMMITMENT_OPENED, 2)?;
                (netuid, hotkey, Slot::Plain, Part::Opened, None)
            }
            names::COMMITTED_TO_CHANNEL => {
                let (netuid, mechanism, channel, hotkey, coldkey): (
                    u16,
                    u8,
                    u8,
                    [u8; 32],
                    [u8; 32],
                ) = event.first_fields(names::COMMITTED_TO_CHANNEL, 5)?;
                // The event just before this one came from the same call, and only looked like a plain commitment.
                self.heard
                    .pop_if(|last| last.slot == Slot::Plain && last.event + 1 == event.index);
                (
                    netuid,
                    hotkey,
                    Slot::Channel { mechanism, channel },
                    Part::Clear,
                    Some(Account(coldkey)),
                )
            }
            names::CHANNEL_COMMITMENT_OPENED => {
                let (netuid, mechanism, channel, hotkey): (u16, u8, u8, [u8; 32]) =
                    event.first_fields(names::CHANNEL_COMMITMENT_OPENED, 4)?;
                (
                    netuid,
                    hotkey,
                    Slot::Channel { mechanism, channel },
                    Part::Opened,
                    None,
                )
            }
            _ => return Ok(()),
        };

        if netuid == self.netuid {
            let hotkey = Hotkey(Account(hotkey));
            self.heard.push(Announced {
                position,
                event: event.index,
                hotkey,
                slot,
                part,
                coldkey,
            });
        }
        Ok(())
    }

    /// A swap clears the old hotkey's owner, who must still count as the payer of what it committed before.
    pub fn keep_owner(&mut self, hotkey: Hotkey, coldkey: Account) {
        for earlier in self
            .heard
            .iter_mut()
            .filter(|earlier| earlier.hotkey == hotkey)
        {
            earlier.coldkey.get_or_insert(coldkey);
        }
    }

    /// It costs one request, or none if nothing was announced.
    pub async fn read(self, state: &mut State) -> Result<Vec<CommitmentEvent>, ChainError> {
        let netuid = self.netuid;
        let standing = newest_in_each_slot(self.heard);
        let mut queries = Vec::new();
        for announced in &standing {
            queries.extend([announced.payload_query(netuid), announced.owner_query()]);
        }
        state.prefetch(queries).await?;

        let mut commitments = Vec::new();
        for announced in standing {
            let payload = announced.payload(state, netuid).await?;
            if payload.is_empty() || is_misplaced_list(&announced, &payload) {
                continue;
            }

            let coldkey = match announced.coldkey {
                Some(coldkey) => coldkey,
                None => Account(state.get(announced.owner_query()).await?),
            };
            let Announced {
                position,
                event,
                hotkey,
                ..
            } = announced;
            commitments.push(CommitmentEvent {
                position,
                event,
                hotkey,
                coldkey,
                payload,
            });
        }
        Ok(commitments)
    }
}

/// Storage shows only the last that a block writes to a slot.
fn newest_in_each_slot(heard: Vec<Announced>) -> Vec<Announced> {
    let mut newest = BTreeMap::new();
    for announced in heard {
        newest.insert(
            (announced.hotkey, announced.slot, announced.part),
            announced,
        );
    }

    let mut standing = Vec::from_iter(newest.into_values());
    standing.sort_by_key(|announced| announced.event);
    standing
}

/// Miners and new validators look for the list in the clear fields of the plain commitment. If running validators
/// took one from anywhere else, they would follow other campaigns than the rest.
fn is_misplaced_list(announced: &Announced, payload: &[u8]) -> bool {
    let is_where_lists_are = announced.slot == Slot::Plain && announced.part == Part::Clear;
    !is_where_lists_are && ListPointer::decode(payload).is_some()
}

/// A stored commitment's block, and its `Raw` and `BigRaw` fields, joined.
pub(crate) fn clear_fields(stored: Value) -> Result<(BlockNumber, Vec<u8>), ChainError> {
    let block = stored.at("block").and_then(Value::as_u128);
    let block = block.ok_or_else(|| incompatible(names::COMMITMENT_OF, "it has no `block`"))?;
    let info = stored
        .at("info")
        .ok_or_else(|| incompatible(names::COMMITMENT_OF, "it has no `info`"))?;

    let mut payload = Vec::new();
    collect_raw(info, false, &mut payload);
    Ok((BlockNumber(block as u64), payload))
}

/// Walks by shape, so that new wrappers and new kinds of field change nothing.
fn collect_raw(value: &Value, inside_raw: bool, payload: &mut Vec<u8>) {
    match &value.value {
        ValueDef::Composite(parts) => parts
            .values()
            .for_each(|part| collect_raw(part, inside_raw, payload)),
        ValueDef::Variant(field) if field.name.starts_with("Raw") || field.name == "BigRaw" => {
            field
                .values
                .values()
                .for_each(|part| collect_raw(part, true, payload));
        }
        ValueDef::Primitive(_) if inside_raw => {
            payload.extend(value.as_u128().and_then(|byte| u8::try_from(byte).ok()))
        }
        _ => {}
    }
}

/// One of the SDK's helpers puts a SCALE length before the text, and the other does not.
fn opened_in(block: BlockNumber, opened: Vec<(Vec<u8>, u64)>) -> Vec<u8> {
    let fields = opened
        .iter()
        .filter(|(_, at)| *at == block.0)
        .map(|(field, _)| {
            let mut rest = &field[..];
            let has_length = Compact::<u32>::decode(&mut rest)
                .is_ok_and(|Compact(length)| length as usize == rest.len());
            if has_length { rest } else { field }
        });
    fields.flatten().copied().collect()
}
