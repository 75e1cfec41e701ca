//! What a miner sees of a race at home: how fast the engines ran, and how near each limit the
//! patch came. It decides nothing.

use scrutineer_config::{Calibration, Campaign, SubmissionId};
use scrutineer_report::{Measurements, Report};
use serde::Serialize;

use crate::step::{Contender, Step};
use crate::timing::{Latencies, Timing};
use crate::verification::gap_figures;

/// Of each engine's last timed start. What was not measured is left out.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Headroom {
    pub baseline_speed: Option<StartSpeed>,
    pub leader_speed: Option<StartSpeed>,
    pub patch_speed: Option<StartSpeed>,
    pub limits: Vec<LimitUse>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct StartSpeed {
    /// Output tokens, over the time that the batches took.
    pub tokens_per_s: f64,
    pub p99_ttft_ms: f64,
    pub p99_itl_ms: f64,
}

/// One of the patch's figures, beside the limit to which it is held.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct LimitUse {
    pub name: LimitName,
    pub value: f64,
    pub limit: f64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum LimitName {
    MeanGap,
    SquaredGap,
    RequestGap,
    P99TtftMs,
    P99ItlMs,
    LongestWaitMs,
}

impl LimitUse {
    fn new(name: LimitName, value: f64, limit: f64) -> Self {
        Self { name, value, limit }
    }
}

impl StartSpeed {
    fn of(start: &Measurements, latencies: Latencies) -> Self {
        let outputs = start.requests().map(|request| &request.sequence.output);
        let tokens: usize = outputs.map(Vec::len).sum();
        let micros: u64 = start.batches.iter().map(|batch| batch.micros).sum();
        Self {
            tokens_per_s: tokens as f64 * 1e6 / micros.max(1) as f64,
            p99_ttft_ms: latencies.first_token,
            p99_itl_ms: latencies.inter_token,
        }
    }
}

impl Headroom {
    /// `steps` and `reports` are those of a race of one `patch`. Any other entry is the leader.
    pub fn of(
        campaign: &Campaign,
        patch: SubmissionId,
        steps: &[Step],
        reports: &[Report],
    ) -> Self {
        let patch = Contender::Entry(patch);
        let mut headroom = Self::default();
        let mut ceilings = Latencies::ceilings(&campaign.latency);
        let mut patch_latencies = None;
        let mut patch_gaps = None;

        for (step, report) in steps.iter().zip(reports) {
            let Ok(measured) = report else { continue };
            for (start, gaps) in step.verify.iter().zip(&measured.gaps) {
                let whose = steps.get(*start).map(|verified| verified.contender);
                if whose == Some(patch) {
                    patch_gaps = Some(gaps);
                }
            }
            if step.prompt_set.is_none() {
                continue;
            }

            let latencies = Timing::of(measured, &campaign.workload).latencies;
            let speed = StartSpeed::of(measured, latencies);
            if step.contender == Contender::Baseline {
                ceilings.raise_to(latencies, campaign.calibration.latency_margin);
                headroom.baseline_speed = Some(speed);
            } else if step.contender == patch {
                patch_latencies = Some(latencies);
                headroom.patch_speed = Some(speed);
            } else {
                headroom.leader_speed = Some(speed);
            }
        }

        if let Some(gaps) = patch_gaps {
            headroom.limits = output_limits(gaps, &campaign.calibration);
        }
        if let Some(latencies) = patch_latencies {
            headroom.limits.extend(latency_limits(latencies, ceilings));
        }
        headroom
    }
}

fn output_limits(gaps: &[Vec<f64>], limits: &Calibration) -> Vec<LimitUse> {
    let [mean, squared, worst_request] = gap_figures(gaps, limits);
    // Sampled output can also be too greedy, and is then held to the floor.
    let floor = limits.mean_gap_floor.filter(|_| mean < 0.0);
    let mean_limit = floor.unwrap_or(limits.mean_gap_limit);

    let mut uses = vec![
        LimitUse::new(LimitName::MeanGap, mean, mean_limit),
        LimitUse::new(
            LimitName::RequestGap,
            worst_request,
            limits.request_gap_limit,
        ),
    ];
    if let Some(limit) = limits.squared_gap_limit {
        uses.push(LimitUse::new(LimitName::SquaredGap, squared, limit));
    }
    uses
}

fn latency_limits(latencies: Latencies, ceilings: Latencies) -> [LimitUse; 3] {
    let names = [
        LimitName::P99TtftMs,
        LimitName::P99ItlMs,
        LimitName::LongestWaitMs,
    ];
    let values = latencies.figures();
    let limits = ceilings.figures();
    std::array::from_fn(|index| LimitUse::new(names[index], values[index], limits[index]))
}

#[cfg(test)]
mod tests {
    use scrutineer_report::{Arrival, Batch, Failure, RequestSample, Sequence};

    use super::*;

    fn campaign() -> Campaign {
        let demo = include_str!("../../examples/cpu-demo/campaign.toml");
        let mut campaign = Campaign::parse(demo, "demo".as_ref()).unwrap();
        campaign.latency.p99_ttft_ms = 1000.0;
        campaign.latency.p99_itl_ms = 50.0;
        campaign.calibration.latency_margin = 2.0;
        campaign.calibration.mean_gap_limit = 0.5;
        campaign.calibration.request_gap_limit = 1.0;
        campaign
    }

    fn step(contender: Contender, verify: Vec<usize>) -> Step {
        Step {
            contender,
            prompt_set: Some(0),
            verify,
            priming: 0,
            is_confidential: false,
        }
    }

    fn patch() -> Contender {
        Contender::Entry("7-1".parse().unwrap())
    }

    /// One request of four tokens, which come `millis` apart.
    fn start(millis: u64, gaps: Vec<Vec<Vec<f64>>>) -> Measurements {
        let arrivals = (1..=4).map(|token| Arrival {
            micros: token * millis * 1000,
            tokens: 1,
        });
        let request = RequestSample {
            sequence: Sequence {
                prompt: vec![1],
                output: vec![2; 4],
            },
            arrivals: arrivals.collect(),
        };
        let batch = Batch {
            micros: 4 * millis * 1000,
            requests: vec![request],
        };
        Measurements {
            batches: vec![batch],
            gaps,
            ..Measurements::default()
        }
    }

    #[test]
    fn the_patchs_own_figures_stand_beside_limits_that_the_baseline_has_raised() {
        let steps = [step(patch(), vec![]), step(Contender::Baseline, vec![0, 1])];
        let gaps = vec![vec![vec![0.0, 0.5, 0.5, 9.0]], vec![vec![0.0; 4]]];
        let reports = [Ok(start(50, vec![])), Ok(start(100, gaps))];

        let headroom = Headroom::of(&campaign(), patch().entry().unwrap(), &steps, &reports);

        assert_eq!(headroom.baseline_speed.unwrap().tokens_per_s, 10.0);
        let speed = StartSpeed {
            tokens_per_s: 20.0,
            p99_ttft_ms: 50.0,
            p99_itl_ms: 50.0,
        };
        assert_eq!(headroom.patch_speed, Some(speed));
        // The one wild token is pardoned, as in the verdict.
        let limits = [
            LimitUse::new(LimitName::MeanGap, 0.25, 0.5),
            LimitUse::new(LimitName::RequestGap, 0.25, 1.0),
            LimitUse::new(LimitName::P99TtftMs, 50.0, 1000.0),
            LimitUse::new(LimitName::P99ItlMs, 50.0, 200.0),
            LimitUse::new(LimitName::LongestWaitMs, 50.0, 1000.0),
        ];
        assert_eq!(headroom.limits, limits);
    }

    #[test]
    fn the_leaders_figures_are_not_taken_for_the_patchs() {
        let leader = Contender::Entry("3-1".parse().unwrap());
        let steps = [step(leader, vec![]), step(Contender::Baseline, vec![0])];
        let leaders_gaps = vec![vec![vec![0.5; 4]]];
        let reports = [Ok(start(50, vec![])), Ok(start(100, leaders_gaps))];

        let headroom = Headroom::of(&campaign(), patch().entry().unwrap(), &steps, &reports);

        assert_eq!(headroom.leader_speed.unwrap().tokens_per_s, 20.0);
        assert_eq!(headroom.patch_speed, None);
        assert!(headroom.limits.is_empty());
    }

    #[test]
    fn a_patch_that_never_ran_has_no_figures() {
        let steps = [step(patch(), vec![]), step(Contender::Baseline, vec![1])];
        let own_gaps = vec![vec![vec![0.0; 4]]];
        let reports = [Err(Failure::host("any")), Ok(start(100, own_gaps))];

        let headroom = Headroom::of(&campaign(), patch().entry().unwrap(), &steps, &reports);

        assert_eq!(headroom.patch_speed, None);
        assert!(headroom.limits.is_empty());
    }

    #[test]
    fn output_that_is_too_greedy_is_held_to_the_floor() {
        let mut limits = Calibration::lenient(true);
        limits.mean_gap_floor = Some(-0.1);
        let uses = output_limits(&[vec![-0.5; 4]], &limits);
        assert_eq!(uses[0], LimitUse::new(LimitName::MeanGap, -0.5, -0.1));
    }
}
