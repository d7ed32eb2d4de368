//! The operations on a packet's bytes that every packet needs.

use super::packet::Span;
use super::{Packet, Pool};
use crate::sys::prefetch;
use std::num::NonZeroU32;
use std::slice;

/// All that is needed of a [`Pool`] to reach a packet's bytes. It is small enough for a loop to keep
/// in registers. The methods are as those of the pool.
#[derive(Clone, Copy)]
pub struct PoolView<'a> {
    start: *mut u8,
    id: NonZeroU32,
    pool: &'a Pool,
}

impl Pool {
    /// A handle for loops that reach many packets' bytes.
    #[inline(always)]
    pub fn view(&self) -> PoolView<'_> {
        PoolView { start: self.memory.start(), id: self.id, pool: self }
    }
}

impl<'a> PoolView<'a> {
    /// Every use of a handle calls this first, so a handle from another pool panics before it can
    /// reach any memory.
    #[inline(always)]
    pub(super) fn check(self, packet: &Packet) {
        assert!(packet.pool == self.id, "the packet belongs to another pool");
    }

    /// # Safety
    /// The span is of a packet of this pool, which stays borrowed while its bytes are.
    #[inline(always)]
    pub(super) unsafe fn bytes(self, span: Span) -> &'a [u8] {
        // SAFETY: a packet's spans lie within the mapping.
        unsafe { slice::from_raw_parts(self.start.add(span.address()), span.len()) }
    }

    /// See [`Pool::head`].
    #[inline(always)]
    pub fn head(self, packet: &'a Packet) -> &'a [u8] {
        self.check(packet);
        // SAFETY: `packet` owns the span, and is borrowed.
        unsafe { self.bytes(packet.first) }
    }

    /// See [`Pool::head_mut`].
    #[inline(always)]
    pub fn head_mut(self, packet: &'a mut Packet) -> &'a mut [u8] {
        self.check(packet);
        // SAFETY: as in `head`, and the borrow of `packet` is exclusive.
        unsafe {
            slice::from_raw_parts_mut(self.start.add(packet.first.address()), packet.first.len())
        }
    }

    /// Strips `len` bytes as [`Pool::strip`] does, and returns the first frame's remaining bytes.
    #[inline(always)]
    pub fn strip(self, packet: &'a mut Packet, len: usize) -> &'a mut [u8] {
        self.check(packet);
        let first = packet.strip(len);
        // SAFETY: as in `head_mut`.
        unsafe { slice::from_raw_parts_mut(self.start.add(first.address()), first.len()) }
    }

    /// The last `N` bytes of a packet that has at least `N`.
    #[inline(always)]
    pub fn last_bytes<const N: usize>(self, packet: &Packet) -> [u8; N] {
        self.check(packet);
        // SAFETY: as in `head`. Unless the packet is in slots, `last` is a span of its own.
        let last = (!packet.is_in_slots()).then(|| unsafe { self.bytes(packet.last) });
        last.and_then(<[u8]>::last_chunk).copied().unwrap_or_else(|| {
            std::hint::cold_path();
            self.pool.read(packet, packet.wire_len() - N)
        })
    }

    /// Consumes a packet of `N` frames, which is one or two, and gives its frames away.
    #[inline(always)]
    pub(crate) fn split_into_spans<const N: usize>(self, packet: Packet) -> [Span; N] {
        const { assert!(N == 1 || N == 2) };
        self.check(&packet);
        assert!(packet.frames() == N);
        std::array::from_fn(|index| if index == 0 { packet.first } else { packet.last })
    }

    /// Asks the CPU for the packet's first 128 bytes.
    #[inline(always)]
    pub fn prefetch_head(self, packet: &Packet) {
        self.prefetch_start(packet.first.address());
    }

    #[inline(always)]
    pub(crate) fn prefetch_start(self, address: usize) {
        // A prefetch may have any address, so nothing is checked.
        let start = self.start.wrapping_add(address);
        prefetch(start);
        prefetch(start.wrapping_add(64));
    }

    /// Asks the CPU for what [`Self::last_bytes`] reads.
    #[inline(always)]
    pub fn prefetch_tail(self, packet: &Packet) {
        prefetch(
            self.start.wrapping_add(packet.last.address() + packet.last.len()).wrapping_sub(1),
        );
    }
}
