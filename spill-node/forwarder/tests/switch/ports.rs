//! Tests a port's rate, delays, priorities, marking and deflection.

use crate::rig::*;
use spillway::wire::{Encapsulation, TunnelKind};
use std::collections::BTreeMap;
use std::time::Duration;

#[test]
fn a_port_has_its_rate_and_its_delays() {
    let text = config("", "")
        .replace("buffer = 20000", "delay = \"3ms\"")
        .replace("iface = \"p0\"", "iface = \"p0\"\ningress_delay = \"2ms\"");
    let mut rig = Rig::new(&text);
    let start = rig.now;
    (0..3).for_each(|psn| rig.receive(SENDER, &to_receiver(1, psn)));
    rig.run_for(Duration::from_secs(1));
    assert_eq!(
        Vec::from_iter(rig.left.iter().map(|left| (left.at - start).as_micros())),
        [5100, 5200, 5300]
    );
}

#[test]
fn a_full_queue_drops_yet_leaves_room_for_a_higher_one_that_goes_first() {
    let mut rig = Rig::new(&config("", ""));
    (0..30).for_each(|psn| rig.receive(SENDER, &to_receiver(1, psn)));
    let mut urgent = builder(peer(RECEIVER), 2, 99);
    urgent.traffic_class = 40 << 2;
    rig.receive(SENDER, &packet(urgent));
    rig.run_for(100 * SLOT);
    assert_eq!(
        Vec::from_iter(rig.left.iter().map(|left| left.roce().unwrap().psn.get())),
        [0, 99, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10]
    );
    let queue = rig.queue(RECEIVER);
    assert_eq!(
        (rig.dropped("buffer_full"), queue.dropped, queue.sent, queue.peak_bytes),
        (19, 19, 11, 10_000)
    );
}

#[test]
fn a_long_queue_marks_ecn() {
    let mut rig = Rig::new(&config("ecn = \"3500\"", ""));
    (0..8).for_each(|psn| rig.receive(SENDER, &to_receiver(1, psn)));
    rig.run_for(100 * SLOT);
    assert_eq!(rig.left.iter().position(|left| left.roce().unwrap().ip.is_marked()), Some(5));
    assert_eq!(rig.queue(RECEIVER).marked, 3);
}

#[test]
fn only_the_chosen_class_is_deflected_in_any_tunnel_and_each_flow_to_one_node() {
    for &kind in TunnelKind::ALL {
        let deflect = format!(
            "[[class]]\ndscp = 26\ndeflect = true\n[deflect]\nnodes = [\"198.18.2.2\", \"198.18.3.2\"]\ncredit = \"off\"\ntunnel = \"{kind}\""
        );
        let mut rig = Rig::new(&config("", &deflect));
        (0..211).for_each(|i| rig.receive(SENDER, &to_receiver(i % 20, i)));
        let mut other_class = builder(peer(RECEIVER), 1, 0);
        other_class.traffic_class = 24 << 2;
        rig.receive(SENDER, &packet(other_class));

        let mut node_of = BTreeMap::new();
        for left in &rig.left {
            let (encap, roce) = Encapsulation::with_roce(&left.frame).unwrap();
            assert_eq!(
                encap.tunnel.map(|it| (it.kind, it.destination)),
                Some((kind, peer(left.port)))
            );
            assert_eq!(*node_of.entry(roce.qp).or_insert(left.port), left.port);
        }
        assert!(NODES.iter().all(|node| node_of.values().any(|it| it == node)));
        assert_eq!((rig.left.len(), rig.dropped("buffer_full")), (200, 1));
    }
}
