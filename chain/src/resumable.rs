//! Payments and commitments that outlive their sender: each is written down before any endpoint sees it.

use scrutineer_config::{Account, Position, Rao};
use serde::{Deserialize, Serialize};

use crate::calls::transfer_arguments;
use crate::transaction::{OnLapse, Out, Submitted, send, sight};
use crate::{ChainError, Client, Keypair, names};

/// A signed call that may be in a pool or in a block. It holds no secret.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Sent {
    pub(crate) signer: Account,
    pub(crate) out: Out,
}

/// It must return only once `Sent` is on disk. Each replaces the one before, which is dead or part of it.
pub type Recorder<'a> = &'a (dyn Fn(&Sent) -> std::io::Result<()> + Sync);

impl Client {
    /// As [`Self::transfer`], but a call that lapses is not signed again, since the fee may have changed.
    pub async fn transfer_recorded(
        &self,
        from: &Keypair,
        (to, amount): (Account, Rao),
        record: Recorder<'_>,
    ) -> Result<Position, ChainError> {
        let call = Submitted::new(
            self,
            from,
            names::TRANSFER,
            transfer_arguments(to, amount),
            OnLapse::GiveUp,
        );
        call.recorded_by(record)
            .handed_over()
            .await?
            .included()
            .await
    }

    /// As [`Self::set_commitment`].
    pub async fn set_commitment_recorded(
        &self,
        hotkey: &Keypair,
        payload: &[u8],
        record: Recorder<'_>,
    ) -> Result<Position, ChainError> {
        let arguments = self.commitment_arguments(payload)?;
        let call = Submitted::new(
            self,
            hotkey,
            names::SET_COMMITMENT,
            arguments,
            OnLapse::SignAgain,
        );
        call.recorded_by(record)
            .handed_over()
            .await?
            .included()
            .await
    }

    /// Sends the same bytes again, and waits until they are in a finalized block or never can be.
    ///
    /// A call that failed has a place too: [`Self::block`] tells what it did.
    pub async fn fate(&self, sent: &Sent) -> Result<Option<Position>, ChainError> {
        // A refusal proves nothing: it may come because the call is in a block.
        let _ = send(self, &sent.out).await;
        loop {
            let seen = self
                .read_head(|state| sight(state, sent.signer, &sent.out))
                .await?;
            if seen.is_over {
                return Ok(seen.found.map(|(position, _)| position));
            }
            self.next_head(seen.head.next()).await?;
        }
    }
}
