//! Accepts connections, and bounds their number, their time and the rate of their requests.

use std::collections::HashMap;
use std::convert::Infallible;
use std::net::{IpAddr, Ipv6Addr};
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::http::{HeaderMap, HeaderName, HeaderValue, Request, StatusCode, header};
use axum::response::IntoResponse;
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
/// It also ends a connection that is idle.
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

/// Miners write much of what is served, so no page may run a script. No route reads a cookie, so any site may ask.
const USUAL_HEADERS: [(HeaderName, &str); 5] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; base-uri 'none'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "no-referrer"),
    (header::CACHE_CONTROL, "no-store"),
    (header::ACCESS_CONTROL_ALLOW_ORIGIN, "*"),
];

pub(super) async fn serve(
    listener: TcpListener,
    routes: Router,
    requests_per_second: u32,
    pacer: Arc<Pacer>,
) {
    let quota = Quota::per_second(NonZeroU32::new(requests_per_second).unwrap_or(NonZeroU32::MIN));
    let rates = Arc::new(DefaultKeyedRateLimiter::keyed(quota));
    let (mut connections, mut peers) = (JoinSet::new(), HashMap::new());
    loop {
        pacer.pay();
        tokio::select! {
            biased;
            Some(ended) = connections.join_next_with_id() => {
                peers.remove(&ended.map_or_else(|panic| panic.id(), |(id, ())| id));
                rates.retain_recent();
            }
            accepted = listener.accept(), if peers.len() < MOST_CONNECTIONS => match accepted {
                Ok((socket, address)) => {
                    let peer = peer_of(address.ip());
                    let connected = peers.values().filter(|other| **other == peer).count();
                    if peer.is_loopback() || connected < MOST_CONNECTIONS_OF_ONE_PEER {
                        let conversation = converse(socket, peer, routes.clone(), rates.clone(), pacer.clone());
                        peers.insert(connections.spawn(conversation).id(), peer);
                    }
                }
                // Out of descriptors, most likely.
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            },
        }
    }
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

/// A proxy on this host is believed when it names its client. Any earlier name in the header is the client's own claim.
fn client_of(peer: IpAddr, headers: &HeaderMap) -> IpAddr {
    let named = || {
        headers
            .get_all("x-forwarded-for")
            .iter()
            .next_back()?
            .to_str()
            .ok()?
            .rsplit(',')
            .next()?
            .trim()
            .parse()
            .ok()
    };
    named().filter(|_| peer.is_loopback()).map_or(peer, peer_of)
}

async fn converse(
    socket: TcpStream,
    peer: IpAddr,
    routes: Router,
    rates: Arc<DefaultKeyedRateLimiter<IpAddr>>,
    pacer: Arc<Pacer>,
) {
    // An event must not wait for the next.
    let _ = socket.set_nodelay(true);
    let routes = TowerToHyperService::new(routes);
    let answer = service_fn(|mut request: Request<Incoming>| {
        pacer.pay();
        let (client, routes, pacer) = (client_of(peer, request.headers()), &routes, &pacer);
        request.extensions_mut().insert(client);
        let in_its_turn = async move {
            if !URGENT_PATHS
                .iter()
                .any(|path| request.uri().path().starts_with(path))
            {
                pacer.wait_in_line().await;
            }
            routes.call(request).await
        };
        let answer = rates
            .check_key(&client)
            .is_ok()
            .then(|| timeout(REQUEST_LIMIT, in_its_turn));
        async {
            let mut response = match futures::future::OptionFuture::from(answer).await {
                Some(Ok(Ok(response))) => response,
                Some(Err(_)) => {
                    ApiError::new(StatusCode::REQUEST_TIMEOUT, "a request may take 60 s")
                        .into_response()
                }
                None => ApiError::new(StatusCode::TOO_MANY_REQUESTS, "too many requests a second")
                    .into_response(),
            };
            for (name, value) in USUAL_HEADERS {
                response
                    .headers_mut()
                    .entry(name)
                    .or_insert(HeaderValue::from_static(value));
            }
            Ok::<_, Infallible>(response)
        }
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new())
        .header_read_timeout(HEAD_LIMIT)
        .max_buf_size(64 << 10);
    let _ = timeout(
        CONNECTION_LIMIT,
        http.serve_connection(TokioIo::new(socket), answer),
    )
    .await;
}
