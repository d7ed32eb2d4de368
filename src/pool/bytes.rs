//! Reading and editing the bytes of a packet that is in the pool.

use super::packet::Segment;
use super::{Chain, Packet, Pool};
use std::slice;

impl Pool {
    /// The bytes in the packet's first frame, where its headers are.
    #[inline(always)]
    pub fn head<'a>(&'a self, packet: &'a Packet) -> &'a [u8] {
        self.view().head(packet)
    }

    /// Like [`Pool::head`], but the bytes can be written.
    #[inline(always)]
    pub fn head_mut<'a>(&'a self, packet: &'a mut Packet) -> &'a mut [u8] {
        self.view().head_mut(packet)
    }

    /// All the packet's bytes, as one slice for each frame.
    #[inline]
    pub fn segments<'a>(&'a self, packet: &'a Packet) -> impl Iterator<Item = &'a [u8]> {
        // SAFETY: `packet` owns the spans, and is borrowed.
        self.each_span(packet).map(|span| unsafe { self.view().bytes(span) })
    }

    /// Replaces what `out` holds with the packet's bytes.
    pub fn copy_out(&self, packet: &Packet, out: &mut Vec<u8>) {
        out.clear();
        self.segments(packet).for_each(|segment| out.extend_from_slice(segment));
    }

    /// The `N` bytes at `offset`, which may straddle frames. Bytes past the end read as zero.
    #[inline]
    pub fn read<const N: usize>(&self, packet: &Packet, offset: usize) -> [u8; N] {
        let tail = self.segments(packet).last().unwrap_or_default();
        match (offset + tail.len())
            .checked_sub(packet.wire_len())
            .and_then(|at| tail.get(at..)?.first_chunk())
        {
            Some(whole) => *whole,
            None => gather(self.segments(packet), offset),
        }
    }

    /// Takes `len` bytes off the front of the packet's first frame, by moving an offset.
    #[inline(always)]
    pub fn strip(&self, packet: &mut Packet, len: usize) {
        self.view().strip(packet, len);
    }

    /// Puts `bytes` in front of the packet, in its headroom. A packet arrives with 256 bytes of
    /// headroom, or 128 under DPDK.
    pub fn prepend(&self, packet: &mut Packet, bytes: &[u8]) {
        self.extend_front(packet, bytes.len());
        self.head_mut(packet)[..bytes.len()].copy_from_slice(bytes);
    }

    /// Asks the CPU to fetch the packet's headers and its last bytes, where the ICRC is.
    #[inline(always)]
    pub fn prefetch(&self, packet: &Packet) {
        self.view().prefetch_head(packet);
        self.view().prefetch_tail(packet);
    }

    /// Copies `parts`, whose lengths add up to `left` bytes, into frames taken from `frames`, laid
    /// out as the kernel lays out a received packet. Returns `None`, and takes nothing, if `frames`
    /// has too few.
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
        let (mut chain, mut part) = (Chain::default(), &[][..]);
        for frame in frames.drain(kept..).rev() {
            let len = left.min(self.frame_len - self.headroom);
            left -= len;
            // SAFETY: the caller owned the frame, and it has now left `frames`.
            unsafe { chain.push(self, frame, self.headroom, len) };
            // SAFETY: the frame belongs to `chain`, which nothing else can reach yet.
            let mut room = unsafe {
                slice::from_raw_parts_mut(
                    self.start_of(Segment { frame, offset: self.headroom, len }),
                    len,
                )
            };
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

    #[inline(always)]
    pub(super) fn start_of(&self, segment: Segment) -> *mut u8 {
        self.memory.start().wrapping_add(segment.frame as usize * self.frame_len + segment.offset)
    }
}

#[cold]
fn gather<'a, const N: usize>(segments: impl Iterator<Item = &'a [u8]>, offset: usize) -> [u8; N] {
    let mut bytes = segments.flatten().skip(offset);
    std::array::from_fn(|_| bytes.next().copied().unwrap_or(0))
}
