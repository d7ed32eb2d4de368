//! What each prefix under `--serve` has been offered, and how its queues cope.

use reinjector::{CongestionPoint, QueueLoad};
use spillway::units::Rate;
use spillway::wire::PrefixMap;
use std::time::Duration;

/// The share of a window that each round trip carries. The data after its last marker is confirmed late.
const USABLE: f64 = 7.0 / 8.0;

/// The sum of a prefix's active queues, which are those that hold packets or have been offered any.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct PrefixLoad {
    /// The frame bytes that have come since the last sample.
    pub offered: u64,
    /// The bytes that wait, and the part of them that only the window holds back.
    pub held: u64,
    pub held_by_window: u64,
    pub longest_wait: Duration,
    pub queues: u32,
    pub silent_queues: u32,
    /// The most that a window allows any one of its hosts.
    pub window_rate: Option<Rate>,
    /// Of the host whose window needs the longest for what it was offered: that time, and the window's rate.
    pub tightest_window: Option<(Duration, Rate)>,
}

impl PrefixLoad {
    /// Adds each of `queues` to the load of its prefix, whose place in `loads` is in `served`.
    pub fn add_up(
        queues: impl Iterator<Item = QueueLoad>,
        served: &PrefixMap<usize>,
        loads: &mut [Self],
    ) {
        for queue in queues {
            let found = match queue.point {
                CongestionPoint::Host(address, _) => served.find(address),
                CongestionPoint::Network(network, _) => served.find(network.address),
                _ => None,
            };
            if let Some(load) = found.and_then(|(_, index)| loads.get_mut(*index)) {
                load.add(&Self::of(&queue));
            }
        }
    }

    fn of(queue: &QueueLoad) -> Self {
        let window_rate = queue.window_rate.map(|rate| rate.times(USABLE));
        Self {
            offered: queue.offered,
            held: queue.bytes,
            held_by_window: if queue.is_window_limited { queue.bytes } else { 0 },
            longest_wait: queue.waited,
            queues: 1,
            silent_queues: queue.is_silent.into(),
            window_rate,
            tightest_window: window_rate.map(|rate| (rate.time_for(queue.offered), rate)),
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
