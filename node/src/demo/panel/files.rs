//! Writes the four node files and the campaign, all in one folder.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::Path;

use anyhow::Context;
use scrutineer_chain::Keypair;
use scrutineer_config::{Campaign, Digest, Hotkey, NodeFile};
use scrutineer_devnet::NEURONS;
use toml_edit::{Array, ArrayOfTables, DocumentMut, Item, Table, value};

use super::BLOCK_MS;
use super::tiny::{MODEL_FOLDER, TinyEngine};
use super::validator::Validator;
use crate::demo::files::NODE;
use crate::host::wallet;

const CAMPAIGN: &str = include_str!("../../../demo/panel-campaign.toml");
pub(super) const CAMPAIGN_FILE: &str = "campaign.toml";
/// By uid. The first is the subnet's owner, and publishes the campaign.
pub(super) const NAMES: [&str; 4] = ["seat-1", "seat-2", "seat-3", "follower"];
pub(super) const SEATS: usize = 3;
const POOL_ROWS: usize = 100;

/// What differs from run to run.
pub(super) struct Blanks {
    pub engine: TinyEngine,
    pub docker_host: String,
    /// Where the miners' patches are served.
    pub url_prefix: String,
    pub endpoint: String,
    /// For the first seat's server.
    pub listen: SocketAddr,
}

/// In the order of [`NAMES`].
pub(super) fn write_nodes(dir: &Path, blanks: &Blanks) -> anyhow::Result<Vec<Validator>> {
    let publisher = Keypair::from_uri(NEURONS[0])?.hotkey();
    let mut validators: Vec<Validator> = Vec::new();
    for (uid, address) in free_addresses(blanks.listen)?.into_iter().enumerate() {
        let name = NAMES[uid];
        let url = url_of(address);
        let mut node = node_file(name, publisher, blanks)?;
        node["server"] = toml_edit::table();
        node["server"]["listen"] = value(address.to_string());
        node["server"]["url"] = value(&url);
        if uid >= SEATS {
            node["follow"] = toml_edit::table();
            node["follow"]["evaluators"] = evaluators(&validators);
        }

        let config = dir.join(format!("{name}.toml"));
        std::fs::write(&config, node.to_string())?;
        let file = NodeFile::load(&config)?;
        let keypair = Keypair::from_uri(NEURONS[uid])?;
        wallet::write_key_file(&file.wallet.hotkey_file(), &keypair.to_key_file())?;
        validators.push(Validator {
            name,
            hotkey: keypair.hotkey(),
            url,
            config,
            file,
            process: None,
        });
    }
    Ok(validators)
}

/// The manifest names the seats' servers, so their ports are chosen before they start.
fn free_addresses(first: SocketAddr) -> anyhow::Result<Vec<SocketAddr>> {
    let listener = TcpListener::bind(first).with_context(|| format!("cannot listen on {first}"))?;
    let mut listeners = vec![listener];
    while listeners.len() < NAMES.len() {
        listeners.push(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?);
    }
    let addresses = listeners.iter().map(TcpListener::local_addr);
    Ok(addresses.collect::<Result<_, _>>()?)
}

fn url_of(mut address: SocketAddr) -> String {
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    format!("http://{address}")
}

/// A node's containers and images are labelled by its data folder, so the nodes can share Docker.
fn node_file(name: &str, publisher: Hotkey, blanks: &Blanks) -> anyhow::Result<DocumentMut> {
    let mut node: DocumentMut = NODE.parse()?;
    node.remove("campaigns");
    node.remove("cache_dir");
    node["data_dir"] = value(name);
    node["campaigns_from"] = value(publisher.to_string());
    node["chain"]["endpoint"] = value(&blanks.endpoint);
    node["chain"]["block_ms"] = value(i64::from(BLOCK_MS));
    node["wallet"]["name"] = value(name);
    node["docker"]["host"] = value(&blanks.docker_host);
    node["models"] = toml_edit::table();
    node["models"]["folders"] = toml_edit::table();
    node["models"]["folders"]["demo/tiny"] = value(MODEL_FOLDER);
    Ok(node)
}

fn evaluators(seats: &[Validator]) -> Item {
    let mut entries = ArrayOfTables::new();
    for seat in seats {
        let mut entry = Table::new();
        entry["hotkey"] = value(seat.hotkey.to_string());
        entry["urls"] = value(Array::from_iter([format!("{}/v1/evidence", seat.url)]));
        entries.push(entry);
    }
    Item::ArrayOfTables(entries)
}

pub(super) fn write_campaign(
    dir: &Path,
    blanks: &Blanks,
    seats: &[Validator],
) -> anyhow::Result<Campaign> {
    let rows = (0..POOL_ROWS).map(|row| format!("{{\"prompt\": \"this is prompt {row}\"}}\n"));
    let pool = String::from_iter(rows);
    std::fs::write(dir.join("prompts.jsonl"), &pool)?;

    let hotkeys = seats.iter().map(|seat| seat.hotkey.to_string());
    let mut campaign: DocumentMut = CAMPAIGN.parse()?;
    campaign["panels"][0]["seats"] = value(Array::from_iter(hotkeys));
    campaign["validators"] = listed_validators(seats)?;
    campaign["intake"]["url_prefixes"] = value(Array::from_iter([&blanks.url_prefix]));
    campaign["engine"]["base_image"] = value(&blanks.engine.image);
    campaign["engine"]["baseline_commit"] = value(&blanks.engine.baseline_commit);
    campaign["workload"]["pool_hash"] = value(Digest::of(&pool).to_string());

    let path = dir.join(CAMPAIGN_FILE);
    std::fs::write(&path, campaign.to_string())?;
    Ok(Campaign::load(&path)?)
}

fn listed_validators(seats: &[Validator]) -> anyhow::Result<Item> {
    let mut entries = ArrayOfTables::new();
    for seat in seats {
        let sealing_key = wallet::sealing_key(&seat.file)?;
        let mut entry = Table::new();
        entry["hotkey"] = value(seat.hotkey.to_string());
        entry["sealing_key"] = value(sealing_key.public());
        entry["url"] = value(&seat.url);
        entries.push(entry);
    }
    Ok(Item::ArrayOfTables(entries))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_files_load_and_seat_three_of_the_four_validators() {
        let dir = tempfile::tempdir().unwrap();
        let blanks = Blanks {
            engine: TinyEngine {
                image: Digest::of("image").to_string(),
                baseline_commit: "2".repeat(40),
            },
            docker_host: "unix:///nowhere".into(),
            url_prefix: "http://127.0.0.1:9/patches/".into(),
            endpoint: "ws://127.0.0.1:9".into(),
            listen: (Ipv4Addr::LOCALHOST, 0).into(),
        };
        let validators = write_nodes(dir.path(), &blanks).unwrap();
        let campaign = write_campaign(dir.path(), &blanks, &validators[..SEATS]).unwrap();

        let follow = validators[SEATS].file.follow.as_ref().unwrap();
        let watched = Vec::from_iter(follow.evaluators.iter().map(|peer| peer.hotkey));
        assert_eq!(watched.len(), SEATS);
        assert_eq!(campaign.panels[0].seats, watched);
        assert_eq!(campaign.placeholders(), [""; 0]);
    }
}
