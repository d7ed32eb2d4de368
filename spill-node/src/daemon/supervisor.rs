//! The control thread: follows the host's changes, feeds the watchdog, and stops the node in order.

use super::answer::Capture;
use super::crew::Crew;
use super::digest::Digest;
use super::systemd;
use crate::control::{Request, Server, within};
use crate::log::{Level, Throttle};
use crate::metrics::Endpoint;
use crate::settings::{Recipe, Settings};
use crate::status::{Facts, Reloads, Status};
use crate::worker::{Detail, Orders, Report};
use async_channel::Receiver;
use async_executor::LocalExecutor;
use async_io::{Async, Timer};
use async_signal::{Signal, Signals};
use futures_lite::{FutureExt, StreamExt, future};
use rustix::io::Errno;
use spillway::host::{Host, Interface};
use spillway::port::{Attachment, Mode};
use spillway::units::Time;
use spillway::wire::Prefix;
use spillway::{Context, Error, Result};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How often the workers are asked how they are, unless a watchdog needs that sooner.
const TICK: Duration = Duration::from_secs(1);
const DRAIN_POLL: Duration = Duration::from_millis(5);
/// How long a node that has emptied waits for its last packets to bounce.
const LINGER: Duration = Duration::from_millis(25);
/// How long a node that has stopped waits for a capture to finish its file.
const CAPTURE_GRACE: Duration = Duration::from_secs(2);

pub(super) struct Supervisor {
    pub recipe: Recipe,
    pub settings: Settings,
    at_start: Interface,
    pub interface: Interface,
    mode: Mode,
    attachment: Attachment,
    host: Arc<Host>,
    pub crew: Crew,
    pub state: State,
    pub started: Time,
    pub reloads: Reloads,
    pub capture: Option<Capture>,
    pub throttle: Throttle,
    pub digest: Digest,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum State {
    Running,
    Paused,
    /// Taking nothing new, and reinjecting until `deadline`.
    Draining {
        deadline: Instant,
    },
    Stopped,
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Paused => "paused",
            Self::Draining { .. } => "draining",
            Self::Stopped => "stopped",
        }
    }
}

/// What the control thread listens to.
pub(super) struct Inputs {
    pub server: Server,
    pub metrics: Option<Endpoint>,
    pub signals: Signals,
    /// It has a message whenever an interface or an address changes.
    pub changes: OwnedFd,
}

enum Event {
    Request(Request),
    Signal(Signal),
    HostChanged,
    Tick,
    DrainTick,
}

impl Supervisor {
    pub fn new(
        (recipe, settings): (Recipe, Settings),
        interface: Interface,
        mode: Mode,
        attachment: Attachment,
        crew: Crew,
    ) -> Result<Self> {
        Ok(Self {
            at_start: interface.clone(),
            host: Arc::new(Host::read()?.allowing(&settings.allow_from)),
            recipe,
            settings,
            interface,
            mode,
            attachment,
            crew,
            state: State::Running,
            started: Time::now(),
            reloads: Reloads::default(),
            capture: None,
            throttle: Throttle::default(),
            digest: Digest::default(),
        })
    }

    /// Runs until the node has stopped. Returns its last status, and why it had to stop, if it had to.
    pub async fn run(mut self, inputs: Inputs) -> Result<(Status, Result<()>)> {
        let Inputs { server, metrics, signals, changes } = inputs;
        let changes = Async::new(changes).context("cannot watch the interfaces")?;
        let (executor, (sender, requests)) = (LocalExecutor::new(), async_channel::bounded(1));
        let listen = async {
            let metrics = async {
                if let Some(endpoint) = metrics {
                    endpoint.run(&executor, sender.clone()).await;
                }
            };
            future::zip(server.run(&executor, sender.clone()), metrics).await;
            Ok(())
        };
        let outcome =
            executor.run(self.serve(&executor, &requests, signals, &changes).or(listen)).await;
        let status = self.stop().await?;
        if let Some(Capture { task, node_runs }) = self.capture {
            node_runs.close();
            // Its client says if it has been cut short.
            let _ = executor.run(within(CAPTURE_GRACE, task)).await;
        }
        Ok((status, outcome))
    }

    async fn serve(
        &mut self,
        executor: &LocalExecutor<'static>,
        requests: &Receiver<Request>,
        mut signals: Signals,
        changes: &Async<OwnedFd>,
    ) -> Result<()> {
        let period = systemd::watchdog().map_or(TICK, |timeout| TICK.min(timeout / 3));
        let (mut tick, mut drain_ticks) = (Timer::after(period), Timer::never());
        let mut last_busy = (Instant::now(), 0);
        self.dispatch().await?;
        systemd::ready();
        while self.state != State::Stopped {
            // The listeners share this task, and must have their turn however busy it is.
            future::yield_now().await;
            let event = (async { signals.next().await?.ok().map(Event::Signal) })
                .or(async { tick.next().await.map(|_| Event::Tick) })
                .or(async { changes.readable().await.ok().map(|()| Event::HostChanged) }
                    .race(async { requests.recv().await.ok().map(Event::Request) })
                    .race(async { drain_ticks.next().await.map(|_| Event::DrainTick) }));
            match event.await.ok_or_else(|| Error::new("the control thread's sockets failed"))? {
                Event::Request(request) => self.answer(request, executor).await,
                Event::HostChanged => self.follow_host(changes.get_ref()).await?,
                // A reload logs its own failure.
                Event::Signal(Signal::Hup) => drop(self.reload().await),
                Event::Signal(_) => {
                    self.begin_drain().await?;
                    drain_ticks.set_interval(DRAIN_POLL);
                }
                Event::Tick => {
                    self.take_stock().await;
                    tick.set_after(period);
                }
                Event::DrainTick => self.check_drain(&mut last_busy).await?,
            }
        }
        Ok(())
    }

    /// Feeds the watchdog if every worker answers, and logs what has gone wrong since the last time.
    async fn take_stock(&mut self) {
        self.throttle.tick(Instant::now());
        let status = match self.dispatch().await {
            Ok(reports) => self.status(&reports),
            Err(error) => return self.throttle.write(Level::Error, error),
        };
        let Status { received, io, .. } = &status;
        let dropped = status.dropped_total();
        systemd::feed_watchdog(&format!(
            "{}; {received} received, {dropped} dropped; {io}",
            status.summary()
        ));
        for warning in self.digest.news(Instant::now(), &status) {
            crate::log::write(Level::Warning, warning);
        }
    }

    async fn follow_host(&mut self, changes: &OwnedFd) -> Result<()> {
        // The messages only say that it is time to look again, so losing some does no harm.
        while matches!(rustix::io::read(changes, &mut [0; 64]), Ok(_) | Err(Errno::NOBUFS)) {}
        self.refresh_interface()?;
        self.read_host(&self.settings.allow_from.clone())?;
        self.dispatch().await.map(drop)
    }

    pub fn read_host(&mut self, allow_from: &[Prefix]) -> Result<()> {
        let host = Host::read()?.allowing(allow_from);
        self.attachment.set_host(&host).map(|()| self.host = Arc::new(host))
    }

    pub fn refresh_interface(&mut self) -> Result<()> {
        let Interface { name, has_carrier, mtu, .. } = &self.interface;
        let Some(now) = self.interface.refresh()? else {
            return Err(Error::new(format!("{name} has been removed"))
                .fix("start the node again when it is back"));
        };
        if now.has_carrier != *has_carrier {
            match now.has_carrier {
                true => self.throttle.write(Level::Info, format!("{name} has a carrier")),
                false => {
                    self.throttle.write(Level::Warning, format!("{name} has no carrier: holding"))
                }
            }
        }
        if now.mtu != *mtu && now.mtu > self.at_start.mtu {
            let message =
                format!("{name} now has MTU {}: restart the node to take longer frames", now.mtu);
            self.throttle.write(Level::Warning, message);
        }
        self.interface = now;
        Ok(())
    }

    /// The first signal starts the drain; a second ends it.
    async fn begin_drain(&mut self) -> Result<()> {
        if matches!(self.state, State::Draining { .. }) {
            self.state = State::Stopped;
            return Ok(());
        }
        systemd::stopping(self.settings.drain_timeout + Duration::from_secs(10));
        // This lets every worker hand over what it has received before any stops taking it.
        let held: usize = self.dispatch().await?.iter().map(|report| report.held).sum();
        log!(
            "stopping: {held} packets held, and up to {:?} to reinject them",
            self.settings.drain_timeout
        );
        self.state = State::Draining { deadline: Instant::now() + self.settings.drain_timeout };
        self.dispatch().await.map(drop)
    }

    /// `last_busy` is when the node last had something to do, and how many it had reinjected then.
    async fn check_drain(&mut self, last_busy: &mut (Instant, u64)) -> Result<()> {
        let reports = self.dispatch().await?;
        let (status, now) = (self.status(&reports), Instant::now());
        if status.held > 0 || status.frames["sending"] > 0 || status.reinjected != last_busy.1 {
            *last_busy = (now, status.reinjected);
        }
        if matches!(self.state, State::Draining { deadline } if now >= deadline.min(last_busy.0 + LINGER))
        {
            self.state = State::Stopped;
        }
        Ok(())
    }

    async fn stop(&mut self) -> Result<Status> {
        self.state = State::Stopped;
        self.attachment.detach();
        self.dispatch().await?;
        let reports = self.crew.dismiss();
        Ok(self.status(&reports))
    }

    /// Brings every worker into line with the current state.
    pub async fn dispatch(&mut self) -> Result<Vec<Report>> {
        self.crew.order(&self.orders(), Vec::new()).await
    }

    pub fn orders(&self) -> Orders {
        Orders {
            detail: Detail::Nothing,
            tuning: Arc::clone(&self.crew.tuning),
            // Without a carrier the kernel would drop each packet; held, it has a chance.
            may_send: self.interface.has_carrier
                && !matches!(self.state, State::Paused | State::Stopped),
            takes_new: matches!(self.state, State::Running | State::Paused),
            keep_running: self.state != State::Stopped,
            mac: self.interface.mac,
            host: Arc::clone(&self.host),
        }
    }

    pub fn status(&self, reports: &[Report]) -> Status {
        let facts = Facts {
            state: self.state.name(),
            uptime: Time::now() - self.started,
            settings: &self.settings,
            reloads: &self.reloads,
            refused: self.attachment.refused(0),
            rate: self.crew.rate,
            mode: self.mode,
            pool: &self.crew.pool,
            at_start: &self.at_start,
            interface: &self.interface,
        };
        Status::gather(&facts, reports)
    }
}
