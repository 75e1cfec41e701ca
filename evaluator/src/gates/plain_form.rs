//! Where gains stack, a patch must also be readable in its **plain form**: the diff that git makes
//! of its result, with every moved or copied file in full.
//!
//! Each tree that holds a winner is kept in that form. So a winner that had none, such as a short
//! patch of many large copies, would keep every later patch from merging.

use scrutineer_config::private;
use scrutineer_report::{Blame, Failure, Reason};

use super::git::StoredCommit;
use super::in_time;
use super::trees::Trees;
use crate::OrHostFault;

const WHY: &str = "gains stack in this campaign, so the patch must also pass as `git diff \
                   --no-renames` shows it";

/// The patch must have passed the other gates.
pub(crate) async fn check_plain_form(base: StoredCommit<'_>, patch: &[u8]) -> Result<(), Failure> {
    let scratch = private::scratch().or_host_fault("make a scratch folder")?;
    let trees = Trees::new(base, scratch).await?;
    in_time(read_it_back(&trees, patch)).await
}

async fn read_it_back(trees: &Trees, patch: &[u8]) -> Result<(), Failure> {
    let base = trees.stock();
    let written = trees.patched(&base, patch.to_vec()).await?;
    let plain = trees.diff(&base, &written).await?;

    match trees.patched(&base, plain).await {
        Ok(read_back) if read_back == written => Ok(()),
        Ok(_) => {
            let detail = format!("{WHY}, but that gives other files");
            Err(Failure::new(Reason::PatchDoesNotApply, detail))
        }
        Err(failure) if failure.reason.blame() == Blame::Miner => {
            let detail = format!("{WHY}, but then {}", failure.detail);
            Err(Failure::new(failure.reason, detail))
        }
        Err(failure) => Err(failure),
    }
}
