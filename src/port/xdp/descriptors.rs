//! Turns the kernel's descriptors into packets, and packets into descriptors. Nearly every packet has
//! one descriptor or two, and those cases work on slices of the rings with no state between packets.

use super::ring::Producer;
use crate::pool::{Chain, Packet, Pool, Span};
use rustix::net::xdp::{XSK_UNALIGNED_BUF_OFFSET_SHIFT, XdpDesc, XdpDescOptions};
use std::ops::Range;
use std::vec::Drain;

/// Set in every descriptor of a packet but its last.
pub(super) const CONTINUED: XdpDescOptions = XdpDescOptions::XDP_PKT_CONTD;

/// A received descriptor has a frame's address, with an offset in the top 16 bits. The low 48 bits of
/// this are their sum.
#[inline(always)]
fn address(descriptor: &XdpDesc) -> u64 {
    descriptor.addr.wrapping_add(descriptor.addr >> XSK_UNALIGNED_BUF_OFFSET_SHIFT)
}

#[inline(always)]
fn span(descriptor: &XdpDesc) -> Span {
    Span::new(address(descriptor), descriptor.len)
}

#[inline(always)]
fn descriptor(span: Span, is_last: bool) -> XdpDesc {
    let options = if is_last { XdpDescOptions::empty() } else { CONTINUED };
    XdpDesc { addr: span.address() as u64, len: span.len() as u32, options }
}

/// Adds packets to `arrived` until it has `end`, and returns how many descriptors that took. If the
/// descriptors end within a packet, its first frames wait in `partial` for the next call.
///
/// # Safety
/// The descriptors are from the receive ring of a socket on `pool`, and are passed only once.
#[inline(never)]
pub(super) unsafe fn assemble(
    pool: &Pool,
    descriptors: &[XdpDesc],
    partial: &mut Chain,
    arrived: &mut Vec<Packet>,
    end: usize,
) -> usize {
    let is_last = |it: &XdpDesc| !it.options.contains(CONTINUED);
    let mut rest = descriptors;
    while arrived.len() < end {
        if partial.is_empty() {
            let (free, mut count) = (end - arrived.len(), 0);
            arrived.reserve(free);
            for slot in &mut arrived.spare_capacity_mut()[..free] {
                let packet;
                // SAFETY: the kernel has given these frames back, and keeps each span in its frame.
                (packet, rest) = unsafe {
                    match rest {
                        [only, rest @ ..] if is_last(only) => (pool.packet_of([span(only)]), rest),
                        [first, last, rest @ ..] if is_last(last) => {
                            (pool.packet_of([span(first), span(last)]), rest)
                        }
                        _ => break,
                    }
                };
                slot.write(packet);
                count += 1;
            }
            // SAFETY: that many slots have just been written.
            unsafe { arrived.set_len(arrived.len() + count) };
        }
        let Some(next) = rest.first().filter(|_| arrived.len() < end) else { break };
        let (frame, offset) = pool.locate(span(next).address() as u64);
        // SAFETY: as above.
        unsafe { partial.push(pool, frame, offset, next.len as usize) };
        arrived.extend(is_last(next).then(|| partial.finish()).flatten());
        rest = &rest[1..];
    }
    descriptors.len() - rest.len()
}

/// Asks the CPU for the headers of these `packets` among those in `descriptors`.
#[inline]
pub(super) fn prefetch_headers(pool: &Pool, descriptors: &[XdpDesc], packets: Range<usize>) {
    // This takes every packet to have as many frames as the first. A wrong guess does no harm.
    let frames =
        1 + usize::from(descriptors.first().is_some_and(|it| it.options.contains(CONTINUED)));
    let (pool, end) = (pool.view(), descriptors.len().min(packets.end.saturating_mul(frames)));
    let wanted = descriptors.get(packets.start.saturating_mul(frames)..end).unwrap_or_default();
    wanted.iter().step_by(frames).for_each(|it| {
        pool.prefetch_start(address(it) as usize % (1 << XSK_UNALIGNED_BUF_OFFSET_SHIFT))
    });
}

/// Moves `packets` into the transmit ring for as long as they fit in `room` descriptors. Returns how
/// many descriptors they took.
#[inline(never)]
pub(super) fn queue(
    pool: &Pool,
    packets: &mut Drain<'_, Packet>,
    ring: &mut Producer<XdpDesc>,
    room: usize,
) -> usize {
    let mut used = 0;
    loop {
        used += ring.fill(|free| {
            let len = free.len().min(room - used);
            match packets.as_slice().first().map(Packet::frames) {
                Some(1) => write_all::<1>(pool, packets, &mut free[..len]),
                _ => write_all::<2>(pool, packets, &mut free[..len]),
            }
        });
        let frames = packets.as_slice().first().map(Packet::frames).filter(|it| used + it <= room);
        let Some((frames, packet)) = frames.and_then(|it| Some((it, packets.next()?))) else {
            return used;
        };
        pool.split(packet, |span, is_last| ring.push(descriptor(span, is_last)));
        used += frames;
    }
}

/// Writes the leading packets that have `N` frames each into `free`, as many as fit. Returns how many
/// descriptors they took.
#[inline(never)]
fn write_all<const N: usize>(
    pool: &Pool,
    packets: &mut Drain<'_, Packet>,
    free: &mut [XdpDesc],
) -> usize {
    let (pool, mut written) = (pool.view(), 0);
    for descriptors in free.as_chunks_mut::<N>().0 {
        let has_n = packets.as_slice().first().is_some_and(|packet| packet.frames() == N);
        let Some(packet) = has_n.then(|| packets.next()).flatten() else { break };
        let spans = pool.split_into_spans::<N>(packet);
        *descriptors = std::array::from_fn(|index| descriptor(spans[index], index == N - 1));
        written += N;
    }
    written
}
