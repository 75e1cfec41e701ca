//! A campaign's accounts, as the API, its page and `status` show them.

use scrutineer_config::BlockNumber;
use scrutineer_protocol::pay::Part;
use scrutineer_protocol::weight_journal::{WeightReasons, WeightStatus};
use scrutineer_tests::world::run;
use serde_json::json;

use super::{Contest, FIRST, NOW_MS, expect_on_a_page, runs_well};

const SET: WeightStatus = WeightStatus::Set {
    block: BlockNumber(20_000),
    revealed_at: None,
};

impl Contest {
    /// Journals a vector that gives this share to the miner of `FIRST`.
    fn pay(&self, epoch_start: u64, share: f64, status: WeightStatus) {
        let mut record = self.ledger.newest_weights(1).unwrap().remove(0);
        record.number += 1;
        record.status = status;
        let part = Part {
            factors: None,
            campaign: self.campaign.id,
            submission: Some(FIRST),
            hotkey: Some(self.ledger.submission(FIRST).unwrap().hotkey),
            uid: Some(1),
            credit: None,
            weight: share,
            note: None,
        };
        let reasons = WeightReasons {
            version_key: 0,
            burn_uid: 0,
            epoch_start: BlockNumber(epoch_start),
            parts: Some(vec![part]),
        };

        let mut update = self.ledger.update(NOW_MS);
        update.weight_reasons(record.number, &reasons);
        update.commit().unwrap();
        let mut update = self.ledger.update(NOW_MS);
        update.weights(&record);
        update.commit().unwrap();
    }
}

#[tokio::test]
async fn the_accounts_have_the_fees_the_gpu_hours_and_the_shares_that_reached_the_chain() {
    let mut contest = Contest::new(|_| {});
    let gpu_hours = contest.race(runs_well).steps.len();
    contest.pay(7200, 0.5, SET);
    contest.pay(7560, 0.25, SET);
    contest.pay(14_400, 0.125, SET);
    contest.pay(14_760, 1.0, WeightStatus::Submitted);
    let public = contest.serve().await;
    let id = contest.campaign.id;
    let miner = contest.ledger.submission(FIRST).unwrap().hotkey;

    let route = format!("/v1/campaigns/{id}/accounts");
    let accounts = public.json(&route).await;
    assert_eq!(accounts["fees_tao"], "0.4");
    assert_eq!(accounts["gpu_hours"], gpu_hours as f64);
    assert_eq!(accounts["miners"][0]["hotkey"], json!(miner));
    assert_eq!(accounts["miners"][0]["share"], 0.125);

    let lines: [&str; 5] = [
        "entry,from_block,to_block,hotkey,count,value\n",
        &format!("gpu_hours,,,,,{gpu_hours}\n"),
        "fees_tao,0,7199,,4,0.4\n",
        &format!("share,7200,14399,{miner},2,0.375\n"),
        &format!("share,14400,21599,{miner},1,0.125\n"),
    ];
    expect_on_a_page(&public, &format!("{route}.csv"), &lines).await;
    let words = ["0.4 TAO", "12.5%", "The daily share of", "accounts.csv"];
    expect_on_a_page(&public, &format!("/campaign/{id}"), &words).await;

    contest.list_its_campaign();
    let (_, status) = run(&contest.node_file, "status").await;
    assert_eq!(status["campaigns"][0]["accounts"], accounts);
}
