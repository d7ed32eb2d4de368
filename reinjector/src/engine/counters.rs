//! The counters of one shard. Every packet received ends up counted as reinjected, or as dropped
//! for a named reason.

use super::tap::{TapPoint, TapSlot};
use crate::Refusal;
use hdrhistogram::Histogram;
use spillway::pool::{Cache, Packet};
use spillway::wire::Reject;
use std::time::Duration;

macro_rules! drop_reasons {
    ($($variant:ident $name:literal $meaning:literal,)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum DropReason {
            $($variant),*
        }

        impl DropReason {
            /// Each reason's name and meaning, in the order of the variants.
            pub const ALL: &[(&str, &str)] = &[$(($name, $meaning)),*];
        }
    };
}

drop_reasons! {
    Truncated "truncated" "the packet was shorter than its headers say or was marked as cut short, as when a switch cuts or trims it",
    Malformed "malformed" "the packet's headers contradict each other",
    Fragmented "fragmented" "the packet was an IP fragment, so the path to the node needs a larger MTU",
    NotRoce "not_roce" "a tunnel's payload was not RoCEv2",
    NotEct "not_ect" "the tunnel header had a congestion mark, but the packet inside does not support ECN (RFC 6040)",
    Forbidden "forbidden" "the packet's destination is not in --allow-to",
    PoolFull "pool_full" "the pool was full, except for the frames reserved for bounces",
    OverShare "over_share" "the packet's queue already held its largest share of the pool, which is eight frames for each free one",
    TooManyQueues "too_many_queues" "the worker already had its limit of about 16,384 queues, one for each destination, class and tenant",
    Expired "expired" "the packet was held for longer than --max-hold",
    Superseded "superseded" "the node shed the packet, because its sender was already resending it",
    SendFailed "send_failed" "the kernel or the driver refused to send the packet",
    SendTimeout "send_timeout" "the kernel had not sent the packet within --max-hold, so the NIC is paused or stalled",
    Stopping "stopping" "the packet arrived after the node was told to stop",
    Abandoned "abandoned" "the packet was still held at the end of --drain-timeout",
}

impl From<Reject> for DropReason {
    fn from(reject: Reject) -> Self {
        match reject {
            Reject::Truncated => Self::Truncated,
            Reject::Malformed => Self::Malformed,
            Reject::Fragmented => Self::Fragmented,
            Reject::NotRoce => Self::NotRoce,
        }
    }
}

impl From<Refusal> for DropReason {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::OverShare => Self::OverShare,
            Refusal::TooManyQueues => Self::TooManyQueues,
            _ => Self::PoolFull,
        }
    }
}

pub struct Counters {
    pub received: u64,
    pub received_bytes: u64,
    pub reinjected: u64,
    pub reinjected_bytes: u64,
    pub bounced: u64,
    pub pfc: u64,
    pub cnp: u64,
    pub grants: u64,
    pub stale_grants: u64,
    pub marks: u64,
    /// Held packets that this port took over from a dead port, and that a live port took from this.
    pub moved_in: u64,
    pub moved_out: u64,
    /// Bounces that came to the node's own MAC, with no tunnel.
    pub routed_back: u64,
    pub marked: u64,
    pub dropped: [u64; DropReason::ALL.len()],
    /// From first arrival to each departure, in microseconds.
    pub hold_times: Histogram<u64>,
    /// The sum of those times, in nanoseconds.
    pub hold_time_nanos: u128,
    pub echo: EchoCounters,
}

/// The engine's counters for echo mode. The reinjector keeps further [totals](crate::EchoTotals).
pub struct EchoCounters {
    pub markers: u64,
    pub probes: u64,
    /// Markers and probes that were not sent, for lack of a source address or of a free frame.
    pub unsent: u64,
    pub forged_replies: u64,
    /// Packets that were steered to the node, and are not RoCEv2.
    pub other_packets: u64,
    /// The round trips of markers, in microseconds.
    pub round_trips: Histogram<u64>,
    pub round_trip_sum: u64,
}

impl Default for EchoCounters {
    fn default() -> Self {
        let round_trips = histogram();
        Self {
            markers: 0,
            probes: 0,
            unsent: 0,
            forged_replies: 0,
            other_packets: 0,
            round_trips,
            round_trip_sum: 0,
        }
    }
}

impl EchoCounters {
    pub(super) fn on_round_trip(&mut self, time: Duration) {
        self.round_trips.saturating_record(time.as_micros() as u64);
        self.round_trip_sum += time.as_micros() as u64;
    }

    fn add(&mut self, other: &Self) {
        self.markers += other.markers;
        self.probes += other.probes;
        self.unsent += other.unsent;
        self.forged_replies += other.forged_replies;
        self.other_packets += other.other_packets;
        self.round_trip_sum += other.round_trip_sum;
        self.round_trips.add(&other.round_trips).expect("the bounds are the same");
    }
}

/// A histogram of microseconds. It reaches to over an hour whatever `max_hold` is now, because a
/// reload may raise `max_hold`.
fn histogram() -> Histogram<u64> {
    Histogram::new_with_max(u32::MAX.into(), 2).expect("these bounds are valid")
}

impl Default for Counters {
    fn default() -> Self {
        Self {
            received: 0,
            received_bytes: 0,
            reinjected: 0,
            reinjected_bytes: 0,
            hold_time_nanos: 0,
            bounced: 0,
            pfc: 0,
            cnp: 0,
            grants: 0,
            stale_grants: 0,
            marks: 0,
            moved_in: 0,
            moved_out: 0,
            routed_back: 0,
            marked: 0,
            dropped: Default::default(),
            hold_times: histogram(),
            echo: EchoCounters::default(),
        }
    }
}

impl Counters {
    #[inline(always)]
    pub(super) fn on_received(&mut self, packet: &Packet) {
        self.received += 1;
        self.received_bytes += packet.wire_len() as u64;
    }

    /// Counts a packet as dropped and frees it. This is the only way in which a node frees a
    /// deflected packet without sending it.
    #[inline(never)]
    pub(super) fn discard(
        &mut self,
        packet: Packet,
        reason: DropReason,
        cache: &mut Cache,
        tap: &mut TapSlot,
    ) {
        self.dropped[reason as usize] += 1;
        tap.show(TapPoint::Dropped(reason), std::slice::from_ref(&packet), cache.pool());
        cache.free(packet);
    }

    /// Recounts `packets` as dropped. They were counted as reinjected, but never left the port.
    pub fn on_not_sent(&mut self, packets: u64, reason: DropReason) {
        // The port does not say which packets failed, and some may have been credit reports or
        // markers, which were never counted as reinjected.
        let packets = packets.min(self.reinjected);
        self.reinjected -= packets;
        self.dropped[reason as usize] += packets;
    }

    /// Adds another shard's counts. This does not allocate.
    pub fn add(&mut self, other: &Self) {
        self.received += other.received;
        self.received_bytes += other.received_bytes;
        self.reinjected += other.reinjected;
        self.reinjected_bytes += other.reinjected_bytes;
        self.hold_time_nanos += other.hold_time_nanos;
        self.bounced += other.bounced;
        self.pfc += other.pfc;
        self.cnp += other.cnp;
        self.grants += other.grants;
        self.stale_grants += other.stale_grants;
        self.marks += other.marks;
        self.moved_in += other.moved_in;
        self.moved_out += other.moved_out;
        self.routed_back += other.routed_back;
        self.marked += other.marked;
        self.echo.add(&other.echo);
        self.dropped.iter_mut().zip(other.dropped).for_each(|(sum, count)| *sum += count);
        self.hold_times.add(&other.hold_times).expect("the bounds are the same");
    }
}
