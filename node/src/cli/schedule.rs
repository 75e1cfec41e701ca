//! A campaign's opening, closing and end of pay, as a sentence.

use std::fmt::{self, Display, Formatter};

use scrutineer_config::BlockNumber;
use scrutineer_protocol::words;

pub(super) struct Schedule {
    /// The first that has yet to be read. Waits are counted from it, and none is given from 0.
    pub next_block: BlockNumber,
    pub block_ms: u64,
    pub opening: BlockNumber,
    pub closing: Option<BlockNumber>,
    pub end_of_pay: Option<BlockNumber>,
}

impl Schedule {
    /// `done` and `to_come` are one verb in two tenses.
    fn event(&self, block: BlockNumber, done: &str, to_come: &str) -> String {
        let has_passed = block < self.next_block;
        let verb = if has_passed { done } else { to_come };
        format!("{verb} at {}", self.block_text(block))
    }

    /// With the wait for it, if it is still to come.
    pub fn block_text(&self, block: BlockNumber) -> String {
        let knows_the_time = self.next_block > BlockNumber(0);
        if block < self.next_block || !knows_the_time {
            return format!("block {block}");
        }
        let wait_ms = block.since(self.next_block).saturating_mul(self.block_ms);
        let wait = words::duration(wait_ms / 1000);
        format!("block {block}, in about {wait}")
    }
}

impl Display for Schedule {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "It {}", self.event(self.opening, "opened", "opens"))?;
        match self.closing {
            Some(block) => write!(f, "; it {}", self.event(block, "closed", "closes"))?,
            None => write!(f, "; no closing is set")?,
        }
        if let Some(block) = self.end_of_pay {
            write!(f, "; its pay {}", self.event(block, "ended", "ends"))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_still_to_come_is_given_with_its_wait() {
        let mut schedule = Schedule {
            next_block: BlockNumber(700),
            block_ms: 12_000,
            opening: BlockNumber(1000),
            closing: None,
            end_of_pay: None,
        };
        assert_eq!(
            schedule.to_string(),
            "It opens at block 1000, in about 60 min; no closing is set"
        );

        schedule.next_block = BlockNumber(2001);
        schedule.closing = Some(BlockNumber(2000));
        schedule.end_of_pay = Some(BlockNumber(2601));
        assert_eq!(
            schedule.to_string(),
            "It opened at block 1000; it closed at block 2000; \
             its pay ends at block 2601, in about 2.0 h"
        );
    }
}
