//! Tests a switch that steers a class through a node.

use crate::rig::*;
use spillway::wire::{Psn, RoceBuilder};

const STEER: &str = "[[class]]\ndscp = 26\ndeflect = true\n[steer]\nnodes = [\"198.18.2.2\"]\n";

#[test]
fn a_steered_class_reaches_the_receiver_only_through_the_node() {
    let mut rig = Rig::new(&config("", STEER));
    let mut other = builder(peer(RECEIVER), 1, 0);
    other.traffic_class = 40 << 2;
    rig.receive(SENDER, &to_receiver(1, 0));
    rig.receive(NODES[0], &to_receiver(1, 1));
    rig.receive(SENDER, &packet(other));
    rig.run_for(SLOT * 3);
    assert_eq!(Vec::from_iter(rig.left.iter().map(|it| it.port)), [NODES[0], RECEIVER, RECEIVER]);
}

#[test]
fn a_full_queue_drops_what_a_node_sends_and_does_not_tell_the_node() {
    let mut rig = Rig::new(&config("", STEER));
    (0..20).for_each(|psn| rig.receive(NODES[0], &to_receiver(1, psn)));
    rig.run_for(SLOT * 20);
    assert_eq!((rig.dropped("buffer_full"), rig.queue(RECEIVER).marked), (9, 0));
    assert_eq!(Vec::from_iter(rig.left.iter().map(|it| it.port)), [RECEIVER; 11]);
}

#[test]
fn rules_pick_the_node_by_receiver_and_sender_and_leave_the_rest_alone() {
    let policy = r#"[[class]]
        dscp = 26
        deflect = true
        [steer]
        nodes = ["198.18.2.2", "198.18.3.2"]
        from = ["198.19.0.0/16"]
        rule = [
          { to = "198.18.1.0/24", from = "198.19.7.0/24", node = "198.18.3.2" },
          { to = "198.18.1.0/24", node = "198.18.2.2" },
        ]"#;
    for (from, to, expected) in [
        ("198.19.1.1", RECEIVER, NODES[0]),
        ("198.19.7.1", RECEIVER, NODES[1]),
        ("198.18.0.2", RECEIVER, RECEIVER),
        ("198.19.1.1", 4, 4),
    ] {
        let mut rig = Rig::new(&config("", policy));
        let builder = RoceBuilder::new(from.parse().unwrap(), peer(to), 1, Psn::new(0));
        rig.receive(SENDER, &packet(builder));
        rig.run_for(SLOT * 2);
        assert_eq!(Vec::from_iter(rig.left.iter().map(|it| it.port)), [expected], "{from} {to}");
    }
}
