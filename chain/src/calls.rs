//! The calls that the client signs.

use scale_value::Value;
pub use scrutineer_chain_types::PAYLOAD_LIMIT;
use scrutineer_config::{Account, Hotkey, Position, Rao};

use crate::state::number;
use crate::transaction::{Call, OnLapse};
use crate::{ChainError, Client, Keypair, Submitted, Subnet, names, timelocked};

const MOST_FIELDS: usize = 3;
const RAW_FIELD_BYTES: usize = 128;
const BIG_RAW_FIELD_BYTES: usize = 512;

impl Client {
    /// Returns once its block is final, as [`Submitted::included`] does.
    pub async fn transfer(
        &self,
        from: &Keypair,
        to: Account,
        amount: Rao,
    ) -> Result<Position, ChainError> {
        let call = transfer_call(to, amount);
        let submitted = self.submit(from, call, OnLapse::SignAgain, None).await?;
        submitted.included().await
    }

    /// Returns once its block is final, as [`Submitted::included`] does.
    pub async fn set_commitment(
        &self,
        hotkey: &Keypair,
        payload: &[u8],
    ) -> Result<Position, ChainError> {
        let call = self.commitment_call(payload)?;
        let submitted = self.submit(hotkey, call, OnLapse::SignAgain, None).await?;
        submitted.included().await
    }

    /// Sends (uid, value) pairs, timelocked or in the clear as `subnet` demands. Ask
    /// [`Subnet::check_weights`] first.
    pub async fn send_weights<'a>(
        &'a self,
        hotkey: &'a Keypair,
        subnet: &Subnet,
        weights: &[(u16, u16)],
        version_key: u64,
    ) -> Result<Submitted<'a>, ChainError> {
        let call = if subnet.commit_reveal {
            self.timelocked_weights_call(hotkey.hotkey(), subnet, weights, version_key)?
        } else {
            self.clear_weights_call(subnet, weights, version_key)
        };
        self.submit(hotkey, call, OnLapse::GiveUp, None).await
    }

    pub(crate) fn commitment_call(&self, payload: &[u8]) -> Result<Call, ChainError> {
        if payload.len() > PAYLOAD_LIMIT {
            return Err(ChainError::PayloadTooLong(payload.len()));
        }

        // The list of fields is a `BoundedVec`, which wraps the list itself.
        let fields = Value::unnamed_composite(commitment_fields(payload));
        let info = Value::named_composite([("fields", Value::unnamed_composite([fields]))]);
        Ok(Call {
            name: names::SET_COMMITMENT,
            arguments: vec![self.netuid(), info],
        })
    }

    fn timelocked_weights_call(
        &self,
        hotkey: Hotkey,
        subnet: &Subnet,
        weights: &[(u16, u16)],
        version_key: u64,
    ) -> Result<Call, ChainError> {
        let drand = &self.settings.drand;
        let earlier_rounds: &[u64] = match &subnet.validator {
            Some(validator) => &validator.sealed_to,
            None => &[],
        };
        let round = subnet
            .epoch
            .reveal_round_after(earlier_rounds, self.settings.block_ms, drand);

        let plaintext = timelocked::plaintext(hotkey, weights, version_key);
        let sealed = timelocked::seal(&plaintext, round, drand)?;
        Ok(Call {
            name: names::COMMIT_WEIGHTS,
            arguments: vec![
                self.netuid(),
                number(subnet.mechanism),
                Value::from_bytes(sealed),
                number(round),
                number(timelocked::VERSION),
            ],
        })
    }

    fn clear_weights_call(
        &self,
        subnet: &Subnet,
        weights: &[(u16, u16)],
        version_key: u64,
    ) -> Call {
        let uids = Value::unnamed_composite(weights.iter().map(|(uid, _)| number(*uid)));
        let values = Value::unnamed_composite(weights.iter().map(|(_, value)| number(*value)));
        Call {
            name: names::SET_WEIGHTS,
            arguments: vec![
                self.netuid(),
                number(subnet.mechanism),
                uids,
                values,
                number(version_key),
            ],
        }
    }
}

pub(crate) fn transfer_call(to: Account, amount: Rao) -> Call {
    let recipient = Value::unnamed_variant("Id", [Value::from_bytes(to.0)]);
    Call {
        name: names::TRANSFER,
        arguments: vec![recipient, number(amount.0)],
    }
}

/// Other readers know only `Raw` fields, so `BigRaw` is kept for what does not fit in those.
fn commitment_fields(payload: &[u8]) -> Vec<Value> {
    if payload.len() <= MOST_FIELDS * RAW_FIELD_BYTES {
        // Each length has a variant of its own, up to `Raw128`.
        payload
            .chunks(RAW_FIELD_BYTES)
            .map(|piece| field(format!("Raw{}", piece.len()), piece))
            .collect()
    } else {
        payload
            .chunks(BIG_RAW_FIELD_BYTES)
            .map(|piece| field("BigRaw".into(), piece))
            .collect()
    }
}

fn field(variant: String, bytes: &[u8]) -> Value {
    Value::unnamed_variant(variant, [Value::from_bytes(bytes)])
}
