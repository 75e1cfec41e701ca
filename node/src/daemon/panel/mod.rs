//! The workers that keep the node in step with its campaigns' panels. The rules are in
//! [`scrutineer_protocol::panel`], and the chain sync takes the reports in.

mod reporter;
mod watch;

pub(super) use reporter::Reporter;
use scrutineer_config::{BlockNumber, SubmissionId};
use scrutineer_ledger::{LedgerError, Reader};
pub(super) use watch::PanelWatch;

/// Time-outs and heartbeats fall due with no write to the ledger.
const BLOCKS_BETWEEN_IDLE_LOOKS: u64 = 5;

/// Tells a worker when to look at the panels: at most once in a block, and seldom while nothing
/// happens. So idle campaigns cost little, and a flood of submissions no more than one look a block.
#[derive(Default)]
pub(super) struct Pulse {
    last_look: Option<(BlockNumber, Option<Marks>)>,
}

/// One of these changes with whatever a seat could have to do.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Marks {
    newest_news: u64,
    newest_report: Option<SubmissionId>,
}

impl Pulse {
    /// Returns whether a look is due, and if so counts it as taken. `cursor` is the next block.
    fn take_a_look(&mut self, ledger: &Reader, cursor: BlockNumber) -> Result<bool, LedgerError> {
        let marks = Marks {
            newest_news: ledger.newest_news()?,
            newest_report: ledger.newest_report()?,
        };
        let is_due = self.last_look.is_none_or(|(block, last_marks)| {
            let blocks = cursor.0.abs_diff(block.0);
            blocks >= BLOCKS_BETWEEN_IDLE_LOOKS || (blocks > 0 && Some(marks) != last_marks)
        });
        if is_due {
            self.last_look = Some((cursor, Some(marks)));
        }
        Ok(is_due)
    }

    /// The next look is due in the next block.
    fn defer(&mut self) {
        if let Some((_, marks)) = &mut self.last_look {
            *marks = None;
        }
    }

    /// The next look is due at once.
    fn hasten(&mut self) {
        self.last_look = None;
    }
}
