//! What a node reports. The field names are the keys of `spill-node status --json`.

mod destination;
mod echo;
mod losses;
pub(crate) mod text;
mod traffic;

pub use destination::Destination;
pub use echo::EchoStatus;
pub use losses::Losses;
pub(crate) use losses::{Counts, KERNEL_DROPS, LOST_AFTER, meaning_of_loss, since};
pub use traffic::{Bursts, Mirror, NetworkTraffic};

use serde::{Deserialize, Serialize};
use spillway::wire::Address;
use std::collections::BTreeMap;

/// What `spill-node status --json` prints for one node, and `spill-node drain --json` and
/// `spill-node run --json` when they end.
///
/// A node's state and counters. When no packet is in transit inside the node, `received` =
/// `reinjected` + `held` + the sum of `dropped`. Under `--observe`, each received frame is counted in
/// `mirror` instead.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    /// The version of this format.
    pub version: u32,
    /// `running`, `paused`, `withdrawn`, `draining` or `stopped`.
    pub state: String,
    /// The I/O mode. It starts with `xdp` or `packet`.
    pub io: String,
    /// Seconds since the node became ready.
    pub uptime_s: f64,
    /// The number of worker threads.
    pub workers: usize,
    /// How each worker has spent its time.
    pub per_worker: Vec<WorkerStatus>,
    /// The `--feedback` in force.
    pub feedback_mode: String,
    /// The `--rate` in force, in bits a second, for all ports together.
    pub rate_bps: u64,
    /// The `--max-hold` in force, in seconds.
    pub max_hold_s: f64,
    /// The `--allow-from` in force.
    pub allow_from: Vec<String>,
    /// The `--anycast` addresses, if there are any.
    pub anycast: Option<AnycastStatus>,
    /// The `--serve` prefixes, in their order.
    pub serve: Vec<ServedPrefix>,
    /// The outcomes of reloading the config file.
    pub reloads: Reloads,
    /// Deflected or routed packets taken in. A packet that bounces counts each time that it
    /// arrives. Feedback does not count.
    pub received: u64,
    /// The frame bytes of those packets, without any tunnel headers that could be parsed.
    pub received_bytes: u64,
    /// Packets sent. A packet that bounces counts each time that it is sent.
    pub reinjected: u64,
    /// The frame bytes that have been handed to the port.
    pub reinjected_bytes: u64,
    /// How many of the received packets were bounces: packets that the node had reinjected, and
    /// that the switch deflected again.
    pub bounced: u64,
    /// Packets that the node marked with ECN.
    pub marked: u64,
    /// Packets held now.
    pub held: u64,
    /// Packets dropped, by reason.
    pub dropped: BTreeMap<String, u64>,
    /// The time from a packet's first arrival to each of its departures.
    pub hold_time_us: HoldTimes,
    /// Feedback seen, by kind.
    pub feedback: BTreeMap<String, u64>,
    /// What the senders of routed or mirrored packets have lost and resent.
    pub losses: Losses,
    /// The traffic and the losses of each network, those with the costliest losses first.
    pub networks: Vec<NetworkTraffic>,
    /// The bursts that the node has held packets through.
    pub bursts: Bursts,
    /// What the mirror has shown, under `--observe`.
    pub mirror: Option<Mirror>,
    /// Markers and their replies, in a mode that takes routed packets.
    pub echo: Option<EchoStatus>,
    /// The size of the pool and of its frames.
    pub pool: PoolStatus,
    /// The pool's frames, by owner. Each owner counts its own, so a leak would show in the sum.
    pub frames: BTreeMap<String, u64>,
    /// The interfaces.
    pub ports: Vec<PortStatus>,
    /// What an operator should know, in sentences.
    pub warnings: Vec<String>,
    /// If most of the last ten seconds' traffic has been lost, or much of it was resent for losses
    /// after the node, a sentence that says so.
    pub losing: Option<String>,
}

/// The addresses that a node holds while it is healthy and has room.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct AnycastStatus {
    /// The addresses.
    pub addresses: Vec<Address>,
    /// Whether the node has the addresses now.
    pub announced: bool,
    /// Why the addresses are withdrawn, if they are.
    pub withdrawn_for: Option<String>,
}

/// A prefix that a node holds a route for while it can carry its traffic.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ServedPrefix {
    /// The prefix.
    pub prefix: String,
    /// The rate given for the prefix in `--serve`, in bits a second.
    pub rate_bps: Option<u64>,
    /// The traffic that arrived for the prefix in the last 50 ms, in bits a second.
    pub offered_bps: u64,
    /// Whether the node holds its route now.
    pub announced: bool,
    /// Why the route is withdrawn, if it is.
    pub withdrawn_for: Option<String>,
    /// If the node could not carry the prefix, the seconds until it tries again.
    pub retry_in_s: Option<u64>,
}

/// Reloads since the start.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Reloads {
    /// Reloads that took effect.
    pub succeeded: u64,
    /// Reloads that failed, and left the old settings in force.
    pub failed: u64,
    /// Why the last reload failed, if it did.
    pub error: Option<String>,
    /// The keys that have changed in the file, and wait for a restart.
    pub needs_restart: Vec<String>,
}

/// One worker's figures since start-up.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct WorkerStatus {
    /// The core that `--cores` gives the worker.
    pub core: Option<usize>,
    /// Seconds spent on packets.
    pub busy_s: f64,
    /// Seconds spent asleep, or polling without finding packets.
    pub idle_s: f64,
    /// Nanoseconds spent on each packet in full batches, if there have been enough of late.
    pub packet_ns: Option<u64>,
    /// Packets that the worker holds now.
    pub held: u64,
}

/// A distribution of times since start-up, in microseconds, to two significant figures.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct HoldTimes {
    /// The median.
    pub p50: u64,
    /// The 90th percentile.
    pub p90: u64,
    /// The 99th percentile.
    pub p99: u64,
    /// The 99.9th percentile.
    pub p999: u64,
    /// The longest.
    pub max: u64,
    /// The sum of all the times.
    pub sum: u64,
    /// How many times were recorded.
    pub count: u64,
    /// Cumulative buckets in rising order. Each is an upper bound, and the count of times up to it.
    pub buckets: Vec<(u64, u64)>,
}

/// The size of the pool and of its frames.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PoolStatus {
    /// The pool's size in bytes.
    pub bytes: u64,
    /// How many frames the pool has.
    pub frames: u64,
    /// The size of each frame in bytes.
    pub frame_bytes: u64,
}

/// One interface's counters. When no packet is in transit inside the node, `received` + `moved_in`
/// = `reinjected` + `held` + `dropped` + `moved_out`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PortStatus {
    /// The interface's name.
    pub iface: String,
    /// Whether its link is up.
    pub carrier: bool,
    /// Whether its queues have changed or its MTU has grown, so that the node may miss packets.
    pub needs_restart: bool,
    /// The highest rate at which the port sends, in bits a second.
    pub rate_bps: u64,
    /// Deflected or routed packets that arrived on this port.
    pub received: u64,
    /// Packets that left by this port.
    pub reinjected: u64,
    /// Packets that are held for this port.
    pub held: u64,
    /// This port's packets that the node dropped, for any reason.
    pub dropped: u64,
    /// Packets that this port took over from a port that had lost its carrier.
    pub moved_in: u64,
    /// Packets that another port took over from this one.
    pub moved_out: u64,
    /// The interface's RX queues. On packet sockets, each entry is one worker's socket.
    pub rx_queues: Vec<QueueStatus>,
    /// Packets that the kernel or the NIC dropped since the start, by counter.
    pub kernel_drops: BTreeMap<String, u64>,
    /// For each `interface_*` counter in `kernel_drops`, the drops that no other counter explains.
    pub interface_losses: BTreeMap<String, u64>,
    /// Packets that count as reinjected, or as `send_timeout`, and that the kernel has yet to send.
    pub sending: u64,
    /// The packets among `sending` that count as `send_timeout`.
    pub overdue: u64,
    /// Packets that were counted as `send_timeout`, and that the kernel has sent since.
    pub sent_late: u64,
}

/// One RX queue.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct QueueStatus {
    /// The queue's number.
    pub queue: u32,
    /// The worker that reads the queue.
    pub worker: usize,
    /// The packets that arrived on the queue, including feedback.
    pub packets: u64,
}

impl PortStatus {
    fn losses(&self) -> impl Iterator<Item = (&String, &u64)> {
        let of_kernel = self.kernel_drops.iter().filter(|it| !it.0.starts_with("interface_"));
        of_kernel.chain(&self.interface_losses)
    }
}

impl Status {
    /// Packets dropped for any reason.
    pub fn dropped_total(&self) -> u64 {
        self.dropped.values().sum()
    }

    /// The packets that the node, the kernel and the interfaces have dropped, by reason. Each
    /// packet counts once.
    pub(crate) fn drops(&self) -> BTreeMap<String, u64> {
        let mut losses = self.dropped.clone();
        for (name, count) in self.ports.iter().flat_map(PortStatus::losses) {
            *losses.entry(name.clone()).or_default() += count;
        }
        losses
    }

    /// The statistics on markers, once a routed packet has come.
    pub(crate) fn active_echo(&self) -> Option<&EchoStatus> {
        self.echo
            .as_ref()
            .filter(|it| [it.markers, it.probes, it.unsent, it.other_packets] != [0; 4])
    }

    /// The packets that were lost before they reached a worker.
    pub(crate) fn lost_on_arrival(&self) -> u64 {
        let losses = self.ports.iter().flat_map(PortStatus::losses);
        losses.filter(|(name, _)| !name.starts_with("interface_tx")).map(|it| it.1).sum()
    }

    /// The packets that have arrived for the node, without bounces, whether or not its rings had
    /// room for them.
    pub(crate) fn arrivals(&self) -> u64 {
        let drops = self.ports.iter().flat_map(|port| &port.kernel_drops);
        let missed =
            drops.filter(|it| matches!(&**it.0, "rx_dropped" | "rx_ring_full" | "no_socket"));
        self.received - self.bounced + missed.map(|it| it.1).sum::<u64>()
    }

    /// Whether every packet that the node has taken in has left or has been dropped. The frames do not
    /// show that, since a driver of DPDK keeps those that it has sent until it sends more.
    pub(crate) fn is_empty(&self) -> bool {
        self.held == 0 && self.ports.iter().all(|port| port.sending == 0)
    }

    /// Why the node is not healthy, or `None` if it is.
    pub(crate) fn health_problem(&self) -> Option<&str> {
        self.unavailable_reason().or(self.idle_reason()).or(self.losing.as_deref())
    }

    /// Says so if the node has networks or addresses to announce, and announces none. This must not
    /// decide what it announces, or it would never recover.
    pub(crate) fn idle_reason(&self) -> Option<&'static str> {
        let anycast = self.anycast.iter().map(|it| it.announced);
        let is_any_announced = self.serve.iter().map(|it| it.announced).chain(anycast).max();
        (is_any_announced == Some(false)).then_some("serves nothing")
    }

    /// Why the node should not be sent packets now, or `None` if it can buffer them.
    pub(crate) fn unavailable_reason(&self) -> Option<&str> {
        match &*self.state {
            "running" if self.ports.iter().any(|port| port.carrier && port.needs_restart) => {
                Some("needs a restart")
            }
            "running" if self.ports.iter().any(|port| port.carrier) => None,
            "running" => Some("no carrier"),
            "withdrawn" => Some("drained"),
            state => Some(state),
        }
    }

    /// The share of the pool's frames that hold packets, not counting frames in the receive rings.
    pub(crate) fn pool_fill(&self) -> f64 {
        let frames = |owner| self.frames.get(owner).copied().unwrap_or(0) as f64;
        frames("held") / (self.pool.frames as f64 - frames("receiving")).max(1.0)
    }
}
