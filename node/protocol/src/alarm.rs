//! The alarms that a node can raise.

#[cfg(test)]
mod reference;

use std::fmt::{self, Display, Formatter};

use serde::{Deserialize, Serialize};

/// Something that costs the validator or its miners money for as long as it lasts.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Alarm {
    pub kind: AlarmKind,
    pub detail: String,
    pub since_unix_ms: u64,
}

/// Defines [`AlarmKind`], so that none can be missing from its list or lack an explanation.
///
/// Each doc comment is printed in docs/reference/alarms.md. It has three paragraphs: what the alarm
/// means, what to do, and when it clears.
macro_rules! alarm_kinds {
    ($($(#[doc = $line:literal])+ $name:ident,)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum AlarmKind {
            $($(#[doc = $line])+ $name,)*
        }

        impl AlarmKind {
            pub const ALL: &[Self] = &[$(Self::$name),*];

            /// The lines of its doc comment.
            #[cfg(test)]
            fn explanation(self) -> &'static [&'static str] {
                match self { $(Self::$name => &[$($line),+],)* }
            }
        }
    };
}

alarm_kinds! {
    /// The node is not reading the chain. No block has been read for `chain.stall_after_s`, or one
    /// cannot be read. `status` and `serve` also show this alarm as soon as the node has stopped.
    ///
    /// Check that the node runs and that its endpoints answer, with `scrutineer doctor`. If the
    /// node is further behind than an endpoint keeps blocks, add `chain.archive_endpoints`. If the
    /// chain's runtime has changed past this release, upgrade scrutineer.
    ///
    /// It clears when a block is read.
    ChainUnreadable,

    /// The node's weights are not reaching the chain. Sending them failed, a rule of the chain
    /// stands in the way, or three attempts to read the subnet failed. It is also raised while the
    /// node is still catching up with the chain, with the validators that it follows, or with a
    /// backlog of submissions.
    ///
    /// The detail names the cause. `scrutineer doctor` checks that the hotkey may set weights. If
    /// they were "never revealed", check `chain.block_ms` and `chain.drand`, and that the hotkey
    /// has kept its permit.
    ///
    /// It clears when later weights are read back from the chain, or the cause is gone.
    WeightsNotSet,

    /// The node's hotkey has sent weights that did not come from this node. Another validator runs
    /// with that hotkey, or the key is stolen.
    ///
    /// Stop the other validator. If there is none, swap the hotkey.
    ///
    /// It clears when 7,200 blocks have passed with no more such weights.
    ForeignWeights,

    /// The node cannot take the newest list of campaigns that the owner has published. A list is
    /// "held" if the node cannot fetch or read it, or if it is at odds with the node file's own
    /// campaigns. The node then keeps trying, and stops reading the chain 100 blocks after the
    /// list. A list is "refused" if it is malformed or changes the past, and the node then keeps
    /// the one before it.
    ///
    /// If the list cannot be read, upgrade scrutineer. If it is at odds with your own campaigns,
    /// check `campaigns` in the node file. Otherwise tell the owner, who must serve its files again
    /// or publish a sound list.
    ///
    /// It clears when a list is taken, or `campaigns_from` changes.
    CampaignList,

    /// For 15 blocks, a patch has been out of reach through no fault of its miner. The cause is
    /// this node's network, store or sealing key, or another validator's server.
    ///
    /// `scrutineer doctor` checks the store, and that the campaign lists this node's sealing key.
    /// If another validator's server is down, tell its operator.
    ///
    /// It clears when no patch waits for one of those causes.
    CannotFetch,

    /// This host has failed a campaign's builds five times in a row, and no miner is blamed. Only a
    /// node whose builds run beside its rounds raises it, which is one with `docker.build_cpus`,
    /// several slots or Nomad. Any other raises `cannot_evaluate`.
    ///
    /// The detail gives the last error. Run `scrutineer doctor`, and check the disk and any
    /// `docker.registry`.
    ///
    /// It clears when a build ends with no fault of the host, or none is waiting.
    CannotBuild,

    /// The node cannot judge patches, and no miner is blamed. The host or Nomad has failed a
    /// campaign's preparation, builds or rounds five times with no finished round in between. It is
    /// also raised when five retimings in a row are void or cannot be opened, and when a winner's
    /// patch is lost or cannot be built again.
    ///
    /// The detail gives the error, and names each GPU's fault. Run `scrutineer doctor` and
    /// `scrutineer gpus`. For a lost patch, restore a backup, or have its miner put it back at its
    /// URL.
    ///
    /// It clears when a round is finished, or the host is ready and has no work. If a retiming or a
    /// winner raised it, a retiming must finish, or that winner must run again.
    CannotEvaluate,

    /// The node cannot sign its next evidence, or has paused signing. It pauses where its ledger
    /// may be older than the evidence that it has already signed: after a restore, or with a new
    /// ledger for a hotkey that has set weights. It goes on judging and setting weights.
    ///
    /// If it has paused, stop it. If a mirror or an export has later evidence, move the ledger
    /// aside and use `scrutineer evidence import`. Otherwise run `scrutineer evidence resume`.
    ///
    /// It clears when the node can sign again.
    CannotAttest,

    /// Copying evidence to the mirror has failed three times in a row, or the mirror has lost a
    /// bundle that the ledger no longer holds.
    ///
    /// Check the folder or the bucket that `[evidence]` names in the node file. Copy a lost bundle
    /// back from an older mirror or an export.
    ///
    /// It clears when a copy succeeds, and no bundle is missing.
    CannotMirror,

    /// One audit has failed five times, because its patch cannot be had or this host failed.
    ///
    /// Run `scrutineer doctor`. Other validators hand over patches only if the campaign lists this
    /// node under `[[validators]]`.
    ///
    /// It clears when that audit ends.
    CannotAudit,

    /// The evidence of a validator that this node follows does not hold up. It is stale, forged,
    /// wrong, forked, at odds with that validator's reports, on other terms, or in a later format,
    /// or none has been verified yet. The detail gives one cause at a time. The node goes on paying
    /// by the reports on chain.
    ///
    /// If it is stale or forged, check its URLs and tell its operator. If its format is later,
    /// upgrade scrutineer. If it is wrong, forked or at odds with the reports, tell the campaign's
    /// owner. To trust a validator again after a fork, use `scrutineer evidence forget`.
    ///
    /// It clears when the evidence of every followed validator is good.
    EvidenceRefused,

    /// The seats of a panel have split over a submission, so that no finding had enough of them.
    /// Its miner may commit it again on the same fee.
    ///
    /// One split needs no action. If they recur, compare the seats' hosts.
    ///
    /// It clears when the newest split is 7,200 blocks old.
    EvaluatorsDisagree,

    /// This node, or an auditor that it lists, has timed a patch again and disputes the verdict of
    /// a validator that this node follows. No weight changes.
    ///
    /// Show the signed audit to the campaign's owner, who can take that seat away. An auditor can
    /// invent timings too, so a dispute is a reason to look, and no proof.
    ///
    /// It clears when the newest dispute is 7,200 blocks old.
    VerdictDisputed,

    /// The ledger takes no writes, as when the disk is full. No other alarm is raised or cleared
    /// meanwhile.
    ///
    /// Make room on the disk of `data_dir`, or mend it. The node needs no restart.
    ///
    /// It clears when the ledger takes writes again.
    CannotWrite,

    /// Work that has no alarm of its own, such as removing old logs, has failed six times in a row.
    ///
    /// The detail names the work and its error. The node keeps trying.
    ///
    /// It clears when that work succeeds.
    WorkerFailing,

    /// A miner is waiting too long. A submission has had six setbacks that were the host's fault,
    /// or still has no verdict 7,200 blocks after its campaign's `round.longest_wait_blocks`.
    ///
    /// Read its events with `scrutineer status --json`, and its logs in `data_dir/logs`.
    ///
    /// It clears when no submission is in that state.
    SubmissionWaits,

    /// A manifest holds a secret, or a placeholder that its owner never filled in. A new campaign
    /// is left out, and one that already runs goes on.
    ///
    /// Tell the campaign's owner. A secret that was published must be revoked.
    ///
    /// It clears when the node starts, or takes a new list, and no manifest has such a value.
    CampaignRefused,

    /// The subnet's owner is no longer the hotkey in `campaigns_from`, or the netuid has passed to
    /// another subnet. In the second case the node sets no weights and takes no submissions.
    ///
    /// If you trust the new owner, put its hotkey in `campaigns_from`. Another subnet needs a new
    /// `data_dir`.
    ///
    /// It clears when you have made that change.
    SubnetChanged,

    /// The chain would pay the hotkey in `weights.burn_hotkey`, where it should burn that share.
    /// The node uses the subnet owner's hotkey in its place.
    ///
    /// Remove the setting, or name a hotkey whose pay the chain burns.
    ///
    /// It clears when the setting is removed, or that key burns.
    BurnIsPaid,

    /// This node has a seat on a panel, and its reports keep failing to reach the chain.
    ///
    /// The detail gives the error. `scrutineer doctor` checks that the hotkey is registered, and
    /// that the subnet takes free commitments.
    ///
    /// It clears when a report reaches the chain.
    CannotReport,

    /// A campaign can reach no verdict, so its leader and credits stay as they are. It has no seat,
    /// or too few of its seats are reporting. It is also raised while this node cannot join the
    /// campaign's panel, for want of a checkpoint or of old blocks.
    ///
    /// `scrutineer status` shows which seats are silent: tell their operators or the owner. If this
    /// node cannot join, list the seats' evidence under `follow.evaluators`, or add
    /// `chain.archive_endpoints`.
    ///
    /// It clears when enough seats report again, the owner lists others, or the node has joined.
    PanelStalled,

    /// For three epochs in a row, this validator's trust has been below 95% of the best
    /// validator's. Trust is the part of its weights that the majority of the stake backs, and its
    /// dividends fall with it.
    ///
    /// Run `scrutineer weights explain --config node.toml`, and find your hotkey. If its weights
    /// differ from the vector that the command shows, the node is behind or cannot set weights, and
    /// another alarm says why. If they equal it and the other validators' differ, your campaigns or
    /// `weights.burn_hotkey` are not those of the majority, or the majority runs other software.
    ///
    /// It clears when the trust is no longer that low.
    WeightsDiverge,
}

/// Its name as in JSON, such as `chain_unreadable`.
impl Display for AlarmKind {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
