//! Where the load goes: an engine's Unix socket, or a URL.

use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use reqwest::Url;
use rustls_platform_verifier::BuilderVerifierExt;
use scrutineer_report::Failure;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::ServerName;
use tokio_rustls::rustls::{ClientConfig, crypto};

use crate::OrHostFault;
use crate::http::CONNECT_LIMIT;

const ROUTE: &str = "/v1/completions";

pub(super) trait Socket: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Socket for T {}

#[derive(Clone)]
enum Address {
    Unix(PathBuf),
    Tcp(SocketAddr, Option<Tls>),
}

#[derive(Clone)]
struct Tls {
    connector: TlsConnector,
    server_name: ServerName<'static>,
}

impl Tls {
    /// It trusts the certificates that the system does.
    fn for_host(name: &str, doing: &str) -> Result<Self, Failure> {
        let config =
            ClientConfig::builder_with_provider(crypto::aws_lc_rs::default_provider().into())
                .with_safe_default_protocol_versions()
                .and_then(|config| config.with_platform_verifier())
                .or_host_fault(doing)?
                .with_no_client_auth();
        Ok(Self {
            connector: TlsConnector::from(Arc::new(config)),
            server_name: ServerName::try_from(name.to_owned()).or_host_fault(doing)?,
        })
    }
}

#[derive(Clone)]
pub(crate) struct Target {
    address: Address,
    /// Every request's head, as far as the value of its length.
    head: String,
}

impl Target {
    pub fn unix(socket: &Path) -> Self {
        Self {
            address: Address::Unix(socket.into()),
            head: head(ROUTE, "localhost", None),
        }
    }

    pub fn loopback(port: u16) -> Self {
        let address = SocketAddr::from(([127, 0, 0, 1], port));
        Self {
            address: Address::Tcp(address, None),
            head: head(ROUTE, &address.to_string(), None),
        }
    }

    /// `url` may end in `/v1` or in the whole route. The first of its addresses that answers is
    /// used from then on.
    pub async fn reach(url: &Url, key: Option<&str>) -> Result<Self, Failure> {
        if key.is_some_and(|key| key.contains(char::is_control)) {
            return Err(Failure::host(
                "the API key holds a line break or another control character",
            ));
        }

        let host = url.host_str().unwrap_or_default();
        let port = url.port_or_known_default().unwrap_or_default();
        // A URL puts brackets around an IPv6 address.
        let name = host.trim_matches(['[', ']']);
        let doing = &format!("reach {host}:{port}");
        let address = timeout(CONNECT_LIMIT, TcpStream::connect((name, port)))
            .await
            .or_host_fault(doing)?
            .and_then(|socket| socket.peer_addr())
            .or_host_fault(doing)?;
        let tls = match url.scheme() {
            "https" => Some(Tls::for_host(name, doing)?),
            _ => None,
        };

        let base = base_path(url);
        let query = url
            .query()
            .map(|query| format!("?{query}"))
            .unwrap_or_default();
        let authority = url
            .port()
            .map_or(host.into(), |port| format!("{host}:{port}"));
        Ok(Self {
            address: Address::Tcp(address, tls),
            head: head(&format!("{base}{ROUTE}{query}"), &authority, key),
        })
    }

    /// The whole HTTP request that carries `body`.
    pub(super) fn request(&self, body: &[u8]) -> Vec<u8> {
        let end_of_head = format!("{}\r\n\r\n", body.len());
        [self.head.as_bytes(), end_of_head.as_bytes(), body].concat()
    }

    pub(super) async fn connect(&self) -> io::Result<Box<dyn Socket>> {
        match &self.address {
            Address::Unix(path) => Ok(Box::new(UnixStream::connect(path).await?)),
            Address::Tcp(address, tls) => {
                let socket = TcpStream::connect(address).await?;
                socket.set_nodelay(true)?;
                let Some(tls) = tls else {
                    return Ok(Box::new(socket));
                };
                let socket = tls
                    .connector
                    .connect(tls.server_name.clone(), socket)
                    .await?;
                Ok(Box::new(socket))
            }
        }
    }
}

/// The path under which a server's routes lie.
pub(crate) fn base_path(url: &Url) -> &str {
    let path = url.path().trim_end_matches('/');
    [ROUTE, "/v1"]
        .iter()
        .find_map(|end| path.strip_suffix(end))
        .unwrap_or(path)
}

fn head(path: &str, host: &str, key: Option<&str>) -> String {
    let authorization = key
        .map(|key| format!("Authorization: Bearer {key}\r\n"))
        .unwrap_or_default();
    format!(
        "POST {path} HTTP/1.1\r\nHost: {host}\r\n{authorization}\
         Content-Type: application/json\r\nContent-Length: "
    )
}
