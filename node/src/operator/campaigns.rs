//! The campaigns that a node would run if it started now, found without its ledger.

use scrutineer_chain::Client;
use scrutineer_config::{Campaign, NodeFile};
use scrutineer_protocol::lists::newest_list;

use crate::remote::lists::ListReader;
use crate::remote::store::Store;

/// Those of the node file and, if there is a client to ask, those that are published now.
pub(super) async fn listed_campaigns(
    file: &NodeFile,
    client: Option<&Client>,
) -> anyhow::Result<Vec<Campaign>> {
    let own = file.load_campaigns()?;
    let (Some(publisher), Some(client)) = (file.campaigns_from, client) else {
        return Ok(own);
    };
    let commitment = client.standing(publisher).await?.commitment;
    let Some((pointer, block)) = newest_list(commitment) else {
        return Ok(own);
    };

    let store = Store::existing(file);
    let history = ListReader::new(store.as_ref(), file.chain.netuid)?
        .history(pointer, block)
        .await?;
    if let Some(warning) = &history.warning {
        tracing::warn!("{warning}");
    }
    Ok(history.in_force.merged_with(&own, &file.folder)?)
}
