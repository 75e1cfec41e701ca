//! What can go wrong between the client and the chain.

use scrutineer_config::{BlockNumber, printable};

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ChainError {
    #[error("cannot connect to the chain: {0}")]
    Unreachable(String),
    #[error("the chain endpoint did not answer in time")]
    ReadTimeout,
    #[error("the transaction was not final in time; it may still be included")]
    FinalityTimeout,
    #[error("the chain request failed: {0}")]
    Request(String),
    #[error("the endpoint no longer holds the state of block {0}; add `chain.archive_endpoints` to catch up")]
    Pruned(BlockNumber),
    #[error("the endpoint now serves another chain")]
    OtherChain,
    #[error("the endpoint's finalized head is stuck at block {0}")]
    Stalled(BlockNumber),
    #[error("the endpoint is {0} blocks behind what was seen before")]
    Behind(u64),
    #[error("runtime {spec_version} lacks {}; this release cannot work with it", missing.join(", "))]
    Missing { spec_version: u32, missing: Vec<String> },
    #[error("the runtime's {0} is missing or has a shape that this release cannot read: {1}")]
    Incompatible(&'static str, String),
    /// The call was included and failed. It holds the runtime's name for the error.
    #[error("the chain refused the call: {0}")]
    Dispatch(String),
    #[error("the commitment is {0} bytes long, past the chain's limit of 1536")]
    PayloadTooLong(usize),
    #[error("cannot timelock the weights: {0}")]
    Timelock(&'static str),
}

impl ChainError {
    /// Whether another endpoint, or a new socket, might do better.
    pub(crate) fn is_the_endpoints(&self) -> bool {
        matches!(
            self,
            Self::Request(_) | Self::ReadTimeout | Self::FinalityTimeout | Self::Stalled(_) | Self::Behind(_)
        )
    }
}

/// An endpoint chooses the text of its errors, so it is cut and escaped.
pub(crate) fn describe(error: impl std::fmt::Display) -> String {
    printable(&error.to_string(), 500)
}

pub(crate) fn request_failed(error: impl std::fmt::Display) -> ChainError {
    ChainError::Request(describe(error))
}
