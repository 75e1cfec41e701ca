//! An endpoint's TCP connections. A relay stands between each socket and the JSON-RPC server, so
//! that the socket can be frozen or cut as a network would do it.

use std::sync::Arc;
use std::time::Duration;

use jsonrpsee::server::{
    Methods, Server, ServerConfig, serve_with_graceful_shutdown, stop_channel,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use crate::control;
use crate::endpoint_state::{EndpointState, Faults};

const RELAY_BUFFER_BYTES: usize = 256 << 10;
/// A WebSocket frame that closes with code 1008.
const POLICY_CLOSE: [u8; 4] = [0x88, 0x02, 0x03, 0xf0];

/// Serves connections until it is dropped, which ends them all.
pub(crate) async fn accept(listener: TcpListener, endpoint: Arc<EndpointState>, methods: Methods) {
    let (stop, _keep_running) = stop_channel();
    let config = ServerConfig::builder()
        .max_connections(1024)
        .max_response_body_size(64 << 20)
        .build();
    let services = Server::builder().set_config(config).to_service_builder();

    let mut tasks = JoinSet::new();
    loop {
        let Ok((socket, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        // The set keeps a finished task until it is joined.
        while tasks.try_join_next().is_some() {}

        let (relay_end, server_end) = tokio::io::duplex(RELAY_BUFFER_BYTES);
        let service = services.clone().build(methods.clone(), stop.clone());
        tasks.spawn(route(socket, relay_end, endpoint.clone()));
        tasks.spawn(async {
            let never = std::future::pending::<()>();
            drop(serve_with_graceful_shutdown(server_end, service, never).await)
        });
    }
}

async fn route(socket: TcpStream, server: DuplexStream, endpoint: Arc<EndpointState>) {
    // This comes before every fault, or an endpoint that lets nobody in could never be mended.
    if control::brings_a_switch(&socket).await {
        let _ = control::answer(socket, &endpoint).await;
        return;
    }

    let is_admitted = endpoint.count_and_admit();
    if !is_admitted || endpoint.faults().is_forbidden {
        refuse(socket, endpoint.faults()).await;
    } else {
        relay(socket, server, endpoint).await;
    }
}

/// Answers the WebSocket handshake with an HTTP error.
async fn refuse(mut socket: TcpStream, faults: Faults) {
    // Closing a socket with its request unread would reset it, and the answer could be lost.
    let _ = socket.read(&mut [0; 8192]).await;

    let status = if faults.is_forbidden {
        "403 Forbidden"
    } else {
        "429 Too Many Requests"
    };
    let wait = faults
        .retry_after_s
        .map(|seconds| format!("Retry-After: {seconds}\r\n"))
        .unwrap_or_default();
    let answer =
        format!("HTTP/1.1 {status}\r\n{wait}Content-Length: 0\r\nConnection: close\r\n\r\n");
    let _ = socket.write_all(answer.as_bytes()).await;
}

async fn relay(mut socket: TcpStream, server: DuplexStream, endpoint: Arc<EndpointState>) {
    let _ = socket.set_nodelay(true);
    let mut close_sockets = endpoint.close_sockets.subscribe();
    tokio::select! {
        () = copy_both_ways(&mut socket, server, &endpoint) => return,
        _ = close_sockets.changed() => {}
    }

    let _ = socket.write_all(&POLICY_CLOSE).await;
    // Reads until the client hangs up, so that no reset can lose the frame.
    let _ = tokio::io::copy(&mut socket, &mut tokio::io::sink()).await;
}

/// Pauses while the endpoint is silent, and ends when it drops its sockets.
async fn copy_both_ways(
    socket: &mut TcpStream,
    mut server: DuplexStream,
    endpoint: &EndpointState,
) {
    let mut faults = endpoint.faults.subscribe();
    let mut drop_sockets = endpoint.drop_sockets.subscribe();
    let copy = tokio::io::copy_bidirectional_with_sizes(
        socket,
        &mut server,
        RELAY_BUFFER_BYTES,
        RELAY_BUFFER_BYTES,
    );
    let mut copy = std::pin::pin!(copy);

    loop {
        let is_silent = faults.borrow_and_update().is_silent;
        tokio::select! {
            // A fault takes effect before any more bytes pass.
            biased;
            _ = drop_sockets.changed() => return,
            _ = faults.changed() => {}
            _ = &mut copy, if !is_silent => return,
        }
    }
}
