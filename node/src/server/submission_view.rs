//! Finds a submission, and says where it stands and how much of it a reader may see.

use scrutineer_config::{BlockNumber, Campaign, CampaignId, Hotkey, PatchHash};
use scrutineer_protocol::api::submissions::Place;
use scrutineer_protocol::disclosure::{Disclosure, digest_of, has_figures};
use scrutineer_protocol::round::Round;
use scrutineer_protocol::submission::{Event, Submission};
use scrutineer_weights::{Bounds, Race};

use super::error::{ApiError, Result};
use super::panel_view::Hearing;
use super::round_view::{bounds_of, shows_figures};
use super::site::Site;
use crate::host::clock::unix_ms;

/// Where a submission stands now.
pub(super) struct Standing {
    pub submission: Submission,
    /// A score is published before its race is over, which may still undo it. So may the panel.
    pub is_final: bool,
    pub leads: bool,
    /// That of its newest round.
    pub race: Option<Race>,
    /// `None` also if that round is a screen.
    pub bounds: Option<Bounds>,
    pub place: Option<Place>,
    pub hearing: Option<Hearing>,
}

/// Whether anyone may read a patch.
pub(super) enum Visibility {
    Private,
    NotYet {
        /// `None` until the delay has begun.
        due_ms: Option<u64>,
    },
    Revealed {
        /// `None` for a winner that its crown has published.
        since_ms: Option<u64>,
        path: String,
    },
}

/// Where a patch is served once it is revealed.
pub(super) fn public_path(campaign: CampaignId, hash: PatchHash) -> String {
    format!("/v1/patches/{campaign}/{hash}")
}

/// The digest of its newest image.
pub(super) fn image_of(submission: &Submission) -> Option<String> {
    let images = submission.log().filter_map(|logged| match &logged.event {
        Event::Built { image_ref, .. } => Some(digest_of(image_ref)),
        _ => None,
    });
    images.last()
}

impl Site {
    /// The submission that stands for a patch. One that owns the patch comes before one that
    /// only passed intake, and that before one that was refused. Among equals it is the newest.
    pub fn by_hash(&self, campaign: Option<CampaignId>, hash: PatchHash) -> Result<Submission> {
        // The ledger has made that choice within each campaign.
        let mut ranked = self.ledger.shown(hash)?;
        ranked.retain(|(_, submission)| campaign.is_none_or(|id| id == submission.campaign));
        let best = ranked.iter().map(|(rank, _)| *rank).max();
        ranked.retain(|(rank, _)| Some(*rank) == best);

        if ranked.len() > 1 {
            return Err(ApiError::conflict("that patch is in several campaigns"));
        }
        let (_, submission) = ranked
            .pop()
            .ok_or_else(|| ApiError::not_found("submission"))?;
        self.public_submission(submission)
    }

    pub fn by_hash_or_id(&self, name: &str) -> Result<Submission> {
        match name.parse() {
            Ok(id) => self.submission(id),
            Err(_) => self.by_hash(None, name.parse().map_err(ApiError::invalid)?),
        }
    }

    pub fn standing(&self, first_read: Submission) -> Result<Standing> {
        let campaign = self.campaign(first_read.campaign)?;
        let round = self.newest_round_of(&first_read)?;
        // A round ends in one write with its verdicts, which may have come since the first read.
        let submission = self.submission(first_read.id)?;
        let is_over_here = first_read == submission
            && submission.last().is_settled()
            && !round.as_ref().is_some_and(Round::is_running);

        let hearing = self.hearing(&submission, &campaign.terms)?;
        let is_final = match hearing.as_ref().filter(|hearing| hearing.decides) {
            Some(hearing) if hearing.verdict.is_some() => true,
            Some(hearing) if hearing.is_pending && campaign.is_in_force => false,
            _ => is_over_here,
        };

        let leader = self.leader(&campaign.terms)?;
        let embargo = self.embargo(submission.campaign)?;
        let round = round.as_ref().filter(|it| !embargo.hides_round(it.ordinal));
        let race = round.and_then(|round| round.judgement.race_of(submission.id));
        let bounds = round.and_then(|round| bounds_of(round, &campaign.terms));
        let waits_here = !is_final && !is_over_here && !self.ledger.follows()?;
        let place = if waits_here && campaign.is_in_force {
            Some(self.queue(&campaign)?.place_of(&submission))
        } else {
            None
        };
        Ok(Standing {
            is_final,
            leads: leader.is_some_and(|leader| leader.submission == submission.id),
            race: race.cloned(),
            bounds,
            place,
            hearing,
            submission,
        })
    }

    /// `reader` is the hotkey that has signed the request, if one has.
    pub fn disclosure(
        &self,
        submission: &Submission,
        campaign: &Campaign,
        reader: Option<Hotkey>,
    ) -> Result<Disclosure> {
        let knows_the_patch = reader == Some(submission.hotkey)
            || matches!(
                self.visibility(submission, campaign)?,
                Visibility::Revealed { .. }
            );
        let patch_words =
            knows_the_patch && !self.may_quote_a_secret_winner(submission, campaign)?;
        Ok(Disclosure {
            patch_words,
            figures: self.may_show_figures(submission, campaign, patch_words)?,
        })
    }

    /// Whether no figure in its log can tell the reader a secret.
    fn may_show_figures(
        &self,
        submission: &Submission,
        campaign: &Campaign,
        knows_the_code: bool,
    ) -> Result<bool> {
        let has_secrets =
            campaign.workload.held_out.is_some() || (campaign.emission.stacks && !knows_the_code);
        let mut failures = submission.log().filter_map(|logged| logged.event.failure());
        if !has_secrets || !failures.any(has_figures) {
            return Ok(true);
        }

        let rounds = self.ledger.rounds_of(submission)?;
        for round in &rounds {
            let starts = self.ledger.starts(round)?;
            if !shows_figures(round, &starts, submission.id, knows_the_code) {
                return Ok(false);
            }
        }
        // Once its rounds are forgotten, there is no telling.
        Ok(!rounds.is_empty())
    }

    pub fn visibility(&self, submission: &Submission, campaign: &Campaign) -> Result<Visibility> {
        let Some(hash) = submission.patch_hash() else {
            return Ok(Visibility::Private);
        };
        if self.published(campaign)?.has_patch(hash) {
            return Ok(Visibility::Revealed {
                since_ms: None,
                path: public_path(campaign.id, hash),
            });
        }
        let Some(delay_s) = campaign.intake.reveal_after_s else {
            return Ok(Visibility::Private);
        };

        let head = self.ledger.head()?;
        for of_same_patch in self.public(self.ledger.submissions_of_patch(campaign.id, hash)?)? {
            if !self.starts_the_delay(&of_same_patch, campaign, head)? {
                continue;
            }
            let due_ms = of_same_patch.changed_at_ms() + 1000 * u64::from(delay_s);
            if unix_ms() < due_ms {
                return Ok(Visibility::NotYet {
                    due_ms: Some(due_ms),
                });
            }
            return Ok(Visibility::Revealed {
                since_ms: Some(due_ms),
                path: public_path(campaign.id, hash),
            });
        }
        Ok(Visibility::NotYet { due_ms: None })
    }

    /// The delay before a reveal starts once the patch has run, its round is over, and no
    /// validator can still be waiting for its bytes. Where gains stack, a winner waits for its crown.
    fn starts_the_delay(
        &self,
        submission: &Submission,
        campaign: &Campaign,
        head: BlockNumber,
    ) -> Result<bool> {
        let has_run = matches!(
            submission.last(),
            Event::Scored { .. } | Event::Disqualified(_)
        );
        let is_past_the_fetch_deadline = submission
            .first_fetch
            .is_some_and(|first| head.since(first) > campaign.intake.fetch_deadline_blocks);
        if !has_run || !is_past_the_fetch_deadline {
            return Ok(false);
        }
        if campaign.emission.stacks && self.ledger.winner(campaign, submission.id)?.is_some() {
            return Ok(false);
        }
        let rounds = self.ledger.rounds_of(submission)?;
        Ok(!rounds.iter().any(Round::is_running))
    }

    fn newest_round_of(&self, submission: &Submission) -> Result<Option<Round>> {
        let Some(ordinal) = submission.ordinals().last() else {
            return Ok(None);
        };
        Ok(self.ledger.round(submission.campaign, ordinal)?)
    }
}
