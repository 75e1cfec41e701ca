//! The flags and the text of `check --profile` and `check --serve`.

use clap::{Args, value_parser};
use scrutineer_config::printable;
use scrutineer_evaluator::Device;

use crate::cli::table;
use crate::miner::tools::{ComparedOperation, Profile, Served, ToolChoice, ToolResults};

const ROWS_SHOWN: usize = 15;
const LONGEST_NAME: usize = 70;

#[derive(Args)]
pub(super) struct ToolFlags {
    /// Then run the patch and the baseline under the engine's profiler, save traces that Perfetto
    /// opens, and show where the time goes. With `--up-to build`, nothing is timed first
    #[arg(long, conflicts_with = "baseline_url")]
    profile: bool,
    /// How many requests of one timed batch to profile; a conversation counts as one [default: as
    /// many as the campaign sends at once]
    #[arg(long, value_name = "COUNT", requires = "profile")]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    profile_requests: Option<u32>,
    /// Then leave the patched engine up on 127.0.0.1 until Ctrl-C, and print the `bench` command
    /// that sends it the campaign's traffic. With `--up-to build`, nothing is timed first
    #[arg(long, conflicts_with = "baseline_url")]
    serve: bool,
    /// The port to serve on [default: a free one]
    #[arg(long, requires = "serve")]
    port: Option<u16>,
}

impl ToolFlags {
    pub fn choice(&self) -> ToolChoice {
        ToolChoice {
            profile: self.profile,
            profiled_requests: self.profile_requests,
            serve: self.serve,
            port: self.port,
        }
    }
}

/// Empty if no tool has given anything. An error is in the log.
pub(super) fn text(results: &ToolResults) -> String {
    let mut text = String::new();
    if let Some(profile) = &results.profile {
        text += &profile_text(profile);
    }
    if let Some(served) = &results.serving {
        text += &serving_text(served);
    }
    text
}

fn profile_text(profile: &Profile) -> String {
    let baseline = &profile.baseline;
    let patch = &profile.patch;
    let mut text = format!(
        "\nUnder the profiler, {} request(s) with {} output tokens took the baseline {:.2} s and \
         the patch {:.2} s.\n",
        profile.requests, profile.output_tokens, baseline.seconds, patch.seconds
    );

    let totals = [baseline.gpu_ms, patch.gpu_ms];
    text += &device_table(profile, Device::Gpu, totals);
    let totals = [baseline.cpu_ms, patch.cpu_ms];
    text += &device_table(profile, Device::Cpu, totals);
    text += "Each time leaves out the operations that it called, and is added up over all workers.\n\
             Python's own time counts towards the step around it, and is not listed between steps.\n\
             The profiler slows an engine, so only the score shows a gain.\n";
    if profile.baseline_is_reused {
        text += "The baseline's profile is that of an earlier check; --fresh makes a new one.\n";
    }

    text += "\nOpen these at https://ui.perfetto.dev. The next profile replaces them.\n";
    for trace in patch.traces.iter().chain(&baseline.traces) {
        text += &format!("  {trace}\n");
    }
    text
}

/// `totals` are the baseline's and the patch's. It is empty for a device that ran nothing.
fn device_table(profile: &Profile, device: Device, totals: [f64; 2]) -> String {
    let [baseline_total, patch_total] = totals;
    let operations = profile.operations.iter();
    let shown = operations.filter(|it| it.device == device).take(ROWS_SHOWN);
    let mut rows = Vec::from_iter(shown.map(|it| operation_row(it, patch_total)));
    if rows.is_empty() {
        return String::new();
    }
    rows.push([
        "all operations".to_owned(),
        format!("{baseline_total:.1}"),
        format!("{patch_total:.1}"),
        format!("{:+.1}", patch_total - baseline_total),
        String::new(),
        String::new(),
    ]);

    let title = match device {
        Device::Gpu => "ON THE GPU",
        Device::Cpu => "ON THE CPU",
    };
    let header = [
        title,
        "BASELINE MS",
        "PATCH MS",
        "CHANGE",
        "OF PATCH",
        "CALLS",
    ];
    format!("\n{}", table::render(header, rows))
}

fn operation_row(operation: &ComparedOperation, patch_total: f64) -> [String; 6] {
    let share = if patch_total > 0.0 {
        format!("{:.1}%", 100.0 * operation.patch_ms / patch_total)
    } else {
        "-".to_owned()
    };
    let calls = if operation.baseline_calls == operation.patch_calls {
        operation.patch_calls.to_string()
    } else {
        format!("{} to {}", operation.baseline_calls, operation.patch_calls)
    };
    [
        printable(&operation.name, LONGEST_NAME),
        format!("{:.1}", operation.baseline_ms),
        format!("{:.1}", operation.patch_ms),
        format!("{:+.1}", operation.patch_ms - operation.baseline_ms),
        share,
        calls,
    ]
}

fn serving_text(served: &Served) -> String {
    format!(
        "\nThe patched engine is up at {}, with its model named `{}`. To send it the campaign's \
         traffic:\n  {}\nCtrl-C stops it, and saves its log.\n",
        served.url, served.model, served.bench_command
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_shows_both_times_the_change_and_the_share_of_the_patchs_time() {
        let operation = ComparedOperation {
            name: "aten::mm".into(),
            device: Device::Cpu,
            baseline_calls: 60,
            baseline_ms: 40.0,
            patch_calls: 30,
            patch_ms: 25.0,
        };
        assert_eq!(
            operation_row(&operation, 100.0),
            ["aten::mm", "40.0", "25.0", "-15.0", "25.0%", "60 to 30"]
        );
        assert_eq!(operation_row(&operation, 0.0)[4], "-");
    }
}
