//! The client of a validator's server. Whatever that says is text from a stranger.

use anyhow::Context;
use reqwest::header::HeaderMap;
use reqwest::{Client, RequestBuilder, StatusCode};
use scrutineer_chain::Keypair;
use scrutineer_config::{
    BlockNumber, Campaign, CampaignId, Digest, Hotkey, PatchHash, Position, SubmissionId, printable,
};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::remote::signed::UploadRequest;
use crate::remote::{http, signed};

const ANSWER_LIMIT: usize = 16 << 20;

pub(super) struct Api {
    pub url: String,
    http: Client,
}

#[derive(Debug, Clone, Copy, Deserialize)]
pub(super) struct Brief {
    pub id: SubmissionId,
    pub hotkey: Hotkey,
}

#[derive(Debug, thiserror::Error)]
#[error("{url} answers HTTP {}: {detail}", .status.as_u16())]
struct Declined {
    url: String,
    status: StatusCode,
    detail: String,
}

#[derive(Debug, Clone, Copy, Deserialize)]
pub(super) struct Leader {
    pub submission_id: SubmissionId,
    pub last_score: Option<f64>,
}

impl Leader {
    pub fn score(&self) -> f64 {
        self.last_score.unwrap_or(0.0)
    }
}

/// A submission in a list.
#[derive(Deserialize)]
pub(super) struct Row {
    pub id: SubmissionId,
    pub hotkey: Hotkey,
    pub campaign_id: CampaignId,
    pub patch_hash: Option<PatchHash>,
    latest_state: String,
    reason: Option<String>,
}

impl Row {
    /// Intake refused it and found no payment that would do, so its patch neither waits nor was judged.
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
        self.submission.latest_state != "rejected"
            || self.events.iter().any(|event| event.state == "verified")
    }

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

impl Api {
    /// The server that the user named, or else those of the campaign's validators.
    pub fn all(given: Option<&url::Url>, campaign: Option<&Campaign>) -> anyhow::Result<Vec<Self>> {
        let listed = campaign
            .into_iter()
            .flat_map(|campaign| &campaign.validators)
            .flat_map(|it| it.url.as_deref());
        let urls = given.map_or_else(|| listed.collect(), |url| vec![url.as_str()]);
        let http = http::client()?;
        Ok(urls
            .iter()
            .map(|url| Self {
                url: printable(url.trim_end_matches('/'), 500),
                http: http.clone(),
            })
            .collect())
    }

    async fn send(&self, request: RequestBuilder) -> anyhow::Result<Vec<u8>> {
        let (status, body) = http::send(request, ANSWER_LIMIT)
            .await
            .with_context(|| format!("cannot reach {}", self.url))?;
        if !status.is_success() {
            let detail =
                serde_json::from_slice::<Value>(&body).unwrap_or_default()["detail"].take();
            let detail = printable(detail.as_str().unwrap_or("-"), 500);
            return Err(Declined {
                url: self.url.clone(),
                status,
                detail,
            }
            .into());
        }
        Ok(body)
    }

    fn read<T: DeserializeOwned>(&self, body: &[u8]) -> anyhow::Result<T> {
        let odd = |error: serde_json::Error| {
            anyhow::anyhow!(
                "{} answers oddly: {}",
                self.url,
                printable(&error.to_string(), 200)
            )
        };
        serde_json::from_slice(body).map_err(odd)
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> anyhow::Result<T> {
        self.read(
            &self
                .send(self.http.get(format!("{}{path}", self.url)))
                .await?,
        )
    }

    pub async fn get_as(&self, hotkey: &Keypair, path: &str) -> anyhow::Result<Vec<u8>> {
        let url = format!("{}{path}", self.url);
        self.send(self.http.get(&url).headers(signed::pass(hotkey, &url)))
            .await
    }

    pub async fn fingerprint_owner(
        &self,
        campaign: CampaignId,
        fingerprint: Digest,
    ) -> anyhow::Result<Option<Brief>> {
        #[derive(Deserialize)]
        struct Answer {
            owner: Option<Brief>,
        }
        Ok(self
            .get::<Answer>(&format!(
                "/v1/campaigns/{campaign}/fingerprints/{fingerprint}"
            ))
            .await?
            .owner)
    }

    /// `None` while the lead is vacant.
    pub async fn leader(&self, campaign: CampaignId) -> anyhow::Result<Option<Leader>> {
        match self
            .get::<Leader>(&format!("/v1/campaigns/{campaign}/leader"))
            .await
        {
            // A campaign that the server does not know is a 404 too.
            Err(error)
                if error
                    .downcast_ref::<Declined>()
                    .is_some_and(|it| it.detail.contains("vacant")) =>
            {
                Ok(None)
            }
            answer => answer.map(Some),
        }
    }

    pub async fn newest_submissions_of(&self, hotkey: Hotkey) -> anyhow::Result<Vec<Row>> {
        #[derive(Deserialize)]
        struct Page {
            submissions: Vec<Row>,
        }
        Ok(self
            .get::<Page>(&format!("/v1/hotkeys/{hotkey}/submissions?limit=200"))
            .await?
            .submissions)
    }

    pub async fn submission(&self, id: SubmissionId) -> anyhow::Result<View> {
        self.get(&format!("/v1/submissions/{id}")).await
    }

    /// The submission with the best claim to a patch. It is an error if nobody has committed that.
    pub async fn best_claim(&self, campaign: CampaignId, patch: PatchHash) -> anyhow::Result<View> {
        self.get(&format!("/v1/campaigns/{campaign}/submissions/{patch}"))
            .await
    }

    /// Whether the validator has these terms, and this fee and closing at `block`. It may have refused the newest list.
    pub async fn agrees_with(
        &self,
        campaign: &Campaign,
        block: BlockNumber,
    ) -> anyhow::Result<bool> {
        let theirs: Value = self.get(&format!("/v1/campaigns/{}", campaign.id)).await?;
        let is_past = |at: &Value| at.as_u64().is_some_and(|at| at <= block.0);
        let mut fees = theirs["submission_fee_history"]
            .as_array()
            .into_iter()
            .flatten();
        let fee = fees
            .rfind(|fee| is_past(&fee["effective_from_block"]))
            .filter(|fee| fee["amount_tao"] != "0");
        let ours = campaign
            .fee_at(block)
            .map(|fee| [json!(fee.amount), json!(fee.recipient)]);
        Ok(theirs["manifest_hash"] == json!(campaign.manifest_hash())
            && theirs["status"] != "archived"
            && fee.map(|fee| [fee["amount_tao"].clone(), fee["recipient"].clone()]) == ours
            && is_past(&theirs["closes_at_block"]) == campaign.is_closed_at(block))
    }

    /// Returns the URL to commit.
    pub async fn upload(&self, request: &UploadRequest, bytes: Vec<u8>) -> anyhow::Result<String> {
        #[derive(Deserialize)]
        struct Grant {
            upload_url: String,
            retrieval_url: String,
            required_headers: std::collections::HashMap<String, String>,
            already_uploaded: bool,
        }
        let answer = self
            .send(
                self.http
                    .post(format!("{}/v1/uploads/patch", self.url))
                    .json(request),
            )
            .await?;
        let grant: Grant = self.read(&answer)?;
        if !grant.already_uploaded {
            let headers = HeaderMap::try_from(&grant.required_headers)?;
            self.send(self.http.put(grant.upload_url).headers(headers).body(bytes))
                .await?;
        }
        Ok(grant.retrieval_url)
    }
}
