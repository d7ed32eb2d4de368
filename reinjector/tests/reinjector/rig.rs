//! Provides the test rig: a reinjector, a virtual clock, a pool that is only a count of frames, and
//! a record of the packets that left.

use reinjector::{
    Arrival, Config, Departure, Egress, Feedback, Holdable, Link, Refusal, Reinjector,
};
use spillway::units::{Rate, Time};
use spillway::wire::{Address, Psn, Roce, RoceBuilder, ether_type};
use std::sync::Arc;
use std::time::Duration;

pub const POOL: usize = 10_000;
pub const TTL: u8 = 64;

pub const fn micros(count: u64) -> Duration {
    Duration::from_micros(count)
}

pub const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub fn host(number: u16) -> Address {
    [198, 18, (number >> 8) as u8, number as u8].into()
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stub {
    pub to: u16,
    pub qp: u32,
    pub psn: u32,
    /// Stands for everything else that the ICRC covers.
    pub mark: u32,
    pub len: usize,
    pub dscp: u8,
    pub vlan_priority: u8,
}

pub fn stub(to: u16, psn: u32) -> Stub {
    Stub { to, qp: 1, psn: psn & 0xff_ffff, mark: 0, len: 1000, dscp: 26, vlan_priority: 0 }
}

impl Stub {
    pub fn arrival(self) -> Arrival {
        let mut builder = RoceBuilder::new(host(9999), host(self.to), self.qp, Psn::new(self.psn));
        builder.traffic_class = self.dscp << 2;
        let packet = builder.packet(&[]);
        let roce = Roce::parse(ether_type::IPV4, &packet, packet.len()).unwrap();
        Arrival::new(&roce, self.mark.to_le_bytes(), self.vlan_priority)
    }
}

impl Holdable for Stub {
    fn wire_len(&self) -> usize {
        self.len
    }

    fn frames(&self) -> usize {
        1
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Left {
    pub at: Time,
    pub stub: Stub,
    pub held_for: Duration,
}

pub struct Rig {
    pub reinjector: Reinjector<Stub>,
    pub link: Arc<Link>,
    pub now: Time,
    pub left: Vec<Left>,
    pub expired: Vec<Stub>,
    pub shed: Vec<Stub>,
    /// The queue that the switch names in its tunnel, if it names one.
    pub egress: Option<Egress>,
}

pub fn config(feedback: Feedback) -> Config {
    let mut config = Config::default();
    config.feedback = feedback;
    config
}

impl Rig {
    pub fn new(feedback: Feedback, mbps: u64) -> Self {
        Self::with(config(feedback), mbps)
    }

    pub fn with(config: Config, mbps: u64) -> Self {
        Self::on(config, Arc::new(Link::new(Rate::from_mbps(mbps), Rate::from_mbps(10_000))))
    }

    pub fn on(config: Config, link: Arc<Link>) -> Self {
        let reinjector = Reinjector::new(config, Arc::clone(&link), POOL);
        Self {
            reinjector,
            link,
            now: Time::ZERO + millis(5000),
            left: vec![],
            expired: vec![],
            shed: vec![],
            egress: None,
        }
    }

    /// Offers a packet. Returns whether it was recognised as a bounce.
    pub fn offer(&mut self, stub: Stub, ttl: u8) -> Result<bool, Refusal> {
        let mut arrival = stub.arrival();
        (arrival.ttl, arrival.ip_len, arrival.egress) = (ttl, stub.len as u16, self.egress);
        let bounce = self.reinjector.recognise(self.now, &arrival);
        assert!(bounce.is_none_or(|bounce| bounce.ttl() == TTL));
        let spare = POOL - self.reinjector.held_frames();
        let held = self.reinjector.hold(self.now, stub, &arrival, bounce, spare);
        held.map(|()| bounce.is_some()).map_err(|(_, refusal)| refusal)
    }

    pub fn deflect(&mut self, stubs: impl IntoIterator<Item = Stub>) {
        stubs.into_iter().for_each(|stub| assert_eq!(self.offer(stub, TTL), Ok(false)));
    }

    pub fn bounce(&mut self, stub: Stub) {
        assert_eq!(self.offer(stub, TTL - 1), Ok(true));
    }

    pub fn poll(&mut self, room: usize) {
        self.reinjector.poll(self.now, room, |departure| match departure {
            Departure::Reinject(stub, held_for) => {
                self.left.push(Left { at: self.now, stub, held_for })
            }
            Departure::Expired(stub) => self.expired.push(stub),
            Departure::Superseded(stub) => self.shed.push(stub),
        });
    }

    /// Lets exactly `count` packets leave.
    pub fn let_out(&mut self, count: usize) {
        for _ in 0..count {
            self.now += micros(1);
            self.poll(1);
        }
        assert_eq!(self.left.len(), count);
    }

    /// Lets `time` pass, polling only at the deadlines that the reinjector asks for.
    pub fn run_for(&mut self, time: Duration) {
        self.run_with_room(time, 64);
    }

    pub fn run_with_room(&mut self, time: Duration, room: usize) {
        let end = self.now + time;
        self.poll(room);
        while self.reinjector.next_deadline(room > 0) <= end {
            self.now = self.now.max(self.reinjector.next_deadline(room > 0));
            self.poll(room);
        }
        self.now = end;
    }

    pub fn psns(&self) -> Vec<u32> {
        self.left.iter().map(|left| left.stub.psn).collect()
    }

    pub fn count_to(&self, to: u16) -> usize {
        self.left.iter().filter(|left| left.stub.to == to).count()
    }
}
