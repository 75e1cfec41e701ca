//! Keeps slow work in the store from holding up other tasks.

use tokio::runtime::{Handle, RuntimeFlavor};

/// Runs work that waits for the disk or for a lock, or that handles bulk. Calls may nest.
///
/// A multi-threaded runtime first hands this thread's other tasks to another thread. A runtime with
/// one thread cannot, and `block_in_place` would panic there.
pub(crate) fn blocking<T>(work: impl FnOnce() -> T) -> T {
    match Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
        Ok(RuntimeFlavor::MultiThread) => tokio::task::block_in_place(work),
        _ => work(),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::time::Duration;

    use super::*;

    #[tokio::test(flavor = "multi_thread", worker_threads = 1)]
    async fn other_tasks_go_on_while_one_is_blocked() {
        let blocked = tokio::spawn(async {
            let (sender, receiver) = mpsc::channel();
            tokio::spawn(async move { sender.send(()) });
            blocking(move || receiver.recv_timeout(Duration::from_secs(60)))
        });
        assert_eq!(blocked.await.unwrap(), Ok(()));
    }

    #[tokio::test]
    async fn work_runs_on_a_runtime_with_one_thread_too() {
        assert_eq!(blocking(|| 7), 7);
    }
}
