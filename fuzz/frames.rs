//! Passes arbitrary bytes as a frame through every parser and through a real shard, which must
//! account for the frame.

#![no_main]

use reinjector::{Config, Engine, Feedback, Link, MarkerSources, Node, PrefixRates};
use spillway::pool::{Cache, Pool};
use spillway::units::{ByteCount, Rate, Time};
use spillway::wire::marker::{Form, Marker, Signer};
use spillway::wire::{Encapsulation, Ethernet, Ip, Mac, echo, neighbour};
use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

struct Harness {
    shard: Engine,
    cache: Cache,
    now: Time,
}

thread_local! {
    static HARNESSES: RefCell<[Harness; 5]> = RefCell::new(configs().map(Harness::new));
}

const MARKER_SOURCES: [&str; 2] = ["198.18.3.1", "2001:db8:3::1"];

fn configs() -> [Config; 5] {
    let mode = |feedback| Config { feedback, max_queues: 64, ..Config::default() };
    let marker_sources = MarkerSources::among(MARKER_SOURCES.map(|it| it.parse().unwrap()));
    let network = ("198.18.2.0/24".parse().unwrap(), Rate::from_mbps(1000));
    [
        Config { ecn: Some("0".parse().unwrap()), ..mode(Feedback::Bounce) },
        mode(Feedback::Credit),
        Config {
            remarks: vec![(26, 10)],
            prefix_rates: PrefixRates::new([network]),
            ..mode(Feedback::None)
        },
        Config { marker_sources, window: Some(ByteCount(1500)), ..mode(Feedback::Echo) },
        Config { marker_sources, ..mode(Feedback::Auto) },
    ]
}

/// Whether `frame` is one of the node's own pings, or a fragment of one.
fn is_ping(frame: &[u8]) -> bool {
    let ip = |it: Ethernet| Ip::parse(it.ether_type, &frame[it.header_len()..]);
    let is_own = |ip: Ip| MARKER_SOURCES.contains(&&*ip.source.to_string());
    Encapsulation::with_roce(frame).is_err()
        && Ethernet::parse(frame).and_then(ip).is_ok_and(is_own)
}

impl Harness {
    fn new(config: Config) -> Self {
        let (pool, rate) = (Pool::new(ByteCount(2 << 20), 2368).unwrap(), Rate::from_mbps(100_000));
        let (mac, link) = (Mac([2, 0, 0, 0, 3, 1]), Arc::new(Link::new(rate, rate)));
        let shard = Node::new(&pool, 1).add_port(&config, mac, &link).remove(0);
        Self { shard, cache: Cache::new(&pool), now: Time::ZERO }
    }

    /// Passes `frame` through the shard, and returns the last frame that leaves, apart from pings.
    fn last_to_leave(&mut self, frame: &[u8]) -> Vec<u8> {
        let Self { shard, cache, now } = self;
        let (mut packets, mut left) = (vec![cache.store(frame).unwrap()], Vec::new());
        shard.handle_frames(*now, &mut packets, cache);
        for step in [0, 200, 2000] {
            *now += Duration::from_millis(step);
            shard.poll_transmit(*now, 64, &mut packets, cache);
        }
        for packet in packets {
            let bytes = Vec::from_iter(cache.pool().segments(&packet).flatten().copied());
            if !is_ping(&bytes) {
                left = bytes;
            }
            cache.free(packet);
        }
        let counters = shard.counters();
        assert_eq!(counters.received, counters.reinjected + counters.dropped.iter().sum::<u64>());
        assert_eq!(cache.available(), cache.pool().frames());
        left
    }

    fn pass(&mut self, frame: &[u8]) {
        let dropped = |shard: &Engine| shard.counters().dropped.iter().sum::<u64>();
        let (before, left) = (dropped(&self.shard), self.last_to_leave(frame));
        assert!(dropped(&self.shard) - before + u64::from(!left.is_empty()) <= 1);
        // Whatever leaves is the RoCEv2 packet that arrived, or the answer to a grant. If it was
        // routed, it may also be any other packet, unchanged and on its way back to its sender.
        if self.shard.feedback().routes() && !left.is_empty() && left.get(12..) == frame.get(12..) {
            assert!(left[..6] == frame[6..12] || left == frame);
        } else if let Ok((encap, roce)) = Encapsulation::with_roce(&left) {
            let came = Encapsulation::with_roce(frame).unwrap();
            let transport = |frame: &[u8], start: usize| {
                frame[start..][roce.ip.header_len..roce.ip.total_len].to_vec()
            };
            assert_eq!(transport(&left, encap.start), transport(frame, came.0.start));
        } else {
            assert!(left.is_empty() || left.windows(4).any(|it| it == b"SPCR"));
        }
    }
}

/// Checks that arbitrary bytes never verify as a marker's reply, and that the real reply to a
/// marker built from those bytes does.
fn check_marker(ip: &Ip, payload: &[u8]) {
    let signer = Signer { key: 0x5eed, port: ip.ttl, shard: ip.protocol };
    assert_eq!(Signer { key: 1, ..signer }.verify(ip, payload), None);
    let count = payload.first_chunk().map_or(0, |bytes| u64::from_be_bytes(*bytes));
    let (destination, dscp, sent_at) = (ip.destination, ip.dscp(), Time::from_nanos(!count));
    let marker = Marker {
        destination,
        dscp,
        priority: dscp >> 3,
        count,
        serial: count as u16,
        sent_at,
        form: Form::Whole,
    };
    let mut frame = Vec::new();
    signer.append(&marker, Ethernet::default(), destination, &mut frame);
    let header = |packet| Ip::parse(destination.ether_type(), packet).unwrap();
    let request = &frame[Ethernet::MIN_LEN..];
    let reply = echo::reply(&header(request), request).unwrap();
    let ip = header(&reply);
    assert_eq!(signer.verify(&ip, &reply[ip.header_len..]).map(|it| it.marker), Some(marker));
}

libfuzzer_sys::fuzz_target!(|frame: &[u8]| {
    if let Some(usual) = Encapsulation::usual(frame, frame.len()) {
        assert_eq!(Encapsulation::with_roce(frame), Ok(usual));
    }
    neighbour::Message::parse(frame);
    if let Ok(ethernet) = Ethernet::parse(frame)
        && let packet = &frame[ethernet.header_len()..]
        && let Ok(ip) = Ip::parse(ethernet.ether_type, packet)
    {
        echo::reply(&ip, packet);
        check_marker(&ip, &packet[ip.header_len..]);
    }
    // The second time, a header template may match the frame.
    if (1..=4400).contains(&frame.len()) {
        HARNESSES.with_borrow_mut(|harnesses| {
            harnesses.iter_mut().for_each(|harness| (0..2).for_each(|_| harness.pass(frame)))
        });
    }
});
