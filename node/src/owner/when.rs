//! A time that an owner names, as blocks, a duration or a date, and the block that it comes to.

use std::time::{Duration, SystemTime};

use scrutineer_chain::{ChainError, Client};
use scrutineer_config::{BlockNumber, NodeFile};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum When {
    At(BlockNumber),
    /// This many blocks after the chain's finalized head.
    InBlocks(u64),
    After(Duration),
    On(SystemTime),
}

/// What it takes to turn a time into a block.
#[derive(Clone, Copy)]
pub(super) struct ChainClock {
    /// The finalized one.
    pub head: BlockNumber,
    pub block_time: Duration,
    pub now: SystemTime,
}

impl When {
    /// An hour on the public networks.
    pub const USUAL: Self = Self::InBlocks(300);

    /// Reads a number of blocks, or a duration.
    pub fn parse_wait(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if let Ok(blocks) = text.parse::<u32>() {
            return Ok(Self::InBlocks(blocks.into()));
        }
        match humantime::parse_duration(text) {
            Ok(wait) => Ok(Self::After(wait)),
            Err(_) => Err("give a number of blocks, or a duration such as 90m, 6h or 7d".into()),
        }
    }

    /// Reads a block's number, or a date in UTC.
    pub fn parse_moment(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if let Ok(block) = text.parse::<u32>() {
            return Ok(Self::At(BlockNumber(block.into())));
        }

        // The library wants the whole time of day.
        let date = text.trim_end_matches('Z');
        for omitted in ["", ":00", "T00:00:00"] {
            if let Ok(time) = humantime::parse_rfc3339_weak(&format!("{date}{omitted}")) {
                return Ok(Self::On(time));
            }
        }
        Err("give a block's number, or a date in UTC such as 2027-03-01 or 2027-03-01T14:30".into())
    }

    /// Reads a wait or a date. A bare number counts blocks from now.
    pub fn parse_either(text: &str) -> Result<Self, String> {
        let advice = "give a number of blocks from now, a duration such as 6h, \
                      or a date in UTC such as 2027-03-01T14:30";
        Self::parse_wait(text)
            .or_else(|_| Self::parse_moment(text))
            .map_err(|_| advice.to_owned())
    }
}

impl ChainClock {
    /// A node file's block time goes before the one that the chain states.
    pub async fn read(client: &Client, node: Option<&NodeFile>) -> Result<Self, ChainError> {
        let block_time = match node {
            Some(node) => Duration::from_millis(node.chain.block_ms),
            None => client.stated_block_time().await?,
        };
        Ok(Self {
            head: client.finalized_head().await?,
            block_time,
            now: SystemTime::now(),
        })
    }

    /// The first block that is due no sooner than `when`. A date that has passed gives the head.
    pub fn block_at(&self, when: When) -> BlockNumber {
        let blocks = match when {
            When::At(block) => return block,
            When::InBlocks(blocks) => blocks,
            When::After(wait) => self.blocks_in(wait),
            When::On(date) => self.blocks_in(date.duration_since(self.now).unwrap_or_default()),
        };
        BlockNumber(self.head.0.saturating_add(blocks))
    }

    /// How long until the block, if the chain keeps its pace.
    pub fn seconds_until(&self, block: BlockNumber) -> u64 {
        (block.since(self.head) as f64 * self.block_time.as_secs_f64()) as u64
    }

    fn blocks_in(&self, wait: Duration) -> u64 {
        let block_ms = self.block_time.as_millis().max(1);
        let blocks = wait.as_millis().div_ceil(block_ms);
        // No chain's numbers go further, and a manifest could not hold every u64.
        u32::try_from(blocks).unwrap_or(u32::MAX).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn block_of(when: Result<When, String>) -> u64 {
        let clock = ChainClock {
            head: BlockNumber(1000),
            block_time: Duration::from_secs(12),
            now: humantime::parse_rfc3339("2027-02-28T23:00:00Z").unwrap(),
        };
        clock.block_at(when.unwrap()).0
    }

    #[test]
    fn a_wait_is_blocks_or_a_duration_that_is_rounded_up() {
        for (text, block) in [("600", 1600), ("2h", 1600), ("1d 1s", 8201)] {
            assert_eq!(block_of(When::parse_wait(text)), block, "{text}");
            assert_eq!(block_of(When::parse_either(text)), block, "{text}");
        }
        for text in ["", "-5", "soon", "2027-03-01"] {
            assert!(When::parse_wait(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_moment_is_a_block_or_a_date_in_utc() {
        for (text, block) in [
            ("600", 600),
            ("2027-03-01", 1300),
            ("2027-03-01 01:00", 1600),
            ("2027-03-01T01:00Z", 1600),
            ("2027-03-01T01:00:12Z", 1601),
            ("2020-01-01", 1000),
        ] {
            assert_eq!(block_of(When::parse_moment(text)), block, "{text}");
        }
        for text in ["", "2h", "2027-02-30", "2027-03-01T01:00:00+02:00"] {
            assert!(When::parse_moment(text).is_err(), "{text}");
        }
    }
}
