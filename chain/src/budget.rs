//! Spaces out the requests to one endpoint, and slows down further when it says that they are too many.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use tokio::time::Instant;

use crate::ChainError;
use crate::refusal::Refusal;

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
        let gap = requests_per_second
            .and_then(|rate| Duration::try_from_secs_f64(1.0 / rate).ok())
            .unwrap_or_default();
        let pace = Pace {
            gap,
            next_turn: Instant::now(),
            next_pause: FIRST_PAUSE,
            refused_at: None,
        };
        Self {
            least_gap: gap,
            queue: Default::default(),
            pace: pace.into(),
        }
    }

    /// How many requests a pipeline may queue, so that any other waits about a second at most.
    pub fn depth(&self) -> usize {
        let gap = self.change(|pace| pace.gap);
        (Duration::from_secs(1).div_duration_f64(gap) as usize).clamp(2, MOST_IN_FLIGHT)
    }

    /// Waits for a request's turn, and returns its time.
    ///
    /// While the endpoint has asked for a long wait, it fails at once, so that another endpoint can be tried.
    pub async fn turn(&self) -> Result<Instant, ChainError> {
        let _first_in_line = self.queue.lock().await;
        loop {
            let now = Instant::now();
            let due = self.change(|pace| pace.next_turn);
            if due <= now {
                self.change(|pace| pace.next_turn = pace.next_turn.max(now + pace.gap));
                return Ok(now);
            }
            if due - now > LONGEST_PAUSE.max(self.least_gap) {
                let refusal = Refusal {
                    answer: "it refused an earlier request".into(),
                    wait: Some(due - now),
                };
                return Err(ChainError::RateLimited(refusal));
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
    pub fn refused(&self, sent_at: Instant, refusal: &Refusal) {
        let now = Instant::now();
        self.change(|pace| {
            pace.next_turn = pace.next_turn.max(now + refusal.wait.unwrap_or_default());
            if pace
                .refused_at
                .is_none_or(|refused_at| refused_at < sent_at)
            {
                let [least, most] = GAP_AFTER_REFUSAL;
                *pace = Pace {
                    gap: (pace.gap * 2).clamp(least, most).max(self.least_gap),
                    next_turn: pace.next_turn.max(now + pace.next_pause),
                    next_pause: (pace.next_pause * 2).min(LONGEST_PAUSE),
                    refused_at: Some(now),
                };
                let pause = pace.next_turn - now;
                tracing::warn!(
                    "the endpoint limits our requests with {}; pausing for {pause:.0?}",
                    refusal.answer
                );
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

    fn refusal(wait_s: Option<u64>) -> Refusal {
        Refusal {
            answer: "no".into(),
            wait: wait_s.map(Duration::from_secs),
        }
    }

    #[tokio::test(start_paused = true)]
    async fn the_wait_that_an_endpoint_asks_for_is_kept_and_a_long_one_holds_nobody() {
        let budget = Budget::new(None);
        let first = budget.turn().await.unwrap();
        budget.refused(first, &refusal(Some(30)));
        let second = budget.turn().await.unwrap();
        assert_eq!((second - first).as_secs(), 30);

        budget.refused(second, &refusal(Some(600)));
        assert!(matches!(
            budget.turn().await,
            Err(ChainError::RateLimited(_))
        ));
        assert_eq!(second.elapsed().as_secs(), 0);
        tokio::time::sleep(Duration::from_secs(590)).await;
        assert_eq!((budget.turn().await.unwrap() - second).as_secs(), 600);
    }

    #[tokio::test(start_paused = true)]
    async fn turns_are_evenly_spaced_and_a_quiet_spell_saves_none_up() {
        let (budget, start) = (Budget::new(Some(2.0)), Instant::now());
        tokio::time::sleep(Duration::from_secs(10)).await;
        let turns = futures::future::try_join_all((0..4).map(|_| budget.turn()))
            .await
            .unwrap();
        assert_eq!(
            Vec::from_iter(turns.iter().map(|turn| (*turn - start).as_millis())),
            [10000, 10500, 11000, 11500]
        );
    }

    #[tokio::test(start_paused = true)]
    async fn pauses_double_while_refusals_last_and_the_pace_recovers_afterwards() {
        let budget = Budget::new(Some(100.0));
        let (mut last, mut pauses) = (budget.turn().await.unwrap(), Vec::new());
        for _ in 0..8 {
            (0..5).for_each(|_| budget.refused(last, &refusal(None)));
            let turn = budget.turn().await.unwrap();
            pauses.push((turn - std::mem::replace(&mut last, turn)).as_secs());
        }
        assert_eq!(
            (pauses, budget.depth()),
            (vec![1, 2, 4, 8, 16, 32, 64, 64], 2)
        );

        for _ in 0..2000 {
            budget.answered(budget.turn().await.unwrap());
        }
        assert_eq!(
            budget.change(|pace| (pace.gap, pace.next_pause)),
            (Duration::from_millis(10), FIRST_PAUSE)
        );
    }
}
