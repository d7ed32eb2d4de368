//! The far end of every cable: a thread that sends the load, receives it, and misbehaves to order.

use super::credit::Bump;
use super::ledger::{Ledger, destination};
use crate::live::End;
use crate::live::raw_port::RawPort;
use crate::model::host::reply_to_marker;
use spillway::Result;
use spillway::units::Time;
use spillway::wire::{Encapsulation, Ethernet, Pause, Roce, Tunnel};
use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

pub(super) const PACKETS_A_SECOND: u32 = 10_000;
/// The most of the load that waits for a cable, and so the longest burst.
const OUTBOX: usize = 512;
const NAP: Duration = Duration::from_micros(200);
/// A full pause frame lasts 3.3 ms at veth's speed.
const PAUSE_EVERY: Duration = Duration::from_millis(1);

pub(super) struct Cable {
    port: RawPort,
    /// What packets are sent under.
    header: Ethernet,
    tunnel: Option<Tunnel>,
    pub outbox: VecDeque<Vec<u8>>,
    pub is_loaded: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Load {
    pub destinations: u64,
    pub payload: usize,
    /// How many packets are sent together. With 0, as many as the cables take.
    pub burst: u32,
    /// What is done to each packet, by its serial number.
    pub damage: fn(u64, &mut Vec<u8>),
}

impl Default for Load {
    fn default() -> Self {
        Self { destinations: 8, payload: 256, burst: 1, damage: |_, _| {} }
    }
}

/// What becomes of the packets that nodes send.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Conduct {
    #[default]
    Deliver,
    /// Those for the first destination are deflected again.
    BlockOne,
    /// All are routed back.
    Loop,
    /// They are delivered, but the link is kept paused.
    Pause,
    /// They are delivered, but no marker is answered.
    IgnorePings,
}

#[derive(Default)]
pub(super) struct State {
    pub cables: Vec<Cable>,
    pub load: Option<Load>,
    /// While this many packets are missing, the load waits.
    pub most_missing: Option<u64>,
    pub conduct: Conduct,
    /// If there is one, it joins the last two cables.
    pub bump: Option<Bump>,
    pub ledger: Ledger,
    /// What this side has lost, by reason.
    lost: BTreeMap<&'static str, u64>,
    next_burst: Time,
    next_pause: Time,
}

/// The thread ends when this is dropped.
pub(super) struct Switch(Arc<Mutex<State>>);

impl Switch {
    pub fn start() -> Self {
        let state = Arc::new(Mutex::new(State::default()));
        let weak = Arc::downgrade(&state);
        thread::spawn(move || {
            while let Some(is_busy) =
                weak.upgrade().and_then(|it| Some(it.lock().ok()?.step(Time::now())))
            {
                // Even the shortest sleep lets the script have the lock.
                thread::sleep(if is_busy { Duration::from_nanos(1) } else { NAP });
            }
        });
        Self(state)
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("the switch does not panic")
    }
}

impl Cable {
    /// From `near` to `far`.
    pub fn new(near: &End, far: &End, tunnel: Option<Tunnel>, is_loaded: bool) -> Result<Self> {
        let header = Ethernet::new(far.mac, near.mac, spillway::wire::ether_type::IPV4);
        Ok(Self { port: RawPort::open(near)?, header, tunnel, outbox: VecDeque::new(), is_loaded })
    }

    fn deflect(&mut self, packet: &[u8]) {
        let wrap = |tunnel: Tunnel| tunnel.wrap(self.header, &self.header, packet, 0);
        self.outbox.push_back(self.tunnel.map_or_else(|| self.header.frame(packet), wrap));
    }

    fn flush(&mut self) {
        loop {
            let before = self.outbox.len();
            self.port.send(|frame| self.outbox.pop_front().map(|next| *frame = next).is_some());
            if self.outbox.len() == before {
                break;
            }
        }
    }

    /// What it has refused or not yet sent, and what it had no room to receive.
    fn lost(&mut self) -> u64 {
        self.port.kernel_drops() + self.port.unsent() + self.outbox.len() as u64
    }
}

impl State {
    pub fn replace_cable(&mut self, place: usize, cable: Cable) {
        let lost = std::mem::replace(&mut self.cables[place], cable).lost();
        self.count("switch_cable", lost);
    }

    pub fn lost(&mut self) -> BTreeMap<&'static str, u64> {
        let mut lost = self.lost.clone();
        *lost.entry("switch_cable").or_default() +=
            self.cables.iter_mut().map(Cable::lost).sum::<u64>();
        lost
    }

    /// How many of the load's packets have left, or fewer.
    pub fn handed_over(&mut self) -> u64 {
        let waiting: u64 =
            self.cables.iter_mut().map(|it| it.port.unsent() + it.outbox.len() as u64).sum();
        self.ledger.sent.saturating_sub(waiting)
    }

    pub fn count(&mut self, reason: &'static str, packets: u64) {
        *self.lost.entry(reason).or_default() += packets;
    }

    /// Sends and receives what waits, in case the switch's own thread is stalled.
    pub fn catch_up(&mut self) {
        self.step(Time::now());
        self.cables.iter_mut().for_each(Cable::flush);
    }

    /// Returns whether it should go on at once.
    fn step(&mut self, now: Time) -> bool {
        self.generate(now);
        if self.conduct == Conduct::Pause && now >= self.next_pause {
            let cable = &mut self.cables[0];
            cable
                .outbox
                .push_front(Pause { quanta: [Some(u16::MAX); 8] }.frame(cable.header.source));
            self.next_pause = now + PAUSE_EVERY;
        }
        self.cables.iter_mut().for_each(Cable::flush);
        let mut frames = Vec::new();
        for (place, cable) in self.cables.iter_mut().enumerate() {
            (0..OUTBOX).all(|_| cable.port.receive(|frame| frames.push((place, frame.to_vec()))));
        }
        frames.into_iter().for_each(|(place, frame)| self.handle(place, frame));
        self.load.is_some_and(|load| load.burst == 0)
    }

    fn generate(&mut self, now: Time) {
        let Some(load) = self.load else { return };
        let gap = Duration::from_secs(load.burst.into()) / PACKETS_A_SECOND;
        let mut loaded = Vec::from_iter(self.cables.iter_mut().filter(|it| it.is_loaded));
        // A stall of this thread is not made up for.
        self.next_burst = self.next_burst.max(now - 10 * NAP);
        while self.next_burst <= now
            && self.most_missing.is_none_or(|most| self.ledger.missing() < most)
            && loaded.iter().any(|it| it.outbox.len() < OUTBOX / 4)
        {
            for _ in 0..load.burst.max(1) {
                let (serial, mut packet) =
                    (self.ledger.sent, self.ledger.next(load.destinations, load.payload));
                (load.damage)(serial, &mut packet);
                let cable = serial as usize % loaded.len();
                loaded[cable].deflect(&packet);
            }
            self.next_burst += gap;
        }
    }

    fn handle(&mut self, place: usize, mut frame: Vec<u8>) {
        if self.bump.is_some() && place + 2 >= self.cables.len() {
            return self.cross_bump(place, frame);
        }
        let Ok((Encapsulation { start, tunnel: None, outer, .. }, mut roce)) =
            Encapsulation::with_roce(&frame)
        else {
            let reply = reply_to_marker(&frame).filter(|_| self.conduct != Conduct::IgnorePings);
            return self.cables[place].outbox.extend(reply);
        };
        let (cable, packet) = (&mut self.cables[place], &mut frame[start..]);
        match self.conduct {
            _ if outer.destination != cable.header.source => self.ledger.wrong += 1,
            Conduct::BlockOne if roce.ip.destination == destination(0) => {
                cable.deflect(route(&mut roce, packet))
            }
            Conduct::Loop if roce.ip.ttl <= 1 => self.count("switch_ttl_expired", 1),
            Conduct::Loop => cable.outbox.push_back(cable.header.frame(route(&mut roce, packet))),
            _ => self.ledger.on_delivered(&roce, packet),
        }
    }
}

fn route<'a>(roce: &mut Roce, packet: &'a mut [u8]) -> &'a [u8] {
    roce.ip.ttl = roce.ip.ttl.saturating_sub(1);
    roce.ip.update(packet);
    packet
}
