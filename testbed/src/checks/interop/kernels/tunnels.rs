//! Sends packets through the node in every kind of tunnel, and checks that the guest's own tunnel
//! devices still get their packets.

use super::rig::Rig;
use super::{NODE_MAC, SWITCH_MAC};
use crate::guest::Guest;
use crate::live::Pair;
use crate::live::replay::{self, Tally};
use spillway::port::PacketSocket;
use spillway::wire::{Address, Ethernet, Psn, RoceBuilder, Tunnel, TunnelKind};
use spillway::{Context, Result};

/// This many packets make every ring wrap around.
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

pub(super) struct Outcome {
    pub tally: Tally,
    pub own_tunnels_kept: bool,
    pub completed: bool,
}

/// The node must be running.
pub(super) fn run(rig: &mut Rig) -> Result<Outcome> {
    let (own, peer) = (Pair::endpoints(false).1, Address::from(PEER));
    for (i, (_, kind)) in OWN_TUNNELS.iter().enumerate() {
        rig.guest.run(&format!("ip link add own{i} up type {kind} local {own} remote {peer}"))?;
    }
    // Once the node has answered a status request, it knows of the new tunnel devices.
    rig.status()?;
    let socket = rig.switch.with_interface(|interface| PacketSocket::open(&interface))?;
    for (kind, _) in OWN_TUNNELS {
        socket.send(&deflected(Some((kind, peer, 77)), 0, 64)).context("the lab's cable failed")?;
    }
    let tunnels =
        TunnelKind::ALL.iter().map(|&kind| Some((kind, Pair::endpoints(false).0, 7))).chain([None]);
    // A NIC hashes each tunnel to its own queue, so a flow keeps its order only within one tunnel.
    let (mut tally, share) = (Tally::default(), PACKETS.div_ceil(tunnels.clone().count() as u32));
    for (tunnel, first) in tunnels.zip((0..).step_by(share as usize)) {
        let frames =
            (first..PACKETS.min(first + share)).map(|psn| deflected(tunnel, psn, rig.rdma_mtu));
        tally += replay::verify(&socket, (NODE_MAC, SWITCH_MAC), false, frames)?;
    }
    let received = rig.status()?.received;
    let own_tunnels_kept = own_tunnels_got(&mut rig.guest)?.iter().all(|count| *count == 1);
    (0..OWN_TUNNELS.len())
        .try_for_each(|i| rig.guest.run(&format!("ip link del own{i}")).map(drop))?;
    let completed =
        tally.is_clean(PACKETS.into()) && own_tunnels_kept && received == u64::from(PACKETS);
    Ok(Outcome { tally, own_tunnels_kept, completed })
}

fn own_tunnels_got(guest: &mut Guest) -> Result<Vec<u64>> {
    let read = |i| guest.json(&format!("cat /sys/class/net/own{i}/statistics/rx_packets"));
    (0..OWN_TUNNELS.len()).map(read).collect()
}

/// Builds the frame of a deflected packet. `tunnel` gives the tunnel's kind, source address and id,
/// or is `None` for a plain frame. By default a node routes those, so they are a flow of their own.
pub(crate) fn deflected(
    tunnel: Option<(TunnelKind, Address, u32)>,
    psn: u32,
    payload: usize,
) -> Vec<u8> {
    let body = Vec::from_iter((0..payload as u32).map(|i| (i ^ psn) as u8));
    let qp = if tunnel.is_some() { 17 } else { 18 };
    let packet =
        RoceBuilder::new([198, 18, 1, 2].into(), [198, 18, 2, 2].into(), qp, Psn::new(psn))
            .packet(&body);
    let header = Ethernet::new(NODE_MAC, SWITCH_MAC, spillway::wire::ether_type::IPV4);
    let Some((kind, source, id)) = tunnel else { return header.frame(&packet) };
    let tunnel =
        Tunnel { kind, id: kind.max_id().min(id), source, destination: Pair::endpoints(false).1 };
    tunnel.wrap(header, &header, &packet, psn + 1)
}
