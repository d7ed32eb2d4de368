//! What passes between the control thread and a worker.

use super::{Lane, PrefixLoad, Timesheet, Worker};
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
pub(crate) struct Orders {
    /// By interface.
    pub ports: Vec<PortOrders>,
    pub admission: Admission,
    pub keep_running: bool,
    pub detail: Detail,
    pub host: Arc<Host>,
    pub config: Arc<WorkerConfig>,
}

#[derive(Clone, Copy)]
pub(crate) struct PortOrders {
    pub mac: Mac,
    pub addresses: MarkerSources,
    pub may_send: bool,
    /// The interface to move its packets to.
    pub refuge: Option<usize>,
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
pub(crate) struct Dispatch {
    pub serial: u64,
    pub orders: Orders,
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
    pub frames_in_mail: usize,
    pub went_back: u64,
    /// The packets that its port has been given, and has yet to send.
    pub sending: usize,
    pub sent_late: u64,
    pub echo: Option<EchoReport>,
    pub time: Timesheet,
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
pub(crate) struct Desk {
    pub to_worker: ArrayQueue<Box<Dispatch>>,
    pub from_worker: ArrayQueue<Box<Dispatch>>,
}

impl Worker {
    /// Returns whether to keep running. What arrived before an order is handled under the old one.
    pub(super) fn follow_orders(&mut self, desk: &Desk, now: &mut Time) -> bool {
        while let Some(mut dispatch) = desk.to_worker.pop() {
            // Loads are asked for most urgently when the worker cannot catch up.
            if !matches!(dispatch.orders.detail, Detail::Loads(_)) {
                self.catch_up();
            }
            *now = self.time.book(true);
            let Dispatch { orders, taps, reports, .. } = &mut *dispatch;
            for ((lane, port), tap) in self.lanes.iter_mut().zip(&orders.ports).zip(taps) {
                (lane.may_send, lane.refuge) = (port.may_send, port.refuge);
                lane.engine.admission = orders.admission;
                lane.engine.set_interface(port.mac, port.addresses, &orders.host);
                lane.engine.exchange_tap(tap);
                lane.ports.iter_mut().for_each(|port| port.set_host(&orders.host));
            }
            self.reconfigure(*now, &orders.config);
            self.report(*now, orders.detail, reports);
            let keep_running = orders.keep_running;
            desk.from_worker.force_push(dispatch);
            if !keep_running {
                return false;
            }
        }
        true
    }

    pub fn reconfigure(&mut self, now: Time, config: &Arc<WorkerConfig>) {
        if !Arc::ptr_eq(&self.config, config) {
            (self.config, self.tools.max_hold) =
                (Arc::clone(config), config.engine.queues.max_hold);
            self.lanes.iter_mut().for_each(|lane| lane.engine.reconfigure(now, &config.engine));
        }
    }

    /// A report for each lane, with room for all that a worker puts in it.
    pub fn blank_reports(&self) -> Vec<Report> {
        let blank = |(interface, lane): (usize, &Lane)| {
            Report::blank(self.shard, interface, lane.ports.len())
        };
        self.lanes.iter().enumerate().map(blank).collect()
    }

    /// Fills in blank reports.
    pub fn report(&mut self, now: Time, detail: Detail, reports: &mut [Report]) {
        (reports[0].time, reports[0].frames_cached) = (self.time, self.tools.cache.cached());
        if let (Detail::History, Some(history)) = (detail, &self.history) {
            reports[0].history = History::samples(history);
        }
        for (lane, report) in self.lanes.iter_mut().zip(reports) {
            lane.count_overdue(now, self.tools.max_hold);
            let Lane { engine, ports, watch, .. } = lane;
            (report.sending, report.sent_late) = (ports[0].unfinished(), watch.sent_late);
            report.counters.add(&engine.counters);
            report.ports.extend(ports.iter_mut().map(|port| port.counters()));
            report.held = engine.held();
            report.frames_held = engine.held_frames();
            report.went_back = engine.went_back();
            report.echo = engine.echo_report(now);
            report.frames_in_mail = engine.frames_in_handover();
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
