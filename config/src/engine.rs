//! A manifest's `[engine]`: what is patched, and how it is built and run.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::terms::is_default;
use crate::validate::{is_plain_relative, require, within};
use crate::{CampaignId, Digest, GitCommit, SubmissionId};

/// The most that any size of memory or disk may be: 16 TiB.
const MOST_MIB: u32 = 16_777_216;
const MOST_INHERITED_PATCHES: usize = 1000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum EngineKind {
    /// The engine is vLLM.
    Vllm,
    /// The engine is SGLang.
    Sglang,
}

/// The program that miners patch, and how validators build and run it. The engine as it is given
/// here, before any miner's patch, is the baseline.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Engine {
    /// Which engine the image holds.
    pub kind: EngineKind,
    /// The container image that holds the engine. It must be pinned, as `name@sha256:…`, so that
    /// every validator runs the same bytes. A local image's `sha256:…` id works too, but only on a
    /// host that has that image.
    ///
    /// The image must have `sh`, `tar` and `xargs`. For a private registry, each validator runs
    /// `docker login` as its node's user.
    pub base_image: String,
    /// The git repository of the engine's source. The node fetches `baseline_commit` from it, and
    /// checks that the image holds each of that commit's files under `source_paths`.
    ///
    /// Without this key, the commit is made from the image's own files under `source_paths`, less
    /// `__pycache__` and `.git`. That commit has no parent, the message `baseline`, and the author
    /// and committer `baseline <baseline@invalid>` at `@0 +0000`.
    #[serde(default)]
    pub repository: Option<String>,
    /// The commit against which miners write their patches. `campaign init` works it out from the
    /// image.
    pub baseline_commit: GitCommit,
    #[serde(default, skip_serializing_if = "is_default")]
    pub inherits: Option<Inheritance>,
    /// The folder in the image from which a patch's paths start, such as `/src`. It must be an
    /// absolute path, and must not pass through a symbolic link.
    pub source_root: String,
    /// The folders inside `source_root` that hold the engine's source, such as `["vllm"]`.
    #[schemars(length(min = 1))]
    pub source_paths: Vec<String>,
    /// A command that downloads what `install` needs, as a program and its arguments. It runs once,
    /// for the baseline, and is the only step that has a network. The manifest is public, so put
    /// whatever needs a login into the base image instead.
    #[serde(default, skip_serializing_if = "is_default")]
    pub fetch: Vec<String>,
    /// A command that compiles the engine, as a program and its arguments. Without it, a change to
    /// C, C++, CUDA or Rust is not compiled in the build.
    ///
    /// It runs in `source_root`, as root and with no network. It runs for the baseline, and again
    /// for each patch that changes something other than Python modules. A module is a `.py` or
    /// `.pyi` file under a folder in which the baseline has an `__init__.py`.
    #[serde(default)]
    pub install: Vec<String>,
    /// The absolute path at which `install` finds a cache for ccache or sccache, such as `/ccache`.
    /// The baseline's build fills the cache, and a patch's build can only read it. The node sets
    /// `CCACHE_DIR` and `SCCACHE_DIR`, but `install` must call the tool itself.
    #[serde(default, skip_serializing_if = "is_default")]
    pub compiler_cache: Option<String>,
    /// Whether the modules that a patch changes are imported once after its build, with no GPU.
    /// This finds a missing module or an undefined name before any GPU time is spent.
    #[serde(default = "yes", skip_serializing_if = "is_yes")]
    #[schemars(extend("default" = yes()))]
    pub import_check: bool,
    /// The Python interpreter for the import check. By default it is the program of `entrypoint` if
    /// that is a Python, and otherwise `python3`.
    #[serde(default, skip_serializing_if = "is_default")]
    python: Option<String>,
    /// The command that starts the engine's server, such as `["vllm", "serve"]`. The node follows
    /// it with the model's path, the model's name, the host and the port, and then with `args`.
    #[schemars(length(min = 1))]
    pub entrypoint: Vec<String>,
    /// The engine's own flags, such as `["--max-model-len", "8192"]`. Leave out those that the node
    /// sets, and allow enough tokens for the longest request with its answer. `campaign check`
    /// looks for both mistakes.
    #[serde(default)]
    pub args: Vec<String>,
    /// Flags that are added to `args` when the baseline verifies a patch's answers. With any,
    /// verification takes a start of the engine to itself, called a scorer.
    ///
    /// A scorer never uses speculative decoding, which can give wrong log-probabilities with no
    /// error. The node leaves such flags of `args` out.
    #[serde(default)]
    pub scorer_args: Vec<String>,
    /// Environment variables for the engine and its builds, such as `{ PYTHONPATH = "/src" }`. For
    /// the engine they go on top of the node's own, which set `HOME=/tmp`, turn downloads off, and
    /// keep the engine on loopback. They are public, so give no token here.
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    /// The absolute paths of the folders in which the engine keeps what it compiles as it starts,
    /// such as `/tmp/.cache`. An untimed start, called a priming, fills them, and every timed start
    /// gets a private copy. FlashInfer's kernels and Python's byte code go to the first path.
    ///
    /// Autotuning can make one priming luckier than another. So a patch's timings use different
    /// primings, and each of those costs a start. Validators keep up to 16 for the baseline and for
    /// each patch in use, or one for each pair of the longest race if that is more.
    #[serde(default)]
    pub cache_paths: Vec<String>,
    /// The user and group as which the engine runs in its container, in Docker's form. The default
    /// is `nobody`.
    #[serde(default = "nobody")]
    pub user: String,
    /// How much of the host's memory a build or an engine may use, in MiB and with no swap. The
    /// files that an engine writes are kept in memory, and count too.
    #[schemars(range(min = 32, max = MOST_MIB))]
    pub memory_mib: u32,
    /// The size of the engine's `/dev/shm`, in MiB.
    #[serde(default = "usual::<1024>")]
    #[schemars(range(min = 1, max = MOST_MIB))]
    pub shared_memory_mib: u32,
    /// The size of the engine's `/tmp`, and of each of `cache_paths`, in MiB.
    #[serde(default = "usual::<1024>")]
    #[schemars(range(min = 1, max = MOST_MIB))]
    pub scratch_mib: u32,
    /// How much one build may write to disk, in MiB. The node watches the build and stops it, so a
    /// fast writer can pass the limit briefly.
    #[serde(default = "usual::<32_768>", skip_serializing_if = "is::<32_768>")]
    #[schemars(range(min = 1, max = MOST_MIB), extend("default" = 32_768))]
    pub build_disk_mib: u32,
    /// How many processes a build or an engine may have at once. Threads count as processes.
    #[serde(default = "usual::<16_384>", skip_serializing_if = "is::<16_384>")]
    #[schemars(range(min = 8, max = 4_194_304), extend("default" = 16_384))]
    pub max_processes: u32,
    /// How much memory an engine may lock, in MiB. It may not be more than `memory_mib`. Without
    /// this key, Docker's own limit holds.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 1, max = MOST_MIB))]
    pub locked_memory_mib: Option<u32>,
}

/// The patches that won earlier campaigns, which this campaign's baseline includes. `campaign next`
/// writes this table.
///
/// They are applied to the base image's source, and built as a miner's patch is.
/// `engine.baseline_commit` must be the commit that the result makes, in the form that
/// `engine.repository` describes for an image's own files.
///
/// Answers are always verified by the original engine, without these patches. Otherwise an earlier
/// winner could teach the baseline to pass its author's next patch.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Inheritance {
    /// The commit that the base image holds, before any inherited patch. It is checked against the
    /// image, as `engine.baseline_commit` is in a campaign that inherits nothing.
    pub origin_commit: GitCommit,
    #[schemars(length(min = 1, max = MOST_INHERITED_PATCHES))]
    pub patches: Vec<InheritedPatch>,
}

/// The inherited patches, oldest first.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct InheritedPatch {
    /// The path of the patch, from the manifest's folder. It is published with the campaign.
    pub file: String,
    /// The hash of the patch's bytes.
    pub hash: Digest,
    /// The id of the campaign in which the patch won, which is this one's parent. A gain that wins
    /// in both campaigns is paid in only one of them.
    ///
    /// Without this key, a parent is any campaign for the same model and GPUs to whose baseline the
    /// patch was applied.
    #[serde(default, skip_serializing_if = "is_default")]
    pub campaign: Option<CampaignId>,
    /// Where the parent's gains stack, the winners whose code the patch holds, oldest first, such as
    /// `["9000120-4", "9000871-0"]`. The patch is their whole tree, and so has none of their hashes.
    /// This key needs `campaign`.
    ///
    /// Without it, the inherited winner is the one whose own patch has `hash`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub winners: Vec<SubmissionId>,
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
            within(
                "engine.inherits.patches",
                inherits.patches.len(),
                1..=MOST_INHERITED_PATCHES,
            )?;
        }
        for (index, patch) in self.inherited_patches().iter().enumerate() {
            require(
                patch.winners.is_empty() || patch.campaign.is_some(),
                &format!("engine.inherits.patches[{index}].winners"),
                "needs `campaign`, the id of the campaign in which they won",
            )?;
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
    fn inherited_winners_need_their_campaign_and_are_hashed_only_if_there_are_any() {
        let sample = include_str!("../tests/format-2.toml");
        let with = |keys: &str| {
            let inherits = format!(
                "[engine.inherits]\norigin_commit = '{}'\n\
                 [[engine.inherits.patches]]\nfile = 'a.diff'\nhash = 'sha256:{}'\n{keys}",
                "4".repeat(40),
                "5".repeat(64)
            );
            Campaign::parse(&format!("{sample}\n{inherits}"), "test".as_ref())
        };
        let parent = "campaign = '00000000-0000-4000-8000-000000000002'";

        let plain = with(parent).unwrap();
        let named = with(&format!("{parent}\nwinners = ['7-1']")).unwrap();
        assert!(!serde_json::to_string(&plain).unwrap().contains("winners"));
        assert_ne!(named.manifest_hash(), plain.manifest_hash());

        let refusal = with("winners = ['7-1']").unwrap_err().to_string();
        assert!(refusal.contains("needs `campaign`"), "{refusal}");
    }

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
