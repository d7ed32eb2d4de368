//! Any bytes as a frame, through every parser and through a real node, which must account for it.

#![no_main]

use spill_node::Shard;
use spillway::port::{InMemory, Intake, MemoryNic, Options};
use spillway::units::{ByteCount, Time};
use spillway::wire::{Envelope, Ethernet, Ip, Mac, echo, neighbour};
use std::cell::RefCell;
use std::time::Duration;

struct Rig {
    shard: Shard,
    nic: MemoryNic,
    now: Time,
}

thread_local! {
    static RIGS: RefCell<[Rig; 3]> = RefCell::new([
        Rig::new(&["--feedback=bounce", "--ecn=0"]),
        Rig::new(&["--feedback=credit"]),
        Rig::new(&["--feedback=steered", "--mark-tunnel=9", "--remark=26=10", "--prefix-rate=198.18.2.0/24=1G"]),
    ]);
}

impl Rig {
    fn new(flags: &[&str]) -> Self {
        let options = Options::new(Intake::Deflected, ByteCount(2 << 20));
        let InMemory { pool, ports, mut nics, .. } = InMemory::open(&options, 1, 4400).unwrap();
        let flags = [flags, &["--max-hold=1s"]].concat();
        let shard = Shard::all(&flags, Mac([2, 0, 0, 0, 3, 1]), &pool, ports).unwrap().remove(0);
        Self { shard, nic: nics.remove(0), now: Time::ZERO }
    }

    /// A leak would soon leave the small pool without a frame for the next.
    fn pass(&mut self, frame: &[u8]) {
        assert!(self.nic.deliver(frame, &[], frame.len()));
        let (dropped, mut left) = (self.shard.dropped(), Vec::new());
        for step in [0, 200, 2000] {
            self.now += Duration::from_millis(step);
            self.shard.step(self.now);
            self.nic.complete(|bytes, _| left.extend_from_slice(bytes));
        }
        assert!(self.shard.dropped() - dropped + u64::from(!left.is_empty()) <= 1);
        // Whatever leaves is the RoCEv2 that came, or the answer to a grant.
        if let Ok((envelope, roce)) = Envelope::with_roce(&left) {
            let came = Envelope::with_roce(frame).unwrap();
            let transport = |frame: &[u8], start: usize| {
                frame[start..][roce.ip.header_len..roce.ip.total_len].to_vec()
            };
            assert_eq!(transport(&left, envelope.start), transport(frame, came.0.start));
        } else {
            assert!(left.is_empty() || left.windows(4).any(|it| it == b"SPCR"));
        }
    }
}

libfuzzer_sys::fuzz_target!(|frame: &[u8]| {
    if let Some(usual) = Envelope::usual(frame, frame.len()) {
        assert_eq!(Envelope::with_roce(frame), Ok(usual));
    }
    neighbour::Message::parse(frame);
    if let Ok(ethernet) = Ethernet::parse(frame)
        && let packet = &frame[ethernet.header_len()..]
        && let Ok(ip) = Ip::parse(ethernet.ether_type, packet)
    {
        echo::reply(&ip, packet);
    }
    if (1..=4400).contains(&frame.len()) {
        RIGS.with_borrow_mut(|rigs| rigs.iter_mut().for_each(|rig| rig.pass(frame)));
    }
});
