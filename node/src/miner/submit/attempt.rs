//! One run of `submit`, from the moment when its patch has passed the gates.
//!
//! Its steps are in the files beside this one.

use anyhow::anyhow;
use scrutineer_chain::Keypair;
use scrutineer_config::{Campaign, Digest, Hotkey, PatchHash};

use super::journal::Journal;
use super::options::Options;
use super::upload::likely_url;
use crate::host::errors::CommandError;
use crate::miner::api::Api;
use crate::remote::chain::Connection;

pub(super) struct Attempt<'a> {
    pub options: &'a Options,
    pub chain: Connection,
    /// As it stood when the patch was checked.
    pub campaign: Campaign,
    pub signer: Keypair,
    pub publisher: Option<Hotkey>,
    pub journal: Journal,
    /// In the order in which an upload tries them.
    pub servers: Vec<Api>,
    pub patch: Vec<u8>,
    pub patch_hash: PatchHash,
    pub fingerprint: Option<Digest>,
}

impl Attempt<'_> {
    pub fn hotkey(&self) -> Hotkey {
        self.signer.hotkey()
    }

    /// A URL like the one that will be committed, for the checks that come before the upload.
    pub fn likely_url(&self) -> Result<String, CommandError> {
        if let Some(url) = &self.options.retrieval_url {
            return Ok(url.clone());
        }
        match self.servers.first() {
            Some(api) => Ok(likely_url(api, &self.campaign, self.hotkey())),
            None => Err(CommandError::bad_input(anyhow!(
                "the campaign lists no server; give --api or --retrieval-url"
            ))),
        }
    }

    /// Whether the patch is uploaded in an envelope that only the campaign's validators can open.
    pub fn seals(&self) -> bool {
        !self.campaign.validators.is_empty()
            && !self.options.no_seal
            && self.options.retrieval_url.is_none()
    }
}
