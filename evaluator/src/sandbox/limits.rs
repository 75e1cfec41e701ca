//! What every container is denied, and the limits of one that runs a patch.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use bollard::models::{HostConfig, Mount, MountType, ResourcesUlimits};
use scrutineer_config::{DockerSettings, Engine};

/// For the node's own helpers. A campaign sets the limit of what runs a patch.
const PROCESS_LIMIT: i64 = 16_384;

/// In bytes, as Docker takes sizes.
pub(crate) fn mebibytes(count: u32) -> i64 {
    i64::from(count) << 20
}

/// No capabilities, a read-only root, and a limit on processes.
pub(crate) fn locked_down() -> HostConfig {
    HostConfig {
        cap_drop: Some(vec!["ALL".into()]),
        readonly_rootfs: Some(true),
        pids_limit: Some(PROCESS_LIMIT),
        ipc_mode: Some("private".into()),
        ..Default::default()
    }
}

/// As [`locked_down`], with the campaign's limits on memory and processes.
pub(crate) fn confined(engine: &Engine, settings: &DockerSettings) -> HostConfig {
    // The host's own handler would write a core dump, outside every limit.
    let mut ulimits = vec![ulimit("core", 0)];
    if let Some(limit) = engine.locked_memory_mib {
        ulimits.push(ulimit("memlock", mebibytes(limit)));
    }

    HostConfig {
        runtime: settings.runtime.clone(),
        memory: Some(mebibytes(engine.memory_mib)),
        // Docker counts memory and swap together here, so this allows no swap.
        memory_swap: Some(mebibytes(engine.memory_mib)),
        shm_size: Some(mebibytes(engine.shared_memory_mib)),
        pids_limit: Some(engine.max_processes.into()),
        ulimits: Some(ulimits),
        ..locked_down()
    }
}

pub(crate) fn ulimit(name: &str, limit: i64) -> ResourcesUlimits {
    ResourcesUlimits {
        name: Some(name.into()),
        soft: Some(limit),
        hard: Some(limit),
    }
}

/// Variables, as Docker takes them.
pub(crate) fn assignments(variables: &BTreeMap<String, String>) -> Vec<String> {
    variables
        .iter()
        .map(|(name, value)| format!("{name}={value}"))
        .collect()
}

/// In memory, and gone with the container.
pub(crate) fn scratch_folders(engine: &Engine) -> HashMap<String, String> {
    let options = format!(
        "rw,exec,nosuid,nodev,mode=1777,size={}m",
        engine.scratch_mib
    );
    engine
        .cache_paths
        .iter()
        .cloned()
        .chain(["/tmp".into()])
        .map(|path| (path, options.clone()))
        .collect()
}

pub(crate) fn bind(source: &Path, target: &str, read_only: bool) -> Mount {
    Mount {
        typ: Some(MountType::BIND),
        source: Some(source.to_string_lossy().into()),
        target: Some(target.into()),
        read_only: Some(read_only),
        ..Default::default()
    }
}
