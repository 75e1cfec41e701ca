//! Finds out whether a patch waits or was judged already. The journal may be another machine's, so it asks around.

use futures::future::join_all;
use scrutineer_chain::Commitment;
use scrutineer_config::{BlockNumber, SubmissionId};

use super::Submit;
use super::journal::Submitted;
use crate::host::errors::Refusal;
use crate::cli::miner::api::{Api, Brief, Row};

impl Submit<'_> {
    /// The hotkey's newest submission of this patch, unless the flags ask for one after it.
    pub(super) async fn earlier(&self) -> anyhow::Result<Option<Submitted>> {
        if self.arguments.cited().is_some() {
            return Ok(None);
        }
        let mut known = self.journal.entries().submitted;
        known.extend(self.newest_on_chain().await?);
        known.extend(
            join_all(self.servers.iter().map(|api| self.newest_listed_by(api)))
                .await
                .into_iter()
                .flatten(),
        );
        known.retain(|it| it.patch_hash == self.patch_hash);

        let newest = known
            .into_iter()
            .max_by_key(|it| (it.block, it.payment.is_some(), it.id.is_some()));
        let Some(mut newest) = newest else {
            return Ok(None);
        };
        if self
            .arguments
            .again
            .is_some_and(|id| id.block == newest.block)
        {
            return Ok(None);
        }
        if newest.id.is_none() {
            newest.id = self.id_in(newest.block).await;
        }
        Ok(Some(newest))
    }

    async fn newest_on_chain(&self) -> anyhow::Result<Option<Submitted>> {
        let stored = self
            .chain
            .client
            .standing(self.hotkey.hotkey())
            .await?
            .newest_submission();
        Ok(stored.and_then(|(block, commitment)| {
            let Commitment {
                campaign_id,
                patch_hash,
                payment,
                ..
            } = commitment;
            (campaign_id == self.campaign.id).then_some(Submitted {
                patch_hash,
                block,
                id: None,
                payment,
            })
        }))
    }

    /// Storage has no event's index, so it takes the block, which an endpoint may have dropped.
    async fn id_in(&self, block: BlockNumber) -> Option<SubmissionId> {
        let events = self.chain.client.block(block).await.ok()?.commitments;
        let own = events.into_iter().rfind(|event| {
            event.hotkey == self.hotkey.hotkey()
                && Commitment::decode(&event.payload)
                    .is_ok_and(|it| it.patch_hash == self.patch_hash)
        })?;
        Some(SubmissionId {
            block,
            event: own.event,
        })
    }

    async fn newest_listed_by(&self, api: &Api) -> Option<Submitted> {
        let mut rows = api.newest_submissions_of(self.hotkey.hotkey()).await.ok()?;
        // This reaches back further than the hotkey's first page.
        if let Ok(view) = api.best_claim(self.campaign.id, self.patch_hash).await {
            rows.push(view.submission);
        }

        let id = rows
            .iter()
            .filter(|row| self.is_own(row) && !row.needs_a_new_payment())
            .map(|row| row.id)
            .max()?;
        let payment = api
            .submission(id)
            .await
            .ok()
            .and_then(|view| view.payment());
        Some(Submitted {
            patch_hash: self.patch_hash,
            block: id.block,
            id: Some(id),
            payment,
        })
    }

    fn is_own(&self, row: &Row) -> bool {
        row.hotkey == self.hotkey.hotkey()
            && row.campaign_id == self.campaign.id
            && row.patch_hash == Some(self.patch_hash)
    }

    /// Another's patch has no fingerprint until it has passed the gates, which can take hours, but it has its hash.
    pub(super) async fn refuse_anothers_patch(&self) -> Result<(), Refusal> {
        // The miner's own hash is public by then, and whoever commits it too must not hold up its owner.
        if self.arguments.repeats_on_purpose() {
            return Ok(());
        }
        let claims = join_all(
            self.servers
                .iter()
                .map(|api| api.best_claim(self.campaign.id, self.patch_hash)),
        )
        .await;
        for view in claims.into_iter().flatten() {
            let Row { id, hotkey, .. } = view.submission;
            if hotkey != self.hotkey.hotkey() && view.holds_its_patch() {
                let why = format!("{hotkey} committed this very patch first, as submission {id}");
                return Err(Refusal::new("duplicate_patch", why));
            }
        }
        Ok(())
    }

    /// A submission in the journal that has this patch's tokens, which no validator may have looked at yet.
    pub(super) fn original_in_journal(&self) -> Option<Brief> {
        let fingerprint = self.fingerprint?;
        let entries = self.journal.entries();
        let same = entries
            .submitted
            .iter()
            .rfind(|it| entries.fingerprints.get(&it.patch_hash) == Some(&fingerprint));
        Some(Brief {
            id: same?.id?,
            hotkey: self.hotkey.hotkey(),
        })
    }
}
