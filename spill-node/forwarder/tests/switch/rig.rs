//! Provides the test rig: a forwarder with five ports, where port `n` is 198.18.`n`.1 and its
//! neighbour is 198.18.`n`.2.

use forwarder::{Config, Forwarder, QueueStatus, Status, Wiring};
use spillway::document::Document;
use spillway::pool::{Cache, Pool};
use spillway::units::{ByteCount, Time};
use spillway::wire::{Address, Encapsulation, Ethernet, Ip, Mac, Psn, Roce, RoceBuilder};
use std::time::Duration;

pub const SENDER: usize = 0;
/// This port sends a test packet in 100 µs, and its long-haul queue holds ten.
pub const RECEIVER: usize = 1;
pub const NODES: [usize; 2] = [2, 3];
/// The priority of DSCP 26, which test packets have.
pub const PRIORITY: usize = 3;
pub const PACKET_LEN: u64 = 1000;
pub const SLOT: Duration = Duration::from_micros(100);

pub fn config(top: &str, tables: &str) -> String {
    let port = |n: usize| {
        let own = if n == RECEIVER { "rate = \"81.12Mbit\"\nbuffer = 20000\n" } else { "" };
        let addresses = format!("addresses = [\"198.18.{n}.1/24\", \"2001:db8:{n}::1/64\"]");
        let neighbour =
            format!("[[neighbour]]\naddress = \"198.18.{n}.2\"\nmac = \"{}\"\n", peer_mac(n));
        format!("[[port]]\niface = \"p{n}\"\n{addresses}\n{own}{neighbour}")
    };
    format!("version = 2\n{top}\n{}{tables}", String::from_iter((0..5).map(port)))
}

/// Gives `ports` a line rate, in a config that has none for them.
pub fn with_rate(config: &str, ports: &[usize], rate: &str) -> String {
    ports.iter().fold(config.into(), |config, port| {
        let iface = format!("iface = \"p{port}\"\n");
        config.replace(&iface, &format!("{iface}rate = \"{rate}\"\n"))
    })
}

pub fn route(prefix: &str, ports: &[usize]) -> String {
    let via = Vec::from_iter(ports.iter().map(|&port| peer(port).to_string()));
    format!("[[route]]\nprefix = \"{prefix}\"\nvia = {via:?}\n")
}

pub fn own_mac(port: usize) -> Mac {
    Mac([2, 0, 0, 0, port as u8, 1])
}

pub fn peer_mac(port: usize) -> Mac {
    Mac([2, 0, 0, 0, port as u8, 2])
}

pub fn peer(port: usize) -> Address {
    [198, 18, port as u8, 2].into()
}

pub fn builder(to: Address, qp: u32, psn: u32) -> RoceBuilder {
    let from = if to.is_ipv4() { peer(SENDER) } else { "2001:db8::2".parse().unwrap() };
    RoceBuilder::new(from, to, qp, Psn::new(psn))
}

pub fn packet(builder: RoceBuilder) -> Vec<u8> {
    builder.packet(&[0; PACKET_LEN as usize - 44])
}

pub fn to_receiver(qp: u32, psn: u32) -> Vec<u8> {
    packet(builder(peer(RECEIVER), qp, psn))
}

pub struct Left {
    pub at: Time,
    pub port: usize,
    pub frame: Vec<u8>,
}

impl Left {
    pub fn roce(&self) -> Option<Roce> {
        Encapsulation::with_roce(&self.frame).ok().map(|(_, roce)| roce)
    }
}

pub struct Rig {
    pub forwarder: Forwarder,
    pub cache: Cache,
    pub now: Time,
    pub left: Vec<Left>,
    config: Config,
}

impl Rig {
    pub fn new(config: &str) -> Self {
        let config = Config::read(&mut Document::new("test.toml", config)).unwrap();
        let (cache, now) = (
            Cache::new(&Pool::new(ByteCount(16 << 20), 2048).unwrap()),
            Time::ZERO + Duration::from_secs(9),
        );
        Self { forwarder: start(now, &config, 1), cache, now, left: Vec::new(), config }
    }

    pub fn restart(&mut self) {
        self.forwarder = start(self.now, &self.config, 2);
    }

    pub fn receive_frame(&mut self, port: usize, frame: &[u8]) {
        let mut arrived = vec![self.cache.store(frame).unwrap()];
        self.forwarder.handle_frames(self.now, port, &mut arrived, &mut self.cache);
        self.step();
    }

    pub fn receive(&mut self, port: usize, packet: &[u8]) {
        self.receive_frame(
            port,
            &Ethernet::new(own_mac(port), peer_mac(port), Ip::ether_type_of(packet)).frame(packet),
        );
    }

    fn step(&mut self) {
        self.forwarder.advance(self.now, &mut self.cache);
        for port in 0..5 {
            let mut leaving = Vec::new();
            self.forwarder.poll_transmit(self.now, port, usize::MAX, &mut leaving);
            for packet in leaving {
                let frame = self.cache.pool().segments(&packet).flatten().copied().collect();
                self.left.push(Left { at: self.now, port, frame });
                self.cache.free(packet);
            }
        }
    }

    /// Lets `time` pass, stepping only at the deadlines that the forwarder asks for.
    pub fn run_for(&mut self, time: Duration) {
        let end = self.now + time;
        while self.forwarder.next_deadline(|_| true) <= end {
            self.now = self.now.max(self.forwarder.next_deadline(|_| true));
            self.step();
        }
        self.now = end;
    }

    pub fn status(&self) -> Status {
        self.forwarder.status(self.now)
    }

    /// Sends one packet. Returns the port that it has left by at once, if any.
    pub fn port_taken(&mut self, to: &str, qp: u32) -> Option<usize> {
        let before = self.left.len();
        self.receive(SENDER, &packet(builder(to.parse().unwrap(), qp, 0)));
        self.left.drain(before..).find(|left| left.roce().is_some()).map(|left| left.port)
    }

    /// How many RoCEv2 packets have left by `port`.
    pub fn sent(&self, port: usize) -> usize {
        self.left.iter().filter(|left| left.port == port && left.roce().is_some()).count()
    }

    /// The queue that test packets take on `port`.
    pub fn queue(&self, port: usize) -> QueueStatus {
        self.status().ports[port].queues[PRIORITY].clone()
    }

    pub fn dropped(&self, reason: &str) -> u64 {
        self.status().dropped[reason]
    }
}

fn start(now: Time, config: &Config, epoch: u32) -> Forwarder {
    Forwarder::new(
        now,
        config,
        &Vec::from_iter((0..5).map(|port| Wiring { mac: own_mac(port), mtu: 1500 })),
        epoch,
    )
}
