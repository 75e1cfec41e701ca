//! The validators that a list has added to a campaign, and that get no patch until the notice is
//! over. Otherwise whoever stole the publisher's hotkey could read every patch at once.

use scrutineer_config::{BlockNumber, Campaign, CampaignId, Hotkey, ListedValidator};
use serde::{Deserialize, Serialize};

use super::NOTICE_BLOCKS;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NewValidators(Vec<NewValidator>);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct NewValidator {
    campaign: CampaignId,
    hotkey: Hotkey,
    /// The first block in which it gets patches.
    waits_until: BlockNumber,
}

impl NewValidators {
    /// Takes in the list of `block`, whose campaigns `new` follow `old`. Those who wait go on
    /// waiting whatever it holds, so that no second list can cut a notice short.
    pub fn note_list(&mut self, old: &[Campaign], new: &[Campaign], block: BlockNumber) {
        self.0.retain(|validator| block < validator.waits_until);

        for now in new {
            // Nobody is new in a campaign's first manifest.
            let Some(before) = old.iter().find(|before| before.id == now.id) else {
                continue;
            };
            for hotkey in added_hotkeys(before, now) {
                self.0.push(NewValidator {
                    campaign: now.id,
                    hotkey,
                    waits_until: BlockNumber(block.0 + NOTICE_BLOCKS),
                });
            }
        }
    }

    /// An operator trusts those whom the node's `own` manifest of a `published` campaign lists.
    pub fn spare_those_in(&mut self, own: &[Campaign], published: &[Campaign]) {
        for listed in published {
            let Some(own) = own.iter().find(|own| own.id == listed.id) else {
                continue;
            };
            let unknown = added_hotkeys(own, listed);
            self.0.retain(|validator| {
                validator.campaign != listed.id || unknown.contains(&validator.hotkey)
            });
        }
    }

    /// The block at which the validator's notice ends, if that is after `head`.
    pub fn waits_until(
        &self,
        campaign: CampaignId,
        hotkey: Hotkey,
        head: BlockNumber,
    ) -> Option<BlockNumber> {
        self.0
            .iter()
            .filter(|validator| validator.campaign == campaign && validator.hotkey == hotkey)
            .map(|validator| validator.waits_until)
            .filter(|end| head < *end)
            .max()
    }

    /// Leaves in `campaign` only the validators that a miner may trust with a patch at `head`.
    ///
    /// The others will ask one of those for it, so one must have a server. If none has, the
    /// campaign stays as it is, and the error is the block at which all have waited.
    pub fn leave_out_of(
        &self,
        campaign: &mut Campaign,
        head: BlockNumber,
    ) -> Result<(), BlockNumber> {
        let mut trusted = Vec::new();
        let mut last_end = None;
        for validator in &campaign.validators {
            match self.waits_until(campaign.id, validator.hotkey, head) {
                None => trusted.push(validator.clone()),
                end => last_end = last_end.max(end),
            }
        }

        let has_a_server = trusted.iter().any(|validator| validator.url.is_some());
        if let Some(end) = last_end
            && !has_a_server
        {
            return Err(end);
        }
        campaign.validators = trusted;
        Ok(())
    }
}

/// A new sealing key counts as a new validator, since the stolen hotkey may be a listed one.
fn added_hotkeys(before: &Campaign, now: &Campaign) -> Vec<Hotkey> {
    now.validators
        .iter()
        .filter(|validator| !is_listed_in(before, validator))
        .map(|validator| validator.hotkey)
        .collect()
}

fn is_listed_in(campaign: &Campaign, validator: &ListedValidator) -> bool {
    campaign.validators.iter().any(|listed| {
        listed.hotkey == validator.hotkey && listed.sealing_key == validator.sealing_key
    })
}

#[cfg(test)]
mod tests {
    use scrutineer_config::Account;
    use serde_json::json;

    use super::*;

    fn key(number: u8) -> Hotkey {
        Hotkey(Account([number; 32]))
    }

    /// The sample campaign alone, with these hotkeys and sealing keys. Only hotkey 1 has a server.
    fn listing(validators: &[(u8, &str)]) -> [Campaign; 1] {
        let sample = include_str!("../../../../config/tests/format-2.toml");
        let mut campaign = Campaign::parse(sample, "sample".as_ref()).unwrap();
        for &(number, sealing_key) in validators {
            let url = (number == 1).then_some("https://one.example");
            let entry = json!({"hotkey": key(number), "sealing_key": sealing_key, "url": url});
            campaign
                .validators
                .push(serde_json::from_value(entry).unwrap());
        }
        [campaign]
    }

    fn waiting_at(new_validators: &NewValidators, head: u64) -> Vec<u8> {
        let id = listing(&[])[0].id;
        (1..=3)
            .filter(|number| {
                let end = new_validators.waits_until(id, key(*number), BlockNumber(head));
                end.is_some()
            })
            .collect()
    }

    #[test]
    fn a_new_hotkey_or_sealing_key_waits_out_the_notice_whatever_the_next_list_holds() {
        let first = listing(&[(1, "a"), (2, "b")]);
        let second = listing(&[(1, "a"), (2, "changed"), (3, "c")]);
        let mut new_validators = NewValidators::default();
        new_validators.note_list(&[], &first, BlockNumber(0));
        assert!(waiting_at(&new_validators, 0).is_empty());

        new_validators.note_list(&first, &second, BlockNumber(500));
        new_validators.note_list(&second, &second, BlockNumber(501));
        new_validators.note_list(&second, &[], BlockNumber(502));
        assert_eq!(waiting_at(&new_validators, 599), [2, 3]);
        assert!(waiting_at(&new_validators, 600).is_empty());

        new_validators.spare_those_in(&listing(&[(2, "b"), (3, "c")]), &second);
        assert_eq!(waiting_at(&new_validators, 599), [2]);
    }

    #[test]
    fn a_miner_seals_to_no_new_validator_and_waits_if_no_other_could_hand_the_patch_on() {
        let both = listing(&[(1, "a"), (2, "b")]);
        for (before, head, expected) in [
            (listing(&[(1, "a")]), 599, Ok(1)),
            (listing(&[(1, "a")]), 600, Ok(2)),
            (listing(&[(2, "b")]), 599, Err(BlockNumber(600))),
            (listing(&[]), 599, Err(BlockNumber(600))),
        ] {
            let mut new_validators = NewValidators::default();
            new_validators.note_list(&before, &both, BlockNumber(500));

            let mut campaign = both[0].clone();
            let outcome = new_validators.leave_out_of(&mut campaign, BlockNumber(head));
            assert_eq!(outcome.map(|()| campaign.validators.len()), expected);
        }
    }
}
