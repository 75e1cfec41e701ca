//! Tells whether a text, an environment variable, a command or a comment holds a secret.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::redact::{URL, holds_token, pattern};

/// Only this many characters of a value are judged.
const VALUE_LIMIT: usize = 200;

/// Names that mean a secret in a URL's query, though not elsewhere.
const SIGNATURE_PARAMETERS: [&str; 8] =
    ["sig", "sign", "key", "rlkey", "auth", "hmac", "jwt", "code"];

/// Values that turn something on or off, or stand for nothing.
const SWITCHES: [&str; 13] = [
    "", "true", "false", "yes", "no", "on", "off", "none", "null", "auto", "empty", "…", "...",
];

/// The names of secrets. Like the next two patterns, it expects a name from [`in_snake_case`].
static SECRET_NAME: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?x-u) (?:
            token | secret | password | passwd | passphrase | credentials? | signature
          | authorization | mnemonic | registry_login
          | (?: api | access | secret | private | license | account | auth | signing )
            _? key (?:_id)?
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
            (?: [be]os | pad | unk | sep | cls | mask | stop | start | end
              | image | video | audio | think | special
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

/// `curl -u user:password`, unless a shell variable stands for either part.
static CURL_LOGIN: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"curl\s(?:[^;|&]*\s)?(?:-u|--user)[ =]?["']?[^\s:$]+:[^\s$]"#));

/// Whether any text holds a well-known kind of token, or a URL with a login or a signature.
pub fn holds_secret(text: &str) -> bool {
    if holds_token(text) {
        return true;
    }
    URL.captures_iter(text)
        .any(|url| has_login(&url) || is_signed(&url["query"]))
}

/// Whether an environment variable is, or holds, a secret.
pub fn is_secret_variable(name: &str, value: &str) -> bool {
    is_secret_setting(name, value.trim()) || command_holds_secret(value)
}

/// A part that begins with `$` is a shell variable, and no secret itself.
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
        .any(|(name, value)| is_secret_parameter(name, value))
}

fn is_secret_parameter(name: &str, value: &str) -> bool {
    if value.is_empty() || value.starts_with('$') {
        return false;
    }
    let name = in_snake_case(name);
    SIGNATURE_PARAMETERS.contains(&name.as_str())
        || SECRET_NAME.is_match(&name)
        || is_secret_setting(&name, value)
}

pub(crate) fn command_holds_secret(command: &str) -> bool {
    if holds_secret(command) || CURL_LOGIN.is_match(command) {
        return true;
    }
    SETTING.captures_iter(command).any(|setting| {
        let Some(name) = setting.name("flag").or(setting.name("name")) else {
            return false;
        };
        let value_start = setting.get(0).map_or(command.len(), |whole| whole.end());
        is_secret_setting(name.as_str(), &first_word(&command[value_start..]))
    })
}

pub(crate) fn comment_holds_secret(comment: &str) -> bool {
    if holds_secret(comment) {
        return true;
    }
    // Only `=` marks a setting here. In prose, a colon or a flag is seldom followed by a value.
    let Some((before, after)) = comment.split_once('=') else {
        return false;
    };
    let name = before.split_whitespace().next_back().unwrap_or_default();
    let value = first_word(after.trim_start_matches([' ', '"', '\'']));
    is_secret_setting(name, &value)
}

fn first_word(text: &str) -> String {
    let characters = text.chars().take(VALUE_LIMIT);
    characters
        .take_while(|character| !character.is_whitespace() && !"\"',;&}".contains(*character))
        .collect()
}

fn is_secret_setting(name: &str, value: &str) -> bool {
    let name = in_snake_case(name);
    if is_harmless_value(value) || HARMLESS_NAME.is_match(&name) {
        return false;
    }
    SECRET_NAME.is_match(&name) || (DOUBTFUL_NAME.is_match(&name) && looks_random(value))
}

fn in_snake_case(name: &str) -> String {
    name.to_ascii_lowercase().replace(['-', '.'], "_")
}

/// A switch, a small number, a path, the next flag, or something that stands for a value.
fn is_harmless_value(value: &str) -> bool {
    let lower_case = value.to_ascii_lowercase();
    let is_switch = SWITCHES.contains(&lower_case.as_str());
    let is_small_number = value.len() <= 5 && value.parse::<f64>().is_ok();
    let is_path = value.starts_with('/') && value == lower_case;
    let is_next_flag = value.starts_with("--");
    let is_stand_in = value.starts_with(['$', '<', '[', '{', '=']);
    is_switch || is_small_number || is_path || is_next_flag || is_stand_in
}

fn looks_random(value: &str) -> bool {
    let has_digit = value.bytes().any(|byte| byte.is_ascii_digit());
    let has_letter = value.bytes().any(|byte| byte.is_ascii_alphabetic());
    let is_identifier = value.contains('_') && !value.bytes().any(|byte| byte.is_ascii_uppercase());
    let is_one_word = !value.contains([' ', ',', '/']);
    value.len() >= 16 && has_digit && has_letter && !is_identifier && is_one_word
}
