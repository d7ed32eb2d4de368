//! Estimates how many of the packets sent on a packet socket are still in the kernel.
//!
//! The kernel reports only the bytes that it has charged to the socket, so the estimate divides
//! those by the average charge for a packet.

use std::cell::Cell;

/// The kernel's charge for a frame, in bytes: it adds `OVERHEAD` to the length, rounds up to a
/// power of two, takes at least `LEAST`, and adds `SK_BUFF` for its `sk_buff`.
const OVERHEAD: usize = 384;
const LEAST: usize = 704;
const SK_BUFF: usize = 256;

/// The number of packets sent since the kernel was last seen to have none, and the estimated bytes
/// that it charged for them.
#[derive(Default)]
pub(super) struct InKernel(Cell<(u64, u64)>);

impl InKernel {
    #[inline]
    pub fn on_sent(&mut self, len: usize) {
        let (packets, charged) = self.0.get_mut();
        *packets += 1;
        *charged += ((len + OVERHEAD).next_power_of_two().max(LEAST) + SK_BUFF) as u64;
    }

    /// The estimate. `charged_now` returns the bytes that are charged to the socket, and is called
    /// only if the kernel may still have packets.
    pub fn packets(&self, charged_now: impl FnOnce() -> u64) -> usize {
        let (packets, charged) = self.0.get();
        let bytes = if packets == 0 { 0 } else { charged_now() };
        if bytes == 0 {
            self.0.take();
            return 0;
        }
        bytes.div_ceil(charged / packets).min(packets) as usize
    }
}
