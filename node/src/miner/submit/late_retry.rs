//! Finds out whether a payment that has grown old is still good, since it is bound to this patch.

use futures::future::join_all;
use scrutineer_config::{BlockNumber, Position};
use scrutineer_protocol::late_retry::is_late;

use super::attempt::Attempt;
use crate::miner::api::Api;

/// Each costs a request, and the lists that name them come from strangers.
const MOST_SUBMISSIONS_READ: usize = 16;

/// A commitment that cites an old payment for the patch that it is bound to.
#[derive(Clone, Copy)]
pub(super) struct LateRetry {
    pub payment: Position,
    /// How many the payment has had already.
    pub earlier_retries: usize,
}

impl Attempt<'_> {
    /// `None` unless a commitment in `block` would be one. The most hopeful validator's word will
    /// do, since a wrong one costs no money.
    pub(super) async fn late_retry(&self, block: BlockNumber) -> Option<LateRetry> {
        let payment = self.cited_payment()?;
        if !is_late(&self.campaign, payment.block, block) {
            return None;
        }

        let questions = self
            .servers
            .iter()
            .map(|api| self.late_retries_listed_by(api, payment));
        let fewest = join_all(questions).await.into_iter().flatten().min();
        // What is repeated shows that the payment is bound, even if no validator answers now.
        let earlier_retries = fewest.or(self.repeated.map(|_| 0))?;
        Some(LateRetry {
            payment,
            earlier_retries,
        })
    }

    /// `None` unless the validator has accepted this patch on that payment.
    async fn late_retries_listed_by(&self, api: &Api, payment: Position) -> Option<usize> {
        let ids = self.own_listed_by(api).await?;
        let newest = ids.into_iter().rev().take(MOST_SUBMISSIONS_READ);
        let views = join_all(newest.map(|id| api.submission(id))).await;

        let mut accepted = Vec::from_iter(views.into_iter().flatten());
        accepted.retain(|view| view.payment() == Some(payment) && !view.was_refused());
        let late = accepted
            .iter()
            .filter(|view| is_late(&self.campaign, payment.block, view.submission.id.block));
        (!accepted.is_empty()).then_some(late.count())
    }
}
