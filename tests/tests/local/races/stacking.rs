//! A campaign whose gains stack, played by the real rules. Its patches are stated to merge, and to
//! take so many seconds.

mod secrets;
mod states;

use std::collections::BTreeMap;
use std::time::{Duration, UNIX_EPOCH};

use scrutineer_config::{
    BlockNumber, Campaign, EmissionRule, ListedPanel, PatchHash, SubmissionId,
};
use scrutineer_protocol::panel::{Authorship, Finding, Joined, Millionths, Price, Statement};
use scrutineer_protocol::placement::{Build, Placement};
use scrutineer_protocol::round::Round;
use scrutineer_protocol::round_progress;
use scrutineer_protocol::submission::{Binding, Event, Submission};
use scrutineer_protocol::swaps::Swaps;
use scrutineer_report::{
    Arrival, Batch, Failure, Measurements, Reason, Report, RequestSample, Sequence,
};
use scrutineer_tests::public::Public;
use scrutineer_tests::scrutineer;
use scrutineer_tests::world::hotkey;
use scrutineer_weights::{Challenger, Contender, Footing, Next, Step, Tree};
use tokio::process::Command;
use tokio::time::timeout;

use super::panels::{LONE, SEATED_AT, SEATS};
use super::{Contest, FIRST, NOW_MS, TIP};

/// Each is committed by the miner whose uid is its event's index.
const A: SubmissionId = entry(910, 1);
const B: SubmissionId = entry(920, 2);
const C: SubmissionId = entry(930, 3);

const AS_WRITTEN: Footing = Footing::AsWritten {
    on: None,
    speed: 0,
    is_under_the_leader: false,
};

const fn entry(block: u64, event: u32) -> SubmissionId {
    SubmissionId {
        block: BlockNumber(block),
        event,
    }
}

fn patch_of(id: SubmissionId) -> String {
    format!("the patch of {id}")
}

fn hash_of(id: SubmissionId) -> PatchHash {
    PatchHash::of(patch_of(id).as_bytes())
}

/// How one engine's starts go.
#[derive(Clone, Copy)]
enum Engine {
    /// The baseline takes 100.
    TakesSeconds(u64),
    /// Its first token comes after 123456.7 ms.
    IsLate,
    /// Its failure says `a quoted line`.
    Crashes,
}

impl Engine {
    fn report(self, step: &Step) -> Report {
        let (seconds, first_token_micros) = match self {
            Self::TakesSeconds(seconds) => (seconds, 4_321_000),
            Self::IsLate => (25, 123_456_700),
            Self::Crashes => return Err(Failure::new(Reason::EngineCrashed, "a quoted line")),
        };
        let request = RequestSample {
            sequence: Sequence {
                prompt: vec![1],
                output: vec![0; 8],
            },
            arrivals: vec![Arrival {
                micros: first_token_micros,
                tokens: 8,
            }],
        };
        let batch = Batch {
            micros: seconds * 500_000,
            requests: vec![request; 2],
        };
        Ok(Measurements {
            batches: vec![batch; 2],
            gaps: vec![vec![vec![0.0; 8]; 4]; step.verify.len()],
            ..Measurements::default()
        })
    }
}

struct Stacked {
    contest: Contest,
    /// As each last raced.
    engines: BTreeMap<SubmissionId, Engine>,
}

/// It becomes a new campaign beside the ledger's own, and so has no winner.
fn stack(campaign: &mut Campaign) {
    campaign.id = "00000000-0000-4000-8000-0000000057ac".parse().unwrap();
    campaign.emission.rule = EmissionRule::Contribution;
    campaign.emission.stacks = true;
}

impl Stacked {
    /// The node is the lone seat, and reports only when a test has it do so.
    fn alone() -> Self {
        Self::new(stack)
    }

    /// The node is the first of three seats.
    fn with_a_panel() -> Self {
        Self::new(|campaign| {
            stack(campaign);
            campaign.panels = vec![ListedPanel::new(SEATED_AT, SEATS.into())];
        })
    }

    fn new(change: fn(&mut Campaign)) -> Self {
        let contest = Contest::new(change);
        // A contest comes with a challenger, which is not needed here.
        contest.end_as_decided();

        let id = contest.campaign.id;
        let mut roster = contest.ledger.roster().unwrap().unwrap();
        roster.in_force.push(id);
        let joined = Joined {
            lone: LONE,
            from_block: contest.campaign.opens_at_block,
            is_assumed: false,
        };
        let mut update = contest.ledger.update(NOW_MS);
        update.roster(&roster);
        update.join(id, &joined);
        update.cursor(TIP);
        update.commit().unwrap();

        let found = Statement::Found {
            evicted: Vec::new(),
            winners: 0,
            judged_until: SEATED_AT,
        };
        contest.report(SEATS[0], vec![found]);
        Self {
            contest,
            engines: BTreeMap::new(),
        }
    }

    /// The path of one of the campaign's routes.
    fn route(&self, rest: &str) -> String {
        format!("/v1/campaigns/{}{rest}", self.contest.campaign.id)
    }

    fn page(&self) -> String {
        format!("/campaign/{}", self.contest.campaign.id)
    }

    fn path_of_the_patch(&self, id: SubmissionId) -> String {
        format!("/v1/patches/{}/{}", self.contest.campaign.id, hash_of(id))
    }

    /// It is written on `base`, and waits for a round.
    fn submit(&self, id: SubmissionId, base: &Tree) {
        let Contest {
            ledger, campaign, ..
        } = &self.contest;
        let sample = ledger.submission(FIRST).unwrap();
        let mut commitment = sample.commitment.clone().unwrap();
        commitment.patch_hash = hash_of(id);
        commitment.baseline_commit = base.name(campaign);

        let miner = hotkey(id.event as usize).hotkey();
        let mut submission = Submission::new(id, campaign.id, miner, Some(commitment), NOW_MS);
        submission.first_fetch = Some(id.block);
        let binding = Binding {
            campaign: campaign.id,
            hotkey: miner,
            patch_hash: hash_of(id),
        };
        let events = sample.log().skip(1).map(|logged| logged.event.clone());
        let until_queued = events.take_while(|it| !matches!(it, Event::RoundAssigned { .. }));

        let mut update = ledger.update(NOW_MS);
        update.patch(patch_of(id).as_bytes());
        update.accept_and_bind(&mut submission, binding).unwrap();
        update.advance(&mut submission, until_queued).unwrap();
        update.commit().unwrap();
    }

    /// Returns the hash of the merged files.
    fn build(&self, id: SubmissionId, onto: Tree) -> PatchHash {
        let ledger = &self.contest.ledger;
        let files = PatchHash::of(format!("{id} on {onto:?}").as_bytes());
        let submission = ledger.submission(id).unwrap();

        let mut update = ledger.update(NOW_MS);
        update.build(&submission, Build { files, onto }).unwrap();
        update.commit().unwrap();
        files
    }

    fn race(&mut self, id: SubmissionId, footing: Footing, engine: Engine) -> Round {
        self.engines.insert(id, engine);
        let contest = &mut self.contest;
        let mut challenger = Challenger::new(id);
        challenger.footing = Some(footing);
        let standing = contest.ledger.standing(contest.campaign.id).unwrap();
        let swaps = Swaps::default();
        let entrants =
            standing.entrants_of_a_race(&contest.campaign, &swaps, TIP, vec![challenger]);
        let mut round = contest.open(entrants);
        self.advance(id, round_progress::assignment(&round));

        let engines = &self.engines;
        let run = |step: &Step, _: usize| match step.contender {
            Contender::Baseline => Engine::TakesSeconds(100).report(step),
            Contender::Entry(id) => engines[&id].report(step),
        };
        while matches!(round.judgement.next, Next::Run(_)) {
            self.contest.record_a_start(&mut round, run);
        }
        self.contest.end(round)
    }

    /// `A` wins on this seat, in half the baseline's time. It is not crowned yet.
    fn let_the_first_win(&mut self) -> Round {
        self.submit(A, &Tree::default());
        self.race(A, Footing::OnTheLeader, Engine::TakesSeconds(50))
    }

    fn advance(&self, id: SubmissionId, event: Event) {
        let ledger = &self.contest.ledger;
        let mut submission = ledger.submission(id).unwrap();
        let mut update = ledger.update(NOW_MS);
        update.advance(&mut submission, [event]).unwrap();
        update.commit().unwrap();
    }

    /// It has no tree to race on, by the node's present standing.
    fn refuse(&self, id: SubmissionId) {
        let ledger = &self.contest.ledger;
        let submission = ledger.submission(id).unwrap();
        let standing = ledger.standing(submission.campaign).unwrap();
        let failure = Failure::new(Reason::NeedsRebase, "both change the same lines");

        let mut update = ledger.update(NOW_MS);
        let placement = Placement::refused(failure, &submission, &standing);
        update.placement(&submission, &placement);
        update.commit().unwrap();
    }

    /// The lone seat reports that it has won on this winner's tree.
    fn crown(&self, id: SubmissionId, on: Option<SubmissionId>) {
        let finding = Finding::Faster {
            score: Millionths::of(0.5),
            entry: Authorship {
                hotkey: hotkey(id.event as usize).hotkey(),
                patch_hash: hash_of(id),
                on,
            },
            price: Price::new(700_000_000, 700_000_000, true),
        };
        let tell = Statement::Tell {
            term: 0,
            submission: id,
            finding,
        };
        self.contest.report(SEATS[0], vec![tell]);
    }

    fn evict(&self, id: SubmissionId) {
        let vote = Statement::Price {
            submission: id,
            price: Price::new(0, 0, false),
        };
        self.contest.report(SEATS[0], vec![vote]);
    }

    async fn serve(&self) -> Public {
        self.contest.serve().await
    }

    async fn status(&self) -> String {
        self.contest.list_its_campaign();
        let node_file = self.contest.node_file.to_str().unwrap();
        let (_, told) = run(&["status", "--config", node_file]).await;
        told
    }
}

/// The answer to the miner of this submission.
async fn signed(public: &Public, id: SubmissionId, path: &str) -> String {
    let key = hotkey(id.event as usize);
    let url = public.url(path);
    let expiry = UNIX_EPOCH.elapsed().unwrap().as_secs() + 300;
    let signature = key.sign_message(format!("scrutineer.read.v1\n{url}\n{expiry}").as_bytes());
    let pass = format!("{} {expiry} {}", key.hotkey(), hex::encode(signature));

    let request = reqwest::Client::new().get(url);
    let response = request.header("x-scrutineer-pass", pass).send().await;
    let response = response.unwrap().error_for_status().unwrap();
    response.text().await.unwrap()
}

/// Its exit status, and its standard error followed by its standard output.
async fn run(arguments: &[&str]) -> (Option<i32>, String) {
    let mut command = Command::from(scrutineer());
    command.args(arguments).kill_on_drop(true);
    let output = timeout(Duration::from_secs(60), command.output()).await;
    let output = output.unwrap().unwrap();
    let told = [output.stderr, output.stdout].concat();
    (output.status.code(), String::from_utf8(told).unwrap())
}

async fn watch_once(public: &Public, id: SubmissionId) -> (Option<i32>, String) {
    run(&["watch", &id.to_string(), "--once", "--api", &public.url("")]).await
}

fn expect_in_order(told: &str, parts: &[&str]) {
    let mut rest = told;
    for part in parts {
        let Some((_, after)) = rest.split_once(part) else {
            panic!("no {part:?} in its place: {told}");
        };
        rest = after;
    }
}
