//! Tests that held packets follow a router to its new MAC or a reload to its gateway, and only then.

use crate::rig::*;
use reinjector::{Config, Feedback};
use spillway::units::ByteCount;
use spillway::wire::Mac;
use std::ops::Range;

/// The window, in packets.
const WINDOW: usize = 40;

fn rig() -> Rig {
    Rig::with(
        &Config { window: Some(ByteCount(1000 * WINDOW as u64)), ..config(Feedback::Auto) },
        1000,
    )
}

fn route(rig: &mut Rig, router: Mac, to: u16, psns: Range<u32>) {
    for packet in psns.map(|psn| stub(to, psn).packet()) {
        rig.receive(&header(OWN, router, &packet).frame(&packet));
    }
}

/// Runs for `steps` of 100 µs, in which only the `routers` deliver. All replies come by the first.
/// Returns the packets that were delivered, each with its router.
fn deliver(rig: &mut Rig, routers: &[Mac], steps: usize) -> Vec<(Mac, Stub)> {
    let mut delivered = Vec::new();
    for _ in 0..steps {
        for left in rig.run(micros(100), 64) {
            let router = split(&left.frame).0.destination;
            if !routers.contains(&router) {
                continue;
            }
            delivered.extend(Stub::of(&left.frame).map(|stub| (router, stub)));
            if let Some((mut reply, _)) = rig.answer(&left) {
                reply[6..12].copy_from_slice(&routers[0].0);
                rig.receive(&reply);
            }
        }
    }
    delivered
}

#[test]
fn a_backlog_follows_a_router_that_changes_its_mac_unannounced_and_loses_at_most_a_window() {
    let mut rig = rig();
    // The second host gets no new packet after the change.
    [1, 2].into_iter().for_each(|to| route(&mut rig, SWITCH, to, 0..600));
    let mut delivered = deliver(&mut rig, &[SWITCH], 20);
    assert!(rig.held() > 800);
    route(&mut rig, OTHER, 1, 600..700);
    delivered.extend(deliver(&mut rig, &[OTHER], 5000));
    for (to, sent) in [(1, 700), (2, 600)] {
        let psns = Vec::from_iter(delivered.iter().filter(|it| it.1.to == to).map(|it| it.1.psn));
        assert!(psns.is_sorted() && psns.len() + WINDOW >= sent, "{} of {sent}", psns.len());
    }
}

#[test]
fn two_routers_that_share_the_traffic_each_get_their_own_packets_back() {
    let mut rig = rig();
    let router_of = |psn: u32| [SWITCH, OTHER][psn as usize / 300];
    (0..600).for_each(|psn| route(&mut rig, router_of(psn), 1, psn..psn + 1));
    let delivered = deliver(&mut rig, &[OTHER, SWITCH], 1000);
    assert!(delivered.iter().map(|it| (it.0, it.1.psn)).eq((0..600).map(|it| (router_of(it), it))));
}

#[test]
fn a_backlog_and_its_markers_follow_a_gateway_that_a_reload_adds_changes_or_removes() {
    let through = |gateway| Config { gateways: vec![gateway], ..config(Feedback::Auto) };
    for gateways in [
        &[None, Some(GATEWAY)][..],
        &[Some(OTHER), Some(GATEWAY)],
        &[Some(GATEWAY), None],
        &[Some(GATEWAY), Some(OTHER), None],
    ] {
        let mut rig = Rig::with(&through(gateways[0]), 1000);
        route(&mut rig, SWITCH, 1, 0..600);
        gateways[1..].iter().for_each(|gateway| rig.reconfigure(&through(*gateway)));
        let router = gateways.last().unwrap().unwrap_or(SWITCH);
        let delivered = deliver(&mut rig, &[router], 1000);
        assert!(delivered.iter().map(|it| it.1.psn).eq(0..600), "{gateways:?}");
        assert!(rig.count(|it| it.echo.replies) > 0 && rig.count(|it| it.echo.markers_lost) == 0);
    }
}

#[test]
fn a_new_gateway_gets_neither_other_packets_nor_mirrored_ones() {
    let (mut rig, other, copy) = (rig(), udp(host(1), &[]), mirrored(&stub(2, 0).packet()));
    rig.receive_batch([plain(&other), copy.clone()]);
    rig.reconfigure(&Config { gateways: vec![Some(GATEWAY)], ..config(Feedback::Auto) });
    let left = rig.drain();
    assert!(left.contains(&header(SWITCH, OWN, &other).frame(&other)) && left.contains(&copy));
}
