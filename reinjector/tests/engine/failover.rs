//! Tests moving held packets from a dead port to a live one, and giving them up when a node stops.

use crate::rig::*;
use reinjector::{DropReason, Feedback};

/// A node after a failover. The first half of a flow came to the dead port at 300 ms. The second
/// half came to the live port at 600 ms, which then took the first half over. One packet of another
/// flow has waited at the live port since the start.
fn moved(feedback: Feedback) -> Rig {
    let shape = Shape { ports: 2, mbps: 1000, ..Shape::default() };
    let mut rig = Rig::shaped(&config(feedback), shape).answering();
    rig.hold([Stub { qp: 2, ..stub(1, 777) }]);
    for (inlet, psns) in [(1, 0..50), (0, 50..100)] {
        rig.stall_for(millis(300));
        rig.inlet = inlet;
        rig.hold(psns.map(|psn| stub(1, psn)));
    }
    assert_eq!([(); 5].map(|()| rig.take_over(0, 1, 16)), [16, 16, 16, 2, 0]);
    rig
}

fn flow(rig: &Rig) -> Vec<u32> {
    rig.psns().into_iter().filter(|psn| *psn != 777).collect()
}

#[test]
fn packets_from_a_dead_port_go_before_the_rest_of_their_flow_and_after_their_own_bounces() {
    let mut rig = moved(Feedback::None);
    rig.poll(1);
    rig.bounce(stub(1, 0));
    rig.run_for(millis(100));
    assert_eq!(flow(&rig), Vec::from_iter([0].into_iter().chain(0..100)));
}

#[test]
fn routed_packets_from_a_dead_port_go_before_the_rest_of_their_flow() {
    let mut rig = moved(Feedback::Echo);
    rig.run_for(millis(100));
    assert_eq!(flow(&rig), Vec::from_iter(0..100));
}

#[test]
fn moved_and_local_packets_each_expire_by_their_own_age() {
    let mut rig = moved(Feedback::None);
    for (time, expired) in [(500, 1), (300, 51), (300, 101)] {
        rig.stall_for(millis(time));
        assert_eq!(rig.dropped(DropReason::Expired), expired);
    }
}

#[test]
fn abandoned_packets_are_counted_and_their_frames_freed() {
    for feedback in [Feedback::Bounce, Feedback::Echo] {
        let mut rig = moved(feedback);
        rig.shards[0].abandon(rig.now, &mut rig.cache);
        assert_eq!((rig.drain().len(), rig.dropped(DropReason::Abandoned)), (0, 101));
    }
}
