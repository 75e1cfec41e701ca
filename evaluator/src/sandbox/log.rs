//! A container's output, bounded. It explains a failure to the miner, and never decides blame.

use std::collections::VecDeque;
use std::path::Path;

use scrutineer_config::printable;
use scrutineer_report::Failure;

use crate::OrHostFault;

/// Of each end, so 64 MiB in all.
const KEPT: usize = 32 << 20;

#[derive(Default)]
pub(super) struct Log {
    head: Vec<u8>,
    tail: VecDeque<u8>,
    dropped: u64,
}

impl Log {
    pub fn push(&mut self, bytes: &[u8]) {
        let (head, tail) = bytes.split_at(bytes.len().min(KEPT - self.head.len()));
        self.head.extend_from_slice(head);
        self.tail.extend(tail);
        let excess = self.tail.len().saturating_sub(KEPT);
        self.tail.drain(..excess);
        self.dropped += excess as u64;
    }

    pub fn into_bytes(mut self) -> Vec<u8> {
        if self.dropped > 0 {
            self.head.extend(format!("\n[{} bytes left out]\n", self.dropped).bytes());
        }
        self.head.extend_from_slice(self.tail.make_contiguous());
        self.head
    }
}

pub(crate) async fn save(path: &Path, log: &[u8]) -> Result<(), Failure> {
    tokio::fs::write(path, log).await.or_host_fault("save a log")
}

pub(crate) fn with_logged_cause(failure: Failure, log: &[u8]) -> Failure {
    match first_exception(log) {
        Some(cause) => Failure::new(failure.reason, format!("{}; the log says {cause}", failure.detail)),
        None => failure,
    }
}

/// The exception that ends the first Python traceback. Those that follow are usually its echoes.
fn first_exception(log: &[u8]) -> Option<String> {
    let text = String::from_utf8_lossy(log);
    let is_frame = |line: &&str| line.contains("File \"") && line.contains(", line ") && !line.contains("WARNING");
    let is_exception = |word: &str| {
        let name = word.strip_suffix(':').unwrap_or_default();
        (name.ends_with("Error") || name.ends_with("Exception"))
            && name.chars().all(|c| c.is_alphanumeric() || "._".contains(c))
    };
    // An exception about a subprocess only announces the one that the subprocess printed.
    text.lines().skip_while(|line| !is_frame(line)).filter(|line| !line.contains("subprocess")).find_map(|line| {
        let name = line.split(' ').find(|word| is_exception(word))?;
        Some(printable(&line[line.find(name)?..], 300))
    })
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

    #[test]
    fn the_cause_is_found_in_real_logs_and_not_invented_in_a_healthy_one() {
        let cause = |name: &str| {
            first_exception(
                &std::fs::read(format!("{}/fixtures/logs/cpu-vllm-{name}.log", env!("CARGO_MANIFEST_DIR"))).unwrap(),
            )
        };
        assert_eq!(cause("import").unwrap(), "ModuleNotFoundError: No module named 'fast_kernels_that_do_not_exist'");
        assert_eq!(cause("forward").unwrap(), "RuntimeError: patched forward failed");
        assert_eq!(cause("healthy"), None);
    }
}
