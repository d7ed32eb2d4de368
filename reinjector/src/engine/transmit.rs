//! Collects what leaves the queues: packets and markers for the port, and packets to drop.

use super::echo::Echo;
use super::tap::TapSlot;
use super::{Counters, DropReason, Engine, TapPoint};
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
    /// Packets that leave together have mostly waited about as long, so the histogram of hold times
    /// is updated once for each run of them.
    run: Run,
}

/// Consecutive packets whose hold times fall in the same bucket of the histogram.
#[derive(Clone, Copy, Default)]
struct Run {
    /// The bucket's shortest hold time, and its width, in nanoseconds.
    from: u64,
    width: u64,
    packets: u64,
}

impl Run {
    /// Ends this run, and starts one for a packet that was held for `nanos`.
    #[cold]
    fn then(self, nanos: u64, counters: &mut Counters) -> Self {
        self.end(counters);
        let (times, micros) = (&counters.hold_times, nanos / 1000);
        Self {
            from: 1000 * times.lowest_equivalent(micros),
            width: 1000 * times.equivalent_range(micros),
            packets: 0,
        }
    }

    #[inline]
    fn end(self, counters: &mut Counters) {
        if self.packets > 0 {
            counters.reinjected += self.packets;
            counters.hold_times.saturating_record_n(self.from / 1000, self.packets);
        }
    }
}

impl Sink<Packet> for Transmitter<'_> {
    #[inline(never)]
    fn reinject(&mut self, packets: impl Iterator<Item = (Packet, Time)>) {
        let (now, mut run, mut bytes, mut held) = (self.now.as_nanos(), self.run, 0, 0);
        self.leaving.extend(packets.map(|(packet, arrived)| {
            let nanos = now.saturating_sub(arrived.as_nanos());
            if nanos.wrapping_sub(run.from) >= run.width {
                run = run.then(nanos, self.counters);
            }
            run.packets += 1;
            held += nanos;
            bytes += packet.wire_len() as u64;
            packet
        }));
        self.run = run;
        self.counters.reinjected_bytes += bytes;
        self.counters.hold_time_nanos += u128::from(held);
    }

    fn emit(&mut self, output: Output<'_, Packet>) {
        let (packet, reason) = match output {
            Output::Marker(marker, data) => {
                let packet =
                    self.echo.make(&marker, data, self.own, &mut self.counters.echo, self.cache);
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
            run: Run::default(),
        };
        reinjector.poll_into(now, room - reports, &mut sink);
        sink.run.end(sink.counters);
        self.tap.show(TapPoint::Leaving, &leaving[first..], cache.pool());
    }
}
