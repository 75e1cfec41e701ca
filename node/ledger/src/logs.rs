//! What the node has established from each signer's evidence, its own included.

use scrutineer_chain_types::Transfer;
use scrutineer_config::{BlockNumber, Digest, Hotkey, SubmissionId};
use scrutineer_protocol::evidence::{Log, SavedLog, Summary, Unreadable, Vector};
use scrutineer_protocol::home::Home;
use scrutineer_protocol::submission::{Binding, Submission};

use crate::error::Result;
use crate::reader::Reader;
use crate::tables::{
    log_bindings, log_digests, log_submissions, log_summary, log_swaps, log_vectors, whole_log,
};
use crate::update::Update;

impl Reader {
    /// As it was last saved, or empty.
    pub fn load_log(&self, signer: Hotkey, home: Home) -> Result<Log> {
        let summary = self.log_summary(signer)?;
        let summary = summary.unwrap_or_else(|| Summary::empty(signer, home));
        let swaps = self.store.get_or_default(&log_swaps(signer))?;
        let saved = LogInLedger {
            reader: self.clone(),
            signer,
        };
        Ok(Log::resume(summary, swaps, Box::new(saved)))
    }

    pub fn log_summary(&self, signer: Hotkey) -> Result<Option<Summary>> {
        self.store.get(&log_summary(signer))
    }

    /// As the signer's evidence has it.
    pub fn log_submission(&self, signer: Hotkey, id: SubmissionId) -> Result<Option<Submission>> {
        self.store.get(&log_submissions(signer).row(id))
    }

    /// Of the signer's bundle with this number.
    pub fn log_digest(&self, signer: Hotkey, bundle: u64) -> Result<Option<Digest>> {
        self.store.get(&log_digests(signer).row(bundle))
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

        self.batch.put(&log_summary(signer), &log.summary);
        if !unsaved.swaps.is_empty() {
            self.batch.put(&log_swaps(signer), &log.swaps);
            self.swaps(&unsaved.swaps);
        }
        for (id, submission) in unsaved.submissions {
            self.batch
                .put(&log_submissions(signer).row(id), &submission);
        }
        for (payment, binding) in unsaved.bindings {
            self.batch.put(&log_bindings(signer).row(payment), &binding);
        }
        for (number, vector) in unsaved.vectors {
            self.batch.put(&log_vectors(signer).row(number), &vector);
        }
        for (bundle, digest) in unsaved.digests {
            self.batch.put(&log_digests(signer).row(bundle), &digest);
        }
    }

    pub fn forget_log(&mut self, signer: Hotkey) {
        self.batch.clear(&whole_log(signer));
    }
}

struct LogInLedger {
    reader: Reader,
    signer: Hotkey,
}

impl SavedLog for LogInLedger {
    fn submission(&self, id: SubmissionId) -> Result<Option<Submission>, Unreadable> {
        Ok(self.reader.log_submission(self.signer, id)?)
    }

    fn binding(&self, payment: (BlockNumber, u32)) -> Result<Option<Binding>, Unreadable> {
        let row = log_bindings(self.signer).row(payment);
        Ok(self.reader.store.get(&row)?)
    }

    fn vector(&self, number: u64) -> Result<Option<Vector>, Unreadable> {
        let row = log_vectors(self.signer).row(number);
        Ok(self.reader.store.get(&row)?)
    }

    fn digest(&self, bundle: u64) -> Result<Option<Digest>, Unreadable> {
        Ok(self.reader.log_digest(self.signer, bundle)?)
    }

    fn transfers(&self, block: BlockNumber) -> Result<Vec<Transfer>, Unreadable> {
        Ok(self.reader.transfers(block)?)
    }
}
