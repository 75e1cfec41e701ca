//! Closes a folder to other users, with all that it holds and all that is put into it later.

use std::fs::Permissions;
use std::io::Result;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rustix::fs::XattrFlags;

const GROUP_AND_OTHERS: u32 = 0o077;

/// A default ACL as Linux stores it: a version, and then each entry's tag, permissions and unused id.
#[rustfmt::skip]
const OWNER_ONLY_ACL: [u8; 28] = [
    2, 0, 0, 0,
    0x01, 0, 7, 0, 0xff, 0xff, 0xff, 0xff, // The owner.
    0x04, 0, 0, 0, 0xff, 0xff, 0xff, 0xff, // The group.
    0x20, 0, 0, 0, 0xff, 0xff, 0xff, 0xff, // Others.
];

/// Makes the folder if need be. All that it holds, now or later, is for this user alone.
pub fn close_to_others(folder: &Path) -> Result<()> {
    super::create_folder(folder)?;
    // One that is still open is shared, as /tmp is, and holds what is not the node's.
    if folder.metadata()?.permissions().mode() & GROUP_AND_OTHERS == 0 {
        tighten_contents(folder);
    }
    Ok(())
}

/// The closed folder already keeps others out, so what cannot be changed, such as another user's file, stays.
fn tighten_contents(folder: &Path) {
    // RocksDB and the object store leave a new file's mode to the umask. That cannot be tightened, since engines and
    // a web server read some of the node's files as other users. A default ACL takes its place in this folder alone.
    _ = rustix::fs::setxattr(
        folder,
        "system.posix_acl_default",
        &OWNER_ONLY_ACL,
        XattrFlags::empty(),
    );

    for entry in folder.read_dir().into_iter().flatten().flatten() {
        let Some(found) = entry.metadata().ok().filter(|found| !found.is_symlink()) else {
            continue;
        };
        let mode = found.permissions().mode();
        if mode & GROUP_AND_OTHERS != 0 {
            _ = std::fs::set_permissions(
                entry.path(),
                Permissions::from_mode(mode & !GROUP_AND_OTHERS),
            );
        }
        if found.is_dir() {
            tighten_contents(&entry.path());
        }
    }
}
