//! Plays a seeded history: chooses its events, gives the node its feedback, and lets time pass.

use super::ledger::{Dropped, Entry, Kind, Ledger, id_of};
use super::limits::{Limits, Ping};
use super::random::Random;
use super::route::Route;
use super::settings::{HOSTS, MAX_HOLD, Reloadable, Settings};
use crate::rig::*;
use reinjector::{Engine, Feedback, Tap, TapPoint};
use spillway::pool::{Packet, Pool};
use spillway::units::{Rate, Time};
use spillway::wire::Pause;
use std::collections::BTreeMap;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

const EVENTS: usize = 120;

struct DropTap(Sender<Dropped>);

impl Tap for DropTap {
    fn on_packets(&mut self, _: Time, seen: TapPoint, packets: &[Packet], pool: &Pool) {
        let TapPoint::Dropped(reason) = seen else { return };
        for packet in packets {
            self.0.send((reason, pool.segments(packet).collect::<Vec<_>>().concat())).unwrap();
        }
    }

    fn is_finished(&self) -> bool {
        false
    }
}

pub struct History {
    pub random: Random,
    pub settings: Settings,
    pub routes: Vec<Route>,
    pub rig: Rig,
    pub drops: Receiver<Dropped>,
    pub ledger: Ledger,
    pub limits: Limits,
    /// The port that the switch sends to.
    pub port: usize,
    pub next_id: u32,
    /// The last PSN of each flow's requests and of its responses.
    pub psns: BTreeMap<((usize, u16), bool), u32>,
    /// The packets that may still bounce, and the pings that may still be answered.
    pub out: Vec<(Left, Entry)>,
    pings: Vec<Ping>,
    paused_until: [Time; 2],
}

impl History {
    /// Returns the node's shards, once they are empty.
    pub fn play(feedback: Feedback, seed: u64) -> Vec<Engine> {
        let mut random = Random(seed << 8 | feedback as u64);
        let settings = Settings::new(feedback, &mut random);
        let routes = Vec::from_iter((0..=random.below(4)).map(|_| Route::new(&mut random)));
        let (mut rig, (sender, drops)) =
            (Rig::shaped(&settings.config(), settings.shape), channel());
        for shard in &mut rig.shards {
            shard.exchange_tap(&mut Some(Box::new(DropTap(sender.clone()))));
        }
        let (ledger, limits, psns, out, pings, paused_until) = Default::default();
        let (port, next_id) = (0, 0);
        let mut history = Self {
            random,
            settings,
            routes,
            rig,
            drops,
            ledger,
            limits,
            port,
            next_id,
            psns,
            out,
            pings,
            paused_until,
        };
        for _ in 0..EVENTS {
            history.event();
            history.ledger.check_counts(&history.rig);
        }
        // Routed packets do not expire, and a slow link takes this long to send them all.
        history.wait(50 * MAX_HOLD, 64);
        history.ledger.check_counts(&history.rig);
        assert_eq!((history.rig.held(), history.rig.next_deadline(true).0), (0, Time::NEVER));
        assert_eq!(
            history.rig.count(|it| it.echo.markers + it.echo.probes),
            history.limits.pings as u64
        );
        history.rig.shards
    }

    fn event(&mut self) {
        match self.random.below(40) {
            0..=11 => self.send(),
            12..=17 if self.settings.routes() => self.answer(),
            12..=14 => self.bounce(),
            15..=19 => self.grant(),
            20 => self.pause(),
            21 => {
                self.settings.reloadable = Reloadable::new(&mut self.random);
                self.rig.reconfigure(&self.settings.config());
            }
            22 if self.settings.shape.ports > 1 => self.fail_over(),
            _ => {
                let time = micros(self.random.pick(&[1, 20, 20, 150, 150, 700, 3000, 12_000]));
                let room = self.random.pick(&[0, 1, 3, 64, 64]);
                self.wait(time, room);
            }
        }
    }

    /// Gives a frame of feedback to any worker of `port`.
    fn signal(&mut self, port: usize, frame: &[u8]) {
        let workers = self.settings.shape.workers;
        self.rig.inlet = port * workers + self.random.below(workers);
        self.rig.receive(frame);
    }

    fn grant(&mut self) {
        for to in 0..HOSTS {
            if let Some(egress) = self.random.pick(&self.routes).egress(to)
                && self.rig.cache.available() > 0
            {
                let more = self.random.pick(&[0, 1000, 10_000, 100_000]);
                let grant = self.limits.grant(self.rig.now, (self.port, egress), more);
                self.ledger.counts.grants += 1;
                self.signal(self.port, &plain(&grant_packet(egress.1, grant)));
            }
        }
    }

    /// Replies come by any port. Some are lost, and some come late or twice.
    fn answer(&mut self) {
        for ping in std::mem::take(&mut self.pings) {
            let (fate, port) =
                (self.random.below(10), self.random.below(self.settings.shape.ports));
            if fate > 1 && self.rig.cache.available() > 0 {
                let is_marked = self.random.one_in(30);
                self.signal(port, &with_outer_ecn(&ping.reply, if is_marked { 3 } else { 0 }));
                self.limits.on_reply(&ping);
                self.ledger.counts.echo.replies += 1;
            }
            self.pings.extend((1..=2).contains(&fate).then_some(ping));
        }
    }

    fn pause(&mut self) {
        if self.rig.cache.available() > 0 {
            let quanta = self.random.pick(&[0, 100, 5000, u16::MAX]);
            self.signal(self.port, &Pause { quanta: [Some(quanta); 8] }.frame(SWITCH));
            let time = Rate::from_mbps(10_000).time_for(64 * u64::from(quanta));
            self.paused_until[self.port] = self.rig.now + time;
            self.ledger.counts.pfc += 1;
        }
    }

    /// The switch moves to the other port, which then takes over what the first one holds.
    fn fail_over(&mut self) {
        let (dead, workers) = (self.port, self.settings.shape.workers);
        self.port = 1 - dead;
        self.out.clear();
        self.ledger.failovers += 1;
        let first = self.next_id;
        self.send();
        self.ledger.held.range_mut(first..).for_each(|(_, entry)| entry.is_early = true);
        for worker in 0..workers {
            while self.rig.take_over(self.port * workers + worker, dead * workers + worker, 16) > 0
            {
            }
        }
        let dropped = Vec::from_iter(self.drops.try_iter());
        self.ledger.on_failover(self.rig.now, dead, self.port, &dropped);
        for dropped in dropped {
            self.ledger.on_dropped(self.rig.now, dropped, true, &self.settings);
        }
    }

    fn wait(&mut self, time: Duration, room: usize) {
        let end = self.rig.now + time;
        while let (deadline, shard) = self.rig.next_deadline(room > 0)
            && deadline <= end
        {
            self.rig.now = self.rig.now.max(deadline);
            let has_acted = self.poll(shard, room);
            let next = self.rig.shards[shard].next_deadline(room > 0);
            assert!(has_acted || next > self.rig.now, "a deadline makes no progress");
        }
        self.rig.now = end;
        for shard in 0..self.rig.shards.len() {
            let sent = self.ledger.counts.reinjected;
            self.poll(shard, room);
            assert_eq!(self.ledger.counts.reinjected, sent, "a packet was due before the deadline");
        }
    }

    /// Returns whether the shard has sent or dropped anything, or has tried to make a marker.
    fn poll(&mut self, shard: usize, room: usize) -> bool {
        let state =
            |rig: &Rig| (rig.shards[shard].held(), rig.shards[shard].counters().echo.unsent);
        let before = state(&self.rig);
        let forced = self.rig.count(|it| it.sent_beyond_window);
        let frames = self.rig.transmit(shard, room);
        let port = shard / self.settings.shape.workers;
        self.ledger.is_stuck = room == 0 || self.paused_until[port] > self.rig.now;
        self.limits.beyond_window = self.rig.count(|it| it.sent_beyond_window) - forced;
        let has_acted = !frames.is_empty() || state(&self.rig) != before;
        for dropped in self.drops.try_iter() {
            self.ledger.on_dropped(self.rig.now, dropped, false, &self.settings);
        }
        frames.into_iter().for_each(|left| self.on_left(left));
        has_acted
    }

    fn on_left(&mut self, left: Left) {
        if is_first_fragment(&left.frame) {
            self.limits.pings += 1;
            return assert!(self.rig.answer(&left).is_none());
        }
        if let Some(reply) = self.rig.answer(&left) {
            return self.pings.push(self.limits.on_ping(&left, reply));
        }
        let Some(id) = id_of(&left.frame) else {
            let is_report = left.frame.windows(4).any(|it| it == b"SPCR");
            return assert!(is_report && self.settings.feedback == Feedback::Credit);
        };
        let entry = self.ledger.on_left(id, &left, &self.settings);
        assert!(left.at >= self.paused_until[entry.port], "{id} leaves during a pause");
        match (entry.egress, entry.kind) {
            (Some(egress), _) => {
                self.limits.on_sent_on_credit(&left, (entry.port, egress), &self.settings)
            }
            (_, Kind::Acknowledge | Kind::Cnp) => {}
            _ if self.settings.routes() => {
                self.limits.on_sent_in_window(&left, entry.joined, &self.settings)
            }
            _ => {}
        }
        // A packet that has moved has lost the name of its switch queue, and would bounce to another.
        let has_own_queue = entry.egress.is_some() || self.routes[entry.flow.0].tunnel.is_none();
        if !self.settings.routes() && (has_own_queue || self.settings.feedback != Feedback::Credit)
        {
            self.out.push((left, entry));
        }
    }
}
