//! The control thread's event loop. It handles requests, signals and changes to the server's
//! interfaces, and passes the resulting state to the workers.

use super::anycast::{self, Anycast};
use super::interfaces::{self, ServedInterface};
use super::losses::{ExplainedDrops, LossMonitor};
use super::refusals::Refusals;
use super::requests::Capture;
use super::routes::{self, Routes};
use super::state::State;
use super::stopping::DRAIN_POLL;
use super::systemd;
use super::warning_log::WarningLog;
use super::workers::Workers;
use crate::daemon::clients::within;
use crate::daemon::metrics::Endpoint;
use crate::daemon::report::{Facts, TrafficLog};
use crate::daemon::server::{Request, Server};
use crate::daemon::worker::{DesiredPortState, DesiredState, Detail, Report};
use crate::logging::Throttle;
use crate::protocol::{PortStatus, Reloads, Status};
use crate::settings::{ConfigSources, Settings};
use async_channel::Receiver;
use async_executor::LocalExecutor;
use async_io::{Async, Timer};
use async_signal::{Signal, Signals};
use futures_lite::{FutureExt, StreamExt, future};
use log::Level;
use reinjector::DropReason;
use rustix::io::Errno;
use spillway::host::Host;
use spillway::port::{Attachment, Mode};
use spillway::units::Time;
use spillway::wire::Prefix;
use spillway::{Context, Error, Result};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How often the workers are asked for reports, unless systemd's watchdog needs it more often.
const TICK: Duration = Duration::from_secs(1);
/// How often to poll a port that has no carrier. The kernel can announce the carrier's return up to
/// a second late, when packets are already arriving.
const CARRIER_POLL: Duration = Duration::from_millis(50);
/// How long a node that has stopped waits for a capture to finish its file.
const CAPTURE_GRACE: Duration = Duration::from_secs(2);

pub(super) struct Supervisor {
    pub sources: ConfigSources,
    pub settings: Settings,
    pub served: Vec<ServedInterface>,
    pub anycast: Option<Anycast>,
    pub routes: Option<Routes>,
    mode: Mode,
    pub attachment: Attachment,
    host: Arc<Host>,
    /// Whether a routed packet has come since the start.
    pub has_had_routed: bool,
    pub workers: Workers,
    pub state: State,
    pub started: Time,
    pub reloads: Reloads,
    pub capture: Option<Capture>,
    pub throttle: Throttle,
    pub warning_log: WarningLog,
    losses: LossMonitor,
    refusals: Refusals,
    pub traffic: TrafficLog,
}

/// What the control thread listens to.
pub(super) struct Inputs {
    pub server: Server,
    pub metrics: Option<Endpoint>,
    pub signals: Signals,
    /// A netlink socket that becomes readable whenever an interface or an address changes.
    pub changes: OwnedFd,
}

enum Event {
    Request(Request),
    Signal(Signal),
    HostChanged,
    Tick,
    HealthCheck,
}

impl Supervisor {
    pub fn new(
        (sources, settings): (ConfigSources, Settings),
        served: Vec<ServedInterface>,
        (anycast, routes): (Option<Anycast>, Option<Routes>),
        mode: Mode,
        attachment: Attachment,
        workers: Workers,
    ) -> Result<Self> {
        let mut this = Self {
            host: Arc::default(),
            has_had_routed: false,
            sources,
            settings,
            served,
            anycast,
            routes,
            mode,
            attachment,
            workers,
            state: State::Running,
            started: Time::now(),
            reloads: Reloads::default(),
            capture: None,
            throttle: Throttle::default(),
            warning_log: WarningLog::default(),
            losses: LossMonitor::default(),
            refusals: Refusals::default(),
            traffic: TrafficLog::new(),
        };
        this.read_host(&this.settings.allow_from.clone()).map(|()| this)
    }

    /// Runs until the node has stopped. Returns the last status, and the error that made the node
    /// stop, if there was one.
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
        if let Some(Capture { task, node_running }) = self.capture {
            node_running.close();
            // If the capture is cut short, its client reports that.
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
        let mut checked_at = Instant::now();
        let mut tick = Timer::after(period);
        self.update_status().await?;
        self.anycast.as_ref().and_then(|it| it.failure.clone()).map_or(Ok(()), Err)?;
        self.routes.as_ref().and_then(|it| it.failure.clone()).map_or(Ok(()), Err)?;
        let mut outcome = Ok(());
        systemd::ready();
        while self.state != State::Stopped {
            // The listeners share this task, so yield to them however busy this loop is.
            future::yield_now().await;
            let mut health_check =
                self.check_every().map_or_else(Timer::never, |it| Timer::at(checked_at + it));
            let event = (async { signals.next().await?.ok().map(Event::Signal) })
                .or(async { tick.next().await.map(|_| Event::Tick) })
                .or(async { changes.readable().await.ok().map(|()| Event::HostChanged) }
                    .race(async { requests.recv().await.ok().map(Event::Request) })
                    .race(async { health_check.next().await.map(|_| Event::HealthCheck) }));
            match event.await.ok_or_else(|| Error::new("the control thread's sockets failed"))? {
                Event::Request(request) => self.answer(request, executor).await,
                Event::HostChanged => {
                    self.follow_host(changes.get_ref()).await?;
                    if let Some(error) = self.cause_to_restart() {
                        outcome = Err(error);
                        self.begin_stop().await?;
                    }
                }
                // A reload logs its own failure.
                Event::Signal(Signal::Hup) => drop(self.reload().await),
                Event::Signal(_) => self.begin_stop().await?,
                Event::Tick => {
                    self.refresh_ports()?;
                    self.refresh_host();
                    self.feed_watchdog_and_log().await;
                    tick.set_after(period);
                }
                Event::HealthCheck => {
                    self.check_health().await?;
                    checked_at = Instant::now();
                }
            }
        }
        outcome
    }

    fn check_every(&self) -> Option<Duration> {
        match self.state {
            state if state.is_stopping() => Some(DRAIN_POLL),
            _ if self.anycast.is_some() => Some(anycast::CHECK_EVERY),
            _ if self.routes.as_ref().is_some_and(Routes::is_in_use) => Some(routes::SAMPLE_EVERY),
            _ => self.awaits_carrier().then_some(CARRIER_POLL),
        }
    }

    fn awaits_carrier(&self) -> bool {
        self.served.iter().any(|port| !port.current.has_carrier && !port.is_gone)
    }

    async fn check_health(&mut self) -> Result<()> {
        if self.awaits_carrier() {
            self.refresh_ports()?;
        }
        let detail = match &self.routes {
            Some(routes) if routes.is_sample_due() => {
                Detail::Loads(self.settings.routes.serve.len())
            }
            _ => Detail::Nothing,
        };
        match self.update_status_with(detail).await {
            status if self.state.is_stopping() => status.map(|it| self.check_drain(&it)),
            // A worker that does not answer has already caused the routes to be withdrawn, and the
            // next tick logs it.
            _ => Ok(()),
        }
    }

    /// Feeds systemd's watchdog if every worker answers, and logs any new warnings and drops.
    pub async fn feed_watchdog_and_log(&mut self) {
        self.throttle.tick(Instant::now());
        let status = match self.update_status().await {
            Ok(status) => status,
            Err(error) => return self.throttle.write(Level::Error, error),
        };
        let Status { received, io, .. } = &status;
        let dropped = status.dropped_total();
        systemd::feed_watchdog(&format!(
            "{}; {received} received, {dropped} dropped; {io}",
            status.summary()
        ));
        for warning in self.warning_log.due_warnings(Instant::now(), &status) {
            log::warn!("{warning}");
        }
    }

    async fn follow_host(&mut self, changes: &OwnedFd) -> Result<()> {
        // The messages are only a cue to read the interfaces again, so losing some does no harm.
        while matches!(rustix::io::read(changes, &mut [0; 64]), Ok(_) | Err(Errno::NOBUFS)) {}
        self.refresh_ports()?;
        self.refresh_host();
        // The tick logs a worker that does not answer.
        let _ = self.update_status().await;
        Ok(())
    }

    /// Every tick calls this too, since the kernel announces neither a new container on a port nor,
    /// to this node, a new route.
    fn refresh_host(&mut self) {
        if let Err(error) = self.read_host(&self.settings.allow_from.clone()) {
            self.throttle.write(Level::Warn, error);
        }
    }

    /// Reads the interfaces and their counters again. The workers learn of any change with the next
    /// desired state.
    pub fn refresh_ports(&mut self) -> Result<()> {
        let speeds = Vec::from_iter(self.served.iter().map(|port| port.speed));
        interfaces::refresh(&mut self.served, &mut self.throttle)?;
        if self.workers.is_config_stale || !self.served.iter().map(|port| port.speed).eq(speeds) {
            self.workers.reconfigure(&self.settings, &self.served);
        }
        Ok(())
    }

    pub fn read_host(&mut self, allow_from: &[Prefix]) -> Result<()> {
        let host = interfaces::read_host(&self.settings, allow_from, &self.served)?;
        let host = host.following(&self.host);
        if host == *self.host {
            return Ok(());
        }
        self.attachment.set_host(&host).map(|()| self.host = Arc::new(host))
    }

    /// Sends the desired state to every worker, and returns their reports.
    pub async fn sync_workers(&mut self) -> Result<Vec<Report>> {
        self.workers.apply(&self.desired_state(), Vec::new()).await
    }

    /// Sends the desired state to every worker, and announces or withdraws the anycast addresses
    /// and the routes according to their reports. Returns the node's status after that.
    pub async fn update_status(&mut self) -> Result<Status> {
        self.update_status_with(Detail::Nothing).await
    }

    async fn update_status_with(&mut self, detail: Detail) -> Result<Status> {
        let mut status = self.collect_reports(detail).await.map(|reports| {
            let status = self.status(&reports);
            if let (Some(routes), Detail::Loads(_)) = (&mut self.routes, detail) {
                routes.on_loads(&status, &reports, &self.settings);
            }
            status
        });
        self.follow_with_routes(status.as_ref().map_err(Error::cause));
        self.routes.iter().zip(&mut status).for_each(|(routes, status)| routes.describe(status));
        if let Some(anycast) = &mut self.anycast {
            anycast.follow(status.as_ref().map_err(Error::cause), &mut self.throttle);
            status.iter_mut().for_each(|status| status.anycast = Some(anycast.status()));
        }
        status
    }

    /// Adds or withdraws the routes of `--serve`. `status` is the node's status, or the reason why
    /// there is none.
    pub fn follow_with_routes(&mut self, status: Result<&Status, &str>) {
        if let Some(routes) = &mut self.routes {
            let capacity = self.workers.capacity(&self.settings, &self.served).total;
            routes.is_leaving = self.state.is_leaving();
            routes.follow(status, capacity, &self.settings, &mut self.throttle);
        }
    }

    /// Whether switches reach this node by routes. Packets then keep coming for a while after the
    /// node has withdrawn.
    pub fn is_routed_to(&self) -> bool {
        self.anycast.is_some() || self.settings.expects_routed() || self.has_had_routed
    }

    pub fn desired_state(&self) -> DesiredState {
        let port = |(i, port): (usize, &ServedInterface)| DesiredPortState {
            mac: port.current.mac,
            // Without a carrier the kernel would drop every packet, so hold them instead.
            may_send: port.current.has_carrier && self.state.may_send(),
            failover_lanes: interfaces::failover_lanes(&self.served, i),
        };
        DesiredState {
            ports: self.served.iter().enumerate().map(port).collect(),
            admission: self.state.admission(self.is_routed_to()),
            keep_running: self.state != State::Stopped,
            detail: Detail::Nothing,
            host: Arc::clone(&self.host),
            config: Arc::clone(&self.workers.config),
        }
    }

    pub fn status(&mut self, reports: &[Report]) -> Status {
        let facts = Facts {
            state: self.state.name(),
            uptime: Time::now() - self.started,
            settings: &self.settings,
            reloads: &self.reloads,
            anycast: self.anycast.as_ref().map(Anycast::status),
            anycast_failure: self.anycast.as_ref().and_then(|it| it.failure.as_ref()),
            attachment: &self.attachment,
            mode: self.mode,
            pool: &self.workers.pool,
            served: &self.served,
        };
        let mut status = Status::gather(&facts, reports);
        let links_bps = self.served.iter().map(|port| port.speed.bps()).sum();
        self.traffic.update(&mut status, reports, links_bps, self.settings.observe);
        self.has_had_routed = status.active_echo().is_some();
        let explain = |(index, port)| self.explained(index, port, reports);
        let explained = Vec::from_iter(status.ports.iter().enumerate().map(explain));
        self.losses.assess(Instant::now(), &mut status, &explained);
        self.refusals.name_sources(&mut status, &self.host, &self.attachment);
        status
    }

    fn explained(&self, index: usize, port: &PortStatus, reports: &[Report]) -> ExplainedDrops {
        let repeated = ["rx_dropped", "rx_ring_full", "not_allowed", "interface_rx_errors"]
            .map(|it| port.kernel_drops[it]);
        let of_lane = |Report { counters, ports, .. }: &Report| {
            counters.dropped[DropReason::SendFailed as usize] + ports[0].retries
        };
        let lanes = || reports.iter().filter(|report| report.interface == index);
        let double_tagged = lanes().flat_map(|it| &it.ports).map(|it| it.double_tagged);
        ExplainedDrops {
            rx: repeated.into_iter().chain(double_tagged).sum::<u64>()
                + self.attachment.of_other_protocols(index),
            tx: lanes().map(of_lane).sum(),
            sent: port.reinjected,
        }
    }
}
