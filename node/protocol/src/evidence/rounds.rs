//! A round in the evidence, and what it must agree with.

use scrutineer_config::{BlockNumber, Campaign, CampaignId, Digest, Hotkey};
use scrutineer_report::Report;
use scrutineer_weights::{Entrants, Next};
use serde::{Deserialize, Serialize};

use super::{Fault, Identity, KnownCampaign, Log, Trial, require};
use crate::round::{Phase, Round};
use crate::standing::{Standing, events_due};
use crate::submission::{Event, Submission};

#[derive(Debug, Serialize, Deserialize)]
pub struct RoundRecord {
    pub campaign: CampaignId,
    pub manifest_hash: Digest,
    /// A campaign's rounds count from 1, with no gap.
    pub ordinal: u64,
    /// The newest block that its validator had read when it opened. Bans count as of then. A screen
    /// has none: it was seeded by the block at which it opened.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub opened_at: Option<BlockNumber>,
    /// The block after its newest entrant's commitment, from whose hash its prompts are drawn.
    pub seed_block: BlockNumber,
    /// In hex, with no `0x`.
    pub seed_block_hash: String,
    /// The validator that ran it, if that was one of several seats. It is part of the seed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seat: Option<Hotkey>,
    /// The signer, or for an imported round the validator that ran it.
    pub measured_by: Hotkey,
    pub entrants: Entrants,
    /// In the order of [`Entrants::ids`].
    pub entries: Vec<Identity>,
    /// Its reports were shed, or it was abandoned, so its verdict is taken as stated. A screen's
    /// is in any case.
    pub carried_over: bool,
    /// The speed to beat in billionths, if its phase is [`Phase::Overtaken`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub overtaken: Option<u64>,
    pub trial: Trial,
}

impl RoundRecord {
    /// `entrants` and `reports` are the round's, in its order.
    pub fn of(
        campaign: &Campaign,
        round: Round,
        entrants: &[Submission],
        reports: Vec<Report>,
        signer: Hotkey,
    ) -> Self {
        let trial = Trial::of(
            campaign,
            round.provenance.clone(),
            &round.steps,
            reports,
            &round.judgement,
        );
        let is_a_screen = round.entrants.purpose.is_screen();
        Self {
            campaign: campaign.id,
            manifest_hash: campaign.manifest_hash(),
            ordinal: round.ordinal,
            opened_at: (!is_a_screen).then_some(round.opened_at),
            seed_block: round.seed_block,
            seat: round.seat,
            measured_by: round.imported_from.or(round.seat).unwrap_or(signer),
            entries: entrants.iter().map(Identity::of).collect(),
            carried_over: false,
            overtaken: round.phase.speed_to_beat(),
            trial,
            seed_block_hash: round.seed_block_hash,
            entrants: round.entrants,
        }
    }

    /// The block as of which its bans count.
    pub fn opening(&self) -> BlockNumber {
        self.opened_at.unwrap_or(self.seed_block)
    }

    /// Whether readers cannot work its verdict out again.
    pub fn is_taken_as_stated(&self) -> bool {
        self.carried_over || self.entrants.purpose.is_screen()
    }

    /// The round as a ledger holds it, with the verdict that is stated.
    pub fn round(&self) -> Round {
        Round {
            campaign: self.campaign,
            ordinal: self.ordinal,
            opened_at: self.opening(),
            seed_block: self.seed_block,
            seed_block_hash: self.seed_block_hash.clone(),
            seat: self.seat,
            entrants: self.entrants.clone(),
            steps: self.trial.steps(),
            judgement: self.trial.verdict.clone(),
            provenance: self.trial.provenance.clone(),
            imported_from: Some(self.measured_by),
            phase: Phase::ended(self.overtaken),
        }
    }
}

impl Log {
    pub(super) fn apply_round(&mut self, record: &RoundRecord, unix_ms: u64) -> Result<(), Fault> {
        let known = self.summary.campaign(record.campaign)?;
        let campaign = &known.terms;
        let mut round = record.round();

        check_is_next(record, known)?;
        self.check_era(record, known)?;
        let mut challengers = self.checked_challengers(record, &round, known)?;

        if record.is_taken_as_stated() {
            self.check_stated(record, campaign)?;
        } else {
            round.judgement = record
                .trial
                .recompute(campaign, &record.entrants, |judgement| {
                    round.in_its_turn(judgement)
                })?;
        }

        // These are copies, so the log is unchanged until the last check has passed.
        for challenger in &mut challengers {
            append_events(challenger, &round, unix_ms)?;
        }
        let standing = known
            .standing
            .after(campaign, &self.swaps, &round, &challengers);

        self.keep_round(record, standing, challengers)
    }

    fn keep_round(
        &mut self,
        record: &RoundRecord,
        standing: Standing,
        challengers: Vec<Submission>,
    ) -> Result<(), Fault> {
        let known = self.summary.campaign_mut(record.campaign)?;
        for winner in standing.winners() {
            // One that was a winner before this round may only have been adopted from the panel.
            let is_new = known.standing.winners().all(|earlier| earlier != winner);
            if is_new {
                known.measured_by.insert(winner, record.measured_by);
            }
        }
        known.set_standing(standing);
        known.rounds = record.ordinal;
        known.has_raced |= !record.entrants.purpose.is_screen();
        known.note_use_at(record.opening());

        if record.is_taken_as_stated() {
            self.summary.carried_over += 1;
        }
        for challenger in challengers {
            self.keep(challenger);
        }
        Ok(())
    }
}

/// Checks that the record is of the campaign's next round, and that the round has ended.
fn check_is_next(record: &RoundRecord, known: &KnownCampaign) -> Result<(), Fault> {
    require(
        record.manifest_hash == known.manifest_hash,
        "it names another manifest",
    )?;
    require(
        record.ordinal == known.rounds + 1,
        "it is not its campaign's next round",
    )?;
    let has_ended = !matches!(record.trial.verdict.next, Next::Run(_));
    require(has_ended, "it has not ended")
}

/// Adds to a challenger's log its place in the round, and what became of it there.
fn append_events(challenger: &mut Submission, round: &Round, unix_ms: u64) -> Result<(), Fault> {
    let assigned = Event::RoundAssigned {
        ordinal: round.ordinal,
        round_id: round.id(),
    };
    challenger.append(assigned, unix_ms).map_err(Fault::wrong)?;

    for event in events_due(challenger, round) {
        challenger.append(event, unix_ms).map_err(Fault::wrong)?;
    }
    Ok(())
}
