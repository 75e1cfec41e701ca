//! `scrutineer gpus`, on a stand-in for the driver.

use scrutineer_tests::nvml::{Driver, FakeGpu, WELL};
use scrutineer_tests::{output_of, scrutineer};
use serde_json::{Value, json};

#[test]
fn the_gpus_command_gives_each_gpus_readings_and_fault() {
    let dir = tempfile::tempdir().unwrap();
    let driver = Driver::new(
        dir.path(),
        &[
            FakeGpu {
                near_cores: 0b110,
                ..WELL
            },
            FakeGpu {
                processes: 1,
                ..WELL
            },
        ],
    );
    let printed = output_of(
        scrutineer()
            .args(["gpus", "--json"])
            .env("LD_LIBRARY_PATH", &driver.folder),
    );
    let gpus = &printed.parse::<Value>().unwrap()["gpus"];
    assert_eq!(
        [&gpus[0]["fault"], &gpus[0]["near_cores"]],
        [&json!(null), &json!([1, 2])]
    );
    assert_eq!(gpus[1]["fault"], "is in use by another process");
}
