//! A manifest's `[engine]`: what is patched, and how it is built and run.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::terms::is_default;
use crate::validate::{is_plain_relative, require, within};
use crate::{CampaignId, Digest, GitCommit};

/// The most that any size of memory or disk may be: 16 TiB.
const MOST_MIB: u32 = 16_777_216;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum EngineKind {
    Vllm,
    Sglang,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Engine {
    pub kind: EngineKind,
    /// `name@sha256:…`, or the `sha256:…` id of a local image.
    pub base_image: String,
    /// Absent when the baseline commit is made from the image's own files.
    #[serde(default)]
    pub repository: Option<String>,
    pub baseline_commit: GitCommit,
    /// Earlier winners, whose patches the baseline includes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub inherits: Option<Inheritance>,
    /// The folder of the image that patch paths start from.
    pub source_root: String,
    /// The parts of the source root that make up the baseline.
    pub source_paths: Vec<String>,
    /// Run once, on the baseline alone and with a network, for what `install` needs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub fetch: Vec<String>,
    /// Run for the baseline, and for each patch that changes more than Python modules.
    #[serde(default)]
    pub install: Vec<String>,
    /// Where `install` finds ccache's or sccache's folder.
    #[serde(default, skip_serializing_if = "is_default")]
    pub compiler_cache: Option<String>,
    /// Whether changed modules are imported before a patch is queued.
    #[serde(default = "yes", skip_serializing_if = "is_yes")]
    pub import_check: bool,
    /// See [`Self::interpreter`] for the default.
    #[serde(default, skip_serializing_if = "is_default")]
    python: Option<String>,
    pub entrypoint: Vec<String>,
    #[serde(default)]
    pub args: Vec<String>,
    /// Added to `args` for teacher forcing.
    #[serde(default)]
    pub scorer_args: Vec<String>,
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    /// Filled by one untimed start of each image. Every timed start gets a private copy.
    #[serde(default)]
    pub cache_paths: Vec<String>,
    #[serde(default = "nobody")]
    pub user: String,
    pub memory_mib: u32,
    #[serde(default = "usual::<1024>")]
    pub shared_memory_mib: u32,
    /// The size of `/tmp` and of each cache path.
    #[serde(default = "usual::<1024>")]
    pub scratch_mib: u32,
    #[serde(default = "usual::<32_768>", skip_serializing_if = "is::<32_768>")]
    pub build_disk_mib: u32,
    /// Threads count as processes.
    #[serde(default = "usual::<16_384>", skip_serializing_if = "is::<16_384>")]
    pub max_processes: u32,
    /// How much memory an engine may lock. Docker's own limit holds if none is given.
    #[serde(default, skip_serializing_if = "is_default")]
    pub locked_memory_mib: Option<u32>,
}

/// Earlier winners' patches, which a baseline has on top of its base image.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Inheritance {
    /// The commit that the base image holds.
    pub origin_commit: GitCommit,
    /// Oldest first.
    pub patches: Vec<InheritedPatch>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct InheritedPatch {
    pub file: String,
    pub hash: Digest,
    /// The campaign in which it won.
    #[serde(default, skip_serializing_if = "is_default")]
    pub campaign: Option<CampaignId>,
}

impl Engine {
    /// The commit that the base image holds.
    pub fn origin_commit(&self) -> GitCommit {
        self.inherits
            .as_ref()
            .map_or(self.baseline_commit, |inherits| inherits.origin_commit)
    }

    /// The hash of the terms that decide what a build of the baseline makes. A calibration changes
    /// none of them.
    pub fn build_hash(&self) -> Digest {
        let inherited = self.inherited_patches().iter();
        let inputs = BuildInputs {
            base_image: &self.base_image,
            origin_commit: self.origin_commit(),
            baseline_commit: self.baseline_commit,
            inherited: inherited.map(|patch| patch.hash).collect(),
            source_root: &self.source_root,
            source_paths: &self.source_paths,
            fetch: &self.fetch,
            install: &self.install,
            compiler_cache: self.compiler_cache.as_deref(),
            env: &self.env,
        };
        Digest::of(json!(inputs).to_string())
    }

    /// The value that `args` last gives to any of these flags, as `--flag value` or `--flag=value`.
    pub fn flag(&self, flags: &[&str]) -> Option<&str> {
        let words: Vec<&str> = self
            .args
            .iter()
            .flat_map(|argument| argument.splitn(2, '='))
            .collect();
        let flag_and_value = words.windows(2).rfind(|pair| flags.contains(&pair[0]))?;
        Some(flag_and_value[1])
    }

    /// Whether teacher forcing takes a start of its own. A baseline with miners' code in it never
    /// judges output.
    pub fn needs_a_scorer(&self) -> bool {
        !self.scorer_args.is_empty() || self.inherits.is_some()
    }

    /// The engine's own Python: `python`, or the entry point if that is a Python, or `python3`.
    pub fn interpreter(&self) -> &str {
        let from_entrypoint = self.entrypoint.first().filter(|program| is_python(program));
        self.python
            .as_ref()
            .or(from_entrypoint)
            .map_or("python3", String::as_str)
    }

    /// The digest that `base_image` is pinned to.
    pub(crate) fn image_digest(&self) -> Option<Digest> {
        self.base_image.rsplit('@').next()?.parse().ok()
    }

    /// Oldest first.
    pub fn inherited_patches(&self) -> &[InheritedPatch] {
        match &self.inherits {
            Some(inherits) => &inherits.patches,
            None => &[],
        }
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        require(
            self.image_digest().is_some(),
            "engine.base_image",
            "must be pinned: `name@sha256:…`, or a local image's `sha256:…` id",
        )?;
        self.check_absolute_paths()?;
        if let Some(inherits) = &self.inherits {
            within("engine.inherits.patches", inherits.patches.len(), 1..=1000)?;
        }

        within("engine.build_disk_mib", self.build_disk_mib, 1..=MOST_MIB)?;
        within("engine.max_processes", self.max_processes, 8..=4_194_304)?;

        let are_inside_root = self.source_paths.iter().all(|path| is_plain_relative(path));
        require(
            !self.source_paths.is_empty() && are_inside_root,
            "engine.source_paths",
            "must name folders inside `source_root`, such as \"vllm\"",
        )?;
        require(!self.entrypoint.is_empty(), "engine.entrypoint", "is empty")?;
        let are_names_valid = self
            .env
            .keys()
            .all(|name| !name.is_empty() && !name.contains('='));
        require(
            are_names_valid,
            "engine.env",
            "has a name that is empty or holds `=`",
        )?;

        within("engine.memory_mib", self.memory_mib, 32..=MOST_MIB)?;
        if let Some(locked) = self.locked_memory_mib {
            within("engine.locked_memory_mib", locked, 1..=self.memory_mib)?;
        }
        within(
            "engine.shared_memory_mib",
            self.shared_memory_mib,
            1..=MOST_MIB,
        )?;
        within("engine.scratch_mib", self.scratch_mib, 1..=MOST_MIB)
    }

    fn check_absolute_paths(&self) -> Result<(), String> {
        require(
            is_plain_absolute(&self.source_root),
            "engine.source_root",
            "must be an absolute path such as /src",
        )?;
        require(
            self.cache_paths.iter().all(|path| is_plain_absolute(path)),
            "engine.cache_paths",
            "must be absolute paths such as /cache",
        )?;
        require(
            self.compiler_cache.as_deref().is_none_or(is_plain_absolute),
            "engine.compiler_cache",
            "must be an absolute path such as /ccache",
        )
    }
}

fn is_python(program: &str) -> bool {
    let file_name = program.rsplit('/').next();
    file_name.is_some_and(|name| name.starts_with("python"))
}

fn is_plain_absolute(path: &str) -> bool {
    path.strip_prefix('/').is_some_and(is_plain_relative)
}

/// What [`Engine::build_hash`] covers.
#[derive(Serialize)]
struct BuildInputs<'a> {
    base_image: &'a str,
    origin_commit: GitCommit,
    baseline_commit: GitCommit,
    inherited: Vec<Digest>,
    source_root: &'a str,
    source_paths: &'a [String],
    fetch: &'a [String],
    install: &'a [String],
    compiler_cache: Option<&'a str>,
    env: &'a BTreeMap<String, String>,
}

fn yes() -> bool {
    true
}

fn is_yes(term: &bool) -> bool {
    *term
}

fn nobody() -> String {
    "65534:65534".into()
}

/// Serde takes a default only as the name of a function, so the value rides in that name.
fn usual<const VALUE: u32>() -> u32 {
    VALUE
}

fn is<const VALUE: u32>(term: &u32) -> bool {
    *term == VALUE
}

#[cfg(test)]
mod tests {
    use crate::Campaign;

    #[test]
    fn a_bad_size_of_memory_is_blamed_on_its_own_key() {
        let sample = include_str!("../tests/format-2.toml");
        for (keys, message) in [
            ("memory_mib = 0", "`engine.memory_mib` is 0"),
            (
                "memory_mib = 0\nlocked_memory_mib = 64",
                "`engine.memory_mib` is 0",
            ),
            (
                "memory_mib = 32\nlocked_memory_mib = 64",
                "`engine.locked_memory_mib` is 64",
            ),
        ] {
            let manifest = sample.replace("memory_mib = 1024", keys);
            let refusal = Campaign::parse(&manifest, "test".as_ref()).unwrap_err();
            assert!(refusal.to_string().contains(message), "{refusal}");
        }
    }
}
