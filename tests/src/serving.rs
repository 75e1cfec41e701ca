//! A `scrutineer check --serve --json` that is running.

use std::process::Stdio;

use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};

use crate::{output_of, scrutineer};

pub struct Serving {
    /// What it printed once the engine was up.
    pub checked: Value,
    process: Child,
    output: Lines<BufReader<ChildStdout>>,
}

impl Serving {
    /// Waits until the engine is up.
    pub async fn start(command: &mut Command) -> Self {
        let command = command.stdout(Stdio::piped()).kill_on_drop(true);
        let mut process = command.spawn().unwrap();
        let mut output = BufReader::new(process.stdout.take().unwrap()).lines();

        let line = output.next_line().await.unwrap().unwrap();
        let checked: Value = line.parse().unwrap();
        assert!(checked["serving"].is_object(), "{checked:#}");
        Self {
            checked,
            process,
            output,
        }
    }

    pub fn address(&self) -> &str {
        let url = self.checked["serving"]["url"].as_str().unwrap();
        url.strip_prefix("http://").unwrap()
    }

    /// A shell script that runs the printed `bench` command, with the binary under test.
    pub fn bench_script(&self) -> String {
        let program = scrutineer().get_program().to_owned();
        let printed = self.checked["serving"]["bench_command"].as_str().unwrap();
        let arguments = printed.strip_prefix("scrutineer ").unwrap();
        format!("'{}' {arguments} --json", program.display())
    }

    /// Sends it a signal, such as `TERM`. It must then succeed, and print nothing more.
    pub async fn stop(mut self, signal: &str) {
        let script = format!("kill -s {signal} {}", self.process.id().unwrap());
        output_of(std::process::Command::new("sh").args(["-c", &script]));

        assert_eq!(self.output.next_line().await.unwrap(), None);
        assert_eq!(self.process.wait().await.unwrap().code(), Some(0));
    }
}

/// The row of a profile's operations that has this name.
pub fn operation<'a>(checked: &'a Value, name: &str) -> &'a Value {
    let operations = checked["profile"]["operations"].as_array().unwrap();
    let found = operations.iter().find(|row| row["name"] == name);
    found.unwrap_or_else(|| panic!("no {name} in {checked:#}"))
}
