//! A round: who is in it, what has run, and how far it has come.

use scrutineer_config::{BlockNumber, CampaignId, Digest, Hotkey, SubmissionId};
use scrutineer_report::Reason;
use scrutineer_weights::{Contender, Entrants, Judgement, Next, Step, overtaken};
use serde::{Deserialize, Serialize};

/// What a round ran on. It is empty for a round of a release that did not record it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Provenance {
    pub hardware: Option<Machine>,
    /// The id of each image that was started.
    pub images: Vec<(Contender, String)>,
}

impl Provenance {
    pub fn note_image(&mut self, image: (Contender, String)) {
        if !self.images.contains(&image) {
            self.images.push(image);
        }
    }
}

/// A host, by its own account.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Machine {
    pub cpu: String,
    pub cores: usize,
    pub gpus: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Round {
    pub campaign: CampaignId,
    pub ordinal: u64,
    pub seed_block: BlockNumber,
    pub seed_block_hash: String,
    pub entrants: Entrants,
    /// Each is written before it runs, and its report after.
    pub steps: Vec<Step>,
    pub judgement: Judgement,
    #[serde(default)]
    pub provenance: Provenance,
    /// The validator that measured it, if this node took it from evidence.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub imported_from: Option<Hotkey>,
    /// The one that a worker has been given for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job: Option<Digest>,
    /// Its starts are over, and it ends once every earlier round has.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_held: bool,
    /// The speed to beat, where its judgement has been through [`scrutineer_weights::overtaken`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub overtaken: Option<u64>,
}

impl Round {
    /// The leader first.
    pub fn entrant_ids(&self) -> impl Iterator<Item = SubmissionId> {
        self.entrants.leader.into_iter().chain(
            self.entrants
                .challengers
                .iter()
                .map(|challenger| challenger.id),
        )
    }

    pub fn id(&self) -> String {
        format!("{}-{}", self.campaign, self.ordinal)
    }

    pub fn seed(&self) -> Digest {
        Digest::of(format!("{}:{}", self.seed_block_hash, self.id()))
    }

    /// Starts are counted from 1.
    pub fn job_name(&self, start: usize) -> String {
        crate::jobs::name(&self.id(), start)
    }

    pub fn status(&self) -> &'static str {
        match self.judgement.next {
            _ if self.is_held => "running",
            Next::Run(_) => "running",
            Next::Void(_) => "void",
            Next::Done => "complete",
        }
    }

    pub fn is_running(&self) -> bool {
        self.is_held || matches!(self.judgement.next, Next::Run(_))
    }

    /// Whether it has ended, and with a say over the lead.
    pub fn decides_the_lead(&self) -> bool {
        self.judgement.next == Next::Done && !self.is_held && self.overtaken.is_none()
    }

    pub fn void_reason(&self) -> Option<Reason> {
        if let (Next::Void(failure), false) = (&self.judgement.next, self.is_held) {
            Some(failure.reason)
        } else {
            None
        }
    }

    /// What this round makes of the judgement that its own reports give.
    pub fn in_its_turn(&self, judgement: Judgement) -> Judgement {
        self.overtaken
            .into_iter()
            .fold(judgement, |judgement, speed| {
                overtaken(judgement, &self.entrants, speed)
            })
    }
}
