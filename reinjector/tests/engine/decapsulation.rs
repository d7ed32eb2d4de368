//! Tests the ECN field and the priority with which a packet leaves its tunnel.

use super::*;

fn with_class(mut packet: Vec<u8>, at: usize, traffic_class: u8) -> Vec<u8> {
    let ip = Ip::parse(Ip::ether_type_of(&packet[at..]), &packet[at..]).unwrap();
    Ip { traffic_class, ..ip }.update(&mut packet[at..]);
    packet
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
    let mut rig = Rig::new(2, None);
    for &kind in TunnelKind::ALL {
        for (ipv6, inner, outer) in (0..32u8).map(|i| (i >= 16, i / 4 % 4, i % 4)) {
            let with_ecn = |ecn: u8| with_class(packet(!ipv6, inner, 0, 64), 0, 26 << 2 | ecn);
            let frame = tunnelled(kind, ipv6, header(OWN, SWITCH, &with_ecn(0)), &with_ecn(inner));
            rig.receive(&with_class(frame, Ethernet::MIN_LEN, 48 << 2 | outer));
            let left = rig.drain().pop().map(|frame| frame[Ethernet::MIN_LEN..].to_vec());
            assert_eq!(
                left,
                table[inner as usize][outer as usize].map(with_ecn),
                "{kind} {inner} {outer}"
            );
        }
    }
    let dropped = rig.counters().dropped[DropReason::NotEct as usize];
    assert_eq!(dropped, 2 * TunnelKind::ALL.len() as u64);
}

#[test]
fn a_packet_leaves_with_its_own_priority_and_not_its_tunnels() {
    let (mut rig, packet) = (Rig::new(1, None), with_class(packet(false, 1, 0, 64), 0, 26 << 2));
    let (outer, untagged) =
        (header(OWN, SWITCH, &packet).on_vlan(7), header(OTHER, OTHER, &packet));
    let (source, destination) = (host(false, 254), host(false, 253));
    let wrap = |kind, inner: Ethernet| {
        Tunnel { kind, id: 0, source, destination }.wrap(outer.with_priority(6), &inner, &packet, 0)
    };
    for (frame, priority) in [
        (wrap(TunnelKind::Erspan2, untagged.on_vlan(99).with_priority(4)), 4),
        (wrap(TunnelKind::Vxlan, untagged), 3),
        (wrap(TunnelKind::Gre, untagged), 3),
        (outer.with_priority(5).frame(&packet), 5),
    ] {
        rig.receive(&frame);
        let expected = header(SWITCH, OWN, &packet).on_vlan(7).with_priority(priority);
        assert_eq!(Ethernet::parse(&rig.drain()[0]), Ok(expected));
    }
}
