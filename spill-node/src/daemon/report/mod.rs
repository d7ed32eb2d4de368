//! Turns the workers' reports into the answers that the control socket gives.

mod clock;
mod destinations;
mod echo;
mod episodes;
mod sizing;
mod status;
mod summary;
mod traffic;
mod verdict;

pub(crate) use clock::WallClock;
pub(crate) use status::Facts;
pub(crate) use traffic::TrafficLog;

use crate::protocol::HoldTimes;
use reinjector::Times;

/// Summarises lengths of time, in microseconds.
fn histogram(times: &Times) -> HoldTimes {
    let (sum, times) = ((times.sum_nanos() / 1000) as u64, times.histogram());
    let [p50, p90, p99, p999, max] =
        [0.5, 0.9, 0.99, 0.999, 1.0].map(|it| times.value_at_quantile(it));
    // From 10 µs to 5 s.
    let bounds = (1..7).flat_map(|power| [1, 2, 5].map(|step| step * 10u64.pow(power)));
    let buckets = bounds.map(|bound| (bound, times.count_between(0, bound))).collect();
    HoldTimes { p50, p90, p99, p999, max, sum, count: times.len(), buckets }
}

fn tenant_name(tenant: spillway::wire::Tenant) -> Option<String> {
    (tenant != Default::default()).then(|| tenant.to_string())
}
