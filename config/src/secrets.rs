//! Finds secrets in a manifest, which is published and signed into evidence, from where nothing can be removed.

use std::path::Path;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::json;

use crate::redact::{URL, holds_token, pattern};
use crate::{Campaign, document, redacted};

/// More of a value is not needed to judge it.
const VALUE_LIMIT: usize = 200;

/// Like the next two, it is for a name in lower case, with `_` between its words.
static SECRET_NAME: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?x-u) (?:
            token | secret | password | passwd | passphrase | credentials? | signature | authorization | mnemonic
          | registry_login | (?: api | access | secret | private | license | account | auth | signing ) _? key (?:_id)?
        ) (?: _\d+ )? $",
    )
});

/// These name a secret only where the value looks random.
static DOUBTFUL_NAME: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(?-u)(?:^|_)(?:key|pat|auth|pass|pwd|cookie)$|(?:^|_)(?:token|secret|password)_")
});

/// A model's tokens, and keys that open nothing.
static HARMLESS_NAME: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?x-u) (?: ^ | _ ) (?:
            (?: [be]os | pad | unk | sep | cls | mask | stop | start | end | image | video | audio | think | special
              | per | first | next | last | min | max | new ) _token
          | (?: cache | public | sealing ) _key
          | tiktoken | file | path | dir | ids
        ) $",
    )
});

/// The start of `NAME=value`, `"name": "value"`, `Header: value` or `--flag value`.
static SETTING: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"(?-u)(?:(?<flag>--[A-Za-z][\w.-]*)\s+|(?<name>[A-Za-z][\w.-]*)["']?\s*[=:]\s*)["']?"#,
    )
});

static CURL_LOGIN: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"curl\s(?:[^;|&]*\s)?(?:-u|--user)[ =]?["']?[^\s:$]+:[^\s$]"#));

impl Campaign {
    /// The keys that hold a token, a password or a signed URL, such as `engine.env.HF_TOKEN`.
    pub fn secrets(&self) -> Vec<String> {
        let engine = &self.engine;
        let mut keys = Vec::new();

        for (name, value) in &engine.env {
            if holds_secret(name) {
                keys.push("engine.env".to_owned());
            } else if is_secret_variable(name, value) {
                keys.push(format!("engine.env.{name}"));
            }
        }

        // A flag and its value are two items of the list.
        for (key, words) in [
            ("engine.fetch", &engine.fetch),
            ("engine.install", &engine.install),
            ("engine.entrypoint", &engine.entrypoint),
            ("engine.args", &engine.args),
            ("engine.scorer_args", &engine.scorer_args),
        ] {
            if command_holds_secret(&words.join(" ")) {
                keys.push(key.to_owned());
            }
        }

        let has_registry_login = engine.base_image.matches('@').count() > 1;
        if has_registry_login {
            keys.push("engine.base_image".to_owned());
        }
        if command_holds_secret(&json!(self.workload.template_args).to_string()) {
            keys.push("workload.template_args".to_owned());
        }

        document::for_each_text(&mut json!(self), "", &mut |key, text| {
            if holds_secret(text) && !keys.iter().any(|known| key.starts_with(known.as_str())) {
                keys.push(key.to_owned());
            }
        });
        keys
    }

    /// The keys that name a file by an absolute path, which shows the folders of its author's host.
    pub fn host_paths(&self) -> Vec<String> {
        let mut files = vec![("workload.pool".to_owned(), &self.workload.pool)];
        if let Some(held_out) = &self.workload.held_out {
            files.push(("workload.held_out.pool".to_owned(), &held_out.pool));
        }
        for (index, patch) in self
            .engine
            .inherits
            .iter()
            .flat_map(|inherits| &inherits.patches)
            .enumerate()
        {
            files.push((
                format!("engine.inherits.patches[{index}].file"),
                &patch.file,
            ));
        }
        files
            .into_iter()
            .filter(|(_, file)| Path::new(file.as_str()).is_absolute())
            .map(|(key, _)| key)
            .collect()
    }

    /// The lines of a manifest's text whose comments hold a secret. Comments are published too.
    pub fn secret_comments(text: &str) -> Vec<usize> {
        if document::is_json(text) {
            return Vec::new();
        }

        let text = document::with_line_feeds(text);
        let mut lines = Vec::new();
        for (index, line) in text.lines().enumerate() {
            let Some((_, comment)) = line.split_once('#') else {
                continue;
            };
            // In prose, a colon or a flag's name is seldom followed by a value.
            if holds_secret(comment) || comment.split_once('=').is_some_and(is_secret_assignment) {
                lines.push(index + 1);
            }
        }
        lines
    }

    /// The same campaign, with no secret in the texts that may change at any time.
    pub fn without_secrets_outside_the_hash(mut self) -> Self {
        let reasons = self.bans.iter_mut().map(|ban| &mut ban.reason);
        let urls = self
            .validators
            .iter_mut()
            .filter_map(|validator| validator.url.as_mut());
        for text in reasons.chain(urls).chain([&mut self.name]) {
            if holds_secret(text) {
                *text = redacted(text);
            }
        }
        self
    }
}

/// Whether any text holds a well-known kind of token, or a URL with a login or a signature.
pub fn holds_secret(text: &str) -> bool {
    holds_token(text)
        || URL
            .captures_iter(text)
            .any(|url| has_login(&url) || is_signed(&url["query"]))
}

/// Whether an environment variable is, or holds, a secret.
pub fn is_secret_variable(name: &str, value: &str) -> bool {
    is_secret_setting(name, value.trim()) || command_holds_secret(value)
}

fn has_login(url: &Captures) -> bool {
    let Some(login) = url.name("login") else {
        return false;
    };
    match login.as_str().split_once(':') {
        Some((user, password)) => !user.starts_with('$') || !password.starts_with('$'),
        // Over HTTP a lone name is a token, while `ssh://git@host` names an account.
        None => !login.as_str().starts_with('$') && !url["scheme"].contains("ssh"),
    }
}

fn is_signed(query: &str) -> bool {
    query
        .split(['?', '&', '#', ';'])
        .filter_map(|pair| pair.split_once('='))
        .any(|(name, value)| {
            let name = in_words(name);
            let is_short_name = matches!(
                name.as_str(),
                "sig" | "sign" | "key" | "rlkey" | "auth" | "hmac" | "jwt" | "code"
            );
            let is_given = !value.is_empty() && !value.starts_with('$');
            is_given
                && (is_short_name || SECRET_NAME.is_match(&name) || is_secret_setting(&name, value))
        })
}

fn command_holds_secret(command: &str) -> bool {
    if holds_secret(command) || CURL_LOGIN.is_match(command) {
        return true;
    }
    SETTING.captures_iter(command).any(|setting| {
        let Some(name) = setting.name("flag").or(setting.name("name")) else {
            return false;
        };
        let end = setting.get(0).map_or(command.len(), |whole| whole.end());
        is_secret_setting(name.as_str(), &first_word(&command[end..]))
    })
}

fn is_secret_assignment((before, after): (&str, &str)) -> bool {
    let name = before.split_whitespace().next_back().unwrap_or_default();
    is_secret_setting(
        name,
        &first_word(after.trim_start_matches([' ', '"', '\''])),
    )
}

fn first_word(text: &str) -> String {
    let characters = text.chars().take(VALUE_LIMIT);
    characters
        .take_while(|character| !character.is_whitespace() && !"\"',;&}".contains(*character))
        .collect()
}

fn is_secret_setting(name: &str, value: &str) -> bool {
    let name = in_words(name);
    if is_plain(value) || HARMLESS_NAME.is_match(&name) {
        return false;
    }
    SECRET_NAME.is_match(&name) || (DOUBTFUL_NAME.is_match(&name) && looks_random(value))
}

fn in_words(name: &str) -> String {
    name.to_ascii_lowercase().replace(['-', '.'], "_")
}

/// A switch, a small number, a path, the next flag, or something that stands for a value.
fn is_plain(value: &str) -> bool {
    let lower_case = value.to_ascii_lowercase();
    let switches = [
        "", "true", "false", "yes", "no", "on", "off", "none", "null", "auto", "empty", "…", "...",
    ];
    let is_switch = switches.contains(&lower_case.as_str());
    let is_small_number = value.len() <= 5 && value.parse::<f64>().is_ok();
    let is_path = value.starts_with('/') && value == lower_case;
    is_switch
        || is_small_number
        || is_path
        || value.starts_with("--")
        || value.starts_with(['$', '<', '[', '{', '='])
}

fn looks_random(value: &str) -> bool {
    let has_digit = value.bytes().any(|byte| byte.is_ascii_digit());
    let has_letter = value.bytes().any(|byte| byte.is_ascii_alphabetic());
    let is_identifier = value.contains('_') && !value.bytes().any(|byte| byte.is_ascii_uppercase());
    value.len() >= 16
        && has_digit
        && has_letter
        && !is_identifier
        && !value.contains([' ', ',', '/'])
}
