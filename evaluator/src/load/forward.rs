//! Carries other programs' connections to an engine, which may have no network of its own.

use std::io;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use super::{OTHER_OPEN_FILES, Target, allow_open_files};

/// Such an error is mostly a lack of descriptors, which passes as connections end.
const PAUSE_AFTER_AN_ERROR: Duration = Duration::from_secs(1);

impl Target {
    /// It never ends. Dropping the future closes every connection that it carries.
    pub async fn forward(&self, listener: &TcpListener, expected_connections: u32) {
        allow_open_files(2 * u64::from(expected_connections) + OTHER_OPEN_FILES);

        let mut carried = JoinSet::new();
        loop {
            match listener.accept().await {
                Ok((client, _)) => {
                    carried.spawn(carry(client, self.clone()));
                }
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(PAUSE_AFTER_AN_ERROR).await;
                }
            }
            // Those that have ended are forgotten, or they would pile up.
            while carried.try_join_next().is_some() {}
        }
    }
}

async fn carry(mut client: TcpStream, target: Target) -> io::Result<()> {
    client.set_nodelay(true)?;
    let mut engine = target.connect().await?;
    tokio::io::copy_bidirectional(&mut client, &mut engine).await?;
    Ok(())
}
