//! The in-memory port, for tests and benchmarks. It runs the real AF_XDP port's code, with a
//! [`MemoryNic`] in place of the kernel at the other end of each ring.

use super::descriptors::CONTINUED;
use super::port::{Plan, XdpPort};
use super::ring::{Consumer, Producer, Ring};
use super::share::{RingBudget, RingShare};
use super::socket::Socket;
use crate::pool::{HEADROOM, Pool};
use crate::port::layout::frame_len_for;
use crate::port::{Options, Port};
use crate::{Context, Result, sys};
use rustix::event::{EventfdFlags, eventfd};
use rustix::fs::{MemfdFlags, ftruncate, memfd_create};
use rustix::net::xdp::{XdpDesc, XdpDescOptions, XdpRingOffset};
use std::io;
use std::os::fd::AsFd;
use std::slice;
use std::sync::Arc;

/// Ports that reach no network, for measuring and testing everything above the kernel.
pub struct InMemory {
    /// The pool that they share.
    pub pool: Arc<Pool>,
    /// One port for each queue. None of them ever wakes a [`Waiter`](crate::port::Waiter).
    pub ports: Vec<Box<dyn Port>>,
    /// The NIC at the other end of each port, in the same order.
    pub nics: Vec<MemoryNic>,
}

/// Acts as the NIC for one in-memory port. It may run on another thread.
pub struct MemoryNic {
    pool: Arc<Pool>,
    fill: Consumer<u64>,
    rx: Producer<XdpDesc>,
    tx: Consumer<XdpDesc>,
    completion: Producer<u64>,
    /// Whether delivered bytes are evicted from the processor's caches, as they would be after DMA.
    pub leaves_cold: bool,
}

impl InMemory {
    /// The pool is laid out as for AF_XDP in copy mode, with frames of up to `max_frame_len`.
    pub fn open(options: &Options, queues: usize, max_frame_len: usize) -> Result<Self> {
        let pool = Pool::placed(options.pool, frame_len_for(max_frame_len), options.placement)?;
        pool.populate(&mut drop);
        let plan = Plan { zero_copy: true, ..Plan::new(&pool, options, queues, max_frame_len)? };
        let budget = RingBudget::new(plan.receive);
        let open = |queue| {
            pair(&pool, Plan { queue, ..plan }, RingShare::of(&budget))
                .context("cannot make an in-memory port")
        };
        let (ports, nics) = (0..queues as u32).map(open).collect::<Result<_>>()?;
        Ok(Self { pool, ports, nics })
    }
}

fn pair(pool: &Arc<Pool>, plan: Plan, share: RingShare) -> io::Result<(Box<dyn Port>, MemoryNic)> {
    let rx_size = (plan.receive.most as u32).next_power_of_two();
    let ((fill, nic_fill), (nic_rx, rx)) = (ring(rx_size)?, ring(rx_size)?);
    let ((tx, nic_tx), (nic_completion, completion)) = (ring(plan.tx_size)?, ring(plan.tx_size)?);
    let socket = Socket { fill, rx, tx, completion, fd: eventfd(0, EventfdFlags::CLOEXEC)? };
    let nic = MemoryNic {
        pool: Arc::clone(pool),
        fill: nic_fill,
        rx: nic_rx,
        tx: nic_tx,
        completion: nic_completion,
        leaves_cold: false,
    };
    Ok((Box::new(XdpPort::new(socket, pool, plan, share)), nic))
}

/// Both ends of a ring that never asks for a wake-up.
fn ring<T: Copy>(size: u32) -> io::Result<(Producer<T>, Consumer<T>)> {
    let offsets = XdpRingOffset { producer: 0, consumer: 64, flags: Some(128), desc: 192 };
    let memory = memfd_create("ring", MemfdFlags::CLOEXEC)?;
    ftruncate(&memory, offsets.desc + u64::from(size) * size_of::<T>() as u64)?;
    let end = || Ring::map(memory.as_fd(), 0, offsets, size);
    Ok((Producer::new(end()?), Consumer::new(end()?)))
}

impl MemoryNic {
    /// Delivers an Ethernet frame of `len` bytes. Only its first bytes, `head`, and its last bytes,
    /// `tail`, are written, and `tail` must lie in the last buffer. Returns whether the port had
    /// buffers for the frame.
    pub fn deliver(&mut self, head: &[u8], tail: &[u8], len: usize) -> bool {
        let (frames, room) = (self.pool.frames_for(len), self.pool.frame_len() - HEADROOM);
        if (self.fill.available() as usize) < frames {
            return false;
        }
        let mut offset = 0;
        self.fill.consume(frames as u32, |frame| {
            let (addr, part) = (frame + HEADROOM as u64, room.min(len - offset));
            // SAFETY: the port has lent this frame, and gets it back only by `publish`.
            let bytes =
                unsafe { slice::from_raw_parts_mut(self.pool.region().0.add(addr as usize), part) };
            let (head, is_last) = (head.get(offset..).unwrap_or_default(), offset + part == len);
            let write = |bytes: &mut [u8], from: &[u8]| {
                bytes.copy_from_slice(&from[..bytes.len()]);
                self.leaves_cold.then(|| sys::evict(bytes));
            };
            write(&mut bytes[..head.len().min(part)], head);
            is_last.then(|| write(&mut bytes[part - tail.len()..], tail));
            let options = if is_last { XdpDescOptions::empty() } else { CONTINUED };
            self.rx.push(XdpDesc { addr, len: part as u32, options });
            offset += part;
        });
        self.rx.publish();
        true
    }

    /// Completes everything that the port has sent. `see` gets each buffer, and whether that buffer
    /// ends an Ethernet frame.
    pub fn complete(&mut self, mut see: impl FnMut(&[u8], bool)) {
        self.tx.consume(u32::MAX, |XdpDesc { addr, len, options }| {
            // SAFETY: the port has lent this frame, and gets it back only by `publish`.
            let bytes = unsafe {
                slice::from_raw_parts(self.pool.region().0.add(addr as usize), len as usize)
            };
            see(bytes, !options.contains(CONTINUED));
            self.completion.push(addr);
        });
        self.completion.publish();
    }
}
