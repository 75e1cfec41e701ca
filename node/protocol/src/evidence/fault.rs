//! Why evidence is not accepted.

use std::error::Error;
use std::fmt::Display;

use scrutineer_config::printable;

use super::Unreadable;
use super::files::FORMAT;

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    // Anyone who passes the files on could cause these four.
    #[error("{0}")]
    Unavailable(String),
    #[error("{0} is missing")]
    Incomplete(String),
    #[error("{0}")]
    Forged(String),
    #[error("it has format {0}, and this release reads format {FORMAT}; upgrade scrutineer")]
    Newer(u32),

    // These two bear the signer's own signature.
    #[error("its signer has signed two different logs, which part at or before bundle {0}")]
    Forked(u64),
    #[error("{0}")]
    Wrong(String),

    // These two are the reader's own trouble, and say nothing of the evidence.
    #[error(transparent)]
    Chain(Box<dyn Error + Send + Sync>),
    #[error(transparent)]
    Ledger(#[from] Unreadable),
}

impl Fault {
    pub fn chain(error: impl Error + Send + Sync + 'static) -> Self {
        Self::Chain(Box::new(error))
    }

    /// The signer may have chosen some of `why`, so it is made printable and cut short.
    pub fn wrong(why: impl Display) -> Self {
        Self::Wrong(printable(&why.to_string(), 500))
    }

    /// Anyone may have chosen some of `why`, so it too is made printable and cut short.
    pub(super) fn forged(why: &str) -> Self {
        Self::Forged(printable(why, 300))
    }

    pub fn code(&self) -> &'static str {
        match self {
            Self::Unavailable(_) | Self::Chain(_) | Self::Ledger(_) => "unavailable",
            Self::Incomplete(_) => "incomplete",
            Self::Forged(_) => "forged",
            Self::Newer(_) => "newer_format",
            Self::Forked(_) => "forked",
            Self::Wrong(_) => "wrong",
        }
    }

    /// Names the file or the record that it was found in.
    pub fn within(self, place: impl Display) -> Self {
        match self {
            Self::Forged(why) => Self::Forged(format!("{place}: {why}")),
            Self::Wrong(why) => Self::Wrong(format!("{place}: {why}")),
            other => other,
        }
    }
}

/// The evidence is [`Fault::Wrong`] unless the rule holds.
pub fn require(holds: bool, otherwise: &str) -> Result<(), Fault> {
    if holds {
        Ok(())
    } else {
        Err(Fault::wrong(otherwise))
    }
}
