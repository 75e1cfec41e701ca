//! A reader of the manual, who types each step of a page's walk-through into a shell.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use scrutineer_tests::scrutineer;
use scrutineer_tests::world::tidy;
use serde_json::Value;
use tempfile::TempDir;
use tokio::process::{Child, Command};

/// A shell in a folder, with the steps that it has yet to run.
pub struct Reader {
    pub variables: BTreeMap<&'static str, String>,
    dir: TempDir,
    /// Each step's commands, by "page: heading".
    steps: BTreeMap<String, String>,
}

/// The page's section of that name, up to the next one.
fn walk_through(text: &str) -> &str {
    let (_, rest) = text.split_once("\n## Walk-through\n").unwrap();
    rest.split("\n## ").next().unwrap()
}

fn commands_in(step: &str) -> String {
    let blocks = step.split("```sh\n").skip(1);
    blocks
        .map(|block| block.split("```").next().unwrap())
        .collect()
}

/// A busy CI host can calibrate to limits on timing that are too loose to publish.
fn with_usable_timing_limits(commands: &str) -> String {
    let mut script = String::new();
    for line in commands.lines() {
        script += &format!("{line}\n");
        if let Some(arguments) = line.strip_prefix("scrutineer campaign calibrate ") {
            let manifest = arguments.split(' ').next().unwrap();
            let edit = "s/^latency_margin = .*/latency_margin = 20/";
            script += &format!("sed -i '{edit}' {manifest}\n");
        }
    }
    script
}

impl Reader {
    pub fn new(dir: TempDir, variables: impl Into<BTreeMap<&'static str, String>>) -> Self {
        Self {
            variables: variables.into(),
            dir,
            steps: BTreeMap::new(),
        }
    }

    /// Takes up the steps of a page's walk-through, which are its third-level headings.
    pub fn open(&mut self, page: &str, text: &str) {
        for step in walk_through(text).split("\n### ") {
            let heading = step.lines().next().unwrap_or_default();
            let commands = commands_in(step);
            if !commands.is_empty() {
                self.steps.insert(format!("{page}: {heading}"), commands);
            }
        }

        // This step only sets variables, to public networks, so the test's own take their place.
        for line in self.take(&format!("{page}: Set up")).lines() {
            let (name, _) = line.trim_start_matches("export ").split_once('=').unwrap();
            assert!(self.variables.contains_key(name), "{line}");
        }
    }

    /// Returns a step's commands, which the caller must now run.
    pub fn take(&mut self, heading: &str) -> String {
        let commands = self.steps.remove(heading);
        commands.unwrap_or_else(|| panic!("no step with commands is called {heading:?}"))
    }

    pub fn expect_nothing_left(&self) {
        let left = Vec::from_iter(self.steps.keys());
        assert_eq!(left, [""; 0], "these steps were not run");
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn shell(&self, script: &str) -> Command {
        let programs = Path::new(scrutineer().get_program())
            .parent()
            .unwrap()
            .to_owned();
        let mut shell = Command::new("bash");
        shell
            .args(["-euo", "pipefail", "-c", script])
            .current_dir(self.dir.path())
            .envs(&self.variables);
        shell.env(
            "PATH",
            format!("{}:{}", programs.display(), std::env::var("PATH").unwrap()),
        );
        shell
            .env("HOME", self.dir.path())
            .env_remove("XDG_STATE_HOME")
            .stdin(Stdio::null())
            .kill_on_drop(true);
        shell
    }

    /// Returns whether the step succeeded, and what it printed on both streams.
    pub async fn attempt(&mut self, heading: &str) -> (bool, String) {
        let commands = with_usable_timing_limits(&self.take(heading));
        let output = self
            .shell(&format!("exec 2>&1\n{commands}"))
            .output()
            .await
            .unwrap();
        let printed = String::from_utf8(output.stdout).unwrap();
        println!("## {heading}\n{printed}");
        (output.status.success(), printed)
    }

    /// As [`Self::attempt`], for a step that must succeed.
    pub async fn run(&mut self, heading: &str) -> String {
        let (has_succeeded, printed) = self.attempt(heading).await;
        assert!(has_succeeded, "{heading}");
        printed
    }

    /// For a step whose one command goes on until it is stopped.
    pub fn lasting(&mut self, heading: &str) -> Command {
        let command = self.take(heading);
        self.shell(&format!("exec {command}"))
    }

    pub fn start(&mut self, heading: &str) -> Child {
        self.lasting(heading).spawn().unwrap()
    }

    pub fn edit(&self, name: &str, edits: &[(&str, &str)]) {
        let mut text = std::fs::read_to_string(self.path(name)).unwrap();
        for (key, value) in edits {
            let line = text
                .lines()
                .find(|line| line.starts_with(&format!("{key} = ")))
                .unwrap()
                .to_owned();
            text = text.replace(&format!("\n{line}\n"), &format!("\n{key} = {value}\n"));
        }
        std::fs::write(self.path(name), text).unwrap();
    }

    /// Polls `scrutineer status` until `holds`, and returns that status.
    pub async fn until(&self, holds: impl Fn(&Value) -> bool) -> Value {
        let mut status = Value::Null;
        for _ in 0..600 {
            let output = self
                .shell("scrutineer status --json --config node.toml")
                .output()
                .await
                .unwrap();
            status = serde_json::from_slice(&output.stdout).unwrap();
            if holds(&status) {
                return status;
            }
            tokio::time::sleep(Duration::from_millis(300)).await;
        }
        panic!("the node never got there: {status:#}");
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        ["data", "cache/check", "cache/prepare"]
            .into_iter()
            .for_each(|name| tidy(&self.path(name)));
    }
}
