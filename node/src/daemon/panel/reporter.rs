//! Commits the node's reports: its findings and prices in every campaign where it has a seat, or
//! else a heartbeat.
//!
//! Each report is made from what the chain lacks, once the node has read its own last commitment.

use std::sync::Arc;

use anyhow::Context;
use scrutineer_chain::{CarriedList, PAYLOAD_LIMIT};
use scrutineer_config::{BlockNumber, Campaign, Digest, Hotkey};
use scrutineer_ledger::LedgerError;
use scrutineer_protocol::alarm::AlarmKind;
use scrutineer_protocol::backlog::is_read_late;
use scrutineer_protocol::panel::{
    Due, EvidenceLink, OwnCommitments, Panel, Report, Room, Seat, pack,
};

use super::Pulse;
use crate::daemon::alarms::Alarms;
use crate::daemon::evaluation::Driven;
use crate::daemon::ports::Chain;
use crate::daemon::shared::{Campaigns, ChainTip, Records};
use crate::daemon::worker::{Activity, Worker};

const FAILURES_BEFORE_AN_ALARM: u32 = 3;

pub(in crate::daemon) struct Reporter {
    pub records: Records,
    pub campaigns: Campaigns,
    pub tip: ChainTip,
    pub alarms: Alarms,
    pub chain: Arc<dyn Chain>,
    pub driven: Arc<Driven>,
    /// Its salts follow from this.
    pub secret: Digest,
    pub pulse: Pulse,
    pub attempts: Attempts,
}

/// What is remembered between two reports.
#[derive(Default)]
pub(in crate::daemon) struct Attempts {
    failures_in_a_row: u32,
    /// The block of the newest report that this process has committed.
    landed_at: BlockNumber,
    /// Whether the next report has already waited a block for the evidence behind it.
    has_awaited_evidence: bool,
}

/// What the node's seats have to say.
#[derive(Default)]
struct Agenda {
    due: Vec<Due>,
    /// Whether a report is due even with nothing in it.
    needs_a_heartbeat: bool,
    /// Whether any report would make a time-out take effect.
    has_a_time_out: bool,
    /// The shortest that any of its panels asks for. `None` if it has no seat.
    heartbeat_blocks: Option<u64>,
    /// The block of its newest report that counted, which may have been under another key.
    heard_at: Option<BlockNumber>,
    /// The campaigns in which it has a seat.
    seated_in: Vec<Arc<Campaign>>,
}

impl Worker for Reporter {
    const JOB: &str = "report to the panel";
    const HAS_ITS_OWN_ALARM: bool = true;

    async fn step(&mut self) -> anyhow::Result<Activity> {
        let ledger = &self.records.ledger;
        let cursor = ledger.cursor()?.unwrap_or_default();
        let head = self.tip.head();
        let is_up_to_date = head > BlockNumber(0)
            && !is_read_late(cursor, head)
            && cursor > self.attempts.landed_at;
        if !is_up_to_date || !self.pulse.take_a_look(ledger, cursor)? {
            return Ok(Activity::Idle);
        }

        let Err(error) = self.report(cursor).await else {
            return Ok(Activity::Idle);
        };
        self.pulse.hasten();
        self.attempts.failures_in_a_row += 1;
        if self.attempts.failures_in_a_row >= FAILURES_BEFORE_AN_ALARM {
            self.alarms
                .set(AlarmKind::CannotReport, Some(format!("{error:#}")))?;
        }
        Err(error)
    }
}

impl Reporter {
    /// Commits a report if one is due. `block` is the next that the node takes in.
    async fn report(&mut self, block: BlockNumber) -> anyhow::Result<()> {
        let agenda = self.read_agenda(block)?;
        let hotkey = self.chain.validator();
        let mut own = self.records.ledger.own_commitments(hotkey)?;

        let Some(heartbeat_blocks) = agenda.heartbeat_blocks else {
            return self.note_success();
        };
        let must_report = agenda.needs_a_heartbeat || own.is_list_outdated;
        if !must_report && !agenda.has_a_time_out && agenda.due.is_empty() {
            return self.note_success();
        }
        if !agenda.due.is_empty() && self.awaits_evidence()? {
            self.pulse.defer();
            return Ok(());
        }

        let Some(previous) = self.read_previous(&mut own, block).await? else {
            self.pulse.defer();
            return Ok(());
        };
        let epoch = self.chain.subnet(0, &[]).await?.epoch;
        let room = Room {
            own: &own,
            epoch_start: epoch.started_at,
            heartbeats_left: epoch.next_start().since(block) / heartbeat_blocks,
            is_a_heartbeat: must_report,
        };
        anyhow::ensure!(
            !room.is_used_up(),
            "the hotkey has used up its quota of commitments, so the chain would answer \
             SpaceLimitExceeded until the next epoch"
        );

        let checkpoint = self.records.ledger.checkpoint(&agenda.seated_in)?.to_file();
        let mut report = Report {
            previous: previous.max(agenda.heard_at.unwrap_or_default()),
            checkpoint: checkpoint.as_deref().map(Digest::of),
            evidence: self.newest_evidence(hotkey)?,
            ..Report::default()
        };
        let to_journal = pack(&mut report, agenda.due, &room);
        let ends_a_wait = agenda.has_a_time_out && room.can_spare_a_report();
        if report.sections.is_empty() && !must_report && !ends_a_wait {
            return Ok(());
        }

        let payload = report.payload(own.list.as_ref());
        anyhow::ensure!(
            payload.len() <= PAYLOAD_LIMIT,
            "the URL of the hotkey's list of campaigns leaves no room for a report"
        );
        let mut update = self.records.update();
        for (campaign, sealed) in &to_journal {
            update.sealed_finding(*campaign, sealed);
        }
        match &checkpoint {
            Some(file) => update.checkpoint_file(file)?,
            None => tracing::warn!("the checkpoint is too large, so the report names none"),
        }
        update.commit()?;

        let committed = self.chain.commit(payload.as_bytes()).await;
        let position = committed.context("the chain does not take the report")?;
        tracing::debug!(block = %position.block, bytes = payload.len(), "a report is committed");
        self.attempts.landed_at = position.block;
        self.attempts.has_awaited_evidence = false;
        self.note_success()
    }

    fn note_success(&mut self) -> anyhow::Result<()> {
        self.attempts.failures_in_a_row = 0;
        Ok(self.alarms.set(AlarmKind::CannotReport, None)?)
    }

    fn read_agenda(&self, block: BlockNumber) -> Result<Agenda, LedgerError> {
        let ledger = &self.records.ledger;
        let swaps = ledger.swaps()?;
        let mut agenda = Agenda::default();
        if ledger.is_subnet_replaced()? {
            return Ok(agenda);
        }

        for campaign in self.campaigns.all() {
            let Some(panel) = ledger.panel(&campaign)? else {
                continue;
            };
            let seat = panel.seating.seat_of(self.chain.validator(), &swaps);
            if let Some(seat) = seat.filter(|_| campaign.opens_at_block <= block) {
                self.add_to(&mut agenda, &campaign, &panel, seat, block)?;
                agenda.seated_in.push(campaign);
            }
        }
        Ok(agenda)
    }

    fn add_to(
        &self,
        agenda: &mut Agenda,
        campaign: &Campaign,
        panel: &Panel,
        seat: Hotkey,
        block: BlockNumber,
    ) -> Result<(), LedgerError> {
        let ledger = &self.records.ledger;
        let lock = self.driven.lock();
        let own = ledger.own_work(campaign, panel)?;
        let judged_until = self.judged_until(campaign, panel)?;
        drop(lock);

        let is_over = campaign.has_ended_at(block) && own.undecided.is_empty();
        if is_over {
            return Ok(());
        }
        let seat = Seat {
            campaign,
            panel,
            seat,
            block,
            own: &own,
            journal: &ledger.sealed_findings(campaign.id)?,
            secret: self.secret,
            judged_until,
        };
        agenda.heard_at = agenda.heard_at.max(panel.record_of(seat.seat).heard_at);
        agenda.due.extend(seat.statements_due());
        agenda.needs_a_heartbeat |= seat.is_a_heartbeat_due();
        agenda.has_a_time_out |= panel.awaits_a_report(block);

        let pause = panel.seating.heartbeat_blocks();
        agenda.heartbeat_blocks = Some(agenda.heartbeat_blocks.map_or(pause, |it| it.min(pause)));
        Ok(())
    }

    /// As in [`Seat`]. A lone seat founds its panel only once it has judged its backlog, since its
    /// followers would meanwhile pay nobody.
    fn judged_until(
        &self,
        campaign: &Campaign,
        panel: &Panel,
    ) -> Result<Option<BlockNumber>, LedgerError> {
        let ledger = &self.records.ledger;
        let has_a_backlog = ledger.read_late_until()? > ledger.judged_until()?;
        let is_listed = panel.seating.listed_from.is_some();
        if panel.founding.is_some() || (has_a_backlog && !is_listed) {
            return Ok(None);
        }
        ledger.own_judging_until(campaign.id).map(Some)
    }

    /// So that a report names the bundle with its races. It waits only once, since the evidence may
    /// be paused, or hold a race that is still sealed.
    fn awaits_evidence(&mut self) -> Result<bool, LedgerError> {
        let has_unsigned_facts = self.records.ledger.facts_after(0).next().is_some();
        let awaits = has_unsigned_facts && !self.attempts.has_awaited_evidence;
        self.attempts.has_awaited_evidence |= awaits;
        Ok(awaits)
    }

    /// The block of the hotkey's newest commitment, whose list `own` learns of. `None` if the node
    /// has yet to read that block, as when a report landed after a crash.
    async fn read_previous(
        &self,
        own: &mut OwnCommitments,
        next_block: BlockNumber,
    ) -> anyhow::Result<Option<BlockNumber>> {
        // The chain deletes the commitment of a hotkey that loses its uid.
        let mut previous = own.newest_block().unwrap_or_default();
        if let Some((block, payload)) = self.chain.commitment_of(self.chain.validator()).await? {
            own.note_a_list(CarriedList::in_commitment(block, &payload));
            previous = previous.max(block);
        }
        Ok((previous < next_block).then_some(previous))
    }

    fn newest_evidence(&self, signer: Hotkey) -> Result<Option<EvidenceLink>, LedgerError> {
        let Some(summary) = self.records.ledger.log_summary(signer)? else {
            return Ok(None);
        };
        Ok(summary.newest.map(|digest| EvidenceLink {
            bundle: summary.bundles,
            digest,
        }))
    }
}
