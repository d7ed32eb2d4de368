//! Tests that tenants with the same addresses and queue pairs share no flow and no queue.

use crate::rig::*;
use reinjector::{Config, Drain, DropReason, Feedback, QueueView};
use spillway::wire::{Tenant, TunnelKind};

/// The part of a frame in which two tenants differ.
#[derive(Debug, Clone, Copy)]
enum Difference {
    Vlan,
    VlanOfTunnel,
    VlanInTunnel,
    VlanInErspanHeader,
    Vni,
}

const DIFFERENCES: [Difference; 5] = [
    Difference::Vlan,
    Difference::VlanOfTunnel,
    Difference::VlanInTunnel,
    Difference::VlanInErspanHeader,
    Difference::Vni,
];

impl Difference {
    fn frame(self, id: u16, packet: &[u8]) -> Vec<u8> {
        let untagged = header(OWN, SWITCH, packet);
        let (kind, vni, outer, inner) = match self {
            Self::Vlan => return untagged.on_vlan(id).frame(packet),
            Self::VlanOfTunnel => (TunnelKind::Gre, 0, untagged.on_vlan(id), untagged),
            Self::VlanInTunnel => (TunnelKind::Spectrum, 0, untagged, untagged.on_vlan(id)),
            Self::VlanInErspanHeader => (TunnelKind::Erspan2, 0, untagged, untagged),
            Self::Vni => (TunnelKind::Vxlan, id.into(), untagged, untagged),
        };
        let mut frame = tunnel(kind, false, vni).wrap(outer, &inner, packet, 0);
        if kind == TunnelKind::Erspan2 {
            // ERSPAN's version and VLAN follow the Ethernet, IPv4 and GRE headers.
            frame[42..44].copy_from_slice(&(0x1000 | id).to_be_bytes());
        }
        frame
    }

    fn tenant(self, id: u16) -> Tenant {
        match self {
            Self::Vni => Tenant::default().with_vni(id.into()),
            _ => Tenant::default().with_vlan(id),
        }
    }
}

/// What `read` finds in the queue of each of the two tenants.
fn of_queues<T>(rig: &Rig, difference: Difference, read: fn(&QueueView) -> T) -> [T; 2] {
    let queues = rig.shards[0].busiest(rig.now, 8);
    assert_eq!(queues.len(), 2, "{difference:?}");
    [30, 40].map(|id| read(queues.iter().find(|it| it.tenant == difference.tenant(id)).unwrap()))
}

#[test]
fn another_tenants_lower_psns_are_not_a_sender_going_back() {
    for (difference, ipv6) in DIFFERENCES.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        // With the second sequence on the first one's tenant, the node must still shed.
        for (second, expected) in [(40, (5, 0)), (30, (0, 5))] {
            let (mut rig, packet) =
                (Rig::new(Feedback::Bounce, 10_000), |psn| packet(ipv6, 1, psn, 64));
            rig.receive(&difference.frame(30, &packet(9000)));
            assert_eq!(rig.drain().len(), 1);
            rig.receive(&difference.frame(30, &after_a_hop(&packet(9000))));
            for (id, psn) in [(second, 70), (30, 9001), (second, 71), (30, 9002)] {
                rig.receive(&difference.frame(id, &packet(psn)));
            }
            let left = rig.drain().len();
            let shed = rig.dropped(DropReason::Superseded);
            assert_eq!((left, shed), expected, "{difference:?}");
            assert_eq!(
                (rig.count(|it| it.bounced), rig.count(|it| it.went_back) > 0),
                (1, shed > 0)
            );
        }
    }
}

#[test]
fn the_same_packet_from_another_tenant_is_no_bounce() {
    for difference in DIFFERENCES {
        let (mut rig, packet) = (Rig::new(Feedback::Bounce, 10_000), packet(false, 1, 5, 64));
        rig.receive(&difference.frame(30, &packet));
        rig.drain();
        rig.receive(&difference.frame(40, &packet));
        assert_eq!((rig.drain().len(), rig.count(|it| it.bounced)), (1, 0), "{difference:?}");
    }
}

#[test]
fn a_bounce_that_has_lost_its_tags_or_its_vni_returns_to_the_queue_that_sent_it() {
    for first in DIFFERENCES {
        let (mut rig, packet) =
            (Rig::new(Feedback::Bounce, 10_000), |psn| packet(false, 1, psn, 64));
        (0..3).for_each(|psn| rig.receive(&first.frame(30, &packet(psn))));
        assert_eq!(rig.drain().len(), 3);
        (0..3).for_each(|psn| rig.receive(&Difference::Vni.frame(8, &after_a_hop(&packet(psn)))));
        let queues = rig.shards[0].busiest(rig.now, 8);
        let tenants = Vec::from_iter(queues.iter().map(|it| it.tenant));
        assert_eq!((rig.count(|it| it.bounced), tenants), (3, vec![first.tenant(30)]), "{first:?}");
    }
}

#[test]
fn a_cnp_slows_its_own_tenant_and_one_of_no_known_tenant_slows_all() {
    for difference in DIFFERENCES {
        let mut rig = Rig::new(Feedback::None, 10_000);
        let is_slowed = |rig: &Rig| of_queues(rig, difference, |it| it.drain == Drain::Cnp);
        for (id, psn) in (0..20).flat_map(|psn| [(30, psn), (40, psn)]) {
            rig.receive(&difference.frame(id, &packet(false, 1, psn, 4096)));
        }
        rig.receive(&difference.frame(40, &cnp(host(2))));
        assert_eq!(is_slowed(&rig), [false, false]);
        rig.receive(&difference.frame(40, &cnp(host(1))));
        assert_eq!(is_slowed(&rig), [false, true], "{difference:?}");
        rig.receive(&difference.frame(50, &cnp(host(1))));
        assert_eq!(is_slowed(&rig), [true, true], "{difference:?}");
    }
}

#[test]
fn a_cnp_finds_a_queue_that_has_been_reused_many_times() {
    let config = Config { max_queues: 4, ..config(Feedback::None) };
    let mut rig = Rig::with(&config, 10_000);
    for round in 0..40 {
        let (to, id) = (1 + round % 3, 30 + round % 7);
        rig.receive(&Difference::Vlan.frame(id, &packet(false, to, round.into(), 64)));
        rig.receive(&Difference::Vlan.frame(id, &cnp(host(to))));
        let queues = rig.shards[0].busiest(rig.now, 1);
        assert_eq!((queues[0].tenant, queues[0].drain), (Difference::Vlan.tenant(id), Drain::Cnp));
        assert_eq!(rig.drain().len(), 1);
    }
}

#[test]
fn a_reply_opens_only_its_own_tenants_window_whichever_vlan_it_returns_on() {
    for ipv6 in [false, true] {
        let mut rig = Rig::new(Feedback::Echo, 10_000);
        for (id, psn) in (0..400).flat_map(|psn| [(30, psn), (40, psn)]) {
            rig.receive(&Difference::Vlan.frame(id, &packet(ipv6, 1, psn, 1000)));
        }
        rig.run_for(micros(300));
        let under_way =
            |rig: &Rig| of_queues(rig, Difference::Vlan, |it| it.window.unwrap().under_way);
        let before = under_way(&rig);
        assert!(before.iter().all(|bytes| *bytes > 5000), "{before:?}");

        for marker in std::mem::take(&mut rig.others).iter().filter(|it| it.frame[15] == 40) {
            let (reply, _) = reply_to(&marker.frame).unwrap();
            let mut for_other_tenant = reply.clone();
            *for_other_tenant.last_mut().unwrap() = 30;
            rig.receive_batch([for_other_tenant, reply]);
        }
        let after = under_way(&rig);
        assert!(after[0] == before[0] && after[1] < before[1], "{after:?}");
        assert_eq!(rig.count(|it| it.echo.forged_replies), rig.count(|it| it.echo.replies));
    }
}

#[test]
fn packets_that_move_to_another_port_keep_their_tenant() {
    for difference in DIFFERENCES {
        let config = Config { gateways: vec![Some(GATEWAY)], ..config(Feedback::Bounce) };
        let mut rig = Rig::shaped(&config, Shape { ports: 2, ..Shape::default() });
        rig.inlet = 1;
        for (id, len) in [(30, 56), (40, 156)] {
            rig.receive(&difference.frame(id, &packet(false, 1, 0, len)));
        }
        assert_eq!(rig.take_over(0, 1, 9), 2);
        assert_eq!(of_queues(&rig, difference, |it| it.bytes), [100, 200]);
    }
}
