//! `spill-node run`: starts the node, runs its control thread, and prints the last status.

mod anycast;
mod banner;
mod capacity;
pub(crate) mod capture;
pub(crate) mod clients;
mod interfaces;
mod losses;
pub(crate) mod metrics;
pub(crate) mod nic;
mod refusals;
pub(crate) mod report;
mod requests;
pub(crate) mod routes;
pub(crate) mod server;
mod state;
mod stopping;
mod supervisor;
mod systemd;
mod warning_log;
pub(crate) mod worker;
mod workers;

pub(crate) use interfaces::ServedInterface;
pub(crate) use workers::spawn_critical;

use crate::daemon::metrics::Endpoint;
use crate::daemon::server::Server;
use crate::logging;
use crate::protocol::ControlAddress;
use crate::settings::{ConfigSources, Settings};
use anycast::Anycast;
use async_signal::{Signal, Signals};
use routes::Routes;
use spillway::host::{Driver, Interface, OffloadsOff, free_memory, netlink};
use spillway::port::dpdk::DpdkDevice;
use spillway::port::{self, Mode, retry_while_busy};
use spillway::units::ByteCount;
use spillway::{Context, Error, Result};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::process::ExitCode;
use std::time::Duration;
use supervisor::{Inputs, Supervisor};
use workers::Workers;

/// The exit code `EX_CONFIG`, which tells a service manager that a restart would not help.
const BAD_FILE: u8 = 78;

pub(crate) fn run(sources: ConfigSources) -> ExitCode {
    let (outcome, code) = match sources.settings() {
        Err(error) if sources.file.is_some() => (Err(error), BAD_FILE),
        settings => (settings.and_then(|settings| serve(sources, settings)), 1),
    };
    outcome.inspect_err(|error| log::error!("{error}")).map_or(code.into(), |()| ExitCode::SUCCESS)
}

fn serve(sources: ConfigSources, mut settings: Settings) -> Result<()> {
    settings.machine.try_cores()?;
    // This forks, so do it before the pool exists, while the process has little to copy.
    let routes = Routes::new(&settings)?
        .or_else(|| sources.file.as_ref().and_then(|_| Routes::for_reload(&settings)));
    // Subscribe to signals and link changes early, so that none is missed during a long start-up.
    let signals =
        Signals::new([Signal::Term, Signal::Int, Signal::Hup]).context("cannot handle signals")?;
    let changes = netlink::watch().context("cannot watch the interfaces")?;

    let names = Vec::from_iter(settings.interfaces().map(String::from));
    let find_interfaces = || names.iter().map(|it| Interface::find(it)).collect::<Result<Vec<_>>>();
    let dpdk_devices = DpdkDevice::prepare(&names, &settings.dpdk_device)?;
    let interfaces = find_interfaces()?;
    interfaces.iter().try_for_each(|it| nic::refuse_unfit(&settings, it))?;
    settings.size_pool(&interfaces, free_memory());
    let _claims = interfaces.iter().map(claim).collect::<Result<Vec<_>>>()?;
    let control = settings
        .control
        .clone()
        .map_or_else(|| ControlAddress::default_for(&interfaces[0].name), Ok)?;
    control.remove_stale_socket()?;
    let metrics = settings.telemetry.metrics.map(Endpoint::bind).transpose()?;
    let anycast = Anycast::new(&settings.anycast)?;

    systemd::expect_start_to_take(Duration::from_secs(60 + 5 * (settings.pool().0 >> 30)));
    let mut options = settings.port_options(&interfaces[0]);
    options.dpdk_devices = dpdk_devices;
    // An AF_XDP socket sends on the TX queue of its own number, and only if there is one.
    options.sending_queues =
        interfaces.iter().map(|it| it.tx_queues as usize).fold(options.sending_queues, usize::min);
    // This may reset the NIC, so it comes before any socket is bound.
    let mut offloads = OffloadsOff::default();
    if options.io.may_be_xdp() {
        interfaces.iter().for_each(|it| offloads.add(it, OffloadsOff::STRIPPING));
    }
    let opened = port::open(&interfaces, &options, &mut progress(settings.pool()))?;
    // DPDK has now given each tap its device's MAC, speed and carrier.
    let interfaces = if opened.mode == Mode::Dpdk { find_interfaces()? } else { interfaces };
    // A NIC that DPDK shares with the kernel has a packet socket too.
    let has_packet_socket = |it: &&Interface| match opened.mode {
        Mode::Dpdk => Driver::of(it).is_on_pci(),
        mode => mode == Mode::Packet,
    };
    let sharing = || interfaces.iter().filter(has_packet_socket);
    sharing().find_map(|it| settings.duplication(it)).map_or(Ok(()), Err)?;
    if settings.feedback.routes() && !settings.observe {
        sharing().for_each(|it| offloads.add(it, OffloadsOff::MERGING));
    }
    warn_of_offloads(&offloads, opened.mode);
    // Each worker needs a socket that can send on every interface.
    let senders = if opened.mode.is_xdp() { options.sending_queues } else { usize::MAX };
    let worker_count = opened.ports.iter().map(Vec::len).fold(senders, usize::min);
    let serve = |(it, ports): (_, &Vec<_>)| ServedInterface::new(it, ports.len(), worker_count);
    let served = Vec::from_iter(interfaces.iter().zip(&opened.ports).map(serve));
    let address = metrics.as_ref().map(Endpoint::address).transpose()?;
    let banner = banner::describe(&settings, &served, &opened, worker_count, address);
    let workers = Workers::start(
        &settings,
        &served,
        &opened.pool,
        opened.ports,
        (opened.mode, worker_count),
    )?;
    let lease = settings.routes.serve_timeout;
    routes.iter().try_for_each(|it| it.renew_while_working(workers.progress(), lease))?;
    let supervisor = Supervisor::new(
        (sources, settings),
        served,
        (anycast, routes),
        opened.mode,
        opened.attachment,
        workers,
    )?;

    // Create the control socket last, so that a client that finds it knows the node is ready.
    let server = Server::bind(&control)?;
    log::info!("{banner}ready; control socket {control}");
    let is_json = supervisor.settings.json;
    let (status, outcome) =
        async_io::block_on(supervisor.run(Inputs { server, metrics, signals, changes }))?;
    logging::print_last(move || spillway::report(&status, is_json))?;
    outcome
}

fn warn_of_offloads(offloads: &OffloadsOff, mode: Mode) {
    let (harmful, harm) = match mode.is_xdp() {
        true => (OffloadsOff::STRIPPING, "tagged packets may return untagged"),
        false => (OffloadsOff::MERGING, "steered TCP may be dropped as truncated"),
    };
    for (name, offload) in offloads.still_on(harmful) {
        log::warn!(
            "cannot turn off {offload} on {name}, so {harm}; try: ethtool -K {name} {offload} off"
        );
    }
}

/// Claims the interface for this process, since two nodes on packet sockets would each reinject
/// every packet. The claim is an abstract socket, which belongs to the network namespace and
/// disappears with the process.
pub(crate) fn claim(interface: &Interface) -> Result<UnixDatagram> {
    let is_taken = |error: &std::io::Error| error.kind() == std::io::ErrorKind::AddrInUse;
    match retry_while_busy(is_taken, || UnixDatagram::bind_addr(&claim_address(interface)?)) {
        Err(error) if is_taken(&error) => {
            Err(Error::new(format!("another spill-node is running on {}", interface.name))
                .fix("stop it first, or pass another --iface"))
        }
        outcome => outcome.context(format!("cannot claim {}", interface.name)),
    }
}

/// Whether a node or a forwarder serves the interface.
pub(crate) fn is_claimed(interface: &Interface) -> bool {
    claim_address(interface).and_then(|it| UnixDatagram::unbound()?.connect_addr(&it)).is_ok()
}

fn claim_address(interface: &Interface) -> std::io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("spillway-claim/{}", interface.index))
}

/// Returns a callback that logs progress after each GiB, since a large pool is slow to prepare.
fn progress(pool: ByteCount) -> impl FnMut(ByteCount) {
    move |done| {
        if done.0.is_multiple_of(1 << 30) && done < pool {
            log::info!("preparing the pool: {done} of {pool}");
        }
    }
}
