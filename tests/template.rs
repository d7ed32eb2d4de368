//! Checks header templates against the parsers, with and without wide vector instructions.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use spillway::sys::with_wide_vectors;
use spillway::wire::{
    Address, Encapsulation, Ethernet, HeaderTemplate, Mac, Psn, Roce, RoceBuilder, Tunnel,
    TunnelKind, ether_type,
};

const LEN: usize = HeaderTemplate::LEN;
const SHORT_LEN: usize = HeaderTemplate::SHORT_LEN;

#[derive(Debug, Clone, Copy)]
struct Shape {
    tunnel: Option<TunnelKind>,
    is_ipv6: [bool; 2],
    is_tagged: [bool; 2],
}

fn address(is_ipv6: bool, last: u8) -> Address {
    if is_ipv6 { format!("2001:db8::{last}") } else { format!("198.18.0.{last}") }.parse().unwrap()
}

/// A frame of this shape. All that a template ignores depends on `flow`.
fn frame(Shape { tunnel, is_ipv6, is_tagged }: Shape, flow: u8) -> Vec<u8> {
    let [from, to] = [flow, !flow].map(|last| address(is_ipv6[1], last));
    let packet = RoceBuilder::new(from, to, flow.into(), Psn::new(flow.into()))
        .packet(&vec![7; 100 + usize::from(flow)]);
    let header = |layer: usize, last| {
        let header = Ethernet::new(Mac([2, 0, 0, 0, 0, last]), Mac([4; 6]), to.ether_type());
        if is_tagged[layer] { header.on_vlan(7) } else { header }
    };
    let Some(kind) = tunnel else { return header(0, 1).frame(&packet) };
    let (source, destination) = (address(is_ipv6[0], 8), address(is_ipv6[0], 9));
    let tunnel = Tunnel { kind, id: kind.max_id().min(1 + u32::from(flow)), source, destination };
    tunnel.wrap(header(0, 1), &header(1, flow), &packet, flow.into())
}

/// Reads `frame` by its first `N` bytes.
fn read_by<const N: usize>(template: &HeaderTemplate, frame: &[u8]) -> Option<(Roce, u32)> {
    let (head, len) = (frame.first_chunk::<N>()?, frame.len());
    let matches = template.matches(head);
    assert_eq!(
        matches,
        with_wide_vectors(
            #[inline(always)]
            || template.matches(head)
        )
    );
    let roce = match template.is_ipv4() {
        true => template.read::<true, N>(head, len, len as u16),
        false => template.read::<false, N>(head, len, len as u16),
    };
    roce.filter(|it| matches && !it.opcode.is_datagram()).map(|it| (it, template.tunnel_id(head)))
}

/// A short template must read the same from 64 bytes as from 128, and any other nothing from 64.
fn read(template: &HeaderTemplate, frame: &[u8]) -> Option<(Roce, u32)> {
    let read = read_by::<LEN>(template, frame);
    if template.is_ipv4() {
        assert_eq!(read_by::<SHORT_LEN>(template, frame), read.filter(|_| template.is_short()));
    }
    read
}

/// What frames of one template must have in common.
fn path(
    frame: &[u8],
    Encapsulation { outer, tunnel, inner, start, .. }: Encapsulation,
) -> impl PartialEq + std::fmt::Debug {
    let ecn_mask = if outer.ether_type == ether_type::IPV4 { 0x03 } else { 0x30 };
    let ends = tunnel
        .map(|it| (it.kind, it.source, it.destination, frame[outer.header_len() + 1] & ecn_mask));
    (outer, ends, inner.ether_type, inner.header_len(), inner.priority(), start)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_template_reads_every_flow_of_its_kind_and_nothing_that_the_parsers_read_otherwise(
        tunnel in prop::option::weighted(0.8, select(TunnelKind::ALL)),
        is_ipv6: [bool; 2], is_tagged: [bool; 2], flows: [u8; 2],
    ) {
        let [first, mut other] = flows.map(|flow| frame(Shape { tunnel, is_ipv6, is_tagged }, flow));
        let (encap, roce) = Encapsulation::with_roce(&first).unwrap();
        let template = HeaderTemplate::new(&first, &encap, &roce);
        prop_assert_eq!(template.is_some(), encap.start + roce.body_start() <= LEN);
        let Some(template) = template else { return Ok(()) };
        prop_assert_eq!(template.is_short(), tunnel.is_none() && !is_ipv6[1]);
        prop_assert!(read(&template, &other).is_some());
        prop_assert!(read(&template, &other[..other.len() - 1]).is_none());

        for bit in 0..8 * LEN {
            other[bit / 8] ^= 1 << (bit % 8);
            if let Some(read) = read(&template, &other) {
                let (its_encap, its_roce) = Encapsulation::with_roce(&other).unwrap();
                prop_assert_eq!(read, (its_roce, its_encap.tunnel.map_or(0, |it| it.id)));
                prop_assert_eq!(path(&other, its_encap), path(&first, encap));
            }
            other[bit / 8] ^= 1 << (bit % 8);
        }
    }
}
