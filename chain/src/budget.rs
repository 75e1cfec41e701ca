//! Spaces out the requests to one endpoint, and slows down further when it says that they are too
//! many.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use tokio::time::Instant;

use crate::{ChainError, Refusal};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(64);
/// A refusal doubles the gap between requests within these bounds, unless the budget's own is
/// wider.
const LEAST_GAP_AFTER_REFUSAL: Duration = Duration::from_millis(20);
const MOST_GAP_AFTER_REFUSAL: Duration = Duration::from_secs(4);
/// Each answer narrows the gap by one part in this many.
const RECOVERY_DIVISOR: u32 = 256;
const MOST_IN_FLIGHT: usize = 32;

pub(crate) struct Budget {
    least_gap: Duration,
    /// Fair, so that a catch-up cannot starve the weights.
    queue: tokio::sync::Mutex<()>,
    pace: Mutex<Pace>,
}

#[derive(Clone, Copy)]
struct Pace {
    /// The time between two requests.
    gap: Duration,
    next_turn: Instant,
    /// How long the next refusal will stop all requests.
    next_pause: Duration,
    refused_at: Option<Instant>,
}

impl Pace {
    /// Only the reply to a request that was sent after the last refusal says anything of this pace.
    fn was_in_force_at(&self, sent_at: Instant) -> bool {
        self.refused_at
            .is_none_or(|refused_at| refused_at < sent_at)
    }

    fn postpone_to(&mut self, time: Instant) {
        self.next_turn = self.next_turn.max(time);
    }

    fn speed_up(&mut self, least_gap: Duration) {
        self.gap = (self.gap - self.gap / RECOVERY_DIVISOR).max(least_gap);
        self.next_pause = FIRST_PAUSE;
    }

    fn slow_down(&mut self, now: Instant, least_gap: Duration) {
        let doubled = (self.gap * 2).clamp(LEAST_GAP_AFTER_REFUSAL, MOST_GAP_AFTER_REFUSAL);
        self.gap = doubled.max(least_gap);
        self.postpone_to(now + self.next_pause);
        self.next_pause = (self.next_pause * 2).min(LONGEST_PAUSE);
        self.refused_at = Some(now);
    }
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
    pub fn pipeline_depth(&self) -> usize {
        let gap = self.with_pace(|pace| pace.gap);
        let per_second = Duration::from_secs(1).div_duration_f64(gap) as usize;
        per_second.clamp(2, MOST_IN_FLIGHT)
    }

    /// Waits for a request's turn, and returns its time.
    ///
    /// While the endpoint has asked for a long wait, it fails at once, so that another endpoint can
    /// be tried.
    pub async fn turn(&self) -> Result<Instant, ChainError> {
        let _first_in_line = self.queue.lock().await;
        loop {
            let now = Instant::now();
            let due = self.with_pace(|pace| pace.next_turn);
            if due <= now {
                self.with_pace(|pace| pace.postpone_to(now + pace.gap));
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
        self.with_pace(|pace| {
            if pace.was_in_force_at(sent_at) {
                pace.speed_up(self.least_gap);
            }
        });
    }

    /// Requests that were in flight together count as one refusal.
    pub fn refused(&self, sent_at: Instant, refusal: &Refusal) {
        let now = Instant::now();
        self.with_pace(|pace| {
            pace.postpone_to(now + refusal.wait.unwrap_or_default());
            if !pace.was_in_force_at(sent_at) {
                return;
            }

            pace.slow_down(now, self.least_gap);
            let pause = pace.next_turn - now;
            tracing::warn!(
                "the endpoint limits our requests with {}; pausing for {pause:.0?}",
                refusal.answer
            );
        });
    }

    fn with_pace<T>(&self, access: impl FnOnce(&mut Pace) -> T) -> T {
        access(&mut self.pace.lock().unwrap_or_else(PoisonError::into_inner))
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
        let budget = Budget::new(Some(2.0));
        let start = Instant::now();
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
        let mut last = budget.turn().await.unwrap();
        let mut pauses = Vec::new();
        for _ in 0..8 {
            (0..5).for_each(|_| budget.refused(last, &refusal(None)));
            let turn = budget.turn().await.unwrap();
            pauses.push((turn - std::mem::replace(&mut last, turn)).as_secs());
        }
        assert_eq!(
            (pauses, budget.pipeline_depth()),
            (vec![1, 2, 4, 8, 16, 32, 64, 64], 2)
        );

        for _ in 0..2000 {
            budget.answered(budget.turn().await.unwrap());
        }
        assert_eq!(
            budget.with_pace(|pace| (pace.gap, pace.next_pause)),
            (Duration::from_millis(10), FIRST_PAUSE)
        );
    }
}
