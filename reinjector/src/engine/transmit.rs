//! Collects what leaves the queues: packets and markers for the port, and packets to drop.

use super::echo::Echo;
use super::tap::TapSlot;
use super::{Counters, DropReason, Engine, Seen};
use crate::reinjector::Sink;
use crate::{Departure, Output};
use spillway::pool::{Cache, Packet};
use spillway::units::Time;
use spillway::wire::Mac;

struct Transmitter<'a> {
    leaving: &'a mut Vec<Packet>,
    counters: &'a mut Counters,
    echo: &'a mut Echo,
    tap: &'a mut TapSlot,
    cache: &'a mut Cache,
    own: Mac,
    now: Time,
    /// Packets that came together mostly leave together, so their hold times are recorded in runs.
    /// This is when the packets of the current run arrived, and where in `leaving` the run starts.
    run: (Time, usize),
}

impl Transmitter<'_> {
    #[inline]
    fn end_run(&mut self) {
        let (arrived, start) = self.run;
        self.counters.on_reinjected(self.now, arrived, (self.leaving.len() - start) as u64);
        self.run.1 = self.leaving.len();
    }
}

impl Sink<Packet> for Transmitter<'_> {
    #[inline(always)]
    fn begin_run(&mut self, arrived: Time) {
        if arrived != self.run.0 {
            self.end_run();
            self.run.0 = arrived;
        }
    }

    #[inline(always)]
    fn reinject(&mut self, packet: Packet) {
        self.leaving.push(packet);
    }

    #[inline(always)]
    fn on_sent(&mut self, bytes: u64) {
        self.counters.reinjected_bytes += bytes;
    }

    fn emit(&mut self, output: Output<'_, Packet>) {
        let (packet, reason) = match output {
            Output::Marker(marker, data) => {
                let packet =
                    self.echo.make(&marker, data, self.own, &mut self.counters.echo, self.cache);
                // A marker is no part of the run.
                self.run.1 += usize::from(packet.is_some());
                return self.leaving.extend(packet);
            }
            Output::Departure(Departure::Superseded(packet)) => (packet, DropReason::Superseded),
            Output::Departure(Departure::Expired(packet)) => (packet, DropReason::Expired),
            Output::Departure(Departure::Reinject(..)) => unreachable!("those come by `reinject`"),
        };
        self.counters.discard(packet, reason, self.cache, self.tap);
    }
}

impl Engine {
    /// Adds up to `room` packets and markers to `leaving`, and drops those that have expired.
    pub fn poll_transmit(
        &mut self,
        now: Time,
        room: usize,
        leaving: &mut Vec<Packet>,
        cache: &mut Cache,
    ) {
        self.tap.now = now;
        let (first, reports) = (leaving.len(), self.reports.len().min(room));
        leaving.extend(self.reports.drain(..reports));
        let Self { reinjector, counters, echo, tap, return_path, .. } = self;
        let mut sink = Transmitter {
            leaving,
            counters,
            echo,
            tap,
            cache,
            own: return_path.own,
            now,
            run: (now, first + reports),
        };
        reinjector.poll_into(now, room - reports, &mut sink);
        sink.end_run();
        self.tap.show(Seen::Leaving, &leaving[first..], cache.pool());
    }
}
