//! Who is paid, how much, and why.

mod earners;
mod inheritance;
mod prize;

pub use earners::{Earner, Earners, Note, Part, mechanisms};
pub use inheritance::{Lineage, Succession, close_parents};
pub use prize::{Newcomer, PaidWinner};
