//! Stands between an evaluator and the real Docker, to play a host that this machine is not.

use std::path::Path;
use std::sync::Arc;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};

use crate::docker;

/// Listens in `dir`, and returns its address for `docker.host`. `edit` sees each piece of each request on its way.
pub fn start(dir: &Path, edit: impl Fn(&mut [u8]) + Send + Sync + 'static) -> String {
    let socket = dir.join("docker.sock");
    tokio::spawn(serve(UnixListener::bind(&socket).unwrap(), Arc::new(edit)));
    format!("unix://{}", socket.display())
}

pub fn find(bytes: &[u8], wanted: &[u8]) -> Option<usize> {
    bytes
        .windows(wanted.len())
        .position(|window| window == wanted)
}

async fn serve(listener: UnixListener, edit: Arc<impl Fn(&mut [u8]) + Send + Sync + 'static>) {
    let address = docker(&["context", "inspect", "--format={{.Endpoints.docker.Host}}"]);
    loop {
        let (mut from_client, mut to_client) = listener.accept().await.unwrap().0.into_split();
        let to_daemon = UnixStream::connect(address.trim_start_matches("unix://"))
            .await
            .unwrap();
        let (mut from_docker, mut to_docker) = to_daemon.into_split();
        tokio::spawn(async move { tokio::io::copy(&mut from_docker, &mut to_client).await });

        let edit = edit.clone();
        tokio::spawn(async move {
            let mut buffer = vec![0; 1 << 16];
            while let Ok(count @ 1..) = from_client.read(&mut buffer).await {
                edit(&mut buffer[..count]);
                if to_docker.write_all(&buffer[..count]).await.is_err() {
                    break;
                }
            }
        });
    }
}
