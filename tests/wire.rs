//! Checks the packet parsers against etherparse, and against packets captured from real stacks.

use etherparse::{NetSlice, PacketBuilder, SlicedPacket, TransportSlice, VlanId};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use spillway::trace::Reader;
use spillway::wire::{
    Address, Encapsulation, Ethernet, Ip, Mac, Opcode, Pause, Psn, Reject, RoceBuilder, Tunnel,
    TunnelKind, icrc, protocol, reseal,
};
use std::net::IpAddr;
use std::path::Path;

fn frames(name: &str) -> Vec<Vec<u8>> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/traces/{name}.pcap"));
    Reader::open(&path).unwrap().map(|record| record.unwrap().frame.unwrap()).collect()
}

fn inner_packet(frame: &[u8]) -> Result<&[u8], Reject> {
    let (encap, roce) = Encapsulation::with_roce(frame)?;
    Ok(&frame[encap.start..][..roce.ip.total_len])
}

fn address(ipv6: bool, last: u8) -> Address {
    let text = if ipv6 { format!("2001:db8::{last}") } else { format!("198.18.0.{last}") };
    text.parse().unwrap()
}

fn ethernet(packet: &[u8]) -> Ethernet {
    Ethernet::new(Mac([2; 6]), Mac([4; 6]), Ip::ether_type_of(packet))
}

fn packet(ipv6: bool) -> Vec<u8> {
    RoceBuilder::new(address(ipv6, 1), address(ipv6, 2), 17, Psn::new(5)).packet(&[7; 64])
}

/// A frame with `parts` in an outer IPv4 header, for tunnel options that Spillway never writes.
fn outer(protocol: u8, parts: &[&[u8]]) -> Vec<u8> {
    let payload = parts.concat();
    let mut packet = Vec::new();
    Ip::new(address(false, 8), address(false, 9), protocol, payload.len()).append(0, &mut packet);
    packet.extend(payload);
    ethernet(&packet).frame(&packet)
}

#[test]
fn every_linux_tunnel_opens_to_the_same_packets() {
    let plain = frames("deflected-plain");
    for kind in ["gre", "gretap", "erspan2", "vxlan", "ipip"] {
        let wrapped = frames(&format!("deflected-{kind}"));
        assert_eq!(wrapped.len(), 24);
        for (wrapped, plain) in wrapped.iter().zip(&plain) {
            assert_eq!(inner_packet(wrapped), Ok(&plain[14..]));
            assert_eq!(
                Encapsulation::with_roce(wrapped).unwrap().0.tunnel.unwrap().kind.name(),
                kind
            );
        }
    }
}

#[test]
fn soft_roce_icrcs_verify_and_survive_only_what_routers_change() {
    for mut frame in frames("send-write-mtu4096") {
        let (_, mut roce) = Encapsulation::with_roce(&frame).unwrap();
        (roce.ip.ttl, roce.ip.traffic_class) = (3, 0xff);
        roce.ip.update(&mut frame[14..]);
        assert!(icrc::verify(&roce, &frame[14..]));
        frame[14 + 5] ^= 1;
        assert!(!icrc::verify(&roce, &frame[14..]), "the IPv4 ID is covered");
    }
}

#[test]
fn gre_options_and_erspan_3_forms_are_stepped_over() {
    let packet = packet(false);
    let frame = ethernet(&packet).frame(&packet);
    let erspan_3 = |format: u16| {
        [&[0x10, 0, 0x22, 0xeb, 0, 0, 0, 1, 0x20, 0, 0, 9][..], &[0; 6], &format.to_be_bytes()]
            .concat()
    };
    let all_options = [0xb0, 0, 0x08, 0x00, 0xaa, 0xaa, 0, 0, 0, 0, 0, 9, 0, 0, 0, 1];
    for wrapped in [
        outer(protocol::GRE, &[&all_options, &packet]),
        outer(protocol::GRE, &[&erspan_3(0x0001), &[0; 8], &frame, b"FCS!"]),
        outer(protocol::GRE, &[&erspan_3(2 << 10), &packet]),
    ] {
        assert_eq!(inner_packet(&wrapped), Ok(&packet[..]));
        assert_eq!(Encapsulation::with_roce(&wrapped).unwrap().0.tunnel.unwrap().id, 9);
    }
}

#[test]
fn the_options_header_that_linux_puts_before_gre_is_stepped_over() {
    let packet = packet(true);
    let payload =
        [&[protocol::GRE, 0, 4, 1, 4, 1, 1, 0][..], &[0, 0, 0x86, 0xdd], &packet].concat();
    let mut outer = Vec::new();
    Ip::new(address(true, 8), address(true, 9), 60, payload.len()).append(0, &mut outer);
    outer.extend(payload);
    assert_eq!(inner_packet(&ethernet(&outer).frame(&outer)), Ok(&packet[..]));
}

#[test]
fn each_fault_has_its_own_reason() {
    let changed = |at: usize, byte: u8| {
        let mut packet = packet(false);
        packet[at] = byte;
        outer(protocol::IPV4, &[&packet])
    };
    let packet = packet(false);
    let frame = ethernet(&packet).frame(&packet);
    let truncation_bit = [0x10, 0, 0x88, 0xbe, 0, 0, 0, 1, 0x10, 0, 0x04, 1, 0, 0, 0, 0];
    for (frame, reason) in [
        (outer(protocol::IPV4, &[&packet[..60]]), Reject::Truncated),
        (outer(protocol::GRE, &[&truncation_bit, &frame]), Reject::Truncated),
        // A trimmed packet has a UDP length beyond its IP length.
        (changed(3, 60), Reject::Truncated),
        (changed(0, 0x43), Reject::Malformed),
        (changed(25, 9), Reject::Malformed),
        (changed(6, 0x20), Reject::Fragmented),
        (changed(9, protocol::TCP), Reject::NotRoce),
        (changed(23, 53), Reject::NotRoce),
    ] {
        assert_eq!(inner_packet(&frame), Err(reason));
    }
}

#[test]
fn a_datagrams_source_is_never_read_from_its_icrc_or_its_padding() {
    let mut builder = RoceBuilder::new(address(false, 1), address(false, 2), 17, Psn::new(5));
    builder.opcode = Opcode(0x64);
    for (body, expected) in [(0, Some(Reject::Malformed)), (4, Some(Reject::Malformed)), (8, None)]
    {
        let packet = builder.packet(&vec![0; body]);
        let padded = [ethernet(&packet).frame(&packet), vec![9; 16]].concat();
        assert_eq!(inner_packet(&padded).err(), expected);
    }
}

#[test]
fn resealing_recomputes_the_icrc_and_the_gre_checksum() {
    let mut frame = outer(protocol::GRE, &[&[0x80, 0, 0x08, 0, 0, 0, 0, 0], &packet(false)]);
    let (encap, mut roce) = Encapsulation::with_roce(&frame).unwrap();
    roce.set_psn(Psn::new(99), &mut frame[encap.start..]);
    reseal(&encap, &roce, &mut frame);
    let expected = RoceBuilder::new(address(false, 1), address(false, 2), 17, Psn::new(99));
    assert_eq!(inner_packet(&frame).unwrap(), expected.packet(&[7; 64]));
    let sum: u32 =
        frame[34..].chunks(2).map(|pair| u32::from(pair[0]) << 8 | u32::from(pair[1])).sum();
    assert_eq!(sum % 0xffff, 0);
}

#[test]
fn requests_responses_and_each_datagram_source_are_separate_flows() {
    let flow = |opcode, source_qp| {
        let mut builder = RoceBuilder::new(address(false, 1), address(false, 2), 17, Psn::new(5));
        builder.opcode = Opcode(opcode);
        let packet = builder.packet(&[0, 0, 0, 0, 0, 0, 0, source_qp]);
        Encapsulation::with_roce(&ethernet(&packet).frame(&packet)).unwrap().1.flow()
    };
    assert_eq!(flow(0x06, 1), flow(0x0c, 2));
    assert_ne!(flow(0x06, 1), flow(0x0e, 1));
    assert_ne!(flow(0x64, 1), flow(0x64, 2));
}

#[test]
fn a_pause_frame_names_its_priorities() {
    let mut pause = Pause::default();
    pause.quanta[3] = Some(0x1234);
    let frame = pause.frame(Mac([2; 6]));
    assert_eq!(frame[12..26], [0x88, 0x08, 1, 1, 0, 0b1000, 0, 0, 0, 0, 0, 0, 0x12, 0x34]);
    assert_eq!(Pause::parse(&frame[14..]), Ok(pause));
    assert_eq!(Pause::parse(&[0, 1, 0, 9]).unwrap().quanta, [Some(9); 8]);
}

prop_compose! {
    /// A RoCEv2 frame as etherparse builds it.
    fn foreign_frame()(
        ipv6: bool, tags in 0..3, ends: [u8; 2], ttl: u8, port: u16,
        mut transport in prop::collection::vec(any::<u8>(), 24..200),
    ) -> Vec<u8> {
        transport[1] &= 0xf0;
        let (link, vlan) = (PacketBuilder::ethernet2([4; 6], [2; 6]), VlanId::try_new(7).unwrap());
        let (v4, v6) = (ends.map(|end| [198, 18, 0, end]), ends.map(|end| [end; 16]));
        macro_rules! ip {
            ($link:expr) => {
                if ipv6 { $link.ipv6(v6[0], v6[1], ttl) } else { $link.ipv4(v4[0], v4[1], ttl) }
            };
        }
        let ip = match tags {
            0 => ip!(link),
            1 => ip!(link.single_vlan(vlan)),
            _ => ip!(link.double_vlan(vlan, vlan)),
        };
        let mut frame = Vec::new();
        ip.udp(port, 4791).write(&mut frame, &transport).unwrap();
        frame
    }
}

/// What etherparse makes of a frame: addresses, TTL and the UDP payload, if it is whole RoCEv2.
fn oracle(frame: &[u8]) -> Option<(IpAddr, IpAddr, u8, &[u8])> {
    let sliced = SlicedPacket::from_ethernet(frame).ok()?;
    let (source, destination, ttl, ip_payload) = match sliced.net? {
        NetSlice::Ipv4(ip) => {
            let it = ip.header();
            (it.source_addr().into(), it.destination_addr().into(), it.ttl(), ip.payload().payload)
        }
        NetSlice::Ipv6(ip) => {
            let it = ip.header();
            (
                it.source_addr().into(),
                it.destination_addr().into(),
                it.hop_limit(),
                ip.payload().payload,
            )
        }
        NetSlice::Arp(_) => return None,
    };
    let TransportSlice::Udp(udp) = sliced.transport? else { return None };
    let is_roce = udp.destination_port() == 4791
        && usize::from(udp.length()) == ip_payload.len()
        && udp.payload().len() >= if udp.payload().first()? >> 5 == 3 { 24 } else { 16 }
        && udp.payload()[1] & 0x0f == 0;
    is_roce.then_some((source, destination, ttl, udp.payload()))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 20_000, ..Default::default() })]

    #[test]
    fn parser_agrees_with_etherparse_on_valid_and_damaged_frames(
        mut frame in foreign_frame(),
        damage in prop::collection::vec((12..72usize, any::<u8>()), 0..3),
        cut in prop::option::weighted(0.2, 0..300usize),
    ) {
        let len = frame.len();
        damage.into_iter().for_each(|(at, byte)| frame[at % len] = byte);
        frame.truncate(cut.unwrap_or(len));
        let ours = Encapsulation::with_roce(&frame).ok().map(|(encap, roce)| {
            let transport = &frame[encap.start..][roce.body_start() - 12..roce.ip.total_len];
            assert_eq!(roce.opcode.0, transport[0]);
            assert_eq!(roce.qp.to_be_bytes()[1..], transport[5..8]);
            assert_eq!(roce.psn.get().to_be_bytes()[1..], transport[9..12]);
            (roce.ip.source.ip(), roce.ip.destination.ip(), roce.ip.ttl, transport)
        });
        // Etherparse takes an IPv6 length of zero for a jumbogram; RoCEv2 has none.
        let start = Ethernet::parse(&frame).map_or(0, |ethernet| ethernet.header_len());
        let is_jumbogram = matches!(frame.get(start..start + 6), Some([0x60..=0x6f, .., 0, 0]));
        prop_assert_eq!(ours, oracle(&frame).filter(|_| !is_jumbogram));
    }

    #[test]
    fn the_quick_parser_recognises_common_frames_and_agrees_with_the_general_parsers(
        kind in prop::option::of(prop::sample::select(TunnelKind::ALL)),
        id in prop::sample::select(&[0, 7, 1023][..]),
        damage in prop::collection::vec((12..108usize, any::<u8>(), any::<bool>()), 0..3),
        cut in prop::option::weighted(0.2, 0..200usize),
    ) {
        let packet = packet(false);
        let tunnel = kind.map(|kind| Tunnel { kind, id, source: address(false, 8), destination: address(false, 9) });
        let header = ethernet(&packet);
        let mut frame = tunnel.map_or(header.frame(&packet), |it| it.wrap(header, &header, &packet, 1));
        let is_usual = !matches!(kind, Some(TunnelKind::Erspan1 | TunnelKind::Erspan3 | TunnelKind::IpIp | TunnelKind::Spectrum));
        prop_assert_eq!(Encapsulation::usual(&frame, frame.len()).is_some(), is_usual);

        let len = frame.len();
        for (at, byte, is_one_bit) in damage {
            frame[at % len] ^= if is_one_bit { 1 << (byte % 8) } else { byte };
        }
        frame.truncate(cut.unwrap_or(len));
        if let Some(read) = Encapsulation::usual(&frame, frame.len()) {
            prop_assert_eq!(Ok(read), Encapsulation::with_roce(&frame));
        }
    }

    #[test]
    fn any_tunnel_gives_back_what_went_in_and_no_cut_or_damage_panics(
        frame in foreign_frame(),
        kind in prop::sample::select(TunnelKind::ALL),
        ipv6: bool, tagged: bool, id: u32,
        damage: (prop::sample::Index, u8),
    ) {
        let (encap, _) = Encapsulation::with_roce(&frame).unwrap();
        let packet = &frame[encap.start..];
        let (source, destination) = (address(ipv6, 8), address(ipv6, 9));
        let tunnel = Tunnel { kind, id: id & kind.max_id(), source, destination };
        let outer = if tagged { ethernet(packet).on_vlan(9) } else { ethernet(packet) };
        let mut wrapped = tunnel.wrap(outer, &encap.inner, packet, 1);

        prop_assert_eq!(inner_packet(&wrapped), Ok(packet));
        prop_assert_eq!(Encapsulation::with_roce(&wrapped).unwrap().0.tunnel, Some(tunnel));
        if let Some(NetSlice::Ipv4(ip)) = SlicedPacket::from_ethernet(&wrapped).unwrap().net {
            prop_assert_eq!(ip.header().header_checksum(), ip.header().to_header().calc_header_checksum());
        }
        let at = damage.0.index(wrapped.len());
        // Until its first four bytes are there, the header could be of another version of GRE.
        let gre_at = outer.header_len() + if ipv6 { 40 } else { 20 };
        let may_be_foreign = !matches!(kind, TunnelKind::Vxlan | TunnelKind::IpIp) && (gre_at..gre_at + 4).contains(&at);
        let reason = if may_be_foreign { Reject::NotRoce } else { Reject::Truncated };
        prop_assert_eq!(inner_packet(&wrapped[..at]), Err(reason));
        wrapped[at] = damage.1;
        prop_assert!(inner_packet(&wrapped).map_or(true, |packet| packet.len() >= 44));
    }
}
