//! The control thread: answers requests, follows the host's changes, and stops the node in order.

use super::Settings;
use super::crew::Crew;
use crate::control::{Command, Reply, Request, Server};
use crate::status::{Facts, Status};
use crate::worker::{Orders, Report};
use async_executor::LocalExecutor;
use async_io::{Async, Timer};
use async_signal::Signals;
use futures_lite::{FutureExt, StreamExt};
use rustix::io::Errno;
use spillway::host::{Host, Interface};
use spillway::port::{Attachment, Mode};
use spillway::{Context, Error, Result};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

const DRAIN_POLL: Duration = Duration::from_millis(5);
/// How long a node that has emptied waits for its last packets to bounce.
const LINGER: Duration = Duration::from_millis(25);

pub(super) struct Supervisor<'a> {
    settings: &'a Settings,
    at_start: Interface,
    interface: Interface,
    mode: Mode,
    attachment: Attachment,
    host: Arc<Host>,
    crew: Crew,
    state: State,
    started: Instant,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Running,
    Paused,
    /// Taking nothing new, and reinjecting until `deadline`.
    Draining {
        deadline: Instant,
    },
    Stopped,
}

enum Event {
    Request(Request),
    Signal,
    HostChanged,
    DrainTick,
}

impl<'a> Supervisor<'a> {
    pub fn new(
        settings: &'a Settings,
        interface: Interface,
        mode: Mode,
        attachment: Attachment,
        crew: Crew,
    ) -> Result<Self> {
        let (at_start, host) = (interface.clone(), Arc::new(Host::read()?));
        let (state, started) = (State::Running, Instant::now());
        Ok(Self { settings, at_start, interface, mode, attachment, host, crew, state, started })
    }

    /// Runs until the node has stopped. Returns its last status, and why it had to stop, if it had to.
    pub async fn run(
        mut self,
        server: Server,
        mut signals: Signals,
        changes: OwnedFd,
    ) -> Result<(Status, Result<()>)> {
        let changes = Async::new(changes).context("cannot watch the interfaces")?;
        let executor = LocalExecutor::new();
        let mut requests = server.requests(&executor);
        let outcome = executor.run(async {
            let (mut ticks, mut last_busy) = (Timer::never(), (Instant::now(), 0));
            self.dispatch().await?;
            while self.state != State::Stopped {
                let event = (async { signals.next().await.map(|_| Event::Signal) })
                    .or(async { ticks.next().await.map(|_| Event::DrainTick) })
                    .or(async { requests.next().await.map(Event::Request) })
                    .or(async { changes.readable().await.ok().map(|()| Event::HostChanged) });
                match event
                    .await
                    .ok_or_else(|| Error::new("the control thread's sockets failed"))?
                {
                    Event::Request(request) => {
                        let reply = self.obey(request.command).await;
                        request.answer(reply);
                    }
                    Event::HostChanged => self.follow_host(changes.get_ref()).await?,
                    Event::Signal => {
                        self.begin_drain().await?;
                        ticks.set_interval(DRAIN_POLL);
                    }
                    Event::DrainTick => self.check_drain(&mut last_busy).await?,
                }
            }
            Ok(())
        });
        let outcome = outcome.await;
        Ok((self.stop().await?, outcome))
    }

    async fn obey(&mut self, command: Command) -> Result<Reply> {
        self.state = match (command, self.state) {
            (Command::Status, state) => state,
            (Command::History, _) => {
                let reports =
                    self.crew.order(&Orders { wants_history: true, ..self.orders() }).await?;
                return Ok(Reply::History(
                    reports.into_iter().map(|report| report.history).collect(),
                ));
            }
            (_, State::Draining { .. }) => return Err(Error::new("the node is stopping")),
            (Command::Pause, _) => State::Paused,
            (Command::Resume, _) => State::Running,
        };
        self.refresh_interface()?;
        let reports = self.dispatch().await?;
        Ok(Reply::Status(Box::new(self.status(&reports))))
    }

    async fn follow_host(&mut self, changes: &OwnedFd) -> Result<()> {
        // The messages only say that it is time to look again, so losing some does no harm.
        while matches!(rustix::io::read(changes, &mut [0; 64]), Ok(_) | Err(Errno::NOBUFS)) {}
        self.refresh_interface()?;
        self.host = Arc::new(Host::read()?);
        self.attachment.set_host(&self.host)?;
        self.dispatch().await.map(drop)
    }

    fn refresh_interface(&mut self) -> Result<()> {
        let Interface { name, has_carrier, mtu, rx_queues, .. } = &self.interface;
        let Some(now) = self.interface.refresh()? else {
            return Err(Error::new(format!("{name} has been removed"))
                .fix("start the node again when it is back"));
        };
        if now.has_carrier != *has_carrier {
            log!(
                "{name} {}",
                if now.has_carrier { "has a carrier" } else { "has no carrier: holding" }
            );
        }
        if now.mtu != *mtu && now.mtu > self.at_start.mtu {
            log!("{name} now has MTU {}: restart the node to take longer frames", now.mtu);
        }
        if now.rx_queues != *rx_queues
            && now.rx_queues > self.at_start.rx_queues
            && self.mode != Mode::Packet
        {
            log!(
                "{name} now has {} RX queues: restart the node, which misses the new ones",
                now.rx_queues
            );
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
        self.attachment = Attachment::default();
        self.dispatch().await?;
        let reports = self.crew.dismiss();
        Ok(self.status(&reports))
    }

    /// Brings every worker into line with the current state.
    async fn dispatch(&mut self) -> Result<Vec<Report>> {
        self.crew.order(&self.orders()).await
    }

    fn orders(&self) -> Orders {
        Orders {
            wants_history: false,
            // Without a carrier the kernel would drop each packet; held, it has a chance.
            may_send: self.interface.has_carrier
                && !matches!(self.state, State::Paused | State::Stopped),
            takes_new: matches!(self.state, State::Running | State::Paused),
            keep_running: self.state != State::Stopped,
            mac: self.interface.mac,
            host: Arc::clone(&self.host),
        }
    }

    fn status(&self, reports: &[Report]) -> Status {
        let facts = Facts {
            state: match self.state {
                State::Running => "running",
                State::Paused => "paused",
                State::Draining { .. } => "draining",
                State::Stopped => "stopped",
            },
            uptime: self.started.elapsed(),
            settings: self.settings,
            rate: self.crew.rate,
            mode: self.mode,
            pool: &self.crew.pool,
            at_start: &self.at_start,
            interface: &self.interface,
        };
        Status::gather(&facts, reports)
    }
}
