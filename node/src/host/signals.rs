//! Stops work at SIGINT or SIGTERM.

use tokio::signal::unix::{SignalKind, signal};

use super::errors::CommandError;

/// Listens from now on; the future ends at the first SIGINT or SIGTERM.
pub(crate) fn interruption() -> std::io::Result<impl Future<Output = ()>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
        tracing::info!("stopping");
    })
}

/// Runs `work`, and fails at a signal. Once anything has listened for signals, they no longer end
/// the process by themselves.
pub(crate) async fn until_interrupted<T>(
    work: impl Future<Output = Result<T, CommandError>>,
) -> Result<T, CommandError> {
    let interrupted = interruption()?;
    tokio::select! {
        outcome = work => outcome,
        () = interrupted => Err(anyhow::anyhow!("it was interrupted").into()),
    }
}
