//! Knows a secret by its form, in a URL or as a token, and takes it out of a message.

use std::sync::LazyLock;

use regex::{Captures, Regex};

/// The tokens of well-known services, and private keys.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?x-u) \b (?:
            (?: hf | api_org | npm | gh[pousr] ) _ [A-Za-z0-9]{20,}
          | (?: github_pat_ | dckr_pat_ | glpat- | nvapi- | pypi-Ag | AIza | xox[abeprs]- )
            [\w-]{20,}
          | sk- (?: (?: proj | ant | svcacct ) - [\w-]{20,} | [A-Za-z0-9]{20,} )
          | (?: AKIA | ASIA ) [A-Z0-9]{16}
          | eyJ [\w-]{8,} \. eyJ [\w-]{8,} \. [\w-]*
          | AGE-SECRET-KEY- [A-Z0-9-]{20,}
          | BEGIN \x20 [A-Z\x20]* PRIVATE \x20 KEY
          | (?: hooks\.slack\.com/services | discord\.com/api/webhooks ) / [\w/-]+
        )",
    )
});

/// A URL within other text. The second form of `login` catches a password with an unescaped `/`.
/// `\x23` is `#`, which would begin a comment in this mode.
pub(crate) static URL: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"(?x)
        (?<scheme> [A-Za-z][A-Za-z0-9+.-]* ) ://
        (?: (?<login>
            [^\x00-\x20"`<>\\/?\x23]*
          | [^\x00-\x20"`<>\\/:@\[]+ : [^\x00-\x20"`<>\\0-9] [^\x00-\x20"`<>\\]*
        ) @ )?
        (?<host> [^\x00-\x20"`<>\\/?\x23]* )
        (?<path> [^\x00-\x20"`<>\\?\x23]* )
        (?<query> [^\x00-\x20"`<>\\]* )"#,
    )
});

pub(crate) fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("every pattern is a constant, and the tests compile each")
}

pub(crate) fn holds_token(text: &str) -> bool {
    TOKEN.is_match(text)
}

/// A message as it may be shown: with no token, and with no login or query in its URLs.
pub fn redacted(message: &str) -> String {
    // Providers of chain endpoints put the customer's key into the path.
    without_secrets(message, |scheme| !matches!(scheme, "ws" | "wss"))
}

/// As [`redacted`], for a message about a private address, whose path may be the secret.
pub fn redacted_to_hosts(message: &str) -> String {
    without_secrets(message, |_| false)
}

fn without_secrets(message: &str, keeps_path: impl Fn(&str) -> bool) -> String {
    let message = URL.replace_all(message, |url: &Captures| {
        shortened_url(url, keeps_path(&url["scheme"]))
    });
    TOKEN.replace_all(&message, "[secret]").into_owned()
}

/// A match of [`URL`] without its login and its query, and perhaps without its path.
fn shortened_url(url: &Captures, keeps_path: bool) -> String {
    let mut shown = format!("{}://{}", &url["scheme"], &url["host"]);
    let mut dropped = url["query"].to_owned();
    if keeps_path {
        shown.push_str(&url["path"]);
    } else {
        dropped.insert_str(0, &url["path"]);
    }

    // The punctuation that closes the sentence around the URL is no part of it, so it stays.
    let url_end = dropped
        .trim_end_matches([')', ':', ',', '.', ';', '\''])
        .len();
    shown.push_str(&dropped[url_end..]);
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_loses_logins_queries_tokens_and_the_paths_of_endpoints() {
        let token = format!("hf_{}", "aB3".repeat(11));
        for (message, shown) in [
            (
                "for url (https://me:pw@hub.test/a/b?sig=x): refused",
                "for url (https://hub.test/a/b): refused",
            ),
            (
                "https://me:p/w@hub.test:8443/a answers 404",
                "https://hub.test:8443/a answers 404",
            ),
            (
                "cannot reach wss://rpc.test/v1/KEY, twice",
                "cannot reach wss://rpc.test, twice",
            ),
            (
                "{\"message\":\"http://h.test/?k=v\"}",
                "{\"message\":\"http://h.test/\"}",
            ),
            (token.as_str(), "[secret]"),
        ] {
            assert_eq!(redacted(message), shown);
        }
        assert_eq!(
            redacted_to_hosts("read https://h.test/KEY/pool: 403"),
            "read https://h.test: 403"
        );
    }

    #[test]
    fn a_message_with_no_secret_stays_as_it_is() {
        for message in [
            "hf://datasets/o/n@12/rows",
            "must start with wss:// or ws://",
            "http://[::1]:80/a@b, café",
        ] {
            assert_eq!(redacted(message), message);
        }
    }
}
