//! Measures the traffic that arrives for each prefix of `--serve`, and the state of its queues.

use reinjector::{CongestionPoint, QueueLoad};
use spillway::units::Rate;
use spillway::wire::{Address, PrefixMap};
use std::time::Duration;

/// The share of a window that one round trip carries. It is less than 1, because the data that
/// follows the last marker is confirmed late.
pub(crate) const USABLE: f64 = 7.0 / 8.0;

/// The totals over a prefix's active queues. A queue is active if it holds packets, or has received
/// any since the last sample.
#[derive(Debug, Clone, Copy, Default)]
pub struct PrefixLoad {
    /// The frame bytes that have come since the last sample.
    pub(crate) offered: u64,
    /// `held` is the bytes in the queues. `held_by_window` is the part of those that waits only
    /// for the upper limit of `--window`.
    pub(crate) held: u64,
    pub(crate) held_by_window: u64,
    pub(crate) longest_wait: Duration,
    pub(crate) queues: u32,
    pub(crate) silent_queues: u32,
    /// The hosts of those queues, as sets with a bit for each host. Hosts may share a bit, so a set
    /// counts up to 128 of them.
    pub(crate) hosts: u128,
    pub(crate) silent_hosts: u128,
    /// The highest rate that `--window` allows to any one host in the prefix.
    pub(crate) window_rate: Option<Rate>,
}

impl PrefixLoad {
    /// Adds each of `queues` to the load of its prefix. `served` maps a prefix to its index in
    /// `loads`. A host's `--window` is split among `shards_per_host` queues.
    pub fn add_up(
        queues: impl Iterator<Item = QueueLoad>,
        served: &PrefixMap<usize>,
        shards_per_host: usize,
        loads: &mut [Self],
    ) {
        for queue in queues {
            let host = match queue.point {
                CongestionPoint::Host(address, _) => address,
                CongestionPoint::Network(network, _) => network.address,
                _ => continue,
            };
            if let Some(load) = served.find(host).and_then(|(_, index)| loads.get_mut(*index)) {
                load.add(&Self::of(&queue, host, shards_per_host));
            }
        }
    }

    fn of(queue: &QueueLoad, host: Address, shards_per_host: usize) -> Self {
        let mix = |sum: u8, byte: &u8| sum.wrapping_mul(31).wrapping_add(*byte);
        let hosts = 1 << (host.0.iter().fold(0, mix) % 128);
        let is_silent = queue.window.is_some_and(|it| it.is_silent);
        let is_limited = queue.window.is_some_and(|it| it.is_limiting);
        let rate = queue.window.and_then(|it| it.rate);
        Self {
            offered: queue.offered,
            held: queue.bytes,
            held_by_window: if is_limited { queue.bytes } else { 0 },
            longest_wait: queue.waited,
            queues: 1,
            silent_queues: is_silent.into(),
            hosts,
            silent_hosts: if is_silent { hosts } else { 0 },
            window_rate: rate.map(|rate| rate.times(USABLE * shards_per_host as f64)),
        }
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.offered += other.offered;
        self.held += other.held;
        self.held_by_window += other.held_by_window;
        self.longest_wait = self.longest_wait.max(other.longest_wait);
        self.queues += other.queues;
        self.silent_queues += other.silent_queues;
        self.hosts |= other.hosts;
        self.silent_hosts |= other.silent_hosts;
        self.window_rate = self.window_rate.max(other.window_rate);
    }
}
