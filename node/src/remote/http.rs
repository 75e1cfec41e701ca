//! Requests to other nodes and to the places where campaigns are published. Every answer has a
//! limit.

use std::time::Duration;

use anyhow::Context;
use reqwest::{Client, ClientBuilder, RequestBuilder, Response, StatusCode};

pub(crate) fn builder() -> ClientBuilder {
    Client::builder()
        .user_agent(concat!("scrutineer/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(Duration::from_secs(10))
        .timeout(Duration::from_secs(60))
}

pub(crate) fn client() -> anyhow::Result<Client> {
    Ok(builder().build()?)
}

/// Returns the status and a body of at most `limit` bytes. A URL may hold a secret, so no error
/// shows it.
pub(crate) async fn send(
    request: RequestBuilder,
    limit: usize,
) -> anyhow::Result<(StatusCode, Vec<u8>)> {
    let response = request.send().await.map_err(reqwest::Error::without_url)?;
    read_body(response, limit).await
}

/// As [`send`], for a file that may be large. One that is said to be too long is not read at all.
pub(crate) async fn download(
    request: RequestBuilder,
    limit: usize,
) -> anyhow::Result<(StatusCode, Vec<u8>)> {
    let response = request.send().await.map_err(reqwest::Error::without_url)?;
    let stated = response.content_length().unwrap_or_default();
    anyhow::ensure!(
        stated <= limit as u64,
        "the answer is longer than {limit} bytes"
    );
    read_body(response, limit).await
}

async fn read_body(mut response: Response, limit: usize) -> anyhow::Result<(StatusCode, Vec<u8>)> {
    let mut body = Vec::new();
    while let Some(chunk) = response
        .chunk()
        .await
        .map_err(reqwest::Error::without_url)
        .context("the answer broke off")?
    {
        anyhow::ensure!(
            body.len() + chunk.len() <= limit,
            "the answer is longer than {limit} bytes"
        );
        body.extend_from_slice(&chunk);
    }
    Ok((response.status(), body))
}
