//! The commitment by which a subnet's owner publishes its campaigns: `campaigns1|hash|url`.

use std::fmt::{self, Display, Formatter};

use scrutineer_config::Digest;
use serde::{Deserialize, Serialize};

const PREFIX: &str = "campaigns1|";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ListPointer {
    pub hash: Digest,
    pub url: String,
}

impl ListPointer {
    /// `None` for any other payload.
    pub fn decode(payload: &[u8]) -> Option<Self> {
        let text = str::from_utf8(payload).ok()?;
        let (hash, url) = text.strip_prefix(PREFIX)?.split_once('|')?;
        Some(Self {
            hash: hash.parse().ok()?,
            url: url.into(),
        })
    }
}

impl Display for ListPointer {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{PREFIX}{}|{}", self.hash, self.url)
    }
}
