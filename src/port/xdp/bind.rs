//! Creates the pool and binds an AF_XDP socket to every RX queue, once the mode has been chosen.

use super::explain::{self, Step};
use super::is_busy;
use super::port::{Plan, XdpPort};
use super::share::{RingBudget, RingShare, RingSizes};
use super::socket::Socket;
use super::staged::StagedPort;
use super::umems::{MAX_FRAMES, UmemLayout, UmemRequest};
use crate::host::{self, Interface};
use crate::pool::{Cache, HugePages, Pool};
use crate::port::open::Failure;
use crate::port::{Attachment, Intake, Mode, Opened, Options, Port, layout, retry_while_busy};
use crate::units::ByteCount;
use crate::{Error, sys};
use rustix::io::Errno;
use rustix::net::xdp::SocketAddrXdpFlags as BindFlags;
use std::os::fd::AsFd;
use std::sync::Arc;

/// The most frames that a port may have in flight through a bond or a VLAN device. They wait in the
/// queueing discipline of the NIC below, which by default drops packets beyond the first 1,000.
const STACKED_TX_FRAMES: u32 = 128;
/// These drivers round a zero-copy buffer down to whole KiB. A frame of 2,048 bytes has 1,792 after
/// its headroom, so they use 1,024, and a longer packet then arrives as two broken ones.
const DRIVERS_THAT_ROUND_BUFFERS: [&str; 3] = ["igb", "igc", "ixgbe"];

#[derive(Clone, Copy)]
pub(super) struct Binder<'a> {
    pub interfaces: &'a [Interface],
    pub options: &'a Options,
    pub max_frame_len: usize,
    pub mode: Mode,
    /// Whether any of the interfaces has a driver that uses only whole KiB of a frame.
    rounds_buffers: bool,
}

impl<'a> Binder<'a> {
    /// Starts in copy mode. The caller changes `mode` once it knows what the driver supports.
    pub fn new(interfaces: &'a [Interface], options: &'a Options) -> Self {
        let max_frame_len = interfaces.iter().map(Interface::max_frame_len).max().unwrap_or(0);
        let mode = if options.intake == Intake::Nothing { Mode::XdpSend } else { Mode::XdpNative };
        let driver = |it: &Interface| sys::ethtool_driver(&it.name).unwrap_or_default().0;
        let rounds_buffers =
            interfaces.iter().any(|it| DRIVERS_THAT_ROUND_BUFFERS.contains(&&*driver(it)));
        Self { interfaces, options, max_frame_len, mode, rounds_buffers }
    }

    pub fn is_multi_buffer(&self) -> bool {
        self.max_frame_len > layout::max_single_buffer()
    }

    /// The size of the pool's frames.
    fn frame_len(&self) -> usize {
        let for_zero_copy = |len| layout::zero_copy_frame_len(rustix::param::page_size(), len);
        match self.mode {
            Mode::XdpZeroCopy if self.rounds_buffers => {
                for_zero_copy(self.max_frame_len.next_multiple_of(1024)).max(4096)
            }
            Mode::XdpZeroCopy => for_zero_copy(self.max_frame_len),
            _ => layout::frame_len_for(self.max_frame_len),
        }
    }

    /// Tests the mode: binds the first queue of `interface` to a tiny pool, and releases it again.
    pub fn test_mode(&self, interface: &Interface) -> crate::Result<Result<(), (Step, Errno)>> {
        let pool = Pool::new(Pool::MIN_SIZE, self.frame_len())?;
        let plan = Plan::new(
            &pool,
            &Options::new(Intake::Nothing, Pool::MIN_SIZE),
            0,
            self.max_frame_len,
        )?;
        Ok(self.bind(&pool, interface, &plan, None).map(drop))
    }

    /// The queues to bind, each as its interface's position in the list and its queue number.
    /// Queues that send come first, so that they are the last to be staged.
    fn queues(&self) -> Vec<(usize, u32)> {
        let receives = self.options.intake != Intake::Nothing;
        let of = |(i, it): (usize, &Interface)| {
            (0..if receives { it.rx_queues } else { 1 }).map(move |queue| (i, queue))
        };
        let mut queues = Vec::from_iter(self.interfaces.iter().enumerate().flat_map(of));
        queues.sort_by_key(|&(_, queue)| queue);
        queues
    }

    /// Chooses the UMEMs and checks that they fit the free memory, before any memory is allocated.
    pub fn choose_umems(&self) -> Result<UmemLayout, Failure> {
        let (options, frame_len) = (self.options, self.frame_len());
        let is_on_huge_pages = options.placement.huge_pages != HugePages::Off
            && host::free_huge_pages() >= Some(options.pool);
        let taken = if is_on_huge_pages { 0 } else { options.pool.0 };
        let request = UmemRequest {
            options,
            frame_len,
            is_zero_copy: self.mode == Mode::XdpZeroCopy,
            sends: self
                .queues()
                .iter()
                .map(|it| (it.1 as usize) < options.sending_queues)
                .collect(),
            free: host::free_memory().map(|free| ByteCount(free.0.saturating_sub(taken))),
        };
        let (umems, most) =
            (request.choose().map_err(Failure::Fatal)?, MAX_FRAMES * frame_len as u64);
        if umems.pool.0 > most {
            let cause = format!("the kernel binds no queue to a pool of over {}", ByteCount(most));
            return Err(Failure::Unavailable(Error::new(cause).fix("pass a smaller --pool")));
        }
        Ok(umems)
    }

    /// Makes the pool, and binds every queue.
    pub fn bind_all(&self, progress: &mut dyn FnMut(ByteCount)) -> Result<Opened, Failure> {
        let (queues, umems) = (self.queues(), self.choose_umems()?);
        let pool = self.umem(umems.pool)?;
        pool.populate(progress);
        let (receives, zero_copy) =
            (self.options.intake != Intake::Nothing, self.mode == Mode::XdpZeroCopy);
        let plan = Plan::new(
            &pool,
            self.options,
            if receives { queues.len() } else { 0 },
            self.max_frame_len,
        );
        let mut plan =
            Plan { zero_copy, prefetches: receives && !zero_copy, ..plan.map_err(Failure::Fatal)? };
        if self.interfaces.iter().any(Interface::is_stacked) {
            plan.tx_size = plan.tx_size.min(STACKED_TX_FRAMES);
        }

        let (direct, mut staged) = queues.split_at(umems.direct);
        let boxed = |port| Box::new(port) as Box<dyn Port>;
        let mut bound = Vec::from_iter(self.ports(&pool, direct, plan)?.into_iter().map(boxed));
        for &count in &umems.groups {
            let own = self.umem(ByteCount(count as u64 * umems.staging.0))?;
            let receive = match count {
                1 => RingSizes::fixed(own.frames() * 3 / 4),
                _ => RingSizes::on_staging(own.frames(), count),
            };
            let group = staged.split_off(..count).expect("the groups are made of these queues");
            for port in self.ports(&own, group, Plan { receive, prefetches: false, ..plan })? {
                bound.push(Box::new(StagedPort::new(port, Cache::new(&own), &pool)));
            }
        }
        let mut ports: Vec<Vec<Box<dyn Port>>> = self.interfaces.iter().map(|_| vec![]).collect();
        queues.iter().zip(bound).for_each(|(&(i, _), port)| ports[i].push(port));
        let limited = "too little memory is free for the kernel to bind more queues to the pool";
        Ok(Opened {
            pool,
            ports,
            mode: self.mode,
            reasons: Vec::from_iter(umems.is_memory_limited.then(|| limited.into())),
            attachment: Attachment::default(),
            staged_queues: queues.len() - umems.direct,
            kernel_memory: umems.kernel_memory,
        })
    }

    fn umem(&self, size: ByteCount) -> Result<Arc<Pool>, Failure> {
        Pool::placed(size, self.frame_len(), self.options.placement).map_err(Failure::Fatal)
    }

    /// A port for each of `queues`, all on `umem`.
    fn ports(
        &self,
        umem: &Arc<Pool>,
        queues: &[(usize, u32)],
        plan: Plan,
    ) -> Result<Vec<XdpPort>, Failure> {
        let (budget, mut ports) = (RingBudget::new(plan.receive), Vec::<XdpPort>::new());
        for &(i, queue) in queues {
            let (interface, plan) = (&self.interfaces[i], Plan { queue, ..plan });
            let socket =
                self.bind(umem, interface, &plan, ports.first()).map_err(|(step, errno)| {
                    explain::failure(step, errno, interface, self.is_multi_buffer())
                })?;
            ports.push(XdpPort::new(socket, umem, plan, RingShare::of(&budget)));
        }
        Ok(ports)
    }

    /// `first_port` is a port that has already registered `pool`, if there is one.
    fn bind(
        &self,
        pool: &Pool,
        interface: &Interface,
        plan: &Plan,
        first_port: Option<&XdpPort>,
    ) -> Result<Socket, (Step, Errno)> {
        let socket = Socket::new(plan).map_err(|errno| (Step::Socket, errno))?;
        if let Some(first) = first_port {
            let bind = || socket.bind_shared(first.as_fd(), interface.index, plan.queue);
            return retry_while_busy(is_busy, bind)
                .map(|()| socket)
                .map_err(|errno| (Step::Bind, errno));
        }
        let (step, copying) = match self.mode {
            Mode::XdpZeroCopy => (Step::BindZeroCopy, BindFlags::XDP_ZEROCOPY),
            _ => (Step::Bind, BindFlags::XDP_COPY),
        };
        let mut flags = copying | BindFlags::XDP_USE_NEED_WAKEUP;
        flags.set(BindFlags::XDP_USE_SG, self.is_multi_buffer());
        socket.register(pool).map_err(|errno| (Step::Register, errno))?;
        let bind = || socket.bind(interface.index, plan.queue, flags);
        retry_while_busy(is_busy, bind).map(|()| socket).map_err(|errno| (step, errno))
    }
}
