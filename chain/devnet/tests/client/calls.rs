//! The dev chain's own checks of a transaction.

use scale_value::value;
use subxt::config::DefaultExtrinsicParamsBuilder as Params;

use crate::rig::*;

#[tokio::test(flavor = "multi_thread")]
async fn the_pool_refuses_a_forged_signature_a_spent_nonce_and_a_lapsed_era() {
    let rig = Rig::new().await;
    let call = subxt::dynamic::tx(
        "Balances",
        "transfer_keep_alive",
        vec![id(STRANGER), value!(1000u64)],
    );
    let mut transactions = rig.raw().await.0.tx().await.unwrap();
    let bob = key("//Bob");
    let first = transactions
        .create_signed(&call, &bob, Params::new().nonce(0).immortal().build())
        .await
        .unwrap();
    let short_lived = transactions
        .create_signed(&call, &bob, Params::new().nonce(1).mortal(4).build())
        .await
        .unwrap();

    let mut forged = first.encoded().to_vec();
    *forged.last_mut().unwrap() ^= 1;
    assert!(
        format!(
            "{:?}",
            transactions.from_bytes(forged).submit().await.unwrap_err()
        )
        .contains("bad signature")
    );

    first
        .submit_and_watch()
        .await
        .unwrap()
        .wait_for_finalized_success()
        .await
        .unwrap();
    assert!(format!("{:?}", first.submit().await.unwrap_err()).contains("outdated"));

    rig.pass(5).await;
    assert!(
        format!("{:?}", short_lived.submit().await.unwrap_err()).contains("Invalid Transaction")
    );
}
