//! Reading and editing the bytes of a packet that is in the pool.

use super::packet::Segment;
use super::{Chain, Packet, Pool};
use crate::sys::prefetch;
use std::slice;

impl Pool {
    /// The bytes in the packet's first frame, where its headers are.
    #[inline(always)]
    pub fn head<'a>(&'a self, packet: &'a Packet) -> &'a [u8] {
        // SAFETY: `packet` owns the segment, and is borrowed.
        unsafe { self.bytes(self.first_segment(packet)) }
    }

    /// Like [`Pool::head`], but the bytes can be written.
    #[inline(always)]
    pub fn head_mut<'a>(&'a self, packet: &'a mut Packet) -> &'a mut [u8] {
        let segment = self.first_segment(packet);
        // SAFETY: as in `head`, and the borrow of `packet` is exclusive.
        unsafe { slice::from_raw_parts_mut(self.start_of(segment), segment.len) }
    }

    /// All the packet's bytes, as one slice for each frame.
    #[inline]
    pub fn segments<'a>(&'a self, packet: &'a Packet) -> impl Iterator<Item = &'a [u8]> {
        // SAFETY: as in `head`.
        self.each_segment(packet).map(|segment| unsafe { self.bytes(segment) })
    }

    /// Replaces what `out` holds with the packet's bytes.
    pub fn copy_out(&self, packet: &Packet, out: &mut Vec<u8>) {
        out.clear();
        self.segments(packet).for_each(|segment| out.extend_from_slice(segment));
    }

    /// The `N` bytes at `offset`, which may straddle frames. Bytes past the end read as zero.
    #[inline(always)]
    pub fn read<const N: usize>(&self, packet: &Packet, offset: usize) -> [u8; N] {
        // SAFETY: as in `head`.
        let tail = unsafe { self.bytes(self.last_segment(packet)) };
        match (offset + tail.len())
            .checked_sub(packet.wire_len())
            .and_then(|at| tail.get(at..)?.first_chunk())
        {
            Some(whole) => *whole,
            None => gather(self.segments(packet), offset),
        }
    }

    /// The packet's last `N` bytes. This is faster than [`Pool::read`].
    #[doc(hidden)]
    #[inline(always)]
    pub fn read_last<const N: usize>(&self, packet: &Packet) -> [u8; N] {
        // SAFETY: as in `head`.
        match unsafe { self.bytes(self.last_segment(packet)) }.last_chunk() {
            Some(whole) => *whole,
            None => gather(self.segments(packet), packet.wire_len().saturating_sub(N)),
        }
    }

    /// Takes `len` bytes off the front of the packet's first frame, by moving an offset.
    #[inline(always)]
    pub fn strip(&self, packet: &mut Packet, len: usize) {
        self.first_segment(packet);
        packet.move_start(len.min(u16::MAX.into()) as isize);
    }

    /// Puts `bytes` in front of the packet, in its headroom. A packet arrives with 256 bytes of
    /// headroom.
    pub fn prepend(&self, packet: &mut Packet, bytes: &[u8]) {
        packet.move_start(-(bytes.len() as isize));
        self.head_mut(packet)[..bytes.len()].copy_from_slice(bytes);
    }

    /// Asks the CPU to fetch the packet's headers and its last bytes, where the ICRC is.
    #[inline(always)]
    pub fn prefetch(&self, packet: &Packet) {
        let (head, tail) = (self.start_of(self.first_segment(packet)), self.last_segment(packet));
        for line in [
            head,
            head.wrapping_add(64),
            self.start_of(tail).wrapping_add(tail.len).wrapping_sub(1),
        ] {
            prefetch(line);
        }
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

    /// Consumes the packet and passes its frames to `take`, in order. For each frame, `take` gets
    /// the offset of its bytes in the pool, their length, and whether the frame is the last. The
    /// offset always lies within that frame.
    #[inline(always)]
    pub(crate) fn split_into_descriptors(
        &self,
        packet: Packet,
        mut take: impl FnMut(usize, usize, bool),
    ) {
        self.split_into_segments(
            packet,
            #[inline(always)]
            |it, is_last| {
                // If every byte up to the frame's end was stripped, the offset points into the next
                // frame. The kernel would then complete the wrong frame, so clamp the offset.
                let offset = it.offset.min(self.frame_len - 1);
                take(it.frame as usize * self.frame_len + offset, it.len, is_last)
            },
        );
    }

    #[inline(always)]
    pub(super) fn start_of(&self, segment: Segment) -> *mut u8 {
        self.memory.start().wrapping_add(segment.frame as usize * self.frame_len + segment.offset)
    }

    /// # Safety
    /// The segment is of a packet of this pool, which stays borrowed while its bytes are.
    #[inline(always)]
    unsafe fn bytes(&self, segment: Segment) -> &[u8] {
        // SAFETY: a segment lies within the mapping.
        unsafe { slice::from_raw_parts(self.start_of(segment), segment.len) }
    }
}

#[cold]
fn gather<'a, const N: usize>(segments: impl Iterator<Item = &'a [u8]>, offset: usize) -> [u8; N] {
    let mut bytes = segments.flatten().skip(offset);
    std::array::from_fn(|_| bytes.next().copied().unwrap_or(0))
}
