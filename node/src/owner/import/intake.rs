//! Converts the terms on which miners take part: what becomes public, the fees and the pay.

use anyhow::Context;
use scrutineer_config::Account;
use serde_json::{Value, json};

use super::Import;
use super::fields::Fields;

const USUAL_REVEAL_DELAY_S: u32 = 172_800;

pub(super) fn convert(import: &mut Import) -> anyhow::Result<()> {
    convert_visibility(import)?;
    convert_fees(import)?;

    import.ask_to_fill(
        "intake.url_prefixes",
        "put your validator's server, and add the entry that `scrutineer identity` prints",
    );
    import.ask_to_fill(
        "opens_at_block",
        "set it with `scrutineer campaign schedule --open`",
    );

    import.fields.take_if("emission_rule.name", "linear_decay");
    import.draft.set_all(json!({
        "emission.rule": "leader",
        // The source has promised its miners that no win makes a patch public.
        "emission.stacks": null,
        "intake.url_prefixes": ["https://patches.example.com/"],
    }))
}

fn convert_visibility(import: &mut Import) -> anyhow::Result<()> {
    let fields = &mut import.fields;
    // Patches are private unless a manifest says otherwise.
    fields.take_if("patch_visibility.mode", "private");

    let reveals = fields.take_if("patch_visibility.mode", "public_after_reveal");
    if reveals {
        let delay = fields
            .take("patch_visibility.reveal_delay_s")
            .unwrap_or(USUAL_REVEAL_DELAY_S.into());
        import.draft.set("intake.reveal_after_s", delay)?;
    }
    Ok(())
}

fn convert_fees(import: &mut Import) -> anyhow::Result<()> {
    let Some(fees) = take_fees(&mut import.fields) else {
        import.ask_to_fill(
            "fees",
            "the file has none; put your own amount and recipient",
        );
        return import.draft.push_fee(0, "0.15", Account::PLACEHOLDER);
    };

    let fees = fees
        .as_array()
        .context("`submission_fee_history` is not a list")?;
    // The values are copied as they are, so that the manifest's own checks judge them.
    for fee in fees {
        let from_block = fee.get("effective_from_block").cloned().unwrap_or(0.into());
        import
            .draft
            .push_fee(from_block, &fee["amount_tao"], &fee["recipient"])?;
    }
    Ok(())
}

/// The history of fees or, if there is none, a list of the present fee alone.
fn take_fees(fields: &mut Fields) -> Option<Value> {
    let present = fields.take("submission_fee").map(|fee| json!([fee]));
    let history = fields.take("submission_fee_history");
    history.filter(|history| *history != json!([])).or(present)
}
