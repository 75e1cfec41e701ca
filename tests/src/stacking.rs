//! A campaign whose gains stack: its terms, and what its winners are credited and paid.

use scrutineer_config::SubmissionId;
use serde_json::{Value, json};

use crate::world::{World, list};

/// So low that some of the pay is always burnt, and so no share is scaled down.
const RATE: f64 = 0.2;

/// No share decays, so each is its credit at this rate.
pub fn emission() -> Value {
    json!({
        "rule": "contribution", "stacks": true, "rate": RATE,
        "start_weight": 0.1, "floor_weight": 0.1,
    })
}

/// That of the submission at `place`.
pub fn id_of(status: &Value, place: usize) -> SubmissionId {
    serde_json::from_value(status["submissions"][place]["id"].clone()).unwrap()
}

/// One for each winner, oldest first.
pub fn credits(status: &Value) -> Vec<f64> {
    let winners = list(&status["campaigns"][0]["credits"]).iter();
    winners.map(|it| it["credit"].as_f64().unwrap()).collect()
}

/// Waits until the chain pays these uids for these credits, and burns the rest.
pub async fn expect_pay(world: &mut World, earned: &[(u16, f64)]) {
    world
        .until("the winners' pay", |status| {
            let mut records = list(&status["weights"]).iter();
            let newest = records.rfind(|record| record["status"] == "set");
            newest.is_some_and(|record| pays(&vector_of(record), earned))
        })
        .await;

    let on_chain = world.weights_of(0).await;
    assert!(pays(&on_chain, earned), "{on_chain:?} for {earned:?}");
}

fn vector_of(record: &Value) -> Vec<(u16, u16)> {
    let number = |value: &Value| u16::try_from(value.as_u64().unwrap()).unwrap();
    let weights = list(&record["weights"]).iter();
    weights
        .map(|weight| (number(&weight["uid"]), number(&weight["value"])))
        .collect()
}

/// Both are in order of uid, and uid 0 takes what is burnt.
fn pays(vector: &[(u16, u16)], earned: &[(u16, f64)]) -> bool {
    let [(0, _), paid @ ..] = vector else {
        return false;
    };
    let total: f64 = vector.iter().map(|(_, value)| f64::from(*value)).sum();

    let mut pairs = paid.iter().zip(earned);
    paid.len() == earned.len()
        && pairs.all(|((uid, value), (earner, credit))| {
            // A report rounds a credit, and the vector rounds its share.
            uid == earner && (f64::from(*value) / total - RATE * credit).abs() < 0.001
        })
}
