//! AF_XDP: agreeing on a mode with the kernel and the driver, and a socket for every RX queue.

mod bind;
mod explain;
mod memory;
mod port;
mod program;
mod ring;
mod socket;
mod staged;

pub use memory::{InMemory, MemoryNic};
pub(super) use program::Program;

use super::open::Failure;
use super::{Attachment, Intake, Mode, Opened, Options, XdpMode, ZeroCopy, retry_while_busy};
use crate::host::{Host, Interface};
use crate::units::ByteCount;
use bind::Binder;
use explain::Step;
use rustix::io::Errno;

/// One attempt to open AF_XDP, and what it has settled so far.
struct Negotiation<'a> {
    binder: Binder<'a>,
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
    let mut this = Negotiation {
        binder: Binder { interfaces, options, max_frame_len, mode },
        reasons: Vec::new(),
    };

    let mut attachment = Attachment::default();
    if options.intake != Intake::Nothing {
        // Until it is given sockets, a program passes every frame to the host.
        attachment.programs =
            interfaces.iter().map(|on| this.attach(on, host)).collect::<Result<_, _>>()?;
    }
    this.try_zero_copy()?;
    let opened = this.binder.bind_all(progress)?;
    for (program, ports) in attachment.programs.iter_mut().zip(&opened.ports) {
        for (queue, port) in (0..).zip(ports) {
            program.serve(queue, port.as_fd()).map_err(Failure::Unavailable)?;
        }
    }
    Ok(Opened { reasons: this.reasons, attachment, ..opened })
}

impl Negotiation<'_> {
    fn attach(&mut self, interface: &Interface, host: &Host) -> Result<Program, Failure> {
        let (multi_buffer, options) = (self.binder.is_multi_buffer(), self.binder.options);
        let fail = |step, errno| explain::failure(step, errno, interface, multi_buffer);
        let mut program = Program::load(options.intake, interface.rx_queues, multi_buffer)
            .map_err(|errno| fail(Step::Load, errno))?;
        // Without its sources it would refuse everything.
        program.set_host(host).map_err(Failure::Unavailable)?;
        let mut attach = |mode| retry_while_busy(is_busy, || program.attach(interface, mode));
        let wanted = options.xdp_mode;
        match attach(wanted) {
            Ok(()) if wanted == XdpMode::Generic => self.binder.mode = Mode::XdpGeneric,
            Ok(()) => {}
            Err(errno) if wanted == XdpMode::Auto && !is_busy(&errno) => {
                attach(XdpMode::Generic).map_err(|errno| fail(Step::Attach, errno))?;
                let why = explain::error(Step::AttachNative, errno, interface, multi_buffer);
                self.reasons.push(why.cause().into());
                self.binder.mode = Mode::XdpGeneric;
            }
            Err(errno) if wanted == XdpMode::Native => return Err(fail(Step::AttachNative, errno)),
            Err(errno) => return Err(fail(Step::Attach, errno)),
        }
        Ok(program)
    }

    /// Zero-copy needs another frame size, so it is tried on a tiny pool before the real one is made.
    fn try_zero_copy(&mut self) -> Result<(), Failure> {
        let (wanted, multi_buffer) = (self.binder.options.zero_copy, self.binder.is_multi_buffer());
        if wanted == ZeroCopy::Off {
            return Ok(());
        }
        let hopeful = Binder { mode: Mode::XdpZeroCopy, ..self.binder };
        for interface in self.binder.interfaces {
            let outcome = match self.binder.mode {
                Mode::XdpGeneric => Err((Step::ZeroCopyInGenericMode, Errno::OPNOTSUPP)),
                _ => hopeful.try_out(interface).map_err(Failure::Fatal)?,
            };
            let Err((step, errno)) = outcome else { continue };
            if wanted == ZeroCopy::On || is_busy(&errno) {
                return Err(explain::failure(step, errno, interface, multi_buffer));
            }
            self.reasons.push(explain::error(step, errno, interface, multi_buffer).cause().into());
            return Ok(());
        }
        self.binder = hopeful;
        Ok(())
    }
}

/// The kernel says `EEXIST` where the other program is attached in the other mode.
fn is_busy(errno: &Errno) -> bool {
    matches!(*errno, Errno::BUSY | Errno::EXIST)
}
