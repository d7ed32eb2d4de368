//! The state of one queue.

use super::fifo::Fifo;
use super::key::QueueKey;
use crate::config::Config;
use crate::control::{Control, Limits};
use crate::view::CongestionPoint;
use spillway::ecn::EcnMarker;
use spillway::sys::prefetch;
use spillway::units::Time;

/// A queue's position in its shard's table.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct QueueId(pub u16);

impl QueueId {
    #[inline(always)]
    pub fn index(self) -> usize {
        self.0.into()
    }
}

/// The recorder's slot for a queue's latest episode. Once the queue is empty, the slot may be given
/// to another queue.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct EpisodeSlot(pub u16);

impl EpisodeSlot {
    pub const NONE: Self = Self(u16::MAX);
    /// The queue has had packets for which there was no slot.
    pub const MISSED: Self = Self(u16::MAX - 1);

    #[inline(always)]
    pub fn index(self) -> usize {
        self.0.into()
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Status {
    /// The queue is empty, and may be reused.
    Idle,
    /// It is in the round, or in the scheduler's list of paused queues.
    Listed,
    /// It waits for its timer, or for feedback.
    Waiting,
}

/// The fields that an arriving packet needs come first, and fill one cache line.
#[repr(C, align(64))]
pub(crate) struct Queue {
    pub key: QueueKey,
    /// The packets that have not left yet, oldest first.
    pub fresh: Fifo,
    /// The bytes held, counted from the IP header on.
    pub bytes: u64,
    /// The frame bytes of all new packets so far, refused ones included.
    pub offered: u64,
    pub frames: u32,
    pub episode: EpisodeSlot,
    pub priority: u8,
    pub status: Status,

    /// Packets that bounced, in the order in which they first left, followed by any that were taken
    /// over from a dead port. These all leave before the fresh packets.
    pub earlier: Fifo,
    /// The bytes left in the queue's turn on the link. The last packet of a turn may overdraw them.
    pub deficit: i32,
    /// The frames that have come beyond the queue's share of the pool. As many of its oldest must leave,
    /// whatever its controller says.
    pub excess: u16,
    /// Whether the queue's bounces pass a router, which shows as a lower TTL.
    pub bounces_lower_ttl: bool,
    /// When a packet last left the queue. If the queue is empty, that is when it became so.
    pub idle_since: Time,
    pub deflected_at: Time,
    /// The time of the queue's timer in the scheduler, or `NEVER`.
    pub timer: Time,
    pub limits: Limits,
    pub control: Control,
    pub ecn: EcnMarker,
    /// The value of `offered` when the queue's load was last taken.
    pub reported: u64,
    /// Its value when it was last added to its network's traffic.
    pub tallied: u64,
}

impl Queue {
    pub fn new(now: Time, key: QueueKey, config: &Config) -> Self {
        let mut queue = Self {
            key,
            fresh: Fifo::EMPTY,
            bytes: 0,
            offered: 0,
            frames: 0,
            episode: EpisodeSlot::NONE,
            priority: 0,
            status: Status::Idle,
            earlier: Fifo::EMPTY,
            deficit: 0,
            excess: 0,
            bounces_lower_ttl: false,
            idle_since: now,
            deflected_at: now,
            timer: Time::NEVER,
            limits: Limits::default(),
            control: Control::new(now, key.point(), key.is_routed(), config),
            ecn: EcnMarker::default(),
            reported: 0,
            tallied: 0,
        };
        queue.reconfigure(now, config);
        queue
    }

    /// A queue whose network no longer has a rate drains with no limit.
    pub fn reconfigure(&mut self, now: Time, config: &Config) {
        let networks = &config.prefix_rates.networks;
        let network = match self.key.point() {
            CongestionPoint::Network(prefix, _) => networks.get(prefix),
            CongestionPoint::Host(host, _) if self.key.is_routed() => {
                networks.find(host).map(|(_, index)| index)
            }
            _ => None,
        };
        self.limits.set_network(now, network.copied());
        self.control.reconfigure(config);
    }

    /// Asks the CPU for the fields that a turn on the link needs.
    #[inline]
    pub fn prefetch(&self) {
        let start = std::ptr::from_ref(self).cast::<u8>();
        (0..size_of::<Self>()).step_by(64).for_each(|at| prefetch(start.wrapping_add(at)));
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.frames == 0
    }

    /// The list whose packets leave next.
    #[inline(always)]
    pub fn next_list(&mut self) -> &mut Fifo {
        if self.earlier.is_empty() { &mut self.fresh } else { &mut self.earlier }
    }
}
