//! A socket for every RX queue, in a mode that has been settled.

use super::explain::{self, Step};
use super::is_busy;
use super::port::{Plan, XdpPort};
use super::socket::Socket;
use super::staged::StagedPort;
use crate::host::Interface;
use crate::pool::{Cache, Pool};
use crate::port::open::Failure;
use crate::port::{Attachment, Intake, Mode, Opened, Options, Port, layout, retry_while_busy};
use crate::units::ByteCount;
use rustix::io::Errno;
use rustix::net::xdp::SocketAddrXdpFlags as BindFlags;
use std::sync::Arc;

#[derive(Clone, Copy)]
pub(super) struct Binder<'a> {
    pub interfaces: &'a [Interface],
    pub options: &'a Options,
    pub max_frame_len: usize,
    pub mode: Mode,
}

impl Binder<'_> {
    pub fn is_multi_buffer(&self) -> bool {
        self.max_frame_len > layout::MAX_SINGLE_BUFFER
    }

    /// A NIC cannot write across pages that are not contiguous, so its frames must divide a page.
    fn frame_len(&self) -> usize {
        match self.mode {
            Mode::XdpZeroCopy => {
                (self.max_frame_len + crate::pool::HEADROOM).next_power_of_two().clamp(2048, 4096)
            }
            _ => layout::frame_len_for(self.max_frame_len),
        }
    }

    /// Binds the first queue of `interface` to a tiny pool, and lets it go again.
    pub fn try_out(&self, interface: &Interface) -> crate::Result<Result<(), (Step, Errno)>> {
        let pool = Pool::new(Pool::MIN_SIZE, self.frame_len())?;
        let plan = Plan::new(
            &pool,
            &Options::new(Intake::Nothing, Pool::MIN_SIZE),
            0,
            self.max_frame_len,
        )?;
        Ok(self.bind(&pool, interface, &plan, None).map(drop))
    }

    /// Makes the pool, and binds every queue.
    pub fn bind_all(&self, progress: &mut dyn FnMut(ByteCount)) -> Result<Opened, Failure> {
        let receives = self.options.intake != Intake::Nothing;
        let queues_of = |interface: &Interface| if receives { interface.rx_queues } else { 1 };
        let queues = self.interfaces.iter().map(queues_of).sum::<u32>() as usize;
        let (direct, staging) = self.staging(queues).map_err(Failure::Fatal)?;
        let size = ByteCount(self.options.pool.0 - (queues - direct) as u64 * staging.0);
        let pool =
            Pool::placed(size, self.frame_len(), self.options.placement).map_err(Failure::Fatal)?;
        pool.populate(progress);
        let plan =
            Plan::new(&pool, self.options, if receives { queues } else { 0 }, self.max_frame_len);
        let zero_copy = self.mode == Mode::XdpZeroCopy;
        let plan =
            Plan { zero_copy, prefetches: receives && !zero_copy, ..plan.map_err(Failure::Fatal)? };

        let mut ports: Vec<Vec<Box<dyn Port>>> = self.interfaces.iter().map(|_| vec![]).collect();
        let places = self
            .interfaces
            .iter()
            .enumerate()
            .flat_map(|(i, it)| (0..queues_of(it)).map(move |queue| (i, queue)));
        for (bound, (i, queue)) in places.enumerate() {
            let (interface, plan) = (&self.interfaces[i], Plan { queue, ..plan });
            let port = match bound < direct {
                true => Box::new(self.port(
                    &pool,
                    interface,
                    plan,
                    ports[0].first().map(AsRef::as_ref),
                )?),
                false => self.staged_port(&pool, staging, interface, plan)?,
            };
            ports[i].push(port);
        }
        let staged_frames = (queues - direct) * staging.0 as usize / pool.frame_len();
        let kernel_memory =
            ByteCount(layout::kernel_memory(direct * pool.frames() + staged_frames));
        let (reasons, attachment) = (Vec::new(), Attachment::default());
        Ok(Opened {
            pool,
            ports,
            mode: self.mode,
            reasons,
            attachment,
            staged_queues: queues - direct,
            kernel_memory,
        })
    }

    /// How many of `queues` are bound to the pool itself, and the size of each other's own UMEM.
    fn staging(&self, queues: usize) -> crate::Result<(usize, ByteCount)> {
        let (frame_len, pool) = (self.frame_len(), self.options.pool.0);
        let ring =
            layout::receive_frames(pool as usize / frame_len, frame_len, queues, self.options)?;
        // A third more than the ring is for sending.
        let size = ByteCount((ring * frame_len * 4 / 3) as u64).max(Pool::MIN_SIZE);
        // Staging would undo zero-copy, and a small pool costs the kernel less than staging would.
        let saves_memory = size.0 < layout::kernel_memory(pool as usize / frame_len);
        let direct = self.options.direct_queues.unwrap_or(match self.mode {
            Mode::XdpZeroCopy => queues,
            _ if saves_memory => layout::most_direct_queues(frame_len),
            _ => queues,
        });
        let direct = direct.clamp(1, queues);
        match (queues - direct) as u64 * size.0 {
            staged if staged > pool / 2 => {
                Err(crate::Error::new("the pool is too small to stage that many queues")
                    .fix("pass a larger --pool or --direct-queues"))
            }
            _ => Ok((direct, size)),
        }
    }

    fn staged_port(
        &self,
        pool: &Arc<Pool>,
        size: ByteCount,
        interface: &Interface,
        plan: Plan,
    ) -> Result<Box<dyn Port>, Failure> {
        let own =
            Pool::placed(size, pool.frame_len(), self.options.placement).map_err(Failure::Fatal)?;
        let receive_frames = own.frames() * 3 / 4;
        let plan = Plan { receive_frames, lean_frames: receive_frames, prefetches: false, ..plan };
        let inner = self.port(&own, interface, plan, None)?;
        Ok(Box::new(StagedPort::new(inner, Cache::new(&own), pool)))
    }

    fn port(
        &self,
        pool: &Arc<Pool>,
        interface: &Interface,
        plan: Plan,
        beside: Option<&dyn Port>,
    ) -> Result<XdpPort, Failure> {
        match self.bind(pool, interface, &plan, beside) {
            Ok(socket) => Ok(XdpPort::new(socket, pool, plan)),
            Err((step, errno)) => {
                Err(explain::failure(step, errno, interface, self.is_multi_buffer()))
            }
        }
    }

    /// `beside` is a port that has registered `pool` already.
    fn bind(
        &self,
        pool: &Pool,
        interface: &Interface,
        plan: &Plan,
        beside: Option<&dyn Port>,
    ) -> Result<Socket, (Step, Errno)> {
        let socket = Socket::new(plan).map_err(|errno| (Step::Socket, errno))?;
        if let Some(first) = beside {
            let bind = || socket.bind_beside(first.as_fd(), interface.index, plan.queue);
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
