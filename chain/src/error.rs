//! What can go wrong between the client and the chain.

use std::fmt::{self, Display, Formatter};
use std::time::Duration;

use scrutineer_config::{BlockNumber, printable};

use crate::names::{self, Name};

/// The most of an endpoint's own text that an error repeats.
const LONGEST_DESCRIPTION: usize = 500;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ChainError {
    #[error("cannot connect to the chain: {0}")]
    Unreachable(String),
    #[error("the chain endpoint did not answer in time")]
    ReadTimeout,
    #[error(
        "the endpoint limits our requests ({0}); lower `chain.requests_per_second`, \
         or add `chain.fallback_endpoints`"
    )]
    RateLimited(Refusal),
    #[error("the transaction's fate could not be read in time; it may still be included")]
    FinalityTimeout,
    /// No block includes it, and none still can.
    #[error("the transaction was never included, and its era has lapsed")]
    Lapsed,
    /// The call is in no block and no pool.
    #[error("the transaction pool refused the call: {0}")]
    Refused(String),
    #[error("the chain request failed: {0}")]
    Request(String),
    #[error(
        "the endpoint no longer holds the state of block {0}; \
         add `chain.archive_endpoints` to catch up"
    )]
    Pruned(BlockNumber),
    #[error(
        "no listed endpoint holds the state of block {0}; \
         add one that does to `chain.archive_endpoints`"
    )]
    NoArchive(BlockNumber),
    #[error("the endpoint serves another chain")]
    OtherChain,
    #[error("the endpoint's finalized head is stuck at block {0}")]
    Stalled(BlockNumber),
    #[error("the endpoint is {0} blocks behind what was seen before")]
    Behind(u64),
    #[error(
        "the endpoint's finalized head is {0} s old; it is still syncing, \
         or this host's clock is wrong"
    )]
    OldHead(u64),
    #[error(
        "runtime {spec_version} lacks {}; this release cannot work with it",
        missing.join(", ")
    )]
    Missing {
        spec_version: u32,
        missing: Vec<String>,
    },
    #[error("the runtime's {0} is missing or has a shape that this release cannot read: {1}")]
    Incompatible(&'static str, String),
    /// The call was included and failed. It holds the runtime's name for the error.
    #[error("the chain refused the call: {0}")]
    Dispatch(String),
    #[error("the commitment is {0} bytes long, past the chain's limit of 1536")]
    PayloadTooLong(usize),
    /// The call was not sent.
    #[error("cannot write the transaction down before it is sent: {0}")]
    Unrecorded(String),
    #[error("cannot timelock the weights: {0}")]
    Timelock(&'static str),
}

impl ChainError {
    /// Whether another endpoint, or a new socket, might do better.
    pub(crate) fn is_endpoint_fault(&self) -> bool {
        match self {
            Self::Request(_)
            | Self::ReadTimeout
            | Self::RateLimited(_)
            | Self::NoArchive(_)
            | Self::Stalled(_)
            | Self::Behind(_)
            | Self::OldHead(_) => true,
            // The endpoint may have cut the list of events short.
            Self::Incompatible(item, _) => *item == names::EVENTS.1,
            _ => false,
        }
    }
}

/// An endpoint's answer that we ask too much of it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Refusal {
    /// What the endpoint said, made safe to print.
    pub answer: String,
    pub wait: Option<Duration>,
}

impl Display for Refusal {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.wait {
            Some(wait) => write!(f, "{}, and asks us to wait {wait:.0?}", self.answer),
            None => f.write_str(&self.answer),
        }
    }
}

/// An endpoint chooses the text of its errors, so it is cut and escaped.
pub(crate) fn describe(error: impl Display) -> String {
    printable(&error.to_string(), LONGEST_DESCRIPTION)
}

pub(crate) fn request_failed(error: impl Display) -> ChainError {
    ChainError::Request(describe(error))
}

pub(crate) fn incompatible((_pallet, name): Name, error: impl Display) -> ChainError {
    ChainError::Incompatible(name, describe(error))
}
