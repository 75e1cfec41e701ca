//! Brings a patch home: from the node's own store, from another validator's with a pass, or from
//! any allowed URL.

use std::time::Duration;

use futures::StreamExt;
use reqwest::StatusCode;
use scrutineer_chain::Keypair;
use scrutineer_config::{Campaign, Hotkey, NodeFile, PatchHash};
use scrutineer_evaluator::{FailedDownload, Heard, SealingKey, open_patch, try_download};
use scrutineer_report::{Blame, Failure, Reason};

use super::own_network::OwnNetwork;
use super::signed;
use super::store::{Store, UploadKey, is_damage};

const PEERS_ASKED_AT_ONCE: usize = 4;
const PEER_TIME_LIMIT: Duration = Duration::from_secs(30);
const HOLDS_IT_BACK: &str = "holds it back until this newly listed validator's notice is over";

pub(crate) struct PatchSources {
    pub hotkey: Keypair,
    pub sealing_key: SealingKey,
    /// With the server's URL, which the node may be unable to reach from within.
    pub own_store: Option<(String, Store)>,
    pub network: OwnNetwork,
}

/// Why a peer has not handed a patch over.
#[derive(Debug, thiserror::Error)]
enum PeerError {
    /// Asking again would get the same answer.
    #[error("{0}")]
    Refused(String),
    /// It may have the patch all the same.
    #[error("{0}")]
    Unavailable(String),
    /// It has the patch, and this validator is newly listed.
    #[error("{0}")]
    TooEarly(String),
}

/// Where a validator's server hands a stored patch to the campaign's other validators.
fn peers_path(campaign: &Campaign, miner: Hotkey, hash: PatchHash) -> String {
    format!("/v1/peers/patches/{}/{miner}/{hash}", campaign.id)
}

impl PatchSources {
    pub fn of(file: &NodeFile, hotkey: Keypair, sealing_key: SealingKey) -> anyhow::Result<Self> {
        let own_store = match &file.server {
            Some(server) => Some((server.public_url(), Store::of_node(file)?)),
            None => None,
        };
        Ok(Self {
            hotkey,
            sealing_key,
            own_store,
            network: OwnNetwork::of(file),
        })
    }

    /// Takes the patch from the first of the campaign's other validators that hands it over.
    pub async fn ask_peers(
        &self,
        campaign: &Campaign,
        miner: Hotkey,
        hash: PatchHash,
    ) -> Result<Vec<u8>, Failure> {
        self.ask_each_peer(campaign, miner, hash)
            .await
            .map_err(|why| Failure::host(format!("no validator hands over patch {hash}; {why}")))
    }

    /// The error is `Refused` only if every peer has refused, and `TooEarly` if any says so.
    async fn ask_each_peer(
        &self,
        campaign: &Campaign,
        miner: Hotkey,
        hash: PatchHash,
    ) -> Result<Vec<u8>, PeerError> {
        let mut requests = Vec::new();
        for peer in &campaign.validators {
            if let Some(server) = &peer.url
                && peer.hotkey != self.hotkey.hotkey()
            {
                let url =
                    server.trim_end_matches('/').to_owned() + &peers_path(campaign, miner, hash);
                requests.push(self.ask_peer(peer.hotkey, url, campaign, miner, hash));
            }
        }

        let mut why = PeerError::Refused("the campaign lists no other validator with a URL".into());
        let mut answers = futures::stream::iter(requests).buffer_unordered(PEERS_ASKED_AT_ONCE);
        while let Some(answer) = answers.next().await {
            match answer {
                Ok(patch) => return Ok(patch),
                Err(error @ PeerError::TooEarly(_)) => why = error,
                Err(error) if matches!(why, PeerError::Refused(_)) => why = error,
                Err(_) => {}
            }
        }
        Err(why)
    }

    async fn ask_peer(
        &self,
        peer: Hotkey,
        url: String,
        campaign: &Campaign,
        miner: Hotkey,
        hash: PatchHash,
    ) -> Result<Vec<u8>, PeerError> {
        use PeerError::{Refused, TooEarly, Unavailable};

        let request = signed::read_upload(&self.hotkey, &url);
        let answer = tokio::time::timeout(PEER_TIME_LIMIT, request).await;
        let sealed = match answer {
            Ok(Ok((StatusCode::OK, sealed))) => sealed,
            Ok(Ok((status @ (StatusCode::NOT_FOUND | StatusCode::FORBIDDEN), _))) => {
                return Err(Refused(format!("{peer} answers HTTP {status}")));
            }
            Ok(Ok((StatusCode::TOO_EARLY, _))) => {
                return Err(TooEarly(format!("{peer} {HOLDS_IT_BACK}")));
            }
            Ok(Ok((status, _))) => {
                return Err(Unavailable(format!("{peer} answers HTTP {status}")));
            }
            Ok(Err(error)) => {
                return Err(Unavailable(format!("{peer} cannot be reached: {error:#}")));
            }
            Err(_) => return Err(Unavailable(format!("{peer} does not answer in time"))),
        };
        let opened = open_patch(sealed, (campaign.id, miner, hash), &self.sealing_key).await;
        opened.map_err(|failure| Refused(format!("{peer} sends what is not that patch: {failure}")))
    }

    /// A failure is `host_fault` where this node's operator can mend it or the node is newly
    /// listed, `patch_unavailable` where a validator does not produce an upload or cannot be asked
    /// for a patch whose envelope does not open here, and otherwise the miner's.
    pub async fn fetch(
        &self,
        campaign: &Campaign,
        miner: Hotkey,
        url: &str,
        hash: PatchHash,
    ) -> Result<Vec<u8>, Failure> {
        let failure = match self.fetch_at_its_url(campaign, miner, url, hash).await {
            Err(failure) if failure.reason != Reason::PatchTooLarge => failure,
            outcome => return outcome,
        };

        // A peer may have had it while the URL worked, or have been listed when it was sealed.
        let peer_error = match self.ask_each_peer(campaign, miner, hash).await {
            Ok(patch) => return Ok(patch),
            // Whatever is wrong at its URL by now, the patch has reached a validator in time.
            Err(PeerError::TooEarly(why)) => return Err(Failure::host(why)),
            Err(error) => error,
        };
        if failure.reason == Reason::EnvelopeUnreadable {
            check_listed_key(campaign, self.hotkey.hotkey(), &self.sealing_key)
                .map_err(Failure::host)?;

            // That peer may have opened the envelope, and accepted the patch.
            if let PeerError::Unavailable(why) = peer_error {
                return Err(unavailable(format!(
                    "the envelope does not open for this validator, and {why}"
                )));
            }
        }
        Err(failure)
    }

    async fn fetch_at_its_url(
        &self,
        campaign: &Campaign,
        miner: Hotkey,
        url: &str,
        hash: PatchHash,
    ) -> Result<Vec<u8>, Failure> {
        if let Some((server, store)) = &self.own_store
            && let Some(key) = upload_at(server, campaign, miner, url)
        {
            return self.read_own_upload(store, key, hash).await;
        }
        let bytes = if is_on_a_listed_server(campaign, miner, url) {
            self.download_from_a_validator(campaign, url).await?
        } else {
            self.download_from_elsewhere(campaign, miner, url).await?
        };
        open_patch(bytes, (campaign.id, miner, hash), &self.sealing_key).await
    }

    async fn read_own_upload(
        &self,
        store: &Store,
        key: UploadKey,
        hash: PatchHash,
    ) -> Result<Vec<u8>, Failure> {
        let path = key.path();
        let stored = store.read(&path).await.map_err(store_failure)?;
        // An upload that was never made looks just like one that was lost.
        let bytes = stored.ok_or_else(|| unavailable("this node's store has no such upload"))?;

        let opened = open_patch(bytes, (key.campaign, key.hotkey, hash), &self.sealing_key).await;
        let failure = match opened {
            Err(failure) if failure.reason.blame() != Blame::Host => failure,
            outcome => return outcome,
        };

        // Only a checksum shows that the miner sent these very bytes.
        if store.has_checksum(&path).await.map_err(store_failure)? {
            return Err(failure);
        }
        Err(unavailable(format!(
            "the upload may have been damaged in this node's store: {}",
            failure.detail
        )))
    }

    /// A server that is down, flooded, closed to this node or short of the upload is no fault of
    /// the miner's.
    async fn download_from_a_validator(
        &self,
        campaign: &Campaign,
        url: &str,
    ) -> Result<Vec<u8>, Failure> {
        let failed = match signed::read_upload(&self.hotkey, url).await {
            Ok((StatusCode::OK, bytes)) => return Ok(bytes),
            Ok((StatusCode::TOO_EARLY, _)) => {
                return Err(Failure::host(format!("its server {HOLDS_IT_BACK}")));
            }
            Ok((status, _)) => FailedDownload {
                failure: unavailable(format!("the validator that holds it answers HTTP {status}")),
                heard: Heard::Answer(status),
            },
            Err(error) => FailedDownload {
                failure: unavailable(format!(
                    "cannot reach the validator that holds it: {error:#}"
                )),
                heard: Heard::Nothing,
            },
        };
        Err(self.unless_the_network_is_down(campaign, url, failed).await)
    }

    /// With no pass, so that other servers do not learn which validator asks.
    async fn download_from_elsewhere(
        &self,
        campaign: &Campaign,
        miner: Hotkey,
        url: &str,
    ) -> Result<Vec<u8>, Failure> {
        match try_download(&campaign.intake, miner, url).await {
            Ok(bytes) => Ok(bytes),
            Err(failed) if failed.failure.reason == Reason::FetchFailed => {
                Err(self.unless_the_network_is_down(campaign, url, failed).await)
            }
            Err(failed) => Err(failed.failure),
        }
    }

    /// The download's own failure, or the host's where its network may be the cause.
    async fn unless_the_network_is_down(
        &self,
        campaign: &Campaign,
        url: &str,
        failed: FailedDownload,
    ) -> Failure {
        let network = &self.network;
        if network.is_known_to_work(campaign, url, failed.heard).await {
            return failed.failure;
        }
        let advice = "nothing else answers either, so check this node's network, proxy and DNS";
        Failure::host(format!("{}; {advice}", failed.failure.detail))
    }
}

fn store_failure(error: object_store::Error) -> Failure {
    let reason = if is_damage(&error) {
        Reason::PatchUnavailable
    } else {
        Reason::HostFault
    };
    Failure::new(reason, format!("the store failed: {error}"))
}

fn unavailable(why: impl std::fmt::Display) -> Failure {
    Failure::new(Reason::PatchUnavailable, why)
}

/// The upload that `url` names, if that is on `server` and is this miner's for this campaign.
fn upload_at(server: &str, campaign: &Campaign, miner: Hotkey, url: &str) -> Option<UploadKey> {
    let path = url.strip_prefix(server.trim_end_matches('/'))?;
    let key = UploadKey::parse(path.strip_prefix('/')?)?;
    let is_theirs = key.campaign == campaign.id && key.hotkey == miner;
    is_theirs.then_some(key)
}

/// Validators show their pass to these servers alone.
pub(crate) fn is_on_a_listed_server(campaign: &Campaign, miner: Hotkey, url: &str) -> bool {
    campaign
        .validators
        .iter()
        .flat_map(|peer| &peer.url)
        .any(|peer| upload_at(peer, campaign, miner, url).is_some())
}

/// A validator that is not listed, or has lost its key, must not blame miners for envelopes that it
/// cannot open.
pub(crate) fn check_listed_key(
    campaign: &Campaign,
    validator: Hotkey,
    key: &SealingKey,
) -> Result<(), String> {
    let public = key.public();
    let is_listed = campaign
        .validators
        .iter()
        .any(|listed| listed.hotkey == validator && listed.sealing_key == public);
    if is_listed || campaign.validators.is_empty() {
        return Ok(());
    }
    Err(format!(
        "campaign {} does not list this validator with the sealing key {public}",
        campaign.id
    ))
}
