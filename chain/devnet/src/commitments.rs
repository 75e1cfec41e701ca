//! The Commitments pallet: plain commitments and channels, their quotas, and the opening of
//! timelocked fields.

use scale_value::{Value, ValueDef, Variant};

use crate::codec::{COMMITMENTS, CallError, Codec, event, list, number};
use crate::primitives::AccountId;
use crate::state::{DispatchResult, SUBTENSORS_ACCOUNT, State};
use crate::{NETUID, beacon};

const SEALED: &str = "TimelockEncrypted";
const REVEAL_FAILED: &str = "TimelockRevealFailed";
const MAX_FIELDS: usize = 3;
const LONGEST_BIG_RAW: usize = 512;
const LONGEST_SEALED: usize = 1024;
/// The bytes that a hotkey may commit to one slot in an epoch.
const SPACE_PER_EPOCH: u64 = 3100;
/// A smaller commitment counts as this many bytes.
const LEAST_SPACE: u64 = 100;
/// How many plaintexts a slot keeps.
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
    pub max_burn: u64,
}

/// What one hotkey has committed to one slot.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Commitments {
    pub newest: Option<Commitment>,
    /// Oldest first.
    pub opened: Vec<Opened>,
    /// The epoch of the newest, and the bytes that were committed in it.
    pub quota_epoch: u64,
    pub space_used: u64,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Commitment {
    pub block: u64,
    pub fields: Vec<Variant<()>>,
}

/// A timelocked field's plaintext, and the block that opened it.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Opened {
    pub plaintext: Vec<u8>,
    pub block: u64,
}

/// The fields as the pallet's `CommitmentInfo`.
pub(crate) fn info(fields: &[Variant<()>]) -> Value {
    let fields = fields
        .iter()
        .map(|field| Value::variant(&field.name, field.values.clone()));
    Value::named_composite([("fields", list([list(fields)]))])
}

/// The runtime cannot decode a call with a longer field, and metadata does not show those bounds.
pub(crate) fn fits_the_bounds(info: &Value) -> bool {
    fields_in(info).iter().all(|field| {
        let bytes = payload(field).len();
        match field.name.as_str() {
            "BigRaw" => bytes <= LONGEST_BIG_RAW,
            SEALED => bytes <= LONGEST_SEALED,
            _ => true,
        }
    })
}

fn pallet_error(name: &str) -> CallError {
    CallError::module(COMMITMENTS, name)
}

impl State {
    pub fn set_commitment(
        &mut self,
        hotkey: AccountId,
        netuid: u16,
        info: &Value,
    ) -> DispatchResult {
        if self.burns_commitments && netuid == NETUID {
            return Err(pallet_error("FreeCommitmentDisabled"));
        }
        if self.uid_of(netuid, &hotkey).is_none() {
            return Err(pallet_error("AccountNotAllowedCommit"));
        }
        Ok(vec![self.store_commitment(hotkey, Slot::Plain, info)?])
    }

    pub fn set_channel_commitment(
        &mut self,
        coldkey: AccountId,
        call: &ChannelCommitment,
    ) -> DispatchResult {
        let ChannelCommitment {
            netuid,
            mechanism,
            channel,
            hotkey,
            max_burn,
            ..
        } = *call;
        if !self.has_mechanism(netuid, mechanism) {
            return Err(pallet_error("MechanismDoesNotExist"));
        }
        let uid = self
            .uid_of(netuid, &hotkey)
            .ok_or(pallet_error("AccountNotAllowedCommit"))?;
        if self.coldkey_of(uid) != coldkey {
            return Err(pallet_error("AccountNotAuthorized"));
        }

        let mut events = Vec::new();
        let mut burn = 0;
        if self.burns_commitments && mechanism == 0 && channel == 0 {
            if max_burn < BURN_RAO {
                return Err(pallet_error("BurnPriceLimitExceeded"));
            }
            burn = BURN_RAO;
            events.extend(self.transfer(coldkey, SUBTENSORS_ACCOUNT, burn, true)?);
        }

        let slot = Slot::Channel { mechanism, channel };
        events.push(self.store_commitment(hotkey, slot, &call.info)?);
        events.push(burn_receipt(call, coldkey, burn));
        Ok(events)
    }

    /// Returns the event, which is the same for every slot.
    fn store_commitment(
        &mut self,
        hotkey: AccountId,
        slot: Slot,
        info: &Value,
    ) -> Result<Value, CallError> {
        let fields = fields_in(info);
        if fields.len() > MAX_FIELDS {
            return Err(pallet_error("TooManyFieldsInCommitmentInfo"));
        }
        if fields.iter().any(|field| field.name == REVEAL_FAILED) {
            return Err(pallet_error("TimelockRevealFailedNotAllowed"));
        }

        let round = fields.iter().find_map(reveal_round);
        let commitments = self.commitments.entry((hotkey, slot)).or_default();
        commitments.use_space(self.epoch, &fields)?;
        commitments.newest = Some(Commitment {
            block: self.block,
            fields,
        });

        let netuid = number(NETUID);
        let who = Value::from_bytes(hotkey);
        Ok(match round {
            Some(round) => event(
                COMMITMENTS,
                "TimelockCommitment",
                [netuid, who, number(round)],
            ),
            None => event(COMMITMENTS, "Commitment", [netuid, who]),
        })
    }

    pub fn move_channels(&mut self, old: AccountId, new: AccountId) {
        for ((holder, slot), commitments) in std::mem::take(&mut self.commitments) {
            let moves = holder == old && slot != Slot::Plain;
            let holder = if moves { new } else { holder };
            self.commitments.insert((holder, slot), commitments);
        }
    }

    /// Plain commitments open at the start of a block.
    pub fn open_plain_commitments(&mut self, codec: &Codec) -> Vec<Value> {
        let round = self.drand_round();
        let mut events = Vec::new();
        for ((hotkey, slot), commitments) in &mut self.commitments {
            if *slot != Slot::Plain {
                continue;
            }
            let opened = commitments.open(round, self.block, codec);
            for _ in 0..opened {
                let fields = [number(NETUID), Value::from_bytes(*hotkey)];
                events.push(event(COMMITMENTS, "CommitmentRevealed", fields));
            }
        }
        events
    }

    /// Channels open at the end of a block.
    pub fn open_channels(&mut self, codec: &Codec) -> Vec<Value> {
        let round = self.drand_round();
        let mut events = Vec::new();
        for ((hotkey, slot), commitments) in &mut self.commitments {
            let Slot::Channel { mechanism, channel } = *slot else {
                continue;
            };
            let opened = commitments.open(round, self.block, codec);
            for _ in 0..opened {
                let who = Value::from_bytes(*hotkey);
                let fields = [number(NETUID), number(mechanism), number(channel), who];
                events.push(event(COMMITMENTS, "ChannelCommitmentRevealed", fields));
            }
        }
        events
    }
}

/// Every commitment to a channel has this event, even if it burned nothing.
fn burn_receipt(call: &ChannelCommitment, coldkey: AccountId, burn: u64) -> Value {
    let tao_paid = number(burn);
    let alpha_recycled = number(0u8);
    let next_price = number(burn);
    let receipt_number = number(0u8);
    let content_hash = Value::from_bytes([0u8; 32]);
    let fields = [
        number(call.netuid),
        number(call.mechanism),
        number(call.channel),
        Value::from_bytes(call.hotkey),
        Value::from_bytes(coldkey),
        tao_paid,
        alpha_recycled,
        next_price,
        receipt_number,
        content_hash,
    ];
    event(COMMITMENTS, "CommitmentBurned", fields)
}

impl Commitments {
    /// Counts the fields against the epoch's quota, and fails if they exceed it.
    fn use_space(&mut self, epoch: u64, fields: &[Variant<()>]) -> Result<(), CallError> {
        if self.quota_epoch != epoch {
            self.quota_epoch = epoch;
            self.space_used = 0;
        }

        let size: u64 = fields.iter().map(|field| payload(field).len() as u64).sum();
        self.space_used += size.max(LEAST_SPACE);
        if self.space_used > SPACE_PER_EPOCH {
            return Err(pallet_error("SpaceLimitExceeded"));
        }
        Ok(())
    }

    /// Opens the fields whose round has come, and returns how many opened.
    ///
    /// A field that opens leaves the commitment. One that fails stays, marked as failed, if the
    /// runtime has such a mark, and is dropped if it has not.
    fn open(&mut self, newest_round: u64, block: u64, codec: &Codec) -> usize {
        let Some(newest) = &mut self.newest else {
            return 0;
        };
        let had_fields = !newest.fields.is_empty();

        let mut opened = Vec::new();
        for mut field in std::mem::take(&mut newest.fields) {
            let Some(round) = reveal_round(&field).filter(|round| *round <= newest_round) else {
                newest.fields.push(field);
                continue;
            };
            if let Some(plaintext) = beacon::open(&payload(&field), round) {
                opened.push(Opened { plaintext, block });
            } else if codec.has_event(COMMITMENTS, "CommitmentRevealFailed") {
                field.name = REVEAL_FAILED.into();
                newest.fields.push(field);
            }
        }
        if had_fields && newest.fields.is_empty() {
            self.newest = None;
        }

        let count = opened.len();
        self.opened.extend(opened);
        let excess = self.opened.len().saturating_sub(OPENED_KEPT);
        self.opened.drain(..excess);
        count
    }
}

/// The fields of a `CommitmentInfo`, from inside the structs and lists that wrap them.
fn fields_in(info: &Value) -> Vec<Variant<()>> {
    match &info.value {
        ValueDef::Composite(parts) => parts.values().flat_map(fields_in).collect(),
        ValueDef::Variant(field) => vec![field.clone()],
        _ => Vec::new(),
    }
}

/// A timelocked field's second value is the drand round that opens it.
fn reveal_round(field: &Variant<()>) -> Option<u64> {
    if field.name != SEALED {
        return None;
    }
    let round = field.values.values().nth(1)?.as_u128()?;
    u64::try_from(round).ok()
}

/// A field's first value is its bytes, whether they are sealed or not.
fn payload(field: &Variant<()>) -> Vec<u8> {
    let first = field.values.values().next();
    first.map(bytes_in).unwrap_or_default()
}

fn bytes_in(value: &Value) -> Vec<u8> {
    match &value.value {
        ValueDef::Composite(parts) => parts.values().flat_map(bytes_in).collect(),
        _ => value.as_u128().map(|byte| byte as u8).into_iter().collect(),
    }
}
