//! The Prometheus endpoint. Each scrape asks the workers for a status, so it costs nothing between.

mod catalogue;
mod http;

pub(crate) use catalogue::{ALL, Metric};
pub(crate) use http::Endpoint;

use crate::protocol::{HoldTimes, Status};
use catalogue::Values;
use prometheus::TextEncoder;
use prometheus::proto::{self, LabelPair, MetricFamily};

/// Every metric, in Prometheus's text format.
fn render(status: &Status) -> String {
    let family = |metric: &Metric| {
        let mut family = MetricFamily::default();
        family.set_name(metric.name.into());
        family.set_help(metric.help.into());
        family.set_field_type(metric.kind());
        family.set_metric(match metric.values {
            Values::One(value) => vec![sample(metric, &[], value(status))],
            Values::By(_, values) => values(status)
                .iter()
                .map(|(labels, value)| sample(metric, labels, *value))
                .collect(),
            Values::Times(times) => times(status).map(histogram).into_iter().collect(),
        });
        family
    };
    let families = Vec::from_iter(ALL.iter().map(family).filter(|it| !it.get_metric().is_empty()));
    TextEncoder::new().encode_to_string(&families).expect("each family has a name and a sample")
}

fn sample(metric: &Metric, labels: &[String], value: f64) -> proto::Metric {
    let pair = |(name, value): (&&str, &String)| {
        let mut pair = LabelPair::default();
        pair.set_name((*name).into());
        pair.set_value(value.clone());
        pair
    };
    let mut sample =
        proto::Metric::from_label(metric.labels().iter().zip(labels).map(pair).collect());
    // The encoder reads whichever of the two its family's type names.
    let (mut counter, mut gauge) = (proto::Counter::default(), proto::Gauge::default());
    counter.set_value(value);
    gauge.set_value(value);
    sample.set_counter(counter);
    sample.set_gauge(gauge);
    sample
}

fn histogram(times: &HoldTimes) -> proto::Metric {
    let bucket = |&(micros, count): &(u64, u64)| {
        let mut bucket = proto::Bucket::default();
        bucket.set_upper_bound(micros as f64 / 1e6);
        bucket.set_cumulative_count(count);
        bucket
    };
    let (mut sample, mut histogram) = (proto::Metric::default(), proto::Histogram::default());
    histogram.set_sample_count(times.count);
    histogram.set_sample_sum(times.sum as f64 / 1e6);
    histogram.set_bucket(times.buckets.iter().map(bucket).collect());
    sample.set_histogram(histogram);
    sample
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::PortStatus;

    #[test]
    fn an_interfaces_name_stays_inside_its_label() {
        let port = PortStatus { iface: "a\"}\\".into(), ..PortStatus::default() };
        let text = render(&Status { ports: vec![port], ..Status::default() });
        assert!(text.contains("\nspillway_carrier{iface=\"a\\\"}\\\\\"} 0\n"), "{text}");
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
