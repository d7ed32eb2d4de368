//! Declares every metric. Only the label `network` takes its values from traffic, and it has at most
//! 257. So the number of series is bounded.

use crate::protocol::{
    AnycastStatus, EchoStatus, HoldTimes, Losses, NetworkTraffic, PortStatus, Status, WorkerStatus,
};
use std::collections::BTreeMap;

pub(crate) struct Metric {
    pub name: &'static str,
    pub help: &'static str,
    pub values: Values,
}

type Series = Vec<(Vec<String>, f64)>;

pub(crate) enum Values {
    One(fn(&Status) -> f64),
    By(&'static [&'static str], fn(&Status) -> Series),
    Times(fn(&Status) -> Option<&HoldTimes>),
}

impl Metric {
    /// The metric's type, as Prometheus names it.
    pub fn kind(&self) -> &'static str {
        match self.values {
            Values::Times(_) => "histogram",
            _ if self.name.ends_with("_total") => "counter",
            _ => "gauge",
        }
    }

    pub fn labels(&self) -> &'static [&'static str] {
        if let Values::By(labels, _) = self.values { labels } else { &[] }
    }
}

const fn one(name: &'static str, help: &'static str, value: fn(&Status) -> f64) -> Metric {
    Metric { name, help, values: Values::One(value) }
}

const fn by(
    name: &'static str,
    labels: &'static [&'static str],
    help: &'static str,
    values: fn(&Status) -> Series,
) -> Metric {
    Metric { name, help, values: Values::By(labels, values) }
}

pub(crate) const ALL: &[Metric] = &[
    by(
        "spillway_info",
        &["version", "io", "feedback"],
        "Always 1. The labels give the version, the I/O mode and the --feedback mode.",
        |it| {
            vec![(
                [env!("CARGO_PKG_VERSION"), &it.io, &it.feedback_mode].map(String::from).into(),
                1.0,
            )]
        },
    ),
    one(
        "spillway_healthy",
        "1 if the node is healthy, so that /healthz answers 200, and otherwise 0.",
        |it| it.health_problem().is_none().into(),
    ),
    by(
        "spillway_state",
        &["state"],
        "1 for the state that the node is in, and 0 for the other states.",
        |it| {
            ["running", "paused", "withdrawn", "draining"]
                .map(|state| (vec![state.into()], (it.state == state).into()))
                .into()
        },
    ),
    one("spillway_uptime_seconds", "Time since the node became ready.", |it| it.uptime_s),
    one("spillway_warnings", "The number of warnings that `spill-node status` shows.", |it| {
        it.warnings.len() as f64
    }),
    one(
        "spillway_received_packets_total",
        "Deflected or routed packets taken in. A packet that bounces counts each time that it \
         arrives.",
        |it| it.received as f64,
    ),
    one(
        "spillway_received_bytes_total",
        "Frame bytes of the received packets, without tunnel headers.",
        |it| it.received_bytes as f64,
    ),
    one(
        "spillway_reinjected_packets_total",
        "Packets sent. A packet that bounces counts each time that it is sent.",
        |it| it.reinjected as f64,
    ),
    one("spillway_reinjected_bytes_total", "Frame bytes handed to the ports for sending.", |it| {
        it.reinjected_bytes as f64
    }),
    one(
        "spillway_bounced_packets_total",
        "Reinjected packets that the switch deflected to the node again.",
        |it| it.bounced as f64,
    ),
    one("spillway_marked_packets_total", "Packets that the node marked with ECN.", |it| {
        it.marked as f64
    }),
    by(
        "spillway_dropped_packets_total",
        &["reason"],
        "Packets that the node dropped, by reason.",
        |it| named(&it.dropped),
    ),
    by(
        "spillway_kernel_dropped_packets_total",
        &["iface", "reason"],
        "Packets that the kernel or the NIC dropped, by interface and reason.",
        |it| ports(it, |port| named(&port.kernel_drops)),
    ),
    by(
        "spillway_feedback_total",
        &["kind"],
        "Feedback events, by kind: bounce, cnp, grant, pfc, resend (a sender resent held packets) \
         or stale_grant.",
        |it| named(&it.feedback),
    ),
    by(
        "spillway_losses_total",
        &["place"],
        "Times that a sender of routed or mirrored packets went back, by where the packet was lost: before_node \
         or after_node.",
        |it| by_place(&it.losses),
    ),
    one(
        "spillway_resent_packets_total",
        "Routed or mirrored packets that their senders had sent before.",
        |it| it.losses.resent_packets as f64,
    ),
    by(
        "spillway_network_bytes_total",
        &["network"],
        "Frame bytes of routed or mirrored packets, by the receivers' /24 or /64. Networks beyond the \
         first 256 count as other.",
        |it| networks(it, |it| vec![(vec![], it.bytes as f64)]),
    ),
    by(
        "spillway_network_losses_total",
        &["network", "place"],
        "Times that a sender went back, by network and by where the packet was lost.",
        |it| networks(it, |it| by_place(&it.losses)),
    ),
    by(
        "spillway_network_resent_bytes_total",
        &["network"],
        "Frame bytes that senders sent again, by network.",
        |it| networks(it, |it| vec![(vec![], it.losses.resent_bytes as f64)]),
    ),
    by(
        "spillway_network_lost_seconds_total",
        &["network"],
        "Time from a flow's last new packet to its last resent one, summed over a network's losses.",
        |it| networks(it, |it| vec![(vec![], it.losses.time_lost_s)]),
    ),
    one("spillway_observing", "1 under --observe, and otherwise 0.", |it| {
        it.mirror.is_some().into()
    }),
    by(
        "spillway_mirror_frames_total",
        &["kind"],
        "Frames of the mirror under --observe, by kind: roce, duplicate, unreadable (cut off before \
         the PSN) or other.",
        |it| {
            let counts = it.mirror.iter().flat_map(|it| {
                [
                    ("roce", it.packets),
                    ("duplicate", it.duplicates),
                    ("unreadable", it.unreadable),
                    ("other", it.other),
                ]
            });
            labelled(counts)
        },
    ),
    by(
        "spillway_mirror_missed_ratio",
        &[],
        "The share of packets since the start that the mirror has not shown, from 0 to 1.",
        |it| it.mirror.iter().map(|it| (vec![], it.missed_share())).collect(),
    ),
    one(
        "spillway_bursts_total",
        "Bursts in which the node has held packets. Each is one episode.",
        |it| it.bursts.count as f64,
    ),
    one("spillway_held_packets", "Packets held now.", |it| it.held as f64),
    Metric {
        name: "spillway_hold_time_seconds",
        help: "Time from a packet's first arrival to each of its departures.",
        values: Values::Times(|it| Some(&it.hold_time_us)),
    },
    by(
        "spillway_echo_pings_total",
        &["kind"],
        "Pings by kind: marker (sent behind data), probe (sent in DSCP 48, to test \
         whether a host answers) or unsent (no source address or no free frame).",
        |it| echo(it, |it| [("marker", it.markers), ("probe", it.probes), ("unsent", it.unsent)]),
    ),
    by(
        "spillway_echo_replies_total",
        &["outcome"],
        "Replies to pings, by outcome: heeded (acted on), stale (duplicate or \
         overtaken) or forged (wrong cookie).",
        |it| {
            echo(it, |it| {
                [("heeded", it.replies), ("stale", it.stale_replies), ("forged", it.forged_replies)]
            })
        },
    ),
    by(
        "spillway_echo_markers_lost_total",
        &[],
        "Markers that were still unanswered when a later marker was answered.",
        |it| of_echo(it, |it| it.markers_lost as f64),
    ),
    Metric {
        name: "spillway_echo_round_trip_seconds",
        help: "Time from sending a marker to receiving its reply.",
        values: Values::Times(|it| it.echo.as_ref().map(|it| &it.round_trip_us)),
    },
    by(
        "spillway_echo_blocked_seconds_total",
        &[],
        "Time for which packets waited because a window was full, summed over the \
         destinations.",
        |it| of_echo(it, |it| it.blocked_s),
    ),
    by(
        "spillway_echo_window_limited_seconds_total",
        &[],
        "Time for which packets waited for a full window although the path had no \
         queue, so that a larger --window would have helped.",
        |it| of_echo(it, |it| it.window_limited_s),
    ),
    by(
        "spillway_echo_sent_beyond_window_packets_total",
        &[],
        "Routed packets that left although their window was full, because --max-hold or the pool \
         ran out.",
        |it| of_echo(it, |it| it.sent_beyond_window as f64),
    ),
    by(
        "spillway_echo_silent_destinations",
        &[],
        "Destinations that answer no ping, none in the data's class, or only some, and whose packets \
         therefore pass with no window.",
        |it| of_echo(it, |it| it.silent_count as f64),
    ),
    one("spillway_max_hold_seconds", "The --max-hold in force.", |it| it.max_hold_s),
    one(
        "spillway_rate_limit_bytes_per_second",
        "The --rate in force, for all ports together.",
        |it| it.rate_bps as f64 / 8.0,
    ),
    one(
        "spillway_pool_bytes",
        "The size of the pool, which is the node's memory for packets.",
        |it| it.pool.bytes as f64,
    ),
    one(
        "spillway_pool_fill_ratio",
        "The share of the pool's frames that hold packets, from 0 to 1, not counting frames in the \
         receive rings.",
        Status::pool_fill,
    ),
    by(
        "spillway_pool_frames",
        &["owner"],
        "The pool's frames, by owner: free, receiving (in a receive ring), handover (passing \
         between workers), held or sending.",
        |it| named(&it.frames),
    ),
    by(
        "spillway_carrier",
        &["iface"],
        "1 if the interface has a carrier, and otherwise 0.",
        |it| ports(it, |port| vec![(vec![], port.carrier.into())]),
    ),
    by(
        "spillway_port_received_packets_total",
        &["iface"],
        "Deflected or routed packets taken in, by interface.",
        |it| ports(it, |port| vec![(vec![], port.received as f64)]),
    ),
    by(
        "spillway_port_held_packets",
        &["iface"],
        "Packets held now, by the interface that they will leave by.",
        |it| ports(it, |port| vec![(vec![], port.held as f64)]),
    ),
    by(
        "spillway_port_moved_packets_total",
        &["iface"],
        "Held packets that another port took over after this one lost its carrier.",
        |it| ports(it, |port| vec![(vec![], port.moved_out as f64)]),
    ),
    by(
        "spillway_anycast_announced",
        &["address"],
        "1 while the node has this --anycast address, and 0 while it is withdrawn.",
        |it| {
            let each = |any: &AnycastStatus| {
                Vec::from_iter(
                    any.addresses.iter().map(|it| (vec![it.to_string()], any.announced.into())),
                )
            };
            it.anycast.iter().flat_map(each).collect()
        },
    ),
    by(
        "spillway_prefix_announced",
        &["prefix"],
        "1 while the node has a route for this --serve prefix, and 0 while it is withdrawn.",
        |it| it.serve.iter().map(|it| (vec![it.prefix.clone()], it.announced.into())).collect(),
    ),
    by(
        "spillway_rx_queue_packets_total",
        &["iface", "queue"],
        "Packets that arrived on each RX queue, including feedback.",
        |it| {
            ports(it, |port| {
                port.rx_queues
                    .iter()
                    .map(|it| (vec![it.queue.to_string()], it.packets as f64))
                    .collect()
            })
        },
    ),
    by(
        "spillway_worker_busy_seconds_total",
        &["worker"],
        "Time that each worker spent handling packets.",
        |it| workers(it, |it| it.busy_s),
    ),
    by(
        "spillway_worker_idle_seconds_total",
        &["worker"],
        "Time that each worker spent asleep, or polling without finding packets.",
        |it| workers(it, |it| it.idle_s),
    ),
    by(
        "spillway_config_reloads_total",
        &["outcome"],
        "Reloads of the config file, by outcome: succeeded or failed.",
        |it| {
            [("succeeded", it.reloads.succeeded), ("failed", it.reloads.failed)]
                .map(|(name, count)| (vec![name.into()], count as f64))
                .into()
        },
    ),
    one(
        "spillway_config_last_reload_successful",
        "0 if the last reload failed and left the old settings in force, and otherwise 1.",
        |it| it.reloads.error.is_none().into(),
    ),
];

fn named(counts: &BTreeMap<String, u64>) -> Series {
    counts.iter().map(|(name, count)| (vec![name.clone()], *count as f64)).collect()
}

/// Returns one series if the mode takes routed packets, and otherwise none.
fn of_echo(status: &Status, value: fn(&EchoStatus) -> f64) -> Series {
    status.echo.iter().map(|echo| (vec![], value(echo))).collect()
}

/// Returns a labelled series for each of `counts` if the mode takes routed packets, and otherwise none.
fn echo(status: &Status, counts: fn(&EchoStatus) -> [(&'static str, u64); 3]) -> Series {
    labelled(status.echo.iter().flat_map(counts))
}

fn labelled(counts: impl IntoIterator<Item = (&'static str, u64)>) -> Series {
    counts.into_iter().map(|(name, count)| (vec![name.into()], count as f64)).collect()
}

fn by_place(losses: &Losses) -> Series {
    labelled([("before_node", losses.before_node), ("after_node", losses.after_node)])
}

fn workers(status: &Status, value: fn(&WorkerStatus) -> f64) -> Series {
    status.per_worker.iter().enumerate().map(|(i, it)| (vec![i.to_string()], value(it))).collect()
}

/// Returns every port's series, with the interface's name added as the first label.
fn ports(status: &Status, series: fn(&PortStatus) -> Series) -> Series {
    status.ports.iter().flat_map(|port| under(&port.iface, series(port))).collect()
}

/// Returns every network's series, with the network added as the first label.
fn networks(status: &Status, series: fn(&NetworkTraffic) -> Series) -> Series {
    status.networks.iter().flat_map(|it| under(&it.network, series(it))).collect()
}

fn under(label: &str, mut series: Series) -> Series {
    series.iter_mut().for_each(|(labels, _)| labels.insert(0, label.into()));
    series
}
