//! Stands in for the switch in the fault tests. One thread sends the load, receives what the nodes
//! send back, and misbehaves as a script asks.

use super::credit::GrantFilter;
use super::tracker::{DeliveryTracker, destination};
use crate::live::End;
use crate::live::raw_port::RawPort;
use crate::model::host::reply_to_marker;
use spillway::Result;
use spillway::units::Time;
use spillway::wire::{Encapsulation, Ethernet, Ip, Pause, Roce, Tunnel};
use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

pub(super) const PACKETS_A_SECOND: u32 = 10_000;
/// The most packets of the load that wait at one port, and so the longest burst.
const OUTBOX: usize = 512;
const IDLE_SLEEP: Duration = Duration::from_micros(200);
/// The longest PFC pause lasts 3.3 ms at a veth's 10 Gbit/s, so the switch repeats it sooner.
const PAUSE_EVERY: Duration = Duration::from_millis(1);

pub(super) struct SwitchPort {
    raw: RawPort,
    /// The Ethernet header of the frames that this port sends.
    header: Ethernet,
    tunnel: Option<Tunnel>,
    pub outbox: VecDeque<Vec<u8>>,
    pub is_loaded: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Load {
    pub destinations: u64,
    pub payload: usize,
    /// How many packets are sent together. With 0, the load is as fast as the ports can take it.
    pub burst: u32,
    /// Changes a packet before it is sent. The first argument is the packet's serial number.
    pub damage: fn(u64, &mut Vec<u8>),
}

impl Default for Load {
    fn default() -> Self {
        Self { destinations: 8, payload: 256, burst: 1, damage: |_, _| {} }
    }
}

/// What the switch does with the packets that nodes send.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Behaviour {
    #[default]
    Deliver,
    /// Packets for the first destination are deflected again, and the rest are delivered.
    BlockOne,
    /// All packets are routed back to the node.
    Loop,
    /// Packets are delivered, but the switch keeps the link paused with PFC.
    Pause,
    /// Packets are delivered, but no marker is answered.
    IgnorePings,
    /// Packets are delivered, but only probes are answered, so the port looks blocked to the node.
    AnswerOnlyProbes,
}

#[derive(Default)]
pub(super) struct State {
    pub ports: Vec<SwitchPort>,
    pub load: Option<Load>,
    /// While this many packets are missing, the load waits.
    pub max_missing: Option<u64>,
    pub behaviour: Behaviour,
    /// The grant filter, if there is one, relays frames between the last two ports.
    pub grant_filter: Option<GrantFilter>,
    pub tracker: DeliveryTracker,
    /// The packets that the switch itself has lost, by reason.
    lost: BTreeMap<&'static str, u64>,
    next_burst: Time,
    next_pause: Time,
}

/// A handle to the switch's thread, which ends when the handle is dropped.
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
                thread::sleep(if is_busy { Duration::from_nanos(1) } else { IDLE_SLEEP });
            }
        });
        Self(state)
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("the switch does not panic")
    }
}

impl SwitchPort {
    /// Opens a port on `near`, whose frames are addressed to `far`.
    pub fn new(near: &End, far: &End, tunnel: Option<Tunnel>, is_loaded: bool) -> Result<Self> {
        let header = Ethernet::new(far.mac, near.mac, spillway::wire::ether_type::IPV4);
        Ok(Self { raw: RawPort::open(near)?, header, tunnel, outbox: VecDeque::new(), is_loaded })
    }

    fn deflect(&mut self, packet: &[u8]) {
        let wrap = |tunnel: Tunnel| tunnel.wrap(self.header, &self.header, packet, 0);
        self.outbox.push_back(self.tunnel.map_or_else(|| self.header.frame(packet), wrap));
    }

    fn flush(&mut self) {
        loop {
            let before = self.outbox.len();
            self.raw.send(|frame| self.outbox.pop_front().map(|next| *frame = next).is_some());
            if self.outbox.len() == before {
                break;
            }
        }
    }

    /// The packets that this port failed to send, has not sent yet, or had no room to receive.
    fn lost(&mut self) -> u64 {
        self.raw.kernel_drops() + self.raw.unsent() + self.outbox.len() as u64
    }
}

impl State {
    pub fn replace_port(&mut self, index: usize, port: SwitchPort) {
        let lost = std::mem::replace(&mut self.ports[index], port).lost();
        self.count("switch_cable", lost);
    }

    pub fn lost(&mut self) -> BTreeMap<&'static str, u64> {
        let mut lost = self.lost.clone();
        *lost.entry("switch_cable").or_default() +=
            self.ports.iter_mut().map(SwitchPort::lost).sum::<u64>();
        lost
    }

    /// A lower bound on how many of the load's packets have left the switch.
    pub fn transmitted(&mut self) -> u64 {
        let waiting: u64 =
            self.ports.iter_mut().map(|it| it.raw.unsent() + it.outbox.len() as u64).sum();
        self.tracker.sent.saturating_sub(waiting)
    }

    pub fn count(&mut self, reason: &'static str, packets: u64) {
        *self.lost.entry(reason).or_default() += packets;
    }

    /// Sends and receives the frames that are waiting, in case the switch's own thread is stalled.
    pub fn catch_up(&mut self) {
        self.step(Time::now());
        self.ports.iter_mut().for_each(SwitchPort::flush);
    }

    /// Sends and receives once. Returns whether the next step should follow without a pause.
    fn step(&mut self, now: Time) -> bool {
        self.generate(now);
        if self.behaviour == Behaviour::Pause && now >= self.next_pause {
            let port = &mut self.ports[0];
            port.outbox.push_front(Pause { quanta: [Some(u16::MAX); 8] }.frame(port.header.source));
            self.next_pause = now + PAUSE_EVERY;
        }
        self.ports.iter_mut().for_each(SwitchPort::flush);
        let mut frames = Vec::new();
        for (index, port) in self.ports.iter_mut().enumerate() {
            (0..OUTBOX).all(|_| port.raw.receive(|frame| frames.push((index, frame.to_vec()))));
        }
        frames.into_iter().for_each(|(index, frame)| self.handle(index, frame));
        self.load.is_some_and(|load| load.burst == 0)
    }

    fn generate(&mut self, now: Time) {
        let Some(load) = self.load else { return };
        let gap = Duration::from_secs(load.burst.into()) / PACKETS_A_SECOND;
        let mut loaded = Vec::from_iter(self.ports.iter_mut().filter(|it| it.is_loaded));
        // After a stall of this thread, the load does not catch up on the packets that it missed.
        self.next_burst = self.next_burst.max(now - 10 * IDLE_SLEEP);
        while self.next_burst <= now
            && self.max_missing.is_none_or(|most| self.tracker.missing() < most)
            && loaded.iter().any(|it| it.outbox.len() < OUTBOX / 4)
        {
            for _ in 0..load.burst.max(1) {
                let (serial, mut packet) =
                    (self.tracker.sent, self.tracker.next(load.destinations, load.payload));
                (load.damage)(serial, &mut packet);
                let port = serial as usize % loaded.len();
                loaded[port].deflect(&packet);
            }
            self.next_burst += gap;
        }
    }

    fn handle(&mut self, index: usize, mut frame: Vec<u8>) {
        if self.grant_filter.is_some() && index + 2 >= self.ports.len() {
            return self.relay(index, frame);
        }
        let Ok((Encapsulation { start, tunnel: None, outer, .. }, mut roce)) =
            Encapsulation::with_roce(&frame)
        else {
            let reply = reply_to_marker(&frame).filter(|_| match self.behaviour {
                Behaviour::IgnorePings => false,
                Behaviour::AnswerOnlyProbes => is_probe(&frame),
                _ => true,
            });
            return self.ports[index].outbox.extend(reply);
        };
        let (port, packet) = (&mut self.ports[index], &mut frame[start..]);
        match self.behaviour {
            _ if outer.destination != port.header.source => self.tracker.wrong += 1,
            Behaviour::BlockOne if roce.ip.destination == destination(0) => {
                port.deflect(route(&mut roce, packet))
            }
            Behaviour::Loop if roce.ip.ttl <= 1 => self.count("switch_ttl_expired", 1),
            Behaviour::Loop => port.outbox.push_back(port.header.frame(route(&mut roce, packet))),
            _ => self.tracker.on_delivered(&roce, packet),
        }
    }
}

/// Whether a ping from a node is in DSCP 48, in which it would pass a blocked queue.
fn is_probe(frame: &[u8]) -> bool {
    let ip = |it: Ethernet| Ip::parse(it.ether_type, &frame[it.header_len()..]);
    Ethernet::parse(frame).and_then(ip).is_ok_and(|ip| ip.dscp() == 48)
}

fn route<'a>(roce: &mut Roce, packet: &'a mut [u8]) -> &'a [u8] {
    roce.ip.ttl = roce.ip.ttl.saturating_sub(1);
    roce.ip.update(packet);
    packet
}
