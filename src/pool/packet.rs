//! The handle that owns a packet, and access to its bytes.

use super::slots::NONE;
use super::{HEADROOM, Pool};
use crate::sys::prefetch;
use std::num::NonZeroU32;
use std::slice;

/// A packet in a [`Pool`]: a short chain of frames.
///
/// It must end in a port or in [`Cache::free`](super::Cache::free). Dropping it leaks its frames.
#[derive(Debug)]
#[must_use = "a packet that is neither sent nor freed leaks its frames"]
pub struct Packet {
    pool: NonZeroU32,
    first: u32,
    len: u16,
    frames: u16,
}

impl Packet {
    /// Its length on the wire.
    #[inline]
    pub fn wire_len(&self) -> usize {
        self.len.into()
    }

    /// How many frames it takes up.
    #[inline]
    pub fn frames(&self) -> usize {
        self.frames.into()
    }
}

/// A packet that is being put together, frame by frame.
#[derive(Default)]
pub(crate) struct Chain {
    packet: Option<Packet>,
    last: u32,
}

impl Chain {
    /// Adds the `len` bytes at `offset` in `frame`.
    ///
    /// # Safety
    /// The caller owns `frame` of `pool`, and gives it up.
    #[inline]
    pub unsafe fn push(&mut self, pool: &Pool, frame: u32, offset: usize, len: usize) {
        assert!(offset + len <= pool.frame_len, "a segment must lie within its frame");
        let slot = pool.slots.get(frame);
        slot.set_span(offset, len);
        slot.set_next(NONE);
        match &mut self.packet {
            None => {
                self.packet =
                    Some(Packet { pool: pool.id, first: frame, len: len as u16, frames: 1 });
            }
            Some(packet) => {
                pool.slots.get(self.last).set_next(frame);
                packet.len = packet.len.saturating_add(len as u16);
                packet.frames += 1;
            }
        }
        self.last = frame;
    }

    /// The packet so far. The chain starts afresh.
    #[inline]
    pub fn finish(&mut self) -> Option<Packet> {
        self.packet.take()
    }
}

impl Pool {
    /// The bytes in the packet's first frame, where its headers are.
    #[inline]
    pub fn head<'a>(&'a self, packet: &'a Packet) -> &'a [u8] {
        let (start, len) = self.segment(self.first_frame(packet));
        // SAFETY: the segment lies in a frame that `packet` owns, and `packet` is borrowed.
        unsafe { slice::from_raw_parts(start, len) }
    }

    /// The same, to write to.
    #[inline]
    pub fn head_mut<'a>(&'a self, packet: &'a mut Packet) -> &'a mut [u8] {
        let (start, len) = self.segment(self.first_frame(packet));
        // SAFETY: as in `head`, and the borrow of `packet` is exclusive.
        unsafe { slice::from_raw_parts_mut(start, len) }
    }

    /// All the packet's bytes, a frame at a time.
    #[inline]
    pub fn segments<'a>(&'a self, packet: &'a Packet) -> impl Iterator<Item = &'a [u8]> {
        self.slots.chain(self.first_frame(packet)).map(|frame| {
            let (start, len) = self.segment(frame);
            // SAFETY: as in `head`; a packet owns every frame of its chain.
            unsafe { slice::from_raw_parts(start, len) }
        })
    }

    /// Replaces what `out` holds with the packet's bytes.
    pub fn copy_out(&self, packet: &Packet, out: &mut Vec<u8>) {
        out.clear();
        self.segments(packet).for_each(|segment| out.extend_from_slice(segment));
    }

    /// The `N` bytes at `offset`, which may straddle frames. Any past the end read as zero.
    #[inline]
    pub fn read<const N: usize>(&self, packet: &Packet, mut offset: usize) -> [u8; N] {
        let (mut bytes, mut filled) = ([0; N], 0);
        for segment in self.segments(packet) {
            let part = segment.get(offset..).unwrap_or_default();
            if let (0, Some(whole)) = (filled, part.first_chunk()) {
                return *whole;
            }
            let len = part.len().min(N - filled);
            bytes[filled..filled + len].copy_from_slice(&part[..len]);
            filled += len;
            offset = offset.saturating_sub(segment.len());
        }
        bytes
    }

    /// Takes `len` bytes off the front of the packet's first frame, by moving an offset.
    #[inline]
    pub fn strip(&self, packet: &mut Packet, len: usize) {
        let slot = self.slots.get(self.first_frame(packet));
        let (offset, head_len) = slot.span();
        assert!(len <= head_len, "only the first frame can be stripped");
        slot.set_span(offset + len, head_len - len);
        packet.len -= len as u16;
    }

    /// Puts `bytes` before the packet, in its headroom. A packet arrives with 256 bytes of that.
    pub fn prepend(&self, packet: &mut Packet, bytes: &[u8]) {
        let slot = self.slots.get(self.first_frame(packet));
        let (offset, head_len) = slot.span();
        assert!(bytes.len() <= offset, "the headroom is used up");
        slot.set_span(offset - bytes.len(), head_len + bytes.len());
        packet.len = packet.len.saturating_add(bytes.len() as u16);
        self.head_mut(packet)[..bytes.len()].copy_from_slice(bytes);
    }

    /// Asks the CPU to fetch the packet's headers and its last bytes, where the ICRC is.
    #[inline]
    pub fn prefetch(&self, packet: &Packet) {
        let first = self.first_frame(packet);
        let (head, _) = self.segment(first);
        let (tail, tail_len) = self.segment(self.slots.chain(first).last().unwrap_or(first));
        for line in [head, head.wrapping_add(64), tail.wrapping_add(tail_len).wrapping_sub(1)] {
            prefetch(line);
        }
    }

    /// Asks the CPU to fetch what sending the packet will read. That is none of its bytes.
    #[inline]
    pub fn prefetch_for_sending(&self, packet: &Packet) {
        prefetch(self.slots.get(packet.first));
    }

    /// Cuts the packet to `len` bytes. Returns the first of the frames that it no longer owns.
    pub(super) fn cut(&self, packet: &mut Packet, len: usize) -> u32 {
        let (mut frame, mut left) = (self.first_frame(packet), len);
        (packet.len, packet.frames) = (len as u16, 1);
        loop {
            let slot = self.slots.get(frame);
            let ((offset, frame_len), next) = (slot.span(), slot.next());
            if left <= frame_len {
                slot.set_span(offset, left);
                slot.set_next(NONE);
                return next;
            }
            (frame, left) = (next, left - frame_len);
            packet.frames += 1;
        }
    }

    /// Copies `parts`, which have `left` bytes together, into frames from `frames`, as the kernel would.
    /// Returns `None`, and takes nothing, if `frames` has too few.
    ///
    /// # Safety
    /// The caller owns every frame in `frames`.
    pub(crate) unsafe fn store<'a>(
        &self,
        mut parts: impl Iterator<Item = &'a [u8]>,
        mut left: usize,
        frames: &mut Vec<u32>,
    ) -> Option<Packet> {
        let kept = frames.len().checked_sub(self.frames_for(left))?;
        let mut part = &[][..];
        let mut chain = Chain::default();
        for frame in frames.drain(kept..).rev() {
            let len = left.min(self.frame_len - HEADROOM);
            left -= len;
            // SAFETY: the caller owned the frame, and it has now left `frames`.
            unsafe { chain.push(self, frame, HEADROOM, len) };
            // SAFETY: the frame belongs to `chain`, which nothing else can reach yet.
            let mut room = unsafe { slice::from_raw_parts_mut(self.segment(frame).0, len) };
            while !room.is_empty() {
                if part.is_empty() {
                    part = parts.next().expect("the parts were measured");
                }
                let len = part.len().min(room.len());
                room[..len].copy_from_slice(&part[..len]);
                (room, part) = (&mut room[len..], &part[len..]);
            }
        }
        chain.finish()
    }

    /// Gives the packet's frames away. `take` gets each one's offset in the pool, its length, and
    /// whether it is the last.
    #[inline]
    pub(crate) fn dismantle(&self, packet: Packet, mut take: impl FnMut(usize, usize, bool)) {
        let mut frame = self.first_frame(&packet);
        for left in (0..packet.frames).rev() {
            let ((offset, len), next) = (self.extent(frame), self.slots.get(frame).next());
            take(offset, len, left == 0);
            frame = next;
        }
    }

    /// Makes the handle of the chain that starts at `first`.
    ///
    /// # Safety
    /// The caller owns that chain, and no other handle for it exists.
    pub(super) unsafe fn packet_at(&self, first: u32) -> Packet {
        let mut packet = Packet { pool: self.id, first, len: 0, frames: 0 };
        for frame in self.slots.chain(first) {
            packet.len = packet.len.saturating_add(self.extent(frame).1 as u16);
            packet.frames += 1;
        }
        packet
    }

    /// Every use of a handle passes through here, so one from another pool reaches nothing.
    #[inline]
    pub(super) fn first_frame(&self, packet: &Packet) -> u32 {
        assert!(packet.pool == self.id, "the packet belongs to another pool");
        packet.first
    }

    #[inline]
    fn extent(&self, frame: u32) -> (usize, usize) {
        let (offset, len) = self.slots.get(frame).span();
        (frame as usize * self.frame_len + offset, len)
    }

    /// A span never leaves its frame, so this always lies within the mapping.
    #[inline]
    fn segment(&self, frame: u32) -> (*mut u8, usize) {
        let (offset, len) = self.extent(frame);
        (self.memory.start().wrapping_add(offset), len)
    }
}
