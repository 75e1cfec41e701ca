//! An answer that takes many reads, kept until the ledger moves on.

use std::sync::{Mutex, PoisonError};

use scrutineer_config::{BlockNumber, SubmissionId};
use scrutineer_ledger::{LedgerError, Reader};

pub(super) struct Remembered<T>(Mutex<Option<(Marks, T)>>);

#[derive(Clone, Copy, PartialEq, Eq)]
struct Marks {
    newest_news: u64,
    newest_report: Option<SubmissionId>,
    cursor: Option<BlockNumber>,
}

impl<T> Default for Remembered<T> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<T: Clone> Remembered<T> {
    pub fn get_or_read(
        &self,
        ledger: &Reader,
        read: impl FnOnce() -> Result<T, LedgerError>,
    ) -> Result<T, LedgerError> {
        let marks = Marks {
            newest_news: ledger.newest_news()?,
            newest_report: ledger.newest_report()?,
            cursor: ledger.cursor()?,
        };

        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((known_at, answer)) = known.as_ref()
            && *known_at == marks
        {
            return Ok(answer.clone());
        }
        let answer = read()?;
        *known = Some((marks, answer.clone()));
        Ok(answer)
    }
}
