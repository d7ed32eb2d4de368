//! The port for a packet socket. It copies each received packet into the pool, and sends packets
//! straight from the pool.

use super::PacketSocket;
use super::in_kernel::InKernel;
use super::ring::{ReceiveRing, Received};
use crate::host::{Host, Verdict};
use crate::pool::{Cache, Packet, Pool};
use crate::port::{BATCH, Counters, Port};
use crate::wire::Ethernet;
use rustix::io::Errno;
use rustix::net::{SendAncillaryBuffer, SendFlags, sendmsg};
use std::collections::VecDeque;
use std::io::IoSlice;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

const BACKLOG: usize = 2 * BATCH;
/// More frames than a packet at the largest MTU takes up.
const MAX_SEGMENTS: usize = 8;
/// The kernel gives the same error (`ENOBUFS`) for a queue that other senders have filled and for a
/// packet that it will never take. So a packet is retried only this often: the first number
/// normally, and the second if the packet before it was refused.
const MAX_ATTEMPTS: (u32, u32) = (1000, 20);
const MAC_PAIR_LEN: usize = 12;

pub(super) struct PacketPort {
    socket: PacketSocket,
    pool: Arc<Pool>,
    receiver: Option<Receiver>,
    backlog: VecDeque<Packet>,
    in_kernel: InKernel,
    /// How many more times the first packet of the backlog may be retried.
    attempts_left: u32,
    counters: Counters,
}

pub(super) struct Receiver {
    pub ring: ReceiveRing,
    /// Decides which traffic belongs to the server and is ignored. `None` if the port takes
    /// everything.
    pub host: Option<Arc<Host>>,
    /// Frames set aside for arriving packets, like those in an AF_XDP fill ring. The port refills
    /// it to its capacity.
    pub reserve: Vec<u32>,
    pub frames_per_packet: usize,
    pub batch: usize,
}

impl PacketPort {
    pub fn new(
        socket: PacketSocket,
        pool: &Arc<Pool>,
        receiver: Option<Receiver>,
        queue: u32,
    ) -> Self {
        let mut port = Self {
            socket,
            pool: Arc::clone(pool),
            receiver,
            backlog: VecDeque::with_capacity(BACKLOG),
            in_kernel: InKernel::default(),
            attempts_left: MAX_ATTEMPTS.0,
            counters: Counters { queue, ..Counters::default() },
        };
        if let Some(receiver) = &mut port.receiver {
            Cache::new(pool).top_up(&mut receiver.reserve);
        }
        port
    }

    fn transmit(&self, packet: &Packet) -> Result<usize, Errno> {
        let mut segments = [IoSlice::new(&[]); MAX_SEGMENTS];
        let used = segments.get_mut(..packet.frames()).ok_or(Errno::MSGSIZE)?;
        used.iter_mut()
            .zip(self.pool.segments(packet))
            .for_each(|(to, from)| *to = IoSlice::new(from));
        sendmsg(&self.socket, used, &mut SendAncillaryBuffer::default(), SendFlags::DONTWAIT)
    }

    fn should_retry(&mut self, errno: Errno) -> bool {
        match errno {
            Errno::AGAIN | Errno::INTR => true,
            // While the NIC still has earlier packets, it is only busy, or paused.
            Errno::NOBUFS if self.socket.bytes_sending() > 0 => true,
            Errno::NOBUFS if self.attempts_left > 0 => {
                self.attempts_left -= 1;
                true
            }
            _ => false,
        }
    }
}

impl Port for PacketPort {
    fn receive(&mut self, cache: &mut Cache, arrived: &mut Vec<Packet>) {
        cache.assert_same_pool(&self.pool);
        let Some(receiver) = &mut self.receiver else { return };
        let Receiver { ring, host, reserve, frames_per_packet, batch } = receiver;
        for _ in 0..*batch {
            let has_frames = reserve.len() >= *frames_per_packet;
            let take = |Received { bytes, tag }: Received<'_>| {
                let verdict = host.as_ref().map_or(Verdict::Node, |it| it.verdict(bytes));
                self.counters.refused += u64::from(verdict == Verdict::Refused);
                if bytes.len() >= MAC_PAIR_LEN && verdict == Verdict::Node {
                    let (macs, rest) = bytes.split_at(MAC_PAIR_LEN);
                    let parts = [macs, tag.as_ref().map_or(&[], |tag| tag), rest];
                    let len = parts.iter().map(|part| part.len()).sum();
                    // SAFETY: the reserve's frames came from a cache of this pool.
                    arrived.extend(unsafe { self.pool.store(parts.into_iter(), len, reserve) });
                    self.counters.received += 1;
                    let has_tag = || {
                        Ethernet::parse(bytes).is_ok_and(|it| it.header_len() > Ethernet::MIN_LEN)
                    };
                    self.counters.double_tagged += u64::from(tag.is_some() && has_tag());
                }
            };
            if !has_frames || !ring.consume(take) {
                break;
            }
        }
        cache.top_up(reserve);
    }

    fn room(&self) -> usize {
        BACKLOG - self.backlog.len()
    }

    fn send(&mut self, cache: &mut Cache, leaving: &mut Vec<Packet>) -> u64 {
        self.backlog.extend(leaving.drain(..));
        let mut refused = 0;
        while let Some(packet) = self.backlog.pop_front() {
            let outcome = self.transmit(&packet);
            if outcome.is_err_and(|errno| self.should_retry(errno)) {
                self.counters.retries += 1;
                self.backlog.push_front(packet);
                break;
            }
            match outcome {
                Ok(len) => self.in_kernel.on_sent(len),
                Err(_) => refused += 1,
            }
            self.attempts_left = if outcome.is_ok() { MAX_ATTEMPTS.0 } else { MAX_ATTEMPTS.1 };
            cache.free(packet);
        }
        refused
    }

    fn retry_in(&self) -> Option<Duration> {
        (!self.backlog.is_empty()).then_some(Duration::from_micros(50))
    }

    fn unfinished(&self) -> usize {
        self.backlog.len() + self.in_kernel.packets(|| self.socket.bytes_sending())
    }

    fn counters(&mut self) -> Counters {
        // Reading these resets them.
        if let Ok([_, dropped]) = self.socket.get(libc::PACKET_STATISTICS) {
            self.counters.rx_ring_full += u64::from(dropped);
        }
        self.counters.frames_receiving = self.receiver.as_ref().map_or(0, |it| it.reserve.len());
        self.counters.unsent = self.backlog.len();
        self.counters.frames_sending = self.backlog.iter().map(Packet::frames).sum();
        self.counters
    }

    fn set_host(&mut self, host: &Arc<Host>) {
        if let Some(Receiver { host: Some(known), .. }) = &mut self.receiver {
            // A switch that steers a traffic class sends that class's TCP too, so the filter must
            // follow the mode. If changing the filter fails, the next call tries again.
            let is_steered = host.is_steered_to();
            if is_steered == known.is_steered_to() || self.socket.take_tcp(is_steered).is_ok() {
                *known = Arc::clone(host);
            }
        }
    }
}

impl AsFd for PacketPort {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
