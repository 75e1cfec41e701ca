//! The commitment by which a subnet's owner publishes its campaigns: `campaigns1|hash|url`.

use std::fmt::{self, Display, Formatter};

use scrutineer_config::Digest;
use serde::{Deserialize, Serialize};

use crate::report_payload::AFTER_A_LIST;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ListPointer {
    pub hash: Digest,
    pub url: String,
}

impl ListPointer {
    pub(crate) const PREFIX: &str = "campaigns1|";

    /// `None` for any other payload, such as a report that only carries a list along.
    pub fn decode(payload: &[u8]) -> Option<Self> {
        let text = str::from_utf8(payload).ok()?;
        if text.contains(AFTER_A_LIST) {
            return None;
        }
        let (hash, url) = text.strip_prefix(Self::PREFIX)?.split_once('|')?;
        Some(Self {
            hash: hash.parse().ok()?,
            url: url.into(),
        })
    }
}

impl Display for ListPointer {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}|{}", Self::PREFIX, self.hash, self.url)
    }
}
