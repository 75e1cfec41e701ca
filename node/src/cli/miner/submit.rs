//! The flags of `scrutineer submit`, and what it prints in the end.

use std::path::PathBuf;

use clap::Args;
use scrutineer_config::{BlockNumber, Position, Rao, SubmissionId};

use super::findings;
use super::flags::{CampaignFlags, PatchFlags};
use crate::cli::Output;
use crate::cli::keys::WalletFlags;
use crate::host::errors::CommandError;
use crate::host::hint;
use crate::miner::submit::{Ending, Options, Plan, Receipt, Status};

#[derive(Args)]
pub(in crate::cli) struct Arguments {
    #[command(flatten)]
    patch: PatchFlags,
    /// Only check that it could be submitted, and build, write and send nothing
    #[arg(long)]
    dry_run: bool,
    /// Pay without asking. It overrides no refusal
    #[arg(long, short, visible_alias = "no-prompt")]
    yes: bool,
    /// Refuse to pay a fee above this
    #[arg(long, value_name = "TAO")]
    max_fee_tao: Option<Rao>,
    /// Upload the patch as it is, and not encrypted for the campaign's validators
    #[arg(long)]
    no_seal: bool,
    /// Upload nothing, since the patch already lies at this URL
    ///
    /// It may be one that you have encrypted yourself, which this command cannot look into.
    #[arg(long, value_name = "URL")]
    retrieval_url: Option<String>,
    /// Pay nothing, and cite a fee that you have paid in this block
    ///
    /// The command then commits each time that it is run.
    #[arg(long, value_name = "BLOCK", requires = "payment_tx")]
    payment_block: Option<u64>,
    /// The index of that payment's transaction in its block
    #[arg(long, value_name = "INDEX", requires = "payment_block")]
    payment_tx: Option<u32>,
    /// Pay even though your coldkey has paid a fee that no submission has used, or one that is
    /// still good after `needs_rebase`
    #[arg(long, conflicts_with = "payment_block")]
    pay_anew: bool,
    /// Pay to have a patch of yours measured again. Give its newest submission
    #[arg(long, value_name = "SUBMISSION", conflicts_with = "payment_block")]
    again: Option<SubmissionId>,
    /// Submit the patch even though its timing here shows that it cannot take the lead
    #[arg(long)]
    even_if_behind: bool,
    /// Trust the terms and the fee in `--campaign FILE`, on a subnet that publishes no campaigns
    #[arg(long)]
    unpublished: bool,
    /// The folder for the journal of payments [default: `$XDG_STATE_HOME/scrutineer`, or
    /// `~/.local/state/scrutineer`]
    #[arg(long, value_name = "DIR", env = "SCRUTINEER_STATE")]
    state_dir: Option<PathBuf>,
    #[command(flatten)]
    campaign: CampaignFlags,
    #[command(flatten)]
    wallet: WalletFlags,
}

impl Arguments {
    fn options(&self) -> Result<Options, CommandError> {
        let rehearsal = self.patch.options()?;
        let campaign = self.campaign.choice().or_the_id_of(&rehearsal.patch.path)?;
        let cited = self.payment_block.zip(self.payment_tx);
        Ok(Options {
            rehearsal,
            dry_run: self.dry_run,
            pays_without_asking: self.yes,
            max_fee: self.max_fee_tao,
            no_seal: self.no_seal,
            retrieval_url: self.retrieval_url.clone(),
            cited_payment: cited.map(|(block, extrinsic)| Position {
                block: BlockNumber(block),
                extrinsic,
            }),
            pays_anew: self.pay_anew,
            again: self.again,
            even_if_behind: self.even_if_behind,
            unpublished: self.unpublished,
            state_dir: self.state_dir.clone(),
            campaign,
            wallet: self.wallet.choice(),
        })
    }
}

pub(in crate::cli) async fn submit(arguments: &Arguments) -> Result<Output, CommandError> {
    let options = arguments.options()?;
    let ending = crate::miner::submit::submit(&options, |found| {
        eprintln!("{}", findings::text(found));
    })
    .await?;

    let text = match &ending {
        Ending::Failed(found) => findings::text(found),
        Ending::TooSlow(slow) => Output::of_refusal(&slow.refusal()).text,
        Ending::Planned(plan) => plan_text(plan),
        Ending::OnChain(receipt) => receipt_text(receipt),
    };
    let mut output = Output::of(&ending, text);
    output.is_no = matches!(ending, Ending::Failed(_) | Ending::TooSlow(_));
    Ok(output)
}

fn plan_text(plan: &Plan) -> String {
    let first = if plan.is_in_doubt {
        "look for what an earlier run sent, and unless that has paid, "
    } else {
        ""
    };
    let payment = match plan.fee_tao.zip(plan.recipient) {
        Some((amount, recipient)) => format!("pay {amount} TAO to {recipient}"),
        None => "pay nothing".to_owned(),
    };
    let licence = match &plan.licence {
        Some(licence) => format!("\nThe patch would be offered under the licence: {licence}"),
        None => String::new(),
    };
    let publication = if plan.published_if_it_wins {
        "\nIf the patch won, it would be published at once, for others to build on."
    } else {
        ""
    };
    format!(
        "{}\nDry run. It would {first}{payment}, and commit {}.{licence}{publication}",
        findings::text(&plan.check),
        plan.patch_hash
    )
}

fn receipt_text(receipt: &Receipt) -> String {
    let name = match receipt.submission_id {
        Some(id) => format!("as {id}"),
        None => format!("in block {}", receipt.commit_block),
    };
    let mut text = if receipt.status == Status::AlreadySubmitted {
        let advice = how_to_repeat(receipt).unwrap_or_default();
        format!("This patch was submitted already, {name}, and nothing more was paid.{advice}")
    } else {
        format!("Submitted {name}.")
    };

    text += "\nFollow it: scrutineer watch";
    if let Some((id, server)) = receipt.submission_id.zip(receipt.server.as_ref()) {
        text += &format!(" {id} --api {}", hint::word(server));
    }
    text
}

/// `None` for a submission with no known payment.
fn how_to_repeat(receipt: &Receipt) -> Option<String> {
    let block = receipt.payment_block?;
    let extrinsic = receipt.payment_tx?;
    let again = match receipt.submission_id {
        Some(id) => id.to_string(),
        None => "ID, with the id that `scrutineer watch` prints".to_owned(),
    };
    Some(format!(
        "\nIf its URL failed, commit again at no cost: --payment-block {block} --payment-tx \
         {extrinsic}\nTo pay for another measurement: --again {again}"
    ))
}
