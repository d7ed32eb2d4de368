//! Turns each error that the kernel gives while AF_XDP is set up into a cause and a fix for the
//! operator.

use crate::Error;
use crate::host::Interface;
use crate::port::layout::max_single_buffer;
use crate::port::open::Failure;
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Step {
    Load,
    Attach,
    AttachNative,
    NativeOnStacked,
    RenewBuffers,
    Socket,
    Register,
    Bind,
    BindZeroCopy,
    ZeroCopyInGenericMode,
    ZeroCopyOnAddedQueues,
}

pub(super) fn failure(step: Step, errno: Errno, on: &Interface, multi_buffer: bool) -> Failure {
    let error = error(step, errno, on, multi_buffer);
    match step {
        // Packet sockets would not help: the other program sees every frame first, and may take the
        // node's frames.
        Step::Attach | Step::AttachNative if super::is_busy(&errno) => Failure::Fatal(error),
        _ => Failure::Unavailable(error),
    }
}

pub(super) fn error(step: Step, errno: Errno, on: &Interface, multi_buffer: bool) -> Error {
    const GAIN_PRIVILEGE: &str =
        "run as root, or with CAP_NET_ADMIN, CAP_NET_RAW, CAP_BPF, CAP_PERFMON and CAP_IPC_LOCK";
    let Interface { name, mtu, .. } = on;
    let (cause, fix): (String, &str) = match (step, errno) {
        (Step::Load | Step::Attach | Step::Socket, Errno::PERM | Errno::ACCESS) => {
            ("this process is not allowed to use XDP".into(), GAIN_PRIVILEGE)
        }
        (Step::Load | Step::Bind, Errno::INVAL) if multi_buffer => (
            format!(
                "{name} has MTU {mtu}, but this kernel's AF_XDP cannot receive frames over \
                 {} bytes",
                max_single_buffer()
            ),
            "use Linux 6.6 or later",
        ),
        (Step::Attach | Step::AttachNative, Errno::BUSY | Errno::EXIST) => {
            let id = on.xdp_program.map(|id| format!(" (id {id})")).unwrap_or_default();
            return Error::new(format!("{name} already has an XDP program{id}"))
                .fix(format!("stop what attached it; `ip link show {name}` names the program"));
        }
        (Step::Attach, Errno::NOSYS) => (
            "this kernel cannot detach an XDP program when its process dies".into(),
            "use Linux 5.9 or later",
        ),
        (Step::AttachNative, _) => (
            format!("the driver of {name} takes no XDP program at MTU {mtu}: {errno}"),
            "leave out --xdp-mode native",
        ),
        (Step::RenewBuffers, _) => (
            format!(
                "{name} cannot reset its receive queues ({errno}), so it would drop the first long frames"
            ),
            "leave out --xdp-mode native, or give the virtio device the feature queue_reset",
        ),
        (Step::NativeOnStacked, _) => {
            let lower = on.lower_devices.join(" and ");
            return Error::new(format!("no native mode: {name} is a layer on top of {lower}"))
                .fix(format!("leave out --xdp-mode native, or serve {lower} instead"));
        }
        (Step::Register, Errno::NOBUFS | Errno::NOMEM) => {
            let limit = getrlimit(Resource::Memlock).current.map(crate::units::ByteCount);
            let limit = limit.map_or("none".into(), |limit| limit.to_string());
            (
                format!("the kernel would not lock the pool in memory (the limit is {limit})"),
                "raise `ulimit -l`, grant CAP_IPC_LOCK, or pass a smaller --pool",
            )
        }
        (Step::Bind | Step::BindZeroCopy, Errno::BUSY) => (
            format!("another AF_XDP socket holds a queue of {name}"),
            "stop the program that has it (`ss --xdp -p` names it)",
        ),
        (Step::BindZeroCopy, Errno::OPNOTSUPP) => {
            let limit = if multi_buffer { format!(" at MTU {mtu}") } else { String::new() };
            (format!("the driver of {name} does not offer it{limit}"), "leave out --zero-copy on")
        }
        (Step::ZeroCopyInGenericMode, _) => {
            ("it needs XDP in native mode".into(), "leave out --zero-copy on")
        }
        (Step::ZeroCopyOnAddedQueues, _) => (
            format!("the driver of {name} adds queues for XDP, and could not safely release them"),
            "leave out --zero-copy on, or turn all queues on first with `ethtool -L`",
        ),
        _ => (format!("{} on {name}: {errno}", step.doing()), "see the kernel's log"),
    };
    let error = Error::new(cause);
    match (step, errno) {
        (Step::BindZeroCopy, Errno::OPNOTSUPP)
        | (Step::ZeroCopyInGenericMode | Step::ZeroCopyOnAddedQueues, _) => {
            error.within("no zero-copy").fix(fix)
        }
        (Step::AttachNative | Step::RenewBuffers, _) => error.within("no native mode").fix(fix),
        _ => error.fix(format!("{fix}, or pass --io packet")),
    }
}

impl Step {
    fn doing(self) -> &'static str {
        match self {
            Self::Load => "cannot load the XDP program",
            Self::Attach | Self::AttachNative | Self::NativeOnStacked | Self::RenewBuffers => {
                "cannot attach the XDP program"
            }
            Self::Socket => "cannot make an AF_XDP socket",
            Self::Register => "cannot register the pool",
            Self::Bind => "cannot bind an AF_XDP socket",
            Self::BindZeroCopy | Self::ZeroCopyInGenericMode | Self::ZeroCopyOnAddedQueues => {
                "cannot bind for zero-copy"
            }
        }
    }
}
