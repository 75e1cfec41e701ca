//! The calls that the client signs.

use scale_value::Value;
use scrutineer_config::{Account, Position, Rao};

use crate::client::number;
use crate::transaction::OnLapse;
use crate::{ChainError, Client, Keypair, Submitted, Subnet, names, timelocked};

/// The most bytes that one commitment holds.
pub const PAYLOAD_LIMIT: usize = 1536;

pub(crate) fn transfer_arguments(to: Account, amount: Rao) -> Vec<Value> {
    vec![
        Value::unnamed_variant("Id", [Value::from_bytes(to.0)]),
        number(amount.0),
    ]
}

impl Client {
    /// Returns once its block is final, as [`Submitted::included`] does.
    pub async fn transfer(
        &self,
        from: &Keypair,
        to: Account,
        amount: Rao,
    ) -> Result<Position, ChainError> {
        self.submit(
            from,
            names::TRANSFER,
            transfer_arguments(to, amount),
            OnLapse::SignAgain,
        )
        .await?
        .included()
        .await
    }

    /// Returns once its block is final, as [`Submitted::included`] does.
    pub async fn set_commitment(
        &self,
        hotkey: &Keypair,
        payload: &[u8],
    ) -> Result<Position, ChainError> {
        let arguments = self.commitment_arguments(payload)?;
        self.submit(hotkey, names::SET_COMMITMENT, arguments, OnLapse::SignAgain)
            .await?
            .included()
            .await
    }

    pub(crate) fn commitment_arguments(&self, payload: &[u8]) -> Result<Vec<Value>, ChainError> {
        let field =
            |name: String, piece: &[u8]| Value::unnamed_variant(name, [Value::from_bytes(piece)]);
        // Other readers know only `Raw` fields, so `BigRaw` is kept for what does not fit in three.
        let fields: Vec<_> = match payload.len() {
            0..=384 => payload
                .chunks(128)
                .map(|piece| field(format!("Raw{}", piece.len()), piece))
                .collect(),
            385..=PAYLOAD_LIMIT => payload
                .chunks(512)
                .map(|piece| field("BigRaw".into(), piece))
                .collect(),
            length => return Err(ChainError::PayloadTooLong(length)),
        };
        let info = Value::named_composite([(
            "fields",
            Value::unnamed_composite([Value::unnamed_composite(fields)]),
        )]);
        Ok(vec![self.netuid(), info])
    }

    /// Sends (uid, value) pairs, timelocked or in the clear as `subnet` demands. Ask [`Subnet::check_weights`] first.
    pub async fn send_weights<'a>(
        &'a self,
        hotkey: &'a Keypair,
        subnet: &Subnet,
        weights: &[(u16, u16)],
        version_key: u64,
    ) -> Result<Submitted<'a>, ChainError> {
        let (call, rest) = if subnet.commit_reveal {
            let earlier = subnet
                .validator
                .as_ref()
                .map_or(&[][..], |validator| &validator.sealed_to);
            let round = subnet.epoch.reveal_round_after(
                earlier,
                self.settings.block_ms,
                &self.settings.drand,
            );
            let plaintext = timelocked::plaintext(hotkey.hotkey(), weights, version_key);
            let sealed =
                Value::from_bytes(timelocked::seal(&plaintext, round, &self.settings.drand)?);
            (
                names::COMMIT_WEIGHTS,
                [sealed, number(round), number(timelocked::VERSION)],
            )
        } else {
            let uids = Value::unnamed_composite(weights.iter().map(|(uid, _)| number(*uid)));
            let values = Value::unnamed_composite(weights.iter().map(|(_, value)| number(*value)));
            (names::SET_WEIGHTS, [uids, values, number(version_key)])
        };
        let arguments = [self.netuid(), number(subnet.mechanism)]
            .into_iter()
            .chain(rest)
            .collect();
        self.submit(hotkey, call, arguments, OnLapse::GiveUp).await
    }
}
