//! Adds up the traffic toward each network, and what its losses have cost.

use spillway::hash::{Keyed, keyed};
use spillway::units::Time;
use spillway::wire::sequence::Resends;
use spillway::wire::{Address, Prefix};
use std::collections::HashMap;
use std::time::Duration;

/// The most networks that are counted apart. Any more are counted together.
pub const MAX_NETWORKS: usize = 256;
/// A peak is the rate over the busiest period of this length.
const PEAK_PERIOD: Duration = Duration::from_millis(10);

/// The network that `host` is counted under: its /24, or in IPv6 its /64.
pub fn network_of(host: Address) -> Prefix {
    Prefix::new(host, if host.is_ipv4() { 24 } else { 64 }).network()
}

/// Packets that senders sent again, for losses at one place.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Cost {
    /// The times that a sender went back.
    pub losses: u64,
    /// The packets that it sent again.
    pub packets: u64,
    /// Their frame bytes.
    pub bytes: u64,
    /// The time from each flow's last new packet to its last resent one, added up.
    pub time: Duration,
}

impl Cost {
    /// What `resends` cost before this point and after it. The last of them were for a loss after this
    /// point if `is_after`.
    pub(crate) fn of(resends: Resends, is_after: bool) -> [Self; 2] {
        let Resends { lost_before, lost_after, packets, bytes, time } = resends;
        let mut costs = [Self::default(); 2];
        costs[usize::from(is_after)] = Self { losses: 0, packets: packets.into(), bytes, time };
        (costs[0].losses, costs[1].losses) = (lost_before.into(), lost_after.into());
        costs
    }

    pub(crate) fn add(&mut self, other: Self) {
        self.losses += other.losses;
        self.packets += other.packets;
        self.bytes += other.bytes;
        self.time += other.time;
    }

    fn subtract(&mut self, other: Self) {
        self.losses -= other.losses;
        self.packets -= other.packets;
        self.bytes -= other.bytes;
        self.time -= other.time;
    }
}

/// The traffic toward one network since the start.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Traffic {
    /// `None` for the networks beyond [`MAX_NETWORKS`].
    pub network: Option<Prefix>,
    /// Frame bytes, resent ones included.
    pub bytes: u64,
    /// The losses on the way to this point.
    pub before: Cost,
    /// The losses of packets that had passed it.
    pub after: Cost,
    /// The highest rate since the last reading, in bits a second. Only an observer measures it.
    pub peak_bps: u64,
}

/// Finds the highest rate of some traffic.
#[derive(Clone, Copy, Default)]
pub(crate) struct PeakMeter {
    period_end: Time,
    bytes: u64,
    most: u64,
}

impl PeakMeter {
    #[inline]
    pub fn add(&mut self, now: Time, bytes: u64) {
        if now >= self.period_end {
            (self.period_end, self.bytes) = (now + PEAK_PERIOD, 0);
        }
        self.bytes += bytes;
        self.most = self.most.max(self.bytes);
    }

    /// The highest rate since the last call, in bits a second.
    pub fn take_bps(&mut self) -> u64 {
        8 * std::mem::take(&mut self.most) * (1000 / PEAK_PERIOD.as_millis() as u64)
    }
}

/// One worker's or one shard's networks. Counting allocates nothing.
pub(crate) struct Networks {
    /// The first entry is for the networks that have none of their own.
    entries: Vec<(Traffic, PeakMeter)>,
    places: HashMap<Prefix, usize, Keyed>,
    /// Measures all the networks together.
    pub peak: PeakMeter,
}

impl Networks {
    pub fn new(seed: u64) -> Self {
        let mut entries = Vec::with_capacity(MAX_NETWORKS + 1);
        entries.push(Default::default());
        let places = HashMap::with_capacity_and_hasher(MAX_NETWORKS, keyed(seed));
        Self { entries, places, peak: PeakMeter::default() }
    }

    /// The place of `host`'s network, for the other methods.
    pub fn place_of(&mut self, host: Address) -> usize {
        let (network, next) = (network_of(host), self.entries.len());
        match self.places.get(&network) {
            Some(place) => *place,
            None if next > MAX_NETWORKS => 0,
            None => {
                let traffic = Traffic { network: Some(network), ..Traffic::default() };
                self.entries.push((traffic, PeakMeter::default()));
                *self.places.entry(network).or_insert(next)
            }
        }
    }

    /// Counts bytes that came at some time since the last call.
    pub fn add_bytes(&mut self, place: usize, bytes: u64) {
        self.entries[place].0.bytes += bytes;
    }

    /// Counts a packet that comes now.
    pub fn add_packet(&mut self, now: Time, place: usize, len: u64) {
        self.add_bytes(place, len);
        self.entries[place].1.add(now, len);
        self.peak.add(now, len);
    }

    /// Counts the costs of losses before and after this point.
    pub fn add_costs(&mut self, place: usize, [before, after]: [Cost; 2]) {
        self.entries[place].0.before.add(before);
        self.entries[place].0.after.add(after);
    }

    /// Takes back costs that were counted earlier.
    pub fn take_back(&mut self, place: usize, [before, after]: [Cost; 2]) {
        self.entries[place].0.before.subtract(before);
        self.entries[place].0.after.subtract(after);
    }

    /// Adds the networks that have had traffic to `out`. Returns the peak of them all together.
    pub fn read(&mut self, out: &mut Vec<Traffic>) -> u64 {
        let used = self.entries.iter_mut().filter(|(traffic, _)| traffic.bytes > 0);
        out.extend(used.map(|(traffic, peak)| Traffic { peak_bps: peak.take_bps(), ..*traffic }));
        self.peak.take_bps()
    }
}
