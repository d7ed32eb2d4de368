//! AF_XDP: agreeing on a mode with the kernel and the driver, and a socket for every RX queue.

mod explain;
mod port;
mod program;
mod ring;
mod socket;

pub(super) use program::Program;

use super::open::{Failure, MAX_SINGLE_BUFFER, frame_len_for, receive_frames};
use super::{Attachment, Intake, Mode, Opened, Options, Port, XdpMode, ZeroCopy, retry_while_busy};
use crate::host::{Host, Interface};
use crate::pool::{HEADROOM, Pool};
use crate::units::ByteCount;
use explain::Step;
use port::{Plan, XdpPort};
use rustix::io::Errno;
use rustix::net::xdp::SocketAddrXdpFlags as BindFlags;
use socket::Socket;
use std::os::fd::AsFd;
use std::sync::Arc;

/// One attempt to open AF_XDP, and what it has settled so far.
struct Negotiation<'a> {
    interfaces: &'a [Interface],
    options: &'a Options,
    max_frame_len: usize,
    mode: Mode,
    reasons: Vec<String>,
}

pub(super) fn open(
    interfaces: &[Interface],
    options: &Options,
    host: &Host,
    progress: &mut dyn FnMut(ByteCount),
) -> Result<Opened, Failure> {
    let max_frame_len = interfaces.iter().map(Interface::max_frame_len).max().unwrap_or(0);
    let mode = if options.intake == Intake::Nothing { Mode::XdpSend } else { Mode::XdpNative };
    let mut this = Negotiation { interfaces, options, max_frame_len, mode, reasons: Vec::new() };

    let mut attachment = Attachment::default();
    if options.intake != Intake::Nothing {
        // Until it is given sockets, a program passes every frame to the host.
        attachment.programs =
            interfaces.iter().map(|on| this.attach(on)).collect::<Result<_, _>>()?;
        attachment.set_host(host).map_err(Failure::Unavailable)?;
    }
    this.try_zero_copy()?;
    let pool = Pool::new(options.pool, this.frame_len(this.mode)).map_err(Failure::Fatal)?;
    pool.populate(progress);
    let ports = this.bind_all(&pool)?;
    for (program, ports) in attachment.programs.iter_mut().zip(&ports) {
        for (queue, port) in (0..).zip(ports) {
            program.serve(queue, port.as_fd()).map_err(Failure::Unavailable)?;
        }
    }
    Ok(Opened { pool, ports, mode: this.mode, reasons: this.reasons, attachment })
}

impl Negotiation<'_> {
    fn is_multi_buffer(&self) -> bool {
        self.max_frame_len > MAX_SINGLE_BUFFER
    }

    fn attach(&mut self, interface: &Interface) -> Result<Program, Failure> {
        let multi_buffer = self.is_multi_buffer();
        let fail = |step, errno| explain::failure(step, errno, interface, multi_buffer);
        let mut program = Program::load(self.options.intake, interface.rx_queues, multi_buffer)
            .map_err(|errno| fail(Step::Load, errno))?;
        let mut attach = |mode| retry_while_busy(is_busy, || program.attach(interface, mode));
        let wanted = self.options.xdp_mode;
        match attach(wanted) {
            Ok(()) if wanted == XdpMode::Generic => self.mode = Mode::XdpGeneric,
            Ok(()) => {}
            Err(errno) if wanted == XdpMode::Auto && !is_busy(&errno) => {
                attach(XdpMode::Generic).map_err(|errno| fail(Step::Attach, errno))?;
                let why = explain::error(Step::AttachNative, errno, interface, multi_buffer);
                self.reasons.push(why.cause().into());
                self.mode = Mode::XdpGeneric;
            }
            Err(errno) if wanted == XdpMode::Native => return Err(fail(Step::AttachNative, errno)),
            Err(errno) => return Err(fail(Step::Attach, errno)),
        }
        Ok(program)
    }

    /// Zero-copy needs another frame size, so it is tried on a tiny pool before the real one is made.
    fn try_zero_copy(&mut self) -> Result<(), Failure> {
        if self.options.zero_copy == ZeroCopy::Off {
            return Ok(());
        }
        let frame_len = self.frame_len(Mode::XdpZeroCopy);
        let pool = Pool::new(Pool::MIN_SIZE, frame_len).map_err(Failure::Fatal)?;
        let refusal = self.interfaces.iter().find_map(|interface| {
            let (step, errno) = match self.mode {
                Mode::XdpGeneric => (Step::ZeroCopyInGenericMode, Errno::OPNOTSUPP),
                _ => self.bind_first(&pool, interface, 1, Mode::XdpZeroCopy).err()?,
            };
            Some((step, errno, interface))
        });
        match refusal {
            None => self.mode = Mode::XdpZeroCopy,
            Some((step, errno, interface))
                if self.options.zero_copy == ZeroCopy::On || is_busy(&errno) =>
            {
                return Err(explain::failure(step, errno, interface, self.is_multi_buffer()));
            }
            Some((step, errno, interface)) => {
                let why = explain::error(step, errno, interface, self.is_multi_buffer());
                self.reasons.push(why.cause().into());
            }
        }
        Ok(())
    }

    /// A NIC cannot write across pages that are not contiguous, so its frames must divide a page.
    fn frame_len(&self, mode: Mode) -> usize {
        match mode {
            Mode::XdpZeroCopy => {
                (self.max_frame_len + HEADROOM).next_power_of_two().clamp(2048, 4096)
            }
            _ => frame_len_for(self.max_frame_len),
        }
    }

    fn bind_first(
        &self,
        pool: &Pool,
        interface: &Interface,
        receive_frames: usize,
        mode: Mode,
    ) -> Result<Socket, (Step, Errno)> {
        let (step, copying) = match mode {
            Mode::XdpZeroCopy => (Step::BindZeroCopy, BindFlags::XDP_ZEROCOPY),
            _ => (Step::Bind, BindFlags::XDP_COPY),
        };
        let mut flags = copying | BindFlags::XDP_USE_NEED_WAKEUP;
        flags.set(BindFlags::XDP_USE_SG, self.is_multi_buffer());
        let socket = Socket::new(receive_frames).map_err(|errno| (Step::Socket, errno))?;
        socket.register(pool).map_err(|errno| (Step::Register, errno))?;
        retry_while_busy(is_busy, || socket.bind(interface.index, 0, flags))
            .map_err(|errno| (step, errno))?;
        Ok(socket)
    }

    fn bind_all(&self, pool: &Arc<Pool>) -> Result<Vec<Vec<Box<dyn Port>>>, Failure> {
        let receives = self.options.intake != Intake::Nothing;
        let queues_of = |interface: &Interface| if receives { interface.rx_queues } else { 1 };
        let queues = self.interfaces.iter().map(queues_of).sum::<u32>() as usize;
        let receive_frames =
            if receives { receive_frames(pool, queues).map_err(Failure::Fatal)? } else { 0 };
        // One more frame a packet allows for drivers that fill frames less than the kernel does.
        let frames_per_packet = pool.frames_for(self.max_frame_len) + 1;
        let zero_copy = self.mode == Mode::XdpZeroCopy;

        let mut ports: Vec<Vec<Box<dyn Port>>> = self.interfaces.iter().map(|_| vec![]).collect();
        for (i, interface) in self.interfaces.iter().enumerate() {
            for queue in 0..queues_of(interface) {
                let socket = match ports[0].first() {
                    None => self.bind_first(pool, interface, receive_frames, self.mode),
                    Some(first) => bind_beside(first.as_ref(), interface, queue, receive_frames),
                };
                let socket = socket.map_err(|(step, errno)| {
                    explain::failure(step, errno, interface, self.is_multi_buffer())
                })?;
                let plan = Plan { queue, receive_frames, frames_per_packet, zero_copy };
                ports[i].push(Box::new(XdpPort::new(socket, pool, plan)));
            }
        }
        Ok(ports)
    }
}

fn bind_beside(
    first: &dyn Port,
    interface: &Interface,
    queue: u32,
    receive_frames: usize,
) -> Result<Socket, (Step, Errno)> {
    let socket = Socket::new(receive_frames).map_err(|errno| (Step::Socket, errno))?;
    retry_while_busy(is_busy, || socket.bind_beside(first.as_fd(), interface.index, queue))
        .map_err(|errno| (Step::Bind, errno))?;
    Ok(socket)
}

/// The kernel says `EEXIST` where the other program is attached in the other mode.
fn is_busy(errno: &Errno) -> bool {
    matches!(*errno, Errno::BUSY | Errno::EXIST)
}
