//! The Prometheus endpoint. Each scrape asks the workers for their counters, so the endpoint costs
//! nothing between scrapes.

mod catalogue;
mod http;

pub(crate) use catalogue::{ALL, Metric};
pub(crate) use http::Endpoint;

use crate::protocol::{HoldTimes, Status};
use catalogue::Values;
use metrics::Label;
use metrics_exporter_prometheus::formatting::{
    write_help_line, write_metric_line, write_type_line,
};
use metrics_exporter_prometheus::{LabelSet, PrometheusBuilder};
use std::collections::HashMap;

/// These counts fall when the kernel refuses a packet, or when resent packets turn out to be a mirror's
/// copies. Prometheus would mistake that for a restart, so each series gives its highest value so far.
const MAY_FALL: [&str; 6] = [
    "spillway_reinjected_packets_total",
    "spillway_losses_total",
    "spillway_resent_packets_total",
    "spillway_network_losses_total",
    "spillway_network_resent_bytes_total",
    "spillway_network_lost_seconds_total",
];

/// That value, by a metric's name and the values of its labels.
type Highest = HashMap<(&'static str, Vec<String>), f64>;

/// Renders every metric in Prometheus's text format.
///
/// Each scrape fills a new recorder. So the workers share no state with the recorder, and a series
/// that a reload has removed is gone from the next scrape.
fn render(status: &Status, highest: &mut Highest) -> String {
    let (recorder, mut text) = (PrometheusBuilder::new().build_recorder(), String::new());
    metrics::with_local_recorder(&recorder, || {
        ALL.iter().for_each(|metric| publish(metric, status, highest, &mut text));
    });
    text + &recorder.handle().render()
}

/// Publishes the metric through the current recorder where possible. A recorder's counters are
/// integers, and its histograms take only single samples. So counters of seconds, and histograms
/// that the workers have already filled, are written to `text` with the exporter's formatter.
fn publish(metric: &Metric, status: &Status, highest: &mut Highest, text: &mut String) {
    let Metric { name, help, .. } = *metric;
    let mut series = match metric.values {
        Values::One(value) => vec![(Vec::new(), value(status))],
        Values::By(_, values) => values(status),
        Values::Times(times) => {
            return write(text, metric, times(status).map_or(vec![], histogram));
        }
    };
    for (values, value) in series.iter_mut().filter(|_| MAY_FALL.contains(&name)) {
        let most = highest.entry((name, values.clone())).or_default();
        *most = most.max(*value);
        *value = *most;
    }
    let series = series.into_iter().map(|(values, value)| (labels(metric, &values), value));
    if name.ends_with("_seconds_total") {
        return write(text, metric, series.map(|(labels, value)| (None, labels, value)).collect());
    }
    for (labels, value) in series {
        if metric.kind() == "counter" {
            metrics::describe_counter!(name, help);
            metrics::counter!(name, labels).absolute(value as u64);
        } else {
            metrics::describe_gauge!(name, help);
            metrics::gauge!(name, labels).set(value);
        }
    }
}

fn labels(metric: &Metric, values: &[String]) -> Vec<Label> {
    // The exporter treats a backslash as the start of an escape, so escape it here.
    let label =
        |(name, value): (&&'static str, &String)| Label::new(*name, value.replace('\\', r"\\"));
    metric.labels().iter().zip(values).map(label).collect()
}

/// One line of a metric: the suffix of its name, its labels and its value.
type Sample = (Option<&'static str>, Vec<Label>, f64);

fn histogram(times: &HoldTimes) -> Vec<Sample> {
    let seconds = |micros| micros as f64 / 1e6;
    let bucket = |bound, count| (Some("bucket"), vec![Label::new("le", bound)], count as f64);
    let buckets = times.buckets.iter().map(|&(bound, n)| bucket(seconds(bound).to_string(), n));
    let totals = [
        bucket("+Inf".into(), times.count),
        (Some("sum"), Vec::new(), seconds(times.sum)),
        (Some("count"), Vec::new(), times.count as f64),
    ];
    buckets.chain(totals).collect()
}

fn write(text: &mut String, metric: &Metric, samples: Vec<Sample>) {
    if !samples.is_empty() {
        write_help_line(text, metric.name, None, None, metric.help);
        write_type_line(text, metric.name, None, None, metric.kind());
    }
    for (suffix, labels, value) in samples {
        let key = metrics::Key::from_parts(metric.name, labels);
        let labels = LabelSet::from_key_and_global(&key, &Default::default());
        write_metric_line::<&str, _>(text, metric.name, suffix, &labels, None, value, None);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::PortStatus;

    fn render(status: &Status) -> String {
        super::render(status, &mut Highest::new())
    }

    #[test]
    fn a_count_that_falls_keeps_its_highest_value() {
        assert!(MAY_FALL.iter().all(|name| ALL.iter().any(|it| it.name == *name)));
        let (mut status, mut highest) = (Status::default(), Highest::new());
        for (count, shown) in [(32, 32), (2, 32), (40, 40)] {
            (status.losses.after_node, status.reinjected) = (count, count);
            let text = super::render(&status, &mut highest);
            for series in ["after_node\"}", "spillway_reinjected_packets_total"] {
                assert!(text.contains(&format!("{series} {shown}\n")), "{text}");
            }
        }
    }

    #[test]
    fn an_interface_name_is_escaped_in_its_label() {
        let port = PortStatus { iface: "a\"}\\".into(), ..PortStatus::default() };
        let text = render(&Status { ports: vec![port], ..Status::default() });
        assert!(text.contains("\nspillway_carrier{iface=\"a\\\"}\\\\\"} 0\n"), "{text}");
    }

    #[test]
    fn seconds_keep_their_fractions_and_histograms_their_buckets() {
        let worker = crate::WorkerStatus { busy_s: 0.25, ..Default::default() };
        let hold_time_us =
            HoldTimes { buckets: vec![(20, 3)], count: 4, sum: 1500, ..Default::default() };
        let text = render(&Status {
            per_worker: vec![worker],
            hold_time_us,
            received: 7,
            ..Status::default()
        });
        for lines in [
            "_total counter\nspillway_worker_busy_seconds_total{worker=\"0\"} 0.25\n",
            "_total counter\nspillway_received_packets_total 7\n",
            " histogram\nspillway_hold_time_seconds_bucket{le=\"0.00002\"} 3\n\
             spillway_hold_time_seconds_bucket{le=\"+Inf\"} 4\n\
             spillway_hold_time_seconds_sum 0.0015\nspillway_hold_time_seconds_count 4\n",
        ] {
            assert!(text.contains(lines), "{lines}");
        }
    }

    #[test]
    fn the_alerts_and_the_dashboard_use_only_metrics_that_exist() {
        for file in [
            include_str!("../../../../packaging/monitoring/alerts.yml"),
            include_str!("../../../../packaging/monitoring/dashboard.json"),
        ] {
            let words = file.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
            let used = Vec::from_iter(words.filter(|word| word.starts_with("spillway_")));
            let exists =
                |name: &&str| ALL.iter().any(|it| it.name == name.trim_end_matches("_bucket"));
            assert!(used.len() > 5 && used.iter().all(exists), "{used:?}");
        }
    }
}
