//! Why a submission got no score: a stable code, who is to blame, and what the miner can do.

#[cfg(test)]
mod reference;

use std::fmt::{self, Display, Formatter};

use scrutineer_config::printable;
use serde::{Deserialize, Serialize};

use crate::{Diagnosis, TimeSpent};

/// Whom a failure points to.
///
/// In a round, the first two are treated alike: any failed start is repeated after a control by the
/// baseline, and counts only if it recurs. Output that is proved wrong needs no repeat.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Blame {
    /// The patch or its commitment. Before a round it is final, provided that the baseline passed
    /// the same step.
    Miner,
    /// The patch or the host. Before a round it must happen twice to count.
    Unclear,
    /// Costs the miner nothing.
    Host,
}

/// Defines [`Reason`] from one entry for each, so that none can lack a blame or advice.
///
/// An entry is `Variant = "code", Blame, "what happened", "what to do";`. A doc comment on it
/// adds particulars, which docs/reference/reasons.md prints too. Codes are stored and published, so
/// they never change.
macro_rules! reasons {
    ($(
        $(#[doc = $particulars:literal])*
        $name:ident = $code:literal, $blame:ident, $sentence:literal, $advice:expr;
    )*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum Reason {
            $($(#[doc = $particulars])* #[serde(rename = $code)] $name,)*
        }

        impl Reason {
            #[cfg(test)]
            const ALL: &[Self] = &[$(Self::$name),*];

            /// Its doc comment, in one line.
            #[cfg(test)]
            fn particulars(self) -> &'static str {
                match self { $(Self::$name => concat!("" $(, $particulars)*),)* }
            }

            pub fn code(self) -> &'static str {
                match self { $(Self::$name => $code,)* }
            }

            pub fn blame(self) -> Blame {
                match self { $(Self::$name => Blame::$blame,)* }
            }

            /// What happened, for the miner.
            pub fn sentence(self) -> &'static str {
                match self { $(Self::$name => $sentence,)* }
            }

            /// What the miner should do next.
            pub fn advice(self) -> &'static str {
                match self { $(Self::$name => $advice,)* }
            }
        }
    };
}

// Advice that several reasons share.
const RECOMMIT: &str = "Mend the commitment and commit again; the payment is still good.";
const REHOST: &str =
    "Put the patch at an allowed URL and commit the same hash again; the payment is still good.";
const PAY: &str = "Pay the campaign's fee, then commit again, citing that transfer.";
const MEND: &str = "Mend the patch and submit it with a new payment.";
const ONE_RETRY: &str =
    "It is tried once more. If it happens again, mend the patch and submit it with a new payment.";
const REPEATED: &str = "A failed start is repeated, and only failures that recur put a patch out. \
                        If yours is out, mend it and submit it with a new payment.";
const WAIT: &str = "Nothing: it is tried again at no cost to you.";

reasons! {
    // The commitment
    /// The payload is the text that the miner put on chain. `scrutineer commitment decode` says
    /// what is wrong with it.
    MalformedCommitment = "malformed_commitment", Miner,
        "The commitment's payload cannot be read.",
        RECOMMIT;
    CampaignNotOpen = "campaign_not_open", Miner,
        "The campaign was not open at that block.",
        "Check the campaign's opening and closing blocks.";
    HotkeyBanned = "hotkey_banned", Miner,
        "The hotkey is banned from this campaign.",
        "Ask the subnet's owner.";
    /// Where gains stack, commit the same patch again with the name of its tree. One payment
    /// forgives three wrong names.
    BaselineMismatch = "baseline_mismatch", Miner,
        "The commitment names neither the baseline commit, nor a tree that has led.",
        RECOMMIT;
    UrlNotAllowed = "url_not_allowed", Miner,
        "The URL is not under a prefix that the campaign allows.",
        REHOST;
    UrlHotkeyMismatch = "url_hotkey_mismatch", Miner,
        "The URL's path does not hold the committing hotkey.",
        REHOST;

    // The payment
    PaymentMissing = "payment_missing", Miner,
        "A fee is due, and the commitment cites no payment.",
        PAY;
    PaymentAfterCommitment = "payment_after_commitment", Miner,
        "The payment does not come before the commitment.",
        "Once the payment is in a block, commit again, citing it.";
    PaymentBeforeCampaign = "payment_before_campaign", Miner,
        "The payment was made before the campaign opened.",
        PAY;
    /// The limit is the manifest's `intake.max_payment_age_blocks`, which is a day by default.
    PaymentTooOld = "payment_too_old", Miner,
        "The payment is older than the campaign allows.",
        PAY;
    /// An extrinsic is a transaction on the chain. A transfer inside a batch, a proxy call or a
    /// multisig call counts, and one that failed does not.
    PaymentNotFound = "payment_not_found", Miner,
        "The cited extrinsic moved no TAO.",
        "Commit again with the block and extrinsic index of a transfer that succeeded.";
    PaymentWrongRecipient = "payment_wrong_recipient", Miner,
        "The payment went to another account.",
        PAY;
    PaymentWrongPayer = "payment_wrong_payer", Miner,
        "The payment came from neither the hotkey nor its coldkey.",
        PAY;
    PaymentBelowFee = "payment_below_fee", Miner,
        "The payment is less than the fee.",
        PAY;
    PaymentAlreadyUsed = "payment_already_used", Miner,
        "The payment is bound to another patch.",
        PAY;

    // Fetching, the gates and the build
    /// The deadline is the manifest's `intake.fetch_deadline_blocks`. Blocks in which the
    /// validator's own network was down do not count.
    FetchFailed = "fetch_failed", Miner,
        "The patch could not be fetched before the deadline.",
        REHOST;
    PatchHashMismatch = "patch_hash_mismatch", Miner,
        "The bytes at the URL do not have the committed hash.",
        REHOST;
    /// A sealed patch is one that is encrypted for the campaign's validators. The validator first
    /// asks the other validators for it, and gives up at the deadline for fetching.
    EnvelopeUnreadable = "envelope_unreadable", Miner,
        "The sealed patch does not open for this validator, campaign and hotkey.",
        "Seal it to the campaign's present validators, and commit the same hash again; the \
         payment is still good.";
    /// Two patches have the same tokens if they make the same code, apart from comments and
    /// spacing. A patch that is only similar to an earlier one is never rejected for that.
    DuplicatePatch = "duplicate_patch", Miner,
        "An earlier commitment owns this patch, or one with the same tokens.",
        "Submit your own work; to have your own patch measured again, pay again.";
    /// A patch may have 5 MiB, 2,000 files and 250 commits. The files that it changes may hold 128
    /// MiB, before and after together. Finding the places of its hunks may take 100 million steps,
    /// which only far-off line numbers among look-alike lines, or very many copies, can need.
    PatchTooLarge = "patch_too_large", Miner,
        "The patch is past a size limit.",
        MEND;
    PatchNotText = "patch_not_text", Miner,
        "The patch is not text in UTF-8 or marked UTF-16.",
        MEND;
    EmptyPatch = "empty_patch", Miner,
        "The patch changes nothing.",
        MEND;
    /// The help of `scrutineer patch inspect` lists the forms of a diff that are accepted and
    /// refused.
    PatchDoesNotApply = "patch_does_not_apply", Miner,
        "The patch does not apply to the baseline commit.",
        MEND;
    /// The manifest lists those under `patch.denied_paths`.
    PathDenied = "path_denied", Miner,
        "The patch touches a path that the campaign denies.",
        MEND;
    /// The manifest lists the allowed ones under `patch.allowed_paths`. No campaign allows a path
    /// of over 1,024 bytes or with a control character, nor a name that has over 255 bytes or
    /// starts with `.wh.`.
    PathNotAllowed = "path_not_allowed", Miner,
        "The patch touches a path that the campaign does not allow.",
        MEND;
    PathTraversal = "path_traversal", Miner,
        "The patch names a path outside the source, or inside `.git`.",
        MEND;
    /// A patch may remove a link, or put a file in its place.
    SymlinkForbidden = "symlink_forbidden", Miner,
        "The patch makes or changes a symbolic link, or writes through one.",
        MEND;
    SubmoduleForbidden = "submodule_forbidden", Miner,
        "The patch makes or changes a submodule.",
        MEND;
    BinaryForbidden = "binary_forbidden", Miner,
        "The patch makes or changes a binary file.",
        MEND;
    /// The detail gives the file and the line. A file that did not parse in the baseline either is
    /// let through.
    SyntaxError = "syntax_error", Miner,
        "A changed Python file does not parse.",
        MEND;
    /// The manifest lists the files that make up this API under `api.modules`.
    ApiRemoved = "api_removed", Miner,
        "The patch removes a public name or parameter from the campaign's API.",
        "Keep it, if only as an import or an unused parameter, and submit the patch with a new \
         payment.";
    /// Applying a patch may take 120 seconds, and so may parsing it.
    GateTimeout = "gate_timeout", Unclear,
        "The gates could not finish with the patch.",
        ONE_RETRY;
    BuildFailed = "build_failed", Miner,
        "The install command failed on the patched source.",
        MEND;
    BuildKilled = "build_killed", Unclear,
        "The build ran out of time, memory or disk, or made no usable image.",
        ONE_RETRY;
    /// The check runs with no GPU, so it counts only a syntax error, an undefined name, or a
    /// missing module or imported name. An error inside an `if` or a `try` is left to the round.
    ImportFailed = "import_failed", Miner,
        "A changed module cannot be imported.",
        MEND;

    // Stacked gains
    AddsNothing = "adds_nothing", Miner,
        "The leader's tree already has all that the patch changes.",
        "Start from the leader's tree with `scrutineer checkout`, and submit a change of your own.";
    MergeFailed = "merge_failed", Host,
        "Merged onto the leader's tree, the patch failed or was no faster.",
        "Nothing: it races again as it was written, at no cost to you.";
    /// Once this is the panel's verdict, the same miner may cite the payment for one more patch in
    /// that campaign, until the campaign ends. `scrutineer submit` does so by itself. If that patch
    /// needs a rebase too, the next takes a new payment.
    NeedsRebase = "needs_rebase", Host,
        "The patch does not work together with the leader's tree, and cannot replace it.",
        "Move your work onto the leader's tree with `scrutineer rebase`, and submit it again; \
         each payment is good for one such try.";
    LeaderFailing = "leader_failing", Host,
        "The leader's tree was slow or failed in the same round, so the race proved nothing.",
        WAIT;

    // The round
    /// That counts as a crash even if its exit code was 0, or it had been ready.
    EngineCrashed = "engine_crashed", Miner,
        "The patched engine exited.",
        REPEATED;
    EngineKilled = "engine_killed", Unclear,
        "The patched engine was killed, or ran out of memory.",
        REPEATED;
    /// The limit is the manifest's `time_limits.start_s`, or `time_limits.priming_start_s` for an
    /// untimed start that fills its caches.
    StartTimeout = "start_timeout", Unclear,
        "The patched engine was not ready within the time limit.",
        REPEATED;
    /// The limit is the manifest's `time_limits.request_s`.
    RequestTimeout = "request_timeout", Unclear,
        "A request did not finish within the time limit.",
        REPEATED;
    /// A patch's requests may take three times as long as the baseline's, and ten seconds more.
    TooSlow = "too_slow", Unclear,
        "The patched engine was so much slower than the baseline that its start was cut short.",
        REPEATED;
    ValidatorLagged = "validator_lagged", Unclear,
        "The validator was starved of CPU while it timed the patched engine.",
        "The start is repeated, and only an engine that keeps starving the validator is put out. \
         If yours is out, mend it and submit it with a new payment.";
    /// A patch that has twice in a row left a GPU in need of a reset is not started again. If the
    /// GPUs were at fault, the operator removes that image's `.resets` file from `cache_dir`.
    GpuError = "gpu_error", Unclear,
        "The GPU reported an error that a bad kernel can cause.",
        REPEATED;
    /// It may use what the baseline does, and the manifest's `hardware.max_extra_memory_mib` more.
    GpuMemory = "gpu_memory", Unclear,
        "The patched engine used more GPU memory than the campaign allows.",
        REPEATED;
    RequestFailed = "request_failed", Miner,
        "The patched engine answered a request with an error, or broke it off.",
        REPEATED;
    InvalidStream = "invalid_stream", Miner,
        "A reply was malformed, of the wrong length, or at odds with its ids.",
        REPEATED;
    /// After its timing, each start must answer the requests that the manifest lists under
    /// `api.probes`.
    ApiProbeFailed = "api_probe_failed", Miner,
        "The patched engine no longer serves part of the campaign's API.",
        REPEATED;
    /// The baseline found the patched engine's answers less likely than the campaign's calibration
    /// allows, or the answers repeat themselves too much. Output that is proved wrong disqualifies
    /// a challenger at once.
    WrongOutput = "wrong_output", Miner,
        "The timed tokens are not the model's output.",
        MEND;
    /// The ceilings are in the manifest's `[latency]`. They limit the wait for the first token, and
    /// the waits between tokens.
    LatencyCeiling = "latency_ceiling", Miner,
        "The patched engine broke a latency ceiling on two starts.",
        MEND;

    // The validator's own trouble
    HostFault = "host_fault", Host,
        "The validator's own machine failed.",
        WAIT;
    /// This does not count as a setback.
    Interrupted = "interrupted", Host,
        "The validator stopped in the middle of the work.",
        WAIT;
    /// This does not count as a setback.
    Deferred = "deferred", Host,
        "An earlier commitment comes first, so this one must run again before it may take the \
         lead.",
        WAIT;
    /// Of the codes that blame the host, only this one is final.
    PatchUnavailable = "patch_unavailable", Host,
        "The validator could not get the patch, and blames nobody.",
        "Upload it again and commit the same hash; the payment is still good.";
    BaselineFailed = "baseline_failed", Host,
        "The unpatched engine failed on the validator's machine.",
        WAIT;
    /// Only rounds of release 819258e have this code. A race cancels such drift.
    BaselineDrift = "baseline_drift", Host,
        "The machine's speed changed too much during the round.",
        "Nothing: only rounds of an earlier release were void for this, at no cost to you.";
}

impl Display for Reason {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.pad(self.code())
    }
}

/// A reason, with the particulars of one case.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Failure {
    pub reason: Reason,
    /// One bounded line that is safe to print. It may quote a log or the patch, so it is not for
    /// the public as it is.
    pub detail: String,
    /// What the log says, where there is one. It may quote the patch too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<Box<Diagnosis>>,
    /// Where the time of the start that failed went. Only its report has this: a patch can choose
    /// the digits, so no verdict may carry them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spent: Option<Box<TimeSpent>>,
}

impl Failure {
    pub fn new(reason: Reason, detail: impl Display) -> Self {
        Self {
            reason,
            detail: printable(&detail.to_string(), 1000),
            cause: None,
            spent: None,
        }
    }

    pub fn with_cause(self, cause: Diagnosis) -> Self {
        Self {
            cause: Some(cause.into()),
            ..self
        }
    }

    pub fn with_time_spent(self, spent: TimeSpent) -> Self {
        Self {
            spent: Some(spent.into()),
            ..self
        }
    }

    pub fn without_time_spent(self) -> Self {
        Self {
            spent: None,
            ..self
        }
    }

    pub fn host(detail: impl Display) -> Self {
        Self::new(Reason::HostFault, detail)
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.reason, self.detail)
    }
}

impl std::error::Error for Failure {}
