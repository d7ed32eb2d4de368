//! Passes arbitrary bytes as a frame through every parser and through a real shard, which must
//! account for the frame.

#![no_main]
#![expect(deprecated, reason = "flags are the shortest way to set up each mode")]

use spill_node::InMemoryWorker;
use spillway::port::{InMemory, Intake, MemoryNic, Options};
use spillway::units::{ByteCount, Time};
use spillway::wire::marker::{Marker, Signer};
use spillway::wire::{Encapsulation, Ethernet, Ip, Mac, echo, neighbour};
use std::cell::RefCell;
use std::time::Duration;

struct Harness {
    shard: InMemoryWorker,
    nic: MemoryNic,
    is_echo: bool,
    now: Time,
}

thread_local! {
    static HARNESSES: RefCell<[Harness; 4]> = RefCell::new([
        Harness::new(&["--feedback=bounce", "--ecn=0"]),
        Harness::new(&["--feedback=credit"]),
        Harness::new(&["--feedback=steered", "--mark-tunnel=9", "--remark=26=10", "--prefix-rate=198.18.2.0/24=1G"]),
        Harness::new(&["--feedback=echo", "--marker-source=198.18.3.1,2001:db8:3::1", "--window=1000GB"]),
    ]);
}

impl Harness {
    fn new(flags: &[&str]) -> Self {
        let options = Options::new(Intake::Deflected, ByteCount(2 << 20));
        let InMemory { pool, ports, mut nics, .. } = InMemory::open(&options, 1, 4400).unwrap();
        let flags = [flags, &["--max-hold=1s"]].concat();
        let shard =
            InMemoryWorker::all(&flags, Mac([2, 0, 0, 0, 3, 1]), &pool, ports).unwrap().remove(0);
        Self {
            shard,
            nic: nics.remove(0),
            is_echo: flags.contains(&"--feedback=echo"),
            now: Time::ZERO,
        }
    }

    /// Passes `frame` through the shard. The pool is small, so a leak would soon make delivery
    /// fail.
    fn pass(&mut self, frame: &[u8]) {
        assert!(self.nic.deliver(frame, &[], frame.len()));
        let (dropped, mut left) = (self.shard.dropped(), Vec::new());
        for step in [0, 200, 2000] {
            self.now += Duration::from_millis(step);
            self.shard.step(self.now);
            // A marker leaves ahead of the packet, so the last frame is the one to check.
            let mut has_ended = true;
            self.nic.complete(|bytes, ends_frame| {
                if std::mem::replace(&mut has_ended, ends_frame) {
                    left.clear();
                }
                left.extend_from_slice(bytes);
            });
        }
        assert!(self.shard.dropped() - dropped + u64::from(!left.is_empty()) <= 1);
        // Whatever leaves is the RoCEv2 packet that arrived, or the answer to a grant. In echo mode
        // it may also be any other packet, unchanged and on its way back to its sender.
        if self.is_echo && !left.is_empty() && left.get(12..) == frame.get(12..) {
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
    let marker =
        Marker { destination, dscp, priority: dscp >> 3, count, serial: count as u16, sent_at };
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
    if (1..=4400).contains(&frame.len()) {
        HARNESSES.with_borrow_mut(|harnesses| {
            harnesses.iter_mut().for_each(|harness| harness.pass(frame))
        });
    }
});
