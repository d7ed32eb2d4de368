//! Decides whether a node has the capacity for another flow, and times the round trip to it.
//!
//! The detours of a burst all start between two reports, so the switch cannot wait for a node to say
//! that it is full. It measures each flow's rate, and adds up those that it sends to each node.
//!
//! A node's capacity is the lower of its link's rate and its workers' rate. One whose reports state
//! no spare capacity has no limit. Detours that have already started go on in any case.

use spillway::units::Time;
use std::time::Duration;

/// Rates are averaged over the time in which the fastest node carries this many bytes: 240 µs at
/// 139 Gbit/s. A shorter burst counts for less than its rate, since a receive ring absorbs it.
const AVERAGED_BYTES: f64 = (4 << 20) as f64;
/// The longest averaging time, in seconds, so that a slow node's flows are measured soon too.
const LONGEST_PERIOD: f64 = 0.01;
/// A report that follows the last one by less than this is ignored. The reports that answer one
/// round of heartbeats all give the same spare capacity.
const REPORT_PERIOD: Duration = Duration::from_millis(1);
/// The size of the table of flow meters. Two flows that share a slot both seem slower than they
/// are.
const FLOW_SLOTS: usize = 4096;

/// A count of bytes that decays exponentially. At a steady rate it is what comes in one `period`.
#[derive(Clone, Copy, Default)]
struct Meter {
    bytes: f64,
    at: Time,
}

impl Meter {
    /// `period` is in seconds.
    fn read(self, now: Time, period: f64) -> f64 {
        self.bytes * (-(now - self.at).as_secs_f64() / period).exp()
    }

    fn add(&mut self, now: Time, period: f64, bytes: f64) {
        *self = Self { bytes: self.read(now, period) + bytes, at: now };
    }
}

#[derive(Clone, Copy, Default)]
struct NodeLoad {
    /// The bytes a second that this switch may send to the node, or `None` until the node has
    /// reported.
    budget: Option<f64>,
    meter: Meter,
    /// When the last report was accepted, and the bytes sent to the node since.
    reported_at: Time,
    sent: u64,
}

pub(crate) struct Loads {
    /// Indexed by the flow's hash: the flow, and a meter of its bytes that no node's meter counts.
    flows: Box<[(u64, Meter)]>,
    nodes: Box<[NodeLoad]>,
    /// The averaging time of all meters, in seconds. Nothing is measured until a node has reported
    /// spare capacity.
    period: Option<f64>,
}

impl Loads {
    pub fn new(nodes: usize) -> Self {
        Self {
            flows: vec![Default::default(); FLOW_SLOTS].into(),
            nodes: vec![NodeLoad::default(); nodes].into(),
            period: None,
        }
    }

    /// A packet of a class that deflects has come, and not from a node.
    pub fn on_arrival(&mut self, now: Time, flow: u64, len: u64) {
        let Some(period) = self.period else { return };
        let mut meter = self.meter_of(flow);
        meter.add(now, period, len as f64);
        self.flows[flow as usize % FLOW_SLOTS] = (flow, meter);
    }

    fn meter_of(&self, flow: u64) -> Meter {
        let (owner, meter) = self.flows[flow as usize % FLOW_SLOTS];
        if owner == flow { meter } else { Meter::default() }
    }

    /// A packet has gone to `node`. What its flow has brought so far moves to the node's meter, so
    /// that the node counts the flow's whole rate from the first packet on.
    pub fn on_deflected(&mut self, now: Time, flow: u64, node: usize, len: u64) {
        self.nodes[node].sent += len;
        let Some(period) = self.period else { return };
        let bytes = self.meter_of(flow).read(now, period);
        self.flows[flow as usize % FLOW_SLOTS] = (flow, Meter::default());
        self.nodes[node].meter.add(now, period, bytes);
    }

    /// Sets the node's budget from its report. The spare capacity is what is left after the traffic
    /// of all switches, so this switch adds its own recent rate back.
    pub fn on_report(&mut self, now: Time, node: usize, spare_bps: u64) {
        let load = &mut self.nodes[node];
        if now - load.reported_at < REPORT_PERIOD {
            return;
        }
        let own = load.sent as f64 / (now - load.reported_at).as_secs_f64();
        load.budget = Some(spare_bps as f64 / 8.0 + own);
        (load.reported_at, load.sent) = (now, 0);
        let most = self.nodes.iter().filter_map(|it| it.budget).reduce(f64::max);
        self.period = most.map(|budget| (AVERAGED_BYTES / budget).min(LONGEST_PERIOD));
    }

    /// Whether `node` can carry `flow`, whose latest packet has just arrived, on top of what it has.
    pub fn has_room(&self, now: Time, node: usize, flow: u64) -> bool {
        let NodeLoad { budget, meter, .. } = self.nodes[node];
        budget.zip(self.period).is_none_or(|(budget, period)| {
            meter.read(now, period) + self.meter_of(flow).read(now, period) <= budget * period
        })
    }
}

/// The shortest time from a heartbeat to a node's report.
#[derive(Default)]
pub(crate) struct RoundTrip {
    /// When the first heartbeat that was answered left, and the shortest round trip so far.
    first: Option<(Time, Duration)>,
    /// Whether a later heartbeat has been timed too. A single sample may include a stall of either
    /// the switch or the node.
    is_confirmed: bool,
}

impl RoundTrip {
    /// Adds a sample: the report has come for the heartbeat that left at `asked_at`. `heartbeat` is
    /// the interval between heartbeats.
    pub fn add(&mut self, now: Time, asked_at: Time, heartbeat: Duration) {
        let (first_at, least) = self.first.get_or_insert((asked_at, Duration::MAX));
        *least = (now - asked_at).min(*least);
        self.is_confirmed |= asked_at - *first_at >= heartbeat;
    }

    pub fn is_known_to_exceed(&self, limit: Duration) -> bool {
        self.is_confirmed && self.first.is_some_and(|(_, least)| least > limit)
    }
}
