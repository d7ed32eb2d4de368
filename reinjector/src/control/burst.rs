//! Lets a queue send several packets on one decision of its controllers.
//!
//! A burst is only a shortcut. Its allowance covers no packet that the controllers would hold back
//! if they were asked about each, and afterwards they are in the state that they would then have.

use spillway::units::Time;

/// How much a queue may send without asking its controllers again. All lengths are frame bytes.
#[derive(Clone, Copy)]
pub(crate) struct Allowance {
    /// A packet may start while the burst is shorter than this.
    pub start_before: u64,
    /// With its last packet, the burst may be no longer than this.
    pub end_by: u64,
    /// The length that every packet must have, if a controller has worked out its pace for one.
    pub packet_len: Option<u64>,
}

impl Allowance {
    pub const UNLIMITED: Self = Self { start_before: u64::MAX, end_by: u64::MAX, packet_len: None };

    /// Whether a packet of `len` bytes may follow what `burst` has sent.
    #[inline(always)]
    pub fn covers(&self, burst: &Burst, len: u64) -> bool {
        burst.bytes < self.start_before
            && burst.bytes + len <= self.end_by
            && self.packet_len.is_none_or(|it| it == len)
    }
}

/// What a burst has sent.
#[derive(Clone, Copy)]
pub(crate) struct Burst {
    pub packets: usize,
    pub frames: usize,
    /// Its frame bytes, and its bytes from the IP headers on.
    pub bytes: u64,
    pub ip_bytes: u64,
    /// When the packet that has waited longest arrived.
    pub oldest: Time,
}

impl Burst {
    pub fn new(now: Time) -> Self {
        Self { packets: 0, frames: 0, bytes: 0, ip_bytes: 0, oldest: now }
    }
}
