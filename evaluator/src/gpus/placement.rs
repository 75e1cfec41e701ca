//! Keeps an engine's cores and memory on the NUMA nodes of its GPUs. An engine in a sandbox cannot
//! do so itself.

use std::collections::BTreeSet;
use std::path::Path;

use super::Gpu;

const SYSTEM: &str = "/sys/devices/system";
/// An engine wants one core for each GPU, one for its server and one for its scheduler.
const CORES_BESIDE_GPUS: usize = 2;

/// Both are lists such as `0,1,2`. `None` leaves the choice to the kernel.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Placement {
    pub cores: Option<String>,
    pub memory_nodes: Option<String>,
}

/// The host's NUMA nodes.
pub(super) struct Topology {
    nodes: Vec<Node>,
}

struct Node {
    number: u16,
    cores: BTreeSet<u16>,
    memory_mib: u64,
}

impl Topology {
    pub fn of_this_host() -> Self {
        let entries = std::fs::read_dir(format!("{SYSTEM}/node"))
            .into_iter()
            .flatten()
            .flatten();
        Self {
            nodes: entries
                .filter_map(|entry| Node::read(&entry.path()))
                .collect(),
        }
    }

    /// `allowed` is empty where an engine may use every core. `memory_mib` is what all slots
    /// together may use.
    pub fn place(&self, allowed: &[u16], gpus: &[Gpu], memory_mib: u64) -> Placement {
        let mut near = near_cores(gpus);
        near.retain(|core| allowed.is_empty() || allowed.contains(core));
        let near_nodes = Vec::from_iter(
            self.nodes
                .iter()
                .filter(|node| !node.cores.is_disjoint(&near)),
        );

        let has_far_nodes = near_nodes.len() < self.nodes.len();
        // Far cores are better than too few.
        let are_enough =
            near.len() == allowed.len() || near.len() >= gpus.len() + CORES_BESIDE_GPUS;
        if !has_far_nodes || !are_enough || near.is_empty() {
            return Placement {
                cores: comma_list(allowed.iter().copied()),
                memory_nodes: None,
            };
        }

        // Bound to too little memory, an engine would be killed. Unbound, it still fills the near
        // nodes first.
        let has_room = near_nodes.iter().map(|node| node.memory_mib).sum::<u64>() >= memory_mib;
        let memory_nodes =
            comma_list(near_nodes.iter().map(|node| node.number)).filter(|_| has_room);
        Placement {
            cores: comma_list(near),
            memory_nodes,
        }
    }
}

impl Node {
    fn read(folder: &Path) -> Option<Self> {
        let number = number_in_name(folder, "node")?;
        let entries = std::fs::read_dir(folder).ok()?.flatten();
        let cores = entries
            .filter_map(|entry| number_in_name(&entry.path(), "cpu"))
            .collect();

        let meminfo = std::fs::read_to_string(folder.join("meminfo")).ok()?;
        let (_, after_label) = meminfo.split_once("MemTotal:")?;
        let total_kib: u64 = after_label.split_whitespace().next()?.parse().ok()?;
        Some(Self {
            number,
            cores,
            memory_mib: total_kib >> 10,
        })
    }
}

/// The 3 of `…/cpu3`.
fn number_in_name(path: &Path, kind: &str) -> Option<u16> {
    path.file_name()?.to_str()?.strip_prefix(kind)?.parse().ok()
}

fn near_cores(gpus: &[Gpu]) -> BTreeSet<u16> {
    gpus.iter()
        .flat_map(|gpu| gpu.near_cores.iter().copied())
        .collect()
}

fn comma_list(numbers: impl IntoIterator<Item = u16>) -> Option<String> {
    let list = Vec::from_iter(numbers.into_iter().map(|number| number.to_string())).join(",");
    Some(list).filter(|list| !list.is_empty())
}

/// `count` of the `free` cores: those near the GPUs first, and the threads of one core together.
pub(super) fn nearest_cores(mut free: Vec<u16>, count: usize, gpus: &[Gpu]) -> Vec<u16> {
    let near = near_cores(gpus);
    free.sort_by_cached_key(|core| (!near.contains(core), topology_order(*core)));
    free.truncate(count);
    free
}

/// In this order the threads of one core, and the cores of one socket, lie together.
fn topology_order(core: u16) -> [Option<u32>; 2] {
    ["physical_package_id", "thread_siblings_list"].map(|name| {
        let text =
            std::fs::read_to_string(format!("{SYSTEM}/cpu/cpu{core}/topology/{name}")).ok()?;
        text.split([',', '-', '\n']).next()?.parse().ok()
    })
}

/// The first `count` that share a NUMA node or, if no node has so many, the first `count`.
pub(super) fn close_together<'a>(fit: &[&'a Gpu], count: usize) -> Option<Vec<&'a Gpu>> {
    for gpu in fit {
        let mut neighbours = fit.to_vec();
        neighbours.retain(|other| other.near_cores == gpu.near_cores);
        if neighbours.len() >= count {
            neighbours.truncate(count);
            return Some(neighbours);
        }
    }
    fit.get(..count).map(Vec::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn two_sockets() -> Topology {
        let node = |number: u16| Node {
            number,
            cores: (number * 4..number * 4 + 4).collect(),
            memory_mib: 1000,
        };
        Topology {
            nodes: vec![node(0), node(1)],
        }
    }

    fn gpu_on(node: u16) -> Gpu {
        Gpu {
            near_cores: (node * 4..node * 4 + 4).collect(),
            ..Gpu::default()
        }
    }

    fn placed(allowed: &[u16], nodes: &[u16], memory_mib: u64) -> [String; 2] {
        let gpus = Vec::from_iter(nodes.iter().copied().map(gpu_on));
        let placement = two_sockets().place(allowed, &gpus, memory_mib);
        [placement.cores, placement.memory_nodes].map(Option::unwrap_or_default)
    }

    #[test]
    fn an_engine_gets_the_cores_and_memory_of_its_gpus_node() {
        assert_eq!(placed(&[], &[1], 1000), ["4,5,6,7", "1"]);
        assert_eq!(placed(&[1, 2, 3, 4, 5, 6], &[0], 1000), ["1,2,3", "0"]);
        assert_eq!(placed(&[6, 7], &[1], 1000), ["6,7", "1"]);
    }

    #[test]
    fn nearness_never_starves_an_engine() {
        assert_eq!(placed(&[], &[1], 1001), ["4,5,6,7", ""]);
        assert_eq!(placed(&[3, 4, 5, 6], &[0], 1000), ["3,4,5,6", ""]);
        assert_eq!(placed(&[], &[0, 1], 1000), ["", ""]);
        assert_eq!(placed(&[2, 3], &[], 1000), ["2,3", ""]);
    }

    #[test]
    fn a_slot_takes_near_cores_first_and_gpus_that_share_a_node() {
        let mut cores = nearest_cores((0..8).collect(), 4, &[gpu_on(1)]);
        cores.sort();
        assert_eq!(cores, [4, 5, 6, 7]);

        let [left, right] = [0, 1].map(gpu_on);
        assert_eq!(
            close_together(&[&left, &right, &right], 2),
            Some(vec![&right, &right])
        );
        assert_eq!(
            close_together(&[&left, &right], 2),
            Some(vec![&left, &right])
        );
        assert_eq!(close_together(&[&left], 2), None);
    }
}
