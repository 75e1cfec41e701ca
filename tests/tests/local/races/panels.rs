//! What `serve`, `status` and `watch` show of a panel of three. Its reports are taken in by the real
//! rules, and the ledger is that of its first seat.

use std::time::Duration;

use scrutineer_config::{
    Account, BlockNumber, Hotkey, ListedPanel, PatchHash, SubmissionId, USUAL_PATIENCE_BLOCKS,
};
use scrutineer_protocol::panel::{
    Authorship, Finding, Joined, LoneSeats, Millionths, Price, Report, Salt, SealPlace, Section,
    Statement, Terms,
};
use scrutineer_protocol::submission::Event;
use scrutineer_protocol::swaps::Swaps;
use scrutineer_tests::api::{column, text};
use scrutineer_tests::public::Public;
use scrutineer_tests::scrutineer;
use serde_json::{Value, json};
use tokio::process::Command;
use tokio::time::timeout;

use super::{
    Contest, FIRST, NOW_MS, SECOND, TIP, crashes, expect_near, expect_on_a_page, runs_well,
    submission,
};

pub(super) const SEATS: [Hotkey; 3] = [
    Hotkey(Account([1; 32])),
    Hotkey(Account([2; 32])),
    Hotkey(Account([3; 32])),
];
pub(super) const LONE: LoneSeats = LoneSeats {
    publisher: None,
    fallback: Some(SEATS[0]),
};
/// After `FIRST`, and before `SECOND`.
pub(super) const SEATED_AT: BlockNumber = BlockNumber(800);
const SALT: Salt = Salt([7; 16]);
/// A winner whose submission the ledger lacks.
const UNKNOWN: SubmissionId = SubmissionId {
    block: BlockNumber(500),
    event: 1,
};

impl Contest {
    /// The panel is founded with this one winner, at a speed and a credit of 2.
    fn with_a_panel(winner: SubmissionId) -> Self {
        let contest = Self::new(|campaign| {
            campaign.panels = vec![ListedPanel::new(SEATED_AT, SEATS.into())];
        });
        let joined = Joined {
            lone: LONE,
            from_block: contest.campaign.opens_at_block,
            is_assumed: false,
        };
        let mut update = contest.ledger.update(NOW_MS);
        update.join(contest.campaign.id, &joined);
        update.cursor(TIP);
        update.commit().unwrap();

        let carry = Statement::Carry {
            place: 0,
            submission: winner,
            entry: contest.entry(),
            price: Price::new(2_000_000_000, 2_000_000_000, true),
        };
        let found = Statement::Found {
            evicted: Vec::new(),
            winners: 1,
            judged_until: SEATED_AT,
        };
        contest.report(SEATS[0], vec![carry, found]);
        contest
    }

    /// `FIRST` and `SECOND` share it.
    fn entry(&self) -> Authorship {
        let first = self.ledger.submission(FIRST).unwrap();
        Authorship {
            on: None,
            hotkey: first.hotkey,
            patch_hash: first.patch_hash().unwrap(),
        }
    }

    fn faster(&self, score: f64, credit: u64) -> Finding {
        Finding::Faster {
            score: Millionths::of(score),
            entry: self.entry(),
            price: Price::new(2_000_000_000 + credit, credit, true),
        }
    }

    /// It takes a block of its own.
    pub(super) fn report(&self, seat: Hotkey, statements: Vec<Statement>) {
        let id = self.campaign.id;
        let block = self.ledger.cursor().unwrap().unwrap();
        let report = Report {
            previous: BlockNumber(block.0 - 1),
            sections: vec![Section {
                campaign: id,
                statements,
            }],
            ..Report::default()
        };
        let swaps = Swaps::default();
        let terms = Terms {
            campaign: &self.campaign,
            lone: LONE,
            swaps: &swaps,
        };
        let place = SubmissionId { block, event: 1 };
        let mut panel = self.ledger.stored_panel(id).unwrap();
        let effects = panel.take_in(terms, seat, place, &report).unwrap();

        let mut update = self.ledger.update(NOW_MS);
        if effects.is_founded {
            update.founding(id, panel.founding.unwrap()).unwrap();
        }
        for verdict in &effects.verdicts {
            update.verdict(id, verdict);
        }
        update.panel(id, &panel);
        update.cursor(block.next());
        update.commit().unwrap();
    }

    fn seal(&self, seat: Hotkey, finding: &Finding) {
        let term = self.ledger.stored_panel(self.campaign.id).unwrap().term;
        let place = SealPlace {
            campaign: self.campaign.id,
            term,
            seat,
            submission: SECOND,
        };
        let seal = Statement::Seal {
            term,
            submission: SECOND,
            seal: place.seal(finding, SALT),
        };
        self.report(seat, vec![seal]);
    }

    /// The first seats each seal a finding on `SECOND`, and then each shows it.
    fn vote<const VOTERS: usize>(&self, findings: [Finding; VOTERS]) {
        for (seat, finding) in SEATS.into_iter().zip(&findings) {
            self.seal(seat, finding);
        }
        for (seat, finding) in SEATS.into_iter().zip(findings) {
            let show = Statement::Show {
                submission: SECOND,
                finding,
                salt: SALT,
            };
            self.report(seat, vec![show]);
        }
    }

    fn become_a_follower(&self) {
        let mut update = self.ledger.update(NOW_MS);
        update.follows(true);
        update.commit().unwrap();
    }

    pub(super) fn end_as_decided(&self) {
        let mut second = self.ledger.submission(SECOND).unwrap();
        let mut update = self.ledger.update(NOW_MS);
        update.advance(&mut second, [Event::Decided {}]).unwrap();
        update.commit().unwrap();
    }

    /// Every route's and every page's answer, by path, for both submissions and the rounds after
    /// the first.
    async fn everything_public(&self) -> Vec<(String, String)> {
        let public = self.serve().await;
        let campaign = self.campaign.id;
        let document = public.json("/openapi.json").await;
        let routes = document["paths"].as_object().unwrap().keys();
        let pages = [
            "/",
            "/campaign/{campaign_id}",
            "/submission/{id_or_hash}",
            "/round/{round_id}",
            "/miner/{hotkey}",
            "/search?q={round_id}",
            "/search?q={patch_hash}",
            "/weights",
        ];
        let routes = Vec::from_iter(routes.map(String::as_str).chain(pages));

        let entry = self.entry();
        let mut answers = Vec::new();
        for (id, ordinal) in [(SECOND, 2), (FIRST, 3)] {
            let names = [
                ("{campaign_id}", campaign.to_string()),
                ("{id_or_hash}", id.to_string()),
                ("{patch_hash}", entry.patch_hash.to_string()),
                ("{fingerprint}", PatchHash::of(b"none").to_string()),
                ("{hotkey}", entry.hotkey.to_string()),
                ("{round_id}", format!("{campaign}-{ordinal}")),
                ("{entry_id}", "1".to_owned()),
                ("{block}", id.block.to_string()),
            ];
            for route in routes.iter().filter(|route| **route != "/v1/events") {
                let mut path = route.to_string();
                for (name, value) in &names {
                    path = path.replace(name, value);
                }
                let (status, body) = public.get(&path).await;
                // No node runs, and there is no store for the routes that name a file.
                let may_fail = path == "/health" || path.contains('{');
                assert!(status < 500 || may_fail, "{path}: {body}");
                answers.push((path, body));
            }
        }
        answers.push(("/v1/events".to_owned(), stream_so_far(&public).await));
        answers
    }
}

/// The data of all its events, until it falls quiet.
async fn stream_so_far(public: &Public) -> String {
    let url = public.url("/v1/events?after=0");
    let mut response = reqwest::get(url).await.unwrap();
    let mut stream = Vec::new();
    while let Ok(chunk) = timeout(Duration::from_secs(2), response.chunk()).await {
        stream.extend_from_slice(&chunk.unwrap().unwrap());
    }
    let stream = String::from_utf8(stream).unwrap();
    Vec::from_iter(stream.lines().filter(|line| line.starts_with("data"))).join("\n")
}

fn paths_with<'a>(answers: &'a [(String, String)], part: &str) -> Vec<&'a str> {
    let with_it = answers.iter().filter(|(_, body)| body.contains(part));
    with_it.map(|(path, _)| path.as_str()).collect()
}

/// Its exit status and its standard output.
async fn run(arguments: &[&str]) -> (Option<i32>, String) {
    let mut command = Command::from(scrutineer());
    command.args(arguments).kill_on_drop(true);
    let output = timeout(Duration::from_secs(60), command.output()).await;
    let output = output.unwrap().unwrap();
    (
        output.status.code(),
        String::from_utf8(output.stdout).unwrap(),
    )
}

async fn watch(public: &Public) -> (Option<i32>, String) {
    run(&["watch", &SECOND.to_string(), "--api", &public.url("")]).await
}

fn no_gain(score: f64) -> Finding {
    let score = Millionths::of(score);
    Finding::NoGain { score }
}

fn disqualified(code: &str) -> Finding {
    let reason = code.into();
    Finding::Disqualified { reason }
}

#[tokio::test]
async fn a_sealed_win_is_on_no_route_until_the_seats_show_their_findings() {
    let mut contest = Contest::with_a_panel(FIRST);
    contest.race(runs_well);
    contest.retime(runs_well);
    contest.seal(SEATS[0], &contest.faster(0.9324, 700_000_000));
    let id = contest.campaign.id;

    // Its score is 0.93238, and its credit is ln 2.
    let signs = ["0.932", "0.693", "\"kind\":\"retiming\""];
    let sealed = contest.everything_public().await;
    for sign in signs {
        assert_eq!(paths_with(&sealed, sign), [""; 0], "{sign}");
    }

    let public = contest.serve().await;
    let view = submission(&public, SECOND).await;
    assert_eq!(view["latest_state"], "round_assigned");
    assert_eq!(view["is_final"], false);
    assert_eq!(view["leads"], false);
    assert_eq!(view["race"], Value::Null);
    assert_eq!(view["panel"]["ballot"]["stage"], "gathering");
    assert_eq!(view["panel"]["ballot"]["sealed_by"], json!([SEATS[0]]));

    let campaign = format!("/v1/campaigns/{id}");
    let leader = public.json(&format!("{campaign}/leader")).await;
    assert_eq!(leader["submission_id"], FIRST.to_string());
    assert_eq!(public.json(&format!("{campaign}/rounds")).await["total"], 1);
    assert_eq!(public.json(&campaign).await["gpu_hours"], 0.0);
    let accounts = public.json(&format!("{campaign}/accounts")).await;
    assert_eq!(accounts["gpu_hours"], 0.0);
    let speedup = public.json(&campaign).await["speedup"].take();
    expect_near(&speedup["value"], 2.0_f64.exp());
    let stats = public.json("/v1/stats").await;
    assert_eq!(stats["submissions"]["by_latest_state"]["scored"], 1);
    let settling = format!("scrutineer_credits_settling{{campaign=\"{id}\"}} 0.0\n");
    expect_on_a_page(&public, "/metrics", &[&settling]).await;

    let node_file = contest.node_file.to_str().unwrap();
    let (_, status) = run(&["status", "--config", node_file]).await;
    assert!(status.contains("0.932"), "{status}");

    contest.vote([(); 3].map(|()| contest.faster(0.9324, 700_000_000)));
    let shown = contest.everything_public().await;
    for sign in signs {
        assert!(!paths_with(&shown, sign).is_empty(), "{sign}");
    }
    assert!(paths_with(&shown, "0.932").contains(&"/v1/events"));
}

#[tokio::test]
async fn a_sealed_disqualification_is_withheld_too_but_not_for_ever() {
    let mut contest = Contest::with_a_panel(FIRST);
    let before = contest.serve().await;
    let stats_before = before.json("/v1/stats").await;
    let (_, metrics_before) = before.get("/metrics").await;
    drop(before);
    contest.race(crashes);

    let public = contest.serve().await;
    let view = submission(&public, SECOND).await;
    assert!(!view.to_string().contains("engine_crashed"), "{view}");
    let disqualified = "/submissions/by_latest_state/disqualified";
    let stats = public.json("/v1/stats").await;
    assert_eq!(
        stats.pointer(disqualified),
        stats_before.pointer(disqualified)
    );
    let (_, metrics) = public.get("/metrics").await;
    for line in metrics.lines().filter(|it| it.contains("faults_total")) {
        assert!(metrics_before.contains(line), "{line}");
    }
    drop(public);

    let mut update = contest.ledger.update(NOW_MS);
    update.cursor(BlockNumber(TIP.0 + 3601));
    update.commit().unwrap();
    let view = submission(&contest.serve().await, SECOND).await;
    assert_eq!(view["submission"]["reason"], "engine_crashed");
    assert_eq!(view["is_final"], false);
}

#[tokio::test]
async fn an_outvoted_seat_shows_the_panels_leader_and_its_own_record_of_being_outvoted() {
    let mut contest = Contest::with_a_panel(FIRST);
    contest.race(runs_well);
    contest.vote([contest.faster(0.93, 1), no_gain(0.5), no_gain(0.25)]);
    let public = contest.serve().await;

    let view = submission(&public, SECOND).await;
    assert_eq!(view["is_final"], true);
    assert_eq!(view["leads"], false);
    assert_eq!(view["credit"], Value::Null);
    assert_eq!(view["submission"]["ruling"], "no_gain");
    let findings = &view["panel"]["verdict"]["findings"];
    assert_eq!(column(findings, "score"), json!([0.93, 0.5, 0.25]));
    assert_eq!(column(findings, "is_outvoted"), json!([true, false, false]));

    let seat = public.json(&format!("/v1/seats/{}", SEATS[0])).await;
    assert_eq!(seat["campaigns"][0]["outvoted"], 1);
    assert_eq!(seat["campaigns"][0]["findings"][0]["finding"], "faster");
    let path = format!("/seat/{}", SEATS[0]);
    expect_on_a_page(&public, &path, &["1 (100%)", "0.930"]).await;
    let stranger = Hotkey(Account([9; 32]));
    assert_eq!(public.get(&format!("/v1/seats/{stranger}")).await.0, 404);

    let id = contest.campaign.id;
    let labels = format!(r#"campaign="{id}",seat="{}""#, SEATS[0]);
    let sample = format!("scrutineer_seat_outvoted_verdicts{{{labels}}} 1.0\n");
    expect_on_a_page(&public, "/metrics", &[&sample]).await;

    let (code, told) = watch(&public).await;
    assert_eq!(code, Some(0), "{told}");
    assert!(told.contains("faster 0.930, outvoted"), "{told}");
}

#[tokio::test]
async fn the_page_of_a_seat_that_missed_a_verdict_shows_it_as_late() {
    let contest = Contest::with_a_panel(FIRST);
    // The third seat has been silent for over a patience, so the others do not wait for it.
    let mut update = contest.ledger.update(NOW_MS);
    update.cursor(BlockNumber(TIP.0 + 2 * USUAL_PATIENCE_BLOCKS));
    update.commit().unwrap();
    contest.vote([no_gain(0.5), no_gain(0.25)]);
    let public = contest.serve().await;

    for (seat, late) in SEATS.into_iter().zip(["never", "never", "1 (100%)"]) {
        let late = format!("<dt>Late</dt><dd>{late}</dd>");
        let facts = [late.as_str(), "<dt>Outvoted</dt><dd>never</dd>"];
        expect_on_a_page(&public, &format!("/seat/{seat}"), &facts).await;
    }
    let seat = public.json(&format!("/v1/seats/{}", SEATS[2])).await;
    assert_eq!(seat["campaigns"][0]["late"], 1);
}

#[tokio::test]
async fn a_seat_shows_its_own_price_beside_the_panels() {
    let mut contest = Contest::with_a_panel(FIRST);
    contest.race(runs_well);
    let credits = [700_000_000, 600_000_000, 500_000_000];
    contest.vote(credits.map(|credit| contest.faster(0.93, credit)));
    let public = contest.serve().await;

    let view = submission(&public, SECOND).await;
    assert_eq!(view["leads"], true);
    expect_near(&view["credit"]["value"], 0.6);
    expect_near(&view["credit"]["own_value"], 2.0_f64.ln());
    expect_near(&view["credit"]["prices"][2]["credit"], 0.5);
    let words = ["The panel crowned it", "own price is 50%"];
    expect_on_a_page(&public, &format!("/submission/{SECOND}"), &words).await;
}

#[tokio::test]
async fn a_follower_shows_a_leader_whose_submission_it_lacks_and_a_verdict_that_it_had_no_part_in()
{
    let contest = Contest::with_a_panel(UNKNOWN);
    contest.become_a_follower();
    let wrong = disqualified("wrong_output");
    contest.vote([wrong.clone(), wrong, Finding::Unable]);
    contest.end_as_decided();
    let public = contest.serve().await;
    let id = contest.campaign.id;

    let leader = public.json(&format!("/v1/campaigns/{id}/leader")).await;
    assert_eq!(leader["submission_id"], UNKNOWN.to_string());
    assert_eq!(leader["won_at_round_id"], Value::Null);
    expect_near(&leader["last_score"], 1.0 - (-2.0_f64).exp());
    let panel = public.json(&format!("/v1/campaigns/{id}/panel")).await;
    assert_eq!(panel["needed"], 2);
    expect_near(&panel["winners"][0]["credit"], 2.0);
    let words = [
        "A verdict needs 2 of 3 seats",
        text(&leader["submission_id"]),
    ];
    expect_on_a_page(&public, &format!("/campaign/{id}"), &words).await;

    let view = submission(&public, SECOND).await;
    assert_eq!(view["latest_state"], "decided");
    assert_eq!(view["submission"]["reason"], "wrong_output");
    let words = ["The panel disqualified it", "unable"];
    expect_on_a_page(&public, &format!("/submission/{SECOND}"), &words).await;

    let (code, told) = watch(&public).await;
    assert_eq!(code, Some(1), "{told}");
    assert!(told.contains("disqualified (wrong_output)"), "{told}");
}

#[tokio::test]
async fn watch_says_that_a_split_costs_no_new_fee() {
    let contest = Contest::with_a_panel(FIRST);
    let findings = [contest.faster(0.9, 1), no_gain(0.5), Finding::Unable];
    contest.vote(findings);

    let (code, told) = watch(&contest.serve().await).await;
    assert_eq!(code, Some(1), "{told}");
    assert!(told.contains("is split"), "{told}");
    assert!(told.contains("pays nothing"), "{told}");
}
