//! `spill-node run`: start-up, and the control thread's life until the last report.

mod banner;
mod crew;
mod machine;
mod settings;
mod steering;
mod supervisor;

pub(crate) use crew::{assemble, spawn_vital};
pub(crate) use settings::Settings;

use crate::control::{ControlAddress, Server};
use async_signal::{Signal, Signals};
use crew::Crew;
use spillway::host::{Interface, netlink};
use spillway::port::{self, retry_while_busy};
use spillway::units::{ByteCount, Rate};
use spillway::{Context, Error, Result};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use supervisor::Supervisor;

/// For drivers, such as virtio's, that do not know their speed.
const ASSUMED_SPEED: Rate = Rate::from_mbps(10_000);

pub(crate) fn run(settings: &Settings) -> Result<()> {
    settings.steering.check()?;
    settings.machine.check(settings.workers)?;
    // Both come first, so that nothing that happens during a long start-up is missed.
    let signals = Signals::new([Signal::Term, Signal::Int]).context("cannot handle signals")?;
    let changes = netlink::watch().context("cannot watch the interfaces")?;

    let interface = Interface::find(&settings.iface)?;
    let _claim = claim(&interface)?;
    let control = settings
        .control
        .clone()
        .map_or_else(|| ControlAddress::default_for(&interface.name), Ok)?;
    control.make_way()?;

    let options = settings.port_options(&interface);
    let opened =
        port::open(std::slice::from_ref(&interface), &options, &mut progress(settings.pool))?;
    let speed = interface.speed.unwrap_or(ASSUMED_SPEED);
    let banner = banner::describe(settings, &interface, &opened, speed);
    let crew = Crew::start(settings, &interface, speed, &opened.pool, opened.ports)?;
    let supervisor = Supervisor::new(settings, interface, opened.mode, opened.attachment, crew)?;

    // The socket appears only now, so whoever finds it can send at once.
    let server = Server::bind(&control)?;
    log!("{banner}ready; control socket {control}");
    let (status, outcome) = async_io::block_on(supervisor.run(server, signals, changes))?;
    spillway::print(status)?;
    outcome
}

/// Marks the interface as served. Two nodes on packet sockets would each reinject every packet.
/// The mark is an abstract socket: it belongs to the network namespace, and dies with the process.
pub(crate) fn claim(interface: &Interface) -> Result<UnixDatagram> {
    let is_taken = |error: &std::io::Error| error.kind() == std::io::ErrorKind::AddrInUse;
    let name = format!("spillway-claim/{}", interface.index);
    match retry_while_busy(is_taken, || {
        UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(&name)?)
    }) {
        Err(error) if is_taken(&error) => {
            Err(Error::new(format!("another spill-node is running on {}", interface.name))
                .fix("stop it first, or pass another --iface"))
        }
        outcome => outcome.context(format!("cannot claim {}", interface.name)),
    }
}

/// Logs each GiB of a pool that is large enough to keep an operator waiting.
fn progress(pool: ByteCount) -> impl FnMut(ByteCount) {
    move |done| {
        if done.0.is_multiple_of(1 << 30) && done < pool {
            log!("preparing the pool: {done} of {pool}");
        }
    }
}
