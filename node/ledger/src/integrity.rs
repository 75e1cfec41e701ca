//! Reads a whole ledger, and finds what is damaged or at odds with the rest.

use scrutineer_config::{Campaign, CampaignId, PatchHash, SubmissionId};
use scrutineer_protocol::evidence::without_details;
use scrutineer_protocol::round::Round;
use scrutineer_protocol::standing::Standing;
use scrutineer_protocol::submission::{Binding, Submission};
use scrutineer_weights::{Next, retrace};
use serde::Serialize;
use serde::de::IgnoredAny;

use crate::blocking::blocking;
use crate::error::{LedgerError, Result};
use crate::reader::Reader;
use crate::stacking::sound_files;
use crate::store::RawRow;
use crate::table::decode;
use crate::tables::{
    BRIEFS, BY_PATCH, BY_PAYMENT, CAMPAIGNS, CHECKPOINTS, COSTS, CREDIT_HISTORIES, DAYS, EVIDENCE,
    FINGERPRINT_OWNERS, OPEN, PANELS, PATCHES, PLACEMENTS, ROUNDS, SUBMISSIONS, TREES, VERDICTS,
    WEIGHT_REASONS, WEIGHTS,
};

const MOST_PROBLEMS: usize = 100;

#[derive(Default, Serialize)]
pub struct Integrity {
    pub rows: u64,
    pub submissions: u64,
    pub rounds: u64,
    /// The first hundred.
    pub problems: Vec<String>,
}

impl Reader {
    pub fn integrity(&self) -> Integrity {
        blocking(|| {
            let mut found = Integrity::default();
            for row in self.store.every_row() {
                found.rows += 1;
                let outcome = row.and_then(|row| self.check_row(&row, &mut found));
                if let Err(problem) = outcome
                    && found.problems.len() < MOST_PROBLEMS
                {
                    found.problems.push(problem.to_string());
                }
            }
            found
        })
    }

    fn check_row(&self, stored: &RawRow, found: &mut Integrity) -> Result<()> {
        let key: &str = &String::from_utf8_lossy(&stored.key);
        let value: &[u8] = &stored.value;

        if PATCHES.holds(key) {
            let row_by_its_bytes = PATCHES.row(PatchHash::of(value));
            let is_in_its_place = key == row_by_its_bytes.key();
            require(is_in_its_place, key, "its bytes have another hash")
        } else if TREES.holds(key) {
            let is_sound = sound_files(value).is_some();
            require(is_sound, key, "its files have another hash")
        } else if EVIDENCE.holds(key) {
            // These are pieces of signed files, which are checked whole.
            Ok(())
        } else if CHECKPOINTS.holds(key) {
            // Their readers check the hash, and they are replaced within hours.
            Ok(())
        } else if let Some(row) = SUBMISSIONS.row_at(key) {
            found.submissions += 1;
            self.check_submission(key, &row.decode(value)?)
        } else if let Some(row) = ROUNDS.row_at(key) {
            found.rounds += 1;
            self.check_round(key, &row.decode(value)?)
        } else if let Some(row) = OPEN.row_at(key) {
            let submission = self.submission(row.decode(value)?)?;
            require(!submission.last().is_settled(), key, "it has a verdict")
        } else if let Some(row) = BY_PATCH.row_at(key).or(FINGERPRINT_OWNERS.row_at(key)) {
            self.submission(row.decode(value)?).map(drop)
        } else if let Some(row) = BY_PAYMENT.row_at(key) {
            self.submission(row.decode(value)?).map(drop)
        } else if let Some(row) = CAMPAIGNS.row_at(key) {
            self.check_campaign(key, &row.decode(value)?)
        } else if let Some(row) = PANELS.row_at(key) {
            row.decode(value).map(drop)
        } else if let Some(row) = PLACEMENTS.row_at(key) {
            row.decode(value).map(drop)
        } else if let Some(row) = VERDICTS.row_at(key) {
            row.decode(value).map(drop)
        } else if let Some(row) = WEIGHTS.row_at(key) {
            row.decode(value).map(drop)
        } else if let Some(row) = WEIGHT_REASONS.row_at(key) {
            row.decode(value).map(drop)
        } else if let Some(row) = CREDIT_HISTORIES.row_at(key) {
            row.decode(value).map(drop)
        } else if let Some(row) = DAYS.row_at(key) {
            row.decode(value).map(drop)
        } else if let Some(row) = COSTS.row_at(key) {
            row.decode(value).map(drop)
        } else {
            // Any other row need only be JSON.
            decode::<IgnoredAny>(&stored.key, value).map(drop)
        }
    }

    fn check_submission(&self, key: &str, submission: &Submission) -> Result<()> {
        let mut steps = submission.log().zip(submission.log().skip(1));
        let is_in_order = steps.all(|(last, next)| next.event.may_follow(&last.event));
        require(is_in_order, key, "its events are out of order")?;

        let is_open = self.store.get(&OPEN.row(submission.id))?.is_some();
        let has_a_place = is_open || submission.last().is_settled();
        require(has_a_place, key, "it has no verdict, and is in no queue")?;

        if self.is_forgotten(submission.campaign)? {
            return Ok(());
        }
        let is_bound = self.is_its_payment_bound(submission)?;
        require(is_bound, key, "its payment is not bound to its patch")?;

        // These fail if the patch or a round is missing.
        if is_open && submission.was_fetched() {
            self.patch(submission)?;
        }
        self.rounds_of(submission).map(drop)
    }

    fn is_its_payment_bound(&self, submission: &Submission) -> Result<bool> {
        let Some(payment) = submission.payment else {
            return Ok(true);
        };
        let hotkey = submission.hotkey;
        let first_patch = match submission.rebase_of {
            Some(original) => self.submission(original)?.patch_hash(),
            None => submission.patch_hash(),
        };
        let expected = first_patch.map(|patch_hash| Binding {
            campaign: submission.campaign,
            hotkey,
            patch_hash,
        });
        // The hotkeys are not compared: after a swap, both of a miner's keys may have cited it.
        let stored = self.binding(payment)?;
        Ok(stored.map(|stored| Binding { hotkey, ..stored }) == expected)
    }

    fn check_round(&self, key: &str, round: &Round) -> Result<()> {
        // These fail if a report is damaged or an entrant is missing.
        let reports = self.reports(round)?;
        self.entrants(round)?;

        let has_lost_its_reports = round.ordinal <= self.rounds_shed(round.campaign)?;
        if has_lost_its_reports || round.judgement.next != Next::Done {
            return Ok(());
        }
        require(reports.len() == round.steps.len(), key, "it lacks reports")?;

        let Some(campaign) = self.campaign(round.campaign)? else {
            return Ok(());
        };
        // A screen's rule is gone, so its verdict stands as it is stated.
        if round.entrants.purpose.is_screen() {
            return Ok(());
        }
        let (retraced, _) = retrace(&campaign, &round.entrants, reports);
        let judgement = round.in_its_turn(retraced);
        let is_same = without_details(&judgement) == without_details(&round.judgement);
        require(is_same, key, "its verdict does not follow from its reports")
    }

    fn check_campaign(&self, key: &str, campaign: &Campaign) -> Result<()> {
        // The whole standing is read, since that fails if a credit's submission is missing.
        let standing = self.standing(campaign.id)?;
        let leader = standing.leader.map(|leader| leader.submission);

        let is_right = leader == self.leader_by_rounds(campaign.id)?
            || self.is_forgotten(campaign.id)?
            || self.is_aligned_since_its_last_round(campaign.id)?;
        let otherwise = "its leader is not that of its last complete round";
        require(is_right, key, otherwise)?;

        let has_its_grounds = self.do_its_grounds_agree(campaign.id, &standing)?;
        require(
            has_its_grounds,
            key,
            "its credits do not follow from its winners' pairs",
        )?;

        let Some(leader) = leader else {
            return Ok(());
        };
        // One that was taken over from the panel is fetched when it first runs.
        if self.newest_alignment(campaign.id)?.is_some() {
            return Ok(());
        }
        let mut needed = self.makers_of_the_leaders_tree(campaign)?;
        needed.insert(leader);
        for id in needed {
            self.patch(&self.submission(id)?)?;
        }
        Ok(())
    }

    fn is_aligned_since_its_last_round(&self, campaign: CampaignId) -> Result<bool> {
        let Some(alignment) = self.newest_alignment(campaign)? else {
            return Ok(false);
        };
        let next_round = self.round(campaign, alignment.after_round + 1)?;
        Ok(next_round.is_none_or(|round| round.is_running()))
    }

    fn do_its_grounds_agree(&self, campaign: CampaignId, standing: &Standing) -> Result<bool> {
        let winners = &standing.grounds.winners;
        if winners.is_empty() {
            // Only a screen's credits have no grounds, and those have no history either.
            return Ok(self.store.first(&CREDIT_HISTORIES.of(campaign))?.is_none());
        }
        let credits = standing.credits.iter().map(|(_, credit)| *credit);
        Ok(credits.eq(winners.iter().map(|winner| winner.credit)))
    }

    fn leader_by_rounds(&self, campaign: CampaignId) -> Result<Option<SubmissionId>> {
        for round in self.store.scan_back(&ROUNDS.of(campaign)) {
            let round = round?;
            let is_a_screen = round.entrants.purpose.is_screen();
            if is_a_screen && round.decides_the_lead() {
                return Ok(round.judgement.leader);
            }
            // Credits decide who leads after any other, so only its brief can tell.
            if !is_a_screen && !round.is_running() {
                let brief = self
                    .store
                    .require(&BRIEFS.of(campaign).row(round.ordinal))?;
                return Ok(brief.leader);
            }
        }
        Ok(None)
    }
}

fn require(holds: bool, key: &str, otherwise: &str) -> Result<()> {
    if holds {
        Ok(())
    } else {
        Err(LedgerError::Damaged(key.into(), otherwise.into()))
    }
}
