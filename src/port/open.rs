//! Opens ports in the best mode that the kernel and the driver allow, with a pool to suit that
//! mode.

use super::dpdk::{self, DpdkDevice, NicDrops};
use super::{BATCH, Port, layout, packet, xdp};
use crate::choice::choice;
use crate::host::{Host, Interface};
use crate::pool::{Placement, Pool};
use crate::units::ByteCount;
use crate::wire::Prefix;
use crate::{Error, Result};
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

choice! {
    /// How to receive and send.
    Io {
        /// Use AF_XDP, or fail.
        Xdp = "xdp",
        /// Use packet sockets.
        Packet = "packet",
        /// Use DPDK.
        Dpdk = "dpdk"
    }
}

impl Io {
    /// The choice, given whether any devices are named for DPDK. Naming one selects DPDK.
    pub fn with_devices(self, has_devices: bool) -> Result<Self> {
        match self {
            Self::Auto | Self::Dpdk if has_devices => Ok(Self::Dpdk),
            _ if has_devices => {
                Err(Error::new(format!("--dpdk-device is of no use to --io {self}"))
                    .fix("leave out one of the two"))
            }
            _ => Ok(self),
        }
    }

    /// Whether AF_XDP is tried.
    pub fn may_be_xdp(self) -> bool {
        matches!(self, Self::Auto | Self::Xdp)
    }
}

choice! {
    /// Where the XDP program runs.
    XdpMode {
        /// Run it in the driver, or fail.
        Native = "native",
        /// Run it in the kernel's network stack.
        Generic = "generic"
    }
}

choice! {
    /// Whether the NIC writes straight into the pool.
    ZeroCopy {
        /// Use zero-copy, or fail.
        On = "on",
        /// The kernel copies.
        Off = "off"
    }
}

/// Which frames the ports take.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Intake {
    /// Deflected traffic and feedback. The rest goes to the server's own network stack.
    Deflected,
    /// Every frame.
    Everything,
    /// No frames. Each interface gets one port, which only sends.
    Nothing,
}

/// How to open ports.
#[derive(Debug, Clone)]
pub struct Options {
    /// Which frames to take.
    pub intake: Intake,
    /// The size of the pool.
    pub pool: ByteCount,
    /// The kind of socket.
    pub io: Io,
    /// Where the XDP program runs.
    pub xdp_mode: XdpMode,
    /// Whether to use zero-copy.
    pub zero_copy: ZeroCopy,
    /// How many packet sockets share an interface. AF_XDP has one socket for each RX queue.
    pub packet_sockets: usize,
    /// Whether the NIC should let in frames for other MACs while the ports are open.
    pub promiscuous: bool,
    /// Where the pool's memory comes from.
    pub placement: Placement,
    /// The most packets that one call receives: from 1 to [`MAX_BATCH`](super::MAX_BATCH).
    pub batch: usize,
    /// The number of frames in each receive ring. By default, a ring gets a share of the pool.
    pub rx_ring: Option<usize>,
    /// The most frames that one AF_XDP port may have waiting to be sent or completed.
    pub tx_ring: usize,
    /// How many AF_XDP queues are bound to the pool itself. The others copy through a small UMEM of
    /// their own. In zero-copy mode the default is all queues. In copy mode it is as many as keep
    /// the kernel's bookkeeping under a quarter of the pool's size. Either default is lowered if
    /// too little memory is free.
    pub direct_queues: Option<usize>,
    /// How many ports of each interface, from its first on, will be used to send. The default is
    /// all. Ports that only receive can share a UMEM, which uses its memory better.
    pub sending_queues: usize,
    /// Whether an idle AF_XDP port polls the driver itself, instead of waiting for an interrupt.
    pub busy_poll: bool,
    /// The networks that tunnels and grants may come from, besides the interfaces' own subnets.
    pub allow_from: Vec<Prefix>,
    /// Under DPDK, the device for each interface. Without any, DPDK finds them by the interfaces.
    pub dpdk_devices: Vec<DpdkDevice>,
    /// Under DPDK, how many ports each interface gets. By default that follows the links' speed.
    pub dpdk_queues: Option<usize>,
}

impl Options {
    /// Options that choose the best mode that works, with a pool of this size.
    pub fn new(intake: Intake, pool: ByteCount) -> Self {
        Self {
            intake,
            pool,
            io: Io::Auto,
            xdp_mode: XdpMode::Auto,
            zero_copy: ZeroCopy::Auto,
            packet_sockets: 1,
            promiscuous: false,
            placement: Placement::default(),
            batch: BATCH,
            rx_ring: None,
            tx_ring: 1024,
            direct_queues: None,
            sending_queues: usize::MAX,
            busy_poll: false,
            allow_from: Vec::new(),
            dpdk_devices: Vec::new(),
            dpdk_queues: None,
        }
    }

    /// Fails if any options contradict each other.
    pub fn check(&self) -> Result<()> {
        match self.io {
            Io::Packet if self.insists_on_xdp() => {
                Err(Error::new("packet sockets have no XDP mode and no zero-copy")
                    .fix("leave out either --io packet, or --xdp-mode and --zero-copy"))
            }
            Io::Dpdk if self.xdp_mode != XdpMode::Auto || self.zero_copy == ZeroCopy::Off => {
                Err(Error::new("DPDK has no XDP mode, and never copies")
                    .fix("leave out either --io dpdk, or --xdp-mode and --zero-copy"))
            }
            Io::Dpdk if self.batch < 8 => {
                Err(Error::new("DPDK's drivers receive packets eight at a time, or not at all")
                    .fix("pass a --batch of 8 or more"))
            }
            _ => Ok(()),
        }
    }

    /// Fails unless the pool has room for a receive ring for each queue of `interface`.
    pub fn check_rings(&self, interface: &Interface) -> Result<()> {
        let frame_len = layout::frame_len_for(interface.max_frame_len());
        let queues =
            if self.io.may_be_xdp() { interface.rx_queues as usize } else { self.packet_sockets };
        layout::receive_frames(self.pool.0 as usize / frame_len, frame_len, queues, self).map(drop)
    }

    /// Fails unless enough memory is free for the kernel to bind each queue of `interface` to the
    /// pool.
    pub fn check_kernel_memory(&self, interface: &Interface) -> Result<()> {
        if self.io.may_be_xdp() { xdp::check_memory(interface, self) } else { Ok(()) }
    }

    fn insists_on_xdp(&self) -> bool {
        self.io == Io::Xdp || self.xdp_mode != XdpMode::Auto || self.zero_copy == ZeroCopy::On
    }
}

/// How the ports that were opened move packets.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// AF_XDP; the NIC writes into the pool.
    XdpZeroCopy,
    /// AF_XDP; the program runs in the driver, and the kernel copies.
    XdpNative,
    /// AF_XDP; the program runs in the kernel's stack, which copies.
    XdpGeneric,
    /// AF_XDP for sending only, which needs no program; the kernel copies.
    XdpSend,
    /// Packet sockets.
    Packet,
    /// DPDK; the NIC writes into the pool.
    Dpdk,
}

impl Mode {
    /// Every mode.
    pub const ALL: [Self; 6] = [
        Self::XdpZeroCopy,
        Self::XdpNative,
        Self::XdpGeneric,
        Self::XdpSend,
        Self::Packet,
        Self::Dpdk,
    ];

    /// Whether the NIC reads and writes the pool itself.
    pub fn is_zero_copy(self) -> bool {
        matches!(self, Self::XdpZeroCopy | Self::Dpdk)
    }

    /// Whether the ports are AF_XDP sockets.
    pub fn is_xdp(self) -> bool {
        !matches!(self, Self::Packet | Self::Dpdk)
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::XdpZeroCopy => "xdp-native-zero-copy",
            Self::XdpNative => "xdp-native-copy",
            Self::XdpGeneric => "xdp-generic-copy",
            Self::XdpSend => "xdp-copy",
            Self::Packet => "packet",
            Self::Dpdk => "dpdk",
        })
    }
}

/// Open ports and their pool.
pub struct Opened {
    /// The pool that all the ports share.
    pub pool: Arc<Pool>,
    /// For each interface, in the order given, its ports.
    pub ports: Vec<Vec<Box<dyn Port>>>,
    /// The mode.
    pub mode: Mode,
    /// Why the mode is not a faster one: one sentence for each fallback that was taken.
    pub reasons: Vec<String>,
    /// Frames reach the ports only while this is kept.
    pub attachment: Attachment,
    /// How many queues copy through a UMEM of their own. The pool is smaller by the size of those
    /// UMEMs.
    pub staged_queues: usize,
    /// An estimate of the memory that the kernel uses to track the frames.
    pub kernel_memory: ByteCount,
}

/// The attached XDP programs or DPDK's flow rules, and the interfaces' promiscuous mode. The kernel
/// undoes them when this is dropped, and also when the process is killed.
#[derive(Default)]
pub struct Attachment {
    pub(super) programs: Vec<xdp::Program>,
    nics: Vec<Arc<dpdk::Nic>>,
    promiscuous: Vec<packet::PacketSocket>,
}

impl Attachment {
    pub(super) fn of_nics(nics: Vec<Arc<dpdk::Nic>>) -> Self {
        Self { nics, ..Self::default() }
    }

    /// Tells the XDP programs or the flow rules about the server's new addresses and tunnels.
    pub fn set_host(&mut self, host: &Host) -> Result<()> {
        self.nics.iter().try_for_each(|nic| nic.set_host(host))?;
        self.programs.iter_mut().try_for_each(|program| program.set_host(host))
    }

    /// Detaches the programs and ends promiscuous mode now. The programs' counters can still be
    /// read.
    pub fn detach(&mut self) {
        self.programs.iter_mut().for_each(xdp::Program::detach);
        self.nics.iter().for_each(|nic| nic.detach());
        self.promiscuous.clear();
    }

    /// How many frames the XDP program has dropped because their source is not allowed. `interface`
    /// is a position in the list that was given to [`open`].
    pub fn refused(&self, interface: usize) -> u64 {
        self.count(interface, xdp::Counter::Refused)
    }

    /// How many frames for the node the XDP program has passed to the server's network stack,
    /// because their RX queue had no socket.
    pub fn without_socket(&self, interface: usize) -> u64 {
        self.count(interface, xdp::Counter::NoSocket)
    }

    /// How many frames that are neither IP nor ARP, such as LLDP, have been passed to the
    /// server's network stack. If no program there wants them, the interface counts them as
    /// dropped.
    pub fn of_other_protocols(&self, interface: usize) -> u64 {
        let to_tap = self.nics.get(interface).map_or(0, |nic| nic.of_other_protocols.load(Relaxed));
        self.count(interface, xdp::Counter::OtherProtocol) + to_tap
    }

    /// What the NIC has lost under DPDK, which the kernel's counters do not show.
    pub fn nic_drops(&self, interface: usize) -> NicDrops {
        self.nics.get(interface).map(|nic| nic.drops()).unwrap_or_default()
    }

    fn count(&self, interface: usize, counter: xdp::Counter) -> u64 {
        self.programs.get(interface).map_or(0, |program| program.count(counter))
    }
}

/// Why AF_XDP did not open.
pub(super) enum Failure {
    /// AF_XDP cannot work here, but packet sockets might.
    Unavailable(Error),
    /// Packet sockets would not help.
    Fatal(Error),
}

/// Opens every RX queue of each of `interfaces`, in one mode and on one pool. Preparing a large
/// pool takes seconds, so `progress` is called with the number of bytes that are ready.
pub fn open(
    interfaces: &[Interface],
    options: &Options,
    progress: &mut dyn FnMut(ByteCount),
) -> Result<Opened> {
    check(interfaces, options)?;
    let host = Arc::new(Host::of(interfaces, &[])?.allowing(&options.allow_from));
    let mut opened = match options.io {
        Io::Packet => packet::open(interfaces, options, &host, progress)?,
        Io::Dpdk => dpdk::open(interfaces, options, &host, progress)?,
        Io::Auto | Io::Xdp => match xdp::open(interfaces, options, &host, progress) {
            Ok(opened) => opened,
            Err(Failure::Unavailable(error)) if !options.insists_on_xdp() => {
                let mut opened = packet::open(interfaces, options, &host, progress)?;
                opened.reasons.push(format!("no AF_XDP: {}", error.cause()));
                opened
            }
            Err(Failure::Unavailable(error) | Failure::Fatal(error)) => return Err(error),
        },
    };
    if options.promiscuous {
        let holders = interfaces.iter().map(packet::PacketSocket::promiscuous);
        opened.attachment.promiscuous = holders.collect::<Result<_>>()?;
    }
    Ok(opened)
}

fn check(interfaces: &[Interface], options: &Options) -> Result<()> {
    options.check()?;
    if let Some(Interface { name, .. }) = interfaces.iter().find(|interface| !interface.is_up) {
        return Err(Error::new(format!("{name} is down")).fix(format!("ip link set {name} up")));
    }
    Pool::check_size(options.pool)
}
