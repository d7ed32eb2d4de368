//! Gives the lab's own hosts and switches a port that sends and receives whole frames as bytes.

use crate::live::End;
use spillway::Result;
use spillway::pool::{Cache, Packet};
use spillway::port::{self, BATCH, Intake, Io, Options, Port};
use spillway::units::ByteCount;
use std::os::fd::BorrowedFd;
use std::time::Duration;

const POOL: ByteCount = ByteCount(4 << 20);

pub(crate) struct RawPort {
    port: Box<dyn Port>,
    cache: Cache,
    packets: Vec<Packet>,
    frame: Vec<u8>,
    refused: u64,
}

impl RawPort {
    pub fn open(end: &End) -> Result<Self> {
        Self::open_with(end, Options::new(Intake::Everything, POOL))
    }

    /// Opens a port whose receive ring holds `frames` frames until they are read.
    pub fn with_ring(end: &End, frames: usize) -> Result<Self> {
        // A ring may use a quarter of the pool's frames, and a frame is at most 4 KiB.
        let mut options = Options::new(Intake::Everything, ByteCount(frames as u64 * 4 * 4096));
        options.rx_ring = Some(frames);
        Self::open_with(end, options)
    }

    fn open_with(end: &End, mut options: Options) -> Result<Self> {
        // These devices handle little traffic, and packet sockets open and close faster than AF_XDP
        // sockets do.
        options.io = Io::Packet;
        let mut opened = end.with_interface(|it| port::open(&[it], &options, &mut drop))?;
        let (port, cache) = (opened.ports.remove(0).remove(0), Cache::new(&opened.pool));
        Ok(Self { port, cache, packets: Vec::new(), frame: Vec::new(), refused: 0 })
    }

    /// Passes a batch of frames to `take`. Returns whether there were any.
    pub fn receive(&mut self, mut take: impl FnMut(&[u8])) -> bool {
        self.port.receive(&mut self.cache, &mut self.packets);
        let is_busy = !self.packets.is_empty();
        for packet in self.packets.drain(..) {
            self.cache.pool().copy_out(&packet, &mut self.frame);
            self.cache.free(packet);
            take(&self.frame);
        }
        is_busy
    }

    /// Sends the frames that `next` writes, until it has none or the port has no room.
    pub fn send(&mut self, mut next: impl FnMut(&mut Vec<u8>) -> bool) {
        while self.packets.len() < self.port.room().min(BATCH) && next(&mut self.frame) {
            let packet = self.cache.store(&self.frame);
            self.packets.push(packet.expect("the pool is larger than the port's backlog"));
        }
        self.refused += self.port.send(&mut self.cache, &mut self.packets);
    }

    /// How soon [`RawPort::send`] must be called again, if the port has a backlog.
    pub fn retry_in(&self) -> Option<Duration> {
        self.port.retry_in()
    }

    /// The packets that the kernel dropped, on sending or on receiving.
    pub fn kernel_drops(&mut self) -> u64 {
        self.refused + self.port.counters().kernel_drops()
    }

    /// The packets that are still waiting for the interface to take them.
    pub fn unsent(&mut self) -> u64 {
        self.port.counters().unsent as u64
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        self.port.as_fd()
    }
}
