//! The node itself inside a guest, to see what other kernels and another driver make of it.

use crate::guest::Guest;
use crate::replay::{self, Tally};
use crate::{End, Namespace, Pair};
use serde::Serialize;
use spill_node::Status;
use spillway::port::PacketSocket;
use spillway::wire::{Address, Draft, Ethernet, Mac, Psn, Tunnel, TunnelKind};
use spillway::{Context, Result};
use std::sync::Arc;
use std::time::Duration;

pub(crate) const NODE_MAC: Mac = Mac([2, 0, 0, 0, 3, 1]);
pub(crate) const SWITCH_MAC: Mac = Mac([2, 0, 0, 0, 3, 254]);
/// Each interface MTU, and the RDMA MTU that fits it under any tunnel.
const MTUS: [(usize, usize); 2] = [(1500, 1024), (4200, 4096)];
/// Enough to take every ring round.
const PACKETS: u32 = 5000;
/// The far end of the guest's own tunnels, whose packets the node must leave alone.
const PEER: [u8; 4] = [198, 18, 3, 77];
const OWN_TUNNELS: [(TunnelKind, &str); 5] = [
    (TunnelKind::Gre, "gre key 77"),
    (TunnelKind::GreTap, "gretap key 77"),
    (TunnelKind::Erspan2, "erspan seq key 77 erspan_ver 1"),
    (TunnelKind::IpIp, "ipip"),
    (TunnelKind::Vxlan, "vxlan id 77 dstport 4789"),
];

#[derive(Serialize)]
pub(super) struct Trial {
    pub kernel: String,
    pub driver: String,
    pub mtu: usize,
    pub io: String,
    /// Why the mode is no better, as the node said at its start.
    pub reasons: Vec<String>,
    pub huge_pages: bool,
    #[serde(flatten)]
    pub tally: Tally,
    /// Whether each of the guest's own tunnel devices got the packet that was meant for it.
    pub own_tunnels_kept: bool,
    pub completed: bool,
}

/// The guest must be ready, and have this program.
pub(super) fn run(mut guest: Guest) -> Result<Vec<Trial>> {
    let (own, peer) = (Pair::endpoints(false).1, Address::from(PEER));
    guest.run(&format!(
        "ip address add {own}/24 dev eth0
         ip link set eth0 up
         echo 24 > /proc/sys/vm/nr_hugepages
         mkfifo /tmp/lifeline"
    ))?;
    for (i, (_, kind)) in OWN_TUNNELS.iter().enumerate() {
        guest.run(&format!("ip link add own{i} up type {kind} local {own} remote {peer}"))?;
    }
    let switch =
        End { namespace: Arc::new(Namespace::new()?), name: "switch0".into(), mac: SWITCH_MAC };
    let _plug = guest.jacks[0].wire_to(&switch)?;
    let socket = switch.with_interface(|interface| PacketSocket::open(&interface))?;
    MTUS.into_iter().map(|mtus| trial(&mut guest, &socket, mtus)).collect()
}

fn trial(
    guest: &mut Guest,
    socket: &PacketSocket,
    (mtu, rdma_mtu): (usize, usize),
) -> Result<Trial> {
    const NODE: &str = "spill-lab node";
    // `spill-lab node` lives while its input is open, and a FIFO that it also writes to always is.
    let banner = guest.run(&format!(
        "ip link set eth0 mtu {mtu}; : >/tmp/log
         {NODE} run --iface eth0 --pool 32MiB <>/tmp/lifeline >>/tmp/log 2>&1 &
         while kill -0 $! && ! grep -q ^ready /tmp/log; do sleep 0.1; done
         cat /tmp/log; grep -q ^ready /tmp/log"
    ))?;
    let before = own_tunnels_got(guest)?;
    for (kind, _) in OWN_TUNNELS {
        // ERSPAN wants its sequence numbers to rise from one trial to the next.
        let frame = deflected(Some((kind, PEER.into(), 77)), mtu as u32, 64);
        socket.send(&frame).context("the lab's cable failed")?;
    }
    let tunnels =
        TunnelKind::ALL.iter().map(|&kind| Some((kind, Pair::endpoints(false).0, 7))).chain([None]);
    let frames =
        tunnels.cycle().zip(0..PACKETS).map(|(tunnel, psn)| deflected(tunnel, psn, rdma_mtu));
    let tally = replay::verify(socket, (NODE_MAC, SWITCH_MAC), false, &Vec::from_iter(frames))?;
    std::thread::sleep(Duration::from_millis(100));
    let status: Status = guest.json(&format!("{NODE} status --json <>/tmp/lifeline"))?;
    guest.run("kill $!; wait $!")?;

    let own_tunnels_kept =
        own_tunnels_got(guest)?.iter().zip(before).all(|(now, before)| *now == before + 1);
    let under_io =
        banner.lines().map(str::trim).skip_while(|line| !line.starts_with("io ")).skip(1);
    let reasons =
        Vec::from_iter(under_io.take_while(|line| !line.starts_with("pool ")).map(String::from));
    // Only long frames may put AF_XDP out of reach, and the node must then say that they do.
    let is_mode_right =
        status.io.starts_with("xdp") || mtu > 1500 && reasons.iter().any(|it| it.contains("MTU"));
    Ok(Trial {
        kernel: guest.run("uname -r")?,
        driver: guest.run("basename $(readlink /sys/class/net/eth0/device/driver)")?,
        mtu,
        reasons,
        huge_pages: banner.contains("on huge pages"),
        completed: is_mode_right
            && tally.is_clean(PACKETS.into())
            && own_tunnels_kept
            && status.received == u64::from(PACKETS),
        io: status.io,
        tally,
        own_tunnels_kept,
    })
}

fn own_tunnels_got(guest: &mut Guest) -> Result<Vec<u64>> {
    let read = |i| guest.json(&format!("cat /sys/class/net/own{i}/statistics/rx_packets"));
    (0..OWN_TUNNELS.len()).map(read).collect()
}

/// A deflected packet, in a tunnel of this kind, source and id, or plain.
pub(crate) fn deflected(
    tunnel: Option<(TunnelKind, Address, u32)>,
    psn: u32,
    payload: usize,
) -> Vec<u8> {
    let body = Vec::from_iter((0..payload as u32).map(|i| (i ^ psn) as u8));
    let packet =
        Draft::new([198, 18, 1, 2].into(), [198, 18, 2, 2].into(), 17, Psn::new(psn)).packet(&body);
    let header = Ethernet::new(NODE_MAC, SWITCH_MAC, spillway::wire::ether_type::IPV4);
    let Some((kind, source, id)) = tunnel else { return header.frame(&packet) };
    let tunnel =
        Tunnel { kind, id: kind.max_id().min(id), source, destination: Pair::endpoints(false).1 };
    tunnel.wrap(header, &header, &packet, psn + 1)
}
