//! Measures the traffic that arrives for each prefix of `--serve`, and the state of its queues.

use reinjector::{CongestionPoint, QueueLoad};
use spillway::units::Rate;
use spillway::wire::PrefixMap;
use std::time::Duration;

/// The share of a window that one round trip carries. It is less than 1, because the data that
/// follows the last marker is confirmed late.
pub(crate) const USABLE: f64 = 7.0 / 8.0;

/// The totals over a prefix's active queues. A queue is active if it holds packets, or has received
/// any since the last sample.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct PrefixLoad {
    /// The frame bytes that have come since the last sample.
    pub offered: u64,
    /// `held` is the bytes in the queues. `held_by_window` is the part of those that waits only
    /// because the window is full.
    pub held: u64,
    pub held_by_window: u64,
    pub longest_wait: Duration,
    pub queues: u32,
    pub silent_queues: u32,
    /// The highest rate that the window allows to any one host in the prefix.
    pub window_rate: Option<Rate>,
    /// For the host whose window needs the longest to pass the bytes offered to it: that time, and
    /// the rate that its window allows.
    pub tightest_window: Option<(Duration, Rate)>,
}

impl PrefixLoad {
    /// Adds each of `queues` to the load of its prefix. `served` maps a prefix to its index in
    /// `loads`. A host's window is split among `shards_per_host` queues.
    pub fn add_up(
        queues: impl Iterator<Item = QueueLoad>,
        served: &PrefixMap<usize>,
        shards_per_host: usize,
        loads: &mut [Self],
    ) {
        for queue in queues {
            let found = match queue.point {
                CongestionPoint::Host(address, _) => served.find(address),
                CongestionPoint::Network(network, _) => served.find(network.address),
                _ => None,
            };
            if let Some(load) = found.and_then(|(_, index)| loads.get_mut(*index)) {
                load.add(&Self::of(&queue, shards_per_host));
            }
        }
    }

    fn of(queue: &QueueLoad, shards_per_host: usize) -> Self {
        let window_rate = queue.window.and_then(|it| it.rate).map(|rate| rate.times(USABLE));
        let of_host = |rate: Rate| rate.times(shards_per_host as f64);
        Self {
            offered: queue.offered,
            held: queue.bytes,
            held_by_window: if queue.window.is_some_and(|it| it.is_limiting) {
                queue.bytes
            } else {
                0
            },
            longest_wait: queue.waited,
            queues: 1,
            silent_queues: queue.window.is_some_and(|it| it.is_silent).into(),
            window_rate: window_rate.map(of_host),
            tightest_window: window_rate.map(|rate| (rate.time_for(queue.offered), of_host(rate))),
        }
    }

    pub fn add(&mut self, other: &Self) {
        self.offered += other.offered;
        self.held += other.held;
        self.held_by_window += other.held_by_window;
        self.longest_wait = self.longest_wait.max(other.longest_wait);
        self.queues += other.queues;
        self.silent_queues += other.silent_queues;
        self.window_rate = self.window_rate.max(other.window_rate);
        self.tightest_window = self.tightest_window.max(other.tightest_window);
    }
}
