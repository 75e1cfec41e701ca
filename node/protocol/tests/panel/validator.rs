//! An honest validator: it reads the chain at its own pace, races, reports, crashes and returns.

use rand::Rng;
use rand_chacha::ChaCha8Rng;
use scrutineer_config::{BlockNumber, Hotkey};
use scrutineer_protocol::backlog::is_read_late;

use crate::chain::{Chain, LONGEST_DELAY};
use crate::ledger::Ledger;
use crate::referee::{Referee, Speaker};
use crate::script::{FOUNDER, Mishap, OPENING, Role, Script, TEMPO, validator_key};
use crate::tally::Seen;

const BLOCKS_READ_AT_ONCE: u64 = 150;
const BLOCKS_BETWEEN_IDLE_LOOKS: u64 = 5;
/// It then takes its report for lost, though that may still land.
const BLOCKS_TO_AWAIT_A_REPORT: u64 = LONGEST_DELAY / 2;

pub struct Validator<'a> {
    number: usize,
    script: &'a Script,
    role: &'a Role,
    rng: ChaCha8Rng,
    pub ledger: Ledger,
    backup: Ledger,
    /// How often it was restored from a backup.
    restores: u32,
    down_until: u64,
    process: Process,
}

/// What a crash loses. Each figure is a block.
#[derive(Default)]
struct Process {
    next_read: u64,
    /// The start of the first epoch for which it has no vector yet.
    next_epoch: u64,
    next_look: u64,
    start_ends_at: u64,
    /// When its report on the way was sent.
    sent_at: Option<u64>,
    /// Whether the schedule had nothing to do, and nothing has changed since.
    is_idle: bool,
}

impl<'a> Validator<'a> {
    pub fn new(script: &'a Script, number: usize, rng: ChaCha8Rng) -> Self {
        let role = &script.roles[number];
        let lone_seat = if role.has_gpus { number } else { FOUNDER };
        let ledger = Ledger::new(script, Some(validator_key(lone_seat, false)));
        Self {
            number,
            script,
            role,
            rng,
            backup: ledger.clone(),
            ledger,
            restores: 0,
            down_until: role.joins_at,
            process: Process::default(),
        }
    }

    pub fn pass_a_block(&mut self, chain: &mut Chain, referee: &mut Referee) {
        let now = chain.head();
        for (block, number, mishap) in &self.script.mishaps {
            if (*block, *number) == (now, self.number) {
                self.suffer(*mishap, now, referee);
            }
        }
        if now < self.down_until.max(OPENING) {
            return;
        }
        let joins_now = now == self.role.joins_at;
        referee.tally.note_if(joins_now, Seen::LateJoiner);

        if now >= self.process.next_read {
            self.read(chain, referee);
        }
        let is_late = is_read_late(BlockNumber(self.ledger.cursor), BlockNumber(now));
        if self.role.has_gpus && !is_late {
            self.judge(now, referee);
            self.report(chain, referee);
        }
    }

    fn suffer(&mut self, mishap: Mishap, now: u64, referee: &mut Referee) {
        let tally = &mut referee.tally;
        match mishap {
            Mishap::Backup => self.backup = self.ledger.clone(),
            Mishap::Rewind(blocks) => {
                tally.note_if(self.ledger.cursor > OPENING, Seen::BlocksReadAgain);
                self.ledger.cursor = self.ledger.cursor.saturating_sub(blocks).max(OPENING);
                self.process.next_read = now;
            }
            Mishap::Crash(blocks) => {
                tally.note(Seen::Crash);
                self.stop(now, blocks);
            }
            Mishap::Restore(blocks) => {
                let mut journalled = self.ledger.journal.keys();
                let loses_one = journalled.any(|id| !self.backup.journal.contains_key(id));
                tally.note_if(loses_one, Seen::RestoreThatLosesAFinding);
                self.ledger = self.backup.reopened();
                self.restores += 1;
                self.stop(now, blocks);
            }
        }
    }

    fn stop(&mut self, now: u64, blocks: u64) {
        self.down_until = self.down_until.max(now.saturating_add(blocks));
        self.process = Process::default();
    }

    fn key(&self) -> Hotkey {
        self.script.key_at(self.number, self.ledger.cursor - 1)
    }

    /// Each epoch's vector is worked out from wherever the read happens to end.
    pub fn read(&mut self, chain: &Chain, referee: &mut Referee) {
        let end = (chain.head() + 1).min(self.ledger.cursor + BLOCKS_READ_AT_ONCE);
        while self.ledger.cursor < end {
            let key = self.key();
            if self.ledger.take_in_a_block(self.script, chain, key) {
                self.wake();
            }
        }
        let is_behind = end <= chain.head();
        let pause = self.rng.gen_range(1..=self.role.blocks_between_reads);
        self.process.next_read = chain.head() + if is_behind { 1 } else { pause };

        while self.process.next_epoch < end {
            referee.check_a_vector(self.number, &self.ledger, self.process.next_epoch);
            self.process.next_epoch += TEMPO;
        }
    }

    fn wake(&mut self) {
        self.process.is_idle = false;
        self.process.next_look = 0;
    }

    fn judge(&mut self, now: u64, referee: &mut Referee) {
        if self.ledger.build(self.script, self.number, now) {
            self.wake();
        }
        if now < self.process.start_ends_at {
            return;
        }
        if self.ledger.running_round().is_some()
            && self.ledger.run_a_start(self.script, &mut self.rng)
        {
            self.wake();
        }
        // A patch that was built while the node lagged must wait for the block of its seed.
        let looks_again = !self.process.is_idle || now.is_multiple_of(TEMPO / 2);
        if self.ledger.running_round().is_none() && looks_again {
            self.begin_work(referee);
        }
        if self.ledger.running_round().is_some() {
            self.process.start_ends_at = now + if self.role.is_slow { 7 } else { 2 };
        }
    }

    fn begin_work(&mut self, referee: &mut Referee) {
        let campaign = &self.script.campaign;
        let panel = self.ledger.panel(self.script);
        if self.ledger.come_in_line(campaign, &panel) {
            referee.tally.note(Seen::Alignment);
            self.wake();
        }
        if panel.lets_race(panel.seating.seat_of(self.key(), &self.ledger.swaps)) {
            self.ledger.open_a_round(campaign, &panel);
        }
        self.process.is_idle = true;
    }

    fn report(&mut self, chain: &mut Chain, referee: &mut Referee) {
        let now = chain.head();
        let key = self.key();
        if let Some(sent_at) = self.process.sent_at {
            let newest = chain.commitment_of(key).map(|(block, _)| block.0);
            let is_read = newest.is_some_and(|at| sent_at < at && at < self.ledger.cursor);
            if !is_read && now < sent_at + BLOCKS_TO_AWAIT_A_REPORT {
                return;
            }
            self.process.sent_at = None;
        }
        if now < self.process.next_look {
            return;
        }
        self.process.next_look = now + BLOCKS_BETWEEN_IDLE_LOOKS;

        let panel = self.ledger.panel(self.script);
        let look = self.ledger.look_at(&panel, self.script, chain, key);
        let tally = &mut referee.tally;
        tally.note_if(look.has_more_to_say, Seen::StatementHeldForTheQuota);
        let Some((report, payload)) = look.report else {
            return;
        };

        let has_room = chain.has_room_for(key, payload.as_bytes());
        let is_excused = report.sections.is_empty() && chain.had_room_for(key, payload.as_bytes());
        tally.note_if(!has_room, Seen::HeartbeatRefusedAfterADouble);
        assert!(
            has_room || is_excused,
            "validator {} passes its quota in block {now}",
            self.number
        );
        let speaker = Speaker {
            validator: self.number,
            restores: self.restores,
        };
        referee.check_a_signed_report(speaker, &panel, &report);
        chain.send(key, payload.into_bytes(), &mut referee.tally);
        self.process.sent_at = Some(now);
    }
}
