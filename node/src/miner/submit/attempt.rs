//! One run of `submit`, from the moment when its patch has passed the gates.
//!
//! Its steps are in the files beside this one.

use anyhow::anyhow;
use scrutineer_chain::Keypair;
use scrutineer_config::{Campaign, Digest, GitCommit, Hotkey, PatchHash, Position};

use super::journal::{Journal, Submitted};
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
    /// The name of the tree that the patch is written on.
    pub base: GitCommit,
    pub fingerprint: Option<Digest>,
    /// The miner's submission of this patch over which the panel has split, if this run repeats it.
    pub split: Option<Submitted>,
}

impl Attempt<'_> {
    pub fn hotkey(&self) -> Hotkey {
        self.signer.hotkey()
    }

    /// A payment that has been made, and that the journal does not hold as unused.
    pub fn cited_payment(&self) -> Option<Position> {
        let of_the_split = self.split.and_then(|split| split.payment);
        self.options.cited_payment.or(of_the_split)
    }

    pub fn repeats_on_purpose(&self) -> bool {
        self.options.repeats_on_purpose() || self.split.is_some()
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
