//! A round: who is in it, what has run, and how far it has come.

use std::fmt::{self, Display, Formatter};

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
#[serde(from = "StoredRound", into = "StoredRound")]
pub struct Round {
    pub campaign: CampaignId,
    /// Its number in the campaign, from 1.
    pub ordinal: u64,
    /// The newest block that had been taken in when it opened. Bans count as of then.
    pub opened_at: BlockNumber,
    pub seed_block: BlockNumber,
    pub seed_block_hash: String,
    /// The validator that runs it, if that is one of several seats. Each draws prompts of its own.
    pub seat: Option<Hotkey>,
    pub entrants: Entrants,
    /// Each is written before it runs, and its report after.
    pub steps: Vec<Step>,
    pub judgement: Judgement,
    pub provenance: Provenance,
    /// The validator that measured it, if this node took it from evidence.
    pub imported_from: Option<Hotkey>,
    pub phase: Phase,
}

/// How far a round has come. It goes down this list, and back only from `Dispatched` to `Running`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    /// It has starts left, and no fleet's worker has it.
    Running,
    /// It has starts left, and a fleet's worker has been given it as this job.
    Dispatched { job: Digest },
    /// Its starts are over. It ends once every earlier round has.
    AwaitingItsTurn,
    /// With the verdict that its own reports give, which may be that it is void.
    Ended,
    /// It has ended with no say over the lead, since an earlier round came between. Its judgement
    /// has been through [`scrutineer_weights::overtaken`] with this speed.
    Overtaken { speed_to_beat: u64 },
}

impl Phase {
    /// Of a round that has ended, as evidence states it.
    pub fn ended(speed_to_beat: Option<u64>) -> Self {
        match speed_to_beat {
            Some(speed_to_beat) => Self::Overtaken { speed_to_beat },
            None => Self::Ended,
        }
    }

    pub fn job(self) -> Option<Digest> {
        match self {
            Self::Dispatched { job } => Some(job),
            _ => None,
        }
    }

    pub fn speed_to_beat(self) -> Option<u64> {
        match self {
            Self::Overtaken { speed_to_beat } => Some(speed_to_beat),
            _ => None,
        }
    }
}

/// A round's phase as users are told it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RoundStatus {
    Running,
    Void,
    Complete,
}

impl Display for RoundStatus {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl Round {
    /// Earlier winners first, and then the challengers.
    pub fn entrant_ids(&self) -> impl Iterator<Item = SubmissionId> {
        self.entrants.ids()
    }

    pub fn id(&self) -> String {
        format!("{}-{}", self.campaign, self.ordinal)
    }

    /// Its prompts are drawn from this.
    pub fn seed(&self) -> Digest {
        let seat = self.seat.map(|seat| format!(":{seat}")).unwrap_or_default();
        Digest::of(format!("{}:{}{seat}", self.seed_block_hash, self.id()))
    }

    /// Starts are counted from 1.
    pub fn job_name(&self, start: usize) -> String {
        crate::jobs::name(&self.id(), start)
    }

    pub fn is_running(&self) -> bool {
        !matches!(self.phase, Phase::Ended | Phase::Overtaken { .. })
    }

    pub fn status(&self) -> RoundStatus {
        if self.is_running() {
            RoundStatus::Running
        } else if self.void_reason().is_some() {
            RoundStatus::Void
        } else {
            RoundStatus::Complete
        }
    }

    /// Whether it has ended, and with a say over the lead.
    pub fn decides_the_lead(&self) -> bool {
        self.phase == Phase::Ended && self.judgement.next == Next::Done
    }

    pub fn void_reason(&self) -> Option<Reason> {
        match &self.judgement.next {
            Next::Void(failure) if !self.is_running() => Some(failure.reason),
            _ => None,
        }
    }

    /// What this round makes of the judgement that its own reports give.
    pub fn in_its_turn(&self, judgement: Judgement) -> Judgement {
        match self.phase.speed_to_beat() {
            Some(speed) => overtaken(judgement, &self.entrants, speed),
            None => judgement,
        }
    }
}

/// A round as the ledger's format has it, where the last three fields spell the phase.
#[derive(Serialize, Deserialize)]
struct StoredRound {
    campaign: CampaignId,
    ordinal: u64,
    /// Format 3 has none: its rounds were seeded by the block at which they opened.
    #[serde(default)]
    opened_at: Option<BlockNumber>,
    seed_block: BlockNumber,
    seed_block_hash: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    seat: Option<Hotkey>,
    entrants: Entrants,
    steps: Vec<Step>,
    judgement: Judgement,
    #[serde(default)]
    provenance: Provenance,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    imported_from: Option<Hotkey>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    job: Option<Digest>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_held: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    overtaken: Option<u64>,
}

impl From<StoredRound> for Round {
    fn from(stored: StoredRound) -> Self {
        let has_starts_left = matches!(stored.judgement.next, Next::Run(_));
        let phase = match stored.job {
            _ if stored.is_held => Phase::AwaitingItsTurn,
            Some(job) if has_starts_left => Phase::Dispatched { job },
            None if has_starts_left => Phase::Running,
            _ => Phase::ended(stored.overtaken),
        };
        Self {
            campaign: stored.campaign,
            ordinal: stored.ordinal,
            opened_at: stored.opened_at.unwrap_or(stored.seed_block),
            seed_block: stored.seed_block,
            seed_block_hash: stored.seed_block_hash,
            seat: stored.seat,
            entrants: stored.entrants,
            steps: stored.steps,
            judgement: stored.judgement,
            provenance: stored.provenance,
            imported_from: stored.imported_from,
            phase,
        }
    }
}

impl From<Round> for StoredRound {
    fn from(round: Round) -> Self {
        Self {
            campaign: round.campaign,
            ordinal: round.ordinal,
            opened_at: Some(round.opened_at),
            seed_block: round.seed_block,
            seed_block_hash: round.seed_block_hash,
            seat: round.seat,
            entrants: round.entrants,
            steps: round.steps,
            judgement: round.judgement,
            provenance: round.provenance,
            imported_from: round.imported_from,
            job: round.phase.job(),
            is_held: round.phase == Phase::AwaitingItsTurn,
            overtaken: round.phase.speed_to_beat(),
        }
    }
}
