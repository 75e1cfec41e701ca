//! The operator's commands that a test can run in its own process.

use scrutineer_config::BlockNumber;
use serde_json::Value;

use super::evidence::verify::{ChainCheck, check};
use crate::remote::chain::Blocks;
use crate::remote::evidence::{Source, read_head};

/// What `scrutineer evidence verify --json` prints.
pub async fn verify(source: &dyn Source, chain: Option<&dyn Blocks>) -> anyhow::Result<Value> {
    let (signer, head) = read_head(source, None).await?;
    let chain_check = chain.map(|chain| ChainCheck {
        chain,
        from_block: BlockNumber(0),
    });
    let verification = check(source, signer, &head, chain_check).await?;
    Ok(serde_json::to_value(verification)?)
}
