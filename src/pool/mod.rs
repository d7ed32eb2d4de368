//! The pool is a node's packet memory. It is cut into equal buffers called frames, and it is also
//! the memory that is registered with the kernel for AF_XDP (the UMEM). A packet longer than one
//! frame takes up several.
//!
//! Each frame has one owner at a time: the shared free list, a worker's [`Cache`], a port's ring, a
//! [`Mailbox`], or a [`Packet`]. A packet's bytes can be reached only through its
//! `Packet`, which cannot be copied, so the borrow checker rules out a double send and a double
//! free.

mod bytes;
mod cache;
mod free_list;
mod mailbox;
mod memory;
mod mpsc_list;
mod packet;
mod slots;
#[cfg(test)]
mod tests;
mod view;

pub use cache::Cache;
pub use mailbox::{Inbox, Mailbox};
pub use memory::{HugePages, Placement};
pub use packet::Packet;
pub(crate) use packet::{Chain, Span};
pub use view::PoolView;

use crate::host::MemoryBudget;
use crate::units::ByteCount;
use crate::{Error, Result};
use free_list::FreeList;
use memory::Memory;
use slots::Slots;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::sync::atomic; // The loom tests swap this import for loom's.

/// The space that the kernel leaves before the packet in every frame.
pub(crate) const HEADROOM: usize = 256;

/// The frame length and the headroom of a simulation's pool, in bytes. The headroom has room for
/// the longest tunnel header.
const ABRIDGED: (usize, usize) = (192, 80);

/// Equal frames in one mapping, shared by all workers.
pub struct Pool {
    /// Every packet carries its pool's id, so that a packet of another pool is detected.
    id: NonZeroU32,
    memory: Memory,
    frame_len: usize,
    /// Where in a frame a packet is stored or received.
    headroom: usize,
    /// The bytes at the start of each frame that belong to a driver, and not to the headroom.
    reserved: usize,
    /// 2⁶⁴ ÷ `frame_len`, rounded up. `locate` multiplies by it, because division is slow.
    frame_len_reciprocal: u64,
    slots: Slots,
    free_list: FreeList,
}

impl Pool {
    /// The smallest pool.
    pub const MIN_SIZE: ByteCount = ByteCount(1 << 20);

    /// Maps `size` bytes, as frames of `frame_len` bytes: from 2,048 to a page, as AF_XDP requires.
    pub fn new(size: ByteCount, frame_len: usize) -> Result<Arc<Self>> {
        Self::placed(size, frame_len, Placement::default())
    }

    /// Like [`Pool::new`], with a choice of huge pages and NUMA node.
    pub fn placed(size: ByteCount, frame_len: usize, placement: Placement) -> Result<Arc<Self>> {
        let sizes = 2048..=rustix::param::page_size();
        assert!(sizes.contains(&frame_len), "AF_XDP has no frames of {frame_len} bytes");
        Self::check_size(size)?;
        Self::map(size, (frame_len, HEADROOM), placement)
    }

    /// A pool for a simulation, with room for only the headers of this many packets. See
    /// [`Cache::store_abridged`]. Its pages are allocated when first used. No port can use this
    /// pool.
    pub fn abridged(packets: usize) -> Result<Arc<Self>> {
        Self::abridged_with(packets, ABRIDGED)
    }

    /// Like [`Pool::abridged`], in less memory. It suits only packets whose headers have at most
    /// 112 bytes, with any tunnel. [`Cache::store`] leaves no headroom in it.
    pub fn abridged_tightly(packets: usize) -> Result<Arc<Self>> {
        Self::abridged_with(packets, (112, 0))
    }

    fn abridged_with(packets: usize, frame: (usize, usize)) -> Result<Arc<Self>> {
        let huge_pages = if packets < 1 << 20 { HugePages::Off } else { HugePages::Auto };
        let size = ByteCount(packets.saturating_mul(frame.0) as u64);
        if let Some(budget) = MemoryBudget::address_space().find(|budget| budget.bytes < size) {
            let subject = format!("a simulation's pool of {packets} packets takes");
            let fix = "simulate fewer nodes, or a smaller `node_pool`, buffers or transfers";
            return Err(budget.refusal(subject, fix));
        }
        Self::map(size, frame, Placement { huge_pages, ..Placement::default() })
    }

    /// A pool in memory that a driver provides. The first `reserved` bytes of each frame stay the
    /// driver's, and packets begin at `headroom`.
    ///
    /// # Safety
    /// The `len` bytes at `start` are mapped for good, and nothing else uses a frame that it has not
    /// been given.
    pub(crate) unsafe fn lent(
        start: *mut u8,
        len: usize,
        is_huge: bool,
        frame_len: usize,
        (reserved, headroom): (usize, usize),
    ) -> Result<Arc<Self>> {
        let memory = || Ok(Memory::lent(start, len, is_huge));
        Self::cut_up(ByteCount(len as u64), (frame_len, headroom), reserved, memory)
    }

    fn map(size: ByteCount, frame: (usize, usize), placement: Placement) -> Result<Arc<Self>> {
        Self::cut_up(size, frame, 0, || Memory::map(size.0 as usize, placement))
    }

    fn cut_up(
        size: ByteCount,
        (frame_len, headroom): (usize, usize),
        reserved: usize,
        memory: impl FnOnce() -> Result<Memory>,
    ) -> Result<Arc<Self>> {
        static NEXT_ID: atomic::AtomicU32 = atomic::AtomicU32::new(1);
        let frames = u32::try_from(size.0 / frame_len as u64)
            .map_err(|_| Error::new(format!("a pool of {size} has too many frames to number")))?;
        let memory = memory()?;
        // A simulation has many large pools, and uses little of most.
        let (slots, free_list) = if headroom < HEADROOM {
            // SAFETY: a slot is two atomic integers, for which zero is a valid value.
            let slots = unsafe { Box::new_zeroed_slice(frames as usize).assume_init() };
            (Slots(slots), FreeList::untouched(frames as usize))
        } else {
            let slots = Slots::new(frames);
            let free_list = FreeList::full(&slots);
            (slots, free_list)
        };
        let id = NonZeroU32::new(NEXT_ID.fetch_add(1, atomic::Ordering::Relaxed))
            .filter(|id| *id != packet::NO_POOL)
            .expect("a process makes fewer than 2^32 pools");
        let frame_len_reciprocal = u64::MAX / frame_len as u64 + 1;
        Ok(Arc::new(Self {
            id,
            memory,
            frame_len,
            headroom,
            reserved,
            frame_len_reciprocal,
            slots,
            free_list,
        }))
    }

    #[inline]
    fn is_abridged(&self) -> bool {
        self.headroom < HEADROOM
    }

    /// Refuses a size that is too small to work with, or more than the machine has free.
    pub(crate) fn check_size(size: ByteCount) -> Result<()> {
        if size < Self::MIN_SIZE {
            return Err(Error::new(format!("a pool of {size} is too small"))
                .fix(format!("give --pool {} or more, with its unit", Self::MIN_SIZE)));
        }
        memory::check_available(size)
    }

    /// Faults every page in now, so that no packet waits for a page fault. Calls `progress` with
    /// the number of bytes done so far.
    pub(crate) fn populate(&self, progress: &mut dyn FnMut(ByteCount)) {
        self.memory.populate(progress);
    }

    /// How many frames there are.
    #[inline]
    pub fn frames(&self) -> usize {
        self.slots.len()
    }

    /// The size of a frame, headroom included.
    #[inline]
    pub fn frame_len(&self) -> usize {
        self.frame_len
    }

    /// The length of the longest packet that arrives in one frame.
    #[inline]
    pub(crate) fn max_len_in_one_frame(&self) -> usize {
        self.frame_len - self.headroom
    }

    /// How many frames a packet of `len` bytes arrives in.
    #[inline]
    pub fn frames_for(&self, len: usize) -> usize {
        let room = self.max_len_in_one_frame();
        if len <= room { 1 } else { len.div_ceil(room) }
    }

    /// The frame that holds the byte at `offset` in the pool, and the byte's offset in that frame.
    #[inline]
    pub(crate) fn locate(&self, offset: u64) -> (u32, usize) {
        let frame = ((u128::from(offset) * u128::from(self.frame_len_reciprocal)) >> 64) as usize;
        (frame as u32, offset as usize - frame * self.frame_len)
    }

    /// How many frames are on the shared free list. Free frames in workers' caches are not counted.
    #[inline]
    pub fn free_frames(&self) -> usize {
        self.free_list.len()
    }

    /// Whether the memory is on reserved huge pages, rather than ordinary or transparent ones.
    pub fn is_on_huge_pages(&self) -> bool {
        self.memory.is_huge()
    }

    /// The address and the length of the mapping, for registering it with the kernel.
    pub(crate) fn region(&self) -> (*mut u8, usize) {
        (self.memory.start(), self.memory.len())
    }
}
