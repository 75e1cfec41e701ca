//! Whether a round's verdict can be trusted: the calibration, the round's rules and the workload.

use scrutineer_config::{Calibration, Campaign, RoundRules, Workload};
use scrutineer_protocol::evidence::longest_round_fits;
use scrutineer_weights::WIDEST_USEFUL_GAP_LIMIT;

use super::Findings;
use super::Severity::{Advice, Unfair, Unrunnable};
use crate::owner::reach::Reach;

pub(super) fn check_noise(reach: &Reach, findings: &mut Findings) {
    if reach.smallest_detectable_gain.is_none() {
        let message = "is too great for the round's rules, so miners would pay and never lead";
        findings.note(Unfair, "calibration.noise", message);
    }
}

pub(super) fn check(campaign: &Campaign, findings: &mut Findings) {
    check_calibration(&campaign.calibration, findings);
    check_round_rules(&campaign.round, findings);
    check_pools(&campaign.workload, findings);
    check_evidence_size(campaign, findings);
    check_request_limit(campaign, findings);
    check_loose_limits(campaign, findings);
}

fn check_calibration(calibration: &Calibration, findings: &mut Findings) {
    let rate = calibration.false_disqualification_rate;
    let is_guessed = calibration.seconds_per_start.is_none() && rate.is_none();
    if is_guessed {
        let message = "has not been measured; run `scrutineer campaign calibrate`";
        findings.note(Unfair, "calibration", message);
    }
    if rate.is_some_and(|rate| rate > 0.001) {
        let message = "is above one honest submission in 1,000";
        findings.note(Unfair, "calibration.false_disqualification_rate", message);
    }
}

fn check_round_rules(round: &RoundRules, findings: &mut Findings) {
    if round.confidence < 0.99 {
        let message = "is under 0.99, so a patch with no gain will sometimes take the lead";
        findings.note(Advice, "round.confidence", message);
    }
    if round.min_gain == 0.0 {
        let message = "is 0, so a copy of the leader with the least change can replace it";
        findings.note(Advice, "round.min_gain", message);
    }
}

fn check_pools(workload: &Workload, findings: &mut Findings) {
    if workload.held_out.is_none() {
        let message = "is missing, so a patch that is tuned to the public pool can lead";
        findings.note(Advice, "workload.held_out", message);
    }
    if workload.accept_small_pool {
        let message = "lets a patch hold the pool's answers";
        findings.note(Advice, "workload.accept_small_pool", message);
    }
}

fn check_evidence_size(campaign: &Campaign, findings: &mut Findings) {
    if !longest_round_fits(campaign) {
        let message = "gives so many tokens that a long round would not fit its evidence; \
                       time fewer, or lower `round.max_challengers`";
        findings.note(Unrunnable, "workload.batches", message);
    }
}

fn check_request_limit(campaign: &Campaign, findings: &mut Findings) {
    let latency = &campaign.latency;
    let tokens = f64::from(campaign.workload.output_tokens);
    let slowest_s = (latency.p99_ttft_ms + latency.p99_itl_ms * tokens) / 1000.0;
    if slowest_s > f64::from(campaign.time_limits.request_s) {
        let message = format!(
            "is under the {slowest_s:.0} s that a request within the latency ceilings may take"
        );
        findings.note(Advice, "time_limits.request_s", &message);
    }
}

/// One of a calibration's upper limits, and the point past which it no longer does its job.
struct Limit {
    key: &'static str,
    value: Option<f64>,
    widest: f64,
    would_pass: &'static str,
}

/// Each bound lies well past what real engines have been calibrated to.
fn upper_limits(campaign: &Campaign) -> [Limit; 4] {
    let calibration = &campaign.calibration;
    // Sampled tokens scatter more than greedy ones, and an engine on the CPU shares its cores.
    let is_sampled = campaign.workload.sampling.is_some();
    let is_on_the_cpu = campaign.hardware.gpu_count == 0;
    [
        Limit {
            key: "calibration.mean_gap_limit",
            value: Some(calibration.mean_gap_limit),
            widest: WIDEST_USEFUL_GAP_LIMIT,
            would_pass: "a model that skips a layer",
        },
        Limit {
            key: "calibration.request_gap_limit",
            value: Some(calibration.request_gap_limit),
            widest: if is_sampled { 2.5 } else { 0.5 },
            would_pass: "wrong answers to some requests",
        },
        Limit {
            key: "calibration.squared_gap_limit",
            value: calibration.squared_gap_limit,
            widest: 4.0,
            would_pass: "a worse model that is cooled to match",
        },
        Limit {
            key: "calibration.latency_margin",
            value: Some(calibration.latency_margin),
            widest: if is_on_the_cpu { 20.0 } else { 5.0 },
            would_pass: "a patch that stalls some requests",
        },
    ]
}

fn check_loose_limits(campaign: &Campaign, findings: &mut Findings) {
    for limit in upper_limits(campaign) {
        if limit.value.is_some_and(|value| value > limit.widest) {
            let message = format!(
                "is above {}, which is loose enough to pass {}",
                limit.widest, limit.would_pass
            );
            findings.note(Unfair, limit.key, &message);
        }
    }

    let floor = campaign.calibration.mean_gap_floor;
    if floor.is_some_and(|floor| floor < -0.5) {
        let message = "is below -0.5, which is loose enough to pass greedy decoding for sampling";
        findings.note(Unfair, "calibration.mean_gap_floor", message);
    }
}
