//! Tests the headers with which a packet leaves, and which frames are refused for theirs.

use crate::rig::*;
use reinjector::{Config, DropReason, Feedback};
use spillway::wire::{Encapsulation, Ethernet, TunnelKind, icrc};

fn rig() -> Rig {
    Rig::new(Feedback::None, 10_000)
}

fn with_class(packet: &[u8], class: u8) -> Vec<u8> {
    edited(packet, |ip| ip.traffic_class = class)
}

/// A frame on VLAN 7, with VLAN 99 inside its tunnel.
fn tagged(kind: TunnelKind, is_ipv6: bool, packet: &[u8]) -> Vec<u8> {
    let (outer, inner) = (header(OWN, SWITCH, packet), header(OTHER, OTHER, packet));
    tunnel(kind, is_ipv6, 0).wrap(outer.on_vlan(7), &inner.on_vlan(99), packet, 0)
}

#[test]
fn every_tunnel_and_family_returns_to_its_sender_on_the_same_vlan() {
    let mut rig = rig();
    for &kind in TunnelKind::ALL {
        for (inner_ipv6, outer_ipv6) in [(false, false), (false, true), (true, false), (true, true)]
        {
            // The inner VLAN tag has priority 0. If the tunnel carries no tag, DSCP 26 gives 3.
            let priority = if kind.carries_ethernet() { 0 } else { 3 };
            let packet = packet(inner_ipv6, 1, 0, 8800);
            rig.receive(&tagged(kind, outer_ipv6, &packet));
            let expected = header(SWITCH, OWN, &packet).on_vlan(7).with_priority(priority);
            assert_eq!(rig.drain(), [expected.frame(&packet)]);
        }
    }
}

#[test]
fn a_gateway_replaces_the_sender_but_a_mirrored_frame_keeps_its_header() {
    let config = Config { gateways: vec![Some(GATEWAY)], ..config(Feedback::None) };
    let (mut rig, packet) = (Rig::with(&config, 10_000), packet(false, 1, 0, 64));
    rig.receive_batch([plain(&packet), mirrored(&packet)]);
    assert_eq!(rig.drain(), [header(GATEWAY, OWN, &packet).frame(&packet), mirrored(&packet)]);
}

#[test]
fn padding_is_cut_off_and_a_bounce_gets_its_ttl_back_wherever_the_icrc_lies() {
    let mut rig = rig();
    for (ipv6, len) in (2020..2064).step_by(4).flat_map(|len| [(false, len), (true, len)]) {
        let packet = packet(ipv6, 1, len as u32, len);
        rig.receive(&[plain(&packet), vec![0xee; 6]].concat());
        let first = rig.drain();
        assert_eq!(split(&first[0]).1, packet);
        rig.receive(&tunnelled(tunnel(TunnelKind::Gre, false, 0), &after_a_hop(&packet)));
        assert_eq!(rig.drain(), first);
    }
    assert_eq!((rig.count(|it| it.received), rig.count(|it| it.bounced)), (44, 22));
}

#[test]
fn bad_frames_are_counted_by_reason_and_displace_nothing() {
    let (mut rig, good) = (rig(), packet(false, 1, 0, 64));
    let changed = |at: usize, byte: u8| {
        let mut packet = good.clone();
        packet[at] = byte;
        tagged(TunnelKind::Vxlan, false, &packet)
    };
    rig.receive(&plain(&good));
    for (frame, reason) in [
        (plain(&good[..60]), DropReason::Truncated),
        (changed(25, 1), DropReason::Malformed),
        (changed(6, 0x20), DropReason::Fragmented),
        (changed(9, 6), DropReason::NotRoce),
    ] {
        rig.receive(&frame);
        assert_eq!(rig.dropped(reason), 1, "{reason:?}");
    }
    assert_eq!((rig.drain().len(), rig.count(|it| it.received)), (1, 5));
}

#[test]
fn a_packet_that_a_switch_cut_or_trimmed_counts_as_truncated() {
    let mut rig = rig();
    for ipv6 in [false, true] {
        let cut = packet(ipv6, 1, 0, 1024)[..200].to_vec();
        let mut trimmed = cut.clone();
        let (at, len) = if ipv6 { (4, 160u16) } else { (2, 200) };
        trimmed[at..at + 2].copy_from_slice(&len.to_be_bytes());
        for packet in [cut, trimmed] {
            rig.receive(&plain(&packet));
            rig.receive_batch(TunnelKind::ALL.iter().map(|kind| tagged(*kind, ipv6, &packet)));
        }
    }
    let sent = 4 * (1 + TunnelKind::ALL.len() as u64);
    assert_eq!((rig.dropped(DropReason::Truncated), rig.drain().len()), (sent, 0));
}

#[test]
fn a_tunnels_ecn_field_is_copied_to_its_packet_as_rfc_6040_requires() {
    // Rows are the inner ECN field and columns the outer, each as Not-ECT, ECT(1), ECT(0), CE.
    let table = [
        [Some(0), Some(0), Some(0), None],
        [1, 1, 1, 3].map(Some),
        [2, 1, 2, 3].map(Some),
        [Some(3); 4],
    ];
    let mut rig = Rig::with_workers(&config(Feedback::None), 2);
    for &kind in TunnelKind::ALL {
        for (ipv6, inner, outer) in (0..32u8).map(|i| (i >= 16, i / 4 % 4, i % 4)) {
            let with_ecn = |ecn: u8| with_class(&packet(!ipv6, inner.into(), 0, 64), 26 << 2 | ecn);
            let frame = tunnelled(tunnel(kind, ipv6, 0), &with_ecn(inner));
            rig.receive(&plain(&with_class(split(&frame).1, 48 << 2 | outer)));
            let left = rig.drain().pop().map(|frame| split(&frame).1.to_vec());
            let expected = table[usize::from(inner)][usize::from(outer)].map(with_ecn);
            assert_eq!(left, expected, "{kind} {inner} {outer}");
        }
    }
    assert_eq!(rig.dropped(DropReason::NotEct), 2 * TunnelKind::ALL.len() as u64);
}

#[test]
fn a_packet_leaves_with_its_own_priority_and_not_its_tunnels() {
    let (mut rig, packet) = (rig(), with_class(&packet(false, 1, 0, 64), 26 << 2));
    let (outer, untagged) =
        (header(OWN, SWITCH, &packet).on_vlan(7), header(OTHER, OTHER, &packet));
    let wrap = |kind, inner: Ethernet| {
        tunnel(kind, false, 0).wrap(outer.with_priority(6), &inner, &packet, 0)
    };
    for (frame, priority) in [
        (wrap(TunnelKind::Erspan2, untagged.on_vlan(99).with_priority(4)), 4),
        (wrap(TunnelKind::Vxlan, untagged), 3),
        (wrap(TunnelKind::Gre, untagged), 3),
        (outer.with_priority(5).frame(&packet), 5),
    ] {
        rig.receive(&frame);
        let expected = header(SWITCH, OWN, &packet).on_vlan(7).with_priority(priority);
        assert_eq!(split(&rig.drain()[0]).0, expected);
    }
}

#[test]
fn remarking_changes_the_dscp_and_nothing_that_the_icrc_covers() {
    let config = Config { remarks: vec![(26, 10)], ..config(Feedback::Echo) };
    let mut rig = Rig::with(&config, 10_000);
    for (ipv6, dscp, wanted) in [(false, 26, 10), (true, 26, 10), (false, 27, 27)] {
        let with_dscp = |dscp: u8| with_class(&packet(ipv6, 1, 1, 8), dscp << 2 | 0b10);
        rig.receive(&plain(&with_dscp(dscp)));
        assert_eq!(split(rig.drain().last().unwrap()).1, with_dscp(wanted));
    }
}

#[test]
fn a_growing_queue_marks_its_packets_and_their_icrcs_still_verify() {
    for feedback in [Feedback::Bounce, Feedback::Echo] {
        let config = Config { ecn: Some("1000".parse().unwrap()), ..config(feedback) };
        let mut rig = Rig::with(&config, 10_000);
        (0..5).for_each(|psn| rig.receive(&plain(&packet(false, 1, psn, 400))));
        rig.run_for(millis(100));
        let is_marked = |left: &Left| {
            let (encap, roce) = Encapsulation::with_roce(&left.frame).unwrap();
            assert!(icrc::verify(&roce, &left.frame[encap.start..]));
            roce.ip.is_marked()
        };
        let marks = Vec::from_iter(rig.left.iter().map(is_marked));
        assert_eq!(marks, [false, false, false, true, true]);
    }
}
