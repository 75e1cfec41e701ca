//! Turns the facts that the ledger has queued into signed bundles, and keeps the head fresh.

use std::collections::BTreeMap;

use anyhow::Context;
use scrutineer_chain::Keypair;
use scrutineer_config::{BlockNumber, CampaignId, SubmissionId};
use scrutineer_ledger::{Fact, LedgerError, Reader, Update};
use scrutineer_protocol::alarm::AlarmKind;
use scrutineer_protocol::disclosure::public_event;
use scrutineer_protocol::evidence::{
    Bundle, Entry, Fault, FileName, Head, Intake, Log, Progress, RoundRecord, check_size, sign,
};
use scrutineer_protocol::round::RoundStatus;
use scrutineer_protocol::submission::Logged;

use super::alarms::Alarms;
use super::evidence_pause::EvidencePaused;
use super::sealed_rounds::is_sealed;
use super::shared::{Campaigns, Records};
use super::worker::{Activity, Worker};

const FACTS_IN_A_BUNDLE: usize = 256;
const BLOCKS_BETWEEN_HEADS: u64 = 5;

pub(super) struct EvidenceSigner {
    records: Records,
    campaigns: Campaigns,
    alarms: Alarms,
    hotkey: Keypair,
    /// A follower signs only if it audits, and vouches for no commitments or swaps.
    is_follower: bool,
    /// `None` after an error, since it may then be ahead of the ledger.
    log: Option<Log>,
    /// The number of the newest fact that is signed.
    last_fact: u64,
    /// The revision of the roster whose campaigns are signed.
    roster_revision: Option<u64>,
}

/// When a bundle or a head is signed, by the chain and by the host's clock.
#[derive(Clone, Copy)]
struct Moment {
    /// The first block that the node has not read.
    next_block: BlockNumber,
    unix_ms: u64,
}

/// How much of the ledger a draft has taken in.
struct Coverage {
    last_fact: u64,
    roster_revision: Option<u64>,
    has_every_fact: bool,
    /// Whether the next fact is a round that must not be shown yet.
    meets_a_sealed_round: bool,
}

impl Worker for EvidenceSigner {
    const JOB: &str = "sign evidence";
    const HAS_ITS_OWN_ALARM: bool = true;

    async fn step(&mut self) -> anyhow::Result<Activity> {
        let outcome = self.attest();
        let detail = outcome.as_ref().err().map(|error| format!("{error:#}"));
        self.alarms.set(AlarmKind::CannotAttest, detail)?;
        outcome
    }
}

impl EvidenceSigner {
    pub fn new(
        records: Records,
        campaigns: Campaigns,
        alarms: Alarms,
        hotkey: Keypair,
        is_follower: bool,
    ) -> Self {
        Self {
            records,
            campaigns,
            alarms,
            hotkey,
            is_follower,
            log: None,
            last_fact: 0,
            roster_revision: None,
        }
    }

    /// Writes at most one bundle.
    pub fn attest(&mut self) -> anyhow::Result<Activity> {
        if self.is_up_to_date()? {
            return Ok(Activity::Idle);
        }
        if self.records.ledger.is_evidence_paused()? {
            return Err(EvidencePaused.into());
        }
        let mut log = match self.log.take() {
            Some(log) => log,
            None => self.records.load_log(self.hotkey.hotkey())?,
        };

        let coverage = self.extend(&mut log)?;
        self.log = Some(log);
        self.last_fact = coverage.last_fact;
        self.roster_revision = coverage.roster_revision;

        Ok(
            if coverage.has_every_fact || coverage.meets_a_sealed_round {
                Activity::Idle
            } else {
                Activity::Busy
            },
        )
    }

    /// Its cost does not grow with the campaigns, as that of a draft does.
    fn is_up_to_date(&self) -> Result<bool, LedgerError> {
        let ledger = &self.records.ledger;
        let Some(log) = &self.log else {
            return Ok(false);
        };
        let next_block = ledger.cursor()?.unwrap_or_default();
        let has_facts = ledger.facts_after(self.last_fact).next().is_some();

        Ok(!has_facts
            && !is_a_head_due(log, next_block)
            && self.read_roster_revision()? == self.roster_revision
            && has_every_swap(log, ledger)?)
    }

    /// Signs the next bundle if there is anything to tell, and a new head if one is needed.
    fn extend(&self, log: &mut Log) -> anyhow::Result<Coverage> {
        // Read before the facts, so that a head never promises what is still to be queued.
        let next_block = self.records.ledger.cursor()?.unwrap_or_default();
        let mut complete_until = self.read_complete_until()?;

        let mut update = self.records.update();
        let moment = Moment {
            next_block,
            unix_ms: update.unix_ms,
        };
        let is_upgrading = !log.summary.has_upgraded();
        let mut bundles_moment = moment;
        if is_upgrading {
            // An import or a new campaign can send the cursor back behind screens that are still
            // to be signed, and readers refuse those that are seeded from this block on.
            bundles_moment.next_block = next_block.max(self.block_after_the_screens()?);
            log.begin_bundle(bundles_moment.next_block);
        }
        let mut draft = Draft {
            ledger: &self.records.ledger,
            log: &mut *log,
            entries: Vec::new(),
            moment: bundles_moment,
        };
        let coverage = self.fill(&mut draft, &mut update)?;
        let entries = draft.entries;

        // Followers raise an alarm until a log has a bundle of format 2, so that one does not
        // wait for something to tell.
        let has_a_bundle = !entries.is_empty() || is_upgrading;
        let has_taken_facts = coverage.last_fact != self.last_fact;
        if !has_a_bundle && !has_taken_facts && !is_a_head_due(log, next_block) {
            return Ok(coverage);
        }

        if has_a_bundle {
            self.sign_bundle(log, entries, bundles_moment, &mut update)?;
        }
        // While facts still wait, the head promises no more than the last one did.
        if !coverage.has_every_fact {
            complete_until = match &log.summary.head {
                Some(before) => before.complete_until.clone(),
                None => BTreeMap::new(),
            };
        }
        self.sign_head(log, complete_until, moment, &mut update)?;
        update.save_log(log);

        // A bundle that was served and then lost would be signed anew, and so fork the log.
        if has_a_bundle {
            update.commit()?;
        } else {
            update.commit_without_waiting()?;
        }
        Ok(coverage)
    }

    /// The block after the latest seed of any screen in the ledger, ended or not.
    fn block_after_the_screens(&self) -> Result<BlockNumber, LedgerError> {
        let ledger = &self.records.ledger;
        let mut block = BlockNumber(0);
        for campaign in ledger.campaigns()? {
            // A campaign's screens come before all its other rounds.
            let mut ordinal = 1;
            while let Some(round) = ledger.round(campaign.id, ordinal)?
                && round.entrants.purpose.is_screen()
            {
                block = block.max(round.seed_block.next());
                ordinal += 1;
            }
        }
        Ok(block)
    }

    /// For each campaign, the block before which the ledger has all of its commitments.
    fn read_complete_until(&self) -> Result<BTreeMap<CampaignId, BlockNumber>, LedgerError> {
        let mut complete_until = BTreeMap::new();
        if self.is_follower {
            return Ok(complete_until);
        }
        for campaign in self.campaigns.all() {
            let seen_until = self.records.ledger.seen_until(campaign.id)?;
            complete_until.insert(campaign.id, seen_until.unwrap_or_default());
        }
        Ok(complete_until)
    }

    fn read_roster_revision(&self) -> Result<Option<u64>, LedgerError> {
        let roster = self.records.ledger.roster()?;
        Ok(roster.map(|roster| roster.revision))
    }

    /// Adds what the log lacks, as far as one bundle holds it. `update` takes those facts off the
    /// queue.
    fn fill(&self, draft: &mut Draft, update: &mut Update) -> anyhow::Result<Coverage> {
        // The iterator shows the facts as of now, so the campaigns and swaps that are read next
        // include all that they rest on.
        let mut facts = self.records.ledger.facts_after(self.last_fact);

        let roster_revision = self.read_roster_revision()?;
        if roster_revision != self.roster_revision {
            draft.add_changed_campaigns()?;
        }
        // An auditor's log has only audits, which rest on no swap.
        if !self.is_follower {
            draft.add_new_swaps()?;
        }

        let mut coverage = Coverage {
            last_fact: self.last_fact,
            roster_revision,
            has_every_fact: false,
            meets_a_sealed_round: false,
        };
        for queued in facts.by_ref().take(FACTS_IN_A_BUNDLE) {
            let (number, fact) = queued?;
            if let Fact::Round(campaign, ordinal) = fact {
                coverage.meets_a_sealed_round = is_sealed(draft.ledger, campaign, ordinal)?;
            }
            if coverage.meets_a_sealed_round || !draft.has_room_for(&fact) {
                return Ok(coverage);
            }
            match fact {
                // Release 819258e ran it, and readers take no such audit in a new bundle.
                Fact::Audit(record) if !record.raced => {
                    let is_due = true;
                    update.audit(&record.audited, is_due);
                }
                fact => draft.add(fact)?,
            }
            update.attested(number);
            coverage.last_fact = number;
        }
        coverage.has_every_fact = facts.next().is_none();
        Ok(coverage)
    }

    fn sign_bundle(
        &self,
        log: &mut Log,
        entries: Vec<Entry>,
        moment: Moment,
        update: &mut Update,
    ) -> anyhow::Result<()> {
        let number = log.summary.bundles + 1;
        let bundle = Bundle {
            chain: log.summary.chain.clone(),
            number,
            previous: log.summary.newest,
            next_block: moment.next_block,
            unix_ms: moment.unix_ms,
            entries,
        };
        let (file, digest) = sign(&bundle, &self.hotkey)?;
        check_size(&file).with_context(|| format!("bundle {number} is too large"))?;

        update.evidence_file(self.hotkey.hotkey(), FileName::Bundle(number), &file);
        log.close_bundle(digest);
        Ok(())
    }

    fn sign_head(
        &self,
        log: &mut Log,
        complete_until: BTreeMap<CampaignId, BlockNumber>,
        moment: Moment,
        update: &mut Update,
    ) -> anyhow::Result<()> {
        let summary = &mut log.summary;
        // Readers keep the latest head, so its time must not go back with the host's clock.
        let earliest_ms = summary.head.as_ref().map_or(0, |before| before.unix_ms);
        let head = Head {
            chain: summary.chain.clone(),
            bundles: summary.bundles,
            newest: summary.newest,
            next_block: moment.next_block,
            complete_until,
            unix_ms: moment.unix_ms.max(earliest_ms),
        };

        let (file, _) = sign(&head, &self.hotkey)?;
        update.evidence_file(self.hotkey.hotkey(), FileName::Head, &file);
        summary.head = Some(head);
        Ok(())
    }
}

fn is_a_head_due(log: &Log, next_block: BlockNumber) -> bool {
    match &log.summary.head {
        // A new campaign can send the cursor back.
        Some(head) => head.next_block.0.abs_diff(next_block.0) >= BLOCKS_BETWEEN_HEADS,
        None => true,
    }
}

fn has_every_swap(log: &Log, ledger: &Reader) -> Result<bool, LedgerError> {
    Ok(ledger.swap_count()? == log.swaps.iter().count())
}

/// The entries of the next bundle. Each is applied to the log as a reader will apply it, so the
/// node signs nothing that readers would refuse.
struct Draft<'a> {
    ledger: &'a Reader,
    log: &'a mut Log,
    entries: Vec<Entry>,
    moment: Moment,
}

impl Draft<'_> {
    /// A round or an audit has its bundle to itself.
    fn has_room_for(&self, fact: &Fact) -> bool {
        match self.entries.last() {
            None => true,
            Some(Entry::Round(_) | Entry::Audit(_)) => false,
            Some(_) => !matches!(fact, Fact::Round(..) | Fact::Audit(_)),
        }
    }

    fn apply(&mut self, entry: &Entry) -> Result<(), Fault> {
        self.log
            .apply(entry, self.moment.next_block, self.moment.unix_ms)
    }

    fn push(&mut self, entry: Entry) -> Result<(), Fault> {
        self.apply(&entry)?;
        self.entries.push(entry);
        Ok(())
    }

    /// For what nothing later rests on. Only a manifest that changed at that very moment can make
    /// the log refuse it.
    fn push_or_leave_out(&mut self, entry: Entry) -> Result<(), Fault> {
        match self.push(entry) {
            Err(Fault::Wrong(why)) => {
                let bundle = self.log.summary.bundles + 1;
                tracing::warn!(bundle, "the evidence leaves out {why}");
                Ok(())
            }
            outcome => outcome,
        }
    }

    fn add_changed_campaigns(&mut self) -> Result<(), Fault> {
        for campaign in self.ledger.campaigns()? {
            let known = self.log.summary.campaigns.get(&campaign.id);
            if known.is_none_or(|known| known.terms != campaign) {
                self.push(Entry::Campaign(campaign.into()))?;
            }
        }
        Ok(())
    }

    fn add_new_swaps(&mut self) -> Result<(), Fault> {
        if has_every_swap(self.log, self.ledger)? {
            return Ok(());
        }
        let swaps = self.ledger.swaps()?;
        for swap in swaps.iter() {
            if !self.log.swaps.contains(&swap) {
                self.push(Entry::Swap(swap))?;
            }
        }
        Ok(())
    }

    /// What the log has already is passed over.
    fn add(&mut self, fact: Fact) -> anyhow::Result<()> {
        match fact {
            Fact::Submission(id, event_count) => self.add_submission(id, event_count)?,
            Fact::Binding(id) => self.add_binding(id)?,
            Fact::Round(campaign, ordinal) => self.add_round(campaign, ordinal)?,
            Fact::Alignment(campaign, number) => self.add_alignment(campaign, number)?,
            Fact::Vector(vector) => self.push_or_leave_out(Entry::Vector(vector))?,
            Fact::ReadBack(vector, block) => {
                // A vector that was only repeated, or was left out, is not in the log.
                if self.log.vector(vector)?.is_some() {
                    self.push(Entry::ReadBack { vector, block })?;
                }
            }
            Fact::Audit(record) => self.push_or_leave_out(Entry::Audit(record))?,
        }
        Ok(())
    }

    /// Adds its intake, and its first `event_count` events outside rounds.
    fn add_submission(&mut self, id: SubmissionId, event_count: usize) -> anyhow::Result<()> {
        let stored = self.ledger.find_submission(id)?;
        let known = self.log.submission(id)?;
        // One is forgotten only after it is signed.
        let Some(submission) = stored else {
            return Ok(());
        };

        let intake = Intake::of(&submission);
        let is_a_new_intake = match &known {
            // Only a refusal can give way to another verdict.
            Some(known) => known.was_refused() && Intake::of(known) != intake,
            None => true,
        };
        if is_a_new_intake {
            self.push(Entry::Intake(intake.into()))?;
        }

        let told = self.log.known_submission(id)?.outside_rounds().count();
        let untold = submission.outside_rounds().take(event_count).skip(told);
        let events: Vec<Logged> = untold
            .map(|logged| Logged {
                unix_ms: logged.unix_ms,
                event: public_event(&submission, &logged.event),
            })
            .collect();
        if !events.is_empty() {
            self.push(Entry::Progress(Progress {
                submission: id,
                fingerprint: submission.fingerprint,
                events,
            }))?;
        }
        Ok(())
    }

    /// An ended campaign's manifest enters the log only once a binding rests on it.
    fn add_binding(&mut self, id: SubmissionId) -> anyhow::Result<()> {
        let intake = self.ledger.ended_intake(id)?.context("a binding is gone")?;
        let payment = intake.identity.payment;
        let payment = payment.context("a binding has no payment")?;
        if self.log.binding(payment)?.is_some() {
            return Ok(());
        }

        if !self.log.summary.campaigns.contains_key(&intake.campaign) {
            let campaign = self.ledger.ended_campaign(intake.campaign)?;
            let campaign = campaign.context("a binding has no campaign")?;
            self.push(Entry::Campaign(campaign.into()))?;
        }
        Ok(self.push(Entry::Binding(intake.into()))?)
    }

    fn add_alignment(&mut self, id: CampaignId, number: u64) -> anyhow::Result<()> {
        let known = self.log.summary.campaigns.get(&id);
        if known.is_some_and(|known| known.alignments >= number) {
            return Ok(());
        }
        let alignment = self
            .ledger
            .alignment(id, number)?
            .context("an alignment is gone")?;
        Ok(self.push(Entry::Alignment(alignment.into()))?)
    }

    fn add_round(&mut self, id: CampaignId, ordinal: u64) -> anyhow::Result<()> {
        let known = self.log.summary.campaigns.get(&id);
        if known.is_some_and(|known| known.rounds >= ordinal) {
            return Ok(());
        }

        let ledger = self.ledger;
        let campaign = ledger.campaign(id)?.context("a round is gone")?;
        let round = ledger.round(id, ordinal)?.context("a round is gone")?;
        // One that another release began is made void, whatever its reports say.
        let may_be_abandoned = round.status() == RoundStatus::Void;
        // Only a new log can meet such a round: reports are shed after they are signed.
        let has_no_reports = ordinal <= ledger.rounds_shed(id)?;

        let entrants = ledger.entrants(&round)?;
        let reports = ledger.reports(&round)?;
        let signer = self.log.summary.signer;
        let record = RoundRecord::of(&campaign, round, &entrants, reports, signer);
        let mut entry = Entry::Round(record.into());

        match self.apply(&entry) {
            Ok(()) => self.entries.push(entry),
            // Its verdict cannot be worked out again, so the evidence says that it is carried over.
            Err(Fault::Wrong(_)) if may_be_abandoned || has_no_reports => {
                if let Entry::Round(record) = &mut entry {
                    record.carried_over = true;
                }
                self.push(entry)?;
            }
            Err(fault) => return Err(fault.into()),
        }
        Ok(())
    }
}
