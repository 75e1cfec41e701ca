//! The commitment payload, which is either v1 JSON or
//! `v2|campaign|baseline|hash|url[|payment block|payment extrinsic]`.

use std::fmt::{self, Display, Formatter};
use std::str::FromStr;

use scrutineer_config::{
    BlockNumber, CampaignId, GitCommit, ParseError, PatchHash, Position, printable,
};
use serde::{Deserialize, Serialize};

/// A miner chooses what a parser quotes, so its error is cut to this many characters.
const LONGEST_JSON_ERROR: usize = 500;

const LARGEST_PAYMENT_NUMBER: u32 = (1 << 31) - 1;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Commitment {
    pub campaign_id: CampaignId,
    pub baseline_commit: GitCommit,
    pub patch_hash: PatchHash,
    pub retrieval_url: String,
    pub payment: Option<Position>,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CommitmentError {
    #[error("the payload is not UTF-8")]
    NotText,
    #[error("the payload starts with neither `v2|` nor `{{`")]
    UnknownVersion,
    #[error("a v2 payload has 5 or 7 parts, and this has {0}")]
    PartCount(usize),
    #[error("the payload is not v1 JSON: {0}")]
    Json(String),
    #[error("{0}: {1}")]
    Field(&'static str, ParseError),
    #[error("retrieval_url must start with https:// or http://")]
    UrlScheme,
    #[error("{0} must be a whole number from {1} to 2147483647")]
    PaymentNumber(&'static str, u32),
}

impl Commitment {
    pub fn decode(payload: &[u8]) -> Result<Self, CommitmentError> {
        let text = str::from_utf8(payload).map_err(|_| CommitmentError::NotText)?;
        if let Some(rest) = text.strip_prefix("v2|") {
            Self::from_v2(&rest.split('|').collect::<Vec<_>>())
        } else if text.trim_start().starts_with('{') {
            Self::from_v1(text)
        } else {
            Err(CommitmentError::UnknownVersion)
        }
    }

    /// `parts` are those after the version.
    fn from_v2(parts: &[&str]) -> Result<Self, CommitmentError> {
        match *parts {
            [campaign, baseline, hash, url] => {
                Self::from_fields(campaign, baseline, hash, url, None)
            }
            [campaign, baseline, hash, url, block, extrinsic] => {
                let block = BlockNumber(payment_number("payment_block", block, 1)?.into());
                let extrinsic = payment_number("payment_tx", extrinsic, 0)?;
                let payment = Position { block, extrinsic };
                Self::from_fields(campaign, baseline, hash, url, Some(payment))
            }
            _ => Err(CommitmentError::PartCount(parts.len() + 1)),
        }
    }

    fn from_v1(text: &str) -> Result<Self, CommitmentError> {
        #[derive(Deserialize)]
        struct V1 {
            #[serde(rename = "v")]
            version: u8,
            campaign_id: String,
            baseline_commit: String,
            patch_hash: String,
            retrieval_url: String,
        }

        let json: V1 = serde_json::from_str(text).map_err(|error| {
            CommitmentError::Json(printable(&error.to_string(), LONGEST_JSON_ERROR))
        })?;
        if json.version != 1 {
            return Err(CommitmentError::Json(format!("`v` is {}", json.version)));
        }
        Self::from_fields(
            &json.campaign_id,
            &json.baseline_commit,
            &json.patch_hash,
            &json.retrieval_url,
            None,
        )
    }

    fn from_fields(
        campaign: &str,
        baseline: &str,
        hash: &str,
        url: &str,
        payment: Option<Position>,
    ) -> Result<Self, CommitmentError> {
        let url = url.trim();
        if !url.starts_with("https://") && !url.starts_with("http://") {
            return Err(CommitmentError::UrlScheme);
        }
        Ok(Self {
            campaign_id: field("campaign_id", campaign)?,
            baseline_commit: field("baseline_commit", baseline)?,
            patch_hash: field("patch_hash", hash)?,
            retrieval_url: url.into(),
            payment,
        })
    }
}

fn field<T: FromStr<Err = ParseError>>(
    name: &'static str,
    text: &str,
) -> Result<T, CommitmentError> {
    text.trim()
        .parse()
        .map_err(|error| CommitmentError::Field(name, error))
}

fn payment_number(name: &'static str, text: &str, least: u32) -> Result<u32, CommitmentError> {
    let text = text.trim();
    // `parse` alone would take a leading `+`.
    let is_digits = text.bytes().all(|byte| byte.is_ascii_digit());
    match text.parse::<u32>() {
        Ok(number) if is_digits && (least..=LARGEST_PAYMENT_NUMBER).contains(&number) => Ok(number),
        _ => Err(CommitmentError::PaymentNumber(name, least)),
    }
}

/// The v2 payload.
impl Display for Commitment {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "v2|{}|{}|{}|{}",
            self.campaign_id, self.baseline_commit, self.patch_hash, self.retrieval_url
        )?;
        if let Some(payment) = self.payment {
            write!(f, "|{}|{}", payment.block, payment.extrinsic)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const ID: &str = "0a1b2c3d-0000-4000-8000-00000000abcd";

    fn payload(tail: &str) -> String {
        format!(
            "v2|{ID}|{}|sha256:{}|https://store.example/p.diff{tail}",
            "ab".repeat(20),
            "cd".repeat(32)
        )
    }

    fn decode(text: &str) -> Result<Commitment, CommitmentError> {
        Commitment::decode(text.as_bytes())
    }

    #[test]
    fn case_spaces_and_leading_zeros_change_nothing() {
        let commit = "AB".repeat(20);
        let hash = "CD".repeat(32);
        let untidy = format!(
            "v2| {} |{commit}|SHA256:{hash}| https://store.example/p.diff |007| 0\n",
            ID.to_uppercase()
        );
        assert_eq!(decode(&untidy).unwrap().to_string(), payload("|7|0"));
    }

    #[test]
    fn v1_json_is_a_commitment_without_a_payment() {
        let mut json = serde_json::json!(decode(&payload("")).unwrap());
        json["v"] = 1.into();
        assert_eq!(decode(&json.to_string()), decode(&payload("")));
        json["v"] = 3.into();
        assert_eq!(
            decode(&json.to_string()),
            Err(CommitmentError::Json("`v` is 3".into()))
        );
    }

    #[test]
    fn each_malformation_is_named() {
        for (text, message) in [
            (payload("|7"), "this has 6"),
            (payload("|0|1"), "payment_block must"),
            (payload("|+7|1"), "payment_block must"),
            (payload("|7|2147483648"), "payment_tx must"),
            (payload("").replace("https", "HTTPS"), "retrieval_url"),
            (payload("").replace("sha256:", ""), "patch_hash"),
            (payload("").replace('-', ""), "campaign_id"),
            (payload("").replace("v2", "V2"), "neither"),
        ] {
            let error = decode(&text).unwrap_err().to_string();
            assert!(error.contains(message), "{text}: {error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn a_damaged_payload_is_refused_or_survives_a_round_trip(
            at in 0usize..190,
            damage in ".{0,3}",
        ) {
            let mut text = payload("|12|3");
            text.insert_str(at.min(text.len()), &damage);
            if let Ok(commitment) = decode(&text) {
                prop_assert_eq!(decode(&commitment.to_string()), Ok(commitment));
            }
        }
    }
}
