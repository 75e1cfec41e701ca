//! Which campaigns a node may run. It signs each into its evidence, so a secret in one would be public for good.

use scrutineer_config::{Campaign, printable};

use crate::ledger::{Ledger, LedgerError};

/// The first few keys show what is wrong.
const MOST_KEYS_SHOWN: usize = 8;

#[derive(Default)]
pub(crate) struct Admitted {
    pub campaigns: Vec<Campaign>,
    complaints: Vec<String>,
}

impl Admitted {
    /// A published campaign takes the place of an own one with its id.
    pub fn of(
        own: &[Campaign],
        published: Vec<Campaign>,
        ledger: &Ledger,
    ) -> Result<Self, LedgerError> {
        let mut admitted = Self::default();
        for campaign in own
            .iter()
            .filter(|own| published.iter().all(|other| other.id != own.id))
        {
            // A placeholder in one of these is the operator's to fill in, and keeps the node from starting.
            let is_fit = campaign.secrets().is_empty();
            admitted.consider(campaign.clone(), is_fit, ledger)?;
        }
        for campaign in published {
            let is_fit = faults_of(&campaign).is_none();
            admitted.consider(campaign, is_fit, ledger)?;
        }
        Ok(admitted)
    }

    /// The detail of the alarm `campaign_refused`.
    pub fn alarm(&self) -> Option<String> {
        (!self.complaints.is_empty()).then(|| self.complaints.join("; "))
    }

    fn consider(
        &mut self,
        campaign: Campaign,
        is_fit: bool,
        ledger: &Ledger,
    ) -> Result<(), LedgerError> {
        let Some(faults) = faults_of(&campaign) else {
            self.campaigns.push(campaign);
            return Ok(());
        };
        let id = campaign.id;

        // Miners have paid for one that runs already, and its winners are owed their shares.
        if !is_fit && !is_taken_in(&campaign, ledger)? {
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

/// Other terms for a campaign that has opened count too: they are refused as such, before anything is signed.
fn is_taken_in(campaign: &Campaign, ledger: &Ledger) -> Result<bool, LedgerError> {
    let Some(stored) = ledger.campaign(campaign.id)? else {
        return Ok(false);
    };
    let has_opened = stored.opens_at_block < ledger.seen_until(campaign.id)?.unwrap_or_default();
    Ok(has_opened || stored.manifest_hash() == campaign.manifest_hash())
}

/// Completes "it has …", with keys and never with values. `None` if it has no secret and no placeholder.
pub(crate) fn faults_of(campaign: &Campaign) -> Option<String> {
    describe_faults(&campaign.secrets(), &campaign.placeholders())
}

pub(crate) fn describe_faults(secrets: &[String], placeholders: &[String]) -> Option<String> {
    let mut faults = Vec::new();
    for (kind, keys) in [("a secret", secrets), ("a placeholder", placeholders)] {
        if !keys.is_empty() {
            let shown = keys
                .iter()
                .take(MOST_KEYS_SHOWN)
                .map(|key| format!("`{}`", printable(key, 100)));
            faults.push(format!("{kind} in {}", Vec::from_iter(shown).join(", ")));
        }
    }
    (!faults.is_empty()).then(|| faults.join(", and "))
}

/// The placeholders of `campaign`, less those that `before` had too: the past cannot be mended.
pub(crate) fn new_placeholders(campaign: &Campaign, before: Option<&Campaign>) -> Vec<String> {
    let before = before.filter(|before| before.manifest_hash() == campaign.manifest_hash());
    let known = before.map(Campaign::placeholders).unwrap_or_default();
    let mut keys = campaign.placeholders();
    keys.retain(|key| !known.contains(key));
    keys
}
