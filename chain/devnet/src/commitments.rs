//! The Commitments pallet: plain commitments and channels, their quotas, and the opening of timelocked fields.

use scale_value::{Value, ValueDef, Variant};

use crate::codec::{Codec, Fault, event, list, number};
use crate::state::{AccountId, Dispatch, SUBTENSORS_ACCOUNT, State};
use crate::{NETUID, beacon};

pub(crate) const PALLET: &str = "Commitments";
const SEALED: &str = "TimelockEncrypted";
const SPACE_PER_EPOCH: u64 = 3100;
const OPENED_KEPT: usize = 10;
/// On a real chain the price floats.
pub(crate) const BURN_RAO: u64 = 100_000_000;

/// Which of a hotkey's commitments.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Slot {
    Plain,
    Channel { mechanism: u8, channel: u8 },
}

/// The arguments of `set_commitment_to`.
#[derive(Debug, Clone)]
pub(crate) struct ChannelCommitment {
    pub netuid: u16,
    pub mechanism: u8,
    pub channel: u8,
    pub hotkey: AccountId,
    pub info: Value,
    pub most_burn: u64,
}

/// Of one hotkey, in one slot.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Commitments {
    /// The newest: its block and its fields.
    pub newest: Option<(u64, Vec<Variant<()>>)>,
    /// Plaintexts, and the blocks that opened them.
    pub opened: Vec<(Vec<u8>, u64)>,
    /// The epoch of the newest, and the bytes that were committed in it.
    pub counted_in: u64,
    pub space_used: u64,
}

pub(crate) fn info(fields: &[Variant<()>]) -> Value {
    let fields = fields
        .iter()
        .map(|field| Value::variant(&field.name, field.values.clone()));
    Value::named_composite([("fields", list([list(fields)]))])
}

fn fault(name: &str) -> Fault {
    Fault::of(PALLET, name)
}

impl State {
    pub fn set_commitment(&mut self, hotkey: AccountId, netuid: u16, info: &Value) -> Dispatch {
        if self.burns_commitments && netuid == NETUID {
            return Err(fault("FreeCommitmentDisabled"));
        }
        self.uid_of(netuid, &hotkey)
            .ok_or(fault("AccountNotAllowedCommit"))?;
        Ok(vec![self.store_commitment(hotkey, Slot::Plain, info)?])
    }

    pub fn set_channel_commitment(
        &mut self,
        coldkey: AccountId,
        call: &ChannelCommitment,
    ) -> Dispatch {
        let ChannelCommitment {
            netuid,
            mechanism,
            channel,
            hotkey,
            most_burn,
            ..
        } = *call;
        if netuid != NETUID || mechanism >= self.rules.mechanisms {
            return Err(fault("MechanismDoesNotExist"));
        }
        let uid = self
            .uid_of(netuid, &hotkey)
            .ok_or(fault("AccountNotAllowedCommit"))?;
        if self.coldkey_of(uid) != coldkey {
            return Err(fault("AccountNotAuthorized"));
        }

        let mut events = Vec::new();
        let mut burn = 0;
        if self.burns_commitments && mechanism == 0 && channel == 0 {
            if most_burn < BURN_RAO {
                return Err(fault("BurnPriceLimitExceeded"));
            }
            burn = BURN_RAO;
            events.extend(self.transfer(coldkey, SUBTENSORS_ACCOUNT, burn, true)?);
        }

        events.push(self.store_commitment(
            hotkey,
            Slot::Channel { mechanism, channel },
            &call.info,
        )?);
        let place = [number(netuid), number(mechanism), number(channel)];
        let keys = [hotkey, coldkey].map(Value::from_bytes);
        // The TAO paid, the alpha recycled, the next price, the receipt's number and the content's hash.
        let receipt = [
            number(burn),
            number(0u8),
            number(burn),
            number(0u8),
            Value::from_bytes([0u8; 32]),
        ];
        events.push(event(
            PALLET,
            "CommitmentBurned",
            place.into_iter().chain(keys).chain(receipt),
        ));
        Ok(events)
    }

    /// Its event is the same for every slot.
    fn store_commitment(
        &mut self,
        hotkey: AccountId,
        slot: Slot,
        info: &Value,
    ) -> Result<Value, Fault> {
        let mut fields = Vec::new();
        collect_fields(info, &mut fields);
        if fields.len() > 3 {
            return Err(fault("TooManyFieldsInCommitmentInfo"));
        } else if fields
            .iter()
            .any(|field| field.name == "TimelockRevealFailed")
        {
            return Err(fault("TimelockRevealFailedNotAllowed"));
        }

        let commitments = self.commitments.entry((hotkey, slot)).or_default();
        if commitments.counted_in != self.epoch {
            commitments.counted_in = self.epoch;
            commitments.space_used = 0;
        }
        commitments.space_used += fields
            .iter()
            .map(|field| bytes(field).len() as u64)
            .sum::<u64>()
            .max(100);
        if commitments.space_used > SPACE_PER_EPOCH {
            return Err(fault("SpaceLimitExceeded"));
        }

        let round = fields.iter().find_map(reveal_round);
        commitments.newest = Some((self.block, fields));
        let who = [number(NETUID), Value::from_bytes(hotkey)]
            .into_iter()
            .chain(round.map(number));
        Ok(event(
            PALLET,
            if round.is_some() {
                "TimelockCommitment"
            } else {
                "Commitment"
            },
            who,
        ))
    }

    pub fn move_channels(&mut self, old: AccountId, new: AccountId) {
        for ((holder, slot), commitments) in std::mem::take(&mut self.commitments) {
            let moves = holder == old && slot != Slot::Plain;
            self.commitments
                .insert((if moves { new } else { holder }, slot), commitments);
        }
    }

    /// Plain commitments open at the start of a block.
    pub fn open_plain_commitments(&mut self, codec: &Codec) -> Vec<Value> {
        let round = self.drand_round();
        let mut events = Vec::new();
        for ((hotkey, slot), commitments) in &mut self.commitments {
            if *slot == Slot::Plain {
                let opened = commitments.open(round, self.block, codec);
                for _ in 0..opened {
                    events.push(event(
                        PALLET,
                        "CommitmentRevealed",
                        [number(NETUID), Value::from_bytes(hotkey)],
                    ));
                }
            }
        }
        events
    }

    /// Channels open at its end.
    pub fn open_channels(&mut self, codec: &Codec) -> Vec<Value> {
        let round = self.drand_round();
        let mut events = Vec::new();
        for ((hotkey, slot), commitments) in &mut self.commitments {
            if let Slot::Channel { mechanism, channel } = *slot {
                let opened = commitments.open(round, self.block, codec);
                let who = [
                    number(NETUID),
                    number(mechanism),
                    number(channel),
                    Value::from_bytes(hotkey),
                ];
                events.extend(std::iter::repeat_n(
                    event(PALLET, "ChannelCommitmentRevealed", who),
                    opened,
                ));
            }
        }
        events
    }
}

impl Commitments {
    /// Opens the fields whose round has come, and returns how many opened.
    ///
    /// One that fails is marked where the runtime has a mark for it, and vanishes where it has not.
    fn open(&mut self, newest_round: u64, block: u64, codec: &Codec) -> usize {
        let Some((_, fields)) = &mut self.newest else {
            return 0;
        };
        let had_fields = !fields.is_empty();
        let mut plaintexts = Vec::new();
        fields.retain_mut(|field| {
            let Some(round) = reveal_round(field).filter(|round| *round <= newest_round) else {
                return true;
            };
            let plaintext = beacon::open(&bytes(field), round);
            let is_marked =
                plaintext.is_none() && codec.has_event(PALLET, "CommitmentRevealFailed");
            plaintexts.extend(plaintext);
            field.name = "TimelockRevealFailed".into();
            is_marked
        });
        if had_fields && fields.is_empty() {
            self.newest = None;
        }

        let count = plaintexts.len();
        self.opened
            .extend(plaintexts.into_iter().map(|plaintext| (plaintext, block)));
        self.opened
            .drain(..self.opened.len().saturating_sub(OPENED_KEPT));
        count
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
    field
        .values
        .values()
        .nth(1)
        .filter(|_| field.name == SEALED)?
        .as_u128()?
        .try_into()
        .ok()
}

fn bytes(field: &Variant<()>) -> Vec<u8> {
    fn flatten(value: &Value) -> Vec<u8> {
        match &value.value {
            ValueDef::Composite(parts) => parts.values().flat_map(flatten).collect(),
            _ => value.as_u128().map(|byte| byte as u8).into_iter().collect(),
        }
    }
    field
        .values
        .values()
        .next()
        .map(flatten)
        .unwrap_or_default()
}
