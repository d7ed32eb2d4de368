//! The report on markers that a shard gives to the control thread. Making one allocates nothing.

use crate::{CongestionPoint, EchoTotals, Trouble};
use spillway::units::ByteCount;

#[derive(Clone, Copy, Default)]
pub struct EchoReport {
    pub window: ByteCount,
    pub totals: EchoTotals,
    pub silent: TroubledQueues,
    pub blocked: TroubledQueues,
    pub window_limited: TroubledQueues,
    /// For IPv6 and for IPv4, whether markers have been due and there is no address to send them from.
    pub lacks_source: [bool; 2],
}

/// How many queues have one kind of trouble, and which the first eight of them are.
#[derive(Clone, Copy, Default)]
pub struct TroubledQueues {
    pub count: u64,
    pub named: [Option<CongestionPoint>; 8],
}

impl TroubledQueues {
    fn add(&mut self, count: u64, points: impl IntoIterator<Item = CongestionPoint>) {
        self.count += count;
        let free = self.named.iter_mut().filter(|place| place.is_none());
        free.zip(points).for_each(|(place, point)| *place = Some(point));
    }

    fn merge(&mut self, other: &Self) {
        // A host has a queue on each port, and under `splits_hosts` on each shard.
        let (known, named) = (self.named, other.named.into_iter().flatten());
        let new = named.clone().filter(|it| !known.contains(&Some(*it)));
        self.add(other.count - (named.count() - new.clone().count()) as u64, new);
    }
}

impl EchoReport {
    pub(super) fn note(&mut self, point: CongestionPoint, trouble: Trouble) {
        let troubled = match trouble {
            Trouble::Silent => &mut self.silent,
            Trouble::Blocked => &mut self.blocked,
            _ => &mut self.window_limited,
        };
        troubled.add(1, [point]);
    }

    /// Adds another shard's report.
    pub fn add(&mut self, other: &Self) {
        self.window = other.window;
        self.totals += other.totals;
        self.silent.merge(&other.silent);
        self.blocked.merge(&other.blocked);
        self.window_limited.merge(&other.window_limited);
        self.lacks_source = [0, 1].map(|it| self.lacks_source[it] || other.lacks_source[it]);
    }
}
