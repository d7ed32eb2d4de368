//! Defines the columns of the table of results.

use super::results::{Run, time};
use spillway::units::ByteCount;

/// A heading, its meaning, and a function that gives a run's cell. A column with no cells is left
/// out.
pub(super) type Column = (&'static str, &'static str, fn(&Run) -> Option<String>);

pub(super) const COLUMNS: [Column; 24] = [
    (
        "gain %",
        "How much shorter the iteration, or else the fct, is than with drop, or else with the first variant.",
        |run| run.gain_percent.filter(|it| *it != 0.0).map(|it| format!("{it:.1}")),
    ),
    ("iteration ms", "The time until every job has ended.", |run| time(run.median.iteration_ms)),
    (
        "efficiency",
        "The jobs' time if only the hosts' own links limited them, divided by the iteration.",
        |run| run.median.efficiency.map(|it| format!("{it:.3}")),
    ),
    (
        "fct ms",
        "The flow completion time of the slowest long-haul flow, from its start to its last ACK.",
        |run| time(run.median.fct_ms).or(Some("-".into())),
    ),
    ("local ms", "The time of the slowest local flow.", |run| time(run.median.local_fct_ms)),
    ("bystander ms", "The time of the slowest flow that is bound elsewhere.", |run| {
        time(run.median.bystander_fct_ms)
    }),
    ("alone ms", "The bystander's time with no other traffic.", |run| time(run.bystander_alone_ms)),
    ("p99 ms", "The 99th percentile of the bystanders' transfer times.", |run| {
        time(run.median.p99_latency_ms)
    }),
    ("outage ms", "The longest that a receiver waited for its flow.", |run| {
        time(run.median.outage_ms)
    }),
    ("detection ms", "The time until both ends of the cut link had noticed.", |run| {
        time(run.median.detection_ms)
    }),
    ("switchover ms", "The further time until the routes had changed.", |run| {
        time(run.median.switchover_ms)
    }),
    ("paused ms", "The time for which PFC paused switch queues, summed over the queues.", |run| {
        time(run.median.paused_ms)
    }),
    ("resent", "The packets that senders sent again.", |run| {
        Some(run.median.retransmitted.to_string())
    }),
    ("lost", "The packets that a switch, a link or a node lost.", |run| {
        Some(run.median.lost.to_string())
    }),
    ("out of order", "The packets that arrived while an earlier one was missing.", |run| {
        Some(run.median.out_of_order.to_string())
    }),
    ("timeouts", "How often a sender waited in vain for an ACK.", |run| count(run.median.timeouts)),
    ("deflected", "The packets that came to nodes.", |run| count(run.median.deflected)),
    ("bounced", "The packets that came back to a node after it had sent them.", |run| {
        count(run.median.bounced)
    }),
    ("most held", "The most that all nodes together held at once.", |run| {
        count(run.median.peak_held).map(|_| ByteCount(run.median.peak_held_bytes).to_string())
    }),
    ("diverted", "The packets that switches deflected to neighbouring switches.", |run| {
        count(run.median.diverted)
    }),
    ("switch CNPs", "The congestion notifications that switches sent.", |run| {
        count(run.median.switch_cnps)
    }),
    ("trimmed", "The lost packets whose headers went back to their senders.", |run| {
        count(run.median.trimmed)
    }),
    ("unfinished", "The flows that gave up or ran out of time.", |run| {
        count(run.median.unfinished)
    }),
    ("unplanned", "The packets that the machine lost outside the model.", |run| {
        count(run.median.unplanned_drops)
    }),
];

fn count(count: u64) -> Option<String> {
    (count > 0).then(|| count.to_string())
}
