//! Opens AF_XDP ports: finds the best mode that the kernel and the driver support, attaches the XDP
//! program, and binds a socket to every RX queue.

mod bind;
mod descriptors;
mod explain;
mod memory;
mod port;
mod program;
mod ring;
mod share;
mod socket;
mod staged;
mod umems;

pub use memory::{InMemory, MemoryNic};
pub(super) use program::{Counter, Program};

use super::open::Failure;
use super::{
    Attachment, Intake, Mode, Opened, Options, XdpMode, ZeroCopy, max_single_buffer,
    retry_while_busy,
};
use crate::host::{Host, Interface};
use crate::sys::ethtool_driver;
use crate::units::ByteCount;
use bind::Binder;
use explain::Step;
use rustix::io::Errno;

/// The smallest receive buffer that any driver is known to use, in bytes (ice with `legacy-rx`).
const SMALLEST_BUFFER: usize = 1664;

/// One attempt to open AF_XDP: the mode chosen so far, and the reasons for each fallback.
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
    let mut this = Negotiation { binder: Binder::new(interfaces, options), reasons: Vec::new() };
    let mut attachment = Attachment::default();
    if options.intake != Intake::Nothing {
        // Until it is given sockets, a program passes every frame to the server.
        attachment.programs =
            interfaces.iter().map(|on| this.attach(on, host)).collect::<Result<_, _>>()?;
    }
    // Read the interfaces again: virtio-net adds queues when a program is attached, and may then
    // receive on them.
    let refresh = |it: &Interface| Ok(it.refresh()?.unwrap_or_else(|| it.clone()));
    let refreshed = interfaces.iter().map(refresh).collect::<crate::Result<Vec<_>>>();
    let refreshed = refreshed.map_err(Failure::Fatal)?;
    this.binder.interfaces = &refreshed;

    this.try_zero_copy(interfaces)?;
    let mut opened = this.binder.bind_all(progress)?;
    for (program, ports) in attachment.programs.iter_mut().zip(&opened.ports) {
        for (queue, port) in (0..).zip(ports) {
            program.serve(queue, port.as_fd()).map_err(Failure::Unavailable)?;
        }
    }
    this.reasons.append(&mut opened.reasons);
    Ok(Opened { reasons: this.reasons, attachment, ..opened })
}

/// Fails unless the kernel would have the memory to bind every queue of `interface`, in copy mode.
pub(super) fn check_memory(interface: &Interface, options: &Options) -> crate::Result<()> {
    let umems = Binder::new(std::slice::from_ref(interface), options).choose_umems();
    umems.map(drop).map_err(|(Failure::Unavailable(error) | Failure::Fatal(error))| error)
}

impl Negotiation<'_> {
    fn attach(&mut self, interface: &Interface, host: &Host) -> Result<Program, Failure> {
        let (multi_buffer, options) = (self.binder.is_multi_buffer(), self.binder.options);
        let fail = |step, errno| explain::failure(step, errno, interface, multi_buffer);
        let load = |multi_buffer| {
            let mut program = Program::load(options.intake, multi_buffer)
                .map_err(|errno| fail(Step::Load, errno))?;
            // Until its `sources` map is filled, the program would refuse every tunnel.
            program.set_host(host).map(|()| program).map_err(Failure::Unavailable)
        };
        let attach = |program: &mut Program, mode| {
            retry_while_busy(is_busy, || program.attach(interface, mode))
        };
        let mut program = load(multi_buffer)?;
        let (step, errno) = match options.xdp_mode {
            XdpMode::Generic => (None, Errno::OPNOTSUPP),
            // A bond would accept the program and pass it on to its members. The kernel would then
            // drop every frame that the program selects, since the sockets are bound to the bond
            // and not to the members.
            _ if interface.is_stacked() => (Some(Step::NativeOnStacked), Errno::OPNOTSUPP),
            _ => match attach(&mut program, XdpMode::Native) {
                Ok(()) => match renew_buffers(interface, multi_buffer) {
                    Ok(()) => return Ok(program),
                    Err(errno) => {
                        program.detach();
                        (Some(Step::RenewBuffers), errno)
                    }
                },
                Err(errno) if is_busy(&errno) => return Err(fail(Step::Attach, errno)),
                Err(errno) => (Some(Step::AttachNative), errno),
            },
        };
        // A driver whose buffers are smaller than a page, such as ice, needs multi-buffer support
        // even for frames under the usual limit. So try again with the multi-buffer program.
        if step == Some(Step::AttachNative)
            && (SMALLEST_BUFFER..=max_single_buffer()).contains(&self.binder.max_frame_len)
            && let Ok(mut program) = load(true)
            && attach(&mut program, XdpMode::Native).is_ok()
        {
            return Ok(program);
        }
        if let Some(step) = step {
            if options.xdp_mode == XdpMode::Native {
                return Err(fail(step, errno));
            }
            self.reasons.push(explain::error(step, errno, interface, multi_buffer).cause().into());
        }
        attach(&mut program, XdpMode::Generic).map_err(|errno| fail(Step::Attach, errno))?;
        self.binder.mode = Mode::XdpGeneric;
        Ok(program)
    }

    /// Switches to zero-copy if every interface supports it. Zero-copy needs a different frame
    /// size, so it is tested on a tiny pool before the real pool is made. `before` has the interfaces as
    /// they were without an XDP program.
    fn try_zero_copy(&mut self, before: &[Interface]) -> Result<(), Failure> {
        let (wanted, multi_buffer) = (self.binder.options.zero_copy, self.binder.is_multi_buffer());
        if wanted == ZeroCopy::Off {
            return Ok(());
        }
        let mut zero_copy_binder = self.binder;
        zero_copy_binder.mode = Mode::XdpZeroCopy;
        for (interface, before) in self.binder.interfaces.iter().zip(before) {
            let outcome = match self.binder.mode {
                Mode::XdpGeneric => Err((Step::ZeroCopyInGenericMode, Errno::OPNOTSUPP)),
                // virtio-net takes those queues away with the program, which at exit may be before
                // the kernel has released their pools. On Linux 7.3, the next program to be
                // attached then crashed the kernel.
                _ if interface.rx_queues > before.rx_queues => {
                    Err((Step::ZeroCopyOnAddedQueues, Errno::OPNOTSUPP))
                }
                _ => zero_copy_binder.test_mode(interface).map_err(Failure::Fatal)?,
            };
            let Err((step, errno)) = outcome else { continue };
            if wanted == ZeroCopy::On || is_busy(&errno) {
                return Err(explain::failure(step, errno, interface, multi_buffer));
            }
            self.reasons.push(explain::error(step, errno, interface, multi_buffer).cause().into());
            return Ok(());
        }
        self.binder = zero_copy_binder;
        Ok(())
    }
}

/// virtio-net keeps the receive buffers that it posted before a program was attached. They have no
/// headroom, and it drops a frame that spans several of them, unless the program takes only whole
/// frames. So those buffers must go before any traffic comes.
fn renew_buffers(interface: &Interface, multi_buffer: bool) -> Result<(), Errno> {
    let is_virtio = ethtool_driver(&interface.name).is_ok_and(|it| it.0 == "virtio_net");
    if !is_virtio || !multi_buffer {
        return Ok(());
    }
    interface.renew_receive_buffers().map_err(|it| Errno::from_io_error(&it).unwrap_or(Errno::IO))
}

/// Whether another program or socket is in the way. The kernel says `EEXIST` instead of `EBUSY` if
/// the other program is attached in the other mode (native or generic).
fn is_busy(errno: &Errno) -> bool {
    matches!(*errno, Errno::BUSY | Errno::EXIST)
}
