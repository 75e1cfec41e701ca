//! Tells from a log's name whose patch has printed it.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use scrutineer_config::{Account, CampaignId, PatchHash};
use scrutineer_ledger::{LedgerError, Reader};
use scrutineer_protocol::submission::Event;
use scrutineer_report::log_names::Origin;
use scrutineer_weights::Contender;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Owner {
    /// The baseline's logs, and all others that no patch has printed.
    Host,
    Coldkey(Account),
    /// The name of a patch or an audit whose submission the ledger lacks, as an auditor's does. A
    /// tree that an eviction has left is nobody's either.
    Unknown(String),
}

pub(super) struct Owners<'a> {
    ledger: &'a Reader,
    /// For each start of a round. A round has many logs, and is read once.
    of_rounds: BTreeMap<(CampaignId, u64), Vec<Owner>>,
}

impl<'a> Owners<'a> {
    pub fn new(ledger: &'a Reader) -> Self {
        Self {
            ledger,
            of_rounds: BTreeMap::new(),
        }
    }

    /// `name` is the file's, without its ending.
    pub fn of(&mut self, name: &str) -> Result<Owner, LedgerError> {
        match Origin::of(name) {
            None => Ok(Owner::Host),
            Some(Origin::Build { campaign, hash }) => self.of_build(campaign, hash),
            Some(Origin::Start {
                campaign,
                comparison,
                start,
            }) => match comparison.parse() {
                Ok(ordinal) => self.of_start(campaign, ordinal, start),
                Err(_) => Ok(Owner::Unknown(comparison.into())),
            },
        }
    }

    fn of_build(&self, campaign: CampaignId, hash: PatchHash) -> Result<Owner, LedgerError> {
        // The baseline goes by the hash of an empty patch.
        if hash == PatchHash::of(b"") {
            return Ok(Owner::Host);
        }

        // Where gains stack, a build goes by the hash of the merged files.
        if let Some(challenger) = self.ledger.built_for(campaign, hash)? {
            return Ok(Owner::Coldkey(challenger.owner()));
        }

        // Anyone can commit a hash, but only its owner gets as far as a build.
        let submissions = self.ledger.submissions_of_patch(campaign, hash)?;
        let built = submissions
            .iter()
            .find(|submission| submission.has_reached(|event| matches!(event, Event::Building {})));
        Ok(match built {
            Some(submission) => Owner::Coldkey(submission.owner()),
            None => Owner::Unknown(hash.to_string()),
        })
    }

    /// Starts are counted from 1.
    fn of_start(
        &mut self,
        campaign: CampaignId,
        ordinal: u64,
        start: usize,
    ) -> Result<Owner, LedgerError> {
        let owners = match self.of_rounds.entry((campaign, ordinal)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(owners_of_starts(self.ledger, campaign, ordinal)?),
        };
        let owner = start.checked_sub(1).and_then(|index| owners.get(index));
        Ok(owner.cloned().unwrap_or(Owner::Host))
    }
}

fn owners_of_starts(
    ledger: &Reader,
    campaign: CampaignId,
    ordinal: u64,
) -> Result<Vec<Owner>, LedgerError> {
    let Some(round) = ledger.round(campaign, ordinal)? else {
        return Ok(Vec::new());
    };

    let mut coldkeys = BTreeMap::new();
    for entrant in ledger.entrants(&round)? {
        coldkeys.insert(Contender::Entry(entrant.id), entrant.owner());
    }
    let owners = round
        .steps
        .iter()
        .map(|step| match coldkeys.get(&step.contender) {
            Some(coldkey) => Owner::Coldkey(*coldkey),
            None => Owner::Host,
        });
    Ok(owners.collect())
}
