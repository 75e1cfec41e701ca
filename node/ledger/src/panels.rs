//! Each campaign's panel, its verdicts, and what the node has journalled and committed as a seat.

use std::collections::BTreeMap;

use scrutineer_config::{BlockNumber, Campaign, CampaignId, Hotkey, SubmissionId};
use scrutineer_protocol::panel::{
    Founding, Joined, OwnCommitments, Panel, PanelStanding, SealedFinding, Terms, Verdict,
};
use scrutineer_protocol::submission::Submission;

use crate::error::Result;
use crate::reader::Reader;
use crate::tables::{
    JOINED, NEWEST_REPORT, OWN_COMMITMENTS, PANELS, PAST_PANELS, SEALED, SUBMISSIONS, UNDECIDED,
    VERDICTS, start_of,
};
use crate::update::{Milestone, Update};

impl Reader {
    /// `None` until the node knows from which block on it must read the campaign's reports.
    pub fn joined(&self, campaign: CampaignId) -> Result<Option<Joined>> {
        self.store.get(&JOINED.row(campaign))
    }

    /// As the newest report left it. Most questions need [`Self::panel`].
    pub fn stored_panel(&self, campaign: CampaignId) -> Result<Panel> {
        self.store.get_or_default(&PANELS.row(campaign))
    }

    /// With the seats that it has at the next block to take in. `None` until the node has joined it.
    pub fn panel(&self, campaign: &Campaign) -> Result<Option<Panel>> {
        let Some(joined) = self.joined(campaign.id)? else {
            return Ok(None);
        };
        let terms = Terms {
            campaign,
            lone: joined.lone,
            // They decide who may report, and not which seats there are.
            swaps: &Default::default(),
        };
        let block = self.cursor()?.unwrap_or_default();
        Ok(Some(
            self.stored_panel(campaign.id)?.seated_at(terms, block),
        ))
    }

    /// At the end of `block`. `None` if the panel was not founded by then.
    pub fn panel_standing(
        &self,
        campaign: &Campaign,
        block: BlockNumber,
    ) -> Result<Option<PanelStanding>> {
        let panel = self.panel(campaign)?;
        Ok(panel.and_then(|panel| panel.standing_at(block)))
    }

    /// Whether the node's own rounds decide the campaign: it is the lone seat, or there is no panel
    /// yet.
    pub fn judges_alone(&self, campaign: &Campaign) -> Result<bool> {
        if self.follows()? {
            return Ok(false);
        }
        let (Some(joined), Some(panel)) = (self.joined(campaign.id)?, self.panel(campaign)?) else {
            return Ok(true);
        };
        let seating = &panel.seating;
        if seating.listed_from.is_none() {
            return Ok(panel.founding.is_none() || seating.lone_seat() == joined.lone.fallback);
        }

        // With listed seats, a node that changes its role or its key does not join anew.
        let Some(own) = self.evidence_signer()?.or(joined.lone.fallback) else {
            return Ok(false);
        };
        Ok(seating.quorum().is_lone() && seating.seat_of(own, &self.swaps()?).is_some())
    }

    /// It changes whenever any panel does.
    pub fn newest_report(&self) -> Result<Option<SubmissionId>> {
        self.store.get(&NEWEST_REPORT)
    }

    /// A winner that was carried over has none, and neither has a submission from before the node
    /// joined.
    pub fn verdict(&self, campaign: CampaignId, id: SubmissionId) -> Result<Option<Verdict>> {
        self.store.get(&VERDICTS.of(campaign).row(id))
    }

    /// Those of the newest commitments come first.
    pub fn newest_verdicts(&self, campaign: CampaignId, limit: usize) -> Result<Vec<Verdict>> {
        let verdicts = VERDICTS.of(campaign);
        self.store.scan_back(&verdicts).take(limit).collect()
    }

    /// Whether the campaign's `panel` needs no more findings on an accepted submission.
    pub fn is_decided(
        &self,
        campaign: CampaignId,
        panel: &Panel,
        id: SubmissionId,
    ) -> Result<bool> {
        if panel.founding.is_none() {
            return Ok(false);
        }
        Ok(panel.is_closed(id) || !self.store.contains(&UNDECIDED.of(campaign).row(id))?)
    }

    /// Whether what this node has measured of a submission must not be shown yet, since another seat
    /// could copy it.
    pub fn is_sealed(&self, campaign: CampaignId, panel: &Panel, id: SubmissionId) -> Result<bool> {
        Ok(panel.is_sealed(id) && !self.is_decided(campaign, panel, id)?)
    }

    /// The accepted submissions that await the panel's verdict, in chain order.
    pub fn undecided(&self, campaign: CampaignId, panel: &Panel) -> Result<Vec<Submission>> {
        let mut undecided = Vec::new();
        if panel.founding.is_none() {
            return Ok(undecided);
        }
        for id in self.store.scan(&UNDECIDED.of(campaign)) {
            let id = id?;
            if !panel.is_closed(id) {
                undecided.extend(self.find_submission(id)?);
            }
        }
        Ok(undecided)
    }

    pub fn sealed_findings(
        &self,
        campaign: CampaignId,
    ) -> Result<BTreeMap<SubmissionId, SealedFinding>> {
        let journal = self.store.scan(&SEALED.of(campaign));
        journal
            .map(|row| row.map(|it| (it.submission, it)))
            .collect()
    }

    pub fn own_commitments(&self, hotkey: Hotkey) -> Result<OwnCommitments> {
        self.store.get_or_default(&OWN_COMMITMENTS.row(hotkey))
    }
}

impl Update<'_> {
    pub fn join(&mut self, campaign: CampaignId, joined: &Joined) {
        self.batch.put(&JOINED.row(campaign), joined);
    }

    /// The node must join the panel anew, and keeps none of its state.
    pub fn leave(&mut self, campaign: CampaignId) {
        self.batch.delete(&JOINED.row(campaign));
        self.batch.delete(&PANELS.row(campaign));
        self.batch.delete(&PAST_PANELS.row(campaign));
    }

    pub fn panel(&mut self, campaign: CampaignId, panel: &Panel) {
        self.batch.put(&PANELS.row(campaign), panel);
        if let Some(place) = panel.newest_report {
            self.batch.put(&NEWEST_REPORT, &place);
        }
    }

    /// From its `judged_until` on, every accepted submission is undecided, whatever an earlier lone
    /// seat found. It must come before the update's verdicts and new submissions.
    pub fn founding(&mut self, campaign: CampaignId, founding: Founding) -> Result<()> {
        let undecided = UNDECIDED.of(campaign);
        self.batch.clear(&undecided);

        let store = &self.ledger.store;
        for submission in store.scan_from(&SUBMISSIONS, start_of(founding.judged_until)) {
            let submission = submission?;
            if submission.campaign == campaign && !submission.was_refused() {
                self.batch
                    .put(&undecided.row(submission.id), &submission.id);
                self.batch.delete(&VERDICTS.of(campaign).row(submission.id));
            }
        }
        Ok(())
    }

    pub fn verdict(&mut self, campaign: CampaignId, verdict: &Verdict) {
        let id = verdict.submission;
        self.batch.put(&VERDICTS.of(campaign).row(id), verdict);
        self.batch.delete(&UNDECIDED.of(campaign).row(id));
        self.batch.delete(&SEALED.of(campaign).row(id));
        self.milestones.push(Milestone::Ruled(id, verdict.ruling));
    }

    pub fn sealed_finding(&mut self, campaign: CampaignId, sealed: &SealedFinding) {
        let row = SEALED.of(campaign).row(sealed.submission);
        self.batch.put(&row, sealed);
    }

    pub fn own_commitments(&mut self, hotkey: Hotkey, commitments: &OwnCommitments) {
        self.batch.put(&OWN_COMMITMENTS.row(hotkey), commitments);
    }

    /// For a submission that intake has just accepted. Its block may be read a second time.
    pub(crate) fn await_a_verdict(&mut self, campaign: CampaignId, id: SubmissionId) -> Result<()> {
        // A checkpoint has told which of those before it are undecided.
        let joined = self.ledger.joined(campaign)?;
        let is_told_of = joined.is_some_and(|it| !it.is_assumed && id.block < it.from_block);
        if !is_told_of && self.ledger.verdict(campaign, id)?.is_none() {
            self.batch.put(&UNDECIDED.of(campaign).row(id), &id);
        }
        Ok(())
    }
}
