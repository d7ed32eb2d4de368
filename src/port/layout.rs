//! Chooses the size of a pool's frames, and how many frames each receive ring gets.

use super::{Intake, Options};
use crate::pool::HEADROOM;
use crate::units::ByteCount;
use crate::{Error, Result};
use rustix::param::page_size;

/// The most frames that a receive ring gets, unless `--rx-ring` asks for more.
pub(super) const MAX_RING: usize = 16384;

/// The longest Ethernet frame, in bytes, that a driver gives to an XDP program without multi-buffer
/// support: a page, less the headroom and the kernel's bookkeeping. That is 3,498 bytes with pages
/// of 4 KiB. With pages of 64 KiB, as on many Arm servers, every frame fits.
pub fn max_single_buffer() -> usize {
    max_single_buffer_in(page_size())
}

pub(super) fn max_single_buffer_in(page: usize) -> usize {
    page - 598
}

/// The frame size that wastes the least memory on packets of up to `max_len` bytes.
pub(super) fn frame_len_for(max_len: usize) -> usize {
    frame_len_in(page_size(), max_len)
}

fn frame_len_in(page: usize, max_len: usize) -> usize {
    /// Two of these hold a 4,096-byte RoCE payload with its headers and a tunnel's.
    const HALF_A_FULL_PACKET: usize = 2368;
    match max_len <= max_single_buffer_in(page) {
        true => (max_len + HEADROOM).next_multiple_of(64).max(2048),
        false => HALF_A_FULL_PACKET,
    }
}

/// The frame size for zero-copy. It must divide a `page`, because a NIC cannot write across pages
/// that are not contiguous.
pub(super) fn zero_copy_frame_len(page: usize, max_len: usize) -> usize {
    (max_len + HEADROOM).next_power_of_two().clamp(2048, page)
}

/// How many frames each of `queues` receive rings gets. They hold the packets that arrive while the
/// ring's worker is stalled. Together the rings take an eighth of the pool's `frames`, or up to a
/// quarter if an eighth would give a ring fewer than 2,048. For example, the one ring on a 256 MiB
/// pool of 113,359 frames gets 14,169.
pub(super) fn receive_frames(
    frames: usize,
    frame_len: usize,
    queues: usize,
    options: &Options,
) -> Result<usize> {
    const LEAST: usize = 32;
    let (quarter, needed) = (frames / queues / 4, options.rx_ring.unwrap_or(LEAST));
    if quarter < needed {
        let size = ByteCount((needed * 4 * queues * frame_len).next_power_of_two() as u64);
        let or_else = if options.rx_ring.is_some() { ", or a smaller --rx-ring" } else { "" };
        return Err(Error::new(format!("the pool is too small to serve {queues} RX queues"))
            .fix(format!("pass --pool {} or more{or_else}", size.to_string().replace(' ', ""))));
    }
    Ok(options.rx_ring.unwrap_or(quarter.min(2048).max(quarter / 2).min(MAX_RING)))
}

/// How many packets of `len` bytes fit in a node with one RX queue, on an interface whose Ethernet
/// frames are up to `max_len` bytes long. Returns the number in the receive ring, and the number in
/// the rest of the pool. It assumes pages of 4 KiB, so that a simulation is the same everywhere.
pub fn capacity(pool: ByteCount, max_len: usize, len: usize) -> Result<(usize, usize)> {
    let frame_len = frame_len_in(4096, max_len);
    let (frames, each) = (pool.0 as usize / frame_len, len.div_ceil(frame_len - HEADROOM));
    let ring = receive_frames(frames, frame_len, 1, &Options::new(Intake::Deflected, pool))?;
    Ok((ring / each, (frames - ring) / each))
}

/// How many frames a ring that normally has `full` keeps while a pool of `frames` is nearly used
/// up. The ring shrinks then, because the node cannot hold packets in frames that wait in a ring,
/// and the kernel never gives unused frames back.
pub(super) fn frames_when_pool_low(frames: usize, queues: usize, full: usize) -> usize {
    (frames / queues / 64).max(1024).min(full)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_packet_takes_two_frames_in_small_pages_and_one_in_large_pages() {
        let sizes = |page| [frame_len_in(page, 4422), zero_copy_frame_len(page, 4422)];
        assert_eq!((sizes(4 << 10), max_single_buffer_in(4 << 10)), ([2368, 4096], 3498));
        assert_eq!(sizes(64 << 10), [4736, 8192]);
    }
}
