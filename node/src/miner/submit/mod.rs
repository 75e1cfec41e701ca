//! `scrutineer submit`: checks, uploads, pays and commits. Run again after any interruption, it
//! goes on and pays once.

mod attempt;
mod clearance;
mod earlier;
mod journal;
mod kept_payment;
mod late_retry;
mod options;
mod preflight;
mod receipt;
mod send;
mod unused_fee;
mod upload;

use attempt::Attempt;
use journal::Journal;
pub(crate) use options::Options;
use preflight::spare_the_list;
pub(crate) use receipt::{Ending, Plan, Receipt, Status, TooSlow};
use scrutineer_config::{Campaign, Fee, Hotkey};
use upload::likely_url;

use super::api::Api;
use super::rehearsal::{Findings, Rehearsal};
use super::terms::connect;
use crate::host::errors::{CommandError, Refusal};
use crate::host::signals::until_interrupted;

/// `on_checked` gets the findings on a patch that has passed, before anything is asked or sent.
pub(crate) async fn submit(
    options: &Options,
    on_checked: impl FnOnce(&Findings),
) -> Result<Ending, CommandError> {
    let signer = options.wallet.hotkey()?;
    let hotkey = signer.hotkey();
    let chain = connect(&options.campaign.chain).await?;
    let publisher = options.publisher(&chain).await?;
    // Before the journal, which may send an earlier run's commitment again.
    let standing = chain.client.standing(hotkey).await?;
    spare_the_list(hotkey, &standing, publisher)?;

    let campaign = options.read_campaign(&chain).await?;
    let mut journal = Journal::open(&options.journal_folder()?, &chain, campaign.id, hotkey)?;
    if !options.dry_run {
        journal.lock()?;
        journal.settle(&chain.client).await?;
    }

    let traces = options.traces();
    let mut rehearsal = Rehearsal::gate(&options.rehearsal, &campaign, traces).await?;
    if rehearsal.is_refused() {
        return Ok(Ending::Failed(Box::new(rehearsal.conclude())));
    }

    let servers = servers_in_order(options, &campaign, hotkey)?;
    let mut attempt = Attempt {
        options,
        chain,
        campaign,
        signer,
        publisher,
        journal,
        servers,
        patch: rehearsal.patch().to_vec(),
        patch_hash: rehearsal.patch_hash(),
        base: rehearsal.base(),
        fingerprint: rehearsal.fingerprint(),
        repeated: None,
        kept: None,
    };
    attempt.repeated = attempt.earlier_to_repeat().await?;
    attempt.kept = attempt.choose_a_kept_payment().await?;
    if let Some(ending) = stop_unless_new_and_whole(&attempt, &mut rehearsal).await? {
        return Ok(ending);
    }

    // Only now, since a patch that has won adds nothing, and running this again is no error.
    rehearsal.note_the_merge();
    if rehearsal.is_refused() {
        return Ok(Ending::Failed(Box::new(rehearsal.conclude())));
    }
    if let Some(refusal) = rehearsal.unconfirmed_base() {
        return Err(refusal.into());
    }
    if !rehearsal.is_on_the_leaders_tree() {
        attempt.refuse_the_same_try_again().await?;
    }

    // Before the timing, which is long, and once more before the money moves.
    let url = attempt.likely_url()?;
    let fee = attempt.clear(&attempt.campaign, &url).await?.fee;

    if options.dry_run {
        rehearsal.skip_the_rest("a dry run builds nothing; `scrutineer check` does");
        rehearsal.find_bar().await?;
        let plan = attempt.plan(rehearsal.conclude(), fee.as_ref());
        return Ok(Ending::Planned(Box::new(plan)));
    }
    rehearse_and_send(&attempt, &mut rehearsal, fee, on_checked).await
}

/// Those whose URLs the campaign's intake would accept come first.
fn servers_in_order(
    options: &Options,
    campaign: &Campaign,
    hotkey: Hotkey,
) -> anyhow::Result<Vec<Api>> {
    let mut servers = Api::all(options.rehearsal.api.as_ref(), Some(campaign))?;
    servers.sort_by_key(|api| {
        let url = likely_url(api, campaign, hotkey);
        campaign.intake.check_url(&url, hotkey).is_err()
    });
    Ok(servers)
}

/// Ends or refuses a run whose patch was submitted before, by anyone, or lacks files. `None` lets
/// it go on.
async fn stop_unless_new_and_whole(
    attempt: &Attempt<'_>,
    rehearsal: &mut Rehearsal<'_>,
) -> Result<Option<Ending>, CommandError> {
    if let Some(earlier) = attempt.earlier().await? {
        attempt.refuse_a_rebase_with_no_fee(earlier).await?;
        let receipt = attempt.receipt(Status::AlreadySubmitted, earlier);
        return Ok(Some(Ending::OnChain(Box::new(receipt))));
    }
    if let Some(refusal) = rehearsal.incomplete() {
        return Err(refusal.into());
    }

    let known_to_validators = rehearsal.find_original().await?;
    let original = match known_to_validators.or_else(|| attempt.original_in_journal()) {
        Some(original) => Some(original),
        None => attempt.original_on_chain().await?,
    };
    match original {
        Some(original) if !attempt.is_the_miners(original) => {
            rehearsal.fail_as_a_copy_of(original);
            Ok(Some(Ending::Failed(Box::new(rehearsal.conclude()))))
        }
        Some(own) if !attempt.repeats_on_purpose() => {
            let why = format!(
                "it has the same code as your submission {0}; --again {0} pays to measure it again",
                own.id
            );
            Err(Refusal::new("duplicate_patch", why).into())
        }
        _ => {
            attempt.refuse_anothers_patch().await?;
            Ok(None)
        }
    }
}

async fn rehearse_and_send(
    attempt: &Attempt<'_>,
    rehearsal: &mut Rehearsal<'_>,
    fee: Option<Fee>,
    on_checked: impl FnOnce(&Findings),
) -> Result<Ending, CommandError> {
    // Before the timing too, so that a refusal wastes none.
    if fee.is_some() {
        attempt.refuse_a_second_fee().await?;
    }

    rehearsal.run().await?;
    rehearsal.find_bar().await?;
    let findings = rehearsal.conclude();
    if !findings.ok {
        return Ok(Ending::Failed(Box::new(findings)));
    }
    on_checked(&findings);

    if let Some(refusal) = findings.too_slow()
        && !attempt.options.allows_a_slow_patch()
    {
        return Ok(Ending::TooSlow(Box::new(TooSlow::new(refusal, findings))));
    }

    let mut receipt = until_interrupted(attempt.send(fee)).await?;
    receipt.check = Some(findings);
    Ok(Ending::OnChain(Box::new(receipt)))
}
