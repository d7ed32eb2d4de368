//! Holds the queues of all ports, and accounts for the buffer memory that they share.

use crate::config::{Class, Config, PRIORITIES};
use crate::egress::{Charge, Egress, cost};
use crate::scheduler::Scheduler;
use spillway::pool::Packet;
use spillway::units::Time;

pub(crate) struct Buffers {
    pub ports: Vec<Egress>,
    /// For each ingress port and priority, the lossless bytes that came in there and are queued.
    pub lossless: Vec<[u64; PRIORITIES]>,
    /// For each priority, the bytes that its queue has to itself at each port. A queue fills these
    /// first. They are left out of `shared`, `taken`, and each port's `buffer` and `taken`.
    reserved: [u64; PRIORITIES],
    shared: u64,
    /// The bytes of buffer in use, summed over the ports.
    taken: u64,
}

impl Buffers {
    pub fn new(config: &Config) -> Self {
        let scheduler = Scheduler::new(&config.classes);
        let reserved = Class::reserved_bytes(&config.classes);
        let each: u64 = reserved.iter().sum();
        let mut ports = Vec::from_iter(config.ports.iter().map(|it| Egress::new(it, scheduler)));
        ports.iter_mut().for_each(|port| port.buffer = port.buffer.saturating_sub(each));
        let all = each * ports.len() as u64;
        Self {
            ports,
            reserved,
            lossless: vec![Default::default(); config.ports.len()],
            shared: config.shared_buffer.map_or(u64::MAX, |size| size.0.saturating_sub(all)),
            taken: 0,
        }
    }

    /// How many more bytes a queue may take, and still hold at most its reserved bytes and `alpha`
    /// bytes for each byte of buffer that is free. With an `alpha` of 1, a single queue can fill half
    /// of the buffer.
    pub fn room(&self, port: usize, priority: usize, alpha: f64) -> u64 {
        let egress = &self.ports[port];
        let free = u64::min(
            egress.buffer.saturating_sub(egress.taken),
            self.shared.saturating_sub(self.taken),
        );
        let (taken, reserved) = (egress.queues[priority].taken, self.reserved[priority]);
        let shared = (alpha * free as f64 - taken.saturating_sub(reserved) as f64) / (1.0 + alpha);
        reserved.saturating_sub(taken) + shared as u64
    }

    /// Queues a packet that there is room for.
    pub fn push(
        &mut self,
        now: Time,
        port: usize,
        priority: usize,
        packet: Packet,
        charge: Charge,
    ) {
        self.catch_up(now, port);
        self.book(port, priority, charge, cost(&packet) as i64);
        self.ports[port].push(priority, packet, charge);
        self.send(now, port);
    }

    /// Takes a queue's next packet out of turn.
    pub fn pop(&mut self, port: usize, priority: usize) -> Option<Packet> {
        let (packet, charge) = self.ports[port].pop(priority)?;
        self.book(port, priority, charge, -(cost(&packet) as i64));
        Some(packet)
    }

    /// Sets the room reserved for grants to nodes to `bytes`. Reserved room counts as in use.
    pub fn reserve(&mut self, port: usize, priority: usize, bytes: u64) {
        let granted = &mut self.ports[port].queues[priority].status.granted_bytes;
        let change = bytes as i64 - std::mem::replace(granted, bytes) as i64;
        self.book(port, priority, Charge::Lossy, change);
    }

    /// Sends what a port was due to send by `now`. Call this before the port's queues change, or
    /// the port would act on the change at a time before it happened.
    pub fn catch_up(&mut self, now: Time, port: usize) {
        self.send(now, port);
        self.ports[port].idle_until(now);
    }

    /// Puts on the cables each packet whose turn has come by `now`.
    pub fn advance(&mut self, now: Time) {
        (0..self.ports.len()).for_each(|port| self.send(now, port));
    }

    fn send(&mut self, now: Time, port: usize) {
        while let Some((priority, cost, charge)) = self.ports[port].send_next(now) {
            self.book(port, priority, charge, -(cost as i64));
        }
    }

    fn book(&mut self, port: usize, priority: usize, charge: Charge, bytes: i64) {
        let add = |count: &mut u64| *count = count.strict_add_signed(bytes);
        let egress = &mut self.ports[port];
        match charge {
            Charge::Lossless(ingress) => add(&mut self.lossless[usize::from(ingress)][priority]),
            Charge::Own | Charge::Lossy => {
                let (taken, reserved) =
                    (&mut egress.queues[priority].taken, self.reserved[priority]);
                let before = taken.saturating_sub(reserved);
                add(taken);
                let after = taken.saturating_sub(reserved);
                egress.taken = egress.taken + after - before;
                self.taken = self.taken + after - before;
            }
        }
    }
}
