//! Makes docs/reference/metrics.md from the catalogue, which `/metrics` encodes from too.

use expect_test::expect_file;
use prometheus_client::metrics::MetricType;

use super::catalogue::{Metric, PREFIX};

const INTRODUCTION: &str = r#"# Metrics

<!-- `make reference` writes this page from node/src/server/metrics/catalogue.rs. -->

A node serves these at `/metrics`, for Prometheus. The route is as public as the rest of the server,
so block it in your proxy to keep it private.
[`examples/prometheus/alerts.yml`](../../examples/prometheus/alerts.yml) has alert rules for them,
and [Alarms](alarms.md) explains each kind of alarm.

Counts come from the ledger, so a restart resets none. A seat leaves a race out of its counts while
[its finding is sealed](routes.md#while-a-finding-is-sealed), and catches up afterwards.

The figures of GPUs come from the driver, at most once in 30 seconds, and only if a campaign needs a
GPU. A driver that takes over five seconds shows none. They are of the node's own host, and not of
Nomad's workers.

For example, this query gives each campaign's GPU hours for one verdict, over the last week:

```promql
sum by (campaign) (increase(scrutineer_gpu_seconds_total{kind="race"}[7d])) / 3600
  / sum by (campaign) (increase(scrutineer_verdicts_total[7d]))
```
"#;

fn section(metric: Metric) -> String {
    let name = metric.name();
    let help = metric.help();
    let kind = metric.kind();
    let suffix = if kind == MetricType::Counter {
        "_total"
    } else {
        ""
    };

    let mut text = format!("\n## `{PREFIX}_{name}{suffix}`\n\n{help}\n\n");
    text += &format!("Type: {}.", kind.as_str());
    let labels = metric.label_names();
    if !labels.is_empty() {
        text += &format!(" Labels: `{}`.", labels.join("`, `"));
    }
    text + "\n"
}

#[test]
fn the_page_of_metrics_is_up_to_date() {
    let mut page = INTRODUCTION.to_owned();
    page.extend(Metric::ALL.iter().copied().map(section));
    expect_file!["../../../../docs/reference/metrics.md"].assert_eq(&page);
}

#[test]
fn no_help_needs_escaping() {
    for metric in Metric::ALL {
        assert!(!metric.help().contains(['"', '\\']), "{metric:?}");
    }
}
