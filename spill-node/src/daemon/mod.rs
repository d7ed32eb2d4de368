//! `spill-node run`: start-up, and the control thread's life until the last report.

mod answer;
mod banner;
mod crew;
mod digest;
mod supervisor;
mod systemd;

pub(crate) use crew::{assemble, spawn_vital};

use crate::control::{ControlAddress, Server};
use crate::log::{self, Level};
use crate::metrics::Endpoint;
use crate::settings::{Recipe, Settings};
use async_signal::{Signal, Signals};
use crew::Crew;
use spillway::host::{Interface, netlink};
use spillway::port::{self, retry_while_busy};
use spillway::units::{ByteCount, Rate};
use spillway::{Context, Error, Result};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::process::ExitCode;
use std::time::Duration;
use supervisor::{Inputs, Supervisor};

/// For drivers, such as virtio's, that do not know their speed.
const ASSUMED_SPEED: Rate = Rate::from_mbps(10_000);

/// `EX_CONFIG`. It tells a service manager that starting again would not help.
const BAD_FILE: u8 = 78;

pub(crate) fn run(recipe: Recipe) -> ExitCode {
    let (outcome, code) = match recipe.settings() {
        Err(error) if recipe.file.is_some() => (Err(error), BAD_FILE),
        settings => (settings.and_then(|settings| serve(recipe, settings)), 1),
    };
    outcome
        .inspect_err(|error| log::write(Level::Error, error))
        .map_or(code.into(), |()| ExitCode::SUCCESS)
}

fn serve(recipe: Recipe, settings: Settings) -> Result<()> {
    settings.machine.try_cores()?;
    // Both come first, so that nothing that happens during a long start-up is missed.
    let signals =
        Signals::new([Signal::Term, Signal::Int, Signal::Hup]).context("cannot handle signals")?;
    let changes = netlink::watch().context("cannot watch the interfaces")?;

    let interface = Interface::find(&settings.iface)?;
    let _claim = claim(&interface)?;
    let control = settings
        .control
        .clone()
        .map_or_else(|| ControlAddress::default_for(&interface.name), Ok)?;
    control.make_way()?;
    let metrics = settings.telemetry.metrics.map(Endpoint::bind).transpose()?;

    systemd::expect_start_to_take(Duration::from_secs(60 + 5 * (settings.pool.0 >> 30)));
    let options = settings.port_options(&interface);
    let opened =
        port::open(std::slice::from_ref(&interface), &options, &mut progress(settings.pool))?;
    let speed = interface.speed.unwrap_or(ASSUMED_SPEED);
    let banner = banner::describe(
        &settings,
        &interface,
        &opened,
        speed,
        metrics.as_ref().map(Endpoint::address).transpose()?,
    );
    let crew = Crew::start(&settings, &interface, speed, &opened.pool, opened.ports)?;
    let supervisor =
        Supervisor::new((recipe, settings), interface, opened.mode, opened.attachment, crew)?;

    // The socket appears only now, so whoever finds it can send at once.
    let server = Server::bind(&control)?;
    log!("{banner}ready; control socket {control}");
    let (status, outcome) =
        async_io::block_on(supervisor.run(Inputs { server, metrics, signals, changes }))?;
    spillway::print(status)?;
    outcome
}

/// Marks the interface as served. Two nodes on packet sockets would each reinject every packet.
/// The mark is an abstract socket: it belongs to the network namespace, and dies with the process.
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

/// Logs each GiB of a pool that is large enough to keep an operator waiting.
fn progress(pool: ByteCount) -> impl FnMut(ByteCount) {
    move |done| {
        if done.0.is_multiple_of(1 << 30) && done < pool {
            log!("preparing the pool: {done} of {pool}");
        }
    }
}
