//! Tests that a real node holds packets and returns them complete and in order.

use crate::rig::*;
use spill_node::Command;
use spillway::wire::{Pause, Roce, ether_type};

#[test]
fn a_hundred_thousand_paused_packets_come_back_complete_and_in_order() {
    needs_root!();
    let cable = Cable::new(1500, 1);
    let packets = flow(1, 100_000, 256);
    for io in BOTH_IO_MODES {
        let node = cable.start(&["--io", io, "--pool", "320MiB", "--max-hold", "120s"]);
        node.ask(Command::Pause).unwrap();
        cable.deflect(&node, &packets, 4000);
        assert_eq!((status(&node).held, cable.expect(0).len()), (100_000, 0));
        node.ask(Command::Resume).unwrap();
        assert!(cable.expect(100_000) == packets, "{io}");
        settle(&node);
    }
}

#[test]
fn bursts_followed_by_silence_come_back_whole() {
    needs_root!();
    const TX_RING: usize = 1024;
    let cable = Cable::new(4400, 1);
    for io in BOTH_IO_MODES {
        let node = cable.start(&["--io", io, "--feedback", "none", "--max-hold", "60s"]);
        let rx_ring = status(&node).frames["receiving"] as usize;
        for (count, len) in
            [(1, 4096), (33, 4096), (TX_RING + 1, 64), (TX_RING + 1, 4096), (rx_ring + 1, 64)]
        {
            // The burst is held first, so that it reaches the port all at once, with nothing behind
            // it.
            let packets = flow(1, count, len);
            node.ask(Command::Pause).unwrap();
            cable.deflect(&node, &packets, 1000);
            node.ask(Command::Resume).unwrap();
            assert!(cable.expect(count) == packets, "{count} of {len} bytes over {io}");
            settle(&node);
        }
    }
}

#[test]
fn four_queues_and_two_workers_return_every_flow_in_order() {
    needs_root!();
    let cable = Cable::new(4400, 4);
    let packets: Vec<_> = (0..6400)
        .map(|i| packet(host(false, i as u8 % 16), i % 64, 0xff_ffd0 + i / 64, 4096))
        .collect();
    let by_flow = |mut packets: Vec<Vec<u8>>| {
        packets
            .sort_by_key(|packet| Roce::parse(ether_type::IPV4, packet, packet.len()).unwrap().qp);
        packets
    };
    for (io, queues) in [("xdp", 4), ("packet", 2)] {
        let node = cable.start(&["--io", io, "--workers", "2", "--max-hold", "60s"]);
        cable.deflect(&node, &packets, 512);
        assert!(by_flow(cable.expect(6400)) == by_flow(packets.clone()), "{io}");
        let status = settle(&node);
        assert_eq!((status.workers, status.ports[0].rx_queues.len()), (2, queues));
        assert!(status.ports[0].rx_queues.iter().all(|queue| queue.packets > 0), "{status}");
    }
}

#[test]
fn a_full_pool_keeps_what_it_holds_counts_the_rest_and_still_hears_feedback() {
    needs_root!();
    let cable = Cable::new(1500, 1);
    for io in BOTH_IO_MODES {
        let node = cable.start(&["--io", io, "--pool", "4MiB", "--max-hold", "60s"]);
        node.ask(Command::Pause).unwrap();
        let greedy = flow(1, 3000, 64);
        cable.deflect(&node, &greedy, 200);
        let first = status(&node);
        assert_eq!(
            (first.dropped["over_share"], first.dropped["pool_full"]),
            (3000 - first.held, 0)
        );

        let crowd: Vec<_> =
            (0..2000).map(|i| packet(host(false, 2 + (i % 100) as u8), 7, i, 64)).collect();
        cable.deflect(&node, &crowd, 200);
        cable.send(&Pause::default().frame(cable.pair.switch.mac));
        let full = wait_for(&node, |status| status.feedback["pfc"] == 1);
        assert!(full.held > first.held && full.dropped["pool_full"] > 1000, "{full}");

        node.ask(Command::Resume).unwrap();
        let mut returned = cable.expect(full.held as usize);
        returned.retain(|packet| packet[19] == 1);
        assert!(returned.len() as u64 == first.held && returned[..1000] == greedy[..1000]);
        assert_eq!(settle(&node).received, 5000);
    }
}

#[test]
fn paused_packets_still_age() {
    needs_root!();
    let cable = Cable::new(1500, 1);
    let node = cable.start(&["--max-hold", "50ms"]);
    node.ask(Command::Pause).unwrap();
    cable.deflect(&node, &flow(1, 100, 64), 100);
    assert_eq!(settle(&node).dropped["expired"], 100);
    node.ask(Command::Resume).unwrap();
    cable.expect(0);
}
