//! `spill-node forward`: runs the forwarder, which is the lab's software switch, on real
//! interfaces.

mod driver;
pub(crate) mod plan;

use crate::daemon::server::Server;
use crate::daemon::{claim, spawn_critical};
use crate::protocol::ControlAddress;
use async_executor::LocalExecutor;
use async_io::Async;
use async_signal::{Signal, Signals};
use clap::Args;
use driver::{Driver, DriverEvent};
use forwarder::Config;
use futures_lite::{FutureExt, StreamExt};
use spillway::document::Document;
use spillway::host::{Interface, netlink};
use spillway::port::{self, Doorbell, Intake, Io, Options};
use spillway::{Context, Error, Result};
use std::os::fd::OwnedFd;
use std::path::PathBuf;

#[derive(Args)]
pub(crate) struct Settings {
    /// The TOML file that lists the ports, routes, classes and nodes
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// The control socket, which status connects to [default: /run/spillway/IF.sock, where IF is
    /// the first port]
    #[arg(long, value_name = "PATH")]
    control: Option<ControlAddress>,
    /// Record the queues' length over time, for the lab's plots
    #[arg(long, hide = true)]
    history: bool,
}

pub(crate) fn run(settings: &Settings) -> Result<()> {
    let mut document = Document::open(&settings.config)?;
    let config = Config::read(&mut document)?;
    document.notes().iter().for_each(|note| log::warn!("{note}"));
    let changes = netlink::watch().and_then(Async::new).context("cannot watch the interfaces")?;
    let find = |port: &forwarder::config::Port| {
        Interface::find(port.iface.get_ref())
            .map_err(|error| document.error_at(port.iface.span(), error))
    };
    let interfaces = config.ports.iter().map(find).collect::<Result<Vec<_>>>()?;
    let _claims = interfaces.iter().map(claim).collect::<Result<Vec<_>>>()?;
    let control = settings
        .control
        .clone()
        .map_or_else(|| ControlAddress::default_for(&interfaces[0].name), Ok)?;
    control.remove_stale_socket()?;

    let mut options = Options::new(Intake::Everything, config.pool);
    options.io = config.io;
    if options.io == Io::Dpdk {
        return Err(Error::new("the forwarder does not run on DPDK").fix("set `io` to auto"));
    }
    let opened = port::open(&interfaces, &options, &mut drop)?;
    log::info!(
        "spill-node {} forwards between {} ports on {}",
        env!("CARGO_PKG_VERSION"),
        interfaces.len(),
        opened.mode
    );
    opened.reasons.iter().for_each(|reason| log::info!("  {reason}"));

    let (doorbell, (to_driver, requests)) = (Doorbell::new()?, async_channel::unbounded());
    let driver = Driver::new(&config, &interfaces, opened, doorbell.clone(), settings.history)?;
    // Handle signals only from here on. Opening a capture's named pipe can block, and until then a
    // signal must be able to end the process.
    let mut signals = Signals::new([Signal::Term, Signal::Int]).context("cannot handle signals")?;
    let driver = spawn_critical("forwarder".into(), move || driver.run(&requests))?;
    let (executor, server) = (LocalExecutor::new(), Server::bind(&control)?);
    log::info!("ready; control socket {control}");

    let (sender, requests) = async_channel::bounded(1);
    let send_event = |event| {
        // This cannot fail, because the driver runs until the channel is closed.
        let _ = to_driver.try_send(event);
        doorbell.ring();
    };
    let pass_on = async {
        while let Ok(request) = requests.recv().await {
            send_event(DriverEvent::Request(request));
        }
    };
    let watch = async {
        if config.failover.is_some() {
            watch_carriers(&changes, &interfaces, send_event).await;
        }
        std::future::pending().await
    };
    let stopped = async { drop(signals.next().await) };
    async_io::block_on(
        executor.run(stopped.or(pass_on).or(watch).or(server.run(&executor, sender))),
    );
    drop(to_driver);
    doorbell.ring();
    let status = driver.join().expect("its panic ends the process")?;
    crate::logging::print_last(move || spillway::print(status))
}

/// Sends each port's carrier state to the driver, at once and whenever any link changes.
async fn watch_carriers(
    changes: &Async<OwnedFd>,
    interfaces: &[Interface],
    send_event: impl Fn(DriverEvent),
) {
    loop {
        match Interface::with_carrier() {
            Ok(live) => {
                let event = |(port, it): (usize, &Interface)| {
                    DriverEvent::Carrier(port, live.contains(&it.index))
                };
                interfaces.iter().enumerate().map(event).for_each(&send_event);
            }
            Err(error) => log::warn!("{error}"),
        }
        // Any netlink message, or an overrun, is a cue to read the carriers again.
        let _ = changes.read_with(|socket| Ok(rustix::io::read(socket, &mut [0; 1])?)).await;
    }
}
