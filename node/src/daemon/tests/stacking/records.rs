//! What the evidence shows of races on a tree, and what it must not misstate.

use serde_json::Value;

use super::*;
use crate::daemon::tests::evidence::{Files, expect_wrong};

/// The starts of the round with this ordinal.
fn published_starts(files: &Files, ordinal: u64) -> Vec<Value> {
    let parsed = files.parsed();
    let bundles = parsed.iter().map(|(_, file)| &file["body"]["entries"]);
    let mut entries = bundles.filter_map(Value::as_array).flatten();
    let entry = entries
        .find(|it| it["round"]["ordinal"] == ordinal)
        .unwrap();
    let starts = &entry["round"]["trial"]["starts"];
    starts.as_array().unwrap().clone()
}

#[tokio::test]
async fn a_merged_race_is_published_as_totals_alone_and_a_race_with_no_winners_code_in_full() {
    let (node, _) = won_by(&["80-a", "50-b"]).await;
    let files = Files::of(&node.daemon);

    for (ordinal, shown, hidden) in [(1, "packed", "totals"), (2, "totals", "packed")] {
        let starts = published_starts(&files, ordinal);
        assert_eq!(starts.len(), 6);
        for start in starts {
            assert!(start.get(shown).is_some(), "{start}");
            assert!(start.get(hidden).is_none(), "{start}");
        }
    }
}

#[tokio::test]
async fn a_race_on_a_tree_that_the_log_does_not_have_is_refused() {
    let (node, _) = won_by(&["80-a"]).await;
    let files = Files::of(&node.daemon);
    let on_a_stranger = json!({"on": "7-7", "speed": 0, "is_under_the_leader": false});

    let challenger = "/round/entrants/challengers/0";
    for (pointer, key, value, words) in [
        (challenger, "footing", Value::Null, "races on no tree"),
        (
            challenger,
            "footing",
            json!({"as_written": on_a_stranger}),
            "races on no tree",
        ),
        (
            "/round/entrants/purpose/race",
            "evictions",
            json!(1),
            "how many winners are evicted",
        ),
    ] {
        let false_files = files.resigned(|entries| {
            for found in entries.iter_mut().filter_map(|it| it.pointer_mut(pointer)) {
                found[key] = value.clone();
            }
        });
        expect_wrong(&false_files, words).await;
    }
}
