//! Followers and auditors, stepped by hand beside an evaluator.

use scrutineer_ledger::Fact;
use scrutineer_protocol::alarm::AlarmKind;
use scrutineer_protocol::panel::{
    self, Authorship, EvidenceLink, Finding, Millionths, Panel, Price, Statement,
};
use serde_json::{Value, json};

use super::evidence::{Files, expect_wrong};
use super::evidence_upgrade::{Rewrite, remove};
use super::*;
use crate::daemon::following::{Following, Sampler};

/// It follows `//Alice`, on the evaluator's chain, with a host of its own.
pub struct Peer {
    pub daemon: Daemon,
    pub host: Fake,
    /// `//Alice`'s, and those of the auditor `//Bob`.
    files: [Files; 2],
    _dir: tempfile::TempDir,
}

impl Peer {
    pub fn follower(of: &Node) -> Self {
        Self::new(of, "//Charlie", None, false)
    }

    pub fn auditor(of: &Node, share: f64) -> Self {
        Self::new(
            of,
            "//Bob",
            Some(Sampler {
                share,
                seed: Digest::of("secret"),
            }),
            false,
        )
    }

    fn new(of: &Node, key: &str, sampler: Option<Sampler>, heeds_the_auditor: bool) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let host = Fake::default();
        let files = <[Files; 2]>::default();

        let peer = |uri, url| json!({"hotkey": live::key(uri).hotkey(), "urls": [url]});
        let auditors = Vec::from_iter(heeds_the_auditor.then(|| peer("//Bob", "1")));
        let settings = json!({
            "evaluators": [peer("//Alice", "0")],
            "auditors": auditors,
            "stale_after_blocks": 20,
        });
        let open = |url: &str| Ok(Box::new(files[url.parse::<usize>()?].clone()) as _);
        let following =
            Following::new(&serde_json::from_value(settings).unwrap(), sampler, &open).unwrap();

        let mut daemon = daemon(dir.path(), &of.outside);
        daemon.following = Some(Arc::new(following));
        daemon.hotkey = live::key(key);
        daemon.evaluator = Arc::new(host.clone());

        let mut update = daemon.records.update();
        update.follows(true);
        update.commit().unwrap();
        let campaigns = Vec::from_iter(
            of.daemon
                .campaigns
                .all()
                .iter()
                .map(|it| Campaign::clone(it)),
        );
        adopt(
            &daemon.records.ledger,
            &home(),
            &campaigns,
            of.newest_block(),
        )
        .unwrap();
        daemon.campaigns.replace(campaigns);
        Self {
            daemon,
            host,
            files,
            _dir: dir,
        }
    }

    pub fn ledger(&self) -> &Ledger {
        &self.daemon.records.ledger
    }

    pub fn is_shown(&self, place: usize, files: &Files) {
        *self.files[place].0.lock().unwrap() = files.0.lock().unwrap().clone();
    }

    /// Each worker is new, as after a restart.
    pub async fn work(&self) {
        let following = self.daemon.following.clone().unwrap();
        catch_up(&self.daemon).await;
        for mut reader in self.daemon.peer_readers(following.clone()) {
            reader.step().await.unwrap();
        }
        self.daemon.peer_watch(following).step().await.unwrap();
    }

    pub async fn follow(&self, node: &Node) {
        self.is_shown(0, &Files::of(&node.daemon));
        self.work().await;
    }

    /// Returns each finding in its own evidence.
    pub async fn audit(&self, node: &Node) -> Vec<Value> {
        self.host.0.lock().unwrap().pages = node.outside.0.lock().unwrap().pages.clone();
        self.follow(node).await;
        while self.daemon.auditor().step().await.unwrap() == Activity::Busy {}
        let files = Files::of(&self.daemon);
        assert_eq!(files.verified(None).await["ok"], true);
        self.work().await;
        files
            .parsed()
            .iter()
            .filter_map(|(_, file)| file.pointer("/body/entries/0/audit/finding").cloned())
            .collect()
    }

    /// The one that it pays.
    pub fn leader(&self) -> Option<Hotkey> {
        let standing = self.ledger().paid_standing(&campaign()).unwrap();
        standing.leader.map(|leader| leader.hotkey)
    }

    pub fn alarm(&self, kind: AlarmKind) -> String {
        self.ledger()
            .alarm(kind)
            .unwrap()
            .map_or(String::new(), |alarm| alarm.detail)
    }
}

/// As `//Alice`, whom the followers take for the lone seat, and in a block of its own.
async fn commit_as_the_seat(node: &Node, mut report: panel::Report) {
    let hotkey = node.daemon.hotkey.hotkey();
    let newest = node.outside.commitment_of(hotkey).await.unwrap();
    report.previous = newest.map(|(block, _)| block).unwrap_or_default();

    node.add_blocks(1);
    node.in_newest_block(|block, position| {
        block.commitments.push(CommitmentEvent {
            position,
            event: position.extrinsic,
            hotkey,
            coldkey: hotkey.0,
            payload: report.payload(None).into(),
        });
    });
    node.add_blocks(1);
}

/// Founds each campaign's panel anew, with the winners that the node has now.
pub async fn report_winners(node: &Node) {
    let mut report = panel::Report::default();
    for campaign in node.daemon.campaigns.all() {
        let own = node.ledger().own_work(&campaign, &Panel::default());
        let own = own.unwrap();
        let winners = own.winners;
        for (place, own) in (0..).zip(&winners) {
            let carry = Statement::Carry {
                place,
                submission: own.winner.submission,
                entry: own.winner.entry,
                price: own.winner.price,
            };
            report.add(campaign.id, carry);
        }
        let found = Statement::Found {
            evicted: own.evicted,
            winners: winners.len() as u32,
            judged_until: node.newest_block(),
        };
        report.add(campaign.id, found);
    }
    commit_as_the_seat(node, report).await;
}

/// Miner 2 has won since, which the node has yet to report.
async fn led_by_the_first_miner() -> (Node, Peer) {
    let mut node = node_with_a_winner().await;
    report_winners(&node).await;
    let follower = Peer::follower(&node);
    follower.follow(&node).await;
    assert_eq!(follower.leader(), Some(miner(1)));
    assert_eq!(follower.alarm(AlarmKind::EvidenceRefused), "");

    node.add_blocks(1);
    node.submit(2, "50");
    node.evaluate(6).await;
    (node, follower)
}

#[tokio::test]
async fn a_follower_pays_by_reports_and_stale_evidence_only_raises_an_alarm() {
    let (mut node, follower) = led_by_the_first_miner().await;
    follower.follow(&node).await;
    assert_eq!(follower.leader(), Some(miner(1)));

    report_winners(&node).await;
    node.follow(25).await;
    follower.work().await;
    assert!(follower.alarm(AlarmKind::EvidenceRefused).contains("stale"));
    assert_eq!(follower.leader(), Some(miner(2)));

    follower.follow(&node).await;
    assert_eq!(follower.alarm(AlarmKind::EvidenceRefused), "");
}

#[tokio::test]
async fn a_report_that_names_a_bundle_of_another_log_is_refused() {
    let (node, follower) = led_by_the_first_miner().await;
    let first = node.ledger().log_digest(node.daemon.hotkey.hotkey(), 1);
    let first = first.unwrap().unwrap();

    for (digest, is_refused) in [(Digest::of("another log"), true), (first, false)] {
        let report = panel::Report {
            evidence: Some(EvidenceLink { bundle: 1, digest }),
            ..panel::Report::default()
        };
        commit_as_the_seat(&node, report).await;
        follower.follow(&node).await;

        let alarm = follower.alarm(AlarmKind::EvidenceRefused);
        assert_eq!(alarm.contains("names a bundle 1"), is_refused, "{alarm}");
        assert_eq!(follower.leader(), Some(miner(1)));
    }
}

/// A follower of a node that has told `finding` of miner 1's patch, which is slower.
async fn follower_that_is_told(finding: Finding) -> Peer {
    let mut node = Node::new(vec![campaign()]);
    report_winners(&node).await;
    node.submit(1, "120");
    node.evaluate_until_idle().await;

    let tell = Statement::Tell {
        term: 0,
        submission: node.ledger().newest_submissions(1).unwrap()[0].id,
        finding,
    };
    let mut report = panel::Report::default();
    report.add(campaign().id, tell);
    commit_as_the_seat(&node, report).await;
    node.follow(1).await;

    let follower = Peer::follower(&node);
    follower.follow(&node).await;
    follower
}

#[tokio::test]
async fn a_finding_that_the_seats_log_contradicts_raises_an_alarm_and_is_paid_all_the_same() {
    let score = Millionths::of(-0.2);
    let of_the_honest = follower_that_is_told(Finding::NoGain { score }).await;
    assert_eq!(of_the_honest.alarm(AlarmKind::EvidenceRefused), "");

    let lie = Finding::Faster {
        score,
        entry: Authorship {
            on: None,
            hotkey: miner(1),
            patch_hash: PatchHash::of(b"120"),
        },
        price: Price::new(1000, 1000, true),
    };
    let of_the_liar = follower_that_is_told(lie).await;
    let alarm = of_the_liar.alarm(AlarmKind::EvidenceRefused);
    assert!(alarm.contains("has won no race"), "{alarm}");
    assert_eq!(of_the_liar.leader(), Some(miner(1)));
}

#[tokio::test]
async fn a_fork_is_held_against_its_signer_even_after_it_goes_back() {
    let (node, follower) = led_by_the_first_miner().await;
    follower.is_shown(
        0,
        &Files::of(&node.daemon).resigned(|entries| {
            entries[0]
                .pointer_mut("/campaign/name")
                .into_iter()
                .for_each(|it| *it = json!("b"))
        }),
    );
    follower.work().await;
    follower.follow(&node).await;
    assert!(
        follower
            .alarm(AlarmKind::EvidenceRefused)
            .contains("two different logs")
    );
    assert_eq!(follower.leader(), Some(miner(1)));
}

#[tokio::test]
async fn evidence_under_another_schedule_is_refused() {
    let (node, follower) = led_by_the_first_miner().await;
    let mut terms = campaign();
    terms.fees[0].amount = Rao(1);
    follower.daemon.campaigns.replace(vec![terms]);
    follower.follow(&node).await;
    assert!(
        follower
            .alarm(AlarmKind::EvidenceRefused)
            .contains("other terms")
    );
    assert_eq!(follower.leader(), Some(miner(1)));
}

#[tokio::test]
async fn an_auditor_runs_every_lead_change_and_its_share_of_the_rest_and_agrees_with_an_honest_evaluator()
 {
    let mut node = Node::new(vec![campaign()]);
    (0..20).for_each(|number| {
        _ = node.submit(
            1,
            &format!("{}-{number}", [80, 60].get(number).unwrap_or(&110)),
        )
    });
    node.evaluate(40).await;
    report_winners(&node).await;
    for (share, counts) in [(0.0, 2..=2), (0.5, 5..=17), (1.0, 20..=20)] {
        let auditor = Peer::auditor(&node, share);
        let findings = auditor.audit(&node).await;
        assert!(
            counts.contains(&findings.len()) && findings.iter().all(|it| it == "agreement"),
            "{findings:?}"
        );
        assert_eq!(
            (auditor.leader(), auditor.alarm(AlarmKind::VerdictDisputed)),
            (Some(miner(1)), String::new())
        );
    }
}

#[tokio::test]
async fn invented_timings_raise_an_alarm_at_the_auditor_and_those_who_list_it_and_change_no_weight()
{
    let mut node = Node::new(vec![campaign()]);
    node.outside.0.lock().unwrap().swapped.extend([
        ("100-friend".into(), "40".into()),
        ("30".into(), "120".into()),
    ]);
    node.submit(1, "100-friend");
    node.submit(2, "30");
    node.evaluate(8).await;
    report_winners(&node).await;
    let auditor = Peer::auditor(&node, 1.0);
    let heeding = Peer::new(&node, "//Dave", None, true);
    let heedless = Peer::follower(&node);
    assert_eq!(auditor.audit(&node).await, ["overstated", "understated"]);
    heeding.is_shown(1, &Files::of(&auditor.daemon));
    for peer in [&heeding, &heedless] {
        peer.follow(&node).await;
    }
    // A later lie by the auditor takes no dispute back.
    heeding.is_shown(
        1,
        &Files::of(&auditor.daemon).resigned(|entries| entries.clear()),
    );
    heeding.work().await;
    assert_eq!(
        [&auditor, &heeding, &heedless].map(Peer::leader),
        [Some(miner(1)); 3]
    );
    assert_eq!(heedless.alarm(AlarmKind::VerdictDisputed), "");
    assert!([&auditor, &heeding].iter().all(|peer| {
        peer.alarm(AlarmKind::VerdictDisputed)
            .contains("on submission 100-")
    }));
}

#[tokio::test]
async fn a_patch_that_fails_the_auditors_gates_is_disputed_and_one_unlucky_run_is_not() {
    for (call, reasons, finding) in [
        ("gate", &[Reason::PathDenied; 2][..], "overstated"),
        ("run", &[Reason::EngineCrashed], "agreement"),
    ] {
        let mut node = Node::new(vec![campaign()]);
        node.submit(1, "80");
        node.evaluate(6).await;
        let auditor = Peer::auditor(&node, 0.0);
        auditor
            .host
            .0
            .lock()
            .unwrap()
            .faults
            .insert((call, "80".into()), reasons.iter().copied().collect());
        assert_eq!(auditor.audit(&node).await, [finding]);
    }
}

async fn node_with_a_winner() -> Node {
    let mut node = Node::new(vec![campaign()]);
    node.submit(1, "80");
    node.evaluate(6).await;
    node
}

#[tokio::test]
async fn an_audit_that_the_auditors_host_gives_up_stays_due() {
    let node = node_with_a_winner().await;
    let auditor = Peer::auditor(&node, 0.0);
    auditor.host.0.lock().unwrap().pages = node.outside.0.lock().unwrap().pages.clone();
    auditor.follow(&node).await;

    // The first stage ends, with a crash, and the host then fails in every later one.
    let mut faults = VecDeque::from([Reason::HostFault; 10]);
    faults.push_front(Reason::EngineCrashed);
    let patch = ("run", "80".into());
    auditor.host.0.lock().unwrap().faults.insert(patch, faults);

    auditor.daemon.auditor().step().await.unwrap();
    assert_eq!(auditor.ledger().audits_due().count(), 1);
    assert_eq!(auditor.audit(&node).await, ["agreement"]);
}

#[tokio::test]
async fn an_audit_of_the_old_release_stands_as_stated_in_format_1_and_nowhere_else() {
    let node = node_with_a_winner().await;
    let auditor = Peer::auditor(&node, 0.0);
    auditor.audit(&node).await;
    let log = Rewrite::of(&Files::of(&auditor.daemon));

    let lying = log.with_each("audit", |audit| audit["finding"] = json!("overstated"));
    expect_wrong(&lying.clone().signed_by("//Bob"), "does not follow").await;
    let in_format_1 = lying.clone().in_format_1();
    expect_wrong(&in_format_1.signed_by("//Bob"), "under other rules").await;
    let old = lying.with_each("audit", |audit| remove(audit, "raced"));
    expect_wrong(&old.clone().signed_by("//Bob"), "under other rules").await;

    let report = old.in_format_1().signed_by("//Bob").verified(None).await;
    let counts = ["ok", "audits", "audits_carried_over"].map(|key| &report[key]);
    assert_eq!(json!(counts), json!([true, 1, 1]), "{report}");
    assert_eq!(report["disputes"][0]["finding"], "overstated");
}

#[tokio::test]
async fn an_audit_that_the_old_release_ran_and_never_signed_is_run_again() {
    let node = node_with_a_winner().await;
    let auditor = Peer::auditor(&node, 0.0);
    auditor.audit(&node).await;

    let files = Files::of(&auditor.daemon).parsed();
    let mut bundles = files.iter();
    let signed = bundles.find_map(|(_, file)| file.pointer("/body/entries/0/audit"));
    let mut unsigned = signed.unwrap().clone();
    remove(&mut unsigned, "raced");
    remove(&mut unsigned["claim"]["won"], "evidence");
    let mut update = auditor.ledger().update(0);
    update.attest(Fact::Audit(serde_json::from_value(unsigned).unwrap()));
    update.commit().unwrap();

    let report = Files::of(&auditor.daemon).verified(None).await;
    assert_eq!(report["audits"], 1, "{report}");
    assert_eq!(auditor.audit(&node).await, ["agreement"; 2]);
}
