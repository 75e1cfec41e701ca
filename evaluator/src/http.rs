//! The HTTP client, and bodies read up to a limit.

use std::time::Duration;

use reqwest::{Client, ClientBuilder, Response};
use scrutineer_report::Failure;

use crate::OrHostFault;

pub(crate) const CONNECT_LIMIT: Duration = Duration::from_secs(20);

pub(crate) fn client() -> ClientBuilder {
    ClientBuilder::new()
        .user_agent(concat!("scrutineer/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_LIMIT)
}

pub(crate) fn built(builder: ClientBuilder) -> Result<Client, Failure> {
    let doing = "make an HTTP client";
    let client = builder.build().or_host_fault(doing);
    if client.is_err() {
        // With no descriptor to spare, the library says only that it found no certificates. Opening
        // any file shows the real cause.
        std::fs::File::open("/").or_host_fault(doing)?;
    }
    client
}

/// `None` as soon as the body proves longer than `limit`.
pub(crate) async fn read_body(
    mut response: Response,
    limit: usize,
) -> reqwest::Result<Option<Vec<u8>>> {
    let stated_length = response.content_length();
    if stated_length.is_some_and(|length| length > limit as u64) {
        return Ok(None);
    }

    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        if body.len() + chunk.len() > limit {
            return Ok(None);
        }
        body.extend_from_slice(&chunk);
    }
    Ok(Some(body))
}
