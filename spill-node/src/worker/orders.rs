//! What passes between the control thread and a worker.

use super::{Timesheet, Worker};
use crate::capture::Tap;
use crate::node::{Counters, Tuning};
use crossbeam_queue::ArrayQueue;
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
    pub may_send: bool,
    pub takes_new: bool,
    pub keep_running: bool,
    pub detail: Detail,
    pub mac: Mac,
    pub host: Arc<Host>,
    pub tuning: Arc<Tuning>,
}

/// What a report has besides the counters. Each takes the worker a moment, and an allocation.
#[derive(Clone, Copy)]
pub(crate) enum Detail {
    Nothing,
    History,
    Destinations,
    Episodes,
}

/// Orders on their way to a worker, and its report on the way back. The control thread allocates
/// and frees it, so that a worker does neither.
pub(crate) struct Dispatch {
    pub serial: u64,
    pub orders: Orders,
    /// On the way there a capture to start, and on the way back one that is over.
    pub tap: Tap,
    pub report: Report,
}

#[derive(Default)]
pub(crate) struct Report {
    pub counters: Counters,
    pub ports: Vec<port::Counters>,
    pub held: usize,
    pub frames_held: usize,
    pub frames_cached: usize,
    pub frames_in_mail: usize,
    pub went_back: u64,
    pub time: Timesheet,
    pub history: Vec<Sample>,
    pub destinations: Vec<QueueView>,
    pub episodes: Vec<Episode>,
    pub gaps: Gaps,
}

impl Report {
    pub fn blank(ports: usize) -> Self {
        Self { ports: Vec::with_capacity(ports), ..Self::default() }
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
            self.catch_up();
            *now = self.time.book(true);
            let Dispatch { orders, tap, report, .. } = &mut *dispatch;
            self.may_send = orders.may_send;
            self.node.takes_new = orders.takes_new;
            self.node.return_path.own = orders.mac;
            self.ports.iter_mut().for_each(|port| port.set_host(&orders.host));
            self.retune(*now, &orders.tuning);
            self.node.tap.exchange(tap);
            self.report(*now, orders.detail, report);
            let keep_running = orders.keep_running;
            desk.from_worker.force_push(dispatch);
            if !keep_running {
                return false;
            }
        }
        true
    }

    pub fn retune(&mut self, now: Time, tuning: &Arc<Tuning>) {
        if !Arc::ptr_eq(&self.tuning, tuning) {
            self.tuning = Arc::clone(tuning);
            self.node.retune(now, tuning);
        }
    }

    /// Fills in a blank report.
    pub fn report(&mut self, now: Time, detail: Detail, report: &mut Report) {
        report.counters.add(&self.node.counters);
        report.ports.extend(self.ports.iter_mut().map(|port| port.counters()));
        report.held = self.node.held();
        report.frames_held = self.node.held_frames();
        report.time = self.time;
        report.went_back = self.node.went_back();
        report.frames_cached = self.cache.cached();
        report.frames_in_mail = self.node.peers.frames_in_mail();
        match detail {
            Detail::Nothing => {}
            Detail::History => {
                report.history.extend(self.history.iter().flat_map(History::samples))
            }
            Detail::Destinations => {
                report.destinations = self.node.reinjector.busiest(now, BUSIEST)
            }
            Detail::Episodes => {
                report.gaps = self.node.reinjector.episodes(now, &mut report.episodes)
            }
        }
    }
}
