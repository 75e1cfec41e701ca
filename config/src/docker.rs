//! How a host runs builds and engines: its Docker, and its share-out of cores and GPUs.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::validate::{require, within};

const MOST_SLOTS: u16 = 64;
/// An engine wants a core for each GPU, and these two more: for its server and its scheduler.
const CORES_BESIDE_GPUS: usize = 2;

/// How this host runs builds and engines, and how it shares its cores and GPUs among them.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
#[non_exhaustive]
pub struct DockerSettings {
    /// The address of a Docker daemon on this host, in the form of `DOCKER_HOST`. By default it is
    /// that variable, or else Docker's usual socket.
    pub host: Option<String>,
    /// The cores on which engines run, such as `"2-15"` or `"0,2-5"`. Without this key, they share
    /// all cores with the node.
    ///
    /// The node keeps the clock, and a timing counts for nothing if it gets too little CPU. So
    /// leave it a core outside this list, or two if its server is public.
    pub engine_cpus: Option<String>,
    /// The indices or UUIDs of the GPUs that engines may get, such as `["0", "1"]`. With none
    /// listed, they may get any. MIG slices are not supported.
    pub gpus: Vec<String>,
    /// The cores on which builds run while engines are being timed, such as `"0-1"`. It needs an
    /// `engine_cpus` that shares no core with it, and the node then keeps off the engines' cores
    /// too. Without this key, builds and rounds take turns.
    ///
    /// A build still shares memory bandwidth, caches and the disk with the engines, and Docker's
    /// own daemon is not kept off their cores. So a hostile build can disturb a rival's timing. To
    /// rule that out, set neither this key nor `slots`.
    pub build_cpus: Option<String>,
    /// The most rounds that run side by side, as far as the GPUs allow. Each has a slot to itself,
    /// which is a campaign's `hardware.gpu_count` GPUs and an equal share of `engine_cpus`.
    ///
    /// By default there is one. With `build_cpus`, there are as many as fit while each gets a core
    /// for every GPU and two more. A campaign with no GPU still gets one.
    ///
    /// More than one needs `build_cpus`, and a core of `engine_cpus` for each. They are also
    /// allowed with no `engine_cpus` at all, but that is only for tests: all then share every core,
    /// so a patch can slow its rivals. Slots always share memory bandwidth, power and cooling, so
    /// calibrate on a host that is as busy as it will be.
    #[schemars(range(min = 1, max = MOST_SLOTS))]
    pub slots: Option<u16>,
    /// The name of an OCI runtime that Docker knows, such as gVisor's, for every container that
    /// runs a patch. By default it is Docker's own, and no other has been tested. An engine shares
    /// another container's network namespace, so gVisor needs its `--network=host` mode.
    pub runtime: Option<String>,
    /// A host and a path with no scheme, such as `registry.example/scrutineer`. Each patch's image
    /// is pushed under it, as `<campaign id>:<patch hash>`. Images hold miners' patches, so keep
    /// the registry private. Without this key, images stay on this host.
    ///
    /// The login is `user:password` in `SCRUTINEER_REGISTRY_LOGIN`, or else the one that
    /// `docker login` has saved. If a push fails, the submission waits until one succeeds. The node
    /// removes nothing from the registry.
    pub registry: Option<String>,
    /// The Docker network on which a campaign's `engine.fetch` runs. No patch ever gets a network.
    pub fetch_network: String,
}

impl Default for DockerSettings {
    fn default() -> Self {
        Self {
            host: None,
            engine_cpus: None,
            gpus: Vec::new(),
            build_cpus: None,
            slots: None,
            runtime: None,
            registry: None,
            fetch_network: "bridge".into(),
        }
    }
}

impl DockerSettings {
    /// Builds that have no cores of their own take turns with engines on theirs.
    pub fn cpus_for_builds(&self) -> Option<String> {
        self.build_cpus.clone().or(self.engine_cpus.clone())
    }

    /// Empty if engines may run on every core.
    pub fn engine_cores(&self) -> impl Iterator<Item = u16> {
        let cores = self.engine_cpus.as_deref().and_then(parse_cores);
        cores.unwrap_or_default().into_iter()
    }

    /// The engines' cores, if they are kept for engines alone.
    pub fn reserved_cores(&self) -> impl Iterator<Item = u16> {
        self.engine_cores().filter(|_| self.build_cpus.is_some())
    }

    /// How many slots a host has for a campaign whose engine takes `gpus_per_slot`, if it has
    /// `usable_gpus` of that campaign's model.
    ///
    /// Unless `slots` says otherwise there is one, or as many as fit where engines have cores to
    /// themselves.
    pub fn slots_for(&self, gpus_per_slot: u16, usable_gpus: usize) -> usize {
        let gpus_per_slot = usize::from(gpus_per_slot);
        let wanted = match self.slots {
            Some(slots) => usize::from(slots),
            None if gpus_per_slot == 0 => 1,
            None => {
                let cores_per_slot = gpus_per_slot + CORES_BESIDE_GPUS;
                let by_cores = self.reserved_cores().count() / cores_per_slot;
                by_cores.min(usize::from(MOST_SLOTS))
            }
        };
        let by_gpus = usable_gpus.checked_div(gpus_per_slot).unwrap_or(usize::MAX);
        wanted.min(by_gpus).max(1)
    }

    /// The most slots that any campaign could have on this host.
    pub fn most_slots(&self) -> usize {
        self.slots_for(1, usize::MAX)
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        within("docker.slots", self.slots.unwrap_or(1), 1..=MOST_SLOTS)?;
        self.check_cores()?;
        require(
            self.registry.as_deref().is_none_or(is_registry_with_host),
            "docker.registry",
            "must be a host and a path with no scheme, such as registry.example/scrutineer",
        )
    }

    fn check_cores(&self) -> Result<(), String> {
        let engine_cores = listed_cores("docker.engine_cpus", self.engine_cpus.as_deref())?;
        let build_cores = listed_cores("docker.build_cpus", self.build_cpus.as_deref())?;
        if let Some(build_cores) = build_cores {
            let are_apart = engine_cores.is_some_and(|cores| cores.is_disjoint(&build_cores));
            require(
                are_apart,
                "docker.build_cpus",
                "needs a `docker.engine_cpus` that shares no core with it",
            )?;
        }

        let slots = usize::from(self.slots.unwrap_or(1));
        if slots > 1 && self.engine_cpus.is_some() {
            let rule = "needs a core of `docker.engine_cpus` for each slot, \
                        and `docker.build_cpus` for the rest";
            require(self.reserved_cores().count() >= slots, "docker.slots", rule)?;
        }
        Ok(())
    }
}

/// Docker would take a name with no host for one on its public hub, and patches are private.
fn is_registry_with_host(name: &str) -> bool {
    let host = name.split('/').next().unwrap_or(name);
    let names_a_host = host.contains(['.', ':']) || host == "localhost";
    let is_plain = !name.contains("//") && !name.ends_with('/') && !name.contains(['@', ' ']);
    names_a_host && is_plain
}

/// The cores of the setting `key`, or `None` if it is unset.
fn listed_cores(key: &str, list: Option<&str>) -> Result<Option<BTreeSet<u16>>, String> {
    let Some(list) = list else {
        return Ok(None);
    };
    let cores = parse_cores(list);
    require(cores.is_some(), key, "must list cores, such as \"0,2-5\"")?;
    Ok(cores)
}

/// Reads a list such as `0,2-5`.
fn parse_cores(list: &str) -> Option<BTreeSet<u16>> {
    let mut ranges = Vec::new();
    for part in list.split(',') {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        let first: u16 = first.parse().ok()?;
        let last: u16 = last.parse().ok()?;
        if first > last {
            return None;
        }
        ranges.push(first..=last);
    }

    // Each range goes on from the highest core so far, so that many wide ones that overlap cost no
    // more than one.
    ranges.sort_by_key(|range| *range.start());
    let mut cores: BTreeSet<u16> = BTreeSet::new();
    for range in ranges {
        let (first, last) = range.into_inner();
        let highest = cores.last().copied().unwrap_or(0);
        cores.extend(first.max(highest)..=last);
    }
    Some(cores)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_of_cores_may_overlap_and_come_in_any_order() {
        let cores = BTreeSet::from([0, 2, 3, 4, 5, 6, 9]);
        assert_eq!(parse_cores("9,4-6,2-5,3,0"), Some(cores));
    }

    #[test]
    fn a_long_list_of_cores_is_read_to_its_end() {
        let long = "0-60000,".repeat(5000);
        let cores = parse_cores(&format!("{long}65535")).unwrap();
        assert_eq!(cores.len(), 60_002);
        assert_eq!(parse_cores(&format!("{long}many")), None);
    }
}
