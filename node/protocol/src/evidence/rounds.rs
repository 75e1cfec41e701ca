//! A round in the evidence, and what it must agree with.

use scrutineer_config::{BlockNumber, Campaign, CampaignId, Digest, Hotkey};
use scrutineer_report::Report;
use scrutineer_weights::{Challenger, Decision, Entrants, Next, Outcome};
use serde::{Deserialize, Serialize};

use super::{Fault, Identity, Log, Trial, require};
use crate::round::{Phase, Round};
use crate::standing::events_due;
use crate::submission::{Event, Submission};

#[derive(Debug, Serialize, Deserialize)]
pub struct RoundRecord {
    pub campaign: CampaignId,
    pub manifest_hash: Digest,
    pub ordinal: u64,
    pub seed_block: BlockNumber,
    pub seed_block_hash: String,
    /// Another than the signer, if the round was imported.
    pub measured_by: Hotkey,
    pub entrants: Entrants,
    /// The leader's, then each challenger's.
    pub entries: Vec<Identity>,
    /// An earlier release ran it under other rules, or its reports were shed, so its verdict is taken as stated.
    pub carried_over: bool,
    /// The speed to beat, if its phase is [`Phase::Overtaken`].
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
        Self {
            campaign: campaign.id,
            manifest_hash: campaign.manifest_hash(),
            ordinal: round.ordinal,
            seed_block: round.seed_block,
            measured_by: round.imported_from.unwrap_or(signer),
            entries: entrants.iter().map(Identity::of).collect(),
            carried_over: false,
            overtaken: round.phase.speed_to_beat(),
            trial,
            seed_block_hash: round.seed_block_hash,
            entrants: round.entrants,
        }
    }

    /// As a ledger holds it, with the verdict that is stated.
    pub fn round(&self) -> Round {
        Round {
            campaign: self.campaign,
            ordinal: self.ordinal,
            seed_block: self.seed_block,
            seed_block_hash: self.seed_block_hash.clone(),
            entrants: self.entrants.clone(),
            steps: self.trial.steps(),
            judgement: self.trial.verdict.clone(),
            provenance: self.trial.provenance.clone(),
            imported_from: Some(self.measured_by),
            phase: Phase::ended(self.overtaken),
        }
    }
}

fn shows_its_win(
    Round {
        entrants,
        judgement,
        ..
    }: &Round,
) -> bool {
    let winner = judgement
        .leader
        .filter(|leader| Some(*leader) != entrants.leader && judgement.next == Next::Done);
    let confirmed = judgement
        .confirmations
        .iter()
        .filter(|it| it.decision == Decision::Confirmed);
    let confirmed = Vec::from_iter(confirmed.map(|it| it.challenger));
    let is_scored = |id| matches!(judgement.outcomes.get(&id), Some(Outcome::Scored(_)));
    winner.is_none_or(|winner| confirmed.contains(&winner) && is_scored(winner))
}

impl Log {
    pub(super) fn apply_round(&mut self, record: &RoundRecord, unix_ms: u64) -> Result<(), Fault> {
        let (known, mut round) = (self.summary.campaign(record.campaign)?, record.round());
        let (
            campaign,
            Entrants {
                leader,
                challengers,
            },
        ) = (&known.terms, &record.entrants);
        require(
            record.manifest_hash == known.manifest_hash,
            "it names another manifest",
        )?;
        require(
            record.ordinal == known.rounds + 1,
            "it is not its campaign's next round",
        )?;
        let has_ended = !matches!(round.judgement.next, Next::Run(_));
require(has_ended, "it has not ended")?;
        let has_the_leader = *leader
            == known
                .standing
                .defender(campaign, &self.swaps, record.seed_block);
        require(
            has_the_leader || !round.decides_the_lead(),
            "its leader is not the campaign's",
        )?;
        let speed_to_beat = known
            .standing
            .speed_to_beat(campaign, &self.swaps, record.seed_block);
        require(
            record.overtaken.is_none_or(|speed| speed == speed_to_beat),
            "it misstates the speed to beat",
        )?;
        let seats = 1..=campaign.round.max_challengers as usize;
        require(
            seats.contains(&challengers.len()),
            "it has too many challengers, or none",
        )?;
        require(
            challengers.is_sorted_by(|one, next| one.id < next.id),
            "its challengers are not in chain order",
        )?;

        let mut entries = round
            .entrant_ids()
            .map(|id| self.known_submission(id))
            .collect::<Result<Vec<_>, _>>()?;
        require(
            record.entries == Vec::from_iter(entries.iter().map(Identity::of)),
            "an entry differs from its intake",
        )?;
        let mut entries = entries.split_off(leader.iter().count());
        for (Challenger { was_requeued, .. }, entry) in challengers.iter().zip(&entries) {
            require(
                entry.campaign == campaign.id,
                "a challenger is of another campaign",
            )?;
            require(
                entry.id.block < record.seed_block,
                "its seed is no later than a challenger's commitment",
            )?;
            let is_counted_right = *was_requeued == entry.was_requeued() || record.carried_over;
            require(is_counted_right, "it miscounts a challenger's requeues")?;
        }

        if record.carried_over {
            let is_void = matches!(round.judgement.next, Next::Void(_));
            require(
                is_void || self.summary.vectors.is_empty(),
                "it is carried over, long after the log began",
            )?;
            require(
                shows_its_win(&round),
                "it names a winner with no score and confirmation for an audit to test",
            )?;
            record.trial.check_counts()?;
        } else {
            round.judgement = record
                .trial
                .recompute(campaign, &record.entrants, |it| round.in_its_turn(it))?;
        }
        for entry in &mut entries {
            let assigned = Event::RoundAssigned {
                ordinal: round.ordinal,
                round_id: round.id(),
            };
            entry.append(assigned, unix_ms).map_err(Fault::wrong)?;
            events_due(entry, &round)
                .into_iter()
                .try_for_each(|it| entry.append(it, unix_ms))
                .map_err(Fault::wrong)?;
        }

        let standing = known
            .standing
            .after(campaign, &self.swaps, &round, &entries);
        let known = self.summary.campaign_mut(record.campaign)?;
        let credited = standing.credits.iter().map(|(_, credit)| credit.submission);
        for winner in credited.chain(standing.leader.map(|leader| leader.submission)) {
            known
                .measured_by
                .entry(winner)
                .or_insert(record.measured_by);
        }
        (known.standing, known.rounds) = (standing, record.ordinal);
        known.used_until = known.used_until.max(record.seed_block.next());
        self.summary.carried_over += u64::from(record.carried_over);
        entries.into_iter().for_each(|entry| self.keep(entry));
        Ok(())
    }
}
