//! An AF_XDP socket and its four rings.

use super::port::Plan;
use super::ring::{Consumer, Producer, Ring};
use crate::pool::Pool;
use crate::port::set_send_buffer;
use crate::sys;
use rustix::io::{Errno, Result};
use rustix::net::xdp::{
    self, SocketAddrXdp, SocketAddrXdpFlags as BindFlags, SocketAddrXdpWithSharedUmem, XdpDesc,
    XdpRingOffset, XdpUmemReg, XdpUmemRegFlags,
};
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

/// Options that `libc` has no names for yet.
const XDP_MAX_TX_SKB_BUDGET: i32 = 9;
const SO_PREFER_BUSY_POLL: i32 = 69;
const SO_BUSY_POLL_BUDGET: i32 = 70;
const BUSY_POLL_MICROS: i32 = 20;

pub(super) struct Socket {
    pub fill: Producer<u64>,
    pub rx: Consumer<XdpDesc>,
    pub tx: Producer<XdpDesc>,
    pub completion: Consumer<u64>,
    pub fd: OwnedFd,
}

impl Socket {
    /// An unbound socket.
    pub fn new(plan: &Plan) -> Result<Self> {
        let fd = net::socket_with(AddressFamily::XDP, SocketType::RAW, SocketFlags::CLOEXEC, None)?;
        let rx_size = (plan.receive.most as u32).next_power_of_two();
        // The kernel reports late what it has taken from these two rings, so they are twice the
        // size.
        let (fill_size, tx_size) = (2 * rx_size, 2 * plan.tx_size);
        sockopt::set_xdp_umem_fill_ring_size(&fd, fill_size)?;
        sockopt::set_xdp_rx_ring_size(&fd, rx_size)?;
        sockopt::set_xdp_tx_ring_size(&fd, tx_size)?;
        sockopt::set_xdp_umem_completion_ring_size(&fd, plan.tx_size)?;
        set_send_buffer(fd.as_fd(), plan.tx_size as usize);
        // Since Linux 6.17 a whole batch can be sent in one call. Before, it takes several.
        let _ = sys::set_option(
            fd.as_fd(),
            libc::SOL_XDP,
            XDP_MAX_TX_SKB_BUDGET,
            plan.tx_size.min(128) as i32,
        );
        if plan.busy_poll {
            let options = [
                (SO_PREFER_BUSY_POLL, 1),
                (libc::SO_BUSY_POLL, BUSY_POLL_MICROS),
                (SO_BUSY_POLL_BUDGET, plan.batch as i32),
            ];
            for (name, value) in options {
                // Before Linux 5.11 the worker still spins, and interrupts bring it its packets.
                let _ = sys::set_option(fd.as_fd(), libc::SOL_SOCKET, name, value);
            }
        }
        let at = sockopt::xdp_mmap_offsets(&fd)?;
        Ok(Self {
            fill: Producer::new(map(&fd, xdp::XDP_UMEM_PGOFF_FILL_RING, at.fr, fill_size)?),
            rx: Consumer::new(map(&fd, xdp::XDP_PGOFF_RX_RING, at.rx, rx_size)?),
            tx: Producer::new(map(&fd, xdp::XDP_PGOFF_TX_RING, at.tx, tx_size)?),
            completion: Consumer::new(map(
                &fd,
                xdp::XDP_UMEM_PGOFF_COMPLETION_RING,
                at.cr,
                plan.tx_size,
            )?),
            fd,
        })
    }

    /// Makes `pool` this socket's UMEM. The kernel pins every page of it.
    pub fn register(&self, pool: &Pool) -> Result<()> {
        let (start, len) = pool.region();
        let mut flags = XdpUmemRegFlags::empty();
        flags.set(
            XdpUmemRegFlags::XDP_UMEM_UNALIGNED_CHUNK_FLAG,
            !pool.frame_len().is_power_of_two(),
        );
        let umem = XdpUmemReg {
            addr: start as u64,
            len: len as u64,
            chunk_size: pool.frame_len() as u32,
            headroom: 0,
            flags,
            tx_metadata_len: 0,
        };
        sockopt::set_xdp_umem_reg(&self.fd, umem)
    }

    /// Binds the socket that registered the pool.
    pub fn bind(&self, interface: u32, queue: u32, flags: BindFlags) -> Result<()> {
        net::bind(&self.fd, &SocketAddrXdp::new(flags, interface, queue))
    }

    /// Binds a further socket, which takes its pool and its mode from `first`.
    pub fn bind_shared(&self, first: BorrowedFd<'_>, interface: u32, queue: u32) -> Result<()> {
        let addr = SocketAddrXdp::new(BindFlags::XDP_SHARED_UMEM, interface, queue);
        net::bind(&self.fd, &SocketAddrXdpWithSharedUmem { addr, shared_umem_fd: first })
    }
}

fn map<T: Copy>(fd: &OwnedFd, at: u64, offsets: XdpRingOffset, size: u32) -> Result<Ring<T>> {
    Ring::map(fd.as_fd(), at, offsets, size)
        .map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::NOMEM))
}
