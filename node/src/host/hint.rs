//! Parts of the commands that the output suggests, which people paste into a shell.

use std::ffi::OsStr;
use std::path::Path;

use scrutineer_config::{printable, redacted};

/// A path or a URL, which a shell reads as one word and does not expand.
pub(crate) fn word(text: impl AsRef<OsStr>) -> String {
    let shown = printable(&text.as_ref().to_string_lossy(), 4096);
    // Only a NUL cannot be quoted, and that is escaped by now.
    shlex::try_quote(&shown).unwrap_or_default().into_owned()
}

/// A chain's endpoint. One that may hold a key is not shown, since people share what a command
/// prints.
pub(crate) fn endpoint(url: &str) -> String {
    let bare = url.trim_end_matches('/');
    if redacted(bare) == bare {
        word(url)
    } else {
        "YOUR_ENDPOINT".to_owned()
    }
}

/// ` --config FILE`, if one was given. Without it, the next command would turn to the default
/// network.
pub(crate) fn config_flag(file: Option<&Path>) -> String {
    file.map(|file| format!(" --config {}", word(file)))
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shell_reads_back_the_same_word() {
        for text in [
            "my campaign.toml",
            "it's $HOME",
            "`echo x`; \"y\"",
            "*",
            "~",
            "a\\b!",
            "Café",
            "http://h/?a&b",
            "",
        ] {
            let script = format!("printf '[%s]' {}", word(text));
            let output = std::process::Command::new("sh")
                .args(["-c", &script])
                .output()
                .unwrap();
            assert_eq!(
                String::from_utf8(output.stdout).unwrap(),
                format!("[{text}]")
            );
        }
    }

    #[test]
    fn a_hint_shows_no_endpoints_key() {
        assert_eq!(endpoint("finney"), "finney");
        assert_eq!(endpoint("ws://127.0.0.1:9944"), "ws://127.0.0.1:9944");
        assert_eq!(endpoint("wss://rpc.example/Hidden42"), "YOUR_ENDPOINT");
    }

    #[test]
    fn plain_words_stay_bare_and_controls_are_escaped() {
        assert_eq!(word("http://127.0.0.1:8640"), "http://127.0.0.1:8640");
        assert_eq!(
            config_flag(Some(Path::new("../a-b/node.toml"))),
            " --config ../a-b/node.toml"
        );
        assert_eq!(shlex::split(&word("a\0\n")).unwrap(), [r"a\u{0}\n"]);
    }
}
