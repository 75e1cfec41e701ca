//! Says which wallets or hotkeys there are, when the one that was named is missing.

use std::path::Path;

use scrutineer_config::printable;

const MOST_NAMES: usize = 20;

/// `key_file` is `WALLETS/NAME/hotkeys/HOTKEY` or `WALLETS/NAME/coldkey`, and does not exist.
pub(super) fn advice(key_file: &Path) -> String {
    let folder = key_file.parent().unwrap_or(key_file);
    let is_hotkey = folder.ends_with("hotkeys");
    let wallet = match folder.parent() {
        Some(wallet) if is_hotkey => wallet,
        _ => folder,
    };

    if !wallet.is_dir() {
        return match wallet.parent().and_then(names_in) {
            Some(names) => {
                format!("the wallets are {names}, so choose one with --wallet or `wallet.name`")
            }
            None => "there are no wallets, so make one with `btcli wallet create`, or name their \
                     folder with --wallet-path or `wallet.path`"
                .to_owned(),
        };
    }
    if !is_hotkey {
        return "this wallet's coldkey is not on this machine".to_owned();
    }
    match names_in(folder) {
        Some(names) => format!(
            "the wallet's hotkeys are {names}, so choose one with --wallet-hotkey or \
             `wallet.hotkey`"
        ),
        None => "the wallet has no hotkey, so make one with btcli".to_owned(),
    }
}

/// Without hidden files, and the public file that lies beside each key. `None` if that leaves none.
fn names_in(folder: &Path) -> Option<String> {
    let entries = folder.read_dir().ok()?.flatten();
    let mut names: Vec<String> = entries
        .map(|entry| printable(&entry.file_name().to_string_lossy(), 100))
        .filter(|name| !name.starts_with('.') && !name.ends_with("pub.txt"))
        .collect();
    names.sort();
    if names.len() > MOST_NAMES {
        names.truncate(MOST_NAMES);
        names.push("and more".to_owned());
    }
    (!names.is_empty()).then(|| names.join(", "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_key_is_answered_with_those_that_exist_and_the_flag() {
        let wallets = tempfile::tempdir().unwrap();
        let hotkeys = wallets.path().join("miner/hotkeys");
        std::fs::create_dir_all(&hotkeys).unwrap();
        for name in ["rig2", "rig1", "rig1pub.txt", ".DS_Store"] {
            std::fs::write(hotkeys.join(name), "").unwrap();
        }

        for (missing, expected) in [
            (
                "miner/hotkeys/default",
                "are rig1, rig2, so choose one with --wallet-hotkey",
            ),
            (
                "default/hotkeys/default",
                "are miner, so choose one with --wallet ",
            ),
            ("miner/coldkey", "coldkey is not on this machine"),
            ("elsewhere/default/coldkey", "--wallet-path"),
        ] {
            let advice = advice(&wallets.path().join(missing));
            assert!(advice.contains(expected), "{advice}");
        }
    }
}
