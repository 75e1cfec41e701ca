//! Who is paid, how much, and why.

mod earners;
mod factors;
mod inheritance;
mod prize;
mod ranking;
#[cfg(test)]
mod tests;

pub use earners::{Earner, Earners, Note, Part, mechanisms};
pub use factors::Factors;
pub use inheritance::{Lineage, Succession, close_parents};
pub use prize::{Newcomer, PaidWinner};
pub use ranking::{RankedMiner, Ranking};
