//! Configures and starts one device under DPDK, follows its link, and closes it.

use super::DpdkDevice;
use super::mempool::Mempool;
use super::rules::{Rule, rules};
use super::shim::{self, Description, NicDrops, Setup, checked};
use crate::host::{Host, Interface, Tap};
use crate::port::{Intake, Mode, Options, cost};
use crate::units::Rate;
use crate::wire::Mac;
use crate::{Context, Error, Result};
use std::collections::BTreeMap;
use std::ffi::{CStr, CString};
use std::mem::MaybeUninit;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

const LINK_POLL: Duration = Duration::from_millis(50);
/// How long the packets in a TX queue get to leave before the device is closed.
const FLUSH: Duration = Duration::from_millis(20);

/// A device that a driver of DPDK has accepted.
pub(super) struct Found<'a> {
    device: DpdkDevice,
    interface: &'a Interface,
    port: u16,
    description: Description,
}

/// A running device. It closes when its ports and the attachment are gone.
pub(in crate::port) struct Nic {
    pub(super) port: u16,
    pub(super) mac: Mac,
    queues: u16,
    device: DpdkDevice,
    takes_frames: bool,
    /// DPDK's calls on one device, other than receiving and sending, must not overlap.
    state: Mutex<State>,
    /// The frames that were given to the tap, and are neither IP nor ARP.
    pub of_other_protocols: AtomicU64,
}

#[derive(Default)]
struct State {
    /// Each installed rule, and the address of DPDK's handle for it.
    flows: BTreeMap<Rule, usize>,
    drops: NicDrops,
}

impl<'a> Found<'a> {
    pub fn new(device: DpdkDevice, interface: &'a Interface) -> Result<Self> {
        let arguments = &device.arguments;
        let c_string = |text: String| CString::new(text).expect("it has no NUL");
        if !arguments.is_pci() {
            arguments.remove_stale_socket();
            // SAFETY: the EAL has started, and it copies the string.
            unsafe { shim::spill_probe(c_string(arguments.to_string()).as_ptr()) };
        }
        let (name, mut next) = (c_string(arguments.name.clone()), 0);
        // SAFETY: the string outlives the call.
        while let Ok(port) = checked(unsafe { shim::spill_next_port(name.as_ptr(), next) }) {
            let mut description = MaybeUninit::uninit();
            // SAFETY: the call fills in the description if it succeeds.
            let description = unsafe {
                checked(shim::spill_describe(port, description.as_mut_ptr()))
                    .map(|_| description.assume_init())
                    .context(format!("DPDK cannot describe {}", arguments.name))?
            };
            if device.tap.is_some() || description.if_index == interface.index {
                return Ok(Self { device, interface, port, description });
            }
            next = port + 1;
        }
        Err(Error::new(format!("no driver of DPDK accepts {arguments}")).fix(
            "see its own messages above, if any; otherwise install the device's driver, which \
             Debian packages under a name like librte-net-bnxt23 or librte-net-memif23",
        ))
    }

    /// A virtual device carries longer frames than it says.
    fn mtu(&self) -> usize {
        let most = self.device.arguments.pci.map(|_| self.description.max_mtu.into());
        self.interface.mtu.min(most.unwrap_or(usize::MAX))
    }

    pub fn mtu_note(&self) -> Option<String> {
        let (name, mtu) = (&self.interface.name, self.mtu());
        (mtu < self.interface.mtu).then(|| format!("{name} gets MTU {mtu}, the NIC's largest"))
    }

    /// Enough queues for twice the link's rate. Both ends of a virtual device must agree on their
    /// number, so it gets one.
    fn queues_wanted(&self) -> usize {
        let len = cost::full_packet_len(self.mtu());
        let of_worker = cost::worker_rate(cost::packet_time(Mode::Dpdk), len);
        let can_spread = self.device.arguments.is_pci() && self.description.has_rss;
        let speed = self.interface.speed.filter(|_| can_spread).map_or(0, Rate::bps);
        (2 * speed).div_ceil(of_worker.bps()) as usize
    }

    pub fn start(
        self,
        mempool: &Mempool,
        queues: u16,
        rx_ring: usize,
        options: &Options,
        host: &Host,
    ) -> Result<Arc<Nic>> {
        let (port, mtu, name) = (self.port, self.mtu(), self.device.arguments.name.clone());
        let mut setup = Setup {
            mempool: mempool.raw(),
            queues,
            rx_ring: 1 << rx_ring.ilog2(),
            tx_ring: options.tx_ring.next_power_of_two() as u16,
            mtu: mtu.min(self.description.max_mtu.into()) as u16,
            is_isolated: self.device.tap.is_none(),
        };
        let is_new = self.device.tap.as_ref().is_some_and(|tap| tap.is_new);
        let mac = if is_new { Mac(self.description.mac) } else { self.interface.mac };
        let (takes_frames, state, of_other_protocols) =
            (options.intake != Intake::Nothing, Mutex::default(), AtomicU64::new(0));
        let nic =
            Nic { port, mac, queues, device: self.device, takes_frames, state, of_other_protocols };
        let nic = Arc::new(nic);
        // SAFETY: the port exists, and the mempool lasts as long as the process.
        checked(unsafe { shim::spill_configure(port, &raw mut setup) }).map_err(|error| {
            failure(&name, "configure", &error, "check --rx-ring and --tx-ring")
        })?;
        // SAFETY: the port has been configured.
        checked(unsafe { shim::spill_start(port) }).map_err(|error| {
            failure(&name, "start", &error, "start a memif server before its client")
        })?;
        if let Some(tap) = nic.tap() {
            // SAFETY: the port has started, and the call reads six bytes.
            checked(unsafe { shim::spill_admit(port, &mut mac.0.clone(), options.promiscuous) })
                .map_err(|error| failure(&name, "set up", &error, "try --no-promiscuous"))?;
            tap.configure(mac, mtu)?;
            // A NIC outlasts the process, so its interface must too.
            if nic.device.arguments.is_pci() {
                tap.make_persistent()?;
            }
            Nic::watch_link(&nic)?;
        }
        nic.set_host(host).map(|()| nic)
    }
}

fn failure(device: &str, step: &str, error: &std::io::Error, advice: &str) -> Error {
    Error::new(format!("DPDK cannot {step} {device}: {error}"))
        .fix(format!("see its own messages above, and {advice}"))
}

/// How many RX and TX queues each device gets: one for each worker. Unless that number is `given`,
/// the workers take at most half the cores, and at most 8.
pub(super) fn queue_count(devices: &[Found<'_>], given: Option<usize>) -> Result<u16> {
    let fewest = devices.iter().min_by_key(|it| it.description.max_queues).expect("there is one");
    let most = usize::from(fewest.description.max_queues);
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let wanted = devices.iter().map(Found::queues_wanted).sum::<usize>();
    match given.unwrap_or(wanted.min(cores / 2).min(most).clamp(1, 8)) {
        count if count <= most => Ok(count as u16),
        count => {
            // SAFETY: a driver's name is a C string in static memory.
            let driver = unsafe { CStr::from_ptr(fewest.description.driver) }.to_string_lossy();
            Err(Error::new(format!(
                "each of {count} workers needs an RX and a TX queue, and {} ({driver}) has {most}",
                fewest.device.arguments.name
            ))
            .fix(format!("pass --workers {most}, or give the device more queues")))
        }
    }
}

impl Nic {
    pub fn tap(&self) -> Option<&Arc<Tap>> {
        self.device.tap.as_ref()
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Copies the link's state to the tap, now and from then on. The kernel, the routing daemon and
    /// the node all learn of it there.
    fn watch_link(this: &Arc<Self>) -> Result<()> {
        let (nic, mut known) = (Arc::downgrade(this), this.show_link(None));
        let watch = move || {
            while let Some(link) = nic.upgrade().map(|it| it.show_link(known)) {
                known = link;
                thread::sleep(LINK_POLL);
            }
        };
        thread::Builder::new()
            .name("link".into())
            .spawn(watch)
            .map(drop)
            .context("no thread starts")
    }

    /// Returns the state that the tap now shows, or `None` if it must be set again.
    fn show_link(&self, known: Option<u32>) -> Option<u32> {
        let (_state, tap) = (self.lock(), self.tap()?);
        // SAFETY: the port is open, and the lock is held.
        let mbps = unsafe { shim::spill_link(self.port) };
        if known != Some(mbps) {
            if self.device.arguments.is_pci() && mbps > 0 {
                tap.set_speed((mbps < u32::MAX).then(|| Rate::from_mbps(mbps.into()))).ok()?;
            }
            tap.set_carrier(mbps > 0).ok()?;
        }
        Some(mbps)
    }

    pub fn drops(&self) -> NicDrops {
        let mut state = self.lock();
        // SAFETY: the port is open, and the lock is held.
        unsafe { shim::spill_count(self.port, &raw mut state.drops) };
        state.drops
    }

    /// Brings a bifurcated NIC's flow rules in line with the server's addresses.
    pub fn set_host(&self, host: &Host) -> Result<()> {
        if self.tap().is_some() || !self.takes_frames {
            return Ok(());
        }
        let wanted = rules(host);
        self.remove_rules(|rule| !wanted.contains(rule));
        let flows = &mut self.lock().flows;
        for rule in Vec::from_iter(wanted.into_iter().filter(|it| !flows.contains_key(it))) {
            flows.insert(rule, self.add_rule(&rule)?);
        }
        Ok(())
    }

    fn add_rule(&self, rule: &Rule) -> Result<usize> {
        let mut reason = std::ptr::null();
        // SAFETY: the port has started with that many queues, and the caller holds the lock.
        let flow = unsafe { shim::spill_add_rule(self.port, rule, self.queues, &raw mut reason) };
        if flow.is_null() {
            // SAFETY: the call has pointed this at a C string that outlives it.
            let reason = unsafe { CStr::from_ptr(reason) }.to_string_lossy();
            let name = &self.device.arguments.name;
            return Err(Error::new(format!("{name} refuses a flow rule: {reason}"))
                .fix("run with CAP_NET_RAW and CAP_NET_ADMIN, or use AF_XDP"));
        }
        Ok(flow.expose_provenance())
    }

    /// Gives a bifurcated NIC's traffic back to the kernel.
    pub fn detach(&self) {
        self.remove_rules(|_| true);
    }

    fn remove_rules(&self, is_unwanted: impl Fn(&Rule) -> bool) {
        for (_, flow) in self.lock().flows.extract_if(.., |rule, _| is_unwanted(rule)) {
            // SAFETY: the handle came from `add_rule`, and has just left the table.
            unsafe {
                shim::spill_remove_rule(self.port, std::ptr::with_exposed_provenance_mut(flow))
            };
        }
    }
}

impl Drop for Nic {
    fn drop(&mut self) {
        thread::sleep(FLUSH);
        // SAFETY: every port of the device has a handle to it, so none is left.
        unsafe { shim::spill_close(self.port) };
    }
}
