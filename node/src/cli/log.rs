//! The log on standard error, for people or as one JSON object a line.
//!
//! In both forms a line has its event's fields and those of every span around it, and no secret.

use std::io::{IsTerminal, Write};

use clap::ValueEnum;
use scrutineer_config::redacted;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::{DefaultFields, Writer};
use tracing_subscriber::fmt::time::{FormatTime, SystemTime};
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields, FormattedFields};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::{EnvFilter, fmt};

const DEFAULT_FILTER: &str = "scrutineer=info";

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub(super) enum LogFormat {
    /// Lines for people to read
    Text,
    /// One object a line, with `timestamp`, `level`, `message`, its own fields, and `spans`
    Json,
}

impl LogFormat {
    pub fn start(self) {
        let wanted =
            EnvFilter::try_from_env("SCRUTINEER_LOG").unwrap_or_else(|_| DEFAULT_FILTER.into());
        let has_colour = std::io::stderr().is_terminal();
        self.subscriber(wanted, has_colour, std::io::stderr).init();
    }

    fn subscriber<W: Write + 'static>(
        self,
        wanted: EnvFilter,
        has_colour: bool,
        destination: impl Fn() -> W + Send + Sync + 'static,
    ) -> impl Subscriber + Send + Sync + 'static {
        let lines = fmt::layer()
            .with_target(false)
            .with_writer(move || Redacting(destination()));
        let lines = match self {
            Self::Text => lines
                .with_ansi(false)
                .event_format(TextLine { has_colour })
                .boxed(),
            // `spans` lists the current span too.
            Self::Json => lines
                .json()
                .flatten_event(true)
                .with_current_span(false)
                .boxed(),
        };

        // Below this level libraries print URLs and headers, which may hold keys.
        let allowed = Targets::new()
            .with_default(Level::WARN)
            .with_target("scrutineer", Level::TRACE);
        tracing_subscriber::registry()
            .with(lines)
            .with(wanted)
            .with(allowed)
    }

    /// The error that ends a command.
    pub fn report(self, error: &anyhow::Error) {
        match self {
            Self::Text => eprintln!("error: {}", redacted(&format!("{error:#}"))),
            Self::Json => tracing::error!("{error:#}"),
        }
    }
}

/// The time, the level and the message, and then each field once, as `name=value`.
///
/// Only the level has a colour. A colour code ends in a letter, which would join the next word and
/// so hide a token or a URL's scheme from [`redacted`].
struct TextLine {
    has_colour: bool,
}

impl<S> FormatEvent<S, DefaultFields> for TextLine
where
    S: Subscriber + for<'a> LookupSpan<'a>,
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, DefaultFields>,
        mut writer: Writer<'_>,
        event: &Event<'_>,
    ) -> std::fmt::Result {
        let mut text = String::new();
        context.format_fields(Writer::new(&mut text), event)?;

        for span in context.event_scope().into_iter().flatten() {
            let extensions = span.extensions();
            let Some(fields) = extensions.get::<FormattedFields<DefaultFields>>() else {
                continue;
            };
            let is_shown = fields
                .split_whitespace()
                .all(|field| text.split_whitespace().any(|word| word == field));
            if !is_shown {
                text = format!("{text} {}", fields.fields);
            }
        }

        SystemTime.format_time(&mut writer)?;
        let level = *event.metadata().level();
        match level {
            Level::ERROR if self.has_colour => {
                writeln!(writer, " \x1b[31m{level:>5}\x1b[0m {text}")
            }
            Level::WARN if self.has_colour => writeln!(writer, " \x1b[33m{level:>5}\x1b[0m {text}"),
            _ => writeln!(writer, " {level:>5} {text}"),
        }
    }
}

/// Libraries put whole URLs into their errors. Each event arrives in one write, with all its
/// fields, so no secret is split between two.
struct Redacting<W>(W);

impl<W: Write> Write for Redacting<W> {
    fn write(&mut self, line: &[u8]) -> std::io::Result<usize> {
        let shown = redacted(&String::from_utf8_lossy(line));
        self.0.write_all(shown.as_bytes())?;
        Ok(line.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        self.0.flush()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use tracing::{info, info_span};

    use super::*;

    fn log_of(format: LogFormat, has_colour: bool, work: fn()) -> String {
        let log = tempfile::NamedTempFile::new().unwrap();
        let file = log.reopen().unwrap();
        let destination = move || file.try_clone().unwrap();
        let subscriber = format.subscriber(DEFAULT_FILTER.into(), has_colour, destination);
        tracing::subscriber::with_default(subscriber, work);
        std::fs::read_to_string(log.path()).unwrap()
    }

    fn work_on_two_submissions() {
        info!(submission = %"12-3", "committed");
        info!(submission = %"12-4", "committed");
        let _submission = info_span!("submission", submission = %"12-3").entered();
        let _round = info_span!("round", round = 7).entered();
        info!(start = 2, "started");
    }

    fn log_secrets() {
        let token = format!("hf_{}", "aB3".repeat(11));
        let url = "wss://rpc.test/hidden";
        let _span = info_span!("fetch", %url, %token).entered();
        info!(%url, %token, "cannot reach {url} with {token}");
    }

    #[test]
    fn one_filter_finds_a_submission_in_events_and_in_spans() {
        for (format, filter) in [
            (LogFormat::Text, "submission=12-3"),
            (LogFormat::Json, r#""submission":"12-3""#),
        ] {
            let log = log_of(format, false, work_on_two_submissions);
            let found = Vec::from_iter(log.lines().map(|line| line.contains(filter)));
            assert_eq!(found, [true, false, true], "{log}");
        }
    }

    #[test]
    fn a_json_line_has_the_keys_that_the_manual_names() {
        let log = log_of(LogFormat::Json, false, work_on_two_submissions);
        let line: Value = log.lines().next_back().unwrap().parse().unwrap();
        assert!(line["timestamp"].is_string());
        assert_eq!(line["level"], "INFO");
        assert_eq!(line["message"], "started");
        assert_eq!(line["start"], 2);
        assert_eq!(
            line["spans"],
            json!([{"name": "submission", "submission": "12-3"}, {"name": "round", "round": 7}])
        );
    }

    #[test]
    fn no_secret_shows_in_a_message_a_field_or_a_span() {
        for format in [LogFormat::Text, LogFormat::Json] {
            for has_colour in [false, true] {
                let log = log_of(format, has_colour, log_secrets);
                // Text shows the field that the event shares with its span only once.
                let shown = if format == LogFormat::Text { 2 } else { 3 };
                assert_eq!(log.matches("wss://rpc.test").count(), shown, "{log}");
                assert!(!log.contains("hidden") && !log.contains("aB3"), "{log}");
            }
        }
    }
}
