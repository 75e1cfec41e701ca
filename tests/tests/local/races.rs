//! What `scrutineer serve` shows of races, retimings, credits and costs. The rounds are played by
//! the real rules on stated times, in the ledger of an earlier release.

mod accounts;
mod panels;
mod speedup;
mod stacking;

use std::path::PathBuf;

use scrutineer_config::{BlockNumber, Campaign, Digest, SubmissionId};
use scrutineer_ledger::Ledger;
use scrutineer_protocol::round::Round;
use scrutineer_protocol::standing::events_due;
use scrutineer_protocol::submission::{Event, Submission};
use scrutineer_protocol::swaps::Swaps;
use scrutineer_protocol::{round_progress, turns};
use scrutineer_report::{Failure, Grade, Measurements, Reason, Report, TimeSpent, Totals};
use scrutineer_tests::api::column;
use scrutineer_tests::public::{Public, copy_of_a_ledger};
use scrutineer_weights::{Challenger, Contender, Entrants, Next, Retiming, Step, judge};
use serde_json::{Value, json};
use tempfile::TempDir;

const NOW_MS: u64 = 1_800_000_000_000;
const TIP: BlockNumber = BlockNumber(1000);
const GPUS: u16 = 2;
/// Half an hour, and so one GPU hour.
const A_START: TimeSpent = TimeSpent {
    container_ms: 400,
    model_load_ms: 1_139_600,
    compilation_ms: 60_000,
    warm_up_ms: 0,
    timed_ms: 600_000,
    verification_ms: 0,
    failed_ms: 0,
};
const A_FAILED_START_MS: u64 = 90_000;

/// The ledger's own leader, whose credit a screen gave.
const FIRST: SubmissionId = SubmissionId {
    block: BlockNumber(37),
    event: 1,
};
const SECOND: SubmissionId = SubmissionId {
    block: BlockNumber(900),
    event: 1,
};

/// Says how a start of `SECOND` goes, given how it would if all were well.
type Behaviour = fn(&Step, Totals) -> Result<Totals, Failure>;

fn runs_well(_: &Step, totals: Totals) -> Result<Totals, Failure> {
    Ok(totals)
}

fn crashes(_: &Step, _: Totals) -> Result<Totals, Failure> {
    Err(Failure::new(Reason::EngineCrashed, ""))
}

fn is_cut_short(_: &Step, _: Totals) -> Result<Totals, Failure> {
    let spent = TimeSpent {
        warm_up_ms: 7_123,
        ..TimeSpent::default()
    };
    Err(Failure::new(Reason::TooSlow, "").with_time_spent(spent))
}

struct Contest {
    ledger: Ledger,
    campaign: Campaign,
    node_file: PathBuf,
    /// Those of the newest round.
    reports: Vec<Report>,
    _folder: TempDir,
}

impl Contest {
    fn new(change: fn(&mut Campaign)) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let node_file = copy_of_a_ledger("ledger-3", folder.path());
        let ledger = Ledger::open(folder.path()).unwrap();
        let mut campaign = ledger.campaigns().unwrap().remove(0);
        campaign.hardware.gpu_count = GPUS;
        change(&mut campaign);

        let first = ledger.submission(FIRST).unwrap();
        let commitment = first.commitment.clone();
        let mut second = Submission::new(SECOND, campaign.id, first.hotkey, commitment, NOW_MS);
        let events = first.log().skip(1).map(|logged| logged.event.clone());
        let until_queued = events.take_while(|it| !matches!(it, Event::RoundAssigned { .. }));

        let mut update = ledger.update(NOW_MS);
        update.campaign(&campaign);
        update.advance(&mut second, until_queued).unwrap();
        update.commit().unwrap();
        Self {
            ledger,
            campaign,
            node_file,
            reports: Vec::new(),
            _folder: folder,
        }
    }

    fn open_a_race(&mut self) -> Round {
        let standing = self.ledger.standing(self.campaign.id).unwrap();
        let challengers = vec![Challenger::new(SECOND)];
        let swaps = Swaps::default();
        let entrants = standing.entrants_of_a_race(&self.campaign, &swaps, TIP, challengers);
        let round = self.open(entrants);

        let mut challenger = self.ledger.submission(SECOND).unwrap();
        let mut update = self.ledger.update(NOW_MS);
        let assignment = round_progress::assignment(&round);
        update.advance(&mut challenger, [assignment]).unwrap();
        update.commit().unwrap();
        round
    }

    fn open_a_retiming(&mut self) -> Round {
        let standing = self.ledger.standing(self.campaign.id).unwrap();
        self.open(standing.entrants_of_a_retiming(Retiming {
            winner: SECOND,
            predecessor: None,
            earlier_pairs: 0,
        }))
    }

    fn open(&mut self, entrants: Entrants) -> Round {
        let newest = self.ledger.newest_rounds(self.campaign.id, 1).unwrap();
        let round = round_progress::open(&self.campaign, newest.first(), entrants, TIP, [0; 32]);
        self.reports.clear();

        let mut update = self.ledger.update(NOW_MS);
        update.round(&round);
        update.commit().unwrap();
        round
    }

    fn run_a_start(&mut self, round: &mut Round, behaviour: Behaviour) {
        self.record_a_start(round, |step, start| report_of(step, start, behaviour));
    }

    /// `run` is given the round's next step, and its place.
    fn record_a_start(&mut self, round: &mut Round, run: impl Fn(&Step, usize) -> Report) {
        let Next::Run(step) = round.judgement.next.clone() else {
            panic!("the round has no start left");
        };
        let start = self.reports.len();
        let report = run(&step, start);
        round.steps.truncate(start);
        round.steps.push(step);

        let mut update = self.ledger.update(NOW_MS);
        update.report(&self.campaign, round, &report, A_FAILED_START_MS);
        self.reports.push(report);
        let judgement = judge(&self.campaign, &round.entrants, &self.reports);
        round_progress::after_a_start(round, judgement, false);
        update.round(round);
        for mut challenger in self.challengers_of(round) {
            let events = events_due(&challenger, round);
            update.advance(&mut challenger, events).unwrap();
        }
        update.commit().unwrap();
    }

    fn finish(&mut self, mut round: Round, behaviour: Behaviour) -> Round {
        while matches!(round.judgement.next, Next::Run(_)) {
            self.run_a_start(&mut round, behaviour);
        }
        self.end(round)
    }

    fn end(&self, round: Round) -> Round {
        let swaps = Swaps::default();
        let before = self.ledger.standing(self.campaign.id).unwrap();
        let round = turns::end(round, &self.campaign, &before, &swaps, false);
        let now = before.after(&self.campaign, &swaps, &round, &self.challengers_of(&round));

        let mut update = self.ledger.update(NOW_MS);
        update.round(&round);
        update.standing(&round, &before, &now).unwrap();
        update.commit().unwrap();
        round
    }

    fn race(&mut self, behaviour: Behaviour) -> Round {
        let round = self.open_a_race();
        self.finish(round, behaviour)
    }

    fn retime(&mut self, behaviour: Behaviour) -> Round {
        let round = self.open_a_retiming();
        self.finish(round, behaviour)
    }

    fn challengers_of(&self, round: &Round) -> Vec<Submission> {
        let challengers = round.entrants.challengers.iter();
        challengers
            .map(|challenger| self.ledger.submission(challenger.id).unwrap())
            .collect()
    }

    /// `status` tells only of the node file's campaigns, so the one there gets this one's id.
    fn list_its_campaign(&self) {
        let settings = std::fs::read_to_string(&self.node_file).unwrap();
        let mut settings: Value = settings.parse().unwrap();
        let example = PathBuf::from(settings["campaigns"][0].as_str().unwrap());
        let its_id = Campaign::load(&example).unwrap().id.to_string();
        let manifest = std::fs::read_to_string(&example).unwrap();
        let manifest = manifest.replace(&its_id, &self.campaign.id.to_string());

        let path = self.node_file.with_file_name("campaign.toml");
        std::fs::write(&path, manifest).unwrap();
        settings["campaigns"] = json!([path]);
        std::fs::write(&self.node_file, settings.to_string()).unwrap();
    }

    /// A new server, which so sees all that has been written.
    async fn serve(&self) -> Public {
        Public::alone(&self.node_file).await
    }
}

/// `FIRST` is as fast as its credit says, and `SECOND` takes half its time.
fn report_of(step: &Step, start: usize, behaviour: Behaviour) -> Report {
    let seconds = match step.contender {
        Contender::Baseline => 100.0,
        Contender::Entry(FIRST) => 13.524,
        Contender::Entry(_) => 6.762,
    };
    let mut totals = Totals {
        start,
        micros: seconds * 1e6,
        latencies_ms: None,
        repeats_more_than: Vec::new(),
        grades: vec![Grade::Within; step.verify.len()],
    };
    if step.contender == Contender::Entry(SECOND) {
        totals = behaviour(step, totals)?;
    }
    Ok(Measurements {
        totals: Some(Box::new(totals)),
        spent: A_START,
        ..Measurements::default()
    })
}

fn add_a_held_out_pool(campaign: &mut Campaign) {
    let pool = json!({"pool": "private.jsonl", "pool_hash": Digest::of("private")});
    campaign.workload.held_out = serde_json::from_value(pool).unwrap();
}

async fn submission(public: &Public, id: SubmissionId) -> Value {
    public.json(&format!("/v1/submissions/{id}")).await
}

async fn detail(public: &Public, round: &Round) -> Value {
    public.json(&format!("/v1/rounds/{}", round.id())).await
}

async fn expect_on_a_page(public: &Public, path: &str, parts: &[&str]) {
    let (status, page) = public.get(path).await;
    assert_eq!(status, 200, "{path}: {page}");
    for part in parts {
        assert!(page.contains(part), "{path} lacks {part:?}: {page}");
    }
}

fn expect_near(value: &Value, expected: f64) {
    let is_near = (value.as_f64().unwrap() - expected).abs() < 0.001;
    assert!(is_near, "{value} is not {expected}");
}

#[tokio::test]
async fn a_screen_is_shown_as_it_was_stated_with_no_bounds_and_no_cost() {
    let contest = Contest::new(|_| {});
    let public = contest.serve().await;
    let id = contest.campaign.id;

    let round = public.json(&format!("/v1/rounds/{id}-1")).await;
    assert_eq!(round["kind"], "screen");
    assert_eq!(round["confirmations"][0]["decision"], "confirmed");
    assert_eq!(round["races"][0]["evidence"], json!([]));
    assert_eq!(round["leader_changed"], true);
    assert_eq!(round["scoring_rule"]["baseline_drift_ceiling"], 2.0);
    expect_near(&round["baseline_drift"], -0.0035);
    for field in ["bounds", "record", "time_spent", "gpu_hours"] {
        assert_eq!(round.get(field), Some(&Value::Null), "{field}");
    }

    let winner = submission(&public, FIRST).await;
    assert_eq!(winner["credit"]["status"], "stated");
    expect_near(&winner["credit"]["value"], 2.0007);
    assert_eq!(winner["gpu_hours"], Value::Null);

    let words = [
        "under the earlier rule",
        "confirms the minimum gain",
        "Baseline drift",
    ];
    expect_on_a_page(&public, &format!("/round/{id}-1"), &words).await;
}

#[tokio::test]
async fn an_open_race_has_evidence_and_bounds_and_is_no_confirmation_yet() {
    let mut contest = Contest::new(|_| {});
    let mut round = contest.open_a_race();
    while round.judgement.races[0].evidence.is_empty() {
        contest.run_a_start(&mut round, runs_well);
    }
    let public = contest.serve().await;

    let shown = detail(&public, &round).await;
    assert_eq!(shown["kind"], "race");
    assert_eq!(shown["confirmations"], json!([]));
    assert_eq!(shown["races"][0]["decision"], "open");
    assert_eq!(
        shown["races"][0]["evidence"],
        json!(round.judgement.races[0].evidence)
    );
    assert_eq!(shown["bounds"]["most_pairs"], 2);
    expect_near(&shown["bounds"]["upper"], 5.0_f64.ln());
    // The low end of the leader's interval.
    expect_near(&shown["record"], 0.844);
    assert_eq!(shown["baseline_drift"], Value::Null);
    assert_eq!(shown["scoring_rule"]["baseline_drift_ceiling"], Value::Null);

    let challenger = submission(&public, SECOND).await;
    assert_eq!(
        challenger["race"]["evidence"],
        shown["races"][0]["evidence"]
    );
    assert_eq!(challenger["race"]["bounds"], shown["bounds"]);
    assert_eq!(challenger["confirmation"], Value::Null);
    assert_eq!(challenger["credit"], Value::Null);

    let words = [
        "After 1 of at most 2 pairs",
        "The evidence starts at 0",
        "wins at 5 to 1",
    ];
    expect_on_a_page(&public, &format!("/round/{}", round.id()), &words).await;
    expect_on_a_page(&public, &format!("/submission/{SECOND}"), &words).await;
}

#[tokio::test]
async fn a_win_and_its_retiming_show_a_settling_credit_and_what_they_cost() {
    let mut contest = Contest::new(|_| {});
    let race = contest.race(runs_well);
    let retiming = contest.retime(runs_well);
    let public = contest.serve().await;
    let id = contest.campaign.id;
    let race_starts = race.steps.len() as f64;
    let retiming_starts = retiming.steps.len() as f64;

    let shown = detail(&public, &race).await;
    assert_eq!(shown["confirmations"][0]["decision"], "confirmed");
    assert_eq!(shown["leader_changed"], true);
    assert_eq!(shown["gpu_hours"], race_starts);
    assert_eq!(shown["time_spent"]["timed"], 600.0 * race_starts);
    let words = [
        "takes the lead from",
        "so it won",
        "Where the time went",
        "Model load",
    ];
    expect_on_a_page(&public, &format!("/round/{}", race.id()), &words).await;

    let shown = detail(&public, &retiming).await;
    assert_eq!(shown["kind"], "retiming");
    assert_eq!(
        column(&shown["entries"], "role"),
        json!(["baseline", "winner"])
    );
    assert_eq!(shown["leader_changed"], false);
    assert_eq!(shown["bounds"], Value::Null);
    let words = ["This is a retiming", "keeps the lead", "Credit after it"];
    expect_on_a_page(&public, &format!("/round/{}", retiming.id()), &words).await;

    let winner = submission(&public, SECOND).await;
    let credit = &winner["credit"];
    assert_eq!(credit["status"], "settling");
    assert_eq!(credit["pairs"], 4);
    expect_near(&credit["value"], 2.0_f64.ln());
    assert_eq!(column(&credit["history"], "ordinal"), json!([2, 3]));
    assert_eq!(credit["history"][1]["interval"], credit["interval"]);
    assert_eq!(winner["gpu_hours"], race_starts);
    let words = [
        "It is settling",
        "The credit was 50%",
        "It was last timed again in",
    ];
    expect_on_a_page(&public, &format!("/submission/{SECOND}"), &words).await;

    let campaign = public.json(&format!("/v1/campaigns/{id}")).await;
    let leader = public.json(&format!("/v1/campaigns/{id}/leader")).await;
    assert_eq!(campaign["gpu_hours"], race_starts + retiming_starts);
    assert_eq!(campaign["gpu_hours_per_verdict"], race_starts);
    assert_eq!(campaign["record_score"], leader["record_score"]);
    assert_eq!(leader["last_scored_round_id"], retiming.id());
    let record = leader["record_score"].as_f64().unwrap();
    assert!((0.92..0.9325).contains(&record), "{record}");
    let words = ["Record", "GPU hours per verdict"];
    expect_on_a_page(&public, &format!("/campaign/{id}"), &words).await;

    let timed_s = 600.0 * f64::from(GPUS) * retiming_starts;
    let labels = format!(r#"campaign="{id}",kind="retiming",part="timed""#);
    let samples: [&str; 3] = [
        &format!("scrutineer_gpu_seconds_total{{{labels}}} {timed_s:.1}\n"),
        &format!("scrutineer_verdicts_total{{campaign=\"{id}\"}} 1\n"),
        &format!("scrutineer_credits_settling{{campaign=\"{id}\"}} 1.0\n"),
    ];
    expect_on_a_page(&public, "/metrics", &samples).await;
    assert_eq!(contest.ledger.integrity().problems, Vec::<String>::new());
}

#[tokio::test]
async fn the_round_in_which_a_winner_fails_for_good_gives_the_lead_to_one_that_did_not_run() {
    let mut contest = Contest::new(|_| {});
    contest.race(runs_well);
    let warning = contest.retime(crashes);
    let fall = contest.retime(crashes);
    let public = contest.serve().await;

    assert_eq!(detail(&public, &warning).await["leader_changed"], false);
    let shown = detail(&public, &fall).await;
    assert_eq!(shown["leader_changed"], true);
    assert_eq!(shown["incumbent_submission_id"], SECOND.to_string());
    assert_eq!(shown["winner_submission_id"], FIRST.to_string());
    assert_eq!(shown["time_spent"]["failed"], 180.0);
    let words = ["The lead goes from", "back to", "Failed starts"];
    expect_on_a_page(&public, &format!("/round/{}", fall.id()), &words).await;

    let fallen = submission(&public, SECOND).await;
    assert_eq!(fallen["leads"], false);
    assert_eq!(fallen["credit"]["status"], "failed");
    assert_eq!(fallen["credit"]["value"], 0.0);
    assert_eq!(submission(&public, FIRST).await["leads"], true);
    assert_eq!(contest.ledger.integrity().problems, Vec::<String>::new());
}

#[tokio::test]
async fn a_failed_start_counts_by_its_parts_and_its_verdict_carries_none() {
    let mut contest = Contest::new(|_| {});
    let round = contest.race(is_cut_short);
    let public = contest.serve().await;

    let spent = &detail(&public, &round).await["time_spent"];
    expect_near(&spent["warm_up"], 2.0 * 7.123);
    assert_eq!(spent["failed"], 0.0);

    let loser = contest.ledger.submission(SECOND).unwrap();
    assert_eq!(loser.last().failure().unwrap().spent, None);
}

#[tokio::test]
async fn the_parts_of_a_patchs_failed_start_on_held_out_prompts_are_rounded() {
    let mut contest = Contest::new(add_a_held_out_pool);
    let round = contest.race(is_cut_short);
    let public = contest.serve().await;

    // Its second start is the repeat on public prompts.
    let spent = &detail(&public, &round).await["time_spent"];
    expect_near(&spent["warm_up"], 7.0 + 7.123);
}

#[tokio::test]
async fn a_leader_that_no_challenger_came_to_meet_is_not_shown_as_failed() {
    let mut contest = Contest::new(|_| {});
    let round = contest.race(crashes);
    let public = contest.serve().await;

    let shown = detail(&public, &round).await;
    let states = column(&shown["entries"], "status");
    assert_eq!(states, json!(["scored", "pending", "disqualified"]));
    let words = ["keeps the lead", "did not have to run"];
    expect_on_a_page(&public, &format!("/round/{}", round.id()), &words).await;
}

#[tokio::test]
async fn nothing_that_a_patch_can_choose_on_held_out_prompts_is_shown() {
    let mut contest = Contest::new(add_a_held_out_pool);
    let round = contest.race(|_, totals| {
        Ok(Totals {
            latencies_ms: Some([123_456.7; 3]),
            ..totals
        })
    });
    let public = contest.serve().await;

    let late = submission(&public, SECOND).await;
    assert_eq!(late["submission"]["reason"], "latency_ceiling");
    assert_eq!(late["submission"]["detail"], "");

    // Only the baseline's starts tell their compilation, or any fraction of a second.
    let steps = round.steps.iter();
    let baselines = steps
        .filter(|it| it.contender == Contender::Baseline)
        .count() as f64;
    let spent = &detail(&public, &round).await["time_spent"];
    expect_near(&spent["compilation"], 60.0 * baselines);
    expect_near(&spent["container"], 0.4 * baselines);

    let path = format!("/round/{}", round.id());
    expect_on_a_page(
        &public,
        &path,
        &["Starts on held-out prompts are not shown"],
    )
    .await;
    assert!(!public.get(&path).await.1.contains("123456"));
}

#[tokio::test]
async fn the_figures_of_a_failure_that_recurs_on_public_prompts_are_shown() {
    let mut contest = Contest::new(add_a_held_out_pool);
    contest.race(|step, _| {
        let detail = if step.is_held_out() {
            ""
        } else {
            "its gap is 7.25"
        };
        Err(Failure::new(Reason::WrongOutput, detail))
    });
    let public = contest.serve().await;

    let wrong = submission(&public, SECOND).await;
    assert_eq!(wrong["submission"]["detail"], "its gap is 7.25");
}
