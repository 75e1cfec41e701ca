//! Downloads a patch from a miner's URL, opens it if it is sealed, and checks its hash.

use std::error::Error;
use std::time::Duration;

use reqwest::redirect::Policy;
use reqwest::{Response, StatusCode};
use rustix::io::Errno;
use scrutineer_config::{CampaignId, Hotkey, Intake, PatchHash};
use scrutineer_report::{Failure, Reason};

use crate::envelope::{self, SealingKey, is_sealed};
use crate::gates::SIZE_LIMIT;
use crate::{blocking, http, with_causes};

const TIME_LIMIT: Duration = Duration::from_secs(30);
const MOST_REDIRECTS: usize = 5;
/// This host has run out of descriptors or memory.
const HOST_IS_EXHAUSTED: [Errno; 4] = [Errno::MFILE, Errno::NFILE, Errno::NOBUFS, Errno::NOMEM];
/// The most bytes that may lie at a patch's URL.
pub const UPLOAD_SIZE_LIMIT: usize = SIZE_LIMIT + envelope::OVERHEAD;

/// A download that brought nothing. Whose fault that is can depend on what the node heard.
#[derive(Debug)]
pub struct FailedDownload {
    pub failure: Failure,
    pub heard: Heard,
}

/// What came back from the network.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Heard {
    /// HTTP with this status, from the server or from a proxy on the way.
    Answer(StatusCode),
    /// The connection was refused.
    Refusal,
    Nothing,
}

/// The patch in what [`download_patch`] returned.
pub async fn open_patch(
    bytes: Vec<u8>,
    (campaign, hotkey, hash): (CampaignId, Hotkey, PatchHash),
    key: &SealingKey,
) -> Result<Vec<u8>, Failure> {
    let key = key.clone();
    blocking(move || {
        let patch = if is_sealed(&bytes) {
            key.open(&bytes, campaign, hotkey)?
        } else {
            bytes
        };
        checked(patch, hash)
    })
    .await
}

/// One try. The URL and every redirect must pass the campaign's rules for `hotkey`. The bytes may
/// be an envelope, and nothing is known of their hash.
pub async fn download_patch(
    intake: &Intake,
    hotkey: Hotkey,
    url: &str,
) -> Result<Vec<u8>, Failure> {
    try_download(intake, hotkey, url)
        .await
        .map_err(|failed| failed.failure)
}

/// As [`download_patch`], for a caller that must tell a dead server from its own dead network.
pub async fn try_download(
    intake: &Intake,
    hotkey: Hotkey,
    url: &str,
) -> Result<Vec<u8>, FailedDownload> {
    let client = client_for(intake, hotkey, url).map_err(|failure| FailedDownload {
        failure,
        heard: Heard::Nothing,
    })?;
    let response = client.get(url).send().await.map_err(unanswered)?;

    let heard = Heard::Answer(response.status());
    read_upload(response)
        .await
        .map_err(|failure| FailedDownload { failure, heard })
}

async fn read_upload(response: Response) -> Result<Vec<u8>, Failure> {
    let response = response.error_for_status().map_err(fetch_failed)?;
    let body = http::read_body(response, UPLOAD_SIZE_LIMIT)
        .await
        .map_err(fetch_failed)?;
    body.ok_or_else(too_large)
}

/// A client that holds every redirect to the same rules as the URL itself.
fn client_for(intake: &Intake, hotkey: Hotkey, url: &str) -> Result<reqwest::Client, Failure> {
    intake
        .check_url(url, hotkey)
        .map_err(|fault| Failure::new(Reason::UrlNotAllowed, fault))?;

    let intake = intake.clone();
    let redirects = Policy::custom(move |attempt| {
        let allowed = intake.check_url(attempt.url().as_str(), hotkey);
        match allowed {
            Ok(()) if attempt.previous().len() <= MOST_REDIRECTS => attempt.follow(),
            Ok(()) => attempt.error("it redirects too often"),
            Err(fault) => attempt.error(fault),
        }
    });
    http::built(http::client().redirect(redirects).timeout(TIME_LIMIT))
}

fn unanswered(error: reqwest::Error) -> FailedDownload {
    let errno = errno_of(&error);
    let heard = if error.is_redirect() {
        // The server did answer, with a redirect that was not followed.
        Heard::Answer(StatusCode::FOUND)
    } else if errno == Some(Errno::CONNREFUSED) {
        Heard::Refusal
    } else {
        Heard::Nothing
    };

    let mut failure = fetch_failed(error);
    if errno.is_some_and(|errno| HOST_IS_EXHAUSTED.contains(&errno)) {
        failure.reason = Reason::HostFault;
    }
    FailedDownload { failure, heard }
}

fn errno_of(error: &reqwest::Error) -> Option<Errno> {
    let mut cause = error.source();
    while let Some(error) = cause {
        let io_error = error.downcast_ref::<std::io::Error>();
        if let Some(errno) = io_error.and_then(Errno::from_io_error) {
            return Some(errno);
        }
        cause = error.source();
    }
    None
}

fn fetch_failed(error: reqwest::Error) -> Failure {
    Failure::new(Reason::FetchFailed, with_causes(&error.without_url()))
}

fn too_large() -> Failure {
    Failure::new(
        Reason::PatchTooLarge,
        "the file at the URL is larger than 5 MiB",
    )
}

fn checked(patch: Vec<u8>, hash: PatchHash) -> Result<Vec<u8>, Failure> {
    if patch.len() > SIZE_LIMIT {
        return Err(too_large());
    }
    let found = PatchHash::of(&patch);
    if found != hash {
        let detail = format!("its {} bytes hash to {found}", patch.len());
        return Err(Failure::new(Reason::PatchHashMismatch, detail));
    }
    Ok(patch)
}
