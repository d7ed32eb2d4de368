//! The flags that fit a node to its server: cores, memory and rings.

use clap::{Args, value_parser};
use spillway::host::{Interface, pin_thread};
use spillway::pool::HugePages;
use spillway::port::{BATCH, MAX_BATCH, Options};
use spillway::units::parse_duration;
use spillway::{Error, Result};
use std::str::FromStr;
use std::time::Duration;

#[derive(Args)]
#[command(next_help_heading = "Fitting the server")]
pub(crate) struct MachineFlags {
    /// Pin one worker to each of these cores, like 2-5,8
    ///
    /// Pick cores on the NIC's NUMA node. If --workers is less than the number of cores, the first
    /// cores in the list are used.
    #[arg(long, value_name = "LIST")]
    pub cores: Option<Cores>,
    /// Have the workers poll the driver and never sleep. Each worker then uses a whole core
    ///
    /// For polling to replace interrupts, also set napi_defer_hard_irqs and gro_flush_timeout in
    /// /sys/class/net/IF.
    #[arg(long)]
    pub busy_poll: bool,
    /// How long a worker keeps polling after a packet has arrived, before it sleeps
    ///
    /// While packets come closer together than this, the worker uses a whole core, and no packet
    /// waits for it to wake. With 0, it sleeps as soon as it has nothing to do.
    #[arg(long, value_name = "TIME", default_value = "100us", value_parser = parse_duration)]
    pub poll_after: Duration,
    /// The NUMA node for the pool's memory, if it has room: nic (the same as the NIC's), any, or a
    /// NUMA node's number
    #[arg(long, value_name = "NODE", default_value = "nic")]
    numa_node: NumaNode,
    /// Whether the pool uses huge pages: auto, on or off
    ///
    /// With on, the pool uses reserved 2 MiB pages, and the node fails to start without them. With
    /// auto, it uses reserved pages if there are enough, and transparent huge pages otherwise.
    #[arg(long, value_name = "WHEN", default_value_t)]
    pub huge_pages: HugePages,
    /// The most packets that a worker receives from one queue, or sends, in one batch; up to 256
    #[arg(long, value_name = "N", default_value_t = BATCH as u16, value_parser = value_parser!(u16).range(1..=MAX_BATCH as i64))]
    pub batch: u16,
    /// The number of frames in each receive ring [default: a share of the pool, in proportion to
    /// the queue's traffic]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(32..=32768))]
    rx_ring: Option<u32>,
    /// The number of frames in each transmit ring, rounded up to a power of two. Packet sockets
    /// have no transmit ring
    #[arg(long, value_name = "N", default_value_t = 1024, value_parser = value_parser!(u32).range(32..=32768))]
    tx_ring: u32,
    /// How many RX queues receive straight into the pool [default: all with zero-copy, otherwise up
    /// to 4; fewer if memory is short]
    ///
    /// Each such queue costs kernel memory of 3 to 6% of the pool's size. Packets on the other
    /// queues are copied once more.
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    direct_queues: Option<u32>,
}

#[derive(Clone)]
pub(crate) struct Cores(pub Vec<usize>);

#[derive(Clone, Copy)]
enum NumaNode {
    Nic,
    Any,
    Number(u32),
}

impl MachineFlags {
    pub fn check(&self, workers: Option<u16>) -> Result<()> {
        let Some(Cores(cores)) = &self.cores else { return Ok(()) };
        if let Some(workers) = workers.filter(|workers| usize::from(*workers) > cores.len()) {
            return Err(Error::new(format!(
                "--cores lists only {} cores for {workers} workers",
                cores.len()
            ))
            .fix("list a core for each, or leave out --workers"));
        }
        Ok(())
    }

    /// Checks the cores by pinning a thread to each. The process's affinity mask cannot be used for
    /// this, because it leaves out isolated cores.
    pub fn try_cores(&self) -> Result<()> {
        let Some(Cores(cores)) = &self.cores else { return Ok(()) };
        let tried = std::thread::scope(|scope| {
            scope.spawn(|| cores.iter().copied().try_for_each(pin_thread)).join()
        });
        tried.expect("pinning does not panic").map_err(|error| {
            error.fix("list only cores that are online, and in this process's cpuset")
        })
    }

    pub fn core(&self, worker: usize) -> Option<usize> {
        self.cores.as_ref()?.0.get(worker).copied()
    }

    /// The NUMA node for the pool, given the NIC's.
    pub fn pool_node(&self, nic: Option<u32>) -> Option<u32> {
        match self.numa_node {
            NumaNode::Nic => nic,
            NumaNode::Any => None,
            NumaNode::Number(node) => Some(node),
        }
    }

    pub fn apply(&self, interface: &Interface, options: &mut Options) {
        options.placement.huge_pages = self.huge_pages;
        options.placement.numa_node = self.pool_node(interface.numa_node());
        options.batch = self.batch.into();
        options.rx_ring = self.rx_ring.map(|frames| frames as usize);
        options.tx_ring = self.tx_ring as usize;
        options.direct_queues = self.direct_queues.map(|queues| queues as usize);
        options.busy_poll = self.busy_poll;
    }

    /// Describes the choice of cores and memory for the start-up log, and points out a core that is
    /// on another NUMA node than the pool.
    pub fn describe(&self, interface: &Interface) -> Option<String> {
        let node = self.pool_node(interface.numa_node());
        let is_remote = |core: &&usize| {
            node.is_some_and(|node| {
                !std::fs::exists(format!("/sys/devices/system/cpu/cpu{core}/node{node}"))
                    .unwrap_or(true)
            })
        };
        let cores = self.cores.as_ref().map(|cores| &cores.0);
        let parts = [
            cores.map(|cores| format!("workers on cores {cores:?}")),
            self.busy_poll.then(|| "busy polling".into()),
            node.map(|node| format!("the pool on NUMA node {node}")),
            cores
                .and_then(|cores| cores.iter().find(is_remote))
                .map(|core| format!("but core {core} is on another, which is slower")),
        ];
        Some(Vec::from_iter(parts.into_iter().flatten()).join(", ")).filter(|text| !text.is_empty())
    }
}

impl FromStr for Cores {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let range = |part: &str| {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            let (first, last): (u16, u16) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
            (first <= last).then_some(usize::from(first)..=usize::from(last))
        };
        let ranges: Option<Vec<_>> = text.split(',').map(range).collect();
        let cores = Vec::from_iter(ranges.into_iter().flatten().flatten().take(257));
        match cores.iter().enumerate().find(|(i, core)| cores[..*i].contains(core)) {
            Some((_, core)) => {
                Err(Error::new(format!("core {core} is listed twice")).fix("list each once"))
            }
            None if (1..=256).contains(&cores.len()) => Ok(Self(cores)),
            None => {
                Err(Error::new("that is not a list of up to 256 cores").fix("write it like 2-5,8"))
            }
        }
    }
}

impl FromStr for NumaNode {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim().to_lowercase().as_str() {
            "nic" => Ok(Self::Nic),
            "any" => Ok(Self::Any),
            number => number
                .parse()
                .map(Self::Number)
                .map_err(|_| Error::new("that is no NUMA node").fix("give nic, any, or a number")),
        }
    }
}
