//! Shows the pool to DPDK as a mempool, so that packets are never copied and no memory is set aside.
//!
//! Each frame begins with the headers that DPDK needs, which the pool leaves alone:
//!
//! ```text
//! | object header, 64 | mbuf, 128 | headroom, 128 | packet ... |
//! ```
//!
//! The mempool stores nothing. When a driver wants an empty mbuf or frees a sent one, it calls
//! [`take`] or [`give`], which use the calling worker's own [`Cache`].

use super::huge_pages::HUGE_PAGE;
use super::shim::{self, Mbuf};
use crate::pool::{Cache, Packet, Pool, Span};
use crate::port::{MAX_BATCH, Options};
use crate::units::ByteCount;
use crate::{Error, Result};
use std::cell::Cell;
use std::ffi::{c_int, c_uint, c_void};
use std::sync::atomic::{AtomicIsize, AtomicPtr, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

/// Where in a frame its mbuf, the mbuf's buffer and an arriving packet begin.
const MBUF: usize = 64;
const BUFFER: usize = 192;
const PACKET: usize = 320;
/// More frames than a driver asks for at once, while its requests are met.
const RESERVE: usize = 2 * MAX_BATCH;

static MEMPOOL: OnceLock<Mempool> = OnceLock::new();

thread_local! {
    /// What a driver's calls on this thread draw on, during [`Supply::lend`].
    static LOAN: Cell<*mut Loan<'static>> = const { Cell::new(std::ptr::null_mut()) };
}

pub(super) struct Mempool {
    pub pool: Arc<Pool>,
    raw: AtomicPtr<c_void>,
    /// The frames that were withheld, and those that drivers have taken outside of any port's call,
    /// to fill their rings at first.
    taken_at_start: AtomicIsize,
}

/// One port's access to the mempool.
pub(super) struct Supply {
    mempool: &'static Mempool,
    /// Frames that let the port go on receiving when the pool is empty.
    reserve: Vec<u32>,
    /// How many ports there are, and this one's position among them.
    place: (isize, isize),
}

struct Loan<'a> {
    cache: &'a mut Cache,
    reserve: &'a mut Vec<u32>,
    /// The frames that the driver has taken, less those that it has given back.
    taken: isize,
}

impl Mempool {
    /// Makes the pool in DPDK's memory, where it stays until the process ends.
    pub fn new(
        options: &Options,
        max_frame_len: usize,
        is_huge: bool,
        progress: &mut dyn FnMut(ByteCount),
    ) -> Result<&'static Self> {
        // NICs take a buffer's size in steps of 128 bytes, and may count an FCS and their own header.
        let frame_len = PACKET + (max_frame_len + 32).next_multiple_of(128).max(2048);
        let len = options.pool.0 as usize;
        let nodes = super::eal::numa_node(options).map(|it| it as c_int).into_iter();
        // SAFETY: the EAL has started. The NUMA node -1 means any.
        let mut zones = nodes.chain([-1]).map(|node| unsafe { shim::spill_reserve(len, node) });
        let start = zones.find(|it| !it.is_null()).ok_or_else(|| {
            Error::new(format!("DPDK cannot find {} in one piece for the pool", options.pool)).fix(
                "reserve that many huge pages on one NUMA node, of 1 GiB each for a pool over \
                 16 GiB, or pass a smaller --pool",
            )
        })?;
        // SAFETY: the zone is never freed, and DPDK uses only the frames that it is given.
        let pool = unsafe { Pool::lent(start, len, is_huge, frame_len, (BUFFER, PACKET)) }?;
        pool.populate(progress);
        let frames = pool.frames() as c_uint;
        // SAFETY: the frames lie in the zone, and no packet has one yet.
        let raw = unsafe { shim::spill_mempool(start, frames, frame_len as c_uint, take, give) };
        if raw.is_null() {
            return Err(Error::new("DPDK cannot make a mempool").fix(
                "install its driver mempool_ring (on Debian, librte-meta-mempool), and use a build \
                 with cache lines of 64 bytes and no mempool debugging",
            ));
        }
        let taken_at_start = (if is_huge { withhold_split_frames(&pool) } else { 0 }).into();
        Ok(MEMPOOL.get_or_init(|| Self { pool, raw: raw.into(), taken_at_start }))
    }

    pub fn raw(&self) -> *mut c_void {
        self.raw.load(Relaxed)
    }

    /// The supply for the port at `index`, of as many `ports`.
    pub fn supply(&'static self, ports: usize, index: usize, tx_ring: usize) -> Supply {
        // A driver may keep a whole ring of the server's frames before it frees any.
        let mut reserve =
            Vec::with_capacity((RESERVE + tx_ring).min(self.pool.frames() / ports / 16));
        Cache::new(&self.pool).top_up(&mut reserve);
        Supply { mempool: self, reserve, place: (ports as isize, index as isize) }
    }

    /// Runs `exchange` on the thread's loan. Other threads, such as the one that starts the devices,
    /// use the pool's free list.
    #[inline]
    fn with_loan<T>(exchange: impl FnOnce(&mut Loan<'_>) -> T) -> T {
        // SAFETY: `lend` sets this to a loan that outlives the setting, and that it does not use
        // meanwhile. No exchange calls another.
        if let Some(loan) = unsafe { LOAN.get().as_mut() } {
            return exchange(loan);
        }
        std::hint::cold_path();
        let this = MEMPOOL.get().expect("no driver has the mempool before it is stored");
        let mut loan = Loan { cache: &mut Cache::new(&this.pool), reserve: &mut vec![], taken: 0 };
        let outcome = exchange(&mut loan);
        this.taken_at_start.fetch_add(loan.taken, Relaxed);
        outcome
    }
}

/// Takes the frames that lie in two huge pages out of use, and returns their number: one in 437 at MTU
/// 4400. DPDK's own mempools have no such buffer, and some emulated NICs cannot send from one.
fn withhold_split_frames(pool: &Arc<Pool>) -> isize {
    let (mut cache, mut frames) = (Cache::new(pool), Vec::with_capacity(pool.frames()));
    cache.top_up(&mut frames);
    let page = |frame: u32, at: usize| (mbuf_address(pool, frame) - MBUF + at) as u64 / HUGE_PAGE;
    frames.retain(|frame| page(*frame, 0) == page(*frame, pool.frame_len() - 1));
    // SAFETY: they have just left the cache.
    unsafe { cache.put(frames.iter().rev().copied()) };
    (pool.frames() - frames.len()) as isize
}

impl Supply {
    #[inline]
    pub fn pool(&self) -> &'static Arc<Pool> {
        &self.mempool.pool
    }

    /// Lets a driver exchange frames with `cache` during `call`. Also returns how many more it took
    /// than it gave.
    #[inline]
    pub fn lend<T>(&mut self, cache: &mut Cache, call: impl FnOnce() -> T) -> (T, isize) {
        cache.assert_same_pool(self.pool());
        let mut loan = Loan { cache, reserve: &mut self.reserve, taken: 0 };
        LOAN.set((&raw mut loan).cast());
        let outcome = call();
        LOAN.set(std::ptr::null_mut());
        (outcome, loan.taken)
    }

    #[inline]
    pub fn top_up(&mut self, cache: &mut Cache) {
        if self.reserve.len() < self.reserve.capacity() {
            cache.top_up(&mut self.reserve);
        }
    }

    /// Copies one of the server's own frames into the reserve, so that it leaves even when the pool
    /// is empty. `read` is called only if there is room.
    pub fn store<'a>(&mut self, read: impl FnOnce() -> Option<&'a [u8]>) -> Option<Packet> {
        let frame = self.reserve.last().and_then(|_| read())?;
        // SAFETY: the reserve's frames came from a cache of this pool.
        unsafe { self.pool().store([frame].into_iter(), frame.len(), &mut self.reserve) }
    }

    /// The frames that this port has for receiving, given how many its driver has `taken` since the
    /// start. Those that were taken before that are shared out evenly.
    pub fn frames_receiving(&self, taken: isize) -> usize {
        let at_start = self.mempool.taken_at_start.load(Relaxed);
        let (ports, index) = self.place;
        let share = (at_start + index).div_euclid(ports);
        self.reserve.len() + (share + taken).max(0) as usize
    }

    /// The packet in an mbuf that a driver has received.
    ///
    /// # Safety
    /// The caller owns the mbuf, and gives it up. Its bytes lie within its buffer.
    #[inline]
    pub unsafe fn packet(&self, Mbuf { address, offset, len }: Mbuf) -> Packet {
        let frame = address - MBUF - self.pool().region().0.addr();
        let span = Span::new((frame + BUFFER + usize::from(offset)) as u64, len.into());
        // SAFETY: the mbuf's buffer is the rest of its frame.
        unsafe { self.pool().packet_of([span]) }
    }

    /// Gives up a packet of one frame, as an mbuf for a driver to send.
    #[inline]
    pub fn mbuf(&self, packet: Packet) -> Mbuf {
        let [span] = self.pool().view().split_into_spans::<1>(packet);
        let (frame, offset) = self.pool().locate(span.address() as u64);
        let address = mbuf_address(self.pool(), frame);
        Mbuf { address, offset: (offset - BUFFER) as u16, len: span.len() as u16 }
    }
}

#[inline]
fn mbuf_address(pool: &Pool, frame: u32) -> usize {
    pool.region().0.expose_provenance() + frame as usize * pool.frame_len() + MBUF
}

impl Loan<'_> {
    /// Fills `mbufs`, from the cache and then from the reserve. If they have too few frames, it takes
    /// none.
    #[inline]
    fn take(&mut self, mbufs: &mut [usize]) -> bool {
        let pool = self.cache.pool();
        let (first, frame_len) = (mbuf_address(pool, 0), pool.frame_len());
        let write = |to: &mut [usize], frames: &[u32]| {
            to.iter_mut().zip(frames).for_each(|(to, it)| *to = first + *it as usize * frame_len);
        };
        let mut filled = 0;
        while let count @ 1.. =
            self.cache.take_many(mbufs.len() - filled, |it| write(&mut mbufs[filled..], it))
        {
            filled += count;
        }
        self.taken += filled as isize;
        let Some(kept) = self.reserve.len().checked_sub(mbufs.len() - filled) else {
            // SAFETY: they have just left the cache.
            unsafe { self.give(&mbufs[..filled]) };
            return false;
        };
        self.taken += (mbufs.len() - filled) as isize;
        write(&mut mbufs[filled..], self.reserve.drain(kept..).as_slice());
        true
    }

    /// # Safety
    /// The caller owns `mbufs`, and gives them up.
    #[inline]
    unsafe fn give(&mut self, mbufs: &[usize]) {
        self.taken -= mbufs.len() as isize;
        for address in mbufs {
            let pool = self.cache.pool();
            let (frame, _) = pool.locate((address - pool.region().0.addr()) as u64);
            // SAFETY: an mbuf stands for the frame that it lies in.
            unsafe { self.cache.put([frame].into_iter()) };
        }
    }
}

/// The mempool's `dequeue`.
unsafe extern "C" fn take(_: *mut c_void, mbufs: *mut usize, count: c_uint) -> c_int {
    // SAFETY: DPDK passes room for that many addresses.
    let mbufs = unsafe { std::slice::from_raw_parts_mut(mbufs, count as usize) };
    if Mempool::with_loan(|loan| loan.take(mbufs)) { 0 } else { -libc::ENOBUFS }
}

/// The mempool's `enqueue`.
unsafe extern "C" fn give(_: *mut c_void, mbufs: *mut usize, count: c_uint) -> c_int {
    // SAFETY: DPDK passes that many mbufs of this mempool, which it no longer uses.
    Mempool::with_loan(|loan| unsafe {
        loan.give(std::slice::from_raw_parts(mbufs, count as usize))
    });
    0
}
