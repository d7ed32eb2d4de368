//! The messages between the control thread and a worker, and how a worker handles them.

use super::{Lane, PrefixLoad, TimeUsage, Worker};
use crate::settings::WorkerConfig;
use crossbeam_queue::ArrayQueue;
use reinjector::{Admission, Counters, EchoReport, Tap};
use reinjector::{Bursts, Episode, Gaps, MAX_NETWORKS, QueueView, Traffic};
use spillway::history::{History, Sample};
use spillway::host::Host;
use spillway::port;
use spillway::units::Time;
use spillway::wire::Mac;
use std::sync::Arc;
use std::time::Duration;

/// How many of its busiest destinations each lane reports.
const BUSIEST: usize = 32;

/// The state that the control thread wants every worker to be in. Each message carries the whole
/// state, and not a change to it, so a message that a worker misses does no harm.
#[derive(Clone)]
pub(crate) struct DesiredState {
    /// One for each interface.
    pub ports: Vec<DesiredPortState>,
    pub admission: Admission,
    pub keep_running: bool,
    pub detail: Detail,
    pub host: Arc<Host>,
    pub config: Arc<WorkerConfig>,
}

#[derive(Clone, Copy)]
pub(crate) struct DesiredPortState {
    pub mac: Mac,
    pub may_send: bool,
    /// One bit for each lane that may take over this port's packets, because this port has no carrier.
    pub failover_lanes: u16,
}

/// What a report should have besides the counters. Each kind of detail costs the worker some time,
/// and each except `Loads` makes it allocate.
#[derive(Clone, Copy)]
pub(crate) enum Detail {
    Nothing,
    History,
    Destinations,
    Episodes,
    /// The loads of this many prefixes of `--serve`.
    Loads(usize),
}

/// Carries the desired state to a worker, and the worker's reports back. The control thread
/// allocates and frees it, so that the worker does neither.
pub(crate) struct ControlMessage {
    pub serial: u64,
    pub desired: DesiredState,
    /// One slot for each interface. On the way to the worker it may hold a capture to start. On the
    /// way back it may hold a finished capture, for the control thread to free.
    pub taps: Vec<Option<Box<dyn Tap>>>,
    /// One for each interface.
    pub reports: Vec<Report>,
}

/// The report of one lane. Figures for the worker as a whole are in the report of its first lane.
#[derive(Default)]
pub(crate) struct Report {
    pub worker: usize,
    pub interface: usize,
    pub counters: Counters,
    pub ports: Vec<port::Counters>,
    pub held: usize,
    pub frames_held: usize,
    pub frames_cached: usize,
    pub frames_in_handover: usize,
    /// The packets that have been handed to the lane's socket, and that it has not sent yet.
    pub sending: usize,
    pub overdue: u64,
    pub sent_late: u64,
    pub echo: Option<EchoReport>,
    pub traffic: Vec<Traffic>,
    /// The highest rate since the last report that had `traffic`, in bits a second.
    pub peak_bps: u64,
    pub fastest_flow_bps: u64,
    pub bursts: Bursts,
    pub time: TimeUsage,
    /// The time that the worker has been seen to spend on a packet.
    pub packet_time: Option<Duration>,
    pub history: Vec<Sample>,
    pub destinations: Vec<QueueView>,
    pub episodes: Vec<Episode>,
    pub gaps: Gaps,
    pub loads: Vec<PrefixLoad>,
}

impl Report {
    pub fn blank(worker: usize, interface: usize, ports: usize) -> Self {
        let (ports, traffic) = (Vec::with_capacity(ports), Vec::with_capacity(MAX_NETWORKS + 1));
        Self { worker, interface, ports, traffic, ..Self::default() }
    }
}

/// The two queues between the control thread and one worker. Each holds one message.
pub(crate) struct ControlChannel {
    pub to_worker: ArrayQueue<Box<ControlMessage>>,
    pub from_worker: ArrayQueue<Box<ControlMessage>>,
}

impl Worker {
    /// Applies and answers any waiting message. Returns whether to keep running. Packets that
    /// arrived before the message are handled under the old state, if there is one.
    pub(super) fn handle_control_messages(
        &mut self,
        channel: &ControlChannel,
        now: &mut Time,
    ) -> bool {
        while let Some(mut message) = channel.to_worker.pop() {
            // Loads matter most when the worker is too busy to catch up, so report them at once.
            if self.progress.has_begun() && !matches!(message.desired.detail, Detail::Loads(_)) {
                self.catch_up();
            }
            *now = self.time.record(true);
            let ControlMessage { desired, taps, reports, .. } = &mut *message;
            for ((lane, port), tap) in self.lanes.iter_mut().zip(&desired.ports).zip(taps) {
                lane.may_send = port.may_send;
                lane.engine.admission = desired.admission;
                lane.engine.set_host(port.mac, &desired.host);
                lane.engine.exchange_tap(tap);
                lane.ports.iter_mut().for_each(|port| port.set_host(&desired.host));
            }
            self.failover_lanes
                .iter_mut()
                .zip(&desired.ports)
                .for_each(|(lanes, port)| *lanes = port.failover_lanes);
            self.reconfigure(*now, &desired.config);
            self.report(*now, desired.detail, reports);
            let keep_running = desired.keep_running;
            channel.from_worker.force_push(message);
            if !keep_running {
                return false;
            }
        }
        true
    }

    pub fn reconfigure(&mut self, now: Time, config: &Arc<WorkerConfig>) {
        if !Arc::ptr_eq(&self.config, config) {
            (self.config, self.resources.max_hold) = (Arc::clone(config), config.engine.max_hold);
            self.lanes.iter_mut().for_each(|lane| lane.engine.reconfigure(now, &config.engine));
        }
    }

    /// Makes an empty report for each lane, with capacity reserved for its sockets' counters.
    pub fn blank_reports(&self) -> Vec<Report> {
        let blank = |(interface, lane): (usize, &Lane)| {
            Report::blank(self.index, interface, lane.ports.len())
        };
        self.lanes.iter().enumerate().map(blank).collect()
    }

    /// Fills in blank reports.
    pub fn report(&mut self, now: Time, detail: Detail, reports: &mut [Report]) {
        (reports[0].time, reports[0].frames_cached) = (self.time, self.resources.cache.cached());
        reports[0].packet_time = self.packet_time.get(now);
        if let (Detail::History, Some(history)) = (detail, &self.history) {
            reports[0].history = History::samples(history);
        }
        // Reading a peak resets it, so only the reports that become a status have the traffic.
        let is_for_status = matches!(detail, Detail::Nothing | Detail::Loads(_));
        if is_for_status && let Some(observer) = &mut self.resources.observer {
            reports[0].peak_bps = observer.read_traffic(&mut reports[0].traffic);
            reports[0].fastest_flow_bps = observer.fastest_flow_bps();
        }
        for (lane, report) in self.lanes.iter_mut().zip(reports) {
            lane.count_overdue(now, self.resources.max_hold);
            let Lane { engine, ports, send_monitor, .. } = lane;
            report.sending = ports[0].unfinished();
            (report.overdue, report.sent_late) = (send_monitor.overdue, send_monitor.sent_late);
            report.counters.add(engine.counters());
            report.ports.extend(ports.iter_mut().map(|port| port.counters()));
            report.held = engine.held();
            report.frames_held = engine.held_frames();
            report.echo = engine.echo_report(now);
            report.frames_in_handover = engine.frames_in_handover();
            if is_for_status {
                report.peak_bps += engine.read_traffic(&mut report.traffic);
                report.bursts = engine.bursts(now);
            }
            match detail {
                Detail::Nothing | Detail::History => {}
                Detail::Loads(_) => {
                    let queues = engine.take_loads(now);
                    PrefixLoad::add_up(
                        queues,
                        &self.config.served,
                        self.resources.doorbells.len(),
                        &mut report.loads,
                    )
                }
                Detail::Destinations => report.destinations = engine.busiest(now, BUSIEST),
                Detail::Episodes => report.gaps = engine.episodes(now, &mut report.episodes),
            }
        }
    }
}
