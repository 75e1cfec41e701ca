//! Neither a challenger's code nor an uncrowned winner's reaches the other's miner.

use scrutineer_evaluator::Settings;
use scrutineer_tests::api::column;
use serde_json::{Value, json};

use super::super::{expect_on_a_page, submission};
use super::*;

impl Stacked {
    fn settings(&self) -> Settings {
        let folder = self.contest.node_file.parent().unwrap();
        std::fs::create_dir_all(folder.join("logs")).unwrap();
        Settings::new(folder.into(), folder.join("cache"))
    }

    fn write_a_build_log(&self, files: PatchHash, text: &str) {
        let [build, _] = self.settings().build_logs(self.contest.campaign.id, files);
        std::fs::write(build, text).unwrap();
    }

    /// Of the challenger's first start. Returns the name under which it is served.
    fn write_a_start_log(&self, round: &Round, id: SubmissionId) -> String {
        let mut steps = round.steps.iter();
        let place = steps.position(|step| step.contender == Contender::Entry(id));
        let start = place.unwrap() + 1;
        let [_, timed, _] = self.settings().start_logs(&round.job_name(start));
        std::fs::write(timed, "a quoted line").unwrap();
        format!("round-{}-start-{start}", round.ordinal)
    }
}

async fn names_of_logs(public: &Public, id: SubmissionId) -> Value {
    let listing = signed(public, id, &format!("/v1/submissions/{id}/logs")).await;
    let listing: Value = listing.parse().unwrap();
    column(&listing["logs"], "name")
}

async fn own_view(public: &Public, id: SubmissionId) -> String {
    signed(public, id, &format!("/v1/submissions/{id}")).await
}

#[tokio::test]
async fn a_winner_is_published_by_its_crown_alone_and_a_loser_by_the_campaigns_delay() {
    let mut stacked = Stacked::new(|campaign| {
        stack(campaign);
        campaign.intake.reveal_after_s = Some(u32::MAX);
    });
    stacked.let_the_first_win();
    stacked.submit(B, &Tree::default().with(A));
    stacked.race(B, Footing::OnTheLeader, Engine::TakesSeconds(50));
    let public = stacked.serve().await;

    let (status, refusal) = public.get(&stacked.path_of_the_patch(A)).await;
    assert_eq!(status, 403);
    assert!(refusal.contains(r#""reveal_at_unix_ms":null"#), "{refusal}");
    let tree = public.json(&stacked.route("/tree")).await;
    assert_eq!(tree["winners"], json!([]));

    stacked.crown(A, None);
    let public = stacked.serve().await;

    let served = public.get(&format!("/v1/submissions/{A}/patch")).await;
    assert_eq!(served, (200, patch_of(A)));
    let (status, refusal) = public.get(&stacked.path_of_the_patch(B)).await;
    assert_eq!(status, 403);
    let refusal: Value = refusal.parse().unwrap();
    assert!(refusal["detail"]["reveal_at_unix_ms"].is_u64(), "{refusal}");
}

#[tokio::test]
async fn a_round_with_a_winners_code_in_its_challenger_shows_its_figures_to_that_miner_alone() {
    let mut stacked = Stacked::alone();
    let open = stacked.let_the_first_win();
    stacked.crown(A, None);
    stacked.submit(B, &Tree::default().with(A));
    let confidential = stacked.race(B, Footing::OnTheLeader, Engine::IsLate);
    let public = stacked.serve().await;

    let report = format!("/v1/rounds/{}/entries/1/report", open.id());
    let ttft_ms = &public.json(&report).await["sla"]["metrics"]["ttft_ms"];
    assert_eq!(ttft_ms["p50"], 4321.0);

    let round = format!("/v1/rounds/{}", confidential.id());
    for entry in 0..3 {
        let report = public
            .json(&format!("{round}/entries/{entry}/report"))
            .await;
        assert_eq!(report["sla"], Value::Null);
        assert_eq!(report["correctness"], Value::Null);
        assert_eq!(report["prompts"], json!([]));
    }

    let page = format!("/round/{}", confidential.id());
    expect_on_a_page(&public, &page, &["shows only totals"]).await;
    let own_path = format!("/v1/submissions/{B}");
    let paths = [
        page,
        round,
        format!("/submission/{B}"),
        stacked.route("/submissions"),
        own_path.clone(),
    ];
    for path in paths {
        let (status, body) = public.get(&path).await;
        assert_eq!(status, 200, "{path}");
        assert!(!body.contains("12345"), "{path}: {body}");
    }

    let to_the_winner = signed(&public, A, &own_path).await;
    assert!(to_the_winner.contains("latency_ceiling"), "{to_the_winner}");
    assert!(!to_the_winner.contains("123456.7"), "{to_the_winner}");
    assert!(own_view(&public, B).await.contains("123456.7"));
}

#[tokio::test]
async fn a_patch_written_on_a_secret_winner_gets_its_logs_and_its_cause_only_with_that_crown() {
    let mut stacked = Stacked::alone();
    stacked.let_the_first_win();
    let secret = Tree::default().with(A);
    stacked.submit(B, &secret);
    stacked.write_a_build_log(stacked.build(B, secret), "a quoted line");
    let round = stacked.race(B, Footing::OnTheLeader, Engine::Crashes);
    let start = stacked.write_a_start_log(&round, B);

    let public = stacked.serve().await;
    assert_eq!(names_of_logs(&public, B).await, json!([]));
    let view = own_view(&public, B).await;
    assert!(view.contains("engine_crashed"), "{view}");
    assert!(!view.contains("a quoted line"), "{view}");

    stacked.crown(A, None);
    let public = stacked.serve().await;
    assert_eq!(names_of_logs(&public, B).await, json!(["build", start]));
    assert!(own_view(&public, B).await.contains("a quoted line"));
}

#[tokio::test]
async fn a_patch_merged_onto_a_secret_winner_gets_only_the_logs_of_its_own_tree_until_the_crown() {
    let mut stacked = Stacked::alone();
    stacked.let_the_first_win();
    stacked.submit(B, &Tree::default());
    stacked.write_a_build_log(stacked.build(B, Tree::default().with(A)), "merged");
    let merged = stacked.race(B, Footing::Merged, Engine::Crashes);
    stacked.write_a_build_log(stacked.build(B, Tree::default()), "as written");
    let as_written = stacked.race(B, AS_WRITTEN, Engine::Crashes);
    let merged = stacked.write_a_start_log(&merged, B);
    let as_written = stacked.write_a_start_log(&as_written, B);

    let public = stacked.serve().await;
    let names = json!(["build", as_written]);
    assert_eq!(names_of_logs(&public, B).await, names);
    assert!(own_view(&public, B).await.contains("a quoted line"));

    stacked.crown(A, None);
    let public = stacked.serve().await;
    let names = json!(["build-1", "build", merged, as_written]);
    assert_eq!(names_of_logs(&public, B).await, names);
    for (name, text) in [("build-1", "merged"), ("build", "as written")] {
        let path = format!("/v1/submissions/{B}/logs/{name}");
        assert_eq!(signed(&public, B, &path).await, text);
    }
}

#[tokio::test]
async fn the_queue_does_not_tell_of_a_sealed_win_or_of_a_sealed_loss() {
    let mut stacked = Stacked::with_a_panel();
    stacked.let_the_first_win();
    stacked.submit(B, &Tree::default());
    stacked.race(B, Footing::Merged, Engine::Crashes);
    stacked.submit(C, &Tree::default());
    stacked.refuse(C);
    assert!(stacked.contest.ledger.submission(B).unwrap().is_waiting());
    let public = stacked.serve().await;

    let queue = public.json(&stacked.route("/queue")).await;
    assert_eq!(queue["total"], 1);
    assert_eq!(column(&queue["submissions"], "id"), json!([C]));
    assert_eq!(queue["submissions"][0]["holdup"], "verdict");

    let sent_back = submission(&public, B).await;
    assert_eq!(sent_back["latest_state"], "round_assigned");
    assert_eq!(sent_back["stacking"]["rounds"], json!([]));
    assert_eq!(public.get(&stacked.path_of_the_patch(A)).await.0, 403);
}
