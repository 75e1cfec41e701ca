//! The client of a validator's server. Whatever that says is text from a stranger.
//!
//! The server may be of a later release, so this reads only the fields that it needs, and takes
//! states and reasons as strings.

use std::collections::HashMap;

use anyhow::{Context, anyhow};
use reqwest::header::HeaderMap;
use reqwest::{Client, RequestBuilder};
use scrutineer_chain::{Keypair, Transfer};
use scrutineer_config::{
    Account, BlockNumber, Campaign, CampaignId, Digest, GitCommit, Hotkey, PatchHash, Position,
    Rao, SubmissionId, printable,
};
use scrutineer_protocol::api::trees::LeadersTree;
use scrutineer_protocol::pay::PaidWinner;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use url::Url;

use crate::remote::signed::UploadRequest;
use crate::remote::{http, signed};

const ANSWER_LIMIT: usize = 16 << 20;

pub(super) struct Api {
    pub url: String,
    http: Client,
}

/// A submission, and whose it is.
#[derive(Debug, Clone, Copy, Deserialize)]
pub(super) struct Brief {
    pub id: SubmissionId,
    pub hotkey: Hotkey,
}

#[derive(Debug, thiserror::Error)]
#[error("{url} answers HTTP {status}: {detail}")]
struct Declined {
    url: String,
    status: u16,
    detail: String,
}

#[derive(Debug, Clone, Copy, Deserialize)]
pub(super) struct Leader {
    pub submission_id: SubmissionId,
    pub last_score: Option<f64>,
    pub patch_hash: Option<PatchHash>,
}

impl Leader {
    pub fn score(&self) -> f64 {
        self.last_score.unwrap_or(0.0)
    }
}

#[derive(Deserialize)]
pub(super) struct Queue {
    pub total: u64,
    /// A server of release 819258e gives none.
    pub newcomers_wait_s: Option<u64>,
}

/// A submission in a list.
#[derive(Deserialize)]
pub(super) struct Row {
    pub id: SubmissionId,
    pub hotkey: Hotkey,
    pub campaign_id: CampaignId,
    pub patch_hash: Option<PatchHash>,
    baseline_commit: Option<String>,
    latest_state: String,
    reason: Option<String>,
    patch_fingerprint: Option<String>,
    ruling: Option<String>,
}

impl Row {
    pub fn awaits_the_gates(&self) -> bool {
        self.patch_fingerprint.is_none() && !self.is_rejected()
    }

    /// A server that has not judged it knows only the panel's ruling.
    fn is_rejected(&self) -> bool {
        let is_ruled_out = self.ruling.as_deref() == Some("rejected");
        self.latest_state == "rejected" || (self.latest_state == "decided" && is_ruled_out)
    }

    pub fn is_split(&self) -> bool {
        self.ruling.as_deref() == Some("split")
    }

    /// Whether it has failed only for the name of the tree that it was written on.
    pub fn names_an_unknown_tree(&self) -> bool {
        let is_not_overruled = matches!(self.ruling.as_deref(), None | Some("rejected"));
        is_not_overruled && self.reason.as_deref() == Some("baseline_mismatch")
    }

    /// Whether this validator has found `needs_rebase`, and the panel has yet to say so on chain.
    pub fn awaits_a_verdict_to_rebase(&self) -> bool {
        self.latest_state == "rejected"
            && self.reason.as_deref() == Some("needs_rebase")
            && self.ruling.is_none()
    }

    /// The tree that it was written on, if the panel has rejected it as `needs_rebase`.
    pub fn tree_to_leave(&self) -> Option<GitCommit> {
        let has_that_verdict = self.ruling.as_deref() == Some("rejected")
            && self.reason.as_deref() == Some("needs_rebase");
        let name = self.baseline_commit.as_ref().filter(|_| has_that_verdict)?;
        name.parse().ok()
    }

    /// Intake refused it and found no payment that would do, so its patch neither waits nor was
    /// judged.
    pub fn needs_a_new_payment(&self) -> bool {
        self.reason
            .as_deref()
            .is_some_and(|reason| reason.starts_with("payment_") || reason == "campaign_not_open")
    }
}

/// A submission with its events.
#[derive(Deserialize)]
pub(super) struct View {
    pub submission: Row,
    events: Vec<Event>,
}

#[derive(Deserialize)]
struct Event {
    state: String,
    #[serde(default)]
    detail: Value,
}

impl View {
    /// Its bytes have arrived, or still may.
    pub fn holds_its_patch(&self) -> bool {
        !self.submission.is_rejected() || self.events.iter().any(|event| event.state == "verified")
    }

    /// Whether intake refused it, so that a rejection comes straight after the commitment.
    pub fn was_refused(&self) -> bool {
        let second = self.events.get(1);
        second.is_some_and(|event| event.state == "rejected")
    }

    /// The payment that its commitment cites.
    pub fn payment(&self) -> Option<Position> {
        #[derive(Deserialize)]
        struct Cited {
            payment_block: BlockNumber,
            payment_tx: u32,
        }

        let cited = Cited::deserialize(&self.events.first()?.detail).ok()?;
        Some(Position {
            block: cited.payment_block,
            extrinsic: cited.payment_tx,
        })
    }
}

/// The fees of a campaign that no patch is bound to.
#[derive(Deserialize)]
pub(super) struct UnusedPayments {
    /// The first block that the server has not read.
    pub next_block: BlockNumber,
    pub payments: Vec<UnusedPayment>,
    /// Each is good only for the patch that it has paid for.
    #[serde(default)]
    pub split_payments: Vec<UnusedPayment>,
    #[serde(default)]
    pub kept_payments: Vec<KeptPayment>,
}

/// A submission that needs a rebase, and whose payment is good for one more patch.
#[derive(Clone, Copy, Deserialize)]
pub(super) struct KeptPayment {
    pub submission_id: SubmissionId,
    /// Its miner's present key.
    pub hotkey: Hotkey,
    pub patch_hash: Option<PatchHash>,
    pub patch_fingerprint: Option<Digest>,
    pub verdict_block: BlockNumber,
    payment_block: Option<BlockNumber>,
    payment_tx: Option<u32>,
}

impl KeptPayment {
    /// `None` if no fee was due.
    pub fn payment(&self) -> Option<Position> {
        Some(Position {
            block: self.payment_block?,
            extrinsic: self.payment_tx?,
        })
    }
}

#[derive(Deserialize)]
pub(super) struct UnusedPayment {
    payment_block: BlockNumber,
    payment_tx: u32,
    event: u32,
    payer: Account,
    recipient: Account,
    amount_tao: Rao,
}

impl UnusedPayment {
    pub fn transfer(&self) -> Transfer {
        Transfer {
            position: Position {
                block: self.payment_block,
                extrinsic: self.payment_tx,
            },
            event: self.event,
            from: self.payer,
            to: self.recipient,
            amount: self.amount_tao,
        }
    }
}

/// One earner's part in a server's newest vector.
#[derive(Deserialize)]
struct Part {
    campaign_id: CampaignId,
    submission_id: Option<SubmissionId>,
    credit: Option<f64>,
    /// Why it is not paid.
    note: Option<String>,
}

impl Part {
    fn paid_winner(self) -> Option<PaidWinner> {
        let submission = self.submission_id.filter(|_| self.note.is_none())?;
        Some(PaidWinner {
            campaign: self.campaign_id,
            submission,
            credit: self.credit.unwrap_or(0.0),
        })
    }
}

impl Api {
    /// The server that the user named, or else those of the campaign's validators.
    pub fn all(given: Option<&Url>, campaign: Option<&Campaign>) -> anyhow::Result<Vec<Self>> {
        let urls: Vec<&str> = match given {
            Some(url) => vec![url.as_str()],
            None => campaign
                .into_iter()
                .flat_map(|campaign| &campaign.validators)
                .filter_map(|validator| validator.url.as_deref())
                .collect(),
        };

        // With no server there is no client, which a bare pod may lack the certificates for.
        let mut servers = Vec::new();
        for url in urls {
            servers.push(Self {
                url: printable(url.trim_end_matches('/'), 500),
                http: http::client()?,
            });
        }
        Ok(servers)
    }

    async fn send(&self, request: RequestBuilder) -> anyhow::Result<Vec<u8>> {
        let (status, body) = http::send(request, ANSWER_LIMIT)
            .await
            .with_context(|| format!("cannot reach {}", self.url))?;
        if status.is_success() {
            return Ok(body);
        }

        let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
        let detail = answer["detail"].as_str().unwrap_or("-");
        let declined = Declined {
            url: self.url.clone(),
            status: status.as_u16(),
            detail: printable(detail, 500),
        };
        Err(declined.into())
    }

    fn parse<T: DeserializeOwned>(&self, body: &[u8]) -> anyhow::Result<T> {
        serde_json::from_slice(body).map_err(|error| {
            let why = printable(&error.to_string(), 200);
            anyhow!("{} answers oddly: {why}", self.url)
        })
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> anyhow::Result<T> {
        let request = self.http.get(format!("{}{path}", self.url));
        let body = self.send(request).await?;
        self.parse(&body)
    }

    /// Signs the request with `hotkey`, for what only a submission's own miner may read.
    pub async fn get_as(&self, hotkey: &Keypair, path: &str) -> anyhow::Result<Vec<u8>> {
        let url = format!("{}{path}", self.url);
        let request = self.http.get(&url).headers(signed::pass(hotkey, &url));
        self.send(request).await
    }

    /// The submission that came first with the same code, apart from comments and spacing.
    pub async fn fingerprint_owner(
        &self,
        campaign: CampaignId,
        fingerprint: Digest,
    ) -> anyhow::Result<Option<Brief>> {
        #[derive(Deserialize)]
        struct Answer {
            owner: Option<Brief>,
        }

        let path = format!("/v1/campaigns/{campaign}/fingerprints/{fingerprint}");
        let answer: Answer = self.get(&path).await?;
        Ok(answer.owner)
    }

    /// `None` while the lead is vacant.
    pub async fn leader(&self, campaign: CampaignId) -> anyhow::Result<Option<Leader>> {
        let path = format!("/v1/campaigns/{campaign}/leader");
        match self.get::<Leader>(&path).await {
            Ok(leader) => Ok(Some(leader)),
            Err(error) if says_vacant(&error) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Only for a campaign whose gains stack.
    pub async fn leaders_tree(&self, campaign: CampaignId) -> anyhow::Result<LeadersTree> {
        self.get(&format!("/v1/campaigns/{campaign}/tree")).await
    }

    /// It is an error if the patch is private, or the server gives other bytes.
    pub async fn public_patch(
        &self,
        campaign: CampaignId,
        hash: PatchHash,
    ) -> anyhow::Result<Vec<u8>> {
        let url = format!("{}/v1/patches/{campaign}/{hash}", self.url);
        let patch = self.send(self.http.get(url)).await?;
        anyhow::ensure!(
            PatchHash::of(&patch) == hash,
            "{} gives bytes that do not have the hash {hash}",
            self.url
        );
        Ok(patch)
    }

    /// It can outlast its holder's lead. `None` from a server of release 819258e.
    pub async fn record_score(&self, campaign: CampaignId) -> anyhow::Result<Option<f64>> {
        #[derive(Deserialize)]
        struct Answer {
            record_score: Option<f64>,
        }

        let answer: Answer = self.get(&format!("/v1/campaigns/{campaign}")).await?;
        Ok(answer.record_score)
    }

    pub async fn queue(&self, campaign: CampaignId) -> anyhow::Result<Queue> {
        let path = format!("/v1/campaigns/{campaign}/queue?limit=1");
        self.get(&path).await
    }

    /// By its newest vector. It is an error until it has one.
    pub async fn paid_winners(&self, mechanism: u8) -> anyhow::Result<Vec<PaidWinner>> {
        #[derive(Deserialize)]
        struct Vector {
            breakdown: Vec<Part>,
        }

        let path = format!("/v1/weights?mechanism={mechanism}");
        let vector: Vector = self.get(&path).await?;
        let parts = vector.breakdown.into_iter();
        Ok(parts.filter_map(Part::paid_winner).collect())
    }

    pub async fn newest_submissions_of(&self, hotkey: Hotkey) -> anyhow::Result<Vec<Row>> {
        #[derive(Deserialize)]
        struct Page {
            submissions: Vec<Row>,
        }

        let path = format!("/v1/hotkeys/{hotkey}/submissions?limit=200");
        let page: Page = self.get(&path).await?;
        Ok(page.submissions)
    }

    /// A server of release 819258e has no such route.
    pub async fn unused_payments(&self, campaign: CampaignId) -> anyhow::Result<UnusedPayments> {
        let path = format!("/v1/campaigns/{campaign}/unused-payments");
        self.get(&path).await
    }

    pub async fn submission(&self, id: SubmissionId) -> anyhow::Result<View> {
        self.get(&format!("/v1/submissions/{id}")).await
    }

    /// The submission with the best right to a patch. It is an error if nobody has committed that.
    pub async fn patch_owner(
        &self,
        campaign: CampaignId,
        patch: PatchHash,
    ) -> anyhow::Result<View> {
        let path = format!("/v1/campaigns/{campaign}/submissions/{patch}");
        self.get(&path).await
    }

    /// Whether the validator has these terms, and this fee and closing at `block`. It may have
    /// refused the newest list.
    pub async fn agrees_with(
        &self,
        campaign: &Campaign,
        block: BlockNumber,
    ) -> anyhow::Result<bool> {
        let theirs: Value = self.get(&format!("/v1/campaigns/{}", campaign.id)).await?;

        let has_the_terms = theirs["manifest_hash"] == json!(campaign.manifest_hash())
            && theirs["status"] != "archived";
        let has_the_fee = match (fee_in_force(&theirs, block), campaign.fee_at(block)) {
            (Some(their_fee), Some(fee)) => {
                their_fee["amount_tao"] == json!(fee.amount)
                    && their_fee["recipient"] == json!(fee.recipient)
            }
            (None, None) => true,
            _ => false,
        };
        let has_the_closing =
            is_reached(&theirs["closes_at_block"], block) == campaign.is_closed_at(block);
        Ok(has_the_terms && has_the_fee && has_the_closing)
    }

    /// Returns the URL to commit.
    pub async fn upload(&self, request: &UploadRequest, bytes: Vec<u8>) -> anyhow::Result<String> {
        #[derive(Deserialize)]
        struct Grant {
            upload_url: String,
            retrieval_url: String,
            required_headers: HashMap<String, String>,
            already_uploaded: bool,
        }

        let url = format!("{}/v1/uploads/patch", self.url);
        let answer = self.send(self.http.post(url).json(request)).await?;
        let grant: Grant = self.parse(&answer)?;

        if !grant.already_uploaded {
            let headers = HeaderMap::try_from(&grant.required_headers)?;
            let put = self.http.put(grant.upload_url).headers(headers).body(bytes);
            self.send(put).await?;
        }
        Ok(grant.retrieval_url)
    }
}

/// The status does not tell, since a campaign that the server does not know is a 404 too.
fn says_vacant(error: &anyhow::Error) -> bool {
    error
        .downcast_ref::<Declined>()
        .is_some_and(|declined| declined.detail.contains("vacant"))
}

/// The fee at `block` in a server's view of a campaign. `None` if it is free by then.
fn fee_in_force(campaign: &Value, block: BlockNumber) -> Option<&Value> {
    campaign["submission_fee_history"]
        .as_array()?
        .iter()
        .rfind(|fee| is_reached(&fee["effective_from_block"], block))
        .filter(|fee| fee["amount_tao"] != "0")
}

/// Whether `scheduled` is a block's number, and no later than `block`.
fn is_reached(scheduled: &Value, block: BlockNumber) -> bool {
    scheduled.as_u64().is_some_and(|number| number <= block.0)
}
