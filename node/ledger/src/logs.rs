//! What the node has established from each signer's evidence, its own included.

use std::sync::Arc;

use scrutineer_chain_types::Transfer;
use scrutineer_config::{BlockNumber, Digest, Hotkey, SubmissionId};
use scrutineer_protocol::evidence::{Fault, Log, SavedLog, Summary, Unreadable, Vector};
use scrutineer_protocol::home::Home;
use scrutineer_protocol::submission::{Binding, Submission};

use crate::{Ledger, LedgerError, LogKey, Result, Update};

struct LogInLedger {
    ledger: Arc<Ledger>,
    signer: Hotkey,
}

impl SavedLog for LogInLedger {
    fn submission(&self, id: SubmissionId) -> Result<Option<Submission>, Unreadable> {
        Ok(self.ledger.of_log(self.signer, LogKey::Submission(id))?)
    }

    fn binding(&self, payment: (BlockNumber, u32)) -> Result<Option<Binding>, Unreadable> {
        Ok(self.ledger.of_log(self.signer, LogKey::Binding(payment))?)
    }

    fn vector(&self, number: u64) -> Result<Option<Vector>, Unreadable> {
        Ok(self.ledger.of_log(self.signer, LogKey::Vector(number))?)
    }

    fn digest(&self, bundle: u64) -> Result<Option<Digest>, Unreadable> {
        Ok(self.ledger.of_log(self.signer, LogKey::Digest(bundle))?)
    }

    fn transfers(&self, block: BlockNumber) -> Result<Vec<Transfer>, Unreadable> {
        Ok(self.ledger.transfers(block)?)
    }
}

impl From<LedgerError> for Unreadable {
    fn from(error: LedgerError) -> Self {
        Self(Box::new(error))
    }
}

impl From<LedgerError> for Fault {
    fn from(error: LedgerError) -> Self {
        Self::Ledger(error.into())
    }
}

impl Ledger {
    /// As it was last saved, or empty.
    pub fn load_log(self: &Arc<Self>, signer: Hotkey, chain: Home) -> Result<Log> {
        let summary = self.of_log(signer, LogKey::Summary)?;
        let summary = summary.unwrap_or_else(|| Summary::empty(signer, chain));
        let saved = LogInLedger {
            ledger: self.clone(),
            signer,
        };
        Ok(Log::resume(
            summary,
            self.swaps_in_log(signer)?,
            Box::new(saved),
        ))
    }
}

impl Update<'_> {
    /// If the update then fails, the log must be loaded again.
    ///
    /// Its swaps become the ledger's own, which is how a follower or an import learns of those in
    /// blocks that it never reads. So another signer's log must have been read against the chain.
    pub fn save_log(&mut self, log: &mut Log) {
        let signer = log.summary.signer;
        let unsaved = log.take_unsaved();

        self.of_log(signer, LogKey::Summary, &log.summary);
        if !unsaved.swaps.is_empty() {
            self.swaps_in_log(signer, &log.swaps);
            self.swaps(&unsaved.swaps);
        }
        for (id, submission) in unsaved.submissions {
            self.of_log(signer, LogKey::Submission(id), &submission);
        }
        for (payment, binding) in unsaved.bindings {
            self.of_log(signer, LogKey::Binding(payment), &binding);
        }
        for (number, vector) in unsaved.vectors {
            self.of_log(signer, LogKey::Vector(number), &vector);
        }
        for (number, digest) in unsaved.digests {
            self.of_log(signer, LogKey::Digest(number), &digest);
        }
    }
}
