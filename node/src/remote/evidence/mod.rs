//! Reads a validator's evidence from a folder, a server or its own ledger, and holds it against
//! the chain.

mod on_chain;
mod reader;
mod source;

pub(crate) use on_chain::{Ignored, ignored};
pub(crate) use reader::{Read, read_head, read_next};
pub use source::Source;
pub(crate) use source::{Own, open_source};
