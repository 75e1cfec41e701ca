//! Which campaigns a node may run. It signs each into its evidence, so a secret in one would be
//! public for good.

use scrutineer_config::{Campaign, printable};

use super::not_replaced;

/// The first few keys show what is wrong.
const MOST_KEYS_SHOWN: usize = 8;

/// The campaigns that may run, and what is wrong with any that was offered.
#[derive(Default)]
pub struct Admitted {
    pub campaigns: Vec<Campaign>,
    complaints: Vec<String>,
}

impl Admitted {
    /// A published campaign takes the place of the node's own one with its id. `is_taken_in` tells
    /// whether the node runs a campaign already.
    pub fn of<E>(
        own: &[Campaign],
        published: Vec<Campaign>,
        is_taken_in: impl Fn(&Campaign) -> Result<bool, E>,
    ) -> Result<Self, E> {
        let mut admitted = Self::default();
        for campaign in not_replaced(own, &published) {
            // A placeholder in one of these is the operator's to fill in, and keeps the node from
            // starting.
            let is_fit = campaign.secrets().is_empty();
            admitted.consider(campaign.clone(), is_fit, &is_taken_in)?;
        }
        for campaign in published {
            let is_fit = faults_of(&campaign).is_none();
            admitted.consider(campaign, is_fit, &is_taken_in)?;
        }
        Ok(admitted)
    }

    /// The detail of the alarm `campaign_refused`.
    pub fn alarm(&self) -> Option<String> {
        (!self.complaints.is_empty()).then(|| self.complaints.join("; "))
    }

    /// Admits the campaign or leaves it out. `is_fit` is whether it could be taken in as a new one.
    fn consider<E>(
        &mut self,
        campaign: Campaign,
        is_fit: bool,
        is_taken_in: impl Fn(&Campaign) -> Result<bool, E>,
    ) -> Result<(), E> {
        let Some(faults) = faults_of(&campaign) else {
            self.campaigns.push(campaign);
            return Ok(());
        };
        let id = campaign.id;

        // Miners have paid for one that runs already, and its winners are owed their shares.
        if !is_fit && !is_taken_in(&campaign)? {
            self.complaints
                .push(format!("campaign {id} is left out, since it has {faults}"));
            return Ok(());
        }

        let mend = if campaign.secrets().is_empty() {
            "its owner should close it"
        } else {
            "take that secret as public and revoke it, but leave the campaign's terms as they are"
        };
        self.complaints.push(format!(
            "campaign {id} goes on, though it has {faults}: {mend}"
        ));
        self.campaigns
            .push(campaign.without_secrets_outside_the_hash());
        Ok(())
    }
}

/// Completes "it has …", with keys and never with values. `None` if it has no secret and no
/// placeholder.
pub fn faults_of(campaign: &Campaign) -> Option<String> {
    describe_faults(&campaign.secrets(), &campaign.placeholders())
}

/// As [`faults_of`], given the keys that hold secrets and those that hold placeholders.
pub fn describe_faults(secrets: &[String], placeholders: &[String]) -> Option<String> {
    let mut faults = Vec::new();
    for (kind, keys) in [("a secret", secrets), ("a placeholder", placeholders)] {
        if keys.is_empty() {
            continue;
        }
        let shown: Vec<String> = keys
            .iter()
            .take(MOST_KEYS_SHOWN)
            .map(|key| format!("`{}`", printable(key, 100)))
            .collect();
        faults.push(format!("{kind} in {}", shown.join(", ")));
    }
    (!faults.is_empty()).then(|| faults.join(", and "))
}

/// The placeholders of `campaign`, less those that `before` had too: the past cannot be mended.
pub fn new_placeholders(campaign: &Campaign, before: Option<&Campaign>) -> Vec<String> {
    let before = before.filter(|before| before.manifest_hash() == campaign.manifest_hash());
    let known = before.map(Campaign::placeholders).unwrap_or_default();
    let mut keys = campaign.placeholders();
    keys.retain(|key| !known.contains(key));
    keys
}
