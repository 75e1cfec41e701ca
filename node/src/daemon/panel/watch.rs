//! Does what the panels' verdicts ask of every validator: a seat comes in line with them, a follower
//! ends the submissions that they have decided, and either raises their alarms.

use std::sync::Arc;

use scrutineer_config::{BlockNumber, Campaign, Hotkey};
use scrutineer_ledger::LedgerError;
use scrutineer_protocol::alarm::AlarmKind;
use scrutineer_protocol::backlog::is_read_late;
use scrutineer_protocol::panel::{Alignment, Panel, RECENT_BLOCKS};
use scrutineer_protocol::submission::Event;

use super::Pulse;
use crate::daemon::alarms::Alarms;
use crate::daemon::evaluation::{Driven, announce_the_tree};
use crate::daemon::shared::{Campaigns, ChainTip, Records};
use crate::daemon::worker::{Activity, Worker};

/// One day, by which the operator has heard of it.
const SPLIT_ALARM_BLOCKS: u64 = 7200;

pub(in crate::daemon) struct PanelWatch {
    pub records: Records,
    pub campaigns: Campaigns,
    pub tip: ChainTip,
    pub alarms: Alarms,
    pub driven: Arc<Driven>,
    pub validator: Hotkey,
    pub is_follower: bool,
    pub pulse: Pulse,
}

impl Worker for PanelWatch {
    const JOB: &str = "follow the panels";

    async fn step(&mut self) -> anyhow::Result<Activity> {
        let ledger = &self.records.ledger;
        let cursor = ledger.cursor()?.unwrap_or_default();
        let head = self.tip.head();
        // In a catch-up, a later report may yet undo what the panel shows.
        let is_up_to_date = head > BlockNumber(0) && !is_read_late(cursor, head);
        if !is_up_to_date || !self.pulse.take_a_look(ledger, cursor)? {
            return Ok(Activity::Idle);
        }

        let outcome = self.look(cursor);
        if outcome.is_err() {
            self.pulse.hasten();
        }
        outcome?;
        Ok(Activity::Idle)
    }
}

impl PanelWatch {
    fn look(&self, block: BlockNumber) -> Result<(), LedgerError> {
        let mut stall = None;
        let mut split = None;
        for campaign in self.campaigns.all() {
            let Some(panel) = self.records.ledger.panel(&campaign)? else {
                stall = stall.or(unjoined(&campaign, block));
                continue;
            };
            if self.is_follower {
                self.end_the_decided(&campaign, &panel)?;
            } else {
                self.accept_missed_tries(&campaign, &panel)?;
                self.come_in_line(&campaign, &panel)?;
            }

            stall = stall.or(self.stall(&campaign, &panel, block));
            stall = stall.or(unfounded(&campaign, &panel, block));
            split = split.or(recent_split(&campaign, &panel, block));
        }

        self.alarms.set(AlarmKind::PanelStalled, stall)?;
        self.alarms.set(AlarmKind::EvaluatorsDisagree, split)
    }

    /// In a node that judges, the worker that has a submission ends it.
    fn end_the_decided(&self, campaign: &Campaign, panel: &Panel) -> Result<(), LedgerError> {
        let ledger = &self.records.ledger;
        for id in ledger.waiting(campaign.id) {
            let id = id?;
            if ledger.is_decided(campaign.id, panel, id)? {
                let mut submission = ledger.submission(id)?;
                self.records.advance(&mut submission, [Event::Decided {}])?;
            }
        }
        Ok(())
    }

    /// A seat can take over only a winner that its intake has accepted.
    fn accept_missed_tries(&self, campaign: &Campaign, panel: &Panel) -> Result<(), LedgerError> {
        let missed = self.records.ledger.missed_rebased_tries(campaign, panel)?;
        for (mut submission, binding) in missed {
            let mut update = self.records.update();
            update.accept_and_bind(&mut submission, binding)?;
            update.commit()?;
        }
        Ok(())
    }

    /// While rounds run, it only keeps new ones from opening.
    fn come_in_line(&self, campaign: &Campaign, panel: &Panel) -> Result<(), LedgerError> {
        let ledger = &self.records.ledger;
        let mut lock = self.driven.lock();
        let own = ledger.own_work(campaign, panel)?;
        // A verdict since `panel` was read would make a new winner look rejected.
        if ledger.stored_panel(campaign.id)?.newest_report > panel.newest_report {
            return Ok(());
        }

        let due = Alignment::due(campaign.id, panel, &own);
        let must_wait = due.is_some() && own.first_running.is_some();
        lock.set_out_of_line(campaign.id, must_wait);
        if let Some(alignment) = due.filter(|_| !must_wait) {
            lock.forget_the_outlook(campaign.id);
            self.align(campaign, alignment)?;
        }
        Ok(())
    }

    fn align(&self, campaign: &Campaign, mut alignment: Alignment) -> Result<(), LedgerError> {
        let ledger = &self.records.ledger;
        let last = ledger.newest_alignment(campaign.id)?;
        let newest_round = ledger.newest_rounds(campaign.id, 1)?.pop();
        alignment.number = last.map_or(1, |last| last.number + 1);
        alignment.after_round = newest_round.map_or(0, |round| round.ordinal);

        let before = ledger.standing(campaign.id)?;
        let now = before.aligned(campaign, &alignment);
        let mut update = self.records.update();
        update.alignment(&alignment, &before, &now);
        for id in &alignment.sent_back {
            update.advance(&mut ledger.submission(*id)?, Alignment::sending_back())?;
        }
        update.commit()?;

        tracing::info!(
            campaign = %campaign.id,
            "campaign {}: this node takes over {} winner(s) from the panel, and drops {} of its own",
            campaign.id,
            alignment.adopted.len(),
            before.credits.len() - alignment.kept,
        );
        announce_the_tree(campaign, &before, &now);
        Ok(())
    }

    /// The detail of `panel_stalled`. A lone seat hears of its own silence through `cannot_report`.
    fn stall(&self, campaign: &Campaign, panel: &Panel, block: BlockNumber) -> Option<String> {
        let is_running = campaign.opens_at_block <= block && !campaign.has_ended_at(block);
        let is_the_lone_seat = panel.seating.lone_seat() == Some(self.validator);
        if !is_running || is_the_lone_seat || !panel.is_stalled(block) {
            return None;
        }

        let id = campaign.id;
        let seats = &panel.seating.seats;
        if seats.is_empty() {
            return Some(format!(
                "campaign {id} lists no panel, and its publisher does not report; its owner must \
                 add `[[panels]]`, or `follow.evaluators` must name one validator"
            ));
        }
        let silent = seats.iter().filter(|seat| !panel.is_alive(**seat, block));
        let silent = Vec::from_iter(silent.map(Hotkey::to_string));
        Some(format!(
            "campaign {id} gets no verdicts, and its standing holds, since too few seats report; \
             silent: {}",
            silent.join(", ")
        ))
    }
}

/// The detail of `panel_stalled`. A campaign that has opened lately is joined within moments.
fn unjoined(campaign: &Campaign, block: BlockNumber) -> Option<String> {
    let opening = campaign.opens_at_block;
    let is_overdue = block.since(opening) > RECENT_BLOCKS;
    (is_overdue && campaign.pays_at(block)).then(|| {
        format!(
            "this node cannot learn the standing of campaign {}: too few seats serve a recent \
             checkpoint, and no endpoint holds block {opening}; check that the seats report and \
             that their URLs answer, list them in `follow.evaluators`, or add \
             `chain.archive_endpoints`",
            campaign.id
        )
    })
}

/// The detail of `panel_stalled`, once every seat has had its turn to found the panel.
fn unfounded(campaign: &Campaign, panel: &Panel, block: BlockNumber) -> Option<String> {
    let seating = &panel.seating;
    let turns_blocks = seating.seats.len() as u64 * seating.patience_blocks;
    let is_overdue = seating.listed_from.is_some() && block.since(seating.began_at) > turns_blocks;
    (is_overdue && panel.founding.is_none() && campaign.pays_at(block)).then(|| {
        format!(
            "this node has seen no seat found the panel of campaign {}; if that is published, take \
             it through `campaigns_from`",
            campaign.id
        )
    })
}

/// The detail of `evaluators_disagree`.
fn recent_split(campaign: &Campaign, panel: &Panel, block: BlockNumber) -> Option<String> {
    let (submission, split_at) = panel.newest_split?;
    (block.since(split_at) < SPLIT_ALARM_BLOCKS).then(|| {
        format!(
            "the seats of campaign {} have split over submission {submission}",
            campaign.id
        )
    })
}
