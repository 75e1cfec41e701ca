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
use crate::miner::api::{Api, Brief, KeptPayment};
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
    /// The miner's submission of this patch, if that was never judged and this run repeats it.
    pub repeated: Option<Submitted>,
    /// The miner's submission that needs a rebase, if this run is its second try.
    pub kept: Option<KeptPayment>,
}

impl Attempt<'_> {
    pub fn hotkey(&self) -> Hotkey {
        self.signer.hotkey()
    }

    /// A payment that has been made, and that the journal does not hold as unused.
    pub fn cited_payment(&self) -> Option<Position> {
        let of_the_repeated = self.repeated.and_then(|repeated| repeated.payment);
        self.options.cited_payment.or(of_the_repeated)
    }

    pub fn repeats_on_purpose(&self) -> bool {
        let is_the_kept_code = self.kept.is_some_and(|kept| self.has_the_code_of(&kept));
        self.options.repeats_on_purpose() || self.repeated.is_some() || is_the_kept_code
    }

    /// The submission that needs a rebase may be under a key that the miner has swapped away.
    pub fn is_the_miners(&self, submission: Brief) -> bool {
        let is_the_kept = self
            .kept
            .is_some_and(|it| it.submission_id == submission.id);
        submission.hotkey == self.hotkey() || is_the_kept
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
