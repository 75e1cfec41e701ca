//! The image that an owner ships: a Dockerfile that repeats a validator's build, and then serves.
//!
//! The changed files travel in an archive, so no miner's file name has to be quoted.

use std::collections::BTreeMap;
use std::path::Path;

use bollard::query_parameters::BuildImageOptions;
use futures::TryStreamExt;
use scrutineer_config::{Engine, printable};
use scrutineer_report::Failure;
use serde_json::json;

use super::step::{APPLY, archive};
use crate::engine::profile::{self, PORT, Serving};
use crate::gates::{Tree, Trees};
use crate::sandbox::{Docker, Role, TarEntry, tar_of};
use crate::{Evaluator, OrHostFault};

const DOCKERFILE: &str = "Dockerfile";
const CHANGES: &str = "changes.tar";
const EVERY_ADDRESS: &str = "0.0.0.0";
const LONGEST_LINE: usize = 1000;

/// All that `docker build` needs besides the base image.
pub struct BuildContext {
    dockerfile: String,
    changes: Vec<u8>,
}

impl BuildContext {
    /// Those of [`Self::files`].
    pub const FILE_NAMES: [&'static str; 2] = [DOCKERFILE, CHANGES];

    /// For an image whose source is `tree`.
    pub async fn of(engine: &Engine, trees: &Trees, tree: &Tree) -> Result<Self, Failure> {
        let changes = trees.changes(tree).await?;
        let is_native = changes.iter().any(|change| !change.is_module);
        Ok(Self {
            dockerfile: dockerfile(engine, changes.len(), is_native),
            changes: archive(&changes)?,
        })
    }

    /// Each with its name.
    pub fn files(&self) -> [(&'static str, &[u8]); 2] {
        [
            (DOCKERFILE, self.dockerfile.as_bytes()),
            (CHANGES, self.changes.as_slice()),
        ]
    }
}

impl Evaluator {
    /// The image has none of the node's labels, so no clean-up removes it.
    pub async fn build_release(
        &self,
        engine: &Engine,
        context: &BuildContext,
        tag: &str,
    ) -> Result<(), Failure> {
        let docker = self.docker_for(Role::Assets).await?;
        let base_image = docker.pull_if_missing(&engine.base_image).await?;
        refuse_source_in_a_volume(&docker, &base_image, engine).await?;

        let network = if engine.fetch.is_empty() {
            "none".to_owned()
        } else {
            self.settings.docker.fetch_network.clone()
        };
        let options = BuildImageOptions {
            t: Some(tag.to_owned()),
            networkmode: Some(network),
            forcerm: true,
            ..Default::default()
        };
        let files = context.files();
        let files = tar_of(files.map(|(name, content)| TarEntry::file(name, content)))?;

        let body = bollard::body_full(files.into());
        let progress = docker.api.build_image(options, None, Some(body));
        let mut progress = std::pin::pin!(progress);
        let doing = "build the image";
        while let Some(news) = progress.try_next().await.or_host_fault(doing)? {
            let printed = news.stream.unwrap_or_default();
            for line in printed.lines().filter(|line| !line.trim().is_empty()) {
                tracing::info!("{}", printable(line, LONGEST_LINE));
            }
        }
        Ok(())
    }
}

/// Docker's classic builder drops what a step writes to a volume, so the patches would be lost.
async fn refuse_source_in_a_volume(
    docker: &Docker,
    base_image: &str,
    engine: &Engine,
) -> Result<(), Failure> {
    let config = docker.image(base_image).await?.and_then(|it| it.config);
    let volumes = config.and_then(|it| it.volumes).unwrap_or_default();
    for path in &engine.source_paths {
        let source = Path::new(&engine.source_root).join(path);
        let overlaps = |it: &&String| source.starts_with(it) || Path::new(it).starts_with(&source);
        if let Some(volume) = volumes.iter().find(overlaps) {
            return Err(Failure::host(format!(
                "the base image has source in its volume {volume}, which only BuildKit can change"
            )));
        }
    }
    Ok(())
}

/// The steps are a validator's, in its order, so the image is the engine that was timed.
fn dockerfile(engine: &Engine, changed_files: usize, is_native: bool) -> String {
    let building = Variables::of(engine.env.clone());
    let mut lines = vec![
        format!("# The campaign's engine, with {changed_files} changed file(s) from {CHANGES}."),
        "# report.md says which patches those hold.".to_owned(),
        format!("ARG BASE={}", quoted(&engine.base_image)),
        "FROM ${BASE}".to_owned(),
        "USER 0:0".to_owned(),
        format!("WORKDIR {}", engine.source_root),
    ];
    lines.extend(building.instructions());

    let run = |script: &str, command: &[String]| {
        let script = format!("{script}{}exec \"$@\"", compiler_cache(engine));
        let shell = ["sh", "-c", script.as_str(), "sh"].map(String::from);
        format!(
            "RUN {}",
            building.exec_form(&[&shell[..], command].concat())
        )
    };
    for command in [&engine.fetch, &engine.install] {
        if !command.is_empty() {
            lines.push(run("", command.as_slice()));
        }
    }
    if changed_files > 0 {
        let install: &[String] = if is_native { &engine.install } else { &[] };
        lines.push(format!("ADD {CHANGES} /"));
        lines.push(run(APPLY, install));
    }
    lines.push(open_scratch_folders(engine));

    let serving = Variables::of(profile::environment(engine));
    let command = profile::timed_command(engine, Serving::IN_A_SANDBOX, EVERY_ADDRESS);
    lines.extend(serving.instructions());
    lines.extend([
        format!("USER {}", quoted(&engine.user)),
        "WORKDIR /tmp".to_owned(),
        format!("EXPOSE {PORT}"),
        format!("ENTRYPOINT {}", serving.exec_form(&command)),
        "CMD []".to_owned(),
    ]);
    lines.join("\n") + "\n"
}

/// The step that lets the engine's user write wherever the sandbox does. The sandbox mounts these
/// folders empty, but here the install may have left root's files in them.
fn open_scratch_folders(engine: &Engine) -> String {
    let script = r#"mkdir -p "$@" && chmod -R a+rwX "$@" && chmod 1777 "$@""#;
    let mut words = vec!["sh", "-c", script, "sh", "/tmp"];
    words.extend(engine.cache_paths.iter().map(String::as_str));
    format!("RUN {}", json!(words))
}

/// The lines of a script that give an install the cache folder which it expects.
fn compiler_cache(engine: &Engine) -> String {
    match &engine.compiler_cache {
        Some(path) => format!(
            "mkdir -p {path}\nexport CCACHE_DIR={path} SCCACHE_DIR={path} CCACHE_TEMPDIR=/tmp\n"
        ),
        None => String::new(),
    }
}

/// An environment, parted by how a Dockerfile can say it.
struct Variables {
    plain: BTreeMap<String, String>,
    /// `ENV` cannot hold these, such as a value of two lines, so `env` sets them for each command.
    awkward: BTreeMap<String, String>,
}

impl Variables {
    fn of(all: BTreeMap<String, String>) -> Self {
        let (plain, awkward) = all.into_iter().partition(|(name, value)| {
            let has_plain_name = name
                .chars()
                .all(|it| it.is_ascii_alphanumeric() || it == '_');
            has_plain_name && !value.contains(char::is_control)
        });
        Self { plain, awkward }
    }

    fn instructions(&self) -> Vec<String> {
        let mut instructions = Vec::new();
        for (name, value) in &self.plain {
            instructions.push(format!("ENV {name}={}", quoted(value)));
        }
        instructions
    }

    /// A JSON list, in which Docker expands nothing.
    fn exec_form(&self, command: &[String]) -> String {
        let mut words = Vec::new();
        if !self.awkward.is_empty() {
            words.push("env".to_owned());
        }
        for (name, value) in &self.awkward {
            words.push(format!("{name}={value}"));
        }
        words.extend_from_slice(command);
        json!(words).to_string()
    }
}

/// One word on one line, in which Docker expands nothing.
fn quoted(text: &str) -> String {
    let mut word = String::from('"');
    for character in text.chars().filter(|it| !it.is_control()) {
        if matches!(character, '"' | '\\' | '$') {
            word.push('\\');
        }
        word.push(character);
    }
    word.push('"');
    word
}

#[cfg(test)]
mod tests {
    use scrutineer_config::Campaign;

    use super::*;

    fn engine() -> Engine {
        let sample = include_str!("../../../config/tests/format-2.toml");
        Campaign::parse(sample, "sample".as_ref()).unwrap().engine
    }

    #[test]
    fn only_a_native_change_runs_the_install_again() {
        let mut engine = engine();
        engine.install = vec!["make".into()];

        let installs = [(0, false), (1, false), (1, true)].map(|(changed_files, is_native)| {
            let text = dockerfile(&engine, changed_files, is_native);
            text.matches("\"make\"").count()
        });

        assert_eq!(installs, [1, 1, 2]);
        assert!(!dockerfile(&engine, 0, false).contains("ADD"));
    }

    #[test]
    fn root_makes_the_cache_folders_after_the_last_install() {
        let mut engine = engine();
        engine.cache_paths = vec!["/cache/vllm".into(), "/other".into()];

        let text = dockerfile(&engine, 1, true);

        let (as_root, _) = text.rsplit_once("\nUSER ").unwrap();
        let last_step = as_root.lines().rfind(|it| it.starts_with("RUN ")).unwrap();
        assert!(last_step.contains("chmod 1777"), "{text}");
        assert!(last_step.ends_with(r#""/cache/vllm","/other"]"#), "{text}");
    }

    #[test]
    fn the_campaigns_flags_and_variables_stay_text() {
        let mut engine = engine();
        engine.args = vec!["--config".into(), "{\"a\": \"$b\"}".into()];
        engine.env.insert("QUOTED".into(), "\"$HOME\\".into());
        engine.env.insert("LINES".into(), "one\nRUN two".into());

        let text = dockerfile(&engine, 1, false);

        assert!(text.contains(r#"ENV QUOTED="\"\$HOME\\""#), "{text}");
        assert!(!text.contains("\nRUN two"), "{text}");
        let entrypoint = text.lines().find_map(|it| it.strip_prefix("ENTRYPOINT "));
        let words: Vec<String> = serde_json::from_str(entrypoint.unwrap()).unwrap();
        assert_eq!(words[..4], ["env", "LINES=one\nRUN two", "vllm", "serve"]);
        assert!(words.join(" ").contains("--host 0.0.0.0 --port 8000"));
        assert!(words.ends_with(&engine.args));
    }
}
