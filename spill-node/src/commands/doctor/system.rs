//! Gathers everything that `doctor`'s checks need, so that the checks themselves do no I/O.

use crate::daemon;
use crate::daemon::metrics::Endpoint;
use crate::daemon::nic::{self, Nic};
use crate::protocol::Status;
use crate::protocol::{Command, ControlAddress};
use crate::settings::Settings;
use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet, capabilities};
use spillway::host::{self, Driver, Interface, OwnTunnel};
use spillway::port::Io;
use spillway::port::dpdk::{DpdkDevice, FreeHugePages};
use spillway::units::ByteCount;
use spillway::{Context, Error, Result};
use std::fs::read_to_string;
use std::path::Path;

pub(super) struct SystemInfo {
    pub settings: Settings,
    pub interface: Interface,
    /// False for a tap that the node has yet to make. `interface` then says what the tap will be.
    pub exists: bool,
    pub driver: Driver,
    /// The NICs under a bond or a VLAN device.
    pub below: Vec<(Interface, Driver)>,
    /// The DSCP of the traffic that the node will send.
    pub dscp: u8,
    /// Whether a node serves the interface. If this user may query that node, `node` is its status.
    pub is_served: bool,
    pub node: Option<Status>,
    pub kernel: String,
    pub lacks_af_xdp: bool,
    /// This process's effective capabilities. Inside a user namespace they do not apply outside it.
    pub capabilities: CapabilitySet,
    pub is_in_user_namespace: bool,
    pub memory_lock: Option<ByteCount>,
    pub free_memory: Option<ByteCount>,
    pub free_huge_pages: ByteCount,
    pub huge_pages_by_node: FreeHugePages,
    pub has_transparent_huge_pages: bool,
    /// Each NUMA node's number, and its cores in the kernel's list format, like `0-7`.
    pub numa_nodes: Vec<(u32, String)>,
    pub nic_node: Option<u32>,
    pub tunnels: Vec<OwnTunnel>,
    /// The errors that would stop a node from starting with these settings.
    pub obstacles: Vec<Error>,
}

impl SystemInfo {
    /// Reads the system. If the settings give no size for the pool, a running node's size counts.
    pub fn take(mut settings: Settings, dscp: u8) -> Result<Self> {
        let [name] = Vec::from_iter(settings.interfaces())[..] else {
            return Err(
                Error::new("doctor looks at one interface at a time").fix("name one with --iface")
            );
        };
        let (found, device) = (Interface::find(name), settings.dpdk_device.first());
        let exists = found.is_ok();
        let interface = found.or_else(|error| device.map(|it| it.new_tap(name)).ok_or(error))?;
        let is_served = daemon::is_claimed(&interface);
        let control = settings
            .control
            .clone()
            .or_else(|| ControlAddress::discover(Some(&interface.name)).ok());
        let node = control.filter(|_| is_served).and_then(|it| it.ask(Command::Status).ok());
        settings.pool = settings.pool.or(node.as_ref().map(|it| ByteCount(it.pool.bytes)));
        settings.size_pool(std::slice::from_ref(&interface), host::free_memory());
        let read = |path: &str| read_to_string(path).unwrap_or_default();
        let transparent = read("/sys/kernel/mm/transparent_hugepage/enabled");
        let cores = |node| read(&format!("/sys/devices/system/node/node{node}/cpulist"));
        let users = read("/proc/self/uid_map");
        let metrics = settings.telemetry.metrics.filter(|_| !is_served).map(Endpoint::bind);
        let options = settings.port_options(&interface);
        // Check the kernel's memory only if no node is running and the pool fits. A running node
        // already has its memory, and `locked_memory` reports a pool that does not fit.
        let has_room = !is_served && host::free_memory() >= settings.pool;
        let uses_dpdk = settings.io() == Io::Dpdk && !is_served;
        let device = (&interface.name, settings.dpdk_device.first());
        let obstacles = [
            uses_dpdk.then(|| DpdkDevice::check(device.0, device.1).err()).flatten(),
            settings.machine.try_cores().err(),
            metrics.and_then(Result::err),
            ((!settings.anycast.is_empty() || !settings.routes.serve.is_empty())
                && !Path::new("/dev/net/tun").exists())
            .then(|| Error::new("--anycast and --serve need /dev/net/tun").fix("modprobe tun")),
            (options.check_rings(&interface).err())
                .or_else(|| options.check_kernel_memory(&interface).err().filter(|_| has_room)),
        ];
        let misfits = if exists { settings.misfits(0, &interface) } else { Vec::new() };
        let obstacles = obstacles.into_iter().flatten().chain(misfits);
        Ok(Self {
            obstacles: obstacles.collect(),
            driver: Driver::of(&interface),
            below: nic::below(&interface),
            exists,
            dscp,
            is_served,
            node,
            kernel: rustix::system::uname().release().to_string_lossy().into(),
            lacks_af_xdp: !read("/proc/net/protocols").lines().any(|line| line.starts_with("XDP ")),
            capabilities: capabilities(None)
                .context("cannot read this process's capabilities")?
                .effective,
            is_in_user_namespace: users
                .split_whitespace()
                .nth(2)
                .is_some_and(|it| it != "4294967295"),
            memory_lock: getrlimit(Resource::Memlock).current.map(ByteCount),
            free_memory: host::free_memory(),
            free_huge_pages: host::free_huge_pages().unwrap_or_default(),
            huge_pages_by_node: FreeHugePages::read(),
            has_transparent_huge_pages: !transparent.is_empty() && !transparent.contains("[never]"),
            numa_nodes: (0..64)
                .map(|node| (node, cores(node).trim().into()))
                .filter(|it: &(_, String)| !it.1.is_empty())
                .collect(),
            nic_node: interface.numa_node().or_else(|| settings.dpdk_device.first()?.numa_node()),
            tunnels: OwnTunnel::all()?,
            settings,
            interface,
        })
    }

    pub fn nic(&self) -> Nic<'_> {
        let Self { settings, interface, driver, dscp, .. } = self;
        Nic { settings, interface, driver, dscp: *dscp }
    }

    /// Whether DPDK drives the device alone, so that the interface is only a tap.
    pub fn has_tap(&self) -> bool {
        !self.settings.dpdk_device.is_empty() && !self.driver.is_on_pci()
    }

    /// The kernel's major and minor version.
    pub fn release(&self) -> (u32, u32) {
        let mut numbers = self.kernel.split(|c: char| !c.is_ascii_digit()).flat_map(str::parse);
        (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0))
    }

    /// Whether the interface's longest frames need several of XDP's buffers.
    pub fn is_multi_buffer(&self) -> bool {
        self.interface.max_frame_len() > spillway::port::max_single_buffer()
    }
}
