//! How a host runs builds and engines: its Docker, and its share-out of cores and GPUs.

use serde::Deserialize;

use crate::validate::{self, require, within};

const MOST_SLOTS: u16 = 64;
/// An engine wants one for each GPU, one for its server and one for its scheduler.
const CORES_BESIDE_GPUS: usize = 2;

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, default)]
#[non_exhaustive]
pub struct DockerSettings {
    /// As `DOCKER_HOST`, which is the default.
    pub host: Option<String>,
    /// The cores that engines run on, such as `2-15`. Unset, they share all cores with the node.
    pub engine_cpus: Option<String>,
    /// The indices or UUIDs of the GPUs to use. Unset, any may be.
    pub gpus: Vec<String>,
    /// Cores apart from the engines', on which builds run beside rounds. Unset, the two take turns.
    pub build_cpus: Option<String>,
    /// The most rounds that run side by side. See [`Self::slots_for`] for the default.
    pub slots: Option<u16>,
    /// An OCI runtime that Docker knows, such as gVisor's, for every container that runs a patch.
    pub runtime: Option<String>,
    /// Built images are pushed under this name, such as `registry.example/scrutineer`.
    pub registry: Option<String>,
    /// The Docker network of a campaign's `engine.fetch`.
    pub fetch_network: String,
}

impl Default for DockerSettings {
    fn default() -> Self {
        let [host, engine_cpus, build_cpus, runtime, registry] = Default::default();
        let (gpus, slots, fetch_network) = (Vec::new(), None, "bridge".into());
        Self {
            host,
            engine_cpus,
            gpus,
            build_cpus,
            slots,
            runtime,
            registry,
            fetch_network,
        }
    }
}

impl DockerSettings {
    pub fn cpus_for_builds(&self) -> Option<String> {
        self.build_cpus.clone().or(self.engine_cpus.clone())
    }

    /// None if engines may run on every core.
    pub fn engine_cores(&self) -> impl Iterator<Item = u16> {
        self.engine_cpus
            .iter()
            .filter_map(|list| validate::cores("", list).ok())
            .flatten()
    }

    /// The engines' cores, if they are kept for engines alone.
    pub fn reserved_cores(&self) -> impl Iterator<Item = u16> {
        self.engine_cores().filter(|_| self.build_cpus.is_some())
    }

    /// How many slots a host with `gpus` of a campaign's model has for it.
    ///
    /// Unless `slots` says otherwise there is one, or as many as fit where engines have cores to themselves.
    pub fn slots_for(&self, gpu_count: u16, gpus: usize) -> usize {
        let (each, cores) = (usize::from(gpu_count), self.reserved_cores().count());
        let by_cores = if each == 0 {
            1
        } else {
            (cores / (each + CORES_BESIDE_GPUS)).min(MOST_SLOTS.into())
        };
        self.slots
            .map_or(by_cores, usize::from)
            .min(gpus.checked_div(each).unwrap_or(usize::MAX))
            .max(1)
    }

    /// For any campaign.
    pub fn most_slots(&self) -> usize {
        self.slots_for(1, usize::MAX)
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        within("docker.slots", self.slots.unwrap_or(1), 1..=MOST_SLOTS)?;
        let engines = self
            .engine_cpus
            .as_ref()
            .map(|list| validate::cores("docker.engine_cpus", list))
            .transpose()?;
        if let Some(builds) = self
            .build_cpus
            .as_ref()
            .map(|list| validate::cores("docker.build_cpus", list))
            .transpose()?
        {
            let are_apart = engines.is_some_and(|engines| engines.is_disjoint(&builds));
            require(
                are_apart,
                "docker.build_cpus",
                "needs a `docker.engine_cpus` that shares no core with it",
            )?;
        }
        if let (Some(slots @ 2..), Some(_)) = (self.slots, &self.engine_cpus) {
            let rule = "needs a core of `docker.engine_cpus` for each slot, and `docker.build_cpus` for the rest";
            require(
                self.reserved_cores().count() >= slots.into(),
                "docker.slots",
                rule,
            )?;
        }
        // Docker would take a name with no host for one on its public hub, and patches are private.
        let names_a_host = |name: &String| {
            name.split('/')
                .next()
                .is_some_and(|host| host.contains(['.', ':']) || host == "localhost")
        };
        let is_plain = |name: &String| {
            !name.contains("//") && !name.ends_with('/') && !name.contains(['@', ' '])
        };
        let rule = "must be a host and a path with no scheme, such as registry.example/scrutineer";
        require(
            self.registry
                .iter()
                .all(|name| names_a_host(name) && is_plain(name)),
            "docker.registry",
            rule,
        )
    }
}
