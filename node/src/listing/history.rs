//! Finds the list in force for someone who has seen none, by judging earlier lists as validators did at the time.

use std::path::Path;
use std::time::Duration;

use scrutineer_chain::ListPointer;
use scrutineer_config::BlockNumber;
use tokio::time::{Instant, timeout_at};

use super::{Edition, Link, ListError, ListReader, check_succession};

/// The walk back ends at whichever of these it reaches first.
const MOST_EARLIER_LISTS: usize = 32;
const MOST_EARLIER_BYTES: usize = 64 << 20;
const LONGEST_WALK: Duration = Duration::from_secs(120);

pub(crate) struct History {
    pub in_force: Edition,
    /// Why that is not the newest list, or why its past is unknown.
    pub warning: Option<String>,
}

impl ListReader<'_> {
    /// `pointer` and `block` are those of the newest list.
    pub async fn history(
        &mut self,
        pointer: ListPointer,
        block: BlockNumber,
    ) -> Result<History, ListError> {
        let newest = self.edition(pointer, block).await?;
        let (mut editions, gap) = self.earlier_than(&newest).await;
        editions.insert(0, newest);

        let mut history = judge(editions)?;
        history.warning = history.warning.or(gap);
        Ok(history)
    }

    /// The latest first, and why the walk broke off, if it did. A lost file must not stop newcomers for ever.
    async fn earlier_than(&mut self, newest: &Edition) -> (Vec<Edition>, Option<String>) {
        let deadline = Instant::now() + LONGEST_WALK;
        let mut editions: Vec<Edition> = Vec::new();
        let mut bytes = 0;

        while editions.len() < MOST_EARLIER_LISTS && bytes < MOST_EARLIER_BYTES {
            let later = editions.last().unwrap_or(newest);
            let Some(link) = &later.previous else { break };
            let fetched = timeout_at(deadline, self.predecessor(later, link)).await;
            match fetched
                .unwrap_or_else(|_| Err(ListError::Unavailable("its server is too slow".into())))
            {
                Ok(edition) => {
                    bytes += edition.manifests.iter().map(String::len).sum::<usize>();
                    editions.push(edition);
                }
                Err(error) => {
                    let gap = format!(
                        "the list of block {} cannot be checked against the one before it, \
                         so it may have rewritten the past: {error}",
                        later.block
                    );
                    return (editions, Some(gap));
                }
            }
        }
        (editions, None)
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
                self.edition(
                    ListPointer {
                        hash: link.hash,
                        url: link.url.clone(),
                    },
                    link.block,
                )
                .await
            }
            outcome => outcome,
        }
    }
}

/// `editions` has the latest first. The oldest is taken as it is.
fn judge(mut editions: Vec<Edition>) -> Result<History, ListError> {
    let oldest = editions
        .pop()
        .ok_or_else(|| ListError::Invalid("there is no list".into()))?;
    let mut campaigns = oldest.campaigns(Path::new(""))?;
    let mut history = History {
        in_force: oldest,
        warning: None,
    };

    while let Some(edition) = editions.pop() {
        let proposed = edition.campaigns(Path::new(""))?;
        match check_succession(&campaigns, &proposed, edition.block) {
            Ok(()) => {
                campaigns = proposed;
                history = History {
                    in_force: edition,
                    warning: None,
                };
            }
            Err(why) => {
                history.warning = Some(format!(
                    "the list of block {} rewrites the past, so it is refused, and that of block {} stands: {why}",
                    edition.block, history.in_force.block
                ));
            }
        }
    }
    Ok(history)
}
