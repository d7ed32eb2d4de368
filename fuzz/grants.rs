//! Sends an arbitrary series of credit messages to a queue, which must never send more than the
//! grants allow.

#![no_main]

use reinjector::{Config, Engine, Feedback, Link, Node};
use spillway::pool::{Cache, Pool};
use spillway::units::{Rate, Time};
use spillway::wire::credit::{Grant, Message};
use spillway::wire::{
    Address, Ethernet, Ip, Mac, Psn, RoceBuilder, Tunnel, TunnelKind, ether_type,
};
use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

const HELD: u32 = 16;
const LEN: u64 = 1000;
const NOTHING: Grant = Grant { queue: 0, epoch: 0, limit: 0, used: 0, wants_report: false };
const OWN: Mac = Mac([2, 0, 0, 0, 0, 1]);

struct Harness {
    shard: Engine,
    cache: Cache,
    now: Time,
    inputs: u16,
}

thread_local! {
    /// Making a shard is slow, so all inputs share one. Each input uses a new switch address, and so
    /// gets a queue of its own.
    static HARNESS: RefCell<Harness> = RefCell::new(Harness::new());
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| HARNESS.with_borrow_mut(|it| it.play(input)));

impl Harness {
    fn new() -> Self {
        let (feedback, grant_timeout) = (Feedback::Credit, Duration::from_secs(1));
        let config = Config { feedback, grant_timeout, max_queues: 128, ..Config::default() };
        let (pool, rate) = (Pool::new(Pool::MIN_SIZE, 2048).unwrap(), Rate::from_mbps(400_000));
        let link = Arc::new(Link::new(rate, rate));
        let shard = Node::new(&pool, 1).add_port(&config, OWN, &link).remove(0);
        Self { shard, cache: Cache::new(&pool), now: Time::ZERO, inputs: 0 }
    }

    fn receive(&mut self, frame: &[u8]) {
        let mut arrived = vec![self.cache.store(frame).unwrap()];
        self.shard.handle_frames(self.now, &mut arrived, &mut self.cache);
    }

    /// Checks the reports that leave, and returns how many packets leave with them.
    fn transmit(&mut self) -> u64 {
        let (mut leaving, mut packets) = (Vec::new(), 0);
        self.shard.poll_transmit(self.now, 64, &mut leaving, &mut self.cache);
        for frame in leaving {
            let packet = &self.cache.pool().head(&frame)[Ethernet::MIN_LEN..];
            match Message::parse(&Ip::parse(ether_type::IPV4, packet).unwrap(), packet) {
                Ok(Message::Report(report)) => assert!(report.sent <= report.wanted),
                _ => packets += 1,
            }
            self.cache.free(frame);
        }
        packets
    }

    fn play(&mut self, input: &[u8]) {
        self.inputs = self.inputs.wrapping_add(1);
        let [high, low] = self.inputs.to_be_bytes();
        let [switch, node] = [[198, 19, high, low], [198, 18, 0, 1]].map(Address::from);
        let header = Ethernet::new(OWN, Mac([2, 0, 0, 0, 0, 2]), ether_type::IPV4);
        let tunnel = Tunnel { kind: TunnelKind::Gre, id: 0, source: switch, destination: node };
        for psn in 0..HELD {
            let builder = RoceBuilder::new(node, switch, 1, Psn::new(psn));
            self.receive(&tunnel.wrap(
                header,
                &header,
                &builder.packet(&[0; LEN as usize - 44]),
                0,
            ));
        }

        let (mut template, mut allowed, mut sent) = (Vec::new(), 0u64, 0);
        Message::Grant(NOTHING).append(switch, node, &mut template);
        let ip = Ip::parse(ether_type::IPV4, &template).unwrap();
        for bytes in input.chunks(32).take(64) {
            let packet = [&template[..28], bytes].concat();
            let Ok(message) = Message::parse(&ip, &packet) else { continue };
            let mut again = Vec::new();
            message.append(switch, node, &mut again);
            assert_eq!(Message::parse(&ip, &again), Ok(message));
            let Message::Grant(grant) = message else { continue };
            self.now += Duration::from_millis(10);
            let stale = self.shard.counters().stale_grants;
            self.receive(&header.frame(&packet));
            if grant.queue == tunnel.id && self.shard.counters().stale_grants == stale {
                allowed = allowed.saturating_add(grant.limit.saturating_sub(grant.used));
            }
            sent += self.transmit();
            assert!(sent * LEN <= allowed && sent + self.shard.held() as u64 == u64::from(HELD));
        }
        // This leaves the queue idle, for another input to take.
        self.shard.abandon(self.now, &mut self.cache);
        self.now += Duration::from_secs(1);
        assert_eq!((self.transmit(), self.cache.available()), (0, self.cache.pool().frames()));
    }
}
