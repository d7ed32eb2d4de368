//! A packet socket's receive ring (`TPACKET_V2`).
//!
//! A socket's ordinary buffer is capped by `net.core.rmem_max`, which a user without root cannot
//! raise, and which one burst fills. A ring is as large as we ask.

use super::PacketSocket;
use crate::wire::ether_type;
use memmap2::{MmapOptions, MmapRaw};
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};

const BLOCK_LEN: usize = 128 << 10;
/// Room in a slot for the kernel's header, the link address and alignment.
const SLOT_OVERHEAD: usize = 96;

pub(super) struct ReceiveRing {
    map: MmapRaw,
    slot_len: usize,
    slots_per_block: usize,
    slots: usize,
    next: usize,
}

/// A frame in the ring.
pub(super) struct Received<'a> {
    pub bytes: &'a [u8],
    /// The outer VLAN tag, which the kernel always takes out of the frame.
    pub tag: Option<[u8; 4]>,
}

impl ReceiveRing {
    pub fn new(socket: &PacketSocket, packets: usize, max_frame_len: usize) -> io::Result<Self> {
        let slot_len = (max_frame_len + SLOT_OVERHEAD).next_multiple_of(libc::TPACKET_ALIGNMENT);
        let slots_per_block = BLOCK_LEN / slot_len;
        let blocks = packets.div_ceil(slots_per_block);
        let slots = blocks * slots_per_block;
        let request = libc::tpacket_req {
            tp_block_size: BLOCK_LEN as u32,
            tp_block_nr: blocks as u32,
            tp_frame_size: slot_len as u32,
            tp_frame_nr: slots as u32,
        };
        socket.set(libc::PACKET_VERSION, &(libc::tpacket_versions::TPACKET_V2 as i32))?;
        socket.set(libc::PACKET_RX_RING, &request)?;
        let map = MmapOptions::new().len(blocks * BLOCK_LEN).map_raw(socket.as_fd().as_raw_fd())?;
        Ok(Self { map, slot_len, slots_per_block, slots, next: 0 })
    }

    /// Lends the oldest frame to `take`, then gives its slot back to the kernel. Returns false if
    /// the ring was empty.
    pub fn consume(&mut self, take: impl FnOnce(Received<'_>)) -> bool {
        let (block, slot) = (self.next / self.slots_per_block, self.next % self.slots_per_block);
        let start = self.map.as_mut_ptr().wrapping_add(block * BLOCK_LEN + slot * self.slot_len);
        // SAFETY: a slot lies in the mapping and starts with its aligned status word.
        let status = unsafe { AtomicU32::from_ptr(start.cast()) };
        if status.load(Acquire) & libc::TP_STATUS_USER == 0 {
            return false;
        }
        // SAFETY: the status says that the slot is ours until we reset it.
        let (header, slot) = unsafe {
            (
                start.cast::<libc::tpacket2_hdr>().read(),
                std::slice::from_raw_parts(start, self.slot_len),
            )
        };
        let bytes = &slot[header.tp_mac.into()..][..header.tp_snaplen as usize];
        take(Received { bytes, tag: tag(&header) });
        status.store(libc::TP_STATUS_KERNEL, Release);
        self.next = (self.next + 1) % self.slots;
        true
    }
}

fn tag(header: &libc::tpacket2_hdr) -> Option<[u8; 4]> {
    let has = |flag| header.tp_status & flag != 0;
    let kind =
        if has(libc::TP_STATUS_VLAN_TPID_VALID) { header.tp_vlan_tpid } else { ether_type::VLAN };
    let tag = u32::from(kind) << 16 | u32::from(header.tp_vlan_tci);
    has(libc::TP_STATUS_VLAN_VALID).then_some(tag.to_be_bytes())
}
