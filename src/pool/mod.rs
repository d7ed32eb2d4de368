//! The frame pool: the one place where packet bytes live, and the AF_XDP UMEM.
//!
//! Each frame has one owner at a time: the shared stock, a worker's [`Cache`], a port's ring, a
//! [`Mailbox`], a [`Pipe`], or a [`Packet`]. Only a `Packet` reaches a frame's bytes, and it cannot
//! be copied, so the borrow checker rules out a double send and a double free.

mod bytes;
mod cache;
mod chute;
mod mailbox;
mod memory;
mod packet;
mod pipe;
mod slots;
mod stock;
#[cfg(test)]
mod tests;

#[allow(deprecated)]
pub use crate::compat::{Cargo, Outlet};
pub use cache::Cache;
pub use mailbox::{Inbox, Mailbox};
pub use memory::{HugePages, Placement};
pub(crate) use packet::Chain;
pub use packet::Packet;
pub use pipe::{OwnsFrames, Pipe, PipeReceiver};

use crate::host::MemoryBudget;
use crate::units::ByteCount;
use crate::{Error, Result};
use memory::Memory;
use slots::Slots;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::sync::atomic; // The loom tests swap this import for loom's.
use stock::Stock;

/// The space that the kernel leaves before the packet in every frame.
pub(crate) const HEADROOM: usize = 256;

/// In a simulation's pool: a frame, and its headroom, which takes the longest tunnel header.
const ABRIDGED: (usize, usize) = (192, 80);

/// Equal frames in one mapping, shared by all workers.
pub struct Pool {
    /// Tells this pool's packets from another's.
    id: NonZeroU32,
    memory: Memory,
    frame_len: usize,
    headroom: usize,
    /// 2⁶⁴ ÷ `frame_len`, rounded up, since dividing is slow.
    per_frame: u64,
    slots: Slots,
    stock: Stock,
}

impl Pool {
    /// The smallest pool.
    pub const MIN_SIZE: ByteCount = ByteCount(1 << 20);

    /// Maps `size` bytes, as frames of `frame_len` bytes: 2,048 to 4,096, as AF_XDP requires.
    pub fn new(size: ByteCount, frame_len: usize) -> Result<Arc<Self>> {
        Self::placed(size, frame_len, Placement::default())
    }

    /// The same, on memory of a certain kind.
    pub fn placed(size: ByteCount, frame_len: usize, placement: Placement) -> Result<Arc<Self>> {
        assert!((2048..=4096).contains(&frame_len), "AF_XDP has no frames of {frame_len} bytes");
        Self::check_size(size)?;
        Self::map(size, (frame_len, HEADROOM), placement)
    }

    /// A pool for a simulation, with room for the headers of this many packets and no more. See
    /// [`Cache::store_abridged`]. Its memory is taken as it is used, and no port can work on it.
    pub fn abridged(packets: usize) -> Result<Arc<Self>> {
        let huge_pages = if packets < 1 << 20 { HugePages::Off } else { HugePages::Auto };
        let size = ByteCount(packets.saturating_mul(ABRIDGED.0) as u64);
        if let Some(budget) = MemoryBudget::address_space().find(|budget| budget.bytes < size) {
            let subject = format!("a simulation's pool of {packets} packets takes");
            let fix = "simulate fewer nodes, or a smaller `node_pool`, buffers or transfers";
            return Err(budget.refusal(subject, fix));
        }
        Self::map(size, ABRIDGED, Placement { huge_pages, ..Placement::default() })
    }

    fn map(
        size: ByteCount,
        (frame_len, headroom): (usize, usize),
        placement: Placement,
    ) -> Result<Arc<Self>> {
        static NEXT_ID: atomic::AtomicU32 = atomic::AtomicU32::new(1);
        let frames = u32::try_from(size.0 / frame_len as u64)
            .map_err(|_| Error::new(format!("a pool of {size} has too many frames to number")))?;
        let memory = Memory::map(size.0 as usize, placement)?;
        let slots = Slots::new(frames);
        let stock = Stock::full(&slots);
        let id = NonZeroU32::new(NEXT_ID.fetch_add(1, atomic::Ordering::Relaxed))
            .expect("a process makes fewer than 2^32 pools");
        let per_frame = u64::MAX / frame_len as u64 + 1;
        Ok(Arc::new(Self { id, memory, frame_len, headroom, per_frame, slots, stock }))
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

    /// Faults every page in, so that no packet has to. Calls `progress` with the bytes done.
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

    /// How many frames a packet of `len` bytes arrives in.
    #[inline]
    pub fn frames_for(&self, len: usize) -> usize {
        let room = self.frame_len - self.headroom;
        if len <= room { 1 } else { len.div_ceil(room) }
    }

    /// The frame that holds the byte at `offset` in the pool, and the byte's offset in that frame.
    #[inline]
    pub(crate) fn locate(&self, offset: u64) -> (u32, usize) {
        let frame = ((u128::from(offset) * u128::from(self.per_frame)) >> 64) as usize;
        (frame as u32, offset as usize - frame * self.frame_len)
    }

    /// How many frames are in the shared stock.
    #[inline]
    pub fn free_frames(&self) -> usize {
        self.stock.len()
    }

    /// Whether the memory is on reserved huge pages, rather than ordinary or transparent ones.
    pub fn is_on_huge_pages(&self) -> bool {
        self.memory.is_huge()
    }

    /// The mapping, for the kernel.
    pub(crate) fn region(&self) -> (*mut u8, usize) {
        (self.memory.start(), self.memory.len())
    }
}
