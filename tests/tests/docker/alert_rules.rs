//! The example's alert rules, as `promtool` judges them.

use std::process::Command;

use scrutineer_tests::output_of;

pub const RULES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/prometheus");

#[test]
fn the_alert_rules_fire_for_an_unwell_node_alone() {
    let promtool = |arguments: [&str; 3]| {
        output_of(Command::new("promtool").current_dir(RULES).args(arguments))
    };
    assert!(promtool(["check", "rules", "alerts.yml"]).contains("SUCCESS"));
    assert!(promtool(["test", "rules", "alerts.test.yml"]).contains("SUCCESS"));
}
