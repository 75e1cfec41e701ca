//! Spaces out the requests to one endpoint, and slows down further when it says that they are too many.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use tokio::time::Instant;

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(64);
/// The range of the gap between requests after a refusal, where the budget's own is smaller.
const GAP_AFTER_REFUSAL: [Duration; 2] = [Duration::from_millis(20), Duration::from_secs(4)];
const MOST_IN_FLIGHT: usize = 32;

pub(crate) struct Budget {
    least_gap: Duration,
    /// Fair, so that a catch-up cannot starve the weights.
    queue: tokio::sync::Mutex<()>,
    pace: Mutex<Pace>,
}

#[derive(Clone, Copy)]
struct Pace {
    gap: Duration,
    next_turn: Instant,
    next_pause: Duration,
    refused_at: Option<Instant>,
}

impl Budget {
    /// `None` sets no limit until the endpoint asks for one.
    pub fn new(requests_per_second: Option<f64>) -> Self {
        let gap = requests_per_second.and_then(|rate| Duration::try_from_secs_f64(1.0 / rate).ok()).unwrap_or_default();
        let pace = Pace { gap, next_turn: Instant::now(), next_pause: FIRST_PAUSE, refused_at: None };
        Self { least_gap: gap, queue: Default::default(), pace: pace.into() }
    }

    /// How many requests a pipeline may queue, so that any other waits about a second at most.
    pub fn depth(&self) -> usize {
        let gap = self.change(|pace| pace.gap);
        (Duration::from_secs(1).div_duration_f64(gap) as usize).clamp(2, MOST_IN_FLIGHT)
    }

    /// Waits for a request's turn, and returns its time.
    pub async fn turn(&self) -> Instant {
        let _first_in_line = self.queue.lock().await;
        loop {
            let (now, due) = (Instant::now(), self.change(|pace| pace.next_turn));
            if due <= now {
                self.change(|pace| pace.next_turn = pace.next_turn.max(now + pace.gap));
                return now;
            }
            tokio::time::sleep_until(due).await;
        }
    }

    pub fn answered(&self, sent_at: Instant) {
        self.change(|pace| {
            if pace.refused_at.is_none_or(|refusal| refusal < sent_at) {
                pace.gap = (pace.gap - pace.gap / 256).max(self.least_gap);
                pace.next_pause = FIRST_PAUSE;
            }
        });
    }

    /// Requests that were in flight together count as one refusal.
    pub fn refused(&self, sent_at: Instant) {
        self.change(|pace| {
            if pace.refused_at.is_none_or(|refusal| refusal < sent_at) {
                tracing::warn!("the endpoint limits our requests; pausing for {:.0?}", pace.next_pause);
                let ([least, most], now) = (GAP_AFTER_REFUSAL, Instant::now());
                *pace = Pace {
                    gap: (pace.gap * 2).clamp(least, most).max(self.least_gap),
                    next_turn: pace.next_turn.max(now + pace.next_pause),
                    next_pause: (pace.next_pause * 2).min(LONGEST_PAUSE),
                    refused_at: Some(now),
                };
            }
        });
    }

    fn change<T>(&self, change: impl FnOnce(&mut Pace) -> T) -> T {
        change(&mut self.pace.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn turns_are_evenly_spaced_and_a_quiet_spell_saves_none_up() {
        let (budget, start) = (Budget::new(Some(2.0)), Instant::now());
        tokio::time::sleep(Duration::from_secs(10)).await;
        let turns = futures::future::join_all((0..4).map(|_| budget.turn())).await;
        assert_eq!(Vec::from_iter(turns.iter().map(|turn| (*turn - start).as_millis())), [10000, 10500, 11000, 11500]);
    }

    #[tokio::test(start_paused = true)]
    async fn pauses_double_while_refusals_last_and_the_pace_recovers_afterwards() {
        let budget = Budget::new(Some(100.0));
        let (mut last, mut pauses) = (budget.turn().await, Vec::new());
        for _ in 0..8 {
            (0..5).for_each(|_| budget.refused(last));
            let turn = budget.turn().await;
            pauses.push((turn - std::mem::replace(&mut last, turn)).as_secs());
        }
        assert_eq!((pauses, budget.depth()), (vec![1, 2, 4, 8, 16, 32, 64, 64], 2));

        for _ in 0..2000 {
            budget.answered(budget.turn().await);
        }
        assert_eq!(budget.change(|pace| (pace.gap, pace.next_pause)), (Duration::from_millis(10), FIRST_PAUSE));
    }
}
