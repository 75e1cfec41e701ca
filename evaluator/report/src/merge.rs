//! A three-way merge of a patch onto a tree of winners, and what comes of it.
//!
//! A tree's files are given as one patch to the campaign's baseline, which is empty for the
//! baseline itself. So the evaluator builds and runs a tree just as it does any patch.

#[derive(Debug, Clone, Copy)]
pub struct Merge<'a> {
    pub patch: &'a [u8],
    /// The tree that `patch` was written on.
    pub base: &'a [u8],
    /// The tree that is to get its changes. With `base` here, the patch stays as it was written.
    pub onto: &'a [u8],
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Merged {
    /// The files of the new tree.
    Tree(Vec<u8>),
    /// The tree has all of the patch's changes already.
    AddsNothing,
    /// Why there is no such tree. It may name the patch's files.
    Conflict(String),
}

impl Merged {
    /// The files of a winner's tree. One that no longer merges, since a winner beneath it has been
    /// evicted, leaves the tree as it is.
    pub fn or_unchanged(self, onto: &[u8]) -> Vec<u8> {
        match self {
            Self::Tree(files) => files,
            Self::AddsNothing | Self::Conflict(_) => onto.to_vec(),
        }
    }
}
