//! A [`Packet`] is the handle that owns a packet's frames and records where its bytes lie.
//!
//! The handle alone describes a packet of one frame, or of two frames as the kernel fills them. Any
//! other packet also uses its frames' slots (see `slots.rs`). That is slower, because slots are
//! rarely in the CPU's cache and their cache lines are shared between cores.

use super::slots::NONE;
use super::{HEADROOM, Pool};
use std::num::NonZeroU32;

/// A flag in [`Packet::size`]: the frames after the first are described by their slots.
const IN_SLOTS: u32 = 1 << 31;
const ONE_FRAME: u32 = 1 << 16;

/// A packet in a [`Pool`]: a short chain of frames.
///
/// Every packet must be given to a port or to [`Cache::free`](super::Cache::free). Dropping it
/// leaks its frames.
#[derive(Debug)]
#[must_use = "a packet that is neither sent nor freed leaks its frames"]
pub struct Packet {
    // Every field is 32 bits wide: a load that spans two narrower stores would stall the processor.
    pool: NonZeroU32,
    first: u32,
    second: u32,
    /// Bits 31..16: the offset of the bytes in the first frame. Bits 15..0: their length there.
    head: u32,
    /// Bit 31: [`IN_SLOTS`]. Bits 30..16: the number of frames. Bits 15..0: the length on the wire.
    size: u32,
}

/// The part of a packet that is in one frame. The frame lies within the pool, and the `len` bytes
/// at `offset` lie within that frame.
#[derive(Clone, Copy)]
pub(super) struct Segment {
    pub frame: u32,
    pub offset: usize,
    pub len: usize,
}

impl Packet {
    /// Its length on the wire.
    #[inline(always)]
    pub fn wire_len(&self) -> usize {
        (self.size & 0xffff) as usize
    }

    /// How many frames it takes up.
    #[inline(always)]
    pub fn frames(&self) -> usize {
        ((self.size & !IN_SLOTS) >> 16) as usize
    }

    #[inline(always)]
    fn first_segment(&self) -> Segment {
        Segment {
            frame: self.first,
            offset: (self.head >> 16) as usize,
            len: (self.head & 0xffff) as usize,
        }
    }

    /// The second segment of a packet that has two frames and does not use slots.
    #[inline(always)]
    fn second_segment(&self) -> Segment {
        Segment {
            frame: self.second,
            offset: HEADROOM,
            len: self.wire_len() - self.first_segment().len,
        }
    }

    /// Makes a packet of one frame report `wire_len`, which is at least the length that is stored.
    pub(super) fn with_wire_len(self, wire_len: usize) -> Self {
        assert!(self.second == NONE && (self.wire_len()..=0xffff).contains(&wire_len));
        Self { size: ONE_FRAME | wire_len as u32, ..self }
    }

    /// Moves the packet's start within its first frame. A positive `by` strips bytes, and a
    /// negative one extends the packet into its headroom.
    #[inline(always)]
    pub(super) fn move_start(&mut self, by: isize) {
        let Segment { offset, len, .. } = self.first_segment();
        assert!(by <= len as isize, "only the first frame can be stripped");
        assert!(-by <= offset as isize, "the headroom is used up");
        assert!(self.wire_len() as isize - by <= 0xffff, "no frame is that long");
        self.head = self.head.wrapping_add_signed(by as i32 * 0xffff);
        self.size = self.size.wrapping_add_signed(-by as i32);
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
    #[inline(always)]
    pub unsafe fn push(&mut self, pool: &Pool, frame: u32, offset: usize, len: usize) {
        assert!(
            offset + len <= pool.frame_len && (frame as usize) < pool.frames(),
            "a segment must lie within its frame"
        );
        let size = ONE_FRAME | len as u32;
        self.packet = Some(match self.packet.take() {
            None => Packet {
                pool: pool.id,
                first: frame,
                second: NONE,
                head: (offset << 16 | len) as u32,
                size,
            },
            Some(packet) if packet.second == NONE && offset == HEADROOM => {
                Packet { second: frame, size: packet.size + size, ..packet }
            }
            Some(packet) => pool.append(packet, self.last, Segment { frame, offset, len }),
        });
        self.last = frame;
    }

    /// Returns the packet built so far, and leaves the chain empty.
    #[inline(always)]
    pub fn finish(&mut self) -> Option<Packet> {
        self.packet.take()
    }
}

impl Pool {
    /// Every use of a handle calls this first, so a handle from another pool panics before it can
    /// reach any memory.
    #[inline(always)]
    pub(super) fn first_segment(&self, packet: &Packet) -> Segment {
        assert!(packet.pool == self.id, "the packet belongs to another pool");
        packet.first_segment()
    }

    #[inline(always)]
    pub(super) fn last_segment(&self, packet: &Packet) -> Segment {
        match self.first_segment(packet) {
            first if packet.second == NONE => first,
            _ if packet.size & IN_SLOTS == 0 => packet.second_segment(),
            first => self.segments_in_slots(packet.second).last().unwrap_or(first),
        }
    }

    /// The packet's segments, in order. The next segment is looked up before the current one is
    /// yielded, so the caller may give the current frame away.
    #[inline(always)]
    pub(super) fn each_segment(&self, packet: &Packet) -> impl Iterator<Item = Segment> + use<'_> {
        let is_in_slots = packet.size & IN_SLOTS != 0;
        let second = (!is_in_slots && packet.second != NONE).then(|| packet.second_segment());
        [self.first_segment(packet)]
            .into_iter()
            .chain(second)
            .chain(self.segments_in_slots(if is_in_slots { packet.second } else { NONE }))
    }

    /// Consumes the packet and gives its frames away. `take` gets each segment, and whether it is
    /// the last.
    #[inline(always)]
    pub(super) fn split_into_segments(&self, packet: Packet, mut take: impl FnMut(Segment, bool)) {
        take(self.first_segment(&packet), packet.second == NONE);
        if packet.size & IN_SLOTS != 0 {
            (2..)
                .zip(self.segments_in_slots(packet.second))
                .for_each(|(count, it)| take(it, count == packet.frames()));
        } else if packet.second != NONE {
            take(packet.second_segment(), true);
        }
    }

    /// Cuts the packet to `len` bytes. `free` gets the frames that it no longer owns.
    pub(super) fn cut(&self, packet: &mut Packet, len: usize, mut free: impl FnMut(u32)) {
        let (mut chain, mut left) = (Chain::default(), len);
        for Segment { frame, offset, len } in self.each_segment(packet) {
            if left == 0 && chain.packet.is_some() {
                free(frame);
            } else {
                // SAFETY: the frame was the packet's, whose handle is replaced below.
                unsafe { chain.push(self, frame, offset, len.min(left)) };
                left -= len.min(left);
            }
        }
        *packet = chain.finish().expect("its first frame stays");
    }

    /// Adds `segment` after the frame `last`. From then on the packet is described by slots.
    #[inline(always)]
    fn append(&self, packet: Packet, last: u32, segment: Segment) -> Packet {
        assert!(packet.wire_len() + segment.len <= 0xffff, "no frame is that long");
        if packet.second != NONE {
            if packet.size & IN_SLOTS == 0 {
                self.slots.get(last).set_span(HEADROOM, packet.second_segment().len);
            }
            self.slots.get(last).set_next(segment.frame);
        }
        self.slots.get(segment.frame).set_span(segment.offset, segment.len);
        self.slots.get(segment.frame).set_next(NONE);
        let second = if packet.second == NONE { segment.frame } else { packet.second };
        Packet { second, size: (packet.size + ONE_FRAME + segment.len as u32) | IN_SLOTS, ..packet }
    }

    #[inline]
    fn segments_in_slots(&self, first: u32) -> impl Iterator<Item = Segment> {
        self.slots.chain(first).map(|frame| {
            let (offset, len) = self.slots.get(frame).span();
            Segment { frame, offset, len }
        })
    }
}
