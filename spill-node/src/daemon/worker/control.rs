//! What passes between the control thread and a worker.

use super::{Lane, PrefixLoad, TimeUsage, Worker};
use crate::settings::WorkerConfig;
use crossbeam_queue::ArrayQueue;
use reinjector::engine::{Admission, Counters, EchoReport, MarkerSources, Tap};
use reinjector::{Episode, Gaps, QueueView};
use spillway::history::{History, Sample};
use spillway::host::Host;
use spillway::port;
use spillway::units::Time;
use spillway::wire::Mac;
use std::sync::Arc;

/// How many destinations each worker lists.
const BUSIEST: usize = 32;

/// What the control thread wants of every worker. It is the whole state, not a change to it, so
/// that an order that went unanswered leaves nothing behind.
#[derive(Clone)]
pub(crate) struct DesiredState {
    /// By interface.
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
    pub addresses: MarkerSources,
    pub may_send: bool,
    /// The interface to move its packets to.
    pub failover_lane: Option<usize>,
}

/// What a report has besides the counters. Each takes the worker a moment, and all but the loads an
/// allocation.
#[derive(Clone, Copy)]
pub(crate) enum Detail {
    Nothing,
    History,
    Destinations,
    Episodes,
    /// Those of this many prefixes.
    Loads(usize),
}

/// Orders on their way to a worker, and its report on the way back. The control thread allocates
/// and frees it, so that a worker does neither.
pub(crate) struct ControlMessage {
    pub serial: u64,
    pub desired: DesiredState,
    /// By interface: on the way there a capture to start, and on the way back one that is over.
    pub taps: Vec<Option<Box<dyn Tap>>>,
    /// By interface.
    pub reports: Vec<Report>,
}

/// Of one lane. What belongs to the worker as a whole is in that of its first.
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
    pub went_back: u64,
    /// The packets that its port has been given, and has yet to send.
    pub sending: usize,
    pub sent_late: u64,
    pub echo: Option<EchoReport>,
    pub time: TimeUsage,
    pub history: Vec<Sample>,
    pub destinations: Vec<QueueView>,
    pub episodes: Vec<Episode>,
    pub gaps: Gaps,
    pub loads: Vec<PrefixLoad>,
}

impl Report {
    pub fn blank(worker: usize, interface: usize, ports: usize) -> Self {
        Self { worker, interface, ports: Vec::with_capacity(ports), ..Self::default() }
    }
}

/// Where the control thread and one worker leave things for each other.
pub(crate) struct ControlChannel {
    pub to_worker: ArrayQueue<Box<ControlMessage>>,
    pub from_worker: ArrayQueue<Box<ControlMessage>>,
}

impl Worker {
    /// Returns whether to keep running. What arrived before an order is handled under the old one.
    pub(super) fn handle_control_messages(&mut self, channel: &ControlChannel, now: &mut Time) -> bool {
        while let Some(mut message) = channel.to_worker.pop() {
            // Loads are asked for most urgently when the worker cannot catch up.
            if !matches!(message.desired.detail, Detail::Loads(_)) {
                self.catch_up();
            }
            *now = self.time.record(true);
            let ControlMessage { desired, taps, reports, .. } = &mut *message;
            for ((lane, port), tap) in self.lanes.iter_mut().zip(&desired.ports).zip(taps) {
                (lane.may_send, lane.failover_lane) = (port.may_send, port.failover_lane);
                lane.engine.admission = desired.admission;
                lane.engine.set_interface(port.mac, port.addresses, &desired.host);
                lane.engine.exchange_tap(tap);
                lane.ports.iter_mut().for_each(|port| port.set_host(&desired.host));
            }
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
            (self.config, self.resources.max_hold) =
                (Arc::clone(config), config.engine.queues.max_hold);
            self.lanes.iter_mut().for_each(|lane| lane.engine.reconfigure(now, &config.engine));
        }
    }

    /// A report for each lane, with room for all that a worker puts in it.
    pub fn blank_reports(&self) -> Vec<Report> {
        let blank = |(interface, lane): (usize, &Lane)| {
            Report::blank(self.index, interface, lane.ports.len())
        };
        self.lanes.iter().enumerate().map(blank).collect()
    }

    /// Fills in blank reports.
    pub fn report(&mut self, now: Time, detail: Detail, reports: &mut [Report]) {
        (reports[0].time, reports[0].frames_cached) = (self.time, self.resources.cache.cached());
        if let (Detail::History, Some(history)) = (detail, &self.history) {
            reports[0].history = History::samples(history);
        }
        for (lane, report) in self.lanes.iter_mut().zip(reports) {
            lane.count_overdue(now, self.resources.max_hold);
            let Lane { engine, ports, send_monitor, .. } = lane;
            (report.sending, report.sent_late) = (ports[0].unfinished(), send_monitor.sent_late);
            report.counters.add(&engine.counters);
            report.ports.extend(ports.iter_mut().map(|port| port.counters()));
            report.held = engine.held();
            report.frames_held = engine.held_frames();
            report.went_back = engine.went_back();
            report.echo = engine.echo_report(now);
            report.frames_in_handover = engine.frames_in_handover();
            match detail {
                Detail::Nothing | Detail::History => {}
                Detail::Loads(_) => {
                    let queues = engine.reinjector.take_loads(now);
                    PrefixLoad::add_up(queues, &self.config.served, &mut report.loads)
                }
                Detail::Destinations => {
                    report.destinations = engine.reinjector.busiest(now, BUSIEST)
                }
                Detail::Episodes => {
                    report.gaps = engine.reinjector.episodes(now, &mut report.episodes)
                }
            }
        }
    }
}
