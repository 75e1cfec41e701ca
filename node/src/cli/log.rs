//! The log on standard error, for people or as one JSON object a line.

use std::io::{IsTerminal, Write};

use clap::ValueEnum;
use scrutineer_config::redacted;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{EnvFilter, fmt};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(super) enum LogFormat {
    Text,
    Json,
}

impl LogFormat {
    pub fn start(self) {
        let lines = fmt::layer()
            .with_target(false)
            .with_writer(|| RedactedStderr);
        let lines = match self {
            Self::Text => lines.with_ansi(std::io::stderr().is_terminal()).boxed(),
            Self::Json => lines.json().flatten_event(true).boxed(),
        };
        let wanted =
            EnvFilter::try_from_env("SCRUTINEER_LOG").unwrap_or_else(|_| "scrutineer=info".into());
        // Below this level libraries print URLs and headers, which may hold keys.
        let allowed = Targets::new()
            .with_default(Level::WARN)
            .with_target("scrutineer", Level::TRACE);
        tracing_subscriber::registry()
            .with(lines)
            .with(wanted)
            .with(allowed)
            .init();
    }

    /// The error that ends a command.
    pub fn report(self, error: &anyhow::Error) {
        if self == Self::Json {
            tracing::error!("{error:#}")
        } else {
            eprintln!("error: {}", redacted(&format!("{error:#}")))
        }
    }
}

/// Libraries put whole URLs into their errors. Each event arrives in one write.
struct RedactedStderr;

impl Write for RedactedStderr {
    fn write(&mut self, line: &[u8]) -> std::io::Result<usize> {
        std::io::stderr().write_all(redacted(&String::from_utf8_lossy(line)).as_bytes())?;
        Ok(line.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        std::io::stderr().flush()
    }
}
