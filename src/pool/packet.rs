//! A [`Packet`] is the handle that owns a packet's frames and records where its bytes lie.
//!
//! The handle alone describes a packet of one frame or two, and holds their addresses much as the
//! kernel's descriptors do. A longer packet also uses its frames' slots (see `slots.rs`). That is
//! slower, because slots are rarely in the CPU's cache and their cache lines are shared between
//! cores.

use super::Pool;
use super::slots::NONE;
use std::num::NonZeroU32;

pub(super) const NO_POOL: NonZeroU32 = NonZeroU32::MAX;
const ONE_FRAME: u32 = 1 << 16;
/// From this [`Packet::size`] on, the frames after the first are described by their slots.
const IN_SLOTS: u32 = 3 * ONE_FRAME;

/// A packet in a [`Pool`]: a short chain of frames.
///
/// Every packet must be given to a port or to [`Cache::free`](super::Cache::free). Dropping it
/// leaks its frames.
#[derive(Debug)]
#[must_use = "a packet that is neither sent nor freed leaks its frames"]
pub struct Packet {
    pub(super) first: Span,
    /// With two frames, the second one's span. With one frame, a span in it that ends where `first`
    /// does. With more, the number of the second frame in place of a span.
    pub(super) last: Span,
    pub(super) pool: NonZeroU32,
    /// Bits 31..16: the number of frames. Bits 15..0: the length on the wire.
    size: u32,
}

/// Some bytes within one frame. Bits 63..16 are their offset in the pool, and bits 15..0 are their
/// length. Even the offset of an empty span lies within its frame.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Span(u64);

impl Span {
    /// `len` must be below 2¹⁶. Only the low 48 bits of `address` count.
    #[inline(always)]
    pub fn new(address: u64, len: u32) -> Self {
        Self(address << 16 | u64::from(len))
    }

    #[inline(always)]
    pub fn address(self) -> usize {
        (self.0 >> 16) as usize
    }

    #[inline(always)]
    pub fn len(self) -> usize {
        (self.0 & 0xffff) as usize
    }
}

/// The part of a packet that is in one frame. The frame lies within the pool, and the `len` bytes
/// at `offset` lie within that frame.
#[derive(Clone, Copy)]
pub(super) struct Segment {
    pub frame: u32,
    pub offset: usize,
    pub len: usize,
}

/// A handle that owns no frame, and belongs to no pool. It fills the unused places of a table
/// of packets. Any attempt to reach its bytes, to send it or to free it panics.
impl Default for Packet {
    #[inline(always)]
    fn default() -> Self {
        Self { first: Span(0), last: Span(0), pool: NO_POOL, size: 0 }
    }
}

impl Packet {
    /// Moves the packet out of a table. What stays behind belongs to no pool, like the default.
    #[inline(always)]
    pub fn take(&mut self) -> Self {
        Self { pool: std::mem::replace(&mut self.pool, NO_POOL), ..*self }
    }

    /// Its length on the wire.
    #[inline(always)]
    pub fn wire_len(&self) -> usize {
        (self.size & 0xffff) as usize
    }

    /// How many frames it takes up.
    #[inline(always)]
    pub fn frames(&self) -> usize {
        (self.size >> 16) as usize
    }

    #[inline(always)]
    pub(super) fn is_in_slots(&self) -> bool {
        self.size >= IN_SLOTS
    }

    /// Makes a packet of one frame report `wire_len`, which is at least the length that is stored.
    pub(super) fn with_wire_len(self, wire_len: usize) -> Self {
        assert!(self.frames() == 1 && (self.wire_len()..=0xffff).contains(&wire_len));
        Self { size: ONE_FRAME | wire_len as u32, ..self }
    }

    /// Takes `len` bytes off the front of the first frame, and returns what is left there.
    #[inline(always)]
    pub(super) fn strip(&mut self, len: usize) -> Span {
        if len < self.first.len() {
            self.first.0 += len as u64 * 0xffff;
        } else {
            std::hint::cold_path();
            assert!(len == self.first.len(), "only the first frame can be stripped");
            // The end of the bytes may be the start of the next frame, so stop just before it.
            self.first = Span::new((self.first.address() + len.saturating_sub(1)) as u64, 0);
            self.last = if self.frames() == 1 { self.first } else { self.last };
        }
        self.size -= len as u32;
        self.first
    }
}

/// A packet that is being put together, frame by frame.
#[derive(Default)]
pub(crate) struct Chain {
    packet: Option<Packet>,
    last: u32,
}

impl Chain {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.packet.is_none()
    }

    /// Adds the `len` bytes at `offset` in `frame`.
    ///
    /// # Safety
    /// The caller owns `frame` of `pool`, and gives it up.
    #[inline]
    pub unsafe fn push(&mut self, pool: &Pool, frame: u32, offset: usize, len: usize) {
        assert!(
            offset + len <= pool.frame_len && (frame as usize) < pool.frames(),
            "a segment must lie within its frame"
        );
        let segment = Segment { frame, offset: offset.min(pool.frame_len - 1), len };
        // SAFETY: the frames are the caller's and the chain's, and each span has been checked.
        self.packet = Some(unsafe {
            match self.packet.take() {
                None => pool.packet_of([pool.span(segment)]),
                Some(packet) if packet.frames() == 1 => {
                    pool.packet_of([packet.first, pool.span(segment)])
                }
                Some(packet) => pool.append(packet, self.last, segment),
            }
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
    /// The packet that consists of one span or two.
    ///
    /// # Safety
    /// Each span lies within its own frame of this pool. The caller owns those, and gives them up.
    /// Only a debug build checks the spans, since a check would take a division for each.
    #[inline(always)]
    pub(crate) unsafe fn packet_of<const N: usize>(&self, spans: [Span; N]) -> Packet {
        const { assert!(N == 1 || N == 2) };
        debug_assert!(spans.iter().map(|span| self.segment(*span)).all(|it| {
            it.offset + it.len <= self.frame_len && (it.frame as usize) < self.frames()
        }));
        let size = spans.iter().map(|span| ONE_FRAME + span.len() as u32).sum();
        Packet { first: spans[0], last: spans[N - 1], pool: self.id, size }
    }

    #[inline(always)]
    pub(super) fn span(&self, Segment { frame, offset, len }: Segment) -> Span {
        Span::new((frame as usize * self.frame_len + offset) as u64, len as u32)
    }

    #[inline(always)]
    fn segment(&self, span: Span) -> Segment {
        let (frame, offset) = self.locate(span.address() as u64);
        Segment { frame, offset, len: span.len() }
    }

    #[inline(always)]
    pub(super) fn first_segment(&self, packet: &Packet) -> Segment {
        self.view().check(packet);
        self.segment(packet.first)
    }

    /// Extends the packet by `len` bytes into its headroom.
    pub(super) fn extend_front(&self, packet: &mut Packet, len: usize) {
        assert!(
            self.reserved + len <= self.first_segment(packet).offset,
            "the headroom is used up"
        );
        assert!(packet.wire_len() + len <= 0xffff, "no frame is that long");
        packet.first.0 -= len as u64 * 0xffff;
        packet.size += len as u32;
    }

    /// The packet's spans, in order. The next span is looked up before the current one is yielded,
    /// so the caller may give the current frame away.
    #[inline(always)]
    pub(super) fn each_span(&self, packet: &Packet) -> impl Iterator<Item = Span> + use<'_> {
        self.view().check(packet);
        let in_slots =
            self.slots.chain(if packet.is_in_slots() { packet.last.0 as u32 } else { NONE });
        let in_slots = in_slots.map(|frame| {
            let (offset, len) = self.slots.get(frame).span();
            self.span(Segment { frame, offset, len })
        });
        [packet.first]
            .into_iter()
            .chain((packet.frames() == 2).then_some(packet.last))
            .chain(in_slots)
    }

    /// Consumes the packet and gives its frames away, in order. `take` gets each span, and whether
    /// it is the last.
    #[inline(always)]
    pub(crate) fn split(&self, packet: Packet, mut take: impl FnMut(Span, bool)) {
        match packet.frames() {
            1 => take(self.view().split_into_spans::<1>(packet)[0], true),
            frames => {
                (1..).zip(self.each_span(&packet)).for_each(|(count, it)| take(it, count == frames))
            }
        }
    }

    /// Cuts the packet to `len` bytes. `free` gets the frames that it no longer owns.
    pub(super) fn cut(&self, packet: &mut Packet, len: usize, mut free: impl FnMut(u32)) {
        let (mut chain, mut left) = (Chain::default(), len);
        for Segment { frame, offset, len } in self.each_span(packet).map(|span| self.segment(span))
        {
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

    /// Adds `segment` to a packet of two frames or more, after the frame `last`.
    fn append(&self, packet: Packet, last: u32, segment: Segment) -> Packet {
        assert!(packet.wire_len() + segment.len <= 0xffff, "no frame is that long");
        assert!(packet.frames() < 0xffff, "no packet has that many frames");
        let mut second = packet.last;
        if !packet.is_in_slots() {
            let Segment { offset, len, .. } = self.segment(second);
            self.slots.get(last).set_span(offset, len);
            second = Span(last.into());
        }
        self.slots.get(last).set_next(segment.frame);
        self.slots.get(segment.frame).set_span(segment.offset, segment.len);
        self.slots.get(segment.frame).set_next(NONE);
        Packet { last: second, size: packet.size + ONE_FRAME + segment.len as u32, ..packet }
    }
}
