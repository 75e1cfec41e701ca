//! The node's own evidence: the facts that it has yet to sign, and the files that it has signed.

use scrutineer_config::Hotkey;
use scrutineer_protocol::evidence::FileName;

use crate::blocking::blocking;
use crate::error::Result;
use crate::reader::Reader;
use crate::records::Fact;
use crate::tables::{EVIDENCE, EVIDENCE_SIGNER, FACTS, InHex};
use crate::update::Update;

/// A file is stored and served in pieces, so that many readers of a large one cost little memory.
const PIECE_BYTES: usize = 256 << 10;

impl Reader {
    /// The hotkey whose evidence the node keeps up.
    pub fn evidence_signer(&self) -> Result<Option<Hotkey>> {
        self.store.get(&EVIDENCE_SIGNER)
    }

    /// The unsigned ones, oldest first, each with its number. A late start spares the store a walk
    /// over those that are deleted.
    pub fn facts_after(&self, number: u64) -> impl Iterator<Item = Result<(u64, Fact)>> {
        self.store.scan_from(&FACTS, number + 1)
    }

    /// Of a file that the node has signed. Pieces count from 0.
    pub fn evidence_piece(
        &self,
        signer: Hotkey,
        name: FileName,
        piece: u64,
    ) -> Result<Option<Vec<u8>>> {
        let pieces = EVIDENCE.of(InHex(signer)).of(name);
        self.store.get_bytes(&pieces.row(piece))
    }

    pub fn evidence_file(&self, signer: Hotkey, name: FileName) -> Result<Option<Vec<u8>>> {
        blocking(|| {
            let mut file = Vec::new();
            let mut pieces = 0;
            while let Some(piece) = self.evidence_piece(signer, name, pieces)? {
                file.extend(piece);
                pieces += 1;
            }
            Ok((pieces > 0).then_some(file))
        })
    }
}

impl Update<'_> {
    /// Queues a fact that no stored submission, round or weight record implies.
    pub fn attest(&mut self, fact: Fact) {
        self.facts.push(fact);
    }

    /// Takes the fact with this number out of the queue.
    pub fn attested(&mut self, fact: u64) {
        self.batch.delete(&FACTS.row(fact));
    }

    pub fn evidence_file(&mut self, signer: Hotkey, name: FileName, file: &[u8]) {
        let piece_bytes = match name {
            // A head is replaced while it is read, so it stays in one piece.
            FileName::Head => usize::MAX,
            FileName::Bundle(_) => PIECE_BYTES,
        };
        let pieces = EVIDENCE.of(InHex(signer)).of(name);
        for (number, piece) in (0..).zip(file.chunks(piece_bytes)) {
            self.batch.put_bytes(&pieces.row(number), piece);
        }
    }

    pub(crate) fn delete_bundle(&mut self, signer: Hotkey, number: u64, file: &[u8]) {
        let pieces = EVIDENCE.of(InHex(signer)).of(FileName::Bundle(number));
        for piece in 0..file.len().div_ceil(PIECE_BYTES) as u64 {
            self.batch.delete(&pieces.row(piece));
        }
    }
}
