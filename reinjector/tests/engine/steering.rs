//! Tests the engine in steered mode: mirrored marks, DSCP rewriting and CNPs.

use super::*;

const MARK_TUNNEL: u32 = 7;

fn rig(shards: usize, remarks: &[(u8, u8)]) -> Rig {
    let prefix_rates = vec![("198.18.0.0/24".parse().unwrap(), Rate::from_mbps(1000))];
    let config = Config { feedback: Feedback::Steered, prefix_rates, ..Config::default() };
    let mut rig = Rig::with(config, shards, None);
    rig.shards
        .iter_mut()
        .for_each(|node| node.steering = Steering::new(Some(MARK_TUNNEL), remarks));
    rig
}

/// A copy of the first 100 bytes of `packet`, as a switch that truncates would send it.
fn mirrored(kind: TunnelKind, id: u32, packet: &[u8]) -> Vec<u8> {
    let tunnel = Tunnel { kind, id, source: host(false, 254), destination: host(false, 253) };
    let mut frame =
        tunnel.wrap(header(OWN, SWITCH, packet), &header(OTHER, SWITCH, packet), &packet[..100], 0);
    if kind == TunnelKind::Erspan2 {
        const TRUNCATION_BIT: (usize, u8) = (14 + 20 + 8 + 2, 4);
        frame[TRUNCATION_BIT.0] |= TRUNCATION_BIT.1;
    }
    frame
}

#[test]
fn a_truncated_mark_copy_stops_its_whole_prefix_on_any_shard_and_is_not_sent_on() {
    for kind in [TunnelKind::Gre, TunnelKind::Erspan2, TunnelKind::Vxlan] {
        let mut rig = rig(4, &[]);
        let packets = Vec::from_iter((1..=16).map(|to| packet(false, to, 0, 1000)));
        packets.iter().for_each(|packet| rig.receive(&plain(packet)));
        rig.receive(&mirrored(kind, MARK_TUNNEL, &packet(false, 99, 0, 1000)));
        let mut leaving = Vec::new();
        for node in &mut rig.shards {
            node.poll_transmit(rig.now, usize::MAX, &mut leaving, &mut rig.cache);
        }
        assert!(leaving.is_empty(), "{kind}");
        assert_eq!(Vec::from_iter(rig.drain().iter().map(|frame| &frame[14..])), packets);
        assert_eq!((rig.counters().marks, rig.counters().dropped.iter().sum()), (1, 0));

        rig.receive(&mirrored(kind, MARK_TUNNEL + 1, &packets[0]));
        assert_eq!(rig.counters().dropped[DropReason::Truncated as usize], 1);
    }
}

#[test]
fn a_mirror_with_no_key_is_recognised_by_either_outer_address_and_other_tunnels_still_deflect() {
    let packet = packet(false, 1, 0, 1000);
    for kind in [TunnelKind::GreTap, TunnelKind::Gre, TunnelKind::Erspan1] {
        let tunnel =
            Tunnel { kind, id: 0, source: host(false, 254), destination: host(false, 253) };
        let whole =
            tunnel.wrap(header(OWN, SWITCH, &packet), &header(OTHER, SWITCH, &packet), &packet, 0);
        for (last, marks, sent_on) in [(253, 2, 0), (254, 2, 0), (252, 0, 1)] {
            let mut rig = rig(1, &[]);
            rig.shards[0].steering.mark_address = format!("{}/32", host(false, last)).parse().ok();
            rig.receive(&whole);
            rig.receive(&mirrored(kind, 0, &packet));
            assert_eq!(
                (rig.drain().len(), rig.counters().marks),
                (sent_on, marks),
                "{kind} {last}"
            );
        }
    }
}

#[test]
fn remarking_changes_the_dscp_and_nothing_that_the_icrc_covers() {
    let mut rig = rig(1, &[(26, 10)]);
    for (ipv6, dscp, wanted) in [(false, 26, 10), (true, 26, 10), (false, 27, 27)] {
        let with_dscp = |dscp: u8| {
            let mut builder = RoceBuilder::new(host(ipv6, 200), host(ipv6, 1), 7, Psn::new(1));
            builder.traffic_class = dscp << 2 | 0b10;
            builder.packet(b"payload!")
        };
        rig.receive(&plain(&with_dscp(dscp)));
        assert_eq!(rig.drain()[0][14..], with_dscp(wanted));
    }
}

#[test]
fn a_cnp_that_is_steered_goes_on_and_one_that_is_mirrored_is_feedback() {
    let mut rig = rig(1, &[]);
    let mut builder = RoceBuilder::new(host(false, 1), host(false, 2), 7, Psn::new(0));
    builder.opcode = Opcode::CNP;
    let cnp = builder.packet(&[0; 16]);
    rig.receive(&plain(&cnp));
    rig.receive(&header(OTHER, SWITCH, &cnp).frame(&cnp));
    assert_eq!((rig.drain().len(), rig.counters().cnp), (1, 1));
}
