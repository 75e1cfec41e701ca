//! What the owner's commands make of `[[panels]]`, and of a publisher that also reports.

use std::path::Path;

use scrutineer_chain::{CarriedList, Client, Keypair, PAYLOAD_LIMIT};
use scrutineer_config::{Account, Campaign, ChainSettings};
use scrutineer_devnet::{Devnet, Options};
use scrutineer_protocol::panel::Report;
use serde_json::{Value, json};

use super::{campaign_command, demo_with};

/// Writes `c.json`: the demo's campaign, opening at block 1000, with one panel.
fn write_with_seats(dir: &Path, seats: &[u8]) {
    let seats = Vec::from_iter(seats.iter().map(|number| Account([*number; 32])));
    let mut terms = json!(Campaign::load(&dir.join("c.toml")).unwrap());
    terms["opens_at_block"] = json!(1000);
    terms["panels"] = json!([{"from_block": 0, "seats": seats}]);
    std::fs::write(dir.join("c.json"), terms.to_string()).unwrap();
}

/// The severity and the key of each finding on the panel.
fn findings_with_seats(seats: &[u8]) -> Vec<String> {
    let (dir, _) = demo_with("", "");
    write_with_seats(dir.path(), seats);
    let (_, review) = campaign_command(dir.path(), "check c.json");

    let mut found = Vec::new();
    for finding in review["findings"].as_array().unwrap() {
        let severity = finding["severity"].as_str().unwrap();
        let key = finding["key"].as_str().unwrap();
        if key.starts_with("panels") {
            found.push(format!("{severity} {key}"));
        }
    }
    found
}

#[test]
fn check_warns_of_two_seats_and_of_seats_with_no_url_and_refuses_a_placeholder() {
    let of_two = [
        "advice panels[0].seats",
        "advice panels[0].seats[0]",
        "advice panels[0].seats[1]",
    ];
    assert_eq!(findings_with_seats(&[1, 2]), of_two);

    let of_three = findings_with_seats(&[1, 0, 3]);
    assert_eq!(of_three[0], "unrunnable panels[0].seats[1]");
    assert!(!of_three.contains(&of_two[0].to_owned()));
}

/// Serves the folder `served`, and returns its URL.
pub(super) async fn serve(dir: &Path) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let served = dir.join("served");
    let serve = async move |uri: axum::http::Uri| {
        std::fs::read(served.join(&uri.path()[1..])).unwrap_or_default()
    };
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(serve)).into_future());
    url
}

#[tokio::test(flavor = "multi_thread")]
async fn publish_finds_its_list_in_a_report_tells_of_new_seats_and_heeds_a_spent_quota() {
    let mut options = Options::default();
    options.block_ms = 200;
    options.tempo = 10_000;
    let devnet = Devnet::start(options).await.unwrap();
    let endpoint = devnet.endpoint();
    let settings = json!({"endpoint": endpoint, "netuid": 1, "block_ms": 200});
    let settings: ChainSettings = serde_json::from_value(settings).unwrap();
    let client = Client::connect(&settings).await.unwrap();

    let (dir, _) = demo_with("", "");
    let dir = dir.path();
    let owner = Keypair::from_uri("//Alice").unwrap();
    std::fs::create_dir_all(dir.join("owner/hotkeys")).unwrap();
    std::fs::write(dir.join("owner/hotkeys/default"), owner.to_key_file()).unwrap();
    let url = serve(dir).await;
    let words = format!("publish c.json -n {endpoint} --netuid 1 -w owner -p .");
    let publish = |seats: &[u8]| -> Value {
        write_with_seats(dir, seats);
        campaign_command(dir, &format!("{words} --url {url} --out served")).1
    };

    let first = publish(&[1]);
    assert_eq!(first["status"], "published", "{first}");
    let list = list_on_chain(&client, &owner).await;
    commit(&client, &owner, Report::default().payload(Some(&list))).await;
    let again = publish(&[1]);
    assert_eq!(again["status"], "already_published", "{again}");
    assert_eq!(again["block"], first["block"]);
    assert_eq!(again["campaigns"][0]["changes_panels"], false);

    let second = publish(&[1, 2, 3]);
    assert_eq!(second["campaigns"][0]["changes_panels"], true, "{second}");

    // Two long reports leave less of the quota than a list needs.
    let list = list_on_chain(&client, &owner).await;
    let report = Report::default().payload(Some(&list));
    let spent = 2 * list.pointer.to_string().len() + report.len();
    for bytes in [PAYLOAD_LIMIT, PAYLOAD_LIMIT - spent] {
        commit(&client, &owner, format!("{report:A<bytes$}")).await;
    }
    let refused = publish(&[1, 2, 4]);
    assert_eq!(refused["reason"], "cannot_commit", "{refused}");
    assert!(refused["detail"].as_str().unwrap().contains("block 10000"));
}

async fn list_on_chain(client: &Client, owner: &Keypair) -> CarriedList {
    let standing = client.standing(owner.hotkey()).await.unwrap();
    let (block, payload) = standing.commitment.unwrap();
    CarriedList::in_commitment(block, &payload).unwrap()
}

async fn commit(client: &Client, signer: &Keypair, payload: String) {
    let committed = client.set_commitment(signer, payload.as_bytes()).await;
    committed.unwrap();
}
