//! Finds the list in force for someone who has seen none, by judging earlier lists as validators
//! did at the time.

use std::time::Duration;

use scrutineer_chain::ListPointer;
use scrutineer_config::BlockNumber;
use scrutineer_protocol::lists::{Edition, History, Link, ListError, judge_history};
use tokio::time::{Instant, timeout_at};

use super::ListReader;

/// The walk back ends at whichever of these it reaches first.
const MOST_EARLIER_LISTS: usize = 32;
const MOST_EARLIER_BYTES: usize = 64 << 20;
const LONGEST_WALK: Duration = Duration::from_secs(120);

struct EarlierLists {
    /// The latest first.
    editions: Vec<Edition>,
    /// Why the walk back broke off, if it did.
    gap: Option<String>,
}

impl ListReader<'_> {
    /// `pointer` and `block` are those of the newest list.
    pub async fn history(
        &mut self,
        pointer: ListPointer,
        block: BlockNumber,
    ) -> Result<History, ListError> {
        let newest = self.edition(pointer, block).await?;
        let EarlierLists { mut editions, gap } = self.earlier_than(&newest).await;
        editions.insert(0, newest);

        let mut history = judge_history(editions)?;
        history.warning = history.warning.or(gap);
        Ok(history)
    }

    async fn earlier_than(&mut self, newest: &Edition) -> EarlierLists {
        let deadline = Instant::now() + LONGEST_WALK;
        let mut editions: Vec<Edition> = Vec::new();
        let mut gap = None;
        let mut bytes = 0;

        while editions.len() < MOST_EARLIER_LISTS && bytes < MOST_EARLIER_BYTES {
            let later = editions.last().unwrap_or(newest);
            let Some(link) = &later.previous else { break };
            let fetched = match timeout_at(deadline, self.predecessor(later, link)).await {
                Ok(fetched) => fetched,
                Err(_) => Err(ListError::Unavailable("its server is too slow".into())),
            };
            match fetched {
                Ok(edition) => {
                    bytes += edition.manifests.iter().map(String::len).sum::<usize>();
                    editions.push(edition);
                }
                // A lost file must not stop newcomers for ever.
                Err(error) => {
                    gap = Some(format!(
                        "the list of block {} cannot be checked against the one before it, \
                         so it may have rewritten the past: {error}",
                        later.block
                    ));
                    break;
                }
            }
        }
        EarlierLists { editions, gap }
    }

    async fn predecessor(&mut self, later: &Edition, link: &Link) -> Result<Edition, ListError> {
        if link.block >= later.block {
            return Err(ListError::Invalid(format!(
                "it names block {}, which is no earlier",
                link.block
            )));
        }

        // A publisher that moves to another server takes its files along.
        let beside = ListPointer {
            hash: link.hash,
            url: later.url_of(link.hash),
        };
        let has_moved = beside.url != link.url;
        match self.edition(beside, link.block).await {
            Err(ListError::Unavailable(_)) if has_moved => {
                let as_linked = ListPointer {
                    hash: link.hash,
                    url: link.url.clone(),
                };
                self.edition(as_linked, link.block).await
            }
            outcome => outcome,
        }
    }
}
