//! Every table of the ledger, with the types of its keys and values, and how keys are spelt.
//!
//! All of this is the stored format: a change to a prefix, a spelling or a type needs a new one.

use scrutineer_chain_types::{HotkeySwap, Transfer};
use scrutineer_config::{
    BlockNumber, Campaign, CampaignId, Digest, GitCommit, Hotkey, PatchHash, SubmissionId,
};
use scrutineer_protocol::accounts::Day;
use scrutineer_protocol::alarm::{Alarm, AlarmKind};
use scrutineer_protocol::backlog::BacklogProgress;
use scrutineer_protocol::consensus::ConsensusReading;
use scrutineer_protocol::evidence::{AuditedVerdict, FileName, Intake, Summary, Vector};
use scrutineer_protocol::home::Home;
use scrutineer_protocol::lists::{Edition, ListWatch, NewValidators, Roster};
use scrutineer_protocol::panel::{
    Alignment, Joined, OwnCommitments, Panel, PastPanels, SealedFinding, Verdict,
};
use scrutineer_protocol::pay::Lineage;
use scrutineer_protocol::placement::{Build, Placement};
use scrutineer_protocol::round::Round;
use scrutineer_protocol::standing::{Grounds, Leader, Standing};
use scrutineer_protocol::submission::{Binding, Submission};
use scrutineer_protocol::swaps::Swaps;
use scrutineer_protocol::weight_journal::{LastSent, WeightReasons, WeightRecord};
use scrutineer_report::{Report, Sketch};
use scrutineer_weights::Credit;

use crate::records::{
    Costs, CreditPoint, Defence, Fact, List, News, RoundBrief, Shown, StartSummary, SubnetRecord,
    Tallies,
};
use crate::table::{Bytes, Key, Per, Row, Table};

/// A round's number in its campaign, from 1.
type Ordinal = u64;
/// An engine start's number in its round, from 1.
type Start = u64;
type Mechanism = u8;
/// The block and the event index of a transfer.
type Payment = (BlockNumber, u32);
type PerStart = Per<CampaignId, Per<Ordinal, Start>>;

// The ledger itself.

pub(crate) const FORMAT: Row<u32> = Row::new("meta/format");
/// Row 0 and the row of the newest write, each with its own number.
pub(crate) const WRITES: Table<u64, u64> = Table::new("write/");
pub(crate) const ACCEPTS_FORK: Row<bool> = Row::new("meta/accepts-fork");
/// It is false once the operator has resumed, and absent if there was no pause.
pub(crate) const EVIDENCE_PAUSED: Row<bool> = Row::new("meta/evidence-paused");
/// Its public half.
pub(crate) const SEALING_KEY: Row<String> = Row::new("meta/sealing-key");
pub(crate) const ALARMS: Table<AlarmKind, Alarm> = Table::new("alarm/");

// The chain.

pub(crate) const HOME: Row<Home> = Row::new("meta/home");
pub(crate) const SUBNET: Row<SubnetRecord> = Row::new("meta/subnet");
pub(crate) const HEAD: Row<BlockNumber> = Row::new("meta/head");
pub(crate) const CURSOR: Row<BlockNumber> = Row::new("meta/cursor");
pub(crate) const READ_AT: Row<u64> = Row::new("meta/read-at");
pub(crate) const READ_LATE_UNTIL: Row<BlockNumber> = Row::new("meta/read-late-until");
pub(crate) const JUDGED_UNTIL: Row<BlockNumber> = Row::new("meta/judged-until");
pub(crate) const BACKLOG_PROGRESS: Row<BacklogProgress> = Row::new("meta/backlog-progress");
pub(crate) const TRANSFERS: Table<BlockNumber, Vec<Transfer>> = Table::new("transfers/");
/// By the swap's place on chain.
pub(crate) const SWAPS: Table<SubmissionId, HotkeySwap> = Table::new("swap/");

// Campaigns.

pub(crate) const CAMPAIGNS: Table<CampaignId, Campaign> = Table::new("campaign/");
/// Those that had left the published list before the node joined.
pub(crate) const ENDED_CAMPAIGNS: Table<CampaignId, Campaign> = Table::new("ended-campaign/");
pub(crate) const SEEN_UNTIL: Table<CampaignId, BlockNumber> = Table::new("seen-until/");
pub(crate) const ROSTER: Row<Roster> = Row::new("meta/roster");
pub(crate) const LIST_WATCH: Row<ListWatch> = Row::new("meta/list-watch");
pub(crate) const EDITION: Row<Edition> = Row::new("meta/edition");
pub(crate) const NEW_VALIDATORS: Row<NewValidators> = Row::new("meta/new-validators");

// Submissions.

pub(crate) const SUBMISSIONS: Table<SubmissionId, Submission> = Table::new("submission/");
/// Those that are not settled.
pub(crate) const OPEN: Table<SubmissionId, SubmissionId> = Table::new("open/");
/// Those that intake accepted.
pub(crate) const BY_PATCH: Table<Per<CampaignId, Per<PatchHash, SubmissionId>>, SubmissionId> =
    Table::new("claim/");
/// Those that intake accepted, by the block of their payment. It lacks those that release 819258e
/// took in, none of whose campaigns stack gains.
pub(crate) const BY_PAYMENT: Table<Per<CampaignId, Per<BlockNumber, SubmissionId>>, SubmissionId> =
    Table::new("paid-in/");
pub(crate) const BINDINGS: Table<Payment, Binding> = Table::new("binding/");
/// The commitments to [`ENDED_CAMPAIGNS`] that have bound a payment. They are not submissions.
pub(crate) const ENDED_INTAKES: Table<SubmissionId, Intake> = Table::new("ended-intake/");
pub(crate) const PATCHES: Table<PatchHash, Bytes> = Table::new("patch/");
pub(crate) const FINGERPRINT_OWNERS: Table<Per<CampaignId, Digest>, SubmissionId> =
    Table::new("fingerprint/");
pub(crate) const SKETCHES: Table<Per<CampaignId, SubmissionId>, (SubmissionId, Sketch)> =
    Table::new("sketch/");

// Rounds, and what they have decided.

pub(crate) const ROUNDS: Table<Per<CampaignId, Ordinal>, Round> = Table::new("round/");
pub(crate) const REPORTS: Table<PerStart, Report> = Table::new("report/");
pub(crate) const LEADERS: Table<CampaignId, Leader> = Table::new("leader/");
pub(crate) const CREDITS: Table<CampaignId, Vec<Credit>> = Table::new("credits/");
pub(crate) const GROUNDS: Table<CampaignId, Grounds> = Table::new("grounds/");

// Stacked gains.

pub(crate) const PLACEMENTS: Table<Per<CampaignId, SubmissionId>, Placement> =
    Table::new("placement/");
/// Oldest first.
pub(crate) const BUILDS: Table<Per<CampaignId, SubmissionId>, Vec<Build>> = Table::new("builds/");
/// The challenger of each of those, by the hash of its files.
pub(crate) const BUILT_FOR: Table<Per<CampaignId, PatchHash>, SubmissionId> =
    Table::new("built-for/");
/// The files of winners' trees, by the trees' names. Each can be merged again from the patches.
pub(crate) const TREES: Table<Per<CampaignId, GitCommit>, Bytes> = Table::new("tree/");

// Panels.

pub(crate) const JOINED: Table<CampaignId, Joined> = Table::new("panel-joined/");
pub(crate) const PANELS: Table<CampaignId, Panel> = Table::new("panel/");
pub(crate) const PAST_PANELS: Table<CampaignId, PastPanels> = Table::new("panel-past/");
/// The node's own files, by their hashes, in pieces that count from 0.
pub(crate) const CHECKPOINTS: Table<Per<Digest, u64>, Bytes> = Table::new("checkpoint/");
pub(crate) const KEPT_CHECKPOINTS: Row<Vec<Digest>> = Row::new("meta/kept-checkpoints");
/// The place of the newest report that counted in any campaign.
pub(crate) const NEWEST_REPORT: Row<SubmissionId> = Row::new("meta/newest-report");
pub(crate) const VERDICTS: Table<Per<CampaignId, SubmissionId>, Verdict> = Table::new("verdict/");
/// Those that intake accepted, and that have no verdict of the panel's.
pub(crate) const UNDECIDED: Table<Per<CampaignId, SubmissionId>, SubmissionId> =
    Table::new("undecided/");
pub(crate) const ALIGNMENTS: Table<Per<CampaignId, u64>, Alignment> = Table::new("alignment/");
/// Its rounds came from another validator's evidence, and no alignment has dropped them yet.
pub(crate) const IMPORTED: Table<CampaignId, bool> = Table::new("imported/");
/// The journal of the findings that the node has sealed.
pub(crate) const SEALED: Table<Per<CampaignId, SubmissionId>, SealedFinding> =
    Table::new("sealed/");
pub(crate) const OWN_COMMITMENTS: Table<Hotkey, OwnCommitments> = Table::new("own-commitments/");

// The weight journal.

pub(crate) const WEIGHTS: Table<u64, WeightRecord> = Table::new("weights/");
/// Under the numbers of [`WEIGHTS`].
pub(crate) const WEIGHT_REASONS: Table<u64, WeightReasons> = Table::new("weight-reasons/");
pub(crate) const REVEALS: Table<Per<Mechanism, BlockNumber>, BlockNumber> = Table::new("reveal/");
pub(crate) const LAST_REVEAL: Row<BlockNumber> = Row::new("meta/last-reveal");
pub(crate) const LAST_SENT: Table<Mechanism, LastSent> = Table::new("last-sent/");
/// The newest of each mechanism.
pub(crate) const CONSENSUS: Table<Mechanism, ConsensusReading> = Table::new("consensus/");
/// By uid, as of the newest of those.
pub(crate) const REGISTERED: Row<Vec<Hotkey>> = Row::new("meta/registered");

// The node's own evidence.

pub(crate) const EVIDENCE_SIGNER: Row<Hotkey> = Row::new("meta/evidence-signer");
/// Those that are not signed yet, each with its own number.
pub(crate) const FACTS: Table<u64, (u64, Fact)> = Table::new("unattested/");
/// How many have ever been queued.
pub(crate) const FACTS_NOTED: Row<u64> = Row::new("meta/facts-noted");
/// The signed files, in pieces that count from 0.
pub(crate) const EVIDENCE: Table<Per<InHex, Per<FileName, u64>>, Bytes> = Table::new("evidence/");

// What each signer's evidence has established, the node's own included.

/// All of the rows below, whatever their types.
pub(crate) fn whole_log(signer: Hotkey) -> Table<(), ()> {
    Table::at(in_log(signer, ""))
}

pub(crate) fn log_summary(signer: Hotkey) -> Row<Summary> {
    Row::at(in_log(signer, "summary"))
}

pub(crate) fn log_swaps(signer: Hotkey) -> Row<Swaps> {
    Row::at(in_log(signer, "swaps"))
}

pub(crate) fn log_submissions(signer: Hotkey) -> Table<SubmissionId, Submission> {
    Table::at(in_log(signer, "submission/"))
}

pub(crate) fn log_bindings(signer: Hotkey) -> Table<Payment, Binding> {
    Table::at(in_log(signer, "binding/"))
}

pub(crate) fn log_vectors(signer: Hotkey) -> Table<u64, Vector> {
    Table::at(in_log(signer, "vector/"))
}

/// By the bundle's number.
pub(crate) fn log_digests(signer: Hotkey) -> Table<u64, Digest> {
    Table::at(in_log(signer, "digest/"))
}

fn in_log(signer: Hotkey, part: &str) -> String {
    format!("log/{}/{part}", InHex(signer).text())
}

// Following other validators.

pub(crate) const FOLLOWS: Row<bool> = Row::new("meta/follows");
pub(crate) const SIGHTINGS: Table<Per<CampaignId, SubmissionId>, SubmissionId> =
    Table::new("sighting/");
pub(crate) const AUDITS_DUE: Table<AuditKey, AuditedVerdict> = Table::new("audit/");
/// Only release 819258e wrote it. The rows of [`agreed_winner`] lie among these, so it must not be
/// scanned.
pub(crate) const AGREED: Table<CampaignId, Standing> = Table::new("agreed/");

pub(crate) fn agreed_winner(lineage: Lineage) -> Row<SubmissionId> {
    Row::at(format!(
        "agreed/{}/inherited/{}",
        lineage.parent.id, lineage.patch
    ))
}

// What has been shed or forgotten.

/// The newest round that has lost its reports.
pub(crate) const ROUNDS_SHED: Table<CampaignId, Ordinal> = Table::new("shed/rounds/");
/// The newest bundle that is only in the mirror.
pub(crate) const BUNDLES_SHED: Table<Hotkey, u64> = Table::new("shed/bundles/");
pub(crate) const FORGOTTEN: Table<CampaignId, bool> = Table::new("shed/campaign/");
pub(crate) const PAYMENTS_KNOWN_FROM: Row<BlockNumber> = Row::new("meta/payments-known-from");

// The index, which the server reads.

pub(crate) const TALLIES: Row<Tallies> = Row::new("index/tallies");
pub(crate) const FEED: Table<u64, News> = Table::new("index/feed/");
pub(crate) const LISTS: Table<Per<List, u64>, SubmissionId> = Table::new("index/list/");
/// Those on their way to a round.
pub(crate) const WAITING: Table<Per<CampaignId, SubmissionId>, SubmissionId> =
    Table::new("index/waiting/");
pub(crate) const SHOWN: Table<Per<PatchHash, CampaignId>, Shown> = Table::new("index/shown/");
pub(crate) const BRIEFS: Table<Per<CampaignId, Ordinal>, RoundBrief> = Table::new("index/round/");
pub(crate) const STARTS: Table<PerStart, StartSummary> = Table::new("index/start/");
pub(crate) const REQUEST_TIMES: Table<PerStart, Vec<f64>> = Table::new("index/requests/");
pub(crate) const CREDIT_HISTORIES: Table<Per<CampaignId, SubmissionId>, Vec<CreditPoint>> =
    Table::new("index/credit/");
pub(crate) const COSTS: Table<CampaignId, Costs> = Table::new("index/costs/");
/// The accounts, by each day's first block.
pub(crate) const DAYS: Table<Per<CampaignId, BlockNumber>, Day> = Table::new("index/day/");
/// The block at which weights were last read back.
pub(crate) const LAST_SET: Table<Mechanism, BlockNumber> = Table::new("index/last-set/");

/// Unlike in other keys, the id is not padded.
pub(crate) fn defence(winner: SubmissionId) -> Row<Defence> {
    Row::at(format!("index/defence/{winner}"))
}

/// How many entries the feed or a list has had.
pub(crate) fn length<V>(table: &Table<u64, V>) -> Row<u64> {
    Row::at(format!("index/length/{}", table.prefix()))
}

/// How many of a list's first numbers have no entry any more.
pub(crate) fn trimmed<V>(table: &Table<u64, V>) -> Row<u64> {
    Row::at(format!("index/trimmed/{}", table.prefix()))
}

// How keys are spelt. Numbers are padded with zeros, so that keys sort as their numbers do.

impl Key for u64 {
    fn text(self) -> String {
        format!("{self:020}")
    }
}

impl Key for BlockNumber {
    fn text(self) -> String {
        self.0.text()
    }
}

impl Key for Payment {
    fn text(self) -> String {
        let (block, event) = self;
        format!("{:020}-{event:010}", block.0)
    }
}

impl Key for SubmissionId {
    fn text(self) -> String {
        (self.block, self.event).text()
    }
}

impl<V> Table<SubmissionId, V> {
    /// The rows of one block, by event index.
    pub fn in_block(&self, block: BlockNumber) -> Table<u32, V> {
        Table::at(format!("{}{}-", self.prefix(), block.text()))
    }
}

/// The lowest key that a row of this block can have.
pub(crate) fn start_of(block: BlockNumber) -> SubmissionId {
    SubmissionId { block, event: 0 }
}

/// A hotkey that is spelt in hex, and not as its address.
pub(crate) struct InHex(pub Hotkey);

impl Key for InHex {
    fn text(self) -> String {
        let Self(Hotkey(account)) = self;
        hex::encode(account.0)
    }
}

impl Key for List {
    fn text(self) -> String {
        match self {
            Self::Campaign(id) => format!("campaign/{id}"),
            Self::Hotkey(hotkey) => format!("hotkey/{}", InHex(hotkey).text()),
            Self::Refused(Some(id)) => format!("refused/{id}"),
            Self::Refused(None) => "refused/all".into(),
        }
    }
}

pub(crate) struct AuditKey(String);

impl AuditKey {
    pub fn of(verdict: &AuditedVerdict) -> Self {
        // Changes of the lead sort first.
        let priority = u8::from(verdict.won.is_none());
        let submission = verdict.submission.text();
        Self(format!(
            "{priority}/{submission}/{}/{}",
            verdict.evaluator, verdict.bundle
        ))
    }
}

impl Key for AuditKey {
    fn text(self) -> String {
        self.0
    }
}

macro_rules! spelt_as_displayed {
    ($($key:ty),*) => {$(
        impl Key for $key {
            fn text(self) -> String {
                self.to_string()
            }
        }
    )*};
}

spelt_as_displayed!(
    AlarmKind, CampaignId, Digest, FileName, GitCommit, Hotkey, Mechanism, PatchHash
);

#[cfg(test)]
mod tests {
    use scrutineer_config::Account;

    use super::*;

    #[test]
    fn keys_are_spelt_as_released_ledgers_have_them() {
        let campaign: CampaignId = "00000000-0000-4000-8000-00000000c0de".parse().unwrap();
        let id: SubmissionId = "37-1".parse().unwrap();
        let signer = Hotkey(Account([0xab; 32]));
        let hex = "ab".repeat(32);

        assert_eq!(
            SUBMISSIONS.row(id).key(),
            "submission/00000000000000000037-0000000001"
        );
        assert_eq!(defence(id).key(), "index/defence/37-1");
        assert_eq!(
            REVEALS.of(1).row(BlockNumber(390)).key(),
            "reveal/1/00000000000000000390"
        );
        assert_eq!(
            REPORTS.of(campaign).of(1).row(2).key(),
            format!("report/{campaign}/00000000000000000001/00000000000000000002")
        );
        assert_eq!(
            EVIDENCE.of(InHex(signer)).of(FileName::Head).row(0).key(),
            format!("evidence/{hex}/head.json/00000000000000000000")
        );
        assert_eq!(log_summary(signer).key(), format!("log/{hex}/summary"));
        assert_eq!(
            BUNDLES_SHED.row(signer).key(),
            format!("shed/bundles/{signer}")
        );
        assert_eq!(
            length(&LISTS.of(List::Hotkey(signer))).key(),
            format!("index/length/index/list/hotkey/{hex}/")
        );
    }
}
