//! Tests how deflected flows move between nodes when a node dies or fills up.

use crate::rig::*;
use spillway::wire::credit::{Message, Report};
use spillway::wire::{Encapsulation, Ip};
use std::collections::BTreeMap;
use std::time::Duration;

const TABLES: &str = "[[class]]\ndscp = 26\ndeflect = true\n\
    [deflect]\nnodes = ['198.18.2.2', '198.18.3.2', '198.18.4.2']\n";

#[derive(Clone, Copy)]
enum Node {
    Open,
    Closed,
    Dead,
}

/// Lets old detours time out while the nodes answer heartbeats as `nodes` says, and then overfills
/// the queue. Returns the port that each deflected flow went to.
fn deflections(rig: &mut Rig, nodes: [Node; 3]) -> BTreeMap<u32, usize> {
    for _ in 0..40 {
        rig.run_for(Duration::from_millis(10));
        for Left { port, frame, .. } in std::mem::take(&mut rig.left) {
            let ip = Ip::parse(Ip::ether_type_of(&frame[14..]), &frame[14..]).unwrap();
            let Ok(Message::Grant(grant)) = Message::parse(&ip, &frame[14..]) else { continue };
            let (node, mut packet) = (nodes[port - 2], Vec::new());
            let report = Report {
                queue: grant.queue,
                epoch: grant.epoch,
                wanted: 0,
                sent: 0,
                is_closed: matches!(node, Node::Closed),
                spare_bps: 100_000_000_000,
            };
            Message::Report(report).append(ip.destination, ip.source, &mut packet);
            if !matches!(node, Node::Dead) {
                rig.receive(port, &packet);
            }
        }
    }
    (0..100).for_each(|qp| rig.receive(SENDER, &to_receiver(qp, 0)));
    rig.run_for(SLOT);
    let deflected = rig.left.iter().filter(|it| it.port != RECEIVER);
    deflected
        .filter_map(|it| Some((Encapsulation::with_roce(&it.frame).ok()?.1.qp, it.port)))
        .collect()
}

#[test]
fn only_the_flows_of_a_dead_or_full_node_move_and_they_move_back() {
    let mut rig = Rig::new(&config("", TABLES));
    let usual = deflections(&mut rig, [Node::Open; 3]);
    assert!((2..5).all(|port| usual.values().filter(|it| **it == port).count() > 15));
    for failed in [Node::Dead, Node::Closed] {
        let moved = deflections(&mut rig, [Node::Open, failed, Node::Open]);
        assert!(usual.iter().all(|(qp, &port)| if port == 3 {
            moved[qp] != 3
        } else {
            moved[qp] == port
        }));
        assert_eq!(deflections(&mut rig, [Node::Open; 3]), usual);
    }
    let last_resort = deflections(&mut rig, [Node::Dead, Node::Closed, Node::Dead]);
    assert!(last_resort.len() == usual.len() && last_resort.values().all(|port| *port == 3));
}
