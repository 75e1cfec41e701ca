//! What `scrutineer submit` prints in the end.

use scrutineer_config::{Fee, Position};
use serde_json::json;

use super::Submit;
use super::journal::Submitted;
use crate::cli::Output;
use crate::host::hint;

impl Submit<'_> {
    pub(super) fn plan(&self, checked: Output, fee: Option<Fee>) -> Output {
        let entries = self.journal.entries();
        let is_in_doubt = entries.paying.is_some() || entries.committing.is_some();
        let payment = fee.as_ref().map_or("pay nothing".into(), |fee| {
            format!("pay {} TAO to {}", fee.amount, fee.recipient)
        });
        let first = if is_in_doubt {
            "look for what an earlier run sent, and unless that has paid, "
        } else {
            ""
        };
        let text = format!(
            "{}\nDry run. It would {first}{payment}, and commit {}.",
            checked.text, self.patch_hash
        );
        let json = json!({
            "ok": true, "status": "dry_run", "campaign_id": self.campaign.id, "patch_hash": self.patch_hash,
            "fee_tao": fee.as_ref().map(|fee| fee.amount), "recipient": fee.map(|fee| fee.recipient),
            "sealed": self.seals(), "check": checked.json,
        });
        Output::new(json, text)
    }

    pub(super) fn receipt(
        &self,
        status: &str,
        Submitted {
            block, id, payment, ..
        }: Submitted,
    ) -> Output {
        let name = id.map_or(format!("in block {block}"), |id| format!("as {id}"));
        let mut text = format!("Submitted {name}.");
        if status != "submitted" {
            text = format!("This patch was submitted already, {name}, and nothing more was paid.");
            if let Some(Position {
                block: paid_at,
                extrinsic,
            }) = payment
            {
                let again = id.map_or(
                    "ID, with the id that `scrutineer watch` prints".to_owned(),
                    |id| id.to_string(),
                );
                text += &format!(
                    "\nIf its URL failed, commit again at no cost: --payment-block {paid_at} --payment-tx {extrinsic}\n\
                     To pay for another measurement: --again {again}"
                );
            }
        }
        let watch = id
            .zip(self.servers.first())
            .map(|(id, api)| format!(" {id} --api {}", hint::word(&api.url)));
        text += &format!("\nFollow it: scrutineer watch{}", watch.unwrap_or_default());
        let json = json!({
            "ok": true, "status": status, "submission_id": id, "campaign_id": self.campaign.id, "hotkey": self.hotkey.hotkey(),
            "patch_hash": self.patch_hash, "commit_block": block, "payment_block": payment.map(|it| it.block),
            "payment_tx": payment.map(|it| it.extrinsic),
        });
        Output::new(json, text)
    }
}
