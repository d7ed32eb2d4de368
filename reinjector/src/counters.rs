//! The counters of one shard. Every packet received ends up counted as reinjected, or as dropped
//! for a named reason.

use crate::times::Times;
use spillway::wire::Reject;
use std::time::Duration;

macro_rules! drop_reasons {
    ($($variant:ident $name:literal $meaning:literal,)*) => {
        /// Why a packet was dropped.
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum DropReason {
            $(#[doc = $meaning] $variant),*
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
    NotRoce "not_roce" "the packet, or its tunnel's payload, was not RoCEv2, and no router had steered it to the node",
    NotEct "not_ect" "the tunnel header had a congestion mark, but the packet inside does not support ECN (RFC 6040)",
    Forbidden "forbidden" "the packet's destination is not in --allow-to",
    PoolFull "pool_full" "the pool was full, except for the frames reserved for bounces",
    OverShare "over_share" "the packet's queue already held its largest share of the pool, which is eight frames for each free one",
    TooManyQueues "too_many_queues" "the worker already had its limit of about 16,384 queues, one for each destination, class and tenant",
    Expired "expired" "the packet was deflected and held for longer than --max-hold, or it was routed and a pause or a rate limit kept it for twice as long",
    Superseded "superseded" "the node shed the packet, because its sender was already resending it",
    SendFailed "send_failed" "the kernel or the driver refused to send the packet",
    SendTimeout "send_timeout" "the kernel had not sent the packet within --max-hold, so the NIC is paused or stalled",
    Stopping "stopping" "the packet was deflected to the node after it was told to stop",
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

/// A value that starts at zero, and that can be added up over shards without allocating.
trait Count {
    fn zero() -> Self;
    fn add(&mut self, other: &Self);
}

macro_rules! numbers {
    ($($type:ty),*) => {$(
        impl Count for $type {
            fn zero() -> Self {
                Self::default()
            }

            fn add(&mut self, other: &Self) {
                *self += *other;
            }
        }
    )*};
}

numbers!(u64, Duration);

impl<const N: usize> Count for [u64; N] {
    fn zero() -> Self {
        [0; N]
    }

    fn add(&mut self, other: &Self) {
        self.iter_mut().zip(other).for_each(|(sum, count)| *sum += count);
    }
}

impl Count for Times {
    fn zero() -> Self {
        Self::default()
    }

    fn add(&mut self, other: &Self) {
        Times::add(self, other);
    }
}

macro_rules! counters {
    ($(#[$about:meta])* $name:ident { $($(#[$doc:meta])* $field:ident: $type:ty,)* }) => {
        $(#[$about])*
        #[derive(Clone)]
        pub struct $name {
            $($(#[$doc])* pub $field: $type),*
        }

        impl Count for $name {
            fn zero() -> Self {
                Self { $($field: Count::zero()),* }
            }

            fn add(&mut self, other: &Self) {
                $(Count::add(&mut self.$field, &other.$field);)*
            }
        }
    };
}

counters! {
    /// What a shard has done since it was made. Bytes are frame bytes.
    Counters {
        /// The packets that came, other than feedback.
        received: u64,
        /// Their bytes, without any tunnel.
        received_bytes: u64,
        /// The packets that were handed to the port, other than markers and credit reports.
        reinjected: u64,
        /// Their bytes.
        reinjected_bytes: u64,
        /// The packets that were dropped, indexed by [`DropReason`].
        dropped: [u64; DropReason::ALL.len()],
        /// The reinjected packets that the switch deflected again.
        bounced: u64,
        /// The times that a sender resent deflected packets which waited for a full port.
        went_back: u64,
        /// The times that a sender of routed packets went back to one that was lost before the node.
        lost_before: u64,
        /// The times that it went back to one that had passed the node.
        lost_after: u64,
        /// The routed packets that their senders had sent before.
        resent: u64,
        /// The routed packets that left although their window was full, because they had been held for
        /// `max_hold` or the pool was running out.
        sent_beyond_window: u64,
        /// The routed packets that came back because the switch steers the node's own packets.
        routed_back: u64,
        /// The packets that the node marked with ECN.
        marked: u64,
        /// The pause frames that came.
        pfc: u64,
        /// The copies of CNPs that came.
        cnp: u64,
        /// The grants that came.
        grants: u64,
        /// The grants that a later one had overtaken, or that were from an earlier run of a switch.
        stale_grants: u64,
        /// The held packets that this port took over from a dead port.
        moved_in: u64,
        /// The held packets that a live port took over from this one.
        moved_out: u64,
        /// The times from first arrival to each departure.
        hold_times: Times,
        /// The markers and their replies.
        echo: EchoCounters,
        /// The frames that an observer has looked at.
        mirror: MirrorCounters,
    }
}

counters! {
    /// What a mirror has shown. Each frame is in one of the first four counts.
    MirrorCounters {
        /// The RoCEv2 packets.
        packets: u64,
        /// The further copies of those packets.
        duplicates: u64,
        /// The frames that end before their PSN.
        unreadable: u64,
        /// The frames that hold no RoCEv2.
        other: u64,
        /// The packets of which the mirror has only the start.
        truncated: u64,
        /// The PSNs that flows have skipped.
        skipped: u64,
        /// Those of them that came later.
        filled: u64,
        /// The flows that were in use, and had to make room for others.
        forgotten_flows: u64,
    }
}

counters! {
    /// What a shard's markers have shown.
    EchoCounters {
        /// The markers sent.
        markers: u64,
        /// The probes sent, and the first fragments of split markers.
        probes: u64,
        /// The markers and probes that lacked a source address or a free frame.
        unsent: u64,
        /// The replies that were accepted.
        replies: u64,
        /// The replies that were duplicates, had been overtaken, or were for an earlier queue.
        stale_replies: u64,
        /// The replies whose cookie was wrong.
        forged_replies: u64,
        /// The markers that were still unanswered when a later marker was answered.
        markers_lost: u64,
        /// How long packets have waited for a window, added up over the queues.
        blocked: Duration,
        /// The part of that time in which the path had no queue.
        window_limited: Duration,
        /// The routed packets that were not RoCEv2.
        other_packets: u64,
        /// The round trips of markers.
        round_trips: Times,
    }
}

impl Default for Counters {
    fn default() -> Self {
        Count::zero()
    }
}

impl Counters {
    /// Adds another shard's counts. This does not allocate.
    pub fn add(&mut self, other: &Self) {
        Count::add(self, other);
    }
}
