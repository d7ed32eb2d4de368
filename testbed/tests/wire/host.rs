//! Tests that the server's own network stack keeps working on the node's interface.

use crate::rig::*;
use netlink_packet_route::RouteNetlinkMessage;
use netlink_packet_route::link::{
    InfoData, InfoKind, InfoVxlan, LinkAttribute, LinkFlags, LinkInfo, LinkMessage,
};
use spill_lab::{NodeProcess, Pair};
use spillway::host::netlink;
use spillway::wire::TunnelKind;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};

/// Sends `frame` until the node has noticed a change to the host, and no longer takes the frame.
fn send_until_ignored(cable: &Cable, node: &NodeProcess, frame: &[u8]) {
    poll("the node to leave a frame alone", || {
        let before = status(node).received;
        cable.send(frame);
        let taken = status(node).received - before;
        cable.expect(taken as usize).is_empty().then_some(())
    });
}

#[test]
fn neighbour_discovery_tcp_and_roce_for_the_host_reach_the_host() {
    needs_root!();
    for io in BOTH_IO_MODES {
        let cable = Cable::new(1500, 1);
        let node = cable.start(&["--io", io]);
        for ipv6 in [false, true] {
            let own = Pair::endpoints(ipv6).1.ip();
            let listen = || {
                Ok((TcpListener::bind((own, 179)).unwrap(), UdpSocket::bind((own, 4791)).unwrap()))
            };
            let (bgp, roce) = cable.pair.node.namespace.enter(listen).unwrap();
            let call = || {
                TcpStream::connect_timeout(&(own, 179).into(), TIMEOUT)
                    .unwrap()
                    .write_all(b"open")
                    .unwrap();
                let peer = UdpSocket::bind((Pair::endpoints(ipv6).0.ip(), 0)).unwrap();
                Ok(peer.send_to(&[0; 32], (own, 4791)).unwrap())
            };
            cable.pair.switch.namespace.enter(call).unwrap();
            let mut heard = String::new();
            bgp.accept().unwrap().0.read_to_string(&mut heard).unwrap();
            roce.set_read_timeout(Some(TIMEOUT)).unwrap();
            assert_eq!((heard.as_str(), roce.recv(&mut [0; 64]).unwrap()), ("open", 32));
        }
        assert_eq!(status(&node).received, 0, "{io}");
    }
}

#[test]
fn an_address_or_a_tunnel_that_the_host_gains_is_left_to_it() {
    needs_root!();
    for io in BOTH_IO_MODES {
        let cable = Cable::new(1500, 1);
        let node = cable.start(&["--io", io, "--feedback", "none"]);
        let packet = packet(host(false, 1), 7, 0, 64);
        let vxlan = |vni| cable.tunnelled(TunnelKind::Vxlan, vni, false, &packet);
        [vxlan(42), cable.plain(&packet)].iter().for_each(|frame| cable.send(frame));
        cable.expect(2);

        let mut device = LinkMessage::default();
        (device.header.flags, device.header.change_mask) = (LinkFlags::Up, LinkFlags::Up);
        let settings = InfoData::Vxlan(vec![InfoVxlan::Id(42), InfoVxlan::Port(4789)]);
        device.attributes = vec![LinkAttribute::LinkInfo(vec![
            LinkInfo::Kind(InfoKind::Vxlan),
            LinkInfo::Data(settings),
        ])];
        cable
            .pair
            .node
            .namespace
            .enter(|| Ok(netlink::change(RouteNetlinkMessage::NewLink(device))))
            .unwrap()
            .unwrap();
        cable.pair.node.add_address(host(false, 1), 32).unwrap();
        send_until_ignored(&cable, &node, &vxlan(42));
        send_until_ignored(&cable, &node, &cable.plain(&packet));
        cable.send(&vxlan(43));
        cable.expect(1);
    }
}
