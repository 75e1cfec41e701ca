//! The formats of ledger that this release opens.

/// The one that it writes. An earlier release refuses it, since it would not number its writes.
pub(crate) const CURRENT_FORMAT: u32 = 4;
/// It lacks only the numbers of its writes. Formats 1 and 2 were never released.
pub(crate) const OLDEST_FORMAT: u32 = 3;
