//! The doctor's check of who measures each campaign, and whether this node does.

use scrutineer_chain::{Client, ReportPayload};
use scrutineer_config::{BlockNumber, Campaign, FollowSettings, Hotkey, NodeFile};
use scrutineer_ledger::Reader;
use scrutineer_protocol::panel::{LoneSeats, Panel, Seating, Terms};
use scrutineer_protocol::swaps::Swaps;

use super::check::Check;

const MEND: &str = "Do as the detail says. Until then, that campaign lacks a seat's findings, or \
                    this node lacks its verdicts.";

/// What decides the node's part in any campaign.
struct Candidate<'a> {
    hotkey: Hotkey,
    follow: Option<&'a FollowSettings>,
    is_registered: bool,
    /// The hotkey in `campaigns_from`, if its newest commitment is a report.
    reporting_publisher: Option<Hotkey>,
    swaps: Swaps,
    head: BlockNumber,
}

pub(super) async fn check(
    file: &NodeFile,
    client: &Client,
    campaigns: &[Campaign],
    ledger: Option<&Reader>,
    hotkey: Hotkey,
) -> Check {
    let outcome = match Candidate::read(file, client, ledger, hotkey).await {
        Ok(candidate) => candidate.parts(campaigns),
        Err(error) => Err(error.to_string()),
    };
    Check::new("seats", outcome, MEND)
}

impl<'a> Candidate<'a> {
    async fn read(
        file: &'a NodeFile,
        client: &Client,
        ledger: Option<&Reader>,
        hotkey: Hotkey,
    ) -> anyhow::Result<Self> {
        let mut reporting_publisher = None;
        if let Some(publisher) = file.campaigns_from {
            let newest = client.standing(publisher).await?.commitment;
            let reports = newest.is_some_and(|(_, payload)| ReportPayload::is_one(&payload));
            reporting_publisher = reports.then_some(publisher);
        }
        let swaps = match ledger {
            Some(ledger) => ledger.swaps()?,
            None => Swaps::default(),
        };
        let uid = client.standing(hotkey).await?.uid;

        Ok(Self {
            hotkey,
            follow: file.follow.as_ref(),
            is_registered: uid.is_some(),
            reporting_publisher,
            swaps,
            head: client.finalized_head().await?,
        })
    }

    /// If any campaign has a fault, only the faults are told.
    fn parts(&self, campaigns: &[Campaign]) -> Result<String, String> {
        let mut parts = Vec::new();
        let mut faults = Vec::new();
        for campaign in campaigns.iter().filter(|it| !it.has_ended_at(self.head)) {
            let id = campaign.id;
            match self.part_in(campaign) {
                Ok(part) => parts.push(format!("campaign {id}: {part}")),
                Err(fault) => faults.push(format!("campaign {id}: {fault}")),
            }
        }

        if !faults.is_empty() {
            return Err(faults.join("; "));
        }
        if parts.is_empty() {
            return Ok("no campaign is running".into());
        }
        Ok(parts.join("; "))
    }

    fn part_in(&self, campaign: &Campaign) -> Result<String, &'static str> {
        if campaign.panels.is_empty() {
            return self.part_with_no_panel(campaign);
        }
        let Some(seating) = self.seating_with_it(campaign) else {
            return Ok("no seat on its panel".into());
        };

        if self.follow.is_some() {
            return Err(
                "this node has a seat, but a follower races nothing, so remove [follow] or ask \
                 the owner for other seats",
            );
        }
        if !self.is_registered {
            return Err("this node has a seat, and must register its hotkey to commit reports");
        }
        let seats = seating.seats.len();
        Ok(format!(
            "a seat of {seats}, from block {}",
            seating.began_at
        ))
    }

    fn part_with_no_panel(&self, campaign: &Campaign) -> Result<String, &'static str> {
        let publisher = self.reporting_publisher.filter(|_| campaign.is_published());
        let fallback = match self.follow {
            Some(follow) => follow.lone_evaluator(),
            None => Some(self.hotkey),
        };

        match publisher.or(fallback) {
            Some(seat) if seat != self.hotkey => Ok(format!("no seat, and {seat} is the lone one")),
            // The check of the permit fails for that.
            Some(_) if !self.is_registered => {
                Ok("the lone seat, which can commit no report until it is registered".into())
            }
            Some(_) => Ok("the lone seat".into()),
            None => Err(
                "this node can know no seat, so the owner must add `[[panels]]`, or \
                 `follow.evaluators` must name just one validator",
            ),
        }
    }

    /// The first panel that seats the node, of the present one and those that are to come.
    fn seating_with_it(&self, campaign: &Campaign) -> Option<Seating> {
        let terms = Terms {
            campaign,
            lone: LoneSeats::default(),
            swaps: &self.swaps,
        };
        let blocks = campaign
            .panels
            .iter()
            .map(|it| it.from_block.max(self.head));
        blocks
            .map(|block| Panel::default().seated_at(terms, block).seating)
            .find(|seating| seating.seat_of(self.hotkey, &self.swaps).is_some())
    }
}

#[cfg(test)]
mod tests {
    use scrutineer_config::{Account, ListedPanel};
    use serde_json::json;

    use super::*;

    fn key(number: u8) -> Hotkey {
        Hotkey(Account([number; 32]))
    }

    /// Each panel is its first block and its one seat.
    fn campaign(panels: &[(u64, u8)]) -> Campaign {
        let sample = include_str!("../../../../config/tests/format-2.toml");
        let mut campaign = Campaign::parse(sample, "sample".as_ref()).unwrap();
        for (block, seat) in panels {
            let panel = ListedPanel::new(BlockNumber(*block), vec![key(*seat)]);
            campaign.panels.push(panel);
        }
        campaign
    }

    fn following(evaluators: &[u8]) -> FollowSettings {
        let peers = evaluators
            .iter()
            .map(|it| json!({"hotkey": key(*it), "urls": []}));
        serde_json::from_value(json!({"evaluators": Vec::from_iter(peers)})).unwrap()
    }

    /// It has key 1, and the chain is at block 200.
    fn candidate(follow: Option<&FollowSettings>) -> Candidate<'_> {
        Candidate {
            hotkey: key(1),
            follow,
            is_registered: true,
            reporting_publisher: None,
            swaps: Swaps::default(),
            head: BlockNumber(200),
        }
    }

    #[test]
    fn a_seat_counts_if_it_is_held_now_or_is_to_come() {
        for (panels, part) in [
            (vec![], "the lone seat"),
            (vec![(100, 1), (300, 2)], "a seat of 1, from block 100"),
            (vec![(100, 2), (300, 1)], "a seat of 1, from block 300"),
            (vec![(100, 1), (150, 2)], "no seat on its panel"),
        ] {
            let found = candidate(None).part_in(&campaign(&panels));
            assert_eq!(found.unwrap(), part);
        }
    }

    #[test]
    fn a_listed_seat_must_be_registered_and_no_follower() {
        let seated = [campaign(&[(100, 1)])];
        let unregistered = Candidate {
            is_registered: false,
            ..candidate(None)
        };
        assert!(
            unregistered
                .parts(&seated)
                .unwrap_err()
                .contains("register")
        );

        let follow = following(&[]);
        let fault = candidate(Some(&follow)).parts(&seated).unwrap_err();
        assert!(fault.contains("remove [follow]"), "{fault}");
    }

    #[test]
    fn a_follower_needs_a_panel_or_just_one_evaluator() {
        for (evaluators, knows_a_seat) in [(vec![], false), (vec![2], true), (vec![2, 3], false)] {
            let follow = following(&evaluators);
            let follower = candidate(Some(&follow));
            assert_eq!(follower.parts(&[campaign(&[])]).is_ok(), knows_a_seat);
            assert!(follower.parts(&[campaign(&[(100, 2)])]).is_ok());
        }
    }
}
