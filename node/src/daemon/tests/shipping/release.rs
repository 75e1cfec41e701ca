//! `release` and `campaign next` on stacked winners, whose patches are real diffs.

use serde_json::Value;

use super::*;
use crate::daemon::tests::release::{Owner, column};
use crate::host::errors::CommandError;
use crate::owner::next::{Options, next};

/// A real diff, and the patch that the stand-in evaluator takes it for.
type Diff = (&'static str, &'static str);

const DECODE: Diff = (
    "--- a/vllm/decode.py\n+++ b/vllm/decode.py\n@@ -1 +1 @@\n-steps = 9\n+steps = 5\n",
    "80-decode",
);
const SPARE: Diff = (
    "--- a/vllm/spare.py\n+++ b/vllm/spare.py\n@@ -1 +1 @@\n-spare = 1\n+spare = 2\n",
    "50-spare",
);
/// It changes the line of [`DECODE`].
const FURTHER: Diff = (
    "--- a/vllm/decode.py\n+++ b/vllm/decode.py\n@@ -1 +1 @@\n-steps = 5\n+steps = 3\n",
    "50-further",
);
/// It conflicts with [`DECODE`], and is faster than that and [`SPARE`] together.
const RIVAL: Diff = (
    "--- a/vllm/decode.py\n+++ b/vllm/decode.py\n@@ -1 +1 @@\n-steps = 9\n+steps = 1\n",
    "25-decode",
);

struct Contest {
    owner: Owner,
    node: Node,
    campaign: Campaign,
}

impl Contest {
    /// [`DECODE`] has won, and then [`SPARE`], which was written without it.
    async fn with_two_winners() -> (Self, [SubmissionId; 2]) {
        let owner = Owner::new();
        let [mut campaign, _] = owner.parent_and_successor();
        campaign.emission = stacking().emission;
        let campaign = owner.save("parent.json", &json!(campaign));

        let mut contest = Self {
            owner,
            node: Node::new(vec![campaign.clone()]),
            campaign,
        };
        let first = contest.win(1, DECODE, &[]).await;
        let second = contest.win(2, SPARE, &[]).await;
        (contest, [first, second])
    }

    async fn win(&mut self, number: u8, diff: Diff, written_on: &[SubmissionId]) -> SubmissionId {
        let (real, short_form) = diff;
        let pair = (real.to_owned(), short_form.to_owned());
        self.node
            .outside
            .0
            .lock()
            .unwrap()
            .short_forms
            .extend([pair]);
        enter(&mut self.node, &self.campaign, number, real, written_on).await
    }

    async fn release(&self, accepted: &[SubmissionId]) -> Result<Value, String> {
        let names = Vec::from_iter(accepted.iter().map(SubmissionId::to_string));
        let names = Vec::from_iter(names.iter().map(String::as_str));
        self.owner
            .release(&self.node, self.campaign.id, &names)
            .await
    }

    /// The successor's manifest, or the words of the error.
    async fn next(&self) -> Result<Campaign, String> {
        let options = Options {
            file: self.owner.path("parent.json"),
            out: self.owner.path("successor.json"),
            config: Some(self.owner.node_file(&self.node)),
            patch: None,
            name: None,
            force: true,
        };
        match next(&options).await {
            Ok(_) => Ok(Campaign::load(&options.out).unwrap()),
            Err(CommandError::BadInput(error) | CommandError::Environment(error)) => {
                Err(format!("{error:#}"))
            }
        }
    }

    /// From now on it is the successor that is raced and released. Returns the parent.
    async fn move_on(&mut self) -> Campaign {
        let mut successor = self.next().await.unwrap();
        successor.opens_at_block = self.node.newest_block().next();
        let successor = self.owner.save("successor.json", &json!(successor));

        let parent = std::mem::replace(&mut self.campaign, successor.clone());
        self.node.restart(vec![parent.clone(), successor]).unwrap();
        self.node.follow(2).await;
        parent
    }

    /// Applies the series, and gives the lines that each of its `count` commits adds.
    fn added_by_the_series(&self, count: usize) -> String {
        self.owner.apply_the_series();
        self.owner.shell(&format!(
            "git -C work log -{count} --reverse --patch --format= | grep '^+[a-z]' | paste -sd,"
        ))
    }
}

/// Each with its reason.
fn left_out(released: &Value) -> Vec<(SubmissionId, &str)> {
    let mut named = Vec::new();
    for winner in released["left_out"].as_array().unwrap() {
        let id = winner["submission"].as_str().unwrap().parse().unwrap();
        named.push((id, winner["why"].as_str().unwrap()));
    }
    named
}

#[tokio::test]
async fn each_commit_and_each_review_holds_just_its_winners_own_change() {
    let (mut contest, [first, second]) = Contest::with_two_winners().await;
    let third = contest.win(3, FURTHER, &[first]).await;

    let released = contest.release(&[]).await.unwrap();

    assert_eq!(
        column(&released, "submission"),
        json!([first, second, third])
    );
    assert_eq!(column(&released, "replaced"), json!([false, false, false]));
    assert_eq!(released["warnings"], json!([]));
    assert_eq!(
        contest.added_by_the_series(3),
        "+steps = 5,+spare = 2,+steps = 3"
    );
    assert_eq!(
        contest
            .owner
            .shell("grep -h '^+[a-z]' out/review/* | paste -sd,"),
        "+steps = 5,+spare = 2,+steps = 3"
    );
}

#[tokio::test]
async fn the_image_holds_a_winner_only_if_all_beneath_it_are_accepted() {
    let (contest, [first, second]) = Contest::with_two_winners().await;

    let refusal = contest.release(&[second]).await.unwrap_err();
    assert!(refusal.ends_with(&format!("--accept {first}")), "{refusal}");

    let lower = contest.release(&[first]).await.unwrap();
    assert_eq!(lower["image_speedup"], lower["patches"][0]["speedup"]);
    assert_eq!(contest.owner.files_for_the_image(), "decode.py");

    let whole = contest.release(&[first, second]).await.unwrap();
    assert_eq!(whole["image_speedup"]["value"], whole["speedup"]["value"]);
    assert_eq!(contest.owner.files_for_the_image(), "decode.py spare.py");
}

#[tokio::test]
async fn replaced_winners_are_named_and_have_no_commit() {
    let (mut contest, winners) = Contest::with_two_winners().await;
    let rival = contest.win(3, RIVAL, &[]).await;

    let released = contest.release(&[rival]).await.unwrap();

    let why = "a later winner has replaced its tree";
    assert_eq!(left_out(&released), winners.map(|id| (id, why)));
    assert_eq!(contest.added_by_the_series(1), "+steps = 1");
    assert_eq!(contest.owner.files_for_the_image(), "decode.py");
}

#[tokio::test]
async fn an_evicted_winner_and_one_that_needs_its_lines_are_named_and_have_no_commit() {
    let (mut contest, [first, second]) = Contest::with_two_winners().await;
    let third = contest.win(3, FURTHER, &[first, second]).await;
    evict(&mut contest.node, &contest.campaign, first);

    let released = contest.release(&[second]).await.unwrap();

    let named = left_out(&released);
    assert_eq!(named[0], (first, "it has been evicted"));
    assert_eq!(named[1].0, third);
    assert_eq!(column(&released, "submission"), json!([second]));
    assert_eq!(contest.added_by_the_series(1), "+spare = 2");
    assert_eq!(contest.owner.files_for_the_image(), "spare.py");
}

#[tokio::test]
async fn a_successor_inherits_the_whole_tree_and_its_release_has_a_commit_for_each_winner() {
    let (mut contest, [first, second]) = Contest::with_two_winners().await;

    let parent = contest.move_on().await;

    assert!(contest.campaign.emission.stacks);
    let inherits = contest.campaign.engine.inherits.clone().unwrap();
    assert_eq!(inherits.patches[0].winners, [first, second]);
    let patch = contest.owner.read(&inherits.patches[0].file);
    assert!(
        patch.contains("+steps = 5") && patch.contains("+spare = 2"),
        "{patch}"
    );

    let third = contest.win(3, FURTHER, &[]).await;
    // The successor's baseline keeps its code, so its series must too.
    evict(&mut contest.node, &parent, first);
    let released = contest.release(&[]).await.unwrap();

    assert_eq!(
        column(&released, "submission"),
        json!([first, second, third])
    );
    assert_eq!(released["speedup"]["uncounted_patches"], 0);
    assert!(
        released["warnings"][0]
            .as_str()
            .unwrap()
            .contains("evicted")
    );
    assert_eq!(
        contest.added_by_the_series(3),
        "+steps = 5,+spare = 2,+steps = 3"
    );
}

#[tokio::test]
async fn a_successor_inherits_no_banned_winner_until_that_is_evicted() {
    let (mut contest, [first, second]) = Contest::with_two_winners().await;
    let mut terms = json!(contest.campaign);
    terms["bans"] = json!([{"hotkey": miner(1), "from_block": 9000, "reason": "It cheats."}]);
    contest.owner.save("parent.json", &terms);

    let refusal = contest.next().await.unwrap_err();
    assert!(refusal.starts_with("no_leader"), "{refusal}");
    assert!(refusal.contains(&first.to_string()), "{refusal}");

    evict(&mut contest.node, &contest.campaign, first);
    let inherits = contest.next().await.unwrap().engine.inherits.unwrap();
    assert_eq!(inherits.patches[0].winners, [second]);
    assert_eq!(contest.owner.read(&inherits.patches[0].file), SPARE.0);
}
