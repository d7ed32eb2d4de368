//! Follows the flows of a mirror.

use super::gaps::GapTable;
use crate::counters::MirrorCounters;
use crate::traffic::{Cost, Networks, PeakMeter, Traffic};
use spillway::hash::{Keyed, keyed};
use spillway::trace::{Decoded, Extent, Finding, Follower, OldPacket, Sighting, Undecoded};
use spillway::units::Time;
use spillway::wire::sequence::Recovery;
use spillway::wire::{Ethernet, Tenant};
use std::hash::BuildHasher;
use std::time::Duration;

/// The most flows that a worker follows at once. Each may use any of [`WAYS`] places.
const FLOWS: usize = 1 << 16;
const WAYS: usize = 8;
/// A flow that has had a packet within this time is in use.
const IN_USE: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
struct Flow {
    /// Differs from that of an earlier connection with the same queue pair number.
    connection: u64,
    /// Its place in [`Networks`].
    network: usize,
    seen_at: Time,
    follower: Follower,
    recovery: Recovery,
    /// What its latest run of suspects has added to its network's costs.
    suspected: [Cost; 2],
    peak: PeakMeter,
}

/// What one worker has seen of a mirror, on all its ports. It allocates only when it is made.
pub struct Observer {
    /// The hash of each flow, or 0 at an unused place.
    hashes: Box<[u64]>,
    flows: Box<[Flow]>,
    hasher: Keyed,
    gaps: GapTable,
    networks: Networks,
    fastest_flow_bps: u64,
}

impl Observer {
    /// `seed` is the secret key of its hash functions.
    pub fn new(seed: u64) -> Self {
        Self {
            hashes: vec![0; FLOWS].into(),
            flows: vec![Flow::default(); FLOWS].into(),
            hasher: keyed(seed),
            gaps: GapTable::new(),
            networks: Networks::new(seed),
            fastest_flow_bps: 0,
        }
    }

    /// Adds each network's traffic to `out`. Returns the highest rate of them all together since the
    /// last call, in bits a second.
    pub fn read_traffic(&mut self, out: &mut Vec<Traffic>) -> u64 {
        self.networks.read(out)
    }

    /// The highest rate that one flow has had, in bits a second.
    pub fn fastest_flow_bps(&self) -> u64 {
        self.fastest_flow_bps
    }

    /// Looks at a frame that starts with `head`.
    pub(crate) fn look(
        &mut self,
        now: Time,
        head: &[u8],
        decoded: Decoded,
        counts: &mut MirrorCounters,
    ) {
        let roce = match decoded.roce {
            Ok(roce) => roce,
            Err(Undecoded::Truncated) => return counts.unreadable += 1,
            Err(_) => return counts.other += 1,
        };
        let is_cut = matches!(decoded.extent, Extent::CutBySwitch | Extent::FirstFragment);
        let (packet, point) = (&head[decoded.packet], (decoded.point >> 32 ^ decoded.point) as u32);
        let seen = Sighting { roce, packet, time: now.as_nanos(), is_time_rough: true, point };
        let place = self.place_of(now, &seen, decoded.tenant, counts);
        let (flow, len) = (&mut self.flows[place], (Ethernet::MIN_LEN + roce.ip.total_len) as u64);
        let finding = flow.follower.follow(&seen);
        if let Finding::Duplicate { earlier } = finding {
            if earlier > 0 {
                self.networks.take_back(flow.network, std::mem::take(&mut flow.suspected));
            }
            return counts.duplicates += 1;
        }
        counts.packets += 1;
        counts.truncated += u64::from(is_cut);
        self.networks.add_packet(now, flow.network, len);
        flow.seen_at = now;
        flow.peak.add(now, len);
        self.fastest_flow_bps = self.fastest_flow_bps.max(flow.peak.take_bps());
        match finding {
            Finding::Duplicate { .. } | Finding::InOrder => {}
            Finding::Gap(skipped) => {
                counts.skipped += u64::from(skipped);
                self.gaps.add(flow.connection, skipped, roce.psn);
            }
            Finding::Old(old) => counts.filled += u64::from(self.on_old(place, old, len)),
        }
    }

    /// Counts a packet that is late or resent. Returns whether it fills a gap.
    fn on_old(&mut self, place: usize, old: OldPacket, len: u64) -> bool {
        let OldPacket { psn, sequence, pause, suspect } = old;
        let Flow { connection, network, recovery, suspected, .. } = &mut self.flows[place];
        // A resent packet can be lost on its way here too.
        if let Some(ahead @ 2..) = recovery.last_old(sequence).map(|last| psn.since(last)) {
            self.gaps.add(*connection, ahead as u32 - 1, psn);
        }
        let fills_gap = self.gaps.fill(*connection, psn);
        let resends = recovery.on_known_old(sequence, (psn, fills_gap), len, pause);
        let costs = Cost::of(resends, recovery.was_lost_after());
        self.networks.add_costs(*network, costs);
        match suspect {
            0 => {}
            1 => *suspected = costs,
            _ => suspected.iter_mut().zip(costs).for_each(|(sum, cost)| sum.add(cost)),
        }
        fills_gap
    }

    /// Finds the packet's flow. A new flow takes the place of the one that has been idle longest.
    fn place_of(
        &mut self,
        now: Time,
        seen: &Sighting,
        tenant: Tenant,
        counts: &mut MirrorCounters,
    ) -> usize {
        let hash = self.hasher.hash_one((seen.roce.flow(), tenant)) | 1;
        let first = (hash >> 32) as usize % (FLOWS / WAYS) * WAYS;
        let set = first..first + WAYS;
        let place = match set.clone().find(|&place| self.hashes[place] == hash) {
            Some(place) if !self.flows[place].follower.has_ended_before(seen) => return place,
            Some(place) => place,
            None => {
                let age = |&place: &usize| (self.hashes[place] != 0, self.flows[place].seen_at);
                let place = set.min_by_key(age).unwrap_or(first);
                let is_in_use = self.hashes[place] != 0 && now - self.flows[place].seen_at < IN_USE;
                counts.forgotten_flows += u64::from(is_in_use);
                place
            }
        };
        let connection = self.hasher.hash_one((hash, now.as_nanos()));
        let network = self.networks.place_of(seen.roce.ip.destination);
        self.hashes[place] = hash;
        self.flows[place] = Flow { connection, network, seen_at: now, ..Flow::default() };
        place
    }
}
