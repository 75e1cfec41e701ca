//! The modes that git gives to the entries of a tree, as it prints them.

pub(super) const ABSENT: &str = "000000";
pub(super) const REGULAR: &str = "100644";
pub(super) const EXECUTABLE: &str = "100755";
pub(super) const SYMLINK: &str = "120000";
pub(super) const SUBMODULE: &str = "160000";
