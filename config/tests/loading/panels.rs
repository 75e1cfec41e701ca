//! A manifest's `[[panels]]`.

use scrutineer_config::{Account, BlockNumber, Campaign};
use serde_json::{Value, json};

fn sample() -> Campaign {
    Campaign::parse(include_str!("../format-2.toml"), "sample".as_ref()).unwrap()
}

fn seats(count: u8) -> Vec<Account> {
    (1..=count).map(|number| Account([number; 32])).collect()
}

fn panel(from_block: u64, count: u8) -> Value {
    json!({"from_block": from_block, "seats": seats(count)})
}

fn three_seats_with(key: &str, value: u64) -> Value {
    let mut panel = panel(100, 3);
    panel[key] = json!(value);
    json!([panel])
}

fn load(panels: Value, validators: Value) -> Result<Campaign, String> {
    let mut terms = json!(sample());
    terms["panels"] = panels;
    terms["validators"] = validators;
    Campaign::parse(&terms.to_string(), "sample".as_ref()).map_err(|error| error.to_string())
}

fn with_panels(panels: Value) -> Campaign {
    load(panels, json!([])).unwrap()
}

#[test]
fn panels_stand_outside_the_hash() {
    let seated = with_panels(json!([panel(100, 3)]));
    assert_eq!(seated.manifest_hash(), sample().manifest_hash());
}

#[test]
fn each_entry_sits_until_the_next_and_three_seats_allow_for_one_liar() {
    let campaign = with_panels(json!([panel(200, 2), panel(300, 3)]));
    let liars = [199, 200, 299, 300].map(|block| {
        let panel = campaign.panel_at(BlockNumber(block));
        panel.map(|panel| panel.liars())
    });
    assert_eq!(liars, [None, Some(0), Some(0), Some(1)]);
}

#[test]
fn a_panel_that_could_not_work_is_refused_by_its_key() {
    let twice = json!({"from_block": 100, "seats": [seats(1)[0], seats(1)[0]]});
    for (panels, words) in [
        (json!([panel(100, 0)]), "must list 1 to 15 hotkeys"),
        (json!([panel(100, 1), panel(200, 16)]), "panels[1].seats"),
        (json!([twice]), "lists a hotkey twice"),
        (three_seats_with("liars", 2), "panels[0].liars"),
        (three_seats_with("patience_blocks", 29), "patience_blocks"),
        (three_seats_with("patience_blocks", 7201), "patience_blocks"),
        (three_seats_with("quorum", 2), "quorum"),
        (json!([panel(100, 1), panel(100, 3)]), "rising order"),
    ] {
        let error = load(panels, json!([])).unwrap_err();
        assert!(error.contains(words), "{words}: {error}");
    }
}

#[test]
fn only_the_newest_seats_must_be_among_the_validators() {
    let sealing_key = format!("age1{}", "q".repeat(58));
    let validators = json!([{"hotkey": seats(1)[0], "sealing_key": sealing_key}]);

    let error = load(json!([panel(100, 2)]), validators.clone()).unwrap_err();
    assert!(error.contains("panels[0].seats[1]"), "{error}");
    load(json!([panel(100, 2), panel(200, 1)]), validators).unwrap();
}

#[test]
fn a_change_of_seats_is_part_of_the_past_once_its_block_is() {
    let before = with_panels(json!([panel(100, 1)]));
    let after = with_panels(json!([panel(100, 1), panel(500, 3)]));
    assert!(before.has_same_past(&after, BlockNumber(500)));
    assert!(!before.has_same_past(&after, BlockNumber(501)));
}

#[test]
fn a_seat_of_all_zeros_is_a_placeholder() {
    let seats = [seats(1)[0], Account::PLACEHOLDER];
    let campaign = with_panels(json!([{"from_block": 100, "seats": seats}]));
    let key = "panels[0].seats[1]".to_owned();
    assert!(campaign.placeholders().contains(&key));
}
