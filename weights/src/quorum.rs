//! How many of a panel's seats must agree, and how much less each then has to prove.

use scrutineer_config::{Campaign, ListedPanel};
use serde::{Deserialize, Serialize};

/// The size of a panel, and how many of its seats may lie.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Quorum {
    pub seats: u8,
    pub liars: u8,
}

impl Quorum {
    pub const LONE: Self = Self { seats: 1, liars: 0 };

    pub fn of(panel: &ListedPanel) -> Self {
        Self {
            seats: panel.seats.len() as u8,
            liars: panel.liars(),
        }
    }

    /// For a forecast, which need not know the chain's head.
    pub fn newest_in(campaign: &Campaign) -> Self {
        campaign.panels.last().map_or(Self::LONE, Self::of)
    }

    pub fn is_lone(&self) -> bool {
        self.seats <= 1
    }

    /// The equal findings that make a verdict: half of the seats, and more than may lie.
    pub fn needed(self) -> usize {
        usize::from(self.seats.div_ceil(2)).max(usize::from(self.liars) + 1)
    }

    /// The chance that enough seats find a gain, if all are honest and each finds it at `rate`.
    pub(crate) fn chance_of_a_win(self, rate: f64) -> f64 {
        chance_of_at_least(self.needed(), usize::from(self.seats), rate)
    }

    /// How many seats must all find a gain, if the liars deny it and no honest seat is to spare.
    /// Otherwise it is 1: another seat can make up for one that misses the gain.
    pub(crate) fn seats_that_must_not_miss(self) -> usize {
        let honest = usize::from(self.seats.saturating_sub(self.liars));
        if honest == self.needed() { honest } else { 1 }
    }

    /// The risk of a false win that each seat may take, if the whole panel may take `risk`.
    ///
    /// The liars are counted as backing every copy. The rest of the needed seats must then all be
    /// wrong together, and their races are independent.
    pub fn risk_of_a_seat(self, risk: f64) -> f64 {
        if self.is_lone() {
            return risk;
        }
        let honest = usize::from(self.seats.saturating_sub(self.liars));
        let wrong_together = self.needed() - usize::from(self.liars);
        let ways = ways_to_choose(wrong_together, honest.max(wrong_together));
        libm::pow(risk / ways, 1.0 / wrong_together as f64)
    }
}

impl Default for Quorum {
    fn default() -> Self {
        Self::LONE
    }
}

/// The chance that at least `least` of `count` independent seats do what each does at `rate`.
fn chance_of_at_least(least: usize, count: usize, rate: f64) -> f64 {
    let chances = (least..=count).map(|those| {
        let others = count - those;
        ways_to_choose(those, count) * rate.powi(those as i32) * (1.0 - rate).powi(others as i32)
    });
    chances.sum()
}

fn ways_to_choose(chosen: usize, among: usize) -> f64 {
    let factors = (0..chosen).map(|taken| (among - taken) as f64 / (taken + 1) as f64);
    factors.product()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_win_takes_the_needed_seats_and_no_more() {
        assert_eq!(Quorum::LONE.chance_of_a_win(0.95), 0.95);
        let two_of_three = Quorum { seats: 3, liars: 1 }.chance_of_a_win(0.9);
        assert!((two_of_three - 0.972).abs() < 1e-9);
    }

    #[test]
    fn no_panel_takes_more_than_the_campaigns_risk_though_all_its_liars_back_a_copy() {
        for seats in 1..=15_u8 {
            for liars in 0..=(seats - 1) / 2 {
                let quorum = Quorum { seats, liars };
                let honest = usize::from(seats - liars);
                assert!(usize::from(liars) < quorum.needed() && quorum.needed() <= honest);

                let wrong = quorum.needed() - usize::from(liars);
                let chance = chance_of_at_least(wrong, honest, quorum.risk_of_a_seat(0.001));
                assert!(chance <= 0.001 + 1e-12, "{quorum:?}: {chance}");
            }
        }
    }
}
