//! How many of a packet socket's packets the kernel still has.
//!
//! The kernel tells only how many bytes it has charged to the socket, so the number is an estimate.

use std::cell::Cell;

/// What the kernel adds to a frame before it rounds up, the least that it takes, and an `sk_buff`.
const OVERHEAD: usize = 384;
const LEAST: usize = 704;
const SK_BUFF: usize = 256;

/// The packets sent since the kernel was last seen to have none, and about what it charged for them.
#[derive(Default)]
pub(super) struct InKernel(Cell<(u64, u64)>);

impl InKernel {
    #[inline]
    pub fn on_sent(&mut self, len: usize) {
        let (packets, charged) = self.0.get_mut();
        *packets += 1;
        *charged += ((len + OVERHEAD).next_power_of_two().max(LEAST) + SK_BUFF) as u64;
    }

    /// `charged_now` is asked only if the kernel may have any.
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
