//! Tests moving held packets from a dead port to a live one, and giving them up when a node stops.

use crate::rig::*;
use reinjector::{DropReason, Feedback};
use spillway::wire::Mac;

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

/// Two ports of two workers each, so the second port's shards are 2 and 3.
fn two_ports() -> Rig {
    Rig::shaped(&config(Feedback::Auto), Shape { ports: 2, workers: 2, ..Shape::default() })
}

fn route(rig: &mut Rig, shard: usize, (from, vlan): (Mac, u16), packet: &[u8]) {
    rig.inlet = shard;
    rig.receive(&header(mac_of_port(shard / 2), from, packet).on_vlan(vlan).frame(packet));
}

/// The frames that leave the first port for `OTHER`, with these packets on this VLAN.
fn for_other(vlan: u16, packets: &[Vec<u8>]) -> Vec<Vec<u8>> {
    packets.iter().map(|it| header(OTHER, OWN, it).on_vlan(vlan).frame(it)).collect()
}

/// Lets the first shard take over what it can from the other port. Returns the data that it sends.
fn fail_over(rig: &mut Rig) -> Vec<Vec<u8>> {
    rig.stall_for(millis(1));
    rig.take_over(0, 2, 64);
    let step = |_| {
        rig.now += micros(10);
        rig.transmit(0, 64)
    };
    let frames = (0..20).flat_map(step).map(|it| it.frame);
    frames.filter(|it| reply_to(it).is_none()).collect()
}

#[test]
fn with_no_gateway_packets_wait_for_a_router_on_their_own_vlan_that_any_worker_has_heard() {
    let (mut rig, packets) = (two_ports(), [0, 1, 2].map(|psn| stub(1, psn).packet()));
    for vlan in [7, 8] {
        packets.iter().for_each(|packet| route(&mut rig, 2, (SWITCH, vlan), packet));
    }
    assert_eq!((fail_over(&mut rig).len(), rig.shards[2].held()), (0, 6));
    for (vlan, waiting) in [(8, 3), (7, 0)] {
        route(&mut rig, 1, (OTHER, vlan), &stub(2, 0).packet());
        assert_eq!(fail_over(&mut rig), for_other(vlan, &packets));
        assert_eq!(rig.shards[2].held(), waiting);
    }
}

#[test]
fn packets_other_than_roce_move_only_if_a_router_sent_them() {
    let (mut rig, stranger) = (two_ports(), Mac([2, 0, 0, 0, 0, 77]));
    let packets =
        [stub(1, 0).packet(), edited(&udp(host(1), &[1]), |ip| ip.traffic_class = 26 << 2)];
    packets.iter().for_each(|packet| route(&mut rig, 2, (SWITCH, 7), packet));
    route(&mut rig, 2, (stranger, 7), &udp(host(1), &[2]));
    route(&mut rig, 1, (OTHER, 7), &stub(2, 0).packet());
    assert_eq!(fail_over(&mut rig), for_other(7, &packets));
    assert_eq!(rig.dropped(DropReason::NotRoce), 1);
}
