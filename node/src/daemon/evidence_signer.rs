//! Turns the facts that the ledger has queued into signed bundles, and keeps the head fresh.

use std::collections::BTreeMap;

use anyhow::Context;
use scrutineer_config::BlockNumber;
use scrutineer_ledger::Fact;
use scrutineer_protocol::alarm::AlarmKind;
use scrutineer_protocol::disclosure::public_event;
use scrutineer_protocol::evidence::{
    BUNDLE_LIMIT, Bundle, Entry, Fault, FileName, Head, Intake, Log, Progress, RoundRecord, sign,
};
use scrutineer_protocol::submission::Logged;

use super::Daemon;
use super::worker::{Activity, Worker};

const FACTS_IN_A_BUNDLE: usize = 256;
const BLOCKS_BETWEEN_HEADS: u64 = 5;

#[derive(Default)]
pub(super) struct EvidenceSigner {
    /// `None` after an error, since it may then be ahead of the ledger.
    log: Option<Log>,
    last_fact: u64,
    roster_revision: Option<u64>,
}

impl Worker for EvidenceSigner {
    const JOB: &str = "sign evidence";

    async fn step(&mut self, daemon: &Daemon) -> anyhow::Result<Activity> {
        let outcome = self.attest(daemon);
        daemon.alarm(
            AlarmKind::CannotAttest,
            outcome.as_ref().err().map(|error| format!("{error:#}")),
        )?;
        outcome
    }
}

impl EvidenceSigner {
    /// Its cost does not grow with the campaigns, as that of a draft does.
    fn is_up_to_date(&self, daemon: &Daemon) -> anyhow::Result<bool> {
        let ledger = &daemon.ledger;
        let Some(log) = &self.log else {
            return Ok(false);
        };
        let Some(head) = &log.summary.head else {
            return Ok(false);
        };
        let next_block = ledger.cursor()?.unwrap_or_default();
        let has_facts = ledger.facts_after(self.last_fact).next().is_some();
        Ok(!has_facts
            && head.next_block.0.abs_diff(next_block.0) < BLOCKS_BETWEEN_HEADS
            && ledger.roster()?.map(|roster| roster.revision) == self.roster_revision
            && ledger.swap_count()? == log.swaps.iter().count())
    }

    /// Writes at most one bundle.
    pub fn attest(&mut self, daemon: &Daemon) -> anyhow::Result<Activity> {
        if self.is_up_to_date(daemon)? {
            return Ok(Activity::Idle);
        }
        let (ledger, signer) = (&daemon.ledger, daemon.hotkey.hotkey());
        let log = self
            .log
            .take()
            .map_or_else(|| daemon.load_log(signer), Ok)?;
        // Read before the facts, so that a head never promises what is still to be queued.
        let (next_block, mut complete_until) =
            (ledger.cursor()?.unwrap_or_default(), BTreeMap::new());
        for campaign in daemon
            .campaigns()
            .iter()
            .filter(|_| daemon.following.is_none())
        {
            complete_until.insert(
                campaign.id,
                ledger.seen_until(campaign.id)?.unwrap_or_default(),
            );
        }
        let mut update = daemon.update();
        let mut draft = Draft {
            daemon,
            log,
            entries: Vec::new(),
            next_block,
            unix_ms: update.unix_ms,
        };
        // These are as of now, so the campaigns and swaps that are read next include all that they rest on.
        let (mut facts, mut last_fact) = (
            ledger.facts_after(self.last_fact).peekable(),
            self.last_fact,
        );
        let revision = ledger.roster()?.map(|roster| roster.revision);
        if revision != self.roster_revision {
            draft.add_changed_campaigns()?;
        }
        draft.add_new_swaps()?;
        for _ in 0..FACTS_IN_A_BUNDLE {
            let Some((number, fact)) = facts
                .next_if(|fact| fact.as_ref().map_or(true, |(_, it)| draft.has_room_for(it)))
                .transpose()?
            else {
                break;
            };
            draft.add(fact)?;
            update.attested(number);
            last_fact = number;
        }
        let (
            is_complete,
            Draft {
                mut log,
                entries,
                unix_ms,
                ..
            },
        ) = (facts.peek().is_none(), draft);

        let (chain, has_a_bundle) = (
            log.summary.chain.clone(),
            !entries.is_empty() || log.summary.bundles == 0,
        );
        if has_a_bundle {
            let (number, previous) = (log.summary.bundles + 1, log.summary.newest);
            let bundle = Bundle {
                chain: chain.clone(),
                number,
                previous,
                next_block,
                unix_ms,
                entries,
            };
            let (file, digest) = sign(&bundle, &daemon.hotkey)?;
            anyhow::ensure!(
                file.len() <= BUNDLE_LIMIT,
                "bundle {number} is past the limit of {BUNDLE_LIMIT} bytes"
            );
            update.evidence_file(signer, FileName::Bundle(number), &file);
            log.close_bundle(digest);
        }
        let before = log.summary.head.as_ref();
        let is_due = before
            .is_none_or(|head| head.next_block.0.abs_diff(next_block.0) >= BLOCKS_BETWEEN_HEADS);
        if has_a_bundle || is_due || last_fact != self.last_fact {
            if !is_complete {
                complete_until = before
                    .map(|head| head.complete_until.clone())
                    .unwrap_or_default();
            }
            let (bundles, newest) = (log.summary.bundles, log.summary.newest);
            // Readers keep the latest, so its time must not go back with the host's clock.
            let unix_ms = unix_ms.max(before.map_or(0, |head| head.unix_ms));
            let head = Head {
                chain,
                bundles,
                newest,
                next_block,
                complete_until,
                unix_ms,
            };
            update.evidence_file(signer, FileName::Head, &sign(&head, &daemon.hotkey)?.0);
            log.summary.head = Some(head);
            update.save_log(&mut log);
            // A bundle that was served and then lost would be signed anew, and so fork the log.
            if has_a_bundle {
                update.commit()
            } else {
                update.commit_without_waiting()
            }?;
        }
        *self = Self {
            log: Some(log),
            last_fact,
            roster_revision: revision,
        };
        Ok(if is_complete {
            Activity::Idle
        } else {
            Activity::Busy
        })
    }
}

struct Draft<'a> {
    daemon: &'a Daemon,
    log: Log,
    entries: Vec<Entry>,
    next_block: BlockNumber,
    unix_ms: u64,
}

impl Draft<'_> {
    fn has_room_for(&self, fact: &Fact) -> bool {
        match self.entries.last() {
            None => true,
            Some(Entry::Round(_) | Entry::Audit(_)) => false,
            Some(_) => !matches!(fact, Fact::Round(..) | Fact::Audit(_)),
        }
    }

    fn apply(&mut self, entry: &Entry) -> Result<(), Fault> {
        self.log.apply(entry, self.next_block, self.unix_ms)
    }

    fn push(&mut self, entry: Entry) -> Result<(), Fault> {
        self.apply(&entry).map(|()| self.entries.push(entry))
    }

    /// For what nothing later rests on. Only a manifest that changed at that very moment can make it fail.
    fn push_or_leave_out(&mut self, entry: Entry) -> Result<(), Fault> {
        match self.push(entry) {
            Err(Fault::Wrong(why)) => tracing::warn!("the evidence leaves out {why}"),
            outcome => outcome?,
        }
        Ok(())
    }

    fn add_changed_campaigns(&mut self) -> Result<(), Fault> {
        for campaign in self.daemon.ledger.campaigns()? {
            if self
                .log
                .summary
                .campaigns
                .get(&campaign.id)
                .is_none_or(|known| known.terms != campaign)
            {
                self.push(Entry::Campaign(campaign.into()))?;
            }
        }
        Ok(())
    }

    /// An auditor's log has only audits, which rest on none.
    fn add_new_swaps(&mut self) -> Result<(), Fault> {
        let daemon = self.daemon;
        if daemon.following.is_some()
            || daemon.ledger.swap_count()? == self.log.swaps.iter().count()
        {
            return Ok(());
        }
        let swaps = daemon.ledger.swaps()?;
        for swap in swaps.iter() {
            if !self.log.swaps.contains(&swap) {
                self.push(Entry::Swap(swap))?;
            }
        }
        Ok(())
    }

    /// What the log has already is passed over.
    fn add(&mut self, fact: Fact) -> anyhow::Result<()> {
        let ledger = &self.daemon.ledger;
        match fact {
            Fact::Submission(id, events) => {
                // One is forgotten only after it is signed.
                let (Some(now), known) = (ledger.find_submission(id)?, self.log.submission(id)?)
                else {
                    return Ok(());
                };
                let intake = Intake::of(&now);
                if known
                    .as_ref()
                    .is_none_or(|known| known.was_refused() && Intake::of(known) != intake)
                {
                    self.push(Entry::Intake(intake.into()))?;
                }
                let told = self.log.known_submission(id)?.outside_rounds().count();
                let public = |it: &Logged| Logged {
                    unix_ms: it.unix_ms,
                    event: public_event(&now, &it.event),
                };
                let events =
                    Vec::from_iter(now.outside_rounds().take(events).skip(told).map(public));
                if !events.is_empty() {
                    self.push(Entry::Progress(Progress {
                        submission: id,
                        fingerprint: now.fingerprint,
                        events,
                    }))?;
                }
            }
            Fact::Round(id, ordinal)
                if self
                    .log
                    .summary
                    .campaigns
                    .get(&id)
                    .is_some_and(|it| it.rounds >= ordinal) => {}
            Fact::Round(id, ordinal) => {
                let (campaign, round) = ledger
                    .campaign(id)?
                    .zip(ledger.round(id, ordinal)?)
                    .context("a round is gone")?;
                let may_be_of_other_rules =
                    round.provenance.hardware.is_none() || round.status() == "void";
                // Only another hotkey's log can meet one: it is shed after it is signed.
                let has_no_reports = ordinal <= ledger.rounds_shed(id)?;
                let entrants = ledger.entrants(&round)?;
                let reports = ledger.reports(&round)?;
                let signer = self.log.summary.signer;
                let record = RoundRecord::of(&campaign, round, &entrants, reports, signer);
                let mut entry = Entry::Round(record.into());
                let outcome = self.apply(&entry);
                match (outcome, &mut entry) {
                    (Err(Fault::Wrong(_)), Entry::Round(record))
                        if may_be_of_other_rules || has_no_reports =>
                    {
                        record.carried_over = true;
                        self.push(entry)?;
                    }
                    (outcome, _) => outcome.map(|()| self.entries.push(entry))?,
                }
            }
            Fact::Vector(vector) => self.push_or_leave_out(Entry::Vector(vector))?,
            Fact::ReadBack(vector, block) if self.log.vector(vector)?.is_some() => {
                self.push(Entry::ReadBack { vector, block })?;
            }
            Fact::ReadBack(..) => {}
            Fact::Audit(record) => self.push_or_leave_out(Entry::Audit(record))?,
        }
        Ok(())
    }
}
