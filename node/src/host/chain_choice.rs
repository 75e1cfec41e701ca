//! The public networks, and the chain that a user has named.

use scrutineer_config::{ChainSettings, NodeFile};
use serde_json::json;

use super::errors::CommandError;
use super::hint;

pub(crate) const LOCAL: &str = "ws://127.0.0.1:9944";
pub(crate) const TEST: &str = "wss://test.finney.opentensor.ai:443";
pub(crate) const FINNEY: &str = "wss://entrypoint-finney.opentensor.ai:443";
pub(crate) const FINNEY_FALLBACKS: [&str; 2] = [
    "wss://lite.chain.opentensor.ai:443",
    "wss://lite.sub.latent.to:443",
];
pub(crate) const FINNEY_ARCHIVES: [&str; 2] = [
    "wss://archive.chain.opentensor.ai:443",
    "wss://archive.sub.latent.to:443",
];

pub(crate) struct ChainChoice {
    /// A network's name, or an endpoint's URL.
    pub network: Option<String>,
    pub netuid: Option<u16>,
    pub fallback_endpoints: Vec<String>,
    pub archive_endpoints: Vec<String>,
}

impl ChainChoice {
    /// A node file, where there is one, takes the place of the choice.
    pub fn settings(&self, node: Option<&NodeFile>) -> Result<ChainSettings, CommandError> {
        match node {
            Some(file) => Ok(file.chain.clone()),
            None => self.own_settings().map_err(CommandError::bad_input),
        }
    }

    /// The flags that lead a suggested command to the same chain, each after a space.
    pub fn for_a_hint(&self) -> String {
        let mut flags = String::new();
        // The next command reads the variable too.
        let in_variable = std::env::var("BT_NETWORK").ok();
        if let Some(network) = &self.network
            && self.network != in_variable
        {
            flags += &format!(" --network {}", hint::endpoint(network));
        }
        if let Some(netuid) = self.netuid {
            flags += &format!(" --netuid {netuid}");
        }
        for url in &self.fallback_endpoints {
            flags += &format!(" --fallback-endpoints {}", hint::endpoint(url));
        }
        flags
    }

    fn own_settings(&self) -> anyhow::Result<ChainSettings> {
        let (Some(name), Some(netuid)) = (&self.network, self.netuid) else {
            anyhow::bail!("name the chain with --network and --netuid");
        };
        let network = Network::named(name.trim())?;

        // Read as a node file's would be, so that every other setting gets its default.
        let settings = json!({
            "endpoint": network.endpoint,
            "netuid": netuid,
            "fallback_endpoints": given_or_usual(&self.fallback_endpoints, network.fallbacks),
            "archive_endpoints": given_or_usual(&self.archive_endpoints, network.archives),
        });
        Ok(serde_json::from_value(settings)?)
    }
}

/// The usual endpoints of a network.
struct Network<'a> {
    endpoint: &'a str,
    fallbacks: &'a [&'a str],
    archives: &'a [&'a str],
}

impl<'a> Network<'a> {
    fn named(name: &'a str) -> anyhow::Result<Self> {
        Ok(match name.to_lowercase().as_str() {
            "finney" => Self {
                endpoint: FINNEY,
                fallbacks: &FINNEY_FALLBACKS,
                archives: &FINNEY_ARCHIVES,
            },
            "test" => Self::at(TEST),
            "local" | "dev" => Self::at(LOCAL),
            url if url.starts_with("ws://") || url.starts_with("wss://") => Self::at(name),
            _ => anyhow::bail!(
                "--network must be finney, test, local, dev, or a ws:// or wss:// URL"
            ),
        })
    }

    fn at(endpoint: &'a str) -> Self {
        Self {
            endpoint,
            fallbacks: &[],
            archives: &[],
        }
    }
}

/// The word `none` turns the usual ones off.
fn given_or_usual(given: &[String], usual: &[&str]) -> Vec<String> {
    match given {
        [] => usual.iter().copied().map(String::from).collect(),
        [word] if word == "none" => Vec::new(),
        urls => urls.to_vec(),
    }
}
