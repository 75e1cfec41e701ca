//! Gets one call onto the chain, once. Its fate is read from finalized blocks, never from a socket that may drop.
//!
//! All the signed forms that may be in a pool share one nonce, so at most one can land. Another nonce is taken
//! only when the chain shows that none of them has landed and none still can.

use std::time::Duration;

use scale_value::{At, Value, ValueDef};
use scrutineer_config::{Account, BlockNumber, Position};
use serde::{Deserialize, Serialize};
use serde_json::json;
use subxt::config::DefaultExtrinsicParamsBuilder;
use tokio::time::Instant;

use crate::error::{describe, incompatible, request_failed};
use crate::follow::block_hashes;
use crate::names::{self, Name};
use crate::needs::{self, Need};
use crate::runtime::Runtime;
use crate::socket::{Hex, Socket};
use crate::state::{EVENTS, State};
use crate::{
    BlockHash, ChainError, Client, Keypair, Recorder, Sent, events, pool_errors, safe_mode,
};

/// A transaction can be included for this many blocks after the finalized one at which it was signed.
pub const ERA_BLOCKS: u64 = 32;
/// A pool may lose a transaction, and a new endpoint may never have seen it.
const RESEND_AFTER_BLOCKS: u64 = 6;
const MOST_NONCES: u32 = 3;
/// The pool's words for a refusal that signing again can mend.
const PASSING_REFUSALS: [&str; 4] = [
    "Priority is too low",
    "outdated",
    "bad signature",
    "ancient birth",
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum OnLapse {
    SignAgain,
    /// The call's arguments go stale, so the caller must make them afresh.
    GiveUp,
}

/// A call that has been handed to an endpoint. Dropping it does not take the call back.
#[must_use]
pub struct Submitted<'a> {
    client: &'a Client,
    signer: &'a Keypair,
    call: Name,
    arguments: Vec<Value>,
    on_lapse: OnLapse,
    nonces_taken: u32,
    out: Option<Out>,
    record: Option<Recorder<'a>>,
}

/// What may be in a pool.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Out {
    nonce: u64,
    /// One for each runtime that it was signed for, the newest last.
    forms: Vec<Hex>,
    spec_version: u32,
    /// The finalized block at which its era begins.
    born: (BlockNumber, BlockHash),
    /// No block up to this one includes it.
    absent_until: BlockNumber,
    sent_at: BlockNumber,
}

impl Client {
    pub(crate) async fn submit<'a>(
        &'a self,
        signer: &'a Keypair,
        call: Name,
        arguments: Vec<Value>,
        on_lapse: OnLapse,
    ) -> Result<Submitted<'a>, ChainError> {
        Submitted::new(self, signer, call, arguments, on_lapse)
            .handed_over()
            .await
    }
}

impl<'a> Submitted<'a> {
    pub(crate) fn new(
        client: &'a Client,
        signer: &'a Keypair,
        call: Name,
        arguments: Vec<Value>,
        on_lapse: OnLapse,
    ) -> Self {
        Self {
            client,
            signer,
            call,
            arguments,
            on_lapse,
            nonces_taken: 0,
            out: None,
            record: None,
        }
    }

    pub(crate) fn recorded_by(self, record: Recorder<'a>) -> Self {
        Self {
            record: Some(record),
            ..self
        }
    }

    pub(crate) async fn handed_over(mut self) -> Result<Self, ChainError> {
        self.hand_over().await.map(|()| self)
    }

    fn write_down(&self, out: &Out) -> Result<(), ChainError> {
        let Some(record) = self.record else {
            return Ok(());
        };
        let sent = Sent {
            signer: self.signer.account(),
            out: out.clone(),
        };
        record(&sent).map_err(|error| ChainError::Unrecorded(error.to_string()))
    }

    /// The call's place once its block is final, or the runtime's name for its failure.
    ///
    /// It outlasts lost sockets and endpoints. Only after [`ChainError::FinalityTimeout`] can the call still land.
    pub async fn included(mut self) -> Result<Position, ChainError> {
        let client = self.client;
        let patience = client.block_time() * ERA_BLOCKS as u32
            + Duration::from_secs(client.settings.timeout_s) * 2;
        let (mut seen, mut moved_at) = (BlockNumber(0), Instant::now());
        while moved_at.elapsed() < patience {
            let Some(out) = &self.out else {
                self.hand_over().await?;
                continue;
            };
            if out.absent_until > seen {
                (seen, moved_at) = (out.absent_until, Instant::now());
            }
            match self.look().await {
                Ok(Some(outcome)) => return outcome,
                Ok(None) => {}
                Err(error) => {
                    tracing::debug!("cannot look for the transaction: {error}");
                    tokio::time::sleep(client.block_time()).await;
                }
            }
        }
        Err(ChainError::FinalityTimeout)
    }

    /// Signs with a fresh nonce until a pool takes the call, or may have. After an error, nothing is out.
    async fn hand_over(&mut self) -> Result<(), ChainError> {
        let client = self.client;
        let mut refusal = ChainError::Refused("other transactions kept taking its nonce".into());
        while self.nonces_taken < MOST_NONCES {
            self.nonces_taken += 1;
            let out = client.read_head(|state| self.sign_afresh(state)).await?;
            self.write_down(&out)?;
            match send(client, &out).await {
                Err(ChainError::Refused(why))
                    if PASSING_REFUSALS.iter().any(|words| why.contains(words)) =>
                {
                    tracing::info!("signing again, since the pool answered: {why}");
                    refusal = ChainError::Refused(why);
                    let _ = client.next_head(out.born.0.next()).await;
                }
                Err(ChainError::Refused(why)) if !why.contains("Already Imported") => {
                    return Err(ChainError::Refused(pool_errors::explained(why)));
                }
                // An endpoint that failed may have passed it on first.
                Ok(()) | Err(_) => {
                    self.out = Some(out);
                    return Ok(());
                }
            }
        }
        Err(refusal)
    }

    async fn sign_afresh(&self, state: State) -> Result<Out, ChainError> {
        let runtime = self.client.runtimes.for_signing(&state.socket).await?;
        // Unlike the account's own nonce, this one comes after those that wait in the pool.
        let nonce = state
            .socket
            .request("system_accountNextIndex", json!([self.signer.account()]))
            .await?;
        let born = (state.number, state.hash);
        let (forms, spec_version) = (
            vec![self.sign(&runtime, nonce, born)?],
            runtime.version.spec_version,
        );
        Ok(Out {
            nonce,
            forms,
            spec_version,
            born,
            absent_until: state.number,
            sent_at: state.number,
        })
    }

    fn sign(
        &self,
        runtime: &Runtime,
        nonce: u64,
        born: (BlockNumber, BlockHash),
    ) -> Result<Hex, ChainError> {
        needs::check(runtime, &[Need::Call(self.call)])?;
        let payload = subxt::dynamic::tx(self.call.0, self.call.1, self.arguments.clone());
        let terms = DefaultExtrinsicParamsBuilder::new()
            .nonce(nonce)
            .mortal_from_unchecked(ERA_BLOCKS, born.0.0, born.1.into());
        let signable = runtime
            .codec
            .transactions()
            .create_signable_offline(&payload, terms.build());
        let signed = signable.and_then(|mut signable| signable.sign(self.signer));
        signed
            .map(|signed| Hex(signed.into_encoded()))
            .map_err(|error| incompatible(self.call, error))
    }

    /// Waits for another finalized block, and returns the outcome if the call has one by then.
    async fn look(&mut self) -> Result<Option<Result<Position, ChainError>>, ChainError> {
        let (client, account) = (self.client, self.signer.account());
        let Some(out) = &self.out else {
            return Ok(None);
        };
        if client.next_head(out.absent_until.next()).await? <= out.absent_until {
            return Ok(None);
        }
        let read = |state: State| async move {
            let socket = state.socket.clone();
            let seen = sight(state, account, out).await?;
            let Some((position, hash)) = seen.found else {
                return Ok((seen, None));
            };
            let mut at_inclusion = State::open(socket, &client.runtimes, hash, &[&EVENTS]).await?;
            let outcome = match outcome_of(&mut at_inclusion, position)? {
                Err(ChainError::Dispatch(name)) => Err(ChainError::Dispatch(
                    safe_mode::explained(&mut at_inclusion, name).await?,
                )),
                other => other,
            };
            Ok((seen, Some(outcome)))
        };
        let (
            Sighting {
                head,
                spec_version,
                is_spent,
                is_over,
                ..
            },
            outcome,
        ) = client.read_head(read).await?;
        let has_lapsed = is_over && !is_spent;
        if outcome.is_some() {
            return Ok(outcome);
        } else if has_lapsed
            && (self.on_lapse == OnLapse::GiveUp || self.nonces_taken == MOST_NONCES)
        {
            return Ok(Some(Err(ChainError::Lapsed)));
        } else if is_over {
            tracing::info!(
                "signing again, since {}",
                if is_spent {
                    "its nonce was taken"
                } else {
                    "it has lapsed"
                }
            );
            self.out = None;
            return Ok(None);
        }

        let mut upgraded = None;
        if spec_version > out.spec_version {
            let runtime = client
                .with_endpoint(async |socket| client.runtimes.for_signing(&socket).await)
                .await?;
            let form = self.sign(&runtime, out.nonce, out.born)?;
            self.write_down(&Out {
                forms: [&out.forms[..], std::slice::from_ref(&form)].concat(),
                ..out.clone()
            })?;
            upgraded = Some(form);
        }
        let Some(out) = &mut self.out else {
            return Ok(None);
        };
        out.spec_version = out.spec_version.max(spec_version);
        let is_overdue = head.since(out.sent_at) >= RESEND_AFTER_BLOCKS;
        if is_overdue && client.endpoints.len() > 1 {
            let suspicion = request_failed("a transaction that it took is in no block yet");
            let _: Result<(), _> = client.with_endpoint(async |_| Err(suspicion)).await;
        }
        if is_overdue || upgraded.is_some() {
            out.forms.extend(upgraded);
            out.sent_at = head;
            // A refusal proves nothing now: it may come because an earlier copy is in a block.
            let _ = send(client, out).await;
        }
        out.absent_until = out.absent_until.max(head);
        Ok(None)
    }
}

pub(crate) async fn send(client: &Client, out: &Out) -> Result<(), ChainError> {
    let form = out.forms.last();
    client
        .with_endpoint(async |socket| {
            socket
                .request::<Hex>("author_submitExtrinsic", json!([form]))
                .await
        })
        .await?;
    Ok(())
}

/// What one finalized block shows of a call.
#[derive(Clone, Copy)]
pub(crate) struct Sighting {
    pub head: BlockNumber,
    spec_version: u32,
    is_spent: bool,
    /// The call is in a block, or never will be.
    pub is_over: bool,
    pub found: Option<(Position, BlockHash)>,
}

pub(crate) async fn sight(
    mut state: State,
    signer: Account,
    out: &Out,
) -> Result<Sighting, ChainError> {
    let account = state
        .get::<Value>((names::ACCOUNT, vec![Value::from_bytes(signer.0)]))
        .await?;
    let nonce = account.at("nonce").and_then(Value::as_u128);
    let is_spent =
        nonce.ok_or_else(|| incompatible(names::ACCOUNT, "it has no nonce"))? > out.nonce.into();
    let (head, spec_version) = (state.number, state.runtime.version.spec_version);
    // An account that is emptied loses its nonce, so the blocks are searched before a lapse is believed.
    let is_over = is_spent || head.since(out.born.0) >= ERA_BLOCKS;
    let found = if is_over {
        search(&state.socket, out, head).await?
    } else {
        None
    };
    Ok(Sighting {
        head,
        spec_version,
        is_spent,
        is_over,
        found,
    })
}

/// Compares bytes, so that no other signer's extrinsic has to decode.
async fn search(
    socket: &Socket,
    out: &Out,
    head: BlockNumber,
) -> Result<Option<(Position, BlockHash)>, ChainError> {
    #[derive(Deserialize)]
    struct Reply {
        block: Body,
    }
    #[derive(Deserialize)]
    struct Body {
        extrinsics: Vec<Hex>,
    }
    // The newest block is the likeliest.
    let (first, count) = (out.born.0.next(), head.since(out.born.0).min(ERA_BLOCKS));
    for (offset, hash) in block_hashes(socket, first, count)
        .await?
        .into_iter()
        .enumerate()
        .rev()
    {
        let (block, hash) = (
            BlockNumber(first.0 + offset as u64),
            hash.ok_or_else(|| request_failed("a block has no hash"))?,
        );
        let reply: Reply = socket
            .request("chain_getBlock", json!([Hex::of(&hash)]))
            .await?;
        if let Some(index) = reply
            .block
            .extrinsics
            .iter()
            .position(|extrinsic| out.forms.contains(extrinsic))
        {
            return Ok(Some((
                Position {
                    block,
                    extrinsic: index as u32,
                },
                hash,
            )));
        }
    }
    Ok(None)
}

fn outcome_of(
    state: &mut State,
    position: Position,
) -> Result<Result<Position, ChainError>, ChainError> {
    let (bytes, mut outcome) = (state.take_raw(&EVENTS), None);
    events::walk(&state.runtime, bytes, |event| {
        match event.name() {
            _ if event.extrinsic != Some(position.extrinsic) => {}
            names::SUCCEEDED => outcome = Some(Ok(position)),
            names::FAILED => {
                let (error, _info): (Value, Value) = event.fields(names::FAILED)?;
                outcome = Some(Err(ChainError::Dispatch(describe(error_name(
                    &state.runtime,
                    &error,
                )))));
            }
            _ => {}
        }
        Ok(())
    })?;
    outcome.ok_or_else(|| incompatible(names::SUCCEEDED, "the extrinsic has no outcome"))
}

/// A pallet's name for the error, or else the innermost variant's.
fn error_name(runtime: &Runtime, error: &Value) -> String {
    let ValueDef::Variant(kind) = &error.value else {
        return error.to_string();
    };
    let inner = kind.values.values().next();
    let byte = |value: Option<&Value>| u8::try_from(value?.as_u128()?).ok();
    let of_pallet = byte(inner.at("index"))
        .zip(byte(inner.at("error").at(0)))
        .and_then(|(pallet, index)| {
            Some(
                runtime
                    .metadata()
                    .pallet_by_error_index(pallet)?
                    .error_variant_by_index(index)?
                    .name
                    .clone(),
            )
        });
    of_pallet
        .or_else(|| inner.map(|inner| error_name(runtime, inner)))
        .unwrap_or_else(|| kind.name.clone())
}
