//! The tree that a patch is written on, which its commitment names.

use scrutineer_config::{Campaign, GitCommit};
use scrutineer_evaluator::BaselineSource;
use scrutineer_report::{Failure, Reason};

use crate::host::errors::{CommandError, Refusal};
use crate::miner::winners::Winners;

pub(in crate::miner) struct Base {
    pub name: GitCommit,
    /// As one patch to the baseline. It is empty for the baseline itself.
    pub files: Vec<u8>,
    /// False for a tree of which too few validators have told.
    is_confirmed: bool,
}

impl Base {
    pub(super) fn baseline(campaign: &Campaign) -> Self {
        Self {
            name: campaign.engine.baseline_commit,
            files: Vec::new(),
            is_confirmed: true,
        }
    }

    /// The one that a miner has named for a patch's file.
    pub(super) async fn named(
        name: GitCommit,
        campaign: &Campaign,
        winners: &Winners<'_>,
        source: &BaselineSource,
    ) -> Result<Self, CommandError> {
        let Some(tree) = winners.tree_named(name) else {
            let refusal = match mismatch(name, campaign, winners) {
                Some(failure) => Refusal::from(failure),
                None => unconfirmed(name),
            };
            return Err(refusal.into());
        };
        Ok(Self {
            name,
            files: winners.files_of(&tree, source).await?,
            is_confirmed: winners.confirms(name),
        })
    }

    /// That of a checkout, which `own` reads. The validators' files go first, since the patch must
    /// apply to those, but the checkout's own do where those cannot be had.
    pub(super) async fn of_a_checkout(
        name: GitCommit,
        own: &BaselineSource,
        winners: &Winners<'_>,
        source: &BaselineSource,
    ) -> Result<Self, CommandError> {
        let tree = winners.tree_named(name);
        let composed = match &tree {
            Some(tree) => winners.files_of(tree, source).await.ok(),
            None => None,
        };
        let files = match composed {
            Some(files) => files,
            None => own.tree_files().await?,
        };
        Ok(Self {
            name,
            files,
            is_confirmed: winners.confirms(name),
        })
    }

    /// The refusal to pay for a patch whose base may be unknown to the validators.
    pub fn doubt(&self) -> Option<Refusal> {
        (!self.is_confirmed).then(|| unconfirmed(self.name))
    }
}

/// What a validator would say of a base that is not known. `None` if none has answered.
pub(in crate::miner) fn mismatch(
    name: GitCommit,
    campaign: &Campaign,
    winners: &Winners<'_>,
) -> Option<Failure> {
    let detail = if campaign.emission.stacks {
        let leading = winners
            .leading
            .as_ref()
            .filter(|_| winners.is_up_to_date())?;
        format!(
            "the validators know no tree {name} in this campaign; the leader's is {}, and \
             `scrutineer rebase` moves a checkout onto it",
            leading.name()
        )
    } else {
        format!(
            "this campaign's gains do not stack, so a patch must be written on its baseline, {}",
            campaign.engine.baseline_commit
        )
    };
    Some(Failure::new(Reason::BaselineMismatch, detail))
}

fn unconfirmed(name: GitCommit) -> Refusal {
    let why = format!(
        "too few validators say that the tree {name}, which the patch is written on, has led; try \
         again later, or name one that you trust with --api"
    );
    Refusal::new("base_not_confirmed", why)
}

/// A patch's file does not say what it was written on, so one that misses the baseline gets a hint.
pub(super) fn with_advice(failure: Failure, campaign: &Campaign, winners: &Winners<'_>) -> Failure {
    if failure.reason != Reason::PatchDoesNotApply || !campaign.emission.stacks {
        return failure;
    }
    let advice = match &winners.leading {
        Some(leading) if leading.name() == campaign.engine.baseline_commit => return failure,
        Some(leading) => format!("the leader's tree, add --base {}", leading.name()),
        None => "a leader's tree, give that tree's name with --base".to_owned(),
    };
    let detail = format!(
        "it was tried on the baseline. If it was written on {advice}. On the baseline: {}",
        failure.detail
    );
    Failure::new(failure.reason, detail)
}
