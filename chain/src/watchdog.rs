//! Notices an endpoint that still answers, but whose finalized head has stopped or lies behind
//! another's.

use std::time::{Duration, Instant};

use scrutineer_config::BlockNumber;

use crate::ChainError;

/// Healthy endpoints differ by a few blocks.
const LAG_ALLOWED: u64 = 5;

pub(crate) struct Watchdog {
    patience: Duration,
    highest: BlockNumber,
    highest_seen_at: Instant,
}

impl Watchdog {
    pub fn new(patience: Duration) -> Self {
        Self {
            patience,
            highest: BlockNumber(0),
            highest_seen_at: Instant::now(),
        }
    }

    pub fn observe(&mut self, head: BlockNumber, now: Instant) -> Result<(), ChainError> {
        let is_overdue = now.duration_since(self.highest_seen_at) > self.patience;
        if head > self.highest {
            self.restart_from(head, now);
            return Ok(());
        }
        if is_overdue {
            // The next endpoint gets as long, for it may be the chain itself that has stopped.
            // Counting from this head also forgets a false one, which would make every true
            // endpoint seem behind for ever.
            self.restart_from(head, now);
            return Err(ChainError::Stalled(head));
        }

        let lag = self.highest.since(head);
        if lag > LAG_ALLOWED {
            return Err(ChainError::Behind(lag));
        }
        Ok(())
    }

    fn restart_from(&mut self, head: BlockNumber, now: Instant) {
        self.highest = head;
        self.highest_seen_at = now;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_head_that_stands_still_or_goes_back_is_reported() {
        let mut watchdog = Watchdog::new(Duration::from_secs(120));
        let start = Instant::now();
        let mut observe = |head, seconds| {
            watchdog.observe(BlockNumber(head), start + Duration::from_secs(seconds))
        };
        assert_eq!(
            [observe(100, 0), observe(100, 120), observe(95, 120)],
            [Ok(()), Ok(()), Ok(())]
        );
        assert_eq!(observe(94, 120), Err(ChainError::Behind(6)));
        assert_eq!(
            [observe(100, 121), observe(100, 122)],
            [Err(ChainError::Stalled(BlockNumber(100))), Ok(())]
        );
        assert_eq!(observe(101, 9999), Ok(()));

        let after_a_false_head = [
            (9_000_000, 10_000),
            (102, 10_001),
            (112, 10_121),
            (113, 10_122),
        ];
        assert_eq!(
            after_a_false_head.map(|(head, seconds)| observe(head, seconds).is_ok()),
            [true, false, false, true]
        );
    }
}
