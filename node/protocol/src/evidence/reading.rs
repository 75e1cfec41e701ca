//! Takes signed files into a log: their signatures, and the links between them.

use scrutineer_chain_types::Commitment;
use scrutineer_config::SubmissionId;

use super::files::{BUNDLE_LIMIT, FIRST_FORMAT, open_for};
use super::{Bundle, Entry, Fault, FileName, Head, Log, Reading, Signed, require};
use crate::home::Home;

impl Log {
    /// A hotkey may sign for several chains and subnets, so a stray file is no proof of a fork.
    fn check_chain(&self, chain: &Home, name: FileName) -> Result<(), Fault> {
        if *chain != self.summary.chain {
            return Err(Fault::Forged(format!(
                "{name} is of another chain or subnet"
            )));
        }
        Ok(())
    }

    /// Whether the log holds all that the head names. It keeps the head, if that is its freshest.
    pub fn take_head(&mut self, head: &Head) -> Result<bool, Fault> {
        self.check_chain(&head.chain, FileName::Head)?;
        if head.bundles > self.summary.bundles {
            return Ok(false);
        }

        match self.digest(head.bundles)? {
            // The log no longer has that bundle's digest, so the head is too old to check or to
            // keep.
            None if head.bundles > 0 => return Ok(true),
            digest if digest != head.newest => return Err(Fault::Forked(head.bundles)),
            _ => {}
        }

        let is_freshest = self
            .summary
            .head
            .as_ref()
            .is_none_or(|known| (known.bundles, known.unix_ms) <= (head.bundles, head.unix_ms));
        if is_freshest {
            self.summary.head = Some(head.clone());
        }
        Ok(true)
    }

    pub fn next_file(&self) -> FileName {
        FileName::Bundle(self.summary.bundles + 1)
    }

    /// The most bytes that are worth fetching of [`Self::next_file`].
    pub fn next_size_limit(&self, reading: Reading) -> usize {
        if reading == Reading::Bounded || self.summary.has_upgraded() {
            BUNDLE_LIMIT
        } else {
            self.next_file().size_limit()
        }
    }

    /// Checks that `file` is the signer's next bundle, and begins it. The caller then applies each
    /// of its entries, and calls [`Self::close_bundle`].
    pub fn open_next(&mut self, file: &[u8], reading: Reading) -> Result<Signed<Bundle>, Fault> {
        let name = self.next_file();
        let opened = open_for::<Bundle>(reading, file, Some(self.summary.signer));
        let signed = opened.map_err(|fault| fault.within(name))?;
        let bundle = &signed.body;

        self.check_chain(&bundle.chain, name)?;
        if FileName::Bundle(bundle.number) != name {
            return Err(Fault::Forged(format!(
                "{name} holds bundle {}",
                bundle.number
            )));
        }
        if bundle.previous != self.summary.newest {
            return Err(Fault::Forked(self.summary.bundles));
        }

        let has_a_round = bundle
            .entries
            .iter()
            .any(|entry| matches!(entry, Entry::Round(_)));
        let is_alone = !has_a_round || bundle.entries.len() == 1;
        require(is_alone, "a round shares its bundle").map_err(|fault| fault.within(name))?;

        if signed.format > FIRST_FORMAT {
            self.begin_bundle(bundle.next_block);
        } else if self.summary.has_upgraded() {
            return Err(Fault::wrong("it has format 1, after a bundle of format 2").within(name));
        }
        Ok(signed)
    }

    /// Evidence leaves out a commitment's URL, and the chain has it.
    pub fn complete_commitment(
        &mut self,
        id: SubmissionId,
        on_chain: Commitment,
    ) -> Result<(), Fault> {
        let mut submission = self.known_submission(id)?;
        submission.commitment = Some(on_chain);
        self.keep(submission);
        Ok(())
    }
}
