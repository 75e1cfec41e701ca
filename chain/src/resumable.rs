//! Payments and commitments that outlive their sender: each is written down before any endpoint
//! sees it.

use scrutineer_config::{Account, Position, Rao};

use crate::calls::transfer_call;
use crate::pending::Status;
use crate::transaction::OnLapse;
use crate::{ChainError, Client, Keypair, Recorder, Sent};

impl Client {
    /// As [`Self::transfer`], but a call that lapses is not signed again, since the fee may have
    /// changed.
    pub async fn transfer_recorded(
        &self,
        from: &Keypair,
        (to, amount): (Account, Rao),
        record: Recorder<'_>,
    ) -> Result<Position, ChainError> {
        let call = transfer_call(to, amount);
        let submitted = self
            .submit(from, call, OnLapse::GiveUp, Some(record))
            .await?;
        submitted.included().await
    }

    /// As [`Self::set_commitment`].
    pub async fn set_commitment_recorded(
        &self,
        hotkey: &Keypair,
        payload: &[u8],
        record: Recorder<'_>,
    ) -> Result<Position, ChainError> {
        let call = self.commitment_call(payload)?;
        let submitted = self
            .submit(hotkey, call, OnLapse::SignAgain, Some(record))
            .await?;
        submitted.included().await
    }

    /// Sends the same bytes again, and waits until they are in a finalized block or never can be.
    ///
    /// A call that failed has a place too: [`Self::block`] tells what it did.
    pub async fn fate(&self, sent: &Sent) -> Result<Option<Position>, ChainError> {
        // A refusal proves nothing: it may come because the call is in a block.
        let _ = sent.pending.send(self).await;

        loop {
            let progress = self
                .read_head(|state| sent.pending.progress(state, sent.signer))
                .await?;
            match progress.status {
                Status::Included { position, .. } => return Ok(Some(position)),
                Status::NonceTaken | Status::Lapsed => return Ok(None),
                Status::Waiting => {
                    self.next_head(progress.head.next()).await?;
                }
            }
        }
    }
}
