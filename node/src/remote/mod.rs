//! What the node reaches over a network: the chain, peers, stores, mirrors and miners' hosts.

pub(crate) mod chain;
pub(crate) mod checkpoints;
pub(crate) mod evidence;
pub(crate) mod http;
pub(crate) mod lists;
pub(crate) mod own_network;
pub(crate) mod patch_sources;
pub(crate) mod signed;
pub(crate) mod store;
