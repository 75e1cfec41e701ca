//! Puts a patch where validators will fetch it, and fetches it back before anything is paid.

use anyhow::anyhow;
use scrutineer_chain::Keypair;
use scrutineer_config::{Campaign, Digest, Hotkey, PatchHash};
use scrutineer_evaluator::{download_patch, is_sealed, seal_patch};
use scrutineer_report::{Failure, Reason};
use uuid::Uuid;

use crate::cli::miner::api::Api;
use crate::cli::network::Chain;
use crate::host::errors::{CommandError, Refusal};
use crate::remote::patch_sources::is_on_a_listed_server;
use crate::remote::signed;
use crate::remote::signed::UploadRequest;
use crate::remote::store::UploadKey;

/// The URL that an upload to `api` will have, but for its id.
pub(super) fn likely_url(api: &Api, campaign: &Campaign, hotkey: Hotkey) -> String {
    format!(
        "{}/{}",
        api.url,
        UploadKey {
            campaign: campaign.id,
            hotkey,
            upload: Uuid::nil()
        }
        .path()
    )
}

pub(super) struct Upload<'a> {
    pub chain: &'a Chain,
    pub campaign: &'a Campaign,
    pub hotkey: &'a Keypair,
    pub patch: &'a [u8],
}

impl Upload<'_> {
    /// To the first server that takes it. Returns its URL.
    pub async fn to(&self, servers: &[Api], seals: bool) -> anyhow::Result<String> {
        let hotkey = self.hotkey.hotkey();
        let bytes = if seals {
            seal_patch(self.campaign, hotkey, self.patch)?
        } else {
            self.patch.into()
        };
        let patch_hash = Digest::of(&bytes);
        // The same bytes get the same id, so a second run finds an unsealed patch uploaded.
        let upload_id =
            uuid::Builder::from_random_bytes(std::array::from_fn(|index| patch_hash.0[index]))
                .into_uuid();
        let mut outcome = Err(anyhow!("there is no server to upload to"));
        for api in servers {
            let request = UploadRequest {
                campaign_id: self.campaign.id,
                hotkey,
                patch_hash,
                upload_id,
                expires_at: signed::fresh_expiry(),
                network: signed::network_name(self.chain.client.genesis()).into(),
                netuid: self.chain.netuid,
                signature: String::new(),
            };
            let attempt = async {
                let url = api
                    .upload(&request.signed_by(self.hotkey), bytes.clone())
                    .await?;
                anyhow::ensure!(
                    self.download(&url).await? == bytes,
                    "{} does not serve what was uploaded",
                    api.url
                );
                Ok(url)
            };
            outcome = attempt.await;
            match &outcome {
                Ok(_) => break,
                Err(error) => tracing::warn!("the upload failed: {error:#}"),
            }
        }
        outcome
    }

    /// For a file that the miner has put somewhere itself. Only validators can look inside an envelope.
    pub async fn check_hosted(&self, url: &str) -> Result<(), CommandError> {
        let bytes = self.download(url).await.map_err(Refusal::from)?;
        if !is_sealed(&bytes) && bytes != self.patch {
            let why = format!(
                "the bytes at the URL hash to {}, and the patch to {}",
                PatchHash::of(&bytes),
                PatchHash::of(self.patch)
            );
            return Err(Refusal::new("patch_hash_mismatch", why).into());
        }
        Ok(())
    }

    /// As a validator would.
    async fn download(&self, url: &str) -> Result<Vec<u8>, Failure> {
        let (campaign, miner) = (self.campaign, self.hotkey.hotkey());
        // A campaign that lists nobody has one validator, which reads its own store.
        let is_its_own =
            campaign.validators.is_empty() && url.contains(crate::remote::store::UPLOADS);
        if !is_its_own && !is_on_a_listed_server(campaign, miner, url) {
            return download_patch(&campaign.intake, miner, url).await;
        }
        match signed::read_upload(self.hotkey, url)
            .await
            .map_err(|error| Failure::new(Reason::FetchFailed, format!("{error:#}")))?
        {
            (status, bytes) if status.is_success() => Ok(bytes),
            (status, _) => Err(Failure::new(Reason::FetchFailed, format!("HTTP {status}"))),
        }
    }
}
