//! What one list may change of the list before it.

use scrutineer_config::{BlockNumber, Campaign};

/// A change takes effect no sooner than this after its list. So every validator has it in time, and
/// no miner pays under terms that are about to go.
pub const NOTICE_BLOCKS: u64 = 100;

/// Checks that `new` changes nothing that is settled under `old`. `block` is that of the new list's
/// commitment.
pub fn check_succession(
    old: &[Campaign],
    new: &[Campaign],
    block: BlockNumber,
) -> Result<(), String> {
    let settled = BlockNumber(block.0 + NOTICE_BLOCKS);

    for before in old {
        let id = before.id;
        let has_begun = before.opens_at_block < settled;
        let Some(now) = new.iter().find(|now| now.id == id) else {
            if has_begun && !before.has_ended_at(block) {
                return Err(format!(
                    "campaign {id} is left out before it has closed, stopped paying and run its \
                     course"
                ));
            }
            continue;
        };
        if has_begun && now.manifest_hash() != before.manifest_hash() {
            return Err(format!(
                "campaign {id} has other terms; new terms need a new id"
            ));
        }
        if !before.has_same_past(now, settled) {
            return Err(format!(
                "campaign {id} changes its opening, closing, pay, fees, bans or panels before \
                 block {settled}"
            ));
        }
    }

    for now in new {
        let id = now.id;
        let is_new = old.iter().all(|before| before.id != id);
        if is_new && now.opens_at_block < settled {
            return Err(format!(
                "campaign {id} is new, and must not open before block {settled}"
            ));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn campaign(changes: Value) -> Campaign {
        let sample = Campaign::parse(
            include_str!("../../../../config/tests/format-2.toml"),
            "sample".as_ref(),
        );
        let mut campaign = json!(sample.unwrap());
        changes
            .as_object()
            .unwrap()
            .iter()
            .for_each(|(key, value)| campaign[key] = value.clone());
        serde_json::from_value(campaign).unwrap()
    }

    #[test]
    fn a_list_may_change_only_what_lies_past_the_notice() {
        let old = [campaign(json!({}))];
        let hotkey = old[0].fees[0].recipient;
        let changes_at = |block: u64| {
            let fee = json!({"from_block": block, "amount_tao": 9, "recipient": hotkey});
            [
                json!({"closes_at_block": block}),
                json!({"closes_at_block": 2000, "pays_until_block": block}),
                json!({"fees": [old[0].fees[0], old[0].fees[1], fee]}),
                json!({"bans": [{"hotkey": hotkey, "from_block": block, "reason": "cheated"}]}),
                json!({"panels": [{"from_block": block, "seats": [hotkey]}]}),
            ]
        };
        let outcome = |changes| check_succession(&old, &[campaign(changes)], BlockNumber(1000));
        for (in_time, too_soon) in changes_at(1100).into_iter().zip(changes_at(1099)) {
            assert_eq!(outcome(in_time), Ok(()));
            assert!(outcome(too_soon).unwrap_err().contains("before block 1100"));
        }
        assert_eq!(outcome(json!({"name": "Another name"})), Ok(()));
        assert!(
            outcome(json!({"round": {"min_gain": 0.5}}))
                .unwrap_err()
                .contains("other terms")
        );
    }

    #[test]
    fn a_campaign_joins_before_it_opens_and_leaves_after_its_last_payment_has_expired() {
        let ended = [campaign(
            json!({"closes_at_block": 300, "pays_until_block": 400}),
        )];
        let joins = [0, 1].map(|block| check_succession(&[], &ended, BlockNumber(block)).is_ok());
        let leaves = [0, 1, 7500, 7501]
            .map(|block| check_succession(&ended, &[], BlockNumber(block)).is_ok());
        assert_eq!((joins, leaves), ([true, false], [true, false, false, true]));
        assert!(
            check_succession(
                &[campaign(json!({"closes_at_block": 300}))],
                &[],
                BlockNumber(99_999)
            )
            .is_err()
        );
    }
}
