//! A container's output, bounded. It explains a failure to the miner, and never decides blame.

use std::collections::VecDeque;
use std::path::Path;

use scrutineer_report::Failure;
use tokio::fs::OpenOptions;
use tokio::io::AsyncWriteExt;

use crate::OrHostFault;

/// How much is kept of each end of the output, so 64 MiB in all.
const KEPT_BYTES: usize = 32 << 20;

#[derive(Default)]
pub(crate) struct Log {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    dropped: u64,
}

impl Log {
    pub fn push(&mut self, bytes: &[u8]) {
        let room_in_head = KEPT_BYTES - self.head.len();
        let (head, tail) = bytes.split_at(bytes.len().min(room_in_head));
        self.head.extend_from_slice(head);
        self.tail.extend(tail);

        let excess = self.tail.len().saturating_sub(KEPT_BYTES);
        self.tail.drain(..excess);
        self.dropped += excess as u64;
    }

    pub fn into_bytes(mut self) -> Vec<u8> {
        if self.dropped > 0 {
            self.head
                .extend(format!("\n[{} bytes left out]\n", self.dropped).bytes());
        }
        self.head.extend_from_slice(self.tail.make_contiguous());
        self.head
    }
}

/// For this user alone, since a log can quote held-out prompts and a private patch.
pub(crate) async fn save(path: &Path, log: &[u8]) -> Result<(), Failure> {
    let doing = "save a log";
    let mut options = OpenOptions::new();
    options.write(true).create(true).truncate(true).mode(0o600);
    let mut file = options.open(path).await.or_host_fault(doing)?;
    file.write_all(log).await.or_host_fault(doing)?;
    file.flush().await.or_host_fault(doing)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_keeps_its_head_and_its_unfinished_last_line() {
        let mut log = Log::default();
        log.push(b"first\n");
        let progress = vec![b'\r'; 1 << 20];
        (0..100).for_each(|_| log.push(&progress));
        log.push(b"fatal");
        let kept = log.into_bytes();
        assert!(kept.starts_with(b"first\n") && kept.ends_with(b"fatal"));
        assert_eq!(kept.len() >> 20, 64);
    }
}
