//! How a seat's report lies in a commitment: `report1|BODY`.
//!
//! A hotkey has one plain commitment, so a report would erase a list of campaigns that the same
//! hotkey has published. Such a report carries the list: `campaigns1|HASH|URL#BLOCK|report1|BODY`.

use std::fmt::{self, Display, Formatter};

use scrutineer_config::BlockNumber;
use serde::{Deserialize, Serialize};

use crate::ListPointer;

const PREFIX: &str = "report1|";
pub(crate) const AFTER_A_LIST: &str = "|report1|";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ReportPayload<'a> {
    pub list: Option<CarriedList>,
    pub body: &'a str,
}

/// A list, with the block in which it was published.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct CarriedList {
    pub pointer: ListPointer,
    pub block: BlockNumber,
}

impl<'a> ReportPayload<'a> {
    /// Whether it is meant as a report, however malformed. It is then never a submission.
    pub fn is_one(payload: &[u8]) -> bool {
        let text = String::from_utf8_lossy(payload);
        let follows_a_list = text.starts_with(ListPointer::PREFIX) && text.contains(AFTER_A_LIST);
        text.starts_with(PREFIX) || follows_a_list
    }

    /// `None` for any other payload.
    pub fn decode(payload: &'a [u8]) -> Option<Self> {
        let text = str::from_utf8(payload).ok()?;
        if let Some(body) = text.strip_prefix(PREFIX) {
            return Some(Self { list: None, body });
        }

        let (list, body) = text.split_once(AFTER_A_LIST)?;
        let (pointer, block) = list.rsplit_once('#')?;
        let list = CarriedList {
            pointer: ListPointer::decode(pointer.as_bytes())?,
            block: BlockNumber(block.parse().ok()?),
        };
        Some(Self {
            list: Some(list),
            body,
        })
    }
}

impl Display for ReportPayload<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if let Some(CarriedList { pointer, block }) = &self.list {
            write!(f, "{pointer}#{block}|")?;
        }
        write!(f, "{PREFIX}{}", self.body)
    }
}

impl CarriedList {
    /// The list that a commitment of this `block` publishes, or carries along.
    pub fn in_commitment(block: BlockNumber, payload: &[u8]) -> Option<Self> {
        match ListPointer::decode(payload) {
            Some(pointer) => Some(Self { pointer, block }),
            None => {
                let carried = ReportPayload::decode(payload)?.list;
                carried.filter(|list| list.block <= block)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use scrutineer_config::Digest;

    use super::*;

    #[test]
    fn a_report_keeps_the_list_and_its_block_and_is_no_new_list() {
        let list = CarriedList {
            pointer: ListPointer {
                hash: Digest::of("list"),
                url: "https://store.example/lists/a#b".into(),
            },
            block: BlockNumber(70),
        };
        let report = ReportPayload {
            list: Some(list.clone()),
            body: "AAEC",
        };
        let payload = report.to_string().into_bytes();

        assert_eq!(ReportPayload::decode(&payload), Some(report));
        assert_eq!(ListPointer::decode(&payload), None);
        let carried_in = |block| CarriedList::in_commitment(BlockNumber(block), &payload);
        assert_eq!((carried_in(90), carried_in(69)), (Some(list), None));
    }

    #[test]
    fn a_report_that_cannot_be_read_is_still_known_for_one() {
        for payload in [&b"report1|\xff"[..], b"campaigns1|x|y|report1|z"] {
            assert!(ReportPayload::is_one(payload));
            assert_eq!(ReportPayload::decode(payload), None);
        }
        assert!(!ReportPayload::is_one(b"v2|https://a.example/|report1|"));
    }
}
