//! Makes one queue's markers and probes, and matches their replies.

use super::nanos::{after, since};
use crate::control::controller::{Context, Ping};
use crate::control::marker_budget::MarkerBudget;
use spillway::units::Time;
use spillway::wire::Address;
use spillway::wire::marker::{Form, Marker};

/// This many probes go ahead of a queue's first packet, to show how unevenly its host answers.
const FIRST_PROBES: u8 = 8;
/// While markers are split, one in this many is whole, to see whether the way back is open again.
const WHOLE_EVERY: u16 = 16;

/// Where a probe was among the queue's other packets.
#[derive(PartialEq)]
pub(super) enum Place {
    /// It left ahead of all data.
    First,
    /// It was answered before a marker that had left earlier.
    Overtaking,
    InTurn,
}

pub(super) struct Pings {
    /// The count of bytes in the last marker, and the earliest time for the next.
    pub marked: u64,
    pub next_at: Time,
    /// The time that the host's budget has last put between two markers.
    pub interval: f32,
    /// The earliest time for the next probe that checks the host's delay.
    pub probe_at: Time,
    /// When the last marker or retry left, or the last marker was answered.
    pub waits_since: Time,
    pub budget_slot: u16,
    /// The serial numbers of the last marker sent, and of the last one answered.
    serials: (u16, u16),
    first_probes: u8,
    /// Whether only split markers are answered, and whether one still lacks its last fragment.
    splits: bool,
    owes_fragment: bool,
    /// When the first probes left. Replies to anything earlier belong to another queue for the same host.
    started: Time,
}

impl Pings {
    pub fn new(now: Time, host: Address, seed: u64) -> Self {
        Self {
            marked: 0,
            next_at: now,
            interval: 0.0,
            probe_at: now,
            waits_since: now,
            budget_slot: MarkerBudget::slot_of(host, seed),
            serials: (0, 0),
            first_probes: FIRST_PROBES,
            splits: false,
            owes_fragment: false,
            started: now,
        }
    }

    /// Whether a ping must leave before any data does.
    #[inline]
    pub fn has_urgent(&self) -> bool {
        self.owes_fragment || self.first_probes > 0
    }

    #[inline(never)]
    pub fn urgent(&mut self, context: &Context) -> Option<Ping> {
        if std::mem::take(&mut self.owes_fragment) {
            return Some(self.last_marker(Form::LastFragment));
        }
        let is_busy = context.markers.is_busy(context.now);
        self.first_probes = if is_busy { 0 } else { self.first_probes - 1 };
        self.started = context.now;
        (!is_busy).then(|| self.probe(0.0, context))
    }

    /// Makes a probe. The next one that checks the host's delay follows after `pause`.
    pub fn probe(&mut self, pause: f32, &Context { now, markers, .. }: &Context) -> Ping {
        markers.count(now);
        // The queues of one host share its budget, so this keeps their probes to a third of its markers.
        self.probe_at = after(now, pause.max(3.0 * self.interval));
        Ping { count: 0, serial: self.serials.0, sent_at: now, form: Form::Whole }
    }

    /// Makes a marker that carries `count`.
    pub fn marker(
        &mut self,
        count: u64,
        is_split: bool,
        &Context { now, markers, .. }: &Context,
    ) -> Ping {
        (self.marked, self.serials.0) = (count, self.serials.0.wrapping_add(1));
        self.next_at = markers.book(self.budget_slot, now);
        (self.interval, self.waits_since, self.owes_fragment) =
            (since(now, self.next_at), now, is_split);
        self.last_marker(if is_split { Form::FirstFragment } else { Form::Whole })
    }

    fn last_marker(&self, form: Form) -> Ping {
        Ping { count: self.marked, serial: self.serials.0, sent_at: self.waits_since, form }
    }

    /// Whether the next marker that is no retry should be split.
    pub fn splits_next(&self) -> bool {
        self.splits && !self.serials.0.is_multiple_of(WHOLE_EVERY)
    }

    /// Whether only the marker ahead of the first packet has left.
    pub fn is_first(&self) -> bool {
        self.serials == (1, 0)
    }

    /// Whether this queue has sent `marker`.
    pub fn has_sent(&self, marker: &Marker) -> bool {
        marker.sent_at >= self.started && marker.count <= self.marked
    }

    pub fn place_of(&self, probe: &Marker) -> Place {
        // A probe carries the serial number of the marker before it.
        match probe.serial.wrapping_sub(self.serials.1) as i16 {
            _ if probe.sent_at == self.started => Place::First,
            1.. => Place::Overtaking,
            _ => Place::InTurn,
        }
    }

    /// Takes in the reply to a marker. If it `is_new`, returns how many markers before it were lost.
    pub fn on_reply(&mut self, now: Time, marker: &Marker, is_new: bool) -> Option<u16> {
        let (is_split, was_splitting) = (marker.form != Form::Whole, self.splits);
        self.splits &= is_split;
        if !is_new {
            return None;
        }
        let skipped = marker.serial.wrapping_sub(self.serials.1).wrapping_sub(1);
        self.serials.1 = marker.serial;
        if !self.owes_fragment {
            self.waits_since = now;
        }
        // If a split marker overtakes whole ones, their replies are not lost, but wait on the way back.
        self.splits |= is_split && skipped > 0;
        Some(match (is_split, was_splitting) {
            (true, true) => skipped.saturating_sub(1),
            (true, false) => 0,
            (false, _) => skipped,
        })
    }
}
