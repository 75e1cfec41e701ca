//! What a seat commits on chain. docs/formats.md has the format.

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use parity_scale_codec::{Decode, DecodeAll, Encode};
use scrutineer_chain_types::{CarriedList, ReportPayload};
use scrutineer_config::{BlockNumber, CampaignId, Digest, SubmissionId};

use super::{Authorship, Finding, Price, Salt, Seal};

/// Any report is its seat's heartbeat, in every campaign where it sits.
#[derive(Debug, Clone, Default, PartialEq, Eq, Encode, Decode)]
pub struct Report {
    /// The block of the hotkey's commitment before this one, or 0. So a report counts only once.
    pub previous: BlockNumber,
    /// The newest bundle of the seat's evidence.
    pub evidence: Option<EvidenceLink>,
    /// The hash of the seat's newest checkpoint file.
    pub checkpoint: Option<Digest>,
    pub sections: Vec<Section>,
}

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize, Encode, Decode,
)]
pub struct EvidenceLink {
    #[codec(compact)]
    pub bundle: u64,
    pub digest: Digest,
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub struct Section {
    pub campaign: CampaignId,
    pub statements: Vec<Statement>,
}

#[derive(Debug, Clone, PartialEq, Eq, Encode, Decode)]
pub enum Statement {
    /// A winner from before the panel. `place` counts them from 0, oldest first.
    Carry {
        #[codec(compact)]
        place: u32,
        submission: SubmissionId,
        entry: Authorship,
        price: Price,
    },
    /// All `winners` are carried, and commitments from before `judged_until` need no verdict.
    Found {
        #[codec(compact)]
        winners: u32,
        judged_until: BlockNumber,
        /// Those of them that have been evicted, in that order.
        evicted: Vec<SubmissionId>,
    },
    Seal {
        #[codec(compact)]
        term: u32,
        submission: SubmissionId,
        seal: Seal,
    },
    /// It opens a seal.
    Show {
        submission: SubmissionId,
        finding: Finding,
        salt: Salt,
    },
    /// A finding that was never sealed: a lone seat's, or a late one that may break a tie.
    Tell {
        #[codec(compact)]
        term: u32,
        submission: SubmissionId,
        finding: Finding,
    },
    Price {
        submission: SubmissionId,
        price: Price,
    },
}

impl Report {
    /// `None` unless the payload is a report that is well formed throughout.
    pub fn read(payload: &[u8]) -> Option<Self> {
        let body = ReportPayload::decode(payload)?.body;
        let bytes = URL_SAFE_NO_PAD.decode(body).ok()?;
        let report = Self::decode_all(&mut &bytes[..]).ok()?;

        let mut statements = report.sections.iter().flat_map(|it| &it.statements);
        statements.all(Statement::is_well_formed).then_some(report)
    }

    /// The commitment's text. A hotkey that publishes campaigns must carry its `list` along.
    pub fn payload(&self, list: Option<&CarriedList>) -> String {
        let payload = ReportPayload {
            list: list.cloned(),
            body: &URL_SAFE_NO_PAD.encode(self.encode()),
        };
        payload.to_string()
    }

    pub fn statements_on(&self, campaign: CampaignId) -> impl Iterator<Item = &Statement> {
        let sections = self.sections.iter();
        let its_own = sections.filter(move |section| section.campaign == campaign);
        its_own.flat_map(|section| &section.statements)
    }

    /// Whether it begins a founding, and so rests on no earlier report.
    pub fn begins_to_found(&self, campaign: CampaignId) -> bool {
        self.statements_on(campaign).any(|statement| {
            matches!(
                statement,
                Statement::Carry { place: 0, .. } | Statement::Found { winners: 0, .. }
            )
        })
    }

    pub fn add(&mut self, campaign: CampaignId, statement: Statement) {
        match self.sections.iter_mut().find(|it| it.campaign == campaign) {
            Some(section) => section.statements.push(statement),
            None => self.sections.push(Section {
                campaign,
                statements: vec![statement],
            }),
        }
    }
}

impl Statement {
    fn is_well_formed(&self) -> bool {
        match self {
            Self::Carry { price, .. } | Self::Price { price, .. } => price.is_well_formed(),
            Self::Show { finding, .. } | Self::Tell { finding, .. } => finding.is_well_formed(),
            Self::Found { .. } | Self::Seal { .. } => true,
        }
    }
}
