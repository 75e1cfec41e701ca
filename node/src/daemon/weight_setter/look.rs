//! One look at one mechanism: reads the ledger and the chain, reads back the vectors that were
//! sent, and sends the epoch's vector if it is due.

use std::sync::Arc;

use futures::TryStreamExt;
use scrutineer_chain::{ChainError, Subnet, Validator, WeightRefusal};
use scrutineer_config::{BlockNumber, Hotkey, WeightSettings};
use scrutineer_ledger::LedgerError;
use scrutineer_protocol::alarm::AlarmKind;
use scrutineer_protocol::backlog::CATCHING_UP_BLOCKS;
use scrutineer_protocol::pay::Earners;
use scrutineer_protocol::weight_journal::WeightStatus;
use scrutineer_weights::Weight;

use super::backlog::Backlog;
use super::earnings::Earnings;
use super::journal::{self, Journal};
use super::no_seat;
use crate::daemon::Signing;
use crate::daemon::alarms::Alarms;
use crate::daemon::ports::Chain;
use crate::daemon::shared::{Campaigns, Records};
use crate::daemon::subnet_watch::SubnetWatch;

/// A shorter gap or a younger backlog, as after a restart, goes too soon to be worth an alarm.
const FAR_BEHIND_BLOCKS: u64 = 100;
/// A commit that slips into the next epoch could be read early, so an epoch's last blocks are left
/// out.
const EPOCH_END_BLOCKS: u64 = 6;
/// Between looks while an outcome is awaited or a rule stands in the way.
const SOON_BLOCKS: u64 = 8;
/// Between looks otherwise, since an owner can call an epoch early.
const LATER_BLOCKS: u64 = 60;

/// The handles and settings that a look uses.
pub(in crate::daemon) struct VectorSender {
    pub records: Records,
    pub campaigns: Campaigns,
    pub alarms: Alarms,
    pub chain: Arc<dyn Chain>,
    pub subnet_watch: SubnetWatch,
    pub backlog: Backlog,
    pub settings: WeightSettings,
    pub signing: Signing,
    /// The signer of the node's evidence.
    pub hotkey: Hotkey,
    pub is_follower: bool,
}

/// What the looks at one mechanism have found for the operator. Each stands until a later look
/// gets far enough to replace it.
#[derive(Default)]
pub(super) struct Findings {
    /// The detail of `weights_not_set`.
    pub trouble: Option<String>,
    /// The detail of `foreign_weights`.
    pub foreign_use: Option<String>,
    /// What stood in the way when a vector was last due.
    obstacle: Option<String>,
}

/// What the ledger and the chain showed when the look began.
struct Look<'a> {
    sender: &'a VectorSender,
    mechanism: u8,
    subnet: Subnet,
    earners: Earners,
    journal: Journal<'a>,
    /// How many of the backlog await a verdict.
    unjudged: usize,
    /// Blocks since the last one that the node read late.
    age_of_the_backlog: u64,
    /// How far the ledger is behind the chain's head.
    unread_blocks: u64,
    /// `earners` may be out of date, so the node only repeats its last vector.
    is_catching_up: bool,
    /// An earner came while the chain was asked, so its uid was not asked for.
    lacks_a_uid: bool,
    /// Every validator pays by the reports up to that block.
    has_read_the_epochs_start: bool,
}

enum Choice {
    Send(Vec<Weight>),
    /// What stands in the way, in words for the operator.
    Obstacle(String),
}

impl VectorSender {
    /// Does what is due, and returns the block at which to look again.
    pub(super) async fn look(
        &self,
        mechanism: u8,
        findings: &mut Findings,
    ) -> anyhow::Result<BlockNumber> {
        let mut look = self.begin_look(mechanism).await?;

        self.subnet_watch.note(&look.subnet)?;
        if self.records.ledger.is_subnet_replaced()? {
            return Ok(look.after(LATER_BLOCKS));
        }
        let paid_burn = look.earnings().paid_burn();
        self.alarms.set(AlarmKind::BurnIsPaid, paid_burn)?;

        if look.endpoint_lacks_a_swap() || look.have_earners_changed()? {
            return Ok(look.at_once());
        }
        look.read_back(findings)?;

        match self.signing {
            Signing::DryRun => look.dry_run(findings),
            Signing::On => look.send_if_due(findings).await,
        }
    }

    async fn begin_look(&self, mechanism: u8) -> anyhow::Result<Look<'_>> {
        // Read before the earners, so that those are at least as new.
        let cursor = self.cursor()?;
        let unjudged = self.backlog.count_or_strike_off(mechanism)?;
        let present_earners = self.earners(mechanism, cursor)?;
        let mechanism_count = self.campaigns.mechanisms().len();
        let journal = Journal::open(&self.records, mechanism, mechanism_count)?;

        // The chain gives the uids only of the hotkeys that it is asked for.
        let mut hotkeys = present_earners.possible_hotkeys();
        hotkeys.extend(self.settings.burn_hotkey);
        hotkeys.extend(journal.newest_hotkeys(&present_earners.swaps));
        let subnet = self.chain.subnet(mechanism, &hotkeys).await?;
        anyhow::ensure!(
            cursor.since(subnet.epoch.head) <= CATCHING_UP_BLOCKS,
            "the endpoint is behind the ledger"
        );

        let epoch_start = subnet.epoch.started_at;
        let earners = self.earners(mechanism, epoch_start)?;
        let lacks_a_uid = earners.hotkeys().any(|hotkey| !hotkeys.contains(&hotkey));
        let awaits_a_panel = self.awaits_a_panel(&earners, epoch_start)?;
        let unread_blocks = subnet.epoch.head.since(cursor);
        let age_of_the_backlog = cursor.since(self.records.ledger.read_late_until()?);
        let is_catching_up = unread_blocks > CATCHING_UP_BLOCKS || unjudged > 0 || awaits_a_panel;
        Ok(Look {
            sender: self,
            mechanism,
            subnet,
            earners,
            journal,
            unjudged,
            age_of_the_backlog,
            unread_blocks,
            is_catching_up,
            lacks_a_uid,
            has_read_the_epochs_start: cursor > epoch_start,
        })
    }

    fn cursor(&self) -> Result<BlockNumber, LedgerError> {
        Ok(self.records.ledger.cursor()?.unwrap_or_default())
    }

    fn earners(&self, mechanism: u8, epoch_start: BlockNumber) -> Result<Earners, LedgerError> {
        let campaigns = self.campaigns.all();
        self.records
            .ledger
            .earners(campaigns, mechanism, epoch_start)
    }

    /// Whether the node lacks the grounds for a vector: it has yet to join a panel, or is a follower
    /// and knows no standing at all.
    fn awaits_a_panel(
        &self,
        earners: &Earners,
        epoch_start: BlockNumber,
    ) -> Result<bool, LedgerError> {
        let ledger = &self.records.ledger;
        let mut knows_a_standing = !self.is_follower;
        let mut has_a_paying_campaign = false;
        for campaign in earners.campaigns() {
            // Its seats may have stopped reporting, and its standing decides nothing.
            if !campaign.pays_at(epoch_start) {
                continue;
            }
            has_a_paying_campaign = true;

            let is_agreed = ledger.agreed(campaign.id)?.is_some();
            let has_others_reports =
                self.is_follower || campaign.is_published() || !campaign.panels.is_empty();
            if has_others_reports && !is_agreed && ledger.joined(campaign.id)?.is_none() {
                return Ok(true);
            }
            knows_a_standing |= is_agreed || earners.reported.contains_key(&campaign.id);
        }
        Ok(has_a_paying_campaign && !knows_a_standing)
    }

    /// Uids are read at the chain's head, and the ledger may be a few blocks behind it. A swap in
    /// between would burn a miner's share, or pay it to whoever has registered the old key.
    async fn read_swaps_ahead(&self, head: BlockNumber) -> anyhow::Result<()> {
        // A new campaign may just have sent the cursor far back, over blocks that were read
        // already.
        let earliest = BlockNumber(head.0.saturating_sub(CATCHING_UP_BLOCKS));
        let first = self.cursor()?.max(earliest);
        if first > head {
            return Ok(());
        }

        let mut blocks = self.chain.reader().blocks(first..=head);
        while let Some(block) = blocks.try_next().await? {
            if !block.hotkey_swaps.is_empty() {
                let mut update = self.records.update();
                update.swaps(&block.hotkey_swaps);
                update.commit_without_waiting()?;
            }
        }
        Ok(())
    }
}

/// The steps of a look. Those that return a block return the one at which to look again.
impl Look<'_> {
    /// Before a swap, its new key has no uid.
    fn endpoint_lacks_a_swap(&self) -> bool {
        let newest_swap = self.earners.swaps.newest_block();
        newest_swap.is_some_and(|block| block > self.head())
    }

    /// The ledger goes on while the chain is asked.
    fn have_earners_changed(&self) -> Result<bool, LedgerError> {
        let now = self
            .sender
            .earners(self.mechanism, self.subnet.epoch.started_at)?;
        Ok(self.lacks_a_uid || now != self.earners)
    }

    /// Brings the journal in line with the chain.
    fn read_back(&mut self, findings: &mut Findings) -> Result<(), LedgerError> {
        let Some(validator) = &self.subnet.validator else {
            return Ok(());
        };
        let sender = self.sender;
        let head = self.head();

        if head < self.closes_at() {
            let swaps = &self.earners.swaps;
            self.journal.disown_if_a_uid_moved(&self.subnet, swaps)?;
        }
        let cursor = sender.cursor()?;
        self.journal.read_back(&self.subnet, validator, cursor)?;

        let hotkey = sender.chain.validator();
        let last_sent = self
            .journal
            .note_last_sent(hotkey, validator, sender.signing)?;
        findings.foreign_use = journal::recent_foreign_use(last_sent, head);
        Ok(())
    }

    /// Logs the vector, and neither journals nor sends it.
    fn dry_run(&self, findings: &mut Findings) -> anyhow::Result<BlockNumber> {
        if self.is_catching_up {
            findings.trouble = None;
            return Ok(self.after(SOON_BLOCKS));
        }

        let weights = self.earnings().earned(&self.earners)?;
        let mechanism = self.subnet.mechanism;
        let epoch = self.subnet.epoch.index;
        tracing::info!(
            mechanism,
            epoch,
            "dry run: the weights of epoch {epoch} in mechanism {mechanism} would be {:?}",
            pairs(&weights)
        );
        if let Err(refusal) = self.check(&weights) {
            tracing::warn!(
                mechanism,
                epoch,
                "dry run: they would not be sent, since {refusal}"
            );
        }

        findings.trouble = None;
        Ok(self.subnet.epoch.next_start())
    }

    async fn send_if_due(&mut self, findings: &mut Findings) -> anyhow::Result<BlockNumber> {
        let next_look = if !self.is_a_vector_due() {
            self.routine_look()
        } else if self.head() < self.allowed_from() {
            self.routine_look().min(self.allowed_from())
        } else if !self.has_read_the_epochs_start && !self.is_catching_up {
            self.at_once()
        } else {
            if !self.is_catching_up {
                self.sender.read_swaps_ahead(self.head()).await?;
                if self.have_earners_changed()? {
                    return Ok(self.at_once());
                }
            }
            self.choose_and_send(findings).await?
        };

        let obstacle = findings.obstacle.clone();
        findings.trouble = obstacle.or(self.journal.failure()).or(self.delay());
        Ok(next_look)
    }

    async fn choose_and_send(&mut self, findings: &mut Findings) -> anyhow::Result<BlockNumber> {
        match self.choose().await? {
            Choice::Obstacle(why) => {
                findings.obstacle = Some(why);
                Ok(self.after(SOON_BLOCKS))
            }
            Choice::Send(weights) => {
                findings.obstacle = None;
                let pairs = pairs(&weights);
                self.write_to_journal(weights)?;
                self.send(&pairs).await?;
                Ok(self.after(1))
            }
        }
    }

    async fn choose(&self) -> anyhow::Result<Choice> {
        let Some(validator) = &self.subnet.validator else {
            return Ok(Choice::Obstacle(WeightRefusal::NotRegistered.to_string()));
        };
        let weights = if self.is_catching_up {
            self.last_vector_again(validator).await?
        } else {
            Some(self.earnings().earned(&self.earners)?)
        };
        let Some(weights) = weights else {
            return Ok(Choice::Obstacle(self.nothing_to_repeat()?));
        };

        Ok(match self.check(&weights) {
            Ok(()) => Choice::Send(weights),
            Err(refusal) => Choice::Obstacle(refusal.to_string()),
        })
    }

    /// `None` if the validator has sent no vector, or its last one is still sealed and unknown.
    async fn last_vector_again(
        &self,
        validator: &Validator,
    ) -> anyhow::Result<Option<Vec<Weight>>> {
        let earnings = self.earnings();

        // The journal comes first: what is in the chain's storage may be about to give way to this.
        if let Some(record) = self.journal.sent_in(validator.last_sent) {
            let reasons = self.sender.records.ledger.weight_reasons(record)?;
            let old_burn_uid = reasons.map(|reasons| reasons.burn_uid);
            return earnings.repeated(record, old_burn_uid).await.map(Some);
        }
        if validator.weights.is_empty() || !validator.unrevealed.is_empty() {
            return Ok(None);
        }
        earnings.on_chain(validator).await.map(Some)
    }

    fn check(&self, weights: &[Weight]) -> Result<(), WeightRefusal> {
        let version_key = self.sender.settings.version_key;
        self.subnet.check_weights(&pairs(weights), version_key)
    }

    fn write_to_journal(&mut self, weights: Vec<Weight>) -> anyhow::Result<()> {
        let earnings = self.earnings();
        let earners = (!self.is_catching_up).then_some(&self.earners);

        // Evidence holds only the vectors that follow from the node's own rounds.
        let evidence = match earners {
            Some(earners) if !self.sender.is_follower => Some(earnings.attested(earners)?),
            _ => None,
        };
        let reasons = earnings.reasons(earners)?;

        let epoch = &self.subnet.epoch;
        let signer = self.sender.hotkey;
        self.journal
            .begin(signer, epoch, weights, &reasons, evidence)?;
        Ok(())
    }

    /// Signs and sends the journal's newest vector, and waits until the chain has taken it.
    async fn send(&mut self, pairs: &[(u16, u16)]) -> anyhow::Result<()> {
        let sender = self.sender;
        let version_key = sender.settings.version_key;

        let submitted = sender
            .chain
            .send_weights(&self.subnet, pairs, version_key)
            .await;
        let outcome = match submitted {
            Ok(inclusion) => {
                self.journal.advance_newest(WeightStatus::Submitted)?;
                inclusion.await
            }
            Err(error) => Err(error),
        };

        let status = match outcome {
            Ok(position) => journal::included(&self.subnet, position.block),
            // It may still land, so it stays in doubt until the chain tells.
            Err(error @ ChainError::FinalityTimeout) => return Err(error.into()),
            Err(error) => WeightStatus::Failed {
                why: error.to_string(),
            },
        };
        Ok(self.journal.advance_newest(status)?)
    }

    fn earnings(&self) -> Earnings<'_> {
        Earnings {
            chain: &*self.sender.chain,
            settings: &self.sender.settings,
            subnet: &self.subnet,
        }
    }

    fn nothing_to_repeat(&self) -> Result<String, LedgerError> {
        // The blocks that are still unread may show a seat.
        if self.unread_blocks <= CATCHING_UP_BLOCKS {
            let ledger = &self.sender.records.ledger;
            let epoch_start = self.subnet.epoch.started_at;
            if let Some(why) = no_seat::explain(ledger, &self.earners, epoch_start)? {
                return Ok(why);
            }
        }

        let awaited = if self.sender.is_follower {
            "its panels"
        } else {
            "its backlog"
        };
        Ok(format!(
            "the node is still catching up with the chain or {awaited}, and has no vector to \
             repeat yet"
        ))
    }

    /// Why the node sets no vector of its own yet, where the operator should know.
    fn delay(&self) -> Option<String> {
        let cause = if self.unjudged > 0 && self.age_of_the_backlog > FAR_BEHIND_BLOCKS {
            format!(
                "{} submission(s) from before it caught up with the chain await a verdict",
                self.unjudged
            )
        } else if self.unread_blocks > FAR_BEHIND_BLOCKS {
            "it is far behind the chain".to_owned()
        } else {
            return None;
        };
        Some(format!(
            "the node only repeats its last vector, since {cause}"
        ))
    }
}

/// When to send, and when to look again.
impl Look<'_> {
    /// As the endpoint has it.
    fn head(&self) -> BlockNumber {
        self.subnet.epoch.head
    }

    fn at_once(&self) -> BlockNumber {
        self.head()
    }

    fn after(&self, blocks: u64) -> BlockNumber {
        BlockNumber(self.head().0 + blocks)
    }

    /// How many blocks at the epoch's end are left out.
    fn closing_blocks(&self) -> u64 {
        if self.subnet.commit_reveal {
            EPOCH_END_BLOCKS.min(self.subnet.epoch.tempo / 3)
        } else {
            0
        }
    }

    /// The first block of the epoch in which nothing is sent any more.
    fn closes_at(&self) -> BlockNumber {
        let next_start = self.subnet.epoch.next_start();
        BlockNumber(next_start.0.saturating_sub(self.closing_blocks()))
    }

    fn is_a_vector_due(&self) -> bool {
        !self.journal.is_in_doubt()
            && !self.journal.has_sent_in(&self.subnet.epoch)
            && self.head() < self.closes_at()
    }

    /// By the chain's rate limit, and by the journal's back-off.
    fn allowed_from(&self) -> BlockNumber {
        let retry_from = self.journal.retry_from();
        match &self.subnet.validator {
            Some(validator) => validator.may_set_from.max(retry_from),
            None => retry_from,
        }
    }

    /// The next look, where this one sends nothing.
    fn routine_look(&self) -> BlockNumber {
        let epoch = &self.subnet.epoch;
        let is_waiting = self.journal.is_in_doubt()
            || self.journal.awaits_outcome(epoch)
            || self.unjudged > 0
            || self.delay().is_some();
        let pause = if is_waiting {
            SOON_BLOCKS
        } else {
            LATER_BLOCKS
        };

        // The last look of an epoch comes while a commit can still be replaced.
        let last_chance = BlockNumber(self.closes_at().0.saturating_sub(self.closing_blocks()));
        let at_the_latest = if last_chance > epoch.head {
            last_chance
        } else {
            epoch.next_start()
        };
        self.after(pause).min(at_the_latest)
    }
}

/// (uid, value), as the chain takes them.
fn pairs(weights: &[Weight]) -> Vec<(u16, u16)> {
    weights
        .iter()
        .map(|weight| (weight.uid, weight.value))
        .collect()
}
