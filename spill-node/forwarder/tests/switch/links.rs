//! Tests routing around dead links.

use crate::rig::*;
use std::time::Duration;

const FAR: &str = "198.19.1.1";
const OTHER: &str = "198.19.2.1";

fn switch(failover: &str, far: &[usize], other: &[usize]) -> Rig {
    let routes = route("198.19.1.0/24", far) + &route("198.19.2.0/24", other);
    let mut rig = Rig::new(&config("", &format!("{routes}[failover]\n{failover}")));
    rig.run_for(Duration::ZERO);
    rig
}

fn ports(rig: &mut Rig, to: &str) -> Vec<Option<usize>> {
    (0..100).map(|qp| rig.port_taken(to, qp)).collect()
}

/// The last heartbeat that has left by `port`.
fn heartbeat(rig: &Rig, port: usize) -> Vec<u8> {
    let is_heartbeat = |left: &&Left| left.port == port && left.frame[12..14] == [0x88, 0xb5];
    rig.left.iter().rfind(is_heartbeat).unwrap().frame.clone()
}

fn causes(rig: &Rig) -> Vec<String> {
    rig.status().reroutes.into_iter().map(|it| it.cause).collect()
}

#[test]
fn a_lost_carrier_moves_only_its_own_flows_and_they_come_back() {
    let mut rig = switch("", &[2, 3, 4], &[4]);
    let before = ports(&mut rig, FAR);
    rig.forwarder.set_carrier(2, false);
    rig.forwarder.advance(rig.now, &mut rig.cache);
    let after = ports(&mut rig, FAR);
    assert!(before.contains(&Some(2)) && after.iter().all(|port| matches!(port, Some(3 | 4))));
    assert!(before.iter().zip(&after).all(|(old, new)| *old == Some(2) || old == new));

    rig.forwarder.set_carrier(2, true);
    rig.forwarder.advance(rig.now, &mut rig.cache);
    assert_eq!(ports(&mut rig, FAR), before);
    assert_eq!(causes(&rig), ["carrier", "recovery"]);
}

#[test]
fn packets_sent_to_a_dead_link_before_the_routes_follow_are_counted_as_dropped() {
    let mut rig = switch("delay = \"200ms\"", &[2, 3], &[4]);
    rig.forwarder.set_carrier(2, false);
    let lost = ports(&mut rig, FAR).iter().filter(|port| port.is_none()).count() as u64;
    assert!(lost > 30 && rig.dropped("link_down") == lost);
    rig.run_for(Duration::from_millis(200));
    assert_eq!(ports(&mut rig, FAR), [Some(3); 100]);
    let reroute = &rig.status().reroutes[0];
    assert_eq!(reroute.rerouted_ns - reroute.detected_ns, 200_000_000);
}

#[test]
fn a_neighbour_that_falls_silent_is_dead_and_one_that_never_spoke_is_not() {
    let mut rig = switch("", &[2, 3], &[4]);
    rig.receive_frame(2, &heartbeat(&switch("", &[3], &[4]), 3));
    rig.run_for(Duration::from_millis(34));
    assert!(ports(&mut rig, FAR).contains(&Some(2)));
    rig.run_for(Duration::from_millis(1));
    assert_eq!(ports(&mut rig, FAR), [Some(3); 100]);
    assert_eq!(causes(&rig), ["heartbeat"]);
}

#[test]
fn a_switch_that_loses_a_network_tells_its_neighbours_at_once_and_about_that_network_alone() {
    let (mut leaf, mut spine) = (switch("", &[2, 3], &[2, 3]), switch("", &[3], &[4]));
    let others = ports(&mut leaf, OTHER);
    spine.forwarder.set_carrier(3, false);
    spine.receive(SENDER, &to_receiver(1, 0));
    leaf.receive_frame(2, &heartbeat(&spine, 4));
    assert_eq!(ports(&mut leaf, FAR), [Some(3); 100]);
    assert_eq!(ports(&mut leaf, OTHER), others);
    assert_eq!(causes(&leaf), ["notice"]);
}

#[test]
fn a_notice_about_the_links_own_network_is_not_echoed() {
    let (mut hasty, mut other) = (switch("", &[2, 3], &[4]), switch("", &[2, 3], &[4]));
    hasty.receive_frame(2, &heartbeat(&other, 2));
    hasty.run_for(Duration::from_millis(35));
    assert_eq!(causes(&hasty), ["heartbeat"]);
    let before = heartbeat(&other, 2);
    assert_ne!(heartbeat(&hasty, 2).len(), before.len());
    other.receive_frame(2, &heartbeat(&hasty, 2));
    other.run_for(Duration::from_millis(10));
    assert_eq!((heartbeat(&other, 2), causes(&other)), (before, vec![]));
}
