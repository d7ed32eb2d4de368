//! Checks that the packet path never allocates memory, not even for its first packet.

use reinjector::{Config, Feedback, MarkerSources, PrefixRates};
use spill_node::InMemoryWorker;
use spillway::port::{InMemory, Intake, Options};
use spillway::units::{ByteCount, Rate, Time};
use spillway::wire::credit::{Grant, Message};
use spillway::wire::{
    Address, Ethernet, Ip, Mac, Opcode, Pause, Psn, RoceBuilder, Tunnel, TunnelKind,
};
use std::time::Duration;

const OWN: Mac = Mac([2, 0, 0, 0, 0, 1]);
const SWITCH: Mac = Mac([2, 0, 0, 0, 0, 2]);
const FAST: Rate = Rate::from_mbps(400_000);

fn config(feedback: Feedback) -> Config {
    Config { feedback, max_hold: Duration::from_millis(5), ..Config::default() }
}

/// Returns IPv4 and IPv6 packets in every kind of tunnel, for more destinations than a worker has
/// queues. Resends, malformed frames and every kind of feedback are mixed in.
fn frames() -> Vec<Vec<u8>> {
    let (switch, node): (Address, Address) = ([198, 18, 3, 254].into(), [198, 18, 3, 1].into());
    let frame = |i: u32| {
        let [.., high, low] = (if i.is_multiple_of(5) { i % 3 } else { i }).to_be_bytes();
        let to = if i.is_multiple_of(7) {
            format!("2001:db8::{high:x}:{low:x}")
        } else {
            format!("198.19.{high}.{low}")
        };
        let to: Address = to.parse().unwrap();
        let mut builder = RoceBuilder::new(to, to, 17, Psn::new(i % 1000));
        builder.opcode = if i.is_multiple_of(101) { Opcode::CNP } else { builder.opcode };
        let packet = builder.packet(&vec![0; if i.is_multiple_of(64) { 4096 } else { 64 }]);
        let header = Ethernet::new(OWN, SWITCH, Ip::ether_type_of(&packet));
        let header = if i.is_multiple_of(13) { header.on_vlan(i as u16 % 3) } else { header };
        let tunnel = |kind| Tunnel { kind, id: 1 + i % 9, source: switch, destination: node };
        match i % 257 {
            1 => Pause { quanta: [Some(9); 8] }.frame(SWITCH),
            2 => header.frame(&packet[..30]),
            3 => {
                let mut frame = Ethernet::new(OWN, SWITCH, switch.ether_type()).frame(&[]);
                let grant = Grant {
                    queue: 1 + i % 9,
                    epoch: 1,
                    limit: u64::from(i) << 8,
                    used: 0,
                    wants_report: true,
                };
                Message::Grant(grant).append(switch, node, &mut frame);
                frame
            }
            _ => match TunnelKind::ALL.get(i as usize % 11) {
                Some(&kind) => tunnel(kind).wrap(header, &header, &packet, i),
                None => header.frame(&packet),
            },
        }
    };
    (0..40_000).map(frame).collect()
}

#[test]
fn the_packet_path_allocates_nothing() {
    let frames = frames();
    let prefix_rates =
        PrefixRates::new([("198.19.0.0/20".parse().unwrap(), Rate::from_mbps(1000))]);
    for config in [
        config(Feedback::Auto),
        config(Feedback::Bounce),
        Config { ecn: "1KB".parse().ok(), ..config(Feedback::Credit) },
        Config { prefix_rates, remarks: vec![(26, 10)], ..config(Feedback::Echo) },
    ] {
        let options = Options::new(Intake::Deflected, ByteCount(32 << 20));
        let InMemory { pool, ports, mut nics, .. } = InMemory::open(&options, 2, 4400).unwrap();
        let (mode, rate) = (config.feedback, Rate::from_mbps(1000));
        let mut shards = InMemoryWorker::all(config, rate, OWN, &pool, ports).unwrap();
        let (mut now, mut sent, mut bounce) = (Time::ZERO, 0, Vec::with_capacity(4400));
        let counted = allocation_counter::measure(|| {
            for batch in frames.chunks(100) {
                now += Duration::from_micros(50);
                for (i, frame) in batch.iter().chain([&bounce]).enumerate() {
                    nics[i % 2].deliver(frame, &[], frame.len());
                }
                for (shard, nic) in shards.iter_mut().zip(&mut nics) {
                    shard.step(now);
                    nic.complete(|bytes, ends_frame| {
                        sent += u32::from(ends_frame);
                        bounce.clear();
                        bounce.extend_from_slice(bytes);
                    });
                }
            }
        });
        let dropped: u64 = shards.iter().map(InMemoryWorker::dropped).sum();
        assert!(sent > 1000 && dropped > 1000, "{mode}: sent {sent}, dropped {dropped}");
        assert_eq!(counted.count_total, 0, "{mode}");
    }
}

#[test]
fn observing_allocates_nothing_and_sends_nothing() {
    let options = Options::new(Intake::Deflected, ByteCount(32 << 20));
    let InMemory { pool, ports, mut nics, .. } = InMemory::open(&options, 1, 4400).unwrap();
    let mut worker =
        InMemoryWorker::all(Config::default(), FAST, OWN, &pool, ports).unwrap().remove(0);
    worker.observe();
    let frames = frames();
    let counted = allocation_counter::measure(|| {
        for batch in frames.chunks(32) {
            batch.iter().for_each(|frame| assert!(nics[0].deliver(frame, &[], frame.len())));
            assert!(worker.step(Time::ZERO));
            nics[0].complete(|_, _| panic!("a frame was sent"));
        }
    });
    assert_eq!((counted.count_total, worker.held(), worker.dropped()), (0, 0, 0));
}

#[test]
fn markers_and_their_replies_allocate_nothing() {
    const TYPE: usize = 14 + 20;
    let options = Options::new(Intake::Deflected, ByteCount(32 << 20));
    let InMemory { pool, ports, mut nics, .. } = InMemory::open(&options, 2, 4400).unwrap();
    let marker_sources = MarkerSources::among([[198, 18, 3, 1].into()]);
    let config = Config { window: Some(ByteCount(4000)), marker_sources, ..config(Feedback::Auto) };
    let mut shards = InMemoryWorker::all(config, FAST, OWN, &pool, ports).unwrap();
    let (frames, mut now, mut answered) = (frames(), Time::ZERO, 0);
    let mut replies: Vec<[u8; 76]> = Vec::with_capacity(4096);
    let counted = allocation_counter::measure(|| {
        for batch in frames.chunks(50) {
            now += Duration::from_micros(50);
            let arriving = batch.iter().map(|it| &it[..]).chain(replies.iter().map(|it| &it[..]));
            for (i, frame) in arriving.enumerate() {
                nics[i % 2].deliver(frame, &[], frame.len());
            }
            answered += replies.drain(..).len();
            for (shard, nic) in shards.iter_mut().zip(&mut nics) {
                shard.step(now);
                nic.complete(|bytes, _| {
                    let Ok(mut ping) = <[u8; 76]>::try_from(bytes) else { return };
                    // Swap the source and destination addresses, and make the request a reply.
                    ping[TYPE - 8..TYPE].rotate_left(4);
                    ping[TYPE] = 0;
                    replies.push(ping);
                });
            }
        }
    });
    assert!(answered > 1000, "{answered}");
    assert_eq!(counted.count_total, 0);
}

#[test]
fn flows_beyond_the_queue_limit_are_counted_as_drops_without_allocating() {
    let options = Options::new(Intake::Deflected, ByteCount(128 << 20));
    let InMemory { pool, ports, mut nics, .. } = InMemory::open(&options, 1, 1500).unwrap();
    let mut shard =
        InMemoryWorker::all(Config::default(), FAST, OWN, &pool, ports).unwrap().remove(0);
    shard.set_paused(true);
    let (source, mut frame): (Address, _) =
        ("2001:db8::".parse().unwrap(), Vec::with_capacity(1500));
    let counted = allocation_counter::measure(|| {
        for flow in 0..1_000_000u32 {
            let mut destination = source;
            destination.0[12..].copy_from_slice(&flow.to_be_bytes());
            frame.clear();
            Ethernet::new(OWN, SWITCH, source.ether_type()).append(&mut frame);
            RoceBuilder::new(source, destination, flow, Psn::new(0)).append(&[], &mut frame);
            assert!(nics[0].deliver(&frame, &[], frame.len()));
            if flow % 64 == 63 {
                shard.step(Time::from_nanos(flow.into()));
            }
        }
    });
    assert_eq!(
        (counted.count_total, shard.held(), shard.dropped()),
        (0, 16_384, 1_000_000 - 16_384)
    );
}
