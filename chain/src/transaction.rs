//! Gets one call onto the chain, once. Its fate is read from finalized blocks, never from a socket
//! that may drop.
//!
//! All the signed forms that may be in a pool share one nonce, so at most one can land. Another
//! nonce is taken only when the chain shows that none of them has landed and none still can.

use std::time::Duration;

use scale_value::Value;
use scrutineer_config::{BlockNumber, Position};
use subxt::config::DefaultExtrinsicParamsBuilder;
use tokio::time::Instant;

use crate::dispatch::{self, Outcome};
use crate::error::{incompatible, request_failed};
use crate::names::Name;
use crate::needs::Need;
use crate::pending::{ERA_BLOCKS, Pending, Progress, Status};
use crate::runtime::Runtime;
use crate::socket::Hex;
use crate::state::State;
use crate::{BlockHash, ChainError, Client, Keypair, Recorder, Sent, pool_errors};

/// A pool may lose a transaction, and a new endpoint may never have seen it.
const RESEND_AFTER_BLOCKS: u64 = 6;
const MOST_NONCES: u32 = 3;
/// The pool's words for a refusal that signing again can mend.
const MENDABLE_REFUSALS: [&str; 4] = [
    "Priority is too low",
    "outdated",
    "bad signature",
    "ancient birth",
];
/// The pool's words for a transaction that it holds already.
const ALREADY_IN_POOL: &str = "Already Imported";

/// A call that is not signed yet.
pub(crate) struct Call {
    pub name: Name,
    pub arguments: Vec<Value>,
}

/// What to do with a call whose era ends before a block includes it.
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
    call: Call,
    on_lapse: OnLapse,
    nonces_taken: u32,
    /// `None` while no signed form can land.
    pending: Option<Pending>,
    record: Option<Recorder<'a>>,
}

impl Client {
    /// Signs `call` and hands it to an endpoint. `record` is given each signed form before it is
    /// sent.
    pub(crate) async fn submit<'a>(
        &'a self,
        signer: &'a Keypair,
        call: Call,
        on_lapse: OnLapse,
        record: Option<Recorder<'a>>,
    ) -> Result<Submitted<'a>, ChainError> {
        let mut submitted = Submitted {
            client: self,
            signer,
            call,
            on_lapse,
            nonces_taken: 0,
            pending: None,
            record,
        };
        submitted.hand_over().await?;
        Ok(submitted)
    }
}

impl Submitted<'_> {
    /// The call's place once its block is final, or the runtime's name for its failure.
    ///
    /// It outlasts lost sockets and endpoints. Only after [`ChainError::FinalityTimeout`] can the
    /// call still land.
    pub async fn included(mut self) -> Result<Position, ChainError> {
        let client = self.client;
        let era = client.block_time() * ERA_BLOCKS as u32;
        let patience = era + Duration::from_secs(client.settings.timeout_s) * 2;

        // Patience counts from the last new block that was checked, so it ends only if none can be.
        let mut checked_until = BlockNumber(0);
        let mut checked_at = Instant::now();
        while checked_at.elapsed() < patience {
            let Some(pending) = &self.pending else {
                self.hand_over().await?;
                continue;
            };
            if pending.absent_until > checked_until {
                checked_until = pending.absent_until;
                checked_at = Instant::now();
            }

            match self.follow_up().await {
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

    /// Signs with a fresh nonce until a pool takes the call, or may have. After an error, no pool
    /// holds it.
    async fn hand_over(&mut self) -> Result<(), ChainError> {
        let client = self.client;
        let mut refusal = ChainError::Refused("other transactions kept taking its nonce".into());
        while self.nonces_taken < MOST_NONCES {
            self.nonces_taken += 1;
            let pending = client.read_head(|state| self.sign_afresh(state)).await?;
            self.write_down(&pending)?;

            let answer = pending.send(client).await;
            match answer {
                Err(ChainError::Refused(why)) if is_mendable(&why) => {
                    tracing::info!("signing again, since the pool answered: {why}");
                    refusal = ChainError::Refused(why);
                    let _ = client.next_head(pending.born_at().next()).await;
                }
                Err(ChainError::Refused(why)) if !why.contains(ALREADY_IN_POOL) => {
                    return Err(ChainError::Refused(pool_errors::explained(why)));
                }
                // An endpoint that failed may have passed it on first.
                Ok(()) | Err(_) => {
                    self.pending = Some(pending);
                    return Ok(());
                }
            }
        }
        Err(refusal)
    }

    /// Signs with the account's next nonce, for an era that begins at the block of `state`.
    async fn sign_afresh(&self, state: State) -> Result<Pending, ChainError> {
        let runtime = self.client.runtimes.for_signing(&state.socket).await?;
        let nonce = state.socket.next_nonce(&self.signer.account()).await?;
        let born = (state.number, state.hash);
        let form = self.sign(&runtime, nonce, born)?;
        Ok(Pending {
            nonce,
            forms: vec![form],
            spec_version: runtime.version.spec_version,
            born,
            absent_until: state.number,
            sent_at: state.number,
        })
    }

    fn sign(
        &self,
        runtime: &Runtime,
        nonce: u64,
        (born_at, born_hash): (BlockNumber, BlockHash),
    ) -> Result<Hex, ChainError> {
        runtime.require(&[Need::Call(self.call.name)])?;

        let (pallet, name) = self.call.name;
        let payload = subxt::dynamic::tx(pallet, name, self.call.arguments.clone());
        let terms = DefaultExtrinsicParamsBuilder::new()
            .nonce(nonce)
            .mortal_from_unchecked(ERA_BLOCKS, born_at.0, born_hash.into());
        let signable = runtime
            .codec
            .transactions()
            .create_signable_offline(&payload, terms.build());
        let signed = signable.and_then(|mut signable| signable.sign(self.signer));
        signed
            .map(|signed| Hex(signed.into_encoded()))
            .map_err(|error| incompatible(self.call.name, error))
    }

    fn write_down(&self, pending: &Pending) -> Result<(), ChainError> {
        let Some(record) = self.record else {
            return Ok(());
        };
        let sent = Sent {
            signer: self.signer.account(),
            pending: pending.clone(),
        };
        record(&sent).map_err(|error| ChainError::Unrecorded(error.to_string()))
    }

    /// Waits for another finalized block, and returns the outcome if the call has one by then. If
    /// it has none, it is kept in a pool, or dropped so that it is signed afresh.
    async fn follow_up(&mut self) -> Result<Option<Outcome>, ChainError> {
        let client = self.client;
        let Some(pending) = &self.pending else {
            return Ok(None);
        };
        let head = client.next_head(pending.absent_until.next()).await?;
        if head <= pending.absent_until {
            return Ok(None);
        }

        let (progress, outcome) = client
            .read_head(|state| self.read_progress(state, pending))
            .await?;
        let may_sign_again = self.on_lapse == OnLapse::SignAgain && self.nonces_taken < MOST_NONCES;
        match progress.status {
            Status::Included { .. } => return Ok(outcome),
            Status::Lapsed if !may_sign_again => return Ok(Some(Err(ChainError::Lapsed))),
            Status::Lapsed => {
                tracing::info!("signing again, since it has lapsed");
                self.pending = None;
            }
            Status::NonceTaken => {
                tracing::info!("signing again, since its nonce was taken");
                self.pending = None;
            }
            Status::Waiting => self.keep_in_pool(progress).await?,
        }
        Ok(None)
    }

    /// How the call stands at the block of `state`, and its outcome if a block includes it.
    async fn read_progress(
        &self,
        state: State,
        pending: &Pending,
    ) -> Result<(Progress, Option<Outcome>), ChainError> {
        let socket = state.socket.clone();
        let progress = pending.progress(state, self.signer.account()).await?;
        let Status::Included {
            position,
            block_hash,
        } = progress.status
        else {
            return Ok((progress, None));
        };

        let at_inclusion =
            State::open_with_events(socket, &self.client.runtimes, block_hash).await?;
        let outcome = dispatch::outcome(at_inclusion, position).await?;
        Ok((progress, Some(outcome)))
    }

    /// Sends a waiting call again if it is overdue, or if the runtime has been upgraded.
    async fn keep_in_pool(&mut self, progress: Progress) -> Result<(), ChainError> {
        let client = self.client;
        let new_form = self.sign_after_upgrade(progress.spec_version).await?;
        let Some(pending) = &mut self.pending else {
            return Ok(());
        };
        pending.spec_version = pending.spec_version.max(progress.spec_version);

        let is_overdue = progress.head.since(pending.sent_at) >= RESEND_AFTER_BLOCKS;
        if is_overdue && client.endpoints.len() > 1 {
            // The endpoint may be losing transactions. Work that fails by its fault moves us on to
            // the next.
            let suspicion = request_failed("a transaction that it took is in no block yet");
            let _: Result<(), _> = client.with_endpoint(async |_| Err(suspicion)).await;
        }
        if is_overdue || new_form.is_some() {
            pending.forms.extend(new_form);
            pending.sent_at = progress.head;
            // A refusal proves nothing now: it may come because an earlier copy is in a block.
            let _ = pending.send(client).await;
        }

        pending.absent_until = pending.absent_until.max(progress.head);
        Ok(())
    }

    /// A signature covers the runtime's version, so an upgrade needs a new form with the same nonce
    /// and era. This signs one and writes it down, if `spec_version` is newer than the last form's.
    async fn sign_after_upgrade(&self, spec_version: u32) -> Result<Option<Hex>, ChainError> {
        let client = self.client;
        let pending = match &self.pending {
            Some(pending) if spec_version > pending.spec_version => pending,
            _ => return Ok(None),
        };
        let runtime = client
            .with_endpoint(|socket| async move { client.runtimes.for_signing(&socket).await })
            .await?;
        let form = self.sign(&runtime, pending.nonce, pending.born)?;

        let mut with_form = pending.clone();
        with_form.forms.push(form.clone());
        self.write_down(&with_form)?;
        Ok(Some(form))
    }
}

fn is_mendable(refusal: &str) -> bool {
    MENDABLE_REFUSALS
        .iter()
        .any(|words| refusal.contains(words))
}
