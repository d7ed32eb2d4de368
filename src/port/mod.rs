//! Ports move packets between an interface's queues and the pool.

pub mod cost;
pub mod dpdk;
mod layout;
mod open;
mod packet;
mod wait;
mod xdp;

pub use layout::{capacity, max_single_buffer};
pub use open::{Attachment, Intake, Io, Mode, Opened, Options, XdpMode, ZeroCopy, open};
pub use packet::PacketSocket;
pub use wait::{Doorbell, Waiter};
pub use xdp::{InMemory, MemoryNic};

use crate::Result;
use crate::host::Host;
use crate::pool::{Cache, Packet};
use rustix::net::sockopt;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The most packets that one call receives, unless [`Options::batch`] says otherwise.
pub const BATCH: usize = 64;
/// The largest allowed [`Options::batch`].
pub const MAX_BATCH: usize = 256;

/// One queue of an interface, used by one thread. No method blocks, locks or allocates.
pub trait Port: AsFd + Send {
    /// Adds a batch of packets to `arrived`, and replaces their frames from `cache`.
    ///
    /// A port keeps its own supply of frames, so it goes on receiving when the pool is empty, as
    /// long as the caller frees what it gets.
    fn receive(&mut self, cache: &mut Cache, arrived: &mut Vec<Packet>);

    /// Asks the CPU for the headers of some of the packets that [`Port::receive`] would give next.
    /// The first of those has the number 0.
    fn prefetch(&self, _packets: Range<usize>) {}

    /// How many packets [`Port::send`] can take now.
    fn room(&self) -> usize;

    /// Takes all of `leaving`, which must fit [`Port::room`]. It also retries earlier packets that
    /// are still waiting, and frees the packets that have left. Returns how many packets the kernel
    /// refused permanently.
    fn send(&mut self, cache: &mut Cache, leaving: &mut Vec<Packet>) -> u64;

    /// How soon [`Port::send`] must be called again, even with no new packets. `None` means that no
    /// packet is waiting to finish.
    fn retry_in(&self) -> Option<Duration>;

    /// The longest that a thread may sleep before it calls [`Port::receive`] again, if an arriving
    /// packet does not make the port's descriptor readable.
    fn longest_sleep(&self) -> Option<Duration> {
        None
    }

    /// How many of the packets given to the port have neither left nor been refused. This may look
    /// at each of them, so do not call it for every batch.
    fn unfinished(&self) -> usize {
        0
    }

    /// Its counters. This makes a system call.
    fn counters(&mut self) -> Counters;

    /// Gives the port the server's new addresses. Only a port that selects deflected traffic
    /// itself, without an XDP program, needs them.
    fn set_host(&mut self, _host: &Arc<Host>) {}
}

/// What one port has seen, and what it holds.
#[derive(Debug, Clone, Copy, Default)]
pub struct Counters {
    /// The RX queue that the port serves. Packet sockets share all queues, so they are numbered
    /// from 0 instead.
    pub queue: u32,
    /// Packets received.
    pub received: u64,
    /// Packets that the kernel dropped because no frame was free, or because they were too long.
    pub rx_dropped: u64,
    /// Packets that the kernel dropped because the receive ring was full.
    pub rx_ring_full: u64,
    /// Descriptors that the kernel found invalid.
    pub invalid_descriptors: u64,
    /// Packets that a packet socket ignored because their source is not allowed.
    pub refused: u64,
    /// Packets with two VLAN tags that a packet socket took. The kernel gets them too, and counts each
    /// as dropped unless it has a device for those VLANs.
    pub double_tagged: u64,
    /// Packets that the port was given to send, and that the kernel has not yet taken.
    pub unsent: usize,
    /// Sends that a packet socket tried again. An interface may count each as a drop.
    pub retries: u64,
    /// Frames that wait to receive a packet.
    pub frames_receiving: usize,
    /// Frames whose packet has not finished leaving.
    pub frames_sending: usize,
}

impl Counters {
    /// All the packets that the kernel lost on their way to or from this port.
    pub fn kernel_drops(&self) -> u64 {
        self.rx_dropped + self.rx_ring_full + self.invalid_descriptors
    }
}

/// Lets `socket` have this many frames on their way out. The kernel charges each to the socket
/// until the NIC has sent it, and by default allows about 25 full packets.
fn set_send_buffer(socket: BorrowedFd<'_>, frames: usize) {
    /// The kernel doubles this, which covers the largest frame and its bookkeeping.
    const BYTES_PER_FRAME: usize = 9 << 10;
    let bytes = frames * BYTES_PER_FRAME;
    // Without CAP_NET_ADMIN it gets as much as net.core.wmem_max allows, which costs only speed.
    let _ = sockopt::set_socket_send_buffer_size_force(socket, bytes)
        .or_else(|_| sockopt::set_socket_send_buffer_size(socket, bytes));
}

/// Repeats `attempt` for a bounded time while it fails with an error that `is_busy` accepts.
///
/// The kernel releases a dead process's queues and XDP program shortly after the process dies, so a
/// node that has just restarted may find them busy.
pub fn retry_while_busy<T, E>(
    is_busy: impl Fn(&E) -> bool,
    mut attempt: impl FnMut() -> Result<T, E>,
) -> Result<T, E> {
    let deadline = Instant::now() + Duration::from_secs(3);
    loop {
        match attempt() {
            Err(error) if is_busy(&error) && Instant::now() < deadline => {
                std::thread::sleep(Duration::from_millis(5));
            }
            outcome => return outcome,
        }
    }
}
