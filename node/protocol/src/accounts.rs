//! A campaign's accounts: its fees, its GPU hours and its miners' shares. They are kept by the day,
//! so that reading them costs no more as submissions come in. They decide nothing.

use std::collections::BTreeMap;

use scrutineer_config::{BlockNumber, Campaign, CampaignId, Hotkey, Rao};
use serde::{Deserialize, Serialize};

use crate::BLOCKS_IN_A_DAY;
use crate::api::accounts::{Accounts, DayAccount, MinerAccount, MinerShare};
use crate::pay::Part;
use crate::submission::Submission;

/// `slot_ms` is how long a slot was held, which has all of the campaign's GPUs.
pub fn gpu_seconds(campaign: &Campaign, slot_ms: u64) -> f64 {
    slot_ms as f64 / 1000.0 * f64::from(campaign.hardware.gpu_count)
}

pub fn gpu_hours(campaign: &Campaign, slot_ms: u64) -> f64 {
    gpu_seconds(campaign, slot_ms) / 3600.0
}

/// A transfer that has paid for a submission.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PaidFee {
    pub campaign: CampaignId,
    /// Its block and event index.
    pub payment: (BlockNumber, u32),
    /// The fee that was due. Transfers are soon forgotten, and this is the same on every validator.
    pub amount: Rao,
}

impl PaidFee {
    /// `None` unless a payment is bound to the submission.
    pub fn of(campaign: &Campaign, submission: &Submission) -> Option<Self> {
        let payment = submission.payment?;
        let (paid_at, _) = payment;
        // One that was paid in a free period had to cover the fee at its commitment.
        let at_the_commitment = campaign.fee_at(submission.id.block);
        let fee = campaign.fee_at(paid_at).or(at_the_commitment)?;
        Some(Self {
            campaign: campaign.id,
            payment,
            amount: fee.amount,
        })
    }
}

/// What one campaign took in and paid out in one day.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Day {
    pub from_block: BlockNumber,
    payments: u64,
    fees: Rao,
    epochs: u64,
    /// Each miner's shares in those epochs, added up.
    earned: BTreeMap<Hotkey, f64>,
    last_epoch: Option<Epoch>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Epoch {
    start: BlockNumber,
    shares: BTreeMap<Hotkey, f64>,
}

impl Day {
    /// The one that has this block, with nothing counted yet.
    pub fn around(block: BlockNumber) -> Self {
        Self {
            from_block: BlockNumber(block.0 - block.0 % BLOCKS_IN_A_DAY),
            payments: 0,
            fees: Rao(0),
            epochs: 0,
            earned: BTreeMap::new(),
            last_epoch: None,
        }
    }

    pub fn count_fee(&mut self, amount: Rao) {
        self.payments += 1;
        self.fees = Rao(self.fees.0.saturating_add(amount.0));
    }

    /// `parts` are those of a whole vector. An epoch may have a second one, which is passed over.
    pub fn count_epoch(&mut self, campaign: CampaignId, start: BlockNumber, parts: &[Part]) {
        if self.last_epoch.as_ref().is_some_and(|it| start <= it.start) {
            return;
        }

        let mut shares = BTreeMap::<Hotkey, f64>::new();
        for part in parts {
            let is_paid_here = part.campaign == campaign && part.weight > 0.0;
            if let Some(hotkey) = part.hotkey.filter(|_| is_paid_here) {
                *shares.entry(hotkey).or_default() += part.weight;
                *self.earned.entry(hotkey).or_default() += part.weight;
            }
        }
        self.epochs += 1;
        self.last_epoch = Some(Epoch { start, shares });
    }

    fn account(&self) -> DayAccount {
        let shares = self.earned.iter().map(|(hotkey, earned)| MinerShare {
            hotkey: *hotkey,
            share: earned / self.epochs.max(1) as f64,
        });
        DayAccount {
            from_block: self.from_block,
            payments: self.payments,
            fees_tao: self.fees,
            epochs: self.epochs,
            shares: shares.collect(),
        }
    }
}

impl Accounts {
    /// `days` are oldest first. `slot_ms` is for how long its rounds have held a slot.
    pub fn of(campaign: &Campaign, days: &[Day], slot_ms: u64) -> Self {
        let last_epoch = days.iter().rev().find_map(|day| day.last_epoch.as_ref());
        let fees = days.iter().map(|day| day.fees.0);
        Self {
            payments: days.iter().map(|day| day.payments).sum(),
            fees_tao: Rao(fees.fold(0, u64::saturating_add)),
            gpu_hours: gpu_hours(campaign, slot_ms),
            last_epoch_start: last_epoch.map(|epoch| epoch.start),
            miners: miners(days, last_epoch),
            days: days.iter().map(Day::account).collect(),
        }
    }
}

/// Those that have earned most come first.
fn miners(days: &[Day], last_epoch: Option<&Epoch>) -> Vec<MinerAccount> {
    let mut in_all = BTreeMap::<Hotkey, f64>::new();
    for (hotkey, earned) in days.iter().flat_map(|day| &day.earned) {
        *in_all.entry(*hotkey).or_default() += *earned;
    }

    let mut miners = Vec::new();
    for (hotkey, epochs_earned) in in_all {
        let share = last_epoch.and_then(|epoch| epoch.shares.get(&hotkey));
        miners.push(MinerAccount {
            hotkey,
            share: share.copied().unwrap_or(0.0),
            epochs_earned,
        });
    }
    miners.sort_by(|one, other| other.epochs_earned.total_cmp(&one.epochs_earned));
    miners
}

#[cfg(test)]
mod tests {
    use scrutineer_config::{Account, SubmissionId};
    use serde_json::json;

    use super::*;

    const FIRST: Hotkey = Hotkey(Account([1; 32]));
    const SECOND: Hotkey = Hotkey(Account([2; 32]));

    fn campaign() -> Campaign {
        Campaign::parse(include_str!("play/campaign.toml"), "play".as_ref()).unwrap()
    }

    fn part(campaign: CampaignId, hotkey: Hotkey, weight: f64) -> Part {
        Part {
            factors: None,
            campaign,
            submission: None,
            hotkey: Some(hotkey),
            uid: None,
            credit: None,
            weight,
            note: None,
        }
    }

    #[test]
    fn a_miners_shares_add_up_over_its_claims_and_each_epoch_counts_once() {
        let campaign = campaign();
        let id = campaign.id;
        let other: CampaignId = "00000000-0000-4000-8000-00000000c0de".parse().unwrap();
        let two_claims = [part(id, FIRST, 0.125), part(id, FIRST, 0.125)];
        let overtaken = [part(id, SECOND, 0.5), part(other, FIRST, 0.5)];

        let mut days = [7199, 7200].map(|block| Day::around(BlockNumber(block)));
        days[0].count_epoch(id, BlockNumber(360), &two_claims);
        days[0].count_epoch(id, BlockNumber(360), &two_claims);
        days[0].count_epoch(id, BlockNumber(720), &overtaken);
        days[1].count_fee(Rao(5));
        let accounts = Accounts::of(&campaign, &days, 0);

        let miners = accounts.miners.iter();
        let miners = Vec::from_iter(miners.map(|it| (it.hotkey, it.share, it.epochs_earned)));
        assert_eq!(miners, [(SECOND, 0.5, 0.5), (FIRST, 0.0, 0.25)]);
        assert_eq!(accounts.last_epoch_start, Some(BlockNumber(720)));
        assert_eq!(accounts.days[0].share_of(FIRST), 0.125);
        assert_eq!(accounts.days[1].from_block, BlockNumber(7200));
        assert_eq!((accounts.payments, accounts.fees_tao), (1, Rao(5)));
    }

    #[test]
    fn a_payment_counts_as_the_fee_at_its_block_or_else_as_that_at_its_commitment() {
        let mut campaign = campaign();
        let fees = json!([
            {"from_block": 10, "amount_tao": "1", "recipient": FIRST},
            {"from_block": 20, "amount_tao": "2", "recipient": FIRST},
        ]);
        campaign.fees = serde_json::from_value(fees).unwrap();
        let id: SubmissionId = "25-1".parse().unwrap();
        let mut submission = Submission::new(id, campaign.id, SECOND, None, 0);
        assert_eq!(PaidFee::of(&campaign, &submission), None);

        for (paid_at, tao) in [(5, "2"), (15, "1"), (22, "2")] {
            submission.payment = Some((BlockNumber(paid_at), 0));
            let fee = PaidFee::of(&campaign, &submission).unwrap();
            assert_eq!(fee.amount.to_string(), tao, "{paid_at}");
        }
    }
}
