//! Opens the ports that `replay` and `throughput` send on.

use clap::Args;
use spillway::Result;
use spillway::host::Interface;
use spillway::pool::Cache;
use spillway::port::dpdk::{DeviceArguments, DpdkDevice};
use spillway::port::{self, Io, Mode, Opened, Options, ZeroCopy};
use spillway::units::ByteCount;
use std::thread;
use std::time::{Duration, Instant};

/// DPDK fills a receive ring even for a port that only sends.
const LEAST_DPDK_POOL: ByteCount = ByteCount(64 << 20);
/// DPDK resets a NIC when it starts, and the link then takes some seconds to come back.
const LINK_WAIT: Duration = Duration::from_secs(15);

#[derive(Args, Default)]
pub(crate) struct IoFlags {
    /// The packet I/O: auto, xdp, dpdk or packet
    #[arg(long, value_name = "KIND", default_value_t)]
    io: Io,
    /// A device for DPDK to drive alone, like 0000:3b:00.0 or net_memif0; one for each interface,
    /// which is then a tap
    #[arg(long, value_name = "DEVARGS")]
    pub dpdk_device: Vec<DeviceArguments>,
}

impl IoFlags {
    /// Opens ports on the interfaces called `names`, and returns those interfaces too.
    pub fn open(&self, names: &[String], mut options: Options) -> Result<(Vec<Interface>, Opened)> {
        options.io = self.io.with_devices(!self.dpdk_device.is_empty())?;
        options.dpdk_devices = DpdkDevice::prepare(names, &self.dpdk_device)?;
        if options.io == Io::Dpdk {
            options.pool = options.pool.max(LEAST_DPDK_POOL);
            (options.zero_copy, options.dpdk_queues) = (ZeroCopy::Auto, Some(1));
        }
        let find = || names.iter().map(|name| Interface::find(name)).collect::<Result<Vec<_>>>();
        let opened = port::open(&find()?, &options, &mut drop)?;
        opened.reasons.iter().for_each(|reason| eprintln!("note: {reason}"));
        let deadline = Instant::now() + LINK_WAIT;
        loop {
            let interfaces = find()?;
            let is_ready = opened.mode != Mode::Dpdk || interfaces.iter().all(|it| it.has_carrier);
            if is_ready || Instant::now() > deadline {
                return Ok((interfaces, opened));
            }
            thread::sleep(Duration::from_millis(10));
        }
    }
}

/// Runs `work`, which uses the kernel's side of the interfaces. Under DPDK the kernel's frames move
/// only while the ports are polled, so this polls them meanwhile, and discards what they receive.
pub(crate) fn with_kernel<T: Send>(opened: &mut Opened, work: impl FnOnce() -> T + Send) -> T {
    if opened.mode != Mode::Dpdk {
        return work();
    }
    let (mut cache, mut packets) = (Cache::new(&opened.pool), Vec::new());
    thread::scope(|scope| {
        let work = scope.spawn(work);
        while !work.is_finished() {
            opened.ports.iter_mut().flatten().for_each(|it| it.receive(&mut cache, &mut packets));
            packets.drain(..).for_each(|packet| cache.free(packet));
            thread::yield_now();
        }
        work.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
