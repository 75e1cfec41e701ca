//! Plays a contest on hosts that only answer with times, for `scrutineer campaign play`.
//!
//! It has no rule of its own. It keeps in memory what the daemon keeps in its ledger, and asks the
//! same functions what comes next. Its seats work in step, and no report is late or lost.

mod engines;
mod messages;
mod seat;

use std::collections::{BTreeMap, BTreeSet};

pub use messages::{Answer, Move, Opening, Start, State, Submitted};
use scrutineer_chain_types::Commitment;
use scrutineer_config::{
    Account, BlockNumber, Campaign, Digest, FileError, Hotkey, ListedPanel, PatchHash, SubmissionId,
};
use scrutineer_report::{Image, Inspection, Sketch};
use scrutineer_weights::{USUAL_CALIBRATION_STARTS, calibrate_noise};
use seat::{PlayedSeat, Table};

use crate::builds;
use crate::panel::{LoneSeats, Panel, Report, Ruling, Terms};
use crate::submission::{Event, IllegalTransition, Submission};
use crate::swaps::Swaps;

const MOST_SEATS: u8 = 15;

/// Runs starts, or pretends to.
pub trait Host {
    /// What ends the play. A start that fails is an [`Answer`], and not this.
    type Error: From<PlayError>;

    fn start(&mut self, start: &Start) -> Result<Answer, Self::Error>;
}

#[derive(Debug, thiserror::Error)]
pub enum PlayError {
    #[error(transparent)]
    Manifest(#[from] FileError),
    #[error(transparent)]
    Transition(#[from] IllegalTransition),
    #[error("`evaluators` must be from 1 to {MOST_SEATS}")]
    Seats,
}

/// One campaign and its panel.
pub struct Contest {
    campaign: Campaign,
    seats: Vec<PlayedSeat>,
    panel: Panel,
    tip: BlockNumber,
    /// The name of each submission's patch.
    names: BTreeMap<SubmissionId, String>,
    disqualified: BTreeSet<String>,
}

impl Contest {
    /// Calibrates the campaign's noise on the first seat, as `campaign calibrate` does.
    pub fn open<H: Host>(opening: Opening, host: &mut H) -> Result<Self, H::Error> {
        let manifest = include_str!("campaign.toml");
        let mut campaign = Campaign::parse(manifest, "play".as_ref()).map_err(PlayError::from)?;
        if !(1..=MOST_SEATS).contains(&opening.evaluators) {
            return Err(PlayError::Seats.into());
        }

        let numbers = 0..opening.evaluators;
        let mut seats = Vec::from_iter(numbers.map(|it| PlayedSeat::new(it, opening.caches)));
        let hotkeys = seats.iter().map(|seat| seat.hotkey).collect();
        campaign.panels = vec![ListedPanel::new(campaign.opens_at_block, hotkeys)];

        let mut times = Vec::new();
        while times.len() < USUAL_CALIBRATION_STARTS as usize {
            let engines = &mut seats[0].engines;
            times.extend(engines.time(host, None, times.len() as u32, Some(0))?);
        }
        calibrate_noise(&mut campaign.calibration, &times);

        let mut contest = Self {
            campaign,
            seats,
            panel: Panel::default(),
            tip: BlockNumber(1),
            names: BTreeMap::new(),
            disqualified: BTreeSet::new(),
        };
        contest.send_heartbeats();
        Ok(contest)
    }

    /// Commits the patches in one block, and plays until all have their verdicts.
    pub fn submit<H: Host>(&mut self, all: &[Submitted], host: &mut H) -> Result<(), H::Error> {
        for (event, submitted) in (0..).zip(all) {
            let id = SubmissionId {
                block: self.tip,
                event,
            };
            let submission = built(&self.campaign, id, submitted)?;
            for seat in &mut self.seats {
                seat.take_in(submission.clone());
            }
            self.names.insert(id, submitted.patch.clone());
        }
        self.tip = self.tip.next();

        // A verdict can send a seat's provisional races back, so it takes several turns.
        loop {
            let has_worked = self.let_all_work(host, None)?;
            if !self.exchange_reports() && !has_worked {
                return Ok(());
            }
        }
    }

    /// Nothing waits, so each seat may time winners again, in up to this many starts.
    pub fn spare<H: Host>(&mut self, starts: u32, host: &mut H) -> Result<(), H::Error> {
        self.let_all_work(host, Some(starts))?;
        self.exchange_reports();
        Ok(())
    }

    pub fn campaign(&self) -> &Campaign {
        &self.campaign
    }

    /// As the panel has it.
    pub fn state(&self) -> State {
        let name_of = |id| self.names.get(&id).cloned().unwrap_or_default();
        let reported = self.panel.standing_at(self.tip);
        let standing = reported.map(|it| it.standing()).unwrap_or_default();

        let mut credits: BTreeMap<String, f64> = BTreeMap::new();
        for (_, credit) in &standing.credits {
            *credits.entry(name_of(credit.submission)).or_default() += credit.value();
        }
        State {
            leader: standing.leader.map(|leader| name_of(leader.submission)),
            credits,
            disqualified: self.disqualified.clone(),
        }
    }

    /// The seats work side by side, so the chain goes on as far as the slowest takes. Returns
    /// whether any has done anything.
    fn let_all_work<H: Host>(
        &mut self,
        host: &mut H,
        spare: Option<u32>,
    ) -> Result<bool, H::Error> {
        let table = Table {
            campaign: &self.campaign,
            panel: &self.panel,
            names: &self.names,
        };
        let began_at = self.tip;
        let mut has_any_worked = false;
        for seat in &mut self.seats {
            seat.tip = began_at;
            has_any_worked |= seat.work(table, host, spare)?;
            self.tip = self.tip.max(seat.tip);
        }
        self.send_heartbeats();
        Ok(has_any_worked)
    }

    fn send_heartbeats(&mut self) {
        for place in 0..self.seats.len() {
            self.commit(self.seats[place].hotkey, Report::default());
        }
    }

    /// Until no seat has anything left to say. Returns whether any had.
    fn exchange_reports(&mut self) -> bool {
        let mut has_any_spoken = false;
        let mut silent_in_a_row = 0;
        for place in (0..self.seats.len()).cycle() {
            let seat = &mut self.seats[place];
            let report = seat.report(&self.campaign, &self.panel, self.tip);
            if report.sections.is_empty() {
                silent_in_a_row += 1;
            } else {
                let hotkey = seat.hotkey;
                self.commit(hotkey, report);
                has_any_spoken = true;
                silent_in_a_row = 0;
            }
            if silent_in_a_row == self.seats.len() {
                break;
            }
        }
        has_any_spoken
    }

    /// In a block of its own.
    fn commit(&mut self, hotkey: Hotkey, mut report: Report) {
        let terms = Terms {
            campaign: &self.campaign,
            lone: LoneSeats::default(),
            swaps: &Swaps::default(),
        };
        let place = SubmissionId {
            block: self.tip,
            event: 0,
        };
        report.previous = self.panel.record_of(hotkey).heard_at.unwrap_or_default();
        let effects = self.panel.take_in(terms, hotkey, place, &report);
        self.tip = self.tip.next();

        for verdict in effects.unwrap_or_default().verdicts {
            if verdict.ruling == Ruling::Disqualified {
                let name = self.names.get(&verdict.submission).cloned();
                self.disqualified.extend(name);
            }
            for seat in &mut self.seats {
                seat.hear_of(&verdict);
            }
        }
    }
}

/// A submission that has passed every stage before its round.
fn built(
    campaign: &Campaign,
    id: SubmissionId,
    submitted: &Submitted,
) -> Result<Submission, PlayError> {
    let hotkey = Hotkey(Account(Digest::of(&submitted.miner).0));
    let patch_hash = PatchHash::of(submitted.patch.as_bytes());
    let commitment = Commitment {
        campaign_id: campaign.id,
        baseline_commit: campaign.engine.baseline_commit,
        patch_hash,
        retrieval_url: String::new(),
        payment: None,
    };
    let mut submission = Submission::new(id, campaign.id, hotkey, Some(commitment), 0);

    let fetched = [
        Event::PickedUp { job_id: id },
        Event::Fetched {
            size: submitted.patch.len(),
            patch_hash,
        },
        Event::Verified {
            identity: String::new(),
            patch_hash,
        },
    ];
    let inspection = Inspection {
        files: Vec::new(),
        fingerprint: patch_hash.0,
        sketch: Sketch::default(),
    };
    let image = Image {
        id: String::new(),
        tag: String::new(),
        build_log: String::new(),
    };
    advance(&mut submission, fetched)?;
    advance(&mut submission, builds::gates_passed(&inspection, None))?;
    advance(&mut submission, builds::built(image, None))?;
    Ok(submission)
}

fn advance(
    submission: &mut Submission,
    events: impl IntoIterator<Item = Event>,
) -> Result<(), PlayError> {
    for event in events {
        submission.append(event, 0)?;
    }
    Ok(())
}
