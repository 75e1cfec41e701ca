//! Tells a dead patch host from the node's own dead network, proxy or DNS, by whether other places
//! answer.

use std::net::IpAddr;
use std::time::Duration;

use hyper_util::client::proxy::matcher::Matcher;
use reqwest::StatusCode;
use reqwest::redirect::Policy;
use scrutineer_config::{Campaign, NodeFile, ServerSettings};
use scrutineer_evaluator::Heard;
use url::{Host, Url};

use crate::remote::http;

const MOST_PLACES_ASKED: usize = 8;
const TIME_LIMIT: Duration = Duration::from_secs(5);

pub(crate) struct OwnNetwork {
    /// Places that the node's file has it use anyway.
    pub known_places: Vec<String>,
    pub own_server: Option<String>,
    /// By the rules of the HTTP client.
    pub proxies: Matcher,
}

/// All that a request depends on at the node's end. An answer by one route says nothing of another.
#[derive(PartialEq, Eq)]
struct Route {
    proxy: Option<String>,
    reach: Reach,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Reach {
    Loopback,
    LocalNetwork,
    Internet,
}

impl OwnNetwork {
    pub fn of(file: &NodeFile) -> Self {
        Self {
            known_places: vec![file.models.hub.clone(), file.chain.endpoint.clone()],
            own_server: file.server.as_ref().map(ServerSettings::public_url),
            proxies: Matcher::from_system(),
        }
    }

    /// Whether the node's own way to `url` works, where a request to it has just failed. Without
    /// proof, the miner gets the benefit of the doubt.
    pub async fn is_known_to_work(&self, campaign: &Campaign, url: &str, heard: Heard) -> bool {
        let Some(target) = root_of(url) else {
            return true;
        };
        let route = self.route_to(&target);
        let is_direct = route.proxy.is_none();
        let was_answered = match heard {
            Heard::Answer(status) => self.is_from_the_server(&target, status),
            _ => false,
        };
        let needs_no_network = is_direct && route.reach == Reach::Loopback;
        if was_answered || needs_no_network {
            return true;
        }

        let places = self.places_like(&target, campaign);
        if places.is_empty() {
            // Only a host that was reached can refuse.
            return is_direct && heard == Heard::Refusal;
        }
        for place in &places {
            if self.answers(place).await {
                return true;
            }
        }
        false
    }

    /// Other servers that can answer only if the way to `target` is open.
    fn places_like(&self, target: &Url, campaign: &Campaign) -> Vec<Url> {
        let route = self.route_to(target);
        let own_server = self.own_server.as_deref().and_then(root_of);
        let validators = campaign
            .validators
            .iter()
            .flat_map(|validator| &validator.url);
        let known = self
            .known_places
            .iter()
            .chain(&campaign.intake.url_prefixes)
            .chain(validators);

        let leaves_the_host = route.reach != Reach::Loopback;
        let needs_dns = leaves_the_host && target.domain().is_some();

        let mut places = Vec::new();
        for place in known.filter_map(|url| root_of(url)) {
            // The node can reach its own public address with no network at all.
            let is_itself = leaves_the_host && own_server.as_ref() == Some(&place);
            let skips_dns = needs_dns && place.domain().is_none();
            let is_new = place != *target && !places.contains(&place);
            if is_new && !is_itself && !skips_dns && self.route_to(&place) == route {
                places.push(place);
            }
        }
        places.truncate(MOST_PLACES_ASKED);
        places
    }

    async fn answers(&self, place: &Url) -> bool {
        let builder = http::builder().redirect(Policy::none()).timeout(TIME_LIMIT);
        let Ok(client) = builder.build() else {
            return false;
        };
        let response = client.get(place.clone()).send().await;
        response.is_ok_and(|response| self.is_from_the_server(place, response.status()))
    }

    /// Without TLS, a proxy can answer in the server's place.
    fn is_from_the_server(&self, url: &Url, status: StatusCode) -> bool {
        let is_typical_of_a_proxy = status.is_server_error()
            || status == StatusCode::FORBIDDEN
            || status == StatusCode::PROXY_AUTHENTICATION_REQUIRED;
        !is_typical_of_a_proxy || url.scheme() == "https" || self.route_to(url).proxy.is_none()
    }

    fn route_to(&self, url: &Url) -> Route {
        let uri = url.as_str().parse::<hyper::Uri>().ok();
        let proxy = uri.and_then(|uri| self.proxies.intercept(&uri));
        Route {
            proxy: proxy.map(|proxy| proxy.uri().to_string()),
            reach: reach_of(url),
        }
    }
}

/// A server's `/` over HTTP. The rest of a URL may hold a token.
fn root_of(url: &str) -> Option<Url> {
    let url = Url::parse(url).ok()?;
    let scheme = if matches!(url.scheme(), "https" | "wss") {
        "https"
    } else {
        "http"
    };
    let host = url.host_str()?;
    let port = url.port_or_known_default()?;
    Url::parse(&format!("{scheme}://{host}:{port}/")).ok()
}

fn reach_of(url: &Url) -> Reach {
    let address = match url.host() {
        Some(Host::Ipv4(address)) => IpAddr::V4(address),
        Some(Host::Ipv6(address)) => IpAddr::V6(address),
        Some(Host::Domain(name)) => return reach_of_name(name),
        None => return Reach::Internet,
    };
    match address {
        _ if address.is_loopback() => Reach::Loopback,
        IpAddr::V4(address) if address.is_private() || address.is_link_local() => {
            Reach::LocalNetwork
        }
        IpAddr::V6(address) if address.is_unique_local() || address.is_unicast_link_local() => {
            Reach::LocalNetwork
        }
        _ => Reach::Internet,
    }
}

fn reach_of_name(name: &str) -> Reach {
    match name.rsplit_once('.') {
        None if name == "localhost" => Reach::Loopback,
        None | Some((_, "local" | "internal" | "lan")) => Reach::LocalNetwork,
        Some(_) => Reach::Internet,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn campaign() -> Campaign {
        Campaign::parse(
            include_str!("../../../config/tests/format-2.toml"),
            "sample".as_ref(),
        )
        .unwrap()
    }

    fn network(known_places: &[&str], proxies: Matcher) -> OwnNetwork {
        let known_places = known_places.iter().map(|place| place.to_string()).collect();
        OwnNetwork {
            known_places,
            own_server: Some("https://own.example".into()),
            proxies,
        }
    }

    #[test]
    fn only_a_place_that_needs_the_same_network_dns_and_proxy_vouches_for_them() {
        let known = [
            "ws://127.0.0.1:9944",
            "ws://10.0.0.7:9944",
            "ws://subtensor:9944",
            "https://203.0.113.9",
            "https://own.example",
            "https://direct.example",
            "wss://chain.example/a-token",
        ];
        let network = network(
            &known,
            Matcher::builder()
                .all("http://proxy:3128")
                .no("direct.example")
                .build(),
        );
        let places = network.places_like(&root_of("https://store.example/a").unwrap(), &campaign());
        assert_eq!(places, [Url::parse("https://chain.example/").unwrap()]);
    }

    #[tokio::test]
    async fn a_dead_proxy_is_the_nodes_fault_and_a_dead_url_with_no_proxy_is_not() {
        let dead = "http://127.0.0.1:9/patches/a";
        let proxied = network(&[], Matcher::builder().http("http://127.0.0.1:1").build());
        for heard in [
            Heard::Refusal,
            Heard::Nothing,
            Heard::Answer(StatusCode::BAD_GATEWAY),
        ] {
            assert!(!proxied.is_known_to_work(&campaign(), dead, heard).await);
            assert!(
                network(&[], Matcher::builder().build())
                    .is_known_to_work(&campaign(), dead, heard)
                    .await
            );
        }
        assert!(
            proxied
                .is_known_to_work(&campaign(), dead, Heard::Answer(StatusCode::NOT_FOUND))
                .await
        );
    }
}
