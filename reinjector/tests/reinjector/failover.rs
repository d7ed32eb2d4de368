//! Tests moving held packets from a dead port's reinjector to a live one.

use crate::rig::*;
use reinjector::Feedback;

/// Returns the live port after a failover. The first half of a flow came to the dead port at
/// 300 ms. The second half came to the live port at 600 ms, which then took the first half over.
/// One packet of another flow has waited at the live port since the start.
fn moved() -> Rig {
    let (mut dead, mut live) =
        (Rig::new(Feedback::Steered, 1000), Rig::new(Feedback::Steered, 1000));
    live.deflect([Stub { qp: 2, ..stub(1, 777) }]);
    [&mut dead, &mut live].into_iter().for_each(|rig| rig.run_with_room(millis(300), 0));
    dead.deflect((0..50).map(|psn| stub(1, psn)));
    [&mut dead, &mut live].into_iter().for_each(|rig| rig.run_with_room(millis(300), 0));
    live.deflect((50..100).map(|psn| stub(1, psn)));
    while dead.reinjector.held() > 0 {
        dead.reinjector.evacuate(dead.now, 16, |stub, arrived| {
            assert!(live.reinjector.adopt(live.now, stub, &stub.arrival(), arrived).is_ok());
        });
    }
    live
}

#[test]
fn packets_from_a_dead_port_go_before_the_rest_of_their_flow_and_after_their_own_bounces() {
    let mut rig = moved();
    rig.poll(1);
    rig.bounce(stub(1, 0));
    rig.run_for(millis(100));
    assert!(rig.psns().into_iter().filter(|psn| *psn != 777).eq([0].into_iter().chain(0..100)));
}

#[test]
fn moved_and_local_packets_each_expire_by_their_own_age() {
    let mut rig = moved();
    for expired in [1, 51, 101] {
        rig.run_with_room(millis(if expired == 1 { 500 } else { 300 }), 0);
        assert_eq!(rig.expired.len(), expired);
    }
}
