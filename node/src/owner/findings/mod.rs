//! What would make a valid manifest unfair, or impossible to run. It needs no network.

use std::path::Path;

use scrutineer_chain::ERA_BLOCKS;
use scrutineer_config::{
    Account, Campaign, Digest, EmissionRule, Hotkey, PoolSource, printable, redacted,
};
use scrutineer_evaluator::seal_patch;
use scrutineer_protocol::evidence::{BUNDLE_LIMIT, largest_round};
use scrutineer_weights::WIDEST_USEFUL_GAP_LIMIT;
use serde::Serialize;

use super::init::trusts_remote_code;
use super::native;
use crate::remote::store::UPLOADS;

/// Of one kind, the first few show the slip, and each costs a search for its line.
const MOST_OF_A_KIND: usize = 20;

const HOST_PATH: &str = "is an absolute path, and a manifest is public: give the file's name alone, and \
                         put the file beside the manifest, or a pool's path under `models.pools`";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(in crate::cli) enum Severity {
    /// It would be public for good.
    Secret,
    Unrunnable,
    Unfair,
    /// It may be meant.
    Advice,
}

use Severity::*;

#[derive(Debug, Serialize)]
pub(in crate::cli) struct Finding {
    pub severity: Severity,
    key: String,
    line: Option<usize>,
    message: String,
}

impl std::fmt::Display for Finding {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let line = self
            .line
            .map(|line| format!("line {line}, "))
            .unwrap_or_default();
        write!(
            f,
            "{:?}: {line}`{}` {}.",
            self.severity,
            printable(&self.key, 100),
            printable(&self.message, 500)
        )
    }
}

struct Findings<'a> {
    campaign: &'a Campaign,
    text: &'a str,
    found: Vec<Finding>,
}

/// The worst first. `text` is the manifest's, and `can_crown` whether any gain takes the lead reliably.
pub(in crate::cli) fn findings(campaign: &Campaign, text: &str, can_crown: bool) -> Vec<Finding> {
    let mut findings = Findings {
        campaign,
        text,
        found: Vec::new(),
    };
    findings.note(
        !can_crown,
        Unfair,
        "calibration.noise",
        "is too great for the round's rules, so miners would pay and never lead",
    );
    findings.secrets();
    findings.slips();
    findings.engine();
    findings.remote_code();
    findings.unbuilt_sources();
    findings.intake();
    findings.fees();
    findings.judging();
    findings.loose_limits();
    findings.pay();
    findings
        .found
        .sort_by_key(|finding| (finding.severity, finding.line));
    findings.found
}

impl Findings<'_> {
    fn note(&mut self, holds: bool, severity: Severity, key: &str, message: impl Into<String>) {
        if holds {
            let line = Campaign::line_of(self.text, key);
            let message: String = message.into();
            self.found.push(Finding {
                severity,
                key: redacted(key),
                line,
                message: redacted(&message),
            });
        }
    }

    fn secrets(&mut self) {
        for key in self.campaign.secrets().iter().take(MOST_OF_A_KIND) {
            let home = if key.ends_with(".pool") {
                "name the pool by a file's name, and give its URL under `models.pools` in the node file"
            } else {
                "the hub's token belongs in the node's HF_TOKEN, and a registry's login in `docker login`"
            };
            self.note(
                true,
                Secret,
                key,
                format!("holds a token or a signed URL, and a manifest is public: {home}"),
            );
        }
        for line in Campaign::secret_comments(self.text)
            .into_iter()
            .take(MOST_OF_A_KIND)
        {
            let message =
                "begins a comment with a token or a signed URL, and comments are published too"
                    .into();
            self.found.push(Finding {
                severity: Secret,
                key: "#".into(),
                line: Some(line),
                message,
            });
        }
    }

    fn slips(&mut self) {
        let engine = &self.campaign.engine;
        for key in self.campaign.placeholders().iter().take(MOST_OF_A_KIND) {
            let loss = if key.starts_with("fees") {
                ", and fees sent to it are lost"
            } else {
                ""
            };
            self.note(true, Unrunnable, key, format!("is a placeholder{loss}"));
        }
        for key in self.campaign.host_paths().iter().take(MOST_OF_A_KIND) {
            self.note(true, Unrunnable, key, HOST_PATH);
        }
        for key in self.campaign.stray_spaces().iter().take(MOST_OF_A_KIND) {
            self.note(
                true,
                Unrunnable,
                key,
                "begins or ends with a space, which counts as part of it",
            );
        }
        for (index, patch) in engine
            .inherits
            .iter()
            .flat_map(|inherits| &inherits.patches)
            .enumerate()
        {
            let found =
                std::fs::File::open(self.campaign.resolve(&patch.file)).and_then(Digest::of_reader);
            if found.ok() != Some(patch.hash) {
                let key = format!("engine.inherits.patches[{index}].file");
                return self.note(
                    true,
                    Unrunnable,
                    &key,
                    "is missing, or does not have its hash",
                );
            }
        }
    }

    fn engine(&mut self) {
        let Campaign {
            engine,
            workload,
            hardware,
            patch,
            ..
        } = self.campaign;
        let number = |flags: &[&str]| engine.flag(flags)?.parse::<u64>().ok();
        let ours = [
            "--model",
            "--model-path",
            "--served-model-name",
            "--host",
            "--port",
        ];
        let taken = engine.args.iter().find(|argument| {
            argument
                .split('=')
                .next()
                .is_some_and(|flag| ours.contains(&flag))
        });
        self.note(
            taken.is_some(),
            Unrunnable,
            "engine.args",
            "sets the model, its name, the host or the port, which the node sets",
        );

        let longest = workload
            .tiers
            .iter()
            .map(|tier| tier.input_tokens)
            .max()
            .or(workload.max_input_tokens);
        let parts = [
            longest.unwrap_or(1),
            workload.shared_prefix.map_or(0, |prefix| prefix.tokens),
            workload.output_tokens,
        ];
        let needed: u64 = parts.into_iter().map(u64::from).sum();
        // Templates add to a prompt, so an exact fit is too tight.
        if let Some(room) = number(&["--max-model-len", "--context-length"]) {
            self.note(
                room <= needed,
                Unrunnable,
                "engine.args",
                format!("allows {room} tokens, and a request may need more than {needed}"),
            );
        }
        let split = number(&["--tensor-parallel-size", "-tp", "--tp", "--tp-size"]).unwrap_or(1);
        let lacks_gpus = hardware.gpu_count > 0 && split > hardware.gpu_count.into();
        self.note(
            lacks_gpus,
            Unrunnable,
            "hardware.gpu_count",
            format!("is below the {split} that `engine.args` asks for"),
        );

        let is_inside = |glob: &String| {
            engine
                .source_paths
                .iter()
                .any(|path| Path::new(glob).starts_with(path))
        };
        let outside = patch
            .allowed()
            .iter()
            .find(|glob| !is_inside(glob))
            .map(|glob| format!("has {glob}"));
        let message = format!(
            "{}, outside `engine.source_paths`, where patches may not apply",
            outside.as_deref().unwrap_or("")
        );
        self.note(outside.is_some(), Unfair, "patch.allowed_paths", message);
        let is_local = !engine.base_image.contains('@');
        self.note(
            is_local,
            Advice,
            "engine.base_image",
            "is on this machine alone; push it, or no miner or other validator can run it",
        );
        self.note(
            hardware.gpu_count == 0,
            Advice,
            "hardware.gpu_count",
            "is 0, so engines run on the CPU",
        );
    }

    /// Only advice, since many models that are served with the flag have no code of their own.
    fn remote_code(&mut self) {
        let Campaign { engine, model, .. } = self.campaign;
        let mut arguments = engine
            .entrypoint
            .iter()
            .chain(&engine.args)
            .chain(&engine.scorer_args);
        let is_trusted = arguments.any(|argument| trusts_remote_code(argument));
        self.note(
            is_trusted && !model.remote_code,
            Advice,
            "model.remote_code",
            "is not set, so the Python files that --trust-remote-code would run are not fetched",
        );
    }

    /// Only advice, since an engine compiles some sources itself as it runs.
    fn unbuilt_sources(&mut self) {
        let Campaign { engine, patch, .. } = self.campaign;
        if !engine.install.is_empty() {
            return;
        }
        if let Some(path) = native::allowed_example(patch) {
            let message = format!(
                "lets a patch touch files such as {path}, and there is no `engine.install` to compile them; \
                 deny them, unless the engine compiles them as it runs"
            );
            self.note(true, Advice, "patch.denied_paths", message);
        }
    }

    fn intake(&mut self) {
        let Campaign {
            intake, validators, ..
        } = self.campaign;
        let least = 4 * ERA_BLOCKS;
        let message = format!(
            "is under {least}, so a payment can expire before its commitment is in a block"
        );
        self.note(
            intake.max_payment_age_blocks < least,
            Unfair,
            "intake.max_payment_age_blocks",
            message,
        );
        self.note(
            intake.fetch_deadline_blocks < 5,
            Unfair,
            "intake.fetch_deadline_blocks",
            "leaves no time to try a URL again",
        );
        let is_clear =
            |prefix: &String| prefix.starts_with("http://") && !prefix.starts_with("http://127.");
        self.note(
            intake.url_prefixes.iter().any(is_clear),
            Advice,
            "intake.url_prefixes",
            "has http://, over which anyone on the way can read a patch that is not sealed",
        );
        self.note(
            validators.is_empty(),
            Advice,
            "validators",
            "is empty, so patches cannot be sealed, and miners find no server",
        );
        if let (false, Err(failure)) = (
            validators.is_empty(),
            seal_patch(self.campaign, Hotkey(Account([0; 32])), b""),
        ) {
            self.note(
                true,
                Unrunnable,
                "validators",
                format!("cannot be sealed to: {}", failure.detail),
            );
        }
        let is_loopback = |prefix: &String| {
            ["://127.", "://localhost"]
                .iter()
                .any(|host| prefix.contains(host))
        };
        self.note(
            intake.url_prefixes.iter().all(is_loopback),
            Advice,
            "intake.url_prefixes",
            "can be reached from this machine alone",
        );
        let is_listed = |prefix: &String| {
            validators
                .iter()
                .flat_map(|it| &it.url)
                .any(|url| prefix.starts_with(url))
        };
        let is_unlisted = intake
            .url_prefixes
            .iter()
            .any(|prefix| prefix.contains(UPLOADS) && !is_listed(prefix));
        self.note(
            is_unlisted,
            Unfair,
            "intake.url_prefixes",
            "has a node's store that is no validator's `url`, so others cannot read it",
        );
    }

    fn fees(&mut self) {
        let Campaign {
            fees,
            opens_at_block,
            closes_at_block,
            ..
        } = self.campaign;
        if fees
            .first()
            .is_none_or(|first| first.from_block > *opens_at_block)
        {
            let message = "has no entry for the opening, so anyone could fill the queue for nothing; \
                           if that is meant, add one with `amount_tao = 0`";
            return self.note(true, Unfair, "fees", message);
        }

        let last = closes_at_block.map_or(u64::MAX, |closing| closing.0.saturating_sub(1));
        let changes = fees
            .iter()
            .map(|fee| fee.from_block)
            .filter(|block| (opens_at_block.0..=last).contains(&block.0));
        let is_ever_free = changes
            .chain([*opens_at_block])
            .any(|block| self.campaign.fee_at(block).is_none());
        self.note(
            is_ever_free,
            Advice,
            "fees",
            "leaves submitting free at some time, so anyone can fill the queue",
        );
    }

    /// Each bound lies well past what real engines have been calibrated to.
    fn loose_limits(&mut self) {
        let Campaign {
            calibration,
            workload,
            hardware,
            ..
        } = self.campaign;
        // Sampled tokens scatter more than greedy ones, and an engine on the CPU shares its cores.
        let request_gap = if workload.sampling.is_some() {
            2.5
        } else {
            0.5
        };
        let drift = if hardware.gpu_count == 0 { 2.0 } else { 0.5 };
        let margin = if hardware.gpu_count == 0 { 20.0 } else { 5.0 };

        for (key, limit, widest, what) in [
            (
                "mean_gap_limit",
                Some(calibration.mean_gap_limit),
                WIDEST_USEFUL_GAP_LIMIT,
                "a model that skips a layer",
            ),
            (
                "request_gap_limit",
                Some(calibration.request_gap_limit),
                request_gap,
                "wrong answers to some requests",
            ),
            (
                "squared_gap_limit",
                calibration.squared_gap_limit,
                4.0,
                "a worse model that is cooled to match",
            ),
            (
                "drift_limit",
                Some(calibration.drift_limit),
                drift,
                "a host's change of speed for a gain",
            ),
            (
                "latency_margin",
                Some(calibration.latency_margin),
                margin,
                "a patch that stalls some requests",
            ),
        ] {
            let message = format!("is above {widest}, which is loose enough to pass {what}");
            self.note(
                limit.is_some_and(|limit| limit > widest),
                Unfair,
                &format!("calibration.{key}"),
                message,
            );
        }
        self.note(
            calibration.mean_gap_floor.is_some_and(|floor| floor < -0.5),
            Unfair,
            "calibration.mean_gap_floor",
            "is below -0.5, which is loose enough to pass greedy decoding for sampling",
        );
    }

    fn judging(&mut self) {
        let Campaign {
            calibration,
            round,
            workload,
            latency,
            time_limits,
            ..
        } = self.campaign;
        let is_guessed = calibration.seconds_per_start.is_none()
            && calibration.false_disqualification_rate.is_none();
        self.note(
            is_guessed,
            Unfair,
            "calibration",
            "has not been measured; run `scrutineer campaign calibrate`",
        );
        let wrongs = calibration
            .false_disqualification_rate
            .is_some_and(|rate| rate > 0.001);
        self.note(
            wrongs,
            Unfair,
            "calibration.false_disqualification_rate",
            "is above one honest submission in 1,000",
        );
        self.note(
            round.confidence < 0.99,
            Advice,
            "round.confidence",
            "is under 0.99, so a patch with no gain will sometimes take the lead",
        );
        self.note(
            round.min_gain == 0.0,
            Advice,
            "round.min_gain",
            "is 0, so a copy of the leader with the least change can replace it",
        );
        self.note(
            workload.held_out.is_none(),
            Advice,
            "workload.held_out",
            "is missing, so a patch that is tuned to the public pool can lead",
        );
        self.note(
            workload.accept_small_pool,
            Advice,
            "workload.accept_small_pool",
            "lets a patch hold the pool's answers",
        );
        let is_shown = workload
            .held_out
            .iter()
            .any(|it| !matches!(PoolSource::of(&it.pool), Some(PoolSource::Path(_))));
        self.note(
            is_shown,
            Unfair,
            "workload.held_out.pool",
            "is an address, which miners can read in the manifest; make it a file",
        );
        self.note(
            largest_round(self.campaign) > BUNDLE_LIMIT as f64,
            Unrunnable,
            "workload.batches",
            "gives so many tokens that a long round would not fit its evidence; time fewer, or lower `round.max_challengers`",
        );
        let at_the_ceilings_s =
            (latency.p99_ttft_ms + latency.p99_itl_ms * f64::from(workload.output_tokens)) / 1000.0;
        let message = format!(
            "is under the {at_the_ceilings_s:.0} s that a request within the latency ceilings may take"
        );
        self.note(
            at_the_ceilings_s > time_limits.request_s.into(),
            Advice,
            "time_limits.request_s",
            message,
        );
    }

    fn pay(&mut self) {
        let Campaign {
            emission,
            closes_at_block,
            pays_until_block,
            ..
        } = self.campaign;
        let has_no_rate =
            emission.rule != EmissionRule::Leader && (emission.rate == 0.0 || emission.cap == 0.0);
        self.note(
            emission.start_weight == 0.0 || has_no_rate,
            Unfair,
            "emission",
            "pays nothing to a winner",
        );
        let pays_on = closes_at_block.is_some() && pays_until_block.is_none();
        self.note(
            pays_on,
            Advice,
            "closes_at_block",
            "has no `pays_until_block`, so the winners are paid for good",
        );
        let is_abrupt = pays_until_block
            .zip(*closes_at_block)
            .is_some_and(|(end, closing)| end.since(closing) < 7200);
        self.note(
            is_abrupt,
            Unfair,
            "pays_until_block",
            "is within a day of the closing, so the last to pay could win and earn nothing",
        );
    }
}
