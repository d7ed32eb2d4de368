//! Checks that RoCEv2 is found, restored and re-addressed under all that a capture may have around it.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use spillway::trace::{Addressing, Decoded, Extent, Undecoded, Wrapping, Writer};
use spillway::wire::{
    Address, Encapsulation, Ethernet, Ip, Mac, Psn, Reject, RoceBuilder, Tunnel, TunnelKind, icrc,
    protocol,
};
use std::process::Command;
use std::time::Duration;

/// Something that is put around a frame.
#[derive(Debug, Clone, Copy)]
enum Wrapper {
    /// A name, and the bytes that go after the MAC addresses.
    Link(&'static str, &'static [u8]),
    Node(TunnelKind),
    Geneve,
    VxlanGpe,
    LinuxVxlan,
    /// Ethernet in GRE, with a checksum.
    CheckedGre,
    MplsOfIp,
    Pseudowire {
        has_control_word: bool,
    },
    MplsInUdp,
    Srv6,
}

const VLAN_30: Wrapper = Wrapper::Link("vlan", &[0x81, 0, 0x60, 30]);
const VN_TAG: Wrapper = Wrapper::Link("vn_tag", &[0x89, 0x26, 0, 1, 0, 2]);
/// Wireshark 4.0 does not know this one.
const CISCO_TIMESTAMP: Wrapper = Wrapper::Link("cisco_timestamp", &[0x89, 0x05, 0, 0, 0, 0, 0, 9]);

fn wrappers() -> Vec<Wrapper> {
    use Wrapper::*;
    let mut all = vec![
        VLAN_30,
        VN_TAG,
        CISCO_TIMESTAMP,
        Link("arista_timestamp", &[0xd2, 0x8b, 0, 1, 0, 0x10, 0, 0, 0, 1, 0, 0, 0, 2]),
        Link("arista_timestamp", &[0xd2, 0x8b, 0, 1, 1, 0x20, 0, 1, 0, 0, 0, 2]),
        Link("cisco_metadata", &[0x89, 0x09, 1, 1, 0, 1, 0, 9]),
        Link("e_tag", &[0x89, 0x3f, 0, 0, 0, 5, 0, 0]),
        Link("macsec", &[0x88, 0xe5, 0, 0, 0, 0, 0, 1]),
        Geneve,
        VxlanGpe,
        LinuxVxlan,
        CheckedGre,
        MplsOfIp,
        Pseudowire { has_control_word: true },
        Pseudowire { has_control_word: false },
        MplsInUdp,
        Srv6,
    ];
    all.extend(TunnelKind::ALL.iter().map(|kind| Node(*kind)));
    all
}

fn address(ipv6: bool, last: u8) -> Address {
    if ipv6 { format!("2001:db8::{last}") } else { format!("198.18.0.{last}") }.parse().unwrap()
}

fn ethernet(ether_type: u16) -> Ethernet {
    Ethernet::new(Mac([2; 6]), Mac([4; 6]), ether_type)
}

fn packet(ipv6: bool, psn: u32) -> Vec<u8> {
    RoceBuilder::new(address(ipv6, 1), address(ipv6, 2), 17, Psn::new(psn)).packet(&[0; 256])
}

fn plain(packet: &[u8]) -> Vec<u8> {
    ethernet(Ip::ether_type_of(packet)).frame(packet)
}

fn in_ip(ipv6: bool, protocol: u8, parts: &[&[u8]]) -> Vec<u8> {
    let (payload, mut packet) = (parts.concat(), Vec::new());
    Ip::new(address(ipv6, 8), address(ipv6, 9), protocol, payload.len()).append(0, &mut packet);
    plain(&[packet, payload].concat())
}

fn in_udp(ipv6: bool, port: u16, header: &[u8], payload: &[u8]) -> Vec<u8> {
    let udp = [0xc000, port, (8 + header.len() + payload.len()) as u16, 0].map(u16::to_be_bytes);
    in_ip(ipv6, protocol::UDP, &[udp.as_flattened(), header, payload])
}

impl Wrapper {
    fn around(self, frame: &[u8], ipv6: bool) -> Vec<u8> {
        // The labels are 100, then 200, then an entropy label.
        const LABELS: [u8; 16] = [0, 6, 0x40, 64, 0, 12, 0x80, 64, 0, 0, 0x70, 0, 9, 9, 0x91, 0];
        let header = Ethernet::parse(frame).unwrap();
        let packet = &frame[header.header_len()..];
        let is_ip = Ip::parse(header.ether_type, packet).is_ok();
        let (source, destination) = (address(ipv6, 8), address(ipv6, 9));
        match self {
            Self::Link(_, bytes) => [&frame[..12], bytes, &frame[12..]].concat(),
            Self::Node(TunnelKind::IpIp) | Self::MplsOfIp | Self::MplsInUdp if !is_ip => {
                Self::Geneve.around(frame, ipv6)
            }
            Self::Node(kind) => Tunnel { kind, id: kind.max_id().min(10), source, destination }
                .wrap(ethernet(0), &header, packet, 1),
            Self::Geneve => {
                in_udp(ipv6, 6081, &[2, 0, 0x65, 0x58, 0, 0, 10, 0, 1, 2, 3, 1, 0, 0, 0, 0], frame)
            }
            Self::VxlanGpe => in_udp(ipv6, 4790, &[0x0c, 0, 0, 3, 0, 0, 10, 0], frame),
            Self::LinuxVxlan => in_udp(ipv6, 8472, &[0x08, 0, 0, 0, 0, 0, 10, 0], frame),
            Self::CheckedGre => {
                let sum =
                    etherparse::checksum::Sum16BitWords::new().add_4bytes([0x80, 0, 0x65, 0x58]);
                let sum = sum.add_slice(frame).ones_complement().to_ne_bytes();
                in_ip(ipv6, protocol::GRE, &[&[0x80, 0, 0x65, 0x58], &sum, &[0, 0], frame])
            }
            Self::MplsOfIp => ethernet(0x8847).frame(&[&LABELS, packet].concat()),
            Self::Pseudowire { has_control_word } => {
                let word = &[0; 4][..4 * usize::from(has_control_word)];
                ethernet(0x8847).frame(&[&LABELS, word, frame].concat())
            }
            Self::MplsInUdp => in_udp(ipv6, 6635, &LABELS, packet),
            Self::Srv6 => in_ip(true, 43, &[&[143, 2, 4, 0, 0, 0, 0, 0], &destination.0, frame]),
        }
    }
}

/// `packet` in each of the `wrappers`, the first of which is the innermost.
fn wrapped(packet: &[u8], wrappers: &[(Wrapper, bool)]) -> Vec<u8> {
    wrappers.iter().fold(plain(packet), |frame, (wrapper, ipv6)| wrapper.around(&frame, *ipv6))
}

fn stack() -> impl Strategy<Value = Vec<(Wrapper, bool)>> {
    prop::collection::vec((select(wrappers()), any::<bool>()), 0..5)
}

fn to_node(wrapping: Wrapping, ipv6: bool) -> Addressing {
    let endpoints = Some((address(ipv6, 254), address(ipv6, 253)));
    Addressing { endpoints, wrapping, ..Addressing::default() }
}

#[test]
fn wireshark_finds_the_same_packet_in_every_form_that_it_knows() {
    if Command::new("tshark").arg("--version").output().is_err() {
        assert!(std::env::var("CI").as_deref() != Ok("true"), "this test needs tshark");
        return eprintln!("SKIPPED: this test needs tshark");
    }
    let is_known = |wrapper: &Wrapper| {
        use Wrapper::*;
        // Wireshark takes port 8472 for OTV, and a MAC that starts with 0 for a control word.
        !matches!(
            wrapper,
            Link("cisco_timestamp" | "macsec", _)
                | Node(TunnelKind::Spectrum)
                | LinuxVxlan
                | Pseudowire { .. }
        )
    };
    let (mut file, mut ours) =
        (Writer::new(tempfile::NamedTempFile::new().unwrap()).unwrap(), Vec::new());
    for (wrapper, ipv6) in
        wrappers().into_iter().filter(is_known).flat_map(|it| [(it, false), (it, true)])
    {
        let mirrored =
            [(VLAN_30, false), (wrapper, ipv6), (Wrapper::Node(TunnelKind::Erspan2), false)];
        let frame = wrapped(&packet(ipv6, ours.len() as u32), &mirrored);
        file.write(Duration::ZERO, &frame, frame.len()).unwrap();
        ours.push(Decoded::new(&frame, 0).roce.unwrap().psn.get().to_string());
    }
    let (file, fields) =
        (file.finish().unwrap(), ["-T", "fields", "-e", "infiniband.bth.psn", "-r"]);
    let output = Command::new("tshark").args(fields).arg(file.path()).output().unwrap();
    assert_eq!(Vec::from_iter(String::from_utf8_lossy(&output.stdout).lines()), ours);
}

#[test]
fn the_tenant_has_every_vlan_and_the_innermost_overlay() {
    use Wrapper::*;
    let mut names_vlan = wrapped(&packet(false, 0), &[(Node(TunnelKind::Erspan2), false)]);
    names_vlan[14 + 20 + 8 + 1] = 77;
    assert_eq!(Decoded::new(&names_vlan, 0).tenant.to_string(), "VLAN 77");
    for (stack, expected) in [
        (&[Node(TunnelKind::GreTap)][..], ""),
        (&[VLAN_30, VN_TAG], "VLAN 30"),
        (&[VLAN_30, Geneve, VLAN_30], "VLAN 30.30 VNI 10"),
        (&[Node(TunnelKind::Vxlan), MplsOfIp], "VNI 10"),
        (&[MplsOfIp, VxlanGpe], "label 200"),
    ] {
        let frame = wrapped(&packet(false, 0), &Vec::from_iter(stack.iter().map(|it| (*it, true))));
        assert_eq!(Decoded::new(&frame, 0).tenant.to_string(), expected);
    }
}

#[test]
fn whatever_is_not_decoded_is_named() {
    let changed = |at: usize, byte: u8| {
        let mut frame = plain(&packet(false, 0));
        frame[14 + at] = byte;
        frame
    };
    let nested = |depth| wrapped(&packet(false, 0), &vec![(Wrapper::Geneve, false); depth]);
    assert!(Decoded::new(&nested(Decoded::MAX_TUNNELS), 0).roce.is_ok());
    for (frame, name) in [
        (ethernet(0x8915).frame(&[0; 60]), "RoCE v1"),
        (ethernet(0x1234).frame(&[0; 60]), "EtherType 0x1234"),
        (ethernet(60).frame(&[0; 60]), "802.3 LLC, such as STP"),
        (ethernet(0x88e5).frame(&[0x0c; 60]), "encrypted MACsec"),
        (ethernet(0xd28b).frame(&[7; 60]), "an Arista header other than a timestamp"),
        (ethernet(0x8847).frame(&[0xff; 60]), "MPLS of something other than IP or Ethernet"),
        (changed(9, protocol::TCP), "TCP"),
        (changed(9, 200), "IP protocol 200"),
        (changed(22, 0), "UDP port 183"),
        (changed(6, 0x20), "fragmented RoCEv2"),
        (changed(7, 1), "later fragment of UDP"),
        (changed(29, 1), "malformed RoCEv2"),
        (changed(0, 0x43), "malformed IP"),
        (in_udp(true, 6081, &[0xff; 8], &[]), "malformed geneve"),
        (nested(Decoded::MAX_TUNNELS + 1), "over 8 tunnels deep"),
        (nested(1)[..80].to_vec(), "cut within its headers"),
    ] {
        for frame in [Wrapper::Node(TunnelKind::Spectrum).around(&frame, true), frame] {
            assert_eq!(Decoded::new(&frame, 0).roce.unwrap_err().to_string(), name);
        }
    }
}

#[test]
fn a_tunnel_that_cannot_be_rewritten_is_never_passed_on_to_its_old_address() {
    let mirror = wrapped(&packet(false, 0), &[(Wrapper::Node(TunnelKind::Erspan3), false)]);
    let changed = |at: usize, byte: u8| {
        let mut frame = mirror.clone();
        frame[14 + at] = byte;
        frame
    };
    let (first, later, unknown_type) =
        (changed(6, 0x20), changed(7, 9), changed(20 + 8 + 10, 7 << 2));
    assert_eq!(Decoded::new(&later, 0).roce, Err(Undecoded::LaterFragment(protocol::GRE)));
    for wrapping in [Wrapping::AsCaptured, Wrapping::Plain, Wrapping::In(TunnelKind::Gre, 0)] {
        let rewrite = |frame| to_node(wrapping, false).rewrite(frame, 0);
        assert_eq!([&first, &later].map(|it| rewrite(it).err()), [Some(Reject::Fragmented); 2]);
        match rewrite(&unknown_type) {
            Ok(frame) => assert_eq!(frame[30..34], address(false, 253).0[12..]),
            Err(reject) => assert_eq!(reject, Reject::Malformed),
        }
    }
}

#[test]
fn a_frame_leaves_its_tunnel_on_its_own_vlan_or_else_on_the_tunnels() {
    let (packet, mirror) = (packet(true, 0), (Wrapper::Node(TunnelKind::Erspan2), false));
    let vlan_7 = (Wrapper::Link("vlan", &[0x81, 0, 0, 7]), false);
    let (tagged, mut addressing) = ((VLAN_30, false), to_node(Wrapping::Plain, false));
    for (stack, expected) in [
        (&[tagged, mirror][..], tagged),
        (&[tagged, (CISCO_TIMESTAMP, false), mirror, vlan_7], tagged),
        (&[mirror, vlan_7], vlan_7),
    ] {
        assert_eq!(
            addressing.apply(&wrapped(&packet, stack), 0),
            Some(wrapped(&packet, &[expected]))
        );
    }
    addressing.vlan = Some(9);
    let sent = addressing.apply(&wrapped(&packet, &[tagged, mirror]), 0).unwrap();
    assert_eq!(sent[12..16], [0x81, 0, 0x60, 9]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 3000, ..Default::default() })]

    #[test]
    fn a_packet_is_found_and_renumbered_in_any_stack_of_headers(stack in stack(), ipv6: bool) {
        let mut frame = wrapped(&packet(ipv6, 5), &stack);
        let mut decoded = Decoded::new(&frame, 0);
        prop_assert_eq!(&frame[decoded.packet.clone()], packet(ipv6, 5));
        prop_assert_eq!((decoded.roce.unwrap().psn, decoded.extent), (Psn::new(5), Extent::Whole));
        let tunnels = stack.iter().filter(|it| !matches!(it.0, Wrapper::Link(..))).count();
        prop_assert_eq!(decoded.tunnels().count(), tunnels);
        if let Some((Wrapper::Link(name, _), _)) = stack.last() {
            prop_assert!(*name == "vlan" || decoded.other_headers().any(|it| it == *name));
        }
        decoded.set_psn(Psn::new(99), &mut frame);
        prop_assert_eq!(frame, wrapped(&packet(ipv6, 99), &stack));
    }

    #[test]
    fn a_cut_or_trimmed_packet_is_read_and_padded_to_what_it_was(stack in stack(), ipv6: bool, kept in 60..200usize) {
        let (whole, mut trimmed) = (packet(ipv6, 5), Vec::new());
        let mut ip = Ip::parse(Ip::ether_type_of(&whole), &whole).unwrap();
        ip.total_len = kept;
        ip.append(0, &mut trimmed);
        trimmed.extend(&whole[ip.header_len..kept]);
        let (original, lost) = (wrapped(&whole, &stack), whole.len() - kept);
        let start = original[..original.len() - lost].to_vec();
        for (mut frame, missing, extent) in [
            (start.clone(), lost, Extent::CutByCapture),
            (start, 0, Extent::CutBySwitch),
            (wrapped(&whole[..kept], &stack), 0, Extent::CutBySwitch),
            (wrapped(&trimmed, &stack), 0, Extent::CutBySwitch),
        ] {
            let decoded = Decoded::new(&frame, missing);
            prop_assert_eq!((decoded.roce.unwrap().ip.total_len, decoded.extent), (whole.len(), extent));
            Decoded::pad(&mut frame, missing);
            prop_assert_eq!(&frame, &original);
        }
    }

    #[test]
    fn any_stack_can_be_replaced_by_a_tunnel_that_a_node_opens(
        stack in stack(), ipv6: [bool; 2], kind in prop::option::of(select(TunnelKind::ALL)),
    ) {
        let frame = wrapped(&packet(ipv6[0], 5), &stack);
        let wrapping = kind.map_or(Wrapping::Plain, |kind| Wrapping::In(kind, 0));
        let sent = to_node(wrapping, ipv6[1]).rewrite(&frame, 0).unwrap();
        let (encap, _) = Encapsulation::with_roce(&sent).unwrap();
        prop_assert_eq!(&sent[encap.start..], packet(ipv6[0], 5));
        prop_assert_eq!(encap.tunnel.map(|it| (it.kind, it.destination)), kind.map(|it| (it, address(ipv6[1], 253))));
    }

    #[test]
    fn the_outermost_tunnel_is_readdressed_with_all_that_is_in_it(
        mut stack in stack(), ipv6: [bool; 2],
        outermost in select(&[Wrapper::Geneve, Wrapper::CheckedGre, Wrapper::Node(TunnelKind::Spectrum)][..]),
    ) {
        stack.push((outermost, ipv6[0]));
        let frame = wrapped(&packet(false, 5), &stack);
        let sent = to_node(Wrapping::AsCaptured, ipv6[1]).rewrite(&frame, 0).unwrap();
        let ip = Ip::parse(Ethernet::parse(&sent).unwrap().ether_type, &sent[14..]).unwrap();
        prop_assert_eq!((ip.destination, ip.total_len), (address(ipv6[1], 253), sent.len() - 14));
        prop_assert_eq!(&sent[14 + ip.header_len..], &frame[if ipv6[0] { 54 } else { 34 }..]);
    }

    #[test]
    fn no_damage_panics_and_what_a_node_reads_is_decoded_alike(
        stack in stack(), ipv6: bool,
        damage in prop::collection::vec((0..250usize, any::<u8>()), 0..4),
        cut in prop::option::weighted(0.3, any::<Index>()),
    ) {
        let mut frame = wrapped(&packet(ipv6, 5), &stack);
        damage.into_iter().for_each(|(at, byte)| frame[at] = byte);
        frame.truncate(cut.map_or(usize::MAX, |it| it.index(frame.len())));
        let decoded = Decoded::new(&frame, 0);
        if let Ok((encap, roce)) = Encapsulation::with_roce(&frame) {
            prop_assert_eq!((decoded.roce, decoded.packet.start), (Ok(roce), encap.start));
        }
        for wrapping in [Wrapping::AsCaptured, Wrapping::Plain, Wrapping::In(TunnelKind::Vxlan, 1)] {
            to_node(wrapping, ipv6).apply(&frame, 0);
        }
        Decoded::pad(&mut frame, 0);
        let padded = Decoded::new(&frame, 0);
        if let (Ok(roce), Extent::CutBySwitch, ..60_000) = (decoded.roce, decoded.extent, frame.len()) {
            prop_assert!(icrc::verify(&roce, &frame[padded.packet]));
        }
    }
}
