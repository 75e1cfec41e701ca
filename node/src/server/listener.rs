//! Accepts connections, and bounds their number, their time and the rate of their requests.

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::{IpAddr, Ipv6Addr};
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::{HeaderMap, HeaderName, HeaderValue, Request, StatusCode, header};
use axum::response::{IntoResponse, Response};
use governor::{DefaultKeyedRateLimiter, Quota};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::error::ApiError;
use super::pacing::Pacer;

/// Well below the usual limit of open files, which the ledger and the load generator share.
const MOST_CONNECTIONS: usize = 256;
const MOST_CONNECTIONS_OF_ONE_PEER: usize = 32;
/// For a request's headers. It also ends a connection that is idle.
const HEAD_LIMIT: Duration = Duration::from_secs(10);
const REQUEST_LIMIT: Duration = Duration::from_secs(60);
/// Time for a prompt pool of 1 GiB on a slow line.
const CONNECTION_LIMIT: Duration = Duration::from_secs(1800);

/// Monitors, uploads, and what other validators fetch before a deadline.
const URGENT_PATHS: [&str; 7] = [
    "/health",
    "/metrics",
    "/v1/uploads/",
    "/stage0/",
    "/campaigns/",
    "/v1/evidence/",
    "/v1/peers/",
];

/// Miners write much of what is served, so no page may run a script. No route reads a cookie, so
/// any site may ask.
const USUAL_HEADERS: [(HeaderName, &str); 5] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; \
         base-uri 'none'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "no-referrer"),
    (header::CACHE_CONTROL, "no-store"),
    (header::ACCESS_CONTROL_ALLOW_ORIGIN, "*"),
];

/// What all connections share.
struct Responder {
    routes: TowerToHyperService<Router>,
    rates: DefaultKeyedRateLimiter<IpAddr>,
    pacer: Arc<Pacer>,
}

/// It never ends. Dropping it closes every connection.
pub(super) async fn serve(
    listener: TcpListener,
    routes: Router,
    requests_per_second: u32,
    pacer: Arc<Pacer>,
) {
    let quota = Quota::per_second(NonZeroU32::new(requests_per_second).unwrap_or(NonZeroU32::MIN));
    let responder = Arc::new(Responder {
        routes: TowerToHyperService::new(routes),
        rates: DefaultKeyedRateLimiter::keyed(quota),
        pacer,
    });
    let mut connections = JoinSet::new();
    let mut peers = HashMap::new();
    loop {
        responder.pacer.pause_if_overdrawn();
        tokio::select! {
            // Connections that have ended give up their places before a new one is counted.
            biased;
            Some(ended) = connections.join_next_with_id() => {
                let task = ended.map_or_else(|panic| panic.id(), |(task, ())| task);
                peers.remove(&task);
                responder.rates.retain_recent();
            }
            accepted = listener.accept(), if peers.len() < MOST_CONNECTIONS => match accepted {
                Ok((socket, address)) => {
                    let peer = peer_of(address.ip());
                    if has_room_for(peer, &peers) {
                        let connection = serve_connection(socket, peer, responder.clone());
                        let task = connections.spawn(connection).id();
                        peers.insert(task, peer);
                    }
                }
                // Out of descriptors, most likely.
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            },
        }
    }
}

/// A peer on this host may be a proxy with many clients, so it has no limit of its own.
fn has_room_for(peer: IpAddr, peers: &HashMap<tokio::task::Id, IpAddr>) -> bool {
    let connected = peers.values().filter(|other| **other == peer).count();
    peer.is_loopback() || connected < MOST_CONNECTIONS_OF_ONE_PEER
}

/// One customer of an IPv6 provider has a whole /64.
fn peer_of(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) if !address.is_loopback() => {
            Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into()
        }
        address => address,
    }
}

/// A proxy on this host is believed when it names its client.
fn client_of(peer: IpAddr, headers: &HeaderMap) -> IpAddr {
    match forwarded_for(headers) {
        Some(client) if peer.is_loopback() => peer_of(client),
        _ => peer,
    }
}

/// The last address in the header. The client itself may have written any earlier one.
fn forwarded_for(headers: &HeaderMap) -> Option<IpAddr> {
    let last_header = headers.get_all("x-forwarded-for").iter().next_back()?;
    let last_address = last_header.to_str().ok()?.rsplit(',').next()?;
    last_address.trim().parse().ok()
}

async fn serve_connection(socket: TcpStream, peer: IpAddr, responder: Arc<Responder>) {
    // A server-sent event must not be held back until the next one fills a packet.
    let _ = socket.set_nodelay(true);

    let service = service_fn(move |mut request: Request<Incoming>| {
        responder.pacer.pause_if_overdrawn();
        let client = client_of(peer, request.headers());
        // The event stream limits each client's streams by this.
        request.extensions_mut().insert(client);
        let is_within_rate = responder.rates.check_key(&client).is_ok();
        responder.clone().respond(request, is_within_rate)
    });

    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new())
        .header_read_timeout(HEAD_LIMIT)
        .max_buf_size(64 << 10);
    let connection = http.serve_connection(TokioIo::new(socket), service);
    let _ = timeout(CONNECTION_LIMIT, connection).await;
}

impl Responder {
    async fn respond(
        self: Arc<Self>,
        request: Request<Incoming>,
        is_within_rate: bool,
    ) -> Result<Response, Infallible> {
        let mut response = if is_within_rate {
            match timeout(REQUEST_LIMIT, self.route_in_turn(request)).await {
                Ok(response) => response?,
                Err(_) => refusal(StatusCode::REQUEST_TIMEOUT, "a request may take 60 s"),
            }
        } else {
            refusal(StatusCode::TOO_MANY_REQUESTS, "too many requests a second")
        };

        // A route's own header, such as one that allows caching, stands.
        let headers = response.headers_mut();
        for (name, value) in USUAL_HEADERS {
            headers
                .entry(name)
                .or_insert(HeaderValue::from_static(value));
        }
        Ok(response)
    }

    async fn route_in_turn(&self, request: Request<Incoming>) -> Result<Response, Infallible> {
        if !is_urgent(request.uri().path()) {
            self.pacer.wait_in_line().await;
        }
        self.routes.call(request).await
    }
}

fn is_urgent(path: &str) -> bool {
    URGENT_PATHS.iter().any(|urgent| path.starts_with(urgent))
}

fn refusal(status: StatusCode, why: &str) -> Response {
    ApiError::new(status, why).into_response()
}
