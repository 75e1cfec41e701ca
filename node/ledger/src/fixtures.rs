//! Gives tests the ledgers that earlier releases wrote.

use std::path::Path;

use crate::files::folder;

/// Copies the ledger in `fixtures/<name>` into a data folder that has none.
#[allow(clippy::unwrap_used)]
pub fn copy_fixture(name: &str, data_dir: &Path) {
    let source = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("fixtures")
        .join(name);
    let target = folder(data_dir);

    std::fs::create_dir(&target).unwrap();
    for file in std::fs::read_dir(source).unwrap() {
        let file = file.unwrap();
        std::fs::copy(file.path(), target.join(file.file_name())).unwrap();
    }
}
