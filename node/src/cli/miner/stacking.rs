//! Puts a submission's part in the leader's tree into words. Nothing is said where gains do not
//! stack.

use scrutineer_protocol::api::stacking::TreeState;
use scrutineer_protocol::words;
use scrutineer_report::Reason;
use serde::Deserialize;
use serde_json::Value;

use super::timeline::text;

/// For each round that the server shows, its number and the tree that the submission races on.
pub(super) fn trees(view: &Value) -> impl Iterator<Item = (u64, String)> {
    let rounds = view["stacking"]["rounds"].as_array().into_iter().flatten();
    rounds.filter_map(|round| Some((round["ordinal"].as_u64()?, text(&round["message"]))))
}

/// `None` unless the event is a round's sending it back because of a tree.
pub(super) fn sent_back(event: &Value) -> Option<&'static str> {
    if event["state"] != "infra_failed" {
        return None;
    }
    words::sent_back(Reason::deserialize(&event["detail"]["reason"]).ok()?)
}

/// What has become of its code. `None` unless the panel has crowned it.
pub(super) fn winner(view: &Value) -> Option<String> {
    let message = &view["stacking"]["winner"]["message"];
    message.is_string().then(|| text(message))
}

pub(super) fn is_condemned(view: &Value) -> bool {
    let state = TreeState::deserialize(&view["stacking"]["winner"]["state"]);
    state.is_ok_and(TreeState::is_condemned)
}
