//! Opens ports on packet sockets. They are slower than AF_XDP, but they work on any kernel and in a
//! user namespace.

mod in_kernel;
mod port;
mod ring;
mod socket;

pub use socket::PacketSocket;

use super::layout::{frame_len_for, receive_frames};
use super::{Attachment, BATCH, Intake, Mode, Opened, Options, Port, set_send_buffer};
use crate::host::{Host, Interface};
use crate::pool::Pool;
use crate::units::ByteCount;
use crate::{Context, Result};
use port::{PacketPort, Receiver};
use ring::ReceiveRing;
use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;

pub(super) fn open(
    interfaces: &[Interface],
    options: &Options,
    host: &Arc<Host>,
    progress: &mut dyn FnMut(ByteCount),
) -> Result<Opened> {
    // If the process may not open packet sockets, fail before the pool's memory is touched.
    interfaces.iter().try_for_each(|interface| PacketSocket::unbound(interface).map(drop))?;
    let max_frame_len = interfaces.iter().map(Interface::max_frame_len).max().unwrap_or(0);
    let pool = Pool::placed(options.pool, frame_len_for(max_frame_len), options.placement)?;
    pool.populate(progress);
    let ring_frames = receive_frames(
        pool.frames(),
        pool.frame_len(),
        interfaces.len() * options.packet_sockets,
        options,
    )?;
    let setup = Setup { pool: &pool, host, options, max_frame_len, ring_frames };
    let ports = interfaces.iter().map(|interface| setup.ports(interface)).collect::<Result<_>>()?;
    Ok(Opened {
        pool,
        ports,
        mode: Mode::Packet,
        reasons: Vec::new(),
        attachment: Attachment::default(),
        staged_queues: 0,
        kernel_memory: ByteCount(0),
    })
}

/// Opens `count` ports for the traffic that DPDK leaves to the kernel, of which there is little.
pub(super) fn beside_dpdk(
    interface: &Interface,
    pool: &Arc<Pool>,
    host: &Arc<Host>,
    options: &Options,
    count: usize,
) -> Result<Vec<Box<dyn Port>>> {
    let options = &Options { packet_sockets: count, rx_ring: None, ..options.clone() };
    let max_frame_len = interface.max_frame_len();
    Setup { pool, host, options, max_frame_len, ring_frames: 1024 }.ports(interface)
}

struct Setup<'a> {
    pool: &'a Arc<Pool>,
    host: &'a Arc<Host>,
    options: &'a Options,
    max_frame_len: usize,
    /// How many frames an AF_XDP receive ring would get. A packet socket's ring gets as many slots,
    /// within 1,024 to 8,192.
    ring_frames: usize,
}

impl Setup<'_> {
    fn ports(&self, interface: &Interface) -> Result<Vec<Box<dyn Port>>> {
        let mut group = None;
        let mut port = |number| -> Result<Box<dyn Port>> {
            let socket = PacketSocket::unbound(interface)?;
            let receiver = (self.configure(&socket, &mut group))
                .context(format!("cannot set up a packet socket on {}", interface.name))?;
            Ok(Box::new(PacketPort::new(socket, self.pool, receiver, number)))
        };
        (0..self.options.packet_sockets as u32).map(&mut port).collect()
    }

    fn configure(
        &self,
        socket: &PacketSocket,
        group: &mut Option<u32>,
    ) -> io::Result<Option<Receiver>> {
        // Bypass the queueing discipline, so that a full driver queue gives an error and not a
        // silent drop.
        socket.set(libc::PACKET_QDISC_BYPASS, &1)?;
        set_send_buffer(socket.as_fd(), BATCH * 2);
        if self.options.intake == Intake::Nothing {
            return socket.bind(0).map(|()| None);
        }
        let ring = ReceiveRing::new(
            socket,
            self.options.rx_ring.unwrap_or(self.ring_frames.clamp(1024, 8192)),
            self.max_frame_len,
        )?;
        socket.listen(self.options.intake)?;
        if self.options.packet_sockets > 1 {
            *group = Some(share_by_flow(socket, *group)?);
        }
        // A slot may hold a few bytes more than the MTU allows.
        let frames_per_packet = self.pool.frames_for(self.max_frame_len + 64);
        let reserve =
            Vec::with_capacity(self.ring_frames.min(self.options.batch * frames_per_packet));
        let host = (self.options.intake == Intake::Deflected).then(|| Arc::clone(self.host));
        Ok(Some(Receiver { ring, host, reserve, frames_per_packet, batch: self.options.batch }))
    }
}

/// Joins the fanout `group`, or starts a new one, and returns its id. The kernel gives each flow to
/// one socket of the group.
fn share_by_flow(socket: &PacketSocket, group: Option<u32>) -> io::Result<u32> {
    let flags = group.map_or(libc::PACKET_FANOUT_FLAG_UNIQUEID, |_| 0);
    let request = (libc::PACKET_FANOUT_HASH | flags) << 16 | group.unwrap_or(0);
    socket.set(libc::PACKET_FANOUT, &request)?;
    socket.get(libc::PACKET_FANOUT).map(|[joined]| joined & 0xffff)
}
