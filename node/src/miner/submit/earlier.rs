//! Finds out whether a patch waits or was judged already. The journal may be another machine's, so
//! it asks around.

use std::collections::BTreeSet;

use futures::future::join_all;
use scrutineer_chain::Commitment;
use scrutineer_config::{BlockNumber, Digest, SubmissionId};

use super::attempt::Attempt;
use super::journal::Submitted;
use super::upload::bears_the_mark;
use crate::host::errors::Refusal;
use crate::miner::api::{Api, Brief, Row, View};

/// Each costs a read of the chain, and the lists that name them come from strangers.
const MOST_BLOCKS_SEARCHED: usize = 32;

impl Attempt<'_> {
    /// The hotkey's newest submission of this patch, unless the options ask for one after it.
    pub(super) async fn earlier(&self) -> anyhow::Result<Option<Submitted>> {
        if self.options.cited_payment.is_some() {
            return Ok(None);
        }

        let mut known = self.journal.entries().submitted;
        known.extend(self.newest_on_chain().await?);
        let listed = join_all(self.servers.iter().map(|api| self.newest_listed_by(api))).await;
        known.extend(listed.into_iter().flatten());

        // Of several records of one block, the fullest counts.
        let newest = known
            .into_iter()
            .filter(|record| record.patch_hash == self.patch_hash)
            .max_by_key(|record| (record.block, record.payment.is_some(), record.id.is_some()));
        let Some(mut newest) = newest else {
            return Ok(None);
        };

        // Once the repeat is on chain it is the newest, so the same `--again` does not pay twice.
        let again = self.options.again.map(|id| id.block);
        let repeated = again.or(self.repeated.map(|repeated| repeated.block));
        if repeated == Some(newest.block) || self.is_sent_to_rebase(newest) {
            return Ok(None);
        }
        if newest.id.is_none() {
            let is_this_patch = |commitment: &Commitment| commitment.patch_hash == self.patch_hash;
            newest.id = self.own_in(newest.block, is_this_patch).await;
        }
        Ok(Some(newest))
    }

    /// That submission, if the panel has split over it or it named an unknown tree, so that its
    /// payment is still good. One validator's word will do, since a wrong one costs no money.
    pub(super) async fn earlier_to_repeat(&self) -> anyhow::Result<Option<Submitted>> {
        let stacks = self.campaign.emission.stacks;
        let may_have_one = stacks || !self.campaign.panels.is_empty();
        if !may_have_one || self.options.repeats_on_purpose() {
            return Ok(None);
        }
        let Some(mut earlier) = self.earlier().await? else {
            return Ok(None);
        };
        let Some(id) = earlier.id else {
            return Ok(None);
        };

        let mut views = self.views_of(id).await.into_iter();
        let is_unjudged = |row: &Row| row.is_split() || (stacks && row.names_an_unknown_tree());
        let Some(view) = views.find(|view| is_unjudged(&view.submission)) else {
            return Ok(None);
        };
        earlier.payment = earlier.payment.or(view.payment());
        // Without its payment, this run would pay a new fee that nobody has asked for.
        if earlier.payment.is_none() && self.campaign.fee_at(earlier.block).is_some() {
            return Ok(None);
        }

        let why = if view.submission.is_split() {
            format!("the panel split over submission {id}")
        } else {
            format!("submission {id} named an unknown tree")
        };
        tracing::info!("{why}, so it gets a second try for no fee");
        Ok(Some(earlier))
    }

    /// One from each validator that answers.
    pub(super) async fn views_of(&self, id: SubmissionId) -> Vec<View> {
        let answers = join_all(self.servers.iter().map(|api| api.submission(id))).await;
        answers.into_iter().flatten().collect()
    }

    /// The hotkey's newest submission of any patch, if that is to this campaign.
    pub(super) async fn newest_on_chain(&self) -> anyhow::Result<Option<Submitted>> {
        let standing = self.chain.client.standing(self.hotkey()).await?;
        let newest = standing
            .newest_submission()
            .filter(|(_, commitment)| commitment.campaign_id == self.campaign.id);
        Ok(newest.map(|(block, commitment)| Submitted {
            patch_hash: commitment.patch_hash,
            block,
            id: None,
            payment: commitment.payment,
        }))
    }

    /// The hotkey's last commitment in `block` that `is_wanted`. Storage has no event's index, so
    /// it takes the block, which an endpoint may have dropped.
    async fn own_in(
        &self,
        block: BlockNumber,
        is_wanted: impl Fn(&Commitment) -> bool,
    ) -> Option<SubmissionId> {
        let events = self.chain.client.block(block).await.ok()?.commitments;
        let own = events.into_iter().rfind(|event| {
            event.hotkey == self.hotkey()
                && Commitment::decode(&event.payload).is_ok_and(|commitment| is_wanted(&commitment))
        })?;
        Some(SubmissionId {
            block,
            event: own.event,
        })
    }

    /// The hotkey's submissions of this patch, but for those that found no payment.
    pub(super) async fn own_listed_by(&self, api: &Api) -> Option<BTreeSet<SubmissionId>> {
        let mut rows = api.newest_submissions_of(self.hotkey()).await.ok()?;
        // This reaches back further than the hotkey's first page.
        if let Ok(view) = api.patch_owner(self.campaign.id, self.patch_hash).await {
            rows.push(view.submission);
        }

        rows.retain(|row| self.is_own(row) && !row.needs_a_new_payment());
        Some(rows.iter().map(|row| row.id).collect())
    }

    async fn newest_listed_by(&self, api: &Api) -> Option<Submitted> {
        let id = self.own_listed_by(api).await?.pop_last()?;
        let view = api.submission(id).await.ok();
        Some(Submitted {
            patch_hash: self.patch_hash,
            block: id.block,
            id: Some(id),
            payment: view.and_then(|view| view.payment()),
        })
    }

    fn is_own(&self, row: &Row) -> bool {
        row.hotkey == self.hotkey()
            && row.campaign_id == self.campaign.id
            && row.patch_hash == Some(self.patch_hash)
    }

    /// Another's patch has no fingerprint until it has passed the gates, which can take hours, but
    /// it has its hash.
    pub(super) async fn refuse_anothers_patch(&self) -> Result<(), Refusal> {
        // The miner's own hash is public by then, and whoever commits it too must not hold up its
        // owner.
        if self.repeats_on_purpose() {
            return Ok(());
        }

        let questions = self
            .servers
            .iter()
            .map(|api| api.patch_owner(self.campaign.id, self.patch_hash));
        let answers = join_all(questions).await;
        for owner in answers.into_iter().flatten() {
            let Row { id, hotkey, .. } = owner.submission;
            if hotkey != self.hotkey() && owner.holds_its_patch() {
                let why = format!("{hotkey} committed this very patch first, as submission {id}");
                return Err(Refusal::new("duplicate_patch", why));
            }
        }
        Ok(())
    }

    /// A submission in the journal that has this patch's tokens, which no validator may have looked
    /// at yet.
    pub(super) fn original_in_journal(&self) -> Option<Brief> {
        let fingerprint = self.fingerprint?;
        let entries = self.journal.entries();
        let original = entries
            .submitted
            .iter()
            .rfind(|record| entries.fingerprints.get(&record.patch_hash) == Some(&fingerprint))?;
        Some(Brief {
            id: original.id?,
            hotkey: self.hotkey(),
        })
    }

    /// The same for one that was sent with another journal. Its URL tells its tokens.
    pub(super) async fn original_on_chain(&self) -> anyhow::Result<Option<Brief>> {
        let Some(fingerprint) = self.fingerprint else {
            return Ok(None);
        };
        let hotkey = self.hotkey();

        let mut blocks = self.blocks_awaiting_the_gates().await;
        // No validator may have read the newest one yet.
        let standing = self.chain.client.standing(hotkey).await?;
        if let Some((block, newest)) = standing.newest_submission()
            && self.has_the_tokens(&newest, fingerprint)
        {
            blocks.insert(block);
        }

        for block in blocks.into_iter().rev().take(MOST_BLOCKS_SEARCHED) {
            let is_original =
                |commitment: &Commitment| self.has_the_tokens(commitment, fingerprint);
            if let Some(id) = self.own_in(block, is_original).await {
                return Ok(Some(Brief { id, hotkey }));
            }
        }
        Ok(None)
    }

    fn has_the_tokens(&self, commitment: &Commitment, fingerprint: Digest) -> bool {
        commitment.campaign_id == self.campaign.id
            && bears_the_mark(&commitment.retrieval_url, fingerprint)
    }

    /// Those of the hotkey's submissions whose fingerprint a validator does not know yet.
    async fn blocks_awaiting_the_gates(&self) -> BTreeSet<BlockNumber> {
        let questions = self
            .servers
            .iter()
            .map(|api| api.newest_submissions_of(self.hotkey()));
        let answers = join_all(questions).await;

        let rows = answers.into_iter().flatten().flatten();
        rows.filter(|row| row.campaign_id == self.campaign.id && row.awaits_the_gates())
            .map(|row| row.id.block)
            .collect()
    }
}
