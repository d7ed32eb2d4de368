//! Lets a queue send a train: several packets back to back, on one decision of its controllers.
//!
//! A train is only a shortcut. Its allowance covers no packet that the controllers would hold back
//! if they were asked about each, and afterwards they are in the state that they would then have.

use spillway::units::Time;

/// How much a queue may send without asking its controllers again. All lengths are frame bytes.
#[derive(Clone, Copy)]
pub(crate) struct Allowance {
    /// A packet may start while the train is shorter than this.
    pub start_before: u64,
    /// With its last packet, the train may be no longer than this.
    pub end_by: u64,
    /// The length that every packet must have, if a controller has worked out its pace for one.
    pub packet_len: Option<u64>,
}

impl Allowance {
    pub const UNLIMITED: Self = Self { start_before: u64::MAX, end_by: u64::MAX, packet_len: None };

    /// Whether a packet of `len` bytes may follow what `train` has sent.
    #[inline(always)]
    pub fn covers(&self, train: &Train, len: u64) -> bool {
        train.bytes < self.start_before
            && train.bytes + len <= self.end_by
            && self.packet_len.is_none_or(|it| it == len)
    }
}

/// What a train has sent.
#[derive(Clone, Copy)]
pub(crate) struct Train {
    pub packets: usize,
    pub frames: usize,
    /// Its frame bytes, and its bytes from the IP headers on.
    pub bytes: u64,
    pub ip_bytes: u64,
    /// When the packet that has waited longest arrived.
    pub oldest: Time,
}

impl Train {
    pub fn new(now: Time) -> Self {
        Self { packets: 0, frames: 0, bytes: 0, ip_bytes: 0, oldest: now }
    }
}
