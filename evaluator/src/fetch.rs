//! Downloads a patch from a miner's URL, and checks its hash.

use std::time::Duration;

use reqwest::redirect::Policy;
use scrutineer_config::{Hotkey, Intake, PatchHash};
use scrutineer_report::{Failure, Reason};

use crate::gates::SIZE_LIMIT;
use crate::{OrHostFault, http, with_causes};

const TIME_LIMIT: Duration = Duration::from_secs(30);
const MOST_REDIRECTS: usize = 5;

/// One try. The URL and every redirect must pass the campaign's rules for `hotkey`.
pub async fn fetch_patch(intake: &Intake, hotkey: Hotkey, url: &str, hash: PatchHash) -> Result<Vec<u8>, Failure> {
    intake.check_url(url, hotkey).map_err(|fault| Failure::new(Reason::UrlNotAllowed, fault))?;
    let intake = intake.clone();
    let redirects = Policy::custom(move |attempt| match intake.check_url(attempt.url().as_str(), hotkey) {
        Ok(()) if attempt.previous().len() <= MOST_REDIRECTS => attempt.follow(),
        Ok(()) => attempt.error("it redirects too often"),
        Err(fault) => attempt.error(fault),
    });
    let client = http::client().redirect(redirects).timeout(TIME_LIMIT).build().or_host_fault("make an HTTP client")?;

    let download = async { http::read_body(client.get(url).send().await?.error_for_status()?, SIZE_LIMIT).await };
    let patch = download.await.map_err(|error| Failure::new(Reason::FetchFailed, with_causes(&error.without_url())))?;
    let patch = patch.ok_or_else(|| Failure::new(Reason::PatchTooLarge, "the file at the URL is larger than 5 MiB"))?;
    match PatchHash::of(&patch) {
        found if found == hash => Ok(patch),
        found => Err(Failure::new(Reason::PatchHashMismatch, format!("its {} bytes hash to {found}", patch.len()))),
    }
}
