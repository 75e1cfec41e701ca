//! A node whose workers a test steps by hand.

use super::*;
use crate::daemon::panel::Reporter;

/// Far more than any test needs of the evaluation.
const MOST_STEPS: usize = 500;
/// Of the chain of a node that reports. Epochs begin at its multiples.
pub(super) const TEMPO: u64 = 100;

/// A clock that a test can change under workers which already hold it. It stands at 0 until then.
#[derive(Clone, Default)]
pub(super) struct SettableClock(Arc<Mutex<Option<Clock>>>);

impl SettableClock {
    pub fn set(&self, clock: impl Fn() -> u64 + Send + Sync + 'static) {
        *self.0.lock().unwrap() = Some(Arc::new(clock));
    }

    fn as_clock(&self) -> Clock {
        let setting = self.0.clone();
        Arc::new(move || setting.lock().unwrap().as_ref().map_or(0, |clock| clock()))
    }
}

pub(super) struct Node {
    pub daemon: Daemon,
    pub outside: Fake,
    pub clock: SettableClock,
    pub fetcher: Fetcher,
    pub evaluation: Evaluation,
    reporter: Reporter,
    pub dir: tempfile::TempDir,
}

impl Node {
    /// The chain's head is at block 100.
    pub fn new(campaigns: Vec<Campaign>) -> Self {
        let outside = Fake::default();
        (0..=100).for_each(|_| outside.add_block());
        Self::start(outside, campaigns)
    }

    /// Another validator on this node's chain, with a host of its own and the hotkey of `uri`.
    pub fn peer(&self, uri: &str, campaigns: Vec<Campaign>) -> Self {
        let hotkey = live::key(uri);
        let shared = self.outside.0.lock().unwrap().shared_chain.clone();
        let outside = fake::Outside {
            shared_chain: Some(shared.unwrap_or_else(|| self.outside.clone())),
            validator: Some(hotkey.hotkey()),
            ..Default::default()
        };

        let mut peer = Self::start(Fake(Arc::new(outside.into())), campaigns);
        peer.change_hotkey(uri);
        peer.renew_workers();
        peer
    }

    fn start(outside: Fake, campaigns: Vec<Campaign>) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let clock = SettableClock::default();
        let daemon = daemon_with_clock(dir.path(), &outside, clock.as_clock());
        let mut node = Self {
            fetcher: daemon.fetcher(),
            evaluation: daemon.evaluation(Duty::Both),
            reporter: daemon.reporter(),
            daemon,
            outside,
            clock,
            dir,
        };
        node.restart(campaigns).unwrap();
        node
    }

    pub fn back_up(&self) -> tempfile::TempDir {
        let backup = tempfile::tempdir().unwrap();
        self.ledger().copy_to(backup.path()).unwrap();
        backup
    }

    /// It starts anew from the backup, with the same hotkey.
    pub fn restore(&mut self, backup: tempfile::TempDir, campaigns: Vec<Campaign>) {
        let mut daemon = daemon_with_clock(backup.path(), &self.outside, self.clock.as_clock());
        daemon.hotkey = self.daemon.hotkey.clone();
        self.daemon = daemon;
        self.restart(campaigns).unwrap();
        // The old workers held the old ledger open until now.
        self.dir = backup;
    }

    pub fn restart(&mut self, campaigns: Vec<Campaign>) -> Result<(), StartError> {
        adopt(self.ledger(), &home(), &campaigns, self.newest_block())?;
        self.daemon.campaigns.replace(campaigns);
        self.daemon.tip = ChainTip::default();
        self.daemon.driven = Default::default();
        self.renew_workers();
        Ok(())
    }

    /// Workers hold clones of the daemon's handles, so only new ones see a field that was replaced.
    pub fn renew_workers(&mut self) {
        self.fetcher = self.daemon.fetcher();
        self.evaluation = self.daemon.evaluation(Duty::Both);
        self.reporter = self.daemon.reporter();
    }

    /// From now on it times winners again. `None` sets no limit.
    pub fn allow_retimings(&mut self, starts_per_day: Option<u32>) {
        self.daemon.retiming = retiming_limit(starts_per_day);
        // A real node restarts for this, and so forgets when retimings are due.
        self.daemon.driven = Default::default();
        self.renew_workers();
    }

    pub fn ledger(&self) -> &Ledger {
        &self.daemon.records.ledger
    }

    pub fn newest_block(&self) -> BlockNumber {
        self.in_newest_block(|block, _| block.number)
    }

    /// From now on it signs its evidence with this key.
    pub fn change_hotkey(&mut self, uri: &str) {
        self.daemon.hotkey = live::key(uri);
        let signer = self.daemon.hotkey.hotkey();
        self.ledger().attest_as(signer).unwrap();
    }

    pub fn add_blocks(&self, count: usize) {
        (0..count).for_each(|_| self.outside.add_block());
    }

    /// `add` is given the position of the block's next extrinsic.
    pub fn in_newest_block<T>(&self, add: impl FnOnce(&mut Block, Position) -> T) -> T {
        self.outside.with_blocks(|blocks| {
            let block = blocks.last_mut().unwrap();
            let position = Position {
                block: block.number,
                extrinsic: (block.transfers.len() + block.commitments.len()) as u32,
            };
            add(block, position)
        })
    }

    pub fn pay(&self, number: u8) -> Position {
        self.in_newest_block(|block, position| {
            block.transfers.push(Transfer {
                position,
                event: position.extrinsic,
                from: miner(number).0,
                to: campaign().fees[0].recipient,
                amount: Rao(500_000_000),
            });
            position
        })
    }

    /// Nothing lies at its URL yet.
    pub fn commitment(&self, number: u8, patch: &str, payment: Position) -> Commitment {
        commitment(miner(number), patch, payment)
    }

    pub fn upload(&self, number: u8, patch: &str) {
        self.outside.0.lock().unwrap().pages.insert(
            format!("https://store.example/{}/{patch}", miner(number)),
            patch.into(),
        );
    }

    pub fn commit(&self, number: u8, commitment: &impl ToString) {
        self.in_newest_block(|block, position| {
            let hotkey = miner(number);
            block.commitments.push(CommitmentEvent {
                position,
                event: position.extrinsic,
                hotkey,
                coldkey: hotkey.0,
                payload: commitment.to_string().into(),
            });
        });
    }

    pub fn submit(&self, number: u8, patch: &str) -> Commitment {
        let commitment = self.commitment(number, patch, self.pay(number));
        self.upload(number, patch);
        self.commit(number, &commitment);
        commitment
    }

    pub fn submit_to(&self, campaign_id: CampaignId, number: u8, patch: &str) {
        let commitment = Commitment {
            campaign_id,
            ..self.commitment(number, patch, self.pay(number))
        };
        self.upload(number, patch);
        self.commit(number, &commitment);
    }

    pub fn fail(&self, call: &'static str, patch: &str, reasons: &[Reason]) {
        self.outside
            .0
            .lock()
            .unwrap()
            .faults
            .insert((call, patch.into()), reasons.iter().copied().collect());
    }

    /// Lets blocks pass, with the chain sync and the fetcher at work. The newest block is then
    /// still unread.
    pub async fn follow(&mut self, blocks: usize) {
        for _ in 0..blocks {
            catch_up(&self.daemon).await;
            self.fetcher.step().await.unwrap();
            self.add_blocks(1);
        }
    }

    /// Reads the chain, heeds the panels, and commits a report if one is due. A new block is then
    /// still unread. It may take the reporter a few of these to look.
    pub async fn report(&mut self) -> anyhow::Result<()> {
        self.outside.0.lock().unwrap().tempo = Some(TEMPO);
        catch_up(&self.daemon).await;
        self.daemon.panel_watch().step().await?;

        let mut outcome = Ok(Activity::Idle);
        if self.daemon.reports() {
            outcome = self.reporter.step().await;
        }
        self.add_blocks(1);
        outcome.map(drop)
    }

    pub async fn evaluate(&mut self, most_steps: usize) {
        self.follow(3).await;
        for _ in 0..most_steps {
            self.evaluation.step().await.unwrap();
        }
    }

    /// Takes in every block up to `tip` at once. The next one is then still unread.
    pub async fn skip_to(&self, tip: u64) {
        self.add_blocks((tip - self.newest_block().0) as usize);
        catch_up(&self.daemon).await;
        self.add_blocks(1);
    }

    /// Builds and runs rounds until nothing is left to do. No block passes.
    pub async fn do_all_that_is_due(&mut self) {
        for _ in 0..MOST_STEPS {
            if self.evaluation.step().await.unwrap() == Activity::Idle {
                return;
            }
        }
        panic!("it never goes idle: {:?}", self.verdicts());
    }

    /// Lets the node fetch what has been submitted, and then do all that is due.
    pub async fn evaluate_until_idle(&mut self) {
        self.follow(3).await;
        self.do_all_that_is_due().await;
    }

    /// Kills the node during the start with this place among all of the host's, and starts it anew.
    pub async fn stop_during_start(&mut self, place: usize) {
        let outside = self.outside.clone();
        outside.hold_start(place);
        tokio::select! {
            () = self.do_all_that_is_due() => panic!("start {place} never came"),
            () = outside.until_start_begins(place) => {}
        }

        self.restart_as_it_is().await;
    }

    /// With the campaigns that it has. It then reads the chain.
    pub async fn restart_as_it_is(&mut self) {
        let campaigns = self.daemon.campaigns.all();
        let campaigns = campaigns.into_iter().map(Arc::unwrap_or_clone);
        self.restart(campaigns.collect()).unwrap();
        self.follow(1).await;
    }

    pub fn verdicts(&self) -> Vec<String> {
        verdicts(self.ledger())
    }

    /// For each submission, the reasons for which it was sent back.
    pub fn setbacks(&self) -> Vec<Vec<Reason>> {
        let newest_first = self.ledger().newest_submissions(100).unwrap();
        newest_first
            .iter()
            .rev()
            .map(|it| it.setbacks().map(|failure| failure.reason).collect())
            .collect()
    }

    /// The sample campaign's, oldest first.
    pub fn all_rounds(&self) -> Vec<Round> {
        let mut rounds = self.ledger().newest_rounds(campaign().id, 999).unwrap();
        rounds.reverse();
        rounds
    }

    /// The sample campaign's, oldest first.
    pub fn all_winners(&self) -> Vec<Winner> {
        let standing = self.ledger().standing(campaign().id).unwrap();
        standing.grounds.winners
    }

    /// The miner of each winner, whether or not it is still paid.
    pub fn credited(&self) -> Vec<Hotkey> {
        let credits = self.ledger().credits(campaign().id).unwrap();
        credits.iter().map(|(hotkey, _)| *hotkey).collect()
    }

    /// Each winner's credit, in thousandths.
    pub fn credit_amounts(&self) -> Vec<u64> {
        let credits = self.ledger().credits(campaign().id).unwrap();
        let amounts = credits.iter().map(|(_, credit)| credit.amount);
        amounts.map(|amount| amount / 1_000_000).collect()
    }

    /// Its evidence verifies against the chain and gives its leader, and its ledger is whole.
    pub async fn expect_a_sound_record(&self) {
        let files = evidence::Files::of(&self.daemon);
        let report = files.verified(Some(&self.outside)).await;
        assert_eq!(
            (&report["ok"], &report["carried_over"]),
            (&json!(true), &json!(0)),
            "{report}"
        );

        let mut campaigns = report["campaigns"].as_array().unwrap().iter();
        let sample = campaigns.find(|it| it["id"] == json!(campaign().id));
        assert_eq!(sample.unwrap()["leader"]["hotkey"], json!(self.leader()));
        assert_eq!(self.ledger().integrity().problems, [""; 0]);
    }

    pub fn leader(&self) -> Option<Hotkey> {
        self.ledger()
            .leader(campaign().id)
            .unwrap()
            .map(|leader| leader.hotkey)
    }
}
